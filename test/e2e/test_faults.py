"""Writers run against three real brokers while workers, the server and brokers are killed and frozen.

Each writer owns some keys and keeps a ledger of what it committed. A commit whose answer was lost is settled by
reading the table. Every output is then compared with the ledgers.
"""

import collections
import contextlib
import operator
import random
import threading
import time

import psycopg
import pytest

from harness import KafkaCluster, wait_until
from streams import WORKERS, create_kafka_publisher

WRITERS = 3
KEYS_EACH = 8
COMMITS_BETWEEN_FAULTS = 15


class Writer(threading.Thread):
    def __init__(self, db, number, seed):
        super().__init__(daemon=True)
        self.db = db
        self.number = number
        self.random = random.Random(f"{seed}:{number}")
        self.done = threading.Event()
        self.commits = 0
        self.ledger = {key: [] for key in range(number * KEYS_EACH, (number + 1) * KEYS_EACH)}
        self.present = set()
        self.in_doubt = None
        self.error = None

    def run(self):
        try:
            while not self.done.wait(0.02) or self.in_doubt:
                with contextlib.suppress(psycopg.OperationalError), self.db.connect(autocommit=False) as session:
                    self.settle(session)
                    while not self.done.wait(0.05):
                        self.write(session)
        except Exception as error:
            self.error = error

    def settle(self, session):
        """The row lock waits out a session of ours that is still ending."""
        query = "SELECT commits FROM progress WHERE writer = %s FOR UPDATE"
        [(commits,)] = session.execute(query, [self.number]).fetchall()
        session.commit()
        if commits > self.commits:
            self.record()
        assert commits == self.commits, "the server lost a commit"
        self.in_doubt = None

    def record(self):
        changes, self.present = self.in_doubt
        for key, change in changes:
            self.ledger[key].append(change)
        self.commits += 1
        self.in_doubt = None

    def write(self, session):
        changes, present = [], set(self.present)
        for step in range(self.random.choice([1, 1, 2, 5, 20])):
            key, stamp = self.random.choice(list(self.ledger)), f"{self.commits}.{step}"
            if key not in present:
                kind, statement = "INSERT", "INSERT INTO account VALUES (%(key)s, %(stamp)s)"
                present.add(key)
            elif self.random.random() < 0.1:
                kind, statement, stamp = "PURGE", "DELETE FROM account WHERE id = %(key)s", None
                present.remove(key)
            else:
                kind, statement = "UPDATE", "UPDATE account SET stamp = %(stamp)s WHERE id = %(key)s"
            session.execute(statement, {"key": key, "stamp": stamp})
            changes.append((key, (kind, stamp)))
        if self.random.random() < 0.1:
            session.rollback()
            return
        session.execute("UPDATE progress SET commits = commits + 1 WHERE writer = %s", [self.number])
        self.in_doubt = (changes, present)
        session.commit()
        self.record()


class Faults:
    """A broker stays down or frozen through the faults that follow, until the next fault of a broker."""

    def __init__(self, db, kafka, seed):
        self.db = db
        self.kafka = kafka
        self.random = random.Random(seed)

    def sequence(self):
        kinds = [self.terminate_worker] * 3 + [self.kill_worker, self.kill_server] * 2
        kinds += [self.restart_server, self.kill_broker, self.freeze_broker]
        return self.random.sample(kinds, len(kinds))

    def worker(self):
        pids = wait_until(lambda: len(found := self.db.column(f"{WORKERS} ORDER BY backend_type")) > 1 and found)
        return pids[int(self.random.random() * len(pids))]

    def terminate_worker(self):
        self.db.execute("SELECT pg_terminate_backend(%s, 60000)", [self.worker()])

    def kill_worker(self):
        self.db.cluster.kill_process(self.worker())

    def kill_server(self):
        self.db.cluster.kill()
        self.db.cluster.start()

    def restart_server(self):
        self.db.cluster.restart()

    def kill_broker(self):
        self.heal()
        self.random.choice(self.kafka.brokers).kill()

    def freeze_broker(self):
        self.heal()
        self.random.choice(self.kafka.brokers).freeze()

    def heal(self):
        for broker in self.kafka.brokers:
            broker.thaw()
        self.kafka.start()


def create_publishers(db, kafka):
    db.script(f"""
        CREATE TABLE account (id int PRIMARY KEY, stamp text);
        CREATE TABLE progress AS SELECT generate_series(0, {WRITERS - 1}) AS writer, 0 AS commits;
        SELECT mdm_events.create_handler('h', max_wait => '20 ms', batch_size => 500);
        SELECT mdm_events.watch('h', 'account');
        SELECT mdm_events.create_publisher('events', handler => 'h')""")
    quick = {"request.timeout.ms": 3000, "socket.timeout.ms": 4000, "reconnect.backoff.max.ms": 500}
    return {
        "at_least_once": create_kafka_publisher(db, kafka, "at_least_once", quick),
        "exactly_once": create_kafka_publisher(db, kafka, "exactly_once", quick, {"exactly_once": True}),
        "documents": create_kafka_publisher(db, kafka, "documents", quick, arguments=", root => 'account'"),
    }


def history(events):
    by_key = collections.defaultdict(list)
    for event in events:
        by_key[event["key"]["id"]].append((event["event_type"], event["new"] and event["new"]["stamp"]))
    return by_key


def without_repeats(events):
    first = {}
    for event in events:
        assert first.setdefault(event["id"], event) == event
    return first.values()


def whereabouts(db, kafka, topic, received):
    """Tells whether missing events were never written, were aborted, or were passed over by the first reader."""
    missing = set(db.column("SELECT value ->> 'id' FROM events")) - {event["id"] for event in received}
    lines = [f"{len(missing)} events are missing"]
    for isolation in ("read_committed", "read_uncommitted"):
        places = [(each.partition, each.offset) for each in kafka.read(topic, isolation) if each.json["id"] in missing]
        lines.append(f"{isolation} now has them at {sorted(places)}")
    for broker in kafka.brokers:
        lines += [line for line in broker.log().splitlines() if topic in line or "Transaction" in line][-60:]
    return "\n".join(lines)


def assert_documents_converged(documents, ledger):
    last = {}
    for document in documents:
        key = document["key"]["id"]
        assert key not in last or document["version"] > last[key]["version"] or document == last[key]
        last[key] = document
    stamps = {key: document["document"] and document["document"]["stamp"] for key, document in last.items()}
    assert stamps == {key: changes[-1][1] for key, changes in ledger.items()}


@pytest.fixture(scope="module")
def brokers(real_kafka_needed):
    """Shared by the seeds, since they take long to start."""
    with KafkaCluster(3) as kafka:
        yield kafka


def wait_for_deliveries(db):
    """Every publisher gets through, even with one broker away."""
    published = "SELECT published FROM mdm_events.status"
    before = db.column(published)
    wait_until(lambda: all(map(operator.gt, db.column(published), before)), "deliveries", timeout=300, interval=0.1)


@pytest.mark.soak(seeds=1)
@pytest.mark.timeout(1800)
def test_nothing_is_lost_reordered_or_doubled(make_cluster, brokers, seed):
    """Ten faults for each seed."""
    kafka = brokers
    db = make_cluster().create_database()
    faults = Faults(db, kafka, seed)
    faults.heal()
    topics = create_publishers(db, kafka)
    writers = [Writer(db, number, seed) for number in range(WRITERS)]

    def let_writers_commit():
        goal = sum(writer.commits for writer in writers) + faults.random.randint(1, COMMITS_BETWEEN_FAULTS)
        wait_until(lambda: sum(w.commits for w in writers) >= goal or any(w.error for w in writers), "more commits")

    for writer in writers:
        writer.start()
    try:
        for number, fault in enumerate(faults.sequence()):
            # Some faults meet deliveries in flight, and the others meet the recovery from the last one.
            if number == 0 or faults.random.random() < 0.4:
                wait_for_deliveries(db)
            let_writers_commit()
            print(time.strftime("%X"), fault.__name__, db.rows("SELECT publisher, published FROM mdm_events.status"))
            fault()
        let_writers_commit()
    finally:
        for writer in writers:
            writer.done.set()
    for writer in writers:
        writer.join()
        assert writer.error is None
    faults.heal()
    db.flush(timeout=300)

    ledger = {key: changes for writer in writers for key, changes in writer.ledger.items() if changes}
    values = {name: [message.json for message in kafka.read(topic)] for name, topic in topics.items()}
    print(f"{sum(map(len, ledger.values()))} changes;", {n: len(v) for n, v in values.items()})
    assert db.rows("SELECT error FROM mdm_events.dead_letters") == []
    assert history(db.column("SELECT value FROM events ORDER BY seq")) == ledger
    assert history(values["exactly_once"]) == ledger, whereabouts(
        db, kafka, topics["exactly_once"], values["exactly_once"]
    )
    assert history(without_repeats(values["at_least_once"])) == ledger
    assert_documents_converged(values["documents"], ledger)


def test_a_dead_workers_requests_do_not_land_after_its_successors(make_cluster, brokers):
    """While a follower lags, the leader keeps a connection's later requests unread behind the first."""
    kafka = brokers
    db = make_cluster().create_database()
    faults = Faults(db, kafka, 0)
    faults.heal()
    db.script("""
        CREATE TABLE account (id int PRIMARY KEY, stamp int);
        SELECT mdm_events.create_handler('h', streaming => false)""")
    topic = create_kafka_publisher(db, kafka, "documents", arguments=", root => 'account'")
    db.execute("INSERT INTO account VALUES (1, 0)")
    db.flush()
    [first] = kafka.read(topic)
    with contextlib.closing(kafka.consumer()) as consumer:
        leader = consumer.list_topics(topic, 60).topics[topic].partitions[first.partition].leader

    next(broker for broker in kafka.brokers if broker.number != leader).freeze()
    for stamp in range(1, 21):
        db.execute("UPDATE account SET stamp = %s", [stamp])
        db.wait_for("SELECT pending_events = %s OR published > 1 FROM mdm_events.status", [stamp])
    faults.kill_server()
    db.flush(timeout=300)
    faults.heal()

    assert_documents_converged([message.json for message in kafka.read(topic)], {1: [("UPDATE", 20)]})
