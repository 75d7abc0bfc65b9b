"""Partially evaluate an expression for one tool.

The tool's name is substituted for `tool`, and arguments that its schema forbids are treated as absent.
"""

from collections.abc import Iterator
from typing import Any

from gatekeeper.analysis.lint.sites import ExpressionSite
from gatekeeper.expr import values
from gatekeeper.expr.functions import compile_regex
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.checker import get_accessed_key
from gatekeeper.policy.parameters import Parameters

UNDETERMINED: Any = object()

ArgumentPath = tuple[str | int, ...]


def get_argument_path(node: Node) -> ArgumentPath | None:
    """Return ("to", "city") for `args.to.city`, or None if `node` is not a constant path into `args`."""
    if node.op == "args":
        return ()
    if (
        node.op == "field"
        and node.children[1].op == "const"
        and (parent_path := get_argument_path(node.children[0])) is not None
    ):
        return (*parent_path, node.children[1].value)
    return None


def get_tested_argument(node: Node) -> str | None:
    """Return `a` if `node` is `has(args.a)`, `args.get('a')` or `'a' in args`, or else None."""
    lookup = None if node.op == "field" else get_accessed_key(node)
    if lookup is None:
        return None
    container = lookup[0]
    if container.op == "apply" and container.value.name == "keys":
        container = container.children[0]
    return lookup[1] if container.op == "args" else None


def forbids_argument(parameters: Parameters | None, argument: str) -> bool:
    """Return whether `parameters` rejects extra arguments and does not declare `argument`."""
    return parameters is not None and parameters.is_closed and argument not in parameters.properties


class PartialEvaluator:
    """Evaluates expressions for all calls of the tool `name`, or those with an empty list at `empty_path`."""

    def __init__(self, name: str, parameters: Parameters | None, empty_path: ArgumentPath | None = None) -> None:
        self._name, self._parameters, self._empty_path = name, parameters, empty_path
        self._cache: dict[Node, Any] = {}

    def evaluate_node(self, node: Node) -> Any:
        """Return the value of `node` if it is the same for every call, or else UNDETERMINED."""
        if node.op == "const":
            return node.value
        if node not in self._cache:
            try:
                self._cache[node] = self._compute_value(node)
            except values.EVALUATION_ERRORS:
                self._cache[node] = UNDETERMINED
        return self._cache[node]

    def _compute_value(self, node: Node) -> Any:
        """Return the constant value of `node` for this tool, or UNDETERMINED. This is `evaluate_node` uncached."""
        op, parts = node.op, node.children
        if op == "tool":
            return self._name
        if op == "field" and self._empty_path and get_argument_path(node) == self._empty_path:
            return []
        if (argument := get_tested_argument(node)) and forbids_argument(self._parameters, argument):
            if op != "apply":
                return False
            return self.evaluate_node(parts[2]) if len(parts) > 2 else None  # the default of `get`
        if op in ("any", "each") and self.evaluate_node(parts[0]) == []:
            return False if op == "any" else []
        if op == "if":
            test = self.evaluate_node(parts[0])
            return self.evaluate_node(parts[1 if test else 2]) if type(test) is bool else UNDETERMINED
        if op not in ("and", "or", "not", "compare", "apply", "field"):
            return UNDETERMINED
        operands = [self.evaluate_node(part) for part in parts]
        if op in ("and", "or") and any(operand is (op == "or") for operand in operands):
            return op == "or"
        if any(operand is UNDETERMINED for operand in operands):
            return UNDETERMINED
        if op == "compare":
            return values.COMPARISONS[node.value](*operands)
        if op == "field":
            return values.get_item(operands[0], operands[1], UNDETERMINED)
        if op != "apply":
            return not values.require_boolean(operands[0]) if op == "not" else op == "and"
        if node.value.name == "matches":
            return bool(compile_regex(operands[1]).search(values.require_string(operands[0])))
        return (
            UNDETERMINED
            if node.value.is_external or node.value.function.reads_view
            else node.value.function.apply(*operands)
        )

    def get_live_children(self, node: Node) -> tuple[Node, ...]:
        """Return the children of `node` that can affect its value."""
        if node.op in ("and", "or") and (result := self.evaluate_node(node)) is (node.op == "or"):
            return tuple(part for part in node.children if self.evaluate_node(part) is result)
        if node.op == "if" and type(test := self.evaluate_node(node.children[0])) is bool:
            return node.children[0], node.children[1 if test else 2]
        return node.children

    def walk_live_nodes(self, site: ExpressionSite) -> Iterator[Node]:
        """Yield the nodes of the expression at `site` that can affect its value."""
        pending = [] if site.premise and self.evaluate_node(site.premise) is False else [site.node]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(self.get_live_children(node)))
