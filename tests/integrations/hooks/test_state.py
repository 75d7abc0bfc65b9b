"""The default store across projects, and the worker across an upgrade."""

import shutil
from pathlib import Path

import gatekeeper
from tests.support.hook_runner import get_denial_reason

POLICY = """
facts: {tested: {shared: true}}
tools: {test: {effects: [set: tested]}, deploy: '', send: '', publish: ''}
rules:
  tested-first: {tools: [deploy], require: tested}
  sign-off: {tools: [publish], otherwise: ask}
limits: {once: {tools: send, max: 1, shared: true}}
"""


def call_tool(hook_environment, project, tool, *options, session_id=None):
    """Send the events of one call of `tool` from the directory `project`, and return the first reply."""
    hook_environment.project = hook_environment.home / project
    hook_environment.project.mkdir(exist_ok=True)
    (hook_environment.home / "policy.yaml").write_text(POLICY)
    options = ("--policy", hook_environment.home / "policy.yaml", "--no-worker", "--no-prompt", *options)
    fields = {"session_id": session_id or project, "call_id": tool}
    reply = hook_environment.send_event(hook_environment.build_event("PreToolUse", tool, {}, **fields), *options)
    if reply == {} and tool == "test":
        hook_environment.send_event(
            hook_environment.build_event("PostToolUse", tool, {}, tool_response="ok", **fields), *options
        )
    return reply


def test_default_store_keeps_shared_facts_and_limits_per_project(hook_environment):
    (hook_environment.home / "a/.git").mkdir(parents=True)
    assert call_tool(hook_environment, "a", "test") == call_tool(hook_environment, "a", "send") == {}
    assert "tested" in get_denial_reason(call_tool(hook_environment, "b", "deploy"))
    assert call_tool(hook_environment, "b", "send") == {}
    assert call_tool(hook_environment, "a/src", "deploy") == {}
    assert "once" in get_denial_reason(call_tool(hook_environment, "a/src", "send"))


def test_unpartitioned_store_keeps_limits_and_approvals_but_unlocks_no_project(hook_environment):
    file = hook_environment.workers.with_name("hooks.db")
    file.parent.mkdir(parents=True)
    option = f"--store=sqlite:///{file}"
    assert call_tool(hook_environment, "a", "test", option) == call_tool(hook_environment, "a", "send", option) == {}
    approval_id = get_denial_reason(call_tool(hook_environment, "a", "publish", option)).partition("id is ")[2][:16]
    assert get_denial_reason(call_tool(hook_environment, "b", "deploy"))
    assert "once" in get_denial_reason(call_tool(hook_environment, "a", "send", session_id="new"))
    assert hook_environment.run_gatekeeper("approvals", "approve", approval_id, option, "--by=ops").returncode == 0
    assert call_tool(hook_environment, "a", "publish") == {}
    assert call_tool(hook_environment, "b", "test") == call_tool(hook_environment, "b", "deploy") == {}


def test_worker_after_an_upgrade_answers_with_the_new_code(hook_environment, tmp_path):
    package = tmp_path / "site/gatekeeper"
    shutil.copytree(Path(gatekeeper.__file__).parent, package)
    hook_environment.variables["PYTHONPATH"] = str(package.parent)
    (hook_environment.project / "policy.yaml").write_text(POLICY)
    event = hook_environment.build_event("PreToolUse", "publish", {})
    for _ in range(2):  # the worker answers the second event
        assert "approval's id" in get_denial_reason(
            hook_environment.send_event(event, "--policy=policy.yaml", "--no-prompt")
        )
    module = package / "integrations/hooks/handler.py"
    module.write_text(module.read_text().replace("approval's id is", "upgraded id is"))
    assert "upgraded id" in get_denial_reason(hook_environment.send_event(event, "--policy=policy.yaml", "--no-prompt"))
