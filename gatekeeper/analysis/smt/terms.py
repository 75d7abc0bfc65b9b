"""Terms are SMT-LIB text, which is many times quicker to build than z3's Python objects."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, TypeAlias

Term: TypeAlias = str


def encode_and(terms: Iterable[Term]) -> Term:
    return f"(and true {' '.join(terms)})"


def encode_or(terms: Iterable[Term]) -> Term:
    return f"(or false {' '.join(terms)})"


def encode_integer(value: int) -> Term:
    return str(value) if value >= 0 else f"(- {-value})"


def encode_real(value: float | Fraction) -> Term:
    """Return `value` as an SMT real.

    A float below 2**53 is encoded as its shortest decimal form, which preserves its order among the integers.
    """
    exact = Fraction(repr(value)) if isinstance(value, float) and abs(value) < 2**53 else Fraction(value)
    quotient = f"(/ {abs(exact.numerator)}.0 {exact.denominator}.0)"
    return quotient if exact >= 0 else f"(- {quotient})"


def parse_solver_output(text: str) -> Any:
    """Parse the S-expression `text` into nested tuples, with numbers as fractions."""
    tokens = iter(re.findall(r"[()]|[^\s()]+", text))
    return _evaluate_tree(_parse_tokens(tokens)[0], {})


def _parse_tokens(tokens: Iterator[str]) -> list[Any]:
    """Consume `tokens` up to the closing parenthesis, and return them as nested lists."""
    return [_parse_tokens(tokens) if token == "(" else token for token in iter(lambda: next(tokens, ")"), ")")]


def _evaluate_tree(tree: Any, names: dict[str, Any]) -> Any:
    """Convert `tree` to tuples, expanding `let` bindings and evaluating numeric literals."""
    match tree:
        case str():
            return Fraction(tree) if tree[0].isdigit() else names.get(tree, tree)
        case ["let", bindings, body]:
            return _evaluate_tree(body, names | {name: _evaluate_tree(value, names) for name, value in bindings})
    match parts := tuple(_evaluate_tree(part, names) for part in tree):
        case ("-", Fraction() as operand):
            return -operand
        case ("/", Fraction() as numerator, Fraction() as denominator) if denominator:
            return numerator / denominator
    return parts
