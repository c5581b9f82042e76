"""Workloads that drain a backlog."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from bench import data, ours, peers
from bench.backlog import Backlog
from bench.data import Mix
from bench.report import OURS, Finding, Result
from bench.session import Run, Session
from harness import Database

TO_KAFKA = f"{OURS} to Kafka"
DEBEZIUM = "Debezium to Kafka"


def mixed(session: Session) -> Result:
    kafka, debezium = session.kafka, session.debezium
    messages: list[bytes] = []
    with session.backlog(Mix(session.size(1_000_000)), ["pgoutput", "wal2json"]) as backlog:
        runs: dict[str, Run] = {
            f"{TO_KAFKA}, no headers": partial(ours.to_kafka, backlog, kafka, before=ours.NO_HEADERS, keep=messages),
            f"{TO_KAFKA}, with headers": partial(ours.to_kafka, backlog, kafka),
            DEBEZIUM: partial(peers.debezium_to_kafka, backlog, kafka, debezium),
            "wal2json and kcat to Kafka": partial(peers.wal2json_to_kafka, backlog, kafka),
            "Limit: librdkafka alone": partial(peers.librdkafka_alone, backlog, kafka, messages),
        }
        series = own, with_headers, java, kcat, _ = session.take_turns(runs)
    findings = [
        Finding("Rate against Debezium", own / java),
        Finding("Rate against wal2json and kcat", own / kcat),
        Finding("Rate with our headers, against Debezium without its own", with_headers / java),
        Finding("Memory against Debezium", own.against(java, "megabytes")),
    ]
    return Result(f"{backlog.items:,} mixed changes, 100 a transaction", "changes/s", series, findings)


def store(session: Session) -> Result:
    with session.backlog(Mix(session.size(1_000_000)), ["pgoutput", "wal2json", "empty_plugin"]) as backlog:
        runs: dict[str, Run] = {
            f"{OURS} to its store": partial(ours.to_store, backlog),
            "pgoutput, peeked in the server": partial(peers.peek, backlog, "pgoutput"),
            "wal2json to /dev/null": partial(peers.wal2json_to_nowhere, backlog),
            "Limit: an empty plugin": partial(peers.peek, backlog, "empty_plugin"),
        }
        series = own, pgoutput, wal2json, _ = session.take_turns(runs)
    findings = [
        Finding("Rate against pgoutput", own / pgoutput),
        Finding("Rate against wal2json", own / wal2json),
        Finding("The store's WAL against the source's", own.median("wal_bytes") / backlog.wal_bytes),
    ]
    return Result(f"{backlog.items:,} mixed changes, capture alone", "changes/s", series, findings)


def _beside_debezium(session: Session, title: str, mix: Mix) -> Result:
    debezium = session.debezium
    with session.backlog(mix, ["pgoutput"]) as backlog:
        runs: dict[str, Run] = {
            TO_KAFKA: partial(ours.to_kafka, backlog, session.kafka, before=ours.NO_HEADERS),
            DEBEZIUM: partial(peers.debezium_to_kafka, backlog, session.kafka, debezium),
        }
        series = own, java = session.take_turns(runs)
    findings = [Finding("Rate against Debezium", own / java)]
    return Result(f"{mix.changes:,} {title}", "changes/s", series, findings)


def one_row(session: Session) -> Result:
    return _beside_debezium(session, "one-row transactions", Mix(session.size(1_000_000), one_row_transactions=True))


def long_rows(session: Session) -> Result:
    return _beside_debezium(session, "changes to 2 kB rows", Mix(session.size(200_000), data.LONG))


def wide_rows(session: Session) -> Result:
    return _beside_debezium(session, "changes to 100-column rows", Mix(session.size(200_000), data.WIDE))


def backfill(session: Session) -> Result:
    rows, debezium = session.size(1_000_000), session.debezium

    def prepare(database: Database) -> None:
        data.NARROW.create(database, "customer")
        database.execute(data.NARROW.insert("customer", 0, rows))
        database.execute("VACUUM ANALYZE")
        ours.add_publisher(database, session.kafka)

    with Backlog(rows, prepare, lambda _: None, ["pgoutput"]) as backlog:
        start = f"{ours.NO_HEADERS}; SELECT mdm_events.backfill('p')"
        runs: dict[str, Run] = {
            TO_KAFKA: partial(ours.to_kafka, backlog, session.kafka, before=start),
            "Debezium's snapshot": partial(peers.debezium_to_kafka, backlog, session.kafka, debezium, peers.SNAPSHOT),
        }
        series = own, java = session.take_turns(runs)
    findings = [Finding("Rate against Debezium", own / java)]
    return Result(f"Backfill of {rows:,} rows", "rows/s", series, findings)


def http(session: Session) -> Result:
    with session.backlog(Mix(session.size(500_000))) as backlog:
        runs: dict[str, Run] = {
            f"{OURS} to HTTP, batched": partial(ours.to_http, backlog),
            TO_KAFKA: partial(ours.to_kafka, backlog, session.kafka),
        }
        series = web, kafka = session.take_turns(runs)
    findings = [Finding("Rate against Kafka", web / kafka)]
    return Result(f"{backlog.items:,} mixed changes to HTTP", "changes/s", series, findings)


def large_transaction(session: Session) -> Result:
    rows = session.size(2_000_000)

    def prepare(database: Database) -> None:
        data.NARROW.create(database, "customer")
        ours.add_publisher(database, session.kafka)

    with Backlog(rows, prepare, lambda database: database.execute(data.NARROW.insert("customer", 0, rows))) as backlog:
        series = session.take_turns({TO_KAFKA: partial(ours.to_kafka, backlog, session.kafka)})
    peak = max(sample.largest_megabytes for sample in series[0].samples)
    findings = [Finding("Memory of the largest worker", peak, " MB")]
    return Result(f"One transaction of {rows:,} rows", "rows/s", series, findings)


def _trees(session: Session, roots: int) -> Backlog:
    def prepare(database: Database) -> None:
        data.create_trees(database, roots)
        ours.add_tree_publisher(database, session.kafka)

    def write(database: Database) -> None:
        data.update_each(database, "customer", roots)
        database.execute("VACUUM customer")

    return Backlog(roots, prepare, write)


def whole_document(message: Any) -> Any:
    document = message["document"]
    return document if (len(document["address"]), len(document["contact"])) == (2, 3) else {}


def documents(session: Session) -> Result:
    with _trees(session, session.size(100_000)) as backlog:
        runs: dict[str, Run] = {
            TO_KAFKA: partial(ours.to_kafka, backlog, session.kafka, whole_document),
            "json_agg, building only": partial(peers.json_agg, backlog),
        }
        series = own, query = session.take_turns(runs)
    findings = [Finding("Rate against json_agg", own / query)]
    return Result(f"{backlog.items:,} documents of 1 + 2 + 3 rows", "documents/s", series, findings)


def many_documents(session: Session) -> Result:
    roots = session.size(100_000)
    with _trees(session, roots) as few, _trees(session, 10 * roots) as many:
        series = small, large = session.take_turns(
            {
                f"{OURS}, {backlog.items:,} roots": partial(ours.to_kafka, backlog, session.kafka, whole_document)
                for backlog in (few, many)
            }
        )
    findings = [
        Finding("Time for a document", small / large),
        Finding("Memory", large.against(small, "megabytes")),
    ]
    return Result("Ten times the documents", "documents/s", series, findings)


def _watched(mix: Mix, handlers: Sequence[str], condition: str | None = None) -> Backlog:
    """Each table is watched by the handler at its place in the list."""

    def prepare(database: Database) -> None:
        mix.create(database)
        for handler, table in zip(handlers, mix.tables, strict=True):
            database.execute("SELECT mdm_events.create_handler(%s, if_not_exists => true)", [handler])
            database.execute("SELECT mdm_events.watch(%s, %s, filter => %s)", [handler, table, condition])

    return Backlog(mix.changes, prepare, mix.write)


def scaling(session: Session) -> Result:
    changes = session.size(200_000)
    tables = [f"customer_{n}" for n in range(10)]
    cases = {
        f"{changes:,} changes, 1 table": (_watched(Mix(changes), ["h"]), None),
        "10 times the changes": (_watched(Mix(10 * changes), ["h"]), None),
        "10 tables, 1 handler": (_watched(Mix(changes, tables=tables), ["h"] * 10), None),
        "10 tables, 10 handlers": (_watched(Mix(changes, tables=tables), tables), None),
        "a filter that rejects all": (_watched(Mix(changes), ["h"], "visits < 0"), 0),
    }
    with contextlib.ExitStack() as stack:
        series = base, longer, ten_tables, ten_handlers, filtered = session.take_turns(
            {
                f"{OURS}, {label}": partial(ours.to_store, stack.enter_context(backlog), stored)
                for label, (backlog, stored) in cases.items()
            }
        )
    findings = [
        Finding("Time for a change, 10 times the changes", base / longer),
        Finding("Time for a change, 10 times the tables", base / ten_tables),
        Finding("Time for a change, 10 times the handlers", ten_tables / ten_handlers),
        Finding("Rate with a filter that rejects all", filtered / base),
    ]
    return Result("Capture as it grows", "changes/s", series, findings)


def _masters(session: Session, masters: int, changes: int, arguments: str) -> Backlog:
    """Masters of two records each. The first records are updated over and over; one update in ten is also a move."""
    touched = min(changes, 2 * session.size(10_000))

    def prepare(database: Database) -> None:
        data.NARROW.create(database, "customer")
        database.execute(data.NARROW.insert("customer", 0, 2 * masters))
        database.execute(f"""
            CREATE TABLE person AS SELECT generate_series(0, {masters - 1})::bigint AS id;
            ALTER TABLE person ADD PRIMARY KEY (id);
            ALTER TABLE customer ADD person_id bigint;
            UPDATE customer SET person_id = id / 2;
            ALTER TABLE customer ADD FOREIGN KEY (person_id) REFERENCES person;
            CREATE INDEX ON customer (person_id);
            SELECT mdm_events.define_entity('person', layer => 'master');
            SELECT mdm_events.define_entity('customer', meta => '{{"source_system": "city", "source_id": "email"}}');
            SELECT mdm_events.define_membership('customer', 'person')""")
        database.execute("VACUUM ANALYZE")
        ours.add_publisher(database, session.kafka, arguments)

    def write(database: Database) -> None:
        move = f"visits = visits + 1, person_id = (person_id + (id % 10 = 0)::int) % {masters}"
        for done in range(0, changes, touched):
            data.update_each(database, "customer", min(touched, changes - done), move)

    return Backlog(changes, prepare, write)


def match360(session: Session) -> Result:
    changes, masters = session.size(200_000), session.size(10_000)
    arguments = ", root => 'person', format => 'match360'"
    with (
        _masters(session, masters, changes, "") as events,
        _masters(session, masters, changes, arguments) as few,
        _masters(session, 10 * masters, changes, arguments) as many,
    ):
        runs: dict[str, Run] = {
            f"{OURS}, event": partial(ours.to_kafka, events, session.kafka),
            f"{OURS}, match360, {masters:,} masters": partial(ours.to_kafka, few, session.kafka, None),
            f"{OURS}, match360, {10 * masters:,} masters": partial(ours.to_kafka, many, session.kafka, None),
        }
        series = event, small, large = session.take_turns(runs)
    findings = [
        Finding("Rate against the event format", small / event),
        Finding("Time for a change, 10 times the masters", small / large),
    ]
    return Result(f"{changes:,} record changes as match360", "changes/s", series, findings)
