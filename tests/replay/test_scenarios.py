import pytest
import yaml

from gatekeeper import Gate, Supply
from tests.support.cli import ROOT, SHOP, run_cli

BUNDLED_SCENARIOS = {
    path.name: yaml.safe_load(path.read_text()) for path in sorted((ROOT / "scenarios").glob("*.yaml"))
}
ORDER = "{id: A1, customer_id: c7, total: 900}"
SCENARIO_HEADER = f"""\
policy: {SHOP}
context: {{agent_id: a1, role: agent}}
goal: refunded('A1')
given: {{facts: ["label_printed('A1')"], records: {{customer_id: c7, "order['A1']": {ORDER}}}}}
steps:
"""
REFUND = "call: refund, args: {order_id: A1, amount: 40}"
LARGE = "call: refund, args: {order_id: A1, amount: 400}"


@pytest.fixture
def replay_scenario(tmp_path):
    def replay_scenario(*steps, head=SCENARIO_HEADER):
        file = tmp_path / "story.yaml"
        file.write_text(head + "".join(f"  - {step}\n" for step in steps))
        return run_cli("replay", file)

    return replay_scenario


def test_bundled_scenarios_pass():
    completed = run_cli("replay", *(ROOT / "scenarios" / name for name in BUNDLED_SCENARIOS))
    assert (completed.status, completed.err) == (0, "")
    assert f"in {len(BUNDLED_SCENARIOS)} runs" in completed.out


@pytest.mark.parametrize("name", [name for name, scenario in BUNDLED_SCENARIOS.items() if "goal" in scenario])
def test_following_top_ranked_call_reaches_goal(name):
    """The scenario's calls supply unbound arguments and results. Its order is not used."""
    scenario = BUNDLED_SCENARIOS[name]
    gate = Gate(ROOT / "scenarios" / scenario["policy"], store="memory://")
    session = gate.session(context=scenario.get("context"), goal=scenario["goal"])
    for step in scenario["steps"]:
        if "user" in step:
            session.user_said(step["user"])
    examples = {step["call"]: step for step in scenario["steps"] if step.get("expect") == "allow"}
    executed_calls, plan_length = [], len(session.plan())
    while (ranking := session.rank()).status != "done":
        tool, example = ranking.best.tool, examples[ranking.best.tool]
        args = {k: example["args"][k] if isinstance(v, Supply) else v for k, v in ranking.best.args.items()}
        assert (tool, args) not in executed_calls
        executed_calls.append((tool, args))
        session.record(session.check(tool, args), example.get("result"))
    assert len(executed_calls) == plan_length


@pytest.mark.parametrize(
    "steps",
    [
        [f"{{{LARGE}, expect: ask}}", "approve: true", f"{{{LARGE}, expect: allow}}"],
        [f"{{{LARGE}}}", "approve:", f"{{{LARGE}, expect: allow}}"],
        [f"{{{LARGE}, id: big}}", "{approve: {id: big}, by: kim}", f"{{{LARGE}, expect: allow}}"],
        [f"{{{LARGE}}}", "reject: kim", f"{{{LARGE}, expect: {{rule: gate.rejected, remedy: none}}}}"],
        ["advance: 11m", f"{{{REFUND}, expect: {{remedy: {{kind: steps, steps: [get_order]}}}}}}"],
        [f"{{{REFUND}, id: 1}}", f"{{{REFUND}, expect: {{remedy: wait}}}}", "{settle: 1, expect: succeeded}"],
        [f"{{{REFUND}, outcome: not_run}}", f"{{{REFUND}, expect: {{verdict: allow, remedy: null, rules: []}}}}"],
        [f"{{{REFUND}, error: no funds, expect: {{outcome: failed}}}}"],
        ["{call: refund, args: '{\"order_id\":', expect: {rules: gate.arguments}}"],
        ["{call: {tool: get_order, args: {order_id: A1}}, expect: allow}"],
        [f"{{rank: [{{{LARGE}}}, [get_order, {{}}]], expect: {{blocked: [get_order, refund]}}}}"],
        ["{rank: true, expect: continue}", "rank", "{plan: true, expect: [refund]}", "note: the end"],
        ["given: [\"refunded('A1')\"]", "{rank: null, expect: done}"],
    ],
)
def test_shorthand_step_syntax_is_accepted(replay_scenario, steps):
    completed = replay_scenario(*steps)
    assert (completed.status, completed.err) == (0, ""), completed.out


@pytest.mark.parametrize(
    ("step", "text"),
    [
        (f"{{{REFUND}, expect: deny}}", "expected verdict deny, got allow"),
        (f"{{{REFUND}, expect: {{remedy: none}}}}", "expected remedy none, got nothing"),
        (f"{{{LARGE}, expect: {{rules: [own-order]}}}}", "got [large-refund]"),
        (f"{{{LARGE}, expect: {{message: manager}}}}", "the message to hold manager"),
        ("{plan: true, expect: [{refund: {order_id: B2}}]}", "expected steps"),
        (f"{{rank: [{{{LARGE}}}], expect: {{blocked: []}}}}", "expected blocked []"),
        ("approve: true", "no call has asked"),
    ],
)
def test_failed_expectation_is_reported_with_line_number(replay_scenario, step, text):
    completed = replay_scenario(step)
    assert completed.status == 1
    assert "story.yaml:6: " in completed.out
    assert text in completed.out


@pytest.mark.parametrize(
    ("step", "text"),
    [
        ("cal: refund", ":6:5: unknown key 'cal' (did you mean 'call'?)"),
        ("{call: refund, expect: alow}", "did you mean 'allow'?"),
        ("{call: refund, expect: {rules: [own-ordr]}}", ":6:37: the policy has no rule or limit 'own-ordr' (did"),
        ("{call: refund, expect: {steps: [get_ordr]}}", "did you mean 'get_order'?"),
        ("{call: refund, expect: {best: refund}}", "'call' cannot expect 'best'"),
        ("given: {facts: [\"refundd('A1')\"]}", "did you mean 'refunded'?"),
        ("given: {records: {customer: c7}}", "did you mean 'customer_id'?"),
        ("{user: hello, call: refund}", "exactly one of"),
        ("{user: hello, result: 1}", "'result' does not go with 'user'"),
        ("{call: refund, result: 1, error: 2}", "either `result` or `error`"),
        ("advance: 10", "expected a duration"),
        ("settle: c1", "no earlier call"),
        ("charge: {tokens: 5}", "no limit has `meter: tokens`"),
    ],
)
def test_invalid_step_reports_location_and_runs_nothing(replay_scenario, step, text):
    completed = replay_scenario(step)
    assert (completed.status, completed.out) == (2, "")
    assert "story.yaml:6:" in completed.err
    assert text in completed.err


def test_description_accepts_empty_text_and_unicode_spaces(replay_scenario):
    assert (
        "story.yaml: a story\n"
        in replay_scenario("user: hello", head=f'name: "a\\_story"\nabout:\n{SCENARIO_HEADER}').out
    )


def test_newer_format_version_is_rejected(replay_scenario):
    assert "format version 1, not 2" in replay_scenario("user: hello", head=f"version: 2\n{SCENARIO_HEADER}").err


def test_directory_replay_continues_after_invalid_file_and_skips_policies(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.yaml").write_text("policy: absent.yaml\nsteps: [user: hello]")
    (tmp_path / "meter.yaml").write_text("tools: {go: {}}\nlimits: {budget: {tools: go, meter: tokens, max: 9}}")
    (tmp_path / "deep" / "b.yml").write_text("policy: ../meter.yaml\nsteps: [call: go, charge: {tokens: 10}, call: go]")
    completed = run_cli("replay", tmp_path, "--format", "jsonl")
    assert completed.status == 2
    assert [line.split(": ")[0] for line in completed.err.splitlines()] == [f"{tmp_path / 'a.yaml'}:1:9"]
    assert [row["rules"] for row in completed.rows] == [[], ["budget"]]


def test_options_override_the_file(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "timezone: Asia/Tokyo\ntools: {go: {}}\n"
        "rules: {r: {tools: go, require: \"context.n == 2 and now == time('2030-01-01T00:00:00Z')\"}}"
    )
    scenario_file = tmp_path / "s.yaml"
    scenario_file.write_text(
        "policy: absent.yaml\nnow: 2027-01-01\ncontext: {n: 1}\nsteps: [{call: go, expect: allow}]"
    )
    options = ["--policy", tmp_path / "p.yaml", "--now", "2030-01-01T09:00", "--context", "n=2"]
    assert run_cli("replay", scenario_file, *options).status == 0
