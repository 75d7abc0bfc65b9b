import json

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli

OLD = """
tools: {a: {}, b: {}, c: {}, d: {}}
rules:
  dropped: {tools: a, require: args.n < 5}
  softened: {tools: b, require: args.n < 5}
  old-name: {tools: d}
"""
NEW = """
tools: {a: {}, b: {}, c: {}, d: {}}
rules:
  softened: {tools: b, require: args.n < 5, otherwise: ask}
  added: {tools: c}
  new-name: {tools: d}
"""
CALLS = [("d", 1), ("c", 1), ("b", 9), ("a", 1), *[("a", 9)] * 5]


@pytest.fixture
def policies(tmp_path):
    (tmp_path / "old.yaml").write_text(OLD)
    (tmp_path / "new.yaml").write_text(NEW)
    return tmp_path / "old.yaml", tmp_path / "new.yaml"


def write_scenario(file, calls=CALLS, **extra_fields):
    steps = [{"call": tool, "args": {"n": n}, "expect": {"rule": "dropped"}} for tool, n in calls]
    file.write_text(json.dumps({"steps": steps, **extra_fields}))
    return file


def write_transcript(file):
    calls = [{"id": "c", "function": {"name": tool, "arguments": json.dumps({"n": n})}} for tool, n in CALLS]
    file.write_text(json.dumps({"messages": [{"role": "assistant", "tool_calls": [call]} for call in calls]}))
    return file


def write_trace(file, mode="enforce"):
    with Gate.from_text(OLD, trace=file, mode=mode) as gate:
        for tool, n in CALLS:
            gate.session("s").check(tool, {"n": n})
    return file


@pytest.mark.parametrize(
    "write", [write_scenario, write_transcript, write_trace, lambda file: write_trace(file, "shadow")]
)
def test_diff_is_identical_for_every_input_format(tmp_path, policies, write):
    completed = run_cli("diff", *policies, write(tmp_path / "in.json"), "--format", "jsonl")
    assert (completed.status, completed.err) == (1, "")
    assert [(row["call"], row["change"], row["rules"]) for row in completed.rows] == [
        (0, "reasons", ["new-name", "old-name"]),
        (1, "stricter", ["added"]),
        (2, "looser", ["softened"]),
        *[(call, "allowed", ["dropped"]) for call in range(4, 9)],
    ]


def test_diff_lists_newly_allowed_group_first(tmp_path, policies):
    file = write_scenario(tmp_path / "s.yaml")
    text = run_cli("diff", *policies, file).out
    assert text.startswith("Newly allowed: 5 calls\n  dropped: 5 deny -> allow\n    a(n=9)\n")
    assert (text.count("a(n=9)"), "and 2 more" in text, "8 of 9 decisions changed" in text) == (3, True, True)
    groups = json.loads(run_cli("diff", *policies, file, "--format", "json").out)["groups"]
    assert [group["rule"] for group in groups] == ["dropped", "softened", "added", "new-name", "old-name"]


@pytest.mark.parametrize(("call", "statuses"), [(("a", 1), [0, 0, 0]), (("c", 1), [1, 0, 0]), (("b", 9), [1, 1, 0])])
def test_fail_on_option_sets_exit_status(tmp_path, policies, call, statuses):
    file = write_scenario(tmp_path / "s.yaml", [call])
    assert [run_cli("diff", *policies, file, "--fail-on", on).status for on in ("any", "looser", "never")] == statuses


@pytest.mark.parametrize("order", [1, -1])
def test_file_invalid_for_one_policy_keeps_other_results_aligned(tmp_path, policies, order):
    policies[0].write_text(OLD + "facts: {open: it is open}")
    files = write_scenario(tmp_path / "1.yaml", given=["open"]), write_scenario(tmp_path / "2.yaml")
    completed = run_cli("diff", *policies[::order], *files, "--format", "jsonl")
    assert (completed.status, "1.yaml:1:" in completed.err) == (2, True)
    assert [row["file"] for row in completed.rows] == [str(files[1])] * 8


def test_missing_policy_exits_2(tmp_path, policies):
    completed = run_cli("diff", policies[0], tmp_path / "none.yaml", write_transcript(tmp_path / "t.json"))
    assert (completed.status, completed.out, "none.yaml" in completed.err) == (2, "", True)
