"""SMT axioms for arithmetic operators. Floating-point rounding error is bounded, never ignored."""

from datetime import timedelta
from fractions import Fraction

from gatekeeper.analysis.smt.symbolic_state import LOW_PRIORITY, MEDIUM_PRIORITY, SymbolicState
from gatekeeper.analysis.smt.terms import Term, encode_real

ARITHMETIC_OPERATORS = ("+", "-", "*", "/", "//", "%")

_RELATIVE_ERROR = encode_real(Fraction(1, 10**15))
_ABSOLUTE_ERROR = encode_real(Fraction(1, 10**30))
# Below this nothing overflows, and every float is the decimal that it was written as.
MAX_EXACT_MAGNITUDE = encode_real(2**53)
# From the year 2 to the year 9998, in seconds.
_TIMESTAMP_RANGE = encode_real(-62_100_000_000), encode_real(253_370_000_000)
_MAX_DURATION_SECONDS = encode_real(timedelta.max.days * 86400)


def add_arithmetic_axioms(state: SymbolicState, operator: str, left: Term, right: Term, result: Term) -> None:
    """Add axioms to `state` that constrain `result` as the value of `left operator right`."""
    numbers = f"(and (is-number {left}) (is-number {right}))"
    integers = f"(and (is-int {left}) (is-int {right}))"
    a, b = f"(number {left})", f"(number {right})"
    state.add_axiom(f"(=> {numbers} (or (is-number {result}) (= {result} error)))")
    for operand, other in ((left, right), (right, left)):
        invalid_operand = f"(or (is-boolean {operand}) (= {operand} null) (is-object {operand}))"
        mixed = f"(and (is-number {operand}) (not (is-number {other})) (not (is-duration {other})))"
        state.add_axiom(f"(=> (or {invalid_operand} {mixed}) (= {result} error))")
    if operator != "+":
        state.add_axiom(
            f"(=> (or (is-text {left}) (is-list {left}) (is-text {right}) (is-list {right})) (= {result} error))"
        )
    if operator in ("/", "//", "%"):
        state.add_axiom(f"(=> (and {numbers} (= {b} 0.0)) (= {result} error))")
        numbers = f"(and {numbers} (not (= {b} 0.0)))"
    if operator in ("//", "%"):
        if type(divisor := state.constants.get(right)) is int and 0 < divisor < 2**53:
            integer_result = f"({'div' if operator == '//' else 'mod'} (whole {left}) {divisor})"
            state.add_axiom(f"(=> (is-int {left}) (= {result} (int {integer_result})))")
            state.add_soft_constraint(f"(is-int {left})", MEDIUM_PRIORITY)
            if operator == "%":
                state.add_axiom(f"(=> (is-float {left}) (and (is-float {result}) (<= 0.0 (number {result}) {b})))")
        return
    exact = state.define_term(f"({operator} {a} {b})", "Real")
    has_numeric_result = f"(and {numbers} (is-number {result}))"
    is_integer = "false" if operator == "/" else integers
    state.add_axiom(f"(=> {has_numeric_result} (= (is-int {result}) {is_integer}))")
    state.add_soft_constraint(
        f"(=> {numbers} (and (is-number {result}) (= (number {result}) {exact})))", MEDIUM_PRIORITY
    )
    if operator in "*/" and right not in state.constants and (operator == "/" or left not in state.constants):
        # The solver may never finish with a product of two unknowns, so only its sign is stated.
        state.add_axiom(f"(=> (and {has_numeric_result} (>= {a} 0.0) (>= {b} 0.0)) (>= (number {result}) 0.0))")
        return
    scale = f"(+ (magnitude {a}) (magnitude {b}))" if operator in "+-" else f"(magnitude {exact})"
    error = f"(+ {_ABSOLUTE_ERROR} (* {_RELATIVE_ERROR} {scale}))"
    state.add_axiom(f"(=> (and {numbers} (< {scale} {MAX_EXACT_MAGNITUDE})) (is-number {result}))")
    state.add_axiom(
        f"(=> {has_numeric_result} (<= (magnitude (- (number {result}) {exact})) (ite {is_integer} 0.0 {error})))"
    )
    if operator in "+-":
        _add_time_axioms(state, operator, left, right, result)
    if operator == "+":
        _add_concatenation_axioms(state, left, right, result)
    in_exact_range = (
        f"(and {has_numeric_result} (< (magnitude {a}) {MAX_EXACT_MAGNITUDE}) "
        f"(< (magnitude {b}) {MAX_EXACT_MAGNITUDE}))"
    )
    state.rounded[result] = in_exact_range, exact


def add_rounding_axioms(state: SymbolicState, result: Term, other: Term) -> None:
    """Add axioms that rounding never moves `result` past `other`, a number that a float can represent."""
    if result in state.rounded:
        applies, exact = state.rounded[result]
        bound = f"(number {other})"
        applies = f"(and {applies} (is-number {other}) (< (magnitude {bound}) {MAX_EXACT_MAGNITUDE}))"
        for order in ("<=", ">="):
            state.add_axiom(f"(=> (and {applies} ({order} {exact} {bound})) ({order} (number {result}) {bound}))")


def _add_concatenation_axioms(state: SymbolicState, left: Term, right: Term, result: Term) -> None:
    """Add axioms for `result = left + right` on strings and lists."""
    succeeds = f"(not (= {result} error))"
    state.add_soft_constraint(succeeds, LOW_PRIORITY)
    for kind in ("text", "list"):
        state.add_axiom(f"(=> {succeeds} (= (is-{kind} {left}) (is-{kind} {right}) (is-{kind} {result})))")
    state.add_axiom(
        f"(=> (is-text {result}) (= (size {result}) (+ {state.encode_size(left)} {state.encode_size(right)})))"
    )
    if state.detailed and not any(type(state.constants.get(side)) in (int, float, str) for side in (left, right)):
        state.add_concatenation_axioms(f"(is-list {result})", left, right, result)


def _add_time_axioms(state: SymbolicState, operator: str, left: Term, right: Term, result: Term) -> None:
    """Add axioms for the addition or subtraction of times and durations."""
    exact = f"({operator} (position {left}) (position {right}))"
    cases = [("time", "duration", "time"), ("duration", "duration", "duration")]
    cases.append(("duration", "time", "time") if operator == "+" else ("time", "time", "duration"))
    for operand, other, kind in cases:
        in_range = (
            f"(< {_TIMESTAMP_RANGE[0]} {exact} {_TIMESTAMP_RANGE[1]})"
            if kind == "time"
            else f"(< (magnitude {exact}) {_MAX_DURATION_SECONDS})"
        )
        outcome = f"(or (= {result} ({kind} {exact})) (and (not {in_range}) (= {result} error)))"
        state.add_axiom(f"(=> (and (is-{operand} {left}) (is-{other} {right})) {outcome})")
