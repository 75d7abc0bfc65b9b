"""Chooses the remedy for a blocked call: the first kind that would get it allowed."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from gatekeeper.decision.reasons import FailedCondition, Reason, build_reason
from gatekeeper.eligibility.formulas import (
    FALSE,
    TRUE,
    Bound,
    Formula,
    Junction,
    Obstacle,
    PlanLiteral,
    Violation,
    get_leaves,
    join_formulas,
    map_leaves,
)
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy.model import Guard, Tool
from gatekeeper.regression import actions, plans
from gatekeeper.regression.first_step import start_with_best_step
from gatekeeper.regression.plans import Plan, Step
from gatekeeper.regression.preconditions import Args, PreconditionBuilder
from gatekeeper.regression.problem import ObstacleCosts, RegressionProblem
from gatekeeper.regression.rereading import RereadingView, hide_outdated_records
from gatekeeper.state import usage
from gatekeeper.state.evaluation import EvaluationContext

RemedyKind = Literal["none", "arguments", "wait", "steps", "user", "approval"]


# Each kind costs more than any number of the previous kind, so it is used only if no cheaper kind suffices.
_OBSTACLE_COSTS: ObstacleCosts = {"wait": 0, "approval": 2.0**20, "user": 2.0**26, "arguments": 2.0**32}
_NO_STEPS = Plan("solved")


class Remedy(NamedTuple):
    """What would get a blocked call allowed: steps, other arguments, waiting, the user, an approval, or nothing."""

    kind: RemedyKind
    steps: tuple[Step, ...] = ()
    # Whether the steps help only if their results meet the conditions.
    uncertain: bool = False
    bounds: tuple[Bound, ...] = ()
    retry_after: float | None = None
    # The running calls that a `wait` is for.
    waiting_on: tuple[str, ...] = ()
    # The search for steps reached its limit. There may be some, but none are listed.
    out_of_budget: bool = False
    # A limit is permanently exhausted.
    exhausted: bool = False
    # With `none`: the tools that could have helped, but have just run without effect.
    tried: tuple[str, ...] = ()
    # With `none`: a tool that no remedy may propose might have helped.
    unsuggested: bool = False
    # The steps read a volatile record again, so they may have to be repeated until its value changes.
    polls: bool = False
    # With `user` and no steps: the arguments whose values the user has not written.
    user_arguments: tuple[str, ...] = ()

    @property
    def stages(self) -> list[list[int]]:
        """The steps' indices in groups. The steps in one group may run in parallel."""
        return plans.group_into_stages(self.steps)

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"kind": self.kind, "steps": list(map(Step.to_json, self.steps))}
        if self.bounds:
            fields["bounds"] = list(map(Bound.to_json, self.bounds))
        for name, value in filter(itemgetter(1), zip(self._fields, self, strict=True)):
            fields.setdefault(name, value)
        return fields


def explain_violations(
    view: EvaluationContext, tool: Tool, args: Args, violations: Sequence[Violation], approved_rules: Sequence[str] = ()
) -> tuple[tuple[Reason, ...], Remedy]:
    """Return a reason for each of `violations`, and the remedy for all of them together.

    `approved_rules` names the rules that an approval already covers.
    """
    reasons, remedy, failed_reads = _explain_in_view(view, tool, args, violations, approved_rules)
    if remedy.kind == "none" and (rereading_view := hide_outdated_records(view, failed_reads)):
        _, rereading_remedy, _ = _explain_in_view(rereading_view, tool, args, violations, approved_rules)
        if rereading_remedy.steps or rereading_remedy.kind == "wait":
            remedy = _schedule_rereading(rereading_remedy, rereading_view)
    return reasons, remedy


def _schedule_rereading(remedy: Remedy, view: RereadingView) -> Remedy:
    """Return `remedy`, preceded by a wait if the records that it reads again in `view` are not due yet."""
    delays = view.get_served_delays(remedy.steps)
    remedy = remedy._replace(polls=any(view.policy.declarations[literal.name].poll_interval for literal in delays))
    delay = min(delays.values(), default=0)
    return remedy._replace(kind="wait", retry_after=delay) if delay else remedy


def _explain_in_view(
    view: EvaluationContext, tool: Tool, args: Args, violations: Sequence[Violation], approved_rules: Sequence[str]
) -> tuple[tuple[Reason, ...], Remedy, list[Any]]:
    """Return the reasons and the remedy as of `view`, and the reads of the records on which a test failed."""
    view.tool, view.steps = tool.name, 0
    builder = PreconditionBuilder(view, evidence=True)
    reasons, formulas = [], []
    only_asks, has_literals = True, False
    try:
        for guard, value in violations:
            if type(value) is Obstacle:
                formula: Formula = value
            elif type(guard) is Guard:  # a built-in check with an Unknown
                formula = builder.build_knowledge_formula(value)
            else:
                formula = builder.build_guard_formula(guard, args)
            reasons.append(reason := build_reason(guard, value, formula, args, view))
            formulas.append(_add_approval_alternative(formula) if reason.verdict == "ask" else formula)
            only_asks &= reason.verdict == "ask"
            has_literals |= PlanLiteral in map(type, get_leaves(formula))
        if has_literals:
            formulas += _build_passing_rule_formulas(
                view, tool, args, {guard.name for guard, _ in violations}.union(approved_rules)
            )
        prior_claims = (
            [claim for claim in actions.get_cumulative_claims(tool, args, view) if claim.fits] if tool.limits else ()
        )
        remedy = _choose_remedy(
            view, formulas[0] if len(formulas) == 1 else join_formulas(True, formulas), prior_claims, builder, only_asks
        )
    except StepLimitError:
        reasons += [build_reason(guard, value, TRUE, args, None) for guard, value in violations[len(reasons) :]]
        asks = all(reason.verdict == "ask" for reason in reasons)
        remedy = Remedy("approval" if asks else "steps", out_of_budget=True)
    view.tool = tool.name
    return tuple(reasons), remedy, builder.failed_reads


def _build_passing_rule_formulas(
    view: EvaluationContext, tool: Tool, args: Args, excluded_rules: set[str]
) -> Iterator[Formula]:
    """Yield the formula of each state-dependent rule that passes now, so that the steps do not break it."""
    for rule, _ in tool.compiled_rules:
        if rule.name not in excluded_rules and not rule.shadow and rule.reads_state:
            formula = PreconditionBuilder(view).build_guard_formula(rule, args)
            yield _add_approval_alternative(formula) if rule.asks else formula


def explain_builtin_violations(violations: Sequence[Violation]) -> tuple[tuple[Reason, ...], Remedy]:
    """Return the reasons and remedy for a call that was denied before any rule was evaluated."""
    reasons = [Reason(g.name, o.text, "false", "deny", (FailedCondition(o.text, o.values),)) for g, o in violations]
    obstacle = violations[0][1]
    return tuple(reasons), Remedy(obstacle.kind, retry_after=obstacle.retry_after)


def _add_approval_alternative(formula: Formula) -> Formula:
    """Return a formula that holds if steps satisfy `formula`, or if a person approves."""
    by_steps = map_leaves(
        formula, lambda leaf: leaf if isinstance(leaf, PlanLiteral) or _awaits_running_call(leaf) else FALSE
    )
    return join_formulas(False, (by_steps, Obstacle("approval", "")))


def _awaits_running_call(obstacle: Obstacle) -> bool:
    """Return whether `obstacle` is a wait for a running call, as opposed to a wait for a fixed time."""
    return obstacle.kind == "wait" and obstacle.retry_after is None


def _choose_remedy(
    view: EvaluationContext,
    goal: Formula,
    prior_claims: Sequence[usage.LimitClaim],
    builder: PreconditionBuilder,
    only_asks: bool,
) -> Remedy:
    """Return the cheapest remedy that satisfies `goal`.

    `prior_claims` is what the blocked call itself will take from limits, after the steps.
    """
    exhausted = calls_may_help = False
    for leaf in get_leaves(goal):
        exhausted |= type(leaf) is Obstacle and leaf.kind == "spent"
        calls_may_help |= isinstance(leaf, PlanLiteral) or leaf.is_opaque
    cost, obstacles = _find_cheapest_obstacles(goal)
    if cost == inf:
        return Remedy("none", exhausted=exhausted)
    plan = _NO_STEPS
    if calls_may_help:
        problem = RegressionProblem(view, goal, suggested_only=True)
        builder.failed_reads += problem.builder.failed_reads
        solution = start_with_best_step(
            problem,
            problem.find_plan(_OBSTACLE_COSTS, prior_claims=prior_claims),
            lambda atoms, claims: problem.find_plan(_OBSTACLE_COSTS, atoms, [*prior_claims, *claims]),
        )
        plan, plan_obstacles = plans.build_plan(problem, *solution)
        if plan.status == "solved":
            obstacles = plan_obstacles
        elif plan.status == "unsolvable" and not builder.is_opaque:
            exhausted |= problem.has_limits and problem.find_plan({**_OBSTACLE_COSTS, "spent": 0})[1].status == "solved"
            if only_asks:
                return Remedy("approval")
            return Remedy(
                "none", exhausted=exhausted, tried=tuple(problem.tried_tools), unsuggested=problem.skipped_unsuggested
            )
        elif not _filter_argument_obstacles(obstacles):
            return Remedy("approval" if only_asks else "steps", out_of_budget=True)
    kinds = {obstacle.kind for obstacle in obstacles}
    if "arguments" in kinds:
        return Remedy("arguments", bounds=tuple(_collect_bounds(goal, obstacles)))
    if "wait" in kinds:
        delay = max((o.retry_after for o in obstacles if o.retry_after is not None), default=None)
        calls = tuple({call: None for obstacle in obstacles for call in obstacle.calls})
        times = tuple(obstacle.bound for obstacle in obstacles if obstacle.bound)
        return Remedy("wait", bounds=times, retry_after=delay, waiting_on=calls)
    if plan.steps:
        kind: RemedyKind = "user" if any("user" in step.awaits for step in plan.steps) else "steps"
        return Remedy(kind, plan.steps, plan.uncertain or builder.assumed)
    if "user" in kinds:
        names = {name: None for obstacle in obstacles if obstacle.kind == "user" for name in obstacle.arguments}
        return Remedy("user", user_arguments=tuple(names))
    return Remedy("approval" if only_asks else "none")


def _collect_bounds(formula: Formula, obstacles: Sequence[Obstacle]) -> Iterator[Bound]:
    """Yield the bounds that the arguments must meet. A bound in one of several alternatives is omitted."""
    if isinstance(formula, Obstacle):
        yield from [formula.bound] if formula.bound else ()
    elif isinstance(formula, Junction) and formula.is_conjunction:
        for operand in formula.operands:
            yield from _collect_bounds(operand, obstacles)
    elif isinstance(formula, Junction) and not set(get_leaves(formula)).isdisjoint(
        _filter_argument_obstacles(obstacles)
    ):
        alternatives = [operand for operand in formula.operands if _filter_argument_obstacles(get_leaves(operand))]
        alternatives = [
            operand for operand in alternatives if not _filter_argument_obstacles(get_leaves(operand))[0].is_premise
        ] or alternatives
        yield from _collect_bounds(alternatives[0], obstacles) if len(alternatives) == 1 else ()


def _filter_argument_obstacles(leaves: Iterable[PlanLiteral | Obstacle]) -> list[Obstacle]:
    """Return the obstacles in `leaves` that only different arguments can remove."""
    return [leaf for leaf in leaves if isinstance(leaf, Obstacle) and leaf.kind == "arguments"]


def _find_cheapest_obstacles(formula: Formula) -> tuple[float, list[Obstacle]]:
    """Return the cheapest obstacles, and their cost, that remain in `formula` if steps achieve every literal."""
    if isinstance(formula, PlanLiteral) or (
        isinstance(formula, Obstacle) and formula.is_opaque and formula.kind == "none"
    ):
        return 0, []
    if isinstance(formula, Obstacle):
        return _OBSTACLE_COSTS.get(formula.kind, inf), [formula]
    options = list(map(_find_cheapest_obstacles, formula.operands))
    if formula.is_conjunction:
        return sum(cost for cost, _ in options), [obstacle for _, operand in options for obstacle in operand]
    return min(options, key=lambda option: option[0], default=(inf, []))
