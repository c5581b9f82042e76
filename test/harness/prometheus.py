"""Debian's Prometheus and prometheus-sql-exporter, on loopback, with the files of monitoring/."""

import contextlib
import functools
import shutil
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.database import Database
from harness.system import ROOT, Command, free_port, request_json, run, scratch, serving, wait_until

MONITORING = ROOT / "monitoring"


@functools.cache
def debian_programs(package: str) -> Path:
    return Path(run([ROOT / "scripts/fetch-debian", package]).strip()) / "usr/bin"


class Prometheus:
    def __init__(self, address: str) -> None:
        self._address = address

    def api(self, path: str, parameters: Mapping[str, str] | None = None) -> Any:
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters or {})}"
        return request_json("GET", url)["data"]

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """The labels and the present value of each series."""
        series = self.api("query", {"query": expression})["result"]
        return [(each["metric"], float(each["value"][1])) for each in series]

    def has_scraped(self) -> bool:
        try:
            return bool(self.query("mdm_events_capture_state"))
        except (OSError, RuntimeError):
            return False


def _adapt(file: Path, replacements: Mapping[str, str]) -> None:
    text = file.read_text()
    for old, new in replacements.items():
        if old not in text:
            raise ValueError(f"{file.name} no longer has {old}")
        text = text.replace(old, new)
    file.write_text(text)


@contextlib.contextmanager
def monitoring(db: Database) -> Iterator[Prometheus]:
    """The files are used as they are shipped, but for the database's name, the exporter's port and the intervals."""
    directory = Path(tempfile.mkdtemp(prefix="prometheus-", dir=scratch()))
    shutil.copytree(MONITORING, directory, dirs_exist_ok=True)
    exporter_address, address = (f"127.0.0.1:{free_port()}" for _ in range(2))
    _adapt(directory / "sql_exporter.yml", {"/crm?": f"/{db.name}?", "interval: 15s": "interval: 500ms"})
    _adapt(directory / "prometheus.yml", {"127.0.0.1:9237": exporter_address, "interval: 15s": "interval: 1s"})
    exporter: Command = [
        debian_programs("prometheus-sql-exporter") / "prometheus-sql-exporter",
        "-config.file=sql_exporter.yml",
        f"-web.listen-address={exporter_address}",
    ]
    server: Command = [
        debian_programs("prometheus") / "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    socket = {name: db.environment[name] for name in ("PATH", "PGHOST", "PGPORT")}
    with serving(exporter, directory / "exporter.log", socket), serving(server, directory / "prometheus.log"):
        prometheus = Prometheus(address)
        wait_until(prometheus.has_scraped, "Prometheus to scrape the exporter", interval=0.2)
        yield prometheus
