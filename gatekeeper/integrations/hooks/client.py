"""The process that the host starts for each event. It imports little, and turns every failure into a denial."""

# pathlib, json, socket, hashlib and threading each take milliseconds to import.
# ruff: noqa: PTH109, PTH116, PTH118, PTH120
from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import sys
import time
from _blake2 import blake2b

from gatekeeper.integrations.hooks.hosts import HOSTS, Host
from gatekeeper.integrations.hooks.protocol import (
    ACKNOWLEDGEMENT,
    DEFAULT_TIMEOUT_SECONDS,
    HookOutput,
    build_failure_output,
    call_with_relative_path,
    is_private_directory,
    receive_all,
)
from gatekeeper.integrations.state_directory import get_state_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from gatekeeper.integrations.hooks.service import HookSettings

# Allows for the delivery of a reply that is completed at the deadline.
_GRACE_SECONDS = 0.5
# SIGALRM ends the process this long after the deadline, in case native code holds the GIL and no denial is printed.
_ALARM_DELAY_SECONDS = 3
_RELEVANT_VARIABLE_PREFIXES = ("GATEKEEPER_", "OTEL_", "PG", "PYTHONPATH", "HOME", "TMPDIR")


def run_hook(arguments: Sequence[str], read_settings: Callable[[Sequence[str], str], HookSettings]) -> int:
    """Process the event on standard input, print the reply and return the exit status.

    `arguments` start with the host's name. `read_settings` parses them only if no worker accepts the event.
    """
    host, timeout_seconds = HOSTS[arguments[0]], _parse_timeout(arguments)
    deadline = time.time() + timeout_seconds
    if hasattr(_signal, "alarm"):
        _signal.alarm(int(timeout_seconds) + _ALARM_DELAY_SECONDS)
    # A host may allow the call if the reply is not valid JSON, so whatever else is printed goes to standard error.
    reply_descriptor = os.dup(1)
    os.dup2(2, 1)
    chunks: list[bytes] = []
    outputs: list[HookOutput] = []
    completion_lock = _thread.allocate_lock()

    def process_input() -> None:
        """Read and process the event, store its output or a failure output, and release the completion lock."""
        try:
            chunks.extend(iter(lambda: os.read(0, 1 << 20), b""))
            outputs.append(_process_event(host, arguments, read_settings, b"".join(chunks), deadline))
        except BaseException as error:
            outputs.append(build_failure_output(host, b"".join(chunks), str(error) or type(error).__name__))
        finally:
            completion_lock.release()

    completion_lock.acquire()
    _thread.start_new_thread(process_input, ())
    completion_lock.acquire(timeout=timeout_seconds + _GRACE_SECONDS)
    status, text = (
        outputs[0]
        if outputs
        else build_failure_output(host, b"".join(chunks), f"no answer within {timeout_seconds:g} s")
    )
    with open(2 if status else reply_descriptor, "wb", closefd=False) as stream:
        stream.write(f"{text}\n".encode(errors="backslashreplace"))
    if not outputs:
        os._exit(status)  # the thread may hold a lock that interpreter shutdown needs
    return status


def _parse_timeout(arguments: Sequence[str]) -> float:
    """Return the `--timeout` in `arguments`, or the default. The full parser reports an invalid value."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    try:
        seconds = float(words[words.index("--timeout") + 1])
    except (ValueError, IndexError):
        return DEFAULT_TIMEOUT_SECONDS
    return seconds if 0 < seconds <= _thread.TIMEOUT_MAX / 2 else DEFAULT_TIMEOUT_SECONDS


def _process_event(
    host: Host,
    arguments: Sequence[str],
    read_settings: Callable[[Sequence[str], str], HookSettings],
    raw_event: bytes,
    deadline: float,
) -> HookOutput:
    """Process `raw_event` in a running worker, or else in this process, starting a worker for later events."""
    # The working directory follows the agent's `cd`, so prefer the host's project directory.
    project = os.environ.get(host.project_variable)
    directory = project or os.getcwd()
    address = _compute_socket_path(arguments, directory, bool(project)) if hasattr(_socket, "AF_UNIX") else None
    if address and (output := _send_to_worker(address, raw_event, deadline)):
        return output
    from gatekeeper.integrations.hooks.service import HookService

    settings = read_settings(arguments, directory)
    service = HookService(settings)
    try:
        if address and settings.use_worker:
            from gatekeeper.integrations.hooks import worker

            worker.start_worker(address, settings)
        return service.process_event(raw_event, deadline)
    finally:
        service.close()


def _compute_socket_path(arguments: Sequence[str], directory: str, is_project: bool) -> str:
    """Return a socket path unique to this installation, `arguments`, `directory` and the environment."""
    installation = (sys.executable, __file__, os.stat(__file__).st_mtime_ns)
    environment = sorted(item for item in os.environ.items() if item[0].startswith(_RELEVANT_VARIABLE_PREFIXES))
    identity = ascii((installation, list(arguments), directory, is_project, environment))
    return os.path.join(
        get_state_directory(), "workers", f"{blake2b(identity.encode(), digest_size=16).hexdigest()}.sock"
    )


def _send_to_worker(address: str, raw_event: bytes, deadline: float) -> HookOutput | None:
    """Return the output of the worker at `address` for `raw_event`, or None if no worker accepted it.

    Raise ConnectionError if the worker stops before it responds.
    """
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        try:
            if not is_private_directory(os.path.dirname(address)):
                return None
            call_with_relative_path(connection.connect, address)
            connection.sendall(marshal.dumps((raw_event, deadline)))
            connection.shutdown(_socket.SHUT_WR)
            if connection.recv(1) != ACKNOWLEDGEMENT:
                return None
        except OSError:
            return None
        if reply := receive_all(connection):
            return marshal.loads(reply)  # type: ignore[no-any-return]
        raise ConnectionError("its worker stopped before it answered")
    finally:
        connection.close()
