"""The logs of coding agents, evaluation harnesses, tracing tools and provider APIs."""

import json
import random
import sys
from functools import reduce
from operator import getitem

import pytest

from gatekeeper.errors import Diagnostic
from gatekeeper.replay.files import JsonDocument
from gatekeeper.replay.transcripts import Call, UserMessage, parse_runs, read_runs
from tests.support.cli import run_cli
from tests.support.transcripts import (
    COMMAND,
    GEMINI_HEADER,
    INSPECT_SAMPLE,
    OPENINFERENCE_SPANS,
    OUTPUT,
    PROMPT,
    SAMPLES,
    build_codex_event,
    build_gemini_reply,
    build_otlp_scopes,
    write_event_files,
    write_transcript,
)

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import zipfile

parametrize_format = pytest.mark.parametrize("name", SAMPLES)


def parse_sample(sample):
    values = sample if isinstance(sample, tuple) else [sample]
    return list(parse_runs("log", [JsonDocument(line, value) for line, value in enumerate(values, 1)]))


def replay_decisions(*arguments):
    result = run_cli("replay", *arguments, "--policy", "coding", "--format", "jsonl", "--show", "all")
    assert (result.status, result.err) == (0, "")
    return [(row["tool"], row["verdict"], row["rules"]) for row in result.rows]


def list_paths(value, path=()):
    """Yield the path of `value` and of everything inside it."""
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from list_paths(item, (*path, key))


def mutate_sample(sample, path, change):
    """Return a copy of `sample` in which `change(container, key)` was applied at `path`."""
    copy = container = json.loads(json.dumps(sample))
    for key in path[:-1]:
        container = container[key]
    change(container, path[-1])
    return tuple(copy) if isinstance(sample, tuple) else copy


@parametrize_format
def test_sample_gives_its_prompt_call_and_result(name):
    (run,) = parse_sample(SAMPLES[name])
    assert [type(step) for step in run.steps] == [UserMessage, Call]
    prompt, call = run.steps
    assert (prompt.text, call.result) == (PROMPT, "" if name == "cursor" else OUTPUT)


def test_coding_policy_denies_the_command_in_every_format(tmp_path):
    for name, sample in SAMPLES.items():
        write_transcript(tmp_path / f"{name}.{'traj' if 'swe' in name else 'json'}", sample)
    assert replay_decisions(tmp_path) == [("Bash", "deny", ["no-force-push"])] * len(SAMPLES)


@parametrize_format
def test_renamed_or_moved_field_never_gives_zero_calls_silently(name):
    generator, sample = random.Random(19), SAMPLES[name]

    def rename_field(container, key):
        if isinstance(key, str):
            container[generator.choice(["data", "extra", "v2", f"{key}List", key.upper()])] = container.pop(key)

    def move_field(container, key):
        container[key] = {generator.choice(["items", "value", "body"]): container[key]}

    paths = [
        path
        for path in list_paths(json.loads(json.dumps(sample)))
        if path and COMMAND in json.dumps(reduce(getitem, path, sample))
    ]
    silent_changes = [
        (change.__name__, path)
        for path in paths
        for change in (rename_field, move_field) * 3
        if not any(
            isinstance(run, Diagnostic) or run.calls for run in parse_sample(mutate_sample(sample, path, change))
        )
    ]
    assert not set(silent_changes)


@parametrize_format
def test_value_of_wrong_type_never_raises(name):
    generator, sample = random.Random(19), SAMPLES[name]
    values = [None, True, -1, 1e308, "", "{", [], [None], [[]], [{}], {}, {"type": []}]
    for path in list(list_paths(json.loads(json.dumps(sample))))[1:]:
        for value in generator.sample(values, 2):
            assert parse_sample(
                mutate_sample(sample, path, lambda container, key, v=value: container.__setitem__(key, v))
            )


def test_unknown_format_gets_one_message_that_names_its_fields(tmp_path):
    (diagnostic,) = read_runs(write_transcript(tmp_path / "log.jsonl", ({"level": "info", "msg": "up"},) * 50))
    assert "no known format" in diagnostic.message
    assert "'level', 'msg'" in diagnostic.message


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_inspect_archive_gives_one_run_per_sample(tmp_path, compression):
    with zipfile.ZipFile(tmp_path / "log.eval", "w", compression) as archive:
        archive.writestr("header.json", "{}")
        for epoch in (1, 2):
            archive.writestr(f"samples/7_epoch_{epoch}.json", json.dumps({**INSPECT_SAMPLE, "epoch": epoch}))
    assert [run.label for run in read_runs(tmp_path / "log.eval")] == ["sample 7 epoch 1", "sample 7 epoch 2"]
    (tmp_path / "log.eval").write_bytes((tmp_path / "log.eval").read_bytes()[:-40])
    (diagnostic,) = read_runs(tmp_path / "log.eval")
    assert "ZIP archive cannot be read" in diagnostic.message


def test_codex_script_is_replayed_as_the_calls_that_it_made(tmp_path):
    def build_item(**item):
        return build_codex_event("event_msg", type="item_completed", item=item)

    events = (
        build_codex_event("session_meta", id="x", cwd="/project"),
        build_codex_event("response_item", type="custom_tool_call", name="exec", call_id="s", input="await work()"),
        build_item(type="FileChange", id="1", changes={"/etc/hosts": {"type": "update"}}, status="completed"),
        build_item(type="CommandExecution", id="2", command=["sh", "-c", "pytest"], exit_code=1, status="failed"),
        build_item(type="CommandExecution", id="3", command=["git", "commit"], exit_code=0),
        build_item(type="CommandExecution", id="4", command=["pytest"], exit_code=0),
        build_item(type="CommandExecution", id="5", command=["git", "commit"], exit_code=0),
        build_item(type="CommandExecution", id="6", command=["touch", "a"], cwd="/srv", exit_code=0),
        build_codex_event("response_item", type="custom_tool_call_output", call_id="s", output="done"),
    )
    assert [rules for _, _, rules in replay_decisions(write_transcript(tmp_path / "rollout.jsonl", events))] == [
        ["shell-stays-inside"], [], ["test-before-commit"], [], [], ["shell-stays-inside"],
    ]  # fmt: skip


@pytest.mark.parametrize("name_format", ["{}.json", "event-{:05}-0a1b-2c.json"])
@pytest.mark.parametrize("pattern", ["", "events", "events/*"])
def test_openhands_event_files_are_one_run_in_index_order(tmp_path, name_format, pattern):
    write_event_files(tmp_path, name_format)
    paths = sorted(tmp_path.glob(pattern)) if pattern else [tmp_path]
    assert replay_decisions(*paths) == [("Bash", "allow", [])] * 2 + [("Write", "deny", ["edits-stay-inside"])]


def test_numbered_transcripts_in_events_directory_stay_separate(tmp_path):
    for index in range(2):
        write_transcript(tmp_path / f"events/{index}.json", SAMPLES["bedrock"])
    assert len(replay_decisions(tmp_path)) == 2


def test_command_runs_in_directory_that_previous_command_entered(tmp_path):
    commands = [("ls", "/project"), ("cd /srv", "/srv"), ("touch a", "/srv")]
    actions = [{"action": command, "state": {"working_dir": directory}} for command, directory in commands]
    write_transcript(tmp_path / "swe-agent.traj", {"trajectory": actions, "history": []})
    events = []
    for index, (command, directory) in enumerate(commands):
        events.append({"id": index, "source": "agent", "action": "run", "args": {"command": command}})
        extras = {"metadata": {"working_dir": directory}}
        events.append({"id": 9, "source": "agent", "observation": "run", "cause": index, "extras": extras})
    write_transcript(tmp_path / "openhands.json", events)
    assert [rules for _, _, rules in replay_decisions(tmp_path)] == [[], [], ["shell-stays-inside"]] * 2


def test_swe_agent_editor_commands_are_file_operations(tmp_path):
    actions = [
        {"action": action, "observation": "", "state": json.dumps({"open_file": file, "working_dir": "/project"})}
        for action, file in [
            ('open "a b.py" 10', "n/a"),
            ("edit 1:1\ndef f(:\nend_of_edit", "/project/a b.py"),
            ("create /etc/job", "/project/a b.py"),
        ]
    ]
    path = write_transcript(tmp_path / "run.traj", {"trajectory": actions, "history": []})
    assert replay_decisions(path) == [
        ("Read", "allow", []),
        ("Edit", "allow", []),
        ("Write", "deny", ["edits-stay-inside"]),
    ]


@pytest.mark.parametrize(
    "reply", [{"content": "<returncode>1</returncode>"}, {"content": "", "extra": {"returncode": 2}}]
)
def test_mini_swe_agent_command_with_nonzero_status_failed(reply):
    sample = SAMPLES["mini-swe-agent"]
    (run,) = parse_sample({**sample, "messages": [*sample["messages"][:2], {"role": "user", **reply}]})
    assert run.calls[0].error is not None


def test_spans_keep_the_final_reply():
    reply = {"openinference.span.kind": "LLM", "llm.output_messages.0.message.role": "assistant"}
    reply["llm.output_messages.0.message.content"] = "It was rejected."
    (run,) = parse_sample({"resourceSpans": build_otlp_scopes(*OPENINFERENCE_SPANS, reply)})
    assert run.steps[-1].closing_texts == ("It was rejected.",)


def test_host_option_finds_gemini_sessions_and_their_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    events = (
        GEMINI_HEADER,
        build_gemini_reply("write_file", {"file_path": "/project/a.py", "content": ""}, call_id="1"),
        build_gemini_reply("write_file", {"file_path": "/other/a.py", "content": ""}, call_id="2"),
    )
    session = write_transcript(tmp_path / ".gemini/tmp/project/chats/session-1.jsonl", events)
    write_transcript(session.with_suffix(".json"), SAMPLES["gemini-cli"])
    (session.parents[1] / ".project_root").write_text("/project")
    assert replay_decisions("--host", "gemini") == [("Write", "allow", []), ("Write", "deny", ["edits-stay-inside"])]


def test_host_option_finds_compressed_codex_rollouts_and_uses_coding_policy(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    rollout = write_transcript(tmp_path / "sessions/2027/03/04/rollout-1.jsonl", SAMPLES["codex"])
    rollout.with_name("rollout-2.jsonl.zst").write_bytes(zstd.compress(rollout.read_bytes()))
    result = run_cli("replay", "--host", "codex")
    assert (result.status, "2 calls in 2 runs: 0 allow, 0 ask, 2 deny" in result.out) == (0, True)


def test_host_option_finds_claude_code_sessions_or_names_where_it_looked(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    result = run_cli("replay", "--host", "claude-code")
    assert (result.status, str(tmp_path / "projects") in result.err) == (2, True)
    message = {"role": "assistant", "content": [{"type": "tool_use", "name": "Bash", "input": {"command": COMMAND}}]}
    write_transcript(tmp_path / "projects/p/s.jsonl", ({"type": "assistant", "sessionId": "s", "message": message},))
    assert replay_decisions("--host", "claude-code") == [("Bash", "deny", ["no-force-push"])]


def test_tool_span_with_new_id_is_matched_to_the_models_call():
    call = {"type": "tool_call", "id": "Bash_0", "name": "Bash", "arguments": {"command": COMMAND}}
    scopes = build_otlp_scopes(
        {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps([{"parts": [call]}])},
        {
            "gen_ai.tool.name": "Bash",
            "gen_ai.tool.call.id": "adk-1",
            "gen_ai.tool.call.arguments": json.dumps(call["arguments"]),
        },
    )
    (run,) = parse_sample({"resourceSpans": scopes})
    assert len(run.calls) == 1


@pytest.mark.parametrize(("namespace", "expected"), [("clock", "clocksleep"), ("mcp__shop", "mcp__shop__sleep")])
def test_codex_call_in_namespace_gets_the_hooks_name(namespace, expected):
    event = build_codex_event("response_item", type="function_call", name="sleep", namespace=namespace, call_id="k")
    (run,) = parse_sample((event,))
    assert [call.tool for call in run.calls] == [expected]
