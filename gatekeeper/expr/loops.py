"""Bind loop variables, and build the closures of `all`, `any` and list comprehensions."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.operations import (
    Args,
    error_to_unknown,
)
from gatekeeper.expr.unknown import (
    Unknown,
    merge_unknowns,
)
from gatekeeper.expr.values import EvaluationError
from gatekeeper.expr.view import Evaluator, View

# A comprehension has no value that ends it early.
_NO_SHORT_CIRCUIT = object()


def bind_items(slots: Any, collection: Node, collection_value: Any, view: View) -> Iterable[Unknown | None]:
    """Return an iterable that binds `slots` to each item of `collection_value` in turn.

    Each step gives None, or an Unknown if binding fails.
    """
    if type(collection_value) is Unknown:
        return [Unknown(collection_value.causes)]
    try:
        elements = collection_value if type(collection_value) is list else values.require_items(collection_value)
    except EvaluationError as error:
        return [error_to_unknown(collection, error)]
    view.consume_steps(len(elements) * collection.steps_per_item)
    if type(slots) is int:
        return map(view.variables.__setitem__, itertools.repeat(slots), elements)
    return _unpack_items(slots, collection, elements, view.variables)


def _unpack_items(
    slots: Any, collection: Node, elements: Iterable[Any], variables: dict[Any, Any]
) -> Iterator[Unknown | None]:
    """Destructure each of `elements` into `slots`, yielding None, or an Unknown if its shape does not match."""
    for item in elements:
        if _unpack_item(slots, item, variables):
            yield None
        elif type(item) is Unknown:
            yield Unknown(item.causes)
        else:
            yield error_to_unknown(collection, EvaluationError(f"expected lists of {len(slots)} items"))


def _unpack_item(slots: Any, item: Any, variables: dict[Any, Any]) -> bool:
    """Destructure `item` into the `slots` of `variables`, and return whether its shape matched."""
    if type(slots) is int:
        variables[slots] = item
        return True
    if type(item) is not list or len(item) != len(slots):
        return False
    return all(_unpack_item(slot, element, variables) for slot, element in zip(slots, item, strict=True))


def build_loop_evaluator(node: Node, evaluate_collection: Evaluator, body: Evaluator) -> Evaluator:
    """Return the closure for the loop `node`, which evaluates `body` for each item from `evaluate_collection`."""
    slots, collection = node.value, node.children[0]
    short_circuit_value = {"all": False, "any": True}.get(node.op, _NO_SHORT_CIRCUIT)

    def evaluate_loop(args: Args, view: View) -> Any:
        """Return the result of `all` or `any`, or the comprehension's list; an Unknown if items leave it open."""
        items = evaluate_collection(args, view)
        if type(items) is list and not items:
            return [] if short_circuit_value is _NO_SHORT_CIRCUIT else not short_circuit_value
        unknown: list[Unknown] = []
        results: list[Any] = []
        for binding_error in bind_items(slots, collection, items, view):
            value: Any = body(args, view) if binding_error is None else binding_error
            if value is short_circuit_value:
                return value
            if type(value) is Unknown:
                unknown.append(value)
            elif short_circuit_value is _NO_SHORT_CIRCUIT:
                results += value
        return (
            merge_unknowns(unknown)
            if unknown
            else results
            if short_circuit_value is _NO_SHORT_CIRCUIT
            else not short_circuit_value
        )

    return evaluate_loop
