"""The extension's runs. A clock starts before its workers do, and stops when flush() returns."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from bench.backlog import Backlog
from bench.broker import PATIENCE, Decode, Topic, new_topic
from bench.meter import Meter, Sample
from harness import Database, Kafka

# The peers send none.
NO_HEADERS = """SELECT mdm_events.alter_publisher('p', options => '{"headers": false}')"""


def event_row(event: Any) -> Any:
    return event["new"] or event["old"]


def add_publisher(database: Database, kafka: Kafka, arguments: str = "", handler_arguments: str = "") -> None:
    """Handler h and publisher p, to Kafka. Unless the arguments name a root, they carry the events of customer."""
    options = kafka.sink_options({"compression.type": "lz4", "acks": "all"})
    database.execute("SELECT mdm_events.create_sink('broker', 'kafka', %s)", [options])
    database.execute(f"SELECT mdm_events.create_handler('h'{handler_arguments})")
    if "root" not in arguments:
        database.execute("SELECT mdm_events.watch('h', 'customer')")
    database.execute(f"SELECT mdm_events.create_publisher('p', handler => 'h', sink => 'broker'{arguments})")


def add_tree_publisher(database: Database, kafka: Kafka) -> None:
    add_publisher(database, kafka, ", root => 'customer'")
    database.execute("SELECT mdm_events.add_child('p', 'address'), mdm_events.add_child('p', 'contact')")


def aim_at(database: Database, topic: Topic) -> None:
    database.execute("SELECT mdm_events.alter_publisher('p', target => %s)", [topic.name])


def drain(database: Database, items: int) -> Sample:
    with Meter(database.cluster, items) as meter:
        database.cluster.configure({"mdm_events.enabled": "on"})
        database.wait_for("SELECT current_setting('mdm_events.enabled')::boolean")
        database.flush(PATIENCE)
    return meter.sample


def to_store(backlog: Backlog, stored: int | None = None) -> Sample:
    """Capture alone. `stored` is how many events it should keep, if not all."""
    with backlog.copy() as database:
        database.execute("SELECT mdm_events.drop_publisher(publisher) FROM mdm_events.status")
        sample = drain(database, backlog.items)
        count = database.value("SELECT count(*) FROM mdm_events.handlers h, mdm_events.events(h.name)")
        if count != (backlog.items if stored is None else stored):
            raise RuntimeError(f"the store has {count} events of {backlog.items} changes")
        return sample


def to_kafka(
    backlog: Backlog,
    kafka: Kafka,
    row_of: Callable[[Any], Any] | None = event_row,
    before: str | None = None,
    keep: list[bytes] | None = None,
    decode: Decode = json.loads,
) -> Sample:
    """`before` is a statement to run first, and `keep` receives some of the messages."""
    with backlog.copy() as database, new_topic(kafka) as topic:
        aim_at(database, topic)
        if before:
            database.execute(before)
        sample = drain(database, backlog.items)
        if row_of:
            topic.verify(backlog.items, database, row_of, decode)
        else:
            topic.verify_count(backlog.items)
        if keep is not None:
            keep[:] = [message.value or b"" for message in topic.sample(10_000)]
        return sample


@contextlib.contextmanager
def _event_counter() -> Iterator[tuple[str, list[int]]]:
    """A web server that does no more than count the events in each request."""
    counts: list[int] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            counts.append(self.rfile.read(int(self.headers["Content-Length"])).count(b'"event_type"'))
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", counts
        finally:
            server.shutdown()


def to_http(backlog: Backlog) -> Sample:
    with _event_counter() as (url, counts), backlog.copy() as database:
        database.execute("SELECT mdm_events.create_sink('web', 'http', %s)", [json.dumps({"url": url})])
        database.execute("SELECT mdm_events.alter_publisher('p', sink => 'web')")
        sample = drain(database, backlog.items)
        if sum(counts) != backlog.items:
            raise RuntimeError(f"the web server has {sum(counts)} events, not {backlog.items}")
        return sample
