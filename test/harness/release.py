"""Keeps what a release installs and stores, in test/released/VERSION, so that later ones can be tested against it.

Run as a program, it does that for the present version.
"""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.cluster import Cluster
from harness.database import Database
from harness.installation import Installation, build_directory
from harness.system import ROOT, run, scratch

RELEASED = ROOT / "test/released"
# The publishers that a sample leaves paused. An earlier release's has only some of them.
_WAITING = ["events", "links", "documents", "cards", "republished"]

_UNDUMPED_TABLES = """
    SELECT c.oid::regclass::text FROM pg_class c, pg_extension e
    WHERE e.extname = 'mdm_events' AND c.relnamespace = e.extnamespace AND c.relkind = 'r'
      AND c.oid <> ALL (e.extconfig) ORDER BY c.oid"""


def releases() -> list[Path]:
    return sorted(path for path in RELEASED.iterdir() if path.is_dir())


def present_version() -> str:
    [version] = re.findall(r"(?m)^default_version *= *'(.*)'", (ROOT / "mdm_events.control").read_text())
    return str(version)


def build(version: str, optimisation: str = "-O0") -> Path | None:
    """A release's source tree, with its library built. None where git's history is missing, as in a source archive."""
    printed = run([ROOT / "scripts/build-release", version, optimisation]).splitlines()
    return Path(printed[-1]) if printed else None


def deliver(db: Database) -> dict[str, list[Any]]:
    """What the paused publishers send once resumed, less what tells the time at which they did."""
    waiting = db.column("SELECT name FROM mdm_events.publishers WHERE name = ANY (%s) ORDER BY name", [_WAITING])
    for publisher in waiting:
        db.execute(f"TRUNCATE {publisher}; SELECT mdm_events.resume('{publisher}')")
    db.flush()
    timeless = "CASE WHEN value ? 'version' THEN value - 'id' - 'version' ELSE value END"
    return {name: db.column(f"SELECT ({timeless})::text FROM {name} ORDER BY seq") for name in waiting}


def install(version: str, make_cluster: Callable[..., Cluster], settings: dict[str, str] | None = None) -> Database:
    """A database with that release's objects under the present library, on a server and installation of its own."""
    installation = Installation(Path(tempfile.mkdtemp(prefix="release-", dir=scratch())))
    shutil.copy(RELEASED / version / f"mdm_events--{version}.sql", installation.extensions)
    db = make_cluster(settings, installation=installation).create_database(extension=False)
    db.execute(f"CREATE EXTENSION mdm_events VERSION '{version}'")
    return db


def load_stored(db: Database, version: str) -> None:
    """Puts a release's sample into an extension of that version.

    A worker removes the stream if it has found no started handler, unless a session has the configuration lock.
    COPY does not take that lock, but any call that may change the configuration does.
    """
    lock = "SELECT mdm_events.drop_handler('none', if_exists => true);\n"
    db.script(lock + (RELEASED / version / "stored.sql").read_text(), "--single-transaction")


def _stored(db: Database) -> str:
    """A dump, followed by what a dump leaves out. It loads into an extension whose workers are stopped."""
    lines = db.run("pg_dump").splitlines()
    left_out = ("--", "\\restrict", "\\unrestrict", "CREATE SCHEMA mdm_events", "CREATE EXTENSION")
    script = "".join(f"{line}\n" for line in lines if line and not line.startswith(left_out))
    for table in db.column(_UNDUMPED_TABLES):
        if rows := db.script(f"COPY {table} TO STDOUT"):
            script += f"COPY {table} FROM stdin;\n{rows}\\.\n"
    return script


def freeze() -> None:
    directory = RELEASED / present_version()
    install_script = build_directory() / f"mdm_events--{directory.name}.sql"
    if directory.exists():
        sys.exit(f"error: {directory} exists, and a release never changes: raise default_version first")
    with Cluster() as cluster:
        db = cluster.create_database()
        db.load(RELEASED / "sample.sql")
        # The sample is opened on other servers, which must not take it for a copy.
        db.execute("UPDATE mdm_events.stream SET server = NULL")
        stored = _stored(db)
        messages = deliver(db)
    directory.mkdir()
    shutil.copy(install_script, directory)
    shutil.copy(RELEASED / "sample.sql", directory)
    (directory / "stored.sql").write_text(stored)
    (directory / "messages.json").write_text(json.dumps(messages, indent=1, ensure_ascii=False) + "\n")
    with (RELEASED / "commits").open("a") as commits:
        commits.write(f"{directory.name} {run(['git', 'rev-parse', 'HEAD'], cwd=ROOT)}")


if __name__ == "__main__":
    freeze()
