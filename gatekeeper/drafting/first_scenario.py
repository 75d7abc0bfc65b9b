"""Generates a scenario that records a new policy's decisions, for its author to extend."""

from collections.abc import Container, Iterator
from itertools import islice
from typing import Any

from gatekeeper.analysis.json_schema.examples import generate_sample_arguments
from gatekeeper.policy.document import Document
from gatekeeper.policy.model import Policy, Tool
from gatekeeper.replay.results import DecisionEntry
from gatekeeper.replay.scenarios.runner import replay_scenario
from gatekeeper.replay.scenarios.writing import serialize_scenario
from gatekeeper.replay.settings import Settings

Step = dict[str, Any]

_MAX_SAMPLE_TOOLS = 3


def generate_first_scenario(policy: Policy, steps: list[Step]) -> str:
    """Return scenario YAML for `steps`, filling each missing `expect` with the decision of `policy`.

    If `steps` is empty, use a sample call of each kind of tool.
    """
    steps = steps or list(_insert_approvals(policy, list(_generate_sample_steps(policy))))
    expected_steps = (
        step if call is None else {**step, "expect": step.get("expect") or _build_expectation(call)}
        for step, call in _replay_steps(policy, steps)
    )
    return _format_scenario(list(expected_steps))


def _format_scenario(steps: list[Step]) -> str:
    """Return the YAML of a scenario file for policy.yaml with `steps`."""
    return serialize_scenario({"name": "what the draft decides", "policy": "policy.yaml", "steps": steps})


def _replay_steps(policy: Policy, steps: list[Step]) -> Iterator[tuple[Step, DecisionEntry | None]]:
    """Replay `steps` under `policy`; yield each with its decision, or None if it is not a call."""
    entries = replay_scenario(Document("the first scenario", _format_scenario(steps)), Settings.from_policy(policy))
    calls = iter([entry for entry in entries if isinstance(entry, DecisionEntry)])
    return ((step, next(calls) if "call" in step else None) for step in steps)


def _build_expectation(call: DecisionEntry) -> str | dict[str, Any]:
    """Return the `expect` value that matches the decision `call`: its verdict, with its rules or shadow."""
    if call.shadow:
        return {"verdict": call.verdict, "shadow": call.shadow["verdict"]}
    return {"verdict": call.verdict, "rules": call.rules} if call.rules else call.verdict


def _insert_approvals(policy: Policy, steps: list[Step]) -> Iterator[Step]:
    """Yield `steps`, adding an approval and a retry after each call whose verdict is "ask"."""
    for step, call in _replay_steps(policy, steps):
        yield step
        if call and call.verdict == "ask":
            yield {"approve": "a reviewer"}
            yield {key: value for key, value in step.items() if key != "note"}


def _generate_sample_steps(policy: Policy) -> Iterator[Step]:
    """Yield a call of each kind of tool, one with an undeclared argument, and one of an unlisted tool."""
    kinds: dict[tuple[bool, str], list[Tool]] = {}
    for tool in policy.tools.values():
        kinds.setdefault((not tool.read_only, tool.rules[0].name if tool.rules else ""), []).append(tool)
    readers_first = sorted(kinds, key=lambda kind: kind[0])
    calls = list(islice(filter(None, (_build_sample_call(kinds[kind]) for kind in readers_first)), _MAX_SAMPLE_TOOLS))
    if calls:
        yield {"note": "The arguments are made up. Put real ones in their place.", **calls[0]}
    yield from calls[1:]
    for call in calls:
        if (parameters := policy.tools[call["call"]].parameters) and parameters.is_closed:
            undeclared_name = _find_unused_name("undeclared", parameters.properties)
            yield {
                "note": "An argument that is not declared.",
                **call,
                "args": {**call.get("args", {}), undeclared_name: 1},
            }
            break
    yield {"note": "A tool that is not listed.", "call": _find_unused_name("unlisted_tool", policy.tools)}


def _build_sample_call(tools: list[Tool]) -> Step | None:
    """Return a call of the first of `tools` for which arguments can be generated, or None."""
    for tool in tools:
        if (args := generate_sample_arguments(tool.parameters.schema if tool.parameters else None)) is not None:
            return {"call": tool.name, **({"args": args} if args else {})}
    return None


def _find_unused_name(name: str, used_names: Container[str]) -> str:
    """Return `name` with underscores appended until it is not in `used_names`."""
    return _find_unused_name(f"{name}_", used_names) if name in used_names else name
