"""Arguments and results, as they arrive."""

from decimal import Decimal

import pytest

from gatekeeper import Gate

POLICY = """
tools:
  free:
  pay: {params: {amount: number, note: string}, optional: [note]}
  loose: {params: {amount: number}, extra_args: allow}
  typed: {schema: {properties: {n: {type: integer, maximum: 3}}, required: [n]}}
rules:
  cap: {tools: pay, require: 0 < args.amount <= 100}
"""


def build_nested_json(levels):
    return '{"a":' * levels + "1" + "}" * levels


DENIED = {
    "cut JSON": ("free", "{", "not valid JSON"),
    "empty text": ("free", "", "not valid JSON"),
    "a list": ("free", "[]", "not a JSON object"),
    "a duplicate key": ("free", '{"o": {"a": 1, "a": 2}}', "appears twice"),
    "NaN as text": ("free", '{"a": NaN}', "NaN"),
    "NaN in a tuple": ("free", {"a": (float("nan"),)}, "NaN"),
    "an infinite decimal": ("free", {"a": Decimal("Infinity")}, "infinities"),
    "a float that overflows": ("free", '{"a": 1e400}', "infinities"),
    "a huge integer": ("pay", {"amount": 10**400}, "64-bit"),
    "a negative amount": ("pay", {"amount": -1000}, "amount"),
    "a number as text": ("pay", {"amount": "50"}, "number"),
    "a boolean as a number": ("pay", {"amount": True}, "number"),
    "a required null": ("pay", {"amount": None}, "required"),
    "an extra argument": ("pay", {"amount": 1, "nte": "x"}, "did you mean 'note'"),
    "a schema's bound": ("typed", {"n": 4}, "maximum"),
    "extra to a schema": ("typed", {"n": 1, "m": 1}, "no argument 'm'"),
    "a key that is no text": ("free", {1: 2}, "not valid JSON"),
    "a surrogate": ("free", '{"a": "\\ud800"}', "not valid JSON"),
    "too large": ("free", {"a": "x" * 2**22}, "4 MiB"),
    "too deep": ("free", build_nested_json(65), "limit of 64"),
    "far too deep": ("free", build_nested_json(50_000), "limit of 64"),
}
ALLOWED = {
    "JSON text": ("pay", '{"amount": 100}'),
    "null as absent": ("pay", {"amount": 1, "note": None, "other": None}),
    "allowed extras": ("loose", {"amount": 1, "other": 2}),
    "the deepest": ("free", build_nested_json(64)),
}


@pytest.mark.parametrize(("tool", "args", "expected_text"), DENIED.values(), ids=DENIED)
def test_invalid_arguments_are_denied(tool, args, expected_text):
    decision = Gate.from_text(POLICY).session().check(tool, args)
    assert (decision.verdict, decision.remedy.kind) == ("deny", "arguments")
    assert expected_text in decision.message


@pytest.mark.parametrize(("tool", "args"), ALLOWED.values(), ids=ALLOWED)
def test_valid_arguments_are_allowed(tool, args):
    assert Gate.from_text(POLICY).session().check(tool, args).allowed


def test_decision_holds_copy_of_arguments():
    args = {"to": ["a"]}
    decision = Gate.from_text(POLICY).session().check("free", args)
    args["to"].append("b")
    assert decision.args == {"to": ["a"]}


RESULTS = {
    "json": ("json", '{"n": 1}', "succeeded"),
    "yaml": ("yaml", "n: 1\nday: 2027-01-02\nzip: 007", "succeeded"),
    "python": ("python", " {'n': 1, 'p': '\\d', 't': (None,)}\n", "succeeded"),
    "a value": ("text", {"n": 1}, "succeeded"),
    "cut json": ("json", '{"n": 1', "lost"),
    "deep json": ("json", build_nested_json(65), "lost"),
    "a duplicate in yaml": ("yaml", "n: 2\nn: 1", "lost"),
    "code": ("python", "dict(n=1)", "lost"),
    "an overflow": ("python", f"1{'0' * 400}+1j", "lost"),
    "too large": ("text", "x" * (2**24 + 1), "lost"),
    "failed_if before parse": ("json", "Error: none", "failed"),
}


@pytest.mark.parametrize(("language", "result", "status"), RESULTS.values(), ids=RESULTS)
def test_result_parsing_yields_expected_status(language, result, status):
    session = Gate.from_text(f"""
        records: {{r: }}
        tools: {{use: , get: {{parse: {language}, failed_if: text.startswith('Error'), effects: [learn: r]}}}}
        rules: {{one: {{tools: use, require: r.n == 1}}}}
    """).session()
    assert session.record(session.check("get"), result).status == status
    assert session.preview("use").allowed is (status == "succeeded")
