"""Finds the next step toward the session's goal or its pending call."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson

from gatekeeper.decision.next_action import Guidance, build_retry_guidance, build_step_guidance
from gatekeeper.decision.verdict import decide_call
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Policy
from gatekeeper.ranking.goal_distance import plan_to_goal
from gatekeeper.regression.plans import Step, Supply
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.pending import PendingCall, RefusedCall, get_pending_call, get_refused_calls, get_subagent_name


class NextStep(NamedTuple):
    # With its real arguments. None if the next action is no call, such as waiting or asking the user.
    step: Step | None
    guidance: Guidance


def find_next_step(view: EvaluationContext, goal: Node | None, finished_tool: str | None = None) -> NextStep | None:
    """Return the next step toward `goal`, or else toward the pending call, or None if there is nothing to say.

    `finished_tool` has just run. If it is irrelevant to `goal`, the model is not steered back to the goal.
    """
    pending = _get_own_pending_call(view)
    to_pending = _find_step_to_pending_call(view.fork(), pending, finished_tool) if pending else None
    if goal is None or (finished_tool is not None and finished_tool not in _find_relevant_tools(view.policy, goal)):
        return to_pending
    to_goal = _find_step_to_goal(view.fork(), goal)
    if to_goal and to_goal.step and pending and _matches_call(to_goal.step, pending):
        return to_pending  # it has the arguments that the model chose
    return to_goal or to_pending


def includes_refused_call(view: EvaluationContext, steps: Sequence[Step]) -> bool:
    """Return whether one of `steps` is a call that was refused since the last user message.

    A plan assumes that some value of a Supply is allowed, and would have the model retry with other arguments.
    """
    calls = get_refused_calls(view.rows)
    return any(_matches_call(step, call) and _is_specific(view.policy, step) for call in calls for step in steps)


def _is_specific(policy: Policy, step: Step) -> bool:
    """Return whether every call that matches `step` has its purpose, unlike a shell call with no known command."""
    has_known_argument = not step.args or any(type(value) is not Supply for value in step.args.values())
    return has_known_argument or not any(effect.condition for effect in policy.get_tool(step.tool).effects)


def _matches_call(step: Step, call: PendingCall | RefusedCall) -> bool:
    """Return whether `call` has the tool of `step` and each of its known arguments."""
    if step.tool != call.tool:
        return False
    args = orjson.loads(call.args)
    return all(type(value) is Supply or args.get(name) == value for name, value in step.args.items())


def _get_own_pending_call(view: EvaluationContext) -> PendingCall | None:
    """Return the pending call if the agent of `view` made it. Sub-agents share the session's state."""
    pending = get_pending_call(view.rows)
    return pending if pending and pending.subagent == get_subagent_name(view.context) else None


def find_steps_after_repeat(view: EvaluationContext) -> tuple[Step, ...]:
    """Return the callable steps toward the pending call if it was blocked twice with no change of state since."""
    pending = _get_own_pending_call(view)
    epoch, attempts = (pending and view.rows.get("blocked", pending.fingerprint)) or (None, 0)
    if pending is None or epoch != view.epoch or attempts < 2:
        return ()
    next_step = _find_step_to_pending_call(view, pending, None)
    return next_step.guidance.steps if next_step and next_step.step else ()


def _find_step_to_pending_call(
    view: EvaluationContext, pending: PendingCall, finished_tool: str | None
) -> NextStep | None:
    """Decide `pending` again, and return it or the first step of its remedy.

    Guidance with no callable step is returned only if `finished_tool` was one of the remedy's tools; otherwise return
    None.
    """
    args = orjson.loads(pending.args)
    decision = decide_call(view, pending.tool, args)
    if decision.verdict != "deny":  # repeating the call runs it, or requests its approval
        step = Step(pending.tool, args, awaits=() if decision.allowed else ("approval",))
        return NextStep(step, build_retry_guidance(view.policy, pending.tool, args))
    assert decision.remedy and decision.guidance
    if first_step := _get_first_callable_step(decision.remedy.steps):
        action = decision.guidance.text.rpartition("\n")[2]
        if decision.remedy.kind == "wait":  # a poll that is not due yet
            return NextStep(None, Guidance(action)) if finished_tool in pending.step_tools else None
        return NextStep(first_step, Guidance(action, decision.guidance.steps, decision.guidance.parallel_note))
    # The steps have revealed an obstacle. Say so after them, but not after every unrelated call.
    return NextStep(None, decision.guidance) if finished_tool in pending.step_tools else None


def _find_step_to_goal(view: EvaluationContext, goal: Node) -> NextStep | None:
    """Return the first step of the plan to `goal`; None if it is met or no step can be proposed now."""
    if compile_condition(goal)({}, view) is True:
        return None
    steps = plan_to_goal(view, goal).steps
    step = _get_first_callable_step(steps)
    if not steps or (step and "wait" in step.awaits) or includes_refused_call(view, steps):
        return None
    return NextStep(step, build_step_guidance(view, "", {}, steps, goal))


def _get_first_callable_step(steps: tuple[Step, ...]) -> Step | None:
    """Return the first of `steps` that waits for neither an earlier step nor the user, or None."""
    return next((step for step in steps if not step.after and "user" not in step.awaits), None)


@lru_cache(maxsize=256)
def _find_relevant_tools(policy: Policy, goal: Node) -> frozenset[str]:
    """Return the tools that write what `goal` reads and, transitively, what the rules of those tools read."""
    relevant: set[str] = set()
    expressions = [goal]
    for expression in expressions:  # the loop appends to it
        for node in expression.walk_tree():
            if node.op in ("fact", "record"):
                tools = [tool for adds in (True, False) for tool, _ in policy.producers.get((node.value, adds), ())]
            elif node.op == "apply" and node.value.name == "calls" and node.children[0].op == "const":
                tools = [policy.get_tool(str(node.children[0].value))]
            else:
                continue
            for tool in tools:
                if tool.name not in relevant:
                    relevant.add(tool.name)
                    expressions += tool.iterate_expressions()
    return frozenset(relevant)
