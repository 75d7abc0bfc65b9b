"""Properties of expressions that several analyses share."""

from collections.abc import Iterable
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.calendar_fields import CALENDAR_FIELDS
from gatekeeper.expr.compiler import is_call_count
from gatekeeper.expr.nodes import Node

# These receive the evaluation context but read no session state from it.
_STATELESS_FUNCTIONS = ("matches", "findall", "time", *CALENDAR_FIELDS)
_MAX_NESTED_CONDITIONALS = 4


def is_pure_call(call_node: Node) -> bool:
    """Return whether the result of `call_node` depends only on its operands."""
    name, function, is_external = call_node.value
    return not is_external and (not function.reads_view or name in _STATELESS_FUNCTIONS)


def match_count_comparison(comparison: Node) -> tuple[str, bool] | None:
    """Match a `comparison` like `calls('tool') > 0`: return the tool and the result at count 0, or None."""
    for count, other in (comparison.children, comparison.children[::-1]):
        is_number = other.op == "const" and type(other.value) in values.NUMBER_TYPES
        if comparison.value != "in" and is_number and is_call_count(count) and count.children[0].op == "const":
            operands = (0 if part is count else part.value for part in comparison.children)
            return str(count.children[0].value), values.COMPARISONS[comparison.value](*operands)
    return None


def iterate_members(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the (key, value) pairs of a dict or (index, item) pairs of a list; nothing for other values."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def exceeds_conditional_limit(test: Node) -> bool:
    """Return whether `test` contains too many `if` expressions to expand.

    Each one doubles the formula, so callers then assume that `test` can be either true or false.
    """
    return sum(part.op == "if" for part in test.walk_tree()) > _MAX_NESTED_CONDITIONALS
