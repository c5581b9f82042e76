"""The publisher options that fit messages and topics to their consumers: envelope, key, headers and topic."""

import json
import uuid

import psycopg
import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from harness import wait_until
from sink_support import AWKWARD, create_sink, need_real, publish, wait_for_error
from streams import findings, insert
from trees import call

COMPACT = {"cleanup.policy": "compact"}


@pytest.fixture
def out(db, kafka):
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap})


def settings_of(kafka, topic):
    admin = AdminClient(kafka.client_settings())
    [answer] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    partitions = admin.list_topics(timeout=30).topics[topic].partitions
    return len(partitions), answer.result(30)["cleanup.policy"].value


def expiry_warnings(db):
    return db.column("SELECT problem FROM mdm_events.diagnose() WHERE problem ~ 'will expire' ORDER BY 1")


def test_with_no_envelope_the_value_is_the_document(db, kafka, out):
    bare, wrapped = kafka.topic(partitions=1), kafka.topic(partitions=1)
    publish(db, bare, root="item", options={"envelope": False})
    publish(db, wrapped, name="wrapped", root="item")
    for sql in ("INSERT INTO item(id, note) VALUES (7, 'é')", "UPDATE item SET n = 1"):
        db.execute(sql)
        db.flush()
    assert db.value("SELECT mdm_events.preview('items', '7')") == {"id": 7, "n": 1, "note": "é", "extra": None}
    db.execute("DELETE FROM item")
    db.flush()

    messages = kafka.read(bare)
    assert [each.json for each in messages] == [each.json["document"] for each in kafka.read(wrapped)]
    assert [each.value is None for each in messages] == [False, False, True]
    assert {each.key for each in messages} == {b'{"id":7}'}
    versions = [int(each.headers["version"]) for each in messages]
    assert versions == sorted(set(versions))


def test_with_no_envelope_a_tombstone_names_the_winner(db, kafka, out):
    topic = kafka.topic(partitions=1)
    db.script("""
        CREATE TABLE m(id int PRIMARY KEY); CREATE TABLE r(id int PRIMARY KEY, m int);
        INSERT INTO m VALUES (1), (2), (3);
        SELECT mdm_events.define_membership('r', 'm', via => '{m}');""")
    publish(db, topic, root="m", options={"envelope": False})
    db.execute("DELETE FROM m WHERE id <> 2; SELECT mdm_events.record_merge('m', '2', '1')")
    db.flush()
    last = {each.key_json["id"]: (each.value, each.headers.get("merged_into")) for each in kafka.read(topic)}
    assert last == {1: (None, '{"id":2}'), 3: (None, None)}


@pytest.mark.parametrize("arguments", [{}, {"root": "item"}, {"format": "xml"}, {"format": "debezium"}])
def test_a_plain_key_is_its_text(db, kafka, out, arguments):
    prefix = uuid.uuid4().hex
    topic = f"{prefix}.public.item" if arguments.get("format") == "debezium" else prefix
    kafka.create_topic(topic, partitions=1)
    publish(db, prefix, options={"key": "Plain"}, **arguments)
    db.execute("INSERT INTO item(id) VALUES (7)")
    db.flush()
    db.execute("ALTER TABLE item ALTER id TYPE text")
    db.execute("INSERT INTO item(id) VALUES (%s), ('')", [AWKWARD + ":/"])
    db.flush()
    assert {each.key for each in kafka.read(topic)} == {b"7", (AWKWARD + ":/").encode(), b""}


def test_a_plain_key_of_several_columns_is_unambiguous(db, kafka, registry):
    topic = kafka.topic()
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap, **registry.sink_options()})
    db.execute("CREATE TABLE pair(a text, b text, PRIMARY KEY (a, b))")
    publish(db, topic, root="pair", options={"key": "plain", "encoding": "avro"})
    db.execute("INSERT INTO pair VALUES ('x:y', 'z'), ('x', 'y:z')")
    db.flush()
    assert {each.key: registry.decode(each.value)["key"] for each in kafka.read(topic)} == {
        b"x%3Ay:z": {"a": "x:y", "b": "z"},
        b"x:y%3Az": {"a": "x", "b": "y:z"},
    }
    assert db.column("SELECT part FROM mdm_events.schemas('items', 'avro')") == ["value"]
    assert [subject for subject in registry.subjects() if topic in subject] == [f"{topic}-value"]


def test_other_keys_on_the_same_topic_are_warned_of(db, kafka, out):
    publish(db, kafka.topic(config=COMPACT), root="item")
    insert(db, 1, 1)
    db.flush()
    db.execute("""SELECT mdm_events.alter_publisher('items', options => '{"key": "plain"}')""")
    assert any("other keys to the same target" in notice for notice in db.notices)
    assert db.value("SELECT count(*) FROM mdm_events.diagnose() WHERE problem ~ 'backfill: its encoding, key'") == 1


def test_headers_are_dropped_or_added_to(db, kafka, out):
    none, more = kafka.topic(), kafka.topic()
    publish(db, none, options={"headers": False})
    publish(db, more, name="more", options={"headers": {"team": AWKWARD, "tier": 1, "empty": ""}})
    insert(db, 1, 1)
    db.flush()
    [message] = kafka.read(more)
    ours = {"id": message.json["id"], "event_type": "INSERT", "entity": "item"}
    assert message.headers == ours | {"team": AWKWARD, "tier": "1", "empty": ""}
    assert [(each.headers, each.json) for each in kafka.read(none)] == [({}, message.json)]


def test_changes_leave_room_for_fixed_headers(db, kafka):
    topic = kafka.topic()
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap, "message.max.bytes": 8000})
    publish(db, topic, root="item", options={"headers": {"ballast": "x" * 4000}})
    db.execute("INSERT INTO item(id) VALUES (1);" + "UPDATE item SET n = n + 1;" * 50)
    db.flush()
    [message] = kafka.read(topic)
    assert message.json["document"]["n"] == 50 and message.json["changes_omitted"] > 0


def test_cloudevents_name_the_avro_in_binary_mode(db, kafka, registry):
    topic = kafka.topic()
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap, **registry.sink_options()})
    publish(db, topic, options={"encoding": "avro", "cloudevents": "binary"})
    insert(db, 1, 1)
    db.flush()
    [message] = kafka.read(topic)
    assert (message.headers["content-type"], message.headers["ce_subject"]) == ("application/avro", '{"id":1}')
    assert registry.decode(message.value)["id"] == message.headers["ce_id"]


def test_topics_are_made_as_asked_and_never_changed(db, kafka, out):
    need_real(kafka)
    prefix, existing = uuid.uuid4().hex, kafka.topic(partitions=2)
    wanted = {"topic": {"partitions": 5, "replication_factor": 1, "config": COMPACT}}
    publish(db, prefix + ".${meta.event_type}", options=wanted)
    publish(db, existing, name="existing", options=wanted)
    publish(db, prefix, name="documents", root="item", options=wanted | {"exactly_once": True})
    admin = AdminClient(kafka.client_settings())
    wait_until(lambda: prefix in admin.list_topics(timeout=30).topics, "a topic before its first document")
    db.script("INSERT INTO item(id) VALUES (1); DELETE FROM item")
    db.flush()
    for topic in (f"{prefix}.INSERT", f"{prefix}.PURGE", prefix):
        assert settings_of(kafka, topic) == (5, "compact") and kafka.read(topic)
    assert settings_of(kafka, existing) == (2, "delete") and len(kafka.read(existing)) == 2


def test_a_topic_that_cannot_be_made_is_not_left_to_the_broker(db, kafka):
    need_real(kafka)
    topic = uuid.uuid4().hex
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap, "topic.metadata.propagation.max.ms": 1000})
    publish(db, topic, options={"topic": {"config": {"cleanup.policy": "tidy"}}})
    insert(db, 1, 1)
    assert "tidy" in wait_for_error(db, "it could not be made")
    db.execute(
        "SELECT mdm_events.alter_publisher('items', options => %s)", [json.dumps({"topic": {"config": COMPACT}})]
    )
    db.flush()
    assert settings_of(kafka, topic)[1] == "compact" and len(kafka.read(topic)) == 1


def test_diagnose_warns_of_documents_that_will_expire(db, kafka, out):
    need_real(kafka)
    topics = {
        "compact": kafka.topic(config=COMPACT),
        "forever": kafka.topic(config={"retention.ms": "-1"}),
        "sized": kafka.topic(config={"retention.ms": "-1", "retention.bytes": "1000000"}),
        "both": kafka.topic(config={"cleanup.policy": "compact,delete"}),
        "automatic": uuid.uuid4().hex,
    }
    publish(db, kafka.topic(), name="events")
    for name, topic in topics.items():
        publish(db, topic, name=name, root="item")
    insert(db, 1, 1)
    db.flush()

    def warned_of(*names):
        words = 'publisher "{}" sends documents to topic "{}", where one that does not change will expire'
        return expiry_warnings(db) == [words.format(name, topics[name]) for name in names]

    wait_until(lambda: warned_of("automatic", "both", "sized"), "the warnings")
    entry = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    admin = AdminClient(kafka.client_settings())
    change = ConfigResource("topic", topics["both"], incremental_configs=[entry])
    admin.incremental_alter_configs([change])[change].result(30)
    db.execute("SELECT mdm_events.alter_publisher('sized', sink => 'log')")
    wait_until(lambda: warned_of("automatic"), "two warnings to go", timeout=120)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ({}, {"envelope": False}, 'option "envelope"'),
        ({"root": "item"}, {"envelope": False, "changes": True}, "has no place"),
        ({"root": "item"}, {"envelope": False, "tombstones": False}, "cannot be false"),
        ({"root": "item", "sink": "web"}, {"envelope": False}, "with their envelope"),
        ({"sink": "table"}, {"key": "plain"}, "Only a kafka sink"),
        ({"sink": "table"}, {"encoding": "avro"}, "Only a kafka sink"),
        ({"sink": "table"}, {"headers": False}, 'option "headers"'),
        ({"sink": "table"}, {"topic": {}}, 'option "topic"'),
        ({}, {"encoding": "avro"}, "has no schema registry"),
        ({}, {"encoding": "protobuf"}, "json, avro"),
        ({"format": "xml"}, {"encoding": "avro"}, "have schemas"),
        ({"format": "debezium"}, {"encoding": "avro", "schemas": True}, "The registry holds"),
        ({}, {"encoding": "avro", "cloudevents": "structured"}, 'Use "binary"'),
        ({}, {"subject": "record"}, "without Avro"),
        ({}, {"register": False}, "without Avro"),
        ({}, {"headers": False, "cloudevents": "binary"}, 'Use "structured"'),
        ({}, {"headers": {"version": "2"}}, "one of that name"),
        ({}, {"headers": {"ce_type": "x"}, "cloudevents": "binary"}, "one of that name"),
        ({}, {"headers": {"Authorization": "x"}}, "suggests a secret"),
        ({}, {"headers": {"of": "${meta.entity}"}}, "fixed text"),
        ({}, {"headers": {"": "2"}}, "needs a name"),
        ({}, {"headers": {"big": "x" * 20000}}, "16 kB"),
        ({}, {"headers": ["a"]}, "or an object"),
        ({}, {"topic": "crm"}, "as target"),
        ({}, {"topic": {"partitions": 0}}, "partitions"),
        ({}, {"topic": {"cleanup.policy": "compact"}}, "config"),
    ],
)
def test_what_cannot_work_is_refused(db, arguments, options, words):
    create_sink(db, "kafka", {"bootstrap.servers": "127.0.0.1:1"})
    create_sink(db, "http", {"url": "http://127.0.0.1:1"}, name="web")
    with pytest.raises(psycopg.Error, match=words):
        publish(db, options=options, **arguments)


@pytest.mark.parametrize(
    ("format_name", "options", "asks_for"),
    [
        ("debezium", {"schemas": True}, None),
        ("debezium", {"schemas": False}, "rows that are gone"),
        ("debezium", {"decimal": "string"}, "rows that are gone"),
        ("event", {"cloudevents": "structured"}, "backfill"),
    ],
)
def test_an_option_that_respells_messages_is_diagnosed(db, format_name, options, asks_for):
    db.script("CREATE TABLE priced (id numeric(5, 1) PRIMARY KEY); SELECT mdm_events.create_handler('prices')")
    call(db, "watch", "prices", "priced")
    call(db, "create_publisher", "out", "prices", format=format_name)
    db.script("INSERT INTO priced VALUES (1); SELECT mdm_events.flush()")
    call(db, "alter_publisher", "out", options=options)
    assert findings(db, asks_for) if asks_for else not findings(db, "backfill|rows that are gone")
