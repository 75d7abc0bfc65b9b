"""Find unused declarations in the main file, which often indicate a deleted rule or a misspelled name."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.lint.misspellings import is_typo
from gatekeeper.analysis.lint.sites import ExpressionIndex
from gatekeeper.analysis.lint.suppressions import list_section_entries
from gatekeeper.policy.model import Policy

_find_identifiers = re.compile(r"(?<![\w.])[^\W\d]\w*").findall
_NON_EXPRESSION_KEYS = ("about", "tools", "params", "optional", "schema", "example")


def find_unused_declarations(policy: Policy, sites: ExpressionIndex, goals: Sequence[str]) -> Iterator[Finding]:
    """Yield a finding for each constant, definition, record or lookup fact that nothing reads."""
    main, *included = policy.documents
    in_goals = set(_find_identifiers(" ".join(goals)))
    # Constants and definitions are inlined when a policy loads, so only the source text shows their uses.
    used = in_goals | set(
        _find_identifiers(" ".join(text for d in policy.documents for text in _collect_expression_sources(d.data)))
    )
    inherited = [name for document in included for name, _ in list_section_entries(document, "constants")]
    for section, noun in (("constants", "constant"), ("define", "definition")):
        for name, location in list_section_entries(main, section):
            if name not in used:
                suggestion = next((f"did you mean '{other}'?" for other in inherited if is_typo(name, other)), "")
                cause, fix = f"nothing uses the {noun} '{name}'", suggestion or "use it in a rule, or remove it"
                yield Finding("unused", location.create_diagnostic(cause, fix, on_key=True))
    for name, declaration in policy.declarations.items():
        tools = [tool for tool, _ in policy.producers.get((name, True), ())]
        # A fact set by a mutating tool may serve a session's goal. Lookup results exist only for rules.
        is_for_rules = declaration.is_record or all(tool.read_only for tool in tools)
        if (
            tools
            and is_for_rules
            and declaration.location.document is main
            and not (name in in_goals or sites.find_reads(name))
        ):
            cause, fix = f"'{tools[0].name}' supplies '{name}', but nothing reads it", "require it, or remove it"
            yield Finding("unused", declaration.location.create_diagnostic(cause, fix, on_key=True))


def _collect_expression_sources(data: dict[str, Any]) -> Iterator[str]:
    """Yield the source text of every expression in the policy document `data`."""
    yield from _collect_expression_strings(data.get("defaults"))
    for section in ("define", "never", "tools", "rules", "limits"):
        for entry in (data.get(section) or {}).values():
            if section != "tools" or not isinstance(entry, str):
                yield from _collect_expression_strings(entry)


def _collect_expression_strings(value: Any) -> Iterator[str]:
    """Yield the strings nested in `value` that may be expressions, including message placeholders."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from (text for item in value for text in _collect_expression_strings(item))
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "message":
                yield from re.findall(r"\{([^{}]*)\}", item or "")
            elif key not in _NON_EXPRESSION_KEYS:
                yield from _collect_expression_strings(item)
