"""A bare loop over Anthropic's Messages API, behind the gate. It runs offline, with a scripted model.

python examples/tool_loop.py
"""

from refund_desk import POLICY, REFUND, REQUEST, get_order, refund

from gatekeeper import Approval, Gate
from gatekeeper.integrations.loop import AnthropicTools

script = iter([{"type": "tool_use", "id": "c1", "name": "refund", "input": REFUND}, {"type": "text", "text": "Done."}])


def create_message(messages):
    """Return the next scripted reply, in place of `client.messages.create(messages=messages, ...)`."""
    return {"role": "assistant", "content": [next(script)]}


def approve_call(approval: Approval) -> bool:
    print("approving", approval.tool)
    return True


gate = Gate.from_text(POLICY, approver=approve_call)
tools = AnthropicTools(gate, [get_order, refund])

with gate.session("chat-42") as session:
    session.user_said(REQUEST)
    messages = [{"role": "user", "content": REQUEST}]
    while results := tools.run(reply := create_message(messages)):
        messages += [reply, *results]
