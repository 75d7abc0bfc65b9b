"""Group replay results by session, into the index and the detail blocks that the page reads."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import orjson

from gatekeeper.errors import Diagnostic
from gatekeeper.replay.report import details
from gatekeeper.replay.results import (
    DecisionEntry,
    DiagnosticEntry,
    Entry,
    EventEntry,
    PlanEntry,
    RankingEntry,
    Result,
    ResultEntry,
    RunId,
    RunStartEntry,
)
from gatekeeper.replay.settings import Settings
from gatekeeper.state.payloads import Json, compute_fingerprint

# The page unpacks details in blocks of this many entries.
BLOCK_SIZE = 500
MAX_SUMMARY_LENGTH = 300
MAX_NOTICES = 100

# The page expects these to be the first entry kinds, in this order.
_VERDICTS = ("allow", "shadow", "ask", "deny")
# These remedies require a different call; the others require retrying the same call.
_ARGUMENT_CHANGING_REMEDIES = ("arguments", "user")


@dataclass(slots=True)
class _Row:
    """One entry of the report's list, with its details already encoded as JSON."""

    kind: str
    text: str
    detail: bytes
    time: float
    tool: str = ""
    call_id: str = ""
    rules: tuple[str, ...] = ()
    remedy: str = ""
    limits: tuple[str, ...] = ()
    # How many entries later the call was allowed.
    allowed_after: int = 0
    # Whether that allowed call had other arguments.
    was_changed: bool = False
    result: str = ""


@dataclass(slots=True)
class _Timeline:
    """The rows of one session."""

    label: str
    rows: list[_Row] = field(default_factory=list)
    # Row indexes of blocked calls that have not been retried successfully.
    blocked_by_fingerprint: dict[str, list[int]] = field(default_factory=dict)
    blocked_by_tool: dict[str, int] = field(default_factory=dict)
    decisions: dict[int, _Row] = field(default_factory=dict)
    # By the gate's number for a started call, its row index. Only for a policy that tracks origins.
    indexes_by_call_number: dict[int, int] = field(default_factory=dict)

    def add_event(self, kind: str, text: str, detail: Json) -> None:
        """Append a row of `kind` for an entry other than a decision, at the time of the previous row."""
        time = self.rows[-1].time if self.rows else 0
        self.rows.append(_Row(kind, text[:MAX_SUMMARY_LENGTH], _encode_detail(detail), time))

    def add_decision(self, call: DecisionEntry, row: _Row) -> None:
        """Append `row`; if `call` is allowed, set `allowed_after` on the blocked calls that it retries."""
        row_index = len(self.rows)
        self.rows.append(row)
        self.decisions[call.call] = row
        if call.inspection and "started_count" in call.inspection:
            self.indexes_by_call_number[call.inspection["started_count"] + 1] = row_index
        if row.kind != "allow":
            if row.remedy != "none":
                self.blocked_by_fingerprint.setdefault(compute_fingerprint(call.tool, call.args), []).append(row_index)
            self.blocked_by_tool.pop(call.tool, None)
            if row.remedy in _ARGUMENT_CHANGING_REMEDIES:
                self.blocked_by_tool[call.tool] = row_index
        elif self.blocked_by_fingerprint:
            if (index := self.blocked_by_tool.pop(call.tool, None)) is not None:
                self.rows[index].allowed_after, self.rows[index].was_changed = row_index - index, True
            for index in self.blocked_by_fingerprint.pop(compute_fingerprint(call.tool, call.args), ()):
                self.rows[index].allowed_after, self.rows[index].was_changed = row_index - index, False

    def add_result(self, entry: ResultEntry) -> None:
        """Add the result in `entry` to the row of its call."""
        row, text = self.decisions[entry.call], details.format_result(entry.result)
        row.result = text[:MAX_SUMMARY_LENGTH]
        row.detail = b'{"result":' + orjson.dumps(text) + (b"}" if row.detail == b"{}" else b"," + row.detail[1:])


class ReportData:
    """Accumulates replay results and encodes them for the report page."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._timelines: list[tuple[RunId, _Timeline]] = []
        self._timelines_by_run: dict[RunId, _Timeline] = {}
        self._peak_limit_usage: dict[str, Json] = {}
        self._notices: list[str] = []
        # The number of decisions that were not replayed for their details.
        self.omitted_count = 0

    def add_result(self, result: Result) -> None:
        """Add `result`; a diagnostic or a malformed trace event becomes a notice."""
        if isinstance(result, Diagnostic):
            self._notices.append(str(result))
            return
        try:
            self._add_entry(result)
        except (LookupError, TypeError, ValueError, AttributeError):
            if result.run.source != "trace":
                raise
            self._notices.append(
                f"{result.run.file}: a damaged event of {self._timelines_by_run[result.run].label} is left out"
            )

    def _add_entry(self, entry: Entry) -> None:
        """Add `entry` to its run's timeline, which a run start creates. A finding also becomes a notice."""
        if isinstance(entry, RunStartEntry):
            label = entry.label.removeprefix("session ") if entry.run.source == "trace" else entry.label
            self._timelines_by_run[entry.run] = _Timeline(label or f"run {entry.run.position}")
            self._timelines.append((entry.run, self._timelines_by_run[entry.run]))
        timeline = self._timelines_by_run[entry.run]
        match entry:
            case DecisionEntry():
                timeline.add_decision(entry, self._build_decision_row(entry, timeline))
            case ResultEntry():
                timeline.add_result(entry)
            case EventEntry():
                timeline.add_event(entry.kind, entry.text, {"text": details.truncate_text(entry.text)})
            case RankingEntry():
                best = "" if entry.best is None else f", best {entry.ranked[entry.best]['tool']}"
                timeline.add_event("ranking", entry.status + best, details.build_ranking_details(entry))
            case PlanEntry():
                timeline.add_event("plan", entry.plan["status"], details.build_plan_details(entry))
            case DiagnosticEntry():
                timeline.add_event(
                    "finding" if entry.finding else "remark", entry.text, {"text": details.truncate_text(entry.text)}
                )
                if entry.finding:
                    self._notices.append(str(Diagnostic(entry.run.file, entry.line, 0, entry.text)))

    def _build_decision_row(self, call: DecisionEntry, timeline: _Timeline) -> _Row:
        """Return the row for `call`, and update the peak usage of its limits."""
        verdict_fields, limits = details.get_displayed_verdict(call), (call.inspection or {}).get("limits", ())
        self.omitted_count += bool(call.inspection and "omitted" in call.inspection)
        for name, key, used, maximum in limits:
            share = used / maximum if maximum else 1
            if name not in self._peak_limit_usage or share > self._peak_limit_usage[name]["share"]:
                self._peak_limit_usage[name] = {
                    "name": name,
                    "key": key,
                    "used": used,
                    "maximum": maximum,
                    "share": share,
                }
        return _Row(
            "shadow" if call.shadow and call.verdict == "allow" else call.verdict,
            details.format_arguments(call.args)[:MAX_SUMMARY_LENGTH],
            _encode_detail(details.build_decision_details(call, timeline.indexes_by_call_number)),
            call.time,
            details.truncate_text(call.tool, 200),
            details.truncate_text(call.call_id or "", 200),
            tuple(verdict_fields["rules"]),
            verdict_fields["remedy"]["kind"] if verdict_fields.get("remedy") else "",
            tuple([limit[0] for limit in limits]),
        )

    def _list_rows(self) -> list[_Row]:
        """Return the rows of all sessions, session by session."""
        return [row for _, timeline in self._timelines for row in timeline.rows]

    def encode_blocks(self) -> Iterator[bytes]:
        """Yield the rows' details as JSON arrays of BLOCK_SIZE entries."""
        rows = self._list_rows()
        for start in range(0, len(rows), BLOCK_SIZE):
            yield b"[" + b",".join(row.detail for row in rows[start : start + BLOCK_SIZE]) + b"]"

    def build_index(self) -> Json:
        """Return the columnar index of all rows; a column such as `tool` holds indexes into the list `tools`."""
        rows = self._list_rows()
        index: Json = {
            name: [getattr(row, name) for row in rows] for name in ("text", "call_id", "allowed_after", "result")
        }
        index["changed_rows"] = [row_index for row_index, row in enumerate(rows) if row.was_changed]
        index["omitted_count"] = self.omitted_count
        index["kinds"], index["kind"] = _encode_column((row.kind for row in rows), _VERDICTS)
        index["tools"], index["tool"] = _encode_column(row.tool for row in rows)
        index["remedies"], index["remedy"] = _encode_column(row.remedy for row in rows)
        rule_sets, index["rule_set"] = _encode_column(row.rules for row in rows)
        index["rules"] = sorted({rule for rules in rule_sets for rule in rules})
        index["rule_sets"] = [[index["rules"].index(rule) for rule in rules] for rules in rule_sets]
        index["limits"] = [
            {**limit, "rows": [row_index for row_index, row in enumerate(rows) if limit["name"] in row.limits]}
            for limit in sorted(self._peak_limit_usage.values(), key=lambda limit: -limit["share"])
        ]
        notices = [details.truncate_text(_escape_surrogates(notice), 500) for notice in self._notices[:MAX_NOTICES]]
        index |= {"block": BLOCK_SIZE, "notices": notices, "notice_count": len(self._notices)}
        return index | self._build_session_index() | {"policy": _escape_surrogates(self._settings.policy or "")}

    def _has_real_times(self, run: RunId, timeline: _Timeline) -> bool:
        """Return whether `run` has recorded times; scenarios and untimed transcripts use a synthetic clock."""
        if run.source != "transcript":
            return run.source == "trace"
        return not self._settings.now and all(row.time != self._settings.start_time for row in timeline.rows)

    def _build_session_index(self) -> Json:
        """Return the index's session data: each label, file and row range, and the time of every row."""
        timed = all(self._has_real_times(*pair) for pair in self._timelines)
        offsets = accumulate((len(timeline.rows) for _, timeline in self._timelines), initial=0)
        sessions, times = [], []
        for (run, timeline), offset in zip(self._timelines, offsets, strict=False):
            names = {
                "label": details.truncate_text(_escape_surrogates(timeline.label), 200),
                "file": _escape_surrogates(run.file),
            }
            is_timed = timed or self._has_real_times(run, timeline)
            sessions.append({**names, "first": offset, "size": len(timeline.rows), "timed": is_timed})
            start = next((row.time for row in timeline.rows if row.time), 0)
            times += [round(row.time or start, 3) if timed else 0 for row in timeline.rows]
        files = list(dict.fromkeys(session["file"] for session in sessions))
        return {"sessions": sessions, "time": times, "timed": timed, "files": files}


def _encode_detail(detail: Json) -> bytes:
    """Encode `detail` as JSON and copy it, since orjson over-allocates each result by kilobytes."""
    return bytes(memoryview(orjson.dumps(detail, str)))


def _encode_column(values: Iterable[Hashable], leading_values: Iterable[str] = ()) -> tuple[list[Any], list[int]]:
    """Return the distinct `values`, after `leading_values`, and each value's index in that list."""
    indexes: dict[Hashable, int] = {value: index for index, value in enumerate(leading_values)}
    column = [indexes.setdefault(value, len(indexes)) for value in values]
    return list(indexes), column


def _escape_surrogates(text: str) -> str:
    """Escape the surrogates in `text`, which come from file names that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
