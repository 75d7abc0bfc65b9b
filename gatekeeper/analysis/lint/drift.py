"""Find differences between a policy and the schemas that its tools actually publish."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.json_schema.navigation import get_properties, get_schema_type
from gatekeeper.analysis.json_schema.normalization import normalize_arguments
from gatekeeper.analysis.json_schema.references import resolve_schema
from gatekeeper.analysis.lint.arguments import find_argument_errors
from gatekeeper.analysis.lint.permissive_rules import is_guarded
from gatekeeper.analysis.lint.sites import ExpressionIndex
from gatekeeper.analysis.tool_schemas import ToolSchema
from gatekeeper.errors import suggest_name
from gatekeeper.expr.template import format_value
from gatekeeper.policy.document import JsonSchema
from gatekeeper.policy.model import Policy, SourceLocation, Tool
from gatekeeper.policy.parameters import Parameters

DRIFT_CODES = frozenset({"missing-tool", "unlisted-tool", "argument-drift", "read-only-drift"})

# A schema may refer to itself.
_MAX_SCHEMA_DEPTH = 4


def find_drift(policy: Policy, actual_tools: Sequence[ToolSchema]) -> Iterator[Finding]:
    """Yield a finding for each mismatch between `policy` and `actual_tools`."""
    actual, sites = {tool.name: tool for tool in actual_tools}, ExpressionIndex(policy)
    unlisted = [name for name in actual if name not in policy.tools]
    for name, tool in policy.tools.items():
        assert tool.location
        if name in actual:
            yield from _find_tool_drift(sites, tool, actual[name])
        else:
            fix = suggest_name(name, unlisted[:50], 0.8) or "remove it, or give its source with another --tools"
            yield Finding(
                "missing-tool", tool.location.create_diagnostic(f"there is no tool '{name}'", fix, on_key=True)
            )
    yield from _report_unlisted_tools(policy, unlisted)
    yield from _find_unmatched_patterns(policy, list(actual))
    # What the policy leaves undeclared, the tools' own schemas can check.
    merged_tools = {name: _apply_actual_schema(policy.get_tool(name), tool.schema) for name, tool in actual.items()}
    merged_policy = replace(policy, tools=merged_tools)
    reported_positions = {
        (f.diagnostic.file, f.diagnostic.line, f.diagnostic.column) for f in find_argument_errors(sites)
    }
    for finding in find_argument_errors(ExpressionIndex(merged_policy)):
        if (finding.diagnostic.file, finding.diagnostic.line, finding.diagnostic.column) not in reported_positions:
            yield replace(finding, code="argument-drift")


def _apply_actual_schema(tool: Tool, schema: JsonSchema | None) -> Tool:
    """Return `tool` with parameters from `schema`, unless it already declares a closed set of them."""
    if schema is None or (tool.parameters and tool.parameters.is_closed):
        return tool
    return replace(tool, parameters=_convert_to_parameters(schema))


def _convert_to_parameters(schema: JsonSchema) -> Parameters:
    """Convert `schema` to the parameters that `init` would draft."""
    normalized = normalize_arguments(schema)
    declares_no_properties = not normalized.schema["properties"] and schema.keys().isdisjoint(
        ("properties", "additionalProperties")
    )
    return Parameters(normalized.schema, extra_allowed=normalized.extra_allowed or declares_no_properties)


def _report_unlisted_tools(policy: Policy, names: list[str]) -> Iterator[Finding]:
    """Yield an `unlisted-tool` finding for each of `names` that `policy` denies outright or leaves unguarded."""
    consequences = {"deny": "is always denied", "ask": "always needs an approval", "allow": "runs with no rule"}
    for name in names:
        if policy.unlisted_tools == "deny" or not is_guarded(policy.get_tool(name)):
            cause = f"the tool '{name}' is not listed, so it {consequences[policy.unlisted_tools]}"
            diagnostic = SourceLocation(policy.documents[0], ("tools",)).create_diagnostic(
                cause, "list it under `tools`", on_key=True
            )
            yield Finding("unlisted-tool", diagnostic, subject=name)


def _find_unmatched_patterns(policy: Policy, actual: list[str]) -> Iterator[Finding]:
    """Yield a finding for each guard pattern that matches no listed or `actual` tool.

    The loader must accept such patterns when unlisted tools may run.
    """
    names = [*policy.tools, *actual]
    patterns = {pattern for guard in policy.guards for pattern in guard.tools} - set(names)
    unmatched = {pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in names)}
    for guard in policy.guards:
        for index, pattern in enumerate(guard.tools):
            if pattern in unmatched and guard.location:
                cause, fix = f"no tool matches '{pattern}'", suggest_name(pattern, actual[:50]) or "remove it"
                yield Finding("missing-tool", (guard.location / "tools" / index).create_diagnostic(cause, fix))


def _find_tool_drift(sites: ExpressionIndex, tool: Tool, actual: ToolSchema) -> Iterator[Finding]:
    """Yield findings where `read_only` or the parameters of `tool` disagree with `actual`."""
    if tool.read_only and not actual.hints.get("readOnlyHint", not actual.hints.get("destructiveHint")):
        cause = f"'{tool.name}' is read_only here, but its annotations say that it is not read-only"
        diagnostic = sites.get_setting_location(tool, "read_only").create_diagnostic(
            cause, "remove `read_only`, and give it a rule"
        )
        yield Finding("read-only-drift", diagnostic, subject=tool.name)
    if tool.parameters is None or actual.schema is None or tool.location is None:
        return
    source_entry = tool.location.document.data["tools"][tool.name]
    has_schema = isinstance(source_entry, dict) and "schema" in source_entry
    location = tool.location / "schema" / "properties" if has_schema else sites.get_setting_location(tool, "params")
    for name, cause, fix in _find_argument_drift(tool.parameters, _convert_to_parameters(actual.schema)):
        diagnostic = (location / name).create_diagnostic(f"'{tool.name}': {cause}", fix, on_key=True)
        yield Finding("argument-drift", diagnostic, subject=tool.name)


def _find_argument_drift(policy_side: Parameters, tool_side: Parameters) -> Iterator[tuple[str, str, str]]:
    """Yield (argument, cause, fix) for each mismatch between the two parameter declarations."""
    undeclared = [name for name in tool_side.properties if name not in policy_side.properties]
    for name in undeclared if policy_side.is_closed else ():
        verb, consequence = (
            ("requires", "no call can work") if name in tool_side.required else ("takes", "it is denied")
        )
        yield name, f"the tool {verb} '{name}', which the policy lacks, so {consequence}", "declare it"
    for name, declared in policy_side.properties.items():
        if name not in tool_side.properties:
            if tool_side.is_closed:
                yield name, f"the tool takes no argument '{name}'", suggest_name(name, undeclared) or "remove it"
            continue
        if (name in policy_side.required) != (name in tool_side.required):
            in_policy, in_tool = ("required", "optional") if name in policy_side.required else ("optional", "required")
            yield name, f"'{name}' is {in_policy} in the policy and {in_tool} in the tool", f"make it {in_tool}"
        for cause in _find_schema_conflicts(
            name, declared, tool_side.properties[name], (policy_side.schema, tool_side.schema)
        ):
            yield name, cause, "declare it as the tool does"


def _find_schema_conflicts(
    path: str, policy_side: object, tool_side: object, roots: tuple[JsonSchema, JsonSchema], depth: int = 0
) -> Iterator[str]:
    """Yield a message for each type or enum conflict between two schemas of the argument at `path`.

    The policy's schema may be less specific or narrower than the tool's.
    """
    in_policy, in_tool = resolve_schema(policy_side, roots[0]), resolve_schema(tool_side, roots[1])
    types = get_schema_type(in_policy), get_schema_type(in_tool)
    if all(types) and types[0] != types[1] and types != ("integer", "number"):
        yield f"'{path}' has the type {types[0]} in the policy and {types[1]} in the tool"
    elif isinstance(in_policy.get("enum"), list) and isinstance(in_tool.get("enum"), list):
        if rejected_values := [value for value in in_policy["enum"] if value not in in_tool["enum"]]:
            yield f"the tool does not take {format_value(rejected_values)} for '{path}'"
    elif in_policy and in_tool and depth < _MAX_SCHEMA_DEPTH:
        yield from _find_schema_conflicts(f"{path}[]", in_policy.get("items"), in_tool.get("items"), roots, depth + 1)
        for name, inner in get_properties(in_policy).items():
            yield from _find_schema_conflicts(
                f"{path}.{name}", inner, get_properties(in_tool).get(name), roots, depth + 1
            )
