"""One conversation in each format. LangChain and Pydantic AI wrote their own samples, and Pydantic AI the spans."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from gatekeeper import Gate
from gatekeeper.errors import Diagnostic
from gatekeeper.replay.results import DecisionEntry, RankingEntry
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay
from gatekeeper.replay.transcripts import Call, UserMessage, read_runs
from tests.support.cli import SHOP, run_cli

SAMPLES = Path(__file__).parent / "samples"
parametrize_sample = pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.stem)


@pytest.fixture
def write_json_lines(tmp_path):
    def write_json_lines(*values):
        path = tmp_path / "runs.jsonl"
        path.write_text("".join(json.dumps(value) + "\n" for value in values))
        return path

    return write_json_lines


def load_sample(sample):
    values = [json.loads(line) for line in sample.read_text().splitlines()]
    return values if len(values) > 1 else values[0]


def summarize_steps(run):
    return [step.text if isinstance(step, UserMessage) else (step.tool, step.result) for step in run.steps]


SAMPLE_STEPS = ["Refund A1", ("get_order", "ok"), ("refund", "No funds")]


@parametrize_sample
@pytest.mark.parametrize("named", [False, True])
def test_every_format_gives_the_same_conversation(sample, named):
    name = "langchain" if sample.stem.startswith("langchain") else sample.stem
    (run,) = read_runs(sample, name if named else None)
    assert summarize_steps(run) == SAMPLE_STEPS
    assert all(call.args in ({"order_id": "A1"}, '{"order_id":"A1"}', '{"order_id": "A1"}') for call in run.calls)
    assert [call.error for call in run.calls] == [None, None if name == "responses" else "No funds"]


@parametrize_sample
def test_file_layout_does_not_change_steps(sample, write_json_lines):
    value = load_sample(sample)
    if "resourceSpans" in value:
        spans = value["resourceSpans"][0]["scopeSpans"][0]["spans"]
        layouts = [[[value]], [value, value], [build_span_batch(item) for item in reversed(spans)]]
    else:
        messages = value["messages"] if isinstance(value, dict) else value
        layouts = [messages, [messages], [[messages]]]
    for layout in layouts:
        assert [summarize_steps(run) for run in read_runs(write_json_lines(*layout))] == [SAMPLE_STEPS]


def generate_type_mutations(value):
    """Yield copies of `value` in which one part at a time is replaced by a value of another type."""
    yield from (None, 7, [{}], {})
    if isinstance(value, dict):
        yield from (
            {**value, key: invalid_value}
            for key, item in value.items()
            if item
            for invalid_value in generate_type_mutations(item)
        )
    elif isinstance(value, list):
        yield from (
            [*value[:index], invalid_value, *value[index + 1 :]]
            for index, item in enumerate(value)
            for invalid_value in generate_type_mutations(item)
        )


@parametrize_sample
def test_wrong_type_never_raises(sample, write_json_lines):
    for value in generate_type_mutations(load_sample(sample)):
        assert list(read_runs(write_json_lines(value)))


def test_from_option_overrides_detection_and_reports_mismatch(write_json_lines):
    path = write_json_lines({"task_id": 1, "messages": load_sample(SAMPLES / "langchain-dumpd.json")})
    assert run_cli("replay", path, "--policy", SHOP).status == 2
    assert len(run_cli("replay", path, "--policy", SHOP, "--from", "langchain", "--format", "jsonl").rows) == 2
    completed = run_cli("replay", path, "--policy", SHOP, "--from", "pydantic-ai")
    assert "runs.jsonl:1: run 0 cannot be read as Pydantic AI: message 1" in completed.err


def test_responses_format_supports_missing_ids_and_builtin_tools(write_json_lines):
    calls = [{"type": "function_call", "name": name, "arguments": "{}"} for name in "fg"]
    search = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"query": "q"}}
    (run,) = read_runs(
        write_json_lines({"input": "Hi", "output": [search, *calls, {"type": "function_call_output", "output": 1}]})
    )
    assert summarize_steps(run) == ["Hi", ("web_search", None), ("f", 1), ("g", None)]
    assert [call.has_result for call in run.calls] == [True, True, False]


def build_event(role, content, minute=0, cwd="/shop", **extra_fields):
    head = {"type": role, "sessionId": "s", "cwd": cwd, "timestamp": f"2027-01-02T10:{minute:02}:00Z"}
    return {**head, "message": {"role": role, "content": content}, **extra_fields}


def build_tool_use_event(call_id, **extra_fields):
    return build_event("assistant", [{"type": "tool_use", "id": call_id, "name": "look", "input": {}}], **extra_fields)


def wrap_subagent_event(inner):
    return {"type": "progress", "sessionId": "s", "data": {"type": "agent_progress", "message": inner}}


def test_only_typed_text_becomes_user_message(write_json_lines):
    (run,) = read_runs(
        write_json_lines(
            build_event("user", "typed<system-reminder>no</system-reminder>"),
            build_event("user", "<command-message>no</command-message><command-name>/go</command-name>"),
            *(build_event("user", "no", **{flag: True}) for flag in ("isMeta", "isSidechain", "isCompactSummary")),
            *(
                build_event("user", text)
                for text in ("<task-notification>no", "<local-command-stdout>no", "<bash-stdout>no")
            ),
            wrap_subagent_event(build_event("user", "no")),
            wrap_subagent_event(build_tool_use_event("1")),
            build_event("user", [{"type": "tool_result", "tool_use_id": "stray", "content": "no"}]),
            build_event(
                "user", [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}, {"type": "text", "text": "no"}]
            ),
        )
    )
    assert summarize_steps(run) == ["typed", "/go", ("look", "ok")]


@pytest.mark.parametrize(
    ("options", "rules"),
    [
        ([], [[], ["home"], ["home", "early"]]),
        (["--now", "2027-01-02T10:00:00Z"], [[], ["home"], ["home"]]),
        (["--context", "workspace=/else"], [["home"], [], ["early"]]),
    ],
)
def test_directories_and_times_are_read_from_session_file(write_json_lines, tmp_path, options, rules):
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        "tools: {look: {}}\nrules:\n  home: {tools: look, require: context.cwd == context.workspace}\n"
        "  early: {tools: look, require: now < time('2027-01-02T10:30:00Z')}"
    )
    path = write_json_lines(
        build_tool_use_event("1"),
        build_tool_use_event("2", cwd="/else"),
        build_tool_use_event("3", cwd="/else", minute=45),
    )
    rows = run_cli("replay", path, "--policy", policy, "--format", "jsonl", *options).rows
    assert [set(row["rules"]) for row in rows] == [set(item) for item in rules]


def test_declined_call_has_not_run_outcome(write_json_lines):
    text = "The user doesn't want to proceed with this tool use."
    declined = build_event("user", [{"type": "tool_result", "tool_use_id": "1", "content": text, "is_error": True}])
    (row,) = run_cli(
        "replay", write_json_lines(build_tool_use_event("1"), declined), "--policy", SHOP, "--format", "jsonl"
    ).rows
    assert row["outcome"] == "not_run"


def test_public_sessions_have_expected_step_counts(public_data):
    runs = [run for path in (public_data / "claude-code").iterdir() for run in read_runs(path)]
    steps = [step for run in runs for step in run.steps]
    assert sum(isinstance(step, UserMessage) for step in steps) == 11
    assert sum(isinstance(step, Call) and step.has_result for step in steps) == 600
    assert all(isinstance(step.time, datetime) for step in steps)


def build_span_batch(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def build_span(trace, start, operation, attributes, parent=""):
    pairs = [
        {"key": f"gen_ai.{key}", "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)}}
        for key, value in {"operation.name": operation, **attributes}.items()
    ]
    ids = {"traceId": trace, "spanId": str(start), "parentSpanId": parent}
    return {**ids, "startTimeUnixNano": f"{start}000000000", "attributes": pairs}


def test_spans_group_by_conversation_and_omit_subagent_prompts(write_json_lines):
    def prompt(*texts):
        return {"input.messages": [{"role": "user", "parts": [{"type": "text", "content": text}]} for text in texts]}

    tool, conversation_attributes = {"tool.name": "look", "tool.call.arguments": {}}, {"conversation.id": "talk"}
    path = write_json_lines(
        build_span_batch(
            build_span("c", 5, "chat", {**conversation_attributes, **prompt("yes", "yes")}),
            build_span("b", 2, "execute_tool", tool),
        ),
        build_span_batch(
            build_span("a", 4, "chat", prompt("no"), parent="3"), build_span("a", 3, "execute_tool", tool)
        ),
        build_span_batch(build_span("a", 1, "chat", {**conversation_attributes, **prompt("yes")})),
    )
    runs = [(run.label, summarize_steps(run)) for run in read_runs(path)]
    assert runs == [("talk", ["yes", ("look", None), "yes"]), ("b", [("look", None)])]


def test_spans_without_content_yield_diagnostic(write_json_lines):
    (diagnostic,) = read_runs(
        write_json_lines(build_span_batch(build_span("a", 1, "execute_tool", {"tool.name": "look"})))
    )
    assert "content capture" in diagnostic.message


def test_as_recorded_replay_preserves_decisions_without_policy(tmp_path, write_json_lines):
    with Gate(SHOP, store="memory://", trace=tmp_path / "trace.jsonl") as gate:
        session = gate.session("s", context={"agent_id": "a", "role": "agent"})
        session.user_said("Hi")
        session.rank([("get_order", {"order_id": "A1"})])
        session.record(session.check("get_order", {"order_id": "A1"}), error="down")
        session.check("refund", {"order_id": "A1", "amount": 4})
    events = load_sample(tmp_path / "trace.jsonl")
    repeated = list(replay([write_json_lines(*events)], Settings()))
    # The weights come from the policy, which an as-recorded replay does not load.
    expected = [replace(entry, weights=None) if isinstance(entry, RankingEntry) else entry for entry in repeated]
    assert list(replay([write_json_lines(*events)], Settings(as_recorded=True))) == expected

    edited = [{**item, "verdict": "ask"} for item in events if item["event"] == "decision"]
    *results, diagnostic = replay([write_json_lines(*edited, {**edited[0], "reasons": 7})], Settings(as_recorded=True))
    assert [item.verdict for item in results if isinstance(item, DecisionEntry)] == ["ask", "ask"]
    assert (type(diagnostic), diagnostic.line) == (Diagnostic, 3)


@pytest.mark.parametrize(("code", "error"), [(2, "down"), ("STATUS_CODE_ERROR", "down"), ("STATUS_CODE_OK", None)])
def test_span_status_code_accepts_number_or_name(write_json_lines, code, error):
    tool = build_span("a", 1, "execute_tool", {"tool.name": "look", "tool.call.arguments": {}, "tool.call.result": "x"})
    (run,) = read_runs(write_json_lines(build_span_batch({**tool, "status": {"code": code, "message": "down"}})))
    assert [call.error for call in run.calls] == [error]


def test_generic_first_line_gets_generic_label(write_json_lines):
    (run,) = read_runs(
        write_json_lines({"role": "user", "content": "Hi"}, {"type": "function_call", "name": "f", "arguments": "{}"})
    )
    assert (run.label, summarize_steps(run)) == ("chat messages", ["Hi", ("f", None)])
