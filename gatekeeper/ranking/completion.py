"""Decides whether the agent may stop: the policy's `completion` rules and the session's goal must hold."""

from gatekeeper.decision.decision import Decision
from gatekeeper.decision.messages import format_reasons
from gatekeeper.decision.next_action import Guidance, add_delay, build_step_guidance
from gatekeeper.decision.reasons import FailedCondition, Reason
from gatekeeper.decision.remedies import Remedy, explain_violations
from gatekeeper.eligibility.formulas import Violation
from gatekeeper.eligibility.rules import create_builtin_violation
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.nodes import Node
from gatekeeper.ranking.goal_distance import plan_to_goal
from gatekeeper.ranking.guidance import includes_refused_call
from gatekeeper.state.evaluation import EvaluationContext

# How often an agent is sent back to work between two user messages.
MAX_CONTINUATIONS = 3

_GOAL_NOT_REACHED = "The goal is not reached yet"


def decide_completion(view: EvaluationContext, goal: Node | None) -> Decision:
    """Return an allow if the agent may stop, or else a denial with the remedy for the rules and then for `goal`."""
    tool = view.policy.completion
    view.tool = tool.name
    violations: list[Violation] = [
        (rule, value) for rule, passes in tool.compiled_rules if (value := passes({}, view)) is not True
    ]
    reasons, remedy = explain_violations(view, tool, {}, violations) if violations else ((), None)
    if goal is not None and compile_condition(goal)({}, view) is not True:
        violations.append(create_builtin_violation("goal", "none", _GOAL_NOT_REACHED))
        condition = FailedCondition(f"`{goal.text}` must be true", {})
        reasons += (Reason("gate.goal", _GOAL_NOT_REACHED, "false", "deny", (condition,)),)
        remedy = remedy or _build_goal_remedy(view, goal)
    decision = Decision("deny" if violations else "allow", tool.name, {}, violations, None)
    if remedy and includes_refused_call(view, remedy.steps):
        remedy = Remedy("none")
    if remedy:
        if remedy.steps:
            action = add_delay(build_step_guidance(view, tool.name, {}, remedy.steps, goal), remedy.retry_after)
        else:
            action = _guide_without_steps(remedy)
        text = f"You are not finished. {format_reasons(reasons)}\n{action.text}"
        decision.set_explanation(reasons, remedy, Guidance(text, action.steps, action.parallel_note))
    return decision


def can_continue(remedy: Remedy) -> bool:
    """Return whether the agent can act on `remedy` by itself, so that sending it back to work may help."""
    return remedy.kind in ("steps", "wait") or remedy.unsuggested


def _build_goal_remedy(view: EvaluationContext, goal: Node) -> Remedy:
    """Return a remedy with the steps of the plan to `goal`, or one that says why there are none."""
    plan = plan_to_goal(view, goal)
    if plan.steps:
        needs_user = all("user" in step.awaits for step in plan.steps if not step.after)
        return Remedy("user" if needs_user else "steps", plan.steps, plan.uncertain)
    return Remedy("steps", out_of_budget=True) if plan.status == "budget" else Remedy("none")


def _guide_without_steps(remedy: Remedy) -> Guidance:
    """Return the advice for a `remedy` with no steps: wait, do the work, or tell the user."""
    if remedy.kind == "wait":
        return Guidance("Wait for it before you finish.")
    return Guidance("Do this before you finish." if can_continue(remedy) else "Tell the user what is left undone.")
