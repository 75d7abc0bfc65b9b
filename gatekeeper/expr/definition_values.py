"""Computes a definition without parameters once for a call, however often its rules and messages name it."""

from typing import Any

from gatekeeper.expr.nodes import LOOP_OPERATORS, Node
from gatekeeper.expr.operations import Args
from gatekeeper.expr.parsed.registry import PARSER_MODULES
from gatekeeper.expr.view import Evaluator, View

# A view records each read of these, or their values can change while it is in use.
_VOLATILE_NAMES = frozenset({"fact", "record", "now", "context", "calls", "repeats", "outside", "result", "text"})


def is_reusable(node: Node) -> bool:
    """Return whether `node` is a definition with a loop, whose value is the same throughout a call."""
    if node.definition is None or not node.is_metered:
        return False
    names = node.referenced_names
    return not names.isdisjoint(LOOP_OPERATORS) and names.isdisjoint((*_VOLATILE_NAMES, *PARSER_MODULES))


def reuse_value(node: Node, evaluate: Evaluator) -> Evaluator:
    """Return `evaluate`, the closure of the reusable `node`, with its value kept in the view."""
    cache_key = ("definition", node.definition)

    def evaluate_once(args: Args, view: View) -> Any:
        """Return the stored value if it is for this call, or else compute and store it."""
        stored = view.variables.get(cache_key)
        # A planner evaluates several calls in one view, and may add arguments to one.
        if stored is None or stored[0] is not args or stored[1] != len(args) or stored[2] != view.tool:
            stored = view.variables[cache_key] = args, len(args), view.tool, evaluate(args, view)
        return stored[3]

    return evaluate_once
