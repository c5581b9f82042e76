"""Fixtures of the end-to-end tests. Any test fails if a server that it used logs a crash or a sanitizer's report."""

import contextlib
import os
import warnings
from pathlib import Path

import pytest

from downloads import can_fetch
from harness import Cluster, Kafka, KafkaCluster, MockKafka
from harness.debezium import Debezium
from harness.registry import Registry
from server_logs import watch_log, watched_logs

LOG_TAIL = 12_000


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, help="run each test that takes `seed` with this many seeds")
    parser.addoption("--first-seed", type=int, default=1, help="the seed to start from")


def pytest_generate_tests(metafunc):
    """A test marked soak(seeds=N) takes a `seed`: N of them as a rule, and as many as --seeds asks for."""
    marker = metafunc.definition.get_closest_marker("soak")
    if marker and "seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("first_seed")
        count = metafunc.config.getoption("seeds") or marker.kwargs.get("seeds", 1)
        metafunc.parametrize("seed", range(first, first + count))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when != "teardown":
        for cluster, since in item.stash.get(watched_logs, []):
            if report.passed and (faults := cluster.faults(since)):
                report.outcome = "failed"
                report.longrepr = "the server's log shows a fault:\n" + "\n".join(faults)
            if report.failed:
                report.sections.append((f"log of the server on port {cluster.port}", cluster.log(since)[-LOG_TAIL:]))
    return report


# PostgreSQL


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, request):
    """The session's cluster, emptied after each test. To restart, kill or configure one, use make_cluster."""
    shared_cluster.forget_log()
    watch_log(request, shared_cluster)
    yield shared_cluster
    since = shared_cluster.log_position()
    try:
        shared_cluster.reset()
        assert not shared_cluster.faults(since), shared_cluster.log(since)
    except BaseException:
        shared_cluster.start_afresh()
        raise


@pytest.fixture
def db(cluster):
    """A fresh database with the extension. For another encoding: cluster.create_database(encoding="LATIN1")."""
    return cluster.create_database()


@pytest.fixture
def make_cluster(request):
    """make_cluster(settings) starts a cluster for this test alone; with standby_of=primary, a streaming standby."""
    with contextlib.ExitStack() as stack:

        def make(settings=None, standby_of=None, **options):
            cluster = standby_of.standby(settings, **options) if standby_of else Cluster(settings, **options)
            watch_log(request, cluster)
            return stack.enter_context(cluster)

        yield make


@pytest.fixture
def pagila(cluster):
    """A fresh database with the Pagila sample and the extension."""
    directory = os.environ.get("MDM_PAGILA")
    if not directory:
        pytest.skip("set MDM_PAGILA to a folder with Pagila's pagila-schema.sql and pagila-data.sql")
    database = cluster.create_database()
    for part in ("schema", "data"):
        database.load(Path(directory) / f"pagila-{part}.sql")
    return database


# Kafka


@pytest.fixture(scope="session")
def kafka():
    """The session's broker, or the one that MDM_KAFKA names. Take topics from kafka.topic(), and never stop it."""
    if address := os.environ.get("MDM_KAFKA"):
        yield Kafka(address)
    elif can_fetch("kafka"):
        with KafkaCluster() as real:
            yield real
    else:
        warnings.warn("Kafka could not be fetched: these tests ran on librdkafka's mock cluster", stacklevel=1)
        with MockKafka() as mock:
            yield mock


@pytest.fixture(scope="session")
def real_kafka_needed():
    if not can_fetch("kafka"):
        pytest.skip("Kafka could not be fetched, and the mock cluster cannot stand in for this test")


@pytest.fixture
def make_kafka(real_kafka_needed):
    """make_kafka(brokers=1, ...) starts real brokers for this test alone: see KafkaCluster."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(KafkaCluster(*arguments, **options))


@pytest.fixture
def mock_kafka():
    with MockKafka() as mock:
        yield mock


@pytest.fixture(scope="session")
def registry():
    """The session's schema registry. Take subjects from kafka.topic(), and never stop it."""
    if not can_fetch("registry"):
        pytest.skip("the schema registry could not be fetched")
    with Registry() as real:
        yield real


@pytest.fixture
def debezium(kafka, cluster):
    """Kafka Connect with the real Debezium connector, writing to `kafka`. It ends before `cluster` is emptied."""
    if not (can_fetch("kafka") and can_fetch("debezium")):
        pytest.skip("Debezium could not be fetched")
    with Debezium(kafka) as connect:
        yield connect
