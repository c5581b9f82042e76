"""The kafka sink and its schema registry: subjects, logins, and what a registry's failures do to a publisher."""

import base64
import json
import threading
import uuid
from urllib.parse import urlsplit

import psycopg
import pytest

from harness import wait_until
from harness.peers import FaultyLink, HttpServer, Reply, certificate
from sink_support import (
    assert_nowhere,
    create_sink,
    dead_letters,
    java_partitions,
    probe,
    probe_failure,
    publish,
    wait_for_error,
)
from streams import findings, insert, status

AVRO = {"encoding": "avro"}
SECRET = "marker-registry-7d1e"


def connect(db, kafka, url, **more):
    options = {f"schema.registry.{name}": value for name, value in {"url": url, **more}.items()}
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap, **options})


def rows(kafka, registry, topic):
    return [registry.decode(each.value)["new"] for each in kafka.read(topic)]


@pytest.fixture
def pretender():
    with HttpServer() as server:
        yield server


@pytest.mark.parametrize("exactly_once", [False, True])
def test_an_incompatible_schema_holds_its_publisher(db, kafka, registry, exactly_once):
    topic, other = kafka.topic(partitions=1), kafka.topic()
    connect(db, kafka, registry.url)
    options = AVRO | {"exactly_once": exactly_once}
    publish(db, topic, options=options, retry_delay="50 ms")
    publish(db, other, name="other")
    insert(db, 1, 1)
    db.flush()
    counters = "SELECT name, value FROM mdm_events.metric_values WHERE labels ->> 'publisher' = 'items'"
    before = dict(db.rows(counters))  # A broker's first transaction can be slow enough to count as an outage.
    registry.set_compatibility(f"{topic}-value", "BACKWARD")
    db.execute("SELECT mdm_events.alter_publisher('items', max_retry_timeout => '300 ms')")
    db.script("""INSERT INTO item(id) VALUES (2); ALTER TABLE item ALTER n TYPE text;
                 INSERT INTO item(id, n) VALUES (3, 'three'), (4, 'four')""")

    error = wait_for_error(db, "incompatible")
    assert f'subject "{topic}-value"' in error and "lower the subject's compatibility" in error
    retries = set()
    wait_until(
        lambda: retries.add(status(db, "items")["next_retry_at"]) or len(retries) > 20, "tries well past the timeout"
    )
    assert status(db, "items")["state"] == "retrying"
    counts = {name: value - before[name] for name, value in db.rows(counters) if name.endswith("_total")}
    assert counts["mdm_events_retries_total"] >= 19 and counts["mdm_events_outages_total"] == 1
    assert len(kafka.wait_for(other, 4)) == 4
    assert dead_letters(db) == {}

    registry.set_compatibility(f"{topic}-value", "NONE")
    db.flush()
    assert [row["n"] for row in rows(kafka, registry, topic)] == [0, 0, "three", "four"]
    assert dead_letters(db) == {}


def test_a_registry_that_is_down_is_retried_and_holds_up_no_other(db, kafka, registry):
    topic, other = kafka.topic(partitions=1), kafka.topic()
    real = urlsplit(registry.url)
    link = FaultyLink(real.port)
    connect(db, kafka, f"http://127.0.0.1:{link.port}{real.path}/")
    publish(db, topic, options=AVRO, retry_delay="50 ms")
    publish(db, other, name="other")
    insert(db, 1, 3)
    wait_for_error(db, f"the schema registry at 127.0.0.1:{link.port}")
    assert len(kafka.wait_for(other, 3)) == 3
    assert "schema registry" in probe_failure(db)
    with link:
        db.flush()
        assert "and to the schema registry" in probe(db)
    # Ids are remembered, so only a new schema needs the registry.
    insert(db, 4, 4)
    db.flush()
    assert [row["id"] for row in rows(kafka, registry, topic)] == [1, 2, 3, 4]


def test_a_registry_that_does_not_answer_holds_up_no_other(db, kafka, pretender):
    topic, other = kafka.topic(), kafka.topic()
    release = threading.Event()
    pretender.answer = lambda _: Reply(body='{"id": 5}') if release.wait(120) else Reply(500)
    connect(db, kafka, pretender.url)
    publish(db, topic, options=AVRO)
    publish(db, other, name="other")
    insert(db, 1, 1)
    wait_until(lambda: pretender.requests)
    insert(db, 2, 2)
    assert len(kafka.wait_for(other, 2)) == 2
    assert "the schema registry" in wait_for_error(db, "did not answer within")
    release.set()
    db.flush()
    assert [each.value[:5] for each in kafka.read(topic)] == [b"\0\0\0\0\5"] * 2


def test_replies_that_make_no_sense_are_named(db, kafka, pretender):
    topic = kafka.topic()
    connect(db, kafka, pretender.url)
    pretender.answer = lambda _: Reply(503)
    publish(db, topic, options=AVRO, retry_delay="20 ms")
    insert(db, 1, 1)
    for reply, words in [
        (Reply(body="<html>Please log in</html>"), "not of Confluent's API: <html>Please log in"),
        (Reply(body='{"id": 4294967297}'), 'API: {"id": 4294967297}'),
        (Reply(body='{"id": -1}'), 'API: {"id": -1}'),
        (Reply(body='{"id": 1.5}'), 'API: {"id": 1.5}'),
        (Reply(body='{"id": ' + "[" * 100_000), 'API: {"id": [[['),
        (Reply(body='{"id": 1, "schema": "' + "x" * 3_000_000 + '"}'), "1 MB"),
        (Reply(500, '{"error_code": 50001, "message": "store is down"}'), "answered 500: store is down"),
        (Reply(302, headers={"Location": pretender.url}), "answered 302"),
    ]:
        pretender.answer = lambda _, reply=reply: reply
        assert len(wait_for_error(db, words)) < 1000
    assert kafka.read(topic) == []
    assert dead_letters(db) == {}


@pytest.mark.parametrize("login", ["password", "token"])
def test_logins_rotate_and_stay_secret(db, kafka, login):
    def header(secret):
        basic = base64.b64encode(f"ada:{secret}".encode()).decode()
        return f"Basic {basic}" if login == "password" else f"Bearer {secret}"

    def answer(request):
        given = request.headers["Authorization"]
        if given != header(SECRET + "-new"):
            return Reply(401, json.dumps({"error_code": 401, "message": f"Unauthorized: {given} {SECRET}"}))
        return Reply(body='{"id": 9, "compatibilityLevel": "NONE"}')

    topic, name, tls = kafka.topic(), uuid.uuid4().hex, certificate()
    db.cluster.write_secret(name, SECRET + "\n")
    db.cluster.write_secret(f"{name}.pem", tls.file.read_text())
    options = {"username": "ada", "password_file": name} if login == "password" else {"token_file": name}
    with HttpServer(tls) as server:
        server.answer = answer
        connect(db, kafka, server.url, ca_file=f"{name}.pem", **options)
        publish(db, topic, options=AVRO, retry_delay="50 ms")
        insert(db, 1, 1)
        wait_for_error(db, "answered 401: Unauthorized")
        failure = probe_failure(db)
        assert "answered 401" in failure and SECRET not in failure
        assert_nowhere(db, SECRET)
        assert_nowhere(db, header(SECRET).split()[1])
        db.cluster.write_secret(name, SECRET + "-new\r\n")
        db.flush()
        assert "schema registry" in probe(db)
        db.execute("SELECT mdm_events.alter_sink('out', %s)", [json.dumps({"schema.registry.ca_file": None})])
        assert "certificate" in probe_failure(db)
    assert len(kafka.read(topic)) == 1


@pytest.mark.parametrize("text", ["Bearer abc", '"abc"', "abc\u00a0"])
def test_a_token_file_that_holds_more_than_the_token_is_named(db, kafka, text):
    name = uuid.uuid4().hex
    db.cluster.write_secret(name, text)
    with HttpServer() as server:
        connect(db, kafka, server.url, token_file=name)
        assert f'"{name}" must hold the token alone' in probe_failure(db)


def test_register_false_waits_for_the_schemas_that_we_give(db, kafka, registry):
    topic = kafka.topic()
    connect(db, kafka, registry.url)
    publish(db, topic, options=AVRO | {"register": False}, retry_delay="50 ms", max_retry_timeout="1 min")
    insert(db, 1, 1)
    assert "mdm_events.schemas" in wait_for_error(db, '"register" is false')
    assert not [subject for subject in registry.subjects() if topic in subject]
    for target, part, schema in db.rows("SELECT * FROM mdm_events.schemas('items', 'avro')"):
        registry.register(f"{target}-{part}", schema)
    db.flush()
    assert [row["id"] for row in rows(kafka, registry, topic)] == [1]


@pytest.mark.parametrize("subject", ["record", "topic_record"])
def test_entities_share_a_topic_only_under_subjects_of_their_own(db, kafka, registry, subject):
    topic, second = kafka.topic(), "t" + uuid.uuid4().hex
    connect(db, kafka, registry.url)
    publish(db, topic, options=AVRO)
    db.execute(f"CREATE TABLE {second}(code text PRIMARY KEY)")
    with pytest.raises(psycopg.Error, match="under one subject"):
        db.execute("SELECT mdm_events.watch('h', %s)", [second])
    db.execute("SELECT mdm_events.alter_publisher('items', options => %s)", [json.dumps({"subject": subject})])
    db.execute("SELECT mdm_events.watch('h', %s)", [second])
    db.script(f"INSERT INTO item(id) VALUES (1); INSERT INTO {second} VALUES ('a')")
    db.flush()
    assert sorted(str(registry.decode(each.key)) for each in kafka.read(topic)) == ["{'code': 'a'}", "{'id': 1}"]
    prefix = f"{topic}-" if subject == "topic_record" else ""
    assert {each for each in registry.subjects() if second in each} == {
        f"{prefix}mdm_events.{second}.{record}" for record in ("Key", "Event")
    }


def test_a_key_keeps_its_bytes_and_partition_through_migrations(db, kafka, registry):
    topic = kafka.topic(partitions=7)
    connect(db, kafka, registry.url)
    publish(db, topic, root="item", options=AVRO | {"envelope": False})
    insert(db, 1, 30)
    db.flush()
    db.script("ALTER TABLE item ALTER id TYPE bigint, ADD extra2 date, DROP note; UPDATE item SET n = 1")
    db.flush()
    db.execute("DELETE FROM item")
    db.flush()
    messages = kafka.read(topic)
    assert len(messages) == 90 and len({(each.key, each.partition) for each in messages}) == 30
    assert [registry.decode(each.value) for each in messages if registry.decode(each.key) == {"id": 7}] == [
        {"id": 7, "n": 0, "note": None, "extra": None},
        {"id": 7, "n": 1, "extra": None, "extra2": None},
        None,
    ]
    assert [each.partition for each in messages] == java_partitions([each.key for each in messages], 7)


@pytest.mark.parametrize(
    ("arguments", "options", "change"),
    [
        ({"format": "debezium"}, {}, "ALTER TABLE item ALTER id SET DEFAULT 0"),
        ({"root": "item"}, {"subject": "record"}, "SELECT mdm_events.define_entity('item', name => 'thing')"),
    ],
)
def test_a_new_key_schema_is_never_silent(db, kafka, registry, arguments, options, change):
    connect(db, kafka, registry.url)
    publish(db, uuid.uuid4().hex, options=AVRO | options, **arguments)
    insert(db, 1, 1)
    db.flush()
    db.script("ALTER TABLE item ADD more int; UPDATE item SET n = 1; SELECT mdm_events.flush()")
    assert not findings(db, "rows that are gone")
    db.script(f"{change}; UPDATE item SET n = 2; SELECT mdm_events.flush()")
    assert findings(db, "rows that are gone")


def test_a_masked_columns_default_is_in_no_schema(db, kafka, registry):
    connect(db, kafka, registry.url)
    publish(db, format="debezium", options=AVRO)
    db.execute(f"ALTER TABLE item ADD pin text NOT NULL DEFAULT '{SECRET}'")
    shown = "SELECT bool_or(strpos(schema, %s) > 0) FROM mdm_events.schemas('items', 'avro')"
    assert db.value(shown, [SECRET])
    for method in ("redact", "null"):
        db.execute("SELECT mdm_events.mask('items', 'item', 'pin', %s)", [method])
        assert not db.value(shown, [SECRET])


def test_a_message_that_is_too_large_is_a_dead_letter_that_can_be_read(db, kafka, registry):
    topic = kafka.topic()
    connect(db, kafka, registry.url)
    publish(db, topic, options=AVRO)
    db.execute("INSERT INTO item(id, note) VALUES (1, repeat('x', 1100000)), (2, 'small')")
    db.flush()
    assert "message.max.bytes" in dead_letters(db)[1]
    assert db.value("SELECT value -> 'new' -> 'id' FROM mdm_events.dead_letters") == 1
    assert [row["id"] for row in rows(kafka, registry, topic)] == [2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"url": "http://ada:pw@127.0.0.1:1"}, "must not hold credentials"),
        ({"url": "http://127.0.0.1:1,http://127.0.0.1:2"}, "must be one URL"),
        ({"url": "127.0.0.1:1"}, "http://"),
        ({"username": "ada", "password_file": "x"}, "is required"),
        ({"url": "http://127.0.0.1:1", "username": "ada"}, "together"),
        ({"url": "http://127.0.0.1:1", "password": "pw"}, "is a secret"),
        ({"url": "http://127.0.0.1:1", "token": "t"}, "is a secret"),
        ({"url": "http://127.0.0.1:1", "ca_file": "x"}, "without TLS"),
        (
            {"url": "http://127.0.0.1:1", "token_file": "x", "username": "a", "password_file": "x"},
            "would both set the Authorization header",
        ),
    ],
)
def test_mistaken_options_are_refused(db, options, words):
    options = {f"schema.registry.{name}": value for name, value in options.items()}
    with pytest.raises(psycopg.Error, match=words):
        create_sink(db, "kafka", {"bootstrap.servers": "127.0.0.1:1", **options})
