"""A Google ADK agent behind the gate. It runs offline, with a scripted model.

python examples/google_adk_agent.py
"""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types
from refund_desk import POLICY, REFUND, REQUEST, get_order, refund

from gatekeeper import Gate
from gatekeeper.integrations.google_adk import GatePlugin

script = iter([types.Part.from_function_call(name="refund", args=REFUND), types.Part(text="Done.")])


class ScriptedModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(content=types.Content(role="model", parts=[next(script)]))


gate = Gate.from_text(POLICY)
agent = LlmAgent(name="clerk", model=ScriptedModel(model="script"), tools=[get_order, refund])
app = App(name="shop", root_agent=agent, plugins=[GatePlugin(gate)])
runner = InMemoryRunner(app=app)


async def send_message(part):
    message = types.Content(role="user", parts=[part])
    events = runner.run_async(user_id="u1", session_id="chat-42", new_message=message)
    return [call async for event in events for call in event.get_function_calls()]


async def main():
    await runner.session_service.create_session(app_name="shop", user_id="u1", session_id="chat-42")
    for call in await send_message(types.Part(text=REQUEST)):
        if call.name == "adk_request_confirmation":
            print("approving", call.args["originalFunctionCall"]["name"])
            confirmation = types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
            await send_message(types.Part(function_response=confirmation))


asyncio.run(main())
