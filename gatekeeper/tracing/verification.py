"""Verifies a trace's hash chain, and classifies any tampering.

One pass splits the file into segments in which each event follows from the previous line. An intact file is one
segment. Ordering the segments by `seq` then shows what is missing, extra or reordered.
"""

import gzip
import json
import re
import zlib
from collections import OrderedDict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, Literal, NamedTuple

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.tracing.chain import FIRST_HASH, FORMAT_VERSION, LINE_SUFFIX, compute_chain_hash
from gatekeeper.tracing.compressed import open_decompressed

MAX_PROBLEMS = 1000
MAX_LINE_BYTES = 128 * 2**20
MAX_STRAY_LINES = 100_000
# A copy further than this from its original is reported as inserted.
_MAX_RECENT_EVENTS = 4096
_MAX_SUFFIX_LENGTH = 256
_LINE_PREFIX = b'{"v":%d,"event":"' % FORMAT_VERSION
_KIND = re.compile(rb'"event": ?"(\w{1,20})"')
_TEXT_AFTER_EVENT = re.compile(rb',"seq":\d+,"hash":"[0-9a-f]{64}"}[^,\]}]')

Damage = Literal["edited", "removed", "inserted", "duplicated", "reordered", "key", "torn", "unlisted"]


class TracePosition(NamedTuple):
    line: int
    seq: int | None = None
    event: str | None = None


class ChainProblem(NamedTuple):
    position: TracePosition
    damage: Damage
    detail: str


@dataclass
class Verification:
    events: int = 0
    last_hash: str | None = None
    problems: list[ChainProblem] = field(default_factory=list)
    # Those of the expected hashes that the file holds.
    found_hashes: set[str] = field(default_factory=set)

    @property
    def findings(self) -> list[ChainProblem]:
        """The problems other than torn lines. An event that is missing at a torn line is reported separately."""
        return [problem for problem in self.problems if problem.damage != "torn"]


def verify_trace(
    file: str, key: bytes | None, expected: Collection[str] = (), *, lines: int | None = None
) -> Verification:
    """Verify the whole `file`, or its first `lines`. Raise InputError if it is not a trace that this version reads."""
    verifier, results, chain_starts = _ChainVerifier(file, key, expected), [], set[bytes]()
    for line_number, (line, next_line) in enumerate(pairwise(chain(islice(_read_lines(file), lines), [b""])), 1):
        # Each rotated part has its own chain, and parts may be concatenated. A repeated chain is still damage.
        if (start := _match_chain_start(key, line, next_line)) and start not in chain_starts:
            if chain_starts:
                results.append(verifier.build_result())
                verifier = _ChainVerifier(file, key, expected)
            chain_starts.add(start)
        verifier.add_line(line_number, line)
    results.append(verifier.build_result())
    return Verification(
        sum(result.events for result in results),
        results[-1].last_hash,
        [problem for result in results for problem in result.problems],
        {digest for result in results for digest in result.found_hashes},
    )


def _match_chain_start(key: bytes | None, line: bytes, next_line: bytes) -> bytes | None:
    """Return the hash of `next_line` if `line` validly starts a chain and `next_line` has seq 1."""
    if b',"seq":0,' not in line[-_MAX_SUFFIX_LENGTH:]:
        return None
    first, second = (LINE_SUFFIX.search(text, max(len(text) - _MAX_SUFFIX_LENGTH, 0)) for text in (line, next_line))
    if first and second and second[2] == b"1" and compute_chain_hash(key, FIRST_HASH, line[: first.end(2)]) == first[3]:
        return second[3]
    return None


def _create_input_error(file: str, line: int, message: str, suggestion: str = "") -> InputError:
    return InputError([Diagnostic(file, line, 0, message, suggestion)])


def _read_lines(file: str) -> Iterator[bytes]:
    """Yield the decompressed lines of `file`, each ending in a newline. Raise InputError if it is unreadable."""
    try:
        with open_decompressed(file) as stream:
            for line in iter(partial(stream.readline, MAX_LINE_BYTES), b""):
                if len(line) == MAX_LINE_BYTES:
                    raise _create_input_error(file, 0, f"a line is over the size limit of {MAX_LINE_BYTES:,} bytes")
                yield line if line.endswith(b"\n") else line + b"\n"
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise _create_input_error(file, 0, f"the gzip data is damaged: {error}") from None
    except OSError as error:
        raise _create_input_error(file, 0, f"cannot be read: {error.strerror}") from None


def _parse_line(line: bytes) -> Any:
    """Return `line` parsed as JSON, or None if it is invalid."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _get_event_kind(line: bytes) -> str | None:
    """Return the `event` field near the start of `line` without parsing it, or None."""
    match = _KIND.search(line, 0, 100)
    return match[1].decode() if match else None


class _Event(NamedTuple):
    line: int
    seq: int
    kind: str | None
    hash: bytes

    @property
    def position(self) -> TracePosition:
        return TracePosition(self.line, self.seq, self.kind)


@dataclass
class _Segment:
    """Consecutive lines in which each event follows from the one before."""

    first: _Event
    last: _Event
    # Whether the first event follows from its predecessor in the chain. None if that has not been read.
    follows: bool | None
    # The hashes from which an event may follow the last: its own, and the right one if that is wrong.
    end_hashes: list[bytes]

    def __len__(self) -> int:
        return self.last.seq - self.first.seq + 1


class _ChainVerifier:
    """Verifies the lines of one hash chain, and collects its problems."""

    def __init__(self, file: str, key: bytes | None, expected: Collection[str]) -> None:
        self._file, self._key, self._expected = file, key, expected
        self._result = Verification()
        origin = _Event(0, -1, None, FIRST_HASH)
        self._current = _Segment(origin, origin, True, [FIRST_HASH])
        self._segments = [self._current]
        self._recent: OrderedDict[int, int] = OrderedDict()
        self._has_events = self._key_matches = self._is_unkeyed = self._overflowed = False
        self._torn_count = self._stray_count = 0

    def add_line(self, line_number: int, line: bytes) -> None:
        """Verify `line` against the chain so far."""
        if not self._has_events:
            self._has_events = self._is_event(line_number, line)
        suffix = LINE_SUFFIX.search(line, max(len(line) - _MAX_SUFFIX_LENGTH, 0))
        if suffix is None:
            self._handle_unchained_line(line_number, line)
            return
        event = _Event(line_number, int(suffix[2]), _get_event_kind(line), suffix[3])
        body, current = line[: suffix.end(2)], self._current
        self._result.events += 1
        self._result.last_hash = event.hash.decode()
        if self._result.last_hash in self._expected:
            self._result.found_hashes.add(self._result.last_hash)
        if event.seq == current.last.seq + 1 and self._continues_segment(current, body, event):
            self._is_event(line_number, line)
            current.last, current.end_hashes = event, [event.hash]
        elif original := self._recent.get(hash(line)):
            self._add_problem(ChainProblem(event.position, "duplicated", f"it is a copy of line {original}"))
        else:
            self._handle_chain_break(event, body)
        self._recent.setdefault(hash(line), line_number)
        if len(self._recent) > _MAX_RECENT_EVENTS:
            self._recent.popitem(last=False)

    def _is_event(self, line_number: int, line: bytes) -> bool:
        """Return whether `line` is an event. Raise InputError if it has a newer format."""
        if line.startswith(_LINE_PREFIX):
            return True
        value = _parse_line(line)
        if not (isinstance(value, dict) and "event" in value and isinstance(value.get("v"), int)):
            return False
        if value["v"] > FORMAT_VERSION:
            message = f"this gatekeeper reads trace format version {FORMAT_VERSION}, not {value['v']!r:.20}"
            raise _create_input_error(self._file, line_number, message, "upgrade gatekeeper")
        return True

    def _continues_segment(self, segment: _Segment, body: bytes, event: _Event) -> bool:
        """Return whether the hash of `event` follows from the end of `segment`, which also confirms the key."""
        follows = any(compute_chain_hash(self._key, end, body) == event.hash for end in segment.end_hashes)
        self._key_matches |= follows
        return follows

    def _handle_chain_break(self, event: _Event, body: bytes) -> None:
        """Start a new segment at `event`, which does not follow the previous line, or report its edited `seq`."""
        current = self._current
        self._is_unkeyed |= bool(self._key) and compute_chain_hash(None, current.last.hash, body) == event.hash
        if self._continues_segment(current, b"%b%d" % (body.rstrip(b"0123456789"), current.last.seq + 1), event):
            self._add_problem(ChainProblem(event.position, "edited", f"its seq was {current.last.seq + 1}"))
            current.last, current.end_hashes = event._replace(seq=current.last.seq + 1), [event.hash]
            return
        self._overflowed |= len(self._segments) > MAX_PROBLEMS
        previous = [] if self._overflowed else [s for s in self._segments if s.last.seq == event.seq - 1]
        follows = any(self._continues_segment(segment, body, event) for segment in previous) if previous else None
        ends = [event.hash, *(compute_chain_hash(self._key, segment.last.hash, body) for segment in previous[-1:])]
        self._current = _Segment(event, event, follows, ends)
        if not self._overflowed:
            self._segments.append(self._current)

    def _handle_unchained_line(self, line_number: int, line: bytes) -> None:
        """Report `line`, which has no chain suffix, as torn or inserted. A blank line is ignored."""
        self._stray_count += 1
        if self._stray_count > MAX_STRAY_LINES:
            raise _create_input_error(
                self._file, line_number, f"over the limit of {MAX_STRAY_LINES:,} lines that are not events"
            )
        if line.isspace():
            return
        # After a loss of power, a file system may leave zeros in place of what was not yet written.
        text, position = line.strip(b"\0\r\n"), TracePosition(line_number, None, _get_event_kind(line))
        begins_an_event = text.startswith(_LINE_PREFIX) or _LINE_PREFIX.startswith(text)
        if not begins_an_event or _parse_line(text) is not None or _TEXT_AFTER_EVENT.search(text):
            self._add_problem(ChainProblem(position, "inserted", "this line is no part of the chain"))
        elif (torn := self._torn_count + 1) <= MAX_PROBLEMS:
            self._torn_count = torn
            self._result.problems.append(ChainProblem(position, "torn", "this line is incomplete, as after a crash"))

    def _add_problem(self, problem: ChainProblem) -> None:
        """Add `problem` to the result, unless MAX_PROBLEMS have been reported."""
        self._overflowed |= len(self._result.problems) - self._torn_count >= MAX_PROBLEMS
        if not self._overflowed:
            self._result.problems.append(problem)

    def build_result(self) -> Verification:
        """Return the verification result, with ordering problems or a wrong key added.

        Raise InputError if the file has no events.
        """
        result = self._result
        if not self._has_events and result.findings:
            raise _create_input_error(self._file, 0, "this is not a trace")
        failed = [segment for segment in self._segments if segment.follows is False]
        if failed and not self._key_matches:
            result.problems = [ChainProblem(failed[0].first.position, "key", self._describe_key_mismatch())]
            return result
        result.problems += _find_order_problems(self._segments, keyed=bool(self._key))
        result.problems.sort(key=lambda problem: problem.position.line)
        if self._overflowed:
            result.problems.append(
                ChainProblem(TracePosition(0), "unlisted", "there are more problems than can be listed")
            )
        return result

    def _describe_key_mismatch(self) -> str:
        """Return the likely reason why no hash in the chain could be verified."""
        if self._is_unkeyed:
            return "a key was given, but the chain was written, or rebuilt, without one"
        if self._key:
            return "no hash fits: the key is wrong"
        return "no hash fits: the key is missing, or every event was edited"


def _find_order_problems(segments: list[_Segment], keyed: bool) -> Iterator[ChainProblem]:
    """Yield the removals, insertions, edits and reorderings that `segments`, in file order, show."""
    # The chain steps over a stray stretch, which is inserted unless it has been moved from a gap.
    stray_events = {
        segment.first
        for previous, segment, after in zip(segments, segments[1:], segments[2:], strict=False)
        if after.follows and after.first.seq == previous.last.seq + 1
    }
    previous = segments[0]
    for segment in sorted(segments[1:], key=lambda s: (s.first.seq, not s.follows, -len(s))):
        first, expected_seq = segment.first, previous.last.seq + 1
        if segment.last.seq < expected_seq or (first.seq > expected_seq and first in stray_events):
            yield ChainProblem(first.position, "inserted", f"the chain has no place for {_describe_segment(segment)}")
            continue
        if first.seq > expected_seq:
            missing = (
                f"seq {expected_seq} is"
                if first.seq == expected_seq + 1
                else f"seq {expected_seq} to {first.seq - 1} are"
            )
            yield ChainProblem(first.position, "removed", f"{missing} missing before this line")
        elif first.seq == expected_seq - 1:
            yield ChainProblem(
                previous.last.position, "inserted", f"line {first.line} has the same seq, and the chain goes on"
            )
        elif first.seq < expected_seq:
            yield ChainProblem(first.position, "inserted", f"seq {first.seq} to {expected_seq - 1} are used twice")
        elif segment.follows is False:
            other = "it was written with another key" if keyed else "the event before it was, along with its hash"
            yield ChainProblem(first.position, "edited", f"its hash does not fit: it was changed, or {other}")
        if first.line < previous.last.line and len(segment) <= len(previous):
            yield ChainProblem(
                first.position, "reordered", f"{_describe_segment(segment)} should follow line {previous.last.line}"
            )
        elif first.line < previous.last.line:
            yield ChainProblem(
                previous.first.position, "reordered", f"{_describe_segment(previous)} should precede line {first.line}"
            )
        previous = segment


def _describe_segment(segment: _Segment) -> str:
    """Return "this event" or "the N events from here", for a message about `segment`."""
    return "this event" if len(segment) == 1 else f"the {len(segment):,} events from here"
