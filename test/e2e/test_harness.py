"""The harness's own promises, on which the other tests' verdicts rest."""

import os
import signal
import threading

from confluent_kafka import Producer

from harness import Cluster
from sink_support import need_real


def test_a_crash_is_noticed_and_an_intended_kill_is_not():
    with Cluster() as cluster:
        cluster.kill_process(cluster.admin.value("SELECT pg_backend_pid()"))
        assert cluster.faults() == []
        os.kill(cluster.admin.value("SELECT pg_backend_pid()"), signal.SIGKILL)
        cluster.wait_for_log("(?s)terminated by signal.*terminated by signal")
        assert len(cluster.faults()) == 1


def test_a_standby_follows_a_primary_that_was_killed(make_cluster):
    primary = make_cluster()
    primary.admin.execute("CREATE TABLE t AS SELECT 7 AS n")
    primary.kill()
    primary.start()
    standby = make_cluster(standby_of=primary)
    primary.admin.execute("UPDATE t SET n = n + 1")
    standby.wait_for_replay(primary)
    standby.promote()
    assert standby.admin.value("UPDATE t SET n = n + 1 RETURNING n") == 9


def test_messages_are_read_as_they_were_sent(kafka, mock_kafka):
    for broker in (kafka, mock_kafka):
        topic = broker.topic()
        assert broker.read(topic) == []
        producer = Producer(broker.client_settings())
        producer.produce(topic, key=b"7", value=b'{"a": 1}', headers={"id": "x"}, partition=2)
        producer.produce(topic, key=b"7", value=None, partition=2)
        assert producer.flush(60) == 0
        seen = [(m.key_json, m.json, m.headers, m.partition) for m in broker.read(topic)]
        assert seen == [(7, {"a": 1}, {"id": "x"}, 2), (7, None, {}, 2)]


def test_reading_waits_for_a_transaction_to_end(kafka):
    need_real(kafka)
    topic = kafka.topic()
    producer = Producer(kafka.client_settings() | {"transactional.id": topic})
    producer.init_transactions(60)
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(topic, value=b"1")
        assert producer.flush(60) == 0
        later = threading.Timer(0.5, end, [60])
        later.start()
        assert [message.json for message in kafka.read(topic)] == [1]
        later.join()
