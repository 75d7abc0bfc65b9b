"""Use the planner to find goals that are unreachable because calls undo or forbid one another."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.lint.prerequisites import ReachabilityAnalysis
from gatekeeper.analysis.lint.unreachable import create_unreachable_goal_finding
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Policy
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.settings import Settings
from gatekeeper.state.inputs import parse_goal

# What differs from one deployment, or one day, to the next.
_ENVIRONMENT_INPUTS = frozenset({"context", "outside", "now", "path", "shell"})


def find_unplannable_goals(
    policy: Policy, goals: Sequence[str], settings: Settings, budget: TimeBudget
) -> Iterator[Finding]:
    """Yield a finding for each of `goals` that passes `lint_policy` but that the planner proves unsolvable.

    Inconclusive searches are added to `budget.unfinished`.
    """
    if not goals:
        return
    reachability, relaxed_policy = ReachabilityAnalysis(policy), _remove_environment_guards(policy)
    with StepExecutor(relaxed_policy, settings.create_clock(policy)).gate as gate:
        for goal in goals:
            if not reachability.check_reachable(reachability.build_goal_formula(condition := parse_goal(policy, goal))):
                continue
            budget.report_progress(f"planning for {goal}")
            plan = gate.session(goal=goal).plan() if budget.seconds_left else None
            if plan is not None and plan.status == "solved":
                continue
            effects = (
                node
                for tool in policy.tools.values()
                for effect in tool.effects
                for node in effect.iterate_expressions()
            )
            if plan is None or plan.status != "unsolvable":
                reason = "the search reached its limit"
            elif reachability.externally_supplied or _depends_on_environment([condition, *effects]):
                reason = "there is no plan without host-supplied values, such as facts or context"
            else:
                yield create_unreachable_goal_finding(policy, goal, "; ".join(plan.obstacles) or "there is no plan")
                continue
            budget.unfinished.append(f"whether the goal `{goal}` can be reached: {reason}")


def _depends_on_environment(nodes: Iterable[Node]) -> bool:
    """Return whether any of `nodes` reads the context, the clock, the file system or an external function."""
    return any(not node.referenced_names.isdisjoint(_ENVIRONMENT_INPUTS) for node in nodes)


def _remove_environment_guards(policy: Policy) -> Policy:
    """Return `policy` without the rules and limits that depend on the environment, and so might pass."""
    rules = {
        name: rule for name, rule in policy.rules.items() if not _depends_on_environment(rule.iterate_expressions())
    }
    limits = {
        name: limit for name, limit in policy.limits.items() if not _depends_on_environment(limit.iterate_expressions())
    }
    tools = {
        name: replace(
            tool,
            rules=[rule for rule in tool.rules if rule.name in rules],
            limits=[limit for limit in tool.limits if limit.name in limits],
        )
        for name, tool in policy.tools.items()
    }
    return replace(policy, rules=rules, limits=limits, tools=tools)
