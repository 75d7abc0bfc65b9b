"""Parse source text to a validated Node. There is one public method for each kind of policy expression."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from gatekeeper.expr import assembly
from gatekeeper.expr.nodes import Node, Op
from gatekeeper.expr.syntax import (
    ExpressionError,
    parse_expression_syntax,
    parse_loop_syntax,
)
from gatekeeper.expr.translator import Translator, Variables, slot_counter

__all__ = ["ExpressionError", "Parser"]


class Parser(Translator):
    """Parses the expressions of one rule or effect. With `outcome`, `result` and `text` are in scope."""

    def parse_value(self, source: str) -> Node:
        """Parse `source` as an expression of any type, or raise ExpressionError."""
        return self._translate_root(
            self._translate_stored_value if self.outcome else self._translate_node,
            parse_expression_syntax(source),
            self.variables,
        )

    def _translate_stored_value(self, syntax: ast.expr, variables: Variables) -> Node:
        """Translate a value that an effect stores, converting parsed values to text so all stores agree."""
        node = self._translate_node(syntax, variables)
        if not node.may_contain_parsed_value:
            return node
        return self._create_call("plain value", assembly.OPERATORS["plain value"], [node], syntax)

    def parse_condition(self, source: str) -> Node:
        """Parse `source` as a boolean expression, or raise ExpressionError."""
        return self._translate_root(self._translate_condition, parse_expression_syntax(source), self.variables)

    def parse_definition(self, name: str) -> Node:
        """Parse the definition `name` in isolation, treating its parameters as free variables."""
        self.declare_parameters(self.names.definitions[name].params)
        self._in_bare_definition = True
        return self._translate_root(self._translate_node, self.names.definitions[name].syntax, self.variables)

    def parse_effect_target(self, source: str, op: Op) -> Node:
        """Parse the fact or record (as `op` says) that an effect changes. Only here may a key be `_`."""
        tree = parse_expression_syntax(source)
        node = self._translate_root(
            self._translate_node, tree, {**self.variables, "_": Node("wildcard", None, (), tree, False)}
        )
        if node.op != op:
            example = "refunded(args.order_id)" if op == "fact" else "order[args.order_id]"
            raise ExpressionError(f"expected a {op}, such as {example}", syntax=tree)
        if any("wildcard" in key.referenced_names and key.op != "wildcard" for key in node.children):
            raise ExpressionError("`_` stands for a whole key", syntax=tree)
        return node

    def declare_parameters(self, names: Iterable[str]) -> dict[str, int]:
        """Replace the variables in scope with the free variables `names`, and return their slots."""
        slots = {name: next(slot_counter) for name in names}
        self.variables = {name: Node("variable", slot, (), ast.Name(name), False) for name, slot in slots.items()}
        return slots

    def parse_loop(self, source: str) -> tuple[Any, Node, list[Node]]:
        """Parse an effect's `for` clause into its slots, collection and filters.

        The loop variables stay in scope for the expressions parsed afterwards.
        """
        clause = parse_loop_syntax(source)
        collection = self._loop_collection = self._translate_root(self._translate_node, clause.iter, self.variables)
        self.variables = dict(self.variables)
        slots = self._bind_loop_target(clause.target, collection, self.variables)
        return (
            slots,
            collection,
            [self._translate_root(self._translate_condition, test, self.variables) for test in clause.ifs],
        )
