import subprocess
import sys

import pytest

from tests.support.cli import ROOT, run_cli


def test_version_option_prints_program_name():
    completed = run_cli("--version")
    assert (completed.status, completed.out.split()[0]) == (0, "gatekeeper")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a command"),
        (["replay", "absent.jsonl"], "absent.jsonl: cannot be read"),
        (["replay", "x", "--now", "noon"], "ISO 8601"),
        (["replay", "x", "--context", "role"], "KEY=VALUE"),
        (["plan", "absent.yaml", "--goal", "x"], "absent.yaml: cannot read"),
    ],
)
def test_invalid_input_exits_2_with_cause(arguments, cause):
    completed = run_cli(*arguments)
    assert completed.status == 2
    assert cause in completed.err


def test_closed_pipe_exits_141_without_output():
    command = [sys.executable, "-m", "gatekeeper", "replay", "scenarios"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_keyboard_interrupt_exits_130_without_output(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gatekeeper.cli.replay.replay", interrupt)
    assert run_cli("replay", "x") == (130, "", "")
