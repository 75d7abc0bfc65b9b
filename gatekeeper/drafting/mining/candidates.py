"""Candidate rules that are not yet evaluated, and the facts, records and subexpressions that they are built from."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gatekeeper.drafting.draft import Draft, DraftDeclaration, DraftRule, format_argument_access, to_identifier
from gatekeeper.drafting.mining import json_paths, names
from gatekeeper.drafting.mining.json_paths import JsonPath
from gatekeeper.drafting.mining.run_statistics import RunStatistics, ToolStatistics, ValueSource

CandidateKind = Literal["opening", "look-up", "owner", "origin", "range"]
# Fewer calls than this show nothing.
MIN_CALLS = 10


@dataclass(eq=False)
class MinedDeclaration:
    """A fact or record declaration, and the tool effects that write it."""

    name: str
    is_record: bool
    declaration: DraftDeclaration
    effects: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    def add_to_draft(self, draft: Draft) -> None:
        """Declare this fact or record in `draft`, and add its effects to the tools that lack them."""
        (draft.records if self.is_record else draft.facts)[self.name] = self.declaration
        for tool, effect in self.effects:
            if effect not in draft.tools[tool].effects:
                draft.tools[tool].effects.append(effect)


class NameAllocator:
    """Allocates a unique name to each mined fact and record."""

    def __init__(self, draft: Draft) -> None:
        self._taken = Draft(facts=dict(draft.facts), records=dict(draft.records))
        self._entries: dict[object, MinedDeclaration] = {}

    def get_or_create_declaration(
        self, key: object, preferred_names: list[str], keys: tuple[str, ...], description: str, *, is_record: bool
    ) -> MinedDeclaration:
        """Return the declaration for `key`; a new one has no effects and the first free of `preferred_names`."""
        if key not in self._entries:
            name = next(
                (
                    preferred_name
                    for preferred_name in preferred_names
                    if self._taken.find_unused_name(preferred_name) == preferred_name
                ),
                self._taken.find_unused_name(preferred_names[-1]),
            )
            self._taken.facts[name] = DraftDeclaration(keys, description)
            self._entries[key] = MinedDeclaration(name, is_record, self._taken.facts[name])
        return self._entries[key]


@dataclass(eq=False)
class CandidateRule:
    """A rule for one tool that the runs suggest."""

    kind: CandidateKind
    name: str
    tool: str
    require: str
    message: str
    when: str | None = None
    requires_approval: bool = False
    reads: tuple[MinedDeclaration, ...] = ()
    # The argument that it is about. Of the proposals for an argument's origin, only one is kept.
    path: JsonPath = ()
    # For the scenario: a value of that argument that passes, and what earlier calls must have held.
    example: Any = None
    prerequisites: tuple[tuple[ValueSource, Any], ...] = ()

    def to_draft_rule(self, tools: list[str], comments: list[str]) -> DraftRule:
        """Return this candidate as a shadow-mode rule for `tools`."""
        otherwise: Literal["ask", "deny"] = "ask" if self.requires_approval else "deny"
        return DraftRule(tools, self.when, self.require, otherwise, self.message, "shadow", comments)


def create_synthetic_value(name: str) -> str:
    """Return a synthetic value for the argument `name`, so that the scenario holds no recorded data."""
    return f"{name.removesuffix('s')}-1"


def declare_lookup_record(statistics: RunStatistics, allocator: NameAllocator, lookup: ValueSource) -> MinedDeclaration:
    """Return the record that stores the result of the tool of `lookup`, keyed by that argument."""
    tool, key = lookup.tool, lookup.path[0]
    preferred_names = [name := names.get_result_name(tool), f"{name}_by_{key}"]
    record = allocator.get_or_create_declaration(
        lookup, preferred_names, (to_identifier(key),), f"what {tool} returned", is_record=True
    )
    record.effects = [
        (
            tool,
            {"learn": f"{record.name}[{format_argument_access(key)}]", **_build_effect_condition(statistics, lookup)},
        )
    ]
    return record


def declare_source_fact(statistics: RunStatistics, allocator: NameAllocator, source: ValueSource) -> MinedDeclaration:
    """Return the fact that is set for each value that occurs at `source`."""
    field = json_paths.get_last_field(source.path).strip("_") or "value"
    preferred_names = [to_identifier(f"{field}_in_{names.get_result_name(source.tool)}").lower()]
    description = f"{source.tool} {'returned' if source.in_result else 'was given'} it"
    if json_paths.get_last_field(source.path):
        description += f" in {json_paths.format_path(source.path)}"
    fact = allocator.get_or_create_declaration(source, preferred_names, ("value",), description, is_record=False)
    value, loops = json_paths.build_access_expression("result" if source.in_result else "args", source.path)
    effect = {"set": f"{fact.name}({value})", **_build_effect_condition(statistics, source)}
    if len(loops) == 1:
        effect["for"] = " in ".join(loops[0])
    elif loops:
        loop_clauses = " ".join(f"for {variable} in {collection}" for variable, collection in loops)
        effect = {"set": f"{fact.name}(value)", "for": f"value in [{value} {loop_clauses}]"}
    fact.effects = [(source.tool, effect)]
    return fact


def _build_effect_condition(statistics: RunStatistics, source: ValueSource) -> dict[str, str]:
    """Return an effect's `if` entry when `source` is an optional argument, otherwise an empty dict."""
    test = None if source.in_result else build_presence_test(statistics.tools[source.tool], source.path)
    return {"if": test} if test else {}


def build_presence_test(tool: ToolStatistics, path: JsonPath) -> str | None:
    """Return a `has(...)` test for the argument of `path`, or None if `tool` requires it."""
    return None if tool.is_required(path[0]) else f"has({format_argument_access(path[0])})"


def quantify_over_items(path: JsonPath, test: str) -> str:
    """Wrap `test` so that it must hold for every item along `path`, and fails on an empty list."""
    for variable, collection in json_paths.build_access_expression("args", path)[1]:
        test = f"len({collection}) > 0 and all({test} for {variable} in {collection})"
    return test


def create_example_value(tool: ToolStatistics, path: JsonPath) -> str | int:
    """Return a synthetic value for the argument of `tool` at `path`."""
    values = tool.values[path]
    return 1 if 2 * values.number_count > values.count else create_synthetic_value(values.name)
