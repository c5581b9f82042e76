"""What the tests of the network sinks share."""

import json
import uuid

import psycopg
import pytest

from harness import MockKafka, wait_until
from harness.java import java
from harness.system import run, scratch
from trees import call

AWKWARD = "a \"b\" 'c' <d> & ]]> ${new.id} %41 \\ \r\nX-Injected: 1\r\n\t é 漢 😀"


def need_real(kafka):
    if isinstance(kafka, MockKafka):
        pytest.skip("this needs a real broker")


def java_partitions(keys, partitions):
    """Where Kafka's own producer would put each key."""
    source = scratch() / f"Partitions{uuid.uuid4().hex}.java"
    source.write_text(f"""
        import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
        class Partitions {{ public static void main(String[] keys) {{
            for (String key : keys) System.out.println(
                BuiltInPartitioner.partitionForKey(java.util.HexFormat.of().parseHex(key), {partitions}));
        }} }}""")
    return [int(line) for line in run(java("kafka", str(source), *(key.hex() for key in keys))).split()]


def create_sink(db, kind, options, name="out"):
    db.execute("SELECT mdm_events.create_sink(%s, %s, %s)", [name, kind, json.dumps(options)])


def publish(db, target="items", sink="out", name="items", options=None, **arguments):
    """Publishes the events of table `item`, which the first call makes."""
    if db.value("SELECT to_regclass('item') IS NULL"):
        db.execute("CREATE TABLE item(id int PRIMARY KEY, n int DEFAULT 0, note text, extra json)")
        db.execute("SELECT mdm_events.create_handler('h', max_wait => '1 ms')")
        db.execute("SELECT mdm_events.watch('h', 'item')")
    call(db, "create_publisher", name, "h", sink=sink, target=target, options=options or {}, **arguments)


def count_up(db, times):
    """Updates every row, in a transaction each time."""
    db.execute(f"DO $$BEGIN FOR i IN 1..{times} LOOP UPDATE item SET n = n + 1; COMMIT; END LOOP; END$$")


def histories(events):
    """Each row's values of n in the order received, with repeats of an event left out."""
    seen, by_row = {}, {}
    for event in events:
        if event["id"] not in seen:
            by_row.setdefault(event["key"]["id"], []).append(event["new"]["n"])
        assert seen.setdefault(event["id"], event) == event
    return by_row


def wait_for_error(db, words, publisher="items"):
    """The publisher's last_error, once it holds these words."""
    seen = []

    def found():
        seen.append(db.value("SELECT last_error FROM mdm_events.status WHERE publisher = %s", [publisher]) or "")
        return words in seen[-1]

    try:
        wait_until(found, timeout=45)
    except TimeoutError:
        pytest.fail(f"last_error never held {words!r}, but {set(seen)}")
    return seen[-1]


def dead_letters(db):
    return dict(db.rows("SELECT (key ->> 'id')::int, error FROM mdm_events.dead_letters"))


def probe(db, name="out", timeout="30 s"):
    return db.value("SELECT mdm_events.test_sink(%s, %s::interval)", [name, timeout])


def probe_failure(db, name="out", timeout="30 s"):
    with pytest.raises(psycopg.Error) as raised:
        probe(db, name, timeout)
    return str(raised.value)


def assert_nowhere(db, secret):
    """In no table or view of the extension, no dump and no log."""
    relations = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'mdm_events'::regnamespace"
    for relation in db.column(f"{relations} AND relkind IN ('r', 'v')"):
        assert secret not in str(db.column(f"SELECT t::text FROM {relation} t")), relation
    assert secret not in db.run("pg_dump")
    assert secret not in db.cluster.log()
