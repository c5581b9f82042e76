"""Faults of delivery itself: of its worker, its cursor, its clocks and its descriptors."""

import json
import os
import signal
import time
from datetime import timedelta

from harness import wait_until
from harness.peers import HttpServer, Reply
from harness.system import as_server_user, run
from streams import (
    TO_RECEIVER,
    create_receiver,
    create_stream,
    delivered,
    findings,
    insert,
    status,
    wait_for_status,
)


def create_http_stream(db, server, arguments=""):
    db.execute("SELECT mdm_events.create_sink('out', 'http', %s)", [json.dumps({"url": server.url})])
    create_stream(db, publisher_arguments=", sink => 'out'" + arguments)


def ids_in(request):
    return [event["key"]["id"] for event in request.json]


def delivery_worker(db):
    return db.wait_for("""SELECT pid FROM pg_stat_activity
                          WHERE datname = current_database() AND backend_type = 'mdm_events delivery'""")


def test_fatal_row_of_a_backfill_is_set_aside_while_live_events_flow(db):
    create_receiver(db)
    db.execute("INSERT INTO fault VALUES ('crash', -1)")
    create_stream(db, ", enabled => false", TO_RECEIVER)
    insert(db, -3, -1)
    db.execute("SELECT mdm_events.alter_handler('h', enabled => true)")
    since = db.cluster.log_position()
    db.execute("SELECT mdm_events.backfill('p')")

    def deaths():
        return db.cluster.log(since).count('CONTEXT:  SQL statement "SELECT pg_terminate_backend')

    written = []

    def set_aside():
        written.append(len(written) + 1)
        insert(db, written[-1])
        return deaths() > 8 or status(db)["dead_letters"]

    wait_until(set_aside, timeout=120)
    assert deaths() in (6, 7)
    db.flush()
    [letter] = db.dicts("SELECT key, error, attempts FROM mdm_events.dead_letters")
    assert letter == {
        "key": {"id": -1},
        "error": "the delivery worker died 6 times while delivering this",
        "attempts": 6,
    }
    assert set(delivered(db, "received")) == {-3, -2, *written}
    assert 'delivery for mdm_events publisher "p"' in db.cluster.log(since)


def test_fatal_root_of_a_fan_out_takes_no_other_with_it(db):
    create_receiver(db)
    db.script(f"""
        CREATE TABLE kind (id int PRIMARY KEY, name text);
        CREATE TABLE item (id int PRIMARY KEY, kind_id int REFERENCES kind);
        INSERT INTO kind VALUES (1); INSERT INTO item SELECT generate_series(1, 12), 1;
        INSERT INTO fault VALUES ('crash', 7);
        SELECT mdm_events.create_handler('h', max_wait => '10 ms');
        SELECT mdm_events.create_publisher('p', handler => 'h', root => 'item'{TO_RECEIVER});
        SELECT mdm_events.add_lookup('p', 'kind');
        UPDATE kind SET name = 'new'""")
    assert "died several times" in wait_for_status(db, state="retrying")["last_error"]
    db.flush(timeout=120)
    assert sorted(delivered(db, "received")) == [n for n in range(1, 13) if n != 7]
    assert db.rows("SELECT key, redriving FROM mdm_events.dead_letters") == [({"id": 7}, False)]
    wait_for_status(db, state="running")


def test_peer_that_is_slower_than_a_turn_is_heard(make_cluster):
    db = make_cluster({"mdm_events.max_delivery_workers": 1}).create_database()

    def answer_late(request):
        if len(server.requests) == 1:
            return Reply(503)
        time.sleep(6)  # the peer's slowness is the fault
        return Reply()

    with HttpServer() as server:
        server.answer = answer_late
        create_http_stream(db, server)
        db.script("""
            CREATE ROLE other SUPERUSER LOGIN; SET ROLE other;
            SELECT mdm_events.create_handler('other', max_wait => '10 ms'), mdm_events.watch('other', 'item');
            SELECT mdm_events.create_publisher('other', handler => 'other')""")
        insert(db, 1)

        def heard():
            db.execute("UPDATE item SET note = 'the other owner has work'")
            return status(db)["published"]

        wait_until(heard, timeout=40, interval=0.5)
        assert [ids_in(request)[0] for request in server.requests[:2]] == [1, 1]
        assert server.taken[0] is server.requests[1]


def test_event_is_given_up_only_after_its_own_timeout(db):
    def carrying(item):
        return [request for request in server.requests if item in ids_in(request)]

    with HttpServer() as server:
        server.answer = lambda request: Reply(503 if 1 in ids_in(request) or len(carrying(2)) < 4 else 200)
        create_http_stream(db, server, ", max_retry_timeout => '3 s', retry_delay => '100 ms'")
        insert(db, 1)
        wait_until(lambda: len(server.requests) >= 20 or status(db)["dead_letters"])
        insert(db, 2)
        db.flush()
        assert [ids_in(request) for request in server.taken] == [[2]]
    [(key, attempts, age)] = db.rows("""
        SELECT key, attempts, failed_at - (value #>> '{meta,commit_time}')::timestamptz FROM mdm_events.dead_letters""")
    assert (key, attempts) == ({"id": 1}, len(carrying(1)))
    assert age >= timedelta(seconds=3)


def test_cursor_that_cannot_be_written_shows_as_retrying(db):
    with HttpServer() as server:
        create_http_stream(db, server)
        db.execute("SELECT mdm_events.create_publisher('to_table', handler => 'h')")
        insert(db, 1)
        db.flush()
        # The first leaves room for the error in the cursor, and the second does not.
        for item, check in [(2, "published <= 1"), (3, "false")]:
            since = db.cluster.log_position()
            db.execute(f"ALTER TABLE mdm_events.cursor ADD CONSTRAINT stuck_{item} CHECK ({check}) NOT VALID")
            insert(db, item)
            for publisher in ("p", "to_table"):
                assert f"stuck_{item}" in wait_for_status(db, publisher, state="retrying")["last_error"]
                db.cluster.wait_for_log(f'publisher "{publisher}" is retrying: .*stuck_{item}', since)
                assert findings(db, f'publisher "{publisher}" is retrying')
            db.execute(f"ALTER TABLE mdm_events.cursor DROP CONSTRAINT stuck_{item}")
            db.flush()
            for publisher in ("p", "to_table"):
                wait_for_status(db, publisher, state="running", published=item)
        assert [ids_in(request) for request in server.taken] == [[1], [2], [3]]
    assert delivered(db, "to_table") == [1, 2, 3]


def test_workers_that_make_no_progress_show_in_status(cluster):
    delivering, capturing = cluster.create_database(), cluster.create_database()
    for db in delivering, capturing:
        create_stream(db)
        insert(db, 1)
        db.flush()
    frozen = {
        delivering: delivery_worker(delivering),
        capturing: capturing.value("SELECT pid FROM mdm_events.capture_status"),
    }
    try:
        for db, pid in frozen.items():
            db.wait_for("SELECT wait_event = 'Extension' FROM pg_stat_activity WHERE pid = %s", [pid])
            os.kill(pid, signal.SIGSTOP)
            insert(db, 2)
        for db, pid in frozen.items():
            assert f"process {pid}, has made no progress" in wait_for_status(db, state="retrying")["last_error"]
            assert findings(db, "no progress")
    finally:
        for pid in frozen.values():
            os.kill(pid, signal.SIGCONT)
    for db in frozen:
        db.flush()
        wait_for_status(db, state="running", published=2)


def test_quiet_publisher_moves_its_cursor(db):
    create_stream(db, publisher_arguments=", filter => 'id < 0'")
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    for item in range(1, 81):
        insert(db, item)
        db.wait_for("SELECT count(*) = %s FROM mdm_events.chunk", [item])
    db.wait_for("""
        SELECT count(*) < 32 FROM mdm_events.chunk c, mdm_events.cursor k, mdm_events.publisher p
        WHERE p.name = 'p' AND k.publisher_id = p.id AND (c.last_lsn, c.last_ordinal) > (k.lsn, k.ordinal)""")


def test_time_that_an_origin_claims_is_published_but_not_waited_for(db):
    create_stream(db)
    since = db.value("SELECT clock_timestamp()")
    origin = f"origin_{db.name}"
    db.script(f"""
        SELECT pg_replication_origin_create('{origin}');
        SELECT pg_replication_origin_session_setup('{origin}');
        INSERT INTO item VALUES (1);
        BEGIN; SELECT pg_replication_origin_xact_setup('0/30', '2100-01-01'); INSERT INTO item VALUES (2); COMMIT;
        BEGIN; SELECT pg_replication_origin_xact_setup('0/40', '2001-01-01'); INSERT INTO item VALUES (3); COMMIT;
        SELECT pg_replication_origin_session_reset();
        SELECT pg_replication_origin_drop('{origin}');
        INSERT INTO item VALUES (4)""")
    wait_until(lambda: delivered(db) == [1, 2, 3, 4])
    times = db.column("SELECT (value #>> '{meta,commit_time}')::timestamptz FROM p ORDER BY seq")
    assert since < times[0] < times[3] and (times[1].year, times[2].year) == (2100, 2001)

    db.script(f"SELECT mdm_events.pause('p'); SELECT mdm_events.replay('p', '{since}')")
    assert timedelta(0) < status(db)["oldest_pending_age"] <= db.value("SELECT clock_timestamp()") - since
    db.execute("SELECT mdm_events.resume('p')")
    db.flush()
    assert delivered(db) == [1, 2, 3, 4] * 2


def test_old_finished_backfills_are_removed(db):
    create_stream(db)
    for age in ("8 days", "6 days", "0"):
        db.execute("SELECT mdm_events.backfill('p')")
        db.flush()
        db.execute("UPDATE mdm_events.backfill_job SET finished_at = now() - %s::interval WHERE id = lastval()", [age])
    assert db.column("SELECT id FROM mdm_events.backfills ORDER BY id") == [2, 3]


def test_publishers_past_the_limit_of_open_files_wait_alone(make_cluster, mock_kafka):
    cluster = make_cluster({"max_files_per_process": 240, "mdm_events.max_delivery_workers": 1})
    run(as_server_user(["prlimit", f"--pid={cluster.pid}", "--nofile=256:256"]))
    db = cluster.create_database()
    create_stream(db)
    worker = delivery_worker(db)
    topic = mock_kafka.topic()
    db.execute("SELECT mdm_events.create_sink('out', 'kafka', %s)", [mock_kafka.sink_options()])
    db.execute(
        """SELECT mdm_events.create_publisher('k' || n, handler => 'h', sink => 'out', target => %s,
                                              retry_delay => '200 ms') FROM generate_series(1, 40) n""",
        [topic],
    )
    insert(db, 1)
    accounted = "SELECT bool_and(published = 1 OR coalesce(last_error, '') ~ 'open files') FROM mdm_events.status"
    db.wait_for(accounted)
    assert 10 <= db.value("SELECT count(*) FROM mdm_events.status WHERE published = 1") < 40

    def served_in_turn():
        db.execute("""SELECT mdm_events.drop_publisher(publisher) FROM mdm_events.status
                      WHERE publisher <> 'p' AND published = 1""")
        return db.value("SELECT count(*) FROM mdm_events.status") == 1

    wait_until(served_in_turn, timeout=120, interval=0.3)
    assert (len(mock_kafka.read(topic)), delivered(db), delivery_worker(db)) == (40, [1], worker)


def test_kafka_keeps_order_after_the_broker_has_forgotten_an_idle_producer(db, make_kafka):
    expiry = 3
    kafka = make_kafka(
        properties={"producer.id.expiration.ms": expiry * 1000, "producer.id.expiration.check.interval.ms": 100}
    )
    topic = kafka.topic(partitions=1, config={"max.message.bytes": "20000"})
    options = {"batch.num.messages": 2, "compression.type": "none", "linger.ms": 100}
    db.execute("SELECT mdm_events.create_sink('out', 'kafka', %s)", [kafka.sink_options(options)])
    create_stream(db, publisher_arguments=f", sink => 'out', target => '{topic}', old_columns => '{{id}}'")
    insert(db, -1)
    db.flush()
    # Being idle is the fault, and no client can ask the broker whether it has forgotten.
    forgotten_at = time.monotonic() + expiry + 1
    wait_until(lambda: time.monotonic() > forgotten_at)

    db.execute("""
        INSERT INTO item SELECT n, repeat('x', 12000) FROM generate_series(1, 2) n;
        UPDATE item SET note = '' WHERE id > 0""")
    db.flush()
    sent = [(message.json["event_type"], message.key_json["id"]) for message in kafka.read(topic)[1:]]
    assert sent == [("INSERT", 1), ("INSERT", 2), ("UPDATE", 1), ("UPDATE", 2)]
