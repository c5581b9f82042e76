"""Whatever the schema, the writers and the crashes, the last document of each key equals a plain SQL query's."""

import contextlib
import random

import pytest
from psycopg import errors

from harness import Cluster, MockKafka
from random_schema import create_schema, make_tree, narrowed, random_change
from random_views import ViewMaker, add_arrays
from random_writers import (
    CONFLICTS,
    Writers,
    assert_converged,
    end_a_worker,
    kill_a_worker,
    kill_the_server,
)
from server_logs import watch_log
from trees import call, publish, table_messages, topic_messages


def hold_commits_invisible(db, writers):
    """A commit that waits for a synchronous standby is in the WAL, and no snapshot sees it yet."""
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND backend_type = 'client backend'"
    db.cluster.configure({"synchronous_standby_names": "absent"})
    try:
        db.wait_for(waiting)
        writers.stopping.set()
        # Nothing should happen now. This only gives a faulty worker the time to read too early.
        with contextlib.suppress(errors.Error):
            db.flush(timeout=0.2)
    finally:
        db.cluster.configure({"synchronous_standby_names": ""})


@pytest.fixture(scope="module")
def crashing_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def db(crashing_cluster, request):
    """Seeds share one database, because making one takes longer than a seed does."""
    watch_log(request, crashing_cluster)
    database = crashing_cluster.admin
    database.execute("DROP EXTENSION IF EXISTS mdm_events CASCADE")
    database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    database.execute("CREATE EXTENSION mdm_events")
    database.execute("CHECKPOINT")
    return database


@pytest.fixture
def topic(kafka):
    name = kafka.topic(partitions=2)
    yield name
    if not isinstance(kafka, MockKafka):
        kafka.delete_topic(name)


@pytest.mark.soak(seeds=3)
def test_documents_converge(db, kafka, topic, seed):
    rng = random.Random(seed)
    tables = create_schema(db, rng)
    call(db, "create_sink", "broker", "kafka", kafka.sink_options())
    call(db, "create_handler", "h", max_wait="5 ms", batch_size=rng.choice([5, 1000]), streaming=rng.random() < 0.8)
    trees = {}
    for name, sink in {"in_table": {}, "in_topic": {"sink": "broker", "target": topic}}.items():
        condition = "v % 4 <> 0" if rng.random() < 0.3 else None
        options = {"skip_unchanged": rng.random() < 0.3, "tombstones": bool(sink) and rng.random() < 0.3}
        tree = make_tree(rng, tables)
        publish(db, tree, name, include_when=condition, batch_size=rng.choice([7, 1000]), options=options, **sink)
        trees[name] = narrowed(tree, condition or "true")

    def check():
        db.flush()
        assert db.rows("SELECT publisher, key, error FROM mdm_events.dead_letters") == []
        assert_converged(db, trees["in_table"], table_messages(db, "in_table"))
        assert_converged(db, trees["in_topic"], topic_messages(kafka, topic))

    with Writers(db, tables, rng) as writers:
        for name in trees:
            call(db, "backfill", name, rows_per_second=rng.choice([None, 200]))
        for fault in rng.sample([end_a_worker, end_a_worker, kill_a_worker, kill_the_server], 2):
            writers.let_run(rng.randint(1, 30))
            fault(db, rng)
        writers.let_run(20)
    check()

    with Writers(db, tables, rng) as writers:
        writers.let_run(20)
        hold_commits_invisible(db, writers)
    check()


@pytest.mark.soak(seeds=4)
def test_views_converge(db, seed):
    rng = random.Random(seed)
    tables = create_schema(db, rng)
    add_arrays(db, tables)
    call(db, "create_handler", "h", max_wait="5 ms", batch_size=rng.choice([5, 1000]), streaming=rng.random() < 0.8)
    maker = ViewMaker(db, rng, tables)
    views = [maker.safe(f"safe{number}") for number in range(2)]
    for view in views:
        publish(db, view, f"of_{view.table}", batch_size=rng.choice([7, 1000]))
    for view in maker.unsafe():
        with contextlib.suppress(errors.FeatureNotSupported):
            publish(db, view, f"of_{view.table}")
            views.append(view)

    def check():
        db.flush()
        assert db.rows("SELECT publisher, key, error FROM mdm_events.dead_letters") == []
        for view in views:
            assert_converged(db, view, table_messages(db, f"of_{view.table}"))

    with Writers(db, tables, rng) as writers:
        for view in views:
            call(db, "backfill", f"of_{view.table}", rows_per_second=rng.choice([None, 400]))
        writers.let_run(rng.randint(1, 20))
        rng.choice([end_a_worker, end_a_worker, kill_a_worker, kill_the_server])(db, rng)
        writers.let_run(10)
    check()

    # With few changes, a root that is missed is seldom sent for another reason.
    for _ in range(4):
        for _ in range(4):
            with contextlib.suppress(*CONFLICTS):
                db.execute(random_change(rng, tables))
        check()
