"""One step of lifted regression: unifies a literal with tool effects to find the calls that could achieve it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from gatekeeper.eligibility.formulas import FALSE, TRUE, Formula, Obstacle, PlanLiteral, join_formulas, map_leaves
from gatekeeper.expr.compiler import compile_condition, compile_expression, evaluate_keys
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import Key, MissingRecord, RecordPath, UnboundArgument, Unknown
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy.model import Effect, Tool
from gatekeeper.regression.preconditions import CALL_LITERAL_PREFIX, Args, PreconditionBuilder
from gatekeeper.state import effects, usage
from gatekeeper.state.calls import RepeatHistory
from gatekeeper.state.cells import Source
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import compute_fingerprint

# After this many failures with nothing else changed, a call is no longer proposed.
MAX_FAILURE_COUNT = 3
# How many of one call's effects are split into the cases "fires", "does not" and "either".
MAX_SPLIT_EFFECTS = 3
_UNPLANNABLE_KINDS = ("none", "arguments")


class ActionEffect(NamedTuple):
    """An action's effect on the literals that match `pattern`, in which a key of None matches any key."""

    pattern: PlanLiteral
    achieves: bool
    # Plans are optimistic: an effect that only might apply deletes nothing.
    deletes_opposite: bool
    effect: Effect | None


@dataclass(eq=False, slots=True)
class ToolAction:
    """A tool call that a plan may contain. An unbound argument is an Unknown."""

    tool: Tool
    args: Args
    precondition: Formula
    effects: list[ActionEffect]
    cost: float
    uncertain: bool
    # The outcome of the last identical call, if the state has not changed since.
    history: RepeatHistory | None
    # Whether an unbound argument was bound to a key only because that key exists.
    guessed: bool = False

    @property
    def unbound_arguments(self) -> list[str]:
        return [name for name, value in self.args.items() if _is_unbound(value)]

    def __str__(self) -> str:
        listed = (f"{name}={'?' if type(value) is Unknown else repr(value)}" for name, value in self.args.items())
        return f"{self.tool.name}({', '.join(listed)})"


def _is_unbound(value: Any) -> bool:
    """Return whether `value` is the Unknown that stands for an argument the agent must supply."""
    return type(value) is Unknown and type(value.placeholder) is UnboundArgument


def evaluate_score(node: Node | None, args: Args, view: EvaluationContext, default: float, if_unknown: float) -> float:
    """Evaluate the cost or risk `node` to a non-negative number: `default` if it is None, `if_unknown` if unknown."""
    value = default if node is None else compile_expression(node)(args, view)
    return max(value, 0) if type(value) in (int, float) else if_unknown


def evaluate_cost_and_risk(action: ToolAction, view: EvaluationContext) -> tuple[float, float, tuple[str, ...]]:
    """Return G and R for `action`, and the names of the soft rules that add to R."""
    tool, args = action.tool, action.args
    view.tool = tool.name
    try:
        # A cost or risk that cannot be evaluated for a concrete call counts as infinite.
        cost = evaluate_score(tool.cost, args, view, 1, inf if is_concrete(args) else 1)
        risk = evaluate_score(tool.risk, args, view, 0, inf if is_concrete(args) else 0)
        soft_rules = [rule for rule in tool.rules if rule.penalty is not None and not rule.shadow]
        violated = [rule for rule in soft_rules if compile_condition(rule.condition)(args, view) is not True]
    except StepLimitError:
        return inf, inf, ()
    return cost, risk + sum(rule.penalty or 0 for rule in violated), tuple(rule.name for rule in violated)


def matches_pattern(pattern: tuple[Key, ...], keys: tuple[Key, ...]) -> bool:
    """Return whether `keys` match `pattern`, in which None matches any key."""
    return all(expected is None or expected == key for expected, key in zip(pattern, keys, strict=True))


def convert_key_to_argument(key: Key, tool: Tool, name: str, view: EvaluationContext) -> Any:
    """Return `key` as a value for the argument `name` of `tool`, restoring an integer where one is expected."""
    if type(key) is RecordPath:
        return Unknown((MissingRecord(key.record, key.keys),), key)
    if type(key) is UnboundArgument:
        return Unknown((), key)
    assert isinstance(key, str)
    declared_type = tool.parameters.get_type(name) if tool.parameters else None
    is_numeric = declared_type in ("integer", "number") or (
        declared_type != "string" and key in (view.integer_keys or ())
    )
    digits = key.removeprefix("-")
    return int(key) if is_numeric and digits.isascii() and digits.isdigit() and len(key) < 20 else key


def generate_bindings(tool: Tool, effect: Effect, literal: PlanLiteral, view: EvaluationContext) -> Iterator[Args]:
    """Yield argument bindings with which `effect` may achieve `literal`: with guessed arguments first, then without."""
    certain, guessed = {**effect.implied_arguments, **effect.example}, {}
    keys_by_argument: dict[str, Key] = {}
    for node, key, label in zip(effect.node.children, literal.keys, effect.target.keys, strict=True):
        if node.op == "const" and type(key) is str and str(node.value) != key:
            return
        if name := node.argument:
            if keys_by_argument.setdefault(name, key) != key:
                return
            certain[name] = convert_key_to_argument(key, tool, name, view)
        elif node.op == "variable" and effect.loop and (name := effect.loop[1].argument):
            if node.value == effect.loop[0]:
                certain[name] = [convert_key_to_argument(key, tool, name, view)]
        elif len(node.argument_names) == 1:
            guessed[node.argument_names[0]] = convert_key_to_argument(key, tool, node.argument_names[0], view)
        elif effect.depends_on_result and not effect.loop and label in tool.argument_names:
            # `learn: order[result.id]`, from a tool that takes the `order_id` that `order` is declared with.
            guessed[label] = convert_key_to_argument(key, tool, label, view)
    if guessed:
        yield {**certain, **guessed}
    yield certain


def build_precondition(tool: Tool, args: Args, call_fingerprint: str | None, builder: PreconditionBuilder) -> Formula:
    """Return the precondition of a planned call of `tool`.

    If a rule requires an optional argument that is absent, add it to `args` as an unbound argument.
    """

    def relax_absent_arguments(leaf: PlanLiteral | Obstacle) -> Formula:
        """Return TRUE for an obstacle caused by absent arguments, noting them; FALSE if unplannable."""
        if isinstance(leaf, PlanLiteral) or leaf.kind not in _UNPLANNABLE_KINDS:
            return leaf
        if leaf.kind == "arguments" and (absent := [name for name in leaf.arguments if name not in args]):
            required_args.update((name, Unknown((), UnboundArgument(tool.name, name))) for name in absent)
            return TRUE
        return FALSE

    required_args: Args = {}
    formula = builder.build_tool_formula(tool, args, call_fingerprint)
    strict = map_leaves(
        formula, lambda leaf: FALSE if type(leaf) is Obstacle and leaf.kind in _UNPLANNABLE_KINDS else leaf
    )
    if strict == FALSE and (strict := map_leaves(formula, relax_absent_arguments)) != FALSE:
        args.update(required_args)
    paths = [value.placeholder for value in _flatten_values(args) if type(value) is Unknown]
    sources = [PlanLiteral(path.record, path.keys, True) for path in paths if type(path) is RecordPath]
    return join_formulas(True, (strict, *sources)) if sources else strict


def _flatten_values(args: Args) -> Iterator[Any]:
    """Yield each value in `args`, with a list replaced by its items."""
    for value in args.values():
        yield from value if type(value) is list else (value,)


def is_concrete(args: Args) -> bool:
    """Return whether every value in `args` is bound."""
    return Unknown not in map(type, _flatten_values(args))


def _fingerprint_if_concrete(tool: Tool, args: Args) -> str | None:
    """Return the fingerprint of the call, or None if any of `args` is unbound."""
    return compute_fingerprint(tool.name, args) if is_concrete(args) else None


def _get_repeat_history(call_fingerprint: str | None, view: EvaluationContext) -> RepeatHistory | None:
    """Return the repeat history of `call_fingerprint`, or None if the state has changed since it was written."""
    history = view.rows.get("made", call_fingerprint) if call_fingerprint else None
    return decoded if history and (decoded := RepeatHistory(*history)).epoch == view.epoch else None


def ground_actions(
    tool: Tool, args: Args, view: EvaluationContext, target: Effect | None, builder: PreconditionBuilder
) -> list[ToolAction]:
    """Return one action for each combination of the call's conditional effects; none if it can never be allowed."""
    builder.assumed = False
    call_fingerprint = _fingerprint_if_concrete(tool, args)
    precondition = build_precondition(tool, args, call_fingerprint, builder)
    history = (
        _get_repeat_history(call_fingerprint, view) if is_concrete(args) else None
    )  # it may have gained an unbound argument
    if precondition == FALSE or (history and history.failure_count >= MAX_FAILURE_COUNT):
        return []
    cost, uncertain = evaluate_score(tool.cost, args, view, 1, 1), builder.assumed
    cases = list(_generate_effect_cases(tool, args, view, target, builder))
    actions = []
    for combination in itertools.product(*cases):
        conditions = [condition for condition, _ in combination if condition is not TRUE]
        formula = join_formulas(True, (precondition, *conditions)) if conditions else precondition
        if formula != FALSE:
            action_effects = [action_effect for _, action_effect in combination if action_effect]
            action_effects.append(_build_call_effect(tool))
            actions.append(ToolAction(tool, args, formula, action_effects, cost, uncertain, history))
    return actions


def _build_call_effect(tool: Tool) -> ActionEffect:
    """Return the effect that achieves the literal "`tool` has been called"."""
    return ActionEffect(PlanLiteral(CALL_LITERAL_PREFIX + tool.name, (), True), True, False, None)


def get_cumulative_claims(tool: Tool, args: Args, view: EvaluationContext) -> list[usage.LimitClaim]:
    """Return the call's claims on the enforced limits that have no window and that no approval can override."""
    view.tool = tool.name
    cumulative = (limit for limit in tool.limits if not (limit.window or limit.asks or limit.shadow))
    return [
        claim for limit in cumulative if isinstance(claim := usage.evaluate_claim(limit, args, view), usage.LimitClaim)
    ]


def build_allowed_action(tool: Tool, args: Args, view: EvaluationContext, with_effects: bool) -> ToolAction:
    """Return an allowed call as an action with no precondition, assuming that its result is favourable."""
    view.tool = tool.name
    action_effects = [_build_call_effect(tool)]
    for effect, keys, _, _ in effects.predict_effects(tool, args, view) if with_effects else ():
        certain = not effect.depends_on_result and keys.count(None) == sum(
            k.op == "wildcard" for k in effect.node.children
        )
        if None in keys and effect.depends_on_result and not effect.loop:
            key_arguments = (args.get(label) for label in effect.target.keys)
            keys = tuple(
                key or (None if value is None else str(value)) for key, value in zip(keys, key_arguments, strict=True)
            )
        action_effects.append(ActionEffect(PlanLiteral(effect.target.name, keys, effect.adds), True, certain, effect))
    history = _get_repeat_history(_fingerprint_if_concrete(tool, args), view)
    return ToolAction(
        tool,
        args,
        TRUE,
        [] if history and history.failure_count >= MAX_FAILURE_COUNT else action_effects,
        0,
        False,
        history,
    )


def _generate_effect_cases(
    tool: Tool, args: Args, view: EvaluationContext, target: Effect | None, builder: PreconditionBuilder
) -> Iterator[list[tuple[Formula, ActionEffect | None]]]:
    """For each effect of `tool`, yield its (condition, action effect) cases: applies, does not apply, or either."""

    def remove_obstacles(formula: Formula) -> Formula:
        """Return `formula` with every obstacle except a wait replaced by FALSE."""
        return map_leaves(formula, lambda leaf: FALSE if type(leaf) is Obstacle and leaf.kind != "wait" else leaf)

    effects.bind_outcome(view)
    splits = 0
    for effect in tool.effects:
        for certain in effects.iterate_effect(effect, args, view):
            builder.assumed = False
            fires = remove_obstacles(builder.build_formula(effect.condition, True, args)) if effect.condition else TRUE
            if fires == FALSE:
                continue
            certain = certain and not builder.assumed
            keys, unknown = evaluate_keys(effect.node, args, view)
            if unknown is not None:
                fires = join_formulas(True, (fires, remove_obstacles(builder.build_knowledge_formula(unknown))))
                keys_with_nodes = zip(keys, effect.node.children, strict=True)
                certain = certain and all(key is not None or node.op == "wildcard" for key, node in keys_with_nodes)
            action_effect = ActionEffect(PlanLiteral(effect.target.name, keys, effect.adds), True, certain, effect)
            if fires == TRUE:
                yield [(TRUE, action_effect)]
                continue
            cases: list[tuple[Formula, ActionEffect | None]] = [(TRUE, action_effect._replace(achieves=False))]
            if splits < MAX_SPLIT_EFFECTS or (effect is target and splits < 2 * MAX_SPLIT_EFFECTS):
                splits += 1
                cases.append((fires, action_effect))
                if certain and effect.condition:
                    cases.append((remove_obstacles(builder.build_formula(effect.condition, False, args)), None))
            else:
                builder.is_opaque = True
            yield cases


def was_tried_without_effect(
    action: ToolAction, action_effect: ActionEffect, literal: PlanLiteral, view: EvaluationContext
) -> bool:
    """Return whether this exact call has succeeded without achieving `literal`, with no state change since."""
    history, effect = action.history, action_effect.effect
    if history is None or history.partial_call is None or effect is None:
        return False
    if not effect.target.is_record and (action_effect.deletes_opposite or history.is_lookup):
        return False
    keys: Any = literal.keys
    source = view.read_cell(effect.target, keys)[2] if all(type(key) is str for key in keys) else None
    # A record that it did report may have expired since.
    return source is None or Source(*source).call != history.partial_call
