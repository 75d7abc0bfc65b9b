"""Format the output of `gatekeeper plan`: a plan, its explanation, a strategy comparison or a heuristic audit."""

import argparse
import json
from dataclasses import asdict
from math import inf
from typing import Any

from gatekeeper.cli import EXIT_FINDING
from gatekeeper.cli.options import reject_options
from gatekeeper.errors import GatekeeperError
from gatekeeper.formatting import format_count
from gatekeeper.planning import Result, Task, links, solver
from gatekeeper.planning.search import DEFAULT_WEIGHT, STRATEGIES
from gatekeeper.planning.task import ChoiceOption

PlanReport = tuple[bool, dict[str, Any], list[str]]
"""Whether the command succeeded, and what to print as JSON and as text."""


def print_plan_report(task: Task, options: argparse.Namespace) -> int:
    """Solve, compare or audit `task` as `options` specify, print the result and return the exit status."""
    build_report = (
        _build_comparison_report if options.compare else _build_audit_report if options.audit else _build_plan_report
    )
    succeeded, document, lines = build_report(task, options)
    print(json.dumps(document) if options.format == "json" else "\n".join(lines))
    return 0 if succeeded else EXIT_FINDING


def parse_search_method(options: argparse.Namespace) -> solver.Method | None:
    """Return the search method that `options` select, or None if no search option is set."""
    if not (options.strategy or options.direction or options.heuristic or options.weight or options.no_mutexes):
        return None
    strategy = options.strategy or ("wastar" if options.weight else "astar")
    direction = options.direction or ("backward" if options.no_mutexes else "forward")
    if strategy != "wastar":
        reject_options(options, ["weight"], f"--strategy {strategy}")
    if not STRATEGIES[strategy].informed:
        reject_options(options, ["heuristic"], f"--strategy {strategy}")
    if direction == "forward":
        reject_options(options, ["no_mutexes"], "--direction forward")
    weight = options.weight or DEFAULT_WEIGHT
    return solver.Method(strategy, direction, options.heuristic, weight, not options.no_mutexes)


def _summarize_result(result: Result) -> dict[str, Any]:
    """Return the status, cost, depth and node counts of `result` as JSON values."""
    return {
        "status": result.status,
        "cost": result.cost if result.cost < inf else None,
        "depth": len(result.plan) if result.cost < inf else None,
        "optimal": result.optimal,
        "expanded": result.effort.expanded,
        "generated": result.effort.generated,
        "largest_frontier": result.effort.largest_frontier,
    }


def _build_plan_report(task: Task, options: argparse.Namespace) -> PlanReport:
    """Solve `task`, and return whether it was solved, with the plan as JSON and as text lines."""
    result = solver.solve(task, parse_search_method(options), options.budget or solver.DEFAULT_BUDGET)
    steps = [str(action.name) for action in result.plan]
    after = [link.after for link in links(task, result.plan)]
    document = {**_summarize_result(result), "steps": steps, "after": after}
    lines: list[str] = []
    if options.explain:
        document["subgoals"], lines = _explain_regression(task, result)
    lines += [f"{number:3}. {step}" for number, step in enumerate(steps, 1)]
    if result.status == "solved":
        quality = "optimal" if result.optimal else "not proved optimal"
        lines.append(f"{format_count(len(steps), 'step')}, cost {result.cost:g}, {quality}.")
    elif result.status == "unsolvable":
        lines.append("No plan: the goal is unsolvable.")
    else:
        lines.append(f"No plan found: out of budget after {result.effort.budget:,} nodes. One may still exist.")
    return result.status == "solved", document, lines


def _explain_regression(task: Task, result: Result) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the subgoals of the regression for `result`, as JSON entries and as text lines."""
    from gatekeeper.planning.explain import explain

    entries, lines = [], []
    labels: dict[int, str] = {}
    for number, subgoal in enumerate(explain(task, result)):
        atoms, mutex = task.get_atom_names(subgoal.atoms), task.get_atom_names(subgoal.mutex)
        through = str(subgoal.through.name) if subgoal.through else None
        entries.append(
            {
                "atoms": atoms,
                "parent": subgoal.parent,
                "through": through,
                "mutex": mutex,
                "holds_initially": subgoal.holds_initially,
            }
        )
        via = f"an option of {through}" if isinstance(subgoal.through, ChoiceOption) else through
        atom_list = ", ".join(atoms) or "nothing"
        if subgoal.parent is None:
            labels[number] = "g0"
            lines.append(f"g0, the goal: {atom_list}")
        elif mutex:
            lines.append(f"    pruned, through {via}: {atom_list}")
        else:
            labels[number] = f"g{len(labels)}"
            lines.append(f"{labels[number]}, from {labels[subgoal.parent]} through {via}: {atom_list}")
        if mutex:
            lines.append(f"        {' and '.join(mutex)} never {'hold together' if mutex[1:] else 'holds'}")
        elif subgoal.holds_initially:
            lines.append("    holds initially")
    return entries, [*lines, ""]


def _build_comparison_report(task: Task, options: argparse.Namespace) -> PlanReport:
    """Solve `task` by every strategy, and return whether any did, with a JSON and a text table."""
    reject_options(options, ["strategy", "weight", "no_mutexes"], "--compare")
    budget = options.budget or solver.COMPARISON_BUDGET
    rows = [
        {
            "direction": method.direction,
            "strategy": method.strategy,
            "heuristic": method.effective_heuristic,
            **_summarize_result(result),
        }
        for method, result in solver.compare(task, budget, direction=options.direction, heuristic=options.heuristic)
    ]
    return any(row["status"] == "solved" for row in rows), {"comparison": rows}, _format_table(rows)


def _build_audit_report(task: Task, options: argparse.Namespace) -> PlanReport:
    """Audit the heuristics on `task`, and return whether all passed, with a JSON and a text table."""
    from gatekeeper.planning.audit import DEFAULT_BUDGET, audit

    reject_options(options, ["strategy", "heuristic", "weight", "no_mutexes"], "--audit")
    if options.direction == "bidirectional":
        raise GatekeeperError("--audit takes one direction at a time: forward or backward")
    budget = options.budget or DEFAULT_BUDGET
    backward = options.direction == "backward"
    audit_result = audit(task, budget, backward=backward)
    if audit_result is None:
        return False, {"status": "budget"}, [f"Too large to audit: out of budget after {budget:,} nodes."]
    rows = [asdict(finding) for finding in audit_result.findings]
    lines = [
        f"Checked at all {audit_result.nodes:,} {'subgoals' if backward else 'reachable states'}.",
        *_format_table(rows),
    ]
    succeeded = all(finding.meets_guarantees for finding in audit_result.findings)
    return succeeded, {"status": "audited", "nodes": audit_result.nodes, "audit": rows}, lines


def _format_table(rows: list[dict[str, Any]]) -> list[str]:
    """Return `rows` as aligned text lines, under a header made from their keys."""
    cells = [
        [key.replace("_", " ") for key in rows[0]],
        *([_format_cell(value) for value in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _format_cell(value: object) -> str:
    """Format `value` for a table: yes or no for a boolean, `-` if empty, and a tuple joined by commas."""
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:g}"
        case None | ():
            return "-"
        case tuple():
            return ", ".join(value)
    return str(value)
