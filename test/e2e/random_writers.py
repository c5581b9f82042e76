"""Writers of a random schema, the faults that they run into, and the check that their documents converge."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import errors

from harness import wait_until
from random_schema import random_change
from streams import WORKERS
from trees import current_documents, key_of

WRITERS = 3
# What random statements run into in the ordinary way.
CONFLICTS = (errors.IntegrityError, errors.DeadlockDetected, errors.LockNotAvailable, errors.SerializationFailure)


class Writers:
    """Sessions that commit and roll back random changes, and connect again after a crash."""

    def __init__(self, db, tables, rng):
        self.db, self.tables = db, tables
        self.transactions = 0
        self.stopping = threading.Event()
        self.pool = ThreadPoolExecutor(WRITERS)
        self.running = [self.pool.submit(self.write, random.Random(rng.random())) for _ in range(WRITERS)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.pool.shutdown()
        for writer in self.running:
            writer.result()

    def write(self, rng):
        while not self.stopping.is_set():
            try:
                self.write_in_one_session(rng)
            except psycopg.OperationalError as error:
                if error.sqlstate and not error.sqlstate.startswith("57P"):
                    raise
                self.stopping.wait(0.02)

    def write_in_one_session(self, rng):
        cluster = self.db.cluster
        address = {"host": cluster.host, "port": cluster.port, "dbname": self.db.name, "user": "postgres"}
        with psycopg.connect(**address, options="-c lock_timeout=100ms") as session:
            while not self.stopping.is_set():
                with contextlib.suppress(*CONFLICTS), session.transaction(force_rollback=rng.random() < 0.1):
                    for _ in range(rng.randint(1, 3)):
                        with session.transaction(force_rollback=rng.random() < 0.1):
                            session.execute(random_change(rng, self.tables).encode())
                self.transactions += 1

    def let_run(self, transactions):
        goal = self.transactions + transactions
        wait_until(lambda: self.transactions >= goal or any(each.done() for each in self.running), interval=0.005)


def end_a_worker(db, rng):
    db.execute("SELECT pg_terminate_backend(%s, 60000)", [rng.choice(wait_until(lambda: db.column(WORKERS)))])


def kill_a_worker(db, rng):
    db.cluster.kill_process(rng.choice(wait_until(lambda: db.column(WORKERS))))


def kill_the_server(db, _):
    db.cluster.kill()
    db.cluster.start()


def assert_converged(db, tree, messages):
    held, expected = current_documents(messages), tree.expected(db)
    for key in held.keys() | expected.keys():
        if held.get(key) != expected.get(key):
            sent = [message for message in messages if key_of(message["key"]) == key]
            pytest.fail(f"{key} should be {expected.get(key)}\nin {tree}\nbut its last message is {sent[-1:]}")
