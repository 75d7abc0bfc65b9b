"""Find a plan, and show how it was found."""

import argparse
import json
import sys

from gatekeeper.cli import EXIT_FINDING
from gatekeeper.cli.options import (
    add_context_option,
    add_functions_option,
    add_now_option,
    create_integer_parser,
    reject_options,
)
from gatekeeper.cli.output.plan_reports import parse_search_method, print_plan_report
from gatekeeper.errors import GatekeeperError
from gatekeeper.planning import solver
from gatekeeper.planning.heuristics import HEURISTICS
from gatekeeper.planning.search import DEFAULT_WEIGHT, STRATEGIES


def configure_parser(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("policy", nargs="?", metavar="POLICY", help="a policy file")
    source.add_argument("--pddl", nargs=2, metavar=("DOMAIN", "PROBLEM"), help="STRIPS files, with or without types")
    parser.add_argument("--format", choices=("text", "json"), default="text")

    start = parser.add_argument_group("with a policy")
    start.add_argument("--goal", help="a condition, such as \"refunded('A1')\"")
    start.add_argument("--given", action="append", default=[], metavar="FACT", help="holds at the start (repeatable)")
    add_context_option(start)
    add_now_option(start)
    add_functions_option(start)

    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--explain", action="store_true", help="show the regression, subgoal by subgoal")
    mode.add_argument("--compare", action="store_true", help="tabulate every strategy")
    mode.add_argument("--audit", action="store_true", help="check the heuristics against true costs")

    search = parser.add_argument_group("search", "With none of these, the plan is a cheapest one.")
    search.add_argument("--strategy", choices=STRATEGIES)
    search.add_argument("--direction", choices=solver.DIRECTIONS)
    search.add_argument("--heuristic", choices=HEURISTICS)
    search.add_argument(
        "--weight", type=_parse_weight, help=f"of the heuristic in wastar (default: {DEFAULT_WEIGHT:g})"
    )
    search.add_argument("--no-mutexes", action="store_true", help="keep impossible subgoals")
    search.add_argument("--budget", type=create_integer_parser(1), metavar="NODES", help="the most nodes to generate")


def run_command(options: argparse.Namespace) -> int:
    """Plan for a policy's goal or a PDDL problem, print the result and return the exit status."""
    if options.policy:
        return _plan_from_policy(options)
    from gatekeeper.planning.pddl import load_pddl

    reject_options(options, ["goal", "given", "context", "now", "functions"], "--pddl")
    return print_plan_report(load_pddl(*options.pddl), options)


def _plan_from_policy(options: argparse.Namespace) -> int:
    """Plan for `options.goal` in a new session of the policy, print the result and return the exit status."""
    # Imported here, so that PDDL does not wait for the engine to load.
    from gatekeeper.cli.output.formatters import format_plan
    from gatekeeper.replay import goals
    from gatekeeper.replay.results import build_plan_fields
    from gatekeeper.replay.settings import Settings

    if not options.goal:
        raise GatekeeperError("a policy needs a --goal, such as \"refunded('A1')\"")
    settings = Settings(now=options.now, context=dict(options.context), functions_module=options.functions)
    session = goals.create_initial_session(options.policy, options.goal, options.given, settings)
    if options.explain or options.compare or options.audit or options.budget or parse_search_method(options):
        status = print_plan_report(goals.build_readable_task(session), options)
    else:
        plan = build_plan_fields(session.plan())
        print(json.dumps(plan) if options.format == "json" else "\n".join(format_plan(plan)))
        status = 0 if plan["status"] == "solved" else EXIT_FINDING
    if status and (missing_keys := goals.find_missing_context_keys(session)):
        print(
            f"The policy reads context that is unset: {', '.join(missing_keys)}. Use --context KEY=VALUE.",
            file=sys.stderr,
        )
    return status


def _parse_weight(text: str) -> float:
    try:
        return solver.Method(weight=float(text)).weight
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number") from None
