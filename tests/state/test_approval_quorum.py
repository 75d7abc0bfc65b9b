import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from gatekeeper import ApprovalError, Gate, PolicyError
from gatekeeper.cli import main

POLICY = """
version: 1
records: {"plan[env]": the planned changes}
tools: {deploy: '', get_status: {read_only: true}}
rules:
  production-change:
    tools: [deploy]
    when: args.env == 'prod'
    otherwise: ask
    approval: {count: 2, roles: [sre], exclude: context.user, show: {plan: "plan[args.env]", time: now}}
"""
PRODUCTION = {"env": "prod"}


@pytest.fixture
def gate(open_gate):
    return open_gate(POLICY)


def open_session(gate):
    session = gate.session("s", context={"user": "Alice"})
    session.given(records={"plan['prod']": "replace 3 hosts"})
    return session


def approve_twice(gate, approval_id):
    for name in ("bob", "carol"):
        gate.approve(approval_id, by=name, roles=["sre"])


def test_quorum_needs_distinct_approvers_and_allows_one_call(gate, clock):
    session = open_session(gate)
    approval_id = session.check("deploy", PRODUCTION).approval_id
    for name in ("bob", " BOB", "b\u200bob", "\uff42ob"):
        approval = gate.approve(approval_id, by=name, roles=["sre"])
        assert (approval.status, approval.needed, len(approval.answers)) == ("pending", 1, 1)
    assert session.check("deploy", PRODUCTION).approval_id == approval_id
    assert gate.approve(approval_id, by="carol", roles=["dev", "sre"]).status == "approved"
    clock.now += 60
    assert [session.check("deploy", PRODUCTION).verdict for _ in range(2)] == ["allow", "ask"]


@pytest.mark.parametrize(
    ("name", "roles", "cause"),
    [
        ("alice ", ["sre"], "excludes"),
        ("bob", ["dev"], "roles: sre"),
        ("bob", [], "roles: sre"),
        (" ", ["sre"], "name"),
    ],
)
def test_ineligible_approver_is_refused(gate, name, roles, cause):
    approval_id = open_session(gate).check("deploy", PRODUCTION).approval_id
    with pytest.raises(ApprovalError, match=cause):
        gate.approve(approval_id, by=name, roles=roles)
    assert gate.get_approval(approval_id).answers == ()


def test_one_rejection_ends_partial_quorum(gate):
    session = open_session(gate)
    approval_id = session.check("deploy", PRODUCTION).approval_id
    gate.approve(approval_id, by="bob", roles=["sre"])
    gate.reject(approval_id, by="dave", note="Freeze.")
    with pytest.raises(ApprovalError, match=r"it is rejected \(by 'dave'"):
        gate.approve(approval_id, by="carol", roles=["sre"])
    assert session.check("deploy", PRODUCTION).verdict == "deny"


@pytest.mark.parametrize("context", [{}, {"user": None}, {"user": ""}, {"user": {"name": "alice"}}])
def test_exclusion_without_name_denies(gate, context):
    decision = gate.session(context=context).check("deploy", PRODUCTION)
    assert (decision.verdict, gate.approvals()) == ("deny", [])
    assert "context.user" in decision.message


def test_shown_value_reaches_approver_but_not_model(gate):
    decision = open_session(gate).check("deploy", PRODUCTION)
    assert gate.get_approval(decision.approval_id).shown["plan"] == "replace 3 hosts"
    assert "3 hosts" not in decision.message + repr(decision.reasons) + repr(decision.remedy)


def test_changed_shown_value_needs_new_approval(gate):
    session = open_session(gate)
    approval_id = session.check("deploy", PRODUCTION).approval_id
    approve_twice(gate, approval_id)
    session.given(records={"plan['prod']": "delete the database"})
    decision = session.check("deploy", PRODUCTION)
    assert decision.verdict == "ask"
    assert gate.get_approval(decision.approval_id).needed == 2
    assert gate.get_approval(approval_id).status == "expired"


def test_raised_count_invalidates_earlier_approval(gate, reload):
    session = open_session(gate)
    approve_twice(gate, session.check("deploy", PRODUCTION).approval_id)
    reload(gate, POLICY.replace("count: 2", "count: 3"))
    assert session.check("deploy", PRODUCTION).verdict == "ask"


def test_history_lists_request_calls_and_used_approvals(gate):
    session = open_session(gate)
    session.user_said("Deploy twice.")
    approve_twice(gate, session.check("deploy", PRODUCTION).approval_id)
    session.record(session.check("deploy", PRODUCTION), "done")
    approval = gate.get_approval(session.check("deploy", PRODUCTION).approval_id)
    session.user_said("A later message.")
    history = gate.get_approval_history(approval)
    assert history.messages == ["Deploy twice."]
    assert [(call.tool, call.status) for call in history.calls] == [("deploy", "succeeded")]
    assert [(earlier.status, len(earlier.answers)) for earlier in history.approvals] == [("used", 2)]
    session.end()
    assert gate.approvals(None) == []


def test_expired_approvals_remain_listed_after_archiving(gate, clock):
    for number in range(40):
        open_session(gate).check("deploy", {**PRODUCTION, "number": number})
    clock.now += 25 * 3600
    assert gate.approvals() == []
    assert len(gate.approvals("expired")) == 40


def test_sixteen_racing_approvers_give_one_result_and_exact_trace(open_gate):
    events = []
    gate = open_gate(POLICY, trace=events.append)
    session = open_session(gate)
    approval_id = session.check("deploy", PRODUCTION).approval_id

    def try_approve(name):
        with suppress(ApprovalError):
            gate.approve(approval_id, by=name, roles=["sre"], note=f"from {name}")
            return name

    with ThreadPoolExecutor(16) as pool:
        accepted = set(pool.map(try_approve, [f"sre{number}" for number in range(16)])) - {None}
    traced = [(event["by"], event["note"]) for event in events if event["event"] == "approval"]
    assert len(accepted) == 2
    assert traced == [(answer.by, answer.note) for answer in gate.get_approval(approval_id).answers]
    assert set(traced) == {(name, f"from {name}") for name in accepted}
    assert [session.check("deploy", PRODUCTION).verdict for _ in range(2)] == ["allow", "ask"]


def test_approver_callback_cannot_supply_quorum():
    prompts = []
    gate = Gate.from_text(POLICY, approver=lambda approval: prompts.append(approval) or True)
    deploy = gate.tool(lambda env: "deployed", name="deploy")
    with open_session(gate), pytest.raises(Exception, match="needs a person's approval"):
        deploy("prod")
    assert (len(prompts), gate.approvals()[0].answers) == (1, ())


@pytest.mark.parametrize("traced_count", [0, 1, 2])
def test_quorum_replays_and_cuts_with_any_number_of_traced_answers(tmp_path, traced_count):
    trace, store = tmp_path / "trace.jsonl", f"sqlite:///{tmp_path}/gate.db"
    policy = POLICY.replace(", time: now", "")
    with Gate.from_text(policy, store=store, trace=trace) as gate, Gate.from_text(policy, store=store) as untraced:
        session = open_session(gate)
        approval_id = session.check("deploy", PRODUCTION).approval_id
        for index, name in enumerate(("bob", "carol")):
            (gate if index < traced_count else untraced).approve(approval_id, by=name, roles=["sre"])
        assert session.check("deploy", PRODUCTION)
    last_sequence = json.loads(trace.read_text().splitlines()[-1])["seq"]
    assert main(["replay", str(trace)]) == 0
    assert main(["cut", str(trace), "--seq", str(last_sequence), "-o", str(tmp_path / "cut.yaml")]) == 0


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("    otherwise: ask\n", "", "otherwise: ask"),
        ("count: 2", "count: 0", "count"),
        ("plan[args", "plam[args", "plam"),
    ],
)
def test_invalid_approval_setting_is_rejected(before, after, cause):
    with pytest.raises(PolicyError, match=cause):
        Gate.from_text(POLICY.replace(before, after))


@pytest.mark.parametrize(("count", "is_proved"), [(1, False), (3, True)])
def test_comparison_does_not_prove_lower_count(tmp_path, capsys, count, is_proved):
    pytest.importorskip("z3")
    (tmp_path / "old.yaml").write_text(POLICY)
    (tmp_path / "new.yaml").write_text(POLICY.replace("count: 2", f"count: {count}"))
    main(["check", str(tmp_path / "new.yaml"), "--against", str(tmp_path / "old.yaml")])
    assert ("proved: no looser" in capsys.readouterr().out) == is_proved


def test_exclusion_that_reads_missing_record_proposes_its_lookup(open_gate):
    gate = open_gate("""
records:
  change[id]: a change request
tools:
  get_change: {params: {id: string}, read_only: true, effects: [learn: "change[args.id]"]}
  merge: {params: {id: string}}
rules:
  review: {tools: merge, otherwise: ask, approval: {exclude: "change[args.id].author"}}
""")
    session = gate.session()
    decision = session.check("merge", {"id": "C1"})
    assert (decision.verdict, decision.approval_id) == ("deny", None)
    assert [(step.tool, step.args) for step in decision.remedy.steps] == [("get_change", {"id": "C1"})]
    session.record(session.check("get_change", {"id": "C1"}), {"author": "alice"})
    with pytest.raises(ApprovalError, match="excludes"):
        gate.approve(session.check("merge", {"id": "C1"}).approval_id, by="alice")
