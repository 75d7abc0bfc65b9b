"""A function's signature and docstring as a tool's schema."""

import inspect
import re
import typing
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from gatekeeper.analysis.tool_schemas.listing import ToolSchema
from gatekeeper.execution.decorator import get_gated_function
from gatekeeper.policy.parameters import Parameters
from gatekeeper.state.payloads import PayloadError, read_arguments

# A framework fills in a parameter of such a type, and the model never sees it.
_INJECTED = re.compile(r"\b(Context|RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig)\b").search
_SECTION = re.compile(r"^\s*(:\w|(Args|Arguments|Parameters|Returns|Raises)\b:?\s*$)", re.MULTILINE)


def build_function_schema(function: Callable[..., Any]) -> ToolSchema:
    """Return the tool schema that the signature and docstring of `function` describe."""
    gated, docstring = get_gated_function(function), inspect.getdoc(function) or ""
    schema: dict[str, Any] = {"type": "object", "properties": {}, "required": []}
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name in gated.ignored if gated else _is_injected(parameter, index):
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            schema["additionalProperties"] = True
            continue
        declared = _build_parameter_schema(function, parameter)
        if definitions := declared.pop("$defs", None):
            schema.setdefault("$defs", {}).update(definitions)
        if description := _find_parameter_description(name, docstring):
            declared.setdefault("description", description)
        schema["properties"][name] = declared
        if _is_required(parameter):
            schema["required"].append(name)
    summary = _SECTION.split(docstring)[0].strip()
    return ToolSchema(gated.name if gated else function.__name__, summary, schema)


def _is_injected(parameter: inspect.Parameter, index: int) -> bool:
    """Return whether `parameter` is `self`, `cls` or a framework's context object, which the model never passes."""
    annotation_name = getattr(parameter.annotation, "__name__", parameter.annotation)
    return (not index and parameter.name in ("self", "cls")) or bool(_INJECTED(str(annotation_name)))


def _is_required(parameter: inspect.Parameter) -> bool:
    """Return whether `parameter` has no default, counting one in a pydantic `Field`, and is not `*args`."""
    if isinstance(parameter.default, FieldInfo):
        return parameter.default.is_required()
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL


def _build_parameter_schema(function: Callable[..., Any], parameter: inspect.Parameter) -> dict[str, Any]:
    """Return the JSON Schema of `parameter`, or `{}` if its annotation is unresolvable or has none."""
    if parameter.kind is parameter.VAR_POSITIONAL:
        return {"type": "array"}
    # One at a time, so that a name imported only for type checkers costs one parameter its type and not all.
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        global_names = getattr(inspect.unwrap(function), "__globals__", {})
        annotation = typing.get_type_hints(holder, {}, global_names, include_extras=True)["value"]
        if isinstance(parameter.default, FieldInfo):
            annotation = typing.Annotated[annotation, parameter.default]
            return TypeAdapter(annotation).json_schema()
        declared = TypeAdapter(annotation).json_schema()
        if parameter.default in (parameter.empty, None) or _is_valid_default(parameter.default, declared):
            return declared
    return {}


def _is_valid_default(default: Any, declared: dict[str, Any]) -> bool:
    """Return whether `default` satisfies the schema `declared`.

    The gate validates a default like any other argument, so a mismatch would be denied.
    """
    try:
        value = read_arguments({"value": default})[0]["value"]
    except PayloadError:
        return True
    return bool(Parameters(declared, extra_allowed=True).validator.is_valid(value))


def _find_parameter_description(name: str, docstring: str) -> str:
    """Return the first line on the parameter `name` in a Sphinx, NumPy or Google style `docstring`."""
    styles = (rf":param (?:.* )?{name}:\s*(.+)", rf"^{name} : .*\n +(.+)", rf"^ +{name}(?: \(.*?\))?:\s*(.+)")
    return next((match[1] for style in styles if (match := re.search(style, docstring, re.MULTILINE))), "")
