"""The session methods that rank, plan and guide. None of them starts a call."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from gatekeeper.decision import tool_filter
from gatekeeper.decision.decision import Decision
from gatekeeper.decision.next_action import Guidance
from gatekeeper.decision.verdict import create_error_denial
from gatekeeper.policy.model import COMPLETION
from gatekeeper.ranking import completion, ranker
from gatekeeper.ranking.goal_distance import plan_to_goal
from gatekeeper.ranking.guidance import NextStep, find_next_step, find_steps_after_repeat
from gatekeeper.regression.plans import Plan, Step
from gatekeeper.session.base import Arguments, BaseSession
from gatekeeper.state import inputs
from gatekeeper.state.calls import CallRequest
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.pending import increment_continuation_count
from gatekeeper.tracing import events as trace
from gatekeeper.tracing.events import Event

if TYPE_CHECKING:
    pass


class PlanningSession(BaseSession):
    """The part of `Session` that tells the host or the model what to do next."""

    def rank(self, candidates: Iterable[tuple[str, Arguments]] | None = None) -> ranker.Ranking:
        """Order the allowed candidates by F = G + H + R. With none given, the session finds its own."""
        given_calls = None if candidates is None else [_read_candidate(*candidate) for candidate in candidates]

        def rank_in_transaction(view: EvaluationContext, events: list[Event] | None) -> ranker.Ranking:
            """Rank the given or generated candidate calls in `view`, and append the ranking event to `events`."""
            goal = self._resolve_goal(view)
            calls, unbound_actions = (
                ranker.generate_candidates(view.fork(), goal) if given_calls is None else (given_calls, [])
            )
            result = ranker.rank_candidates(view, goal, calls, unbound_actions)
            # A snapshot lacks what this transaction has written, which would show in the head.
            scopes = self.runtime.store.snapshot(self.id)
            stable_scopes = scopes if scopes and scopes[0].get("session", "head") is view.header else None
            for decision in result.blocked:
                if stable_scopes is None:
                    decision.detach_from_state()
                else:
                    decision.rebind_scopes(stable_scopes)
            if events is not None:
                events.append(trace.build_ranking_event(self.id, self.goal, result, given_calls is None, view))
            return result

        return self.runtime.run_transaction(self.id, self._context, rank_in_transaction)

    def plan(self, goal: str | None = None) -> Plan:
        """Return the cheapest steps to `goal`, or to the session's own goal."""

        def find_plan(view: EvaluationContext) -> Plan:
            node = self._resolve_goal(view) if goal is None else inputs.parse_goal(view.policy, goal)
            return plan_to_goal(view, node) if node else Plan("solved", cost=0)

        return self.runtime.inspect_state(self.id, self._context, find_plan)

    def get_next_step(self) -> Step | None:
        """Return the best ready step toward the goal or the pending call, or that call once nothing blocks it."""
        next_step = self._find_next_step(None)
        return next_step.step if next_step else None

    @property
    def may_have_guidance(self) -> bool:
        """False if `get_guidance` is certain to return None. This does not read the store."""
        return bool(self._goal or self._may_have_pending_call) and not self.runtime.shadow

    def get_steps_after_repeat(self) -> tuple[Step, ...]:
        """Return the ready steps, without hidden values, if the model has just repeated its pending call."""
        return self.runtime.inspect_state(self.id, self._context, find_steps_after_repeat)

    def get_guidance(self, finished_tool: str) -> Guidance | None:
        """Return what to tell the model after the result of `finished_tool`, if anything. It never raises."""
        if self.may_have_guidance:
            with suppress(Exception):  # the tool has run, so its result must reach the model
                if next_step := self._find_next_step(finished_tool):
                    return next_step.guidance
        return None

    def _find_next_step(self, finished_tool: str | None) -> NextStep | None:
        """Return the next step toward the goal or the pending call, after `finished_tool` has run, or None."""
        return self.runtime.inspect_state(
            self.id, self._context, lambda view: find_next_step(view, self._resolve_goal(view), finished_tool)
        )

    def check_completion(self) -> Decision:
        """Decide whether the agent may stop: the policy's `completion` rules and the goal must hold."""
        return self.decide_completion(counts=False)[0]

    def request_continuation(self) -> Guidance | None:
        """Return guidance that sends the agent back to work, or None if it may stop or the retries are used up."""
        if not (self._goal or self.runtime.policy.completion.rules):
            return None
        decision, continues = self.decide_completion(counts=True)
        return decision.guidance if continues else None

    def decide_completion(self, counts: bool) -> tuple[Decision, bool]:
        """Return whether the agent may stop, as a Decision, and whether to tell it to continue.

        It is told to continue only if `counts` is true, which also increments the continuation count.
        """

        def decide(view: EvaluationContext, events: list[Event] | None) -> tuple[Decision, bool]:
            decision = completion.decide_completion(view, self._resolve_goal(view))
            if self.runtime.shadow:
                decision = decision.to_shadow_allow()
            continues = counts and decision.remedy is not None and completion.can_continue(decision.remedy)
            continues = continues and increment_continuation_count(view.rows) <= completion.MAX_CONTINUATIONS
            if events is not None:
                events.append(trace.build_completion_event(self.id, self.goal, decision, view))
            return decision, continues

        try:
            return self.runtime.run_transaction(self.id, self._context, decide, True)
        except Exception as error:
            return create_error_denial(error, COMPLETION, {}), False

    def tools(self) -> tool_filter.Offer:
        """Return the tools to offer to the model now, and why each other one is withheld."""
        return self.runtime.inspect_state(self.id, self._context, tool_filter.filter_tools)

    def find_forbidden_tools(self, names: Iterable[str]) -> list[str]:
        """Return those of the tools `names` that the policy can never allow in this session's context."""
        find_tools = partial(tool_filter.find_forbidden_tools, list(names))
        return [] if self.runtime.shadow else self.runtime.inspect_state(self.id, self._context, find_tools)


def _read_candidate(tool: str, args: Arguments) -> tuple[str, dict[str, Any]] | Decision:
    """Return a candidate as (tool, copied arguments), or as a denial if `args` is unreadable."""
    request = CallRequest(tool, args, None, False)
    if request.argument_error:
        return create_error_denial(request.argument_error, request.tool, {})
    return request.tool, request.args
