"""What the workloads of one benchmark share: the broker, Debezium's JVM, and the way that runs take turns."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence

from bench import ours, peers
from bench.backlog import Backlog
from bench.data import Mix
from bench.meter import Sample
from bench.report import Series, number
from harness import Database, Kafka, release
from harness.debezium import Debezium
from harness.installation import Installation
from harness.system import scratch

Run = Callable[[], Sample]


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Session:
    def __init__(self, kafka: Kafka, stack: contextlib.ExitStack, warm_up: int) -> None:
        self.kafka = kafka
        self.scale = 1.0
        self.repeats = 3
        self._stack = stack
        self._warm_up = warm_up

    def size(self, full: int) -> int:
        """Scaled, in whole thousands."""
        return max(1, round(full * self.scale / 1000)) * 1000

    def seconds(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def backlog(self, mix: Mix, plugins: Sequence[str] = ()) -> Backlog:
        def prepare(database: Database) -> None:
            mix.create(database)
            ours.add_publisher(database, self.kafka)

        return Backlog(mix.changes, prepare, mix.write, plugins)

    @functools.cached_property
    def debezium(self) -> Debezium:
        """Started at its first use, and warmed up, with the broker, by a run that does not count."""
        progress("  warming up Debezium")
        debezium = self._stack.enter_context(Debezium(self.kafka, jvm=peers.DEBEZIUM_JVM))
        with self.backlog(Mix(self._warm_up), ["pgoutput"]) as backlog:
            peers.debezium_to_kafka(backlog, self.kafka, debezium)
        return debezium

    @functools.cached_property
    def first_release(self) -> Installation:
        progress("  building release 1.0")
        built = release.build("1.0", "-O2")
        if not built:
            raise RuntimeError("release 1.0 is built from git's history, and there is none here")
        return Installation(scratch() / "release-1.0", built)

    def take_turns(self, runs: dict[str, Run]) -> list[Series]:
        """Each run once, then each again, so that a slow spell of the machine falls on all alike."""
        series = [Series(label) for label in runs]
        for _ in range(self.repeats):
            for each in series:
                each.samples.append(runs[each.label]())
                progress(f"  {each.label}: {number(each.samples[-1].value)}")
        return series
