"""Every command that reads a trace reports an invalid event with its line number."""

import json

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli

POLICY = """
facts: {opened: }
tools: {read: , book: , enter: , open: {suggest: true, effects: [set: opened]}}
limits: {few: {tools: read, max: 9, shared: true}}
rules:
  door: {tools: enter, require: opened}
  inside: {tools: read, require: "path(args.file).under('/')"}
  ahead: {tools: book, require: time(args.day) > now}
"""
DAMAGE = {
    "a huge integer": ({"args": {"n": 10**400}}, "64-bit"),
    "half a character": ({"tool": "\ud800"}, "surrogate"),
    "a time in milliseconds": ({"time": 1.8e12}, "time"),
    "an answer of another shape": ({"outside": {'path["/a",null,null,true]': {}}}, "wrong type for its query"),
    "a total that is text": ({"outside": {'limit:few""': "1"}}, "wrong type for its query"),
    "a failure that allows": ({"revokes": None}, "expected the verdict `deny`"),
}


def write_trace(directory, tool, args):
    with Gate.from_text(POLICY, store="memory://", trace=directory / "trace.jsonl") as gate:
        gate.session().check(tool, args)
    return directory / "trace.jsonl"


@pytest.mark.parametrize("damage", DAMAGE)
def test_corrupt_event_is_reported_with_line_number(tmp_path, damage):
    trace, (fields, expected_message) = write_trace(tmp_path, "read", {"file": "/a"}), DAMAGE[damage]
    policy, decision = trace.read_text().splitlines()
    trace.write_text(f"{policy}\n{json.dumps(json.loads(decision) | fields)}\n")
    completed = run_cli("replay", trace, "--format", "jsonl")
    assert (completed.status, completed.rows) == (2, [])
    assert f"{trace}:2: a damaged" in completed.err
    assert expected_message in completed.err
    assert run_cli("report", trace, "-o", tmp_path / "report.html").status in (0, 2)


def test_timestamp_bound_is_valid(tmp_path):
    completed = run_cli("replay", write_trace(tmp_path, "book", {"day": "2001-01-01"}), "--format", "jsonl")
    assert (completed.status, completed.err) == (0, "")
    assert completed.rows[0]["remedy"]["bounds"]


@pytest.mark.parametrize(("change", "status"), [({"newer": 1}, 0), ({"tool": "read"}, 1), ({"args": {"a": 1}}, 1)])
def test_remedy_from_another_release_is_compared_by_tool_and_arguments(tmp_path, change, status):
    trace = write_trace(tmp_path, "enter", {})
    policy, decision = map(json.loads, trace.read_text().splitlines())
    (step,) = decision["remedy"]["steps"]
    del step["serves"]
    step.update(change)
    decision["remedy"]["newer"] = True
    trace.write_text(f"{json.dumps(policy)}\n{json.dumps(decision)}\n")
    assert run_cli("replay", trace).status == status
