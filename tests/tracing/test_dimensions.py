"""`dimensions`: the only context values that reach metrics, spans and CSV."""

import csv
import io
import json

import pytest

from gatekeeper import Gate, PolicyError
from gatekeeper.tracing.dimensions import MAX_LABEL_SETS
from gatekeeper.tracing.prometheus import MetricTotals
from tests.support.cli import run_cli

POLICY = "name: p\ntools: {read: }\nredact: [email]\n"
NAMED = POLICY + "dimensions: {tenant: org}"


def collect_metrics(policy, contexts, **options):
    totals = MetricTotals()
    with Gate.from_text(policy, **options) as gate:
        gate.add_meter(totals)
        for context in contexts:
            session = gate.session(context=context)
            session.record(session.check("read", {}))
    return totals.format_exposition([])


def test_decisions_and_outcomes_get_only_named_key():
    text = collect_metrics(NAMED, [{"org": 'a"b', "user": "planted"}, {}])
    assert 'gatekeeper_decisions_total{policy="p",tool="read",verdict="allow",tenant="a\\"b"} 1' in text
    assert 'gatekeeper_outcomes_total{policy="p",tool="read",outcome="succeeded",tenant="a\\"b"} 1' in text
    assert 'gatekeeper_decisions_total{policy="p",tool="read",verdict="allow"} 1' in text
    assert "planted" not in text


def test_approval_metrics_have_dimension_of_request():
    totals = MetricTotals()
    with Gate.from_text(NAMED + "\nrules: {hold: {tools: read, require: false, otherwise: ask}}") as gate:
        gate.add_meter(totals)
        decisions = [gate.session(context={"org": org}).check("read", {}) for org in ("a", "a", "b", "x@example.com")]
        gate.approve(decisions[2].approval_id, by="kim")
        text = totals.format_exposition(gate.runtime.read_gauges())
    assert 'gatekeeper_approvals_waiting{policy="p",tenant="a"} 2' in text
    assert 'gatekeeper_approval_answers_total{policy="p",status="approved",tenant="b"} 1' in text
    assert "example.com" not in text


def test_denial_after_gate_failure_has_dimension():
    def reject_event(event):
        raise OSError

    totals = MetricTotals()
    with Gate.from_text(NAMED, trace=reject_event) as gate:
        gate.add_meter(totals)
        gate.session(context={"org": "a"}).check("read", {})
    expected = 'gatekeeper_blocks_total{policy="p",rule="gate.failure",mode="enforce",tenant="a"} 1'
    assert expected in totals.format_exposition([])


def test_label_values_are_bounded_and_masked():
    odd_values = ["planted@example.com", "planted" * 20, {"planted": 1}]
    text = collect_metrics(NAMED, [{"org": value} for value in (*odd_values, *range(2 * MAX_LABEL_SETS))])
    lines = [line for line in text.splitlines() if line.startswith("gatekeeper_decisions_total")]
    assert len(lines) == MAX_LABEL_SETS
    assert sum(float(line.rpartition(" ")[2]) for line in lines) == 3 + 2 * MAX_LABEL_SETS
    assert "planted" not in text


def test_without_dimensions_no_context_value_is_exported(tmp_path):
    trace = tmp_path / "trace.jsonl"
    text = collect_metrics(POLICY, [{"tenant": "planted"}], trace=trace)
    assert "planted" not in text + run_cli("export", trace, "--csv=-").out


def test_csv_has_column_for_each_dimension_of_trace_or_new_policy(tmp_path):
    trace, policy = tmp_path / "trace.jsonl", tmp_path / "new.yaml"
    collect_metrics(NAMED, [{"region": "eu"}, {"org": "=acme", "region": "us"}], trace=trace)
    policy.write_text(POLICY + "dimensions: [region]")
    for options, column, expected in (([], "tenant", ["", "'=acme"]), (["--policy", policy], "region", ["eu", "us"])):
        rows = csv.DictReader(io.StringIO(run_cli("export", trace, "--csv=-", *options).out))
        assert [row[column] for row in rows] == expected


@pytest.mark.parametrize("name", ["tool", "a-b", "__name__", "session"])
def test_reserved_or_invalid_label_is_load_error(name):
    with pytest.raises(PolicyError, match="is reserved or is not a label name"):
        Gate.from_text(f"dimensions: {json.dumps([name])}")


def test_csv_of_transcript_has_dimension_from_context_option(tmp_path):
    policy, transcript = tmp_path / "policy.yaml", tmp_path / "chat.json"
    policy.write_text(NAMED)
    transcript.write_text(json.dumps([{"role": "assistant", "tool_calls": [{"name": "read", "arguments": {}}]}]))
    output = run_cli("export", transcript, "--csv=-", "--policy", policy, "--context=org=acme").out
    assert [row["tenant"] for row in csv.DictReader(io.StringIO(output))] == ["acme"]
