"""In every framework, a sub-agent shares its parent's state under a context of its own."""

import asyncio

import pytest

from gatekeeper import Blocked, Gate
from gatekeeper.integrations.loop import ChatTools
from tests.support import claude_host
from tests.support.requirements import import_framework_tests

POLICY = """
facts: {prepared: }
tools: {prepare: {effects: [set: prepared]}, delegate: , inspect: , deploy: , transfer_to_agent: }
rules:
  prepared-first: {tools: inspect, require: prepared}
  lead-only: {tools: deploy, require: context.agent == 'lead'}
"""
LEAD_CONTEXT = {"agent": "lead", "tenant": "acme"}
LEAD_TURNS = [[("prepare", {})], [("delegate", {})], [("deploy", {})]]
HELPER_TURNS = [[("inspect", {})], [("deploy", {})]]


def prepare() -> str:
    """Prepare."""
    return "ok"


def inspect() -> str:
    """Inspect."""
    return "ok"


def deploy() -> str:
    """Deploy."""
    return "ok"


TOOLS = [prepare, inspect, deploy]


def create_langchain_agent(gate, name, turns, tools, session):
    harness = import_framework_tests("langchain")
    model, middleware = harness.ScriptedModel(turns=turns), [harness.GateMiddleware(gate, session=session)]
    agent = harness.create_agent(model, tools, middleware=middleware, name=name)
    return lambda: agent.ainvoke({"messages": ["Go."]})


def create_openai_agent(gate, name, turns, tools, session):
    harness = import_framework_tests("openai_agents")
    model, functions = harness.create_scripted_model(turns, name), list(map(harness.function_tool, tools))
    agent = harness.guard(harness.Agent(name, model=model, tools=functions), gate, session=session)
    return lambda: harness.run_to_completion(agent, "Go.")


def create_pydantic_agent(gate, name, turns, tools, session):
    harness, remaining_calls = import_framework_tests("pydantic_ai"), [call for (call,) in turns]

    def reply(messages, info):
        part = harness.ToolCallPart(*remaining_calls.pop(0)) if remaining_calls else harness.TextPart("Done.")
        return harness.ModelResponse([part])

    capabilities = [harness.GateCapability(gate, session=session)]
    agent = harness.Agent(harness.FunctionModel(reply), name=name, tools=tools, capabilities=capabilities)
    return lambda: agent.run("Go.")


def create_loop_agent(gate, name, turns, tools, session):
    async def run_turns():
        for index, ((tool, _),) in enumerate(turns):
            call = {"id": f"{name}{index}", "type": "function", "function": {"name": tool, "arguments": "{}"}}
            await ChatTools(gate, tools, session=session).arun({"role": "assistant", "tool_calls": [call]})

    return run_turns


def list_decisions(events):
    return [
        (e["tool"], e["verdict"], e["context"])
        for e in events
        if e.get("tool") in ("inspect", "deploy") and "verdict" in e
    ]


def build_expected_decisions(name):
    context = {"agent": name, "parent_agent": "lead", "tenant": "acme"}
    return [("inspect", "allow", context), ("deploy", "deny", context)]


@pytest.mark.parametrize("passes_session", [False, True])
@pytest.mark.parametrize(
    ("create_agent", "expected_name"),
    [
        (create_langchain_agent, "helper"),
        (create_openai_agent, "helper"),
        (create_pydantic_agent, "helper"),
        (create_loop_agent, "subagent"),
    ],
)
def test_agent_inside_tool_has_own_context_and_parent_state(create_agent, expected_name, passes_session):
    events = []
    gate = Gate.from_text(POLICY, trace=events.append)
    session = gate.session(context=LEAD_CONTEXT)

    async def delegate() -> str:
        """Delegate."""
        await create_agent(gate, "helper", HELPER_TURNS, TOOLS, session if passes_session else None)()
        return "ok"

    asyncio.run(create_agent(gate, "lead", LEAD_TURNS, [*TOOLS, delegate], session)())
    assert list_decisions(events) == [*build_expected_decisions(expected_name), ("deploy", "allow", LEAD_CONTEXT)]


@pytest.mark.parametrize("guards_target", [False, True])
def test_openai_handoff_target_has_own_context(guards_target):
    harness, events = import_framework_tests("openai_agents"), []
    gate, tools = Gate.from_text(POLICY, trace=events.append), list(map(harness.function_tool, TOOLS))
    helper = harness.Agent("helper", model=harness.create_scripted_model(HELPER_TURNS, "helper"), tools=tools)
    model = harness.create_scripted_model([LEAD_TURNS[0], [("transfer_to_helper", {})]])
    lead = harness.Agent("lead", model=model, tools=tools, handoffs=[helper])
    session = gate.session(context=LEAD_CONTEXT)
    for agent in [helper] * guards_target + [lead]:
        harness.guard(agent, gate, session=session, ungated=["transfer_to_helper"])
    asyncio.run(harness.run_to_completion(lead, "Go."))
    assert list_decisions(events) == build_expected_decisions("helper")


def test_claude_sdk_subagent_has_own_context_and_parent_state(tmp_path):
    harness, events = import_framework_tests("claude_agent_sdk"), []
    policy = """
unlisted_tools: allow
rules:
  lead-only: {tools: Bash, require: context.agent == 'lead'}
  once: {tools: Bash, require: calls('Bash') < 1}
"""
    gate = Gate.from_text(policy, trace=events.append)
    options = harness.sdk.ClaudeAgentOptions(cwd=tmp_path, setting_sources=[], allowed_tools=["Agent", "Bash"])
    task = {"description": "Delegate", "prompt": claude_host.SUBAGENT_PROMPT, "subagent_type": "general-purpose"}
    turns = [[("Bash", {"command": "true"})], [("Agent", task | {"run_in_background": False})]]
    guarded = harness.guard(options, gate, session=gate.session(context=LEAD_CONTEXT))
    claude_host.run_claude_conversation(tmp_path / "home", "Go.", turns, guarded)
    lead, helper = (event for event in events if event.get("tool") == "Bash" and "verdict" in event)
    assert (lead["verdict"], set(helper["rules"])) == ("allow", {"lead-only", "once"})
    assert helper["context"].items() >= {"agent": "general-purpose", "parent_agent": "lead", "tenant": "acme"}.items()
    assert not (tmp_path / "made").exists()


def test_explicit_subagent_session_adds_context_and_gates_decorated_function():
    gate = Gate.from_text(POLICY)
    lead = gate.session(context=LEAD_CONTEXT)
    helper = lead.create_subagent("helper", {"role": "reader"})
    assert helper.context == {"agent": "helper", "parent_agent": "lead", "tenant": "acme", "role": "reader"}
    with helper:
        gate.tool(prepare)()
    assert lead.check("inspect").allowed
    assert (lead.check("deploy").allowed, helper.check("deploy").allowed) == (True, False)


def test_gated_function_inside_subagent_tool_gets_subagent_context():
    gate = Gate.from_text(POLICY)
    gated_deploy = gate.tool(deploy)

    def prepare() -> str:
        with pytest.raises(Blocked):
            gated_deploy()
        return "blocked"

    call = {"id": "c", "type": "function", "function": {"name": "prepare", "arguments": "{}"}}
    with gate.session(context=LEAD_CONTEXT) as lead:
        (reply,) = ChatTools(gate, [prepare], session=lead.create_subagent("helper")).run(
            {"role": "assistant", "tool_calls": [call]}
        )
        assert (reply["content"], gated_deploy()) == ("blocked", "ok")


@pytest.mark.filterwarnings(r"ignore:\[EXPERIMENTAL\]:UserWarning", "ignore:The `plugins` argument:DeprecationWarning")
@pytest.mark.parametrize("is_tool", [False, True])
def test_adk_subagent_has_own_context(is_tool):
    harness, events = import_framework_tests("google_adk"), []
    gate = Gate.from_text(POLICY.replace("delegate", "helper"), trace=events.append)
    helper_model = harness.ScriptedModel(turns=[[("h1", "inspect", {})], [("h2", "deploy", {})]])
    helper = harness.LlmAgent(name="helper", model=helper_model, tools=TOOLS)
    call = ("helper", {"request": "Go."}) if is_tool else ("transfer_to_agent", {"agent_name": "helper"})
    model = harness.ScriptedModel(turns=[[("l1", "prepare", {})], [("l2", *call)]])
    options = {"tools": [*TOOLS, harness.AgentTool(helper)]} if is_tool else {"tools": TOOLS, "sub_agents": [helper]}
    plugin = harness.GatePlugin(gate, session=gate.session(context=LEAD_CONTEXT))
    app = harness.App(name="shop", root_agent=harness.LlmAgent(name="lead", model=model, **options), plugins=[plugin])
    asyncio.run(harness.Runner(app=app, session_service=harness.InMemorySessionService()).run_debug("Go.", quiet=True))
    assert list_decisions(events) == build_expected_decisions("helper")
