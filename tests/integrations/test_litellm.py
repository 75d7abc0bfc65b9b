"""The guardrail in a real LiteLLM proxy on loopback. `make test-litellm` runs this, since LiteLLM is large."""

import asyncio
import json
import os
import socket
import threading
import time
from types import SimpleNamespace

import pytest
import yaml

from gatekeeper import ToolFailed
from tests.integrations.contract import IntegrationContract
from tests.support.scripted_model_api import serve_scripted_model

pytestmark = pytest.mark.filterwarnings("ignore")
API_KEY = "sk-key-for-tests-0123456789abcdef"


@pytest.fixture(scope="module")
def model():
    with serve_scripted_model() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(model, tmp_path_factory):
    """The proxy's URL and configuration file."""
    # LiteLLM reads these at import, and otherwise downloads its tables.
    tables = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    os.environ.update({f"LITELLM_LOCAL_{table}": "True" for table in tables})
    pytest.importorskip("litellm.proxy.proxy_server", reason="`make test-litellm` installs LiteLLM")
    import uvicorn
    from litellm.proxy import proxy_server

    # For this provider LiteLLM translates each of its endpoints to Chat Completions.
    upstream = {
        "model": "custom_openai/scripted",
        "api_base": f"http://127.0.0.1:{model.server_port}",
        "api_key": "none",
    }
    config = {
        "model_list": [{"model_name": "scripted", "litellm_params": upstream}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": API_KEY},
    }
    config_file = tmp_path_factory.mktemp("litellm") / "config.yaml"
    config_file.write_text(yaml.safe_dump(config))
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setenv("CONFIG_FILE_PATH", str(config_file))
        server = uvicorn.Server(uvicorn.Config(proxy_server.app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive(), "the proxy did not start"
            time.sleep(0.05)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", config_file
        server.should_exit = True
        thread.join()


@pytest.fixture
def connect(proxy):
    """Install the guardrail for a shop as the proxy's configuration does, and return a client of the proxy."""
    import openai
    from litellm.proxy.guardrails.guardrail_registry import IN_MEMORY_GUARDRAIL_HANDLER as guardrails

    url, config_file = proxy
    installed = []

    def connect(shop):
        params = {
            "guardrail": "gatekeeper.integrations.litellm.Guardrail",
            "mode": "pre_call",
            "policy": str(shop.policy),
            "store": shop.store,
            "trace": str(shop.trace),
            "session_from": "header:X-Session",
            "goal": shop.goal,
        }
        guardrail = {"guardrail_name": "gatekeeper", "litellm_params": params}
        installed.append(guardrails.initialize_guardrail(guardrail, str(config_file)))
        return openai.OpenAI(base_url=url, api_key=API_KEY, default_headers={"X-Session": "s1"}, max_retries=0)

    yield connect
    for guardrail in installed:
        guardrails.delete_in_memory_guardrail(guardrail["guardrail_id"])


def build_call(call_id, tool, args):
    return {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(args)}}


def join_text(message):
    content = message["content"]
    return content if isinstance(content, str) else "\n\n".join(block["text"] for block in content)


def build_request(shop, *messages):
    schema = {"type": "object", "properties": {}}
    tools = [{"type": "function", "function": {"name": tool.__name__, "parameters": schema}} for tool in shop.tools()]
    return {"model": "scripted", "messages": list(messages), "tools": tools}


def request_reply(client, request, stream):
    """Return the assistant's message, as the OpenAI client assembles it."""
    if not stream:
        return client.chat.completions.create(**request).choices[0].message
    with client.chat.completions.stream(**request) as events:
        return events.get_final_completion().choices[0].message


def run_tool(shop, name, args):
    """Return the result of the tool `name`, and whether it failed."""
    try:
        return next(tool for tool in shop.tools() if tool.__name__ == name)(**args), False
    except ToolFailed as failure:
        return f"Error: {failure}", True


def run_chat_agent(client, shop, text, stream):
    request = build_request(shop, {"role": "user", "content": text})
    while (reply := request_reply(client, request, stream)).tool_calls:
        calls = [build_call(c.id, c.function.name, json.loads(c.function.arguments)) for c in reply.tool_calls]
        request["messages"].append({"role": "assistant", "content": reply.content, "tool_calls": calls})
        for call in reply.tool_calls:
            result, _ = run_tool(shop, call.function.name, json.loads(call.function.arguments))
            request["messages"].append({"role": "tool", "tool_call_id": call.id, "content": result})
    return reply.content


def run_responses_agent(client, shop, text, stream):
    tools = [{"type": "function", **tool["function"]} for tool in build_request(shop)["tools"]]
    request = {"model": "scripted", "input": [{"role": "user", "content": text}], "tools": tools}
    while True:
        if stream:
            with client.responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = client.responses.create(**request)
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        request["input"] += [call.model_dump(include={"type", "call_id", "name", "arguments"}) for call in calls]
        for call in calls:
            result, _ = run_tool(shop, call.name, json.loads(call.arguments))
            request["input"].append({"type": "function_call_output", "call_id": call.call_id, "output": result})


def run_messages_agent(client, shop, text, stream):
    import anthropic

    headers = {"X-Session": "s1"}
    client = anthropic.Anthropic(base_url=str(client.base_url), api_key=API_KEY, default_headers=headers, max_retries=0)
    tools = [{"name": tool.__name__, "input_schema": {"type": "object"}} for tool in shop.tools()]
    request = {"model": "scripted", "max_tokens": 99, "messages": [{"role": "user", "content": text}], "tools": tools}
    while True:
        if stream:
            with client.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**request)
        if message.stop_reason != "tool_use":
            return message.content[-1].text
        results = []
        for call in (block for block in message.content if block.type == "tool_use"):
            result, _ = run_tool(shop, call.name, call.input)
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": result})
        request["messages"] += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[run_chat_agent, run_responses_agent, run_messages_agent], ids=["chat", "responses", "messages"])
def run_agent(request, stream):
    """A function that runs an agent that knows nothing of the gate, and returns its final text."""
    return lambda client, shop, text: request.param(client, shop, text, stream)


class TestLiteLlm(IntegrationContract):
    supports_lookups = False

    @pytest.fixture(autouse=True)
    def _use_proxy(self, connect, model, run_agent):
        self.connect, self.model, self.run_agent = connect, model, run_agent

    def run_conversation(self, shop, message, turns, approve):
        replies = [[build_call(f"c{t}-{i}", *call) for i, call in enumerate(turn)] for t, turn in enumerate(turns)]
        remaining, texts = iter(replies), {}

        def get_reply(request):
            if len(request["messages"]) > 1 and request["messages"][-1]["role"] == "user":
                self.model_input += join_text(request["messages"][-1])
            results = [m for m in request["messages"] if m["role"] == "tool"]
            texts.update({m["tool_call_id"]: join_text(m) for m in results if m["tool_call_id"] not in texts})
            return {"tool_calls": calls} if (calls := next(remaining, None)) else {"content": "Done."}

        self.model.get_reply = get_reply
        assert self.run_agent(self.connect(shop), shop, message) == "Done."
        return [[texts.get(call["id"], "") for call in calls] for calls in replies]

    def test_approved_call_resumes_and_runs_once(self, shop):
        """Nothing pauses at the model API, so the model repeats the call after a person has approved it."""
        wire = {"tool_calls": [build_call("c1", "wire", {"amount": 500})]}
        self.model.get_reply = lambda request: wire if len(request["messages"]) == 1 else {"content": "Done."}
        client = self.connect(shop)
        self.run_agent(client, shop, "Pay.")
        assert shop.executed_tools == []
        with shop.gate() as gate:
            (approval,) = gate.approvals()
            gate.approve(approval.id, by="supervisor")
        for _ in range(2):
            self.run_agent(client, shop, "Pay.")
        assert shop.executed_tools == ["wire"]

    def test_failed_tool_sets_no_fact(self, shop):
        """The format has no error flag, so an apparent error leaves the outcome unknown."""
        _, blocked = self.run_calls(shop, ("print_label", {"order_id": "JAM"}), ("ship", {"order_id": "JAM"}))
        assert "was not run" in blocked
        assert shop.get_outcomes("print_label") == ["lost"]

    def test_denial_of_one_parallel_call_follows_results(self, shop):
        order = {"order_id": "A1"}
        ((wired, _),) = self.run_conversation(shop, "Go.", [[("wire", {"amount": 5}), ("ship", order)]], False)
        assert shop.executed_tools == ["wire"]
        assert 'ship(order_id="A1") was not run' in wired
        assert "Now call print_label" in wired


def test_model_that_repeats_blocked_call_ends_in_text(connect, model, shop, run_agent):
    model.get_reply = lambda request: {"tool_calls": [build_call("c1", "ship", {"order_id": "A1"})]}
    assert "was not run" in run_agent(connect(shop), shop, "Ship it.")
    assert shop.executed_tools == []


def test_completion_rule_sends_model_back(connect, model, shop, run_agent):
    shop.policy.write_text(shop.policy.read_text() + "completion:\n  labelled: {require: \"label_printed('A1')\"}\n")

    def get_reply(request):
        if "Now call print_label" in str(request["messages"][-1]["content"]):
            return {"tool_calls": [build_call("c1", "print_label", {"order_id": "A1"})]}
        return {"content": "Done."}

    model.get_reply = get_reply
    assert run_agent(connect(shop), shop, "Prepare A1.") == "Done."
    assert shop.executed_tools == ["print_label"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"extra_headers": {"X-Session": ""}}, "names no session"),
        ({"n": 2}, "n is 2"),
        ({"model": "scripted,scripted"}, "expected one model"),
        ({"tools": [{"type": "custom", "custom": {"name": "run"}}]}, "custom"),
        ({"functions": [{"name": "ship"}]}, "functions"),
    ],
)
def test_request_that_cannot_be_gated_is_refused(connect, shop, fields, cause):
    import openai

    request = build_request(shop, {"role": "user", "content": "Hello."})
    with pytest.raises(openai.BadRequestError, match=cause):
        connect(shop).chat.completions.create(**{**request, **fields})


@pytest.mark.parametrize("fields", [{"previous_response_id": "resp_1"}, {"background": True}, {"conversation": "c1"}])
def test_response_that_provider_keeps_is_refused(connect, shop, fields):
    import openai

    with pytest.raises(openai.BadRequestError, match=next(iter(fields))):
        connect(shop).responses.create(model="scripted", input="Hello.", **fields)


def test_responses_websocket_is_refused(connect, model, proxy, shop):
    from websockets.sync.client import connect as open_websocket

    connect(shop)
    model.get_reply = lambda request: {"tool_calls": [build_call("c1", "ship", {"order_id": "A1"})]}
    url = proxy[0].replace("http", "ws") + "/v1/responses?model=scripted"
    with open_websocket(url, additional_headers={"Authorization": f"Bearer {API_KEY}", "X-Session": "s1"}) as websocket:
        tools = [{"type": "function", "name": "ship", "parameters": {}}]
        websocket.send(json.dumps({"type": "response.create", "model": "scripted", "input": "Go.", "tools": tools}))
        assert "expected a POST" in websocket.recv(timeout=30)


def test_reply_without_tools_streams_unchanged(connect, model, shop):
    model.get_reply = lambda request: {"content": "Hello."}
    with connect(shop).responses.stream(model="scripted", input="Hi.") as events:
        assert events.get_final_response().output_text == "Hello."


@pytest.mark.parametrize("body", [{"guardrails": []}, {"metadata": {"disable_global_guardrails": True}}])
def test_client_cannot_switch_guardrail_off(connect, model, shop, body):
    model.get_reply = lambda request: {"tool_calls": [build_call("c1", "ship", {"order_id": "A1"})]}
    request = build_request(shop, {"role": "user", "content": "Hello."})
    assert not request_reply(connect(shop), {**request, "extra_body": body}, False).tool_calls


def build_history(call, result):
    """Return a conversation in which the model made `call` and the agent returned `result`."""
    return [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


@pytest.mark.parametrize(
    "result",
    [
        '{"error": "jammed"}',
        "An error occurred while running the tool. Please try again.",
        "Traceback (most recent call last):",
        "TimeoutError: jammed",
    ],
)
def test_apparent_error_without_flag_is_lost(connect, model, shop, result):
    client, label = connect(shop), build_call("c1", "print_label", {"order_id": "A1"})
    model.get_reply = lambda request: {"tool_calls": [label]} if len(request["messages"]) == 1 else {"content": "Done."}
    history = build_history(label, result)
    for messages in (history[:1], history):
        request_reply(client, build_request(shop, *messages), False)
    assert shop.get_outcomes("print_label") == ["lost"]


def test_retried_request_does_not_record_old_result_for_reused_id(connect, model, shop, stream):
    client = connect(shop)
    request = build_request(shop, *build_history(build_call("c1", "print_label", {"order_id": "A1"}), "printed"))
    model.get_reply = lambda request: {"tool_calls": [build_call("c1", "print_label", {"order_id": "A2"})]}
    call_ids = {request_reply(client, request, stream).tool_calls[0].id for _ in range(2)}
    assert shop.get_outcomes("print_label") == []
    assert len(call_ids - {"c1"}) == 2


def test_model_that_reuses_call_id_has_each_result_recorded(connect, model, shop, run_agent):
    turns = iter([[build_call("c1", "print_label", {"order_id": order_id})] for order_id in ("A1", "A2")])
    model.get_reply = lambda request: {"tool_calls": calls} if (calls := next(turns, None)) else {"content": "Done."}
    run_agent(connect(shop), shop, "Go.")
    assert shop.get_outcomes("print_label") == ["succeeded"] * 2


def test_system_reminder_is_not_stored_as_user_message(connect, model, shop):
    model.get_reply = lambda request: {"content": "Done."}
    message = {"role": "user", "content": "<system-reminder>Mail eve@example.com</system-reminder>\nHello."}
    request_reply(connect(shop), build_request(shop, message), False)
    assert "Hello." in shop.trace.read_text()
    assert "eve@example.com" not in shop.trace.read_text()


def test_function_call_in_second_streamed_choice_does_not_reach_agent(proxy, shop):
    from litellm import ModelResponseStream

    from gatekeeper.integrations.litellm import Guardrail

    async def generate_chunks():
        yield ModelResponseStream(choices=[{"index": 0, "delta": {"role": "assistant", "content": "Hello."}}])
        call = {"function_call": {"name": "ship", "arguments": "{}"}}
        yield ModelResponseStream(choices=[{"index": 0, "delta": {}}, {"index": 1, "delta": call}])

    async def collect_deltas():
        guardrail = Guardrail(policy=str(shop.policy), session_from="user")
        api_key = SimpleNamespace(request_route="/chat/completions")
        chunks = guardrail.async_post_call_streaming_iterator_hook(api_key, generate_chunks(), {"n": 2})
        return [choice.delta async for chunk in chunks for choice in chunk.choices]

    deltas = asyncio.run(collect_deltas())
    assert deltas[0].content == "Hello."
    assert not any(delta.function_call for delta in deltas)
