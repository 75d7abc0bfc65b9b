"""Holds one input to what every reader promises: it ends soon, runs no code, writes no file and opens no socket."""

import os
import signal
import sys
import typing
import zoneinfo
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from benchmarks.fuzz.seeds import ROOT

# CPU time, so that a busy or suspended machine is no finding.
HANG_SECONDS = 10

_FORBIDDEN = ("socket.", "subprocess.", "ctypes.", "shutil.", "pickle.", "marshal.", "builtins.input", "os.")
_LISTINGS = ("os.scandir", "os.listdir", "os.walk")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# What the product imports only once it is needed. No input may have anything else imported.
_LAZY = (
    "gatekeeper",
    "sqlglot",
    "encodings",
    "pydantic",
    "jsonschema_rs",
    "ada_url",
    "re2",
    "difflib",
    "zoneinfo",
    "pwd",
    "tzdata",
)


class HangError(BaseException):
    """Not an Exception, which the gate would turn into a denial."""


class Watchdog:
    """An audit hook cannot be removed, so this belongs in a process of its own."""

    def __init__(self, directory: Path) -> None:
        readable = (
            directory,
            ROOT / "gatekeeper/matchers/programs",
            ROOT / "policies",
            ROOT / "scenarios",
            *zoneinfo.TZPATH,
        )
        self._readable = tuple(f"{os.path.realpath(location)}/" for location in readable)
        # The one file that a gate may write.
        self._trace = str(directory / "trace.jsonl")
        self._escapes: list[str] | None = None
        sys.addaudithook(self._audit_event)
        signal.signal(signal.SIGPROF, _raise_hang)

    @contextmanager
    def guard_execution(self) -> Iterator[None]:
        escapes = self._escapes = []
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._escapes = None
        assert not escapes, f"a way out: {escapes}"

    def _audit_event(self, event: str, details: tuple[Any, ...]) -> None:
        if self._escapes is None or not (event in ("open", "exec", "import") or event.startswith(_FORBIDDEN)):
            return
        module = _get_importing_module(sys._getframe(1)) or (details[0] if event == "import" else "")
        if module.startswith(_LAZY) or (event == "open" and str(details[0]) == self._trace):
            return
        if event == "exec" and sys._getframe(1).f_globals is vars(typing):  # the product's own annotations
            return
        if event == "pickle.find_class" and details[0] == "datetime":  # spans that the reader has itself put aside
            return
        if event in _LISTINGS or (event == "open" and not details[2] & _WRITING):
            # An input may name any path. To the reader, all but the fuzzer's own look closed.
            if not f"{os.path.realpath(details[0])}/".startswith(self._readable):
                raise PermissionError(13, "Permission denied")
            return
        self._escapes.append(f"{event} {module or details!r:.200}")
        raise PermissionError(1, "Operation not permitted")


def _get_importing_module(frame: FrameType | None) -> str:
    """The module whose import began all the others that are under way."""
    outermost = ""
    while frame:
        if frame.f_code.co_name == "_find_and_load":
            outermost = frame.f_locals["name"]
        frame = frame.f_back
    return outermost


def _raise_hang(*_: object) -> None:
    raise HangError(f"over {HANG_SECONDS} s of CPU time")
