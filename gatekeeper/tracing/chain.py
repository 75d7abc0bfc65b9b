"""A JSON Lines file in which each event's hash covers the event and the hash before it.

Each writer takes a file lock and continues from the last complete line, including another writer's. The file is
therefore one chain, and removing all of one writer's events is detectable.
"""

import os
import re
import stat
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from gatekeeper.errors import TraceError
from gatekeeper.tracing.hashing import create_hasher

if TYPE_CHECKING:  # `verify` reads chains, and needs no policies
    from gatekeeper.policy.model import Policy

if sys.platform == "win32":
    LOCK_EX = LOCK_UN = 0

    def flock(file: int, operation: int) -> None:
        """Windows has no such lock, so there only one process may write a trace."""
else:
    from fcntl import LOCK_EX, LOCK_UN, flock

FORMAT_VERSION = 1
FIRST_HASH = b"0" * 64
# How every line ends. The hash covers all that stands before `,"hash"`.
LINE_SUFFIX = re.compile(rb',"policy":"(\w*)","seq":(\d+),"hash":"([0-9a-f]{64})"}\r?\n')
_TAIL_BYTES = 4096

# Returns the encoded event that introduces a policy, given the time.
DescribePolicy = Callable[["Policy", float], bytes]

_get_hasher = lru_cache(4)(create_hasher)


def compute_chain_hash(key: bytes | None, previous: bytes, body: bytes) -> bytes:
    """Return the hash of an event's `body` chained to the `previous` hash: an HMAC if there is a `key`."""
    return _get_hasher(key)(previous + body).encode()


class ChainFile:
    """An append-only trace file that several threads and processes can share."""

    def __init__(self, path: str | os.PathLike[str], key: bytes | None, describe_policy: DescribePolicy) -> None:
        """Open or create `path` for appending by its owner alone, or raise TraceError."""
        self._describe_policy = describe_policy
        self.path = os.path.abspath(path)  # noqa: PTH100 (a link is followed anew after each rotation)
        self._encoded_path = os.fsencode(self.path)
        self._compute_hash = create_hasher(key)
        self._lock = threading.Lock()
        self._file = -1
        self._closer: Callable[[], object] = tuple
        try:
            self._open_file()
        except OSError as error:
            raise self._create_error(error) from None
        _writers.add(self)

    def _create_error(self, error: OSError) -> TraceError:
        return TraceError(f"cannot write the trace {self.path}: {error.strerror}")

    def _open_file(self) -> None:
        """Open or create the trace for appending, restrict it to its owner, and reset the chain position."""
        self.close()
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._file = os.open(self.path, flags, 0o600)
        self._closer = weakref.finalize(self, os.close, self._file)
        file_status = os.fstat(self._file)
        self._inode, self._is_regular_file = file_status.st_ino, stat.S_ISREG(file_status.st_mode)
        if self._is_regular_file and file_status.st_mode & 0o077:
            with suppress(PermissionError):  # another user's file, shared deliberately
                os.chmod(self.path, 0o600)  # noqa: PTH101
        self._reset_chain()

    def _reset_chain(self) -> None:
        """Forget the file's size, sequence number and last hash, as for an empty file."""
        self._size, self._sequence, self._hash = 0, 0, FIRST_HASH
        self._described_policies: set[bytes] = set()
        # The policy of this writer's last event, and the text between that event and its sequence number.
        self._policy: Policy | None = None
        self._policy_field = b""

    def close(self) -> None:
        self._closer()
        self._file = -1

    def append_events(self, events: Sequence[bytes], policy: "Policy", now: float) -> None:
        """Append the encoded `events` in one write.

        The first use of `policy` in a file is preceded by its description.
        """
        with self._lock:
            try:
                size = self._lock_file()
                try:
                    data = b""
                    if size != self._size or policy is not self._policy:
                        data = self._resume_chain(size) if size != self._size and self._is_regular_file else b""
                        events = [*self._switch_policy(policy, now), *events]
                    sequence, previous = self._sequence, self._hash
                    for event in events:
                        body = b"%b%b%d" % (event[:-1], self._policy_field, sequence)
                        previous = self._compute_hash(previous + body).encode()
                        data += b'%b,"hash":"%b"}\n' % (body, previous)
                        sequence += 1
                    size += len(data)
                    while data:
                        data = data[os.write(self._file, data) :]
                    self._size, self._sequence, self._hash = size, sequence, previous
                finally:
                    flock(self._file, LOCK_UN)
            except OSError as error:
                self.close()
                raise self._create_error(error) from None
            except BaseException:  # the file may lack the policy's description
                self.close()
                raise

    def _switch_policy(self, policy: "Policy", now: float) -> list[bytes]:
        """Make `policy` that of the next events, and return its description in a list if the file lacks it."""
        digest = policy.digest.encode()
        events = [] if digest in self._described_policies else [self._describe_policy(policy, now)]
        self._described_policies.add(digest)
        self._policy, self._policy_field = policy, b',"policy":"%b","seq":' % digest
        return events

    def _lock_file(self) -> int:
        """Lock the file that is now at the path, which rotation may have replaced, and return its size."""
        while True:
            if self._file < 0:
                self._open_file()
            flock(self._file, LOCK_EX)
            try:
                file_status = os.stat(self._encoded_path)  # noqa: PTH116
                if file_status.st_ino == self._inode:
                    return file_status.st_size
            except FileNotFoundError:
                pass
            self.close()

    def _resume_chain(self, size: int) -> bytes:
        """Continue the chain from the last complete event. Return a line break if the last line is incomplete."""
        if size < self._size:
            self._reset_chain()
        length = _TAIL_BYTES
        while True:
            start = max(size - length, 0)
            os.lseek(self._file, start, os.SEEK_SET)
            tail = os.read(self._file, size - start)
            line_break = b"\n" if tail and not tail.endswith(b"\n") else b""
            if suffixes := LINE_SUFFIX.findall(tail + line_break):
                policy, sequence, self._hash = suffixes[-1]
                self._sequence = int(sequence) + 1
                self._described_policies.add(policy)
            elif start:
                length *= 8
                continue
            else:
                self._reset_chain()
            return line_break


def _reset_after_fork() -> None:
    """In a forked child, give every writer a new lock and close its inherited file."""
    # A lock belongs to the open file, which a child shares with its parent.
    for writer in _writers:
        writer._lock = threading.Lock()
        writer.close()


_writers: weakref.WeakSet[ChainFile] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)
