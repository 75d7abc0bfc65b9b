"""The constants and socket helpers that the hook's client, service and worker share.

The client imports this module for every event, so it must not import anything slow, such as pathlib or socket.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable

    from gatekeeper.integrations.hooks.hosts import Host

# An exit status, with the text for standard output if it is 0, and otherwise for standard error.
HookOutput = tuple[int, str]

DEFAULT_TIMEOUT_SECONDS = 25.0
# A worker sends this before it processes an event. Until then, the client may safely process it instead.
ACKNOWLEDGEMENT = b"+"
# Every host blocks on this, given some text on standard error.
_BLOCKING_EXIT_STATUS = 2


def build_failure_output(host: Host, raw_event: bytes, cause: str) -> HookOutput:
    """Return the output that tells `host` that the gate failed on `raw_event` because of `cause`."""
    import json

    try:
        reply = host.build_failure_reply(json.loads(raw_event), cause)
    except (ValueError, RecursionError):
        reply = None
    return (
        (0, json.dumps(reply)) if reply else (_BLOCKING_EXIT_STATUS, f"gatekeeper cannot work, so it denies: {cause}")
    )


def receive_all(connection: _socket.socket) -> bytes:
    """Read from `connection` until the peer closes it, and return all the bytes."""
    return b"".join(iter(lambda: connection.recv(1 << 18), b""))


def call_with_relative_path(operation: Callable[[str], object], path: str) -> None:
    """Call `operation` with the base name of `path`, from its directory.

    A Unix socket address is limited to about 100 bytes, which an absolute path can exceed.
    """
    directory, name = os.path.split(path)
    original_directory = os.open(".", os.O_RDONLY)
    try:
        os.chdir(directory)
        operation(name)
    finally:
        os.fchdir(original_directory)
        os.close(original_directory)


def is_private_directory(directory: str) -> bool:
    """Return whether the current user owns `directory` and no other user can access it."""
    metadata = os.lstat(directory)
    return metadata.st_uid == os.geteuid() and not metadata.st_mode & 0o077
