import pytest

from gatekeeper import ApprovalError

POLICY = """
facts: {frozen: ''}
tools: {pay: ''}
rules:
  large: {tools: [pay], require: args.n < 100, otherwise: ask, message: Too large.}
  thawed: {tools: [pay], require: not frozen}
"""
LARGE = {"n": 500}


@pytest.fixture
def gate(open_gate):
    return open_gate(POLICY)


@pytest.fixture
def session(gate):
    return gate.session("s")


@pytest.fixture
def approval_id(session):
    return session.check("pay", LARGE, call_id="c").approval_id


def test_repeated_request_reuses_approval(gate, session, approval_id):
    assert session.check("pay", LARGE).approval_id == approval_id
    (pending,) = gate.approvals()
    assert (pending.id, pending.args, pending.reasons) == (approval_id, LARGE, {"large": "Too large."})
    assert session.state.restrictions.approvals == (pending,)


def test_approval_allows_identical_call_once(gate, session, approval_id):
    gate.approve(approval_id, by="ops")
    assert session.check("pay", {"n": 501}, call_id="c").verdict == "ask"
    assert gate.session("other").check("pay", LARGE).verdict == "ask"
    assert session.preview("pay", LARGE)
    allowed = session.check("pay", LARGE)
    assert (allowed.verdict, allowed.approval_id) == ("allow", approval_id)
    assert session.check("pay", LARGE).verdict == "ask"
    with pytest.raises(ApprovalError):
        gate.approve(approval_id, by="ops")


def test_approval_does_not_override_deny(gate, session, approval_id):
    gate.approve(approval_id, by="ops")
    session.given(["frozen"])
    assert session.check("pay", LARGE).rules == ["thawed"]


def test_approval_expires_after_one_day(gate, session, approval_id, clock):
    gate.approve(approval_id, by="ops")
    clock.now += 24 * 3600
    assert [approval.status for approval in gate.approvals(None)] == ["expired"]
    assert session.check("pay", LARGE).verdict == "ask"


def test_rejection_persists_after_expiry_time(gate, session, approval_id, clock):
    gate.reject(approval_id, by="ops", note="Not today.")
    clock.now += 48 * 3600
    denied = session.check("pay", LARGE)
    assert (denied.verdict, denied.remedy.kind) == ("deny", "none")
    assert "Not today." in denied.message


@pytest.mark.parametrize(
    ("policy", "verdict"),
    [
        (POLICY + "name: renamed", "allow"),
        (POLICY + "  more: {tools: [pay], otherwise: ask}", "ask"),
        (POLICY.replace("args.n < 100", "said(args.n)"), "ask"),
    ],
)
def test_approval_covers_only_rules_at_request_time(gate, session, approval_id, reload, policy, verdict):
    gate.approve(approval_id, by="ops")
    reload(gate, policy)
    assert session.check("pay", LARGE).verdict == verdict


def test_evaluation_error_in_ask_rule_denies(session):
    assert session.check("pay", {}).verdict == "deny"


def test_approval_is_immutable_and_deleted_with_session(gate, session):
    session.check("pay", LARGE).args["n"] = 1
    gate.approvals()[0].args["n"] = 2
    assert gate.approvals()[0].args == LARGE
    session.end()
    assert gate.approvals(None) == []
