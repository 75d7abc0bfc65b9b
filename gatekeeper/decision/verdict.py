"""Derives a call's verdict from its violations and approvals. It writes nothing."""

from collections.abc import Sequence
from typing import Any

from gatekeeper.decision.approval_requests import find_unknown_exclusion, meets_requirements
from gatekeeper.decision.decision import Decision
from gatekeeper.eligibility.formulas import Violation, is_error
from gatekeeper.eligibility.rules import create_builtin_violation, create_unlisted_violation, evaluate_rules
from gatekeeper.errors import describe_error
from gatekeeper.expr.view import StepLimitError
from gatekeeper.state import approvals
from gatekeeper.state.call_plan import get_call_plan
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import PayloadError, compute_fingerprint

RETRY_AFTER_FAILURE = 5.0


def create_denial(tool: str, args: dict[str, Any], *violations: Violation) -> Decision:
    """Return a denial for `violations` that needs no state to explain."""
    return Decision("deny", tool, args, violations, None)


def create_error_denial(error: Exception, tool: str, args: dict[str, Any]) -> Decision:
    """Return the denial for `error`: unreadable arguments, or a failure of the gate itself."""
    if isinstance(error, PayloadError):
        return create_denial(
            tool, args, create_builtin_violation("arguments", "arguments", f"The arguments are {error}")
        )
    guard, obstacle = create_builtin_violation(
        "failure", "wait", f"The gate could not decide, so it denies: {describe_error(error)}"
    )
    obstacle.retry_after = RETRY_AFTER_FAILURE
    decision = create_denial(tool, args, (guard, obstacle))
    decision.error = error
    return decision


def decide_call(view: EvaluationContext, name: str, args: dict[str, Any], is_lookup: bool = False) -> Decision:
    """Return the decision on a call of the tool `name` with `args`, without changing any state."""
    view.tool = name
    violations: list[Violation] = []
    policy = view.policy
    plan = policy.call_plans.get(name)
    if (plan is None or not plan.is_listed) and name not in policy.tools and policy.unlisted_tools != "allow":
        violations.append(create_unlisted_violation(policy, name))
        if policy.unlisted_tools == "deny":
            return create_denial(name, args, *violations)
    plan = plan or get_call_plan(policy, name)
    if plan.parameters and (errors := plan.parameters.validate_arguments(args)):
        return create_denial(name, args, create_builtin_violation("arguments", "arguments", "; ".join(errors)))
    try:
        claims = evaluate_rules(view, plan, args, is_lookup, violations)
    except StepLimitError as error:
        violation = create_builtin_violation("steps", "arguments", f"Deciding took too long: {error}")
        return create_denial(name, args, violation)
    if not violations:
        decision = Decision("allow", name, args, (), None)
    elif plan.only_denies:
        decision = Decision("deny", name, args, violations, view)
    else:
        enforced = [(guard, value) for guard, value in violations if not guard.shadow]
        decision = _resolve_verdict(view, name, args, enforced)
        if len(enforced) < len(violations):
            decision.shadow = _resolve_verdict(view, name, args, violations)
    if claims:
        decision.claims = claims
    return decision


def _resolve_verdict(view: EvaluationContext, tool: str, args: dict[str, Any], violations: list[Violation]) -> Decision:
    """Derive the verdict from `violations` and approvals.

    Deny takes precedence over ask, and an approval passes only the rules that it was given for.
    """
    asking_guards = [guard for guard, value in violations if guard.asks and not is_error(value)]
    call_fingerprint = compute_fingerprint(tool, args) if asking_guards else ""
    approval = approvals.get_latest_approval(view, call_fingerprint) if asking_guards else None
    approved: Sequence[str] = ()
    if approval and approval.status == "rejected":
        text = "A person rejected this call" + (f": {approval.note}" if approval.note else "")
        violations = [*violations, create_builtin_violation("rejected", "none", text)]
    elif (
        approval
        and approval.status == "approved"
        and approvals.covers_guards(view, call_fingerprint, asking_guards)
        and meets_requirements(view, approval, asking_guards, args)
    ):
        approved, asking_guards = [guard.name for guard in asking_guards], []
        violations = [violation for violation in violations if violation[0].name not in approved]
    decision = Decision("deny" if violations else "allow", tool, args, violations, view)
    decision.approved_rules = approved
    if (
        asking_guards
        and len(asking_guards) == len(violations)
        and decision.remedy
        and decision.remedy.kind == "approval"
    ):
        if violation := find_unknown_exclusion(view, asking_guards, args):
            return Decision("deny", tool, args, [*violations, violation], view)
        decision.verdict = "ask"
    return decision
