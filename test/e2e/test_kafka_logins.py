"""The kafka sink's logins by token and by ticket, against one real broker and a real KDC."""

import base64
import json
import re
import shutil
import threading
import time
import urllib.parse
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import psycopg
import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider, Credentials
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from harness import KafkaCluster, free_port, wait_until
from harness.java import SMALL_JVM
from harness.kerberos import REALM, Kdc
from harness.oauth import Issuer, TokenEndpoint
from harness.peers import FaultyLink, Reply, certificate
from sink_support import assert_nowhere, count_up, create_sink, histories, probe, probe_failure, publish, wait_for_error
from streams import insert

MARKER = "marker-login-7d1e"
CLIENT_SECRET = f'{MARKER} +/%:"é'
SHORT_LIFE = 8  # seconds
SOON = timedelta(milliseconds=100)

TOKEN_FILE = {"sasl.mechanism": "oauthbearer", "sasl.oauthbearer.token_file": "token"}
MSK = {"sasl.mechanism": "AWS_MSK_IAM", "aws.region": "eu-west-1", "aws.credentials_file": "aws"}


@pytest.fixture(scope="module")
def issuer():
    return Issuer()


@pytest.fixture(scope="module")
def kdc():
    if not shutil.which("apt-get"):
        pytest.skip("the Kerberos KDC comes from Debian")
    with Kdc() as running:
        yield running


@pytest.fixture(scope="module")
def broker(real_kafka_needed, issuer, kdc):
    """It closes a connection whose token has expired, and one by Kerberos after 3 s."""
    modules = "org.apache.kafka.common.security.oauthbearer"
    oauth, kerberos = "listener.name.sasl_plaintext.oauthbearer", "listener.name.sasl_plaintext.gssapi"
    keys = issuer.jwks_file.as_uri()
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER,GSSAPI",
        f"{oauth}.sasl.jaas.config": f"{modules}.OAuthBearerLoginModule required;",
        f"{oauth}.sasl.server.callback.handler.class": f"{modules}.OAuthBearerValidatorCallbackHandler",
        f"{oauth}.connections.max.reauth.ms": 3_600_000,
        # The default validator checks neither the signature nor the audience.
        "sasl.oauthbearer.jwt.validator.class": f"{modules}.BrokerJwtValidator",
        "sasl.oauthbearer.jwks.endpoint.url": keys,
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.clock.skew.seconds": 0,
        f"{kerberos}.sasl.jaas.config": (
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true isInitiator=false "
            f'keyTab="{kdc.add_principal("kafka/127.0.0.1")}" principal="kafka/127.0.0.1@{REALM}";'
        ),
        f"{kerberos}.connections.max.reauth.ms": 3000,
        "sasl.kerberos.service.name": "kafka",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:ANONYMOUS",
    }
    jvm = [
        *SMALL_JVM,
        f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}",
        f"-Djava.security.krb5.conf={kdc.config_file}",
    ]
    with KafkaCluster(listeners=["SASL_PLAINTEXT"], properties=properties, jvm=jvm) as cluster:
        yield cluster


@pytest.fixture
def endpoint(issuer, cluster):
    cluster.write_secret("client-secret", CLIENT_SECRET + "\n")
    cluster.write_secret("ca", certificate().file.read_text())
    with TokenEndpoint(issuer, "mdm:app", CLIENT_SECRET, certificate()) as running:
        yield running


@pytest.fixture
def tap(broker):
    """A way to the broker that keeps the logins sent along it."""
    with FaultyLink(broker.brokers[0].ports["SASL_PLAINTEXT"]) as link:
        sent = bytearray()
        link.watch_requests = sent.extend
        yield SimpleNamespace(
            option={"bootstrap.servers": f"127.0.0.1:{link.port}"},
            last_login=lambda: re.findall(rb"\x01auth=Bearer (.*?)\x01\x01", sent)[-1].decode().split("\x01"),
        )


@pytest.fixture
def realm_db(make_cluster, kdc):
    """A database whose server knows the realm."""
    return make_cluster(environment={"KRB5_CONFIG": str(kdc.config_file)}).create_database()


def add_sink(db, broker, login, name="out"):
    """With no broker, the login must fail before anything connects."""
    address = broker.address("SASL_PLAINTEXT") if broker else f"127.0.0.1:{free_port()}"
    create_sink(db, "kafka", {"bootstrap.servers": address, "security.protocol": "SASL_PLAINTEXT", **login}, name)


def from_endpoint(endpoint, scope="kafka"):
    return {
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": endpoint.url,
        "sasl.oauthbearer.token.endpoint.ca_file": "ca",
        "sasl.oauthbearer.client.id": endpoint.client_id,
        "sasl.oauthbearer.client.secret_file": "client-secret",
        "sasl.oauthbearer.scope": scope,
    }


def from_keytab(db, name, keytab):
    db.cluster.write_secret(name, keytab.read_bytes())
    return {"sasl.mechanism": "GSSAPI", "sasl.kerberos.principal": f"{name}@{REALM}", "sasl.kerberos.keytab_file": name}


def assert_fails(db, *phrases, name="out", timeout="30 s"):
    """The message and its hint hold these phrases, and no secret."""
    failure = probe_failure(db, name, timeout)
    for phrase in phrases:
        assert phrase in failure
    assert MARKER not in failure
    return failure


def assert_all_arrived(db, broker, topic):
    expected = {row: list(range(n + 1)) for row, n in db.rows("SELECT id, n FROM item")}
    assert histories(message.json for message in broker.read(topic)) == expected


def write_until(db, condition, what):
    def step():
        count_up(db, 1)
        return condition()

    wait_until(step, what, interval=0.1)


def write_past_an_expiry(db, each_time=lambda: None):
    """Until what was granted before the call has expired, and the broker has closed its connections."""
    end = time.time() + SHORT_LIFE + 3
    write_until(db, lambda: each_time() or time.time() > end, "an expiry")
    db.flush()


def assert_tokens_nowhere(db, issuer):
    assert_nowhere(db, MARKER)
    shown = db.cluster.log() + db.run("pg_dump") + str(db.rows("SELECT * FROM mdm_events.status"))
    assert not [token for token in issuer.issued if any(part in shown for part in token.split("."))]


# Options


@pytest.mark.parametrize(
    ("login", "message", "hint"),
    [
        ({"sasl.mechanism": "OAUTHBEARER"}, 'or option "sasl.oauthbearer.token.endpoint.url" is required', ""),
        (TOKEN_FILE | {"sasl.oauthbearer.token": MARKER}, "is a secret", "sasl.oauthbearer.token_file"),
        (TOKEN_FILE | {"sasl.oauthbearer.client.secret": MARKER}, "is a secret", "client.secret_file"),
        (TOKEN_FILE | {"sasl.oauthbearer.scope": "a"}, 'no effect with "sasl.oauthbearer.token_file"', "not both"),
        (TOKEN_FILE | {"sasl.oauthbearer.token_file": "../a"}, "plain file name", "secret_directory"),
        (TOKEN_FILE | {"sasl.oauthbearer.extensions": "a=b,c"}, "must be pairs", "logicalCluster="),
        (TOKEN_FILE | {"sasl.oauthbearer.extensions": "auth=b"}, "must be pairs", "logicalCluster="),
        (TOKEN_FILE | {"sasl.username": "a"}, "has no effect with OAUTHBEARER", "PLAIN"),
        (TOKEN_FILE | {"security.protocol": "SSL"}, "has no effect without SASL", "SASL_SSL"),
        (
            {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": f"https://a:{MARKER}@127.0.0.1/"},
            "must not hold credentials",
            "sasl.oauthbearer.client.secret_file",
        ),
        (
            {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": "https://127.0.0.1/"},
            'option "sasl.oauthbearer.client.id" of sink "out" is required',
            "",
        ),
        (MSK | {"aws.region": "Europe (Ireland)"}, "is not a region's code", "eu-west-1"),
        (MSK | {"aws.credentials": {"SecretAccessKey": MARKER}}, "is a secret", "aws.credentials_file"),
        (MSK | {"sasl.mechanism": "GSSAPI"}, "has no effect with GSSAPI", "AWS_MSK_IAM"),
        ({"sasl.mechanism": "GSSAPI", "sasl.kerberos.keytab": "/a"}, "is a secret", "sasl.kerberos.keytab_file"),
        ({"sasl.mechanism": "GSSAPI", "sasl.kerberos.service.name": "kafka/a"}, "must be the first part", '"kafka"'),
    ],
)
def test_refused_options(db, login, message, hint):
    with pytest.raises(psycopg.errors.InvalidParameterValue) as raised:
        add_sink(db, None, login)
    assert message in raised.value.diag.message_primary
    assert hint in (raised.value.diag.message_hint or "")
    assert MARKER not in str(raised.value)


# OAUTHBEARER


def test_token_file(db, broker, issuer, tap):
    add_sink(db, broker, TOKEN_FILE)
    assert_fails(db, 'could not read secret file "token"')
    for text in ["", f"Bearer {MARKER}", json.dumps({"access_token": MARKER}), f"{MARKER}\n{MARKER}"]:
        db.cluster.write_secret("token", text)
        assert_fails(db, "must hold the token alone")
    db.cluster.write_secret("token", issuer.token(life=-10))
    assert_fails(db, 'the token in secret file "token" has expired', "renews the file")
    forged = issuer.token().rpartition(".")[0] + "." + issuer.token().rpartition(".")[2]
    for token in [issuer.token(audience="other"), forged, MARKER]:
        db.cluster.write_secret("token", token)
        assert_fails(db, "invalid_token", "audience")

    topic = broker.topic()
    publish(db, topic, retry_delay=SOON)
    insert(db, 1, 10)
    wait_for_error(db, "invalid_token")
    token = issuer.token()
    db.cluster.write_secret("token", f"\ufeff {token} \r\n")
    db.flush()
    assert_all_arrived(db, broker, topic)

    extensions = {"sasl.oauthbearer.extensions": "logicalCluster=lkc-1, identityPoolId=pool-2"}
    add_sink(db, broker, TOKEN_FILE | extensions | tap.option, "extended")
    assert "connected" in probe(db, "extended")
    assert tap.last_login() == [token, "logicalCluster=lkc-1", "identityPoolId=pool-2"]
    assert_tokens_nowhere(db, issuer)


def test_token_endpoint(db, broker, issuer, endpoint):
    add_sink(db, broker, from_endpoint(endpoint))
    assert "connected" in probe(db)
    add_sink(db, broker, from_endpoint(endpoint, "other & more"), "other")
    assert_fails(db, "invalid_token", "sasl.oauthbearer.scope", name="other")
    assert endpoint.requests[-1].body == b"grant_type=client_credentials&scope=other%20%26%20more"
    endpoint.life = -10
    assert_fails(db, "invalid_token")
    endpoint.life = 3600

    endpoint.secret = MARKER + "-new"
    assert_fails(db, "answered HTTP 401: invalid_client", "sasl.oauthbearer.client.id")
    topic = broker.topic()
    publish(db, topic, retry_delay=SOON, options={"exactly_once": True})
    insert(db, 1, 10)
    wait_for_error(db, "invalid_client")
    db.cluster.write_secret("client-secret", endpoint.secret)
    db.flush()
    assert len(broker.read(topic)) == 10
    assert_tokens_nowhere(db, issuer)


def test_bad_replies_of_the_token_endpoint(db, issuer, endpoint):
    add_sink(db, None, from_endpoint(endpoint))
    token = issuer.token()
    for reply, *phrases in [
        (Reply(body=json.dumps({"access_token": token, "more": "x" * 2**20})), "sent a reply of over 1 MB"),
        (Reply(body=f"<html>{token}</html>"), "is not a JSON object", "token_endpoint"),
        (Reply(body=f'{{"access_token": "{token}'), "is not a JSON object"),
        (Reply(body='{"a":' * 100_000), "is not a JSON object"),
        (Reply(body=json.dumps({"id_token": token})), 'has no bearer token in "access_token"'),
        (Reply(body=json.dumps({"access_token": [token]})), "has no bearer token"),
        (Reply(body=json.dumps({"access_token": f"{token}\x01a=b"})), "has no bearer token"),
        (Reply(302, headers={"Location": endpoint.url}), "answered HTTP 302", "token_endpoint"),
        (Reply(400, '{"error": "invalid_scope"}'), "invalid_scope", "sasl.oauthbearer.scope"),
        (Reply(503, f"<html>{CLIENT_SECRET}</html>"), "answered HTTP 503", "tries again"),
    ]:
        endpoint.answer = lambda _, reply=reply: reply
        assert token[-20:] not in assert_fails(db, f"the token endpoint at 127.0.0.1:{endpoint.port}", *phrases)

    def echo(request):
        basic = request.headers["Authorization"].split()[1]
        words = f"{basic} is {base64.b64decode(basic).decode()} or {CLIENT_SECRET}"
        return Reply(401, json.dumps({"error": "invalid_client", "error_description": words}))

    endpoint.answer = echo
    masked = "invalid_client: [secret] is mdm%3Aapp:[secret] or [secret]"
    assert_fails(db, masked)
    publish(db)
    insert(db, 1, 1)
    wait_for_error(db, masked)
    assert_tokens_nowhere(db, issuer)

    db.cluster.write_secret("ca", certificate("other.invalid").file.read_text())
    assert_fails(db, "certificate", "sasl.oauthbearer.token.endpoint.ca_file")
    endpoint.stop()
    assert_fails(db, "did not answer", "sasl.oauthbearer.token.endpoint.url")


def test_silent_token_endpoint_holds_up_no_other_publisher(db, broker, endpoint):
    released = threading.Event()
    endpoint.answer = lambda request: released.wait() and endpoint.grant(request)
    add_sink(db, broker, from_endpoint(endpoint))
    create_sink(db, "kafka", {"bootstrap.servers": broker.bootstrap}, "plain")
    held, free = broker.topic(), broker.topic()
    publish(db, held, retry_delay=SOON)
    publish(db, free, sink="plain", name="free")
    try:
        insert(db, 1, 1)
        wait_until(lambda: endpoint.requests, "a request for a token")
        insert(db, 2, 10)
        broker.wait_for(free, 10)
        assert_fails(db, "did not answer within 300 ms", "token.endpoint.url", timeout="300 ms")
        wait_for_error(db, f"the token endpoint at 127.0.0.1:{endpoint.port} did not answer within 10000 ms")
    finally:
        released.set()
    db.flush()
    assert_all_arrived(db, broker, held)


def test_no_event_is_lost_across_an_expiry(db, broker, issuer, endpoint):
    def rotate():
        db.cluster.write_secret("token", issuer.token(SHORT_LIFE))

    endpoint.life = SHORT_LIFE
    add_sink(db, broker, from_endpoint(endpoint))
    add_sink(db, broker, TOKEN_FILE, "file")
    topics = {name: broker.topic() for name in ["items", "once", "file"]}
    since = db.cluster.log_position()
    rotate()
    publish(db, topics["items"], retry_delay=SOON)
    publish(db, topics["once"], name="once", retry_delay=SOON, options={"exactly_once": True})
    publish(db, topics["file"], name="file", sink="file", retry_delay=SOON)
    insert(db, 1, 5)
    write_past_an_expiry(db, rotate)
    assert "invalid_token" not in db.cluster.log(since)

    # Now nothing is renewed, until the broker has refused what each publisher has.
    endpoint.answer = lambda _: Reply(503)
    causes = "SELECT count(*) FROM mdm_events.status WHERE last_error ~ 'HTTP 503|has expired'"
    write_until(db, lambda: db.value(causes) == 3, "each publisher to give the cause")
    assert "could not renew the login to Kafka: the token endpoint" in db.cluster.log(since)
    endpoint.life, endpoint.answer = 3600, endpoint.grant
    db.cluster.write_secret("token", issuer.token())
    db.flush()
    for topic in topics.values():
        assert_all_arrived(db, broker, topic)
    assert len(broker.read(topics["once"])) == db.value("SELECT sum(n + 1) FROM item")
    assert_tokens_nowhere(db, issuer)


# AWS_MSK_IAM


def signed_url(token):
    """Where a token points, and its parameters but for the signer's name."""
    assert re.fullmatch(r"[\w-]+", token)
    url = urllib.parse.urlsplit(base64.urlsafe_b64decode(token + "===").decode())
    parameters = dict(urllib.parse.parse_qsl(url.query, strict_parsing=True))
    del parameters["User-Agent"]
    return url._replace(query=""), parameters


@pytest.mark.parametrize("life", [None, 7200, 300])
def test_msk_token_is_that_of_aws_own_signer(db, broker, tap, monkeypatch, life):
    keys = {"Version": 1, "AccessKeyId": "AKIDEXAMPLE", "SecretAccessKey": f"{MARKER}/+key"}
    expiry = datetime.now(timezone(timedelta(hours=-5.5))) + timedelta(seconds=life or 0)
    if life:
        keys |= {"SessionToken": f"{MARKER}/+session~==", "Expiration": expiry.isoformat()}
    db.cluster.write_secret("aws", json.dumps(keys, indent=2))
    add_sink(db, broker, MSK | tap.option)
    assert_fails(db, "invalid_token", "kafka-cluster:Connect")  # this broker cannot ask AWS

    (token,) = tap.last_login()
    parameters = signed_url(token)[1]
    signed_at = datetime.strptime(parameters["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
    assert abs(datetime.now(UTC) - signed_at) < timedelta(minutes=5)
    if life == 300:
        seconds_left = int((expiry - signed_at).total_seconds())
        monkeypatch.setattr(MSKAuthTokenProvider, "DEFAULT_TOKEN_EXPIRY_SECONDS", seconds_left)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: signed_at)
    given = Credentials(keys["AccessKeyId"], keys["SecretAccessKey"], keys.get("SessionToken"))
    provider = CredentialProvider()
    monkeypatch.setattr(provider, "load", lambda: given)
    theirs, _ = MSKAuthTokenProvider.generate_auth_token_from_credentials_provider("eu-west-1", provider)
    assert signed_url(token) == signed_url(theirs)

    publish(db)
    insert(db, 1, 1)
    wait_for_error(db, "invalid_token")
    assert_nowhere(db, MARKER)
    assert_nowhere(db, token[:60])


def test_bad_aws_credentials(db):
    add_sink(db, None, MSK)
    keys = {"AccessKeyId": MARKER, "SecretAccessKey": MARKER}
    for text, *phrases in [
        (f"export AWS_SECRET_ACCESS_KEY={MARKER}", "must hold a JSON object", "--format process"),
        (json.dumps({"Credentials": keys}), 'with "AccessKeyId" and "SecretAccessKey"'),
        (json.dumps(keys | {"Expiration": MARKER}), 'must give "Expiration" as a time'),
        (json.dumps(keys | {"Expiration": "2020-01-01T00:00:00Z"}), "have expired", "renews the file"),
    ]:
        db.cluster.write_secret("aws", text)
        assert_fails(db, 'secret file "aws"', *phrases)


# GSSAPI


def topic_only_for(broker, user):
    topic = broker.topic(user)
    resource = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL)
    rule = AclBinding(*resource, f"User:{user}", "*", AclOperation.ALL, AclPermissionType.ALLOW)
    admin = AdminClient(broker.client_settings())
    admin.create_acls([rule])[rule].result(60)
    return topic


def test_two_principals_in_one_worker_across_an_expiry(realm_db, broker, kdc):
    db = realm_db
    topics = {user: topic_only_for(broker, user) for user in ["ann", "bob"]}
    for user, topic in topics.items():
        add_sink(db, broker, from_keytab(db, user, kdc.add_principal(user, SHORT_LIFE)), user)
        publish(db, topic, sink=user, name=user, options={"exactly_once": user == "bob"})
    insert(db, 1, 5)
    db.flush()
    workers = "SELECT pid FROM pg_stat_activity WHERE backend_type ~ 'mdm_events deliv'"
    (worker,) = db.column(workers)
    from_keytab(db, "ann", kdc.new_keytab("ann"))
    write_past_an_expiry(db)

    for topic in topics.values():
        assert_all_arrived(db, broker, topic)
    assert db.column(workers) == [worker]
    assert "GSSAPI Error" not in db.cluster.log()
    assert "kinit" not in db.cluster.log()
    for user in topics:
        # The KDC logs when each ticket was granted that is used to get one for the broker.
        granted = re.findall(rf"TGS_REQ.* ISSUE: authtime (\d+).* {user}@{REALM} for kafka/", kdc.log())
        assert len(set(granted)) > 1

    publish(db, topics["bob"], sink="ann", name="trespasser")
    count_up(db, 1)
    wait_for_error(db, "Topic authorization failed", "trespasser")


def test_kerberos_failures_name_their_cause(realm_db, broker, kdc):
    db = realm_db
    keytab = kdc.add_principal("cat")
    login = from_keytab(db, "cat", keytab)
    add_sink(db, broker, login)
    assert "connected" in probe(db)
    add_sink(db, broker, login | {"sasl.kerberos.service.name": "other"}, "service")
    assert_fails(db, "not found in Kerberos database", "sasl.kerberos.service.name", name="service")
    add_sink(db, broker, login | {"sasl.kerberos.principal": "cat@OTHER.TEST"}, "realm")
    assert_fails(db, "OTHER.TEST", name="realm")

    for wrong in [kdc.add_principal("dan").read_bytes(), MARKER, ""]:
        db.cluster.write_secret("cat", wrong)
        assert_fails(db, f'could not get a Kerberos ticket for "cat@{REALM}" with keytab "cat"', "klist -k")
    db.cluster.write_secret("cat", keytab.read_bytes())
    kdc.stop()
    try:
        assert_fails(db, "Cannot contact any KDC", "krb5.conf")
    finally:
        kdc.start()

    renewed = kdc.new_keytab("cat")
    assert_fails(db, "Export the keytab again")
    topic = broker.topic()
    publish(db, topic, retry_delay=SOON)
    insert(db, 1, 10)
    wait_for_error(db, "could not get a Kerberos ticket")
    db.cluster.write_secret("cat", renewed.read_bytes())
    db.flush()
    assert_all_arrived(db, broker, topic)

    kdc.delete_principal("cat")
    assert_fails(db, "not found in Kerberos database", "sasl.kerberos.principal")


def test_missing_sasl_module_is_named(make_cluster, broker, kdc):
    no_modules = {"KRB5_CONFIG": str(kdc.config_file), "SASL_PATH": str(kdc.directory)}
    db = make_cluster(environment=no_modules).create_database()
    add_sink(db, broker, from_keytab(db, "eve", kdc.add_principal("eve")))
    assert_fails(db, "libsasl2-modules-gssapi-mit")
