"""The kafka sink, against a real broker, and against librdkafka's mock cluster for injected errors."""

import ctypes
import random
import re
import uuid
from datetime import timedelta

import pytest
from confluent_kafka import KafkaError

from harness import MockKafka, free_port, wait_until
from harness.peers import certificate
from harness.system import run
from sink_support import (
    AWKWARD,
    assert_nowhere,
    count_up,
    create_sink,
    dead_letters,
    histories,
    java_partitions,
    need_real,
    probe,
    probe_failure,
    publish,
    wait_for_error,
)
from streams import insert

PASSWORD = "marker-kafka-52c9"
DELIVERY_WORKERS = "FROM pg_stat_activity WHERE datname = current_database() AND backend_type ~ 'mdm_events deliv'"


class MovingLeaders(MockKafka):
    def set_leader(self, topic, partition, broker):
        self._call("mock_partition_set_leader", ctypes.c_int, self._cluster, topic.encode(), partition, broker)


def publish_to(db, kafka, topic, sink_options=None, **arguments):
    create_sink(db, "kafka", {"bootstrap.servers": kafka.bootstrap, **(sink_options or {})})
    publish(db, topic, **arguments)


def events(kafka, topic):
    return [message.json for message in kafka.read(topic)]


def test_records_without_a_key_go_to_one_partition(db, kafka):
    topic = kafka.topic(partitions=7)
    publish_to(db, kafka, topic, format="records")
    for row in range(1, 21):
        insert(db, row, row)
        db.flush()

    messages = kafka.read(topic)
    assert len(messages) == 20
    assert len({each.partition for each in messages}) == 1


def test_keys_headers_and_partitions_are_javas(db, kafka):
    need_real(kafka)
    topic = kafka.topic(partitions=7)
    publish_to(db, kafka, topic)
    db.execute("SELECT set_config('mdm_events.correlation_id', %s, false)", [AWKWARD])
    db.execute("INSERT INTO item(id, note) SELECT g * g * 37, %s FROM generate_series(1, 300) g", [AWKWARD])
    db.flush()

    messages = kafka.read(topic)
    assert sorted(each.key_json["id"] for each in messages) == [g * g * 37 for g in range(1, 301)]
    for each in messages:
        assert each.json["new"]["note"] == AWKWARD
        assert each.headers == {
            "id": each.json["id"],
            "event_type": "INSERT",
            "entity": "item",
            "correlation_id": AWKWARD,
        }
    assert [each.partition for each in messages] == java_partitions([each.key for each in messages], 7)
    assert "connected to a Kafka cluster of 1 broker" in probe(db)


def test_routed_topics_are_legal_and_distinct(db, kafka):
    prefix = uuid.uuid4().hex
    publish_to(db, kafka, prefix + ".${meta.entity}")
    tables = ["item", '"7"" Discs"', '"7/ Discs"', '"größe"']
    for table in tables[1:]:
        db.execute(f"CREATE TABLE {table}(id int PRIMARY KEY)")
        db.execute("SELECT mdm_events.watch('h', %s)", [table])
    for table in tables:
        db.execute(f"INSERT INTO {table}(id) VALUES (1)")
    db.flush()

    consumer = kafka.consumer()
    topics = [name for name in consumer.list_topics(timeout=30).topics if name.startswith(prefix)]
    consumer.close()
    by_entity = {event["entity"]: topic for topic in topics for event in events(kafka, topic)}
    assert len(topics) == len(by_entity) == 4
    assert by_entity["item"] == f"{prefix}.item"
    assert re.fullmatch(prefix + r"\.7__Discs-[0-9a-f]{12}", by_entity['7" Discs'])


@pytest.mark.parametrize("exactly_once", [False, True])
def test_message_over_the_producers_limit(db, kafka, exactly_once):
    need_real(kafka)
    topic = kafka.topic()
    publish_to(db, kafka, topic, options={"exactly_once": exactly_once})
    db.execute(
        r"INSERT INTO item(id, note) VALUES (1, 's'), (2, repeat('p', 1500000)), (3, repeat(E'\x01', 200000)), (4, 's')"
    )
    db.flush()

    assert sorted(event["key"]["id"] for event in events(kafka, topic)) == [1, 4]
    letters = dead_letters(db)
    assert sorted(letters) == [2, 3]
    assert db.value("SELECT last_error FROM mdm_events.status") in letters.values()
    assert re.search(r"1500\d{3} bytes.*limit of 1000000 bytes", letters[2])
    assert re.search(r"1200\d{3} bytes.*limit of 1000000 bytes", letters[3])


@pytest.mark.parametrize("exactly_once", [False, True])
def test_message_over_the_brokers_limit_takes_no_other_with_it(db, kafka, exactly_once):
    need_real(kafka)
    topic = kafka.topic(partitions=2, config={"max.message.bytes": "20000"})
    publish_to(db, kafka, topic, options={"exactly_once": exactly_once})
    noise = random.Random(1).randbytes(30_000).hex()
    with db.session.transaction():
        db.execute("INSERT INTO item(id, note) VALUES (99, %s)", [noise])
        insert(db, 1, 10)
        for step in range(40):
            db.execute("UPDATE item SET n = n + 1, note = md5(random()::text) WHERE id <= 10")
            if step == 20:
                db.execute("INSERT INTO item(id, note) VALUES (98, %s)", [noise])
    db.flush()

    received = events(kafka, topic)
    assert histories(received) == {row: list(range(41)) for row in range(1, 11)}
    assert len(received) == 410
    letters = dead_letters(db)
    assert sorted(letters) == [98, 99]
    assert re.search(r"60\d{3} bytes is over the broker's limit of 20000 bytes", letters[98])


def test_keyless_message_in_a_compacted_topic_is_a_dead_letter(db, kafka):
    need_real(kafka)
    topic = kafka.topic(partitions=1, config={"cleanup.policy": "compact"})
    publish_to(db, kafka, topic)
    db.execute("CREATE TABLE chalk(mark text)")
    db.execute("SELECT mdm_events.watch('h', 'chalk')")
    db.execute("INSERT INTO item(id) VALUES (1), (2); INSERT INTO chalk VALUES ('a'); INSERT INTO item(id) VALUES (3)")
    db.flush()

    assert [event["key"]["id"] for event in events(kafka, topic)] == [1, 2, 3]
    assert "compacted topic" in db.value("SELECT error FROM mdm_events.dead_letters")


def test_retriable_errors_and_leader_changes_keep_order(db):
    with MovingLeaders(brokers=3) as kafka:
        topic = kafka.topic(partitions=1)
        # The mock would accept a request behind a failed one. test_faults.py has several in flight, on real brokers.
        publish_to(db, kafka, topic, {"retry.backoff.ms": 10, "max.in.flight.requests.per.connection": 1})
        insert(db, 1, 1)
        errors = [KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.REQUEST_TIMED_OUT, KafkaError.NOT_ENOUGH_REPLICAS]
        for step in range(5):
            kafka.fail_requests(errors[step % 3])
            count_up(db, 20)
            kafka.set_leader(topic, 0, step % 3 + 1)
            count_up(db, 20)
        db.flush()
        assert histories(events(kafka, topic)) == {1: list(range(201))}


@pytest.mark.parametrize("error", [KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, KafkaError.TOPIC_AUTHORIZATION_FAILED])
def test_producer_is_replaced_after_a_fatal_error(db, mock_kafka, error):
    topic = mock_kafka.topic(partitions=1)
    publish_to(db, mock_kafka, topic)
    insert(db, 1, 3)
    db.flush()
    since = db.cluster.log_position()
    # A broker also refuses the requests in flight behind a failed one. The mock checks no sequence numbers.
    mock_kafka.fail_requests(*[error] * 5)
    count_up(db, 30)
    db.flush()

    assert histories(events(mock_kafka, topic)) == {row: list(range(31)) for row in (1, 2, 3)}
    assert "Fatal error" in db.cluster.log(since)
    assert not dead_letters(db)


def test_exactly_once_retries_when_the_group_coordinator_has_moved(db, mock_kafka):
    offset_fetch = 9
    mock_kafka.fail_requests(*[KafkaError.NOT_COORDINATOR] * 100, request=offset_fetch)
    publish_to(db, mock_kafka, mock_kafka.topic(), options={"exactly_once": True})
    insert(db, 1, 3)
    wait_for_error(db, "could not read the position stored in Kafka")


def test_exactly_once_while_the_worker_is_killed(db, kafka):
    need_real(kafka)
    topic = kafka.topic()
    publish_to(db, kafka, topic, options={"exactly_once": True}, batch_size=50)
    insert(db, 1, 20)
    db.flush()
    consumer = kafka.consumer({"isolation.level": "read_uncommitted"})

    def written():
        return sum(consumer.get_watermark_offsets(each, 30)[1] for each in kafka.partitions(consumer, topic))

    count_up(db, 100)
    kills = 0
    while kills < 3:
        kills += db.value(f"SELECT count(pg_terminate_backend(pid, 10000)) {DELIVERY_WORKERS}")
        before = written()
        count_up(db, 25)
        wait_until(lambda before=before: written() > before + 100, "the next worker to write", interval=0.002)
    db.flush()
    consumer.close()

    updates = db.value("SELECT max(n) FROM item")
    received = events(kafka, topic)
    assert histories(received) == {row: list(range(updates + 1)) for row in range(1, 21)}
    assert len(received) == 20 * (updates + 1)


def test_exactly_once_when_kafka_has_committed_and_the_cursor_has_not(db, kafka):
    need_real(kafka)
    topic = kafka.topic()
    publish_to(db, kafka, topic, options={"exactly_once": True})
    insert(db, 1, 1)
    db.flush()
    blocker = db.connect(autocommit=False)
    blocker.execute("SELECT FROM mdm_events.cursor FOR NO KEY UPDATE")
    insert(db, 2, 10)
    kafka.wait_for(topic, 10)
    assert db.value(f"SELECT count(pg_terminate_backend(pid, 10000)) {DELIVERY_WORKERS}") == 1
    blocker.rollback()
    insert(db, 11, 12)
    db.flush()
    assert sorted(event["key"]["id"] for event in events(kafka, topic)) == list(range(1, 13))


def test_exactly_once_backfill_does_not_go_back_to_its_last_message(db, kafka):
    """Pages that give no message leave the broker with an earlier page's token."""
    need_real(kafka)
    topic = kafka.topic()
    publish_to(db, kafka, topic, options={"exactly_once": True})
    insert(db, 1, 100)
    db.flush()
    db.execute("SELECT mdm_events.backfill('items', filter => 'id + n = 1', rows_per_second => 50)")
    db.wait_for("SELECT rows_done >= 15 FROM mdm_events.backfills")
    db.execute(f"SELECT pg_terminate_backend(pid, 10000) {DELIVERY_WORKERS}")
    db.flush()
    assert db.value("SELECT rows_done FROM mdm_events.backfills") == 100
    assert [event["key"] for event in events(kafka, topic) if event["meta"].get("backfill")] == [{"id": 1}]


def test_outage_and_secure_listeners(make_cluster, make_kafka):
    """One test, since each broker takes seconds to start."""
    modules = "org.apache.kafka.common.security"
    kafka = make_kafka(
        listeners=["SASL_SSL", "SSL"],
        format_arguments=["--add-scram", f"SCRAM-SHA-512=[name=app,password={PASSWORD}]"],
        properties={
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": certificate().pkcs12_file,
            "ssl.keystore.password": "store",
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificate("client.invalid").file,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_app="{PASSWORD}";'
            ),
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
        },
    )
    db = make_cluster().create_database()
    options = {
        "bootstrap.servers": kafka.address("SASL_SSL"),
        "security.protocol": "SASL_SSL",
        "ssl.ca_file": "ca",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "app",
        "sasl.password_file": "password",
        "message.timeout.ms": 1500,
    }
    create_sink(db, "kafka", options)
    topic = kafka.topic()
    check_certificate_and_password_rotation(db, kafka, topic)
    check_scram(db, kafka, options)
    check_client_certificate(db, kafka)
    check_frozen_broker(db, kafka, topic)
    check_outage(db, kafka, topic)
    assert_nowhere(db, PASSWORD)


def check_certificate_and_password_rotation(db, kafka, topic):
    assert 'could not read secret file "' in probe_failure(db)
    db.cluster.write_secret("password", PASSWORD + "-old\n")
    db.cluster.write_secret("ca", certificate("other.invalid").file.read_text())
    assert "certificate" in probe_failure(db)
    db.cluster.write_secret("ca", certificate().file.read_text())
    assert "Invalid username or password" in probe_failure(db)

    publish(db, topic, retry_delay=timedelta(milliseconds=100))
    insert(db, 1, 100)
    wait_for_error(db, "Invalid username or password")
    db.cluster.write_secret("password", PASSWORD + "\n")
    db.flush()
    assert len(kafka.read(topic)) == 100


def check_scram(db, kafka, options):
    create_sink(db, "kafka", options | {"sasl.mechanism": "SCRAM-SHA-512"}, "scram")
    version = re.search(r"librdkafka (\d+)\.(\d+)\.(\d+)", probe(db)).groups()
    if tuple(map(int, version)) < (2, 6, 1):
        assert "librdkafka before 2.6.1 fails SCRAM against Kafka 4" in probe_failure(db, "scram")
        return
    topic = kafka.topic()
    publish(db, topic, sink="scram", name="scram")
    db.execute("UPDATE item SET note = 'x' WHERE id = 1")
    db.flush()
    assert len(kafka.read(topic)) == 1
    db.execute("SELECT mdm_events.drop_publisher('scram')")


def check_client_certificate(db, kafka):
    client = certificate("client.invalid")
    db.cluster.write_secret("certificate", client.file.read_text())
    db.cluster.write_secret("key", run(["openssl", "pkey", "-in", client.key_file, "-aes128", "-passout", "pass:word"]))
    db.cluster.write_secret("key-password", "word")
    options = {"bootstrap.servers": kafka.address("SSL"), "security.protocol": "ssl", "ssl.ca_file": "ca"}
    create_sink(db, "kafka", options, "anonymous")
    assert "could not connect" in probe_failure(db, "anonymous")
    own = {"ssl.certificate_file": "certificate", "ssl.key_file": "key", "ssl.key.password_file": "key-password"}
    create_sink(db, "kafka", options | own, "mutual")
    assert "connected" in probe(db, "mutual")


def check_frozen_broker(db, kafka, topic):
    """Requests of the producer that gave up still wait in the broker's sockets, and must not spoil the order."""
    kafka.brokers[0].freeze()
    count_up(db, 3)
    wait_for_error(db, "acknowledged nothing")
    count_up(db, 3)
    kafka.brokers[0].thaw()
    db.flush(120)
    received = (
        event for event in events(kafka, topic) if event["old"] is None or event["old"]["n"] < event["new"]["n"]
    )
    assert histories(received) == {row: list(range(7)) for row in range(1, 101)}


def check_outage(db, kafka, topic):
    kafka.kill()
    insert(db, 101, 200)
    wait_for_error(db, "Connection refused")
    wait_for_error(db, "acknowledged nothing for 1500 ms")
    db.cluster.stop(timeout=5)
    db.cluster.start()
    kafka.start()
    insert(db, 201, 300)
    db.flush(120)
    assert {event["key"]["id"] for event in events(kafka, topic)} == set(range(1, 301))


def test_probe_names_an_absent_broker(db):
    create_sink(db, "kafka", {"bootstrap.servers": f"127.0.0.1:{free_port()}"})
    assert "Connection refused" in probe_failure(db)
