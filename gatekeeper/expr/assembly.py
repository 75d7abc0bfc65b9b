"""Create expression nodes, fold constants, and enforce the size and depth limits."""

import ast
from collections.abc import Hashable, Iterable
from datetime import timedelta
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.functions import ExpressionFunction, compile_regex, parse_time
from gatekeeper.expr.nodes import Callee, Node, Op
from gatekeeper.expr.parsed_value_checks import check_parsed_value_usage
from gatekeeper.expr.syntax import MAX_DEPTH, TOO_DEEP_MESSAGE, ExpressionError

MAX_NODES = 20_000
MAX_POLICY_NODES = 500_000
# An expression this large can repeat a costly operation like a loop, so it is metered like one.
MIN_METERED_NODES = 1_000
_NODES_PER_STEP = 8

TOO_LARGE_MESSAGE = f"the expression is larger than the limit of {MAX_NODES:,} parts"

OPERATORS = {
    **{symbol: ExpressionFunction(apply, 2, 2) for symbol, apply in values.ARITHMETIC.items()},
    "negative": ExpressionFunction(values.negate_value, 1, 1),
    "positive": ExpressionFunction(values.require_number, 1, 1),
    "plain value": ExpressionFunction(values.to_plain_value, 1, 1),
    "slice": ExpressionFunction(values.slice_sequence, 4, 4),
    "[]": ExpressionFunction(lambda *elements: list(elements), 0, MAX_NODES),
}


class CompilationBudget:
    """The remaining node count and constant-folding steps, shared by all expressions of one policy."""

    def __init__(self) -> None:
        self.remaining_nodes = MAX_POLICY_NODES
        # Once these are exhausted, the remaining constants are computed at evaluation time.
        self.remaining_folding_steps = 200_000
        # The definitions that were charged here as part of another expression, and so are known to be valid.
        self.inlined_definitions: set[str] = set()
        # The translated bodies of definitions that several expressions may share, each with its node count.
        self.shared_bodies: dict[Hashable, tuple[Node, int]] = {}


def create_node(op: Op, value: Any, children: Iterable[Node], syntax: ast.expr) -> Node:
    """Create a Node, raising ExpressionError if it exceeds a limit or misuses a parsed value."""
    children = tuple(children)
    is_argument_derived = op == "args"
    if op == "field" and children[0].op != "const":
        is_argument_derived = children[0].is_argument_derived
    elif op != "fact" and op != "record":
        for child in children:
            if child.is_argument_derived:
                is_argument_derived = True
                break
    node = Node(op, value, children, syntax, is_argument_derived)
    if node.depth > MAX_DEPTH or node.size > MAX_NODES:
        raise ExpressionError(TOO_DEEP_MESSAGE if node.depth > MAX_DEPTH else TOO_LARGE_MESSAGE, "simplify it", syntax)
    if node.may_contain_parsed_value:
        check_parsed_value_usage(node)
    return node


def create_call_node(callee: Callee, operands: Iterable[Node], syntax: ast.expr, budget: CompilationBudget) -> Node:
    """Create the node that calls `callee` with `operands`, folded to a constant if possible."""
    node = create_node("apply", callee, operands, syntax)
    try:
        if callee.name in ("matches", "findall") and node.children[1].op == "const":
            compile_regex(values.require_string(node.children[1].value))
        constants = [child.value for child in node.children if child.op == "const"]
        if callee.is_external or len(constants) < len(node.children):
            return node
        if callee.name == "time":
            parse_time(constants[0])
        if callee.function.reads_view:
            return node
        if not _charge_folding_budget(budget, constants):
            enable_metering(node)
            return node
        value = callee.function.apply(*constants)
    except values.EVALUATION_ERRORS as error:
        raise ExpressionError(f"`{node.short_text}`: {error}", syntax=syntax) from None
    _charge_folding_budget(budget, [value])
    return Node("const", value, (), syntax, False)


def _charge_folding_budget(budget: CompilationBudget, constants: list[Any]) -> bool:
    """Deduct the cost of `constants` from `budget`, and return whether it was sufficient."""
    for steps in values.iter_step_costs(constants):
        budget.remaining_folding_steps -= steps
        if budget.remaining_folding_steps < 0:
            return False
    return True


def enable_metering(expression: Node) -> None:
    """Make each operation in `expression` charge steps for the size of its operands."""
    pending = [expression]
    for node in pending:  # grows meanwhile
        if not node.is_metered:  # else its descendants are metered too
            node.is_metered = True
            pending += node.children


def meter_loop_body(body: Node, collection: Node) -> None:
    """Charge the cost of `body` once per item of `collection`."""
    enable_metering(body)
    collection.steps_per_item += body.size // _NODES_PER_STEP


def check_comparison(left: Node, right: Node, syntax: ast.expr) -> None:
    """Raise ExpressionError if a time is compared with a string constant, such as a YAML date."""
    for operand, other in ((left, right), (right, left)):
        if other.op == "const" and type(other.value) is str and is_time(operand):
            raise ExpressionError(
                f"`{other.short_text}` is text, not a time", f"write time({other.short_text})", syntax
            )


def is_time(node: Node) -> bool:
    """Return whether `node` evaluates to a time whenever it has a value."""
    if node.op != "apply" or node.value.is_external:
        return node.op == "now"
    if node.value.name == "+":
        return any(map(is_time, node.children))
    if node.value.name == "-":
        return is_time(node.children[0]) and type(node.children[1].value) is timedelta
    return bool(node.value.name == "time")
