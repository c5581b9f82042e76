"""A private PostgreSQL cluster. Its socket, in a directory of its own, is trusted; loopback TCP needs a password."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import psutil
import psycopg
from psycopg import sql

from harness import installation as installed
from harness.database import Connection, Database
from harness.system import Command, free_port, give_to_server_user, run, scratch, spawn, wait_until

Settings = Mapping[str, object]

_SHUTDOWN_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_FAULT = re.compile(
    r"terminated by signal|PANIC:|TRAP:|Sanitizer|runtime error:|terminate called|stack smashing"
    r"|WARNING: .*(reference leak|was not closed|still active|file leak|non-empty SPI stack|don't own a lock)"
)


def _default_settings() -> dict[str, object]:
    settings: dict[str, object] = {
        "wal_level": "logical",
        "shared_preload_libraries": "mdm_events",
        "listen_addresses": "127.0.0.1",
        # What a killed server has written stays in the kernel's cache, so crash tests hold without fsync.
        "fsync": "off",
        "timezone": "UTC",
        "log_line_prefix": "%m [%p] %b: ",
    }
    if installed.restricts_output_plugins():
        settings["output_plugin_libraries"] = "pgoutput, test_decoding, mdm_events"
    return settings


class Cluster:
    """Settings are laid over the defaults above; None leaves one at PostgreSQL's own default."""

    def __init__(
        self,
        settings: Settings | None = None,
        installation: installed.Installation | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.installation = installation or installed.shared_installation()
        self.directory = give_to_server_user(Path(tempfile.mkdtemp(prefix="pg-", dir=scratch())))
        self.data = self.directory / "data"
        self.log_file = self.directory / "server.log"
        self.secret_directory = self.make_directory("secrets")
        self.host = str(self.directory)
        self.port = free_port()
        self.admin = Database(self, "postgres")
        self._settings = _default_settings() | {
            "mdm_events.secret_directory": self.secret_directory,
            **(settings or {}),
        }
        self._environment = dict(environment or {})
        self._postmaster: subprocess.Popen[bytes] | None = None
        self._connections: list[Connection] = []
        self._killed: set[int] = set()
        self._log_start = 0
        self._numbers = itertools.count(1)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.destroy()

    # Starting and stopping

    @property
    def running(self) -> bool:
        return self._postmaster is not None and self._postmaster.poll() is None

    @property
    def pid(self) -> int:
        assert self._postmaster is not None
        return self._postmaster.pid

    def start(self) -> Self:
        assert not self.running
        if not self.data.exists():
            give_to_server_user(shutil.copytree(self._empty_data_directory(), self.data))
        self._write_settings()
        command: Command = [self._server_program(), "-D", self.data]
        environment = installed.server_environment() | self._environment
        self._postmaster = spawn(command, self.log_file, environment, True, on_exit="QUIT")
        self.wait_until_ready()
        return self

    def _empty_data_directory(self) -> Path:
        return installed.empty_data_directory()

    def _server_program(self) -> Path:
        return self.installation.bin / "postgres"

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            if not self.running:
                raise RuntimeError(f"the server has exited:\n{self.log()[-4000:]}")
            try:
                self.connect().close()
            except psycopg.OperationalError:
                return False
            return True

        wait_until(ready, "the server to accept connections", timeout=120)

    def stop(self, mode: str = "fast", timeout: float = 60) -> None:
        if self._postmaster and self.running:
            self._postmaster.send_signal(_SHUTDOWN_SIGNALS[mode])
            self._postmaster.wait(timeout)
        self.disconnect()

    def restart(self, settings: Settings | None = None, mode: str = "fast") -> None:
        self.stop(mode)
        self._settings.update(settings or {})
        self.start()

    def configure(self, settings: Settings) -> None:
        """Changes settings and asks the server to reload them."""
        self._settings.update(settings)
        self._write_settings()
        self.admin.execute("SELECT pg_reload_conf()")

    def kill(self) -> None:
        """kill -9 of the postmaster and all its children; start() recovers."""
        if self._postmaster and self.running:
            self._postmaster.send_signal(signal.SIGSTOP)
            postmaster = psutil.Process(self.pid)
            halted = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
            wait_until(lambda: postmaster.status() in halted, "the postmaster to fork no more")
            children = postmaster.children()
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            self._postmaster.kill()
            self._postmaster.wait()
            wait_until(lambda: not any(map(_alive, children)), "the server's processes to end")
        self.disconnect()

    def kill_process(self, pid: int) -> None:
        """kill -9 of one of this server's processes. Returns when the postmaster has brought the server back."""
        process = psutil.Process(pid)
        assert process.ppid() == self.pid, f"process {pid} is not this server's"
        position = self.log_position()
        self._killed.add(pid)
        process.kill()
        self.wait_for_log("all server processes terminated; reinitializing", position)
        self.disconnect()
        self.wait_until_ready()

    def start_afresh(self) -> None:
        self.kill()
        shutil.rmtree(self.data)
        self.start()

    def destroy(self) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory, ignore_errors=True)

    def _write_settings(self) -> None:
        settings = self._settings | {"port": self.port, "unix_socket_directories": self.host}
        quoted = {name: str(value).replace("'", "''") for name, value in settings.items() if value is not None}
        # In one step, since a process may still be reading the file for an earlier reload.
        draft = self.data / "postgresql.conf.new"
        draft.write_text("".join(f"{name} = '{text}'\n" for name, text in quoted.items()))
        give_to_server_user(draft).rename(self.data / "postgresql.conf")

    # Standbys

    def standby(self, settings: Settings | None = None, name: str = "standby", slot: str | None = None) -> Cluster:
        """A streaming standby, not yet started. The name is its application_name; the slot is made if given."""
        standby = Cluster(self._settings | dict(settings or {}), self.installation)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        options += ["--create-slot", f"--slot={slot}"] if slot else []
        source = f"--dbname=dbname=postgres application_name={name}"
        run([installed.program("pg_basebackup"), *options, source, "-D", standby.data], env=self.environment)
        give_to_server_user(standby.data)
        return standby

    def follow(self, primary: Cluster, settings: Settings | None = None) -> None:
        """Starts again as a standby of a server that has all of this one's WAL."""
        self.stop()
        (self.data / "standby.signal").touch()
        # pg_basebackup names a primary there, and pg_rewind copies the file. It would override ours.
        (self.data / "postgresql.auto.conf").write_text("")
        source = f"host={primary.host} port={primary.port} user=postgres dbname=postgres"
        self.restart({"primary_conninfo": source, **(settings or {})})

    def wait_for_replay(self, primary: Cluster) -> None:
        position = primary.admin.value("SELECT pg_current_wal_flush_lsn()::text")
        self.admin.wait_for("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [position])

    def promote(self) -> None:
        assert self.admin.value("SELECT pg_promote()")

    # Databases and sessions

    @property
    def environment(self) -> dict[str, str]:
        """Points a libpq program at this cluster."""
        address = {"PGHOST": self.host, "PGPORT": str(self.port), "PGUSER": "postgres", "PGCLIENTENCODING": "UTF8"}
        return installed.clean_environment() | address

    @functools.cached_property
    def password(self) -> str:
        """For a client that must reach the user postgres over TCP, at 127.0.0.1."""
        password = secrets.token_hex(16)
        self.admin.execute(f"ALTER ROLE postgres PASSWORD '{password}'")
        return password

    def connect(self, database: str = "postgres", user: str = "postgres", autocommit: bool = True) -> Connection:
        connection = psycopg.connect(
            host=self.host,
            port=self.port,
            dbname=database,
            user=user,
            client_encoding="UTF8",
            autocommit=autocommit,
            prepare_threshold=None,
        )
        self._connections.append(connection)
        return connection

    def disconnect(self) -> None:
        """Closes the sessions that no other thread is using."""
        connections, self._connections = self._connections, []
        for connection in connections:
            if connection.lock.acquire(blocking=False):
                connection.close()
                connection.lock.release()

    def create_database(self, name: str | None = None, encoding: str = "UTF8", extension: bool = True) -> Database:
        database = Database(self, name or f"test_{next(self._numbers)}")
        create = sql.SQL("CREATE DATABASE {} TEMPLATE template0 ENCODING {}")
        self.admin.session.execute(create.format(sql.Identifier(database.name), encoding))
        if extension:
            database.execute("CREATE EXTENSION mdm_events")
        return database

    def reset(self) -> None:
        """Drops the databases, roles and secret files that have been made."""
        self.disconnect()
        admin = self.admin
        # A client that has gone lets go of its slot a moment later, and FORCE does not wait for that.
        admin.wait_for("""SELECT count(*) = 0 FROM pg_replication_slots
                          WHERE active AND slot_type = 'logical' AND slot_name !~ '^mdm_events_'""")
        others = "SELECT quote_ident(datname) FROM pg_database WHERE datname !~ '^(postgres|template[01])$'"
        for database in admin.column(others):
            admin.execute(f"DROP DATABASE {database} WITH (FORCE)")
        for role in admin.column("SELECT oid::regrole::text FROM pg_roles WHERE rolname !~ '^(pg_|postgres$)'"):
            admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
        for secret in self.secret_directory.iterdir():
            secret.unlink()

    # Files

    def make_directory(self, name: str) -> Path:
        """A directory that the server may write to."""
        path = self.directory / name
        path.mkdir(mode=0o700, exist_ok=True)
        return give_to_server_user(path)

    def write_secret(self, name: str, content: str | bytes) -> None:
        """Makes or replaces, in one step, a file in mdm_events.secret_directory."""
        draft = self.directory / "secret"
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.chmod(0o600)
        give_to_server_user(draft).rename(self.secret_directory / name)

    # The log

    def log_position(self) -> int:
        return self.log_file.stat().st_size if self.log_file.exists() else 0

    def forget_log(self) -> None:
        """Hides what has been logged so far, so that one test cannot find another's lines."""
        self._log_start = self.log_position()

    def log(self, since: int = 0) -> str:
        if not self.log_file.exists():
            return ""
        with self.log_file.open("rb") as file:
            file.seek(max(since, self._log_start))
            return file.read().decode(errors="replace")

    def wait_for_log(self, pattern: str, since: int = 0, timeout: float = 60) -> re.Match[str]:
        return wait_until(lambda: re.search(pattern, self.log(since)), f"{pattern!r} in the server's log", timeout)

    def faults(self, since: int = 0) -> list[str]:
        """Log lines that show a crash, a sanitizer's report or a leaked resource, less what kill_process() caused."""
        intended = [f"(PID {pid}) was terminated by signal 9" for pid in self._killed]
        lines = self.log(since).splitlines()
        return [line for line in lines if _FAULT.search(line) and not any(text in line for text in intended)]


def _alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has ended shows as a zombie while its other threads still hold shared memory.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
