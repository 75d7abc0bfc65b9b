"""Operators, functions and methods. None stands for unknown or an error."""

import pytest

from gatekeeper import Gate
from tests.expr.probe import create_gate, evaluate_condition

ARGS = {
    "n": 7,
    "x": 0.1,
    "s": "Ab c",
    "digits": "50",
    "flag": True,
    "nothing": None,
    "from": "kim",
    "big": 2**63,
    "xs": [3, 1, 2],
    "empty": [],
    "o": {"a": 1, "gone": None},
    "id": "A1",
    "pairs": [["a", 1], ["b", 2]],
}
SECTIONS = {
    "constants": {"banned": ["eu"], "cutoff": "2020-03-01", "caps": {"gold": 9}},
    "facts": {"done(k)": None},
    "records": {"order[k]": None},
    "define": {"total(k)": "order[k].total", "given(x)": "has(x)", "learnt(r)": "known(r)"},
}
CASES = {
    "decimals are exact": ("args.x + 0.2 <= 0.3 and args.x * 3 == 0.3", True),
    "integer arithmetic": ("[args.n // 2, args.n % 4, args.n / 2, -args.n] == [3, 3, 3.5, -7]", True),
    "a chain": ("0 < args.n < 7", False),
    "division by zero": ("args.n / 0 > 1", None),
    "an integer past 64 bits": ("args.big * args.big > 0", None),
    "a string against a number": ("args.digits != 50", None),
    "a boolean against a number": ("args.flag == 1", None),
    "unlike items of lists": ("args.xs != ['3', '1', '2']", None),
    "a number as a condition": ("args.n", None),
    "a missing field in a negative test": ("args.region not in banned", None),
    "a list in a negative test": ("args.xs not in banned", None),
    "in on a string": ("'A' in args.s", None),
    "iterating a string": ("all(c != 'z' for c in args.s)", None),
    "a Python attribute": ("args.s.__class__ != null", None),
    "null is missing": ("args.nothing != 'a'", None),
    "null is absent": ("has(args.nothing) or 'nothing' in args or 'gone' in args.o or 'nothing' in args.keys()", False),
    "a test for null": ("args.nothing == null and args.absent is None and args.n != null", True),
    "has through an absent link": ("has(args.absent.deeper)", False),
    "a keyword as a key": ("args.from == 'kim' and '.from' == '.' + 'from'", True),
    "unknown or true": ("order['B'].total > 1 or args.flag", True),
    "error and false": ("args.absent > 1 and not args.flag", False),
    "unknown in a filter": ("len([x for x in args.xs if order['B'].total > x]) == 0", None),
    "unknown in a choice": ("true if order['B'].open else true", None),
    "integer keys are text": ("done(args.n) and done('7') and not done(8)", True),
    "a float as a key": ("done(args.x)", None),
    "a parameter as a key": ("total(args.id) == 90", True),
    "a parameter in has and known": ("given(args.n) and learnt(order['A1']) and not learnt(order['B'])", True),
    "tuples": ("(args.id, args.n) in [('A1', 7)] and args.s.startswith(('x', 'A'))", True),
    "slices": ("args.xs[1:] == [1, 2] and args.s[-1] == 'c'", True),
    "sets": ("set(args.xs) - {1} == {2, 3} and {1} <= set(args.xs) & {1, 9} | {4}", True),
    "unpacking": ("{k: v + 1 for k, v in args.pairs} == {'a': 2, 'b': 3}", True),
    "aggregates": ("[sum(args.xs), len(args.xs), min(args.xs), max(args.n, 9)] == [6, 3, 1, 9]", True),
    "an empty max": ("max(args.empty) < 1", None),
    "a default for max": ("max(args.empty, default=0) == 0", True),
    "rounding": ("[round(2.675, 2), ceil(args.x), floor(args.x), abs(-args.n)] == [2.68, 1, 0, 7]", True),
    "sorting": ("sorted(args.xs, reverse=True) == [3, 2, 1]", True),
    "zip of unequal lengths": ("all(a == b for a, b in zip(args.xs, args.empty))", None),
    "conversion": ("int(args.digits) == 50 and str(args.n) == '7'", True),
    "NaN by conversion": ("float('na' + args.from[:0] + 'n') > 1", None),
    "string methods": ("'-'.join(args.s.lower().split()).replace('b', '') == 'a-c'", True),
    "object methods": ("args.o.get('gone', 5) == 5 and caps.items() == [['gold', 9]]", True),
    "a word boundary": (r"matches(args.s, '\bc\b') and findall(args.s, '\b\w') == ['A', 'c']", True),
    "groups": (r"findall(args.id, '(\D)(\d)') == [['A', '1']] and findall(args.id, 'A(.)') == ['1']", True),
    "a pattern from a call": ("matches('xA1', args.id) and contains(args.s, 'b c')", True),
    "a date in constants": ("time('2020-03-02T00:00Z') - time(cutoff) == duration('24h') and now > time(cutoff)", True),
    "said": ("said('KIM') and said(args.n) and not said('bank.com') and not said('')", True),
    "said exactly": ("said(args.from, exact=True)", False),
    "calls": ("calls('t') == 0", True),
    "comments and line breaks": ("args.flag  # why\nand args.n > 7", False),
}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_expression_evaluates_to_expected_value(source, expected):
    session = create_gate(source, **SECTIONS).session()
    session.user_said("Kim wants 7 from my-bank.com")
    session.given(["done(7)"], {"order['A1']": {"total": 90}})
    assert evaluate_condition(session, ARGS) is expected


def test_message_names_missing_field():
    assert "`args.region` is missing" in create_gate("args.region not in ['eu']").session().check("t", {}).message


def build_expanding_expression(depth):
    return "args.xs" if not depth else f"[[v, v, v, v, v, v, v, v] for v in {build_expanding_expression(depth - 1)}]"


EXPENSIVE_CASES = {
    "nested loops": ("all(a == b or true for a in args.xs for b in args.xs)", {"xs": [0] * 1_000_001}),
    "a large value inside a small one": ("all(args.o == args.o for x in args.xs)", {"o": [[0] * 10**6], "xs": [1, 2]}),
    "a value that multiplies": (f"len(set({build_expanding_expression(12)})) == 1", {"xs": [1]}),
    "a long body": (f"all({' and '.join(['x == 1'] * 400)} for x in args.xs)", {"xs": [1] * 10_000}),
    "a large pattern": ("matches(args.s, args.p)", {"s": "a" * 3_000_000, "p": "(a|b){1000}c{1000}"}),
}


@pytest.mark.parametrize(("source", "args"), EXPENSIVE_CASES.values(), ids=EXPENSIVE_CASES)
def test_expression_over_step_limit_is_denied(source, args):
    decision = create_gate(source).session().preview("t", args)
    assert decision.verdict == "deny"
    assert "1,000,000 evaluation steps" in decision.message


def test_explanation_over_step_limit_reports_unsatisfied_rule():
    gate = create_gate("args.n == 1 and all(a == b or true for a in args.xs for b in args.xs)")
    decision = gate.session().preview("t", {"n": 2, "xs": [0] * 1_000_001})
    assert decision.reasons[0].message.endswith("is not satisfied")


def test_unfolded_constant_counts_toward_step_limit():
    define = {"big": "a.replace('a', a).replace('a', 'aaaaaaaa')", "many": f"[{', '.join(['big + big'] * 100)}]"}
    gate = create_gate("len(many) == 100", constants={"a": "a" * 1000}, define=define)
    assert gate.session().preview("t", {}).rules == ["gate.steps"]


def test_exception_in_application_function_denies():
    text = "tools: {t: }\nrules: {r: {tools: t, require: inverse(args.n) > 0}}"
    session = Gate.from_text(text, functions={"inverse": lambda n: 1 / n}).session()
    assert [session.preview("t", {"n": n}).verdict for n in (2, 0)] == ["allow", "deny"]
