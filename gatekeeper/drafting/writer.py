"""Renders a draft as commented YAML."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from gatekeeper.analysis.json_schema.normalization import normalize_arguments
from gatekeeper.drafting.draft import Draft, DraftDeclaration, DraftRule, DraftTool
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.policy.schema import FORMAT_VERSION
from gatekeeper.replay.scenarios.writing import format_inline_yaml

MAX_LINE_WIDTH = 120
_INDENT = "  "


def render_policy(draft: Draft) -> str:
    """Return `draft` as the commented YAML text of a policy file."""
    header = {"version": FORMAT_VERSION, **({"name": draft.name} if draft.name else {})}
    header |= {"include": draft.include} if draft.include else {}
    sections = {
        "facts": _render_declarations(draft.facts, "({})"),
        "records": _render_declarations(draft.records, "[{}]"),
        "tools": _join_with_blank_lines(_render_tool(name, tool) for name, tool in draft.tools.items()),
        "rules": _join_with_blank_lines(_render_rule(name, rule) for name, rule in draft.rules.items()),
    }
    lines = [
        *_render_comments(draft.comments, 0),
        *_render_settings(header | {"unlisted_tools": draft.unlisted_tools}, 0),
    ]
    for name, section in sections.items():
        if entries := list(section):
            lines += ["", f"{name}:", *entries]
    return "\n".join(lines) + "\n"


def summarize_text(text: str, width: int) -> str:
    """Return the first paragraph of `text` on one line, cut to `width` at a sentence end if possible."""
    line = escape_unprintable(" ".join(text.replace("\r", "").strip().split("\n\n")[0].split()))
    if len(line) <= width:
        return line
    return line[: end + 1] if (end := line.rfind(". ", 0, width)) > 0 else f"{line[: max(width - 3, 0)].rstrip()}..."


def _render_declarations(declared: dict[str, DraftDeclaration], brackets: str) -> Iterator[str]:
    """Yield the YAML lines of `declared`; `brackets` is the format string that encloses their keys."""
    for name, declaration in declared.items():
        keys = brackets.format(", ".join(declaration.keys)) if declaration.keys else ""
        yield from _render_comments(declaration.comments, 1)
        yield f"{_INDENT}{format_inline_yaml(name + keys)}: {format_inline_yaml(escape_unprintable(declaration.about))}"


def _render_tool(name: str, tool: DraftTool) -> Iterator[str]:
    about = summarize_text(tool.about, MAX_LINE_WIDTH - len("    about: ''"))
    body = list(_render_settings({"about": about} if about else {}, 2))
    if tool.schema is not None:
        body += _render_arguments(tool.schema)
    body += _render_settings(_get_non_default_settings(tool, "about", "schema", "labels", "free_text_fields"), 2)
    if tool.labels is not None:
        first, *rest = _render_settings({"labels": tool.labels}, 2)
        body += [f"{first}  # proposed: review", *rest]
    yield from _render_comments(tool.comments, 1)
    yield f"{_INDENT}{format_inline_yaml(name)}:{'' if body else ' {}'}"
    yield from body


def _render_arguments(schema: dict[str, Any]) -> Iterator[str]:
    """Yield the YAML lines that declare the arguments in `schema`, with their descriptions as comments."""
    arguments = normalize_arguments(schema)
    if arguments.omissions:
        yield from _render_comments(
            [f"Left out of its schema, and so not checked: {'; '.join(arguments.omissions[:10])}."], 2
        )
    settings = arguments.settings
    if settings.get("params") and arguments.descriptions:
        yield f"{_INDENT * 2}params:"
        for name, declared in settings.pop("params").items():
            first, *rest = _render_settings({name: declared}, 3)
            about = summarize_text(arguments.descriptions.get(name, ""), max(MAX_LINE_WIDTH - len(first) - 4, 40))
            yield from (f"{first}  # {about}" if about else first, *rest)
    yield from _render_settings(settings, 2)


def _render_rule(name: str, rule: DraftRule) -> Iterator[str]:
    settings = _get_non_default_settings(rule)
    if rule.message:
        settings["message"] = escape_unprintable(rule.message).replace("{", "{{").replace("}", "}}")
    yield from _render_comments(rule.comments, 1)
    yield f"{_INDENT}{format_inline_yaml(name)}:"
    yield from _render_settings(settings, 2)


def _get_non_default_settings(entry: DraftTool | DraftRule, *skipped: str) -> dict[str, Any]:
    """Return the fields of `entry` that differ from their defaults, except comments and `skipped`."""
    values = (
        (dataclass_field, getattr(entry, dataclass_field.name))
        for dataclass_field in fields(entry)
        if dataclass_field.name not in ("comments", *skipped)
    )
    return {
        dataclass_field.name: value for dataclass_field, value in values if value not in (dataclass_field.default, [])
    }


def _render_settings(settings: dict[str, Any], depth: int) -> Iterator[str]:
    """Yield the YAML lines of `settings`, indented to `depth`, each on one line if it fits."""
    for key, value in settings.items():
        prefix = f"{_INDENT * depth}{format_inline_yaml(key)}:"
        line = f"{prefix} {format_inline_yaml(value)}"
        if not (value and isinstance(value, dict | list)) or (len(line) <= MAX_LINE_WIDTH and key != "effects"):
            yield line
        elif isinstance(value, dict):
            yield from (prefix, *_render_settings(value, depth + 1))
        else:
            yield prefix
            for item in value:
                lines = _render_settings(item, 0) if item and isinstance(item, dict) else [format_inline_yaml(item)]
                yield from (
                    f"{_INDENT * (depth + 1)}{'  ' if line_index else '- '}{text}"
                    for line_index, text in enumerate(lines)
                )


def _render_comments(comments: Iterable[str], depth: int) -> Iterator[str]:
    """Yield `comments` as wrapped YAML comment lines, indented to `depth`."""
    prefix = f"{_INDENT * depth}# "
    for comment in comments:
        lines = textwrap.wrap(
            escape_unprintable(" ".join(comment.split())), MAX_LINE_WIDTH - len(prefix), break_on_hyphens=False
        )
        yield from (f"{prefix}{line}".rstrip() for line in lines or [""])


def _join_with_blank_lines(entries: Iterable[Iterator[str]]) -> Iterator[str]:
    for index, lines in enumerate(entries):
        if index:
            yield ""
        yield from lines
