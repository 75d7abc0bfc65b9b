"""Encode function calls as uninterpreted functions, constrained by axioms for each built-in."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from gatekeeper.analysis.language import is_pure_call
from gatekeeper.analysis.smt import arithmetic
from gatekeeper.analysis.smt.interning import get_function_key
from gatekeeper.analysis.smt.semantics import encode_strict
from gatekeeper.analysis.smt.symbolic_state import HIGH_PRIORITY, LOW_PRIORITY, MEDIUM_PRIORITY, SymbolicState
from gatekeeper.analysis.smt.terms import Term, encode_and, encode_or
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.values import EVALUATION_ERRORS
from gatekeeper.policy.model import Policy

_SUBSTRING_TESTS = ("startswith", "endswith", "contains")
_STRING_PREDICATES = frozenset(["isdigit", "isalpha", "isalnum", "isascii", "islower", "isupper", "isspace"])
_STRING_TRANSFORMS = frozenset(["lower", "upper", "casefold", "title", "strip", "lstrip", "rstrip"])


def encode_function_call(state: SymbolicState, policy: Policy, node: Node, operands: list[Term]) -> Term:
    """Return a term for the function call `node` on `operands`, folding pure calls on constants."""
    name, function, is_external = node.value
    symbolic_operands = [operand for operand in operands if operand not in state.constants]
    result = state.declare_uninterpreted(get_function_key(node, policy), *operands)
    if is_external:
        state.external_calls[result] = name, operands
        state.add_soft_constraint(f"(is-json {result})", HIGH_PRIORITY)
        return _define_strict_result(state, symbolic_operands, result)
    _add_function_axioms(state, name, operands, result)
    if len(set(symbolic_operands)) <= 1 and is_pure_call(node):
        view = (
            [SimpleNamespace(timezone=policy.timezone, consume_steps=lambda steps: None)] if function.reads_view else []
        )

        def apply_function(value: Any) -> Any:
            """Call the real function, with `value` in place of its one symbolic operand."""
            return function.apply(*view, *(state.constants.get(operand, value) for operand in operands))

        if not symbolic_operands:
            return _fold_constant(state, apply_function)
        if name not in arithmetic.ARITHMETIC_OPERATORS and name != "[]":
            state.tabulated_functions[result] = symbolic_operands[0], apply_function
    term = _define_strict_result(state, symbolic_operands, result)
    if name == "[]":
        state.set_literal_items(term, operands)
    if result in state.rounded:
        state.rounded[term] = f"(and (= {term} {result}) {state.rounded[result][0]})", state.rounded[result][1]
    reads_data = name == "get" and operands[0] in state.json_terms
    if reads_data and operands[-1] in state.constants and _is_simple_json(state.constants[operands[-1]]):
        state.json_terms.add(term)
    return term


def _is_simple_json(value: Any) -> bool:
    """Return whether `value` is a JSON scalar, an empty list or an empty object."""
    return value is None or type(value) in (bool, int, float, str) or (type(value) in (list, dict) and not value)


def _define_strict_result(state: SymbolicState, operands: list[Term], result: Term) -> Term:
    """Define a term that is `result` unless one of `operands` is error or unknown."""
    return state.define_term(encode_strict(operands, result))


def _fold_constant(state: SymbolicState, apply: Callable[[Any], Any]) -> Term:
    """Return the term for the value that `apply` returns, or error if it raises."""
    try:
        return state.encode_constant(apply(None))
    except EVALUATION_ERRORS:
        return "error"


def _add_function_axioms(state: SymbolicState, name: str, operands: list[Term], result: Term) -> None:
    """Add axioms and soft constraints on `result`, the value of the built-in `name` on `operands`.

    Each axiom assumes that no operand is unknown or error, the only case in which `result` is used.
    """
    first, last = (operands[0], operands[-1]) if operands else ("null", "null")
    constant = state.constants.get(last)

    def add_conditional_axiom(premise: Term, outcome: Term, otherwise: Term = "true") -> None:
        """Assert `outcome` where `premise` holds, and `otherwise` elsewhere."""
        state.add_axiom(f"(ite {premise} {outcome} {otherwise})")

    def encode_result_equals(value: Term) -> Term:
        return f"(= {result} {value})"

    fails, returns_boolean, is_string = encode_result_equals("error"), f"(is-boolean {result})", f"(is-text {first})"
    if name in arithmetic.ARITHMETIC_OPERATORS:
        arithmetic.add_arithmetic_axioms(state, name, first, last, result)
    elif name == "[]":
        state.add_axiom(f"(and (is-list {result}) (= (size {result}) {len(operands)}))")
    elif name == "len":
        sized = f"(or {is_string} (is-list {first}) (is-object {first}))"
        either = f"(or {encode_result_equals(f'(int (size {first}))')} {fails})"
        add_conditional_axiom(
            sized,
            encode_result_equals(f"(int {state.encode_size(first)})"),
            f"(ite (is-other {first}) {either} {fails})",
        )
        state.add_soft_constraint(f"(not (is-object {first}))", MEDIUM_PRIORITY)
        state.add_soft_constraint(f"(<= (size {first}) 1000)", MEDIUM_PRIORITY)
        state.add_soft_constraint(f"(=> (is-list {first}) (= (size {first}) 1))", LOW_PRIORITY)
        state.add_soft_constraint(f"(is-list {first})", LOW_PRIORITY)
        state.sized_terms[first] = None
    elif name in ("abs", "negative", "positive"):
        number = f"(number {first})"
        value = {"abs": f"(magnitude {number})", "negative": f"(- {number})", "positive": number}[name]
        same = f"(and (is-number {result}) (= (is-int {result}) (is-int {first})) (= (number {result}) {value}))"
        too_large = f"(and {fails} (> (magnitude {number}) {arithmetic.MAX_EXACT_MAGNITUDE}))"
        add_conditional_axiom(f"(is-number {first})", f"(or {same} {too_large})", f"(or (is-duration {first}) {fails})")
    elif name in ("min", "max") and len(operands) > 2:
        candidates = operands[:-1]
        order = "<=" if name == "min" else ">="
        extreme = encode_and(f"({order} (number {result}) (number {operand}))" for operand in candidates)
        add_conditional_axiom(
            encode_and(f"(is-number {operand})" for operand in candidates),
            f"(and {encode_or(map(encode_result_equals, candidates))} {extreme})",
        )
    elif name == "sum":
        (_, item), *_ = items = state.encode_first_items(first)
        add_conditional_axiom(f"(and (is-list {first}) (= (size {first}) 0))", encode_result_equals("(int 0)"))
        add_conditional_axiom(
            f"(and (is-list {first}) (= (size {first}) 1) (is-int {item}))", encode_result_equals(item)
        )
        integers = encode_and(f"(=> {exists} (is-int {term}))" for exists, term in items)
        total = " ".join(f"(ite {exists} (whole {term}) 0)" for exists, term in items)
        state.add_soft_constraint(
            f"(or (is-open {first}) (and (is-list {first}) {integers} {encode_result_equals(f'(int (+ {total}))')}))",
            MEDIUM_PRIORITY,
        )
    elif name in ("sorted", "list", "zip", "dict", "min", "max"):
        state.add_soft_constraint(
            f"(or (is-open {first}) {_encode_singleton_case(state, name, operands, result)})", MEDIUM_PRIORITY
        )
    elif name == "get":
        member_value, default = state.encode_lookup(first, operands[1]), last if len(operands) > 2 else "null"
        value = f"(ite (or (= {member_value} absent) (= {member_value} null)) {default} {member_value})"
        add_conditional_axiom(
            f"(is-object {first})",
            f"(or (is-other {operands[1]}) {encode_result_equals(value)})",
            f"(or (is-other {first}) {fails})",
        )
    elif name in ("said", "seen"):
        valid_operands = f"(and (or {is_string} (is-number {first})) (is-boolean {last}))"
        add_conditional_axiom(
            valid_operands,
            returns_boolean if name == "said" else f"(or {returns_boolean} {encode_result_equals('unknown')})",
            fails,
        )
        state.mentions[result] = name, first
        state.add_soft_constraint(f"(not {encode_result_equals('unknown')})", HIGH_PRIORITY)
        state.add_soft_constraint(f"(not {encode_result_equals('yes')})", LOW_PRIORITY)
    elif name == "repeats":
        state.add_axiom(f"(and (is-int {result}) (>= (whole {result}) 0))")
        state.add_soft_constraint(encode_result_equals("(int 0)"), MEDIUM_PRIORITY)
    elif name in (*_SUBSTRING_TESTS, "matches") and type(constant) is str:
        add_conditional_axiom(is_string, returns_boolean, fails)
        if name in _SUBSTRING_TESTS:
            state.substring_tests.setdefault(first, {})[result] = name, constant
    elif name in (*_SUBSTRING_TESTS, "matches"):
        add_conditional_axiom(is_string, f"(or {returns_boolean} (is-open {result}))", fails)
    elif name in _STRING_PREDICATES:
        add_conditional_axiom(is_string, returns_boolean, fails)
    elif name in _STRING_TRANSFORMS and len(operands) == 1:
        add_conditional_axiom(is_string, f"(is-text {result})", fails)
        state.add_soft_constraint(f"(=> {is_string} {encode_result_equals(first)})", MEDIUM_PRIORITY)
    elif name == "time":
        add_conditional_axiom(f"(or {is_string} (is-time {first}))", f"(or (is-time {result}) {fails})", fails)
        state.parsed_times.append((first, result))
        state.add_soft_constraint(f"(not {fails})", MEDIUM_PRIORITY)
        state.add_soft_constraint(f"(=> (is-time {result}) (is_int (instant {result})))", MEDIUM_PRIORITY)


def _encode_singleton_case(state: SymbolicState, name: str, operands: list[Term], result: Term) -> Term:
    """Return a formula that each list operand has one item and `result` is the function's value on them."""

    def encode_item(collection: Term, index: int) -> Term:
        """Return a term for `collection[index]`."""
        return state.encode_lookup(collection, state.encode_constant(index))

    lists = operands if name == "zip" else operands[:1]
    outcome = f"(= {result} {lists[0]})"
    if name == "zip":
        row = encode_item(result, 0)
        cells = encode_and(
            f"(= {encode_item(row, index)} {encode_item(column, 0)})" for index, column in enumerate(lists)
        )
        outcome = (
            f"(and (is-list {result}) (= (size {result}) 1) (is-list {row}) (= (size {row}) {len(lists)}) {cells})"
        )
    elif name in ("min", "max"):
        outcome = f"(= {result} {encode_item(lists[0], 0)})"
    elif name == "dict":
        key, value = (encode_item(encode_item(lists[0], 0), index) for index in range(2))
        outcome = f"(and (is-object {result}) (is-text {key}) (= (member {result} {key}) {value}))"
    return encode_and([outcome, *(f"(and (is-list {column}) (= (size {column}) 1))" for column in lists)])
