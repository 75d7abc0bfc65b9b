"""`serve` reloads its policy in every worker, and takes the rollout options."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import pytest

from gatekeeper import Gate
from gatekeeper.integrations import deployment, partial_writes
from tests.support.cli import run_cli
from tests.support.http_server import AGENT, ValidatingClient
from tests.support.requirements import require_module

require_module("starlette")
require_module("uvicorn")

MONITOR = "the-token-of-the-monitor"
BAN = "tools: {pay: }\nrules: {ban: {tools: pay}}"


def replace_file(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def wait_for_log(process, text, count=1):
    """Read the log of `process` until `count` lines have contained `text`, and return the last one."""
    while count:
        line = process.stderr.readline()
        assert line, f"the server exited before it logged {text!r}"
        count -= text in line
    return line


@contextmanager
def start_server(directory, policy, *options, workers=1):
    (directory / "policy.yaml").write_text(policy)
    command = [sys.executable, "-m", "gatekeeper", "serve", "--policy=policy.yaml", "--port=0", "--trace=trace.jsonl"]
    command += ["--store=sqlite:///gate.db?sync=off", f"--workers={workers}", *options]
    environment = os.environ | {"GATEKEEPER_AGENT_TOKEN": AGENT, "GATEKEEPER_MONITOR_TOKEN": MONITOR}
    with subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(300, process.terminate)
        watchdog.start()
        try:
            client = ValidatingClient(int(wait_for_log(process, "http://127.0.0.1").rpartition(":")[2]))
            client.ok("/health")
            yield process, client
        finally:
            watchdog.cancel()
            process.terminate()


def wait_for_workers(client, count):
    """Return the pids of `count` workers, which the rule `pid` reports, once each has answered."""
    pids = set()
    while len(pids) < count:
        pids.add(int(client.check("pid")["reasons"][0]["message"]))
    return pids


def read_events(directory, kind):
    events = map(json.loads, Path(directory, "trace.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == kind]


def build_numbered_policy(number):
    return f"""
name: v{number}
tools: {{pay: , ship: , pid: }}
rules:
  first-{number}: {{tools: pay}}
  second-{number}: {{tools: pay}}
  pid: {{tools: pid, message: "{{get_pid()}}"}}
"""


@pytest.fixture
def two_workers(tmp_path):
    (tmp_path / "helpers.py").write_text("import os\ndef get_pid(): return os.getpid()")
    with start_server(tmp_path, build_numbered_policy(0), "--functions=helpers", workers=2) as (process, client):
        yield process, client, wait_for_workers(client, 2)


def test_changed_include_is_reloaded_and_invalid_file_keeps_old_policy(tmp_path):
    (included := tmp_path / "base.yaml").write_text("tools: {pay: }")
    with start_server(tmp_path, "include: base.yaml") as (process, client):
        assert client.check("pay")["verdict"] == "allow"
        for text, log, status, stale in [
            (BAN, "reloaded the policy", "ok", "0"),
            ("rulez: {}", "base.yaml:1", "stale-policy", "1"),
            (BAN, "reloaded the policy", "ok", "0"),
        ]:
            replace_file(included, text)
            wait_for_log(process, log)
            assert client.check("pay")["verdict"] == "deny"
            assert client.ok("/health") == {"status": status}
            metrics = client.ok("/metrics", token=MONITOR).decode()
            assert re.findall(r"^gatekeeper_policy_stale\S* (\d)", metrics, re.MULTILINE) == [stale]


def test_policy_from_text_is_not_reported_as_stale(capfd):
    with Gate.from_text("tools: {a: ''}") as gate, deployment.watch_policy(gate):
        signal.raise_signal(signal.SIGHUP)
    assert (gate.reload_errors, capfd.readouterr().err) == ({}, "")


def test_sighup_reaches_every_worker_and_restarts_none(two_workers, tmp_path):
    process, client, pids = two_workers
    process.send_signal(signal.SIGHUP)
    wait_for_log(process, "reloaded the policy", 2)
    replace_file(tmp_path / "policy.yaml", "rulez: {}")
    wait_for_log(process, "was not reloaded", 2)
    process.send_signal(signal.SIGHUP)
    wait_for_log(process, "was not reloaded", 2)
    assert wait_for_workers(client, 2) == pids


def test_replacement_worker_uses_last_valid_policy_while_file_is_invalid(two_workers, tmp_path):
    process, client, pids = two_workers
    for text, log in [(build_numbered_policy(1), "reloaded the policy"), ("rulez: {}", "was not reloaded")]:
        replace_file(tmp_path / "policy.yaml", text)
        process.send_signal(signal.SIGHUP)
        wait_for_log(process, log, 2)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_for_log(process, "was not reloaded", 2)
    assert [reason["rule"] for reason in client.check("pay")["reasons"]] == ["first-1", "second-1"]
    assert client.ok("/health") == {"status": "stale-policy"}


@pytest.mark.parametrize(
    ("old_text", "keeps_file_open"),
    [
        ("tools: {pay: }\nrules: {old-ban: {tools: pay}}", False),
        pytest.param("{}", True, marks=pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")),
    ],
)
def test_policy_written_in_two_parts_is_loaded_only_whole(tmp_path, monkeypatch, old_text, keeps_file_open):
    (policy := tmp_path / "policy.yaml").write_text(old_text)
    messages = SimpleQueue()
    monkeypatch.setattr(deployment, "write_log", messages.put)
    monkeypatch.setattr(partial_writes, "TRUNCATION_DELAY_SECONDS", 3600 * (not keeps_file_open))
    with Gate(policy) as gate, policy.open("wb", buffering=0) as file:
        file.write(b"tools: {pay: }\n")
        if not keeps_file_open:
            file.close()
        with deployment.watch_policy(gate):
            assert "may be partly written" in messages.get(timeout=30)
            assert gate.session().check("pay").verdict == "deny"
            with policy.open("a") as appended_file:
                appended_file.write("rules: {old-ban: {tools: pay}, new-ban: {tools: pay}}")
            file.close()
            assert "reloaded the policy" in messages.get(timeout=30)
        assert set(gate.session().check("pay").rules) == {"old-ban", "new-ban"}


def test_200_reloads_under_load_drop_no_request_and_mix_no_policies(two_workers, tmp_path):
    process, client, pids = two_workers
    stop = threading.Event()

    def send_requests(session):
        count = 0
        while not stop.is_set():
            assert client.check("pay", session=session)["verdict"] == "deny"
            client.record(client.check("ship", session=session), session=session, result="ok")
            count += 2
        return count

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(send_requests, session) for session in "aabb"]
        try:
            for number in range(1, 201):
                replace_file(tmp_path / "policy.yaml", text := build_numbered_policy(number))
                for pid in pids:
                    os.kill(pid, signal.SIGHUP)
                wait_for_log(process, Gate.from_text(text, functions={"get_pid": int}).policy.digest, 2)
        finally:
            stop.set()
    decisions = [event for event in read_events(tmp_path, "decision") if event["tool"] != "pid"]
    assert len(decisions) == sum(future.result() for future in futures)
    numbers = {event["policy"]: event["name"][1:] for event in read_events(tmp_path, "policy")}
    for event in decisions:
        number = numbers[event["policy"]]
        assert event["rules"] == ([f"first-{number}", f"second-{number}"] if event["tool"] == "pay" else [])
    assert len({event["policy"] for event in decisions}) > 20
    assert run_cli("verify", tmp_path / "trace.jsonl").status == 0


def test_shadow_mode_allows_and_candidate_is_reloaded(tmp_path):
    (candidate := tmp_path / "next.yaml").write_text(BAN)
    with start_server(tmp_path, BAN, "--mode=shadow", "--candidate=next.yaml") as (process, client):
        assert client.check("pay")["verdict"] == "allow"
        replace_file(candidate, "tools: {pay: }")
        wait_for_log(process, "reloaded the candidate")
        client.check("pay")
    verdicts = [
        (e["shadow"]["verdict"], e.get("candidate", {}).get("verdict")) for e in read_events(tmp_path, "decision")
    ]
    assert verdicts == [("deny", None), ("deny", "allow")]


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        ("raise KeyError('setting')", "KeyError: 'setting'"),
        ("def said(value): ...", "'said' is a built-in name"),
        ("async def score(): ...", "'score' is not a synchronous function"),
    ],
)
def test_invalid_functions_module_is_reported_at_startup(tmp_path, source, expected_error):
    (tmp_path / "rollout_functions.py").write_text(source)
    result = run_cli("serve", "--policy=coding", "--functions", tmp_path / "rollout_functions.py")
    assert (result.status, expected_error in result.err) == (2, True), result.err
