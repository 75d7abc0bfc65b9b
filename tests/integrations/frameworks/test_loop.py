import asyncio
import json

import pytest

from gatekeeper import Gate, NoSession, Ungated
from gatekeeper.integrations.loop import AnthropicTools, ChatTools, ResponsesTools
from tests.integrations.contract import IntegrationContract
from tests.integrations.frameworks.contract import assign_call_ids, order_results
from tests.support.requirements import require_module
from tests.support.shop import CARD


def serialize_arguments(args):
    return args if isinstance(args, str) else json.dumps(args)


class ToolLoopContract(IntegrationContract):
    def run_conversation(self, shop, message, turns, approve, functions=None):
        with shop.gate(approver=lambda approval: approve) as gate, gate.session() as session:
            session.user_said(message)
            tools = self.kind(gate, functions or shop.tools(), goal=shop.goal)
            results = [result for turn in assign_call_ids(turns) for result in self.run(tools, self.reply(turn))]
            while messages := self.run(tools, self.reply([])):
                self.model_input += messages[0]["content"]
        return order_results(self.read(results), turns)

    def run(self, tools, reply):
        return tools.run(reply)

    @pytest.mark.parametrize("call", [("wire", "{"), ("wire", {"sum": 5}), ("burn", {}), ("wire", "[5]")])
    def test_invalid_call_returns_denial(self, shop, call):
        assert "was not run" in self.run_calls(shop, call)[0]

    def test_default_arguments_are_checked(self, shop):
        tool_output = self.run_conversation(
            shop, "Pay.", [[("wire", {})]], False, {"wire": lambda amount=500: "money sent"}
        )
        assert "was not run" in tool_output[0][0]

    def test_exception_is_lost_redacted_and_does_not_stop_other_calls(self, shop):
        async def wire(amount):
            if amount == 1:
                raise ConnectionError(CARD)
            return {"sent": amount}

        tool_output = self.run_conversation(
            shop, "Pay.", [[("wire", {"amount": 1}), ("wire", {"amount": 2})]], False, [wire]
        )
        assert tool_output == [["wire raised ConnectionError: [redacted card]", '{"sent":2}']]
        assert shop.get_outcomes("wire") == ["lost", "succeeded"]

    def test_pending_call_runs_after_approval(self, shop):
        reply = self.reply([("c1", "wire", {"amount": 500})])
        with shop.gate() as gate:
            tools = self.kind(gate, shop.tools(), session=gate.session())
            tools.run(reply)
            assert shop.executed_tools == []
            gate.approve(gate.approvals()[0].id, by="ops")
            assert self.read(tools.run(reply)) == {"c1": "money sent"}

    def test_offer_filters_tools_and_hosted_tools_raise(self, shop):
        with shop.gate() as gate:
            with pytest.raises(NoSession):
                self.kind(gate, []).run(self.reply([]))
            tools = self.kind(gate, shop.tools(), session=gate.session())
            assert tools.run(self.reply([])) == []
            assert tools.offer([self.define("ship"), self.define("wire")]) == [self.define("wire")]
            with pytest.raises(Ungated, match="web_search"):
                tools.offer([{"type": "web_search"}])
            with pytest.raises(Ungated):
                tools.run(self.hosted)


class TestChat(ToolLoopContract):
    kind = ChatTools
    hosted = {"role": "assistant", "tool_calls": [{"id": "c1", "type": "custom", "custom": {}}]}

    def define(self, name):
        return {"type": "function", "function": {"name": name}}

    def reply(self, calls):
        tool_calls = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": serialize_arguments(a)}}
            for i, n, a in calls
        ]
        return {"role": "assistant", "tool_calls": tool_calls}

    def read(self, results):
        return {result["tool_call_id"]: result["content"] for result in results}


class TestChatObjects(TestChat):
    def reply(self, calls):
        return require_module("openai.types.chat").ChatCompletionMessage.model_validate(super().reply(calls))


class TestResponses(ToolLoopContract):
    kind = ResponsesTools
    hosted = {"output": [{"type": "shell_call"}]}

    def define(self, name):
        return {"type": "function", "name": name}

    def reply(self, calls):
        tool_calls = [
            {"type": "function_call", "call_id": i, "name": n, "arguments": serialize_arguments(a)} for i, n, a in calls
        ]
        return {"output": [{"type": "reasoning"}, *tool_calls]}

    def read(self, results):
        return {result["call_id"]: result["output"] for result in results}


class TestAnthropic(ToolLoopContract):
    kind = AnthropicTools
    hosted = {"content": [{"type": "server_tool_use", "name": "web_search"}]}

    def run(self, tools, reply):
        return asyncio.run(tools.arun(reply))

    def define(self, name):
        return {"name": name}

    def reply(self, calls):
        return {"content": [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]}

    def read(self, results):
        return {block["tool_use_id"]: block["content"] for message in results for block in message["content"]}


def count_recorded_calls(body):
    """Return the number of recorded `pay` calls after a host runs `body` as pay(5).

    A function appended to `nested_calls` is called from inside `pay`.
    """
    gate = Gate.from_text("{tools: {pay: ''}, limits: {all: {tools: pay, max: 9}}}")

    @gate.tool
    def pay(amount):
        return nested_calls.pop()(amount) if nested_calls else "paid"

    nested_calls = []
    with gate.session() as session:
        call = {"type": "tool_use", "id": "c1", "name": "pay", "input": {"amount": 5}}
        AnthropicTools(gate, {"pay": lambda amount: body(pay, nested_calls)}).run({"content": [call]})
        return len(session.state.memory.calls)


@pytest.mark.parametrize(
    ("body", "calls"),
    [
        (lambda pay, nested_calls: pay(5), 1),
        (lambda pay, nested_calls: pay(6), 2),
        (lambda pay, nested_calls: (pay(5), pay(5)), 2),
        (lambda pay, nested_calls: (nested_calls.append(pay), pay(5)), 2),
        (lambda pay, nested_calls: (nested_calls.append(pay), pay(6)), 3),
    ],
)
def test_decorator_skips_only_already_checked_call(body, calls):
    assert count_recorded_calls(body) == calls


def run_tool_call(gate, name, function, **args):
    call = {"type": "tool_use", "id": "c1", "name": name, "input": args}
    (message,) = AnthropicTools(gate, {name: function}).run({"content": [call]})
    return message["content"][0]["content"]


@pytest.mark.parametrize(
    ("name", "context", "runs"),
    [("a", {"boss": True}, True), ("a", {"boss": False}, False), ("b", {"boss": True}, False)],
)
def test_decorated_function_is_rechecked_in_another_session_or_context(name, context, runs):
    gate = Gate.from_text("{facts: {open: }, tools: {pay: }, rules: {r: {tools: pay, require: open and context.boss}}}")
    pay = gate.tool(lambda amount: "paid", name="pay")

    def pay_as_another(amount):
        with gate.session(name, context=context):
            return pay(amount)

    with gate.session("a", context={"boss": True}) as session:
        session.given("open")
        assert (run_tool_call(gate, "pay", pay_as_another, amount=5) == "paid") is runs


def test_decorated_function_returns_redacted_result_and_stores_original():
    gate = Gate.from_text("""
        records: {person: }
        tools: {who: {effects: [learn: person]}, pay: }
        rules: {r: {tools: pay, require: person.salary == 98765}}
        redact: {fields: [salary]}
    """)
    who = gate.tool(lambda: {"name": "Ann", "salary": 98765}, name="who")
    with gate.session() as session:
        assert run_tool_call(gate, "who", lambda: "{name} earns {salary}".format(**who())) == "Ann earns [redacted]"
        assert session.preview("pay").allowed
        assert len(session.state.memory.calls) == 1
