"""Check a policy before it ships."""

import argparse
import json
import math
import sys
from pathlib import Path

from gatekeeper.analysis.checking import CheckResult, check_policy
from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.lint.graph import render_mermaid
from gatekeeper.analysis.refutations import RefutationWriter
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.analysis.tool_schemas import read_tools
from gatekeeper.cli import EXIT_FINDING, EXIT_INVALID_INPUT
from gatekeeper.cli.options import add_functions_option, add_header_option, reject_options
from gatekeeper.cli.output.check_report import CheckReport
from gatekeeper.cli.output.progress import Progress
from gatekeeper.cli.replay_inputs import print_diagnostic
from gatekeeper.errors import Diagnostic, GatekeeperError, InputError
from gatekeeper.expr.scope import RESERVED_NAMES
from gatekeeper.policy.model import Policy
from gatekeeper.replay.settings import Settings

_DEFAULT_TIME_LIMIT_SECONDS = 60


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help="a policy file, or the name of a shipped policy")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--graph", action="store_true", help="only draw which tools unlock which, as Mermaid")
    parser.add_argument(
        "--function",
        type=_parse_function_name,
        action="append",
        default=[],
        metavar="NAME",
        help="a function that the application gives the policy (repeatable)",
    )
    add_functions_option(parser)
    parser.add_argument("--goal", action="append", default=[], help="a condition that calls must reach (repeatable)")
    parser.add_argument(
        "--tools",
        action="append",
        default=[],
        metavar="SOURCE",
        help="compare with a schema file, Python functions, or an MCP server's URL or quoted command (repeatable)",
    )
    add_header_option(parser, "--tools")

    proofs = parser.add_argument_group("proofs")
    solver = proofs.add_mutually_exclusive_group()
    solver.add_argument("--against", metavar="OLD", help="prove that the policy allows no call that OLD blocked")
    solver.add_argument("--no-solver", action="store_true", help="skip the logic checks")
    proofs.add_argument(
        "--time-limit",
        type=_parse_time_limit,
        default=_DEFAULT_TIME_LIMIT_SECONDS,
        metavar="SECONDS",
        help=f"for the proofs and the solver together (default: {_DEFAULT_TIME_LIMIT_SECONDS})",
    )
    proofs.add_argument(
        "--refutations",
        type=Path,
        default=Path("refutations"),
        metavar="DIRECTORY",
        help="where to write each refutation as a scenario (default: refutations)",
    )
    proofs.add_argument("--fail-on-undetermined", action="store_true", help="exit 1 if any question is left open")


def run_command(options: argparse.Namespace) -> int:
    """Check the policy or print its graph, and return the exit status. Invalid input is printed, not raised."""
    try:
        return _print_graph(options) if options.graph else _run_checks(options)
    except GatekeeperError as error:
        diagnostics = error.faults if isinstance(error, InputError) else [Diagnostic(options.policy, 0, 0, str(error))]
        if options.format == "json":
            result = CheckResult([Finding("unusable", diagnostic) for diagnostic in diagnostics])
            print(json.dumps(CheckReport(options.policy, result).to_json(EXIT_INVALID_INPUT)))
        else:
            for diagnostic in diagnostics:
                print_diagnostic(diagnostic)
        return EXIT_INVALID_INPUT


def _list_function_names(options: argparse.Namespace) -> list[str]:
    """Return the names from `--function` and `--functions`. Proofs must not depend on what the functions return."""
    return list(Settings(functions_module=options.functions).resolve_functions(options.function))


def _print_graph(options: argparse.Namespace) -> int:
    """Print the policy's prerequisite graph as Mermaid text or JSON, and return 0."""
    reject_options(options, ["goal", "tools", "against", "fail_on_undetermined"], "--graph")
    graph = "\n".join(render_mermaid(Settings().load_policy(options.policy, _list_function_names(options))))
    print(json.dumps({"policy": options.policy, "graph": graph}) if options.format == "json" else graph)
    return 0


def _run_checks(options: argparse.Namespace) -> int:
    """Run the analyses, write refutations, print the report and return the exit status."""
    if options.header and not options.tools:
        raise GatekeeperError("--header needs --tools")
    settings, progress, function_names = Settings(), Progress(sys.stderr), _list_function_names(options)
    policy = settings.load_policy(options.policy, function_names)
    old_policy = None if options.against is None else settings.load_policy(options.against, function_names)
    tools = [tool for source in options.tools for tool in read_tools(source, headers=dict(options.header))]
    try:
        time_budget = TimeBudget(options.time_limit, progress.show_status)
        result = check_policy(
            policy, time_budget, settings, goals=options.goal, tools=tools, old=old_policy, solver=not options.no_solver
        )
    finally:
        progress.clear_line()
    report = CheckReport(options.policy, result, _write_refutations(policy, result, options.refutations))
    status = EXIT_FINDING if report.has_failed or (options.fail_on_undetermined and report.is_inconclusive) else 0
    print(json.dumps(report.to_json(status)) if options.format == "json" else "\n".join(report.format_lines()))
    return status


def _write_refutations(policy: Policy, result: CheckResult, directory: Path) -> dict[int, str]:
    """Write each counterexample in `result` to `directory`, and return the paths by proof index."""
    writer, files = RefutationWriter(policy, directory), {}
    for index, proof in enumerate(result.proofs):
        try:
            if proof.scenario:
                files[index] = str(writer.write_scenario(proof))
        except (OSError, InputError) as error:
            # The proof result is still reported.
            cause = getattr(error, "strerror", None) or error
            print_diagnostic(
                Diagnostic(str(directory), 0, 0, f"cannot write the refutation: {cause}", "use --refutations")
            )
    return files


def _parse_time_limit(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _parse_function_name(text: str) -> str:
    """Return `text`, or raise ArgumentTypeError if it is reserved or not an identifier."""
    if not text.isidentifier() or text in RESERVED_NAMES:
        raise argparse.ArgumentTypeError(f"{text!r} cannot be the name of an application's function")
    return text
