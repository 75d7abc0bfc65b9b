"""Sets of states, each represented by literals that hold for some values of their variables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gatekeeper.analysis.invariants.over_approximation import EQUAL
from gatekeeper.eligibility.formulas import Formula, Junction, PlanLiteral
from gatekeeper.expr.unknown import Key
from gatekeeper.expr.unknown import UnboundArgument as Variable

Bindings = Mapping[Key, Key]


class Conjunction(NamedTuple):
    """One satisfying case of a formula. Equalities are in `bindings`, and are applied to `literals`."""

    literals: Mapping[PlanLiteral, None]
    bindings: Bindings


def resolve_key(key: Key, bindings: Bindings) -> Key:
    """Follow `bindings` from `key` to a constant or an unbound variable."""
    while key in bindings:
        key = bindings[key]
    return key


def _apply_bindings(literal: PlanLiteral, bindings: Bindings) -> PlanLiteral:
    """Return `literal` with its keys resolved through `bindings`. The keys of an equality are sorted."""
    keys = [resolve_key(key, bindings) for key in literal.keys]
    return PlanLiteral(literal.name, tuple(sorted(keys, key=str) if literal.name == EQUAL else keys), literal.positive)


def _evaluate_literal(literal: PlanLiteral, literals: Mapping[PlanLiteral, None]) -> bool | None:
    """Return the truth value of `literal` given `literals`, or None if it is undetermined."""
    if literal.name == EQUAL:
        left, right = literal.keys
        if left == right or (type(left) is str and type(right) is str):
            return (left == right) is literal.positive
    if literal in literals:
        return True
    return False if PlanLiteral(literal.name, literal.keys, not literal.positive) in literals else None


def _assume_literal(case: Conjunction, literal: PlanLiteral) -> Conjunction | None:
    """Return `case` extended with `literal`, or None if they are contradictory."""
    literal = _apply_bindings(literal, case.bindings)
    if (truth := _evaluate_literal(literal, case.literals)) is not None:
        return case if truth else None
    if literal.name != EQUAL or not literal.positive:
        return Conjunction({**case.literals, literal: None}, case.bindings)
    variable, value = literal.keys if isinstance(literal.keys[0], Variable) else literal.keys[::-1]
    bindings, literals = {**case.bindings, variable: value}, dict[PlanLiteral, None]()
    for earlier in case.literals:
        earlier = _apply_bindings(earlier, bindings)
        if (truth := _evaluate_literal(earlier, literals)) is False:
            return None
        if truth is None:
            literals[earlier] = None
    return Conjunction(literals, bindings)


def enumerate_cases(formula: Formula, consume_budget: Callable[[], None]) -> Iterator[Conjunction]:
    """Yield the consistent conjunctions that satisfy `formula`.

    Disjunctions are split last, starting with the one that has the fewest options.
    """
    stack: list[tuple[Conjunction, list[Formula]]] = [(Conjunction({}, {}), [formula])]
    while stack:
        case, pending = stack.pop()
        choices: list[Sequence[Formula]] = []
        while pending:
            consume_budget()
            part = pending.pop()
            if isinstance(part, Junction) and part.is_conjunction:
                pending.extend(reversed(part.operands))
            elif isinstance(part, Junction):
                choices.append(part.operands)
            elif isinstance(part, PlanLiteral) and (extended := _assume_literal(case, part)):
                case = extended
            else:
                break
        else:
            remaining = sorted(
                (
                    open_options
                    for alternative in choices
                    if (open_options := _filter_open_options(alternative, case)) is not None
                ),
                key=len,
            )
            if not remaining:
                yield case
                continue
            deferred: list[Formula] = [Junction(False, options) for options in reversed(remaining[1:])]
            stack += [(case, [*deferred, option]) for option in reversed(remaining[0])]


def _filter_open_options(options: Sequence[Formula], case: Conjunction) -> tuple[Formula, ...] | None:
    """Return the `options` that may still hold in `case`, or None if one already holds."""
    truths = [
        _evaluate_literal(_apply_bindings(alternative, case.bindings), case.literals)
        if type(alternative) is PlanLiteral
        else None
        for alternative in options
    ]
    return (
        None
        if True in truths
        else tuple(alternative for alternative, truth in zip(options, truths, strict=True) if truth is None)
    )


class Subgoal:
    """The state literals and inequalities that must hold at one point of the backward search."""

    def __init__(self, literals: Sequence[PlanLiteral]) -> None:
        self.state_literals = [literal for literal in literals if literal.name != EQUAL]
        keys = {key for literal in self.state_literals for key in literal.keys}
        # A variable that occurs in no state literal can always differ.
        differences = (literal for literal in literals if literal.name == EQUAL)
        self.inequalities = {d: None for d in differences if all(type(k) is str or k in keys for k in d.keys)}
        self.by_name_and_sign: dict[tuple[str, bool], list[PlanLiteral]] = {}
        for literal in self.state_literals:
            self.by_name_and_sign.setdefault((literal.name, literal.positive), []).append(literal)

    @property
    def unsatisfied_count(self) -> int:
        """How many of its literals are false in a new session."""
        return sum(literal.positive for literal in self.state_literals)

    def subsumes_subgoal(self, other: "Subgoal", consume_budget: Callable[[], None]) -> bool:
        """Return whether every state of `other` satisfies this subgoal under some variable substitution."""
        if not self.by_name_and_sign.keys() <= other.by_name_and_sign.keys():
            return False
        stack: list[tuple[int, dict[Key, Key]]] = [(0, {})]
        while stack:
            consume_budget()
            matched, substitution = stack.pop()
            if matched == len(self.state_literals):
                required_inequalities = (
                    PlanLiteral(EQUAL, tuple(substitution.get(k, k) for k in d.keys), False) for d in self.inequalities
                )
                if all(
                    _evaluate_literal(_apply_bindings(difference, {}), other.inequalities)
                    for difference in required_inequalities
                ):
                    return True
                continue
            literal = self.state_literals[matched]
            for candidate in other.by_name_and_sign[literal.name, literal.positive]:
                extended, pairs = dict(substitution), zip(literal.keys, candidate.keys, strict=True)
                if all((key if type(key) is str else extended.setdefault(key, value)) == value for key, value in pairs):
                    stack.append((matched + 1, extended))
        return False
