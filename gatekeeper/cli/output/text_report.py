"""Format a replay as text for a terminal."""

import io
import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

from gatekeeper.cli.output import formatters
from gatekeeper.cli.output.formatters import format_json_call
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.replay.results import (
    DecisionEntry,
    DiagnosticEntry,
    Entry,
    EventEntry,
    PlanEntry,
    RankingEntry,
    ReplaySummary,
    RunId,
    RunStartEntry,
    format_outcome,
    get_entry_fields,
)
from gatekeeper.state.payloads import Json

_COLOURS = {"allow": "32", "ask": "33", "deny": "31", "FAILED": "1;31", "heading": "1", "note": "2"}
_LABEL_WIDTH, _PROSE_WIDTH, _MAX_MESSAGE_LENGTH = 9, 100, 200
_MARGIN = " " * (2 + _LABEL_WIDTH)


class TextReport:
    """Writes replay entries to a stream as they arrive, under a heading for each run."""

    def __init__(self, stream: TextIO, details: bool = True) -> None:
        self._stream, self._details = stream, details
        self._coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._runs: dict[RunId, RunStartEntry] = {}
        self._current: RunId | None = None

    def write_entry(self, entry: Entry) -> None:
        """Write `entry`, preceded by its run's heading if the run has changed. A run start is only remembered."""
        if isinstance(entry, RunStartEntry):
            if entry.run.source != "trace":  # only a trace comes back to an earlier run
                self._runs.clear()
            self._runs[entry.run] = entry
            return
        if entry.run != self._current:
            self._write_lines(self._format_heading(self._runs[entry.run]))
            self._current = entry.run
        self._write_lines(self.format_entry(entry))

    def write_summary(self, summary: ReplaySummary) -> None:
        """Write the totals and the per-rule table of `summary`, if there were any runs."""
        if summary.run_count:
            self._write_lines([*[""] * bool(self._current), *self._format_summary(summary)])

    def _write_lines(self, lines: Iterable[str]) -> None:
        self._stream.write("".join(f"{line}\n" for line in lines))

    def _apply_style(self, text: str, style: str) -> str:
        """Wrap `text` in the ANSI colour for `style`, if colours are enabled."""
        return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if self._coloured and style in _COLOURS else text

    def _format_item(self, label: str, text: str, details: Iterable[str] = ()) -> Iterator[str]:
        """Yield `label` and `text` in two columns, then each of `details` indented below them."""
        yield f"  {self._apply_style(label, label)}{' ' * (_LABEL_WIDTH - len(label))}{text}"
        yield from (_MARGIN + line for line in details)

    def _format_heading(self, start: RunStartEntry) -> Iterator[str]:
        """Yield the title and wrapped description of the run that `start` begins."""
        title = formatters.format_run_title(start.run)
        if self._current:
            yield ""
        yield self._apply_style(escape_unprintable(f"{title}: {start.label}" if start.label else title), "heading")
        yield from map(escape_unprintable, textwrap.wrap(start.about, _PROSE_WIDTH))
        if start.about:
            yield ""

    def format_entry(self, entry: Entry) -> Iterator[str]:
        """Yield the text lines for a decision, event, ranking, plan or diagnostic `entry`."""
        match entry:
            case DecisionEntry():
                yield from self._format_decision(entry)
            case EventEntry(kind="note"):
                wrapped = textwrap.wrap(entry.text, _PROSE_WIDTH)
                yield from (self._apply_style(f"  # {escape_unprintable(line)}", "note") for line in wrapped)
            case EventEntry():
                truncated = entry.text[:_MAX_MESSAGE_LENGTH] + "..." * (len(entry.text) > _MAX_MESSAGE_LENGTH)
                yield from self._format_item(entry.kind, escape_unprintable(truncated))
            case RankingEntry():
                yield from self._format_item("rank", f"status: {entry.status}", self._format_ranking(entry))
            case PlanEntry():
                *steps, conclusion = formatters.format_plan(entry.plan)
                yield from self._format_item("plan", conclusion, steps)
            case DiagnosticEntry():
                text = escape_unprintable(f"{entry.run.file}:{entry.line}: {entry.text}")
                yield from self._format_item("FAILED" if entry.finding else "notice", text)

    def _format_decision(self, call: DecisionEntry) -> Iterator[str]:
        """Return the lines for `call`: verdict, outcome, reasons, remedy, and any shadow or recorded verdict."""
        fields = get_entry_fields(call)
        text = format_json_call(fields)
        if call.outcome not in (None, "succeeded"):
            text += f"  -> {escape_unprintable(format_outcome(str(call.outcome), call.cause))}"
        details = list(_format_reasons_and_remedy(fields, self._details))
        if call.shadow:
            details.append(f"in shadow mode; enforced, it would be {call.shadow['verdict']}:")
            details += (f"  {line}" for line in _format_reasons_and_remedy(call.shadow, self._details))
        if call.recorded:
            details.append(f"recorded: {_summarize_verdict(call.recorded)}")
        return self._format_item(call.verdict, text, details)

    def _format_ranking(self, ranking: RankingEntry) -> Iterator[str]:
        """Yield the score table of `ranking`, then its blocked calls with their reasons."""
        yield from formatters.format_scores(ranking.ranked, None if ranking.status == "done" else ranking.best)
        if ranking.blocked:
            yield "blocked:"
        for call in ranking.blocked:
            yield f"  {self._apply_style(call['verdict'].ljust(5), call['verdict'])} {format_json_call(call)}"
            yield from (f"        {line}" for line in formatters.format_reasons(call["reasons"], self._details))

    def _format_summary(self, summary: ReplaySummary) -> Iterator[str]:
        """Yield the totals, a table of blocks by rule, and the counts of changes, failures and errors."""
        yield self._apply_style(formatters.format_totals(summary), "heading")
        if summary.rules:
            columns = ["deny", "ask", *["shadow"] * any(counts["shadow"] for counts in summary.rules.values())]
            width = max(map(len, ["rule", *summary.rules]))
            yield f"  {'rule':{width}}" + "".join(f"{column:>8}" for column in columns)
            for rule, counts in summary.sorted_rules:
                yield f"  {escape_unprintable(rule):{width}}" + "".join(f"{counts[column]:8,}" for column in columns)
        if summary.changed_count:
            yield f"{format_count(summary.changed_count, 'decision')} changed from the recorded."
        if summary.finding_count:
            yield self._apply_style(f"{format_count(summary.finding_count, 'check')} FAILED.", "FAILED")
        if summary.error_count:
            yield (
                f"Some input could not be used: {format_count(summary.error_count, 'error')}, listed on standard error."
            )


def format_plain_entry(entry: Entry) -> list[str]:
    """Return the lines for `entry` without colour codes."""
    return list(TextReport(io.StringIO()).format_entry(entry))


def _format_reasons_and_remedy(verdict_fields: Json, details: bool) -> Iterator[str]:
    yield from formatters.format_reasons(verdict_fields.get("reasons", ()), details)
    if verdict_fields.get("remedy"):
        yield from formatters.format_remedy(verdict_fields["remedy"])


def _summarize_verdict(verdict_fields: Json) -> str:
    """Return one line with the verdict, rules, remedy kind and shadow verdict in `verdict_fields`."""
    text = verdict_fields["verdict"]
    if verdict_fields["rules"]:
        text += f" by {', '.join(verdict_fields['rules'])}, remedy {(verdict_fields['remedy'] or {}).get('kind')}"
    return escape_unprintable(text) + (
        f" (in shadow mode: {_summarize_verdict(verdict_fields['shadow'])})" if verdict_fields["shadow"] else ""
    )
