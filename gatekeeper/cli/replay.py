"""Replay scenarios, transcripts and traces."""

import argparse
import sys

from gatekeeper.cli import EXIT_FINDING, EXIT_INVALID_INPUT
from gatekeeper.cli.output.cases import RunCases
from gatekeeper.cli.output.formatters import format_coverage, format_json
from gatekeeper.cli.output.progress import Progress
from gatekeeper.cli.output.text_report import TextReport
from gatekeeper.cli.replay_inputs import add_input_options, build_replay_settings, print_diagnostic
from gatekeeper.errors import Diagnostic, GatekeeperError
from gatekeeper.policy import shipped
from gatekeeper.replay.coverage import Coverage
from gatekeeper.replay.host_sessions import HOST_NAMES, find_session_files
from gatekeeper.replay.results import (
    DecisionEntry,
    DiagnosticEntry,
    Entry,
    ReplaySummary,
    RunStartEntry,
    get_entry_fields,
)
from gatekeeper.replay.stream import replay

_FAILING_VERDICTS = {None: (), "deny": ("deny",), "ask": ("ask", "deny")}


def configure_parser(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser, requires_paths=False)
    parser.add_argument(
        "--host",
        choices=HOST_NAMES,
        help="replay this coding agent's own sessions, by default with --policy coding and --show blocked",
    )
    parser.add_argument("--policy", metavar="FILE", help="needed for transcripts; overrides what other files name")
    parser.add_argument("--format", choices=("text", "jsonl", "junit", "markdown"), default="text")
    parser.add_argument("--fail-on", choices=("deny", "ask"), help="exit 1 if a call gets this verdict, or a worse one")
    parser.add_argument(
        "--show",
        choices=("all", "blocked", "summary"),
        help="list everything, only the calls that are blocked or changed, or none; findings are always listed "
        "(default: all; for markdown, blocked)",
    )
    parser.add_argument("--details", action="store_true", help="print every failed condition of a rule, with values")
    parser.add_argument("--coverage", action="store_true", help="list the rules that never passed or never failed")
    parser.add_argument("--fail-on-gaps", action="store_true", help="as --coverage, and exit 1 if there are any")


def run_command(options: argparse.Namespace) -> int:
    """Replay the inputs, print them in the selected format and return the exit status."""
    if options.host:
        options.paths = options.paths or find_session_files(options.host)
        options.policy, options.show = options.policy or shipped.PREFIX + "coding", options.show or "blocked"
    elif not options.paths:
        raise GatekeeperError("nothing to replay: give a PATH, or --host")
    summary, progress = ReplaySummary(), Progress(sys.stderr)
    text = TextReport(sys.stdout, options.details) if options.format == "text" else None
    settings = build_replay_settings(options, options.policy)
    coverage = settings.coverage = Coverage() if options.coverage or options.fail_on_gaps else None
    cases = RunCases(_FAILING_VERDICTS[options.fail_on]) if options.format in ("junit", "markdown") else None
    show = options.show or ("blocked" if options.format == "markdown" else "all")
    settings.lists_messages = show == "all" and options.format != "jsonl"
    reported_notices: set[tuple[str, str]] = set()
    try:
        for result in replay(options.paths, settings):
            summary.add_result(result)
            if show == "summary" and isinstance(result, DiagnosticEntry) and not result.finding:
                # Every session of a long trace may have the same notice.
                if (result.run.file, result.text) in reported_notices:
                    continue
                reported_notices.add((result.run.file, result.text))
            if cases:
                cases.add_result(result, listed=not isinstance(result, Diagnostic) and _is_shown(result, show))
            if isinstance(result, Diagnostic):
                print_diagnostic(result, progress)
            elif not cases and _is_shown(result, show):
                progress.clear_before_output(sys.stdout)
                if text:
                    text.write_entry(result)
                else:
                    _print_json(result, progress)
            progress.show_summary(summary)
    finally:
        progress.clear_line()
    if text:
        text.write_summary(summary)
    if cases:
        from gatekeeper.cli.output.junit import render_junit
        from gatekeeper.cli.output.markdown import render_markdown

        as_xml = options.format == "junit"
        print(
            render_junit(cases, coverage, options.fail_on_gaps) if as_xml else render_markdown(cases, summary, coverage)
        )
    elif coverage and coverage.policies:
        print(*[""] * bool(text), *format_coverage(coverage), sep="\n", file=sys.stdout if text else sys.stderr)
    if summary.error_count:
        return EXIT_INVALID_INPUT
    gaps = options.fail_on_gaps and coverage and coverage.gap_count
    return (
        EXIT_FINDING
        if summary.finding_count or gaps or any(summary.verdicts[v] for v in _FAILING_VERDICTS[options.fail_on])
        else 0
    )


def _is_shown(entry: Entry, show: str) -> bool:
    """Return whether `entry` is printed at the `--show` level `show`."""
    if show == "all" or isinstance(entry, RunStartEntry | DiagnosticEntry):
        return True
    return (
        show == "blocked" and isinstance(entry, DecisionEntry) and bool(entry.rules or entry.shadow or entry.recorded)
    )


def _print_json(entry: Entry, progress: Progress) -> None:
    """Print a decision `entry` as one JSON line, or a diagnostic to standard error. Ignore other entries."""
    if isinstance(entry, DecisionEntry):
        fields = {"file": entry.run.file, "run": entry.run.position, **get_entry_fields(entry)}
        if entry.run.source != "trace":
            del fields["time"]  # it may be the moment of this replay, and the same input must print the same
        sys.stdout.write(format_json(fields) + "\n")
    elif isinstance(entry, DiagnosticEntry):
        print_diagnostic(entry, progress)
