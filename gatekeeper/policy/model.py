"""A compiled policy: validated, and indexed by tool and by effect."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

from gatekeeper.errors import Diagnostic, suggest_name
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.scope import SymbolTable
from gatekeeper.expr.template import Template
from gatekeeper.expr.view import Evaluator
from gatekeeper.matchers.programs.catalog import ProgramCatalog, get_shipped_catalog
from gatekeeper.matchers.redaction import Redactor
from gatekeeper.policy.approval import ApprovalSettings
from gatekeeper.policy.document import Document
from gatekeeper.policy.labels import RESULT_LABELS
from gatekeeper.policy.parameters import Parameters
from gatekeeper.policy.schema import RedactSpec, Weights
from gatekeeper.policy.yaml_reader import YamlPath

MAX_CACHED_UNLISTED_TOOLS = 1024
# Stands in place of a tool's name in a decision on whether the agent may stop.
COMPLETION = "(completion)"


@dataclass(frozen=True, slots=True)
class SourceLocation:
    """The position of a value in a YAML document. `location / key` descends into it."""

    document: Document
    path: YamlPath

    def __truediv__(self, step: str | int) -> SourceLocation:
        return SourceLocation(self.document, (*self.path, step))

    def create_diagnostic(self, message: str, suggestion: str = "", **position_options: Any) -> Diagnostic:
        return self.document.create_diagnostic(self.path, message, suggestion, **position_options)


@dataclass(eq=False, slots=True)
class Declaration:
    """A declared fact or record."""

    name: str
    keys: tuple[str, ...]
    is_record: bool
    about: str
    shared: bool
    max_age: float | None
    location: SourceLocation
    # For a volatile record, the minimum seconds between the reads that a remedy proposes.
    poll_interval: float | None = None
    table: str = field(init=False)

    def __post_init__(self) -> None:
        """Derive `table`, the name of the store table, from the kind, name and key count."""
        self.table = f"{'record' if self.is_record else 'fact'}:{self.name}/{len(self.keys)}"


@dataclass(eq=False)
class Effect:
    """A change that a tool's call makes to a fact or record."""

    target: Declaration
    # True for `set` and `learn`.
    adds: bool
    node: Node
    loop: tuple[Any, Node] | None
    condition: Node | None
    value: Node | None
    even_on_error: bool
    example: dict[str, Any]
    location: SourceLocation

    def iterate_expressions(self) -> Iterator[Node]:
        """Return an iterator over the effect's target, loop collection, condition and value."""
        return filter(None, (self.node, self.loop and self.loop[1], self.condition, self.value))

    @cached_property
    def depends_on_result(self) -> bool:
        """Whether the result decides if this happens, or to which keys."""
        deciding = (node for node in self.iterate_expressions() if node is not self.value)
        return any(not node.referenced_names.isdisjoint(("result", "text")) for node in deciding)

    @cached_property
    def implied_arguments(self) -> dict[str, Any]:
        """The argument values that the effect's `if` requires, as `args.mode == 'full'` does."""
        tests = (
            ()
            if self.condition is None
            else self.condition.children
            if self.condition.op == "and"
            else [self.condition]
        )
        return {name: options[0] for name, options in _find_constant_comparisons(tests) if options}

    @property
    def signature(self) -> str:
        """A string that identifies the effect's direction and target across policy reloads."""
        return f"{'+' if self.adds else '-'}{'shared:' * self.target.shared}{self.target.table}"


@dataclass(eq=False)
class Guard:
    """Something that can block a call: a rule, a limit, or a check built into the gate."""

    name: str
    tools: list[str]
    asks: bool
    shadow: bool
    message: Template | None
    # None for the gate's own checks.
    location: SourceLocation | None
    approval: ApprovalSettings | None = field(default=None, kw_only=True)

    def iterate_expressions(self) -> Iterator[Node]:
        """Return an iterator over the expressions that decide this guard; a built-in check has none."""
        return iter(())


@dataclass(eq=False)
class Rule(Guard):
    """A condition that must hold for a call to run."""

    # `not when or require`
    condition: Node
    penalty: float | None
    when: Node | None = None
    require: Node | None = None

    def iterate_expressions(self) -> Iterator[Node]:
        """Yield only `condition`, which combines `when` and `require`."""
        yield self.condition

    @cached_property
    def reads_state(self) -> bool:
        """Whether the condition reads a fact or a record."""
        return not self.condition.referenced_names.isdisjoint(("fact", "record"))


@dataclass(eq=False)
class Limit(Guard):
    """A maximum for a count or sum of calls."""

    when: Node | None
    # None counts calls.
    amount: Node | None
    maximum: Node
    window: float | None
    by: Node | None
    shared: bool
    # What the host charges with `session.charge`, in place of calls.
    meter: str | None

    @cached_property
    def table(self) -> str:
        """The name of the store table that holds this limit's usage."""
        return f"limit:{self.name}"

    def iterate_expressions(self) -> Iterator[Node]:
        return filter(None, (self.when, self.amount, self.maximum, self.by))


G = TypeVar("G", bound=Guard | RedactSpec)


@dataclass(eq=False)
class Tool:
    """A tool's parameters and effects, with the rules, limits and redactions that apply to it."""

    name: str
    location: SourceLocation | None
    about: str
    parameters: Parameters | None
    read_only: bool
    auto: bool
    suggest: bool
    parse: str
    failed_if: Node | None
    cost: Node | None
    risk: Node | None
    effects: tuple[Effect, ...]
    # By label, the result fields or arguments that it lists. With none, it covers the whole tool.
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Whether the policy gives `untrusted` or `private`, even as false. If not, results inherit distrust from arguments.
    declares_result_labels: bool = False
    rules: list[Rule] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    redactions: list[RedactSpec] = field(default_factory=list)

    @property
    def is_listed(self) -> bool:
        """Whether the policy lists this tool under `tools`."""
        return self.location is not None

    def iterate_expressions(self) -> Iterator[Node]:
        """Yield the expressions of the tool's rules, settings, limits and effects."""
        yield from (rule.condition for rule in self.rules)
        yield from filter(None, (self.failed_if, self.cost, self.risk))
        yield from (node for limit in self.limits for node in limit.iterate_expressions())
        yield from (node for effect in self.effects for node in effect.iterate_expressions())

    @cached_property
    def result_labels(self) -> dict[str, tuple[str, ...]]:
        """The labels of the tool's results. An unlisted tool's results are always `untrusted`."""
        labels = {label: self.labels[label] for label in RESULT_LABELS if label in self.labels}
        return labels if self.is_listed else {**labels, "untrusted": ()}

    @cached_property
    def label_signature(self) -> str:
        """The result labels as text. A stored result whose signature differs was labelled by another policy."""
        return repr(self.result_labels)

    @cached_property
    def argument_names(self) -> tuple[str, ...]:
        """The arguments that the tool declares, or else those that the policy reads."""
        if self.parameters:
            return tuple(self.parameters.properties)
        return tuple({name: None for node in self.iterate_expressions() for name in node.argument_names})

    @cached_property
    def required_arguments(self) -> tuple[str, ...]:
        """The arguments that every call must have."""
        if self.parameters:
            return self.parameters.required
        tested = {part.argument for node in self.iterate_expressions() for part in node.walk_tree() if part.op == "has"}
        return tuple(name for name in self.argument_names if name not in tested)

    @cached_property
    def compared_constants(self) -> dict[str, list[str]]:
        """By argument, the strings that the tool's rules and effects compare it with."""
        constants: dict[str, list[str]] = {}
        for name, options in _find_constant_comparisons(
            part for node in self.iterate_expressions() for part in node.walk_tree()
        ):
            constants.setdefault(name, []).extend(option for option in options if type(option) is str)
        return constants

    @cached_property
    def effect_signatures(self) -> str:
        """The signatures of the tool's effects. A reload compares them with those of the tool's last run."""
        return " ".join(sorted({effect.signature for effect in self.effects}))

    @cached_property
    def redactor(self) -> Redactor | None:
        """The redactor for this tool's results, or None if no `redact` entry applies."""
        return _build_redactor(self.redactions)

    @cached_property
    def may_ask(self) -> bool:
        """Whether a call may need an approval: the tool is unlisted, or one of its guards asks."""
        return not self.is_listed or any(guard.asks for guard in (*self.rules, *self.limits))

    @cached_property
    def enforced_guards(self) -> tuple[Rule | Limit, ...]:
        """The rules and limits that can block, outside shadow mode."""
        guards: list[Rule | Limit] = [*(rule for rule in self.rules if rule.penalty is None), *self.limits]
        return tuple(guard for guard in guards if not guard.shadow)

    @cached_property
    def depends_on_result(self) -> bool:
        """Whether the result decides if any of the tool's effects happens, or to which keys."""
        return any(effect.depends_on_result for effect in self.effects)

    @cached_property
    def compiled_rules(self) -> tuple[tuple[Rule, Evaluator], ...]:
        """The rules that can block, compiled when the tool is first called."""
        return tuple((rule, compile_condition(rule.condition)) for rule in self.rules if rule.penalty is None)


@dataclass(eq=False)
class NeverProperty:
    """A condition that no sequence of calls may make true. Its parameters are the variables in `slots`."""

    name: str
    slots: dict[str, int]
    condition: Node
    location: SourceLocation


@dataclass(eq=False)
class Policy:
    """A validated policy, with all of its files merged."""

    name: str
    digest: str
    # The text of each file, the main one first.
    sources: Mapping[str, str]
    unlisted_tools: str
    timezone: tzinfo
    locale: str | None
    # By label, the context key whose value telemetry may hold.
    dimensions: Mapping[str, str]
    names: SymbolTable
    declarations: Mapping[str, Declaration]
    tools: Mapping[str, Tool]
    unlisted: Tool
    rules: Mapping[str, Rule]
    # Holds the rules that must pass before the agent stops.
    completion: Tool
    limits: Mapping[str, Limit]
    weights: Weights
    redactions: list[RedactSpec]
    never: Mapping[str, NeverProperty]
    # Each file as it was read, the main one first.
    documents: tuple[Document, ...]
    # The entries under `programs`, each with the names that it describes.
    programs: list[tuple[str, dict[str, Any]]]
    # The policy, store and trace files of the gates that use this policy.
    gate_files: list[str] = field(default_factory=list)
    # By tool name, the plans that `state.call_plan.get_call_plan` has built.
    call_plans: dict[str, Any] = field(default_factory=dict, init=False)
    _unlisted_by_name: dict[str, Tool] = field(default_factory=dict, init=False)

    def get_tool(self, name: str) -> Tool:
        """Return the listed tool `name`, or one built from the defaults and the rules that match the name."""
        tool = self.tools.get(name) or self._unlisted_by_name.get(name)
        if tool is None:
            rules, limits = _filter_by_tool(name, self.rules.values()), _filter_by_tool(name, self.limits.values())
            tool = replace(
                self.unlisted, name=name, rules=rules, limits=limits, redactions=_filter_by_tool(name, self.redactions)
            )
            if len(self._unlisted_by_name) < MAX_CACHED_UNLISTED_TOOLS:
                self._unlisted_by_name[name] = tool
        return tool

    @cached_property
    def suggest_tool(self) -> Callable[[str], str]:
        """A cached function that suggests a listed tool for an unlisted name. The search is slow, and names recur."""
        return lru_cache(MAX_CACHED_UNLISTED_TOOLS)(partial(suggest_name, choices=self.tools))

    @property
    def guards(self) -> list[Rule | Limit]:
        """All rules, then all limits."""
        return [*self.rules.values(), *self.limits.values()]

    @cached_property
    def producers(self) -> Mapping[tuple[str, bool], list[tuple[Tool, Effect]]]:
        """By name and direction, the effects that change a fact or record."""
        index: dict[tuple[str, bool], list[tuple[Tool, Effect]]] = {}
        for tool in self.tools.values():
            for effect in tool.effects:
                index.setdefault((effect.target.name, effect.adds), []).append((tool, effect))
        return index

    @cached_property
    def redactor(self) -> Redactor | None:
        """The redactor for traces, which combines every `redact` entry, or None if there is none."""
        return _build_redactor(self.redactions)

    @cached_property
    def program_catalog(self) -> ProgramCatalog:
        """The program specifications for `shell()`: the shipped ones and the policy's `programs`."""
        return ProgramCatalog(self.programs) if self.programs else get_shipped_catalog()

    @cached_property
    def tool_indices(self) -> Mapping[str, int]:
        """The index of each listed tool, in the policy's order."""
        return {name: index for index, name in enumerate(self.tools)}

    @cached_property
    def ranks_beyond_cost(self) -> bool:
        """Whether risk, penalties or unequal weights can make F differ from the cost of a plan."""
        has_risk = any(tool.risk for tool in self.tools.values()) or any(rule.penalty for rule in self.rules.values())
        return has_risk or self.weights.cost != self.weights.distance

    @cached_property
    def has_shared_state(self) -> bool:
        """Whether any fact, record or limit is shared between sessions."""
        return any(d.shared for d in self.declarations.values()) or any(x.shared for x in self.limits.values())

    @cached_property
    def reads_results(self) -> bool:
        """Whether any expression calls `seen`, so that results must be stored."""
        return self._uses_function("seen")

    @cached_property
    def tracks_origins(self) -> bool:
        """Whether any expression calls `origin` or `exposed_to`, so that calls and results must be indexed."""
        return self._uses_function("origin") or self._uses_function("exposed_to")

    @cached_property
    def reads_assistant_messages(self) -> bool:
        """Whether any expression uses `disclosed` or `assistant_messages`, which need the model's text."""
        return self._uses_function("disclosed") or self._uses_function("assistant_messages")

    @cached_property
    def has_slow_functions(self) -> bool:
        """Whether a decision on small arguments may search long results or run git."""
        return self.reads_results or self.tracks_origins or self._uses_function("shell")

    def _uses_function(self, name: str) -> bool:
        """Return whether any expression of the policy calls the built-in `name`."""
        return any(name in text for text in self.sources.values()) and any(
            name in node.referenced_names for node in self.iterate_expressions()
        )

    def iterate_expressions(self) -> Iterator[Node]:
        """Yield every expression in the policy's guards, messages, approvals and tools."""
        for guard in (*self.guards, *self.completion.rules):
            yield from (piece for piece in (guard.message.segments if guard.message else ()) if type(piece) is Node)
            yield from guard.iterate_expressions()
            yield from guard.approval.iterate_expressions() if guard.approval else ()
        for tool in (*self.tools.values(), self.unlisted):
            yield from tool.iterate_expressions()


def _find_constant_comparisons(tests: Iterable[Node]) -> Iterator[tuple[str, list[Any]]]:
    """Yield (argument, constants) for each test of the form `args.name == constant` or `args.name in constant`."""
    for test in tests:
        if test.op == "compare" and test.children[0].op == "field" and test.children[1].op == "const":
            name, constant = test.children[0].argument, test.children[1].value
            if name and test.value == "==":
                yield name, [constant]
            elif name and test.value == "in" and isinstance(constant, list):
                yield name, constant


def _build_redactor(specs: list[RedactSpec]) -> Redactor | None:
    """Return one redactor for the kinds, fields and patterns of all `specs`, or None if there are none."""
    kinds = [kind for spec in specs for kind in spec.kinds]
    fields = [name for spec in specs for name in spec.fields]
    patterns = [pattern for spec in specs for pattern in spec.patterns]
    return Redactor(kinds, fields, patterns) if specs else None


def _filter_by_tool(tool: str, entries: Iterable[G]) -> list[G]:
    """Return the `entries` whose tool patterns match the name `tool`."""
    return [entry for entry in entries if any(fnmatchcase(tool, pattern) for pattern in entry.tools)]
