"""An OpenAI Agents SDK agent behind the gate. It runs offline, with a scripted model.

python examples/openai_agents_agent.py
"""

import asyncio

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from refund_desk import POLICY, REFUND, REQUEST, get_order, refund

from gatekeeper import Gate
from gatekeeper.integrations.openai_agents import guard

set_tracing_disabled(True)
model = ScriptedModel([[function_call("refund", REFUND, call_id="c1")], [assistant_message("Done.")]])
gate = Gate.from_text(POLICY)
agent = guard(Agent("clerk", model=model, tools=[function_tool(get_order), function_tool(refund)]), gate)


async def main():
    with gate.session("chat-42"):
        result = await Runner.run(agent, REQUEST)
        state = result.to_state()
        for interruption in result.interruptions:
            print("approving", interruption.name)
            state.approve(interruption)
        await Runner.run(agent, state)


asyncio.run(main())
