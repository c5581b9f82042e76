"""What every private server needs from the machine: a directory, a port, a process and a way to wait."""

import atexit
import contextlib
import functools
import json
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Command = Sequence[str | Path]

ROOT = Path(__file__).resolve().parents[2]

_port_claims: list[socket.socket] = []
# The kernel sends a parent-death signal when the starting thread ends, so one lasting thread starts every server.
_starter = ThreadPoolExecutor(max_workers=1)


def wait_until(condition: Callable[[], T | None], what: str = "", timeout: float = 60, interval: float = 0.02) -> T:
    """Polls until the condition gives a true value, and returns that value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or 'a condition'}; its last value was {result!r}")
        time.sleep(interval)
    return result


def free_port() -> int:
    """A loopback port that stays ours while its server is down.

    It lies below the range that the kernel gives to clients, and an abstract socket claims it against other runs.
    """
    for port in random.SystemRandom().sample(range(20000, 32000), 200):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0mdm_events-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port
    raise RuntimeError("found no free port")


@functools.cache
def scratch() -> Path:
    """This process's temporary directory. It is outside the checkout, which the server's user may be unable to read."""
    path = Path(tempfile.mkdtemp(prefix="mdm-"))
    path.chmod(0o755)
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def server_user() -> pwd.struct_passwd:
    """PostgreSQL refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())


def give_to_server_user(path: Path) -> Path:
    if os.geteuid() == 0:
        user = server_user()
        for entry in [path, *path.rglob("*")]:
            os.lchown(entry, user.pw_uid, user.pw_gid)
    return path


def as_server_user(command: Command) -> Command:
    if os.geteuid() != 0:
        return command
    user = server_user()
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups", *command]


def run(command: Command, env: Mapping[str, str] | None = None, stdin: str = "", cwd: Path | None = None) -> str:
    """Returns a command's output; if it fails, the error holds all that it printed."""
    done = subprocess.run(command, env=env, input=stdin, cwd=cwd, text=True, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def spawn(
    command: Command, log: Path, env: Mapping[str, str] | None = None, unprivileged: bool = False, on_exit: str = "KILL"
) -> subprocess.Popen[bytes]:
    """Starts a server that gets the signal on_exit should this process die without stopping it."""
    command = ["setpriv", f"--pdeathsig={on_exit}", *command]
    if unprivileged:
        command = as_server_user(command)

    def start() -> subprocess.Popen[bytes]:
        with log.open("ab") as out:
            return subprocess.Popen(
                command, env=env, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=out, stderr=out, process_group=0
            )

    return _starter.submit(start).result()


@contextlib.contextmanager
def serving(command: Command, log: Path, env: Mapping[str, str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server for the length of a block. An error in the block gets the end of its log."""
    process = spawn(command, log, env)
    try:
        yield process
    except BaseException as error:
        error.add_note(f"{log.name}:\n{log.read_text()[-4000:]}")
        raise
    finally:
        process.kill()
        process.wait()


def request_json(method: str, url: str, body: object = None) -> Any:
    """Calls a private server's REST API; if it refuses, the error holds its answer."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{method} {url} gave {error.code}: {error.read().decode()}") from None


def unwind_on_termination() -> None:
    """Makes SIGTERM and SIGHUP leave through `with` blocks, which stop the servers and remove their files."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
