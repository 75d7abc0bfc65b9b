"""Assign equal ids to structurally equal expressions, across policies and variable names."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from gatekeeper.analysis.smt.semantics import canonicalize_constant
from gatekeeper.expr.calendar_fields import CALENDAR_FIELDS
from gatekeeper.expr.canonical import canonicalize_expression
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Policy


class ExpressionInterner:
    """Expressions with the same id have the same value for the same call, state and loop variables."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._cache: dict[Hashable, int] = {}

    def intern_expression(self, node: Node | None, policy: Policy, slots: tuple[Any, ...] = ()) -> int:
        """Return the structural id of `node`, or -1 for None.

        `slots` are the variables of the enclosing loops, outermost first.
        """
        if node is None:
            return -1
        if (expression_id := self._cache.get((node, policy, slots))) is None:
            # De Bruijn indexes: a free variable is named by its distance from the innermost loop.
            names = {slot: f"#{len(slots) - index}" for index, slot in enumerate(slots)}
            form = canonicalize_expression(node, names, partial(_get_node_label, policy))
            expression_id = self._cache[node, policy, slots] = self._ids.setdefault(form, len(self._ids))
        return expression_id


def get_function_key(node: Node, policy: Policy) -> str:
    """Return a function_name for the function that `node` calls, qualified if external or timezone-dependent."""
    function_name, _, outside = node.value
    if outside:
        return f"outside {function_name}"
    return (
        f"{function_name} in {policy.timezone}"
        if function_name == "time" or function_name in CALENDAR_FIELDS
        else function_name
    )


def _get_node_label(policy: Policy, node: Node) -> str:
    """Return what distinguishes `node` from nodes of any policy with the same operator and children."""
    label = node.value
    if node.op == "const":
        label = canonicalize_constant(node.value)
    elif node.op == "apply":
        label = get_function_key(node, policy)
    elif node.op in ("fact", "record"):
        declared = policy.declarations[node.value]
        label = declared.table, declared.shared, declared.max_age
    return repr((label, node.is_argument_derived))
