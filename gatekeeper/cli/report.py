"""Write a replay as one HTML file."""

import argparse
import gc
import sys
from pathlib import Path

from gatekeeper.cli import EXIT_INVALID_INPUT
from gatekeeper.cli.output.progress import Progress
from gatekeeper.cli.replay_inputs import add_input_options, build_replay_settings, print_diagnostic
from gatekeeper.errors import Diagnostic
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.replay.output_files import check_replay_output, open_atomic_writer
from gatekeeper.replay.report.contents import ReportData
from gatekeeper.replay.report.document import render_report
from gatekeeper.replay.results import ReplaySummary
from gatekeeper.replay.stream import replay

MAX_INSPECTED = 2000


def configure_parser(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="the HTML file to write")
    parser.add_argument("--policy", metavar="FILE", help="needed for transcripts; without it, a trace is as recorded")
    parser.add_argument(
        "--all-details",
        action="store_true",
        help=f"reconstruct the state of every decision, also in a trace of over {MAX_INSPECTED:,} (slower)",
    )


def run_command(options: argparse.Namespace) -> int:
    """Replay the inputs, write the HTML report, print its totals and return the exit status."""
    settings = build_replay_settings(options, options.policy)
    settings.as_recorded = settings.inspect = True
    settings.max_inspected = None if options.all_details else MAX_INSPECTED
    check_replay_output(options.output, options.paths, options.policy)
    report_data, summary, progress = ReportData(settings), ReplaySummary(), Progress(sys.stderr)
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)  # the rows stay alive, so frequent collections would only rescan them
    try:
        for result in replay(options.paths, settings):
            summary.add_result(result)
            report_data.add_result(result)
            if isinstance(result, Diagnostic):
                print_diagnostic(result, progress)
            progress.show_summary(summary)
    finally:
        gc.set_threshold(*thresholds)
        progress.clear_line()
    if summary.run_count or not summary.error_count:
        with open_atomic_writer(options.output) as stream:
            stream.write(render_report(report_data))
        counts = ", ".join(f"{summary.verdicts[verdict]:,} {verdict}" for verdict in ("allow", "ask", "deny"))
        print(escape_unprintable(f"Wrote {options.output}: {counts}"))
        if omitted_count := report_data.omitted_count:
            print(f"State, passing rules and sources are omitted for {omitted_count:,} decisions; see --all-details.")
    return EXIT_INVALID_INPUT if summary.error_count else 0
