"""Check the hash chains of traces."""

import argparse
import re
import sys

from gatekeeper.cli import EXIT_FINDING, EXIT_INVALID_INPUT
from gatekeeper.cli.options import add_key_file_option, read_trace_key
from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.tracing.rotation import find_missing_indexes, group_parts
from gatekeeper.tracing.verification import Verification, verify_trace


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("traces", nargs="+", metavar="TRACE", help="a trace, gzipped or not")
    add_key_file_option(parser)
    parser.add_argument(
        "--expect",
        type=_parse_hash,
        action="append",
        default=[],
        metavar="HASH",
        help="a hash noted earlier, which one of the traces must still hold (repeatable)",
    )


def run_command(options: argparse.Namespace) -> int:
    """Verify each trace and its rotated parts, print the problems and return the exit status."""
    key, missing, status = read_trace_key(options), set(options.expect), 0
    streams = group_parts(options.traces)
    for file, parts in streams.items():
        for gap in find_missing_indexes(parts):
            indexes = f"index {gap[0]}" if len(gap) == 1 else f"indexes {gap[0]} to {gap[-1]}"
            print(escape_unprintable(f"{file}: removed: no rotated part has {indexes}"))
            status = EXIT_FINDING
    for file in dict.fromkeys(part for parts in streams.values() for part in parts):
        try:
            result = verify_trace(file, key, options.expect)
        except InputError as error:
            print(escape_unprintable(str(error)), file=sys.stderr)
            status = EXIT_INVALID_INPUT
            continue
        _print_verification(file, result)
        missing -= result.found_hashes
        status = max(status, EXIT_FINDING if result.findings else 0)
    for expected in sorted(missing):
        print(f"{expected} is not in the chain: events were cut from the end, or the chain was rebuilt")
    return max(status, EXIT_FINDING if missing else 0)


def _parse_hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise argparse.ArgumentTypeError(f"expected a hash of 64 hexadecimal digits, not {text!r}")
    return text.lower()


def _print_verification(file: str, result: Verification) -> None:
    """Print each problem in `result`, then a summary line for `file`."""
    for (line, seq, event), damage, detail in result.problems:
        event_label = ", ".join(filter(None, [None if seq is None else f"seq {seq}", event]))
        print(
            escape_unprintable(
                str(Diagnostic(file, line, 0, f"{damage}{f' ({event_label})' if event_label else ''}: {detail}"))
            )
        )
    state = format_count(len(result.findings), "finding") if result.findings else "intact"
    last = f", last hash {result.last_hash}" if result.last_hash else ""
    print(escape_unprintable(f"{file}: {state}, {format_count(result.events, 'event')}{last}"))
