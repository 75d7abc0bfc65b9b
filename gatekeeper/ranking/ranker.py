"""Ranks allowed calls by F = G + H + R, and reports whether to stop."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

from gatekeeper.decision.decision import Decision
from gatekeeper.decision.verdict import decide_call
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.view import StepLimitError
from gatekeeper.ranking.goal_distance import GoalPlanner, RankingStatus
from gatekeeper.regression import actions, plans
from gatekeeper.regression.actions import ToolAction
from gatekeeper.regression.preconditions import Args
from gatekeeper.state import usage
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import compute_fingerprint


@dataclass(frozen=True, slots=True)
class RankedCall:
    """An allowed call with its scores: G is its cost, H the distance to the goal after it, and R its risk."""

    tool: str
    args: dict[str, Any]
    # F is the weighted sum. G, H and R are not weighted.
    f: float
    g: float
    h: float
    r: float
    # The soft rules that added to R.
    penalties: tuple[str, ...]
    # It is still running, or was made before and would bring the goal no closer.
    repeat: bool

    def to_json(self) -> dict[str, Any]:
        """Return this call and its scores as JSON values, with null for an infinite score."""
        scores = {name: None if (value := getattr(self, name)) == inf else value for name in "fghr"}
        call = plans.call_to_json(self.tool, self.args)
        return {**call, **scores, "penalties": list(self.penalties), "repeat": self.repeat}


@dataclass(frozen=True, slots=True)
class Ranking:
    """The allowed candidates in ascending F, the blocked ones, and whether to continue."""

    status: RankingStatus
    ranked: tuple[RankedCall, ...]
    blocked: tuple[Decision, ...]
    # With the status "wait": the seconds until a volatile record is due to be read again.
    retry_after: float | None = None

    @property
    def best(self) -> RankedCall | None:
        """The call with the lowest F, skipping repeats and calls that make the goal unreachable. None during a wait."""
        if self.status == "wait":
            return None
        useful = (call for call in self.ranked if not call.repeat and call.h < inf)
        return next(useful, self.ranked[0] if self.ranked else None)


def generate_candidates(view: EvaluationContext, goal: Node | None) -> tuple[list[tuple[str, Args]], list[ToolAction]]:
    """Return the calls to rank if the host gives none: concrete calls, and actions with unbound arguments.

    They are the calls relevant to `goal`, and the tools that take no arguments.
    """
    concrete_calls: dict[str, tuple[str, Args]] = {
        f"{tool.name}()": (tool.name, {}) for tool in view.policy.tools.values() if not tool.required_arguments
    }
    unbound_actions: dict[str, ToolAction] = {}
    with suppress(StepLimitError):
        for tool_action, can_start in GoalPlanner(view, goal).generate_next_actions() if goal else ():
            if actions.is_concrete(tool_action.args):
                concrete_calls[str(tool_action)] = tool_action.tool.name, tool_action.args
            elif can_start:
                unbound_actions.setdefault(str(tool_action), tool_action)
    return sorted(concrete_calls.values(), key=lambda call: view.policy.tool_indices[call[0]]), list(
        unbound_actions.values()
    )


def rank_candidates(
    view: EvaluationContext,
    goal: Node | None,
    candidates: Sequence[tuple[str, Args] | Decision],
    unbound_actions: Sequence[ToolAction] = (),
) -> Ranking:
    """Decide each of `candidates` and order the allowed ones by F. A candidate that is a Decision is already denied."""
    decisions = [c if isinstance(c, Decision) else decide_call(view.fork(), *c) for c in candidates]
    blocked = tuple(decision for decision in decisions if not decision.allowed)
    options: list[tuple[ToolAction, Sequence[usage.LimitClaim]]] = []
    try:
        for decision in decisions:
            if decision.allowed:
                tool_action = actions.build_allowed_action(
                    view.policy.get_tool(decision.tool), decision.args, view.fork(), bool(goal)
                )
                options.append((tool_action, [claim for claim in decision.claims if not claim.limit.window]))
        options += [(tool_action, ()) for tool_action in unbound_actions]
        done = goal is not None and compile_condition(goal)({}, view) is True
        planner = GoalPlanner(view, goal, [tool_action for tool_action, _ in options]) if goal else None
        ranked = sorted((_score_action(view.fork(), planner, *option) for option in options), key=lambda call: call.f)
        status = "done" if done else planner.get_status() if planner else _get_status_without_goal(ranked, blocked)
        if planner and planner.delays and status == "continue":
            distance = plans.compute_plan_cost(planner.search_after())
            if not any(call.h < distance and not call.repeat for call in ranked):
                return Ranking("wait", tuple(ranked), blocked, min(planner.delays.values()))
        if not planner and (delay := _get_poll_delay(ranked, blocked)):
            return Ranking("wait", tuple(ranked), blocked, delay)
    except StepLimitError:
        ranked = sorted((_score_action(view.fork(), None, *option) for option in options), key=lambda call: call.f)
        status = "continue"
    return Ranking(status, tuple(ranked), blocked)


def _get_poll_delay(ranked: Sequence[RankedCall], blocked: Sequence[Decision]) -> float | None:
    """Return the seconds until a `blocked` call's volatile record is due, if all of `ranked` are repeats."""
    if not all(call.repeat for call in ranked):
        return None
    remedies = [decision.remedy for decision in blocked if decision.remedy and decision.remedy.polls]
    return min((remedy.retry_after or 0.0 for remedy in remedies), default=None)


def _score_action(
    view: EvaluationContext,
    planner: GoalPlanner | None,
    tool_action: ToolAction,
    prior_claims: Sequence[usage.LimitClaim],
) -> RankedCall:
    """Compute G, H, R and their weighted sum F for `tool_action`."""
    tool, args, is_concrete = tool_action.tool, tool_action.args, actions.is_concrete(tool_action.args)
    g, r, penalties = actions.evaluate_cost_and_risk(tool_action, view)
    call_fingerprint = compute_fingerprint(tool.name, args) if is_concrete else None
    h, repeat = 0.0, tool_action.history is not None
    if planner:
        result = planner.search_after(tool_action, prior_claims)
        h = plans.compute_plan_cost(result)
        # With unbound arguments it is unknown whether the call was made before.
        was_called = call_fingerprint is None or view.rows.get("made", call_fingerprint) is not None
        repeat = was_called and result.cost >= planner.search_after().cost
        repeat = repeat or planner.is_early_poll(tool_action)
    repeat = repeat or any(
        reservation.fingerprint == call_fingerprint for reservation in view.get_reservations().values()
    )
    f = view.policy.weights.combine_scores(g, h, r)
    displayed_args = args if is_concrete else plans.get_arguments_with_placeholders(tool_action)
    return RankedCall(tool.name, displayed_args, round(f, 9), g, h, r, penalties, repeat)


def _get_status_without_goal(ranked: Sequence[RankedCall], blocked: Sequence[Decision]) -> RankingStatus:
    """Return "continue" if any call is allowed or fixable, or else the status that the remedies imply."""
    remedies = [] if ranked else [decision.remedy for decision in blocked if decision.remedy]
    kinds = {remedy.kind for remedy in remedies}
    if ranked or kinds & {"steps", "wait", "arguments"}:
        return "continue"
    if kinds & {"approval", "user"}:
        return "ask"
    return "exhausted" if any(remedy.exhausted for remedy in remedies) else "stuck"
