import asyncio
import copy

import pytest

from tests.integrations.frameworks.contract import (
    LARGE_WIRE,
    ExplicitSessionContract,
    FrameworkContract,
    assign_call_ids,
    order_results,
)
from tests.support.requirements import require_module
from tests.support.shop import CARD

require_module("agents")
# ruff: noqa: E402

from agents import (
    Agent,
    Handoff,
    RunContextWrapper,
    Runner,
    RunState,
    WebSearchTool,
    function_tool,
    set_tracing_disabled,
    tool_namespace,
)
from agents.mcp import MCPServer
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp_types import CallToolResult, TextContent, Tool

from gatekeeper import GatekeeperError, Ungated
from gatekeeper.integrations.openai_agents import guard, run_to_completion

set_tracing_disabled(True)


def create_scripted_model(turns, prefix=""):
    def call(call_id, name, args):
        namespace, _, name = name.rpartition(".")
        return function_call(name, args, call_id=prefix + call_id, namespace=namespace or None)

    steps = [[call(*call_fields) for call_fields in turn] for turn in assign_call_ids(turns)]
    return ScriptedModel([*steps, *[[assistant_message("Done.")]] * 4])


class PrinterServer(MCPServer):
    name = "printer"
    connect = cleanup = list_prompts = get_prompt = None

    async def list_tools(self, run_context=None, agent=None):
        return [Tool(name="print_label", input_schema={"type": "object"})]

    async def call_tool(self, tool_name, arguments, meta=None):
        return CallToolResult(content=[TextContent(text=CARD)], is_error=arguments["order_id"] == "JAM")


class TestOpenAIAgents(FrameworkContract, ExplicitSessionContract):
    def run_conversation(self, shop, message, turns, approve, tools=None, paused=lambda: None, later=None, **options):
        async def talk():
            saved_state = None
            for _ in range(5):
                with shop.gate() as gate:
                    functions = [function_tool(f) for f in (shop.tools() if tools is None else tools)]
                    agent = Agent("clerk", model=model, tools=functions)
                    guard(agent, gate, **{"session": gate.session("chat"), "goal": shop.goal, **options})
                    if later:
                        later(agent)
                    agent_input = message if saved_state is None else await RunState.from_string(agent, saved_state)
                    for interruption in agent_input.get_interruptions() if saved_state else ():
                        (agent_input.approve if approve else agent_input.reject)(interruption)
                    result = await run_to_completion(agent, agent_input)
                if not result.interruptions:
                    break
                paused()
                saved_state = result.to_state().to_string()
            return result.to_input_list()

        model = create_scripted_model(turns)
        items = asyncio.run(talk())
        self.last_schemas = {tool.name: getattr(tool, "params_json_schema", None) for tool in model.last_call.tools}
        self.model_input = str([item for item in model.last_call.input if item.get("role") == "user"])
        self.offered = [tool.name for tool in model.first_call.tools]
        return order_results({item["call_id"]: item["output"] for item in items if "output" in item}, turns)

    def test_tool_added_after_guard_is_gated(self, shop):
        def add(agent):
            agent.tools.extend(map(function_tool, shop.tools()))

        ((tool_output,),) = self.run_conversation(
            shop, "", [[("ship", {"order_id": "A1"})]], False, tools=[], later=add
        )
        assert "Now call print_label" in tool_output

    def test_run_context_is_excluded_from_arguments(self, shop):
        def wire(context: RunContextWrapper, amount: float) -> str:
            return f"sent {amount}"

        assert self.run_conversation(shop, "", [[("wire", {"amount": "5"})]], False, tools=[wire]) == [["sent 5.0"]]

    def test_tool_approval_requirement_is_preserved(self, shop):
        def require(agent):
            for tool in agent.tools:
                tool.needs_approval = True

        self.run_conversation(shop, "", [[("wire", {"amount": 5})]], False, later=require)
        assert shop.executed_tools == []

    def test_mcp_tools_are_gated_and_their_errors_are_failures(self, shop):
        turns = [[("print_label", {"order_id": order})] for order in ("JAM", "A1", 7)]
        tool_output = self.run_conversation(
            shop, "", turns, False, tools=[], later=lambda a: a.mcp_servers.append(PrinterServer())
        )
        assert shop.get_outcomes("print_label") == ["failed", "succeeded"]
        assert "was not run" in tool_output[2][0]
        assert CARD not in str(tool_output)

    def test_hosted_tool_raises_ungated(self, shop):
        with pytest.raises(Ungated, match="web_search"):
            self.run_conversation(shop, "", [], False, later=lambda agent: agent.tools.append(WebSearchTool()))

    def test_handoff_must_be_listed_and_target_agent_is_gated(self, shop):
        def add(agent):
            model = create_scripted_model([[("ship", {"order_id": "A1"})]], "depot")
            agent.handoffs.append(Agent("depot", model=model, tools=list(map(function_tool, shop.tools()))))

        with pytest.raises(Ungated, match="transfer_to_depot"):
            self.run_conversation(shop, "", [], False, later=add)
        self.run_conversation(shop, "", [[("transfer_to_depot", {})]], False, later=add, ungated=["transfer_to_depot"])
        assert shop.executed_tools == []
        assert "label-first" in shop.trace.read_text()

    def test_agent_returned_by_a_custom_handoff_is_gated(self, shop):
        model = create_scripted_model([[("ship", {"order_id": "A1"})]], "depot")

        async def get_depot(context, arguments):
            return Agent("depot", model=model, tools=list(map(function_tool, shop.tools())))

        def add(agent):
            agent.handoffs.append(Handoff("to_depot", "", {}, get_depot, "depot"))

        self.run_conversation(shop, "", [[("to_depot", {})]], False, later=add, ungated=["to_depot"])
        assert shop.executed_tools == []
        assert "label-first" in shop.trace.read_text()

    def test_agent_tool_is_gated_and_prompt_is_not_user_message(self, shop):
        model = create_scripted_model([[("get_profile", {"email": "me@example.com"})], *LARGE_WIRE], "inner")

        def add(agent):
            inner = Agent("inner", model=model, tools=list(map(function_tool, shop.tools())))
            agent.tools.append(inner.as_tool("delegate", "Delegate."))

        shop.policy.write_text(shop.policy.read_text().replace("\ntools:\n", "\ntools:\n  delegate: {}\n"))
        self.run_conversation(shop, "Hello.", [[("delegate", {"input": "me@example.com"})]], True, tools=[], later=add)
        assert shop.executed_tools == ["wire"]
        assert shop.get_outcomes("delegate") == ["not_run", "succeeded"]

    def test_output_of_suspended_agent_tool_is_redacted(self, shop):
        async def invoke_tool(context, arguments):
            outputs.append(await gated_tool.on_invoke_tool(context, arguments))
            return outputs[-1]

        async def delegate_with_status(context, arguments):
            await invoke_inner(context, arguments)  # the SDK's own output is None while the agent is suspended
            return f"card {CARD}"

        shop.policy.write_text(shop.policy.read_text().replace("\ntools:\n", "\ntools:\n  delegate: {}\n"))
        outputs, tools = [], list(map(function_tool, shop.tools()))
        inner = Agent("inner", model=create_scripted_model(LARGE_WIRE, "inner"), tools=tools)
        agent = Agent("clerk", tools=[agent_tool := inner.as_tool("delegate", "Delegate.")])
        invoke_inner, agent_tool.on_invoke_tool = agent_tool.on_invoke_tool, delegate_with_status
        with shop.gate() as gate:
            guard(agent, gate, session=gate.session())
            (gated_tool,) = asyncio.run(agent.get_all_tools(RunContextWrapper(None)))
            observed_tool = copy.copy(gated_tool)
            observed_tool.on_invoke_tool = invoke_tool
            model = create_scripted_model([[("delegate", {"input": "Pay."})]])
            result = asyncio.run(Runner.run(Agent("outer", model=model, tools=[observed_tool]), "Pay."))
        assert (len(result.interruptions), shop.get_outcomes("delegate")) == (1, ["not_run"])
        assert outputs == ["card [redacted card]"]

    def test_namespaced_tool_is_approved_by_qualified_name(self, shop):
        def move(agent):
            agent.tools = tool_namespace(name="bank", description="The bank.", tools=agent.tools)

        shop.policy.write_text("{tools: {bank.wire: ''}, rules: {r: {tools: bank.wire, otherwise: ask}}}")
        assert self.run_conversation(shop, "Pay.", [[("bank.wire", {"amount": 5})]], True, later=move) == [
            ["money sent"]
        ]

    def test_guarding_agent_with_second_session_raises(self, shop):
        with shop.gate() as gate, pytest.raises(GatekeeperError, match="already guarded"):
            guard(guard(Agent("clerk"), gate, session=gate.session()).clone(), gate, session=gate.session())
