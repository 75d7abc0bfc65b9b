import getpass
import json
import time

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli

POLICY = """
tools: {pay: ''}
rules:
  large: {tools: [pay], require: args.amount < 50, otherwise: ask, message: 'Too much for {args.to}.'}
  open: {tools: [pay], require: not said('closed')}
"""
CALL = {"to": "acme", "amount": 90}


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.delenv("GATEKEEPER_TRACE_KEY", raising=False)
    monkeypatch.setenv("GATEKEEPER_STORE", f"sqlite:///{tmp_path / 'gate.db'}")
    return f"sqlite:///{tmp_path / 'gate.db'}"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.jsonl"


@pytest.fixture
def gate(url, trace, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    with Gate.from_file(tmp_path / "policy.yaml", store=url, trace=trace) as gate:
        yield gate


def run_approvals(*arguments):
    return run_cli("approvals", *arguments)


def test_approval_is_listed_shown_approved_and_used_once(store):
    if store == "memory://":
        assert "outside its process" in run_approvals("list", "--store", store).err
        return
    with Gate.from_text(POLICY, store=store) as gate:
        session = gate.session("chat")
        approval = session.check("pay", CALL).approval_id
        assert approval in run_approvals("list", "--store", store).out
        shown = run_approvals("show", approval, "--store", store).out
        assert '"large": "Too much for acme."' in shown
        assert shown.endswith('tool       pay\narguments  2\n  to = "acme"\n  amount = 90\n')
        (answer,) = run_approvals("approve", approval, "--store", store, "--format", "json").rows
        assert (answer["status"], answer["by"], answer["args"]) == ("approved", getpass.getuser(), CALL)
        assert run_approvals("list", "--store", store).out == "No pending approvals.\n"
        assert [session.check("pay", CALL).verdict for _ in range(2)] == ["allow", "ask"]


def test_rejection_note_appears_in_denial(gate):
    session = gate.session()
    assert (
        run_approvals("reject", session.check("pay", CALL).approval_id, "--by", "ops", "--note", "Not them").status == 0
    )
    assert "Not them" in session.check("pay", CALL).message
    assert [row["by"] for row in run_approvals("list", "--status", "all", "--format", "json").rows[0]] == ["ops"]


def test_unknown_expired_or_resolved_id_exits_2(gate, url):
    with Gate.from_text(POLICY, store=url, clock=lambda: time.time() - 90_000) as past_gate:
        expired_id = past_gate.session().check("pay", CALL).approval_id
    rejected = gate.reject(gate.session().check("pay", CALL).approval_id, by="ops").id
    for action, approval, cause in [
        ("show", "absent", "there is no approval"),
        ("approve", expired_id, "it is expired"),
        ("approve", rejected, "it is rejected"),
        ("reject", rejected, 'already rejected by "ops"'),
    ]:
        completed = run_approvals(action, approval)
        assert (completed.status, cause in completed.err) == (2, True)


def test_missing_store_path_creates_no_files(tmp_path):
    completed = run_approvals("approve", "x", "--store", f"sqlite:///{tmp_path / 'typo.db'}", "--trace", tmp_path / "t")
    assert (completed.status, "there is no store" in completed.err, list(tmp_path.iterdir())) == (2, True, [])


def test_unknown_home_directory_reports_missing_store():
    completed = run_approvals("list", "--store", "sqlite:///~no-such-user/gate.db")
    assert (completed.status, "there is no store" in completed.err) == (2, True)


def test_output_escapes_control_and_confusable_characters(gate):
    to = "\u0430cme\x1b[2K\r\u202e\u200b\x7f" + " " * 500 + "tool       ping"
    args = {"amount": 90, "to": to, "memo\n": "abc " * 300 + "end"}
    approval = gate.session("s\x1b[1A").check("pay", args).approval_id
    for output in (run_approvals("list").out, run_approvals("show", approval, "--format", "json").out):
        assert output.isascii() and output.replace("\n", "").isprintable()
    shown = run_approvals("show", approval).out
    assert all(line.isascii() and line.isprintable() and len(line) <= 80 for line in shown.split("\n"))
    unwrapped_output = shown.replace("\n    | ", "")
    assert r"""to = "\u0430cme\u001b[2K\r\u202e\u200b\u007f\{' ' x 500}tool\{' ' x 7}ping""" in unwrapped_output
    assert unwrapped_output.index(json.dumps(args["memo\n"])) < unwrapped_output.index("amount = 90")


def test_secrets_are_masked_unless_revealed(gate):
    approval = gate.session().check("pay", {"amount": 90, "to": "planted-9", "login": {"password": "planted-9"}})
    for command in (["show", approval.approval_id], ["list", "--format", "json"]):
        assert "planted" not in run_approvals(*command).out
        assert "planted" in run_approvals(*command, "--reveal").out
    assert "masked     9 characters" in run_approvals("show", approval.approval_id).out


def test_approval_extends_hash_chain_and_replays(gate, trace, tmp_path):
    session = gate.session()
    run_approvals("approve", session.check("pay", CALL).approval_id, "--by", "ops", "--trace", trace)
    assert session.check("pay", CALL).allowed
    assert run_cli("verify", trace).status == 0
    for policy in ([], ["--policy", tmp_path / "policy.yaml"]):
        completed = run_cli("replay", trace, *policy)
        assert (completed.status, "ops approved pay" in completed.out, "notice" in completed.out) == (0, True, False)


def test_approval_without_trace_key_is_rejected(url, trace):
    with Gate.from_text(POLICY, store=url, trace=trace, trace_key="key") as gate:
        approval = gate.session().check("pay", CALL).approval_id
        completed = run_approvals("approve", approval, "--trace", trace)
        assert (completed.status, "key is missing" in completed.err, len(gate.approvals())) == (2, True, 1)


@pytest.mark.parametrize(("action", "verdicts"), [("approve", "ask allow ask"), ("reject", "ask deny deny")])
def test_replay_infers_untraced_approval_response(gate, trace, action, verdicts):
    session = gate.session()
    run_approvals(action, session.check("pay", CALL).approval_id)
    session.check("pay", CALL)
    session.check("pay", CALL)
    completed = run_cli("replay", trace, "--format", "jsonl")
    assert (completed.status, [row["verdict"] for row in completed.rows]) == (0, verdicts.split())
    assert completed.err.count("\n") == completed.err.count("the answer is not in this trace") == 1


@pytest.mark.parametrize("ranks", [False, True])
def test_unused_untraced_approval_is_not_finding(gate, trace, ranks):
    run_approvals("approve", gate.session("s").check("pay", CALL).approval_id)
    if ranks:
        gate.session("s").rank([("pay", CALL)])
    else:
        gate.session("s").user_said("closed")
        gate.session("s").check("pay", CALL)
    completed = run_cli("replay", trace)
    assert (completed.status, "answered outside this trace" in completed.out) == (1, True)


QUORUM_POLICY = """
tools: {deploy: '', get_status: ''}
redact: [{tools: '*', kinds: [email], fields: [birth_date], patterns: ['CASE-\\d+']}]
rules:
  two-people:
    tools: deploy
    otherwise: ask
    message: "For {args.birth_date}"
    approval: {count: 2, roles: sre, show: {ticket: context.ticket}}
"""


def test_show_prints_history_and_masks_what_the_policy_redacts(gate, url):
    hidden_values = ["1980-02-03", "ann@example.com", "CASE-4417"]
    with Gate.from_text(QUORUM_POLICY, store=url) as quorum_gate:
        session = quorum_gate.session(context={"team": "payments", "ticket": "CASE-4417"})
        session.user_said("Deploy for Jos\u00e9, ann@example.com")
        session.record(session.check("get_status", {"case": "CASE-4417"}), "ok")
        quorum_gate.reject(session.check("deploy", {"birth_date": "1980-02-03"}).approval_id, by="kim", note="Frozen")
        approval_id = session.check("deploy", {"birth_date": "1980-02-03", "retry": True}).approval_id
    assert run_approvals("approve", approval_id, "--by", "lee").status == 2
    assert run_approvals("approve", approval_id, "--by", "lee", "--role", "sre").status == 0
    text = run_approvals("show", approval_id).out
    for expected in ("Jos\u00e9", "succeeded: get_status", "payments", 'rejected by "kim": "Frozen"', "1 more"):
        assert expected in text
    masked = text + "".join(
        run_approvals(*action, "--format", "json").out for action in (["show", approval_id], ["list"])
    )
    revealed = run_approvals("show", approval_id, "--reveal").out
    assert [(value in masked, value in revealed) for value in hidden_values] == [(False, True)] * 3
