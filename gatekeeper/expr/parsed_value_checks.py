"""Check uses of parsed values at policy load time, inferring field types from class annotations."""

from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from gatekeeper.expr.nodes import Node
from gatekeeper.expr.parsed import registry
from gatekeeper.expr.parsed.registry import flatten_operands
from gatekeeper.expr.syntax import ExpressionError
from gatekeeper.expr.unknown import Unknown
from gatekeeper.expr.values import EvaluationError, ParsedValue

_NOT_CONSTANT = Unknown(())
_KINDS_WITHOUT_FIELDS = {list: "a list", str: "text", bool: "a boolean", int: "a number"}
# The functions whose result has the type of their first operand.
_TYPE_PRESERVING = ("slice", "sorted", "set", "list", "reversed")


def check_parsed_value_usage(node: Node) -> None:
    """Raise ExpressionError if `node` uses an invalid field, method or constant with a parsed value."""
    try:
        if node.op in ("field", "has"):
            _check_field(*node.children)
        elif node.op == "apply" and not node.value.is_external:
            _check_call(node.value.name, node.children)
    except EvaluationError as error:
        raise ExpressionError(f"`{node.short_text}`: {error}", syntax=node.syntax) from None


def _check_field(subject: Node, key: Node) -> None:
    """Raise EvaluationError if the inferred type of `subject` has no field with the constant name `key`."""
    if key.op == "const" and (value_type := _infer_parsed_class(subject)):
        value_type.check_field(key.value)
    elif key.op == "const" and type(key.value) is str:
        value_type = _infer_type(subject)
        if kind := _KINDS_WITHOUT_FIELDS.get(get_origin(value_type) or value_type):
            raise EvaluationError(f"{kind} has no such field")


def _check_call(name: str, parts: tuple[Node, ...]) -> None:
    """Raise EvaluationError if a parser gets an invalid constant, or a parsed value an invalid method call."""
    if name in registry.PARSER_MODULES:
        if any(part.op == "const" for part in parts) and hasattr(
            module := registry.import_parser_module(name), "check_constants"
        ):
            module.check_constants(*(part.value if part.op == "const" else _NOT_CONSTANT for part in parts))
    elif (
        (method := name.removeprefix(".")) in registry.METHOD_ARITIES
        and name != "matches"
        and (value_type := _infer_parsed_class(parts[0]))
    ):
        if method not in value_type.methods:
            raise EvaluationError(f"{value_type.kind} has no method {method}()")
        for operand in flatten_operands(tuple(part.value for part in parts[1:] if part.op == "const")):
            value_type.check_operand(method, operand)


def _infer_parsed_class(node: Node) -> type[ParsedValue] | None:
    """Return the ParsedValue subclass that `node` is certain to evaluate to, or None."""
    value_type = _infer_type(node)
    return value_type if isinstance(value_type, type) and issubclass(value_type, ParsedValue) else None


def _infer_type(node: Node) -> Any:
    """Return the type of `node` if it derives from a parsed value and is certain, otherwise None."""
    if node.op == "variable":
        return (
            _get_item_type(_infer_type(node.source_collection))
            if node.source_collection and node.is_whole_item
            else None
        )
    if node.op == "each":
        return _infer_type(node.children[1])
    if node.op == "if":
        # A comprehension's filter gives the empty list.
        return _infer_common_type([part for part in node.children[1:] if part.op != "const" or part.value != []])
    if node.op == "field" and node.children[1].op == "const":
        container_type, key = _infer_type(node.children[0]), node.children[1].value
        return (
            _get_item_type(container_type)
            if type(key) is int
            else _get_field_type(container_type, key)
            if type(key) is str and container_type
            else None
        )
    if node.op != "apply" or node.value.is_external:
        return None
    if node.value.name in registry.PARSER_MODULES:
        return _get_annotated_type(registry.import_parser_module(node.value.name).parse, "return")
    if node.value.name == "[]" and (item := _infer_common_type(node.children)):
        return list[item]  # type: ignore[valid-type]
    if node.value.name in (*_TYPE_PRESERVING, "+", "-", "&", "|"):
        value_type = _infer_common_type(node.children[:1] if node.value.name in _TYPE_PRESERVING else node.children)
        return value_type if get_origin(value_type) is list else None
    return None


def _infer_common_type(nodes: Sequence[Node]) -> Any:
    """Return the type that all `nodes` have, or None if they differ."""
    inferred_types = {_infer_type(node) for node in nodes}
    return inferred_types.pop() if len(inferred_types) == 1 else None


def _get_item_type(value_type: Any) -> Any:
    """Return T if `value_type` is `list[T]`, or else None."""
    return _strip_unknown_type(get_args(value_type)[0]) if get_origin(value_type) is list else None


def _get_field_type(value_type: Any, name: str) -> Any:
    """Return the annotated type of the field `name` if `value_type` is a ParsedValue class, or else None."""
    if not isinstance(value_type, type) or not issubclass(value_type, ParsedValue):
        return None
    member = getattr(value_type, name, None)
    getter = getattr(member, "fget", None) or getattr(member, "func", None)
    owner: Any = getter or value_type
    return _get_annotated_type(owner, "return" if getter else name)


@cache
def _get_annotated_type(owner: Any, name: str) -> Any:
    """Return the type annotation `name` of the class or function `owner`, without Unknown."""
    return _strip_unknown_type(get_type_hints(owner).get(name))


def _strip_unknown_type(hint: Any) -> Any:
    """Return `hint` without Unknown, or None unless exactly one type remains."""
    choices = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    known_types = [choice for choice in choices if choice is not Unknown]
    return known_types[0] if len(known_types) == 1 else None
