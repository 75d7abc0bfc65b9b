"""An agent in each framework, whose run is one tool call and two scripted model turns."""

import inspect
import json
import warnings
from dataclasses import dataclass
from itertools import cycle
from typing import Any


@dataclass
class ScriptedCall:
    """The call that the model will make next, and what the tool will answer."""

    tool: str = ""
    args: Any = None
    result: str = ""
    calls: int = 0

    def get_result(self):
        self.calls += 1
        return self.result

    def create_tool(self, name, parameters, is_async=True):
        """A tool whose parameters are all optional."""

        async def get_result_async(**args):
            return self.get_result()

        function = get_result_async if is_async else lambda **args: self.get_result()
        function.__name__ = function.__doc__ = name
        function.__annotations__ = dict.fromkeys(parameters, Any)
        function.__signature__ = inspect.Signature(
            inspect.Parameter(item, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Any) for item in parameters
        )
        return function


# Each builds an agent, behind the gate if one is given, and returns a function that runs it once.


def build_langchain_agent(gate, tools, scripted_call):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from gatekeeper.integrations.langchain import GateMiddleware

    class Script(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    script = (
        [{"id": "c1", "name": scripted_call.tool, "args": scripted_call.args}] if first else []
        for first in cycle([True, False])
    )
    model = Script(messages=(AIMessage("", tool_calls=created) for created in script))
    agent = create_agent(model, tools, middleware=[GateMiddleware(gate)] if gate else [])
    return lambda: agent.ainvoke({"messages": ["Pay."]})


def build_openai_agent(gate, tools, scripted_call):
    from agents import Agent, Runner, function_tool, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    from gatekeeper.integrations.openai_agents import guard

    set_tracing_disabled(True)
    agent = Agent("clerk", tools=[function_tool(tool, strict_mode=False) for tool in tools])
    if gate:
        guard(agent, gate)

    def run():
        call = function_call(scripted_call.tool, scripted_call.args, call_id="c1")
        agent.model = ScriptedModel([[call], [assistant_message("Done.")]])
        return Runner.run(agent, "Pay.")

    return run


def build_pydantic_ai_agent(gate, tools, scripted_call):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from gatekeeper.integrations.pydantic_ai import GateCapability

    async def model(messages, info):
        return ModelResponse(
            [ToolCallPart(scripted_call.tool, scripted_call.args) if len(messages) == 1 else TextPart("Done.")]
        )

    agent = Agent(FunctionModel(model), tools=tools, capabilities=[GateCapability(gate)] if gate else [])
    return lambda: agent.run("Pay.")


def build_adk_agent(gate, tools, scripted_call):
    warnings.filterwarnings("ignore", r"\[EXPERIMENTAL\]")
    from google.adk.agents import LlmAgent
    from google.adk.apps import App
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from gatekeeper.integrations.google_adk import GatePlugin

    class Script(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            first = len(llm_request.contents) == 1
            part = (
                types.Part.from_function_call(name=scripted_call.tool, args=scripted_call.args)
                if first
                else types.Part(text="Done.")
            )
            usage = {"prompt_token_count": 1, "candidates_token_count": 1}
            yield LlmResponse(content=types.ModelContent([part]), usage_metadata=usage)

    agent = LlmAgent(name="clerk", model=Script(model="script"), tools=tools)
    runner = InMemoryRunner(app=App(name="shop", root_agent=agent, plugins=[GatePlugin(gate)] if gate else []))

    async def run():
        chat = await runner.session_service.create_session(app_name="shop", user_id="u1")
        async for _ in runner.run_async(user_id="u1", session_id=chat.id, new_message=types.UserContent("Pay.")):
            pass
        await runner.session_service.delete_session(app_name="shop", user_id="u1", session_id=chat.id)

    return run


def build_tool_loop(gate, tools, scripted_call):
    from gatekeeper.integrations.loop import AnthropicTools

    gated = AnthropicTools(gate, tools)
    return lambda: gated.arun(
        {"content": [{"type": "tool_use", "id": "c1", "name": scripted_call.tool, "input": scripted_call.args}]}
    )


def build_model_api_agent(gate, tools, scripted_call):
    """The work of the LiteLLM guardrail on a reply and the next request, which repeats the whole conversation."""
    from gatekeeper.execution.drivers import run_async
    from gatekeeper.integrations.api_formats import CHAT
    from gatekeeper.integrations.model_api import ModelApiGate

    api_gate, messages = ModelApiGate("benchmark", gate, CHAT, ()), []
    definitions = [{"type": "function", "function": {"name": tool.__name__}} for tool in tools]

    async def run(session):
        call_id = f"c{scripted_call.calls}"
        function = {"name": scripted_call.tool, "arguments": json.dumps(scripted_call.args)}
        reply = [{"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}]
        request = {"tools": definitions, "messages": messages}
        assert await run_async(api_gate.check_reply(session, request, reply, None)) is reply
        messages.extend([*reply, CHAT.format_result(call_id, scripted_call.get_result(), False)])
        await run_async(api_gate.prepare_request(session, {**request, "messages": list(map(dict, messages))}))

    return lambda: run(gate.get_current_session())
