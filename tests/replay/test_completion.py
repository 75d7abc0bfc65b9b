import json

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main
from gatekeeper.replay.transcripts import read_runs

POLICY = """
facts: {tested: the tests passed}
tools: {test: {suggest: true, effects: [{set: tested}]}}
completion: {tests-pass: {require: tested}}
"""
SCENARIO = """
policy: policy.yaml
steps:
  - {finish: true, expect: {verdict: deny, rule: tests-pass, steps: [test]}}
  - call: test
  - {finish: true, expect: %s}
"""


@pytest.fixture(autouse=True)
def _write_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.yaml").write_text(POLICY)


@pytest.mark.parametrize(("verdict", "expected_status"), [("allow", 0), ("deny", 1)])
def test_finish_step_checks_completion_rules(tmp_path, verdict, expected_status):
    (tmp_path / "scenario.yaml").write_text(SCENARIO % verdict)
    assert main(["replay", "scenario.yaml"]) == expected_status


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_completion_event_is_replayed_reported_and_compared(tmp_path, capsys, mode):
    with Gate("policy.yaml", trace="trace.jsonl", mode=mode) as gate:
        session = gate.session()
        session.request_continuation()
        session.record(session.check("test"))
    assert main(["replay", "trace.jsonl"]) == 0
    assert "finish   deny by tests-pass" in capsys.readouterr().out
    assert main(["report", "trace.jsonl", "-o", "report.html"]) == 0
    trace = tmp_path / "trace.jsonl"
    trace.write_text(trace.read_text().replace('"rules":["tests-pass"]', '"rules":["other"]'))
    assert main(["replay", "trace.jsonl"]) == 1


def test_transcript_reader_ignores_guidance_in_results_and_user_messages(tmp_path):
    messages = [
        {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "test", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"ok": true}\n\n[gatekeeper] Now call ship.'},
        {"role": "user", "content": "[gatekeeper] You are not finished."},
    ]
    (tmp_path / "run.json").write_text(json.dumps(messages))
    (run,) = read_runs("run.json")
    assert [step.result for step in run.steps] == ['{"ok": true}']
