"""verify() on Kafka, beside the backfill that filled the topic."""

from bench import data, ours
from bench.backlog import Backlog
from bench.broker import PATIENCE, new_topic
from bench.meter import Meter, Sample
from bench.report import OURS, Finding, Result, Series, number
from bench.session import Session, progress
from harness import Database


def _backfill_then_verify(session: Session, backlog: Backlog) -> tuple[Sample, Sample]:
    with backlog.copy() as database, new_topic(session.kafka) as topic:
        ours.aim_at(database, topic)
        database.execute("SELECT mdm_events.backfill('p')")
        filled = ours.drain(database, backlog.items)
        topic.verify_count(backlog.items)
        # One key that verify has to find.
        database.execute("SELECT mdm_events.alter_publisher('p', enabled => false)")
        database.execute("UPDATE customer SET visits = -1 WHERE id = 7")
        database.execute("SELECT mdm_events.alter_publisher('p', enabled => true)")
        with Meter(database.cluster, backlog.items) as meter:
            found = database.rows(f"SELECT * FROM mdm_events.verify('p', timeout => '{PATIENCE} s')")
        if found != [({"id": 7}, "stale")]:
            raise RuntimeError(f"verify has found {found[:10]}")
        return filled, meter.sample


def _compare(session: Session, backlog: Backlog, title: str) -> Result:
    series = filling, verifying = [Series(f"{OURS}, backfill"), Series(f"{OURS}, verify")]
    with backlog:
        for _ in range(session.repeats):
            for each, sample in zip(series, _backfill_then_verify(session, backlog), strict=True):
                each.samples.append(sample)
                progress(f"  {each.label}: {number(sample.value)}")
    peak = max(sample.largest_megabytes for sample in verifying.samples)
    findings = [
        Finding("Time against the backfill", filling / verifying),
        Finding("Memory of the largest worker", peak, " MB"),
    ]
    return Result(title, "documents/s", series, findings)


def verify(session: Session) -> Result:
    roots = session.size(1_000_000)

    def prepare(database: Database) -> None:
        data.create_trees(database, roots)
        ours.add_tree_publisher(database, session.kafka)

    return _compare(
        session, Backlog(roots, prepare, lambda _: None), f"Verifying {roots:,} documents of 1 + 2 + 3 rows"
    )


def verify_many(session: Session) -> Result:
    roots = session.size(10_000_000)

    def prepare(database: Database) -> None:
        database.execute(f"CREATE TABLE customer AS SELECT id, 0 AS visits FROM generate_series(1, {roots}) id")
        database.execute("ALTER TABLE customer ADD PRIMARY KEY (id)")
        database.execute("VACUUM ANALYZE")
        ours.add_publisher(database, session.kafka, ", root => 'customer'")

    return _compare(session, Backlog(roots, prepare, lambda _: None), f"Verifying {roots:,} documents of two columns")
