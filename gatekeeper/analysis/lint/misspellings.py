"""Find undeclared names that are one edit away from a name in the policy."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.language import iterate_members
from gatekeeper.analysis.lint.pasted_characters import find_pasted_characters
from gatekeeper.analysis.lint.sites import ExpressionIndex, ExpressionSite, get_value_name
from gatekeeper.analysis.lint.suppressions import list_section_entries
from gatekeeper.analysis.lint.tool_equivalence import find_tool_comparisons
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.parsed import registry
from gatekeeper.expr.values import ParsedValue
from gatekeeper.policy.checker import get_accessed_key
from gatekeeper.policy.model import Policy, SourceLocation

_MIN_NAME_LENGTH = 4


def find_misspellings(policy: Policy, sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield findings for likely typos in tool names, field names and table keys, and for pasted characters."""
    tool_index = _TypoIndex(policy.tools)
    if policy.unlisted_tools != "deny":  # otherwise the loader has refused them
        yield from _check_guard_tool_names(policy, tool_index)
    yield from _check_compared_tool_names(policy, sites, tool_index)
    yield from _check_schemaless_fields(sites)
    yield from _check_parsed_fields(sites)
    yield from find_pasted_characters(policy, sites)
    for document in policy.documents:
        for _, location in list_section_entries(document, "constants"):
            yield from _check_table_keys(document.data["constants"][location.path[-1]], location)


def is_typo(name: str, other: str) -> bool:
    """Return whether `name` and `other` differ by one edit, other than a digit or a plural `s`."""
    if max(len(name), len(other)) < _MIN_NAME_LENGTH or name.rstrip("s") == other.rstrip("s"):
        return False
    start = next(
        (index for index, (a, b) in enumerate(zip(name, other, strict=False)) if a != b), min(len(name), len(other))
    )
    name, other = name[start:], other[start:]
    if name[:1].isdigit() or other[:1].isdigit():
        return False
    added, dropped, replaced = name[1:] == other, name == other[1:], name[1:] == other[1:]
    swapped = name[:2] == other[1::-1] and name[2:] == other[2:]
    return added or dropped or replaced or swapped


class _TypoIndex:
    """Indexes names by their single-letter deletions, to find near matches without comparing all pairs."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names_by_variant: dict[str, list[str]] = {}
        for name in names:
            for variant in _generate_deletion_variants(name):
                self._names_by_variant.setdefault(variant, []).append(name)

    def find_near_match(self, word: str) -> str | None:
        """Return an indexed name that is one edit away from `word`, or None."""
        candidates = (
            name for variant in _generate_deletion_variants(word) for name in self._names_by_variant.get(variant, ())
        )
        return next((name for name in candidates if is_typo(word, name)), None)


def _generate_deletion_variants(name: str) -> list[str]:
    """Return `name` and each string made by deleting one non-digit character from it."""
    return [
        name,
        *(name[:index] + name[index + 1 :] for index, letter in enumerate(name[:200]) if not letter.isdigit()),
    ]


def _check_guard_tool_names(policy: Policy, tool_index: _TypoIndex) -> Iterator[Finding]:
    """Yield a finding for each unlisted name in a guard's `tools` that is one edit from a listed tool."""
    for guard in policy.guards:
        for index, name in enumerate(guard.tools):
            if (
                guard.location
                and name not in policy.tools
                and "*" not in name
                and (suggestion := tool_index.find_near_match(name))
            ):
                cause = f"no tool '{name}' is listed, so '{guard.name}' may guard nothing"
                diagnostic = (guard.location / "tools" / index).create_diagnostic(
                    cause, f"did you mean '{suggestion}'?"
                )
                yield Finding("misspelt-name", diagnostic)


def _check_compared_tool_names(policy: Policy, sites: ExpressionIndex, tool_index: _TypoIndex) -> Iterator[Finding]:
    """Yield a finding for each misspelled or uncallable name that an expression compares `tool` with."""
    for site in sites.all_sites:
        for node, names in find_tool_comparisons(site.node):
            for name in (name for name in names if name not in policy.tools):
                if (suggestion := tool_index.find_near_match(name)) or policy.unlisted_tools == "deny":
                    cause = f"`tool` is compared with '{name}', and no such tool is listed"
                    fix = f"did you mean '{suggestion}'?" if suggestion else "list it under `tools`"
                    yield Finding("misspelt-name", sites.create_diagnostic(site, node, cause, fix))


def _get_container_path(node: Node) -> str | None:
    """Return a canonical dotted path for `node` if it is a record, the context or a part of one."""
    if node.op in ("context", "record"):
        return str(node.value or node.op)
    inner = node.source_collection if node.op == "variable" else node.children[0] if node.op == "field" else None
    parent_path = _get_container_path(inner) if inner else None
    return parent_path and f"{parent_path}.{get_value_name(node) if node.op == 'field' else '*'}"


def _check_schemaless_fields(sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield a finding for each record or context field that is read once and resembles another.

    No schema describes these fields, so they can only be compared with each other.
    """
    containers: dict[str, dict[str, dict[object, tuple[ExpressionSite, Node]]]] = {}
    for site in sites.all_sites:
        if site.node.referenced_names.isdisjoint(("context", "record")):
            continue
        for node in site.node.walk_tree():
            if (lookup := get_accessed_key(node)) and (container := _get_container_path(lookup[0])):
                containers.setdefault(container, {}).setdefault(lookup[1], {}).setdefault(node.syntax, (site, node))
    for container, uses in containers.items():
        fields, reported = _TypoIndex(uses), set()
        for rare in reversed(uses):
            if len(uses[rare]) == 1 and rare not in reported and (similar := fields.find_near_match(rare)):
                reported.add(similar)
                (rare_use,), other = uses[rare].values(), next(iter(uses[similar].values()))
                cause = f"'{rare}' and '{similar}' are both read from `{container}`, and one looks misspelt"
                note = sites.create_diagnostic(*other, f"'{similar}' is read here")
                yield Finding(
                    "misspelt-name", sites.create_diagnostic(*rare_use, cause, f"did you mean '{similar}'?"), (note,)
                )


def _check_parsed_fields(sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield a finding for each misspelled field of a parsed value, such as a URL.

    The loader rejects these only where it can infer the type of the parsed value.
    """
    parsers = {
        parser for site in sites.all_sites for parser in site.node.referenced_names & registry.PARSER_MODULES.keys()
    }
    if not parsers:
        return
    classes = (
        member
        for parser in parsers
        for member in vars(registry.import_parser_module(parser)).values()
        if isinstance(member, type)
    )
    field_names = sorted(
        {name for member in classes if issubclass(member, ParsedValue) for name in getattr(member, "fields", ())}
    )
    fields, reported = _TypoIndex(field_names), set()
    for site in sites.all_sites:
        for node in site.node.walk_tree():
            if (
                node.op != "field"
                or (name := get_value_name(node)) is None
                or name in field_names
                or node.syntax in reported
            ):
                continue
            subject = node.children[0]
            is_parsed = (
                subject.may_contain_parsed_value
                and not _get_container_path(subject)
                and get_value_name(subject) != "query"
            )
            if is_parsed and (suggestion := fields.find_near_match(name)):
                reported.add(node.syntax)
                cause = f"`{node.short_text}`: no parsed value has a field '{name}'"
                yield Finding(
                    "misspelt-name", sites.create_diagnostic(site, node, cause, f"did you mean '{suggestion}'?")
                )


def _check_table_keys(value: Any, location: SourceLocation) -> Iterator[Finding]:
    """Yield a finding for each key in one row of the constant `value` that misspells other rows' key."""
    rows = {row_key: row for row_key, row in iterate_members(value) if isinstance(row, dict)}
    counts = Counter(str(key) for row in rows.values() for key in row)
    common_keys = _TypoIndex(key for key, count in counts.items() if count > 1)
    for row_key, row in rows.items():
        for key in row:
            if (
                counts[str(key)] == 1
                and (suggestion := common_keys.find_near_match(str(key)))
                and suggestion not in row
            ):
                cause = f"this row has '{key}' where others have '{suggestion}'"
                diagnostic = (location / row_key / key).create_diagnostic(
                    cause, f"did you mean '{suggestion}'?", on_key=True
                )
                yield Finding("misspelt-name", diagnostic)
        yield from _check_table_keys(row, location / row_key)
