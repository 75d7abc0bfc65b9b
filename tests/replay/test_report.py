import gzip
import json
import re
import stat
from base64 import b64decode
from pathlib import Path

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main, report

ROOT = Path(__file__).parents[2]
REFUND = ROOT / "scenarios" / "1-refund.yaml"
POLICY = """
records: {{account: the account}}
tools:
  look: {{read_only: true, effects: [learn: account]}}
  pay: {{}}
rules:
  small: {{tools: [pay], require: args.amount <= {most}}}
"""


def generate_report(directory, *arguments, status=0):
    """Run `gatekeeper report` and return its index, and the verdict and details of each decision."""
    file = directory / "report.html"
    assert main(["report", *map(str, arguments), "-o", str(file)]) == status
    compressed = re.findall(r'<script type="text/plain" id=".*?">(.*?)</script>', file.read_text(encoding="utf-8"))
    index, *blocks = (json.loads(gzip.decompress(b64decode(text))) for text in compressed)
    entries = zip(index["kind"], (detail for block in blocks for detail in block), strict=True)
    return index, [{"verdict": index["kinds"][kind], **detail} for kind, detail in entries if kind < 4]


@pytest.fixture
def trace(tmp_path):
    with Gate.from_text(POLICY.format(most=10), trace=tmp_path / "trace.jsonl") as gate:
        session = gate.session("chat")
        session.record(session.check("look"), {"plan": "gold"})
        session.check("pay", {"amount": 50})
        session.check("pay", {"amount": 5})
    return tmp_path / "trace.jsonl"


def test_decision_includes_values_prior_state_and_limits(tmp_path):
    index, decisions = generate_report(tmp_path, REFUND)
    allowed = decisions[5]
    within = next(check for check in allowed["checks"] if check["rule"] == "within-total")
    assert (within["result"], dict(within["values"])) == ("holds", {"args.amount": "40", "this_order.total": "90"})
    assert "changes" not in decisions[1]
    assert decisions[2]["changes"] == [["record", "customer_id", '"c7"']]
    assert allowed["limits"] == [["daily-refunds", "a1", 40, 1000]]
    assert [after for after in index["allowed_after"] if after] == [6, 1]
    assert stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600


def test_report_shows_recorded_decision_when_replay_differs(tmp_path, trace):
    trace.write_text(trace.read_text().replace('"args":{"amount":50}', '"args":{"amount":1}'))
    _, decisions = generate_report(tmp_path, trace)
    assert decisions[1]["verdict"] == "deny"
    assert decisions[1]["reasons"][0]["conditions"][0][1] == [["args.amount", "50"]]
    assert "gives allow" in decisions[1]["notes"][0]


def test_report_accepts_trace_without_policy_text(tmp_path, trace):
    trace.write_text(trace.read_text().split("\n", 1)[1])
    _, decisions = generate_report(tmp_path, trace)
    assert [decision["verdict"] for decision in decisions] == ["allow", "deny", "allow"]


def test_policy_option_reevaluates_trace(tmp_path, trace):
    (tmp_path / "new.yaml").write_text(POLICY.format(most=100))
    _, decisions = generate_report(tmp_path, trace, "--policy", tmp_path / "new.yaml")
    assert (decisions[1]["verdict"], decisions[1]["notes"]) == ("allow", ["The trace recorded deny (small)."])


def test_report_masks_secrets_and_redacted_fields(tmp_path):
    rule = "  open: {tools: [pay], require: account.password != '' and account.ssn != ''}\nredact: {fields: [ssn]}"
    (tmp_path / "policy.yaml").write_text(POLICY.format(most=10) + rule)
    account = {"password": "planted-8Xq2", "ssn": "planted-77", "plan": "gold"}
    steps = [{"call": "look", "result": account}, {"call": "pay", "args": {"amount": 1}}]
    (tmp_path / "scenario.yaml").write_text(json.dumps({"policy": "policy.yaml", "steps": steps}))
    report_json = json.dumps(generate_report(tmp_path, tmp_path / "scenario.yaml"))
    assert "gold" in report_json
    assert "planted" not in report_json


def test_report_lists_corrupt_line_and_continues(tmp_path, trace, capsys):
    trace.write_text(trace.read_text() + '{"v":1,"event":"decision"}\n')
    index, decisions = generate_report(tmp_path, trace, status=2)
    assert len(decisions) == 3
    assert index["notices"] == capsys.readouterr().err.splitlines()


def test_report_preserves_input_and_existing_output(tmp_path, trace):
    before = trace.read_bytes()
    for path in (trace, tmp_path, tmp_path / "absent.jsonl"):
        assert main(["report", str(path), "-o", str(trace)]) == 2
    assert trace.read_bytes() == before


def test_loop_shows_deciding_item_and_inner_list(tmp_path):
    rule = "all(len([p for p in args.methods if p.startswith(kind)]) <= most for kind, most in [['a', 5], ['b', 1]])"
    with Gate.from_text(
        json.dumps({"tools": {"pay": ""}, "rules": {"mix": {"tools": "pay", "require": rule}}}),
        trace=tmp_path / "trace.jsonl",
    ) as gate:
        gate.session().check("pay", {"methods": ["a1", "b1", "b2"]})
    _, (decision,) = generate_report(tmp_path, tmp_path / "trace.jsonl")
    values = dict(decision["checks"][0]["values"])
    assert (values["kind"], values["[p for p in args.methods if p.startswith(kind)]"]) == ('"b"', '["b1","b2"]')


@pytest.mark.parametrize(("maximum", "omitted_count"), [("100", 3), ("context.budget", 0)])
def test_large_report_keeps_totals_and_counts_omitted_details(tmp_path, monkeypatch, maximum, omitted_count):
    policy = POLICY.format(most=10) + f"limits: {{spending: {{tools: pay, sum: args.amount, max: {maximum}}}}}"
    with Gate.from_text(policy, trace=tmp_path / "trace.jsonl") as gate:
        session = gate.session("chat", context={"budget": 100})
        for amount in (1, 2, 50, 3, 4, 60):
            if decision := session.check("pay", {"amount": amount}):
                session.record(decision)
    monkeypatch.setattr(report, "MAX_INSPECTED", 2)
    index, decisions = generate_report(tmp_path, tmp_path / "trace.jsonl")
    full_index, full_decisions = generate_report(tmp_path, tmp_path / "trace.jsonl", "--all-details")
    assert (index.pop("omitted_count"), full_index.pop("omitted_count")) == (omitted_count, 0)
    assert index == full_index
    assert sum("omitted" in decision for decision in decisions) == omitted_count
    assert decisions[-1]["reasons"] == full_decisions[-1]["reasons"]


def test_large_report_replays_late_blocked_call_and_keeps_every_result(tmp_path, monkeypatch):
    policy = """
facts: {"paid(bill)": {about: paid, shared: true}}
records: {balance: the balance}
tools:
  look: {effects: [{learn: balance, value: result}]}
  pay: {effects: [{set: paid(args.bill)}]}
rules:
  once: {tools: pay, require: not paid(args.bill)}
  covered: {tools: pay, require: args.bill < balance}
"""
    with Gate.from_text(policy, store="memory://", trace=tmp_path / "trace.jsonl") as gate:
        for index, bill in enumerate([1, 2, 3, 2, 2, 900]):
            session = gate.session(f"chat-{index}", context={"desk": index})
            session.record(session.check("look"), 100 + index)
            if decision := session.check("pay", {"bill": bill}):
                session.record(decision, "paid")
    monkeypatch.setattr(report, "MAX_INSPECTED", 2)
    _, decisions = generate_report(tmp_path, tmp_path / "trace.jsonl")
    _, expected = generate_report(tmp_path, tmp_path / "trace.jsonl", "--all-details")
    assert [index for index, decision in enumerate(decisions) if "omitted" not in decision] == [0, 1, 7, 11]
    assert [decision.get("result") for decision in decisions] == [decision.get("result") for decision in expected]
    for index in (7, 11):
        assert decisions[index] == {**expected[index], "context": expected[index - 1]["context"]}
    assert decisions[9]["recorded_state"] == {"facts": [["paid('2')", "true"]], "context": [["desk", "4"]]}


def test_transcript_timeline_has_replies_and_masked_results(tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Which plan?"},
        {"role": "assistant", "content": "Checking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"plan": "gold", "password": "planted-8Xq2"}'},
        {"role": "assistant", "content": "You have gold."},
    ]
    (tmp_path / "run.json").write_text(json.dumps(messages))
    (tmp_path / "policy.yaml").write_text(POLICY.format(most=10))
    index, decisions = generate_report(tmp_path, tmp_path / "run.json", "--policy", tmp_path / "policy.yaml")
    assert index["text"] == ["Which plan?", "Checking.", "", "You have gold."]
    assert "gold" in decisions[0]["result"]
    assert "planted" not in json.dumps([index, decisions])


def test_defined_comprehension_shows_no_synthetic_empty_list(tmp_path):
    policy = "tools: {pay: ''}\ndefine: {large: '[n for n in args.sums if n > 5]'}\n"
    policy += "rules: {few: {tools: pay, require: len(large) < 2}}"
    with Gate.from_text(policy, trace=tmp_path / "trace.jsonl") as gate:
        gate.session().check("pay", {"sums": [1, 7, 9]})
    _, (decision,) = generate_report(tmp_path, tmp_path / "trace.jsonl")
    assert dict(decision["checks"][0]["values"]) == {"len(large)": "2", "large": "[7,9]", "args.sums": "[1,7,9]"}
