"""A reused explanation must equal the one that the call would get on its own."""

import json
import random

import pytest

from gatekeeper import Gate
from gatekeeper.decision import explanation_templates

CONDITIONS = [
    "args.amount > 5",
    "args.amount + args.fee <= 7",
    "args.amount < args.fee",
    "args.amount <= maximums[args.region]",
    "args.amount <= context.maximum",
    "args.region in ['eu', 'us']",
    "args.region == 'eu'",
    "args.note.startswith('a')",
    "'b' in args.note",
    "matches(args.note, '^a|x$')",
    "matches(args.note, args.region)",
    "len(args.note) > 2",
    "len(args) > 4",
    "has(args.fee)",
    "args.is_urgent",
    "is_large(args.amount)",
    "is_large(args.fee)",
    "tool == 'pay'",
    "calls('pay') > 0",
]
MESSAGES = [None, None, "Not allowed", "{args.amount} is not allowed", "{context.maximum} is the maximum"]
VALUES = {
    "amount": [1, 4, 6, 9, 2.5, "9"],
    "fee": [0, 3, 8, None],
    "region": ["eu", "us", "jp"],
    "note": ["a", "abc", "bcd", "password=hunter2x"],
    "is_urgent": [True, False],
}


def generate_condition(generator, depth):
    if depth == 0 or generator.random() < 0.4:
        return generator.choice(["{}", "not ({})"]).format(generator.choice(CONDITIONS))
    operands = (f"({generate_condition(generator, depth - 1)})" for _ in range(2))
    return generator.choice([" and ", " or "]).join(operands)


def generate_policy(generator):
    rules = {}
    for index in range(generator.randint(1, 3)):
        fields = generator.choice([["when"], ["require"], ["when", "require"]])
        rule = {"tools": ["pay"], **{field: generate_condition(generator, 2) for field in fields}}
        if message := generator.choice(MESSAGES):
            rule["message"] = message
        rules[f"rule{index}"] = rule | generator.choice([{}, {}, {"otherwise": "ask"}])
    declarations = {"constants": {"maximums": {"eu": 5, "us": 2}}, "define": {"is_large(value)": "value * 2 > 7"}}
    return json.dumps({**declarations, "tools": {"pay": {}}, "rules": rules})


def explain_calls(policy, calls):
    gate = Gate.from_text(policy)
    decisions = [gate.session(context={"maximum": maximum}).preview("pay", args) for maximum, args in calls]
    return [(decision.verdict, decision.reasons, decision.remedy, decision.message) for decision in decisions]


@pytest.mark.parametrize("seed", range(60))
def test_explanations_of_random_rules_are_the_same_without_templates(seed, monkeypatch):
    generator = random.Random(seed)
    policy = generate_policy(generator)
    calls = [
        (generator.randrange(9), {name: generator.choice(values) for name, values in VALUES.items()}) for _ in range(30)
    ]
    actual = explain_calls(policy, calls)
    monkeypatch.setattr(explanation_templates, "MAX_TEMPLATES_PER_TOOL", 0)
    assert actual == explain_calls(policy, calls)


@pytest.mark.parametrize("field", ["when", "require"])
@pytest.mark.parametrize("message", MESSAGES)
def test_explanations_of_a_pattern_rule_are_the_same_without_templates(field, message, monkeypatch):
    rule = {"tools": ["pay"], field: "matches(args.note, '^a|x$')", **({"message": message} if message else {})}
    policy = json.dumps({"tools": {"pay": {}}, "rules": {"pattern": rule}})
    calls = [(1, {"amount": index, "note": note}) for index, note in enumerate([*VALUES["note"], "", "zz", 5, None])]
    actual = explain_calls(policy, calls)
    monkeypatch.setattr(explanation_templates, "MAX_TEMPLATES_PER_TOOL", 0)
    assert actual == explain_calls(policy, calls)


def test_second_denial_by_one_rule_quotes_only_its_own_values():
    gate = Gate.from_text("tools: {pay: {}}\nrules: {maximum: {tools: pay, require: args.amount <= 5}}")
    gate.session().check("pay", {"amount": 1234})
    decision = gate.session().check("pay", {"amount": 6})
    assert decision.reasons[0].conditions[0].values == {"args.amount": 6}
    assert "1234" not in decision.message


def test_mutating_a_bound_does_not_change_the_remedy_of_a_later_call():
    gate = Gate.from_text("tools: {pay: {}}\nrules: {region: {tools: pay, require: \"args.region in ['eu', 'us']\"}}")
    gate.session().check("pay", {"region": "jp"}).remedy.bounds[0].value.pop()
    assert gate.session().check("pay", {"region": "jp"}).remedy.bounds[0].value == ["eu", "us"]


def test_reload_with_another_constant_changes_the_explanation(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text("tools: {pay: {}}\nrules: {maximum: {tools: pay, require: args.amount <= 5}}")
    gate = Gate(path)
    session = gate.session()
    assert "at most 5" in session.check("pay", {"amount": 9}).message
    path.write_text(path.read_text().replace("5", "7"))
    gate.reload()
    assert "at most 7" in session.check("pay", {"amount": 9}).message
