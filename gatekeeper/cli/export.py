"""Export decisions as OTLP spans or CSV."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from gatekeeper.cli import EXIT_INVALID_INPUT
from gatekeeper.cli.replay_inputs import add_input_options, build_replay_settings, print_diagnostic
from gatekeeper.errors import Diagnostic, GatekeeperError
from gatekeeper.extras import require_extra
from gatekeeper.formatting import format_count
from gatekeeper.policy.loader import read_policy_sources
from gatekeeper.replay.export.table import write_csv
from gatekeeper.replay.output_files import check_replay_output, open_atomic_writer
from gatekeeper.replay.results import Entry, ReplaySummary
from gatekeeper.replay.stream import replay
from gatekeeper.tracing.otlp import get_setting


def configure_parser(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    parser.add_argument("--policy", metavar="FILE", help="needed for transcripts; decides a trace's calls again")
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--endpoint", metavar="URL", help="OTLP over HTTP (default: $OTEL_EXPORTER_OTLP_ENDPOINT)")
    destination.add_argument("--csv", metavar="FILE", help="write this instead; - is standard output")
    parser.add_argument("--content", action="store_true", help="add arguments and reasons, with secrets masked")


def run_command(options: argparse.Namespace) -> int:
    """Replay the inputs, write the decisions as CSV or send them as OTLP spans, and return the exit status."""
    summary = ReplaySummary()
    entries = _replay_entries(options, summary)
    if options.csv == "-":
        write_csv(entries, sys.stdout, include_content=options.content)
    elif options.csv is not None:
        check_replay_output(Path(options.csv), options.paths, options.policy)
        with open_atomic_writer(Path(options.csv)) as stream:
            write_csv(entries, stream, include_content=options.content)
    else:
        _send_spans(entries, options)
    print(f"Exported {format_count(summary.verdicts.total(), 'decision')}.", file=sys.stderr)
    return EXIT_INVALID_INPUT if summary.error_count else 0


def _send_spans(entries: Iterator[Entry], options: argparse.Namespace) -> None:
    """Send `entries` as spans with stable ids to the OTLP endpoint. Raise GatekeeperError if none is set."""
    if not (options.endpoint or get_setting("TRACES", "ENDPOINT")):
        raise GatekeeperError("no destination: give --endpoint URL or --csv FILE, or set OTEL_EXPORTER_OTLP_ENDPOINT")
    with require_extra("otel"):
        from gatekeeper.replay.export.delivery import SpanSender
        from gatekeeper.replay.export.sessions import StableIds, emit_spans
    # Under another policy, context or time the decisions are others, and so get other ids.
    sources = list(read_policy_sources(options.policy).values()) if options.policy else []
    ids = StableIds((sources, sorted(dict(options.context).items()), options.now))
    with SpanSender(options.endpoint or None).open_tracer(ids) as tracer:
        emit_spans(entries, tracer, ids, include_content=options.content)


def _replay_entries(options: argparse.Namespace, summary: ReplaySummary) -> Iterator[Entry]:
    """Yield the replay's entries, adding each result to `summary` and printing diagnostics.

    Raise GatekeeperError if nothing was exported.
    """
    settings = build_replay_settings(options, options.policy)
    settings.as_recorded = True
    for result in replay(options.paths, settings):
        summary.add_result(result)
        if isinstance(result, Diagnostic):
            print_diagnostic(result)
        else:
            yield result
    if summary.error_count and not summary.verdicts.total():
        raise GatekeeperError("nothing was exported")
