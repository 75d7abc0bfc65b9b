"""Parses a policy's expressions against its declarations, and collects every diagnostic."""

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from gatekeeper.errors import Diagnostic, PolicyError, suggest_name
from gatekeeper.expr.assembly import MAX_POLICY_NODES, CompilationBudget
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.parser import Parser
from gatekeeper.expr.scope import SymbolTable
from gatekeeper.expr.syntax import ExpressionError, has_comment
from gatekeeper.expr.template import Template
from gatekeeper.policy.document import Document, sort_diagnostics
from gatekeeper.policy.model import Declaration, SourceLocation
from gatekeeper.policy.parameters import Parameters
from gatekeeper.policy.schema import PolicyFile
from gatekeeper.policy.yaml_reader import MAX_DIAGNOSTICS

T = TypeVar("T")
# The names of the declared arguments, or None where they are not all declared.
ArgumentNames = frozenset[str] | None


class LoadedFile(NamedTuple):
    """One policy file: its document, and its validated content."""

    document: Document
    spec: PolicyFile


class PolicyChecker:
    """Holds the names and diagnostics that all parts of a policy under construction share."""

    def __init__(self, policy_files: list[LoadedFile], diagnostics: list[Diagnostic]) -> None:
        self.policy_files = policy_files
        self.names = SymbolTable()
        self.declarations: dict[str, Declaration] = {}
        self.invalid_definitions: set[str] = set()
        self.unchecked_definitions: dict[str, SourceLocation] = {}
        self._diagnostics = diagnostics
        self._tool_names = {name for policy_file in policy_files for name in policy_file.spec.tools}
        self._budget = CompilationBudget()
        self._references: dict[Node, dict[Node, None]] = {}
        guards = (spec for section in ("rules", "limits") for _, spec, _ in self.iterate_entries(section))
        self.selected_labels: set[str] = {label for spec in guards for label in spec.labels or ()}

    def raise_if_errors(self) -> None:
        """Raise PolicyError with the collected diagnostics, if there are any."""
        if self._diagnostics:
            raise PolicyError(sort_diagnostics(self._diagnostics))

    def add_error(self, location: SourceLocation, message: str, suggestion: str = "", **position: Any) -> None:
        """Add a diagnostic at `location`, and raise PolicyError once there are too many."""
        diagnostic = location.create_diagnostic(message, suggestion, **position)
        if diagnostic not in self._diagnostics:
            self._diagnostics.append(diagnostic)
        if len(self._diagnostics) >= MAX_DIAGNOSTICS:
            self.raise_if_errors()

    def add_expression_error(
        self, location: SourceLocation, error: ExpressionError, *, has_position: bool = True
    ) -> None:
        """Add diagnostics for `error`, except for those in a definition that is already reported."""
        if any(reported_error.definition for reported_error in (error, *error.additional_errors)):
            self._check_all_definitions()
        if self._budget.remaining_nodes < 0:
            message = f"with definitions written out, the expressions pass the limit of {MAX_POLICY_NODES:,} parts"
            self.add_error(location, message, "use fewer or smaller definitions")
            self.raise_if_errors()
        for reported_error in (error, *error.additional_errors):
            if reported_error.definition not in self.invalid_definitions:
                self.add_error(
                    location,
                    reported_error.message,
                    reported_error.suggestion,
                    inner_position=(reported_error.line, reported_error.column) if has_position else None,
                )

    def check_unused_definitions(self) -> None:
        """Parse each definition that no expression has inlined, and report its errors."""
        # A later definition tends to inline earlier ones, which then need no check of their own.
        for name, location in reversed(self.unchecked_definitions.items()):
            if name not in self._budget.inlined_definitions:
                try:
                    self.create_parser(outcome=True).parse_definition(name)
                except ExpressionError as error:
                    self._check_all_definitions()
                    if not self._diagnostics:  # it fails only for the budget that the other expressions have used
                        self.add_expression_error(location, error)
                    return

    def _check_all_definitions(self) -> None:
        """Parse each definition once, so that its errors are reported at the definition and not at each use."""
        locations, self.unchecked_definitions = self.unchecked_definitions, {}
        if not locations:
            return
        indirect_errors = []
        used_budget, self._budget = self._budget, CompilationBudget()
        for name, location in locations.items():
            try:
                self.create_parser(outcome=True).parse_definition(name)
            except ExpressionError as error:
                if error.definition in (None, name):
                    self.add_expression_error(location, error)
                    self.invalid_definitions.add(name)
                else:
                    indirect_errors.append((location, error))
        for location, indirect_error in indirect_errors:
            self.add_expression_error(location, indirect_error)
        self._budget = used_budget

    def iterate_entries(self, section: str) -> Iterator[tuple[str, Any, SourceLocation]]:
        """Yield (key, value, location) for each entry of `section` in every file."""
        for document, spec in self.policy_files:
            for key, value in getattr(spec, section).items():
                yield key, value, SourceLocation(document, (section, key))

    def iterate_unique_entries(self, section: str) -> Iterator[tuple[str, Any, SourceLocation]]:
        """Yield the entries of `section`, reporting and skipping each key that an earlier file defines."""
        first_locations: dict[str, SourceLocation] = {}
        for key, value, location in self.iterate_entries(section):
            if first_locations.setdefault(key, location) is location:
                yield key, value, location
            else:
                self.add_error(
                    location, f"'{key}' is already in {first_locations[key].document.file}", "rename one", on_key=True
                )

    def create_parser(self, *, outcome: bool = False) -> Parser:
        """Return an expression parser. With `outcome`, expressions may read `result` and `text`."""
        return Parser(self.names, outcome=outcome, budget=self._budget)

    def restore_line_breaks(self, location: SourceLocation, source: str) -> str:
        """Return `source` with the line breaks that YAML folded, so that a comment does not swallow later lines."""
        if source not in location.document.unfolded or not has_comment(source):
            return source
        lines = location.document.unfolded[source]
        if lines is None:
            self.add_error(
                location, "YAML joins these lines, so the comment would hide the rest", "write them under `|`"
            )
        return lines or source

    def parse_source(
        self, location: SourceLocation, parse: Callable[..., T], source: str | None, *extra_args: Any
    ) -> T | None:
        """Return the result of `parse` on `source`, or report the error and return None."""
        try:
            return None if source is None else parse(self.restore_line_breaks(location, source), *extra_args)
        except ExpressionError as error:
            self.add_expression_error(location, error)
            return None

    def parse_expression(
        self,
        location: SourceLocation,
        parse: Callable[..., Node],
        source: str | None,
        declared_args: ArgumentNames,
        *extra_args: Any,
    ) -> Node | None:
        """Parse `source` and check its references against `declared_args`. Return None after reporting an error."""
        node = self.parse_source(location, parse, source, *extra_args)
        if node is not None:
            self.check_references(node, declared_args, location)
        return node

    def parse_message(
        self, location: SourceLocation, source: str | None, declared_args: ArgumentNames
    ) -> Template | None:
        """Parse the message template `source` and check its references. Return None after reporting an error."""
        try:
            template = None if source is None else Template(source, self.create_parser())
        except ExpressionError as error:
            self.add_expression_error(location, error, has_position=False)
            return None
        for piece in template.segments if template else ():
            if isinstance(piece, Node):
                self.check_references(piece, declared_args, location, has_position=False)
        return template

    def check_references(
        self, expression: Node, declared_args: ArgumentNames, location: SourceLocation, *, has_position: bool = True
    ) -> None:
        """Report the arguments, keys of constants and tools that `expression` names but that do not exist."""
        reported = set()
        for node in self._find_references(expression):
            if (access := get_accessed_key(node)) is None:
                self.check_tool_name(str(node.children[0].value), location)
                continue
            container, key = access
            if container.op == "args" and declared_args is not None and key not in declared_args:
                message, known_names = f"unknown argument '{key}'", declared_args
            elif node.op == "field" and type(container.value) is dict and key not in container.value:
                message, known_names = f"`{container.short_text}` has no key '{key}'", frozenset(container.value)
            else:
                continue
            if message in reported:
                continue
            reported.add(message)
            hint = suggest_name(key, known_names) or f"declared: {', '.join(sorted(known_names)[:20]) or 'none'}"
            syntax = node.syntax if has_position and not self._is_in_definition(node) else None
            self.add_expression_error(location, ExpressionError(message, hint, syntax), has_position=syntax is not None)

    def _find_references(self, node: Node) -> dict[Node, None]:
        """Return the nodes in `node` that name an argument, a key of a constant or a tool, in preorder."""
        # Expressions share the nodes of large definitions.
        if (references := self._references.get(node)) is None:
            access = get_accessed_key(node)
            is_call_count = node.op == "apply" and node.value.name == "calls" and node.children[0].op == "const"
            is_reference = access[0].op in ("args", "const") if access else is_call_count
            references = self._references[node] = {node: None} if is_reference else {}
            for child in node.children:
                if child.children:
                    references |= self._find_references(child)
        return references

    def _is_in_definition(self, node: Node) -> bool:
        """Return whether `node` was inlined from a `define` entry."""
        inlined_names = self._budget.inlined_definitions
        return any(node.syntax in ast.walk(self.names.definitions[name].syntax) for name in inlined_names)

    def check_tool_name(self, name: str, location: SourceLocation) -> None:
        """Report the unlisted tool `name`, unless unlisted tools may run and it does not look like a typo."""
        if name in self._tool_names:
            return
        if "," in name:
            self.add_error(location, f"unknown tool '{name}'", f"write a list: [{name}]")
        # Where unlisted tools may run, a rule may name one, unless the name looks like a typo.
        elif self.policy_files[-1].spec.unlisted_tools == "deny" or suggest_name(
            name, self._tool_names, min_similarity=0.8
        ):
            self.add_error(
                location, f"unknown tool '{name}'", suggest_name(name, self._tool_names) or "list it under `tools`"
            )


def get_accessed_key(node: Node) -> tuple[Node, str] | None:
    """Return the container and constant key of `a.b`, `has(a.b)`, `a.get('b')` or `'b' in a`, or None."""
    if node.op in ("field", "has") or (node.op == "apply" and node.value.name == "get" and not node.value.is_external):
        container, key = node.children[:2]
    elif node.op == "compare" and node.value == "in":
        key, container = node.children
    else:
        return None
    return (container, str(key.value)) if key.op == "const" else None


def collect_argument_names(declared: Iterable[Parameters | None]) -> ArgumentNames:
    """Return the union of the argument names in `declared`, or None if any tool accepts undeclared ones."""
    names: set[str] = set()
    for parameters in declared:
        if parameters is None or not parameters.is_closed:
            return None
        names.update(parameters.properties)
    return frozenset(names)
