"""A checked expression, with names resolved and definitions inlined.

| op | value | children |
|---|---|---|
| const | the value | |
| args | set if its nulls are to be kept | |
| context, tool, now, messages | | |
| variable | its slot: a number, "result" or "text" | |
| field, has | | container, key |
| fact, record | its name | keys |
| known | | a record |
| and, or, not, if | | operands; `if` has test, then, else |
| all, any, each | the slot, or nested tuples of slots | collection, body; `each` joins the bodies' lists |
| compare | the symbol | left, right |
| apply | a Callee | operands |
| wildcard | | |
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from gatekeeper.expr.functions import ExpressionFunction
from gatekeeper.expr.parsed.registry import PARSER_MODULES
from gatekeeper.expr.view import Evaluator

LeafOp = Literal["const", "args", "context", "tool", "now", "messages", "variable", "wildcard"]
LoopOp = Literal["all", "any", "each"]
Op = Literal[LeafOp, LoopOp, "field", "has", "fact", "record", "known", "and", "or", "not", "if", "compare", "apply"]
LOOP_OPERATORS: tuple[LoopOp, ...] = ("all", "any", "each")

# The same comparison with its sides swapped, and its opposite.
MIRRORED_COMPARISONS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
NEGATED_COMPARISONS = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "in": "not in"}

# A subexpression this large keeps its own result, since other expressions may share it.
_MIN_CACHED_SIZE = 128


class Callee(NamedTuple):
    """The function that an `apply` node calls."""

    name: str
    function: ExpressionFunction
    # Whether the host application supplies the function, so its results are external to the session.
    is_external: bool = False


class ArgumentTest(NamedTuple):
    """The most common condition: `predicate` returns `expected` for the argument `name`, if it has one of `types`."""

    name: str
    types: Container[type]
    predicate: Callable[[Any], bool]
    expected: bool


class Node:
    """A node of a validated expression tree. The module docstring lists the values of `op`."""

    # Whether an operation charges steps for the size of its operands, as it does inside a loop.
    is_metered = False
    # The steps that a loop over this collection charges per item.
    steps_per_item = 1
    # For a loop variable, the iterated collection. The variable is an item, or a destructured part of one.
    source_collection: Node | None = None
    is_whole_item = False
    # The argument that this node reads or tests directly, as `args.amount` does.
    argument: str | None = None
    # The name of the definition without parameters that this node stands for.
    definition: str | None = None
    evaluate: Evaluator | None = None
    # Set when a condition that tests one argument is compiled.
    argument_test: ArgumentTest | None = None

    def __init__(
        self, op: Op, value: Any, children: tuple[Node, ...], syntax: ast.expr, is_argument_derived: bool
    ) -> None:
        self.op = op
        self.value = value
        self.children = children
        self.syntax = syntax
        # Whether this is computed from the argument values, rather than from state that they name.
        self.is_argument_derived = is_argument_derived
        size, depth, parsed = 1, 0, op == "apply" and value.name in PARSER_MODULES
        for child in children:
            size += child.size
            if child.depth > depth:
                depth = child.depth
            parsed = parsed or child.may_contain_parsed_value
        self.size: int = size
        self.depth: int = depth + 1
        # Whether the result may contain a parsed value, or a list with an Unknown item.
        self.may_contain_parsed_value: bool = parsed
        if op in ("field", "has") and children[0].op == "args" and children[1].op == "const":
            self.argument = str(children[1].value)

    def copy_with_syntax(self, syntax: ast.expr) -> Node:
        """Return a copy of this node whose source text and position are those of `syntax`."""
        node = Node(self.op, self.value, self.children, syntax, self.is_argument_derived)
        node.is_metered = self.is_metered
        if self.source_collection:
            node.set_source_collection(self.source_collection, self.is_whole_item)
        return node

    def set_source_collection(self, collection: Node, is_whole_item: bool) -> None:
        """Make this variable an item of `collection`, or a destructured part of one."""
        self.source_collection, self.is_whole_item = collection, is_whole_item
        self.may_contain_parsed_value = collection.may_contain_parsed_value

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.syntax)

    @cached_property
    def short_text(self) -> str:
        """The source text, truncated to 200 characters for error messages."""
        return self.text if len(self.text) <= 200 else f"{self.text[:197]}..."

    def walk_tree(self) -> Iterator[Node]:
        """Yield this node and its descendants in preorder."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            if node.children:
                pending += node.children[::-1]

    @cached_property
    def argument_names(self) -> tuple[str, ...]:
        """The names of the tool arguments that this expression reads directly."""
        return tuple({node.argument: None for node in self.walk_tree() if node.argument})

    @cached_property
    def referenced_names(self) -> frozenset[str]:
        """The ops, functions and variables in this expression."""
        names: set[str] = set()
        pending = [self]
        for node in pending:  # grows meanwhile
            if node.size >= _MIN_CACHED_SIZE and node is not self:
                names |= node.referenced_names
                continue
            names.add(node.op)
            if node.op == "apply":
                names.add("outside" if node.value.is_external else node.value.name)
            elif node.op == "variable":
                names.add(str(node.value))
            pending += node.children
        return frozenset(names)

    @cached_property
    def is_literal(self) -> bool:
        """Whether this is a constant whose source text contains no names."""
        return self.op == "const" and not any(isinstance(child, ast.Name) for child in ast.walk(self.syntax))

    @cached_property
    def explanatory_operands(self) -> tuple[Node, ...]:
        """The subexpressions whose values explain the result of this condition."""
        if self.op in ("field", "record", "variable"):
            return (self,)
        children = (
            self.children if self.op in ("compare", "apply") else self.children[:1] if self.op in ("all", "any") else ()
        )
        return tuple(child for child in children if child.op not in ("args", "messages") and not child.is_literal)

    @cached_property
    def has_free_variables(self) -> bool:
        """Whether this expression reads a variable that is bound outside it."""
        bound: set[Any] = set()
        pending = [node.value for node in self.walk_tree() if node.op in LOOP_OPERATORS]
        while pending:
            slots = pending.pop()
            if type(slots) is tuple:
                pending += slots
            else:
                bound.add(slots)
        return any(node.op == "variable" and node.value not in bound for node in self.walk_tree())

    def get_field_path(self, root: str) -> tuple[str | int, ...] | None:
        """Return the constant keys accessed on the variable `root`: ("a", 0) for `result.a[0]`.

        Return None if this expression is not such a path.
        """
        if self.op == "variable" and self.value == root:
            return ()
        if self.op == "field" and self.children[1].op == "const":
            parent_path = self.children[0].get_field_path(root)
            return None if parent_path is None else (*parent_path, self.children[1].value)
        return None
