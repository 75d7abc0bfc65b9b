"""Seeded rules, histories and calls for comparing policy engines, with the expected verdict of each call."""

import json
import random
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

CALL_COUNT = 1000
# Returns whether a call of the tool with the arguments is denied.
Decider = Callable[[str, dict[str, Any]], bool]

_PREDICATES: dict[str, Callable[[Any, Any], Any]] = {
    "amount": lambda actual, maximum: actual > maximum,
    "region": lambda actual, regions: actual in regions,
    "path": str.startswith,
    "query": lambda actual, pattern: re.search(pattern, actual),
}
ARGUMENTS = tuple(_PREDICATES)


class Rule(NamedTuple):
    """Denies a call by one `argument`. `value` is a maximum, a list, a prefix or a regular expression."""

    argument: str
    value: Any

    def format_condition(self, templates: Mapping[str, str]) -> str:
        return templates[self.argument].format(json.dumps(self.value))


class Call(NamedTuple):
    tool: str
    args: dict[str, Any]
    is_denied: bool


RulesByTool = dict[str, list[Rule]]


def generate_rules(rule_count: int, arguments: tuple[str, ...] = ARGUMENTS) -> RulesByTool:
    """Return `rule_count` rules, with one on each of `arguments` for each tool."""
    rules: RulesByTool = {}
    for rule_index in range(rule_count):
        index, argument_index = divmod(rule_index, len(arguments))
        values = {
            "amount": 880 + index % 70,
            "region": ["aq", "bv", f"x{index}"],
            "path": f"/srv/v{index}/",
            "query": f"DELETE.*log{index}_",
        }
        argument = arguments[argument_index]
        rules.setdefault(f"tool{index}", []).append(Rule(argument, values[argument]))
    return rules


def generate_calls(rules: RulesByTool) -> list[Call]:
    """Return calls of which each rule denies about one in nine."""
    generator, calls = random.Random(len(rules)), []
    for _ in range(CALL_COUNT):
        index = generator.randrange(len(rules))
        regions, directory, statement = (
            denied if generator.random() < 0.12 else allowed
            for denied, allowed in (
                (["aq", "bv", f"x{index}"], ["fr", "in", "br"]),
                (f"/srv/v{index}", "/var/tmp"),
                ("DELETE FROM", "SELECT * FROM"),
            )
        )
        args = {
            "amount": generator.randrange(1000),
            "region": generator.choice(regions),
            "path": f"{directory}/{generator.randrange(10_000)}.csv",
            "query": f"{statement} log{index}_ LIMIT {generator.randrange(100_000)}",
        }
        tool = f"tool{index}"
        calls.append(Call(tool, args, any(_PREDICATES[name](args[name], value) for name, value in rules[tool])))
    return calls


def generate_history(call_count: int) -> tuple[list[dict[str, str]], list[Call]]:
    """Return `call_count` earlier calls, with one `read_web` in the middle, and the calls to decide after them."""
    history = [{"tool": ("get_order", "search")[index % 2], "id": f"A{index}"} for index in range(call_count)]
    history[call_count // 2]["tool"] = "read_web"
    calls = []
    for earlier in random.Random(call_count).choices(history, k=25):
        calls.append(Call("cancel_order", {"id": earlier["id"]}, earlier["tool"] != "get_order"))
        calls.append(Call("send_email", {"id": earlier["id"]}, True))
    return history, calls


def create_tool(name: str) -> Callable[..., str]:
    def run_tool(amount: int, region: str, path: str, query: str) -> str:
        return "done"

    run_tool.__name__ = run_tool.__qualname__ = name
    return run_tool


def create_tool_caller(tools: Mapping[str, Callable[..., str]], denial_type: type[Exception]) -> Decider:
    """Return a decider that calls one of `tools`, and reads the text of a `denial_type` as an agent would."""

    def call_tool(tool: str, args: dict[str, Any]) -> bool:
        try:
            tools[tool](**args)
        except denial_type as denial:
            return str(denial) != ""
        return False

    return call_tool
