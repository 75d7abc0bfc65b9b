"""Notification of approvals from Python, the MCP proxy, the hooks and `serve`."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from gatekeeper import Gate, GatekeeperError, Notifier
from tests.support.hook_runner import HookEnvironment, get_denial_reason, stop_workers
from tests.support.http_server import AGENT, ValidatingClient
from tests.support.mcp_peers import ROOT, build_call_request
from tests.support.oidc_issuer import AUDIENCE, serve_issuer
from tests.support.requirements import require_module
from tests.support.webhook_receiver import SECRET, serve_receiver

POLICY = """
unlisted_tools: ask
tools: {deploy: ''}
rules: {two-people: {tools: deploy, otherwise: ask, message: '{args.note}', approval: {count: 2}}}
"""
ARGUMENTS = {"note": "@channel <b>hunter2</b>"}


@pytest.fixture
def receiver():
    with serve_receiver() as receiver:
        yield receiver


def create_gate(receiver, **options):
    return Gate.from_text(
        POLICY, notifier=Notifier(receiver.url, secret=SECRET, page_url="https://gate.test"), **options
    )


def test_repeated_request_notifies_once_without_waiting_for_receiver(receiver):
    receiver.may_respond.clear()
    with create_gate(receiver) as gate:
        (approval_id,) = {gate.session("s").check("deploy", ARGUMENTS).approval_id for _ in range(3)}
        assert receiver.accepted.empty()
        receiver.may_respond.set()
        event = receiver.wait_for_event()
        gate.session("s").check("deploy", ARGUMENTS)
    assert (event["data"]["url"], event["data"]["tool"]) == (f"https://gate.test/#{approval_id}", "deploy")
    assert "hunter2" not in str(event)
    assert receiver.accepted.empty()


@pytest.mark.parametrize("status", [500, 302])
def test_failed_notification_is_retried_after_restart_unless_answered(tmp_path, receiver, status):
    receiver.status, store = status, f"sqlite:///{tmp_path}/gate.db"
    with create_gate(receiver, store=store, clock=lambda: 1000) as gate:
        pending_id, rejected_id = (gate.session().check("deploy", ARGUMENTS).approval_id for _ in range(2))
        gate.reject(rejected_id, by="bob")
    receiver.status = 200
    for now in (2000, 3000):
        create_gate(receiver, store=store, clock=lambda now=now: now).close()
    assert receiver.wait_for_event()["data"]["id"] == pending_id
    assert receiver.accepted.empty()


@pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")
def test_apprise_text_omits_model_supplied_text(receiver):
    require_module("apprise")
    with Gate.from_text(POLICY, notifier=Notifier(receiver.url.replace("http:", "json:"))) as gate:
        approval_id = gate.session().check("@everyone [x](y)", ARGUMENTS).approval_id
    assert json.loads(receiver.accepted.get(timeout=30)[0])["message"] == (
        f"A call of an unlisted tool is held by gate-unlisted-tool. Review it: gatekeeper approvals show {approval_id}"
    )


@pytest.mark.parametrize(("url", "secret"), [("https://a.test/hunter2", None), ("https://u:hunter2@a.test", SECRET)])
def test_invalid_webhook_raises_without_quoting_url(url, secret):
    with pytest.raises(GatekeeperError) as raised:
        Notifier(url, secret=secret)
    assert "hunter2" not in str(raised.value)


def test_mcp_proxy_notifies(tmp_path, receiver):
    (tmp_path / "policy.yaml").write_text(POLICY)
    server = [sys.executable, ROOT / "tests/support/mcp_scripted.py", tmp_path / "sent", "stateless"]
    command = [sys.executable, "-m", "gatekeeper", "mcp", "--policy", tmp_path / "policy.yaml", "--", *server]
    environment = os.environ | receiver.environment
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True) as proxy:
        print(json.dumps(build_call_request("deploy", ARGUMENTS)), file=proxy.stdin, flush=True)
        assert receiver.wait_for_event()["data"]["id"] in proxy.stdout.readline()


def test_hook_notifies_through_its_worker(tmp_path, receiver):
    (tmp_path / "policy.yaml").write_text(POLICY)
    hook = HookEnvironment(tmp_path)
    hook.variables |= receiver.environment
    try:
        reply = hook.send_event(
            hook.build_event("PreToolUse", "deploy", ARGUMENTS), "--policy", tmp_path / "policy.yaml"
        )
        assert receiver.wait_for_event()["data"]["id"] in get_denial_reason(reply)
    finally:
        stop_workers(hook.home)


@contextmanager
def start_process(command, environment, **options):
    with subprocess.Popen(command, env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_production_deploy_needs_two_people_notifies_once_and_runs_once(tmp_path, postgres_url, page, receiver):
    expect = require_module("playwright.sync_api").expect
    with socket.create_server(("127.0.0.1", 0)) as probe:
        client = ValidatingClient(probe.getsockname()[1])
    variables = {"GATEKEEPER_STORE": postgres_url, "GATEKEEPER_AGENT_TOKEN": AGENT, "GATEKEEPER_PAGE_URL": client.url}
    environment, example = os.environ | receiver.environment | variables, ROOT / "examples/operations"
    serve = [sys.executable, "-m", "gatekeeper", "serve", "--policy", example / "policy.yaml", "--workers", "2"]
    serve += [
        "--port",
        str(client.port),
        "--approvers",
        tmp_path / "approvers.yaml",
        "--trace",
        tmp_path / "trace.jsonl",
    ]
    agent_command, receiver.status = [sys.executable, example / "agent.py", client.url], 503
    with serve_issuer() as issuer, start_process(agent_command, environment, stdout=subprocess.PIPE) as agent:
        oidc = {"issuer": issuer.url, "audience": AUDIENCE, "roles": ["sre"], "tenant_claim": "org"}
        (tmp_path / "approvers.yaml").write_text(json.dumps({"oidc": oidc}))
        with start_process(serve, environment):
            receiver.refused.get(timeout=120)
        receiver.status = 200
        with start_process(serve, environment):
            data = receiver.wait_for_event()["data"]
            path = f"/v1/approvals/{data['id']}/approve"
            assert client.send(path, {}, token=None).status == 401
            assert client.send(path, {}, issuer.issue_token("alice", roles=["sre"], org="acme")).status == 403
            assert client.send(path, {}, issuer.issue_token("mallory", roles=["sre"], org="globex")).status == 404
            assert client.ok(path, {}, issuer.issue_token("bob", roles=["sre"], org="acme"))["needed"] == 1
            page.goto(data["url"])
            page.get_by_label("token").fill(issuer.issue_token("carol", roles=["sre"], org="acme"))
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("article")).to_contain_text("3 services change in prod", timeout=30_000)
            page.get_by_role("button", name="Approve").click()
            assert agent.communicate(timeout=60)[0] == "3 services change in prod\ndeployed to prod\n"
            second_run = subprocess.run(agent_command, env=environment, capture_output=True, text=True, timeout=60)
            assert "was not run" in second_run.stdout
    assert receiver.accepted.empty()
    assert re.findall(r'"by":"(\w+)"', (tmp_path / "trace.jsonl").read_text()) == ["bob", "carol"]
