"""Find expressions that are inconsistent with the arguments that a tool declares."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.json_schema.navigation import get_node_schema, get_properties
from gatekeeper.analysis.lint.misspellings import is_typo
from gatekeeper.analysis.lint.partial_evaluation import PartialEvaluator, forbids_argument, get_tested_argument
from gatekeeper.analysis.lint.sites import ExpressionIndex, ExpressionSite
from gatekeeper.analysis.lint.tool_equivalence import ToolEquivalenceClasses
from gatekeeper.analysis.lint.type_checker import TypeChecker
from gatekeeper.errors import suggest_name
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.template import format_value
from gatekeeper.policy.checker import get_accessed_key
from gatekeeper.policy.model import Tool

# A code, a cause and a fix.
_ArgumentProblem = tuple[str, str, str]


def find_argument_errors(sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield findings for unknown, optional or mistyped arguments and impossible values in `sites`."""
    equivalence_classes, get_tested_arguments = ToolEquivalenceClasses(), cache(_collect_tested_arguments)
    for site in sites.all_sites:
        reported: set[object] = set()
        for tool in (group[0] for group in equivalence_classes.partition_tools(site)):
            type_checker = TypeChecker(tool)
            for node in PartialEvaluator(tool.name, tool.parameters).walk_live_nodes(site):
                for code, cause, fix in _check_node(site, node, tool, type_checker, get_tested_arguments):
                    if reported.isdisjoint(keys := (node, cause)):
                        reported.update(keys)
                        yield Finding(code, sites.create_diagnostic(site, node, cause, fix))


def _check_node(
    site: ExpressionSite,
    node: Node,
    tool: Tool,
    type_checker: TypeChecker,
    get_tested_arguments: Callable[[Tool], set[str | None]],
) -> Iterator[_ArgumentProblem]:
    """Yield the argument problems of `node` when it is evaluated for `tool`."""
    if lookup := get_accessed_key(node):
        yield from _check_field_declared(node, *lookup, tool)
    if node.op == "field" and (name := node.argument) and site.setting in ("when", "require", "sum", "by"):
        parameters = tool.parameters
        optional = parameters and "required" in parameters.schema and name not in parameters.required
        if parameters and optional and name in parameters.properties and name not in get_tested_arguments(tool):
            cause = f"'{name}' is optional in '{tool.name}', and a call without it causes an error here"
            yield "optional-argument", cause, f"test has(args.{name}) first, or make it required"
    if problem := type_checker.find_type_error(node) or (
        node is site.node and type_checker.find_setting_type_error(str(site.setting), node)
    ):
        cause = f"`{node.short_text}` is an error for '{tool.name}': {problem}"
        yield "wrong-type", cause, "correct the expression, or the argument's type"
    elif node.op == "compare" and node.value in ("==", "in"):
        yield from _check_enum_values(node, tool)


def _collect_tested_arguments(tool: Tool) -> set[str | None]:
    """Return the arguments whose presence some expression of `tool` tests."""
    return {get_tested_argument(part) for node in tool.iterate_expressions() for part in node.walk_tree()}


def _check_field_declared(node: Node, container: Node, key: str, tool: Tool) -> Iterator[_ArgumentProblem]:
    """Yield a problem if the schema of `tool` rules out `key` in `container`, or has a near match."""
    schema = get_node_schema(container, tool)
    declared_properties = get_properties(schema)
    if key in declared_properties:
        return
    # A rule on several tools may test for an argument that only some of them take.
    is_closed = container.op != "args" and schema.get("additionalProperties") is False
    if container.op == "args" and forbids_argument(tool.parameters, key) and node.op == "field":
        fix = suggest_name(key, declared_properties, 0.8) or f"test has(args.{key}) first, or leave '{tool.name}' out"
        yield "unknown-argument", f"'{tool.name}' has no argument '{key}', so reading it is an error", fix
    elif declared_properties and (
        (is_closed and "patternProperties" not in schema) or any(is_typo(key, name) for name in declared_properties)
    ):
        cause = f"the schema of '{tool.name}' has no '{key}' in `{container.short_text}`"
        yield (
            "unknown-argument",
            cause,
            suggest_name(key, declared_properties) or f"declared: {', '.join(list(declared_properties)[:20])}",
        )


def _check_enum_values(node: Node, tool: Tool) -> Iterator[_ArgumentProblem]:
    """Yield a problem for each constant in the comparison `node` that the argument's `enum` excludes."""
    for subject, other in [node.children] if node.value == "in" else [node.children, node.children[::-1]]:
        allowed: Any = get_node_schema(subject, tool).get("enum")
        # A named list may serve other tools too.
        if isinstance(allowed, list) and other.op == "const" and (node.value == "==" or other.is_literal):
            for value in other.value if node.value == "in" and isinstance(other.value, list) else [other.value]:
                if value is not None and value not in allowed:
                    cause = f"the schema of '{tool.name}' never lets `{subject.short_text}` be {format_value(value)}"
                    hint = suggest_name(str(value), map(str, allowed)) or f"it is one of {format_value(allowed)}"
                    yield "impossible-value", cause, hint
