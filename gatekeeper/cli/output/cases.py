"""Represent a replay as one test case per run, for the JUnit, Markdown and pytest reports."""

from dataclasses import dataclass, field

from gatekeeper.cli.output.formatters import format_json_call, format_run_title
from gatekeeper.cli.output.text_report import format_plain_entry
from gatekeeper.errors import Diagnostic
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.replay.results import (
    DecisionEntry,
    DiagnosticEntry,
    Entry,
    Result,
    RunId,
    RunStartEntry,
    get_entry_fields,
)

_MAX_LINES = 200


@dataclass(slots=True)
class Excerpt:
    """The first lines of a text, with a count of the omitted ones."""

    lines: list[str] = field(default_factory=list)
    omitted_count: int = 0

    def add_lines(self, lines: list[str]) -> None:
        """Append as many of `lines` as fit, and count the rest as omitted."""
        capacity = _MAX_LINES - len(self.lines)
        self.lines += lines[:capacity]
        self.omitted_count += len(lines[capacity:])

    @property
    def text(self) -> str:
        """The kept lines, followed by the number of omitted ones if any."""
        return "\n".join(
            [*self.lines, *[f"  ... and {format_count(self.omitted_count, 'more line')}"] * bool(self.omitted_count)]
        )


@dataclass(slots=True)
class RunCase:
    """The test result of one run. Control characters are escaped in every field except `run`."""

    run: RunId
    label: str
    # `headline` is the first failure; `failures` lists each one after the step that caused it.
    headline: str = ""
    failures: Excerpt = field(default_factory=Excerpt)
    listing: Excerpt = field(default_factory=Excerpt)

    @property
    def title(self) -> str:
        """The run's file and position, followed by its label if it has one."""
        return format_run_title(self.run) + (f": {self.label}" if self.label else "")


class RunCases:
    """Collects replay results into one `RunCase` per run."""

    def __init__(self, failing_verdicts: tuple[str, ...] = ()) -> None:
        """A run fails if it has a finding or a verdict in `failing_verdicts`."""
        self.by_run: dict[RunId, RunCase] = {}
        self.diagnostics: list[Diagnostic] = []
        self._failing_verdicts = failing_verdicts
        self._previous: Entry | None = None

    def add_result(self, result: Result, *, listed: bool = False) -> None:
        """Add `result` to its run's case, and to the case's listing if `listed`."""
        if isinstance(result, Diagnostic):
            self.diagnostics.append(result)
            return
        if isinstance(result, RunStartEntry):
            self.by_run.setdefault(result.run, RunCase(result.run, escape_unprintable(result.label)))
            self._previous = None
            return
        case = self.by_run[result.run]
        if listed:
            case.listing.add_lines(format_plain_entry(result))
        if not isinstance(result, DiagnosticEntry):
            self._previous = result
        if isinstance(result, DiagnosticEntry) and result.finding:
            self._record_failure(case, escape_unprintable(f"line {result.line}: {result.text}"))
            case.failures.add_lines(format_plain_entry(result))
        elif isinstance(result, DecisionEntry) and result.verdict in self._failing_verdicts:
            self._record_failure(case, f"{result.verdict}: {format_json_call(get_entry_fields(result))}")

    def _record_failure(self, case: RunCase, headline: str) -> None:
        """Set `headline` on `case` if it has none, and add the run's latest step to its failure listing."""
        case.headline = case.headline or headline
        if self._previous and self._previous.run == case.run:
            case.failures.add_lines(format_plain_entry(self._previous))
        self._previous = None
