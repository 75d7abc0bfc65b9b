"""A first scenario for a mined draft: a write made too early, what it needs, and the write again.

Every value in it is made up.
"""

from typing import Any

from gatekeeper.drafting.mining import json_paths
from gatekeeper.drafting.mining.candidates import CandidateRule, create_example_value, create_synthetic_value
from gatekeeper.drafting.mining.run_statistics import RunStatistics

_BY_TYPE = {"number": 1, "boolean": False, "array": [], "object": {}}


def build_scenario_steps(statistics: RunStatistics, selected: list[CandidateRule]) -> list[dict[str, Any]]:
    """Return scenario steps: a premature call, its prerequisites under `selected`, and the call again."""

    def rank_tool(name: str) -> tuple[bool, int, int]:
        """Return a sort key that is highest for a writing tool with the most kinds of rule."""
        kinds = {candidate.kind for candidate in selected if candidate.tool == name}
        return not statistics.tools[name].read_only, len(kinds & {"opening", "look-up"}), len(kinds)

    target_tool = max(statistics.tools, key=rank_tool)
    calls: dict[str, dict[str, Any]] = {}
    _add_call(statistics, selected, target_tool, calls)
    last = calls.pop(target_tool)
    argument_values = {
        str(value): None for call in (*calls.values(), last) for _, value in json_paths.iterate_leaves(call["args"])
    }
    user = {
        "user": f"Please help. The details are: {', '.join(argument_values)}." if argument_values else "Please help."
    }
    premature_step = {
        "call": target_tool,
        "args": last["args"],
        "outcome": "not_run",
        "note": "Too early: nothing has been looked up.",
    }
    return [user, *([premature_step] if calls else []), *calls.values(), last]


def _add_call(
    statistics: RunStatistics, selected: list[CandidateRule], name: str, calls: dict[str, dict[str, Any]]
) -> None:
    """Add a synthetic call of the tool `name` to `calls`, after the calls that its rules require."""
    tool, rules = statistics.tools[name], [candidate for candidate in selected if candidate.tool == name]
    args = {
        argument: _BY_TYPE.get(types.most_common(1)[0][0], create_synthetic_value(argument))
        for argument, types in tool.types.items()
        if tool.is_always_passed(argument)
    }
    examples = {path: create_example_value(tool, path) for path in tool.values if path[1:] == (json_paths.ITEMS,)}
    examples |= {candidate.path: candidate.example for candidate in rules if candidate.path}
    for path, example in examples.items():
        args = _merge_values(args, json_paths.wrap_at_path(path, example))
    call = calls[name] = {"call": name, "args": args, "result": "done" if tool.results.language == "text" else {}}
    for source, value in (prerequisite for candidate in rules for prerequisite in candidate.prerequisites):
        if source.tool not in calls:
            _add_call(statistics, selected, source.tool, calls)
        if value is not None:
            part, earlier = "result" if source.in_result else "args", calls[source.tool]
            earlier[part] = _merge_values(earlier[part], json_paths.wrap_at_path(source.path, value))
    calls[name] = calls.pop(name, call)


def _merge_values(old: Any, new: Any) -> Any:
    """Merge `new` into `old` recursively and return the result; `new` wins a conflict."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge_values(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list) and old:
        return [_merge_values(old[0], new[0])] if isinstance(new[0], dict) else new
    return new
