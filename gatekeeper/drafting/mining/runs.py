"""Load recorded runs from transcripts and gate traces, and cache them on disk for the two passes of mining.

A trace session becomes a run of the user's messages and the calls that were executed.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain
from typing import IO

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.matchers import secrets
from gatekeeper.replay import work_items
from gatekeeper.replay.files import JsonDocument, read_parts
from gatekeeper.replay.traces import reader
from gatekeeper.replay.transcripts import Call, Run, Step, UserMessage, parse_runs

_MAX_DIAGNOSTICS = 20


class SpooledRuns:
    """Runs pickled in a temporary file, which can be iterated repeatedly."""

    def __init__(self, spool: IO[bytes], count: int) -> None:
        self._spool, self._count = spool, count

    def __iter__(self) -> Iterator[Run]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._count))


@contextmanager
def spool_runs(paths: list[str]) -> Iterator[SpooledRuns]:
    """Read the runs under `paths` into a temporary file, and yield an iterable over them.

    Raise InputError if any input is unreadable, since support computed from only some runs would mislead.
    """
    diagnostics: list[Diagnostic] = []
    count = 0
    with tempfile.TemporaryFile() as spool:  # private, and without a name
        for item in chain.from_iterable(map(_read_runs_under_path, paths)):
            if isinstance(item, Diagnostic):
                diagnostics.append(
                    replace(item, message=secrets.mask_text(item.message, secrets.mask_with_stars, labelled=False))
                )
                if len(diagnostics) == _MAX_DIAGNOSTICS:
                    break
            elif item.calls:
                try:
                    spool.write(pickle.dumps(item))
                except RecursionError:
                    diagnostics.append(
                        Diagnostic(", ".join(paths), item.line, 0, f"run {item.position} is nested too deeply")
                    )
                count += 1
        if diagnostics or not count:
            raise InputError(diagnostics or [Diagnostic(", ".join(paths), 0, 0, "no run holds a tool call")])
        yield SpooledRuns(spool, count)


def _read_runs_under_path(path: str) -> Iterator[Run | Diagnostic]:
    """Yield the runs and diagnostics of each transcript or trace in the file or directory `path`."""
    # A directory of runs may also hold the policy and its scenarios.
    files = [
        [*piece.older_parts, piece.file]
        for piece in work_items.list_work_items([path])
        if piece.runs is None and not (piece.in_directory and piece.file.lower().endswith(work_items.YAML_SUFFIXES))
    ]
    if not files:
        yield Diagnostic(path, 0, 0, "the directory has no recorded runs", "looked for .json, .jsonl and .ndjson")
    for parts in files:
        yield from _read_runs_from_file(parts)


def _read_runs_from_file(parts: list[str]) -> Iterator[Run | Diagnostic]:
    """Return the runs and diagnostics of one transcript or trace, whose rotated files are `parts`."""
    file, documents = parts[-1], read_parts(parts)
    head = next(documents, None)
    all_documents: Iterable[JsonDocument | Diagnostic] = chain([head] if head else [], documents)
    match head:
        case JsonDocument(_, first) if work_items.detect_input_type(first) == "trace":
            return read_trace_runs(file, all_documents)
        case JsonDocument(line, events) if work_items.detect_input_type(events) == "listed trace":
            return read_trace_runs(file, (JsonDocument(line, event) for event in events))
    return parse_runs(file, all_documents)


# Few hosts end their sessions, so past this many the one that has been quiet longest counts as ended.
MAX_OPEN_SESSIONS = 2000


@dataclass(slots=True)
class _RunBuilder:
    """Collects the events of one traced session into a run."""

    position: int
    line: int
    steps: list[Step] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)

    def add_event(self, event: reader.Event) -> None:
        """Add a user message or an executed call to the run, or attach an outcome to its call."""
        time = datetime.fromtimestamp(event.time, UTC)
        match event:
            case reader.Message():
                self.steps.append(UserMessage(event.text, time))
            case reader.Decision(call=str(name)) if name not in self.calls:
                self.calls[name] = Call(event.tool, event.args, time=time)
                self.steps.append(self.calls[name])
            case reader.Outcome() if call := self.calls.get(event.call):
                call.has_result, call.result, call.end_time = True, event.result, time
                call.error = str(event.result) if event.outcome == "failed" else None
                call.unfinished = event.reported if event.reported in ("lost", "not_run") else None

    def build_run(self) -> Run:
        return Run(self.position, self.line, "trace", tuple(self.steps))


def read_trace_runs(file: str, documents: Iterable[JsonDocument | Diagnostic]) -> Iterator[Run | Diagnostic]:
    """Yield a run for each session in the trace `documents`, and a diagnostic for each invalid event."""
    sessions: dict[str, _RunBuilder] = {}
    session_count = 0
    for document in documents:
        if isinstance(document, Diagnostic):
            yield document
        elif isinstance(event := reader.read_event(file, document), Diagnostic):
            yield event
        elif isinstance(event, reader.Event):
            session_count += event.session not in sessions
            session = sessions.pop(event.session, None) or _RunBuilder(session_count - 1, document.line)
            try:
                session.add_event(event)
            except (ValueError, OverflowError, OSError):
                yield Diagnostic(file, document.line, 0, "the event's time is out of range")
            sessions[event.session] = session
            if isinstance(event, reader.End):
                yield sessions.pop(event.session).build_run()
            elif len(sessions) > MAX_OPEN_SESSIONS:
                yield sessions.pop(next(iter(sessions))).build_run()
    yield from (session.build_run() for session in sessions.values())
