"""A draft from tools' schemas. A schema cannot show that a call is safe, so each tool starts behind an approval."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from gatekeeper.analysis.tool_schemas import ToolSchema
from gatekeeper.drafting.draft import Draft, DraftRule, DraftTool, to_identifier
from gatekeeper.drafting.mining.names import is_read_only
from gatekeeper.errors import GatekeeperError, suggest_name

# By hint and value, what the tool claims.
_HINT_DESCRIPTIONS = {
    ("readOnlyHint", True): "it only reads",
    ("readOnlyHint", False): "it changes things",
    ("destructiveHint", True): "it may destroy something",
    ("openWorldHint", True): "it reaches the outside world",
}

_NEXT_STEPS_COMMENT = """\
Give a tool a rule of its own, then take it off the list. A rule may require, for example, \
`said(args.email)`, `args.amount <= 100` or `path(args.file).under(context.workspace)`."""


def draft_tools(tools: Sequence[ToolSchema], read_only: Sequence[str], *, trust_hints: bool) -> Draft:
    """Return a draft that lists `tools`, with no rules.

    A tool is read-only only if it matches a name or glob in `read_only`, or if `trust_hints` is set and its hints say
    so.
    """
    names = [tool.name for tool in tools]
    read_only_names = {name for pattern in read_only for name in _match_tool_names(pattern, names)}
    draft = Draft()
    for tool in tools:
        claims = [claim for (hint, value), claim in _HINT_DESCRIPTIONS.items() if tool.hints.get(hint) is value]
        draft.tools[tool.name] = DraftTool(
            tool.about,
            tool.schema,
            read_only=tool.name in read_only_names or (trust_hints and _has_read_only_hint(tool)),
            comments=[f"The tool says that {' and that '.join(claims)}."] if claims else [],
        )
    return draft


def guess_read_only(draft: Draft, tools: Sequence[ToolSchema]) -> None:
    """Set `read_only` in `draft` from the name of each of `tools`. A hint can only make it False."""
    for tool in tools:
        draft.tools[tool.name].read_only = is_read_only(tool.name) and _is_likely_read_only(tool)
    draft.comments.append("`read_only` is a guess from each tool's name. Check it, or say it with --read-only.")


def add_review_rules(draft: Draft, tools: Sequence[ToolSchema], mode: Literal["enforce", "shadow"]) -> None:
    """Add rules in `mode` that require approval for each of `tools` that has no rule and is not read-only."""
    guarded = draft.tools_with_rules
    unreviewed = [tool for tool in tools if not draft.tools[tool.name].read_only and tool.name not in guarded]
    likely_read_only = {tool.name: None for tool in unreviewed if _is_likely_read_only(tool)}
    groups = {
        "review-reads": (
            list(likely_read_only),
            "These seem only to read, but that is their own word, or a guess from their names. Check each, give it "
            "`read_only: true`, and take it off the list. Delete the rule once the list is empty.",
        ),
        "review-changes": (
            [tool.name for tool in unreviewed if tool.name not in likely_read_only],
            f"These may change things. {_NEXT_STEPS_COMMENT}",
        ),
    }
    for name, (tool_names, comment) in groups.items():
        if tool_names:
            message = "This tool needs a person's approval."
            rule = DraftRule(tool_names, otherwise="ask", message=message, mode=mode, comments=[comment])
            # Drafts that are included together have different tools, so a tool's name makes the rule's unique.
            draft.rules[f"{name}-{to_identifier(tool_names[0]).replace('_', '-').lower()}"] = rule
    if unreviewed and mode == "enforce":
        draft.comments.append("Each call of a tool that is not `read_only` asks a person. The rules say how to go on.")


def _match_tool_names(pattern: str, names: list[str]) -> list[str]:
    """Return the `names` that `pattern` matches, exactly or as a glob; raise GatekeeperError if none."""
    if matches := [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]:
        return matches
    hint = suggest_name(pattern, filter(str.isprintable, names))
    raise GatekeeperError(f"no tool matches {pattern!r}" + (f" ({hint})" if hint else ""))


def _has_read_only_hint(tool: ToolSchema) -> bool:
    """Return whether `tool` has `readOnlyHint` and not `destructiveHint`."""
    return tool.hints.get("readOnlyHint", False) and not tool.hints.get("destructiveHint")


def _is_likely_read_only(tool: ToolSchema) -> bool:
    """Guess whether `tool` is read-only from its hints or, if they do not say, its name."""
    if "readOnlyHint" in tool.hints or tool.hints.get("destructiveHint"):
        return _has_read_only_hint(tool)
    return is_read_only(tool.name)
