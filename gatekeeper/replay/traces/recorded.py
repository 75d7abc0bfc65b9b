"""Yield a trace's decisions as recorded, without deciding again, so that no policy is needed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import count

import orjson
from pydantic import TypeAdapter, ValidationError

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.expr.values import subtract
from gatekeeper.policy.model import Policy
from gatekeeper.replay import results
from gatekeeper.replay.files import JsonDocument, limit_consecutive_errors
from gatekeeper.replay.results import (
    DecisionEntry,
    Entry,
    EventEntry,
    RankingEntry,
    Result,
    ResultEntry,
    RunId,
    RunStartEntry,
)
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.traces import reader
from gatekeeper.replay.traces.runner import TraceReplayer
from gatekeeper.state.payloads import Json

# Each set of blocking rules gets a quota of `max_inspected` divided by this.
_QUOTA_DIVISOR = 8


def read_recorded_trace(file: str, documents: Iterable[JsonDocument | Diagnostic]) -> Iterator[Result]:
    """Yield the entries recorded in `documents`. Raise InputError for an unsupported format version."""
    return limit_consecutive_errors(_convert_documents(file, documents))


def _convert_documents(
    file: str, documents: Iterable[JsonDocument | Diagnostic], inspector: "_TraceInspector | None" = None
) -> Iterator[Result]:
    """Yield the recorded entries of each event in `documents`, annotated by `inspector` if there is one."""
    runs: dict[str, RunId] = {}
    call_counts: Counter[str] = Counter()
    run_indexes, converter = count(), _EventConverter()
    for document in documents:
        event = document if isinstance(document, Diagnostic) else reader.read_event(file, document)
        if inspector:
            inspector.add_event(event, document)
        if isinstance(event, Diagnostic):
            yield event
        if isinstance(document, Diagnostic) or not isinstance(event, reader.Event):
            continue
        if event.session not in runs:
            runs[event.session] = RunId("trace", file, next(run_indexes))
            yield RunStartEntry(runs[event.session], f"session {event.session}")
        try:
            run = runs[event.session]
            entries = converter.convert_event(event, document.value, run, call_counts[event.session])
            yield from inspector.annotate_entries(entries, event, run) if inspector else entries
        except ValidationError as error:
            yield reader.create_validation_diagnostic(file, document, error)
        if isinstance(event, reader.Decision):
            call_counts[event.session] += 1
        elif isinstance(event, reader.End):
            del runs[event.session], call_counts[event.session]


class _EventConverter:
    """Converts trace events to replay entries without deciding anything again."""

    def __init__(self) -> None:
        self._validate_decision, self._validate_ranking = (
            TypeAdapter(DecisionEntry).validate_python,
            TypeAdapter(RankingEntry).validate_python,
        )

    def convert_event(self, event: reader.Event, raw_event: Json, run: RunId, call_index: int) -> Iterator[Entry]:
        """Yield the entry for `event`, if any: a successful outcome and a session end have none."""
        match event:
            case reader.Decision():
                yield self._validate_decision({**raw_event, "run": run, "call": call_index})
            case reader.Ranking():
                yield self._validate_ranking({"best": None, **raw_event, "run": run, "weights": None})
            case reader.Outcome() if event.outcome != "succeeded":
                yield results.create_outcome_entry(run, event.tool, event.outcome, event.cause)
            case reader.AssistantMessage():
                yield EventEntry(run, "agent", event.text)
            case reader.Message():
                yield EventEntry(run, "user", event.text)
            case reader.Given():
                yield results.create_given_entry(run, event.facts, event.records)
            case reader.Completion():
                yield results.create_completion_entry(run, event.verdict, event.rules)
            case reader.Charge():
                yield results.create_charge_entry(run, dict(event.amounts))
            case reader.Approval():
                yield results.create_approval_entry(
                    run, event.by, event.status, raw_event.get("tool", event.approval), event.note
                )


def inspect_recorded_trace(
    file: str, documents: Iterable[JsonDocument | Diagnostic], settings: Settings
) -> Iterator[Result]:
    """Like `read_recorded_trace`, but set each decision's `inspection`.

    A trace does not contain the state, so it is also replayed to reconstruct that.
    """
    with closing(TraceReplayer(file, settings)) as replayer:
        inspector = _TraceInspector(replayer, settings.max_inspected)
        yield from limit_consecutive_errors(_convert_documents(file, documents, inspector))


class _TraceInspector:
    """Replays the decisions that get full details, and adds what it finds to the recorded entries.

    These are the first `max_inspected` decisions and, after them, a quota of the blocked calls for each set of blocking
    rules. An event holds the shared state that it read, so a session can be replayed later and without the others.
    """

    def __init__(self, replayer: TraceReplayer, max_inspected: int | None) -> None:
        self._replayer = replayer
        self._remaining_count = float("inf") if max_inspected is None else max_inspected
        self._blocked_quota = -(-(max_inspected or 0) // _QUOTA_DIVISOR)
        self._blocked_counts: Counter[frozenset[str]] = Counter()
        # By session, the events that have not been replayed, as JSON Lines.
        self._deferred_events: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._replayed_sessions: set[str] = set()
        # The results of replaying the latest event, or None if it was deferred.
        self._replayed: list[Result] | None = None
        self._policies: dict[str, Policy] = {}
        # By session and call id, the index in its run of each call that has no result yet.
        self._call_indexes: dict[tuple[str, str], int] = {}
        self._started_counts: Counter[str] = Counter()

    def _load_policy(self, digest: str) -> None:
        """Cache the traced policy `digest`, and replay everything if one of its limits has a computed maximum."""
        with suppress(InputError):
            policy = self._policies[digest] = self._replayer.resolve_policy(digest, 0)
            # Only a replay gives the usage of such a limit.
            if any(limit.maximum.op != "const" for limit in policy.limits.values()):
                self._remaining_count = float("inf")

    def add_event(
        self, event: reader.Event | reader.PolicyText | Diagnostic, document: JsonDocument | Diagnostic
    ) -> None:
        """Replay `event`, which was read from `document`, for `annotate_entries`, or else defer it."""
        self._replayed = None
        if isinstance(document, Diagnostic) or not isinstance(event, reader.Event):
            self._replay_event(event)
            if isinstance(event, reader.PolicyText):
                self._load_policy(event.policy)
        elif isinstance(event, reader.End):
            self._deferred_events.pop(event.session, None)
            self._started_counts.pop(event.session, None)
            if event.session in self._replayed_sessions:
                self._replayed_sessions.remove(event.session)
                self._replay_event(event)
        elif self._select_event(event):
            self._replayed_sessions.add(event.session)
            for line in self._deferred_events.pop(event.session, b"").splitlines():
                self._replay_event(reader.read_event("", JsonDocument(0, orjson.loads(line))), inspect=False)
            self._replayed = self._replay_event(event)
        else:
            self._deferred_events[event.session] += orjson.dumps(document.value, option=orjson.OPT_APPEND_NEWLINE)

    def _select_event(self, event: reader.Event) -> bool:
        """Count `event` against the limits, and return whether it is replayed now."""
        if isinstance(event, reader.Decision):
            self._remaining_count -= 1
            if self._remaining_count < 0 and (rules := frozenset((event.shadow or event).rules)):
                self._blocked_counts[rules] += 1
                return self._blocked_counts[rules] <= self._blocked_quota
        return self._remaining_count >= 0

    def _replay_event(self, event: reader.Event | reader.PolicyText | Diagnostic, inspect: bool = True) -> list[Result]:
        with suppress(InputError):  # without its policy's text, an event is still shown
            return list(self._replayer.replay_parsed(event, 0, inspect))
        return []

    def annotate_entries(self, entries: Iterable[Entry], event: reader.Event, run: RunId) -> Iterator[Entry]:
        """Yield `entries`, which were recorded as `event`, with their details, and then the result in `event`."""
        for entry in entries:
            if isinstance(entry, DecisionEntry) and isinstance(event, reader.Decision):
                entry.inspection = self._build_inspection(entry, event)
                if event.call:
                    self._call_indexes[event.session, event.call] = entry.call
                    self._started_counts[event.session] += 1
            elif isinstance(entry, RankingEntry) and (policy := self._policies.get(event.policy)):
                entry.weights = results.list_weights(policy)
            yield entry
        if isinstance(event, reader.Outcome) and event.result is not None:
            call_index = self._call_indexes.pop((event.session, event.call), None)
            if call_index is not None:
                yield ResultEntry(run, call_index, event.result)

    def _build_inspection(self, entry: DecisionEntry, event: reader.Decision) -> Json | None:
        """Return the replayed details of `entry` or, if it was not replayed, those that `event` records."""
        if self._replayed is not None:
            replayed = next((result for result in self._replayed if isinstance(result, DecisionEntry)), None)
            if replayed and replayed.recorded and replayed.inspection:
                replayed.inspection["replayed"] = {"verdict": replayed.verdict, "rules": replayed.rules}
            return replayed.inspection if replayed else None
        inspection: Json = {"omitted": True}
        if policy := self._policies.get(event.policy):
            maxima = {name: policy.limits[name].maximum.value for name in entry.remaining if name in policy.limits}
            inspection["limits"] = [
                [name, "", subtract(maximum, entry.remaining[name]), maximum] for name, maximum in maxima.items()
            ]
            if policy.tracks_origins:
                inspection["started_count"] = self._started_counts[event.session]
        if (event.shadow or event).rules:
            facts = {item["fact"]: item.get("value") for item in event.read if isinstance(item.get("fact"), str)}
            inspection["recorded_state"] = {"facts": facts, "context": event.context}
        return inspection
