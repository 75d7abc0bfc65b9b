"""The names that an expression may use."""

import ast
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gatekeeper.errors import suggest_name
from gatekeeper.expr.functions import FUNCTIONS, OVERRIDABLE_FUNCTIONS, ExpressionFunction
from gatekeeper.expr.syntax import parse_expression_syntax

LITERALS = {"true": True, "false": False, "null": None}
GLOBALS = ("args", "tool", "context", "messages", "now")
RESERVED_NAMES = frozenset({*LITERALS, *GLOBALS, "result", "text", "has", "known", "all", "any", "_", *FUNCTIONS})


@dataclass
class Definition:
    """A named expression with parameters, inlined wherever it is used."""

    params: tuple[str, ...]
    source: str

    @cached_property
    def syntax(self) -> ast.expr:
        """The AST of `source`, parsed on first use."""
        return parse_expression_syntax(self.source)


@dataclass
class SymbolTable:
    """The names that a policy declares. `facts` and `records` map each name to its key count."""

    constants: Mapping[str, Any] = field(default_factory=dict)
    facts: Mapping[str, int] = field(default_factory=dict)
    records: Mapping[str, int] = field(default_factory=dict)
    definitions: Mapping[str, Definition] = field(default_factory=dict)
    functions: Mapping[str, ExpressionFunction] = field(default_factory=dict)

    def is_declared(self, name: str) -> bool:
        """Return whether `name` is a constant, fact, record, definition or application function."""
        return any(name in section for section in vars(self).values())

    def get_function(self, name: str) -> ExpressionFunction | None:
        """Return the built-in or application function `name`, or None if there is none."""
        function = FUNCTIONS.get(name) or self.functions.get(name)
        if function is None and name in OVERRIDABLE_FUNCTIONS and not self.is_declared(name):
            return OVERRIDABLE_FUNCTIONS[name]
        return function

    def suggest_name(self, name: str, variables: Iterable[str]) -> str:
        """Return a hint for the unknown `name`: a similar name in scope, or how to declare or quote it."""
        candidates = itertools.chain(RESERVED_NAMES, OVERRIDABLE_FUNCTIONS, variables, *vars(self).values())
        return suggest_name(name, candidates) or f"declare it, or to mean text write \"'{name}'\""
