"""Value types and operator semantics. Type checks are stricter than Python's, to fail closed."""

import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime, timedelta
from decimal import Context, Decimal
from typing import Any, ClassVar

from gatekeeper.errors import suggest_name
from gatekeeper.expr.unknown import Unknown, merge_unknowns

MAX_LENGTH = 16 * 1024 * 1024
# Enough digits to add the largest float to the smallest, so that only division rounds.
DECIMAL_CONTEXT = Context(prec=700)


class EvaluationError(Exception):
    """An operation does not apply to its operands."""


class UnknownOperandError(EvaluationError):
    """An operand contains an Unknown, as a command's list of words may."""

    def __init__(self, unknown: Unknown) -> None:
        super().__init__("a part of the value is unknown")
        self.unknown = unknown


EVALUATION_ERRORS = (EvaluationError, TypeError, ValueError, ArithmeticError)


class OrderedSet(list[Any]):
    """A set that keeps its order, so that replay iterates it the same way."""

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> "OrderedSet":
        """Return a set of the distinct `values`, in order of first occurrence."""
        return cls({_to_hashable(value): value for value in values}.values())


_SCALAR_TYPES = frozenset({str, int, float, bool})


class ParsedValue:
    """A value produced by a matcher. Rules can access only the attributes in `fields` and `methods`.

    A field, or an item of a list in one, may be an Unknown.
    """

    kind: ClassVar[str]
    fields: ClassVar[frozenset[str]]
    methods: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def check_field(cls, name: Any) -> None:
        """Raise EvaluationError if `name` is not in `fields`."""
        if require_string(name) not in cls.fields:
            hint = suggest_name(name, cls.fields) or f"it has {', '.join(sorted(cls.fields))}"
            raise EvaluationError(f"{cls.kind} has no such field ({hint})")

    @classmethod
    def check_operand(cls, method: str, constant: Any) -> None:
        """Raise EvaluationError if `constant` is not a valid argument of `method`."""

    # Takes the name of a field. It is no `def`, which would add a frame to every field access.
    get_field = object.__getattribute__

    @property
    def key(self) -> str:
        """The string that identifies this value in comparisons and as the key of a fact."""
        return str(self)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, ParsedValue) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy or pickle this value as its text, as when it is passed to an application's function."""
        return str, (str(self),)


TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    OrderedSet: "a set",
    dict: "an object",
    datetime: "a time",
    timedelta: "a duration",
}
NUMBER_TYPES = frozenset({int, float})
_ORDERED_TYPES = frozenset({int, float, str, datetime, timedelta})
CONTAINER_TYPES = frozenset({list, dict, OrderedSet})
_STEPS_PER_BATCH = 256


def describe_type(value: Any) -> str:
    """Return the type of `value` as a phrase ("a string"); raise UnknownOperandError for an Unknown."""
    if type(value) is Unknown:
        raise UnknownOperandError(value)
    return TYPE_NAMES.get(type(value)) or (
        value.kind if isinstance(value, ParsedValue) else f"a {type(value).__name__}"
    )


def require_string(value: Any) -> str:
    if type(value) is not str:
        raise EvaluationError(f"expected a string, not {describe_type(value)}")
    return value


def require_number(value: Any) -> Any:
    if type(value) not in NUMBER_TYPES:
        raise EvaluationError(f"expected a number, not {describe_type(value)}")
    return value


def require_boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise EvaluationError(f"expected true or false, not {describe_type(value)}")
    return value


def require_items(value: Any) -> list[Any]:
    """Return the list `value`, or the keys of an object; raise EvaluationError for other types."""
    if isinstance(value, list):
        return value
    if type(value) is dict:
        return list(value)
    raise EvaluationError(f"expected a list, not {describe_type(value)}")


def to_key_string(value: Any) -> str:
    """Return the string, integer or parsed `value` as a key string; raise EvaluationError for other types."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, ParsedValue):
        return value.key
    raise EvaluationError(f"a key must be a string or an integer, not {describe_type(value)}")


def to_plain_value(value: Any, on_unknown: Callable[[Unknown], Any] = describe_type) -> Any:
    """Recursively replace each parsed value in `value` with its text.

    Each Unknown is passed to `on_unknown`, which by default raises UnknownOperandError.
    """
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, list):
        return type(value)(to_plain_value(item, on_unknown) for item in value)
    if type(value) is dict:
        return {key: to_plain_value(item, on_unknown) for key, item in value.items()}
    return on_unknown(value) if type(value) is Unknown else str(value) if isinstance(value, ParsedValue) else value


def require_in_range(value: Any) -> Any:
    """Return the number `value`, raising EvaluationError if JSON serialization cannot represent it."""
    if not _is_in_range(value):
        raise EvaluationError("the number is too large")
    return value


def _is_in_range(value: float) -> bool:
    """Return whether `value` is a 64-bit integer or a finite float, as JSON serialization requires."""
    return -(2**63) <= value < 2**64 if type(value) is int else abs(value) <= sys.float_info.max


def is_serializable_literal(literal: Any) -> bool:
    """Return whether `literal` has a type of the language, and no lone surrogate or out-of-range number."""
    if type(literal) is str:
        return literal.isascii() or not any("\ud800" <= character <= "\udfff" for character in literal)
    return _is_in_range(literal) if type(literal) in NUMBER_TYPES else type(literal) in TYPE_NAMES


def iter_step_costs(operands: list[Any]) -> Iterator[int]:
    """Yield the step cost of traversing `operands` incrementally, so that the caller can stop early."""
    pending: list[Iterable[Any]] = [operands]
    steps = 0
    while pending:
        for value in pending.pop():
            value_type = type(value)
            if value_type is str:
                steps += len(value) >> 7
            elif value_type in CONTAINER_TYPES:
                steps += 1 + (len(value) >> 1)
                pending += (value, value.values()) if value_type is dict else (value,)
        if steps >= _STEPS_PER_BATCH or not pending:
            yield steps
            steps = 0


def check_length(length: int) -> None:
    """Raise EvaluationError if `length` exceeds MAX_LENGTH."""
    if length > MAX_LENGTH:
        raise EvaluationError(f"the value would be longer than the limit of {MAX_LENGTH:,}")


def _to_hashable(value: Any) -> Hashable:
    """Return a hashable key for `value` that distinguishes types, such as true from 1."""
    if type(value) is str:
        return value
    if type(value) is dict:
        return dict, frozenset((key, _to_hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return list, (frozenset if type(value) is OrderedSet else tuple)(map(_to_hashable, value))
    return describe_type(value), value


def _create_comparison_error(left: Any, right: Any) -> EvaluationError:
    return EvaluationError(f"cannot compare {describe_type(left)} with {describe_type(right)}")


def _to_comparable_sets(left: OrderedSet, right: OrderedSet) -> tuple[set[Hashable], set[Hashable]]:
    """Return `left` and `right` as sets of hashable keys, rejecting items of different types."""
    type_names = [{describe_type(item) for item in side if item is not None} for side in (left, right)]
    if all(type_names) and len(all_type_names := type_names[0] | type_names[1]) > 1:
        raise EvaluationError(f"cannot compare {' with '.join(sorted(all_type_names))}")
    return set(map(_to_hashable, left)), set(map(_to_hashable, right))


def _has_pair_with_equality(expected: bool, pairs: Iterable[tuple[Any, Any]]) -> bool:
    """Return whether `is_equal` returns `expected` for any of `pairs`."""
    return matches_any_item(lambda pair: is_equal(*pair) is expected, pairs)


def matches_any_item(predicate: Callable[[Any], bool], items: Iterable[Any]) -> bool:
    """Return whether `predicate` is true for any of `items`.

    As with `or`, the error of an unknown or invalid item is raised only if no other matches.
    """
    deferred_error = None
    for item in items:
        try:
            if predicate(item):
                return True
        except EvaluationError as error:
            deferred_error = (
                error if deferred_error is None or type(deferred_error) is UnknownOperandError else deferred_error
            )
    if deferred_error:
        raise deferred_error
    return False


def is_equal(left: Any, right: Any) -> bool:
    """Compare `left` and `right` deeply, raising EvaluationError if non-null types differ."""
    value_type = type(left)
    if value_type is Unknown or type(right) is Unknown:
        raise UnknownOperandError(merge_unknowns((left, right)))
    if value_type is not type(right):
        if left is None or right is None:
            return False
        if value_type not in NUMBER_TYPES or type(right) not in NUMBER_TYPES:
            raise _create_comparison_error(left, right)
    if value_type not in CONTAINER_TYPES:
        return left == right  # type: ignore[no-any-return]
    if value_type is OrderedSet:
        return bool(operator.eq(*_to_comparable_sets(left, right)))
    if value_type is list:
        return len(left) == len(right) and not _has_pair_with_equality(False, zip(left, right, strict=True))
    return left.keys() == right.keys() and not _has_pair_with_equality(False, ((left[k], right[k]) for k in left))


def is_member(value: Any, collection: Any) -> bool:
    """Return whether `value` is an item of the list, or a key of the object, `collection`."""
    if isinstance(collection, list):
        return _has_pair_with_equality(True, ((value, item) for item in collection))
    if type(collection) is dict:
        return to_key_string(value) in collection
    hint = "; use contains(text, part)" if type(collection) is str else ""
    raise EvaluationError(f"`in` needs a list, a set or an object, not {describe_type(collection)}{hint}")


def is_member_of_arguments(value: Any, collection: Any) -> bool:
    """Like `is_member`, but a key whose value is null counts as absent."""
    return (
        collection.get(to_key_string(value)) is not None if type(collection) is dict else is_member(value, collection)
    )


def _create_ordering_operator(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Wrap `compare` to reject operands of different or unordered types."""

    def compare_operands(left: Any, right: Any) -> bool:
        """Compare two numbers, two sets or two values of one ordered type; otherwise raise EvaluationError."""
        value_type = type(left)
        if (
            type(right) in NUMBER_TYPES
            if value_type in NUMBER_TYPES
            else (value_type is type(right) and value_type in _ORDERED_TYPES)
        ):
            return compare(left, right)
        if value_type is type(right) is OrderedSet:
            return compare(*_to_comparable_sets(left, right))
        raise _create_comparison_error(left, right)

    return compare_operands


def _create_arithmetic_operator(
    symbol: str, apply: Callable[[Any, Any], Any], apply_decimal: Callable[[Decimal, Decimal], Decimal]
) -> Callable[[Any, Any], Any]:
    """Return the type-checked operator `symbol`. Floats use `apply_decimal`, so `0.1 + 0.2 == 0.3`."""

    def apply_operator(left: Any, right: Any) -> Any:
        """Apply the operator; raise EvaluationError for invalid types, division by zero or overflow."""
        if type(left) is type(right) is int and right and abs(result := apply(left, right)) < 2**63:
            return result
        operand_types = type(left), type(right)
        if operand_types[0] in NUMBER_TYPES and operand_types[1] in NUMBER_TYPES:
            if right == 0 and symbol in ("/", "//", "%"):
                raise EvaluationError("division by zero")
            if float not in operand_types:
                return require_in_range(apply(left, right))
            return require_in_range(float(apply_decimal(Decimal(repr(left)), Decimal(repr(right)))))
        if operand_types == (OrderedSet, OrderedSet) and symbol == "-":
            return _create_set_operator(operator.sub)(left, right)
        if operand_types not in _NON_NUMERIC_OPERAND_TYPES.get(symbol, ()):
            raise EvaluationError(f"cannot apply {symbol} to {describe_type(left)} and {describe_type(right)}")
        if operand_types[0] in (str, list):
            check_length(len(left) + len(right))
        return apply(left, right)

    return apply_operator


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    return DECIMAL_CONTEXT.divide(left, right).to_integral_value("ROUND_FLOOR")


def _compute_remainder(left: Decimal, right: Decimal) -> Decimal:
    """Return `left % right` with the sign of `right`, as Python does."""
    return DECIMAL_CONTEXT.subtract(left, DECIMAL_CONTEXT.multiply(right, _floor_divide(left, right)))


def _create_set_operator(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], OrderedSet]:
    """Return a type-checked operator on two OrderedSets that applies `apply` and keeps the items' order."""

    def apply_operator(left: Any, right: Any) -> OrderedSet:
        """Return the items of `left` and `right` that the set operation keeps, in their order."""
        if type(left) is not OrderedSet or type(right) is not OrderedSet:
            raise EvaluationError(f"expected two sets, not {describe_type(left)} and {describe_type(right)}")
        result_keys = apply(*_to_comparable_sets(left, right))
        return OrderedSet.from_values(item for item in (*left, *right) if _to_hashable(item) in result_keys)

    return apply_operator


_NON_NUMERIC_OPERAND_TYPES: dict[str, set[tuple[type, type]]] = {
    "+": {(str, str), (list, list), (datetime, timedelta), (timedelta, datetime), (timedelta, timedelta)},
    "-": {(datetime, datetime), (datetime, timedelta), (timedelta, timedelta)},
    "*": {(timedelta, int), (timedelta, float), (int, timedelta), (float, timedelta)},
    "/": {(timedelta, int), (timedelta, float), (timedelta, timedelta)},
}

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": is_equal,
    "<": _create_ordering_operator(operator.lt),
    "<=": _create_ordering_operator(operator.le),
    ">": _create_ordering_operator(operator.gt),
    ">=": _create_ordering_operator(operator.ge),
    "in": is_member,
}
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": _create_arithmetic_operator("+", operator.add, DECIMAL_CONTEXT.add),
    "-": _create_arithmetic_operator("-", operator.sub, DECIMAL_CONTEXT.subtract),
    "*": _create_arithmetic_operator("*", operator.mul, DECIMAL_CONTEXT.multiply),
    "/": _create_arithmetic_operator("/", operator.truediv, DECIMAL_CONTEXT.divide),
    "//": _create_arithmetic_operator("//", operator.floordiv, _floor_divide),
    "%": _create_arithmetic_operator("%", operator.mod, _compute_remainder),
    "&": _create_set_operator(operator.and_),
    "|": _create_set_operator(operator.or_),
}
add, subtract = ARITHMETIC["+"], ARITHMETIC["-"]


def negate_value(value: Any) -> Any:
    return -value if type(value) is timedelta else require_in_range(-require_number(value))


def get_item(container: Any, key: Any, default: Any) -> Any:
    """Return the field or item `key` of `container`, or `default` if it is absent."""
    if type(container) is dict:
        return container.get(to_key_string(key), default)
    if type(container) in (list, str) and type(key) is int:
        return container[key] if -len(container) <= key < len(container) else default
    if container is None:
        return default
    if isinstance(container, ParsedValue):
        container.check_field(key)
        return container.get_field(key)
    raise EvaluationError(f"{describe_type(container)} has no {'fields' if type(key) is str else 'such items'}")


def slice_sequence(sequence: Any, *bounds: Any) -> Any:
    """Return the list or string `sequence` sliced by `bounds`, which must be integers or None."""
    if type(sequence) not in (list, str):
        raise EvaluationError(f"cannot slice {describe_type(sequence)}")
    if any(bound is not None and type(bound) is not int for bound in bounds):
        raise EvaluationError("a slice's bounds must be integers")
    return sequence[slice(*bounds)]
