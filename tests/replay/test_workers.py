"""Parallel replay in worker processes."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from functools import partial

import pytest

from gatekeeper.errors import GatekeeperError
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay
from tests.support.cli import SHOP

SETTINGS = {"policy": str(SHOP), "start_time": 1e9}


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    runs_directory = tmp_path_factory.mktemp("runs")
    for name, runs in enumerate([60, 3, 0, 60, 1, 60]):
        calls = [{"name": "get_order", "arguments": {"order_id": f"{name}-{n}" * 50}} for n in range(8)]
        run = [{"role": "system", "content": "x" * 12_000}, {"role": "assistant", "tool_calls": calls}]
        (runs_directory / f"{name}.jsonl").write_text((json.dumps(run) + "\n") * runs + "{\n" * (name == 1))
    return runs_directory


@pytest.mark.parametrize("max_waiting_bytes", [1, 2**26])
def test_parallel_replay_preserves_results_and_order(runs_directory, monkeypatch, max_waiting_bytes):
    monkeypatch.setattr("gatekeeper.replay.workers.MAX_BUFFERED_BYTES", max_waiting_bytes)
    parallel_results = replay([runs_directory], Settings(**SETTINGS, jobs=3))
    first = next(parallel_results)
    assert len(multiprocessing.active_children()) == 3
    assert [first, *parallel_results] == list(replay([runs_directory], Settings(**SETTINGS)))
    assert not multiprocessing.active_children()


def test_multithreaded_caller_gets_same_results(runs_directory):
    settings, thread_results = Settings(**SETTINGS, jobs=2), []
    settings.load_policy(str(SHOP))
    thread = threading.Thread(target=lambda: thread_results.extend(replay([runs_directory], settings)))
    thread.start()
    thread.join()
    assert thread_results == list(replay([runs_directory], Settings(**SETTINGS)))


def test_small_input_starts_no_process(runs_directory):
    for _ in replay([runs_directory / "1.jsonl", runs_directory / "4.jsonl"], Settings(**SETTINGS, jobs=2)):
        assert not multiprocessing.active_children()


def test_killed_worker_raises_with_file_name(runs_directory):
    results = replay([runs_directory] * 3, Settings(**SETTINGS, jobs=2))
    next(results)
    multiprocessing.active_children()[0].kill()
    with pytest.raises(GatekeeperError, match=r"\d.jsonl: the process that was replaying it ended with signal 9"):
        list(results)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("send", "number", "status"), [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -signal.SIGKILL)]
)
def test_workers_exit_with_command(runs_directory, send, number, status):
    command = [sys.executable, "-m", "gatekeeper", "replay", *[runs_directory] * 20, "--policy", SHOP, "--jobs", "2"]
    # Tests that a shell runs in the background ignore SIGINT, and so would the command.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, start_new_session=True, preexec_fn=restore_sigint) as process:
        process.stdout.readline()
        send(process.pid, number)
        _, errors = process.communicate(timeout=20)  # a running worker would keep the pipes open
    assert process.returncode == status
    assert b"Traceback" not in errors


def test_single_large_file_is_split_across_workers(runs_directory, tmp_path):
    deep = '[{"role":"assistant","tool_calls":[{"name":"f","arguments":{"a":%s}}]}]\n' % ("[" * 900 + "]" * 900)
    large, empty = tmp_path / "large.jsonl", tmp_path / "empty"
    large.write_text("".join(path.read_text() + deep for path in sorted(runs_directory.iterdir())))
    empty.mkdir()
    parallel_results = replay([large, empty], Settings(**SETTINGS, jobs=3))
    first = next(parallel_results)
    assert len(multiprocessing.active_children()) == 3
    assert [first, *parallel_results] == list(replay([large, empty], Settings(**SETTINGS)))
