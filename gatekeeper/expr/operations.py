"""Build closures for strict operations: unknown if any operand is, an error if one is invalid."""

import re
from collections.abc import Callable
from itertools import compress
from typing import Any

from gatekeeper.expr.nodes import ArgumentTest, Node
from gatekeeper.expr.unknown import EvaluationFailure, Unknown, merge_unknowns
from gatekeeper.expr.values import (
    CONTAINER_TYPES,
    EVALUATION_ERRORS,
    EvaluationError,
    UnknownOperandError,
    iter_step_costs,
)
from gatekeeper.expr.view import Evaluator, View

Args = dict[str, Any]
# These take no longer on a larger value.
_CONSTANT_TIME_FUNCTIONS = ("len", "get")
# Only these types, and strings of this length or more, can cost steps or make an operation unknown.
_INSPECTED_TYPES, _MIN_METERED_STRING_LENGTH = frozenset({*CONTAINER_TYPES, Unknown}), 128
_SIZED_TYPES = frozenset({*CONTAINER_TYPES, str})
# The literal characters that start a pattern, up to one that a quantifier may make optional.
_match_literal_prefix = re.compile(r"\^?([\w /=-]{2,})(?![?*{])", re.ASCII).match


def error_to_unknown(node: Node, error: Exception) -> Unknown:
    """Convert `error`, raised while evaluating `node`, to an Unknown that quotes no values."""
    if type(error) is UnknownOperandError:
        return Unknown(error.unknown.causes)
    # Python's own messages may quote a value that the model has not been shown.
    cause = error if isinstance(error, EvaluationError) else "the operation does not apply to these values"
    return Unknown((EvaluationFailure(f"`{node.short_text}`: {cause}", node.is_argument_derived),))


def build_strict_evaluator(
    node: Node, apply: Callable[..., Any], operands: tuple[Evaluator, ...], reads_view: bool
) -> Evaluator:
    """Return a closure that calls `apply` on the values of `operands`.

    `operands` are the leading children of `node`, compiled. With `reads_view`, `apply` takes the view first.
    """
    metered = node.is_metered and not (node.op == "apply" and node.value.name in _CONSTANT_TIME_FUNCTIONS)
    if not (reads_view or metered) and len(operands) in (1, 2):
        return _build_unmetered_evaluator(node, apply, operands)
    children = node.children[: len(operands)]
    constants = [child.value for child in children if child.op == "const"]
    is_variable = [child.op != "const" for child in children]
    # Finding a key takes no longer in a larger object.
    is_membership_test = node.op == "compare" and node.value == "in"
    # The cost of the constant operands, such as a long list of globs, is computed once.
    constant_steps = sum(iter_step_costs(constants)) if metered and constants else 0

    def charge_steps(operand_values: list[Any], view: View) -> None:
        """Charge `view` for the size of `operand_values`."""
        if is_membership_test and type(operand_values[-1]) is dict:
            operand_values = operand_values[:1]
        elif constants:
            view.consume_steps(constant_steps)
            operand_values = list(compress(operand_values, is_variable))
        if not _SIZED_TYPES.isdisjoint(map(type, operand_values)):
            for steps in iter_step_costs(operand_values):
                view.consume_steps(steps)

    def evaluate_general(args: Args, view: View) -> Any:
        """Evaluate any number of operands, charge steps for large ones, and apply the operation."""
        operand_values, is_unmetered_size = [], True
        for operand in operands:
            operand_values.append(value := operand(args, view))
            if len(value) >= _MIN_METERED_STRING_LENGTH if type(value) is str else type(value) in _INSPECTED_TYPES:
                is_unmetered_size = False
        if not is_unmetered_size:
            if Unknown in map(type, operand_values):
                return merge_unknowns(operand_values)
            if metered:
                charge_steps(operand_values, view)
        try:
            return apply(view, *operand_values) if reads_view else apply(*operand_values)
        except EVALUATION_ERRORS as error:
            return error_to_unknown(node, error)

    if is_membership_test or is_variable != [True, *[False] * len(constants)]:
        return evaluate_general
    evaluate_subject = operands[0]

    def evaluate_with_constants(args: Args, view: View) -> Any:
        """Like `evaluate_general`, where only the first operand varies, as in most method calls."""
        value = evaluate_subject(args, view)
        if len(value) >= _MIN_METERED_STRING_LENGTH if type(value) is str else type(value) in _INSPECTED_TYPES:
            if type(value) is Unknown:
                return merge_unknowns((value,))
            for steps in iter_step_costs([value]) if metered else ():
                view.consume_steps(steps)
        if constant_steps:
            view.consume_steps(constant_steps)
        try:
            if constants:
                return apply(view, value, *constants) if reads_view else apply(value, *constants)
            return apply(view, value) if reads_view else apply(value)
        except EVALUATION_ERRORS as error:
            return error_to_unknown(node, error)

    return evaluate_with_constants


def _build_unmetered_evaluator(node: Node, apply: Callable[..., Any], operands: tuple[Evaluator, ...]) -> Evaluator:
    """Return a closure that calls `apply` on the values of one or two `operands`, and charges no steps."""
    first, last = operands[0], operands[-1]
    constant = node.children[-1].value

    def evaluate_unary(args: Args, view: View) -> Any:
        """Apply the operation to its one operand; return an Unknown if that is unknown or invalid."""
        value = first(args, view)
        try:
            return Unknown(value.causes) if type(value) is Unknown else apply(value)
        except EVALUATION_ERRORS as error:
            return error_to_unknown(node, error)

    def evaluate_with_constant(args: Args, view: View) -> Any:
        """Apply the operation to its first operand and a constant; return an Unknown on failure."""
        value = first(args, view)
        try:
            return Unknown(value.causes) if type(value) is Unknown else apply(value, constant)
        except EVALUATION_ERRORS as error:
            return error_to_unknown(node, error)

    def evaluate_binary(args: Args, view: View) -> Any:
        """Apply the operation to its two operands; return an Unknown if either is unknown or invalid."""
        left, right = first(args, view), last(args, view)
        try:
            return (
                merge_unknowns((left, right)) if type(left) is Unknown or type(right) is Unknown else apply(left, right)
            )
        except EVALUATION_ERRORS as error:
            return error_to_unknown(node, error)

    return (
        evaluate_unary
        if len(operands) == 1
        else evaluate_with_constant
        if node.children[1].op == "const"
        else evaluate_binary
    )


def add_literal_prefilter(pattern: str, matches: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Return `matches`, the predicate for `pattern`, preceded by a substring test if every match has one prefix."""
    prefix = None if "|" in pattern or "(?" in pattern or "\\Q" in pattern else _match_literal_prefix(pattern)
    if prefix is None:
        return matches
    literal = prefix[1]
    return lambda subject: (type(subject) is not str or literal in subject) and matches(subject)


def build_argument_predicate(test: ArgumentTest, fallback: Evaluator) -> Evaluator:
    """Return a closure that evaluates `test`, or `fallback` if the argument has none of the test's types."""
    name, types, predicate, expected = test

    def evaluate_predicate(args: Args, view: View) -> Any:
        value = args.get(name)
        return predicate(value) is expected if type(value) in types else fallback(args, view)

    return evaluate_predicate
