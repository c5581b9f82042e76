"""Debezium's PostgreSQL connector, on pgoutput, under Kafka Connect in standalone mode."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness.database import Database
from harness.java import SMALL_JVM, java, write_properties
from harness.kafka_client import Kafka
from harness.registry import Registry
from harness.system import free_port, request_json, scratch, spawn, wait_until

Properties = Mapping[str, object]


def json_converters(schemas: bool) -> dict[str, object]:
    converter = "org.apache.kafka.connect.json.JsonConverter"
    enable = str(schemas).lower()
    return {
        "key.converter": converter,
        "key.converter.schemas.enable": enable,
        "value.converter": converter,
        "value.converter.schemas.enable": enable,
    }


def avro_converters(registry: Registry) -> dict[str, object]:
    """Apicurio's converter, set to write Confluent's wire format."""
    settings = {
        "url": registry.native_url,
        "auto-register": "true",
        "as-confluent": "true",
        "use-id": "contentId",
        "headers.enabled": "false",
        "dereference-schema": "true",
    }
    properties: dict[str, object] = {"schema.name.adjustment.mode": "avro", "field.name.adjustment.mode": "avro"}
    for part in ("key", "value"):
        properties[f"{part}.converter"] = "io.apicurio.registry.utils.converter.AvroConverter"
        properties |= {f"{part}.converter.apicurio.registry.{name}": value for name, value in settings.items()}
    return properties


class Debezium:
    """One Connect worker, which runs any number of connectors."""

    def __init__(self, kafka: Kafka, jvm: Sequence[str] = SMALL_JVM) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="debezium-", dir=scratch()))
        self._url = f"http://127.0.0.1:{free_port()}"
        self._jvm = jvm
        self._properties = {
            "bootstrap.servers": kafka.bootstrap,
            "listeners": self._url,
            "offset.storage.file.filename": self._directory / "offsets",
            "plugin.discovery": "service_load",
            **json_converters(schemas=False),
        }
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        file = write_properties(self._directory / "worker.properties", self._properties)
        command = java("debezium", "org.apache.kafka.connect.cli.ConnectStandalone", file, options=self._jvm)
        self._process = spawn(command, self._directory / "connect.log")
        wait_until(self._answers, "Kafka Connect to start", timeout=240, interval=0.2)
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def log(self) -> str:
        return (self._directory / "connect.log").read_text(errors="replace")

    def add_connector(self, name: str, database: Database, properties: Properties | None = None) -> None:
        """The name is also the slot's, the publication's and the topics' prefix: [a-z0-9_] only."""
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": "127.0.0.1",
            "database.port": database.cluster.port,
            "database.user": "postgres",
            "database.password": database.cluster.password,
            "database.dbname": database.name,
            "schema.exclude.list": "mdm_events",
            "topic.prefix": name,
            "slot.name": name,
            "publication.name": name,
            "publication.autocreate.mode": "filtered",
            "poll.interval.ms": 10,
            **(properties or {}),
        }
        text = {key: str(value) for key, value in config.items() if value is not None}
        self._request("POST", "/connectors", {"name": name, "config": text})

    def wait_until_streaming(self, name: str, database: Database, slot: str | None = None) -> None:
        """Returns when the connector has finished its snapshot, if any, and reads from its slot."""
        streaming = """
            SELECT true FROM pg_replication_slots s JOIN pg_stat_replication r ON r.pid = s.active_pid
            WHERE s.slot_name = %s AND r.state IN ('catchup', 'streaming')"""

        def ready() -> Any:
            self.check(name)
            return database.value(streaming, [slot or name])

        wait_until(ready, f"connector {name} to stream", timeout=240, interval=0.1)

    def check(self, name: str) -> None:
        """Raises the error that a connector has failed with, if it has."""
        status = self._request("GET", "/connectors?expand=status").get(name, {}).get("status", {})
        for part in [status.get("connector", {}), *status.get("tasks", [])]:
            if part.get("state") == "FAILED":
                raise RuntimeError(f"connector {name} has failed: {part.get('trace')}")

    def remove_connector(self, name: str) -> None:
        self._request("DELETE", f"/connectors/{name}")

    def _answers(self) -> bool:
        if self._process is None or self._process.poll() is not None:
            raise RuntimeError(f"Kafka Connect has exited:\n{self.log()[-4000:]}")
        try:
            self._request("GET", "/health")
        except (OSError, RuntimeError):
            return False
        return True

    def _request(self, method: str, path: str, body: object = None) -> Any:
        return request_json(method, self._url + path, body)
