"""The tools of a Python module: its functions, or the objects that an agent framework has made of them."""

import inspect
from collections.abc import Iterator, Mapping
from functools import reduce
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from gatekeeper.analysis.tool_schemas.listing import ToolSchema, parse_tool_list, raise_source_error
from gatekeeper.analysis.tool_schemas.signatures import build_function_schema
from gatekeeper.execution.decorator import get_gated_function
from gatekeeper.policy.user_modules import import_user_module, isolate_user_code

# Where the tool objects of the OpenAI Agents SDK, LangChain, Pydantic AI and the Claude Agent SDK keep their schema.
_SCHEMA_PATHS = ("params_json_schema", "tool_call_schema", "function_schema.json_schema", "input_schema")


def load_python_tools(source: str) -> list[ToolSchema]:
    """Import `source` and return its tools.

    `source` is a file or a module, with an optional `:name` that selects one function, class, object or list.
    """
    location, _, name = (source, "", "") if source.endswith(".py") or ":" not in source else source.rpartition(":")
    try:
        with isolate_user_code(location):
            target = reduce(getattr, name.split(".") if name else [], import_user_module(location))
            return [tool for member in _find_tool_members(target) for tool in _extract_tool_schemas(source, member)]
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError) and source.startswith(str(error.name))
        fix = "give a file or a module; a server's command goes after --" if missing else ""
        raise_source_error(source, f"cannot load its tools: {type(error).__name__}: {error}", fix)


def _find_tool_members(target: Any) -> list[Any]:
    """Return the functions or tool objects in `target`: a collection, function, class, object or module."""
    if isinstance(target, list | tuple):
        return list(target)
    if isinstance(target, Mapping):
        return list(target.values())
    if inspect.isroutine(target) or _get_framework_schema(target) is not None:
        return [target]
    if not isinstance(target, ModuleType):
        kind = target if isinstance(target, type) else type(target)
        return [getattr(target, name) for name, _ in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"]
    values = vars(target)
    # If some functions are decorated as tools, the others are not tools.
    if decorated_tools := [
        value for value in values.values() if get_gated_function(value) or _get_framework_schema(value) is not None
    ]:
        return decorated_tools
    functions = {name: value for name, value in values.items() if callable(value) and _is_function(value)}
    if "__all__" in values:
        return [functions[name] for name in values["__all__"] if name in functions]
    local_names = (
        name for name, value in functions.items() if f"{value.__module__}.".startswith(f"{target.__name__}.")
    )
    return [functions[name] for name in local_names if name[0] != "_" and name != "main"]


def _is_function(value: Any) -> bool:
    """Return whether `value` is a Python function, after unwrapping decorators."""
    return inspect.isfunction(inspect.unwrap(value))


def _extract_tool_schemas(source: str, member: Any) -> Iterator[ToolSchema]:
    """Yield the schemas that `member` defines: provider JSON, a framework's tool object or a function."""
    if isinstance(member, dict):
        yield from parse_tool_list(source, member)
    elif (schema := _get_framework_schema(member)) is not None:
        yield ToolSchema(member.name, getattr(member, "description", None) or "", schema)
    else:
        yield build_function_schema(member)


def _get_framework_schema(value: Any) -> dict[str, Any] | None:
    """Return the JSON Schema of `value` if it is an agent framework's tool object, otherwise None."""
    try:
        if isinstance(value, type | ModuleType) or not isinstance(value.name, str):
            return None
    except Exception:  # a module's globals may be proxies that raise anything
        return None
    for path in _SCHEMA_PATHS:
        schema = reduce(lambda parent, name: getattr(parent, name, None), path.split("."), value)
        if isinstance(schema, type):
            return TypeAdapter(schema).json_schema()
        if isinstance(schema, dict) and not isinstance(schema.get("properties", schema.get("type")), dict | str):
            types = {name: TypeAdapter(kind).json_schema() for name, kind in schema.items()}
            return {"properties": types, "required": list(types)}
        if isinstance(schema, dict):
            return schema
    return None
