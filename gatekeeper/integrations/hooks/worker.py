"""The resident process that saves each event the cost of importing the engine and compiling the policy."""

import fcntl
import marshal
import os
import pickle
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gatekeeper.integrations.hooks.protocol import (
    ACKNOWLEDGEMENT,
    DEFAULT_TIMEOUT_SECONDS,
    call_with_relative_path,
    is_private_directory,
    receive_all,
)
from gatekeeper.integrations.hooks.service import HookService, HookSettings
from gatekeeper.tracing import otlp

IDLE_SECONDS = 300.0
_POLL_SECONDS = 0.25


def list_code_paths() -> list[str]:
    """Return the paths that an upgrade changes: gatekeeper's modules, and the directories of its dependencies."""
    package = Path(__file__).parents[2]
    return [sysconfig.get_path("purelib"), sysconfig.get_path("platlib"), *map(str, package.rglob("*.py"))]


def read_code_version(paths: list[str]) -> list[int | None]:
    """Return the change time of each of `paths`, which an installer cannot preserve. None marks a missing path."""
    change_times: list[int | None] = []
    for path in paths:
        try:
            change_times.append(os.stat(path).st_ctime_ns)  # noqa: PTH116 (it runs for each event)
        except OSError:
            change_times.append(None)
    return change_times


def start_worker(address: str, settings: HookSettings) -> None:
    """Start a worker with `settings` on the socket `address`, unless one is running.

    The socket listens immediately, so that events queue while the worker loads.
    """
    path = Path(address)
    with suppress(OSError):  # without a worker the hook is only slower
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        if not is_private_directory(str(path.parent)):
            return
        with path.with_suffix(".pid").open("a") as lock, socket.socket(socket.AF_UNIX) as listener:
            # The worker inherits the lock, and so holds it for exactly as long as it lives.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink(missing_ok=True)
            call_with_relative_path(listener.bind, address)
            listener.listen(128)
            code_paths = [*list_code_paths(), *([settings.functions] if settings.functions else [])]
            code = code_paths, read_code_version(code_paths)  # before the worker imports it
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=(lock.fileno(), listener.fileno()),
                start_new_session=True,
            )
            lock.truncate(0)
            lock.write(str(process.pid))
            assert process.stdin
            with process.stdin:  # not as arguments, which other users can read
                pickle.dump((path, path.stat().st_ino, listener.fileno(), settings, code), process.stdin)


def serve_events(
    path: Path,
    inode: int,
    listener: socket.socket,
    service: HookService,
    idle_seconds: float = IDLE_SECONDS,
    is_outdated: Callable[[], bool] = lambda: False,
) -> None:
    """Process events until `idle_seconds` pass unused, `is_outdated()` holds, or a required file is deleted.

    The required files are the socket, the policy and the store. Clients process the events still queued themselves.
    """
    listener.settimeout(_POLL_SECONDS)
    last_used = time.monotonic()
    threads: list[threading.Thread] = []
    with listener:
        while _has_inode(path, inode) and service.has_required_files() and time.monotonic() - last_used < idle_seconds:
            with suppress(TimeoutError):
                connection, _ = listener.accept()
                if is_outdated():
                    connection.close()
                    break
                thread = threading.Thread(target=_handle_connection, args=(connection, service), daemon=True)
                thread.start()
                threads = [*filter(threading.Thread.is_alive, threads), thread]
                last_used = time.monotonic()
    for thread in threads:
        thread.join(DEFAULT_TIMEOUT_SECONDS)


def _has_inode(path: Path, inode: int) -> bool:
    """Return whether `path` exists and still has the inode number `inode`."""
    with suppress(OSError):
        return path.stat().st_ino == inode
    return False


def _handle_connection(connection: socket.socket, service: HookService) -> None:
    """Receive one event on `connection`, acknowledge it, process it and send back the output."""
    with connection, suppress(OSError, EOFError):  # the client has disconnected
        connection.settimeout(DEFAULT_TIMEOUT_SECONDS)
        raw_event, deadline = marshal.loads(receive_all(connection))
        connection.sendall(ACKNOWLEDGEMENT)
        connection.sendall(marshal.dumps(service.process_event(raw_event, deadline)))


def _run_worker() -> None:
    """Read the worker's settings from standard input, serve events until it must stop, and delete its files."""
    path, inode, descriptor, settings, (code_paths, code_version) = pickle.load(sys.stdin.buffer)
    try:
        service = HookService(settings, is_worker=True)
        with otlp.configure_from_environment():
            listener = socket.socket(fileno=descriptor)
            serve_events(
                path, inode, listener, service, is_outdated=lambda: read_code_version(code_paths) != code_version
            )
        service.close()
    finally:
        if _has_inode(path, inode):
            path.unlink()
        path.with_suffix(".pid").unlink(missing_ok=True)


if __name__ == "__main__":
    _run_worker()
