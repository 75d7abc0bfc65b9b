"""Skipping a condition by the outline of a command line must not change a decision."""

import json
import random

import pytest

from gatekeeper import Gate
from gatekeeper.expr import outlines

LINE_CONDITIONS = [
    "line.network",
    "line.is_clear",
    "line.is_interactive",
    "line.understood.is_clear",
    "len(line.commands) > 1",
    "len(line.passed) > 1",
    "len(line.hazards) > 0",
    "len(line.writes) > 0",
    "len(line.understood.reads) > 0",
    "contains(line.text, 'a.txt')",
    "any(file.name == 'a.txt' for file in line.deletes)",
    "context.is_trusted",
    "args.is_forced",
    "tool == 'run'",
]
COMMAND_CONDITIONS = [
    "c.program == 'rm'",
    "c.program in ['git', 'cat']",
    "c.subcommand == 'push'",
    "'-f' in c.flags",
    "'a.txt' in c.operands",
    "'sudo' in c.wrappers",
    "'deletes_data' in c.hazards",
    "has(c.options['-m'])",
    "len(c.sql) > 0",
    "len(c.passed) > 0",
    "len(c.earlier) > 0",
    "len(c.stashed_settings) > 0",
    "any(source.network for source in c.code_from)",
    "any(source.program == 'cat' for source in c.input_from)",
]
# The members of each group differ in their words, and mostly have one outline.
COMMAND_GROUPS = [
    ["rm a.txt", "rm -f b.txt", "rm $NAME", "sudo rm a.txt"],
    ["cat a.txt", "cat b.txt", "cat", "cat a.txt > b.txt"],
    ["git status", "git status -s", "git commit -m a.txt", "git commit", "git fetch -f"],
    ["echo a.txt", "echo -f", "echo $NAME", "$PROGRAM a.txt"],
    ["psql -c 'select 1'", "psql -c 'drop table users'", "psql"],
    ["curl https://example.com", "curl -f https://example.com", "sh", "sh -c 'echo a.txt'"],
]


def generate_condition(generator, depth):
    if depth and generator.random() < 0.6:
        return generator.choice([" and ", " or "]).join(f"({generate_condition(generator, depth - 1)})" for _ in "ab")
    if generator.random() < 0.4:
        condition = generator.choice(LINE_CONDITIONS)
    else:
        body = generator.choice([" and ", " or "]).join(generator.sample(COMMAND_CONDITIONS, 2))
        condition = f"{generator.choice(['any', 'all'])}({body} for c in line.commands)"
    return generator.choice(["{}", "not ({})"]).format(condition.replace("line.", "shell(args.command)."))


def decide_commands(policy, commands, workspace):
    gate = Gate.from_text(policy)
    decisions = [
        gate.session(context={"workspace": workspace, "is_trusted": index % 2 == 0}).preview(
            "run" if index % 5 else "spawn", {"command": command, "is_forced": index % 3 == 0}
        )
        for index, command in enumerate(commands)
    ]
    assert not any(decision.error for decision in decisions)
    return [decision.rules for decision in decisions]


@pytest.mark.parametrize("seed", range(2))
def test_violations_of_random_rules_are_the_same_without_outlines(seed, monkeypatch, tmp_path):
    generator = random.Random(seed)
    rules = {f"rule{index}": {"tools": "*", "require": generate_condition(generator, 2)} for index in range(20)}
    policy = json.dumps({"tools": {"run": {}, "spawn": {}}, "rules": rules})
    commands = [command for group in COMMAND_GROUPS for command in group]
    for _ in range(10):
        groups, operator = generator.sample(COMMAND_GROUPS, 2), generator.choice([" | ", " && ", "; "])
        commands += (operator.join(map(generator.choice, groups)) for _ in range(4))
    actual = decide_commands(policy, commands, str(tmp_path))
    monkeypatch.setattr(outlines, "get_outline", lambda tool, line: None)
    assert actual == decide_commands(policy, commands, str(tmp_path))
