"""Evaluates a call against its tool's rules and limits, and against running calls. It writes nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gatekeeper.eligibility.formulas import Obstacle, ObstacleKind, Violation
from gatekeeper.eligibility.limits import build_limit_obstacle
from gatekeeper.expr.unknown import Unknown
from gatekeeper.policy.model import Guard, Policy, Tool
from gatekeeper.state import calls, effects, usage
from gatekeeper.state.call_plan import CallPlan
from gatekeeper.state.evaluation import EvaluationContext


def create_builtin_violation(
    name: str, kind: ObstacleKind, text: str, *, asks: bool = False, calls: Sequence[str] = ()
) -> Violation:
    """Return a violation of the check `name`, which is built into the gate and not written in a policy."""
    return Guard(f"gate.{name}", [], asks, False, None, None), Obstacle(kind, text, calls=calls)


def evaluate_rules(
    view: EvaluationContext, plan: CallPlan, args: dict[str, Any], is_lookup: bool, violations: list[Violation]
) -> Sequence[usage.LimitClaim]:
    """Append to `violations` the rules and limits of `plan` that a call fails, and return its claims on limits."""
    rules = plan.rules if plan.filter_rules is None else plan.filter_rules(args, view)
    for rule, name, types, predicate, expected, evaluate in rules:
        if type(argument := args.get(name)) in types:
            if predicate(argument) is not expected:
                violations.append((rule, False))
        elif (value := evaluate(args, view)) is not True:
            violations.append((rule, value))
    claims = _evaluate_limits(view, plan.tool, args, violations) if plan.has_limits else ()
    if view.header.running or plan.changes_shared:
        _check_running_calls(view, plan.tool, args, is_lookup, violations)
    return claims


def create_unlisted_violation(policy: Policy, name: str) -> Violation:
    """Return the violation for a call of `name`, a tool that `policy` does not list and does not simply allow."""
    text = f"The policy does not list this tool; {policy.suggest_tool(name[:200])}".removesuffix("; ")
    return create_builtin_violation("unlisted-tool", "none", text, asks=policy.unlisted_tools == "ask")


def _evaluate_limits(
    view: EvaluationContext, tool: Tool, args: dict[str, Any], violations: list[Violation]
) -> list[usage.LimitClaim]:
    """Return the call's claims on the limits of `tool`, and append those that do not fit to `violations`."""
    claims = []
    for limit in tool.limits:
        claim = usage.evaluate_claim(limit, args, view)
        if isinstance(claim, Unknown):
            # An approval would let the call through uncounted.
            violations.append((replace(limit, asks=False) if limit.asks else limit, claim))
        elif claim is not None:
            claims.append(claim)
            if not claim.fits:
                violations.append((limit, build_limit_obstacle(claim, view)))
    return claims


def _check_running_calls(
    view: EvaluationContext, tool: Tool, args: dict[str, Any], is_lookup: bool, violations: list[Violation]
) -> None:
    """Append a violation if too many calls are running, or if this call would invalidate what one of them read."""
    if (
        len(view.header.running) >= calls.MAX_RUNNING_CALLS
        and len(running := view.get_reservations()) >= calls.MAX_RUNNING_CALLS
    ):
        text = f"The session is at its limit of {calls.MAX_RUNNING_CALLS} running calls"
        violations.append(create_builtin_violation("running", "wait", text, calls=list(running)))
    if tool.effects:
        rule_read_count = len(view.reads)
        conflicting_calls = calls.find_conflicting_calls(
            calls.get_write_intents(tool, effects.predict_effects(tool, args, view, is_lookup=is_lookup)), view
        )
        del view.reads[rule_read_count:]
        if conflicting_calls:
            text = "It would undo something that a running call relies on"
            violations.append(create_builtin_violation("conflict", "wait", text, calls=conflicting_calls))
