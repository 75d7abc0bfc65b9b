"""A list of tools in the JSON of OpenAI, Anthropic, MCP, Gemini or Bedrock."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gatekeeper.errors import InputError
from gatekeeper.expr.template import escape_unprintable, format_value
from gatekeeper.expr.values import is_serializable_literal

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters", "parametersJsonSchema", "parameters_json_schema")
_is_argument_key = re.compile(r"(?i)^(arg|param|input|schema$|json_?schema$|properties$)").match
_is_output_key = re.compile(r"(?i)output|response|return|result|example").search
# A tool, or a list of them, may stand under one of these.
_WRAPPER_KEYS = (
    *("tools", "functions", "functionDeclarations", "function_declarations"),
    *("result", "toolConfig", "toolSpec", "function", "custom"),
)
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """A tool's definition as its source declares it, unverified."""

    name: str
    about: str
    # The JSON Schema of the arguments, as given. None if the source does not say what they are.
    schema: dict[str, Any] | None
    # MCP's annotations, such as `readOnlyHint`.
    hints: Mapping[str, bool] = field(default_factory=dict)


def raise_source_error(source: str, cause: str, suggestion: str = "") -> NoReturn:
    """Raise InputError for the tool source `source`, with unprintable characters escaped."""
    raise InputError.from_line(escape_unprintable(source), 0, escape_unprintable(cause), suggestion) from None


def parse_tool_list(source: str, data: Any) -> Iterator[ToolSchema]:
    """Yield each tool in the provider JSON `data`. `source` names it in errors."""
    match data:
        case list():
            for entry in data:
                yield from parse_tool_list(source, entry)
        case dict() if key := next((key for key in _WRAPPER_KEYS if isinstance(data.get(key), list | dict)), None):
            yield from parse_tool_list(source, data[key])
        case {"name": str(name)} if name and is_serializable_literal(name):
            yield _parse_tool(source, name, data)
        case {"type": str(kind)} if kind not in ("function", "custom", "object") and "name" not in data:
            pass  # the provider runs it, as with `web_search`, so its calls never reach a gate
        case _:
            raise_source_error(
                source,
                f"not a tool with a name: {format_value(data, 80)}",
                "give OpenAI, Anthropic or MCP tool schemas",
            )


def _find_schema(source: str, name: str, data: dict[str, Any]) -> Any:
    """Return the value in the tool `data` that declares its arguments under a nonstandard key, or None."""
    keys = [
        key
        for key, value in data.items()
        if value is not None
        and not _is_output_key(key)
        and (
            _is_argument_key(key)
            or (isinstance(value, dict) and "properties" in value)
            or (value and _is_argument_list(value) and all("type" in item for item in value))
        )
    ]
    if len(keys) > 1:
        raise_source_error(
            source, f"{name!r} declares arguments under several keys: {', '.join(keys)}", "keep one of them"
        )
    if keys == ["properties"]:
        return {"properties": data["properties"], "required": data.get("required", [])}
    return data[keys[0]] if keys else None


def _is_argument_list(value: Any) -> bool:
    """Return whether `value` is a list of objects that item have a string `name`."""
    return isinstance(value, list) and all(isinstance(item, dict) and type(item.get("name")) is str for item in value)


def _is_argument_mapping(schema: dict[str, Any]) -> bool:
    """Return whether `schema` maps argument names to schemas, without the enclosing `properties`."""
    is_typed = (isinstance(value, dict) and isinstance(value.get("type"), str) for value in schema.values())
    return bool(schema) and "properties" not in schema and all(is_typed)


def _convert_arguments(arguments: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the JSON Schema of `arguments`. Each is required unless it is marked optional or has a default."""
    properties, required = {}, []
    for argument in arguments:
        declared = {"description" if key == "desc" else key: value for key, value in argument.items()}
        name, is_required = declared.pop("name"), not declared.pop("optional", "default" in declared)
        if isinstance(declared.get("required"), bool):
            is_required = declared.pop("required")
        properties[name] = declared
        if is_required:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _parse_tool(source: str, name: str, data: dict[str, Any]) -> ToolSchema:
    """Return the `ToolSchema` for one tool's definition `data`, converting argument lists to JSON Schema."""
    schema = next((data[key] for key in _SCHEMA_KEYS if data.get(key) is not None), None)
    if schema is None:
        schema = _find_schema(source, name, data)
    if isinstance(schema, dict) and schema.keys() == {"json"}:
        schema = schema["json"]
    if _is_argument_list(schema):
        schema = _convert_arguments(schema)
    elif isinstance(schema, dict) and _is_argument_mapping(schema):
        schema = _convert_arguments([{**declared, "name": key} for key, declared in schema.items()])
    if not isinstance(schema, dict | None):
        raise_source_error(source, f"the arguments of {name!r} are not a JSON Schema: {format_value(schema, 80)}")
    description, annotations = data.get("description") or data.get("title"), data.get("annotations")
    hints = annotations if isinstance(annotations, dict) else {}
    return ToolSchema(
        name,
        description if isinstance(description, str) else "",
        schema,
        {hint: hints[hint] for hint in _HINTS if isinstance(hints.get(hint), bool)},
    )
