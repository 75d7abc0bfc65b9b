"""A short, seeded run of each fuzzer. benchmarks/fuzz has the long ones."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RUNS = {"policy": 400, "expressions": 800, "scenarios": 200, "transcripts": 300, "matchers": 500}


def run_python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("target", RUNS)
def test_short_fuzz_run_finds_no_crash(target, tmp_path):
    result = run_python("-m", "benchmarks.fuzz", target, tmp_path, "--runs", RUNS[target])
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{target}: {RUNS[target]} executions" in result.stdout


WATCHDOG_SCRIPT = """
import contextlib, pathlib, socket, sys
from benchmarks.fuzz.watch import Watchdog
directory = pathlib.Path(sys.argv[1])
with Watchdog(directory).guard_execution(), contextlib.suppress(Exception):
    {action}
"""


@pytest.mark.parametrize(
    "action", ["exec('1')", "import wave", "(directory / 'file').write_text('')", "socket.socket()"]
)
def test_watchdog_detects_side_effect_when_error_is_suppressed(action, tmp_path):
    assert "AssertionError: a way out" in run_python("-c", WATCHDOG_SCRIPT.format(action=action), tmp_path).stderr
    assert not list(tmp_path.iterdir())
