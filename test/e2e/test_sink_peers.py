"""The jms and ism sinks against real peers, and each sink that uses a socket against a peer that fails."""

import contextlib
import json
import re
import uuid
from datetime import timedelta
from xml.etree import ElementTree

import psycopg
import pytest

from downloads import can_fetch
from harness import wait_until
from harness.artemis import Artemis
from harness.peers import FaultyLink, FrameReader, HttpServer, certificate
from sink_support import (
    AWKWARD,
    assert_nowhere,
    count_up,
    create_sink,
    dead_letters,
    histories,
    probe,
    probe_failure,
    publish,
    wait_for_error,
)
from streams import insert

LOGIN = {"username": "app", "password_file": "amqp"}
TEMPLATE = {"template": '<row id="${new.id}">${new.note}</row>', "escape": "xml"}


@pytest.fixture(scope="module")
def artemis():
    if not can_fetch("artemis"):
        pytest.skip("Artemis could not be fetched")
    with Artemis() as broker:
        yield broker


def create_jms_sink(db, url, password=Artemis.PASSWORD, name="out", **options):
    db.cluster.write_secret("amqp", password)
    try:
        create_sink(db, "jms", {"url": url, **LOGIN, **options}, name)
    except psycopg.errors.FeatureNotSupported as error:
        assert "libqpid-proton" in error.diag.message_hint
        pytest.skip("the extension was built without Qpid Proton")


def test_jms_text_messages_over_tls(db, artemis):
    queue = f"queue-{uuid.uuid4().hex}"
    db.cluster.write_secret("ca", certificate("other.invalid").file.read_text())
    create_jms_sink(db, f"amqps://localhost:{artemis.tls_port}", "stale", ca_file="ca", headers={"tenant": "é"})
    assert "certificate verify failed" in probe_failure(db)
    db.cluster.write_secret("ca", certificate().file.read_text())
    assert "Authentication failed" in probe_failure(db)

    publish(db, queue)
    db.execute("SELECT set_config('mdm_events.correlation_id', %s, false)", [AWKWARD])
    db.execute("INSERT INTO item(id, note) SELECT generate_series(1, 30), %s", [AWKWARD])
    wait_for_error(db, "Authentication failed")
    db.cluster.write_secret("amqp", Artemis.PASSWORD)
    count_up(db, 9)
    db.flush()

    messages = artemis.take(queue)
    assert histories(json.loads(each.text) for each in messages) == {row: list(range(10)) for row in range(1, 31)}
    for each in messages:
        event = json.loads(each.text)
        assert each.persistent
        assert event["new"]["note"] == each.properties["correlation_id"] == AWKWARD
        assert json.loads(each.properties["key"]) == event["key"]
        assert (each.properties["id"], each.properties["tenant"]) == (event["id"], "é")
    assert "opened an AMQP 1.0 connection" in probe(db)
    assert_nowhere(db, Artemis.PASSWORD)


def test_jms_topic(db, artemis):
    topic = f"topic-{uuid.uuid4().hex}"
    artemis.take(topic, "topic")
    create_jms_sink(db, f"amqp://127.0.0.1:{artemis.port}")
    publish(db, topic, options={"destination_type": "topic"})
    insert(db, 1, 3)
    db.flush()
    assert [json.loads(each.text)["key"]["id"] for each in artemis.take(topic, "topic")] == [1, 2, 3]


def test_jms_rejection_with_no_condition_is_retried(db, artemis):
    accepted, rejected = b"\x00\x53\x24\x45", b"\x00\x53\x25\x45"  # each an empty list under its descriptor
    with FaultyLink(artemis.port) as link:
        link.rewrite_answers = lambda data: data.replace(accepted, rejected)
        create_jms_sink(db, f"amqp://127.0.0.1:{link.port}")
        publish(db, f"queue-{uuid.uuid4().hex}", retry_delay=timedelta(milliseconds=20))
        insert(db, 1, 1)
        wait_for_error(db, "did not accept a message")
        link.rewrite_answers = lambda data: data
        db.flush()
    assert db.rows("SELECT published, dead_letters FROM mdm_events.status") == [(1, 0)]


def test_jms_full_queue_loses_nothing(db, artemis):
    queue = f"small.{uuid.uuid4().hex}"
    create_jms_sink(db, f"amqp://127.0.0.1:{artemis.port}", timeout="500 ms")
    publish(db, queue, retry_delay=timedelta(milliseconds=20))
    insert(db, 1, 2)
    count_up(db, 29)
    wait_for_error(db, "AMQP broker")
    events = []

    def all_arrived():
        events.extend(json.loads(each.text) for each in artemis.take(queue))
        return len({event["id"] for event in events}) == 60

    wait_until(all_arrived)
    assert histories(events) == {1: list(range(30)), 2: list(range(30))}
    assert not dead_letters(db)


def test_ism_counts_bytes_and_reconnects(db):
    with FrameReader() as reader:
        create_sink(db, "ism", {"host": "localhost", "port": reader.port})
        publish(db, format="xml")
        for row in (1, 2):
            db.execute("INSERT INTO item(id, note) VALUES (%s, %s)", [row, AWKWARD])
            db.flush()
            wait_until(lambda row=row: len(reader.frames) == row)
            assert AWKWARD in ElementTree.fromstring(reader.frames[-1]).itertext()
            reader.hang_up()
        assert reader.accepted == 2
        assert probe(db) == f"connected to localhost:{reader.port}"


@pytest.mark.parametrize("kind", ["http", "soap", "ism", "jms"])
def test_peer_absent_hanging_closing_and_back(make_cluster, request, kind):
    db = make_cluster().create_database()
    queue = f"queue-{uuid.uuid4().hex}"
    with HttpServer() as server, FrameReader() as reader:
        broker = request.getfixturevalue("artemis") if kind == "jms" else None
        link = FaultyLink({"ism": reader, "jms": broker}.get(kind, server).port)
        if broker:
            create_jms_sink(db, f"amqp://127.0.0.1:{link.port}")
        elif kind == "ism":
            create_sink(db, kind, {"host": "127.0.0.1", "port": link.port})
        else:
            create_sink(db, kind, {"url": f"http://127.0.0.1:{link.port}/"})
        publish(db, queue, format="template", options=TEMPLATE, retry_delay=timedelta(milliseconds=20))
        publish(db, "copy", sink="table", name="copy")
        db.execute("INSERT INTO item(id, note) VALUES (1, repeat('é', 200000))")
        with contextlib.ExitStack() as stack:
            stack.callback(link.stop)
            fail_in_each_way(db, link)
            from_broker = [each.text.encode() for each in broker.take(queue)] if broker else []
            wait_until(lambda: kind != "ism" or b'id="4"' in b"".join(reader.frames))
        bodies = from_broker + reader.frames + [each.body for each in server.taken]
        rows = [int(re.search(rb'<row id="(\d+)".*</row>', each)[1]) for each in bodies]
        assert list(dict.fromkeys(rows)) == [1, 2, 3, 4]
        assert not dead_letters(db)


def fail_in_each_way(db, link):
    def others_flow(row):
        insert(db, row, row)
        db.wait_for("SELECT count(*) = %s FROM copy", [row])

    def set_timeout(timeout):
        db.execute("SELECT mdm_events.alter_sink('out', %s)", [json.dumps({"timeout": timeout})])

    wait_for_error(db, "connect")
    assert str(link.port) in probe_failure(db)
    others_flow(2)

    link.mode = "hang"
    link.start()
    wait_until(lambda: link.accepted)
    others_flow(3)
    db.cluster.stop(timeout=5)
    db.cluster.start()
    set_timeout("200 ms")
    before = link.accepted
    wait_until(lambda: link.accepted >= before + 2, "the sink to give up and try again")

    link.mode = "cut"
    set_timeout("30 s")
    link.hang_up()
    wait_until(lambda: link.cuts >= 2)
    others_flow(4)

    link.mode = "pass"
    db.flush()
