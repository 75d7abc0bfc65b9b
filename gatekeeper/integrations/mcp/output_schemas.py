"""Output schemas that a redacted result conforms to."""

import re
from collections.abc import Callable
from typing import Any

from gatekeeper.state.payloads import Json

_ANNOTATIONS = ("$schema", "title", "description")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
# A reference to any other location could point into a keyword that is dropped.
_DEFINITION_REFERENCE = re.compile(r"#/(\$defs|definitions)/[^/]+")


def widen_output_schemas(listing: Json, is_redacted: Callable[[str], bool]) -> Json:
    """Return the `tools/list` result `listing` with the `outputSchema` of each redacted tool widened."""

    def widen_tool(tool: Any) -> Any:
        match tool:
            case {"name": str(name), "outputSchema": dict(schema)} if is_redacted(name):
                # Clients require the root's type to stay "object". A result masked whole is sent as an error.
                root_type = {"type": schema["type"]} if "type" in schema else {}
                return {**tool, "outputSchema": _widen_schema(schema) | root_type}
        return tool

    tools = listing.get("tools")
    return {**listing, "tools": list(map(widen_tool, tools))} if type(tools) is list else listing


def _widen_schema(schema: Any) -> Json:
    """Return the structure and annotations of `schema`, with a string allowed for any value and no constraints."""
    widened: Json = {}
    for keyword, value in schema.items() if type(schema) is dict else ():
        if keyword in _ANNOTATIONS or (keyword == "$ref" and _DEFINITION_REFERENCE.fullmatch(str(value))):
            widened[keyword] = value
        elif keyword == "type":
            types = value if type(value) is list else [value]
            widened[keyword] = value if "string" in types else [*types, "string"]
        elif keyword in _SCHEMA_MAPS and type(value) is dict:
            widened[keyword] = {name: _widen_schema(child) for name, child in value.items()}
        elif keyword == "items" and "prefixItems" not in schema:
            widened[keyword] = _widen_schema(value)
        elif keyword in ("anyOf", "oneOf") and type(value) is list:
            widened["anyOf"] = list(map(_widen_schema, value))
    return widened
