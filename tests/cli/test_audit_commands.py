"""Edge cases in the inputs and outputs of commands that read traces."""

import os

import pytest

from gatekeeper import Gate
from tests.support.cli import SHOP, run_cli

parametrize_output_command = pytest.mark.parametrize(("command", "flag"), [("export", "--csv"), ("report", "-o")])


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.jsonl"
    with Gate.from_text("tools: {read: ''}", trace=path) as gate:
        for session in "abc":
            gate.session(session).check("read", {"password": "hunter2-secret"})
    return path


@parametrize_output_command
def test_output_does_not_overwrite_scenario_policy(tmp_path, command, flag):
    (policy := tmp_path / "policy.yaml").write_text("tools: {read: ''}")
    (scenario := tmp_path / "one.yaml").write_text("policy: policy.yaml\nsteps: [{call: read}]")
    assert run_cli(command, scenario, flag, policy).status == 2
    assert policy.read_text() == "tools: {read: ''}"


@parametrize_output_command
@pytest.mark.parametrize(("name", "cause"), [(".", "this is a directory"), ("absent/out", "cannot write the file")])
def test_invalid_output_path_is_reported_before_reading_input(tmp_path, command, flag, name, cause):
    completed = run_cli(command, tmp_path / "missing.jsonl", flag, tmp_path / name)
    assert completed.status == 2
    assert completed.err.startswith(f"{tmp_path / name}: {cause}")
    assert not list(tmp_path.iterdir())


@parametrize_output_command
@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_output_does_not_replace_pipe_or_symlink(trace, tmp_path, command, flag):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to("elsewhere")
    assert [run_cli(command, trace, flag, output).status for output in (pipe, link)] == [2, 2]
    assert pipe.is_fifo()
    assert link.is_symlink()


def test_summary_prints_notice_once_per_file(trace):
    counts = [run_cli("replay", trace, "--show", show).out.count("are masked") for show in ("all", "summary")]
    assert counts == [3, 1]


def test_binary_input_reports_invalid_utf8(tmp_path):
    (path := tmp_path / "log.jsonl").write_bytes(b"\x89PNG\xff\xfe")
    completed = run_cli("replay", path)
    assert (completed.status, "it is not UTF-8 text" in completed.err) == (2, True)


def test_cut_call_index_requires_run_option(trace):
    completed = run_cli("cut", trace, "--call", 0)
    assert (completed.status, "--run" in completed.err) == (2, True)


def test_diff_rejects_negative_example_count(trace):
    assert "whole number of 0 or more" in run_cli("diff", SHOP, SHOP, trace, "--examples=-1").err


def test_replay_formats_time_as_in_trace(tmp_path):
    policy = "{tools: {book: ''}, rules: {ahead: {tools: book, require: time(args.at) > now}}}"
    with Gate.from_text(policy, trace=tmp_path / "trace.jsonl", clock=lambda: 1798416000) as gate:
        gate.session().check("book", {"at": "2020-01-01"})
    output_text = run_cli("replay", tmp_path / "trace.jsonl", "--format", "jsonl").out
    assert "2026-12-28T00:00:00" in output_text
    assert "2026-12-28 00:00:00+00:00" not in output_text
