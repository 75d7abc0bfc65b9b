"""Render a replay as Markdown, for a pull request or CI summary. Text from input files is formatted as code."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gatekeeper.cli.output.cases import RunCases
from gatekeeper.cli.output.formatters import format_coverage_summary, format_totals
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.replay.coverage import Coverage
from gatekeeper.replay.results import ReplaySummary

_MAX_RUNS = 50


def render_markdown(cases: RunCases, summary: ReplaySummary, coverage: Coverage | None) -> str:
    return "\n\n".join(_generate_blocks(cases, summary, coverage))


def _generate_blocks(cases: RunCases, summary: ReplaySummary, coverage: Coverage | None) -> Iterator[str]:
    """Yield the Markdown blocks of the report: totals, rules, errors, failures, coverage and calls."""
    failed = [case for case in cases.by_run.values() if case.headline]
    yield "# gatekeeper replay"
    yield f"{format_totals(summary)}." + f" **{format_count(len(failed), 'run')} failed.**" * bool(failed)
    if summary.rules:
        columns = ("deny", "ask", "shadow")
        rows = (
            [_format_cell(rule), *(f"{counts[column]:,}" for column in columns)]
            for rule, counts in summary.sorted_rules
        )
        yield _format_table(["rule", *columns], rows)
    if cases.diagnostics:
        yield "## Unusable input"
        yield _format_code_block("\n".join(escape_unprintable(str(diagnostic)) for diagnostic in cases.diagnostics))
    yield from _format_runs("Failed", [(case.title, case.failures.text) for case in failed])
    for policy in coverage.policies.values() if coverage else ():
        yield f"## Coverage of {_format_inline_code(policy.file)}"
        yield f"{format_coverage_summary(policy)}."
        gaps = [
            [_format_cell(name), f"{t.passed:,}", f"{t.failed:,}", t.gap]
            for name, t in policy.guard_counts.items()
            if t.gap
        ]
        if gaps:
            yield _format_table(["rule", "passed", "failed", "gap"], gaps)
    yield from _format_runs(
        "Calls", [(case.title, case.listing.text) for case in cases.by_run.values() if case.listing.lines]
    )


def _format_runs(heading: str, runs: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Yield `heading`, then a title and code block for each (title, text) in `runs`, up to a limit."""
    if runs:
        yield f"## {heading}"
    for title, text in runs[:_MAX_RUNS]:
        yield f"### {_format_inline_code(title)}"
        yield _format_code_block(text)
    if len(runs) > _MAX_RUNS:
        yield f"And {format_count(len(runs) - _MAX_RUNS, 'more run')}."


def _format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def _format_cell(text: str) -> str:
    """Format `text` as code in a table cell, hex-escaping `|` because renderers disagree on backslash escapes."""
    return _format_inline_code(text.replace("|", "\\x7c"))


def _format_inline_code(text: str) -> str:
    delimiter, padding = _build_delimiter(text, 1), " " * ("`" in text or not text)
    return f"{delimiter}{padding}{escape_unprintable(text)}{padding}{delimiter}"


def _format_code_block(text: str) -> str:
    delimiter = _build_delimiter(text, 3)
    return f"{delimiter}text\n{text}\n{delimiter}"


def _build_delimiter(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than any sequence of them in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
