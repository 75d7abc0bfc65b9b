"""Search backward from a forbidden state to a new session. If no path exists, the state is unreachable."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from gatekeeper.analysis.invariants.actions import AbstractAction, ActionIndex, ConditionalChange, rewrite_literals
from gatekeeper.analysis.invariants.over_approximation import (
    CALL_SCOPE,
    EQUAL,
    ITEM_SCOPE,
    OPAQUE_TEST_PREFIX,
    SESSION_VARIABLE,
)
from gatekeeper.analysis.invariants.subgoals import Bindings, Conjunction, Subgoal, enumerate_cases, resolve_key
from gatekeeper.eligibility.formulas import FALSE, Formula, PlanLiteral, join_formulas
from gatekeeper.expr.unknown import Key
from gatekeeper.expr.unknown import UnboundArgument as Variable

# Marks the change that achieves a literal: this prefix and the change's index, with the literal's keys.
_ACHIEVER_PREFIX = "#"


class PathStep(NamedTuple):
    """An action on an abstract path, with its session."""

    action: AbstractAction
    session: Key
    # The changes that the rest of the path relies on, each with its keys.
    required_changes: list[tuple[ConditionalChange, tuple[Key, ...]]]


class AbstractPath(NamedTuple):
    """A sequence of abstract actions from a new session to a forbidden state."""

    steps: list[PathStep]
    # The bindings of the forbidden state's variables.
    bindings: Bindings


@dataclass(slots=True)
class _SearchNode:
    case: Conjunction
    subgoal: Subgoal
    # The action that leads from here to the parent, and the scope name of its variables.
    parent: "_SearchNode | None" = None
    action: AbstractAction | None = None
    scope: str = CALL_SCOPE
    depth: int = 0


def find_abstract_paths(
    forbidden: Formula, actions: ActionIndex, consume_budget: Callable[[], None]
) -> Iterator[AbstractPath]:
    """Yield paths over `actions` that reach `forbidden`, shorter ones first.

    `consume_budget` is called for each unit of work, and raises to end the search.
    """
    frontier: list[tuple[int, int, _SearchNode]] = []
    explored: list[Subgoal] = []
    counter = count()

    def push_node(case: Conjunction, parent: _SearchNode | None, action: AbstractAction | None, scope: str) -> None:
        """Add a search node for `case` to the frontier, ordered by depth plus unsatisfied literals."""
        subgoal = Subgoal(
            [
                literal
                for literal in case.literals
                if not literal.name.startswith((OPAQUE_TEST_PREFIX, _ACHIEVER_PREFIX))
            ]
        )
        node = _SearchNode(case, subgoal, parent, action, scope, parent.depth + 1 if parent else 0)
        heappush(frontier, (node.depth + subgoal.unsatisfied_count, next(counter), node))

    for case in enumerate_cases(forbidden, consume_budget):
        push_node(case, None, None, CALL_SCOPE)
    while frontier:
        node = heappop(frontier)[2]
        if not node.subgoal.unsatisfied_count:
            yield _build_path(node)
        elif not any(earlier.subsumes_subgoal(node.subgoal, consume_budget) for earlier in explored):
            explored.append(node.subgoal)
            for action in {
                action: None for literal in node.subgoal.state_literals for action in actions.find_achievers(literal)
            }:
                scope = str(next(counter))
                for case in enumerate_cases(_regress_subgoal(node.subgoal, action, scope), consume_budget):
                    push_node(case, node, action, scope)


def _regress_subgoal(subgoal: Subgoal, action: AbstractAction, scope: str) -> Formula:
    """Return the condition before `action` under which it achieves part of `subgoal` and all of it holds."""
    achieved, preserved = [], []
    for literal_index, literal in enumerate(subgoal.state_literals):
        scopes = {CALL_SCOPE: scope, ITEM_SCOPE: f"{scope}.{literal_index}"}
        achievers: list[Formula] = []
        not_undone: list[Formula] = []
        for index, change in reversed(list(enumerate(action.changes))):
            if change.literal.name != literal.name:
                continue
            keys = [_rescope_key(key, scopes) for key in change.literal.keys]
            pairs = [pair for pair in zip(literal.keys, keys, strict=True) if pair[1] is not None]
            if change.literal.positive == literal.positive:
                equalities = [PlanLiteral(EQUAL, pair, True) for pair in pairs]
                marker = PlanLiteral(f"{_ACHIEVER_PREFIX}{index}", literal.keys, True)
                achievers.append(
                    join_formulas(
                        True, [*equalities, marker, _rescope_formula(change.fire_condition, scopes), *not_undone]
                    )
                )
            elif change.skip_condition is not None:
                inequalities = [PlanLiteral(EQUAL, pair, False) for pair in pairs]
                not_undone.append(
                    join_formulas(False, [*inequalities, _rescope_formula(change.skip_condition, scopes)])
                )
        achieved.append(join_formulas(False, achievers))
        preserved.append(join_formulas(True, [literal, *not_undone]))
    # One alternative for each choice of the first literal that the action achieves.
    either = [join_formulas(False, pair) for pair in zip(achieved, preserved, strict=True)]
    alternatives = [
        join_formulas(True, [*preserved[:first_index], first, *either[first_index + 1 :]])
        for first_index, first in enumerate(achieved)
        if first != FALSE
    ]
    return join_formulas(
        True,
        [
            *subgoal.inequalities,
            join_formulas(False, alternatives),
            _rescope_formula(action.precondition, {CALL_SCOPE: scope}),
        ],
    )


def _rescope_key(key: Key, scopes: dict[str, str]) -> Key:
    """Return `key` with its scope replaced according to `scopes` if it is a variable, or else unchanged."""
    return Variable(scopes[key.tool], key.param) if isinstance(key, Variable) else key


def _rescope_formula(formula: Formula, scopes: dict[str, str]) -> Formula:
    """Return `formula` with the scope of each variable replaced according to `scopes`."""
    return rewrite_literals(
        formula, lambda literal: literal._replace(keys=tuple(_rescope_key(key, scopes) for key in literal.keys))
    )


def _build_path(first: _SearchNode) -> AbstractPath:
    """Return the path from the search node `first` through its ancestors to the forbidden state."""
    nodes = [first]
    while nodes[-1].parent:
        nodes.append(nodes[-1].parent)
    bindings = {variable: value for node in nodes for variable, value in node.case.bindings.items()}
    steps = []
    for node in nodes:
        if node.action:
            markers = (literal for literal in node.case.literals if literal.name.startswith(_ACHIEVER_PREFIX))
            required_changes = [
                (node.action.changes[int(marker.name[1:])], tuple(resolve_key(key, bindings) for key in marker.keys))
                for marker in markers
            ]
            steps.append(
                PathStep(
                    node.action, resolve_key(Variable(node.scope, SESSION_VARIABLE.param), bindings), required_changes
                )
            )
    return AbstractPath(steps, bindings)
