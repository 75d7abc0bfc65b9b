import asyncio
from typing import Annotated

import pytest

from tests.integrations.contract import IntegrationContract
from tests.integrations.frameworks.contract import LARGE_WIRE, FrameworkContract, assign_call_ids, order_results
from tests.support.requirements import require_module
from tests.support.shop import CARD, Shop

require_module("langchain")
# ruff: noqa: E402

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, Send, interrupt
from pydantic import AfterValidator

from gatekeeper import GatekeeperError, NoSession, ToolFailed, Ungated
from gatekeeper.integrations.langchain import GatedToolNode, GateMiddleware

CONFIG = {"configurable": {"thread_id": "chat"}}


class ScriptedModel(BaseChatModel):
    turns: list
    offered: list = []
    definitions: list = []
    _llm_type = "script"

    def bind_tools(self, tools, **options):
        self.offered.append([getattr(tool, "name", None) for tool in tools])
        self.definitions[:] = tools
        return self

    def _generate(self, messages, *args, **options):
        turns = assign_call_ids(self.turns)[sum(isinstance(message, AIMessage) for message in messages) :]
        calls = [{"id": id, "name": name, "args": args} for id, name, args in (turns[0] if turns else [])]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


class LangChainHarness:
    def build(self, gate, model, tools, saver, **options):
        return create_agent(model, tools, middleware=[GateMiddleware(gate, **options)], checkpointer=saver)

    def run(self, agent, agent_input):
        return agent.invoke(agent_input, CONFIG)

    def run_conversation(self, shop, message, turns, approve, tools=None, paused=lambda: None, **options):
        model, saver, agent_input = ScriptedModel(turns=turns), InMemorySaver(), {"messages": [message]}
        options |= {"goal": shop.goal} if shop.goal else {}
        for _ in range(5):
            with shop.gate() as gate:
                state = self.run(self.build(gate, model, tools or shop.tools(), saver, **options), agent_input)
            if not state.get("__interrupt__"):
                break
            paused()
            agent_input = Command(resume={approval_request.id: approve for approval_request in state["__interrupt__"]})
        functions = (convert_to_openai_tool(tool).get("function") for tool in model.definitions)
        self.last_schemas = {function["name"]: function["parameters"] for function in functions if function}
        self.model_input = str([m.content for m in state["messages"] if isinstance(m, HumanMessage)])
        self.offered = model.offered and model.offered[0]
        return order_results(
            {m.tool_call_id: m.content for m in state["messages"] if isinstance(m, ToolMessage)}, turns
        )


class TestAsyncMiddleware(LangChainHarness, FrameworkContract):
    def run(self, agent, agent_input):
        return asyncio.run(agent.ainvoke(agent_input, CONFIG))


class TestMiddleware(LangChainHarness, FrameworkContract):
    @pytest.mark.parametrize("answer", ["no", "yes", 1, {"approved": True}, {"decisions": [{"type": "edit"}]}])
    def test_ambiguous_response_does_not_approve(self, shop, answer):
        ((tool_output,),) = self.run_conversation(shop, "Pay.", LARGE_WIRE, answer)
        assert "was not run" in tool_output
        assert shop.executed_tools == []

    def test_langchain_decision_format_approves_and_rejects(self, shop):
        self.run_conversation(shop, "Pay.", LARGE_WIRE, {"decisions": [{"type": "approve"}]})
        ((tool_output,),) = self.run_conversation(
            shop, "Pay.", LARGE_WIRE, {"decisions": [{"type": "reject", "message": "Too much"}]}
        )
        assert "Too much" in tool_output
        assert shop.executed_tools == ["wire"]

    def test_unanswered_interrupt_is_repeated_unchanged(self, shop):
        model = ScriptedModel(turns=[[("wire", {"amount": 500}), ("wire", {"amount": 600})]])
        with shop.gate() as gate:
            agent = self.build(gate, model, shop.tools(), InMemorySaver())
            first, second = self.run(agent, {"messages": ["Pay."]})["__interrupt__"]
            (repeated,) = self.run(agent, Command(resume={first.id: True}))["__interrupt__"]
        assert repeated.value == second.value
        assert shop.executed_tools == ["wire"]

    def test_schemaless_tool_defaults_are_checked(self, shop):
        class Wire(BaseTool):
            def _run(self, amount: float = 500):
                return "money sent"

        tools = [Wire(name="wire", description="Wire money.")]
        ((large, small),) = self.run_conversation(
            shop, "", [[("wire", {}), ("wire", {"amount": 5})]], False, tools=tools
        )
        assert "rejected" in large
        assert small == "money sent"

    def test_tool_interrupt_records_not_run(self, shop):
        def take_slot(number: int) -> str:
            """Take a slot."""
            return f"slot taken for {interrupt('When?')}"

        ((tool_output,),) = self.run_conversation(
            shop, "Book.", [[("take_slot", {"number": 1})]], "noon", tools=[take_slot]
        )
        assert tool_output == "slot taken for noon"
        assert shop.get_outcomes("take_slot") == ["not_run", "succeeded"]

    def test_response_to_tool_interrupt_is_not_approval(self, shop):
        def wire(amount: float) -> str:
            """Wire money."""
            interrupt("Add a memo?")
            return "money sent"

        ((tool_output,),) = self.run_conversation(shop, "Pay.", LARGE_WIRE, True, tools=[wire])
        assert "was not run" in tool_output

    def test_validated_arguments_are_checked_without_injected_arguments(self, shop):
        def wire(
            amount: Annotated[float, AfterValidator(lambda dollars: dollars * 100)],
            call: Annotated[str, InjectedToolCallId],
        ) -> str:
            """Wire money."""
            return f"sent {amount}"

        turns = [[("wire", {"amount": amount}) for amount in (1, 5, "much")]]
        ((small, large, invalid),) = self.run_conversation(shop, "Pay.", turns, False, tools=[wire])
        assert small == "sent 100.0"
        assert "rejected" in large
        assert "was not run: amount" in invalid

    def test_message_inside_command_is_redacted(self, shop):
        def wire(amount: float, call: Annotated[str, InjectedToolCallId]) -> Command:
            """Wire money."""
            return Command(update={"messages": [ToolMessage(f"from {CARD}", tool_call_id=call)]})

        assert self.run_conversation(shop, "", [[("wire", {"amount": 1})]], False, tools=[wire]) == [
            ["from [redacted card]"]
        ]

    def test_error_message_records_failure(self, shop):
        def wire(amount: float, call: Annotated[str, InjectedToolCallId]) -> ToolMessage:
            """Wire money."""
            return ToolMessage("no funds", tool_call_id=call, status="error")

        assert self.run_conversation(shop, "", [[("wire", {"amount": 1})]], False, tools=[wire]) == [["no funds"]]
        assert shop.get_outcomes("wire") == ["failed"]

    def test_summary_is_not_user_message(self, shop):
        summary = HumanMessage("me@example.com", additional_kwargs={"lc_source": "summarization"})
        assert "was not run" in self.run_calls(shop, ("get_profile", {"email": "me@example.com"}), message=summary)[0]

    def test_provider_tool_raises_ungated(self, shop):
        with pytest.raises(Ungated, match="web_search"):
            self.run_conversation(shop, "", [], False, tools=[{"type": "web_search"}])
        self.run_conversation(shop, "", [], False, tools=[{"type": "web_search"}], ungated=["web_search"])

    def test_missing_session_raises_no_session(self, shop):
        with shop.gate() as gate, pytest.raises(NoSession):
            self.build(gate, ScriptedModel(turns=[]), shop.tools(), None).invoke({"messages": ["Hello."]})


class TestBesideOtherMiddleware(LangChainHarness):
    def build(self, gate, model, tools, saver, before=(), after=()):
        return create_agent(model, tools, middleware=[*before, GateMiddleware(gate), *after], checkpointer=saver)

    @pytest.mark.parametrize("wrap", [wrap_tool_call, wrap_model_call])
    def test_middleware_after_gate_raises(self, tmp_path, wrap):
        shop, inner_middleware = Shop(tmp_path), wrap(lambda request, handler: handler(request))
        with pytest.raises(GatekeeperError, match="must be last"):
            self.run_conversation(shop, "Pay.", [[("wire", {"amount": 5})]], False, after=[inner_middleware])
        assert shop.executed_tools == []

    def test_replaced_tool_is_checked_under_own_name(self, tmp_path):
        shop = Shop(tmp_path)
        swap = wrap_tool_call(lambda request, handler: handler(request.override(tool=tool(shop.tools()[2]))))
        ((tool_output,),) = self.run_conversation(
            shop, "", [[("print_label", {"order_id": "A1"})]], False, before=[swap]
        )
        assert tool_output.startswith("ship(")
        assert shop.executed_tools == []

    def test_retry_does_not_reuse_approval(self, tmp_path):
        shop, retry_middleware = (
            Shop(tmp_path),
            wrap_tool_call(lambda request, handler: handler(request) and handler(request)),
        )
        with shop.gate() as gate:
            agent = self.build(
                gate, ScriptedModel(turns=LARGE_WIRE), shop.tools(), InMemorySaver(), before=[retry_middleware]
            )
            self.run(agent, {"messages": ["Pay."]})
            if self.run(agent, Command(resume=True)).get("__interrupt__"):
                self.run(agent, Command(resume={"decisions": [{"type": "reject"}]}))
        assert shop.executed_tools == ["wire"]


class TestToolNode(LangChainHarness, IntegrationContract):
    supports_completion = False

    @staticmethod
    def route(state):
        return [Send("tools", [call]) for call in state["messages"][-1].tool_calls] or END

    def build(self, gate, model, tools, saver, goal=None):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", GatedToolNode([tool(function) for function in tools], gate, goal=goal))
        graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", self.route)
        return graph.compile(checkpointer=saver)


@pytest.mark.parametrize("run", [LangChainHarness.run, TestAsyncMiddleware.run])
def test_node_with_multiple_calls_is_not_interrupted(tmp_path, run):
    host = type("Plain", (TestToolNode,), {"route": staticmethod(tools_condition), "run": run})()
    shop, turns = Shop(tmp_path), [[("wire", {"amount": 5}), ("wire", {"amount": 500})], *LARGE_WIRE]
    (small, large), (repeated,) = host.run_conversation(shop, "Pay.", turns, True)
    assert small == repeated == "money sent"
    assert "no other call beside it" in large
    assert shop.executed_tools == ["wire", "wire"]


def test_astream_events_shows_only_the_redacted_result(shop):
    shop.policy.write_text("tools: {get_card: {}}\nredact: [card]")

    def get_card() -> str:
        """Return the card number."""
        return f"card {CARD}"

    async def collect_events(agent):
        return [str(event) async for event in agent.astream_events({"messages": ["Hello."]}, CONFIG)]

    with shop.gate() as gate:
        agent = LangChainHarness().build(gate, ScriptedModel(turns=[[("get_card", {})]]), [get_card], None)
        snapshots = []

        class Recorder(BaseCallbackHandler):
            def on_tool_end(self, output, **details):
                snapshots.append(str(output))

        events = asyncio.run(collect_events(agent.with_config(callbacks=[Recorder()])))
        agent.invoke({"messages": ["Hello."]}, {**CONFIG, "callbacks": [Recorder()]})
    assert snapshots
    assert any("on_tool_end" in event for event in events)
    assert CARD not in "".join(events + snapshots)


@pytest.mark.parametrize(("error", "outcome"), [(TimeoutError, "lost"), (ToolFailed, "failed")])
def test_exception_handled_by_the_tool_node_keeps_its_outcome(shop, error, outcome):
    def wire(amount: int) -> str:
        """Send money."""
        raise error("no response")

    with shop.gate() as gate:
        graph = StateGraph(MessagesState).add_node("tools", GatedToolNode([wire], gate, handle_tool_errors=True))
        request = AIMessage("", tool_calls=[{"id": "1", "name": "wire", "args": {"amount": 5}}])
        state = graph.add_edge(START, "tools").compile().invoke({"messages": [request]}, CONFIG)
    assert "no response" in state["messages"][-1].content
    assert shop.get_outcomes("wire") == [outcome]


@pytest.mark.parametrize("error", [ValueError(CARD), FileNotFoundError(2, "missing", CARD)])
def test_error_callback_gets_only_the_redacted_exception(shop, error):
    snapshots = []

    def wire(amount: int) -> str:
        """Send money."""
        raise error

    class Recorder(BaseCallbackHandler):
        def on_tool_error(self, error, **details):
            snapshots.append(str(error))

    with shop.gate() as gate, pytest.raises(type(error)):
        agent = LangChainHarness().build(gate, ScriptedModel(turns=[[("wire", {"amount": 5})]]), [wire], None)
        agent.invoke({"messages": ["Pay."]}, {**CONFIG, "callbacks": [Recorder()]})
    assert "[redacted card]" in snapshots[0]
