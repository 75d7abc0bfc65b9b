"""What a condition needs in order to hold: an and/or formula over literals and obstacles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from gatekeeper.expr.unknown import Key, Unknown
from gatekeeper.policy.model import Guard

# "spent" is an exhausted limit that waiting will not refill.
ObstacleKind = Literal["none", "spent", "arguments", "wait", "user", "approval"]


class PlanLiteral(NamedTuple):
    """A signed atom: a fact that must be true or false, a record that must be known, or a tool that must have run."""

    name: str
    keys: tuple[Key, ...]
    positive: bool


class Bound(NamedTuple):
    """A constraint: `argument` must stand in `relation` (==, !=, <, <=, >, >=, in, not in) to `value`."""

    argument: str
    relation: str
    value: Any
    # Whether the value comes only from arguments, constants and what the model was shown.
    quotable: bool = True

    def to_json(self) -> dict[str, Any]:
        return {"argument": self.argument, "relation": self.relation, "value": self.value}


@dataclass(eq=False, slots=True)
class Obstacle:
    """An unmet condition that no tool call can satisfy. `text` is safe for the model; `values` are for people."""

    kind: ObstacleKind
    text: str
    values: dict[str, Any] = field(default_factory=dict)
    is_error: bool = False
    bound: Bound | None = None
    retry_after: float | None = None
    calls: Sequence[str] = ()
    # The arguments that the failing test reads.
    arguments: Sequence[str] = ()
    # It comes from the rule's `when`, so removing it evades the rule instead of satisfying it.
    is_premise: bool = False
    # Facts decide the test in a way that a formula cannot express, so calls may remove it after all.
    is_opaque: bool = False
    # For an approval: the formula that would make it unnecessary.
    alternative: Formula | None = None
    # `text` in English, without source code. For a premise, it states why the rule applies.
    sentence: str = ""


class Junction(NamedTuple):
    """A conjunction or disjunction of formulas."""

    is_conjunction: bool
    operands: tuple[Formula, ...]


Formula: TypeAlias = PlanLiteral | Obstacle | Junction

TRUE = Junction(True, ())
FALSE = Junction(False, ())


def join_formulas(is_conjunction: bool, operands: Iterable[Formula]) -> Formula:
    """Return the flattened conjunction or disjunction of `operands`.

    It short-circuits on a constant operand. A failing conjunction keeps every operand as evidence.
    """
    flattened: list[Formula] = []
    for operand in operands:
        if type(operand) is not Junction:
            flattened.append(operand)
        elif operand.is_conjunction is is_conjunction:
            flattened += operand.operands
        elif operand.operands:
            flattened.append(operand)
        else:
            return operand
    if not flattened:
        return TRUE if is_conjunction else FALSE
    distinct = tuple(dict.fromkeys(flattened)) if len(flattened) > 1 else flattened
    return distinct[0] if len(distinct) == 1 else Junction(is_conjunction, tuple(distinct))


def map_leaves(formula: Formula, transform: Callable[[PlanLiteral | Obstacle], Formula]) -> Formula:
    """Return `formula` with each literal and obstacle `leaf` replaced by `transform(leaf)`."""
    if isinstance(formula, Junction):
        if not formula.operands:
            return formula
        return join_formulas(formula.is_conjunction, (map_leaves(operand, transform) for operand in formula.operands))
    return transform(formula)


def get_leaves(formula: Formula) -> Sequence[PlanLiteral | Obstacle]:
    """Return the literals and obstacles in `formula`."""
    if isinstance(formula, Junction):
        return [leaf for operand in formula.operands for leaf in get_leaves(operand)]
    return (formula,)


def remove_satisfied(formula: Formula, is_satisfied: Callable[[PlanLiteral], bool]) -> Formula:
    """Return `formula` without the literals for which `is_satisfied` is true."""
    return map_leaves(formula, lambda leaf: TRUE if type(leaf) is PlanLiteral and is_satisfied(leaf) else leaf)


# A guard and its value: False, an Unknown, or for the gate's own checks and for limits an Obstacle.
Violation = tuple[Guard, Any]


def is_error(value: Any) -> bool:
    """Return whether a guard's `value` is an evaluation error, as opposed to false or unknown."""
    return bool(value.errors) if type(value) is Unknown else type(value) is Obstacle and value.is_error
