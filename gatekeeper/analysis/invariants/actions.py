"""Model everything that a call may do to the facts as atomic actions.

A call takes effect at the moment it is allowed. That covers overlapping calls: until a call ends, what it may change is
unknown to the others, and what two calls change in opposite ways stays unknown. A lost call has had one of the other
outcomes. The exception is an effect that reads the state again when the call ends, possibly much later: that is a
separate action.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from gatekeeper.analysis.invariants.over_approximation import (
    CALLED_PREFIX,
    EQUAL,
    OPAQUE_TEST_PREFIX,
    SESSION_VARIABLE,
    OverApproximator,
    is_call_invariant,
)
from gatekeeper.eligibility import formulas
from gatekeeper.eligibility.formulas import FALSE, TRUE, Formula, PlanLiteral, get_leaves, join_formulas
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import Key
from gatekeeper.expr.unknown import UnboundArgument as Variable
from gatekeeper.policy.model import Effect, Policy, Rule, Tool

OutcomeKind = Literal["succeeds", "fails", "is looked up", "ends late"]

# Marks a call that has started and whose effect is not yet evaluated.
_STARTED_MARKER = "<"


@dataclass(frozen=True, slots=True)
class ConditionalChange:
    """A literal that an action may make true, with the conditions under which it does or does not."""

    literal: PlanLiteral
    # What holds if it happens.
    fire_condition: Formula
    # What holds if it does not happen. None where it may always be left out.
    skip_condition: Formula | None
    effect: Effect | None


@dataclass(frozen=True, slots=True, eq=False)
class AbstractAction:
    """One kind of outcome of a tool's call, with its precondition and changes."""

    tool: Tool
    outcome_kind: OutcomeKind
    precondition: Formula
    # A later one overrides an earlier one.
    changes: list[ConditionalChange]


class ActionIndex:
    """Builds each tool's abstract actions when a search first needs them.

    `host_supplied` names what the host may supply at any time. With `relaxed`, preconditions that a fact is false are
    dropped: they accumulate along a chain of calls, and most proofs do not need them.
    """

    def __init__(self, policy: Policy, host_supplied: Collection[str], *, relaxed: bool = False) -> None:
        self._policy, self._host_supplied, self._relaxed = policy, host_supplied, relaxed
        self._get_actions = cache(self._build_actions)
        self._unlisted = [] if policy.unlisted_tools == "deny" else [_create_unlisted_tool(policy)]

    def find_achievers(self, literal: PlanLiteral) -> Iterator[AbstractAction]:
        """Yield the actions that have a change with the name and sign of `literal`."""
        policy, name = self._policy, literal.name
        if name.startswith(CALLED_PREFIX):
            called = name.removeprefix(CALLED_PREFIX)
            tools = [policy.get_tool(called)] if called in policy.tools or self._unlisted else []
        else:
            target = name.partition(_STARTED_MARKER)[0]
            tools = [tool for adds in (True, False) for tool, _ in policy.producers.get((target, adds), ())]
            tools += self._unlisted
        for tool in dict.fromkeys(tools):
            for action in self._get_actions(tool):
                if any((c.literal.name, c.literal.positive) == (name, literal.positive) for c in action.changes):
                    yield action

    def _build_actions(self, tool: Tool) -> list[AbstractAction]:
        """Return the actions for a success, a failure, an automatic lookup and a late outcome of `tool`."""
        precondition = self._build_precondition(tool)
        # Forgetting a record cannot make any literal true.
        effects = [effect for effect in tool.effects if effect.adds or not effect.target.is_record]
        immediate = [change for effect in effects for change in self._build_immediate_changes(tool, effect)]
        called = ConditionalChange(PlanLiteral(CALLED_PREFIX + tool.name, (SESSION_VARIABLE,), True), TRUE, None, None)
        failing = [
            change if change.effect.even_on_error else replace(change, skip_condition=None)
            for change in immediate
            if change.effect and (change.effect.even_on_error or not change.effect.adds)
        ]
        record_changes = [change for change in immediate if change.effect and change.effect.target.is_record]
        late = [self._build_late_change(tool, effect) for effect in effects if not _is_effect_call_invariant(effect)]
        actions = [
            AbstractAction(tool, "succeeds", precondition, [*immediate, called]),
            AbstractAction(tool, "fails", precondition, failing),
            AbstractAction(tool, "is looked up", precondition, record_changes if tool.auto else []),
            AbstractAction(tool, "ends late", TRUE, late),
        ]
        return [
            _remove_unconstrained_tests(_rewrite_action(action, self.assume_host_supplied))
            for action in actions
            if action.changes
        ]

    def assume_host_supplied(self, literal: PlanLiteral) -> Formula:
        """Return TRUE if the host can make `literal` true at any time, or else `literal`."""
        return TRUE if literal.positive and literal.name in self._host_supplied else literal

    def _build_precondition(self, tool: Tool, loop: tuple[Any, Node] | None = None) -> Formula:
        """Return the formula of the denying rules of `tool`. Approvals and limits are assumed to pass."""
        approximator = OverApproximator(self._policy, tool, loop)
        rules = (guard for guard in tool.enforced_guards if isinstance(guard, Rule) and not guard.asks)
        formula = join_formulas(True, [approximator.build_formula(rule.condition, True) for rule in rules])
        if not self._relaxed:
            return formula
        return rewrite_literals(
            formula, lambda n: TRUE if not n.positive and n.name in self._policy.declarations else n
        )

    def _build_immediate_changes(self, tool: Tool, effect: Effect) -> Iterator[ConditionalChange]:
        """Yield the change of `effect`, and a started marker if it reads state that can change during the call."""
        approximator, is_invariant = (
            OverApproximator(self._policy, tool, effect.loop),
            _is_effect_call_invariant(effect),
        )
        item_precondition = (
            self._build_precondition(tool, effect.loop) if effect.loop and is_call_invariant(effect.loop[1]) else TRUE
        )
        is_certain = is_invariant and not effect.loop and not effect.target.is_record
        fires = join_formulas(True, [_build_effect_condition(effect, approximator, True), item_precondition])
        skips = _build_effect_condition(effect, approximator, False) if is_certain else None
        yield ConditionalChange(approximator.build_literal(effect.node, effect.adds), fires, skips, effect)
        if not is_invariant:
            invariant_condition = _build_effect_condition(
                effect, OverApproximator(self._policy, tool, effect.loop, invariant_only=True), True
            )
            yield ConditionalChange(
                self._build_started_literal(tool, effect),
                join_formulas(True, [invariant_condition, item_precondition]),
                None,
                effect,
            )

    def _build_started_literal(self, tool: Tool, effect: Effect) -> PlanLiteral:
        """Return the literal that marks `effect` as pending. Its keys carry the values fixed at call start."""
        approximator = OverApproximator(self._policy, tool, effect.loop)
        literals = [
            approximator.build_literal(effect.node, effect.adds),
            *_iterate_literals(_build_effect_condition(effect, approximator, True)),
        ]
        keys = (key for literal in literals if not literal.name.startswith(OPAQUE_TEST_PREFIX) for key in literal.keys)
        fixed = (key for key in keys if isinstance(key, Variable) and key not in approximator.volatile_variables)
        name = (
            f"{effect.target.name}{_STARTED_MARKER}{tool.name if tool.is_listed else ''}.{tool.effects.index(effect)}"
        )
        return PlanLiteral(name, tuple(dict.fromkeys([SESSION_VARIABLE, *fixed])), True)

    def _build_late_change(self, tool: Tool, effect: Effect) -> ConditionalChange:
        """Return the change that `effect` makes when it is evaluated at the end of a call started earlier."""
        approximator = OverApproximator(self._policy, tool, effect.loop)
        # The effect reads the state without the call's other changes, which count as made by now.
        undone = {(other.target.name, not other.adds) for other in tool.effects if not other.target.is_record}
        condition = rewrite_literals(
            _build_effect_condition(effect, approximator, True),
            lambda literal: TRUE if (literal.name, literal.positive) in undone else literal,
        )
        fires = join_formulas(True, [self._build_started_literal(tool, effect), condition])
        return ConditionalChange(approximator.build_literal(effect.node, effect.adds), fires, None, effect)


def _build_effect_condition(effect: Effect, approximator: OverApproximator, polarity: bool) -> Formula:
    """Return a formula that holds whenever `effect` fires or, if `polarity` is false, is skipped."""
    return approximator.build_formula(effect.condition, polarity) if effect.condition else TRUE if polarity else FALSE


def rewrite_literals(formula: Formula, rewrite: Callable[[PlanLiteral], Formula]) -> Formula:
    """Return `formula` with `rewrite` applied to each literal."""
    return formulas.map_leaves(formula, lambda leaf: rewrite(leaf) if type(leaf) is PlanLiteral else leaf)


def _create_unlisted_tool(policy: Policy) -> Tool:
    """Return a tool that represents every unlisted tool, with the rules that apply to `*`."""
    name = "unlisted_tool"
    while name in policy.tools:
        name += "_"
    return replace(policy.unlisted, name=name, rules=[rule for rule in policy.rules.values() if "*" in rule.tools])


def _is_effect_call_invariant(effect: Effect) -> bool:
    """Return whether the keys, loop and condition of `effect` cannot change during the call."""
    deciding = (*effect.node.children, effect.loop and effect.loop[1], effect.condition)
    return all(map(is_call_invariant, filter(None, deciding)))


def _iterate_literals(formula: Formula | None) -> Iterator[PlanLiteral]:
    """Yield the literals in `formula`; none if it is None."""
    return (leaf for leaf in get_leaves(formula or TRUE) if type(leaf) is PlanLiteral)


def _remove_unconstrained_tests(action: AbstractAction) -> AbstractAction:
    """Return `action` with each test that nothing can contradict replaced by TRUE.

    Each such test would double the number of cases to search.
    """
    all_formulas = [
        action.precondition,
        *(f for c in action.changes for f in (c.literal, c.fire_condition, c.skip_condition)),
    ]
    literals = {test_literal for formula in all_formulas for test_literal in _iterate_literals(formula)}
    in_state = {key for literal in literals if literal.name != EQUAL for key in literal.keys}
    polarities = {(subject, literal.positive) for literal in literals for subject in (literal.name, *literal.keys)}

    def simplify_test(test_literal: PlanLiteral) -> Formula:
        """Return TRUE for an equality or opaque test whose subject never occurs negated, or else `test_literal`."""
        subjects: list[Key] = []
        if test_literal.name == EQUAL:
            subjects = [key for key in test_literal.keys if isinstance(key, Variable) and key not in in_state]
        elif test_literal.name.startswith(OPAQUE_TEST_PREFIX):
            subjects = [test_literal.name]
        return test_literal if all((subject, not test_literal.positive) in polarities for subject in subjects) else TRUE

    return _rewrite_action(action, simplify_test)


def _rewrite_action(action: AbstractAction, rewrite: Callable[[PlanLiteral], Formula]) -> AbstractAction:
    """Return `action` with `rewrite` applied to each literal of its precondition and its changes' conditions."""
    changes = [
        replace(
            change,
            fire_condition=rewrite_literals(change.fire_condition, rewrite),
            skip_condition=change.skip_condition and rewrite_literals(change.skip_condition, rewrite),
        )
        for change in action.changes
    ]
    return replace(action, precondition=rewrite_literals(action.precondition, rewrite), changes=changes)
