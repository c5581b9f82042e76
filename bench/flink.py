"""Documents from changes to all three of their tables, beside a tuned Flink SQL job that joins the same changes."""

import contextlib
import dataclasses
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import data, ours
from bench.backlog import Backlog
from bench.broker import Topic, new_topic
from bench.meter import Meter, Sample
from bench.peers import DEBEZIUM_JVM
from bench.report import OURS, Finding, Result
from bench.session import Run, Session
from harness import Database
from harness.java import java
from harness.system import scratch, serving

TABLES = {
    "customer": "name STRING, email STRING, street STRING, city STRING, `reference` STRING, born DATE,"
    " balance DECIMAL(12, 2), active BOOLEAN, visits INT, seen_at TIMESTAMP_LTZ(6), note STRING",
    "address": "customer_id BIGINT, street STRING, city STRING",
    "contact": "customer_id BIGINT, email STRING, active BOOLEAN",
}
SETTINGS = {
    "execution.target": "local",
    "parallelism.default": 1,
    "table.dml-sync": "true",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "100 ms",
    "table.exec.mini-batch.size": 20_000,
    "table.exec.sink.upsert-materialize": "NONE",
    "pipeline.object-reuse": "true",
    **{f"{part}.bind-host": "127.0.0.1" for part in ("jobmanager", "taskmanager")},
    "rest.bind-address": "127.0.0.1",
    "rest.address": "127.0.0.1",
}
# A job that has sent nothing for this long has finished, which is then checked.
QUIET_SECONDS = 5


def _job(database: Database, topic: Topic) -> str:
    sources = [
        f"""
        CREATE TABLE {table} (id BIGINT, {columns}, PRIMARY KEY (id) NOT ENFORCED) WITH (
            'connector' = 'postgres-cdc', 'hostname' = '127.0.0.1', 'port' = '{database.cluster.port}',
            'username' = 'postgres', 'password' = '{database.cluster.password}', 'database-name' = 'bench',
            'schema-name' = 'public', 'table-name' = '{table}', 'decoding.plugin.name' = 'pgoutput',
            'slot.name' = 'pgoutput__{table}', 'debezium.publication.name' = 'only_{table}',
            'debezium.database.server.name' = '{table}', 'debezium.snapshot.mode' = 'never',
            'debezium.max.batch.size' = '8192', 'debezium.max.queue.size' = '32768',
            'debezium.poll.interval.ms' = '5');"""
        for table, columns in TABLES.items()
    ]
    return f"""{"".join(sources)}
        CREATE TABLE document (
            id BIGINT, {TABLES["customer"]}, address ARRAY<ROW<id BIGINT, {TABLES["address"]}>>,
            contact ARRAY<ROW<id BIGINT, {TABLES["contact"]}>>, PRIMARY KEY (id) NOT ENFORCED
        ) WITH (
            'connector' = 'upsert-kafka', 'topic' = '{topic.name}', 'key.format' = 'json', 'value.format' = 'json',
            'properties.bootstrap.servers' = '{topic.kafka.bootstrap}', 'properties.compression.type' = 'lz4',
            'properties.linger.ms' = '20', 'properties.batch.size' = '524288',
            'sink.buffer-flush.interval' = '100 ms', 'sink.buffer-flush.max-rows' = '20000');
        INSERT INTO document SELECT c.*, a.list, k.list FROM customer c
        LEFT JOIN (SELECT customer_id, ARRAY_AGG(ROW(id, customer_id, street, city)) AS list
                   FROM address GROUP BY customer_id) a ON a.customer_id = c.id
        LEFT JOIN (SELECT customer_id, ARRAY_AGG(ROW(id, customer_id, email, active)) AS list
                   FROM contact GROUP BY customer_id) k ON k.customer_id = c.id;
    """


@contextlib.contextmanager
def _running(job: str) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryDirectory(dir=scratch()) as name:
        directory = Path(name)
        (directory / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in SETTINGS.items()))
        (directory / "job.sql").write_text(job)
        options = [*DEBEZIUM_JVM, f"-Djava.io.tmpdir={directory}", f"-Duser.home={directory}"]
        options += [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("util", "lang", "time")]
        client = java("flink", "org.apache.flink.table.client.SqlClient", "-f", directory / "job.sql", options=options)
        with serving(["env", f"FLINK_CONF_DIR={directory}", *client], directory / "flink.log") as process:
            yield process


def _is_whole(document: Any) -> bool:
    return document is not None and [len(document[child] or []) for child in ("address", "contact")] == [2, 3]


def _partial_share(documents: Iterator[Any], roots: int) -> float:
    """Each customer is written whole and never deleted. Its last document must show all three updates."""
    whole = partial = 0
    is_final: dict[int, bool] = {}
    for document in documents:
        if not _is_whole(document):
            partial += 1
            continue
        whole += 1
        texts = [document["note"], *(each["city"] for each in document["address"])]
        is_final[document["id"]] = [*texts, *(each["email"] for each in document["contact"])].count("changed") == 3
    if (final := sum(is_final.values())) != roots:
        raise RuntimeError(f"{final} of {roots} documents are in their final state")
    return 100 * partial / (whole + partial)


def _through_flink(session: Session, backlog: Backlog, roots: int) -> Sample:
    """The clock runs from the first message to the last."""
    with backlog.copy() as database, new_topic(session.kafka) as topic, _running(_job(database, topic)) as process:

        def check() -> None:
            if process.poll() is not None:
                raise RuntimeError("Flink has exited")

        topic.wait_for(1, check, interval=0.02)
        with Meter(database.cluster, backlog.items, [process.pid]) as meter:
            count, started = 0, time.perf_counter()
            grew_at = started
            while time.perf_counter() < grew_at + QUIET_SECONDS:
                time.sleep(0.05)
                if (now := topic.count()) > count:
                    count, grew_at = now, time.perf_counter()
        partial = _partial_share((message.json for message in session.kafka.stream(topic.name)), roots)
        return dataclasses.replace(meter.sample, value=backlog.items / (grew_at - started), more={"partial": partial})


def _through_extension(session: Session, backlog: Backlog, roots: int) -> Sample:
    with backlog.copy() as database, new_topic(session.kafka) as topic:
        ours.aim_at(database, topic)
        database.execute(ours.NO_HEADERS)
        sample = ours.drain(database, backlog.items)
        documents = (message.json and message.json["document"] for message in session.kafka.stream(topic.name))
        return dataclasses.replace(sample, more={"partial": _partial_share(documents, roots)})


def flink(session: Session) -> Result:
    roots = session.size(100_000)

    def prepare(database: Database) -> None:
        data.create_trees(database, roots)
        for table in TABLES:
            database.execute(f"CREATE TABLE bench.{table} AS TABLE {table}; CREATE INDEX ON bench.{table} (id)")
            database.execute(f"CREATE PUBLICATION only_{table} FOR TABLE {table}")
        database.execute("TRUNCATE customer CASCADE")
        ours.add_tree_publisher(database, session.kafka)

    def write(database: Database) -> None:
        """Ten whole customers a transaction. Then one row of each customer is updated in each table in turn."""
        rows_per_root = {"customer": 1, "address": 2, "contact": 3}
        inserts = "".join(
            f"INSERT INTO {table} SELECT * FROM bench.{table} WHERE id >= {n} * base AND id < {n} * (base + 10);"
            for table, n in rows_per_root.items()
        )
        database.execute("SET enable_seqscan = off")
        database.execute(f"DO $$ BEGIN FOR base IN 0 .. {roots - 1} BY 10 LOOP {inserts} COMMIT; END LOOP; END $$")
        for (table, n), column in zip(rows_per_root.items(), ("note", "city", "email"), strict=True):
            data.update_each(database, table, n * roots, f"{column} = 'changed'", f"id % {n} = 0")
        database.execute("VACUUM ANALYZE")

    with Backlog(9 * roots, prepare, write, [f"pgoutput__{table}" for table in TABLES]) as backlog:
        runs: dict[str, Run] = {
            f"{OURS} to Kafka": lambda: _through_extension(session, backlog, roots),
            "Flink SQL to Kafka": lambda: _through_flink(session, backlog, roots),
        }
        series = own, job = session.take_turns(runs)
    findings = [
        Finding("Rate against Flink", own / job),
        Finding("Memory against Flink", own.against(job, "megabytes")),
        Finding("Our messages that are partial documents or false tombstones", own.median("partial"), "%"),
        Finding("Flink's", job.median("partial"), "%"),
    ]
    return Result(f"{backlog.items:,} changes to documents of 1 + 2 + 3 rows", "changes/s", series, findings)
