"""The proxy, given messages that the official client would not send."""

import asyncio
import json
import subprocess
from functools import reduce

import pytest

from gatekeeper.cli import main
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.relay import Relay
from gatekeeper.integrations.mcp.results import extract_value
from gatekeeper.integrations.mcp.upstream import ProcessUpstream
from tests.support.mcp_peers import (
    INITIALIZE_REQUEST,
    build_call_request,
    build_proxy_command,
    prepare_scripted_server,
)
from tests.support.shop import CARD

LARGE = {"amount": 500}


def read_forwarded_calls(shop):
    sent = map(json.loads, (shop.directory / "sent").read_text().splitlines())
    return [message["params"] for message in sent if "call" in message["method"].lower()]


@pytest.fixture
def generation():
    return "handshake"


@pytest.fixture
def send_to_proxy(shop, generation, monkeypatch):
    monkeypatch.setenv("GATEKEEPER_APPROVER_TOKEN", "not-for-the-server")

    def send_to_proxy(*messages):
        for message in messages:
            process.stdin.write((message if isinstance(message, bytes) else rpc.encode_message(message)) + b"\n")
        process.stdin.flush()
        return json.loads(process.stdout.readline())

    command = build_proxy_command(shop, "--", *prepare_scripted_server(shop, generation))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield send_to_proxy
    assert process.returncode == 0


def test_malformed_call_is_never_forwarded_unchecked(shop, send_to_proxy):
    denied = build_call_request("ship", {"order_id": "A1"})
    line = rpc.encode_message(denied)
    invalid_messages = [
        [denied],
        line[:-1],
        line + line,
        b"\xff" + line,
        b"[" * 100_000,
        b" " * (rpc.MAX_MESSAGE_BYTES + 1) + line,
        line.replace(b'"name":"ship"', b'"name":"ship","name":"other"'),
        line[:-1] + b',"method":"ping"}',
        build_call_request("wire", {"amount": float("nan")}),
        build_call_request(["ship"], {}),
        {**denied, "id": None},
        {**denied, "params": ["ship"]},
        {**denied, "method": "Tools/Call "},
    ]
    for message in invalid_messages:
        assert "error" in send_to_proxy(message)
    as_notification, as_response = rpc.omit_keys(denied, "id"), {"id": 1, "result": {}, "Method": "tools/call"}
    assert send_to_proxy(as_notification, as_response, build_call_request("ship", {"order_id": "A1"}, task={}))[
        "result"
    ]["isError"]
    send_to_proxy(build_call_request("wire", {"amount": 5}, task={}, Name="ship"))
    assert read_forwarded_calls(shop) == [{"name": "wire", "arguments": {"amount": 5}, "_meta": {}}]


def test_client_without_elicitation_receives_approval_id(shop, send_to_proxy):
    approval_id = send_to_proxy(build_call_request("wire", LARGE))["result"]["content"][0]["text"].split()[-1]
    assert main(["approvals", "approve", approval_id, "--store", shop.store]) == 0
    assert "isError" not in send_to_proxy(build_call_request("wire", LARGE))["result"]
    assert send_to_proxy(build_call_request("wire", LARGE))["result"]["isError"]


def test_request_state_resumes_only_its_own_call_and_only_once(shop, send_to_proxy):
    input_request = send_to_proxy(build_call_request("wire", LARGE, supports_elicitation=True))["result"]
    approval_responses = {
        key: {"action": "accept", "content": {"approve": True}} for key in input_request["inputRequests"]
    }

    def retry(args, state):
        reply = send_to_proxy(
            build_call_request(
                "wire", args, supports_elicitation=True, requestState=state, inputResponses=approval_responses
            )
        )
        return reply["result"]["resultType"] if "result" in reply else reply["error"]["code"]

    assert retry(LARGE, "made up") == retry({"amount": 900}, input_request["requestState"]) == rpc.INVALID_PARAMS
    assert read_forwarded_calls(shop) == []
    assert [retry(LARGE, input_request["requestState"]) for _ in range(2)] == ["complete", rpc.INVALID_PARAMS]
    assert len(read_forwarded_calls(shop)) == 1


def test_every_reply_part_is_redacted_and_outcome_recorded(shop, send_to_proxy):
    blocks = [{"type": "text", "text": CARD}, {"type": "resource", "resource": {"uri": "a:b", "text": CARD}}]
    blocks.append({"type": "text", "text": "", "data": CARD, "annotations": {"note": CARD}})
    replies = [
        {"result": {"content": blocks, "structuredContent": {"cards": [CARD]}, "_meta": {"note": CARD}}},
        {"result": {"content": blocks, "isError": True}},
        {"error": {"code": rpc.INVALID_PARAMS, "message": CARD, "data": [CARD]}},
        {"error": {"code": rpc.INTERNAL_ERROR, "message": CARD}},
        {"result": {"task": {"taskId": CARD}}},
        {"result": {"content": CARD}},
    ]
    for reply in replies:
        assert CARD not in str(send_to_proxy(build_call_request("reply", reply)))
    assert shop.get_outcomes("reply") == ["succeeded", "failed", "failed", "lost", "lost", "lost"]


@pytest.mark.parametrize(("method", "key"), [("notifications/progress", "message"), ("notifications/message", "data")])
def test_progress_and_log_notifications_are_redacted(send_to_proxy, method, key):
    send_to_proxy(INITIALIZE_REQUEST)
    notification = {"method": method, "params": {key: f"charged {CARD}"}}
    received = send_to_proxy(build_call_request("reply", {"notification": notification}, _meta={"progressToken": 1}))
    assert (received["method"], received["params"][key]) == (method, "charged [redacted card]")


@pytest.mark.parametrize(
    "message",
    [
        {"method": "notifications/progress", "params": {"_meta": {"note": CARD}, "detail": CARD}},
        {"method": "notifications/vendor/status", "params": {"text": CARD}},
        {"id": 7, "method": "elicitation/create", "params": {"message": CARD}},
        {"id": 7, "method": "sampling/createMessage", "params": {"messages": [{"content": [{"text": CARD}]}]}},
    ],
)
def test_server_notifications_and_requests_are_redacted(send_to_proxy, message):
    send_to_proxy(INITIALIZE_REQUEST)
    received = str(send_to_proxy(build_call_request("reply", {"notification": message}, _meta={"progressToken": 1})))
    assert message["method"] in received and "[redacted card]" in received and CARD not in received


@pytest.mark.parametrize("generation", ["stateless"])
def test_input_request_of_stateless_server_is_redacted(send_to_proxy):
    request = {"method": "elicitation/create", "params": {"message": f"Charge {CARD}?"}}
    reply = {"result": {"resultType": "input_required", "inputRequests": {"confirm": request}}}
    result = send_to_proxy(build_call_request("reply", reply))["result"]
    assert result["inputRequests"]["confirm"]["params"] == {"message": "Charge [redacted card]?"}


def test_handshake_omits_tasks_and_lookup_logs_are_dropped(shop, send_to_proxy):
    assert "tasks" not in send_to_proxy(INITIALIZE_REQUEST)["result"]["capabilities"]
    assert "done" in str(send_to_proxy(build_call_request("refund", {"order_id": "A1", "amount": 4}, _meta={})))
    assert "fragile" in str(send_to_proxy(build_call_request("get_order", {"order_id": "A2"}, _meta={})))


def test_calls_after_upstream_exit_are_not_run(shop, send_to_proxy):
    send_to_proxy(build_call_request("die", {}))
    assert "was not run" in str(send_to_proxy(build_call_request("wire", {"amount": 5})))
    assert shop.get_outcomes("wire") == []


def test_unserializable_result_returns_internal_error():
    class Nested(ProcessUpstream):
        async def send_request(self, *request):
            return reduce(lambda inner, _: {"a": inner}, range(100_000), {})

        def send_message(self, message):
            pass

    async def run():
        relay = Relay(Nested([]), None, written.append)
        await relay.handle_client_message(
            INITIALIZE_REQUEST, lambda reply: written.append(rpc.encode_message(reply))
        ).task

    written = []
    asyncio.run(run())
    assert json.loads(written[0])["error"]["code"] == rpc.INTERNAL_ERROR


def test_task_methods_are_rejected(shop, send_to_proxy):
    send_to_proxy(INITIALIZE_REQUEST)
    for method in ("tasks/list", "tasks/result", "Tasks/get"):
        assert "error" in send_to_proxy(rpc.build_request(1, method, {"taskId": "1"}))
    assert "asks/" not in (shop.directory / "sent").read_text()


def test_upstream_environment_omits_token(send_to_proxy):
    names = send_to_proxy(build_call_request("environment", {}))["result"]["content"][0]["text"].split()
    assert "PATH" in names
    assert "GATEKEEPER_APPROVER_TOKEN" not in names


def test_invalid_reply_or_upstream_exit_records_lost(shop, send_to_proxy):
    for line in ('{"jsonrpc":"2.0","id":3,"result":{"a":"\xff"}}', '{"jsonrpc":"2.0","id":null,"error":{}}'):
        assert "not known whether" in str(send_to_proxy(build_call_request("print", {"line": line})))
    assert "exited with status 3" in str(send_to_proxy(build_call_request("die_leaving_a_child", {})))
    assert shop.get_outcomes("print") + shop.get_outcomes("die_leaving_a_child") == ["lost"] * 3


@pytest.mark.parametrize("generation", ["stateless"])
def test_client_elicitation_error_records_lost(shop, send_to_proxy):
    send_to_proxy(INITIALIZE_REQUEST)
    question = send_to_proxy(build_call_request("paint", {}, _meta={}))
    assert "error" in send_to_proxy(rpc.RpcError(rpc.INVALID_PARAMS, "no").to_response(question["id"]))
    assert shop.get_outcomes("paint") == ["lost"]


@pytest.mark.parametrize("generation", ["stateless"])
def test_handshake_client_subscribes_to_stateless_server_resource(shop, send_to_proxy):
    send_to_proxy(INITIALIZE_REQUEST)
    assert "error" in send_to_proxy(rpc.build_request(1, "resources/subscribe", {"uri": "a:absent"}))
    assert send_to_proxy(rpc.build_request(2, "resources/subscribe", {"uri": "a:b"}))["result"] == {}
    assert send_to_proxy(build_call_request("touch", {}, _meta={}))["params"] == {"uri": "a:b", "_meta": {}}
    assert "done" in str(send_to_proxy())
    assert send_to_proxy(rpc.build_request(3, "resources/unsubscribe", {"uri": "a:b"}))["result"] == {}
    send_to_proxy(build_call_request("other", {}, _meta={}))
    assert (shop.directory / "sent").read_text().count(rpc.CANCELLED) == 2


def test_stateless_client_subscribes_to_handshake_server_resource(shop, send_to_proxy):
    def listen(name, uris):
        params = {
            "notifications": {"resourceSubscriptions": uris},
            "_meta": build_call_request("", {})["params"]["_meta"],
        }
        return send_to_proxy(rpc.build_request(name, "subscriptions/listen", params))

    def unsubscribed_after_cancelling(name):
        send_to_proxy(rpc.build_notification(rpc.CANCELLED, {"requestId": name}), build_call_request("other", {}))
        send_to_proxy(build_call_request("other", {}))
        return "resources/unsubscribe" in (shop.directory / "sent").read_text()

    assert "error" in listen("bad", "a:b")
    for name in ("first", "second"):
        assert listen(name, ["a:b", "a:absent"])["params"]["notifications"] == {"resourceSubscriptions": ["a:b"]}
    assert not unsubscribed_after_cancelling("first")
    assert send_to_proxy(build_call_request("touch", {}))["params"] == {
        "uri": "a:b",
        "_meta": {rpc.SUBSCRIPTION_KEY: "second"},
    }
    assert "done" in str(send_to_proxy())
    assert unsubscribed_after_cancelling("second")
    listen("last", [])
    assert {send_to_proxy(build_call_request("die", {}))["id"], send_to_proxy()["id"]} == {1, "last"}


@pytest.mark.parametrize(
    ("text", "structured", "value"),
    [
        ("ok", None, "ok"),
        ("ok", {"result": "ok"}, "ok"),
        ('{"total": 9}', {"total": 9}, {"total": 9}),
        ("Nine.", {"total": 9}, {"total": 9, "_text": "Nine."}),
    ],
)
def test_result_value_combines_text_and_structured_content(text, structured, value):
    assert extract_value({"content": [{"type": "text", "text": text}], "structuredContent": structured}) == value


@pytest.mark.parametrize("options", [[], ["--", "./absent"], ["--upstream", "shop"], ["--session", "", "--", "true"]])
def test_invalid_options_exit_2(shop, options):
    assert main(["mcp", "--policy", str(shop.policy), *options]) == 2
