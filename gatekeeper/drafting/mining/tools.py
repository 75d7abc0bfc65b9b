"""A draft's tools, as the runs show them."""

from collections import Counter
from typing import Any

from gatekeeper.drafting.draft import Draft, DraftTool, format_literal
from gatekeeper.drafting.mining.run_statistics import RunStatistics, ToolStatistics
from gatekeeper.formatting import format_count


def describe_tools(draft: Draft, statistics: RunStatistics) -> None:
    """Add each tool in `statistics` to `draft`, with its failure test, result format and cost.

    Values that `draft` already sets are not changed.
    """
    # Tools of one family report failure alike, though not each of them has failed yet.
    tools_by_word = Counter(word for tool in statistics.tools.values() for word in tool.results.failure_words)
    common = {word for word, count in tools_by_word.items() if count > 1}
    for name, tool_statistics in statistics.tools.items():
        if name not in draft.tools:
            draft.tools[name] = DraftTool(schema=_infer_schema(tool_statistics), read_only=tool_statistics.read_only)
        tool, results = draft.tools[name], tool_statistics.results
        tests = [f"text.startswith({format_literal(word)})" for word in sorted({*common, *results.failure_words})]
        tool.failed_if = tool.failed_if or " or ".join(tests + results.failure_conditions) or None
        tool.parse = results.language if tool.parse == "text" else tool.parse
        tool.cost = results.cost if tool.cost is None and results.cost != 1 else tool.cost
        tool.free_text_fields = results.free_text_fields
        tool.comments.append(_format_summary(tool_statistics))


def _infer_schema(tool: ToolStatistics) -> dict[str, Any]:
    """Return a schema that accepts every recorded call of `tool`, since parameters have no shadow mode."""
    listed = {name: types for name, types in tool.types.items() if name in tool.accepted}
    return {
        "type": "object",
        "properties": {name: {"type": next(iter(types))} if len(types) == 1 else {} for name, types in listed.items()},
        "required": [name for name in listed if tool.is_required(name)],
        "additionalProperties": True,
    }


def _format_summary(tool: ToolStatistics) -> str:
    """Return a sentence with the call, run and failure counts of `tool`, and its median duration."""
    parts = [f"{format_count(tool.calls, 'call')} in {format_count(tool.runs, 'run')}"]
    if tool.results.failed:
        parts.append(f"{tool.results.failed:,} failed")
    if (seconds := tool.results.median_seconds) is not None:
        parts.append(f"median time {seconds:g} s" if seconds >= 0.01 else "median time under 0.01 s")
    return "; ".join(parts) + "."
