"""The http and soap sinks, against a real server."""

import base64
import contextlib
import random
import re
import threading
from datetime import timedelta
from urllib.parse import unquote
from xml.etree import ElementTree

import psutil
import psycopg
import pytest
from standardwebhooks import Webhook

from harness import wait_until
from harness.peers import FaultyLink, HttpServer, Reply, certificate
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

TOKEN = "marker-http-a41f"
ENVELOPES = {"1.1": "http://schemas.xmlsoap.org/soap/envelope/", "1.2": "http://www.w3.org/2003/05/soap-envelope"}


@pytest.fixture
def server():
    with HttpServer() as started:
        yield started


def batched_events(server):
    return [event for request in server.taken for event in request.json]


def test_signed_batches_over_one_verified_connection(db):
    keys = ["whsec_" + base64.b64encode(random.randbytes(size)).decode() for size in (32, 24)]
    db.cluster.write_secret("keys", "\r\n".join(keys) + "\r\n")
    db.cluster.write_secret("ca", certificate().file.read_text())
    with HttpServer(certificate()) as server:
        options = {"ca_file": "ca", "signing_key_file": "keys", "headers": {"X-Tenant": "a b"}, "batch_bytes": 20_000}
        create_sink(db, "http", {"url": server.url, **options})
        publish(db)
        insert(db, 1, 300)
        db.flush()
        count_up(db, 2)
        db.flush()

        assert histories(batched_events(server)) == {row: [0, 1, 2] for row in range(1, 301)}
        assert server.accepted == 1
        assert max(len(request.json) for request in server.taken) > 20
        for request in server.taken:
            assert len(request.body) <= 20_000
            assert (request.path, request.headers["X-Tenant"]) == ("/hook", "a b")
            assert request.headers["Content-Type"] == "application/json"
            for key in keys:
                Webhook(key).verify(request.body, dict(request.headers))


@pytest.mark.parametrize(("served", "trusted"), [("localhost", None), ("other.invalid", "other.invalid")])
def test_wrong_certificate_gets_nothing(db, served, trusted):
    with HttpServer(certificate(served)) as server:
        db.cluster.write_secret("ca", certificate(trusted or served).file.read_text())
        create_sink(db, "http", {"url": server.url, "ca_file": "ca" if trusted else None})
        assert "certificate" in probe_failure(db)
        publish(db)
        insert(db, 1, 1)
        wait_for_error(db, "certificate")
        assert not server.requests


def test_text_stays_text_in_headers(db, server):
    create_sink(db, "http", {"url": server.url, "batch": False})
    publish(db, "to ${meta.entity}")
    db.execute('CREATE TABLE "a\r\nb: é"("k\r\n" text PRIMARY KEY)')
    db.execute("SELECT mdm_events.watch('h', %s)", ['"a\r\nb: é"'])
    db.execute("SELECT set_config('mdm_events.correlation_id', %s, false)", [AWKWARD])
    db.execute('INSERT INTO "a\r\nb: é" VALUES (%s)', [AWKWARD])
    db.flush()

    (request,) = server.taken
    assert request.json["key"] == {"k\r\n": AWKWARD}
    assert "X-Injected" not in request.headers
    assert unquote(request.headers["correlation_id"]) == AWKWARD
    assert unquote(request.headers["mdm-target"]) == "to a\r\nb: é"
    assert unquote(request.headers["webhook-id"]) == request.json["id"]
    assert request.path == "/hook"


def test_statuses_that_retry(db, server):
    replies = [Reply(status) for status in (408, 500, 503, 403)] + [Reply(429, headers={"Retry-After": "1"})]
    server.answer = lambda _: replies.pop(0) if replies else Reply()
    create_sink(db, "http", {"url": server.url, "batch": False})
    publish(db, retry_delay=timedelta(milliseconds=10))
    insert(db, 1, 1)
    db.flush()

    assert len(server.requests) == 6
    assert len({(each.headers["webhook-id"], each.body) for each in server.requests}) == 1
    assert server.requests[-1].time - server.requests[-2].time >= 1
    assert not dead_letters(db)


def test_statuses_that_are_not_about_the_message_are_retried(db, server):
    replies = [Reply(status) for status in (402, 405, 407, 421, 423, 425, 426)]
    server.answer = lambda _: replies.pop(0) if replies else Reply()
    create_sink(db, "http", {"url": server.url})
    publish(db, retry_delay=timedelta(milliseconds=10))
    insert(db, 1, 1)
    db.flush()
    assert (len(server.requests), len(server.taken), dead_letters(db)) == (8, 1, {})


def test_refused_message_is_found_in_its_batch(db, server):
    def answer(request):
        bad = {event["key"]["id"] for event in request.json} & {17, 18, 60}
        return Reply(422, f"no such\nrow, {request.headers['Authorization']}") if bad else Reply(204)

    server.answer = answer
    db.cluster.write_secret("token", TOKEN)
    create_sink(db, "http", {"url": f"{server.url}?key=in-the-query", "token_file": "token"})
    publish(db)
    insert(db, 1, 100)
    db.flush()

    assert [event["key"]["id"] for event in batched_events(server)] == sorted(set(range(1, 101)) - {17, 18, 60})
    error = f"127.0.0.1:{server.port} answered HTTP 422: no such row, Bearer [secret]"
    assert dead_letters(db) == dict.fromkeys([17, 18, 60], error)
    assert_nowhere(db, TOKEN)


def test_rotated_token_is_picked_up(db, server):
    server.answer = lambda request: Reply(200 if request.headers["X-Api-Key"] == TOKEN else 401, TOKEN)
    db.cluster.write_secret("token", "stale")
    create_sink(db, "http", {"url": server.url, "token_file": "token", "token_header": "X-Api-Key"})
    assert "HTTP 401" in probe_failure(db)
    publish(db)
    insert(db, 1, 1)
    wait_for_error(db, "HTTP 401")
    db.cluster.write_secret("token", f"\ufeff{TOKEN}\r\n")
    db.flush()

    assert len(batched_events(server)) == 1
    assert "HTTP 200" in probe(db)
    assert (server.requests[-1].method, server.requests[-1].body) == ("HEAD", b"")
    assert_nowhere(db, TOKEN)


def test_no_redirect_and_no_proxy(make_cluster, server, monkeypatch):
    with HttpServer() as elsewhere:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{elsewhere.port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        db = make_cluster().create_database()
        server.answer = lambda _: Reply(307, headers={"Location": elsewhere.url})
        create_sink(db, "http", {"url": server.url})
        publish(db)
        insert(db, 1, 1)
        wait_for_error(db, "redirects are not followed")
        assert elsewhere.accepted == 0


def test_several_connections_keep_each_keys_order(db, server):
    lock, open_keys, overlaps, together = threading.Lock(), set(), [], threading.Barrier(4)

    def answer(request):
        key = request.headers["mdm-key"]
        with lock:
            overlaps.extend(open_keys & {key})
            open_keys.add(key)
        if request.json["event_type"] == "INSERT":
            together.wait(30)
        with lock:
            open_keys.discard(key)
        return Reply()

    server.answer = answer
    create_sink(db, "http", {"url": server.url, "batch": False, "connections": 8})
    publish(db)
    insert(db, 1, 4)
    count_up(db, 30)
    db.flush()

    assert histories(each.json for each in server.taken) == {row: list(range(31)) for row in range(1, 5)}
    assert not overlaps


def test_several_connections_keep_records_in_order(db, server):
    overtaken, arrived = threading.Event(), []

    def answer(request):
        row = request.json["item.instance"][0]["record_id"]
        if row == 1:
            overtaken.wait(1)
        arrived.append(row)
        overtaken.set()
        return Reply()

    server.answer = answer
    create_sink(db, "http", {"url": server.url, "connections": 8})
    publish(db, format="records", batch_size=1)
    insert(db, 1, 8)
    db.flush()

    assert arrived == list(range(1, 9))


def test_probe_can_be_cancelled(db, server):
    with FaultyLink(server.port) as link:
        link.mode = "hang"
        create_sink(db, "http", {"url": f"http://127.0.0.1:{link.port}/"})
        session = db.connect()
        canceller = threading.Thread(target=lambda: (wait_until(lambda: link.accepted), session.cancel()))
        canceller.start()
        with pytest.raises(psycopg.errors.QueryCanceled):
            session.execute("SELECT mdm_events.test_sink('out', '1 hour')")
        canceller.join()
        wait_until(lambda: not probe_is_running(db.cluster))
        assert re.search("timed out|Timeout", probe_failure(db, timeout="100 ms"))


def probe_is_running(cluster):
    for process in psutil.Process(cluster.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "sink test" in " ".join(process.cmdline()):
                return True
    return False


def fault(version, code):
    detail = (
        f"<faultcode>e:{code}</faultcode><faultstring>bad row</faultstring>"
        if version == "1.1"
        else f"<e:Code><e:Value>e:{code}</e:Value></e:Code><e:Reason><e:Text>bad row</e:Text></e:Reason>"
    )
    return f'<e:Envelope xmlns:e="{ENVELOPES[version]}"><e:Body>\n<e:Fault>{detail}</e:Fault></e:Body></e:Envelope>'


@pytest.mark.parametrize(
    ("version", "ours", "theirs"), [("1.1", "Client.Data", "Server"), ("1.2", "Sender", "Receiver")]
)
def test_soap_envelopes_and_faults(db, server, version, ours, theirs):
    replies = [Reply(500, fault(version, theirs)), Reply(), Reply(500, fault(version, ours)), Reply()]
    server.answer = lambda _: replies.pop(0)
    db.cluster.write_secret("password", TOKEN)
    options = {"version": float(version), "action": "urn:put", "username": "app", "password_file": "password"}
    create_sink(db, "soap", {"url": server.url, **options})
    template = '<?xml version="1.0"?><put id="${new.id}">${new.note}</put>'
    publish(db, format="template", options={"template": template})
    db.execute("INSERT INTO item(id, note) SELECT generate_series(1, 3), %s", [AWKWARD])
    db.flush()

    assert dead_letters(db) == {2: f"127.0.0.1:{server.port} answered HTTP 500: SOAP fault e:{ours}: bad row"}
    for request, row in zip(server.taken, "13", strict=True):
        put = ElementTree.fromstring(request.body).find(f"{{{ENVELOPES[version]}}}Body/put")
        assert (put.get("id"), put.text) == (row, AWKWARD)
        assert request.headers["Authorization"] == "Basic " + base64.b64encode(f"app:{TOKEN}".encode()).decode()
        assert (request.headers["Content-Type"], request.headers["SOAPAction"]) == {
            "1.1": ("text/xml; charset=utf-8", '"urn:put"'),
            "1.2": ('application/soap+xml; charset=utf-8; action="urn:put"', None),
        }[version]


def test_soap_faults_about_credentials_are_retried(db, server):
    def with_subcode(subcode):
        sender = "<e:Value>e:Sender</e:Value>"
        return fault("1.2", "Sender").replace(sender, f"{sender}<e:Subcode><e:Value>{subcode}</e:Value></e:Subcode>")

    passing = [fault("1.1", code) for code in ("Client.Authentication", "Client.AuthorizationFailed")]
    passing += [with_subcode(f"wsse:{code}") for code in ("FailedAuthentication", "InvalidSecurity", "MessageExpired")]
    replies = [Reply(status, body) for body in passing for status in (400, 500)] + [Reply()]
    replies += [Reply(400, with_subcode("app:UnknownAuthor"))]
    server.answer = lambda _: replies.pop(0)
    create_sink(db, "soap", {"url": server.url})
    publish(db, format="xml", retry_delay=timedelta(milliseconds=10))
    insert(db, 1, 2)
    db.flush()
    assert (len(server.taken), list(dead_letters(db)), replies) == (1, [2], [])


def test_soap_leaves_an_envelope_alone(db, server):
    template = f'<!-- <a> --><s:Envelope xmlns:s="{ENVELOPES["1.1"]}"><s:Body>${{new.id}}</s:Body></s:Envelope>'
    create_sink(db, "soap", {"url": server.url})
    publish(db, format="template", options={"template": template})
    insert(db, 7, 7)
    db.flush()
    assert [each.body.decode() for each in server.taken] == [template.replace("${new.id}", "7")]
