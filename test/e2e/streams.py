"""A small stream, and ways to look at it, for the tests of operations."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import errors

from harness import wait_until

WORKERS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type LIKE 'mdm_events%'"


def create_stream(db, handler_arguments="", publisher_arguments=""):
    """Table item, handler h, and publisher p, which by default writes events to table p."""
    db.script(f"""
        CREATE TABLE item (id int PRIMARY KEY, note text);
        SELECT mdm_events.create_handler('h', max_wait => '10 ms'{handler_arguments});
        SELECT mdm_events.watch('h', 'item');
        SELECT mdm_events.create_publisher('p', handler => 'h'{publisher_arguments})""")


def create_receiver(db):
    """Function receive fills table received, but raises fault.code for a batch with fault.id in it (null: any)."""
    db.script("""
        CREATE TABLE received (seq bigserial, value jsonb);
        CREATE TABLE fault (code text, id int);
        CREATE SEQUENCE calls;
        CREATE FUNCTION receive(batch jsonb) RETURNS void LANGUAGE plpgsql SET search_path = public AS $$
        DECLARE
            found_fault fault;
        BEGIN
            PERFORM nextval('calls');
            INSERT INTO received (value) SELECT jsonb_array_elements(batch);
            SELECT * INTO found_fault FROM fault
            WHERE id IS NULL OR batch @> jsonb_build_array(jsonb_build_object('key', jsonb_build_object('id', id)));
            IF found_fault.code = 'crash' THEN
                PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
            ELSIF FOUND THEN
                RAISE 'refused with %', found_fault.code USING ERRCODE = found_fault.code;
            END IF;
        END $$""")


TO_RECEIVER = ", sink => 'function', target => 'receive'"


def create_kafka_publisher(db, kafka, name, sink_options=None, options=None, arguments=""):
    """Returns its topic."""
    topic = kafka.topic(name)
    db.execute("SELECT mdm_events.create_sink(%s, 'kafka', %s)", [name, kafka.sink_options(sink_options)])
    db.execute(
        f"SELECT mdm_events.create_publisher(%s, handler => 'h', sink => %s, target => %s, options => %s{arguments})",
        [name, name, topic, json.dumps(options or {})],
    )
    return topic


def insert(db, first, last=None):
    db.execute("INSERT INTO item (id) SELECT generate_series(%s::int, %s::int)", [first, last or first])


def delivered(db, table="p"):
    return db.column(f"SELECT (value #>> '{{key,id}}')::int FROM {table} ORDER BY seq")


def status(db, publisher="p"):
    [row] = db.dicts("SELECT * FROM mdm_events.status WHERE publisher = %s", [publisher])
    return row


def wait_for_status(db, publisher="p", timeout=60, **wanted):
    """Returns the row of status once it has these values."""
    seen = {}

    def reached():
        seen.update(status(db, publisher))
        return all(seen[name] == value for name, value in wanted.items())

    try:
        wait_until(reached, timeout=timeout)
    except TimeoutError:
        raise AssertionError(f"waited for {wanted}, and status shows {seen}") from None
    return seen


def assert_flush_waits_for(db, cause):
    """Every flush must time out. The first few may name capture, which can be a moment behind."""

    def named():
        with pytest.raises(errors.QueryCanceled, match="flush timed out") as raised:
            db.flush(timeout=0.3)
        return cause in str(raised.value)

    wait_until(named, f"flush to name {cause!r}")


def findings(db, pattern):
    """The rows of diagnose() whose problem matches."""
    return db.dicts("SELECT * FROM mdm_events.diagnose() WHERE problem ~ %s", [pattern])


def set_enabled(db, enabled):
    db.cluster.configure({"mdm_events.enabled": "on" if enabled else "off"})
    db.wait_for("SELECT current_setting('mdm_events.enabled')::bool = %s", [enabled])
    if not enabled:
        wait_until(lambda: not db.column(WORKERS), "the workers to stop")


def rows_read(db):
    """The rows and index entries read so far in the schema public. Workers report theirs at the latest as they exit."""
    set_enabled(db, False)
    db.execute("SELECT pg_stat_force_next_flush()")
    count = db.value("""
        SELECT sum(pg_stat_get_tuples_returned(oid))::bigint FROM pg_class
        WHERE relnamespace = 'public'::regnamespace""")
    set_enabled(db, True)
    return count


def slot_of(db):
    return db.value("SELECT slot_name FROM mdm_events.capture_status")


def write_wal(db, segments):
    for _ in range(segments):
        db.execute("SELECT pg_logical_emit_message(true, 'padding', ''), pg_current_xact_id()")
        db.execute("SELECT pg_switch_wal()")


def wait_until_slot_lets_go(db):
    """Waits until the slot holds none of the WAL that has been written so far."""
    written = db.value("SELECT pg_current_wal_lsn()::text")
    passed = "SELECT restart_lsn >= %s::pg_lsn FROM pg_replication_slots WHERE database = current_database()"

    def let_go():
        # A slot can restart only at a record of running transactions, which each checkpoint writes.
        db.cluster.admin.execute("CHECKPOINT")
        return db.value(passed, [written])

    wait_until(let_go, "the slot to advance", interval=0.1)


def assert_gap_until_resync(db):
    """Nothing is published meanwhile; then every row is, and changes flow again."""
    before = delivered(db)
    insert(db, 101)
    hint = wait_for_status(db, state="gap")["hint"]
    assert findings(db, 'publisher "p" has a gap')[0]["severity"] == "error"
    assert db.value("SELECT state FROM mdm_events.capture_status") == "gap"
    for call in ["flush()", "backfill('p')"]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="gap"):
            db.execute(f"SELECT mdm_events.{call}")
    assert delivered(db) == before

    db.execute(hint.partition("run ")[2])
    db.flush()
    insert(db, 102)
    db.flush()
    assert delivered(db) == before + db.column("SELECT id FROM item ORDER BY id")
    left = findings(db, "gap|backfill")
    assert left and all(each["problem"].endswith("may still hold rows that are gone: it had a gap") for each in left)
    db.execute("SELECT mdm_events.dismiss_repair(publisher) FROM mdm_events.status")
    assert status(db)["state"] == "running" and not findings(db, "gap|backfill")


@contextlib.contextmanager
def writing(db):
    done = threading.Event()

    def write():
        with contextlib.suppress(psycopg.OperationalError), db.connect() as session:
            while not done.wait(0.002):
                session.execute("UPDATE item SET note = random()")

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            done.set()
    writer.result()
