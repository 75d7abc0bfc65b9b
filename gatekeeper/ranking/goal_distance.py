"""H in F = G + H + R: the cost of the cheapest plan to the goal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from gatekeeper import planning
from gatekeeper.decision.reasons import explain_unsolvable
from gatekeeper.eligibility.formulas import Obstacle, PlanLiteral, get_leaves
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.view import StepLimitError
from gatekeeper.regression import plans
from gatekeeper.regression.actions import ToolAction, matches_pattern
from gatekeeper.regression.first_step import start_with_best_step
from gatekeeper.regression.plans import Plan
from gatekeeper.regression.preconditions import PreconditionBuilder
from gatekeeper.regression.problem import ObstacleCosts, RegressionProblem, Solution, format_literal
from gatekeeper.regression.rereading import hide_outdated_records
from gatekeeper.state import usage
from gatekeeper.state.evaluation import EvaluationContext

RankingStatus = Literal["continue", "wait", "done", "ask", "exhausted", "stuck"]
# Approvals and waiting cost almost nothing, so a plan without them only wins a tie.
_AUTONOMOUS_COSTS: ObstacleCosts = {"wait": 2.0**-21}
_COSTS_WITH_APPROVAL: ObstacleCosts = {**_AUTONOMOUS_COSTS, "approval": 2.0**-19, "user": 2.0**-19}
_COSTS_IGNORING_LIMITS: ObstacleCosts = {**_COSTS_WITH_APPROVAL, "spent": 0}


class GoalPlanner:
    """Searches for plans to `goal`, from the current state or after any of `first_actions`. It supplies H."""

    def __init__(self, view: EvaluationContext, goal: Node, first_actions: Iterable[ToolAction] = ()) -> None:
        self.goal = goal
        self._threats = [action_effect for tool_action in first_actions for action_effect in tool_action.effects]
        # The volatile records that a plan may read again but that are not due yet, with the seconds until they are.
        self.delays: dict[PlanLiteral, float] = {}
        self._build_problem(view)
        rereading_view = hide_outdated_records(view, self.builder.failed_reads + self.problem.builder.failed_reads)
        if rereading_view and self.find_plan()[1].status == "unsolvable":
            self._build_problem(rereading_view)
            if self.find_plan()[1].status == "unsolvable":
                self._build_problem(view)  # its obstacles explain the failure
            else:
                self.delays = {literal: delay for literal, delay in rereading_view.delays.items() if delay}

    def _build_problem(self, view: EvaluationContext) -> None:
        """Regress the goal in `view`, and discard the results of earlier searches."""
        self.view = view
        view.tool = ""
        self.builder = PreconditionBuilder(view)
        formula = self.builder.build_formula(self.goal, True, {})
        self.problem = RegressionProblem(view, formula, suggested_only=False, threats=self._threats)
        self.problem.is_complete &= not self.builder.is_opaque
        self._results: dict[tuple[int, frozenset[Any]], planning.Result] = {}
        self._avoidable: dict[Obstacle, bool] = {}

    def find_plan(
        self,
        obstacle_costs: ObstacleCosts = _COSTS_WITH_APPROVAL,
        initial: int | None = None,
        prior_claims: Sequence[usage.LimitClaim] = (),
    ) -> Solution:
        """Return a cheapest plan to the goal that uses no avoidable approval.

        The gate requests no approval while steps could satisfy the rule, so the plan must include those steps.
        """
        solution = self.problem.find_plan(obstacle_costs, initial, prior_claims)
        excluded: frozenset[Obstacle] = frozenset()
        while any(self._is_avoidable(action.name) for action in solution[1].plan):
            excluded = excluded.union(filter(self._is_avoidable, (action.name for action in solution[1].plan)))
            stricter = self.problem.find_plan(obstacle_costs, initial, prior_claims, excluded)
            if stricter[1].status != "solved":
                break
            solution = stricter
        return solution

    def _is_avoidable(self, action: Any) -> bool:
        """Return whether `action` is an approval that tool calls could make unnecessary."""
        if (
            type(action) is not Obstacle
            or action.alternative is None
            or PlanLiteral not in map(type, get_leaves(action.alternative))
        ):
            return False
        if action not in self._avoidable:
            problem = RegressionProblem(self.view, action.alternative, suggested_only=True)
            _, result = problem.find_plan(_AUTONOMOUS_COSTS)
            self._avoidable[action] = result.status == "solved"
        return self._avoidable[action]

    def build_plan(self) -> Plan:
        """Return the cheapest Plan to the goal, with its obstacles if it is unsolvable."""
        solution = start_with_best_step(
            self.problem, self.find_plan(), lambda atoms, claims: self.find_plan(initial=atoms, prior_claims=claims)
        )
        plan, _ = plans.build_plan(self.problem, *solution)
        if self.delays:
            early = {format_literal(literal, self.view) for literal in self.delays}
            steps = (s if early.isdisjoint(s.serves) else replace(s, awaits=(*s.awaits, "wait")) for s in plan.steps)
            plan = replace(plan, steps=tuple(steps))
        if plan.status == "unsolvable":
            return replace(plan, obstacles=explain_unsolvable(self.problem, self.goal, _COSTS_WITH_APPROVAL))
        return replace(plan, uncertain=True) if plan.steps and self.builder.assumed else plan

    def search_after(
        self, tool_action: ToolAction | None = None, prior_claims: Sequence[usage.LimitClaim] = ()
    ) -> planning.Result:
        """Return the cheapest plan once `tool_action` has succeeded. Actions with equal results share one search."""
        add, delete = self.problem.compute_effect_masks(tool_action) if tool_action else (0, 0)
        key = self.problem.initial & ~delete | add, frozenset(prior_claims)
        if key not in self._results:
            self._results[key] = self.find_plan(initial=key[0], prior_claims=prior_claims)[1]
        return self._results[key]

    def is_early_poll(self, tool_action: ToolAction) -> bool:
        """Return whether `tool_action` reads a volatile record before its poll interval has passed."""
        patterns = (action_effect.pattern for action_effect in tool_action.effects if action_effect.pattern.positive)
        return any(
            pattern.name == literal.name and matches_pattern(pattern.keys, literal.keys)
            for pattern in patterns
            for literal in self.delays
        )

    def generate_next_actions(self) -> Iterator[tuple[ToolAction, bool]]:
        """Yield (action, is applicable now) for the cheapest plan's actions, then for all other applicable ones."""
        task, result = self.find_plan()
        for action in (*result.plan, *task.actions):
            can_start = task.is_satisfied(action.pre, task.initial)
            if type(action.name) is ToolAction and (can_start or action in result.plan):
                yield action.name, can_start

    def get_status(self) -> RankingStatus:
        """Return whether the agent should continue, ask or stop. An inconclusive search never gives "stuck"."""
        task, result = self.find_plan()
        if result.status == "solved":
            waits = [a.name for a in result.plan if type(a.name) is Obstacle and a.name.kind == "wait"]
            can_start = any(type(a.name) is ToolAction and task.is_satisfied(a.pre, task.initial) for a in result.plan)
            return (
                "continue"
                if can_start or waits or self.find_plan(_AUTONOMOUS_COSTS)[1].status != "unsolvable"
                else "ask"
            )
        if result.status == "budget" or not self.problem.is_complete:
            return "continue"
        with_spent = self.find_plan(_COSTS_IGNORING_LIMITS)[1].status
        return "exhausted" if with_spent == "solved" else "stuck" if with_spent == "unsolvable" else "continue"


def plan_to_goal(view: EvaluationContext, goal: Node) -> Plan:
    """Return the cheapest Plan to `goal`, with the status "budget" if evaluation exceeds the step limit."""
    try:
        return GoalPlanner(view, goal).build_plan()
    except StepLimitError:
        return Plan("budget")
