"""One database of a private cluster, and short ways to query it."""

from __future__ import annotations

import unittest
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psycopg

from harness.installation import program, should_have_extension
from harness.system import run, wait_until

if TYPE_CHECKING:
    from harness.cluster import Cluster

Connection = psycopg.Connection[tuple[Any, ...]]
Parameters = Sequence[Any] | Mapping[str, Any] | None


class Database:
    """Queries share one autocommit session, which is opened again after the server has been stopped."""

    def __init__(self, cluster: Cluster, name: str, user: str = "postgres") -> None:
        self.cluster = cluster
        self.name = name
        self.user = user
        self.notices: list[str] = []
        self._session: Connection | None = None

    def connect(self, autocommit: bool = True, user: str | None = None) -> Connection:
        """A further session, which the cluster closes if the caller does not."""
        return self.cluster.connect(self.name, user or self.user, autocommit)

    def as_user(self, user: str) -> Database:
        return Database(self.cluster, self.name, user)

    @property
    def session(self) -> Connection:
        if self._session is None or self._session.closed:
            self._session = self.connect()
            self._session.add_notice_handler(lambda notice: self.notices.append(notice.message_primary or ""))
        return self._session

    def execute(self, sql: str, parameters: Parameters = None) -> psycopg.Cursor[tuple[Any, ...]]:
        """Several statements in one call are one transaction; script() commits each."""
        return self.session.execute(sql.encode(), parameters)

    def rows(self, sql: str, parameters: Parameters = None) -> list[tuple[Any, ...]]:
        return self.execute(sql, parameters).fetchall()

    def dicts(self, sql: str, parameters: Parameters = None) -> list[dict[str, Any]]:
        cursor = self.execute(sql, parameters)
        names = [column.name for column in cursor.description or []]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def column(self, sql: str, parameters: Parameters = None) -> list[Any]:
        return [row[0] for row in self.rows(sql, parameters)]

    def value(self, sql: str, parameters: Parameters = None) -> Any:
        """The first column of the only row; None if there is no row."""
        values = self.column(sql, parameters)
        if len(values) > 1:
            raise ValueError(f"{len(values)} rows from {sql}")
        return values[0] if values else None

    def wait_for(self, sql: str, parameters: Parameters = None, timeout: float = 60) -> Any:
        """Polls until a query gives a true value."""
        return wait_until(lambda: self.value(sql, parameters), sql, timeout)

    def offers_extension(self, name: str) -> bool:
        """Fails if our scripts should have installed it, so that a broken set-up cannot pass by skipping tests."""
        offered = self.value("SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = %s)", [name])
        if not offered and should_have_extension(name):
            raise AssertionError(
                f"this server lacks {name}: run `scripts/install-packages test`, or use scripts/fetch-conda"
            )
        return bool(offered)

    def require_extension(self, name: str) -> None:
        """Creates another extension in this database, or skips the test if there is no build of it for this server."""
        if not self.offers_extension(name):
            raise unittest.SkipTest(f"this server lacks {name}")
        self.execute(f'CREATE EXTENSION IF NOT EXISTS "{name}" CASCADE')

    def flush(self, timeout: float = 60) -> None:
        self.execute("SELECT mdm_events.flush(timeout => make_interval(secs => %s))", [timeout])

    @property
    def environment(self) -> dict[str, str]:
        """Points a libpq program at this database."""
        return self.cluster.environment | {"PGDATABASE": self.name, "PGUSER": self.user}

    def run(self, name: str, *arguments: str | Path, stdin: str = "") -> str:
        """Runs pg_dump, pgbench or another client program against this database, and returns its output."""
        return run([program(name), *arguments], env=self.environment, stdin=stdin)

    def script(self, sql: str, *options: str) -> str:
        """Runs statements as psql does, each in its own transaction, and stops at the first error."""
        return self.run("psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-", *options, stdin=sql)

    def load(self, file: Path) -> str:
        return self.script(file.read_text())
