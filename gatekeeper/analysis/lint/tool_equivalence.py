"""Group tools that an expression cannot distinguish, so that a rule is checked once per group."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from gatekeeper.analysis.lint.sites import ExpressionSite
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.checker import get_accessed_key
from gatekeeper.policy.model import Limit, Rule, Tool


def find_tool_comparisons(node: Node) -> Iterator[tuple[Node, list[str]]]:
    """Yield each comparison of `tool` with a constant in `node`, and the tool names in that constant."""
    if "tool" not in node.referenced_names:
        return
    for part in node.walk_tree():
        if part.op == "compare" and part.value in ("==", "in") and {p.op for p in part.children} == {"tool", "const"}:
            value = next(side.value for side in part.children if side.op == "const")
            yield part, [name for name in (value if isinstance(value, list | dict) else [value]) if type(name) is str]


def get_compared_tool_names(nodes: Iterable[Node]) -> frozenset[str] | None:
    """Return the tool names that `nodes` compare `tool` with.

    Return None if they use `tool` in any other way, such as `tool.startswith`.
    """
    names: set[str] = set()
    for node in nodes:
        tests = list(find_tool_comparisons(node))
        if "tool" in node.referenced_names and len(tests) < sum(part.op == "tool" for part in node.walk_tree()):
            return None
        names.update(name for _, compared in tests for name in compared)
    return frozenset(names)


class ToolEquivalenceClasses:
    """Partitions tools by how they declare the arguments that an expression reads."""

    def __init__(self) -> None:
        self._groups: dict[object, list[dict[str, Tool]]] = {}
        self._get_argument_signature = cache(_compute_argument_signature)

    def partition_tools(self, site: ExpressionSite) -> Iterator[Sequence[Tool]]:
        """Yield the groups of `site.tools` that the expression at `site` treats identically."""
        nodes = list(filter(None, (site.node, site.premise)))
        if (
            not isinstance(site.owner, Rule | Limit)
            or len(site.tools) < 2
            or (named := get_compared_tool_names(nodes)) is None
        ):
            yield from ([tool] for tool in site.tools)
            return
        lookups = filter(None, (get_accessed_key(part) for node in nodes for part in node.walk_tree()))
        arguments = tuple({key: None for container, key in lookups if container.op == "args"})
        if (cache_key := (tuple(site.owner.tools), arguments)) not in self._groups:
            by_signature: dict[object, dict[str, Tool]] = {}
            for tool in site.tools:
                by_signature.setdefault(tuple([self._get_argument_signature(tool, name) for name in arguments]), {})[
                    tool.name
                ] = tool
            self._groups[cache_key] = list(by_signature.values())
        for group in self._groups[cache_key]:
            rest = group.copy()
            yield from ([rest.pop(name)] for name in sorted(named) if name in rest)
            if rest:
                yield list(rest.values())


def _compute_argument_signature(tool: Tool, name: str) -> str:
    """Return a string that is equal for tools that declare the argument `name` identically."""
    parameters = tool.parameters
    if parameters is None:
        return ""
    schema = repr(parameters.properties.get(name))
    depends_on_root_schema = "$ref" in schema or not (parameters.is_closed or name in parameters.properties)
    return f"{schema} {name in parameters.required} {parameters.schema if depends_on_root_schema else ''}"
