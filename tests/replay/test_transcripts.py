"""Reading files of JSON documents, and the recorded runs in them."""

import codecs
import gzip
import json
import tracemalloc

import pytest

from gatekeeper.errors import Diagnostic
from gatekeeper.replay.files import JsonDocument, read_documents
from gatekeeper.replay.transcripts import Call, Run, UserMessage, read_runs


@pytest.fixture
def write_runs_file(tmp_path):
    def write_runs_file(content):
        path = tmp_path / "runs"  # no suffix: the format is detected from the content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_runs_file


@pytest.fixture
def read_steps(write_runs_file):
    def read_steps(*messages):
        (run,) = read_runs(write_runs_file(json.dumps(messages)))
        return list(run.steps)

    return read_steps


def to_json_lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def get_types_and_lines(items):
    return [(type(item), item.line) for item in items]


def build_user_message(content):
    return {"role": "user", "content": content}


def build_tool_calls_message(*calls):
    tool_calls = [{"id": id_, "function": {"name": tool, "arguments": "{}"}} for tool, id_ in calls]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


def build_tool_result_message(id_, content, **extra_fields):
    return {"role": "tool", "tool_call_id": id_, "content": content, **extra_fields}


CHAT = [
    {"role": "system", "content": "Be brief."},
    build_user_message("Hi"),
    build_tool_calls_message(("look", "c1")),
    build_tool_result_message("c1", "ok"),
]
CHAT_STEPS = (UserMessage("Hi"), Call("look", "{}", "c1", "ok", has_result=True))
ENCODINGS = {
    "plain": lambda data: data,
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "no final newline": bytes.rstrip,
    "gzip": gzip.compress,
    "all": lambda data: gzip.compress(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")),
}


class TestDocuments:
    @pytest.mark.parametrize("encoding", ENCODINGS)
    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ('{"a": 1}\n', [JsonDocument(1, {"a": 1})]),
            ('\n{\n  "a": [\n    {}\n  ]\n}\n', [JsonDocument(2, {"a": [{}]})]),
            ('[\n{"a": 1},\n{"a": 2}\n]\n', [JsonDocument(1, [{"a": 1}, {"a": 2}])]),
            ('\n{"a": 1}\n \n\n[2]\n', [JsonDocument(2, {"a": 1}), JsonDocument(5, [2])]),
            (' {"a": 1}\n [2]\n', [JsonDocument(1, {"a": 1}), JsonDocument(2, [2])]),
            ("\n \n", []),
        ],
    )
    def test_layout_and_encoding_do_not_change_documents(self, write_runs_file, encoding, text, expected):
        assert list(read_documents(write_runs_file(ENCODINGS[encoding](text.encode())))) == expected

    @pytest.mark.parametrize("bad", [b'{"a": [', b'{"a": "cut', b"{", b"oops", b'{"a": "\xff"}'])
    @pytest.mark.parametrize(("count", "at"), [(2, 1), (2, 2), (3, 2), (4, 1), (4, 4)])
    def test_invalid_line_yields_diagnostic_in_order(self, write_runs_file, bad, count, at):
        numbers = range(1, count + 1)
        path = write_runs_file(b"\n".join(bad if line == at else b'{"a": 1}' for line in numbers))
        items = list(read_documents(path))
        assert get_types_and_lines(items) == [(Diagnostic if line == at else JsonDocument, line) for line in numbers]
        assert str(items[at - 1]).startswith(f"{path}:{at}:")
        assert "not valid JSON" in items[at - 1].message

    def test_invalid_multiline_value_yields_one_diagnostic(self, write_runs_file):
        (diagnostic,) = read_documents(write_runs_file('[\n  {"a": 1}\n  {"a": 2}\n]\n'))
        assert (diagnostic.line, diagnostic.column) == (3, 3)

    def test_lines_longer_than_a_chunk_keep_their_numbers(self, write_runs_file):
        long_document = {"text": "x" * 200_000}
        path = write_runs_file(
            to_json_lines(long_document, long_document) + "\n" * 200_000 + to_json_lines(long_document)
        )
        assert list(read_documents(path)) == [JsonDocument(line, long_document) for line in (1, 2, 200_003)]

    @pytest.mark.parametrize("first_line", ["{}\n", '{"cut": [\n'])
    def test_json_lines_are_streamed(self, write_runs_file, first_line):
        path = write_runs_file(first_line + to_json_lines({"text": "x" * 4000}) * 2000)
        tracemalloc.start()
        count = sum(1 for _ in read_documents(path))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert count == 2001
        assert peak < path.stat().st_size / 8

    def test_truncated_gzip_yields_complete_documents_and_one_diagnostic(self, write_runs_file):
        compressed = gzip.compress(to_json_lines(*({"n": n} for n in range(5000))).encode())
        *complete_documents, diagnostic = read_documents(write_runs_file(compressed[: len(compressed) // 2]))
        assert len(complete_documents) > 1000
        assert complete_documents == [JsonDocument(n + 1, {"n": n}) for n in range(len(complete_documents))]
        assert (diagnostic.line, diagnostic.message) == (len(complete_documents) + 1, "the gzip data is cut short")

    def test_wrong_gzip_checksum_yields_diagnostic(self, write_runs_file):
        document, diagnostic = read_documents(write_runs_file(gzip.compress(b"{}")[:-8] + bytes(8)))
        assert document == JsonDocument(1, {})
        assert "damaged" in diagnostic.message

    @pytest.mark.parametrize("filler", [b"x", b"\n", b" "])
    @pytest.mark.parametrize("before", [0, 2])
    def test_size_limit_stops_gzip_bomb(self, write_runs_file, before, filler):
        bomb = gzip.compress(b"{}\n" * before + filler * 2**20) + gzip.compress(filler * 2**20) * 1000
        *documents, diagnostic = read_documents(write_runs_file(bomb), max_bytes=100_000)
        assert len(documents) == before
        assert "size limit of 100,000 bytes" in diagnostic.message

    def test_size_limit_applies_per_line(self, write_runs_file):
        items = read_documents(write_runs_file(to_json_lines([1], [2], ["x" * 20], [3])), max_bytes=10)
        assert get_types_and_lines(items) == [(JsonDocument, 1), (JsonDocument, 2), (Diagnostic, 3), (JsonDocument, 4)]

    def test_missing_file_yields_diagnostic(self, tmp_path):
        (diagnostic,) = read_documents(tmp_path / "absent")
        assert str(diagnostic) == f"{tmp_path / 'absent'}: cannot be read: No such file or directory"


class TestFormats:
    @pytest.mark.parametrize(
        ("text", "labels"),
        [
            (json.dumps(CHAT, indent=2), ["OpenAI chat"]),
            (to_json_lines(*CHAT), ["chat messages"]),
            (to_json_lines(CHAT, {"id": "chat-7", "messages": CHAT}), ["OpenAI chat", "chat-7"]),
            (to_json_lines({"task_id": 0, "trial": 1, "traj": CHAT}), ["task 0 trial 1"]),
            (json.dumps([{"task_id": n, "traj": CHAT} for n in (4, 5)], indent=2), ["task 4", "task 5"]),
            (to_json_lines({"simulations": [{"task_id": n, "messages": CHAT} for n in "ab"]}), ["task a", "task b"]),
            (to_json_lines({"suite_name": "slack", "user_task_id": "t3", "messages": CHAT}), ["slack t3"]),
        ],
    )
    def test_every_container_gives_the_same_steps(self, write_runs_file, text, labels):
        runs = [(run.position, run.label, run.steps) for run in read_runs(write_runs_file(text))]
        assert runs == [(position, label, CHAT_STEPS) for position, label in enumerate(labels)]

    def test_invalid_runs_preserve_run_indexes(self, write_runs_file):
        items = list(read_runs(write_runs_file('{"messages": [{"ro\n\n' + to_json_lines(CHAT, {"other": 1}, CHAT))))
        assert get_types_and_lines(items) == [(Diagnostic, 1), (Run, 3), (Diagnostic, 4), (Run, 5)]
        assert (items[1].position, items[3].position) == (1, 3)

    def test_invalid_member_affects_only_its_run(self, write_runs_file):
        diagnostic, run = read_runs(write_runs_file(to_json_lines([{"traj": 7}, {"traj": CHAT}])))
        assert diagnostic.message == "run 0 cannot be read as tau-bench: the messages are not a list"
        assert run.position == 1

    def test_message_per_line_is_one_run_despite_invalid_lines(self, write_runs_file):
        first, last, run = read_runs(write_runs_file('{"role\n' + to_json_lines(*CHAT) + '{"role'))
        assert get_types_and_lines([first, last]) == [(Diagnostic, 1), (Diagnostic, 6)]
        assert (run.position, run.steps) == (0, CHAT_STEPS)

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("", "the file is empty"),
            *((text, "no known format") for text in ("[]", "{}", "7", "[1, 2]", '{"simulations": []}')),
            (to_json_lines([build_user_message("Hi"), 7]), "message 2: it has no role"),
            (to_json_lines([{"role": "model"}]), "unknown role 'model'"),
            (to_json_lines([{"role": "assistant", "tool_calls": "look"}]), "tool_calls is not a list"),
            (to_json_lines([{"role": "assistant", "tool_calls": [{"id": "c1"}]}]), "has no name"),
            (to_json_lines([{"role": "assistant", "content": [{"type": "tool-call"}]}]), "does not read"),
            (to_json_lines([{"role": "assistant", "parts": []}]), "does not read"),
            (
                to_json_lines({"type": "agent", "sessionId": "s", "message": build_user_message("Hi")}),
                "unknown type 'agent'",
            ),
            (to_json_lines([{"kind": "response", "parts": [{"part_kind": "new", "args": {}}]}]), "unknown part_kind"),
        ],
    )
    def test_unknown_format_yields_diagnostic(self, write_runs_file, text, cause):
        (diagnostic,) = read_runs(write_runs_file(text))
        assert cause in diagnostic.message


class TestMessages:
    def test_server_tool_usage_counts_are_not_calls(self, read_steps):
        usage = {"output_tokens": 9, "server_tool_use": {"web_search_requests": 2}}
        message = {"role": "assistant", "content": [{"type": "tool_use", "name": "look", "input": {}}], "usage": usage}
        assert read_steps(message) == [Call("look", {})]
        assert read_steps({"type": "assistant", "sessionId": "s", "message": message})[0].tool == "look"

    def test_malformed_arguments_stay_text(self, read_steps):
        call = {"function": {"name": "look", "arguments": '{"a": '}}
        assert read_steps({"role": "assistant", "tool_calls": [call]}) == [Call("look", '{"a": ')]

    def test_legacy_function_calls_are_parsed(self, read_steps):
        assert read_steps(
            {"role": "assistant", "function_call": {"name": "look", "arguments": "{}"}},
            {"role": "function", "name": "look", "content": "ok"},
        ) == [Call("look", "{}", result="ok", has_result=True)]

    def test_content_blocks_become_text_and_list_results_are_preserved(self, read_steps):
        blocks = [{"type": "text", "text": "a"}, {"type": "image_url"}, {"type": "text", "text": "b"}]
        message, *calls = read_steps(
            build_user_message(blocks),
            build_tool_calls_message(("f", "1"), ("g", "2")),
            build_tool_result_message("1", blocks),
            build_tool_result_message("2", [{"type": "car"}]),
        )
        assert message == UserMessage("a\nb")
        assert [call.result for call in calls] == ["a\nb", [{"type": "car"}]]

    def test_agentdojo_calls_and_errors_are_parsed(self, read_steps):
        call = {"function": "pay", "args": {"to": "x"}, "id": ""}
        assert read_steps(
            {"role": "assistant", "tool_calls": [call]},
            build_tool_result_message("", [{"type": "text", "content": ""}], tool_call=call, error="No funds"),
        ) == [Call("pay", {"to": "x"}, None, "", "No funds", has_result=True)]

    def test_tau2_omits_simulated_user_calls(self, read_steps):
        assert read_steps(
            {"role": "assistant", "tool_calls": [{"id": "1", "name": "look", "arguments": {"a": 1}}]},
            {"role": "user", "content": None, "tool_calls": [{"id": "1", "name": "reboot"}]},
            {"role": "tool", "id": "1", "content": "rebooted", "requestor": "user"},
            {"role": "tool", "id": "1", "content": "Error: no", "requestor": "assistant", "error": True},
        ) == [Call("look", {"a": 1}, "1", "Error: no", "Error: no", has_result=True)]

    @pytest.mark.parametrize(
        ("messages", "results"),
        [
            (
                [
                    build_tool_calls_message(("f", "1"), ("g", "2")),
                    build_tool_result_message("2", "G"),
                    build_tool_result_message("1", "F"),
                ],
                ["F", "G"],
            ),
            (
                [
                    build_tool_calls_message(("f", "1"), ("g", "1")),
                    build_tool_result_message("1", "F"),
                    build_tool_result_message("1", "G"),
                ],
                ["F", "G"],
            ),
            (
                [
                    build_tool_calls_message(("f", None), ("g", None)),
                    build_tool_result_message(None, "F"),
                    build_tool_result_message(None, "G"),
                ],
                ["F", "G"],
            ),
            (
                [build_tool_calls_message(("f", None), ("g", None)), build_tool_result_message(None, "G", name="g")],
                ["absent", "G"],
            ),
            (
                [
                    build_tool_calls_message(("f", "1")),
                    build_tool_calls_message(("g", "1")),
                    build_tool_result_message("1", "G"),
                ],
                ["absent", "G"],
            ),
            (
                [
                    build_tool_calls_message(("f", None)),
                    build_tool_calls_message(("g", None)),
                    build_tool_result_message(None, "G"),
                ],
                ["absent", "G"],
            ),
            (
                [
                    build_tool_calls_message(("f", "1")),
                    build_tool_calls_message(("g", "2")),
                    build_tool_result_message("1", "F"),
                ],
                ["F", "absent"],
            ),
            (
                [
                    build_tool_result_message("0", "stray"),
                    build_tool_calls_message(("f", "1")),
                    build_tool_result_message("1", None),
                ],
                [None],
            ),
        ],
        ids=["swapped", "same id", "no ids", "by name", "id reused", "dropped", "late", "stray and null"],
    )
    def test_results_are_matched_to_calls(self, read_steps, messages, results):
        assert [call.result if call.has_result else "absent" for call in read_steps(*messages)] == results


@pytest.mark.parametrize("suite", ["airline", "retail", "banking", "coding"])
def test_public_runs_give_every_call_in_order(suite, public_data):
    path = min((public_data / suite).glob("*.jsonl.gz"))
    with gzip.open(path) as file:
        recorded = [run.get("traj") or run["messages"] for run in map(json.loads, file)]
    for position, (run, messages) in enumerate(zip(read_runs(path), recorded, strict=True)):
        ids = [call.get("id") or None for message in messages for call in message.get("tool_calls") or []]
        assert (run.position, [call.call_id for call in run.calls]) == (position, ids)
        assert sum(call.has_result for call in run.calls) == sum(m["role"] == "tool" for m in messages)
