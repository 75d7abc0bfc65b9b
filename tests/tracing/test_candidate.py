"""A candidate policy tracks its own state beside the enforced one, and only its differences are traced."""

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli

ENFORCED = """
facts: {paid: }
tools: {pay: {effects: [set: paid]}, ship: , audit: , wire: }
rules: {paid-first: {tools: ship, require: paid}, sign-off: {tools: wire, otherwise: ask}}
"""


@pytest.fixture
def events():
    return []


@pytest.fixture
def gate(open_gate, events):
    return open_gate(ENFORCED, trace=events.append)


def set_candidate(gate, text):
    gate.set_candidate(Gate.from_text(text, store="memory://").policy)


def list_differences(events):
    return [
        (event["tool"], event["verdict"], event["candidate"]["verdict"], event["candidate"]["rules"])
        for event in events
        if "candidate" in event
    ]


@pytest.mark.parametrize("shared", ["false", "true"])
def test_new_limit_counts_calls_and_blocks_nothing(gate, events, run_allowed_call, shared):
    set_candidate(gate, ENFORCED + f"limits: {{twice: {{tools: pay, max: 2, shared: {shared}}}}}")
    session = gate.session()
    session.record(session.check("pay"), outcome="not_run")
    for _ in range(3):
        run_allowed_call(session, "pay")
    assert list_differences(events) == [("pay", "allow", "deny", ["twice"])]


def test_new_fact_and_user_messages_are_tracked(gate, events, run_allowed_call):
    candidate = """
facts: {audited(id): }
tools: {pay: , audit: {effects: [set: audited(args.id)]}}
rules: {audited: {tools: pay, require: audited(args.id) and said(args.id)}}
"""
    set_candidate(gate, candidate)
    session = gate.session()
    session.user_said("Pay A1")
    for tool in ("pay", "audit", "pay"):
        run_allowed_call(session, tool, id="A1")
    assert list_differences(events) == [("pay", "allow", "deny", ["audited"])]


def test_looser_candidate_is_traced_and_allows_nothing(gate, events):
    set_candidate(gate, "tools: {ship: }")
    assert not gate.session().check("ship").allowed
    assert list_differences(events) == [("ship", "deny", "allow", [])]


def test_equal_candidate_has_no_difference_in_existing_session_or_after_approval(gate, events, run_allowed_call):
    session = gate.session()
    running = session.check("pay")
    set_candidate(gate, ENFORCED + "name: next")
    session.record(running, "ok")
    run_allowed_call(session, "ship")
    gate.approve(session.check("wire").approval_id, by="ops")
    run_allowed_call(session, "wire")
    assert session.check("audit", call_id="c").call == session.check("audit", call_id="c").call
    assert not session.check("audit", "{").allowed
    assert list_differences(events) == []


def test_candidate_is_compared_with_real_verdict_in_shadow_mode(open_gate, events):
    gate = open_gate(ENFORCED, trace=events.append, mode="shadow")
    set_candidate(gate, ENFORCED + "name: next")
    assert gate.session().check("ship").allowed
    assert list_differences(events) == []


def test_trace_with_differences_verifies_and_replays(tmp_path):
    with Gate.from_text(ENFORCED, trace=tmp_path / "trace.jsonl") as gate:
        set_candidate(gate, "tools: {ship: }")
        gate.session().check("ship")
    assert [run_cli(command, tmp_path / "trace.jsonl").status for command in ("verify", "replay")] == [0, 0]
