"""Each framework's adapter supplies the model's text, so that `disclosed` holds after the user's reply."""

import asyncio

import pytest

from gatekeeper import Gate
from gatekeeper.integrations.loop import AnthropicTools, ChatTools, ResponsesTools
from tests.support.requirements import require_adapter

POLICY = "tools: {charge: }\nrules: {price-first: {tools: charge, require: disclosed(49)}}"
QUOTE = "It costs $49."
HISTORY = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": QUOTE},
    {"role": "user", "content": "OK"},
]


@pytest.fixture
def gate():
    return Gate.from_text(POLICY)


@pytest.fixture
def session(gate):
    return gate.session()


def assert_disclosed_after_reply(session):
    assert not session.preview("charge").allowed
    session.user_said("OK")
    assert session.preview("charge").allowed


@pytest.mark.parametrize(
    ("runner", "reply"),
    [
        (ChatTools, {"role": "assistant", "content": QUOTE}),
        (AnthropicTools, {"role": "assistant", "content": [{"type": "text", "text": QUOTE}]}),
        (
            ResponsesTools,
            {"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": QUOTE}]}]},
        ),
    ],
)
def test_tool_loop_supplies_reply_text(gate, session, runner, reply):
    runner(gate, [], session=session).run(reply)
    assert_disclosed_after_reply(session)


def test_pydantic_ai_supplies_response_text(gate, session):
    capability = require_adapter("pydantic_ai").GateCapability(gate, session=session)
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    asyncio.run(Agent(TestModel(custom_output_text=QUOTE), capabilities=[capability]).run("Hi"))
    assert_disclosed_after_reply(session)


def test_langchain_supplies_history_in_order(gate, session):
    middleware = require_adapter("langchain").GateMiddleware(gate, session=session)
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import FakeListChatModel

    create_agent(FakeListChatModel(responses=["Done."]), middleware=[middleware]).invoke({"messages": HISTORY})
    assert session.preview("charge").allowed


def test_openai_agents_supplies_history_in_order(gate, session):
    guard = require_adapter("openai_agents").guard
    from agents import Agent, RunConfig, Runner

    from tests.integrations.frameworks.test_openai_agents import create_scripted_model

    agent = guard(Agent(name="clerk", model=create_scripted_model([])), gate, session=session)
    asyncio.run(Runner.run(agent, HISTORY, run_config=RunConfig(tracing_disabled=True)))
    assert session.preview("charge").allowed


def test_google_adk_supplies_response_text(gate, session):
    plugin = require_adapter("google_adk").GatePlugin(gate, session=session)
    from google.adk.agents import Agent
    from google.adk.apps import App
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    class QuotingModel(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(content=types.Content(role="model", parts=[types.Part(text=QUOTE)]))

    agent = Agent(name="clerk", model=QuotingModel(model="scripted"))
    runner = InMemoryRunner(app=App(name="shop", root_agent=agent, plugins=[plugin]))
    asyncio.run(runner.run_debug("Hi", quiet=True))
    assert_disclosed_after_reply(session)
