"""The model API gate, without a proxy."""

import asyncio

from gatekeeper import Gate
from gatekeeper.execution.drivers import run_async
from gatekeeper.integrations.api_formats import CHAT
from gatekeeper.integrations.model_api import ModelApiGate

POLICY = "tools: {read: , search: }\nredact: [{kinds: [email], tools: TOOLS}]"


def test_resent_results_are_redacted_by_tool_under_current_policy(reload):
    gate = Gate.from_text(POLICY.replace("TOOLS", "read"))
    api_gate = ModelApiGate("host", gate, CHAT, ())

    def send_conversation():
        messages = []
        for tool in ("read", "search"):
            messages.append({"role": "assistant", "tool_calls": [{"id": tool, "function": {"name": tool}}]})
            messages.append(CHAT.format_result(tool, "from a@example.com", False))
        asyncio.run(run_async(api_gate.prepare_request(gate.session("s"), {"messages": messages})))
        return [message["content"] for message in messages[1::2]]

    assert send_conversation() == send_conversation() == ["from [redacted email]", "from a@example.com"]
    reload(gate, POLICY.replace("TOOLS", "search"))
    assert send_conversation() == ["from a@example.com", "from [redacted email]"]
