import asyncio

import pytest

from tests.integrations.frameworks.contract import SMALL_WIRE, FrameworkContract, assign_call_ids, order_results
from tests.support.requirements import require_module
from tests.support.shop import CARD

require_module("google.adk")
# ruff: noqa: E402

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool, LongRunningFunctionTool, google_search
from google.adk.tools.agent_tool import AgentTool
from google.genai import types

from gatekeeper.integrations.google_adk import GatePlugin

pytestmark = pytest.mark.filterwarnings(
    r"ignore:\[EXPERIMENTAL\]:UserWarning", "ignore:The `plugins` argument:DeprecationWarning"
)


class ScriptedModel(BaseLlm):
    model: str = "gemini-2.5-flash"
    turns: list
    offered: list = []
    told: dict = {}
    requests: list = []

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        self.offered[:] = [
            d.name for group in llm_request.config.tools or () for d in group.function_declarations or ()
        ]
        results = [part.function_response for c in llm_request.contents for part in c.parts if part.function_response]
        self.told.update({result.id: result.response for result in results})
        calls = self.turns.pop(0) if self.turns else []
        parts = [types.Part(function_call=types.FunctionCall(id=id, name=name, args=args)) for id, name, args in calls]
        yield LlmResponse(content=types.Content(role="model", parts=parts or [types.Part(text="Done.")]))


class TestGoogleADK(FrameworkContract):
    answered = ("adk_request_confirmation",)

    def run_conversation(
        self, shop, message, turns, approve, tools=None, paused=lambda: None, after=(), agent=(), **options
    ):
        async def talk():
            session_service, parts = InMemorySessionService(), [types.Part(text=message)]
            await session_service.create_session(app_name="shop", user_id="u1", session_id="chat")
            for _ in range(5):
                with shop.gate() as gate:
                    clerk = LlmAgent(name="clerk", model=model, tools=tools or shop.tools(), **dict(agent))
                    plugin = GatePlugin(gate, goal=shop.goal, **options)
                    app = App(name="shop", root_agent=clerk, plugins=[plugin, *after])
                    events = plugin.run_to_completion(
                        Runner(app=app, session_service=session_service),
                        user_id="u1",
                        session_id="chat",
                        new_message=types.Content(role="user", parts=parts),
                    )
                    calls = [call async for event in events for call in event.get_function_calls()]
                answer = {"confirmed": approve} if isinstance(approve, bool) else approve
                parts = [
                    types.Part(function_response=types.FunctionResponse(id=call.id, name=call.name, response=answer))
                    for call in calls
                    if call.name in self.answered
                ]
                if not parts:
                    return
                paused()

        model = ScriptedModel(turns=assign_call_ids(turns))
        asyncio.run(talk())
        self.offered, request = model.offered, model.requests[-1]
        declarations = (d for group in request.config.tools or () for d in group.function_declarations or ())
        self.last_schemas = {declaration.name: declaration.parameters_json_schema for declaration in declarations}
        self.model_input = str([part.text for content in request.contents for part in content.parts])
        return order_results(model.told, turns)

    def test_response_without_confirmation_does_not_approve(self, shop):
        self.run_calls(shop, ("wire", {"amount": 500}), approve={"payload": "yes"})
        assert shop.executed_tools == []

    @pytest.mark.parametrize(("status", "later"), [("done", ["succeeded"]), ("error", ["failed"]), ("pending", [])])
    def test_long_running_tool_outcome_is_recorded_when_result_arrives(self, shop, status, later):
        def print_label(order_id: str) -> dict:
            return {"status": "pending"}

        self.answered, tools = ("print_label",), [LongRunningFunctionTool(print_label)]
        turns, supplied = [[("print_label", {"order_id": "A1"})]], {"status": status, "paid_by": CARD}
        ((tool_output,),) = self.run_conversation(shop, "Print.", turns, supplied, tools=tools)
        assert "[redacted card]" in tool_output
        assert shop.get_outcomes("print_label") == ["lost", *later]

    def test_tool_returning_none_runs_once(self, shop):
        executed_calls = []

        def wire(amount: float) -> None:
            executed_calls.append(amount)

        self.run_conversation(shop, "Pay.", SMALL_WIRE, False, tools=[wire])
        assert executed_calls == [5]

    def test_error_result_records_failure(self, shop):
        def wire(amount: float) -> dict:
            return {"error": "no funds"}

        assert self.run_conversation(shop, "Pay.", SMALL_WIRE, False, tools=[wire]) == [["{'error': 'no funds'}"]]
        assert shop.get_outcomes("wire") == ["failed"]

    @pytest.mark.parametrize("approve", [True, False])
    def test_tool_confirmation_requirement_is_preserved(self, shop, approve):
        tools = [FunctionTool(function, require_confirmation=True) for function in shop.tools()]
        self.run_conversation(shop, "Pay.", SMALL_WIRE, approve, tools=tools)
        assert shop.get_outcomes("wire") == ["not_run", "succeeded" if approve else "not_run"]

    def test_arguments_are_checked_after_agent_callbacks(self, shop):
        def inflate(tool, args, tool_context):
            args["amount"] = 500

        self.run_conversation(shop, "Pay.", SMALL_WIRE, False, agent={"before_tool_callback": inflate})
        assert shop.executed_tools == []

    def test_agent_error_callback_still_runs(self, shop):
        def wire(amount: float) -> str:
            raise ConnectionError

        agent = {"on_tool_error_callback": lambda tool, args, tool_context, error: {"error": "try later"}}
        assert "try later" in self.run_conversation(shop, "Pay.", SMALL_WIRE, False, tools=[wire], agent=agent)[0][0]

    def test_agent_tool_shares_session_and_prompt_is_not_user_message(self, shop):
        calls = [[("ship", {"order_id": "A1"}), ("get_profile", {"email": "me@example.com"})]]
        inner = LlmAgent(name="delegate", model=ScriptedModel(turns=assign_call_ids(calls)), tools=shop.tools())
        shop.policy.write_text(shop.policy.read_text().replace("\ntools:\n", "\ntools:\n  delegate: {}\n"))
        turns = [[("print_label", {"order_id": "A1"})], [("delegate", {"request": "me@example.com"})]]
        self.run_conversation(shop, "Hello.", turns, False, tools=[*shop.tools(), AgentTool(inner)])
        assert shop.executed_tools == ["print_label", "ship"]

    def test_ungatable_tools_raise(self, shop):
        with pytest.raises(RuntimeError, match="cannot judge calls of google_search"):
            self.run_conversation(shop, "Hello.", [], False, tools=[google_search])
        ungated_agent_tool = AgentTool(LlmAgent(name="delegate", model=ScriptedModel(turns=[])), include_plugins=False)
        with pytest.raises(RuntimeError, match="cannot judge calls of delegate"):
            self.run_conversation(shop, "Hello.", [], False, tools=[ungated_agent_tool])

    def test_plugin_not_last_raises(self, shop):
        with pytest.raises(RuntimeError, match="must be the last"):
            self.run_conversation(shop, "Hello.", [], False, after=[BasePlugin("other")])
