"""The registry of functions that create parsed values, and the dispatch of their methods. Parsers load lazily."""

import weakref
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from gatekeeper.expr.values import EvaluationError, ParsedValue, describe_type, matches_any_item
from gatekeeper.expr.view import View


def flatten_operands(operands: tuple[Any, ...]) -> list[Any]:
    """Return `operands` as one list, with each list among them replaced by its items."""
    if len(operands) == 1:
        return list(operands[0] if isinstance(operands[0], list) else operands)
    return [item for operand in operands for item in (operand if isinstance(operand, list) else (operand,))]


def matches_any_operand(predicate: Callable[[Any], bool], operands: tuple[Any, ...]) -> bool:
    """Return `matches_any_item` of `predicate` and the flattened `operands`."""
    return matches_any_item(predicate, flatten_operands(operands))


# By function, its module here. Each has `parse(view, value)`, and may have `check_constants(value)`.
PARSER_MODULES = {"path": "paths", "shell": "shell", "sql": "sql", "url": "urls"}
# By function, the maximum number of arguments that it takes, where that is more than one.
MAX_ARGUMENTS = {"sql": 2}
# By method, the minimum and maximum number of arguments that it takes.
METHOD_ARITIES = {"reaches": (1, 64), "under": (1, 64), "matches": (1, 64)}


@cache
def import_parser_module(function: str) -> ModuleType:
    return import_module(f"{__package__}.{PARSER_MODULES[function]}")


@cache
def _get_parser(function: str) -> Any:
    """Return the `parse_argument` of the module of `function`, or else its `parse`."""
    return getattr(import_parser_module(function), "parse_argument", import_parser_module(function).parse)


def create_parser_function(function: str) -> Callable[..., Any]:
    """Return the implementation of `function`, which caches results for string operands in the view."""

    def parse_operands(view: View, *operands: Any) -> Any:
        """Return the parsed value for `operands`, from the view's cache if they are strings."""
        # The view caches values that refer back to it. A weak reference spares the garbage collector that cycle.
        if type(operands[0]) is not str or type(operands[-1]) is not str:
            return _get_parser(function)(weakref.proxy(view), *operands)
        # Many rules ask about the same argument.
        cache, cache_key = view.variables, (function, *operands)
        if cache_key not in cache:
            cache[cache_key] = _get_parser(function)(weakref.proxy(view), *operands)
        return cache[cache_key]

    return parse_operands


def create_method_dispatcher(name: str) -> Callable[..., Any]:
    """Return a function that calls the method `name` of a parsed value, if its class exposes it."""

    def call_method(view: View, subject: Any, *operands: Any) -> Any:
        """Call the method on `subject`, or raise EvaluationError if it is not a parsed value that exposes it."""
        if not isinstance(subject, ParsedValue) or name not in subject.methods:
            raise EvaluationError(f"{describe_type(subject)} has no method {name}()")
        return getattr(subject, name)(*operands)

    return call_method
