"""The canonical form of an expression, by which analyses recognize two expressions as the same."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gatekeeper.expr.nodes import LOOP_OPERATORS, Node

# The canonical name of each free variable, by slot.
VariableNames = Mapping[Any, str]


def _get_default_label(node: Node) -> str:
    """Return the function name of a call `node`, or else the type and repr of its value."""
    return node.value.name if node.op == "apply" else f"{type(node.value).__name__}:{node.value!r}"


def canonicalize_expression(
    node: Node, variable_names: VariableNames, get_label: Callable[[Node], str] = _get_default_label
) -> str:
    """Return a string for `node` that is independent of definitions and loop variable names.

    `get_label` returns what distinguishes a node, other than a variable or loop, from others with the same operator and
    children.
    """
    if node.op == "variable":
        return variable_names.get(node.value) or f"${node.value}"
    if node.op in LOOP_OPERATORS:
        # A loop is deeper than every loop inside it, so nested loops get distinct names.
        bound_names = name_slots(node.value, f"%{node.depth}")
        collection = canonicalize_expression(node.children[0], variable_names, get_label)
        body = canonicalize_expression(node.children[1], {**variable_names, **bound_names}, get_label)
        target_shape = re.sub(r"\d+", "_", repr(node.value))
        return f"{node.op}:{target_shape}({collection},{body})"
    operands = ",".join(canonicalize_expression(child, variable_names, get_label) for child in node.children)
    return f"{node.op}:{get_label(node)}({operands})"


def flatten_slots(slots: Any) -> tuple[Any, ...]:
    """Return the variable slots in the nested unpacking pattern `slots` as a flat tuple."""
    return tuple(slot for part in slots for slot in flatten_slots(part)) if type(slots) is tuple else (slots,)


def name_slots(slots: Any, name: str) -> dict[Any, str]:
    """Map each variable in `slots` to `name`, suffixed with its index if it is unpacked from a tuple."""
    if type(slots) is not tuple:
        return {slots: name}
    return {
        slot: slot_name
        for index, element in enumerate(slots)
        for slot, slot_name in name_slots(element, f"{name}.{index}").items()
    }
