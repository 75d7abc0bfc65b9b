"""The solver finds logic errors in a policy, and calls that a new policy allows but an old one blocks."""

import json
from pathlib import Path

import pytest

pytest.importorskip("z3")

from gatekeeper import Gate
from gatekeeper.analysis.smt import compare_policies, find_logic_errors
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.cli import main
from gatekeeper.replay.scenarios.writing import serialize_scenario

POLICIES = sorted((Path(__file__).parents[2] / "policies").glob("*.yaml"))
PARAMS = {"n": "number", "k": "integer", "s": "string", "xs": "array"}
ASK, SHADOW = {"otherwise": "ask"}, {"mode": "shadow"}


def build_document(*rules, pay=None, look=None, **sections):
    """Build a policy document; each of `rules` is a `require` condition or a (condition, options) pair."""
    pairs = (rule if type(rule) is tuple else (rule, {}) for rule in rules)
    rule_definitions = [{"tools": ["pay"], **({"require": text} if text else {}), **options} for text, options in pairs]
    return {
        "version": 1,
        "facts": {"paid(s)": "paid"},
        "records": {"order[s]": "an order"},
        "tools": {
            "pay": {"params": PARAMS, "effects": [{"set": "paid(args.s)"}], **(pay or {})},
            "look": {"params": PARAMS, "parse": "json", "effects": [{"learn": "order[args.s]"}], **(look or {})},
        },
        "rules": dict(zip("abcdefg", rule_definitions, strict=False)),
        **sections,
    }


def load_policy(content):
    return Gate.from_text(json.dumps(content), store="memory://", functions={"score": len}).policy


def override_params(**schemas):
    return {"params": PARAMS | schemas}


def build_limit_document(*rules, **settings):
    return build_document(*rules, limits={"cap": {"tools": ["pay"], **settings}})


def build_max_age_document(max_age):
    return build_document("args.n <= order[args.s].total", records={"order[s]": {"max_age": max_age}})


LOGIC_ERROR_CASES = {
    "two of four conflict": (
        build_document("args.n > 100", "args.s != 'x'", "args.n != 70", "args.n < 50"),
        [("never-passes", "rules 'a' and 'd' can never pass together, so every call of pay is denied")],
    ),
    "three are preferred to four": (
        build_document(
            "args.n > 0", "args.k > args.n", "len(args.s) > args.k", "len(args.s) < 2", "args.k < 1 or args.n < 0"
        ),
        [("never-passes", "'a', 'b' and 'e' can never pass together")],
    ),
    "a rule that is always an error is told of once": (build_document("args.s > 3"), [("never-passes", "rule 'a'")]),
    "three in a ring": (
        build_document("args.n < args.k", "args.k < 5", "args.n > 4"),
        [("never-passes", "'a', 'b' and 'c'")],
    ),
    "no integer between": (build_document("1 < args.k < 2"), [("never-passes", "with the declared parameters")]),
    "an enum": (
        build_document("args.s.startswith('c')", pay=override_params(s={"enum": ["a", "b"]})),
        [("never-passes", "with the declared parameters")],
    ),
    "a fact both ways": (build_document("paid(args.s)", "not paid(args.s)"), [("never-passes", "'a' and 'b'")]),
    "a pattern both ways": (
        build_document("matches(args.s, 'x+')", (None, {"when": "matches(args.s, 'x+')"})),
        [("never-passes", "'a' and 'b'")],
    ),
    "a conflict that asks": (
        build_document("args.n > 9", ("args.n < 5", ASK)),
        [("never-passes", "or needs approval")],
    ),
    "counts": (build_document("calls('look') < 1", "calls('look') > 2"), [("never-passes", "'a' and 'b'")]),
    "bounded already": (
        build_document("args.n >= 0", pay=override_params(n={"type": "number", "minimum": 1})),
        [("never-fails", "'a' can never fail with the declared parameters")],
    ),
    "or for and": (build_document("args.s != 'a' or args.s != 'b'"), [("never-fails", "'a'")]),
    "or for and, in the context": (build_document("context.r != 'a' or context.r != 'b'"), [("never-false", "'a'")]),
    "a looser bound": (build_document("args.n < 100", "args.n < 10"), [("redundant-rule", "'a' is redundant")]),
    "twins": (build_document("said(args.s)", "said(args['s'])"), [("redundant-rule", "'b' is redundant")]),
    "the narrower twin": (
        build_document("args.n < 9", ("args.n < 9", {"tools": ["*"]})),
        [("redundant-rule", "'a' is redundant")],
    ),
    "asks what is denied": (build_document(("args.n < 100", ASK), "args.n < 10"), [("redundant-rule", "'a' is")]),
    "loops": (
        build_document("all(x < 5 for x in args.xs)", "all(y < 9 for y in args.xs)"),
        [("redundant-rule", "'b' is redundant")],
    ),
    "denies beyond what asks": (build_document("args.n < 100", ("args.n < 10", ASK)), []),
    "a shadow rule stops nothing": (
        build_document("args.n < 100", ("args.n < 10", SHADOW), ("args.n > 200", SHADOW)),
        [],
    ),
    "a penalty stops nothing": (build_document("args.n < 100", ("args.n < 10", {"penalty": 1})), []),
    "needed on another tool": (build_document(("args.n < 100", {"tools": ["pay", "look"]}), "args.n < 10"), []),
    "needed on unlisted tools": (
        build_document(("args.n < 100", {"tools": ["p*"]}), "args.n < 10", unlisted_tools="allow"),
        [],
    ),
    "meant to block": (build_document((None, {}), (None, ASK), "args.n < 10", (None, {"when": "tool == 'pay'"})), []),
    "switched off": (build_document(("args.n < 5", {"when": "strict"}), constants={"strict": False}), []),
    "decimals": (build_document("args.n == 0.1", "args.n + 0.2 == 0.3 and args.k > 0"), []),
    "rounding": (build_document("args.n > 0", "args.n + 1 == 1"), []),
    "different patterns": (build_document("matches(args.s, 'a')", "not matches(args.s, 'b')"), []),
}


@pytest.mark.parametrize(("content", "expected"), LOGIC_ERROR_CASES.values(), ids=LOGIC_ERROR_CASES)
def test_solver_reports_expected_logic_errors(content, expected):
    budget = TimeBudget(60)
    findings = list(find_logic_errors(load_policy(content), budget))
    assert [finding.code for finding in findings] == [code for code, _ in expected]
    assert all(text in finding.diagnostic.message for finding, (_, text) in zip(findings, expected, strict=True))
    assert not budget.unfinished


@pytest.mark.parametrize("path", POLICIES, ids=lambda path: path.stem)
def test_shipped_policy_equals_itself(path):
    new, old = (Gate(path, store="memory://").policy for _ in range(2))
    # With no time at all, since what is unchanged takes no solving.
    assert [proof.status for proof in compare_policies(new, old, TimeBudget(0))] == ["proved"]


ONCE, WITHIN = "not paid(args.s)", "args.n <= order[args.s].total"
CUTOFF = "now < time('2027-06-01T00:00:00')"
# The old policy, then a looser one.
LOOSENINGS = {
    "a bound": (build_document("args.n < 10"), build_document("args.n <= 10")),
    "a constant": tuple(build_document("args.s in names", constants={"names": names}) for names in (["a"], ["a", "b"])),
    "a rule dropped": (build_document(WITHIN, ONCE, "said(args.s)"), build_document(WITHIN, "said(args.s)")),
    "seen for said": (build_document("said(args.s)"), build_document("said(args.s) or seen(args.s)")),
    "a role": (build_document("args.n < 9"), build_document(("args.n < 9", {"when": "context.role != 'boss'"}))),
    "to shadow": (build_document(ONCE), build_document((ONCE, SHADOW))),
    "to a penalty": (build_document(ONCE), build_document((ONCE, {"penalty": 2}))),
    "deny to ask": (build_document("args.n < 9"), build_document(("args.n < 9", ASK))),
    "fewer tools": (build_document(("args.n < 9", {"tools": ["*"]})), build_document("args.n < 9")),
    "a type": (build_document(), build_document(pay=override_params(k="number"))),
    "a maximum": (build_document(pay=override_params(n={"type": "number", "maximum": 5})), build_document()),
    "optional": (build_document(), build_document(pay={"optional": ["s"]})),
    "extra arguments": (build_document(), build_document(pay={"extra_args": "allow"})),
    "a pattern": (build_document(pay=override_params(s={"type": "string", "pattern": r"^A\d{3}$"})), build_document()),
    "a prefix": (build_document("args.s.startswith('/tmp/a')"), build_document("args.s.startswith('/tmp')")),
    "each item": (build_document("all(x.n < 5 for x in args.xs)"), build_document("all(x.n < 9 for x in args.xs)")),
    "a length": (build_document("len(args.xs) <= 3"), build_document("len(args.xs) <= 5")),
    "a sum": (build_document("args.n + args.k <= 100"), build_document("args.n + args.k <= 200")),
    "unlisted to ask": (build_document(), build_document(unlisted_tools="ask")),
    "unlisted to allow": (build_document(unlisted_tools="ask"), build_document(unlisted_tools="allow")),
    "a glob": tuple(build_document((None, {"tools": [g]}), unlisted_tools="allow") for g in ("drop_*", "drop_table*")),
    "a count": (build_limit_document(ONCE, max=3), build_limit_document(ONCE, max=5)),
    "a total": tuple(build_limit_document("args.n <= 200", sum="args.n", max=maximum) for maximum in (1000, 2000)),
    "a window": (build_limit_document(max=2, per="24h"), build_limit_document(max=2, per="1h")),
    "a meter": (build_limit_document(meter="tokens", max=100), build_limit_document(meter="tokens", max=200)),
    "calls": (build_document("calls('look') >= 2"), build_document("calls('look') >= 1")),
    "repeats": (build_document("repeats() < 2"), build_document("repeats() < 4")),
    "max_age": (build_max_age_document("10m"), build_max_age_document("1h")),
    "the timezone": (build_document(CUTOFF), build_document(CUTOFF, timezone="America/New_York")),
}
# Where the other way round cannot be proved.
ONE_WAY_LOOSENINGS = {
    "a regex": (build_document("matches(args.s, '^(a|b)$')"), build_document("matches(args.s, '^(a|b|c)$')")),
    "a host": tuple(
        build_document(f"url(args.s).host in {hosts}") for hosts in (["a.example"], ["a.example", "b.example"])
    ),
    "a function": (build_document("score(args.s) < 3"), build_document("score(args.s) < 5 and args.k > 0")),
    "an effect dropped": (build_document(ONCE), build_document(ONCE, pay={"effects": []})),
    "one effect of two dropped": tuple(
        build_document(ONCE, WITHIN, pay={"effects": [{"forget": "order[args.s]"}, *effects]})
        for effects in ([{"set": "paid(args.s)"}], [])
    ),
    "an effect added": (
        build_document("paid(args.s)"),
        build_document("paid(args.s)", look={"effects": [{"set": "paid(args.s)"}]}),
    ),
    "failed_if dropped": (
        build_document("known(order[args.s])", look={"parse": "text", "failed_if": "text.startswith('Error')"}),
        build_document("known(order[args.s])", look={"parse": "text"}),
    ),
    "a limit's key": (build_limit_document(max=2), build_limit_document(max=2, by="args.s")),
}
ALL_LOOSENINGS = LOOSENINGS | ONE_WAY_LOOSENINGS


@pytest.mark.parametrize(("old", "new"), ALL_LOOSENINGS.values(), ids=ALL_LOOSENINGS)
def test_looser_policy_is_refuted_by_replayable_scenario(old, new, tmp_path, capsys):
    proofs = list(compare_policies(load_policy(new), load_policy(old), TimeBudget(60)))
    assert {proof.status for proof in proofs} == {"refuted"}
    scenario, policy = tmp_path / "scenario.yaml", tmp_path / "policy.yaml"
    scenario.write_text(serialize_scenario(proofs[0].scenario))
    for content, code in ((new, 0), (old, 1)):
        policy.write_text(json.dumps(content))
        assert main(["replay", str(scenario), "--policy", str(policy), "--format", "jsonl"]) == code
        calls = [line for line in map(json.loads, capsys.readouterr().out.splitlines()) if "verdict" in line]
        assert (calls[-1]["verdict"] == "allow") == (content is new)


@pytest.mark.parametrize(("new", "old"), LOOSENINGS.values(), ids=LOOSENINGS)
def test_stricter_policy_is_proved(new, old):
    assert [proof.status for proof in compare_policies(load_policy(new), load_policy(old), TimeBudget(60))] == [
        "proved"
    ]


def test_comparison_is_proved_when_only_new_policy_reads_state():
    old, new = build_document(pay={"effects": []}), build_document(ONCE)
    assert [proof.status for proof in compare_policies(load_policy(new), load_policy(old), TimeBudget(60))] == [
        "proved"
    ]


UNPROVABLE_CASES = {
    "a narrower regex": (build_document("matches(args.s, '^a')"), build_document("matches(args.s, '^ab')")),
    "parse": (build_document(WITHIN), build_document(WITHIN, look={"parse": "yaml"})),
    "shared": (build_document(ONCE, facts={"paid(s)": {"shared": True}}), build_document(ONCE)),
    "a limit renamed": (build_limit_document(max=2), build_document(limits={"other": {"tools": ["pay"], "max": 2}})),
    "a change that another effect passes on": tuple(
        build_document(ONCE, pay={"effects": [{"set": "paid(args.s)", "if": "known(order[args.s])"}]}, look=look)
        for look in ({}, {"effects": []})
    ),
}


@pytest.mark.parametrize(("old", "new"), UNPROVABLE_CASES.values(), ids=UNPROVABLE_CASES)
def test_unsupported_change_is_never_proved(old, new):
    statuses = [proof.status for proof in compare_policies(load_policy(new), load_policy(old), TimeBudget(60))]
    assert statuses
    assert "proved" not in statuses


def test_solver_timeout_reports_unfinished_checks():
    progress_lines = []
    budget = TimeBudget(0, progress_lines.append)
    new, old = load_policy(build_document("args.n < 5", "args.n > 9")), load_policy(build_document("args.n < 9"))
    assert list(find_logic_errors(new, budget)) == []
    assert [proof.status for proof in compare_policies(new, old, budget)] == ["undetermined"]
    assert budget.unfinished == ["the logic of the rules of pay", "the comparison of pay"]
    assert all("pay" in line for line in progress_lines) and len(progress_lines) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (build_document("now.hour < 17"), build_document("now.hour < 17", timezone="Asia/Tokyo")),
        (build_document("now.weekday < 5"), build_document("now.hour < 5")),
        (build_document("disclosed(args.s)"), build_document("said(args.s)")),
        (build_document("len(messages) > 0"), build_document("len(assistant_messages) > 0")),
    ],
)
def test_change_of_calendar_field_or_message_source_is_never_proved(old, new):
    for first, second in ((old, new), (new, old)):
        proofs = compare_policies(load_policy(first), load_policy(second), TimeBudget(60))
        assert {proof.status for proof in proofs} - {"proved"}
