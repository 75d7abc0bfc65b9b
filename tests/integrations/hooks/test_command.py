"""The hook as a process: its failures, its worker and its installation."""

import json
import os
import signal
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from gatekeeper.integrations.hooks import worker
from tests.support.cli import run_cli
from tests.support.hook_runner import get_denial_reason
from tests.support.shop import CARD, Shop

PRE_TOOL_EVENTS = {"claude-code": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool"}


@pytest.fixture
def run_hook_cli(hook_environment, monkeypatch):
    """Runs a `gatekeeper hook` subcommand in this process, with the variables and project of `hook_environment`."""

    def run_hook_cli(*arguments):
        with patch.dict(os.environ, hook_environment.variables, clear=True):
            return run_cli("hook", *arguments)

    monkeypatch.chdir(hook_environment.project)
    return run_hook_cli


def build_ls_event(hook_environment, host="claude-code"):
    return hook_environment.build_event(PRE_TOOL_EVENTS[host], "Bash", {"command": "ls"})


@pytest.mark.parametrize(
    ("host", "options", "cause"),
    [
        ("claude-code", [], "--policy"),
        ("codex", ["--policy", "missing.yaml"], "missing.yaml"),
        ("gemini", ["--policy", "coding", "--timeout", "soon"], "--timeout"),
        ("codex", ["--policy", "coding", "--store", "memory://"], "outlasts"),
    ],
)
def test_hook_startup_failure_denies(hook_environment, host, options, cause):
    assert cause in get_denial_reason(
        hook_environment.send_event(build_ls_event(hook_environment, host), *options, host=host)
    )


def test_malformed_event_blocks(hook_environment):
    for text in ("{", "[]", "", '{"hook_event_name": "New"}'):
        completed = hook_environment.run_gatekeeper("hook", "codex", "--policy", "coding", stdin=text)
        assert (completed.returncode, completed.stdout) == (2, "")
        assert "denies" in completed.stderr
    assert "session_id" in get_denial_reason(
        hook_environment.send_event({"hook_event_name": "PreToolUse"}, "--policy", "coding", host="codex")
    )


def test_import_error_denies_withholds_results_and_allows_stop(hook_environment, tmp_path):
    (tmp_path / "orjson.py").write_text("raise ImportError('broken on purpose')")
    hook_environment.variables["PYTHONPATH"] = str(tmp_path)
    assert "broken on purpose" in get_denial_reason(
        hook_environment.send_event(build_ls_event(hook_environment), "--policy", "coding")
    )
    after = hook_environment.build_event("PostToolUse", "Bash", {}, tool_response={"stdout": CARD})
    assert (
        CARD
        not in hook_environment.send_event(after, "--policy", "coding")["hookSpecificOutput"]["updatedToolOutput"][
            "stdout"
        ]
    )
    assert list(hook_environment.send_event(hook_environment.build_event("Stop"), "--policy", "coding")) == [
        "systemMessage"
    ]


@pytest.mark.parametrize("code", ["import os; os._exit(1)", "import ctypes; ctypes.PyDLL(None).sleep(50)"])
def test_installed_command_blocks_after_crash_or_hang_in_native_code(hook_environment, tmp_path, code):
    hook_environment.run_gatekeeper("hook", "install", "codex", "--policy", "coding", "--timeout", "1")
    (group,) = json.loads((hook_environment.project / ".codex/hooks.json").read_text())["hooks"]["PreToolUse"]
    (tmp_path / "orjson.py").write_text(code)
    hook_environment.variables["PYTHONPATH"] = str(tmp_path)
    completed = hook_environment.run_command(group["hooks"][0]["command"], json.dumps(build_ls_event(hook_environment)))
    assert completed.returncode == 2
    assert completed.stderr


def test_output_of_application_functions_does_not_corrupt_reply(hook_environment):
    (hook_environment.project / "functions.py").write_text("print('loaded')\nFUNCTIONS = {}\n")
    event = json.dumps(hook_environment.build_event("BeforeTool", "Bash", {"command": "touch /outside"}))
    options = ["--policy=coding", "--functions=functions.py", "--no-worker"]
    completed = hook_environment.run_gatekeeper("hook", "gemini", *options, stdin=event)
    assert "inside the workspace" in get_denial_reason(json.loads(completed.stdout))
    assert completed.stderr == "loaded\n"


def test_locked_store_denies_within_timeout(hook_environment, tmp_path):
    shop = Shop(tmp_path)
    shop.gate().close()
    with closing(sqlite3.connect(tmp_path / "gate.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        reply = hook_environment.send_event(
            build_ls_event(hook_environment), "--policy=coding", "--store", shop.store, "--timeout=1", "--no-worker"
        )
    assert "no answer within 1 s" in get_denial_reason(reply)
    assert not hook_environment.workers.exists()


def test_worker_serves_concurrent_calls_and_reloads_policy(hook_environment, tmp_path):
    main, included = tmp_path / "main.yaml", tmp_path / "included.yaml"
    main.write_text("include: [included.yaml]")
    included.write_text("{tools: {slot: {}}, limits: {few: {tools: slot, max: 3}}}")

    def take(number):
        reply = hook_environment.send_event(
            hook_environment.build_event("PreToolUse", "slot", {}, str(number)), "--policy", main
        )
        if not reply:
            hook_environment.send_event(
                hook_environment.build_event("PostToolUse", "slot", {}, str(number), tool_response="ok"),
                "--policy",
                main,
            )
        return reply

    assert take(0) == {}
    (record,) = hook_environment.workers.glob("*.pid")
    pid = record.read_text()
    assert hook_environment.workers.stat().st_mode & 0o777 == 0o700
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(take, range(1, 6))).count({}) == 2
    valid_policy = included.read_text()
    included.write_text("tools: [")
    assert "included.yaml" in get_denial_reason(take(6))
    included.write_text(valid_policy.replace("3", "4"))
    assert take(7) == {}
    assert record.read_text() == pid
    os.kill(int(pid), signal.SIGKILL)
    assert "was not run" in get_denial_reason(take(8))


def test_hook_with_worker_does_not_import_engine(hook_environment):
    hook_environment.send_event(build_ls_event(hook_environment), "--policy", "coding")
    command = [sys.executable, "-X", "importtime", "-m", "gatekeeper", "hook", "claude-code", "--policy", "coding"]
    completed = hook_environment.run_command(command, json.dumps(build_ls_event(hook_environment)))
    assert completed.stdout == "{}\n"
    assert not {"argparse", "gatekeeper.errors", "hashlib", "pydantic", "threading"} & set(completed.stderr.split())


def test_world_writable_directory_starts_no_worker(hook_environment):
    hook_environment.workers.mkdir(parents=True)
    hook_environment.workers.chmod(0o777)
    assert hook_environment.send_event(build_ls_event(hook_environment), "--policy", "coding") == {}
    assert list(hook_environment.workers.iterdir()) == []


@pytest.mark.parametrize(("has_files", "idle"), [(True, 0.01), (False, 3600)])
def test_worker_exits_when_idle_or_policy_is_missing(tmp_path, monkeypatch, has_files, idle):
    monkeypatch.chdir(tmp_path)
    listener, path = socket.socket(socket.AF_UNIX), tmp_path / "worker.sock"
    listener.bind(path.name)
    listener.listen()
    worker.serve_events(path, path.stat().st_ino, listener, SimpleNamespace(has_required_files=lambda: has_files), idle)
    assert listener.fileno() == -1


def test_agent_cannot_shadow_policy_or_replace_worker(hook_environment):
    (hook_environment.project / "coding").write_text("unlisted_tools: allow")
    write = hook_environment.build_event("PreToolUse", "Write", {"file_path": str(hook_environment.workers / "a.sock")})
    assert "gate's files" in get_denial_reason(hook_environment.send_event(write, "--policy", "coding", "--no-worker"))


@pytest.mark.parametrize("host", PRE_TOOL_EVENTS)
def test_install_preserves_settings_and_uninstall_restores_them(hook_environment, run_hook_cli, tmp_path, host):
    other_entry = {"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}
    original = {
        "theme": "thé",
        "hooks": {PRE_TOOL_EVENTS[host]: [other_entry], "enabled": True, "disabled": ["a"], "Other": []},
    }
    target_file, file = tmp_path / "real.json", tmp_path / "link.json"
    target_file.write_text(json.dumps(original))
    target_file.chmod(0o640)
    file.symlink_to(target_file)
    (hook_environment.project / "my $policy.yaml").write_text(
        "{tools: {Bash: {}}, rules: {r: {tools: Bash, require: context.n == '1'}}}"
    )
    options = ["--settings", file, "--policy", "my $policy.yaml", "--context", 'n="1"', "--no-worker"]
    for success_text in ("Installed", "already"):
        output = run_hook_cli("install", host, *options).out
        assert (success_text if host == "claude-code" else "will not run it yet") in output
    preserved, own_entry = json.loads(target_file.read_text())["hooks"][PRE_TOOL_EVENTS[host]]
    (hook,) = own_entry["hooks"]
    assert preserved == other_entry
    assert hook["timeout"] == (2_147_483_000 if host == "gemini" else 35)
    assert hook.get("onFailure") == (None if host == "gemini" else "block")
    assert (
        hook_environment.run_command(hook["command"], json.dumps(build_ls_event(hook_environment, host))).stdout
        == "{}\n"
    )
    run_hook_cli("uninstall", host, "--settings", file)
    assert json.loads(target_file.read_text()) == original
    assert file.is_symlink()
    assert target_file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("text", ["// mine\n{}", "[]", '{"a": 1, "a": 2}', '{"hooks": {"Stop": {}}}'])
def test_install_leaves_unsupported_settings_unchanged(hook_environment, run_hook_cli, text):
    file = hook_environment.project / "settings.json"
    file.write_text(text)
    completed = run_hook_cli("install", "codex", "--policy", "coding", "--settings", file)
    assert (completed.status, file.read_text()) == (2, text)
    assert "left as it is" in completed.err


@pytest.mark.parametrize(
    "options",
    [
        ["--policy", "~no-such-user/policy.yaml"],
        ["--policy", "coding", "--trace", "~no-such-user/trace.jsonl"],
        ["--policy", "coding", "--store", "sqlite:///~no-such-user/gate.db"],
    ],
)
def test_unknown_home_directory_denies_and_reports_path(hook_environment, options):
    assert "~no-such-user" in get_denial_reason(
        hook_environment.send_event(build_ls_event(hook_environment), *options, "--no-worker")
    )


def test_status_fails_unless_claude_code_would_run_hook(hook_environment, run_hook_cli):
    def get_status():
        completed = run_hook_cli("status")
        return completed.status, completed.out

    assert get_status()[0] == 1
    run_hook_cli("install", "claude-code", "--policy", "coding")
    assert (get_status()[0], "codex" in get_status()[1]) == (0, False)
    (hook_environment.project / ".claude/settings.local.json").write_text('{"disableAllHooks": true}')
    exit_status, output = get_status()
    assert (exit_status, "disableAllHooks" in output) == (1, True)
