"""Extract a traced decision as a scenario that reproduces it."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from gatekeeper.cli import EXIT_FINDING
from gatekeeper.errors import Diagnostic, GatekeeperError
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.replay.results import DiagnosticEntry
from gatekeeper.replay.scenario_extraction import DecisionSelector, SessionHistory, read_history, write_scenario
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE")
    selection = parser.add_argument_group("the decision, which must match all that is given")
    selection.add_argument("--seq", type=int, metavar="N", help="the event's `seq`")
    selection.add_argument("--line", type=int, metavar="N", help="its line in the trace")
    selection.add_argument("--call", metavar="ID", help="its `call_id` or `call`; with --run, its position")
    selection.add_argument("--run", type=int, metavar="N", help="its run, as replay and diff number them")
    selection.add_argument("--session", metavar="ID")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: cut-LINE.yaml")
    parser.add_argument("--policy", metavar="FILE", help="name this policy, instead of writing the trace's beside it")
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def run_command(options: argparse.Namespace) -> int:
    """Write the selected decision as a scenario and replay it. Return 1 if it does not reproduce the decision."""
    selector = DecisionSelector(options.seq, options.line, options.session, options.run, options.call)
    if selector == DecisionSelector():
        raise GatekeeperError("no decision selected: give --seq N, --line N, --call ID, or --run N --call N")
    history = read_history(options.trace, selector)
    output = options.output or Path(f"cut-{history.line}.yaml")
    for file in write_scenario(history, output, options.policy, overwrite=options.force):
        print(escape_unprintable(f"Wrote {file}"))
    if diagnostics := list(_verify_scenario(output)):
        sys.stdout.flush()
        lines = [
            "The scenario does not reproduce the decision.",
            *map(str, diagnostics),
            *_list_divergence_causes(history, options.policy),
        ]
        print(*map(escape_unprintable, lines), sep="\n", file=sys.stderr)
        return EXIT_FINDING
    print(escape_unprintable(f"Replayed it: {history.decision.tool} gets {history.decision.verdict}, as in the trace."))
    if history.has_masked_secrets:
        print("It holds [secret:...] in place of secrets, so a rule that reads them may hold for another reason.")
    return 0


def _verify_scenario(scenario: Path) -> Iterator[Diagnostic]:
    """Replay `scenario` and yield its input errors and failed expectations."""
    for result in replay([scenario], Settings()):
        if isinstance(result, Diagnostic):
            yield result
        elif isinstance(result, DiagnosticEntry) and result.finding:
            yield Diagnostic(result.run.file, result.line, 0, result.text)


def _list_divergence_causes(history: SessionHistory, policy: str | None) -> Iterator[str]:
    """Yield the likely reasons why the scenario extracted from `history` does not reproduce its decision."""
    if history.has_masked_secrets:
        yield "In this session secrets are masked: the rules saw real values, and the trace holds only their digests."
        yield "Replace each [secret:...] with a made-up value of the same kind."
    if history.invalid_line_count:
        yield f"{format_count(history.invalid_line_count, 'line')} of the trace could not be read."
    if policy:
        yield f"{policy} may not be the policy that decided; without --policy, the trace's own is used."
    if not (history.has_masked_secrets or history.invalid_line_count or policy):
        yield "The trace may lack the start of the session, as when a rotated part was deleted."
