"""Backfills are online, resumable and throttled, and never overwrite a newer change."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from trees import Consumer, call, child, current_documents, publish, publish_events, root, table_messages

ITEMS = "CREATE TABLE item (id int PRIMARY KEY, v int); INSERT INTO item SELECT g, 0 FROM generate_series(1, {}) g"
PROGRESS = "SELECT rows_done FROM mdm_events.backfills"


def backfilled_keys(db):
    db.flush()
    return [tuple(message["key"].values()) for message in table_messages(db, "changes")]


def test_documents(db):
    db.execute(ITEMS.format(25) + "; CREATE TABLE tag (id int PRIMARY KEY, item int REFERENCES item)")
    db.execute("INSERT INTO tag SELECT g, g % 7 + 1 FROM generate_series(1, 30) g")
    docs = Consumer(db, root("item", child("tag", {"item": "id"})), batch_size=10)
    call(db, "backfill", "docs", filter="id > 22")
    assert [message["key"]["id"] for message in docs.read()] == [23, 24, 25]
    assert len(docs.step("SELECT mdm_events.backfill('docs')")) == 25
    assert len(docs.messages) == 28


def test_events_pass_the_filters_and_leave_out_soft_deleted_rows(db):
    db.execute(ITEMS.format(12))
    call(db, "define_entity", "item", deleted_when="id = 6")
    publish_events(db, "changes", "item", filter="id % 2 = 0")
    call(db, "watch", "h", "item", filter="id % 3 = 0")
    call(db, "backfill", "changes")
    db.flush()
    [event] = table_messages(db, "changes")
    assert (event["event_type"], event["old"], event["new"]) == ("INSERT", None, {"id": 12, "v": 0})
    assert event["meta"]["backfill"] is True


def test_pages_follow_each_key_columns_own_order(db):
    db.execute("""
        CREATE EXTENSION citext;
        CREATE TABLE word (a citext, b numeric, PRIMARY KEY (a, b));
        INSERT INTO word SELECT a, b FROM unnest('{a,B,c,D}'::text[]) a, generate_series(8, 1200) b""")
    publish_events(db, "changes", "word", batch_size=500)
    call(db, "backfill", "changes")
    assert backfilled_keys(db) == [(a, b) for a in "aBcD" for b in range(8, 1201)]


def test_a_row_that_fails_is_a_dead_letter_and_the_rest_go_on(db):
    db.execute(ITEMS.format(4))
    publish_events(db, "changes", "item")
    call(db, "backfill", "changes", filter="10 / (id - 2) != 0")
    assert backfilled_keys(db) == [(1,), (3,), (4,)]
    [(key, error)] = db.rows("SELECT key::jsonb, error FROM mdm_events.dead_letters")
    assert key == {"id": 2}
    assert "division by zero" in error


def test_a_table_with_no_key_is_refused(db):
    db.execute("CREATE TABLE chalk (mark text)")
    publish_events(db, "changes", "chalk")
    with pytest.raises(psycopg.Error, match=r"chalk.*no key"):
        call(db, "backfill", "changes")


def test_a_throttled_backfill_holds_no_snapshot_and_lets_live_changes_pass(db):
    db.execute(ITEMS.format(5000))
    publish(db, root("item"), max_wait="5 ms")
    call(db, "backfill", "docs", rows_per_second=20)
    db.wait_for(PROGRESS)
    writer = db.value("UPDATE item SET v = 1 WHERE id = 5000 RETURNING xmin::text")
    call(db, "flush", backfills=False)
    assert current_documents(table_messages(db))[5000,]["v"] == 1
    old_snapshots = "SELECT count(*) FROM pg_stat_activity WHERE age(backend_xmin) >= age(%s::xid)"
    db.wait_for(f"SELECT ({old_snapshots} AND backend_type LIKE 'mdm_events deliv%%') = 0", [writer])

    rate = "SELECT rows_done, extract(epoch FROM clock_timestamp() - started_at), time_left FROM mdm_events.backfills"
    [(done, seconds, left)] = db.rows(rate)
    assert done <= 20 * (seconds + 2)
    assert left.total_seconds() > 0


def test_a_backfill_goes_on_after_a_crash_and_repeats_nothing(make_cluster):
    db = make_cluster().create_database()
    db.execute(ITEMS.format(1500))
    publish_events(db, "changes", "item", batch_size=100)
    call(db, "backfill", "changes", rows_per_second=1000)
    db.wait_for(PROGRESS)
    call(db, "pause", "changes")
    db.cluster.kill()
    db.cluster.start()
    assert db.value(PROGRESS) > 0
    call(db, "resume", "changes")
    assert backfilled_keys(db) == [(key,) for key in range(1, 1501)]


@pytest.mark.soak(seeds=1)
def test_events_never_overwrite_a_newer_change_or_revive_a_row(db, kafka, seed):
    """Writers aim at the rows that the backfill is about to read, and v only ever rises."""
    db.execute(ITEMS.format(3000))
    topic = kafka.topic(partitions=1)
    call(db, "create_sink", "broker", "kafka", kafka.sink_options())
    publish_events(db, "changes", "item", batch_size=50)
    call(db, "create_publisher", "in_topic", handler="h", sink="broker", target=topic, batch_size=50)
    stopping = threading.Event()

    def write(rng):
        with db.connect() as session:
            while not stopping.is_set():
                change = rng.choices(
                    ["UPDATE item SET v = v + 1", "DELETE FROM item", "UPDATE item SET id = -id"], [8, 1, 1]
                )
                near = f"(SELECT min(rows_done) FROM mdm_events.backfills) + {rng.randrange(200)}"
                session.execute(f"{change[0]} WHERE id = {near}")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, random.Random(seed * 10 + number)) for number in range(2)]
        try:
            db.execute("SELECT mdm_events.backfill(name, rows_per_second => 3000) FROM mdm_events.publishers")
            db.flush()
        finally:
            stopping.set()
        for writer in writers:
            writer.result()
    db.flush()

    expected = dict(db.rows("SELECT id, v FROM item"))
    assert replay(table_messages(db, "changes")) == expected
    assert replay([message.json for message in kafka.read(topic)]) == expected


def replay(events):
    """No key is used again once it is gone, so nothing may follow its removal."""
    rows, removed = {}, set()
    for event in events:
        key = event["key"]["id"]
        assert key not in removed, event
        if event["new"] is None:
            removed.add(key)
            continue
        assert event["new"]["v"] >= rows.get(key, 0), event
        rows[key] = event["new"]["v"]
        if "old_key" in event:
            removed.add(event["old_key"]["id"])
    return {key: value for key, value in rows.items() if key not in removed}
