"""End the sessions that have been idle for long."""

import argparse
import json

from gatekeeper.cli.options import add_store_options, open_gate
from gatekeeper.expr.functions import parse_duration
from gatekeeper.expr.values import EvaluationError
from gatekeeper.formatting import format_count


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--idle", type=_parse_idle_seconds, required=True, metavar="DURATION", help="such as 30d or 12h"
    )
    add_store_options(parser, writes=True)


def run_command(options: argparse.Namespace) -> int:
    """End the sessions idle for longer than `options.idle`, and print their number."""
    with open_gate(options) as gate:
        ended_count = gate.expire(options.idle)
    print(
        json.dumps({"ended": ended_count})
        if options.format == "json"
        else f"Ended {format_count(ended_count, 'session')}."
    )
    return 0


def _parse_idle_seconds(text: str) -> float:
    try:
        return parse_duration(text).total_seconds()
    except (EvaluationError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 30d, 12h or 1h30m") from None
