"""A LangChain agent behind the gate. It runs offline, with a scripted model.

python examples/langchain_agent.py
"""

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from refund_desk import POLICY, REFUND, REQUEST, get_order, refund

from gatekeeper import Gate
from gatekeeper.integrations.langchain import GateMiddleware


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


model = ScriptedModel(
    messages=iter([AIMessage("", tool_calls=[{"id": "c1", "name": "refund", "args": REFUND}]), "Done."])
)
gate = Gate.from_text(POLICY)
agent = create_agent(model, [get_order, refund], middleware=[GateMiddleware(gate)], checkpointer=InMemorySaver())

config = {"configurable": {"thread_id": "chat-42"}}
state = agent.invoke({"messages": [REQUEST]}, config)
for interrupt in state["__interrupt__"]:
    print("approving", interrupt.value["action_requests"][0]["name"])
    agent.invoke(Command(resume={interrupt.id: True}), config)
