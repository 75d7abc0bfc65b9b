import re
from collections import Counter
from functools import reduce
from itertools import pairwise

import pytest
import yaml

from tests.support.cli import SHOP, run_cli
from tests.support.proofs import verify_proof

FACTS = "facts: {paid(id): '', shipped(id): '', open: '', signed(id): {shared: true}}\n"
PAY = "pay: {effects: [set: paid(args.id)]}"
SHIP = "ship: {effects: [set: shipped(args.id)]}"
PAID_FIRST = "r: {tools: [ship], require: paid(args.id)}"
UNPAID = "shipped(x) and not paid(x)"


def run_check(directory, policy, *options):
    """Return the proof status with its message, or with the counterexample's steps after replaying them."""
    file = directory / "policy.yaml"
    file.write_text(policy)
    result = run_cli("check", file, "--no-solver", "--format", "json", "--refutations", directory, *options)
    (proof,) = result.rows[0]["proofs"]
    if proof["status"] != "refuted":
        return proof["status"], proof["message"]
    (scenario,) = (path for path in directory.rglob("*.yaml") if path != file)
    assert run_cli("replay", scenario).status == 0
    return "refuted", yaml.safe_load(scenario.read_text())["steps"]


def build_policy(tools, rules, never=UNPAID, extra_yaml=""):
    sections = {"tools": tools, "rules": rules, "never": [f'bad(x, y): "{never}"']}
    return f"version: 1\n{FACTS}{extra_yaml}\n" + "".join(
        f"{name}:\n" + "".join(f"  {line}\n" for line in lines) for name, lines in sections.items() if lines
    )


def test_shop_invariant_is_proved_and_refuted_without_label_rule(tmp_path):
    assert run_check(tmp_path, SHOP.read_text())[0] == "proved"
    status, steps = run_check(tmp_path, re.sub(r"  label-first:\n.*\n.*\n", "", SHOP.read_text()))
    assert status == "refuted"
    assert [step["call"] for step in steps if "call" in step] == ["find_customer", "get_order", "refund"]
    assert steps[-1]["holds"].startswith("refunded('A1') and")


BIG = "ship: {effects: [{set: shipped(args.id), if: args.n > 5}]}"
EACH = "ship: {effects: [{set: shipped(i), for: i in args.ids}]}"
VOID = "void: {effects: [clear: paid(args.id)]}"
READ = "read: {read_only: true, auto: %s, effects: [set: paid(args.id), learn: 'order[args.id]']}"
ORDER = "records: {'order[id]': ''}"
READ_FIRST = "r: {tools: [ship], require: 'order[args.id].total > 3'}"
ONLY_PROD = "r: {tools: [ship], when: args.id == 'prod', require: paid(args.id)}"
UNLISTED = "unlisted_tools: allow\ndefaults: {effects: [{clear: paid(_), if: tool != 'pay' and tool != 'ship'}]}"

PROVED = {
    "a prerequisite": build_policy([PAY, SHIP], [PAID_FIRST]),
    "undoing is barred": build_policy(
        [PAY, SHIP, VOID], [PAID_FIRST, "v: {tools: [void], require: not shipped(args.id)}"]
    ),
    "the same test in rule and effect": build_policy(
        [PAY, BIG], ["r: {tools: [ship], require: args.n <= 5 or paid(args.id)}"]
    ),
    "each item of a list": build_policy([PAY, EACH], ["r: {tools: [ship], require: all(paid(k) for k in args.ids)}"]),
    "a record comes with a fact": build_policy([READ % "false", SHIP], [READ_FIRST], extra_yaml=ORDER),
    "one key": build_policy([PAY, SHIP], [ONLY_PROD], "shipped('prod') and not paid('prod')"),
    "a count": build_policy(
        ["pay: {effects: [set: open]}", SHIP],
        ["r: {tools: [ship], require: calls('pay') > 0}"],
        "shipped(x) and not open",
    ),
    "a lock": build_policy(
        ["ship: {effects: [set: shipped(args.id), set: open]}"],
        ["r: {tools: [ship], require: not open}"],
        "shipped(x) and shipped(y) and x != y",
    ),
}
REFUTED = {
    "no rule": build_policy([PAY, SHIP], []),
    "a pattern in a rule": build_policy(
        [PAY, SHIP], ["r: {tools: [ship], require: \"matches(args.id, '^[0-9a-f]{7,40}$')\"}"]
    ),
    "a pattern in a schema": build_policy(
        [PAY, "ship: {params: {id: {type: string, pattern: '^o_[a-z]+$'}}, effects: [set: shipped(args.id)]}"], []
    ),
    "a person may approve": build_policy([PAY, SHIP], ["r: {tools: [ship], require: paid(args.id), otherwise: ask}"]),
    "a shadow rule": build_policy([PAY, SHIP], ["r: {tools: [ship], require: paid(args.id), mode: shadow}"]),
    "a soft rule": build_policy([PAY, SHIP], ["r: {tools: [ship], require: paid(args.id), penalty: 9}"]),
    "another key": build_policy([PAY, SHIP], ["r: {tools: [ship], require: paid(args.other)}"]),
    "other keys": build_policy([PAY, SHIP], [ONLY_PROD]),
    "undone later": build_policy([PAY, SHIP, VOID], [PAID_FIRST]),
    "a gap between thresholds": build_policy(
        [PAY, BIG], ["r: {tools: [ship], when: args.n > 9, require: paid(args.id)}"]
    ),
    "one item is not all": build_policy([PAY, EACH], ["r: {tools: [ship], require: any(paid(k) for k in args.ids)}"]),
    "a role is exempt": build_policy(
        [PAY, SHIP], ["r: {tools: [ship], require: context.role == 'x' or paid(args.id)}"]
    ),
    "a look-up sets no facts": build_policy([READ % "true", SHIP], [READ_FIRST], extra_yaml=ORDER),
    "a call fails": build_policy(
        ["ship: {effects: [set: paid(args.id), {set: shipped(args.id), even_on_error: true}]}"], []
    ),
    "an unlisted tool": build_policy([PAY, SHIP], [PAID_FIRST], extra_yaml=UNLISTED),
    "another session": build_policy(
        [PAY, "sign: {effects: [set: signed(args.id)]}"],
        ["r: {tools: [sign], require: paid(args.id)}"],
        "signed(x) and not paid(x)",
    ),
    "a lost call ends late": build_policy(
        ["ship: {effects: [{set: shipped(args.id), if: open}]}", "unlock: {effects: [set: open]}"],
        ["r: {tools: [ship], require: not open}"],
        "shipped(x)",
    ),
    "integer keys": build_policy([PAY, "ship: {params: {id: integer}, effects: [set: shipped(args.id)]}"], []),
    "the host gives a fact": build_policy([SHIP], [PAID_FIRST], "shipped(x)", "intended: {never-produced: [paid]}"),
    "the host gives a record": build_policy(
        [SHIP], [READ_FIRST], "shipped(x)", f"{ORDER}\nintended: {{never-produced: order}}"
    ),
    "twice": build_policy([SHIP], [], "calls('ship') > 1"),
}


@pytest.mark.parametrize("case", PROVED)
def test_invariant_that_holds_is_proved(tmp_path, case):
    assert run_check(tmp_path, PROVED[case])[0] == "proved"


@pytest.mark.parametrize("case", REFUTED)
def test_violable_invariant_is_refuted(tmp_path, case):
    assert run_check(tmp_path, REFUTED[case])[0] == "refuted"


def test_invariant_on_fact_cleared_by_failed_call_is_undetermined(tmp_path):
    swap = "swap: {effects: [clear: paid(args.id), set: open]}"
    status, cause = run_check(tmp_path, build_policy([PAY, SHIP, swap], [PAID_FIRST], f"{UNPAID} and not open"))
    assert status == "undetermined"
    assert "whether a failed swap has cleared paid" in cause


def test_invariant_behind_unsupported_rule_is_undetermined(tmp_path):
    status, cause = run_check(tmp_path, build_policy([PAY, SHIP], ["r: {tools: [ship], require: args.n * args.n < 0}"]))
    assert status == "undetermined"
    assert "let ship pass r" in cause


def test_invariant_is_undetermined_after_timeout(tmp_path):
    steps = [f"s{n}" for n in range(300)]
    chain = {
        "version": 1,
        "facts": dict.fromkeys(steps, ""),
        "tools": {step: {"effects": [{"set": step}]} for step in steps},
        "rules": {b: {"tools": [b], "require": a} for a, b in pairwise(steps)},
        "never": {"skipped": f"{steps[-1]} and not {steps[0]}"},
    }
    assert run_check(tmp_path, yaml.safe_dump(chain))[0] == "proved"
    status, cause = run_check(tmp_path, yaml.safe_dump(chain), "--time-limit", "0.000001")
    assert (status, cause) == ("undetermined", "the search ran out of time")


def test_proofs_of_random_policies_match_exhaustive_search(tmp_path):
    verdicts = Counter(verify_proof(seed, 1, tmp_path, Counter()) for seed in range(10, 50))
    assert not [verdict for verdict in verdicts if verdict.startswith("WRONG")]
    assert verdicts["proved, the search agrees"] > 10
    assert verdicts["refuted, replays"] > 10


def test_invariant_with_nested_conditionals_is_proved(tmp_path):
    test = reduce(lambda inner, n: f"(signed('{n}') if {inner} else open)", range(40), "args.n > 0")
    rule = f'r: {{tools: [ship], require: "paid(args.id) and {test}"}}'
    assert run_check(tmp_path, build_policy([PAY, SHIP], [rule]))[0] == "proved"
