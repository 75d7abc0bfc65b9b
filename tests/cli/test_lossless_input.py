"""Commands read all of their input, or refuse it with the cause."""

import gzip
import json
import re

import pytest

from gatekeeper import Gate
from tests.support.cli import ROOT, run_cli

ONCE = "tools: {send: {}}\nlimits: {once: {tools: send, max: 1}}"
CALL = {"id": "c1", "type": "function", "function": {"name": "send", "arguments": "{}"}}
USER = {"role": "user", "content": "Go."}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.yaml").write_text(ONCE)


def write_rotated_trace(directory, older_names):
    trace = directory / "trace.jsonl"
    with Gate("policy.yaml", trace=trace) as gate:
        session = gate.session("s")
        for name in older_names:
            session.check("send", {})
            data = trace.read_bytes()
            trace.rename(directory / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        session.check("send", {})


@pytest.mark.parametrize("suffixes", [(".10.gz", ".2"), ("-20270101.gz", "-20270102"), (".1", ".2"), (".1.gz", ".gz")])
def test_rotated_parts_are_one_stream_for_every_command(tmp_path, suffixes):
    names = [f"trace.jsonl{suffix}" for suffix in suffixes]
    write_rotated_trace(tmp_path, names)
    for paths in (["."], ["trace.jsonl"], ["trace.jsonl", *names]):
        completed = run_cli("replay", *paths, "--format", "jsonl")
        assert (completed.status, [row["verdict"] for row in completed.rows]) == (0, ["allow", "deny", "deny"])
    assert "1 allow, 0 ask, 2 deny" in run_cli("report", ".", "-o", "report.html").out
    assert run_cli("verify", "trace.jsonl").out.count("intact") == 3
    assert run_cli("cut", "trace.jsonl", "--run", 0, "--call", 2).status == 0
    assert run_cli("report", "trace.jsonl", "-o", names[0]).status == 2


def test_verify_accepts_concatenated_parts_and_reports_a_repeated_part(tmp_path):
    write_rotated_trace(tmp_path, ["older"])
    older, newer = (tmp_path / "older").read_bytes(), (tmp_path / "trace.jsonl").read_bytes()
    for data, expected in ((older + newer, 0), (older + newer + older, 1), (older + newer.replace(b"deny", b"ask"), 1)):
        (tmp_path / "joined.jsonl").write_bytes(data)
        assert run_cli("verify", "joined.jsonl").status == expected


def test_corrupt_rotated_part_is_reported(tmp_path):
    write_rotated_trace(tmp_path, ["trace.jsonl.1"])
    (tmp_path / "trace.jsonl.1").write_text("{}\n")
    completed = run_cli("replay", ".")
    assert (completed.status, "trace.jsonl.1:1" in completed.err) == (2, True)


def test_replay_that_cannot_judge_a_masked_decision_exits_1(tmp_path):
    (tmp_path / "policy.yaml").write_text(
        "tools: {send: {}}\nrules: {r: {tools: send, require: len(args.password) < 9}}"
    )
    with Gate("policy.yaml", trace="trace.jsonl") as gate:
        gate.session().check("send", {"password": "hunter22"})
    completed = run_cli("replay", "trace.jsonl")
    assert (completed.status, "cannot judge" in completed.out) == (1, True)


@pytest.mark.parametrize(
    ("run", "field"),
    [
        ([USER, {"role": "assistant", "content": "", "toolRequests": [CALL]}], "toolRequests"),
        ([USER, {"role": "assistant", "additional_kwargs": {"tool_calls": [CALL]}}], "additional_kwargs"),
        ([USER, {"role": "assistant", "content": [{"type": "action", "name": "send", "input": {}}]}], "content"),
        ([{"type": "ai", "content": [{"type": "tool_use", "name": "send", "input": {}}]}], "content"),
        ({"messages": [USER], "response": {"choices": [{"message": {"tool_calls": [CALL]}}]}}, "response"),
    ],
)
def test_transcript_with_calls_in_unsupported_field_is_rejected(tmp_path, run, field):
    (tmp_path / "run.json").write_text(json.dumps(run))
    completed = run_cli("replay", "run.json", "--policy", "policy.yaml")
    assert (completed.status, f"'{field}' holds a tool call" in completed.err) == (2, True)


@pytest.mark.parametrize("key", ["arguments", "args_schema", "params", "input", "anything"])
@pytest.mark.parametrize(
    "declared",
    [[{"name": "amount", "type": "integer"}], {"type": "object", "properties": {"amount": {"type": "integer"}}}],
)
def test_init_declares_arguments_under_any_key(tmp_path, key, declared):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "pay", key: declared}]))
    assert run_cli("init", "tools.json", "--force").status == 0
    assert "amount: integer" in (tmp_path / "policy.yaml").read_text()


def test_init_refuses_arguments_that_it_cannot_read(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "pay", "arguments": "amount"}]))
    assert run_cli("init", "tools.json", "--force").status == 2


@pytest.mark.parametrize(
    "entry",
    ["\u201croot\u201d", "\u2018root\u2019", "\xa0root", "rm\xa0-rf", "ro\u200bot", "rm \u2013rf", "\u2014force"],
)
@pytest.mark.parametrize("form", ["constants: {{banned: [a, {}]}}", "define: {{banned: \"['{}']\"}}"])
def test_check_reports_a_pasted_character_with_its_position(tmp_path, entry, form):
    rules = "\ntools: {send: {}}\nrules: {r: {tools: send, require: args.to not in banned}}"
    (tmp_path / "policy.yaml").write_text(form.format(entry) + rules)
    completed = run_cli("check", "policy.yaml")
    assert completed.status == 1
    assert re.search(r"policy.yaml:\d+:\d+: .*U\+.*pasted-character", completed.out)


@pytest.mark.parametrize(
    "condition",
    [
        "all(c.bogus['-n'] == 'a' for c in shell(args.c).commands)",
        "all(e.bogus for c in shell(args.c).commands for e in c.earlier)",
        "all(f.parent.bogus for c in shell(args.c).understood.commands[1:] for f in c.reads + c.writes)",
        "all(c.bogus for c in [d for d in shell(args.c).commands if d.program == 'a'])",
        "(path(args.a) if args.b else path(args.c)).bogus",
        "all(p.bogus for p in [path(args.a), path(args.b)])",
        "path(args.a).name.bogus",
        "shell(args.c).commands[-1].bogus",
        "has(url(args.c).bogus)",
    ],
)
def test_unknown_field_of_parsed_value_is_load_error(tmp_path, condition):
    (tmp_path / "policy.yaml").write_text(
        f'tools: {{send: {{}}}}\nrules: {{r: {{tools: send, require: "{condition}"}}}}'
    )
    completed = run_cli("check", "policy.yaml")
    assert (completed.status, "no such field" in completed.out + completed.err) == (2, True)


def test_check_on_the_tutorial_agent_has_no_side_effect(tmp_path):
    source = re.search(r"# agent.py\n.*?(?=```)", (ROOT / "docs/getting-started.md").read_text(), re.DOTALL)[0]
    (tmp_path / "agent.py").write_text(source)
    run_cli("init", "--force")
    completed = run_cli("check", "policy.yaml", "--tools", "agent.py")
    assert completed.status != 2
    assert "was not run" not in completed.err
    assert not [*tmp_path.glob("gate.db*"), *tmp_path.glob("trace.jsonl")]


@pytest.mark.parametrize("labels", [(".2", ".1"), ("-2027-01-01", "-2027-01-02"), (".20270101", ".20270102")])
def test_parts_with_label_before_extension_are_one_stream(tmp_path, labels):
    write_rotated_trace(tmp_path, [f"trace{labels[0]}.jsonl.gz", f"trace{labels[1]}.jsonl"])
    for path in (".", "trace.jsonl"):
        completed = run_cli("replay", path, "--format", "jsonl")
        assert (completed.status, [row["verdict"] for row in completed.rows]) == (0, ["allow", "deny", "deny"])


@pytest.mark.parametrize("names", [("run-1", "run-2", "run"), ("worker.1", "worker.2"), ("trace.4711", "trace")])
def test_numbered_independent_traces_are_not_grouped(names):
    for name in names:
        with Gate("policy.yaml", trace=f"{name}.jsonl") as gate:
            gate.session("s").check("send", {})
    completed = run_cli("replay", ".", "--format", "jsonl")
    assert (completed.status, [row["verdict"] for row in completed.rows]) == (0, ["allow"] * len(names))


@pytest.mark.parametrize(
    ("indexes", "expected_status"),
    [((3, 1), 1), ((3, 2), 1), ((2,), 1), ((1, 3), 1), ((2, 1), 0), ((1, 0), 0), ((5, 6), 0)],
)
@pytest.mark.parametrize("pattern", ["trace.jsonl.{}", "trace.{}.jsonl.gz"])
def test_verify_reports_gap_in_rotation_indexes(tmp_path, pattern, indexes, expected_status):
    write_rotated_trace(tmp_path, [pattern.format(index) for index in indexes])
    completed = run_cli("verify", "trace.jsonl")
    assert (completed.status, "no rotated part has" in completed.out) == (expected_status, bool(expected_status))


@pytest.mark.parametrize(
    ("condition", "expected_status"),
    [("len(args.password) < 9", 1), ("len(args.password) > 9", 1), ("args.count < 5", 0)],
)
def test_replay_under_other_policy_exits_1_if_rule_reads_masked_value(tmp_path, condition, expected_status):
    with Gate("policy.yaml", trace="trace.jsonl") as gate:
        gate.session().check("send", {"password": "hunter22", "count": 1})
    (tmp_path / "other.yaml").write_text(f"{ONCE}\nrules: {{r: {{tools: send, require: {condition}}}}}")
    completed = run_cli("replay", "trace.jsonl", "--policy", "other.yaml")
    assert (completed.status, "cannot judge" in completed.out) == (expected_status, bool(expected_status))


@pytest.mark.parametrize(
    ("effect_condition", "condition", "expected_status"),
    [
        ("len(args.password) < 9", "not flagged", 1),
        ("len(result.token) < 9", "not flagged", 1),
        ("args.count > 5", "not flagged", 0),
        ("args.count > 5", "not said('hunter22')", 1),
        ("args.count > 5", "all(len(m) > 3 for m in messages)", 1),
        ("args.count > 5", "said(args.to)", 0),
    ],
)
def test_replay_under_other_policy_exits_1_if_rule_reads_state_derived_from_masked_value(
    tmp_path, effect_condition, condition, expected_status
):
    with Gate.from_text("tools: {login: {}, send: {}}", trace="trace.jsonl") as gate:
        session = gate.session()
        session.user_said("write to kim, password: hunter22")
        session.record(session.check("login", {"password": "hunter22", "count": 1}), {"token": "abcd1234"})
        session.check("send", {"to": "kim"})
    policy = {
        "facts": {"flagged": {}},
        "tools": {"login": {"effects": [{"set": "flagged", "if": effect_condition}]}, "send": {}},
        "rules": {"r": {"tools": "send", "require": condition}},
    }
    (tmp_path / "other.yaml").write_text(json.dumps(policy))
    completed = run_cli("replay", "trace.jsonl", "--policy", "other.yaml")
    assert (completed.status, "cannot judge" in completed.out) == (expected_status, bool(expected_status))


def build_claude_event(message_fields, **event_fields):
    message = {"role": "assistant", "content": "", **message_fields}
    return [{"type": "assistant", "sessionId": "s", "message": message, **event_fields}]


def build_span_export(key, value):
    attributes = {"gen_ai.operation.name": "chat", key: value if isinstance(value, str) else json.dumps(value)}
    pairs = [{"key": name, "value": {"stringValue": text}} for name, text in attributes.items()]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "t", "spanId": "s", "attributes": pairs}]}]}]}


@pytest.mark.parametrize(
    "run",
    [
        build_claude_event({"tool_calls": [CALL]}),
        build_claude_event({}, toolCalls=[CALL]),
        build_claude_event({"content": [{"type": "action", "name": "send", "input": {}}]}),
        [{"type": "tool_use", "sessionId": "s", "name": "send", "input": {}}],
        [{"kind": "response", "parts": [], "tool_calls": [CALL]}],
        [{"kind": "response", "parts": [{"part_kind": "text", "content": "", "tool_calls": [CALL]}]}],
        [USER, {"type": "reasoning", "tool_calls": [CALL]}],
        build_span_export("gen_ai.output.messages", [{"role": "assistant", "tool_calls": [CALL]}]),
        build_span_export("gen_ai.output.messages", [{"parts": [{"type": "tool_use", "name": "send"}]}]),
        build_span_export("gen_ai.completion.0.tool_calls.0.name", "send"),
    ],
)
def test_unread_call_is_rejected_in_every_transcript_format(tmp_path, run):
    (tmp_path / "run.json").write_text(json.dumps(run))
    completed = run_cli("replay", "run.json", "--policy", "policy.yaml")
    assert (completed.status, "holds a tool call" in completed.err) == (2, True)
