"""Detects configuration files that are only partly written. Such a file can be valid, and lack its last rules."""

import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

# How long a file that may be truncated must stay unchanged before it is trusted.
TRUNCATION_DELAY_SECONDS = 3.0
# The same for a file that is open for writing. It is finite because NFS can report every file as open.
OPEN_FILE_DELAY_SECONDS = 60.0


def get_debounce_seconds(paths: Iterable[Path], is_truncated: bool) -> float:
    """Return how long the files `paths` must stay unchanged. `is_truncated` is the result of `may_be_truncated`."""
    if any(map(_is_open_for_writing, paths)):
        return OPEN_FILE_DELAY_SECONDS
    return TRUNCATION_DELAY_SECONDS if is_truncated else 0


def may_be_truncated(old_data: Any, new_data: Any) -> bool:
    """Return whether `new_data` lacks a key, a list item or the end of a scalar that `old_data` has."""
    if isinstance(old_data, dict):
        entries = new_data if isinstance(new_data, dict) else {}
        return any(key not in entries or may_be_truncated(value, entries[key]) for key, value in old_data.items())
    if isinstance(old_data, list):
        items = new_data if isinstance(new_data, list) else []
        return len(items) < len(old_data) or any(map(may_be_truncated, old_data, items))
    return old_data not in (None, new_data) and (new_data is None or str(old_data).startswith(str(new_data)))


def _is_open_for_writing(path: Path) -> bool:
    """Return whether a process has `path` open for writing. Only Linux tells, and only for this user's own files."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), path.open("rb") as file:
            # A writer that opens the file during the lease triggers this signal. The default, SIGIO, is fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
