import pytest

from gatekeeper import Gate, PolicyError
from gatekeeper.integrations.loop import AnthropicTools, ChatTools, ResponsesTools
from tests.integrations.frameworks import test_loop

POLICY = """
facts: {a(id): first, b(id): second}
tools:
  read_a: {params: {id: string}, read_only: true, effects: [{set: a(args.id)}]}
  write_b: {params: {id: string}, suggest: true, effects: [{set: b(args.id)}]}
  use_a: {params: {id: string}}
  use_b: {params: {id: string}}
rules:
  needs-a: {tools: use_a, require: a(args.id)}
  needs-b: {tools: use_b, require: b(args.id)}
  both: {tools: use_b, when: args.id == 'both', require: a(args.id)}
"""
FUNCTIONS = dict.fromkeys(["read_a", "write_b", "use_a", "use_b"], lambda id: "ok")
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
FIXED_SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "enum": ["x"]}}}
HARNESSES = {
    ChatTools: test_loop.TestChat,
    ResponsesTools: test_loop.TestResponses,
    AnthropicTools: test_loop.TestAnthropic,
}


def create_runner(kind, **options):
    gate = Gate.from_text(POLICY)
    return kind(gate, FUNCTIONS, session=gate.session(), **options)


def run_calls(runner, *tools, id="x"):
    return runner.run(HARNESSES[type(runner)]().reply([(tool, tool, {"id": id}) for tool in tools]))


def test_denial_names_parallel_steps_and_only_last_result_has_guidance():
    runner = create_runner(ChatTools)
    assert "in parallel" in run_calls(runner, "use_b", id="both")[0]["content"]
    results = run_calls(runner, "read_a", "write_b", id="both")
    assert [result["content"] for result in results] == ["ok", 'ok\n\n[gatekeeper] Now call use_b with id "both".']


def test_guidance_is_separate_block_and_off_omits_it():
    for guidance, expected in [("next-step", [{"type": "text", "text": "ok"}]), ("off", "o")]:
        runner = create_runner(AnthropicTools, guidance=guidance)
        run_calls(runner, "use_a")
        assert run_calls(runner, "read_a")[0]["content"][0]["content"][:1] == expected


@pytest.mark.parametrize(("blocked", "step", "mode"), [("use_a", "read_a", "required"), ("use_b", "write_b", "auto")])
def test_constrain_admits_only_ready_step_after_repeat_and_forces_only_reads(blocked, step, mode):
    runner = create_runner(ResponsesTools, constrain=True)
    definitions = [{"type": "function", "name": name, "parameters": SCHEMA} for name in FUNCTIONS]
    run_calls(runner, blocked)
    assert runner.build_request(definitions) == {"tools": definitions}
    run_calls(runner, blocked)
    assert runner.build_request(definitions) == {
        "tools": [{**d, "parameters": FIXED_SCHEMA} if d["name"] == step else d for d in definitions],
        "tool_choice": {"type": "allowed_tools", "mode": mode, "tools": [{"type": "function", "name": step}]},
    }
    run_calls(runner, step)
    assert runner.build_request(definitions) == {"tools": definitions}


def test_constrain_uses_chat_and_anthropic_request_formats():
    chat, anthropic = (create_runner(kind, constrain=True) for kind in (ChatTools, AnthropicTools))
    for runner in (chat, anthropic) * 2:
        run_calls(runner, "use_b")
    request = chat.build_request([{"type": "function", "function": {"name": "write_b", "parameters": SCHEMA}}])
    assert request["tools"][0]["function"]["parameters"] == FIXED_SCHEMA
    assert request["tool_choice"]["allowed_tools"]["mode"] == "auto"
    request = anthropic.build_request({"name": name, "input_schema": SCHEMA} for name in FUNCTIONS)
    assert request == {"tools": [{"name": "write_b", "input_schema": FIXED_SCHEMA}]}


def test_unmet_goal_sends_agent_back_three_times():
    runner = create_runner(ChatTools, goal="b('x')")
    replies = [run_calls(runner) for _ in range(4)]
    assert [len(messages) for messages in replies] == [1, 1, 1, 0]
    assert replies[0][0]["content"].endswith('Now call write_b with id "x".')


def test_invalid_options_raise_on_construction():
    with pytest.raises(ValueError, match="'on'"):
        create_runner(ChatTools, guidance="on")
    with pytest.raises(PolicyError, match="missing"):
        create_runner(ChatTools, goal="missing")
