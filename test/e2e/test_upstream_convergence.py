"""With the writers upstream, and crashes of either server, each key's last document equals a query on the upstream."""

import contextlib
import random
import re

import pytest
from psycopg import errors

from harness import Cluster, wait_until
from harness.installation import major_version
from harness.upstream import SUBSCRIBER_SETTINGS, Upstream, drop_foreign_keys, wait_until_copied
from random_schema import ROWS, create_schema, make_tree
from random_writers import CONFLICTS, Writers, assert_converged, end_a_worker, kill_a_worker, kill_the_server
from server_logs import watch_log
from trees import call, publish, table_messages


@pytest.fixture(scope="module")
def servers():
    with Upstream({"logical_decoding_work_mem": "64kB"}) as upstream, Cluster(SUBSCRIBER_SETTINGS) as subscriber:
        yield upstream.create_source("crm"), subscriber.admin


@pytest.fixture
def pair(servers, request):
    """Seeds share their databases, because making one takes longer than a seed does."""
    source, db = servers
    watch_log(request, db.cluster)
    source.unsubscribe(db)
    source.clear()
    db.execute("DROP EXTENSION IF EXISTS mdm_events; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    db.execute("CREATE EXTENSION mdm_events")
    for each in source, db:
        each.cluster.admin.execute("CHECKPOINT")
    return source, db


class BothServers:
    """Takes a schema's statements: DDL runs on both servers, rows go upstream, and our calls to the subscriber."""

    def __init__(self, source, db):
        self.source, self.db = source, db
        self.value = db.value

    def execute(self, sql):
        self.source.execute(sql)
        if not sql.startswith("INSERT"):
            self.db.execute(sql)


def commit(source, sql):
    def committed():
        with contextlib.suppress(*CONFLICTS), source.session.transaction():
            source.execute(f"SET LOCAL lock_timeout = '500ms'; {sql}")
            return True
        return False

    wait_until(committed, sql)


def write_a_large_transaction(source, rng, tables):
    """It is large enough to be streamed before its commit, and so is a part that it rolls back."""
    lock = f"LOCK {', '.join(each.name for each in tables)} IN EXCLUSIVE MODE"

    def part():
        table = rng.choice(tables)
        truncate = f"TRUNCATE {table.name} CASCADE;" * (rng.random() < 0.2)
        first = rng.randint(1, ROWS)
        change = f"{table.insert((first, first + 20), first)}; UPDATE {table.name} SET v = v + 1 WHERE v % 7 = 0"
        return f"{truncate} {change}; INSERT INTO padding SELECT repeat('x', 1000) FROM generate_series(1, 100)"

    commit(source, f"{lock}; {part()}; SAVEPOINT s; {part()}; ROLLBACK TO s; {part()}")


def truncate_a_partition(source, rng, tables):
    for table in [table for table in tables if table.partitioned][:1]:
        commit(source, f"TRUNCATE {table.name}_{rng.randrange(2)} CASCADE")


def finish_the_copy(source, db, subscribe):
    """PostgreSQL drops a copy's slot before the copy's end is on disk. After a crash between, do as the manual says.

    The log tells of it, since upstreams does not cover the tables that no tree has.
    """

    since = db.cluster.log_position()

    def copied():
        nonlocal since
        if re.search(r'slot "pg_\d+_sync_\w+" does not exist', db.cluster.log(since)):
            tables = db.value("SELECT string_agg(srrelid::regclass::text, ', ') FROM pg_subscription_rel")
            source.unsubscribe(db)
            db.execute(f"TRUNCATE {tables}")
            source.execute("DROP PUBLICATION mdm")
            since = db.cluster.log_position()
            subscribe()
        return db.value("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")

    wait_until(copied, "the tables to be copied")


def publish_beside_the_subscription(db, tree, name):
    """Setting several tables' replica identity can deadlock with the subscription, as with any writer."""

    def published():
        with contextlib.suppress(errors.DeadlockDetected):
            publish(db, tree, name)
            return True
        return False

    wait_until(published, name)


@pytest.mark.soak(seeds=2)
def test_documents_converge_on_the_upstream(pair, seed):
    source, db = pair
    rng = random.Random(seed)
    both = BothServers(source, db)
    tables = create_schema(both, rng)
    both.execute("CREATE TABLE padding (filler text)")
    drop_foreign_keys(db)
    call(db, "create_handler", "h", max_wait="5 ms", batch_size=rng.choice([30, 1000]))
    trees = {name: make_tree(rng, tables) for name in ("before_copy", "during_copy")}
    publish(db, trees["before_copy"], "before_copy")
    via_root = rng.random() < 0.25  # with which PostgreSQL does not send the TRUNCATE of a partition
    parallel = min(major_version(), source.session.info.server_version // 10000) >= 16 and rng.random() < 0.7

    def disturb():
        if not via_root:
            truncate_a_partition(source, rng, tables)
        write_a_large_transaction(source, rng, tables)

    def subscribe():
        source.feed(db, f"streaming = {'parallel' if parallel else 'on'}", f"publish_via_partition_root = {via_root}")

    def check():
        finish_the_copy(source, db, subscribe)
        source.wait_until_applied()
        db.flush()
        assert db.rows("SELECT publisher, key, error FROM mdm_events.dead_letters") == []
        for name, tree in trees.items():
            assert_converged(source, tree, table_messages(db, name))

    with Writers(source, tables, rng) as writers:
        subscribe()
        publish_beside_the_subscription(db, trees["during_copy"], "during_copy")
        call(db, "backfill", "during_copy")
        if rng.random() < 0.7:
            wait_until_copied(db)
        faults = [(kill_the_server, source), (rng.choice([end_a_worker, kill_a_worker, kill_the_server]), db)]
        for fault, server in rng.sample(faults, 2):
            writers.let_run(rng.randint(1, 20))
            disturb()
            fault(server, rng)
        writers.let_run(10)
    check()

    streamed = "SELECT stream_txns FROM pg_stat_replication_slots WHERE slot_name = 'crm'"
    before = source.value(streamed)
    disturb()
    check()
    assert source.value(streamed) > before
    assert not parallel or db.value("SELECT count(leader_pid) FROM pg_stat_subscription") > 0
