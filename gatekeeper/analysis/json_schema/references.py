"""Resolve `$ref`s that point into the same schema. No reference is ever fetched."""

from typing import Any
from urllib.parse import unquote

from gatekeeper.policy.document import JsonSchema

_MAX_REFERENCE_DEPTH = 16


def resolve_reference(reference: Any, root: JsonSchema) -> Any:
    """Return the part of `root` that the JSON Pointer fragment `reference` identifies, or None if there is none."""
    if not _is_local_pointer(reference):
        return None
    target: Any = root
    try:
        for token in unquote(reference).split("/")[1:]:
            target = target[int(token) if isinstance(target, list) else token.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return target


def _is_local_pointer(reference: Any) -> bool:
    """Return whether `reference` is `#` or starts with `#/`."""
    return isinstance(reference, str) and reference.partition("/")[0] == "#"


def resolve_schema(schema: Any, root: JsonSchema) -> JsonSchema:
    """Return `schema` with local `$ref`s resolved in `root` and any null alternative removed."""
    for _ in range(_MAX_REFERENCE_DEPTH):
        if not isinstance(schema, dict):
            break
        options = schema.get("anyOf") or schema.get("oneOf")
        others = [option for option in options if option != {"type": "null"}] if isinstance(options, list) else []
        if len(others) == 1 and "type" not in schema:
            schema = others[0]
        elif _is_local_pointer(schema.get("$ref")):
            schema = resolve_reference(schema["$ref"], root)
        else:
            return schema
    return {}
