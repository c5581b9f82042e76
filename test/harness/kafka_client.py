"""Topics and messages of a Kafka cluster, seen through confluent-kafka, which has its own copy of librdkafka."""

import json
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from harness.system import wait_until


@dataclass(frozen=True)
class Message:
    key: bytes | None
    value: bytes | None
    headers: dict[str, str | None]
    partition: int
    offset: int

    @property
    def json(self) -> Any:
        """The value, parsed; None for a tombstone."""
        return None if self.value is None else json.loads(self.value)

    @property
    def key_json(self) -> Any:
        return None if self.key is None else json.loads(self.key)


def _message(raw: Any) -> Message:
    headers = {name: None if value is None else value.decode() for name, value in raw.headers() or []}
    return Message(raw.key(), raw.value(), headers, raw.partition(), raw.offset())


class Kafka:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    def client_settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 200}

    def sink_options(self, more: Mapping[str, object] | None = None) -> str:
        """The options of create_sink for this cluster, as JSON."""
        return json.dumps({"bootstrap.servers": self.bootstrap, **(more or {})})

    def topic(self, prefix: str = "test", partitions: int = 3, config: Mapping[str, str] | None = None) -> str:
        """Makes a topic whose name no other test has."""
        name = f"{prefix}-{uuid.uuid4().hex[:12]}"
        self.create_topic(name, partitions, config)
        return name

    def create_topic(self, name: str, partitions: int = 3, config: Mapping[str, str] | None = None) -> None:
        admin = AdminClient(self.client_settings())
        topic = NewTopic(name, partitions, config=dict(config or {}))
        admin.create_topics([topic], request_timeout=30)[name].result()

        def has_leaders() -> bool:
            known = admin.list_topics(timeout=30).topics.get(name)
            return known is not None and sum(each.leader >= 0 for each in known.partitions.values()) == partitions

        def leaders_answer() -> bool:
            latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
            ends = {TopicPartition(name, number): latest for number in range(partitions)}
            return not any(each.exception() for each in admin.list_offsets(ends, request_timeout=30).values())

        # The metadata names a leader before that broker has made the partition's log.
        wait_until(lambda: has_leaders() and leaders_answer(), f"the leaders of {name}")

    def delete_topic(self, name: str) -> None:
        admin = AdminClient(self.client_settings())
        admin.delete_topics([name])[name].result(60)

    def consumer(self, settings: Mapping[str, object] | None = None) -> Consumer:
        """For use with assign(): it joins no group and commits nothing."""
        defaults = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        return Consumer(self.client_settings() | defaults | dict(settings or {}))

    @staticmethod
    def partitions(consumer: Consumer, topic: str) -> list[TopicPartition]:
        numbers = consumer.list_topics(topic, timeout=60).topics[topic].partitions
        return [TopicPartition(topic, number, confluent_kafka.OFFSET_BEGINNING) for number in numbers]

    def stream(self, topic: str, isolation: str = "read_committed", timeout: float = 60) -> Iterator[Message]:
        """Each message that the topic holds now, in order within each partition. A missing topic holds none.

        It waits for open transactions, since a broker acknowledges a commit before it shows the messages.
        """
        consumer = self.consumer({"enable.partition.eof": True, "isolation.level": isolation})
        try:
            partitions = self.partitions(consumer, topic)
            consumer.assign(partitions)
            unfinished = {each.partition for each in partitions}
            ends: dict[int, int] = {}
            last_progress = time.monotonic()
            while unfinished:
                raw: Any = consumer.poll(0.2)
                error = raw.error() if raw is not None else None
                if raw is not None and error is None:
                    last_progress = time.monotonic()
                    yield _message(raw)
                elif raw is not None and error is not None and error.code() == KafkaError._PARTITION_EOF:
                    _, written = consumer.get_watermark_offsets(TopicPartition(topic, raw.partition()), cached=True)
                    if raw.offset() >= ends.setdefault(raw.partition(), written):
                        unfinished -= {raw.partition()}
                elif time.monotonic() > last_progress + timeout:
                    raise KafkaException(error or f"partitions {unfinished} of {topic} were not read to their end")
        finally:
            consumer.close()

    def read(self, topic: str, isolation: str = "read_committed") -> list[Message]:
        return list(self.stream(topic, isolation))

    def wait_for(self, topic: str, count: int, timeout: float = 60) -> list[Message]:
        """All the topic's messages, once there are at least so many."""

        def enough() -> list[Message] | None:
            messages = self.read(topic)
            return messages if len(messages) >= count else None

        return wait_until(enough, f"{count} messages in {topic}", timeout, interval=0.1)
