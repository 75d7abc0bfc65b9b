import json
import random

import pytest

from gatekeeper import Gate
from gatekeeper.replay.settings import ManualClock
from tests.replay.test_traces import SMALL_POLICY, generate_random_trace, record_trace
from tests.support.cli import run_cli


def read_decisions(trace):
    return [event for event in map(json.loads, trace.read_text().splitlines()) if event["event"] == "decision"]


def run_cut(trace, *selector_options):
    output = trace.with_name("cut.yaml")
    return run_cli("cut", trace, *selector_options, "-o", output, "--force"), output


def replay_last_call(scenario):
    completed = run_cli("replay", scenario, "--format", "jsonl")
    assert (completed.status, completed.err) == (0, "")
    return completed.rows[-1]


@pytest.mark.parametrize("seed", range(10))
def test_cut_reproduces_random_trace_decision(tmp_path, seed):
    trace, _ = generate_random_trace(tmp_path, seed)
    for event in random.Random(seed).sample(read_decisions(trace), 5):
        completed, scenario = run_cut(trace, "--seq", event["seq"])
        assert (completed.status, completed.err) == (0, "")
        call = replay_last_call(scenario)
        assert [call[key] for key in ("tool", "args", "verdict", "rules")] == [
            event[key] for key in ("tool", "args", "verdict", "rules")
        ]
        assert (call["remedy"] or {}).get("steps") == event.get("remedy", {}).get("steps")


def test_cut_preserves_ambiguous_yaml_strings(tmp_path):
    texts = [
        "no",
        "089",
        "1e5",
        ".5e3",
        "~",
        "",
        " a ",
        "a\nb\n",
        "\x1b[2J\x00\x85\u2028",
        "a: #b",
        "<<",
        "é😀",
        "-1_0",
    ]
    args = {"n": 1, "list": [*texts, 1e20, -0.5, None, True, {}], **{text: text for text in texts}}
    completed, scenario = run_cut(record_trace(tmp_path, args), "--run", 0, "--call", 0)
    assert completed.status == 0
    assert replay_last_call(scenario)["args"] == args
    assert scenario.stat().st_mode & 0o077 == 0


def test_cut_with_policy_option_creates_regression_test(tmp_path):
    trace, policy = record_trace(tmp_path, {"n": 1}, {"n": 9}), tmp_path / "p.yaml"
    policy.write_text(SMALL_POLICY)
    completed, scenario = run_cut(trace, "--run", 0, "--call", 1, "--policy", policy)
    assert completed.status == 0
    assert not list(tmp_path.glob("cut.policy*"))
    policy.write_text(SMALL_POLICY.replace("< 5", "< 50"))
    assert "expected verdict deny, got allow" in run_cli("replay", scenario).out


def test_cut_embeds_includes_and_resolved_paths(tmp_path):
    work, out = tmp_path / "work", tmp_path / "out"
    (work / "parts").mkdir(parents=True)
    out.mkdir()
    (work / "link").symlink_to("/elsewhere")
    (work / "parts" / "é.yaml").write_text("constants: {a: 1}")
    (work / "p.yaml").write_text("# é\ninclude:\n  - parts/é.yaml\n  - coding\n")
    with Gate(work / "p.yaml", store="memory://", trace=out / "t.jsonl") as gate:
        session = gate.session(context={"workspace": str(work), "cwd": str(work)})
        decision = session.check("Write", {"file_path": str(work / "link" / "x"), "content": ""}, call_id="w")
    assert "edits-stay-inside" in decision.rules
    work.rename(tmp_path / "gone")
    completed, scenario = run_cut(out / "t.jsonl", "--call", "w")
    assert (completed.status, replay_last_call(scenario)["rules"]) == (0, decision.rules)
    (out / "t.jsonl").unlink()
    assert run_cli("replay", out).status == 0


def test_cut_reproduces_expired_lease_and_untraced_approval(tmp_path):
    policy, clock, trace = tmp_path / "p.yaml", ManualClock(1.8e9), tmp_path / "t.jsonl"
    policy.write_text("tools: {a: {}, b: {}}\nrules: {first: {tools: b, require: calls('a') > 1, otherwise: ask}}")
    with Gate(policy, trace=trace, clock=clock) as gate:
        session = gate.session()
        slow = session.check("a")
        clock.now += 4000.25
        gate.approve(session.check("b").approval_id, by="kim")
        session.record(slow, "late")
        assert session.check("b", call_id="last")
    trace.write_text("".join(line for line in trace.read_text().splitlines(True) if '"kim"' not in line))
    completed, scenario = run_cut(trace, "--call", "last")
    assert (completed.status, replay_last_call(scenario)["verdict"]) == (0, "allow")
    assert run_cli("replay", scenario, "--now", "2031-01-01T00:00:00Z").status == 0


def test_cut_reports_masked_secrets_as_mismatch_cause(tmp_path):
    policy = "tools: {send: {}}\nrules: {short: {tools: send, require: len(args.password) < 10}}"
    completed, scenario = run_cut(record_trace(tmp_path, {"password": "hunter22"}, policy=policy), "--line", 2)
    assert completed.status == 1
    assert "does not reproduce" in completed.err
    assert "secrets are masked" in completed.err
    assert "hunter22" not in scenario.read_text()


def test_cut_with_invalid_input_writes_nothing(tmp_path):
    trace, out = record_trace(tmp_path, {"n": 1}, {"n": 2}), tmp_path / "out.yaml"
    (policy := tmp_path / "p.yaml").write_text(SMALL_POLICY)
    for arguments, cause in [
        ((trace, "--seq", 99, "-o", out), "no decision in this trace matches"),
        ((trace, "--session", "s", "-o", out), "several decisions match, on lines 2, 4"),
        ((tmp_path / "none", "--seq", 1, "-o", out), "none"),
        ((trace, "--line", 2, "-o", policy), "--force"),
        ((trace, "--line", 2, "-o", policy, "--policy", policy, "--force"), "input"),
        ((trace, "--line", 2, "-o", trace, "--force"), ".yaml"),
    ]:
        completed = run_cli("cut", *arguments)
        assert (completed.status, cause in completed.err) == (2, True), completed.err
    assert sorted(tmp_path.iterdir()) == [policy, trace]
    assert policy.read_text() == SMALL_POLICY


def test_external_value_of_wrong_type_is_reported(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "tools: {a: {}}\nrules: {r: {tools: a, require: true}}\nlimits: {l: {tools: a, max: 1, shared: true}}"
    )
    (tmp_path / "s.yaml").write_text("policy: p.yaml\nname: n\nsteps:\n- call: a\n  outside: {'limit:l\"\"': []}")
    completed = run_cli("replay", tmp_path / "s.yaml")
    assert (completed.status, "s.yaml:5:12: a value here has the wrong type" in completed.err) == (2, True)


def test_cut_reproduces_record_shared_by_another_session(tmp_path):
    policy = """
records: {stock: {shared: true, max_age: 1h}}
tools: {count: {effects: [learn: stock]}, sell: {}}
rules: {enough: {tools: sell, require: args.n <= stock.left}}
"""
    with Gate.from_text(policy, store="memory://", trace=tmp_path / "t.jsonl") as gate:
        first = gate.session()
        first.record(first.check("count"), {"left": 3})
        assert gate.session().check("sell", {"n": 2}, call_id="x")
    assert run_cli("replay", tmp_path / "t.jsonl").status == 0
    completed, scenario = run_cut(tmp_path / "t.jsonl", "--call", "x")
    assert (completed.status, replay_last_call(scenario)["verdict"]) == (0, "allow")
