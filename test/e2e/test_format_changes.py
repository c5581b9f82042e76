"""A document that fits always arrives, however busy its row was."""

import json

import psycopg
import pytest

from message_schemas import validator


@pytest.fixture
def busy(db):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    db.execute("SELECT mdm_events.create_handler('h')")
    return db


def update(db, times):
    db.execute(f"DO $$BEGIN FOR i IN 1..{times} LOOP UPDATE t SET n = n + 1; END LOOP; END$$")
    db.flush()


def publish(db, name, options, sink="table"):
    db.execute(
        "SELECT mdm_events.create_publisher(%s, 'h', root => 't', sink => %s, options => %s)",
        [name, sink, json.dumps(options)],
    )


def listed(message):
    return [change["new"]["n"] for change in message["changes"]], message.get("changes_omitted")


@pytest.mark.parametrize("cloudevents", [None, "binary", "structured"])
def test_changes_are_cut_to_the_sink_s_limit(busy, kafka, cloudevents):
    topic = kafka.topic()
    busy.execute("SELECT mdm_events.create_sink('k', 'kafka', %s)", [kafka.sink_options({"message.max.bytes": 20_000})])
    publish(busy, topic, {"cloudevents": cloudevents}, "k")
    update(busy, 400)
    assert busy.rows("SELECT error FROM mdm_events.dead_letters") == []
    [sent] = kafka.read(topic)
    message = sent.json["data"] if cloudevents == "structured" else sent.json
    numbers, omitted = listed(message)
    assert message["document"] == {"id": 1, "n": 400}
    assert numbers == list(range(omitted + 1, 401))
    assert 18_500 < len(sent.value) < 20_000


def test_a_number_keeps_the_newest(busy):
    for name, changes in [("two", 2), ("none", 0), ("three", "3"), ("every", True)]:
        publish(busy, name, {"changes": changes})
    update(busy, 3)
    sent = [busy.value(f"SELECT value FROM {name}") for name in ("two", "none", "three", "every")]
    assert list(map(listed, sent)) == [([2, 3], 1), ([], 3), ([1, 2, 3], None), ([1, 2, 3], None)]
    validator("document.json").validate(sent[0])


@pytest.mark.parametrize(("value", "problem"), [(-1, "whole number"), (1.5, "whole number"), ("few", "most events")])
def test_other_values_are_refused(busy, value, problem):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=problem):
        publish(busy, "p", {"changes": value})


def test_a_busy_lookup_row_under_many_roots(make_cluster):
    db = make_cluster({"mdm_events.max_document_size": "20kB"}).create_database()
    db.script("""
        CREATE TABLE t (id int PRIMARY KEY, n int);
        CREATE TABLE party (id int PRIMARY KEY, t_id int REFERENCES t);
        INSERT INTO t VALUES (1, 0);
        INSERT INTO party SELECT g, 1 FROM generate_series(1, 20) g;
        SELECT mdm_events.create_handler('h');
        SELECT mdm_events.create_publisher('p', 'h', root => 'party');
        SELECT mdm_events.add_lookup('p', 't')""")
    update(db, 100)
    sent = db.column("SELECT value FROM p ORDER BY key")
    assert [message["key"]["id"] for message in sent] == list(range(1, 21))
    for numbers, omitted in map(listed, sent):
        assert numbers == list(range(omitted + 1, 101))
