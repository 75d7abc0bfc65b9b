"""Lint reports each policy error at its source location and accepts the closest valid policy."""

import json
import random

import pytest
import yaml

from gatekeeper import Gate
from tests.support.cli import run_cli


@pytest.fixture
def lint(tmp_path):
    def run_lint(text, *options):
        (tmp_path / "policy.yaml").write_text(text, encoding="utf-8")
        result = run_cli("check", tmp_path / "policy.yaml", "--no-solver", "--format", "json", *options)
        findings = json.loads(result.out)["findings"]
        assert result.status == bool(findings), result.out
        return findings

    return run_lint


def get_codes(findings):
    return [finding["code"] for finding in findings]


MAIL = """
facts: {"linked(user, card)": }
records: {"order[id]": }
tools:
  look:
    params: {id: string, user: string, card: string}
    read_only: true
    effects: [{learn: "order[args.id]"}, {set: "linked(args.user, args.card)"}]
  send:
    params:
      id: string
      amount: number
      urgent: boolean
      user: string
      card: string
      to: {type: array, items: {type: string}}
      cc: array
      parts: {type: array, minItems: 1}
      mode: {enum: [fast, slow]}
      place: {type: object, properties: {city: {type: string}}, additionalProperties: false}
    optional: [cc]
  note: {params: {id: string, user: string, card: string}}
rules:
  base:
    tools: [send, note]
    require: order[args.id].total > 0 and order[args.id].total < 9 and linked(args.user, args.card)
  probe:
"""


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ({"require": "all(said(x) for x in args.to)"}, "empty-all"),
        ({"require": "len(args.to) < 5 and all(said(x) for x in sorted(args.to))"}, "empty-all"),
        ({"when": "not all([said(x) for x in args.to])"}, "empty-all"),
        ({"require": "len(args.to) > 0 and all(said(x) for x in args.to)"}, None),
        ({"require": "args.to != [] and all(said(x) for x in args.to)"}, None),
        ({"require": "len(args.to) == 0 or all(said(x) for x in args.to)"}, None),
        ({"require": "all(said(x) for x in args.parts)"}, None),
        ({"when": "has(args.cc)", "require": "all(said(x) for x in args.cc)"}, None),
        ({"require": "not any(said(x) for x in args.to)"}, None),
        ({"require": "not any(x not in context.friends for x in args.to)"}, "empty-all"),
        ({"require": "said(args.to[0]) and all(seen(x) for x in args.to)"}, None),
        ({"require": "(args.urgent or said(args.to[0])) and all(seen(x) for x in args.to)"}, "empty-all"),
        ({"require": "all(said(x) for x in args.id)"}, "wrong-type"),
        ({"require": "args.urgent if known(order[args.user]) else true"}, "negated-known"),
        ({"require": "args.urgent if known(order[args.user]) else false"}, None),
        ({"require": "not known(order[args.user])"}, "negated-known"),
        ({"require": "known(order[args.user]) == false"}, "negated-known"),
        ({"when": "known(order[args.user])", "require": "args.urgent"}, "negated-known"),
        ({"when": "not known(order[args.user])"}, None),
        ({"require": "args.id > 5"}, "wrong-type"),
        ({"require": "args.amount == '5'"}, "wrong-type"),
        ({"require": "args.amount + 1 in ['a', 'b']"}, "wrong-type"),
        ({"require": "args.amount.startswith('1')"}, "wrong-type"),
        ({"require": "'@' in args.id"}, "wrong-type"),
        ({"require": "any(x > 1 for x in args.to)"}, "wrong-type"),
        ({"require": "any(said(x) for x in args.id)"}, "wrong-type"),
        ({"require": "said(args.to)"}, "wrong-type"),
        ({"require": "args.amount"}, "wrong-type"),
        ({"require": "args.id.city == 'x'"}, "wrong-type"),
        ({"require": "args.id < now"}, "wrong-type"),
        ({"require": "linked(args.user, args.urgent)"}, "wrong-type"),
        ({"require": "int(args.id) / (args.amount - 1) > 5 and time(args.id) < now and args.id[3] == 'x'"}, None),
        ({"require": "args.id.split(',')[2] in args.to and max(args.parts) == 'x' and args.urgent"}, None),
        ({"require": "args.place.town == 'x'"}, "unknown-argument"),
        ({"tools": ["send", "note"], "require": "args.amount < 5"}, "unknown-argument"),
        ({"tools": ["send", "note"], "when": "has(args.amount)", "require": "args.amount < 5"}, None),
        ({"tools": ["send", "note"], "require": "tool.startswith('no') or args.amount < 5"}, None),
        ({"tools": ["send", "note"], "require": "(args.amount if tool == 'send' else 0) < 5"}, None),
        ({"require": "len(args.cc) < 5"}, "optional-argument"),
        ({"require": "args.cc == null or len(args.cc) < 5"}, None),
        ({"require": "args.mode != 'fsat'"}, "impossible-value"),
        ({"when": "tool == 'sned'"}, "misspelt-name"),
        ({"require": "not linked(args.card, args.user)"}, "swapped-keys"),
        ({"require": "linked(args.card, args.user) or linked(args.user, args.card)"}, None),
        ({"require": "order[args.id].totl > 1"}, "misspelt-name"),
        ({"require": "any(f.nmae == 'x' for f in shell(args.id).reads + [path(args.id)])"}, "misspelt-name"),
        ({"require": "any(f.name == order[path(args.id)].nmae for f in shell(args.id).reads)"}, None),
        ({"require": "context.line1 == context.line2 and context.item in context.items"}, None),
    ],
)
def test_lint_reports_expected_code_for_rule(lint, rule, code):
    findings = lint(f"{MAIL}    {json.dumps({'tools': 'send', **rule})}\n")
    assert get_codes(findings) == ([code] if code else [])
    assert all(finding["line"] == MAIL.count("\n") + 1 and finding["fix"] for finding in findings)


def test_finding_in_folded_expression_has_exact_position(lint):
    (finding,) = lint(f"{MAIL}    tools: send\n    require: >-\n      args.urgent\n      or said('é') or args.id > 5\n")
    assert (finding["line"], finding["column"]) == (MAIL.count("\n") + 4, 23)


def test_empty_all_is_not_reported_when_another_rule_denies_empty_list(lint):
    rule = "    {tools: send, require: all(said(x) for x in args.to)}\n"
    assert not lint(f"{MAIL}{rule}  some: {{tools: send, when: len(args.to) < 1}}\n")


LOST_EFFECT = """
facts: {signed: , paid: }
tools:
  pay: {effects: [set: paid]}
  ship: {}
rules:
  signed-first: {tools: pay, require: signed}
  paid-first: {tools: ship, require: paid}
"""


def test_lint_reports_tools_behind_unset_fact(lint):
    findings = lint(LOST_EFFECT, "--goal", "paid")
    assert get_codes(findings) == ["unreachable-goal", "never-produced", "never-eligible", "never-eligible"]
    assert findings[1]["related"][0]["line"] == 7
    assert "only 'pay' could supply" in findings[3]["message"]


def test_host_supplied_fact_is_reachable(lint):
    assert not lint(LOST_EFFECT + "intended: {never-produced: signed}", "--goal", "paid")


def test_tool_behind_unset_fact_is_eligible_through_approval(lint):
    assert get_codes(lint(LOST_EFFECT.replace("require: signed", "require: signed, otherwise: ask"))) == [
        "never-produced"
    ]


def test_prerequisite_cycle_is_reported_once_unless_it_has_an_entry(lint):
    text = LOST_EFFECT.replace("ship: {}", "ship: {effects: [set: signed]}")
    (finding,) = lint(text)
    assert finding["code"] == "prerequisite-cycle"
    assert finding["message"].endswith("pay -> ship -> pay")
    assert not lint(text.replace("require: paid", "require: paid or context.trusted"))


def test_lint_reports_rule_that_contradicts_implied_fact(lint):
    text = """
facts: {"paid(id)": , "packed(id)": , "shipped(id)": }
tools:
  pay: {effects: [set: paid(args.id)]}
  pack: {effects: [set: packed(args.id)]}
  ship: {effects: [set: shipped(args.id)]}
  recall: {}
rules:
  asked: {tools: pay, require: said(args.id)}
  paid-first: {tools: pack, require: paid(args.id)}
  packed-first: {tools: ship, require: packed(args.id)}
  unpaid: {tools: recall, require: shipped(args.id) and not paid(args.id)}
"""
    (finding,) = lint(text)
    assert (finding["code"], finding["line"]) == ("never-eligible", 7)
    assert not lint(text.replace("not paid(args.id)", "not paid(args.other)"))
    assert not lint(text.replace("set: shipped(args.id)", "set: shipped(args.id), clear: paid(args.id)"))
    assert not lint(text.replace("require: paid(args.id)", "require: paid(args.id), otherwise: ask"))
    assert not lint(text + "intended: {never-produced: packed}")


def test_mismatched_constant_key_is_never_eligible(lint):
    text = """
facts: {"stage(name)": }
tools: {build: {read_only: true, effects: [set: "stage('built')"]}, ship: {}}
rules: {built: {tools: ship, require: "stage('%s')"}}
"""
    assert not lint(text % "built")
    assert get_codes(lint(text % "bilt")) == ["never-eligible"]


def test_lint_reports_only_tools_behind_banned_tool(lint):
    text = "tools: {a: , b: }\nrules: {ban: {tools: a}, after: {tools: b, require: calls('a') > 0}}"
    (finding,) = lint(text)
    assert "'b' can never run" in finding["message"]


def test_goal_with_mutually_exclusive_parts_is_unreachable():
    assert run_cli("check", "blocks", "--no-solver", "--goal", "on('A', 'B') and on('B', 'C')").status == 0
    result = run_cli("check", "blocks", "--no-solver", "--goal", "on('A', 'B') and on('B', 'A')")
    assert (result.status, "[unreachable-goal]" in result.out) == (1, True)


def test_goal_reachability_is_independent_of_context():
    assert run_cli("check", "shop", "--goal", "refunded('A1')", "--fail-on-undetermined").status == 0
    assert run_cli("check", "shop", "--goal", "refunded('A1') and not label_printed('A1')").status == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tools: {a: {}}", ["unguarded-tool"]),
        ("tools: {a: {}}\nrules: {r: {tools: a, require: args.n < 5, penalty: 1}}", ["unguarded-tool"]),
        ("tools: {a: {}}\nrules: {r: {tools: a, require: args.n < 5, penalty: 1, mode: shadow}}", ["unguarded-tool"]),
        ("tools: {a: {}}\nrules: {r: {tools: a, require: args.n < 5, mode: shadow}}", []),
        ("tools: {a: {}}\nrules: {r: {tools: a, require: args.n < 5, penalty: 1}, s: {tools: a, otherwise: ask}}", []),
        ("tools: {a: {}}\nlimits: {few: {tools: a, max: 3}}", []),
        ("tools: {a: {}}\nlimits: {none: {tools: a, max: 0}}", ["never-eligible"]),
        ("tools: {a: {read_only: true, cost: 1 - 2, risk: '-1 if context.x else 1'}}", ["negative-cost"] * 2),
        ("tools: {a: {read_only: true, cost: args.n * -1, risk: -args.n / 100}}", ["negative-cost"] * 2),
        ("tools: {a: {read_only: true, cost: -args.n * -1}}", []),
        ("defaults: {read_only: true, cost: -1}\ntools: {a: , b: }", ["negative-cost"]),
        ("constants: {top: 1}\ndefine: {big: args.n > 2}", ["unused", "unused"]),
        ("constants: {top: 1}\ntools: {a: }\nrules: {r: {tools: a, message: 'Up to {top}'}}", []),
        ("records: {r: }\ntools: {a: {read_only: true, effects: [learn: r]}}", ["unused"]),
        ("facts: {done: }\ntools: {a: {effects: [set: done]}}\nlimits: {once: {tools: a, max: 1}}", []),
        ("include: coding\nconstants: {temp_folder: [/scratch]}", ["unused"]),
        ("include: coding\nunlisted_tools: ask\nrules: {r: {tools: [Bahs, Other], otherwise: ask}}", ["misspelt-name"]),
        ("constants: {t: [{gold: 1}, {gold: 2}, {glod: 3}]}\nintended: {unused: t}", ["misspelt-name"]),
        ("include: coding\nconstants: {temp_folders: [/scratch]}", []),
        ("tools: {a1: , a2: , b: }\nintended: {unguarded-tool: ['a*']}", ["unguarded-tool"]),
        ("tools: {a: {read_only: true}}\nintended: {unguarded-tool: a}", ["needless-intention"]),
        ("tools: {a: }\nintended: {ungarded-tool: a}", ["unguarded-tool", "needless-intention"]),
    ],
)
def test_lint_reports_expected_codes_for_policy(lint, text, expected):
    assert get_codes(lint(text)) == expected


def generate_policy(rng):
    def generate_condition(depth):
        if depth and rng.random() < 0.6:
            a, b, c = (generate_condition(depth - 1) for _ in range(3))
            return rng.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})", f"({a} if {b} else {c})"])
        atoms = ["f(1)", "f(2)", "g", "known(r)", "r.ok", "s.ok", "tool == 't0'", "calls('t1') > 0", "g == false"]
        atoms += ["(f(1) and not g)", "(g and not f(1))"]
        return rng.choice([*atoms, "all(r.ok for x in s.none)", "[r.ok, true][1]", "true in [s.ok, true]"])

    def generate_effect():
        change = rng.choice([{"set": "f(1)"}, {"set": "f(2)"}, {"set": "g"}, {"learn": "r"}, {"learn": "s"}])
        change = {"clear": "g"} if rng.random() < 0.05 else change
        return change | ({"if": generate_condition(0)} if rng.random() < 0.3 else {})

    return {
        "facts": {"f(k)": None, "g": None},
        "records": {"r": None, "s": None},
        "tools": {f"t{n}": {"effects": [generate_effect(), generate_effect()]} for n in range(4)},
        "rules": {f"r{n}": {"tools": f"t{n}", "require": generate_condition(2)} for n in range(4)},
    }


@pytest.mark.parametrize("seed", range(60))
def test_never_eligible_tool_is_never_allowed(lint, tmp_path, seed):
    rng = random.Random(seed)
    policy = generate_policy(rng)
    text = yaml.safe_dump(policy, sort_keys=False)
    lines = [f["line"] for f in lint(text) if f["code"] == "never-eligible"]
    ineligible_tools = {text.splitlines()[line - 1].strip(" :") for line in lines}
    gate = Gate(tmp_path / "policy.yaml")
    for _ in range(6):
        session = gate.session()
        for tool in rng.choices(list(policy["tools"]), k=16):
            if (decision := session.check(tool, {})).allowed:
                assert tool not in ineligible_tools
                session.record(decision, {"ok": rng.random() < 0.7, "none": []})


@pytest.mark.parametrize(
    ("key", "extra_yaml", "expected"),
    [
        ("staging", "", []),
        ("stagnig", "", ["impossible-value"]),
        ("qa", "intended: {never-produced: [deployed]}", []),
    ],
)
def test_lint_reports_key_that_no_effect_writes(lint, key, extra_yaml, expected):
    policy = f"""
facts: {{"deployed(env)": }}
tools:
  deploy: {{params: {{env: {{enum: [staging, prod]}}}}, effects: [set: deployed(args.env)]}}
rules:
  staging-first: {{tools: deploy, when: args.env == 'prod', require: "deployed('{key}')"}}
"""
    assert get_codes(lint(policy + extra_yaml)) == expected


@pytest.mark.parametrize(("env", "expected"), [("prod", []), ("production", ["unreachable-goal"])])
def test_goal_with_key_outside_enum_is_unreachable(lint, env, expected):
    policy = """
facts: {"deployed(sha, env)": }
tools:
  deploy: {params: {sha: string, env: {enum: [staging, prod]}}, effects: [set: "deployed(args.sha, args.env)"]}
limits: {few: {tools: deploy, max: 9}}
"""
    assert get_codes(lint(policy, "--goal", f"deployed('a1', '{env}')")) == expected
