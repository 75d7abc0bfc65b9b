"""Compile a Node to a closure `f(args, view)` that returns a value or an Unknown."""

import itertools
import operator
import sys
from collections.abc import Callable, Container, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.definition_values import is_reusable, reuse_value
from gatekeeper.expr.field_access import build_field_evaluator, build_presence_evaluator
from gatekeeper.expr.functions import compile_regex_predicate
from gatekeeper.expr.loops import bind_items, build_loop_evaluator
from gatekeeper.expr.nodes import ArgumentTest, Node, Op
from gatekeeper.expr.operations import (
    Args,
    add_literal_prefilter,
    build_argument_predicate,
    build_strict_evaluator,
    error_to_unknown,
)
from gatekeeper.expr.outlines import OutlineCondition, find_shell_call
from gatekeeper.expr.parsed.registry import PARSER_MODULES
from gatekeeper.expr.unknown import (
    CountRange,
    Key,
    MissingRecord,
    RecordPath,
    RunningCallDependency,
    Unknown,
    merge_unknowns,
)
from gatekeeper.expr.values import EvaluationError, describe_type
from gatekeeper.expr.view import Evaluator, View

__all__ = [
    "bind_loop_variables",
    "compile_condition",
    "compile_expression",
    "error_to_unknown",
    "evaluate_keys",
    "is_call_count",
]

_SPECIALIZED_OPERATORS = frozenset({"all", "any", "and", "or", "not", "compare"})
# A short-lived process reaches few of a large policy's branches, and compiling a pattern takes milliseconds.
_MIN_DEFERRED_SIZE = 32
# The functions that return only true or false.
_PREDICATE_FUNCTIONS = frozenset({"matches", "contains", "startswith", "endswith"})
_STRING_METHODS = {"contains": "__contains__", "startswith": "startswith", "endswith": "endswith"}
# `x < 5` is `5 > x`.
_MIRRORED_OPERATORS = {"==": operator.eq, "<": operator.gt, "<=": operator.ge, ">": operator.lt, ">=": operator.le}


def compile_expression(node: Node) -> Evaluator:
    """Return the closure that evaluates `node`, compiling it on first use."""
    if node.evaluate is None:
        evaluate = _COMPILERS[node.op](node)
        is_candidate = node.op in _SPECIALIZED_OPERATORS and node.may_contain_parsed_value and not node.is_metered
        if is_candidate and (call := find_shell_call(node)):
            evaluate = OutlineCondition(evaluate, compile_expression(call), str(call.children[0].argument))
        node.evaluate = reuse_value(node, evaluate) if is_reusable(node) else evaluate
    return node.evaluate


def compile_condition(node: Node) -> Evaluator:
    """Like `compile_expression`, but the closure returns only True, False or an Unknown."""
    evaluate = compile_expression(node)
    if node.op in (
        "compare",
        "and",
        "or",
        "not",
        "all",
        "any",
        "has",
        "known",
        "fact",
    ) or _is_comparison_or_string_test(node):
        return evaluate

    def evaluate_boolean(args: Args, view: View) -> Any:
        """Evaluate the node, and turn a result that is not a boolean into an Unknown with a type error."""
        value = evaluate(args, view)
        if value is True or value is False or type(value) is Unknown:
            return value
        return error_to_unknown(node, EvaluationError(f"expected true or false, not {describe_type(value)}"))

    return evaluate_boolean


def _defer_if_large(compile_node: Callable[[Node], Evaluator], node: Node) -> Evaluator:
    """Return `compile_node(node)`, or for a large metered `node` a closure that compiles it when first reached."""
    if node.size < _MIN_DEFERRED_SIZE or not node.is_metered:
        return compile_node(node)
    evaluate: Evaluator | None = None

    def compile_and_evaluate(args: Args, view: View) -> Any:
        nonlocal evaluate
        evaluate = evaluate or compile_node(node)
        return evaluate(args, view)

    return compile_and_evaluate


def _is_comparison_or_string_test(node: Node) -> bool:
    """Return whether `node` is a comparison or a call to one of the built-in `_PREDICATE_FUNCTIONS`."""
    return node.op == "compare" or (
        node.op == "apply" and node.value.name in _PREDICATE_FUNCTIONS and not node.value.is_external
    )


def _compile_strict_call(
    node: Node, apply: Callable[..., Any], operands: tuple[Node, ...], reads_view: bool = False
) -> Evaluator:
    """Compile `node` as `apply(*operands)`, which is unknown if any operand is."""
    return build_strict_evaluator(node, apply, tuple(map(compile_expression, operands)), reads_view)


def _add_argument_fast_path(
    node: Node, fallback: Evaluator, predicate: Callable[[Any], bool], types: Container[type] = (str,)
) -> Evaluator:
    """Return a closure that applies `predicate` directly to a tool argument of one of `types`.

    Other values use `fallback`, which is itself returned if `node` is metered or does not test an argument.
    """
    subject = node.children[0]
    if subject.op != "field" or not subject.argument or node.is_metered:
        return fallback
    node.argument_test = ArgumentTest(sys.intern(subject.argument), types, predicate, True)
    return build_argument_predicate(node.argument_test, fallback)


def _compile_comparison(node: Node) -> Evaluator:
    """Compile the comparison `node`, with a fast path for an argument compared with a constant."""
    if node.value != "in" and any(is_call_count(child) for child in node.children):
        return _compile_count_comparison(node)
    right = node.children[1]
    constant: Any = right.value if right.op == "const" else None
    if node.value == "in" and isinstance(constant, list) and all(type(item) is str for item in constant):
        strings, sample = frozenset(constant), constant[:1]
        fallback = _compile_strict_call(
            node, lambda x: x in strings if type(x) is str else values.is_member(x, sample), node.children[:1]
        )
        return _add_argument_fast_path(node, fallback, strings.__contains__)
    if node.value == "in" and right.is_argument_derived:
        return _compile_strict_call(node, values.is_member_of_arguments, node.children)
    fallback = _compile_strict_call(node, values.COMPARISONS[node.value], node.children)
    if node.value == "in" or type(constant) not in (str, int, float):
        return fallback
    types = (str,) if type(constant) is str else values.NUMBER_TYPES
    return _add_argument_fast_path(node, fallback, partial(_MIRRORED_OPERATORS[node.value], constant), types)


def is_call_count(node: Node) -> bool:
    """Return whether `node` is a call of the built-in function `calls()`."""
    return node.op == "apply" and node.value.name == "calls"


def _compile_count_comparison(node: Node) -> Evaluator:
    """Compile a comparison with `calls()`, whose count is a range while calls are running or lost.

    The result is known if it is the same for every count in the range.
    """
    compare = values.COMPARISONS[node.value]

    def compare_counts(args: Args, view: View) -> Any:
        """Return the comparison's result if it is the same for every possible count, or else an Unknown."""
        operand_values = [compile_expression(child)(args, view) for child in node.children]
        ranges: list[Any] = []
        for child, value in zip(node.children, operand_values, strict=True):
            if type(value) is not Unknown:
                ranges.append([value])
            elif is_call_count(child) and value.causes and type(count_range := value.causes[-1]) is CountRange:
                view.consume_steps(count_range.maximum - count_range.minimum)
                ranges.append(range(count_range.minimum, count_range.maximum + 1))
            else:
                return merge_unknowns(operand_values)
        try:
            results = set(itertools.starmap(compare, itertools.product(*ranges)))
        except EvaluationError as error:
            return error_to_unknown(node, error)
        return results.pop() if len(results) == 1 else merge_unknowns(operand_values)

    return compare_counts


def _compile_call(node: Node) -> Evaluator:
    """Compile a call of a built-in or application function, with fast paths for string tests and parsers."""
    name, function, is_external = node.value
    if is_external:
        convert_operands: Callable[[list[Any]], Any] = values.to_plain_value if node.may_contain_parsed_value else tuple
        return _compile_strict_call(
            node,
            lambda view, *operand_values: view.call_external(
                name, function.apply, *convert_operands(list(operand_values))
            ),
            node.children,
            True,
        )
    if name == "matches" and node.children[1].op == "const":
        try:
            matches = add_literal_prefilter(node.children[1].value, compile_regex_predicate(node.children[1].value))
        except EvaluationError:  # too large for a set, but not for a search
            pass
        else:
            return _add_argument_fast_path(node, _compile_strict_call(node, matches, node.children[:1]), matches)
    fallback = _compile_strict_call(node, function.apply, node.children, function.reads_view)
    if name in PARSER_MODULES and len(node.children) == 1 and (argument := node.children[0].argument):
        # Many rules parse the same argument, and all but the first find it in the view's cache.
        def get_parsed_argument(args: Args, view: View) -> Any:
            """Return the parsed argument from the view's cache, or parse it."""
            text = args.get(argument)
            cached = view.variables.get((name, text)) if type(text) is str else None
            return fallback(args, view) if cached is None else cached  # an Unknown has no truth value

        return get_parsed_argument if node.children[0].op == "field" else fallback
    if name in _STRING_METHODS and node.children[1].op == "const" and type(node.children[1].value) is str:
        return _add_argument_fast_path(
            node, fallback, operator.methodcaller(_STRING_METHODS[name], node.children[1].value)
        )
    return fallback


def _compile_arguments(node: Node) -> Evaluator:
    """Compile `args`, omitting null arguments unless `node.value` is set."""

    def get_non_null_arguments(args: Args, view: View) -> Any:
        view.consume_steps(len(args) >> 2)
        return {name: value for name, value in args.items() if value is not None}

    return _compile_container(node) if node.value else get_non_null_arguments


def _compile_container(node: Node) -> Evaluator:
    """Compile `node` as the container of a key lookup. The lookup itself handles null arguments."""
    return (lambda args, view: args) if node.op == "args" else compile_expression(node)


def _compile_field_access(node: Node) -> Evaluator:
    return build_field_evaluator(node, _compile_container(node.children[0]), compile_expression(node.children[1]))


def _compile_has(node: Node) -> Evaluator:
    """Compile `has(a.b.c)`, which is false if any field is absent and unknown while `a` is."""
    operands = node.children
    while operands[0].op == "field":
        operands = (*operands[0].children, *operands[1:])
    return build_presence_evaluator(node, _compile_container(operands[0]), list(map(compile_expression, operands[1:])))


def evaluate_keys(node: Node, args: Args, view: View) -> tuple[tuple[Key, ...], Unknown | None]:
    """Return the keys of the fact or record `node`, and an Unknown if any is unknown.

    An unknown key is represented by its placeholder, or by None if it has none.
    """
    keys: list[Key] = []
    unknown = []
    for child in node.children:
        value = (child.evaluate or compile_expression(child))(args, view)
        if type(value) is str:
            if len(value) >> 7 and node.is_metered:
                view.consume_steps(len(value) >> 7)
        elif type(value) is int:
            value = view.register_integer_key(value)
        elif isinstance(value, values.ParsedValue):
            value = value.key
        elif child.op != "wildcard":
            if type(value) is not Unknown:
                value = error_to_unknown(
                    child, EvaluationError(f"a key must be a string or an integer, not {describe_type(value)}")
                )
            unknown.append(value)
            value = value.placeholder
        keys.append(value)
    return tuple(keys), merge_unknowns(unknown) if unknown else None


def _compile_state_read(node: Node) -> Evaluator:
    """Compile a read of the fact or record `node`."""
    name, is_fact = node.value, node.op == "fact"
    has_single_field_key = len(node.children) == 1 and node.children[0].op == "field" and not node.is_metered
    key_argument = node.children[0].argument if has_single_field_key else None

    def read_unkeyed(args: Args, view: View) -> Any:
        """Return the value of the fact or record, which has no keys."""
        return view.read_fact(name, ()) if is_fact else view.read_record(name, ())

    def read_keyed(args: Args, view: View) -> Any:
        """Evaluate the keys, and return the value of the fact or record at them, or an Unknown."""
        keys: Any
        if key_argument and type(key := args.get(key_argument)) is str:
            keys = (key,)
        else:
            keys, unknown = evaluate_keys(node, args, view)
            if unknown is not None:
                if is_fact or None in keys:
                    return unknown
                return Unknown((*unknown.causes, MissingRecord(name, keys)), RecordPath(name, keys, ()))
        return view.read_fact(name, keys) if is_fact else view.read_record(name, keys)

    return read_keyed if node.children else read_unkeyed


def _compile_known(node: Node) -> Evaluator:
    """Compile `known(record)`, which is unknown while a running call may write the record."""
    record = node.children[0]

    def is_record_known(args: Args, view: View) -> Any:
        """Return whether the record is stored, or an Unknown if its keys are unknown or a running call writes it."""
        keys: Any
        keys, unknown = evaluate_keys(record, args, view)
        if unknown is not None:
            return unknown
        value = view.read_record(record.value, keys)
        if type(value) is not Unknown:
            return True
        return Unknown(value.causes) if RunningCallDependency in map(type, value.causes) else False

    return is_record_known


def _compile_not(node: Node) -> Evaluator:
    operand = compile_condition(node.children[0])
    if isinstance(operand, OutlineCondition):  # the negation tests the outline itself
        operand = operand.evaluate

    def negate(args: Args, view: View) -> Any:
        """Return the negation of the operand; an Unknown stays unknown."""
        value = operand(args, view)
        return True if value is False else False if value is True else value

    if test := node.children[0].argument_test:
        node.argument_test = test._replace(expected=not test.expected)
        return build_argument_predicate(node.argument_test, negate)
    return negate


def _compile_connective(node: Node) -> Evaluator:
    """Compile `and` or `or` with Kleene's three-valued logic."""
    operands = tuple(_defer_if_large(compile_condition, child) for child in node.children)
    short_circuit_value = node.op == "or"
    identity_value = not short_circuit_value

    def evaluate_connective(args: Args, view: View) -> Any:
        """Return the first short-circuiting value, else the merged Unknowns, else the identity value."""
        unknown: tuple[Unknown, ...] = ()
        for operand in operands:
            value = operand(args, view)
            if value is short_circuit_value:
                return short_circuit_value
            if value is not identity_value:
                unknown += (value,)
        return merge_unknowns(unknown) if unknown else identity_value

    return evaluate_connective


def _compile_conditional(node: Node) -> Evaluator:
    test, then, otherwise = compile_condition(node.children[0]), *map(compile_expression, node.children[1:])

    def evaluate_conditional(args: Args, view: View) -> Any:
        """Evaluate the branch that the test selects, or return an Unknown if the test is one."""
        value = test(args, view)
        return (
            then(args, view) if value is True else otherwise(args, view) if value is False else merge_unknowns([value])
        )

    return evaluate_conditional


def bind_loop_variables(slots: Any, collection: Node, args: Args, view: View) -> Iterator[Unknown | None]:
    """Bind `slots` to each item of `collection`, yielding None, or an Unknown if binding fails."""
    yield from bind_items(slots, collection, compile_expression(collection)(args, view), view)


def _compile_loop(node: Node) -> Evaluator:
    """Compile `all`, `any` or a list comprehension."""
    collection, body = node.children
    compile_body = compile_expression if node.op == "each" else compile_condition
    return build_loop_evaluator(node, compile_expression(collection), _defer_if_large(compile_body, body))


def _compile_constant(node: Node) -> Evaluator:
    value = node.value
    return lambda args, view: value


def _compile_variable(node: Node) -> Evaluator:
    slot = node.value
    return lambda args, view: view.variables[slot]


_COMPILERS: dict[Op, Callable[[Node], Evaluator]] = {
    "const": _compile_constant,
    "wildcard": _compile_constant,
    "args": _compile_arguments,
    "context": lambda node: lambda args, view: view.context,
    "tool": lambda node: lambda args, view: view.tool,
    "now": lambda node: lambda args, view: datetime.fromtimestamp(view.now, UTC),
    "messages": lambda node: lambda args, view: view.get_user_messages(),
    "variable": _compile_variable,
    "field": _compile_field_access,
    "has": _compile_has,
    "fact": _compile_state_read,
    "record": _compile_state_read,
    "known": _compile_known,
    "not": _compile_not,
    "and": _compile_connective,
    "or": _compile_connective,
    "if": _compile_conditional,
    "all": _compile_loop,
    "any": _compile_loop,
    "each": _compile_loop,
    "compare": _compile_comparison,
    "apply": _compile_call,
}
