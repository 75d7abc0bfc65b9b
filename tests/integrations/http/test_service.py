import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from gatekeeper import Gate, ToolFailed
from gatekeeper.errors import StoreError
from tests.integrations.contract import IntegrationContract
from tests.support.http_server import AGENT, APPROVER, serve_gate
from tests.support.requirements import require_module
from tests.support.shop import CARD, POLICY

require_module("starlette")
require_module("uvicorn")

EXTENDED_POLICY = POLICY.replace("limits:\n", "limits:\n  budget: {tools: wire, meter: tokens, max: 10}\n").replace(
    "rules:\n", "  open: {}\n  admin: {}\nrules:\n  admins: {tools: admin, require: context.role == 'admin'}\n"
)
ORDER = {"order_id": "A1"}


class TestHttp(IntegrationContract):
    supports_lookups = False

    def run_conversation(self, shop, message, turns, approve):
        def execute_call(call):
            decision = client.check(call[0], json.dumps(call[1]))
            if decision["verdict"] == "ask":
                action = "approve" if approve else "reject"
                client.ok(f"/v1/approvals/{decision['approval_id']}/{action}", {"by": "ops"}, APPROVER)
                decision = client.check(*call)
            if not decision["allowed"]:
                return decision["message"]
            try:
                reply = client.record(decision, result=tools[call[0]](**decision["args"]), goal=shop.goal)
                return reply["result"] + (reply["guidance"] or "")
            except ToolFailed as error:
                return client.record(decision, error=str(error))["error"]

        tools = {tool.__name__: tool for tool in shop.tools()}
        with serve_gate(shop.gate()) as client, ThreadPoolExecutor() as pool:
            client.ok("/v1/messages", {"session": "s", "text": message})
            results = [list(pool.map(execute_call, turn)) for turn in turns]
            while text := client.ok("/v1/completion", {"session": "s", "goal": shop.goal})["continuation"]:
                self.model_input += text
            return results


@pytest.fixture(scope="module")
def client():
    with serve_gate(Gate.from_text(EXTENDED_POLICY), {"role": "agent"}, ["gate.test"]) as client:
        yield client


@pytest.fixture
def session():
    return f"chat/{uuid4().hex}"


def build_evaluation_request(session, tool, args=None, action="call"):
    resource = {"type": "tool", "id": tool, "properties": {"args": args}}
    return {"subject": {"type": "agent", "id": session}, "action": {"name": action}, "resource": resource}


def test_every_operation_conforms_to_openapi_document(client, session):
    client.exercised.clear()
    assert client.ok("/v1/approver", token=APPROVER) == {"name": None, "roles": [], "tenant": None}
    session_fields, goal = {"session": session}, "label_printed('A1')"
    assert client.ok("/health", token=None) == {"status": "ok"}
    client.ok("/v1/messages", {**session_fields, "history": ["I am me@example.com"]})
    preview = client.ok("/v1/preview", {**session_fields, "tool": "get_profile", "args": {"email": "me@example.com"}})
    assert (preview["allowed"], preview["call"]) == (True, None)
    assert client.check("ship", ORDER, session)["remedy"]["steps"][0]["args"] == ORDER
    assert [step["tool"] for step in client.ok("/v1/plan", {**session_fields, "goal": goal})["steps"]] == [
        "print_label"
    ]
    assert client.ok("/v1/plan", {**session_fields, "goal": "false"})["cost"] is None
    candidates = [{"tool": tool, "args": ORDER} for tool in ("ship", "get_order", "print_label")]
    ranking = client.ok("/v1/rank", {**session_fields, "goal": goal, "candidates": candidates})
    assert (ranking["best"]["tool"], ranking["blocked"][0]["tool"]) == ("print_label", "ship")
    assert (ranking["status"], ranking["retry_after"]) == ("continue", None)
    assert "admin" in client.ok("/v1/tools", session_fields)["withheld"]
    client.record(client.check("print_label", ORDER, session), session, result=None)
    assert client.ok("/v1/rank", {**session_fields, "goal": goal})["status"] == "done"

    pending = f"/v1/approvals/{client.check('wire', {'amount': 500}, session)['approval_id']}"
    listed = client.ok("/v1/approvals?status=pending", token=APPROVER)["approvals"]
    assert client.ok(pending, token=APPROVER)["display"] in [approval["display"] for approval in listed]
    assert client.ok(f"{pending}/approve", {"by": "ops"}, APPROVER)["status"] == "approved"
    client.ok(f"{pending}/reject", {"by": "ops", "note": "Wrong account"}, APPROVER)
    assert client.ok(f"{pending}/status?session={session}")["note"] == "Wrong account"
    assert client.send(f"{pending}/approve", {"by": "ops"}, APPROVER).status == 409

    assert client.ok("/v1/completion", session_fields)["complete"]
    client.ok("/v1/charge", {**session_fields, "meter": "tokens", "amount": 11})
    assert not client.ok("/access/v1/evaluation", build_evaluation_request(session, "wire", {"amount": 1}))["decision"]
    client.ok("/v1/end", session_fields)
    assert client.ok("/access/v1/evaluations", build_evaluation_request(session, "wire", {"amount": 1}))["decision"]
    response = client.ok("/.well-known/authzen-configuration", token=None)
    assert response["access_evaluation_endpoint"] == f"{client.url}/access/v1/evaluation"
    paths = client.ok("/openapi.json", token=None)["paths"]
    assert client.exercised == {operation["operationId"] for path in paths.values() for operation in path.values()}


def test_operation_accepts_only_its_role_token(client):
    public = []
    for path, operations in client.ok("/openapi.json")["paths"].items():
        ((method, operation),) = operations.items()
        if not operation["security"]:
            public.append(path)
            continue
        other = APPROVER if "agent" in operation["security"][0] else AGENT
        target, body = path.format(approval_id="0"), {} if method == "post" else None
        assert [client.send(target, body, token).status for token in (None, AGENT[:-1], other)] == [401, 401, 403]
    assert sorted(public) == ["/.well-known/authzen-configuration", "/health", "/openapi.json"]


def test_agent_reads_only_own_session_approval(client, session):
    pending = f"/v1/approvals/{client.check('wire', {'amount': 500}, session)['approval_id']}"
    assert client.send(f"{pending}/approve", {"by": "me"}).status == 403
    assert client.send(f"{pending}/status?session=another").status == 404
    assert client.send(f"{pending}/status").status == 400
    assert client.send("/v1/approvals/%00", token=APPROVER).status == 404
    assert client.ok(f"{pending}/status?session={session}")["status"] == "pending"


@pytest.mark.parametrize(
    "args",
    ['{"a":1,"a":2}', '{"a":[{"args":{"b":1,"\\u0062":1}}]}', '{"a":NaN}', '{"a":[1e999]}', '{"a":"\\ud800"}', "[]"],
)
def test_malformed_arguments_are_denied_on_every_endpoint(client, session, args):
    def send(path, body):
        return [client.ok(path, json.dumps(body).replace('"ARGS"', form)) for form in (args, json.dumps(args))]

    call = {"tool": "open", "args": "ARGS"}
    decisions = [
        *send("/v1/check", {"session": session, **call}),
        *send("/v1/preview", {"session": session, **call}),
        *(response["blocked"][0] for response in send("/v1/rank", {"session": session, "candidates": [call]})),
        *(
            response["context"]
            for response in send("/access/v1/evaluation", build_evaluation_request(session, "open", "ARGS"))
        ),
        *(
            response["evaluations"][0]["context"]
            for response in send(
                "/access/v1/evaluations", {"evaluations": [build_evaluation_request(session, "open", "ARGS")]}
            )
        ),
    ]
    assert {(item["verdict"], item["remedy"]["kind"]) for item in decisions} == {("deny", "arguments")}


@pytest.mark.parametrize(
    ("path", "body", "status", "word"),
    [
        ("check", "{", 400, "not JSON"),
        ("check", b'"\xff"', 400, "UTF-8"),
        ("check", "[]", 400, "object"),
        pytest.param("check", "[" * 100_000, 400, "nested", id="deep"),
        ("check", '{"session":"s","tool":"admin","tool":"open"}', 400, "twice"),
        ("check", '{"session":"s","tool":"open","args":{"a":1},"args":{}}', 400, "twice"),
        ("check", '{"session":"s","tool":"open","context":{"args":{"a":1,"a":2}}}', 400, "twice"),
        ("check", '{"session":"s","tool":"open","context":{"a":NaN}}', 400, "context"),
        ("check", {"tool": "open"}, 400, "session"),
        ("check", {"session": "\0", "tool": "open"}, 400, "session"),
        ("check", {"session": "s", "tool": "open", "arguments": {}}, 400, "arguments"),
        ("check", {"session": "s", "tool": "open", "\ud800": 1}, 400, ""),
        ("check", {"session": "s", "tool": "admin", "context": {"role": "admin"}}, 400, "fixed"),
        ("messages", {"session": "s"}, 400, "either"),
        ("record", {"session": "s", "call": "c"}, 400, "result"),
        ("record", {"session": "s", "call": "c", "result": 1}, 404, "call"),
        ("plan", {"session": "s", "goal": "label_printd('A1')"}, 400, "label_printed"),
        ("charge", {"session": "s", "meter": "tokens", "amount": -1}, 400, "negative"),
        ("charge", {"session": "s", "meter": "self", "amount": 1}, 400, "meter"),
        ("chek", {}, 404, "openapi"),
        ("check", None, 405, "openapi"),
    ],
)
def test_invalid_request_returns_status_and_cause(client, path, body, status, word):
    reply = client.send(f"/v1/{path}", body)
    assert reply.status == status
    assert word in reply.body["error"]["message"]


def test_oversized_or_non_json_body_is_rejected(client, monkeypatch):
    assert client.send("/v1/check", "{}", headers={"Content-Type": "text/plain"}).status == 415
    assert client.send("/v1/check", "", headers={"Content-Length": str(2**40)}).status == 413
    monkeypatch.setattr("gatekeeper.integrations.http.wire.MAX_BODY_BYTES", 100)
    chunked = b"c8\r\n" + b" " * 200 + b"\r\n0\r\n\r\n"
    assert client.send("/v1/check", chunked, headers={"Transfer-Encoding": "chunked"}).status == 413


def test_fixed_context_applies_and_cannot_be_overridden(client, session):
    assert not client.check("admin", {}, session, context={"role": "agent", "team": "a"})["allowed"]
    elevated_request = {**build_evaluation_request(session, "admin"), "context": {"role": "admin"}}
    assert client.send("/access/v1/evaluation", elevated_request).status == 400
    with serve_gate(Gate.from_text(EXTENDED_POLICY), {"role": "admin"}) as other:
        assert other.check("admin")["allowed"]


def test_unknown_host_or_origin_is_rejected(client):
    def status(**headers):
        return client.send("/v1/approvals", token=APPROVER, headers=headers).status

    assert {status(Host=host) for host in ("localhost:1", "GATE.test", "[::1]:80")} == {200}
    assert {status(Host=host) for host in ("other.test", "127.0.0.1.other.test", "localhost@other.test", "")} == {421}
    assert {status(Origin=site) for site in ("null", "http://other.test", "http://127.0.0.1:1")} == {403}
    assert status(Origin=client.url) == 200


def test_duplicate_record_counts_once_and_is_redacted(client, session):
    first, repeated = (client.check("open", {}, session, call_id="c1") for _ in range(2))
    assert (repeated["call"], repeated["repeated"]) == (first["call"], True)
    assert client.record(first, session, error=f"declined {CARD}")["error"] == "declined [redacted card]"
    repeat = client.record(first, session, result={"card": CARD})
    assert (repeat["outcome"], repeat["result"]) == (None, {"card": "[redacted card]"})
    unreadable = client.record(client.check("open", {}, session), session, result=[10**40, CARD])
    assert unreadable["outcome"] == "lost"
    assert CARD not in str(unreadable)


def test_check_waits_and_is_released_after_disconnect(session):
    gate = Gate.from_text(EXTENDED_POLICY, trace=(events := []).append)
    with serve_gate(gate) as client:
        label = client.check("print_label", ORDER)
        assert client.check("ship", ORDER, wait=False)["remedy"]["kind"] == "wait"
        with pytest.raises(TimeoutError):
            client.send("/v1/check", {"session": "s", "tool": "ship", "args": ORDER}, timeout=0.3)
        client.record(label, result="printed")
        for _ in range(1000):
            if outcomes := [e["outcome"] for e in events if e["event"] == "outcome" and e["tool"] == "ship"]:
                break
            time.sleep(0.01)
        assert outcomes == ["not_run"]


@pytest.mark.parametrize("error", [StoreError("the disk is gone"), RuntimeError("private")])
def test_gate_failure_never_allows(monkeypatch, error):
    def fail(*args, **options):
        raise error

    gate = Gate.from_text(EXTENDED_POLICY)
    with serve_gate(gate) as client:
        running = client.check("open")
        with monkeypatch.context() as patch:
            patch.setattr(type(gate.runtime.store), "transaction", fail)
            assert client.check("open")["verdict"] == "deny"
            assert not client.ok("/access/v1/evaluation", build_evaluation_request("s", "open"))["decision"]
            replies = [client.send("/v1/record", {"session": "s", "call": running["call"], "result": CARD})]
            replies.append(client.send("/health"))
    assert {reply.status for reply in replies} == {503 if isinstance(error, StoreError) else 500}
    assert "private" not in str(replies)


@pytest.mark.parametrize("path", ["/v1/check", "/v1/preview"])
def test_blocked_store_does_not_block_other_requests(tmp_path, monkeypatch, path):
    gate = Gate.from_text(EXTENDED_POLICY, store=f"sqlite:///{tmp_path / 'gate.db'}?sync=off")
    entered, released, transaction = threading.Event(), threading.Event(), type(gate.runtime.store).transaction

    def slow(*args, **options):
        entered.set()
        released.wait(30)
        return transaction(*args, **options)

    monkeypatch.setattr(type(gate.runtime.store), "transaction", slow)
    with serve_gate(gate) as client, ThreadPoolExecutor() as pool:
        pending = pool.submit(client.ok, path, {"session": "s", "tool": "open"})
        assert entered.wait(30)
        assert client.send("/", timeout=10).status == 200
        released.set()
        assert pending.result()["allowed"]


@pytest.mark.parametrize(
    ("semantic", "expected"),
    [
        ("execute_all", [True, False, False, True, False]),
        ("deny_on_first_deny", [True, False]),
        ("permit_on_first_permit", [True]),
    ],
)
def test_authzen_batch_follows_evaluation_semantic(client, session, semantic, expected):
    entries = [{}, {"resource": {"type": "tool", "id": "admin"}}, {"resource": {}}, {}, {}]
    body = {
        **build_evaluation_request(session, "take_slot", {"number": 1}),
        "options": {"evaluations_semantic": semantic},
    }
    reply = client.send("/access/v1/evaluations", {**body, "evaluations": entries}, headers={"X-Request-ID": "r1"})
    assert [item["decision"] for item in reply.body["evaluations"]] == expected
    assert reply.headers["X-Request-ID"] == "r1"


def test_authzen_shares_sessions_and_permits_only_an_allow(client, session):
    def decide(*call, **options):
        body = {**build_evaluation_request("a1", *call, **options), "context": {"session": session}, "unknown": 1}
        return client.ok("/access/v1/evaluation", body)

    client.record(decide("print_label", ORDER)["context"], session, result="printed")
    assert client.check("ship", ORDER, session)["allowed"]
    pending = decide("wire", {"amount": 500})
    assert (pending["decision"], pending["context"]["verdict"]) == (False, "ask")
    assert all(decide("take_slot", {"number": 1}, action="preview")["decision"] for _ in range(3))
    assert not decide("open", action="read")["decision"]
    invalid_request = build_evaluation_request(session, "open") | {
        "resource": {"type": "tool", "id": "open", "properties": {"path": "/"}}
    }
    assert client.send("/access/v1/evaluation", invalid_request).status == 400


def test_result_uses_tool_specific_redaction():
    policy = "{tools: {profile: '', other: ''}, redact: [{kinds: [card], tools: [profile]}]}"
    with serve_gate(Gate.from_text(policy)) as client:
        results = [client.record(client.check(tool), result=CARD)["result"] for tool in ("profile", "other")]
    assert results == ["[redacted card]", CARD]


def test_assistant_message_counts_as_disclosed_after_user_message():
    policy = "{tools: {charge: ''}, rules: {r: {tools: charge, require: disclosed(49)}}}"
    with serve_gate(Gate.from_text(policy)) as client:
        verdicts = []
        for role in ("user", "assistant", "user"):
            client.ok("/v1/messages", {"session": "s", "text": "It is $49.", "role": role})
            verdicts.append(client.check("charge", session="s")["verdict"])
    assert verdicts == ["deny", "deny", "allow"]
