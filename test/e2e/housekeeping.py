"""What a DBA and a migration tool do to a busy database, for test_housekeeping.py.

A chore is one piece of work, on the application's tables or the extension's. It is done in some circumstance, such as
beside a long query. Without the extension none would fail, or make a writer fail, so any error is the extension's.
"""

import concurrent.futures
import contextlib
import itertools
import random
import re
import threading

from harness.installation import program
from harness.system import run
from streams import set_enabled

TABLES = """
    SELECT oid::regclass::text FROM pg_class c
    WHERE relnamespace = %s::regnamespace AND relkind = 'r' AND relname !~ '^(events|documents)_'
      AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
    ORDER BY relname"""
OPEN_SEGMENT = "SELECT 'mdm_events.chunk_' || number FROM mdm_events.segment ORDER BY first_lsn DESC LIMIT 1"
# pg_repack polls, where PostgreSQL waits for a lock.
AWAITED = """
    SELECT FROM pg_stat_activity
    WHERE wait_event = 'virtualxid' AND %s = ANY (pg_blocking_pids(pid))
       OR query ~ '^SELECT pid FROM pg_locks.*virtualxid'"""
PARTITION_SIZE = 1000


def follow_advice(db, pattern):
    """Runs, as given, the call in each fix that diagnose() has for such a problem. Returns how many there were."""
    fixes = db.column("SELECT fix FROM mdm_events.diagnose() WHERE severity <> 'notice' AND fix ~ %s", [pattern])
    for call in {re.search(r"SELECT mdm_events\..*?\);", fix)[0] for fix in fixes}:
        db.execute(call)
    return len(fixes)


class Housekeeper:
    def __init__(self, db, application, seed):
        self.db = db
        self.application = application
        self.random = random.Random(seed)
        self.numbers = itertools.count(1)
        self.partitions = []
        self.options = "-c statement_timeout=30s"

    def work(self, count):
        chores = [self.reindex_concurrently] * 2 + [self.vacuum_full, self.cluster, self.reindex, self.add_index]
        chores += [self.move, self.lock, self.dump, self.attach_partition, self.detach_partition, self.reattach]
        chores += [self.swap, self.swap_and_tell_later, self.migrate_two_tables, self.drop_child]
        if self.db.offers_extension("pg_repack"):
            self.db.require_extension("pg_repack")
            chores += [self.repack] * 2
        circumstances = [self.long_query] * 3 + [self.replica_mode, self.publication, self.workers_off]
        for chore in self.random.sample(chores, count):
            circumstance = self.random.choice(circumstances)
            print(chore.__name__, "with", circumstance.__name__)
            with self.application.publishers_behind(), circumstance(chore):
                chore()

    def session(self, autocommit=True):
        session = self.db.connect()
        for name, value in re.findall(r"-c (\w+)=(\w+)", self.options):
            session.execute("SELECT set_config(%s, %s, false)", [name, value])
        session.autocommit = autocommit
        return session

    def execute(self, *statements):
        """Each is a transaction of its own."""
        with self.session() as session:
            for statement in statements:
                print("   ", " ".join(statement.split()))
                session.execute(statement)

    def run(self, name, *arguments):
        print("   ", name, *arguments)
        run([program(name), *arguments], env=self.db.environment | {"PGOPTIONS": self.options})

    def some_tables(self):
        """The one that capture is writing, another busy one of ours, any of ours, and one of the application's."""
        busy = [f"mdm_events.{name}" for name in ("stream", "cursor", "segment", "watched", "publisher")]
        ours, theirs = (self.db.column(TABLES, [schema]) for schema in ("mdm_events", "public"))
        return [self.db.value(OPEN_SEGMENT), *(self.random.choice(tables) for tables in (busy, ours, theirs))]

    def movable_tables(self):
        """The configuration is neither repacked nor moved to another tablespace."""
        segment, *_, theirs = self.some_tables()
        return [segment, f"mdm_events.{self.random.choice(['stream', 'cursor', 'segment', 'signal'])}", theirs]

    # Circumstances

    @contextlib.contextmanager
    def long_query(self, chore):
        """Concurrent index builds and pg_repack wait for it halfway, while the writers go on."""

        def end_query():
            with session, self.db.connect() as observer:
                while not chore_done.wait(0.02):
                    if observer.execute(AWAITED, [session.info.backend_pid]).rowcount:
                        self.application.wait_for_commits(5)
                        break

        chore_done = threading.Event()
        session = self.db.connect()
        session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            ending = pool.submit(end_query)
            try:
                yield
            finally:
                chore_done.set()
            ending.result()

    @contextlib.contextmanager
    def replica_mode(self, chore):
        before = self.options
        self.options += " -c session_replication_role=replica"
        self.application.replica_mode = True
        yield
        self.application.replica_mode = False
        self.options = before

    @contextlib.contextmanager
    def publication(self, chore):
        kinds = ["TABLE customer, entry", "TABLE customer (id) WITH (publish = 'insert')", "TABLES IN SCHEMA public"]
        # pg_repack cannot update its own copy of a table under this one, with or without the extension.
        kinds += ["ALL TABLES"] * 2 if chore != self.repack else []
        self.execute(f"CREATE PUBLICATION upstream FOR {self.random.choice(kinds)}")
        yield
        self.application.wait_for_commits(1)
        # With or without the extension, an UPDATE that runs just then can fail to find the publication.
        self.execute("BEGIN; LOCK customer, entry IN SHARE MODE; DROP PUBLICATION upstream; COMMIT")

    @contextlib.contextmanager
    def workers_off(self, chore):
        """Capture then decodes changes from before the chore, with the catalog and the files from after it."""
        set_enabled(self.db, False)
        self.application.wait_for_commits(2)
        yield
        set_enabled(self.db, True)

    # Maintenance

    def vacuum_full(self):
        self.execute(f"VACUUM (FULL, ANALYZE) {', '.join(self.some_tables())}")

    def cluster(self):
        key = """SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid
                 WHERE indrelid = %s::regclass AND indisprimary"""
        self.execute(*(f"CLUSTER {table} USING {self.db.value(key, [table])}" for table in self.some_tables()))

    def reindex(self):
        self.execute(*(f"REINDEX TABLE {table}" for table in self.some_tables()))

    def reindex_concurrently(self):
        self.execute(*(f"REINDEX TABLE CONCURRENTLY {table}" for table in self.some_tables()))

    def add_index(self):
        column = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum = 1"
        for table in self.some_tables():
            name = self.db.value(column, [table])
            self.execute(f"CREATE INDEX CONCURRENTLY ON {table} (({name} IS NULL))")

    def repack(self):
        self.run("pg_repack", *(f"--table={table}" for table in self.movable_tables()))

    def move(self):
        name = f"space_{next(self.numbers)}"
        self.execute("SET allow_in_place_tablespaces = on", f"CREATE TABLESPACE {name} LOCATION ''")
        self.execute(*(f"ALTER TABLE {table} SET TABLESPACE {name}" for table in self.movable_tables()))

    def lock(self):
        for table in self.some_tables()[:-1]:
            with self.session(autocommit=False) as session:
                session.execute(f"LOCK {table} IN EXCLUSIVE MODE")
                self.application.wait_for_commits(2)

    def dump(self):
        target = self.db.cluster.directory / f"dump_{next(self.numbers)}"
        self.run("pg_dump", "--no-sync", f"--file={target}", *self.random.choice([[], ["-Fc"], ["-Fd", "--jobs=2"]]))

    # Partitions

    def attach(self, number):
        bounds = f"FROM ({number * PARTITION_SIZE}) TO ({(number + 1) * PARTITION_SIZE})"
        self.execute(f"ALTER TABLE entry ATTACH PARTITION entry_{number} FOR VALUES {bounds}")

    def detach(self, number):
        self.execute(f"ALTER TABLE entry DETACH PARTITION entry_{number} {self.random.choice(['', 'CONCURRENTLY'])}")

    def attach_partition(self):
        """Its rows come with no events."""
        number = next(self.numbers)
        self.execute(f"CREATE TABLE entry_{number} (LIKE entry INCLUDING ALL)")
        for key in range(number * PARTITION_SIZE, number * PARTITION_SIZE + 3):
            owner = self.application.any_customer(self.random)
            self.db.execute(f"INSERT INTO entry_{number} (id, customer_id, stamp) VALUES ({key}, {owner}, 'loaded')")
            self.application.record("entry", key, "INSERT", "loaded", seen=False)
        self.attach(number)
        self.partitions.append(number)

    def some_partition(self):
        if not self.partitions:
            self.attach_partition()
        return self.random.choice(self.partitions)

    def detach_partition(self):
        """It is emptied first, as the manual says, since no backfill can tell of rows that have gone."""
        number = self.some_partition()
        for key in self.db.column(f"SELECT id FROM entry_{number}"):
            self.application.record("entry", key, "PURGE", None)
        self.execute(f"TRUNCATE entry_{number}")
        self.detach(number)
        self.execute(f"DROP TABLE entry_{number}")
        self.partitions.remove(number)

    def reattach(self):
        number = self.some_partition()
        self.detach(number)
        self.application.wait_for_commits(2)
        self.attach(number)

    # Migrations

    def swap(self, tell=True):
        """Builds a table beside the root, and gives it the root's name."""
        old = f"customer_{next(self.numbers)}"
        self.execute(f"""
            LOCK customer;
            CREATE TABLE customer_new (LIKE customer INCLUDING ALL);
            INSERT INTO customer_new SELECT * FROM customer;
            ALTER TABLE customer RENAME TO {old};
            ALTER TABLE customer_new RENAME TO customer;
            {f"SELECT mdm_events.replace_source('{old}', 'customer')" if tell else ""}""")
        if tell:
            self.execute(f"DROP TABLE {old}")

    def swap_and_tell_later(self):
        with self.application.unseen():
            self.swap(tell=False)
            self.application.wait_for_commits(2)
            assert follow_advice(self.db, "replace_source"), "diagnose() does not name the swap"

    def migration_of(self, table):
        added = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attname ~ '^added' ORDER BY attnum"
        name = f"added_{next(self.numbers)}"
        steps = [f"ADD {name} int DEFAULT 7"]
        for column in self.db.column(added, [table]):
            steps += [f"RENAME {column} TO {name}", f"DROP {column} CASCADE", f"ALTER {column} TYPE bigint"]
        return f"ALTER TABLE {table} {self.random.choice(steps)}"

    def migrate_two_tables(self):
        """The second begins and ends while the first is open."""
        for _ in range(2):
            first, second = self.migration_of("customer"), self.migration_of("entry")
            with self.session(autocommit=False) as session:
                print("   ", first)
                session.execute(first)
                self.execute(second)

    def drop_child(self):
        self.execute("CREATE TABLE remark (id int PRIMARY KEY, customer_id int)")
        for publisher in self.db.column("SELECT name FROM mdm_events.publishers WHERE name ~ '^documents'"):
            self.execute(f"SELECT mdm_events.add_child('{publisher}', 'remark', via => '{{customer_id}}')")
        self.application.wait_for_commits(2)
        self.execute("DROP TABLE remark")
