"""The JSON Schemas agree with the models that read the files."""

import copy
import json

import jsonschema_rs
import pytest
from pydantic import ValidationError

from gatekeeper.analysis.editor_schemas import MODELS
from gatekeeper.policy.yaml_reader import read_yaml
from tests.support.cli import ROOT, run_cli

FILES = [*ROOT.glob("policies/*.yaml"), *ROOT.glob("scenarios/**/*.yaml"), *ROOT.glob("gatekeeper/**/starter/*.yaml")]


@pytest.fixture(scope="module")
def schemas():
    return {kind: json.loads(run_cli("schema", kind).out) for kind in MODELS}


@pytest.fixture(scope="module")
def validate_with_schema_and_model(schemas):
    """Whether the schema takes a file's contents, and whether the model does."""
    validators = {kind: jsonschema_rs.validator_for(schema, offline=True) for kind, schema in schemas.items()}

    def validate(data):
        kind = "scenario" if "steps" in data else "policy"
        try:
            return validators[kind].is_valid(data), bool(MODELS[kind].model_validate(data))
        except ValidationError:
            return validators[kind].is_valid(data), False

    return validate


def test_schema_accepts_every_shipped_file(validate_with_schema_and_model):
    assert FILES
    assert [
        file
        for file in FILES
        if validate_with_schema_and_model(read_yaml(file.read_text(encoding="utf-8"))) != (True, True)
    ] == []


def iter_mappings(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iter_mappings(child)


@pytest.mark.parametrize("file", ["policies/shop.yaml", "scenarios/1-refund.yaml", "scenarios/2-incident.yaml"])
def test_schema_rejects_misspelled_key_when_model_does(validate_with_schema_and_model, file):
    data, rejected_count = read_yaml((ROOT / file).read_text()), 0
    for mapping in list(iter_mappings(data)):
        original_mapping = copy.copy(mapping)
        for key in original_mapping:
            mapping[f"{key}x"] = mapping.pop(key)
            by_schema, by_model = validate_with_schema_and_model(data)
            assert by_schema == by_model, key
            rejected_count += not by_schema
            mapping.clear()
            mapping.update(original_mapping)
    assert rejected_count > 15


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("{include: coding, rules: , facts: {a: , b: text}, redact: email}", True),
        ("tools: {a: , b: text, c: {params: , cost: 2}, d: {params: {x: any, y: {enum: [1]}}, optional: x}}", True),
        ("rules: {r: {tools: a, require: true}}", True),
        ("redact: [email, {fields: token, kinds: email}]", True),
        ("version: 2", False),
        ("tools: {a: {params: {x: strng}}}", False),
        ("rules: {r: {tools: []}}", False),
        ("rules: {r: {tools: a, otherwise: aks}}", False),
        ("rules: {r: {tools: a, penalty: -1}}", False),
        ("limits: {l: {tools: a}}", False),
        ("redact: [emial]", False),
        ("{now: 2027-01-02, given: [a], steps: [rank, plan, approve, {user: 7}, {reject: kim}]}", True),
        ("steps: [{tool: a, args: '{}', expect: {remedy: {kind: steps, steps: [b, {c: {x: 1}}, [d, {}]]}}}]", True),
        ("steps: [{call: {tool: a, args: {}}}, {given: {facts: {a: true}}}, {plan: {goal: a}, expect: [a]}]", True),
        ("steps: [{rank: {candidates: [a, {call: b}]}, expect: a}, {rank: own, expect: {ranked: a}}]", True),
        ("steps: []", False),
        ("steps: [{call: a, expect: alow}]", False),
        ("steps: [{call: {tool: a, agrs: {}}}]", False),
        ("steps: [{call: a, expect: {remedy: step}}]", False),
    ],
)
def test_schema_and_model_accept_shorthand_and_reject_typos(validate_with_schema_and_model, text, is_valid):
    assert validate_with_schema_and_model(read_yaml(text)) == (is_valid, is_valid)


def test_schema_describes_every_key(schemas):
    for schema in schemas.values():
        closed_schemas = [part for part in iter_mappings(schema) if part.get("additionalProperties") is False]
        undescribed_keys = {
            key for part in closed_schemas for key, value in part["properties"].items() if "description" not in value
        }
        assert closed_schemas
        assert undescribed_keys <= {"candidates", "goal"}  # as wrappers, in the long way to write `rank` and `plan`
