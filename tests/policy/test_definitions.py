"""Definitions are checked once, and large ones are translated once."""

import json

import pytest

from gatekeeper import Gate, PolicyError

# Over 1,000 nodes, so that its uses share one translation.
LARGE = "[x for x in args.xs if x not in [" + ", ".join(f"args.n + {n}" for n in range(300)) + "]]"


def load_gate(define, rules, tools=None):
    rules = {name: {"tools": [name], "require": source} for name, source in rules.items()}
    return Gate.from_text(json.dumps({"define": define, "tools": tools or dict.fromkeys(rules), "rules": rules}))


def list_errors(*arguments):
    with pytest.raises(PolicyError) as caught:
        load_gate(*arguments)
    return [fault.message for fault in caught.value.faults]


@pytest.mark.parametrize("source", ["true", "outer", "outer and inner"])
def test_invalid_definition_is_reported_once_whether_or_not_it_is_used(source):
    assert list_errors({"inner": "missing > 1", "outer": "not inner"}, {"t": source}) == ["unknown name 'missing'"]


def test_large_definition_gives_its_own_value_in_each_use():
    rules = {"empty": "len(others) == 0", "nested": "all(len([y for y in others if y > x]) < 2 for x in others)"}
    session = load_gate({"others": LARGE}, rules).session()
    verdicts = [session.preview(tool, {"n": 0, "xs": xs}).verdict for tool in rules for xs in ([1], [400, 500, 600])]
    assert verdicts == ["allow", "deny", "allow", "deny"]


def test_large_definition_is_checked_against_the_arguments_of_each_rule():
    tools = {"complete": {"params": {"n": "integer", "xs": "array"}}, "partial": {"params": {"xs": "array"}}}
    assert list_errors({"others": LARGE}, dict.fromkeys(tools, "len(others) == 0"), tools) == ["unknown argument 'n'"]


def test_use_in_a_loop_does_not_meter_another_use_of_a_small_definition():
    rules = {"looped": "all(is_small for x in args.xs)", "plain": "is_small"}
    policy = load_gate({"is_small": "args.n < 5"}, rules).policy
    assert not any(node.is_metered for node in policy.rules["plain"].condition.walk_tree())


def test_definition_in_a_loop_is_computed_again_for_each_call_of_a_plan():
    policy = """
facts: {done(k): }
define: {allowed: "[k for k in ['a', 'b'] if k == args.k]"}
tools: {prepare: {suggest: true, effects: [set: done(args.k)]}, finish: }
rules:
  listed: {tools: prepare, require: "any(len(allowed) > 0 for n in [1])"}
  prepared: {tools: finish, require: "done('c') or done('b')"}
"""
    remedy = Gate.from_text(policy).session().preview("finish", {}).remedy
    assert [(step.tool, step.args) for step in remedy.steps] == [("prepare", {"k": "b"})]
