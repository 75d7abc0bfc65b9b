"""An approval applies only under the context in which it was requested."""

import pytest

from gatekeeper.state.payloads import compute_fingerprint

POLICY = "{tools: {deploy: ''}, rules: {sign-off: {tools: [deploy], otherwise: ask}}}"


def request_released_approval(gate):
    """Store an approval as 0.1.0 did, with no record of its context."""
    approval_id = gate.session("s").check("deploy").approval_id
    with gate.runtime.store.transaction("s", gate.runtime.clock()) as (rows, _):
        ((key, row),) = rows.scan("approval")
        rows.put("approval", key, None)
        rows.put("approval keys", compute_fingerprint("deploy", {}), None)
        rows.put("approval", compute_fingerprint("deploy", {}), {"id": row["id"], "terms": row["terms"]})
    return approval_id


@pytest.mark.parametrize("other_context", [{"tenant": "globex"}, {}, {"tenant": "acme", "region": "us"}])
def test_approval_under_another_context_is_requested_again_and_stays_usable(open_gate, other_context):
    gate = open_gate(POLICY)
    approval_id = gate.session("s", context={"tenant": "acme", "region": "eu"}).check("deploy").approval_id
    gate.approve(approval_id, by="ops")
    other = gate.session("s", context=other_context).check("deploy")
    assert other.verdict == "ask"
    assert other.approval_id != approval_id
    assert gate.session("s", context={"region": "eu", "tenant": "acme"}).check("deploy").allowed


def test_rejection_under_another_context_still_denies(open_gate):
    gate = open_gate(POLICY)
    gate.reject(gate.session("s", context={"cwd": "/a"}).check("deploy").approval_id, by="ops")
    assert gate.session("s", context={"cwd": "/b"}).check("deploy").verdict == "deny"


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({}, "allow"),
        ({"workspace": "/a", "cwd": "/a"}, "allow"),
        ({"workspace": "/a", "cwd": "/b"}, "ask"),
        ({"tenant": "globex"}, "ask"),
    ],
)
def test_released_approval_applies_only_under_the_default_context(open_gate, context, expected):
    gate = open_gate(POLICY)
    gate.approve(request_released_approval(gate), by="ops")
    assert gate.session("s", context=context).check("deploy").verdict == expected


def test_released_pending_approval_keeps_its_id_and_binds_the_next_context(open_gate):
    gate = open_gate(POLICY)
    approval_id = request_released_approval(gate)
    session = gate.session("s", context={"tenant": "acme"})
    assert session.check("deploy").approval_id == approval_id
    gate.approve(approval_id, by="ops")
    assert gate.session("s").check("deploy").verdict == "ask"
    assert session.check("deploy").allowed
