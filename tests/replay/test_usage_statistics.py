import json

from gatekeeper.replay.transcripts import read_runs


def test_server_tool_counts_in_usage_are_not_refused_as_unread_calls(tmp_path):
    call = {"type": "tool_use", "id": "c1", "name": "Bash", "input": {"command": "ls"}}
    usage = {"input_tokens": 3, "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0}}
    message = {"role": "assistant", "content": [call], "usage": usage}
    event = {"type": "assistant", "uuid": "u1", "parentUuid": None, "sessionId": "s", "message": message}
    (file := tmp_path / "session.jsonl").write_text(json.dumps(event) + "\n")
    (run,) = read_runs(str(file))
    assert [step.tool for step in run.steps] == ["Bash"]
