"""Every consumer of a tool's JSON Schema resolves a `$ref` as the validator does."""

import json

import pytest

from gatekeeper.analysis.json_schema.examples import generate_sample_arguments
from gatekeeper.analysis.json_schema.normalization import normalize_arguments
from gatekeeper.analysis.json_schema.references import resolve_reference
from tests.support.cli import run_cli

AMOUNT = {"type": "integer", "minimum": 700, "maximum": 710}
DEFINITIONS = {"plain": AMOUNT, "a/b": AMOUNT, "a~b": AMOUNT, "a b": AMOUNT, "union": {"anyOf": [AMOUNT]}}


@pytest.fixture(params=["plain", "a~1b", "a~0b", "a%20b", "union/anyOf/0"])
def schema(request):
    properties = {"amount": {"$ref": f"#/$defs/{request.param}"}}
    return {"type": "object", "properties": properties, "required": ["amount"], "$defs": DEFINITIONS}


@pytest.fixture
def check_policy(tmp_path, schema):
    def run_check(condition, *options, **sections):
        policy = {
            "version": 1,
            "facts": {"paid": ""},
            "tools": {"pay": {"schema": schema, "effects": [{"set": "paid"}]}},
            "rules": {"probe": {"tools": ["pay"], "require": condition}},
            **sections,
        }
        (tmp_path / "policy.yaml").write_text(json.dumps(policy))
        result = run_cli("check", tmp_path / "policy.yaml", "--format", "json", "--refutations", tmp_path, *options)
        return result.rows[0]

    return run_check


def get_codes(report):
    return [finding["code"] for finding in report["findings"]]


def test_normalization_inlines_referenced_schema(schema):
    assert normalize_arguments(schema).schema["properties"] == {"amount": AMOUNT}


def test_example_satisfies_referenced_schema(schema):
    assert generate_sample_arguments(schema) == {"amount": 700}


def test_lint_finds_type_error_through_reference(check_policy):
    assert "wrong-type" in get_codes(check_policy("not paid and args.amount == 'high'", "--no-solver"))


def test_solver_finds_rule_that_contradicts_referenced_bounds(check_policy):
    assert "never-passes" in get_codes(check_policy("not paid and args.amount < 5"))


def test_counterexample_satisfies_referenced_schema(check_policy):
    report = check_policy("not paid", "--no-solver", never={"payment": "paid"})
    assert [proof["status"] for proof in report["proofs"]] == ["refuted"]


@pytest.mark.parametrize(
    "reference", ["#/$defs/a/b", "#/$defs/union/anyOf/1", "#/$defs/union/anyOf/x", "#anchor", "other.json#/$defs", 3]
)
def test_dangling_or_external_reference_resolves_to_none(reference):
    assert resolve_reference(reference, {"$defs": DEFINITIONS}) is None
