"""Compare two policies on the same scenarios, transcripts and traces."""

import argparse
from collections.abc import Iterator

from gatekeeper.cli import EXIT_FINDING, EXIT_INVALID_INPUT
from gatekeeper.cli.options import create_integer_parser
from gatekeeper.cli.output.formatters import format_json, format_json_call, format_reasons, format_run_title
from gatekeeper.cli.replay_inputs import add_input_options, build_replay_settings, print_diagnostic
from gatekeeper.errors import Diagnostic
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.replay.changes import CHANGE_KINDS, ChangeGroup, ChangeTotals, DecisionChange, compare_policies
from gatekeeper.replay.results import DiagnosticEntry, get_entry_fields
from gatekeeper.state.payloads import Json

_TITLES = {
    "allowed": "newly allowed",
    "looser": "now asking, where it was denied",
    "stricter": "stricter",
    "reasons": "same verdict, other reasons",
}


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the policy as it was")
    parser.add_argument("new", metavar="NEW", help="the policy as it would be")
    add_input_options(parser)
    parser.add_argument(
        "--format",
        choices=("text", "json", "jsonl"),
        default="text",
        help="text and json are grouped by rule; jsonl has a line for each change, as it is found",
    )
    parser.add_argument(
        "--examples",
        type=create_integer_parser(minimum=0),
        default=3,
        metavar="N",
        help="calls to show for a rule (default: 3)",
    )
    parser.add_argument(
        "--fail-on", choices=("looser", "any", "never"), default="any", help="which changes exit 1 (default: any)"
    )


def run_command(options: argparse.Namespace) -> int:
    """Replay the inputs under both policies, print the changed decisions and return the exit status."""
    totals = ChangeTotals(options.examples)
    settings = build_replay_settings(options, None)
    for item in compare_policies(options.paths, options.old, options.new, settings):
        if isinstance(item, Diagnostic | DiagnosticEntry):
            totals.error_count += isinstance(item, Diagnostic)
            print_diagnostic(item)
            continue
        totals.add_change(item)
        if item and options.format == "jsonl":
            print(format_json(_build_change_fields(item)))
    if options.format == "json":
        print(format_json(_build_total_fields(totals), indent=2))
    elif options.format == "text" and (totals.compared_count or not totals.error_count):
        print(*_format_totals(totals), sep="\n")
    if totals.error_count:
        return EXIT_INVALID_INPUT
    failing = {"any": totals.counts_by_kind.total(), "looser": totals.loosened_count, "never": 0}
    return EXIT_FINDING if failing[options.fail_on] else 0


def _build_change_fields(change: DecisionChange) -> Json:
    """Return the JSON object for one changed decision: the call, the kind of change and both verdicts."""
    call = change.call
    location = {
        "file": call.run.file,
        "run": call.run.position,
        "call": call.call,
        "tool": call.tool,
        "args": call.args,
    }
    classification = {"change": change.kind, "rules": change.rules, "shadow": change.shadow}
    return {**location, **classification, "old": change.old, "new": change.new}


def _build_total_fields(totals: ChangeTotals) -> Json:
    """Return the JSON summary of `totals`: counts by kind of change, and groups with examples."""
    groups = [
        {
            "change": g.kind,
            "rule": g.rule,
            "calls": g.verdicts.total(),
            "examples": [*map(_build_change_fields, g.examples)],
        }
        for g in totals.groups
    ]
    return {
        "compared": totals.compared_count,
        "changes": {kind: totals.counts_by_kind[kind] for kind in CHANGE_KINDS},
        "groups": groups,
    }


def _format_totals(totals: ChangeTotals) -> Iterator[str]:
    """Yield the text report for `totals`: the groups under each kind of change, then a summary line."""
    kinds, groups = [kind for kind in CHANGE_KINDS if totals.counts_by_kind[kind]], totals.groups
    for kind in kinds:
        yield f"{_TITLES[kind].capitalize()}: {format_count(totals.counts_by_kind[kind], 'call')}"
        yield from (f"  {line}" for group in groups if group.kind == kind for line in _format_group(group))
        yield ""
    counts = "; ".join(f"{totals.counts_by_kind[kind]:,} {_TITLES[kind]}" for kind in kinds)
    yield (
        f"{totals.counts_by_kind.total():,} of {format_count(totals.compared_count, 'decision')} "
        f"changed{': ' * bool(kinds)}{counts}."
    )
    if totals.error_count:
        yield (
            f"Some input could not be compared: {format_count(totals.error_count, 'error')}, listed on standard error."
        )


def _format_group(group: ChangeGroup) -> Iterator[str]:
    """Yield the lines for one rule's changes: verdict counts, then example calls with old and new reasons."""
    transitions = ", ".join(f"{count:,} {old} -> {new}" for (old, new), count in group.verdicts.most_common())
    yield f"{escape_unprintable(group.rule)}: {transitions}"
    for change in group.examples:
        yield f"  {format_json_call(get_entry_fields(change.call))}"
        yield f"    {format_run_title(change.call.run)}, call {change.call.call}" + " (in shadow mode)" * change.shadow
        for label, side in (("was", change.old), ("now", change.new)):
            lines = format_reasons([reason for reason in side["reasons"] if reason["rule"] == group.rule])
            yield from (f"    {'   ' if index else label} {line}" for index, line in enumerate(lines))
    if group.examples and (omitted_count := group.verdicts.total() - len(group.examples)):
        yield f"  and {omitted_count:,} more"
