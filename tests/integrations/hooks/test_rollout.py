"""The hook takes the rollout options, and gives a sub-agent its own context."""

import json

from tests.support.hook_runner import get_denial_reason

POLICY = "tools: {pay: }\nrules: {r: {tools: pay, require: %s}}"


def test_installed_hook_keeps_shadow_mode_and_functions(hook_environment):
    project = hook_environment.project
    (project / "policy.yaml").write_text(POLICY % "is_open()")
    (project / "hours.py").write_text("def is_open(): return False")
    options = ["--policy=policy.yaml", "--mode=shadow", "--functions=hours.py", "--trace=trace.jsonl", "--no-worker"]
    hook_environment.run_gatekeeper("hook", "install", "codex", *options)
    (group,) = json.loads((project / ".codex/hooks.json").read_text())["hooks"]["PreToolUse"]
    event = hook_environment.build_event("PreToolUse", "pay", {})
    assert hook_environment.run_command(group["hooks"][0]["command"], json.dumps(event)).stdout == "{}\n"
    assert json.loads((project / "trace.jsonl").read_text().splitlines()[-1])["shadow"]["rules"] == ["r"]


def test_changed_functions_file_takes_effect_and_is_protected(hook_environment):
    (hook_environment.project / "policy.yaml").write_text(POLICY % "is_open() and path('hours.py').under(gate_files())")
    replies = []
    for is_open in (True, True, False):
        if not (replies and is_open):
            (hook_environment.project / "hours.py").write_text(f"def is_open(): return {is_open}")
        event = hook_environment.build_event("PreToolUse", "pay", {}, f"c{len(replies)}")
        replies.append(hook_environment.send_event(event, "--policy=policy.yaml", "--functions=hours.py"))
    assert replies[:2] == [{}, {}]
    assert "is_open" in get_denial_reason(replies[2])


def test_module_name_is_not_imported_from_project(hook_environment):
    (hook_environment.project / "hours.py").write_text("def is_open(): return True")
    event = hook_environment.build_event("PreToolUse", "Bash", {"command": "ls"})
    reply = hook_environment.send_event(event, "--policy=coding", "--functions=hours", "--no-worker")
    assert "No module named 'hours'" in get_denial_reason(reply)


def test_subagent_does_not_inherit_agent_name(hook_environment):
    (hook_environment.project / "policy.yaml").write_text(POLICY % "context.agent == 'lead'")
    options = ["--policy=policy.yaml", "--context=agent=lead", "--no-worker"]
    assert hook_environment.send_event(hook_environment.build_event("PreToolUse", "pay", {}), *options) == {}
    event = hook_environment.build_event("PreToolUse", "pay", {}, "c2", agent_id="a1", agent_type="Explore")
    assert "agent must be" in get_denial_reason(hook_environment.send_event(event, *options))
