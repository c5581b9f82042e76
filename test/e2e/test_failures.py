"""Deliveries that fail, and the calls that steer them: retries, dead letters, redrive, pause and replay."""

from datetime import timedelta

import pytest
from confluent_kafka import KafkaError
from psycopg import errors

from harness import wait_until
from streams import (
    TO_RECEIVER,
    assert_flush_waits_for,
    create_kafka_publisher,
    create_receiver,
    create_stream,
    delivered,
    findings,
    insert,
    set_enabled,
    status,
    wait_for_status,
)

RETRY = "P0001"
NEVER = "23514"


def create_failing(db, code, item=None, arguments=""):
    create_receiver(db)
    db.execute("INSERT INTO fault VALUES (%s, %s)", [code, item])
    create_stream(db, publisher_arguments=TO_RECEIVER + arguments)


def dead_keys(db):
    return db.column("SELECT (key ->> 'id')::int FROM mdm_events.dead_letters ORDER BY 1")


def test_passing_failure_is_retried_and_holds_up_no_other_publisher(db):
    create_failing(db, RETRY)
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    insert(db, 1, 3)

    stuck = wait_for_status(db, state="retrying", pending_events=3)
    assert "refused with P0001" in stuck["last_error"]
    assert stuck["next_retry_at"] and stuck["oldest_pending_age"] and "resume('p')" in stuck["hint"]
    db.wait_for("SELECT last_value >= 3 FROM calls")
    insert(db, 4)
    wait_until(lambda: delivered(db, "other") == [1, 2, 3, 4])
    assert_flush_waits_for(db, "refused with P0001")

    db.execute("DELETE FROM fault")
    db.flush()
    assert delivered(db, "received") == [1, 2, 3, 4]
    healed = wait_for_status(db, state="running", pending_events=0, published=4, dead_letters=0)
    assert healed["next_retry_at"] is healed["hint"] is None


def test_retry_delay_is_kept_until_resume(db):
    create_failing(db, RETRY, arguments=", retry_delay => '1 hour'")
    insert(db, 1)
    wait = wait_for_status(db, state="retrying")["next_retry_at"] - db.value("SELECT now()")
    assert timedelta(minutes=55) < wait <= timedelta(hours=1)

    db.execute("DELETE FROM fault")
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    insert(db, 2)
    wait_until(lambda: delivered(db, "other") == [2])
    assert delivered(db, "received") == []

    db.execute("SELECT mdm_events.resume('p')")
    db.flush()
    assert delivered(db, "received") == [1, 2]


@pytest.mark.parametrize(
    ("code", "arguments"), [(NEVER, ""), (RETRY, ", max_retry_timeout => '200 ms', retry_delay => '20 ms'")]
)
def test_one_bad_event_does_not_take_its_batch_with_it(db, code, arguments):
    create_failing(db, code, 317, arguments)
    insert(db, 1, 500)
    db.flush()

    assert delivered(db, "received") == [n for n in range(1, 501) if n != 317]
    [letter] = db.dicts("SELECT * FROM mdm_events.dead_letters")
    assert (letter["handler"], letter["publisher"], letter["key"]) == ("h", "p", {"id": 317})
    assert f"refused with {code}" in letter["error"]
    assert letter["value"]["new"] == {"id": 317, "note": None}
    assert (letter["attempts"] == 1) == (code == NEVER)
    assert "redrive('p')" in wait_for_status(db, state="running", published=499, dead_letters=1)["hint"]


def test_redrive_and_discard(db):
    create_failing(db, NEVER)
    insert(db, 1, 4)
    db.flush()
    letters = dict(db.rows("SELECT (key ->> 'id')::int, id FROM mdm_events.dead_letters"))
    event_id = db.value("SELECT value ->> 'id' FROM mdm_events.dead_letters WHERE id = %s", [letters[2]])

    assert db.value("SELECT mdm_events.redrive('p')") == 4
    db.flush()
    assert dead_keys(db) == [1, 2, 3, 4]
    assert db.rows("SELECT DISTINCT attempts, redriving FROM mdm_events.dead_letters") == [(2, False)]

    db.execute("DELETE FROM fault")
    letters = dict(db.rows("SELECT (key ->> 'id')::int, id FROM mdm_events.dead_letters"))
    assert db.value("SELECT mdm_events.redrive('p', %s::bigint[])", [[letters[2]]]) == 1
    db.flush()
    [event] = db.column("SELECT value FROM received")
    assert event["id"] == event_id and event["meta"]["redelivered"] is True

    with pytest.raises(errors.UndefinedObject, match=f"no dead letter with id {letters[2]}"):
        db.execute("SELECT mdm_events.discard('p', %s::bigint[])", [[letters[1], letters[2]]])
    assert db.value("SELECT mdm_events.discard('p', '{}')") == 0
    assert db.value("SELECT mdm_events.discard('p', %s::bigint[])", [[letters[1]]]) == 1
    assert dead_keys(db) == [3, 4]
    assert db.value("SELECT mdm_events.discard('p')") == 2
    db.flush()
    assert (dead_keys(db), delivered(db, "received")) == ([], [2])


def test_redriven_document_is_built_anew(db):
    create_failing(db, NEVER, arguments=", root => 'item'")
    db.execute("INSERT INTO item VALUES (1, 'first')")
    db.flush()
    db.execute("DELETE FROM fault; UPDATE item SET note = 'second'")
    db.flush()
    db.execute("SELECT mdm_events.redrive('p')")
    db.flush()

    live, redriven = db.column("SELECT value FROM received ORDER BY seq")
    assert live["document"] == redriven["document"] == {"id": 1, "note": "second"}
    assert live["version"] < redriven["version"]


def test_redrive_evaluates_a_failed_filter_again(db):
    create_stream(db, publisher_arguments=", filter => '10 / (id / 10) > 0'")
    db.execute("INSERT INTO item VALUES (1), (2), (10)")
    db.flush()
    assert (dead_keys(db), delivered(db)) == ([1, 2], [10])
    assert "division by zero" in db.value("SELECT min(error) FROM mdm_events.dead_letters")

    db.execute("SELECT mdm_events.redrive('p')")
    db.flush()
    assert (dead_keys(db), delivered(db)) == ([1, 2], [10])

    db.script("SELECT mdm_events.alter_publisher('p', filter => 'id > 1'); SELECT mdm_events.redrive('p')")
    db.flush()
    assert (dead_keys(db), delivered(db)) == ([], [10, 2])


def test_dead_letter_that_jsonb_cannot_hold_is_a_string(db):
    create_stream(db)
    db.script(r"""ALTER TABLE item ADD raw json; INSERT INTO item VALUES (1, '', '"a\u0000b"')""")
    db.flush()
    assert r'"raw":"a\u0000b"' in db.value("SELECT value FROM mdm_events.dead_letters WHERE key = '{\"id\": 1}'")


def test_on_failure_stop_halts_that_publisher_until_resume(db):
    create_failing(db, NEVER, 2, ", on_failure => 'stop'")
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    insert(db, 1, 3)
    stopped = wait_for_status(db, state="stopped")
    assert "refused with 23514" in stopped["last_error"] and "resume('p')" in stopped["hint"]
    assert findings(db, 'publisher "p" is stopped: .*refused')
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="stopped"):
        db.flush()
    insert(db, 4)
    wait_until(lambda: delivered(db, "other") == [1, 2, 3, 4])
    assert delivered(db, "received") in ([], [1])

    db.execute("DELETE FROM fault; SELECT mdm_events.resume('p')")
    db.flush()
    assert (delivered(db, "received"), dead_keys(db)) == ([1, 2, 3, 4], [])


def test_on_failure_stop_halts_a_network_sink_on_a_lone_event(db, mock_kafka):
    create_stream(db)
    arguments = ", filter => '1 / (id - 2) != 7', on_failure => 'stop'"
    topic = create_kafka_publisher(db, mock_kafka, "out", arguments=arguments)
    insert(db, 1, 2)
    assert "division by zero" in wait_for_status(db, "out", timeout=20, state="stopped")["last_error"]
    assert ([message.key_json["id"] for message in mock_kafka.read(topic)], dead_keys(db)) == ([1], [])


def test_error_with_no_text_on_a_root_with_no_events_is_a_dead_letter(db):
    create_receiver(db)
    create_stream(db, publisher_arguments=TO_RECEIVER + ", root => 'item', include_when => 'id > 0'")
    insert(db, 1)
    db.flush()
    db.script("""
        CREATE OR REPLACE FUNCTION receive(batch jsonb) RETURNS void LANGUAGE plpgsql
        AS $$BEGIN RAISE '' USING ERRCODE = '22000'; END$$;
        SELECT mdm_events.alter_publisher('p', include_when => 'id > 1');
        SELECT mdm_events.backfill('p')""")
    db.flush()
    assert dead_keys(db) == [1]


def test_event_that_kills_its_worker_is_set_aside(db):
    """Rows of one COPY share a WAL record, so each new worker also has to resume in the middle of one."""
    create_failing(db, "crash", 5)
    db.script("COPY item (id) FROM stdin;\n" + "".join(f"{n}\n" for n in range(1, 9)) + "\\.\n")
    db.flush(timeout=120)
    assert (delivered(db, "received"), dead_keys(db)) == ([1, 2, 3, 4, 6, 7, 8], [5])
    assert db.value("SELECT count(DISTINCT value ->> 'id') FROM received") == 7


def test_redriven_root_that_kills_its_worker_stops_the_publisher_until_resume(db):
    create_failing(db, NEVER, 1, ", root => 'item'")
    insert(db, 1)
    db.flush()
    db.execute("""
        UPDATE fault SET code = 'crash';
        SELECT mdm_events.alter_publisher('p', on_failure => 'stop'), mdm_events.redrive('p')""")
    assert "died" in wait_for_status(db, state="stopped")["last_error"]

    db.execute("DELETE FROM fault; SELECT mdm_events.resume('p')")
    db.flush()
    assert (delivered(db, "received"), dead_keys(db)) == ([1], [])


def test_open_transaction_that_has_called_replay_holds_up_no_other_publisher(db):
    create_stream(db)
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    insert(db, 1)
    db.flush()
    with db.connect(autocommit=False) as session:
        session.execute("SELECT mdm_events.replay('p', '-infinity')")
        insert(db, 2)
        wait_until(lambda: delivered(db, "other") == [1, 2])
    db.flush()
    assert delivered(db) == [1, 1, 2]


def test_exactly_once_redrive_that_fails_again_stays_a_dead_letter(db, kafka):
    """A new producer finds the last committed token, which must not settle a letter that was queued again since."""
    create_stream(db)
    topic = create_kafka_publisher(db, kafka, "out", {"message.max.bytes": 1000}, {"exactly_once": True})
    db.execute("INSERT INTO item VALUES (1, repeat('a', 2000)), (2, repeat('b', 9000))")
    db.flush()
    for limit, dead in [(5000, [2]), (20000, [])]:
        db.execute(f"""SELECT mdm_events.alter_sink('out', '{{"message.max.bytes": {limit}}}'),
                              mdm_events.redrive('out')""")
        db.flush()
        assert dead_keys(db) == dead
    assert sorted(message.key_json["id"] for message in kafka.read(topic)) == [1, 2]


def test_blocked_publishers_hold_up_no_other(db, mock_kafka):
    create_stream(db)
    create_kafka_publisher(db, mock_kafka, "unreachable")
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    mock_kafka.stop()
    with db.connect(autocommit=False) as session:
        session.execute("LOCK p")
        for last in (1, 2):
            insert(db, last)
            wait_until(lambda last=last: len(delivered(db, "other")) == last)
        assert wait_for_status(db, "unreachable", state="retrying")["last_error"]
        assert "lock" in wait_for_status(db, state="retrying")["last_error"]
    mock_kafka.start()
    db.flush()
    assert delivered(db) == [1, 2]
    wait_for_status(db, "unreachable", state="running", published=2)


def test_kafka_errors_are_sorted_into_retry_and_never(db, mock_kafka):
    create_stream(db)
    topic = create_kafka_publisher(db, mock_kafka, "out")
    for item, error in enumerate([KafkaError.NOT_ENOUGH_REPLICAS, KafkaError.MSG_SIZE_TOO_LARGE], 1):
        mock_kafka.fail_requests(error)
        insert(db, item)
        db.flush()
    insert(db, 3)
    db.flush()
    assert ({message.key_json["id"] for message in mock_kafka.read(topic)}, dead_keys(db)) == ({1, 3}, [2])


def test_max_retry_timeout_gives_up_on_an_unreachable_broker(db, mock_kafka):
    create_stream(db)
    topic = create_kafka_publisher(db, mock_kafka, "out", arguments=", max_retry_timeout => '300 ms'")
    mock_kafka.stop()
    insert(db, 1, 3)
    db.flush()
    assert dead_keys(db) == [1, 2, 3]

    mock_kafka.start()
    db.script("""
        SELECT mdm_events.alter_publisher('out', reset => '{max_retry_timeout}');
        SELECT mdm_events.redrive('out')""")
    db.flush()
    assert (sorted(message.key_json["id"] for message in mock_kafka.read(topic)), dead_keys(db)) == ([1, 2, 3], [])


def test_pause_loses_nothing(db):
    create_stream(db, ", retention => '0'")
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    db.execute("SELECT mdm_events.pause('p')")
    insert(db, 1, 3)
    wait_until(lambda: delivered(db, "other") == [1, 2, 3])
    paused = status(db)
    assert (paused["state"], paused["pending_events"], delivered(db)) == ("paused", 3, [])
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="paused"):
        db.flush()

    db.execute(paused["hint"].partition("Run ")[2])
    db.flush()
    assert delivered(db) == [1, 2, 3]


def test_replay_repeats_events_from_a_time_on_with_their_ids(db):
    create_stream(db)
    insert(db, 1)
    since = db.value("SELECT clock_timestamp()")
    insert(db, 2, 3)
    db.flush()
    db.execute("SELECT mdm_events.replay('p', %s)", [since])
    insert(db, 4)
    db.flush()

    events = db.column("SELECT value FROM p ORDER BY seq")
    assert delivered(db) == [1, 2, 3, 2, 3, 4]
    assert [event["meta"].get("redelivered", False) for event in events] == [False] * 3 + [True] * 2 + [False]
    assert [event["id"] for event in events[1:3]] == [event["id"] for event in events[3:5]]


def test_replay_skips_no_waiting_event(db):
    create_stream(db)
    db.execute("SELECT mdm_events.pause('p')")
    insert(db, 1)
    since = db.value("SELECT clock_timestamp()")
    insert(db, 2)
    wait_for_status(db, pending_events=2)
    db.execute("SELECT mdm_events.replay('p', %s), mdm_events.resume('p')", [since])
    db.flush()
    assert delivered(db) == [1, 2]


def store_in_one_chunk(db, *ids):
    """Inserts each in a transaction of its own. Returns the time just before each."""
    db.flush()
    set_enabled(db, False)
    times = []
    for item in ids:
        times.append(db.value("SELECT clock_timestamp()"))
        insert(db, item)
    set_enabled(db, True)
    db.flush()
    return times


def test_replay_that_finds_nothing_leaves_nothing_pending(make_cluster):
    db = make_cluster().create_database()
    create_stream(db, publisher_arguments=", filter => 'id = 1'")
    db.execute("SELECT mdm_events.create_publisher('other', handler => 'h')")
    _, since = store_in_one_chunk(db, 1, 2)
    db.execute("SELECT mdm_events.replay('p', %s)", [since])
    db.flush(timeout=15)
    assert (delivered(db), status(db)["pending_events"]) == ([1], 0)


def test_second_replay_can_reach_further_back_than_the_first(make_cluster):
    db = make_cluster().create_database()
    create_stream(db)
    times = store_in_one_chunk(db, 1, 2)
    db.execute("SELECT mdm_events.pause('p')")
    for since in reversed(times):
        db.execute("SELECT mdm_events.replay('p', %s)", [since])
    db.execute("SELECT mdm_events.resume('p')")
    db.flush()
    assert delivered(db) == [1, 2, 1, 2]


def test_simple_processor_keeps_a_transaction_whole_under_any_batch_size(db):
    create_receiver(db)
    create_stream(db, ", batch_size => 1", TO_RECEIVER + ", processor => 'simple'")
    insert(db, 1, 3)
    db.flush()
    assert (delivered(db, "received"), db.value("SELECT last_value FROM calls")) == ([1, 2, 3], 1)


def test_backfill_shows_progress_and_can_be_cancelled(db):
    create_stream(db)
    db.execute("SELECT mdm_events.alter_publisher('p', enabled => false)")
    insert(db, 1, 1000)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match='publisher "p" is disabled'):
        db.execute("SELECT mdm_events.backfill('p')")
    db.script("ANALYZE item; SELECT mdm_events.alter_publisher('p', enabled => true)")
    with pytest.raises(errors.InvalidParameterValue, match="rows_per_second"):
        db.execute("SELECT mdm_events.backfill('p', rows_per_second => 0)")

    db.execute("SELECT mdm_events.backfill('p', rows_per_second => 5)")
    db.wait_for("SELECT rows_done > 0 FROM mdm_events.backfills")
    [job] = db.dicts("SELECT * FROM mdm_events.backfills")
    assert (job["state"], job["entity"], job["rows_estimated"]) == ("running", "item", 1000)
    assert job["percent_done"] < 100 and job["time_left"] is not None
    assert db.value("SELECT mdm_events.cancel_backfill('p')") == 1
    db.flush()
    assert len(delivered(db)) < 1000

    [finding] = findings(db, "needs a backfill")
    db.execute(finding["fix"])
    db.flush()
    assert delivered(db)[-1000:] == list(range(1, 1001))
    assert db.rows("SELECT state, percent_done, rows_done FROM mdm_events.backfills") == [("finished", 100, 1000)]
    assert not findings(db, "needs a backfill")
