import hashlib
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main
from gatekeeper.integrations import partial_writes
from tests.support.http_server import AGENT, APPROVER, serve_gate, start_server_process
from tests.support.oidc_issuer import AUDIENCE, Issuer, serve_issuer
from tests.support.requirements import require_module

require_module("starlette")
require_module("uvicorn")

POLICY = """
tools: {deploy: '', restart: ''}
rules:
  two-people: {tools: deploy, otherwise: ask, approval: {count: 2, roles: sre, exclude: context.user}}
  anyone: {tools: restart, otherwise: ask}
"""
BOB, MALLORY = "token-of-bob-for-tests", "token-of-mallory-for-tests"
CONTEXT = {"user": "alice", "tenant": "acme"}


@pytest.fixture
def issuer():
    with serve_issuer() as issuer:
        yield issuer


@pytest.fixture
def approvers_file(tmp_path, issuer):
    (tmp_path / "bob.token").write_text(f"{BOB}\r\n")
    (tmp_path / "approvers.yaml").write_text(f"""
people:
  bob: {{token_file: bob.token, roles: [sre], tenant: acme}}
  mallory: {{token_sha256: {hashlib.sha256(MALLORY.encode()).hexdigest()}, roles: [sre], tenant: globex}}
oidc: {{issuer: "{issuer.url}", audience: {AUDIENCE}, roles: [sre, dev], roles_claim: realm.roles, tenant_claim: org}}
""")
    return tmp_path / "approvers.yaml"


@pytest.fixture
def client(approvers_file):
    with serve_gate(Gate.from_text(POLICY), approvers_file=approvers_file) as client:
        yield client


def issue_token(issuer, name, role="sre", **claims):
    return issuer.issue_token(name, **{"realm": {"roles": [role]}, "org": "acme", **claims})


def request_approval(client, tool="deploy", context=CONTEXT):
    return f"/v1/approvals/{client.check(tool, context=context)['approval_id']}"


def test_named_token_and_oidc_token_complete_quorum(client, issuer):
    path = request_approval(client)
    assert client.ok(f"{path}/approve", {"by": "someone else"}, BOB)["needed"] == 1
    assert client.ok(f"{path}/approve", {"by": "a third name"}, BOB)["needed"] == 1
    approval = client.ok(f"{path}/approve", {}, issue_token(issuer, "carol"))
    assert [answer["by"] for answer in approval["answers"]] == ["bob", "carol"]
    assert client.check("deploy", context=CONTEXT)["allowed"]


def test_requester_wrong_role_and_shared_token_cannot_approve(client, issuer):
    path = request_approval(client)
    for token in (issue_token(issuer, "Alice"), issue_token(issuer, "dan", "dev"), APPROVER, AGENT):
        assert client.send(f"{path}/approve", {"by": "bob"}, token).status == 403
    assert client.ok(path, token=BOB)["answers"] == []


@pytest.mark.parametrize("context", [CONTEXT, {}, {"tenant": ["globex"]}])
def test_approver_cannot_see_or_answer_outside_tenant(client, issuer, context):
    path = request_approval(client, "restart", context)
    for token in (MALLORY, issue_token(issuer, "eve", org="globex")):
        assert client.ok("/v1/approvals?status=all&search=restart", token=token) == {"approvals": [], "total": 0}
        for suffix, body in (("", None), ("/approve", {}), ("/reject", {})):
            assert client.send(path + suffix, body, token).status == 404


def test_approver_tokens_cannot_decide_calls(client, issuer):
    for token in (BOB, issue_token(issuer, "carol")):
        assert client.send("/v1/check", {"session": "s", "tool": "restart"}, token).status == 401


def test_invalid_oidc_tokens_are_refused(client, issuer):
    other_issuer = Issuer()
    other_issuer.url = issuer.url
    for token, status in [
        (issue_token(issuer, "carol", exp=time.time() - 60), 401),
        (issue_token(issuer, "carol", exp=None), 401),
        (issue_token(issuer, "carol", aud="another-service"), 401),
        (issue_token(issuer, "carol", iss=f"{issuer.url}/other"), 401),
        (issue_token(other_issuer, "carol"), 401),
        (issue_token(issuer, "carol").rpartition(".")[0] + ".", 401),
        ("not.a.token", 401),
        (issue_token(issuer, "carol", "intern"), 403),
        (issue_token(issuer, "carol", org=None), 403),
        (issue_token(issuer, " "), 403),
    ]:
        assert client.send("/v1/approver", token=token).status == status


def test_rotated_key_is_accepted_and_retired_key_is_refused(client, issuer):
    old_token = issue_token(issuer, "carol")
    assert client.ok("/v1/approver", token=old_token) == {"name": "carol", "roles": ["sre"], "tenant": "acme"}
    issuer.rotate_key()
    time.sleep(1.1)  # the minimum interval between fetches of the key set
    assert client.ok("/v1/approver", token=issue_token(issuer, "carol"))["name"] == "carol"
    assert client.send("/v1/approver", token=old_token).status == 401


def test_issuer_outage_returns_503_and_spares_named_tokens(client, issuer):
    issuer.is_available = False
    assert client.send("/v1/approver", token=issue_token(issuer, "carol")).status == 503
    assert client.ok("/v1/approver", token=BOB)["name"] == "bob"
    issuer.is_available = True
    assert client.ok("/v1/approver", token=issue_token(issuer, "carol"))["name"] == "carol"


@pytest.mark.parametrize("name", [None, " ", "\u200b"])
def test_shared_token_needs_a_name(client, name):
    assert client.send(f"{request_approval(client, 'restart')}/approve", {"by": name}, APPROVER).status == 400


def test_sixteen_approvers_racing_on_two_workers_each_get_the_true_result(
    tmp_path, approvers_file, issuer, postgres_url
):
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    trace, names = tmp_path / "trace.jsonl", [f"sre{number}" for number in range(16)]
    options = ["--approvers", approvers_file, "--workers", "2", "--store", postgres_url, "--trace", trace]
    tokens, barrier = {name: issue_token(issuer, name) for name in names}, threading.Barrier(16)

    def send_approval(path, name):
        barrier.wait()
        return client.send(f"{path}/approve", {"note": f"from {name}"}, tokens[name]).status

    def check_deploy(_):
        return client.check("deploy", context=CONTEXT)["verdict"]

    server = start_server_process(SimpleNamespace(policy=policy), *options, GATEKEEPER_AGENT_TOKEN=AGENT)
    with server as (client, _), ThreadPoolExecutor(16) as pool:
        for _ in range(5):
            path = request_approval(client)
            statuses = list(pool.map(partial(send_approval, path), names))
            assert sorted(statuses) == [200] * 2 + [409] * 14
            expected = {(name, f"from {name}") for name, status in zip(names, statuses, strict=True) if status == 200}
            events = [
                event for event in map(json.loads, trace.read_text().splitlines()) if event["event"] == "approval"
            ]
            for answers in (client.ok(path, token=BOB)["answers"], events[-2:]):
                assert {(answer["by"], answer["note"]) for answer in answers} == expected
            assert list(pool.map(check_deploy, names)).count("allow") == 1
    assert len(events) == 10


@pytest.mark.parametrize(
    ("file_name", "pattern", "replacement"),
    [("approvers.yaml", r"  bob:.*\n", ""), ("bob.token", BOB, "another-token-of-bob"), ("bob.token", BOB, "")],
)
def test_revoked_token_is_refused_without_restart(client, tmp_path, file_name, pattern, replacement):
    assert client.send("/v1/approver", token=BOB).status == 200
    (tmp_path / file_name).write_text(re.sub(pattern, replacement, (tmp_path / file_name).read_text()))
    assert [client.send("/v1/approver", token=token).status for token in (BOB, MALLORY)] == [401, 200]


def test_invalid_approvers_file_refuses_approvers_until_corrected(client, approvers_file):
    text = approvers_file.read_text()
    approvers_file.write_text("people: [")
    assert client.send("/v1/approver", token=BOB).status == 503
    approvers_file.write_text(text.replace("tenant: acme", "tenant: initech"))
    assert client.ok("/v1/approver", token=BOB)["tenant"] == "initech"


def test_truncated_approvers_file_does_not_remove_tenant(client, approvers_file, monkeypatch):
    monkeypatch.setattr(partial_writes, "TRUNCATION_DELAY_SECONDS", 3600)
    approvers_file.write_text("people:\n  bob:\n    token_file: bob.token\n    roles: [sre]\n")
    assert client.send("/v1/approver", token=BOB).status == 503
    monkeypatch.setattr(partial_writes, "TRUNCATION_DELAY_SECONDS", 0)
    assert client.ok("/v1/approver", token=BOB)["tenant"] is None


def test_workers_authenticate_approvers_without_a_shared_token(tmp_path, approvers_file, issuer):
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    options = ["--approvers", approvers_file, "--workers", "2", "--store", f"sqlite:///{tmp_path}/gate.db"]
    with start_server_process(SimpleNamespace(policy=policy), *options, GATEKEEPER_AGENT_TOKEN=AGENT) as (
        client,
        output,
    ):
        path = request_approval(client)
        statuses = [client.ok(f"{path}/approve", {}, token)["status"] for token in (BOB, issue_token(issuer, "carol"))]
    assert (statuses, "New token" in output) == (["pending", "approved"], False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("people: {}", "expected `people` or `oidc`"),
        ("people: {bob: {roles: sre}}", "token_file"),
        ("people: {bob: {token_file: agent.token}}", "must differ"),
        ("people: {bob: {token_file: absent.token}}", "cannot read bob's token"),
        ("people: {bob: {token_file: agent.token, tenant: }}", "tenant"),
        ("people: {bob: {token_file: agent.token, tennant: acme}}", "tennant"),
        ("oidc: {issuer: 'http://issuer.test', audience: a, roles: sre}", "https"),
        ("oidc: {issuer: 'https://issuer.test', audience: a}", "roles"),
    ],
)
def test_invalid_approvers_file_exits_2(tmp_path, monkeypatch, capsys, content, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.token").write_text(AGENT)
    (tmp_path / "approvers.yaml").write_text(content)
    options = ["--agent-token-file", "agent.token", "--approvers", "approvers.yaml", "--port", "0"]
    assert main(["serve", "--policy", "coding", *options]) == 2
    assert cause in capsys.readouterr().err
