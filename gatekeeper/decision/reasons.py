"""Why a rule or limit blocks a call, in words for the model and with values for people."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from gatekeeper.eligibility.formulas import (
    TRUE,
    Formula,
    Junction,
    Obstacle,
    PlanLiteral,
    get_leaves,
    is_error,
    map_leaves,
    remove_satisfied,
)
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import MissingRecord, Unknown
from gatekeeper.policy.model import Guard, Tool
from gatekeeper.regression import actions, parameters
from gatekeeper.regression.preconditions import CALL_LITERAL_PREFIX, Args, PreconditionBuilder
from gatekeeper.regression.problem import ObstacleCosts, RegressionProblem, format_literal, is_impossible, is_satisfied
from gatekeeper.state.evaluation import EvaluationContext

MAX_CONDITIONS = 32
MAX_CAUSES = 4


class FailedCondition(NamedTuple):
    """One part of a rule that does not hold, with the values that decided it. It is meant for people."""

    text: str
    values: dict[str, Any]


class Reason(NamedTuple):
    """Why one rule or limit blocks a call."""

    rule: str
    # The rule's own message, or else one that is safe for the model.
    message: str
    # "unlearnt" lacks only records; "unknown" depends on a running or lost call.
    state: Literal["false", "unlearnt", "unknown", "error"]
    verdict: Literal["deny", "ask"]
    conditions: tuple[FailedCondition, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "message": self.message,
            "state": self.state,
            "verdict": self.verdict,
            "conditions": [{"text": condition.text, "values": condition.values} for condition in self.conditions],
        }


def build_reason(guard: Guard, value: Any, formula: Formula, args: Args, view: EvaluationContext | None) -> Reason:
    """Return the Reason for `guard`, which evaluated to `value` and requires `formula`.

    Without a `view`, as when evaluation exceeded the step limit, the reason has no conditions.
    """
    conditions: list[FailedCondition] = []
    causes: list[str] = []
    if view is not None:
        remaining = (
            formula if type(formula) is Obstacle else remove_satisfied(formula, partial(is_satisfied, view=view))
        )
        causes, conditions = _collect_causes(remaining, view)
        premises = {leaf.sentence: None for leaf in get_leaves(remaining) if type(leaf) is Obstacle and leaf.is_premise}
        if premises:
            causes[:0] = [f"the rule '{guard.name}' applies because {' and '.join(list(premises)[:MAX_CAUSES])}"]
    state: Any = "error" if is_error(value) else "false"
    errors = ""
    if type(value) is Unknown:
        errors = "; ".join(error.text for error in value.errors[:MAX_CAUSES])
        if not errors:
            state = "unlearnt" if all(type(cause) is MissingRecord for cause in value.causes) else "unknown"
    if guard.message and view:
        message = guard.message.render_message(args, view) + (f" ({errors})" if errors else "")
    else:
        summary = "applies to every such call" if view else "is not satisfied"
        message = errors or "; ".join(causes[:MAX_CAUSES]) or f"the rule '{guard.name}' {summary}"
    return Reason(
        guard.name,
        message,
        state,
        "ask" if guard.asks and state != "error" else "deny",
        tuple(conditions[:MAX_CONDITIONS]),
    )


def _collect_causes(formula: Formula, view: EvaluationContext) -> tuple[list[str], list[FailedCondition]]:
    """Return the unmet parts of `formula` as text for the model, and as conditions for people."""
    if not isinstance(formula, Junction):
        condition, cause = (
            _describe_unmet_literal(formula, view) if isinstance(formula, PlanLiteral) else _describe_obstacle(formula)
        )
        return [cause] if cause else [], [condition]
    parts = [_collect_causes(operand, view) for operand in formula.operands]
    # A part without causes is a premise or a constant, and so no alternative.
    alternatives = [] if formula.is_conjunction else [part for part in parts if part[0]]
    if len(alternatives) > 1:
        parts = [*(part for part in parts if not part[0]), _merge_alternatives(alternatives)]
    conditions: list[FailedCondition] = []
    for condition in (condition for _, part_conditions in parts for condition in part_conditions):
        if len(conditions) < MAX_CONDITIONS and condition not in conditions:
            conditions.append(condition)
    return list({cause: None for causes, _ in parts for cause in causes}), conditions


def _merge_alternatives(
    alternatives: list[tuple[list[str], list[FailedCondition]]],
) -> tuple[list[str], list[FailedCondition]]:
    """Combine the (causes, conditions) of `alternatives` into one cause and one condition that say "one of"."""
    phrases = list({" and ".join(causes[:MAX_CAUSES]): None for causes, _ in alternatives})[:MAX_CAUSES]
    groups = [conditions[:MAX_CAUSES] for _, conditions in alternatives[:MAX_CONDITIONS]]
    texts = list({" and ".join(condition.text for condition in group): None for group in groups})
    values = {name: value for group in groups for condition in group for name, value in condition.values.items()}
    cause = phrases[0] if len(phrases) == 1 else f"one of these is required: {', or '.join(phrases)}"
    return [cause], [FailedCondition(texts[0] if len(texts) == 1 else f"one of: {', or '.join(texts)}", values)]


def explain_unsolvable(problem: RegressionProblem, goal: Node, obstacle_costs: ObstacleCosts) -> tuple[str, ...]:
    """Trace unreachable literals back from `goal`, and describe the rules and limits that block them."""
    view, unreachable = problem.view.fork(), problem.find_unreachable_literals(obstacle_costs)
    builder = PreconditionBuilder(view, evidence=True)
    explanations: dict[str, None] = {}
    queue: list[PlanLiteral] = []

    def keep_if_permanent(leaf: PlanLiteral | Obstacle) -> Formula:
        """Return `leaf` if no plan can satisfy it, and otherwise TRUE."""
        is_permanent = (
            leaf in unreachable or is_impossible(leaf, view)
            if isinstance(leaf, PlanLiteral)
            else leaf.kind not in obstacle_costs
        )
        return leaf if is_permanent else TRUE

    def visit_formula(subject: str, formula: Formula) -> bool:
        """Describe the permanent obstacles of `formula` under `subject`, and queue its unreachable literals.

        Return whether it has either.
        """
        remaining = map_leaves(formula, keep_if_permanent)
        for leaf in get_leaves(remaining):
            if isinstance(leaf, Obstacle):
                explanations[f"{subject}: {_describe_obstacle(leaf)[0].text}"] = None
            elif leaf not in queue and len(queue) < MAX_CONDITIONS:
                queue.append(leaf)
        return remaining != TRUE

    view.tool = ""
    visit_formula("the goal", builder.build_formula(goal, True, {}))
    for literal in queue:  # grows meanwhile
        blocked = False
        for tool, args in _find_achieving_calls(literal, view):
            view.tool = tool.name
            for guard in (guard for guard in tool.enforced_guards if not guard.asks):
                blocked |= visit_formula(
                    f"{tool.name} is blocked by '{guard.name}'", builder.build_guard_formula(guard, args)
                )
        if not blocked:
            explanations[f"no call that is left to make gives {format_literal(literal, view)}"] = None
    if not explanations and queue:
        return (
            (
                f"each of these needs another of them first: "
                f"{', '.join(format_literal(literal, view) for literal in queue)}"
            ),
        )
    return tuple(explanations)[:MAX_CONDITIONS] or (
        "the steps that the goal needs undo each other, or overdraw a limit",
    )


def _find_achieving_calls(literal: PlanLiteral, view: EvaluationContext) -> Iterator[tuple[Tool, Args]]:
    """Yield (tool, arguments) for each call whose effects could achieve `literal`."""
    if literal.name.startswith(CALL_LITERAL_PREFIX) and (
        called := view.policy.tools.get(literal.name.removeprefix(CALL_LITERAL_PREFIX))
    ):
        yield called, parameters.complete_arguments(called, {}, view)
    for tool, effect in view.policy.producers.get((literal.name, literal.positive), ()):
        if (bound_args := next(actions.generate_bindings(tool, effect, literal, view), None)) is not None:
            yield tool, parameters.complete_arguments(tool, bound_args, view)


def _describe_obstacle(obstacle: Obstacle) -> tuple[FailedCondition, str]:
    """Return `obstacle` as a condition for people and as text for the model."""
    if obstacle.is_premise:
        return FailedCondition(f"it applies because {obstacle.text}", obstacle.values), ""
    return FailedCondition(obstacle.text, obstacle.values), obstacle.sentence or obstacle.text


def _describe_unmet_literal(literal: PlanLiteral, view: EvaluationContext) -> tuple[FailedCondition, str]:
    """Return `literal` as a condition for people, and as text for the model that omits its keys.

    The keys may come from results that the model has not seen.
    """
    declaration = view.policy.declarations.get(literal.name)
    if declaration is None:
        cause = f"{literal.name.removeprefix(CALL_LITERAL_PREFIX)} must be called first"
        return FailedCondition(cause, {}), cause
    keys: Any = literal.keys
    if declaration.is_record:
        state, prefix = ("is not known", "Not known yet") if literal.positive else ("is known", "Already known")
    elif all(type(key) is str for key in keys) and view.read_cell(declaration, keys)[0] is None:
        state, prefix = "is in doubt", "In doubt after a failed, lost or overlapping call"
    else:
        state, prefix = ("is false", "Not true yet") if literal.positive else ("is true", "Already true")
    text = format_literal(literal._replace(positive=True), view)
    return FailedCondition(f"{text} {state}", {}), f"{prefix}: {declaration.about or literal.name}"
