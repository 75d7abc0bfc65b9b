"""Every interpreter of expression trees handles every member of `Op`."""

import json
from typing import get_args

import pytest

from gatekeeper import Gate
from gatekeeper.expr.nodes import Op
from tests.support.cli import run_cli

# By operator, a condition that contains it and is true after `fetch`. A wildcard is valid only in an effect.
CONDITIONS = {
    "const": "args.amount == 2",
    "args": "len(args) == 3",
    "context": "not has(context.blocked)",
    "tool": "tool == 'ship'",
    "now": "now > time('2001-01-01T00:00:00Z')",
    "messages": "len(messages) == 0",
    "variable": "any(item == 1 for item in args.items)",
    "field": "args.items[0] == 1",
    "has": "has(args.items[0]) or has(order[args.id].total)",
    "fact": "checked(args.id)",
    "record": "order[args.id].total == 5",
    "known": "known(order[args.id])",
    "and": "args.amount > 1 and args.amount < 3",
    "or": "args.amount > 7 or args.amount == 2",
    "not": "not args.amount > 7",
    "if": "args.amount == 2 if checked(args.id) else args.amount == 3",
    "all": "all(item < 2 for item in args.items)",
    "any": "any(item < 2 for item in args.items)",
    "each": "sum([item for item in args.items]) == 1",
    "compare": "args.amount <= 2",
    "apply": "abs(args.amount) == 2",
}
ARGUMENTS = {"id": "A1", "amount": 2, "items": [1]}


def write_policy(path, condition):
    fetch_effects = [{"set": "checked(args.id)"}, {"set": "paid(args.id)"}, {"learn": "order[args.id]"}]
    ship_parameters = {"id": "string", "amount": "integer", "items": {"type": "array", "items": {"type": "integer"}}}
    policy = {
        "version": 1,
        "facts": {"checked(id)": "", "paid(id)": "", "shipped(id)": ""},
        "records": {"order[id]": ""},
        "tools": {
            "fetch": {"params": {"id": "string"}, "read_only": True, "effects": fetch_effects},
            "ship": {"params": ship_parameters, "effects": [{"set": "shipped(args.id)"}, {"clear": "checked(_)"}]},
        },
        "rules": {"probe": {"tools": ["ship"], "require": f"paid(args.id) and ({condition})"}},
        "never": {"unpaid(id)": "shipped(id) and not paid(id)", "any-shipment(id)": "shipped(id)"},
    }
    path.write_text(json.dumps(policy))
    return path


def test_conditions_cover_every_operator():
    assert {*CONDITIONS, "wildcard"} == set(get_args(Op))


@pytest.mark.parametrize("op", CONDITIONS)
def test_gate_plans_for_and_evaluates_condition_with_operator(tmp_path, op):
    gate = Gate(write_policy(tmp_path / "policy.yaml", CONDITIONS[op]))
    assert op in gate.policy.rules["probe"].condition.referenced_names
    session = gate.session("operators")
    assert [step.tool for step in session.preview("ship", ARGUMENTS).remedy.steps] == ["fetch"]
    session.record(session.check("fetch", {"id": "A1"}), {"total": 5})
    assert session.preview("ship", ARGUMENTS).verdict == "allow"


@pytest.mark.parametrize("op", CONDITIONS)
def test_check_proves_only_true_claims_about_condition_with_operator(tmp_path, op):
    policy = write_policy(tmp_path / "policy.yaml", CONDITIONS[op])
    stricter = write_policy(tmp_path / "stricter.yaml", f"({CONDITIONS[op]}) and args.amount > 100")
    report = run_cli("check", policy, "--format", "json", "--refutations", tmp_path).rows[0]
    assert [proof["status"] for proof in report["proofs"]] == ["proved", "refuted"]
    report = run_cli("check", stricter, "--against", policy, "--format", "json", "--refutations", tmp_path).rows[0]
    assert report["proofs"][0]["status"] == "proved"
