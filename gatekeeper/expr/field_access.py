"""Build closures that read a field or an item, or test that it is present."""

from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.operations import (
    Args,
    error_to_unknown,
)
from gatekeeper.expr.unknown import (
    EvaluationFailure,
    Unknown,
    merge_unknowns,
)
from gatekeeper.expr.values import EvaluationError
from gatekeeper.expr.view import Evaluator, View

_MISSING = object()


def build_field_evaluator(node: Node, base: Evaluator, key: Evaluator) -> Evaluator:
    """Return the closure for the field access `node`, given those of its container, `base`, and its `key`."""
    null_is_absent, name = node.children[0].is_argument_derived, node.argument
    in_arguments = null_is_absent or node.children[1].is_argument_derived

    def create_missing_error() -> Unknown:
        """Return the Unknown which says that this field is missing."""
        return Unknown((EvaluationFailure(f"`{node.short_text}` is missing", in_arguments),))

    def get_argument(args: Args, view: View) -> Any:
        """Return the tool argument, or an Unknown if it is absent or null."""
        value = args.get(name)  # type: ignore[arg-type]
        return create_missing_error() if value is None else value

    def select_item(container: Any, index: Any) -> Any:
        """Return `container[index]`, or an Unknown if either is unknown or the item is missing."""
        if type(index) is Unknown:
            return merge_unknowns((container, index))
        if type(container) is Unknown:
            return container.get_field(index) if type(index) in (str, int) else merge_unknowns((container,))
        try:
            value = values.get_item(container, index, _MISSING)
        except EvaluationError as error:
            return error_to_unknown(node, error)
        return create_missing_error() if value is _MISSING or (value is None and null_is_absent) else value

    constant = node.children[1].value
    slot = node.children[0].value if node.children[0].op == "variable" else None

    def get_constant_field(args: Args, view: View) -> Any:
        """Evaluate the container, and return its field with the constant name."""
        container = base(args, view) if slot is None else view.variables[slot]
        if type(container) is dict and (value := container.get(constant)) is not None:
            return value
        if isinstance(container, values.ParsedValue) and constant in container.fields:
            return container.get_field(constant)
        return select_item(container, constant)

    def get_computed_field(args: Args, view: View) -> Any:
        """Evaluate the container and the key, and return the item."""
        return select_item(base(args, view), key(args, view))

    return (
        get_argument
        if name
        else get_constant_field
        if node.children[1].op == "const" and type(constant) is str
        else get_computed_field
    )


def build_presence_evaluator(node: Node, root: Evaluator, keys: list[Evaluator]) -> Evaluator:
    """Return the closure for the `has` test `node`, which follows `keys` from the container `root`."""

    def has_field(args: Args, view: View) -> Any:
        """Return whether the whole field path leads to a non-null value, or an Unknown."""
        value = root(args, view)
        for key in keys:
            index = key(args, view)
            if type(value) is Unknown or type(index) is Unknown:
                return merge_unknowns((value, index))
            try:
                value = values.get_item(value, index, None)
            except EvaluationError as error:
                return error_to_unknown(node, error)
            if value is None:
                return False
        return merge_unknowns((value,)) if type(value) is Unknown and value.causes else True

    return has_field
