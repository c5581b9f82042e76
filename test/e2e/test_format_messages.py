"""Real messages, held against the JSON Schemas in the manual and read by the CloudEvents SDK."""

import datetime
import json

import pytest
from cloudevents.core.bindings import http as ce_http
from cloudevents.core.bindings import kafka as ce_kafka

from harness.peers import HttpServer
from message_schemas import validator
from sink_support import create_sink

KEY = 'a "b" %41 é'


def test_messages_of_every_kind_fit_the_schemas(db):
    db.script("""
        CREATE TABLE party (id int PRIMARY KEY, src text, active bool, gone bool);
        CREATE TABLE address (id int PRIMARY KEY, party_id int REFERENCES party ON DELETE CASCADE, city text);
        CREATE TABLE note (body text);
        INSERT INTO party VALUES (1, 'crm', true, false);
        SELECT mdm_events.define_entity('party', deleted_when => 'gone', active_when => 'active',
            meta => '{"source_system": "src"}');
        SELECT mdm_events.define_entity('note', options => '{"on_truncate": "table"}');
        SELECT mdm_events.create_handler('h', streaming => false);
        SELECT mdm_events.watch('h', name) FROM unnest('{party, address}'::regclass[]) AS name;
        SELECT mdm_events.create_publisher('events', 'h');
        SELECT mdm_events.create_publisher('documents', 'h', root => 'party');
        SELECT mdm_events.add_child('documents', 'address');
        SELECT mdm_events.backfill(name) FROM mdm_events.publishers;
        SELECT mdm_events.flush();
        SELECT mdm_events.watch('h', 'note');
        UPDATE party SET id = 2, active = false;
        INSERT INTO address VALUES (1, 2, 'Oslo');
        ALTER TABLE address REPLICA IDENTITY DEFAULT;
        DELETE FROM address;
        UPDATE party SET gone = true;
        INSERT INTO note VALUES ('x');
        TRUNCATE note;
        SELECT mdm_events.flush();
        SELECT mdm_events.replay('events', '-infinity');
        SELECT mdm_events.flush()""")

    events, documents = db.column("SELECT value FROM events"), db.column("SELECT value FROM documents")
    for name, messages in (("event.json", events), ("document.json", documents)):
        schema = validator(name)
        for message in messages:
            schema.validate(message)

    assert {event["event_type"] for event in events} == {"INSERT", "UPDATE", "DELETE", "PURGE"}
    assert {field for event in events for field in event} == set(validator("event.json").schema["properties"])
    assert {"backfill", "redelivered"} <= {field for event in events for field in event["meta"]}
    assert {type(document["document"]) for document in documents} == {dict, type(None)}
    assert not validator("document.json").is_valid(documents[0] | {"changes": [events[0] | {"event_type": "UPSERT"}]})


def publish_cloudevents(db, mode, target, **options):
    db.execute("SELECT mdm_events.create_handler('h', streaming => false)")
    db.execute("CREATE TABLE party (id text PRIMARY KEY); SELECT mdm_events.watch('h', 'party')")
    for name, root, more in (("my events", None, {}), ("documents", "party", options)):
        db.execute(
            "SELECT mdm_events.create_publisher(%s, 'h', root => %s, sink => 'out', target => %s, options => %s)",
            [name, root, target, json.dumps({"cloudevents": mode} | more)],
        )
    db.execute("INSERT INTO party VALUES (%s)", [KEY])
    db.flush()
    db.execute("DELETE FROM party")
    db.flush()


def check_cloudevents(events):
    assert sorted((event.get_source(), event.get_type()) for event in events) == [
        ("/mdm_events/documents", "mdm_events.party.document"),
        ("/mdm_events/documents", "mdm_events.party.document"),
        ("/mdm_events/my%20events", "mdm_events.party.insert"),
        ("/mdm_events/my%20events", "mdm_events.party.purge"),
    ]
    for event in events:
        data = event.get_data()
        change = data["changes"][-1] if "changes" in data else data
        assert (event.get_specversion(), event.get_datacontenttype()) == ("1.0", "application/json")
        assert event.get_id() == data["id"]
        assert json.loads(event.get_subject()) == data["key"] == {"id": KEY}
        assert event.get_time() == datetime.datetime.fromisoformat(change["meta"]["commit_time"])


@pytest.mark.parametrize("mode", ["binary", "structured"])
def test_cloudevents_on_kafka(db, kafka, mode):
    topic = kafka.topic()
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap})
    publish_cloudevents(db, mode, topic, tombstones=True)

    messages = kafka.read(topic)
    [tombstone] = [message for message in messages if message.value is None]
    assert tombstone.headers["ce_type"] == "mdm_events.party.document"
    messages.remove(tombstone)
    assert {"ce_id" in message.headers for message in messages} == {mode == "binary"}
    check_cloudevents(
        [
            ce_kafka.from_kafka_event(
                ce_kafka.KafkaMessage({k: v.encode() for k, v in m.headers.items()}, m.key, m.value)
            )
            for m in messages
        ]
    )


@pytest.mark.parametrize("mode", ["binary", "structured"])
def test_cloudevents_on_http(db, mode):
    with HttpServer() as server:
        create_sink(db, "http", {"url": server.url})
        publish_cloudevents(db, mode, "parties")
    assert {"ce-id" in request.headers for request in server.requests} == {mode == "binary"}
    check_cloudevents([ce_http.from_http_event(ce_http.HTTPMessage(dict(r.headers), r.body)) for r in server.requests])
