"""Strings with characters from a word processor or web page, which make a list entry match nothing."""

import ast
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.language import iterate_members
from gatekeeper.analysis.lint.sites import ExpressionIndex
from gatekeeper.analysis.lint.suppressions import list_section_entries
from gatekeeper.policy.model import Policy, SourceLocation

_QUOTES = "\u2018-\u201f\xab\xbb"
# Spaces and invisible characters anywhere; quotes at either end, since an apostrophe in a name is legitimate.
_find_character = re.compile(
    f"[\xa0\xad\u2000-\u200b\u200e\u200f\u202a-\u202f\u205f\u2060\u3000\ufeff]|^[{_QUOTES}]|[{_QUOTES}]$"
    # A word processor turns the hyphens of an option into a dash.
    "|(?<![^ ])[\u2010-\u2015\u2212](?=[a-zA-Z-])"
).search
_FIX = "retype it with plain spaces, hyphens and straight quotes"


def find_pasted_characters(policy: Policy, sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield a finding for each string in `policy` with a typographic quote, dash, space or invisible character."""
    constant_names = set()
    for document in policy.documents:
        for _, location in list_section_entries(document, "constants"):
            constant_names.add(location.path[-1])
            yield from _find_in_value(document.data["constants"][location.path[-1]], location)
    for guard in policy.guards:
        if guard.location:
            yield from _find_in_value(list(guard.tools), guard.location / "tools")
    reported = set()
    reads_constant: dict[ast.expr, bool] = {}
    for site in sites.all_sites:
        for node in site.node.walk_tree():
            if node.op != "const" or node.syntax in reported:
                continue
            if node.syntax not in reads_constant:
                names = (part.id for part in ast.walk(node.syntax) if isinstance(part, ast.Name))
                reads_constant[node.syntax] = not constant_names.isdisjoint(names)
            if not reads_constant[node.syntax] and (cause := _describe_character(node.value)):
                reported.add(node.syntax)
                yield Finding("pasted-character", sites.create_diagnostic(site, node, cause, _FIX))


def _find_in_value(value: Any, location: SourceLocation) -> Iterator[Finding]:
    """Yield a finding for each string or key nested in `value` that contains a typographic character."""
    if not isinstance(value, list | dict) and (cause := _describe_character(value)):
        yield Finding("pasted-character", location.create_diagnostic(cause, _FIX))
    for key, member in iterate_members(value):
        if cause := _describe_character(key):
            yield Finding("pasted-character", (location / key).create_diagnostic(cause, _FIX, on_key=True))
        yield from _find_in_value(member, location / key)


def _describe_character(value: Any) -> str | None:
    """Return a message that names the first typographic or invisible character in `value`, or None."""
    if isinstance(value, list | tuple | set | frozenset | dict):
        return next(filter(None, map(_describe_character, value)), None)
    if isinstance(value, str) and (match := _find_character(value)):
        character = f"U+{ord(match[0]):04X} {unicodedata.name(match[0])}"
        return f"{value!r:.60} contains {character}, so it matches only text with that character"
    return None
