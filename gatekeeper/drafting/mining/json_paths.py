"""Paths into arguments and results, such as each item's `id`, and the expressions that read them."""

import re
from collections.abc import Container, Iterator
from typing import Any

from gatekeeper.drafting.draft import format_member_access

JsonPath = tuple[str, ...]

# Steps that stand for every item of a list, and every value or key of an object whose keys are data.
ITEMS, VALUES, KEYS = "[]", ".values()", ".keys()"
_WILDCARDS = (ITEMS, VALUES, KEYS)
_MAX_DEPTH = 4
# A key of any other form is more likely an id than a field's name, and must stay out of a draft.
_FIELD = re.compile(r"[A-Za-z_][A-Za-z_-]{0,39}\d?")

is_field_name = _FIELD.fullmatch


def iterate_leaves(
    value: Any, data_keys: Container[str] = (), path: JsonPath = ()
) -> Iterator[tuple[JsonPath, str | float]]:
    """Yield (path, leaf) for each string and number in `value`.

    The keys of an object count as data, not field names, if one is in `data_keys` or all its values are objects.
    """
    if type(value) in (str, int, float):
        yield path, value
    elif len(path) == _MAX_DEPTH:
        return
    elif isinstance(value, list):
        for item in value:
            yield from iterate_leaves(item, data_keys, (*path, ITEMS))
    elif isinstance(value, dict):
        is_table = all(isinstance(item, dict) for item in value.values())
        has_fields = not is_table and all(is_field_name(key) and key not in data_keys for key in value)
        for key, item in value.items():
            if not has_fields:
                yield (*path, KEYS), key
            yield from iterate_leaves(item, data_keys, (*path, key if has_fields else VALUES))


def count_wildcards(path: JsonPath) -> int:
    return sum(step in _WILDCARDS for step in path)


def get_last_field(path: JsonPath) -> str:
    """Return the last step of `path` that is a field name, or "" if there is none."""
    return next((step for step in reversed(path) if step not in _WILDCARDS), "")


def build_access_expression(root: str, path: JsonPath) -> tuple[str, list[tuple[str, str]]]:
    """Return the expression for a value at `path` in `root`, and each loop's (variable, collection)."""
    value = root
    loop_clauses: list[tuple[str, str]] = []
    for step in path:
        if step in _WILDCARDS:
            loop_clauses.append(
                (f"each{len(loop_clauses) + 1}" if loop_clauses else "each", value + step.removeprefix(ITEMS))
            )
            value = loop_clauses[-1][0]
        else:
            value = format_member_access(value, step)
    return value, loop_clauses


def format_path(path: JsonPath) -> str:
    """Return the field names of `path`, joined by dots."""
    return ".".join(step for step in path if step not in _WILDCARDS)


def wrap_at_path(path: JsonPath, value: Any) -> Any:
    """Return the smallest JSON structure that has `value` at `path`."""
    for step in reversed(path):
        if step == ITEMS:
            value = [value]
        elif step == KEYS:
            value = {value: {}}
        else:
            value = {"key" if step == VALUES else step: value}
    return value
