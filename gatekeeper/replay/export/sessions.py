"""Export decisions as spans: one trace per session, whose root spans its first to its last decision."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import set_span_in_context

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.replay.export.events import to_trace_event
from gatekeeper.replay.results import DecisionEntry, Entry, RunId, RunStartEntry
from gatekeeper.tracing import conventions as names
from gatekeeper.tracing import spans
from gatekeeper.tracing.events import Event
from gatekeeper.tracing.locations import is_url

# In nanoseconds. A transcript's calls may all have one time, and this keeps them in order.
_SPAN_INTERVAL = 1000
_MAX_TIMESTAMP = 2**63 / 1e9
_TOOL_ERRORS = {"failed": names.TOOL_ERROR, "lost": "lost"}


class StableIds(IdGenerator):
    """Derives ids from `namespace` and `key`, so that a backend recognizes the spans of a repeated export."""

    def __init__(self, namespace: object) -> None:
        self._namespace = repr(namespace)
        # The identity of the next span's session, and the span's index in it.
        self.key: tuple[object, int] = (None, 0)

    def generate_trace_id(self) -> int:
        """Return the 128-bit id derived from the current session's identity."""
        return self._hash_key(self.key[0], byte_count=16)

    def generate_span_id(self) -> int:
        """Return the 64-bit id derived from the current session's identity and span index."""
        return self._hash_key(self.key, byte_count=8)

    def _hash_key(self, key: object, byte_count: int) -> int:
        """Return a nonzero integer of `byte_count` bytes from the hash of the namespace and `key`."""
        return int.from_bytes(hashlib.sha256(ascii((self._namespace, key)).encode()).digest()[:byte_count]) or 1


def _identify_session(first_decision: DecisionEntry) -> object:
    """Return what distinguishes the session of `first_decision`, and stays the same when its file grows."""
    run = first_decision.run
    if run.source == "trace":  # it may be copied or rotated
        return first_decision.session, first_decision.time
    file = run.file if is_url(run.file) else str(Path(run.file).absolute())
    # The first call tells a new file from an earlier one of the same name.
    return file, run.position, first_decision.tool, first_decision.call_id, first_decision.args


def emit_spans(entries: Iterable[Entry], tracer: Any, ids: StableIds, *, include_content: bool) -> None:
    """Emit spans on `tracer` for each decision in `entries`, grouped by session. `tracer` takes its ids from `ids`."""
    sessions: dict[RunId, _SessionSpan] = {}

    def end_sessions() -> None:
        """End the root span of every open session, and forget them."""
        for session in sessions.values():
            session.end_span()
        sessions.clear()

    for entry in entries:
        # Only the sessions of one trace file interleave, and its first has position 0.
        if isinstance(entry, RunStartEntry) and (entry.run.source != "trace" or entry.run.position == 0):
            end_sessions()
        elif isinstance(entry, DecisionEntry):
            if not 0 < entry.time < _MAX_TIMESTAMP:
                raise InputError(
                    [Diagnostic(entry.run.file, 0, 0, "OTLP cannot carry a time before 1970 or after 2262")]
                )
            if entry.run not in sessions:
                sessions[entry.run] = _SessionSpan(tracer, ids, entry)
            sessions[entry.run].add_decision(to_trace_event(entry, include_content=include_content))
    end_sessions()


def _to_nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000


class _SessionSpan:
    """The root span of one session."""

    def __init__(self, tracer: Any, ids: StableIds, first_decision: DecisionEntry) -> None:
        self._tracer, self._verdicts = tracer, Counter[str]()
        self._now = _to_nanoseconds(first_decision.time)
        run = first_decision.run
        fields = {"session": first_decision.session, "source": run.source, "file": run.file, "run": run.position}
        attributes = spans.build_attributes({**fields, "dimensions": first_decision.dimensions}, names.CHAIN)
        self._ids, self._identity = ids, _identify_session(first_decision)
        ids.key = self._identity, -1
        self._root = tracer.start_span("gatekeeper.session", Context(), attributes=attributes, start_time=self._now)
        self._parent = set_span_in_context(self._root)

    def add_decision(self, decision: Event) -> None:
        """Emit a child span for `decision`, and one for its tool call if that ran."""
        self._verdicts[decision["verdict"]] += 1
        self._now = max(self._now, _to_nanoseconds(decision["time"]))
        self._ids.key = self._identity, 2 * decision["position"]
        spans.emit_event_span(self._tracer, decision, self._now, self._now, self._parent)
        self._now += _SPAN_INTERVAL
        if decision["outcome"] not in (None, "not_run"):
            call = {name: decision[name] for name in ("session", "tool", "call_id", "outcome")}
            call["dimensions"] = decision.get("dimensions", {})
            self._ids.key = self._identity, 2 * decision["position"] + 1
            span = spans.start_tool_span(self._tracer, call, self._now, self._parent)
            if error_type := _TOOL_ERRORS.get(decision["outcome"]):
                spans.mark_failed(span, error_type)
            span.end(self._now)
            self._now += _SPAN_INTERVAL

    def end_span(self) -> None:
        """Set the verdict counts on the root span, and end it at the time of the last decision."""
        counts = sorted(self._verdicts.items())
        self._root.set_attribute(names.OUTPUT, ", ".join(f"{count} {verdict}" for verdict, count in counts))
        self._root.end(self._now)
