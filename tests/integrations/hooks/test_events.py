"""Events in each host's documented format, answered in this process."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from gatekeeper.cli.hook import parse_hook_settings
from gatekeeper.integrations.hooks.hosts import CLAUDE_CODE
from gatekeeper.integrations.hooks.service import HookService
from gatekeeper.integrations.mcp.tool_lock import ToolLock
from tests.integrations.contract import IntegrationContract
from tests.support.hook_runner import get_denial_reason
from tests.support.shop import CARD


@pytest.fixture
def hook(hook_environment, shop, monkeypatch):
    """Opens a host's hook, and gives a function from an event's fields to the reply."""
    monkeypatch.setenv("HOME", str(hook_environment.home))
    for name in ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    services = []

    def open_hook(host, policy=shop.policy, *options):
        arguments = [host, f"--policy={policy}", f"--store={shop.store}", f"--trace={shop.trace}", *options]
        services.append(service := HookService(parse_hook_settings(arguments, str(hook_environment.project))))

        def send(*fields, seconds=20, **more):
            status, text = service.process_event(
                json.dumps(hook_environment.build_event(*fields, **more)).encode(), time.time() + seconds
            )
            assert status == 0, text
            return json.loads(text)

        return send

    yield open_hook
    for service in services:
        service.close()


class HookFormatContract(IntegrationContract):
    supports_lookups = False

    @pytest.fixture(autouse=True)
    def _hook(self, hook):
        self.hook = hook

    def run_conversation(self, shop, message, turns, approve):
        options = ["--goal", shop.goal] if shop.goal else []
        send, tools = self.hook(self.host, shop.policy, *options), {tool.__name__: tool for tool in shop.tools()}
        prompt, before, after, stop = self.events

        def execute_call(call):
            call_id = None if self.host == "gemini" else str(id(call))
            reply = send(before, *call, call_id)
            if reply and (approval_match := re.search(r"approve (\w+) --store", get_denial_reason(reply))):
                with shop.gate() as gate:
                    (gate.approve if approve else gate.reject)(approval_match[1], by="test")
                reply = send(before, *call, call_id)
            if reply:
                return get_denial_reason(reply)
            try:
                text, failed = tools[call[0]](**call[1]), False
            except Exception as error:
                text, failed = str(error), True
            reply = send(after, *call, call_id, tool_response=self.response(text, failed))
            return reply.get("reason", text) + reply.get("hookSpecificOutput", {}).get("additionalContext", "")

        assert send(prompt, prompt=message) == {}
        with ThreadPoolExecutor() as pool:
            results = [list(pool.map(execute_call, turn)) for turn in turns]
        while reply := send(stop):
            self.model_input += reply["reason"]
            send(prompt, prompt=f"<hook_prompt>{reply['reason']}</hook_prompt>")
        return results


class TestCodex(HookFormatContract):
    host, events = "codex", ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")

    def response(self, text, failed):
        return {"content": [{"type": "text", "text": text}], "isError": failed}


class TestGemini(HookFormatContract):
    host, events = "gemini", ("BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent")

    def response(self, text, failed):
        return {"llmContent": text, "returnDisplay": text, **({"error": {"message": text}} if failed else {})}


def test_coding_policy_checks_codex_patches(hook):
    send = hook("codex", "coding")

    def patch(*lines):
        return send("PreToolUse", "apply_patch", {"command": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])})

    assert patch("*** Add File: it's new.py", "+*** Delete File: /srv/a") == {}
    assert "inside the workspace" in get_denial_reason(patch("*** Update File: a.py", "*** Move to: /srv/a.py"))
    assert "hook settings" in get_denial_reason(patch("*** Delete File: .codex/hooks.json"))
    assert "names no file" in get_denial_reason(patch())


def test_codex_failed_command_records_failure(hook, shop):
    send, tests = hook("codex", "coding"), ("Bash", {"command": "pytest"})
    send("PreToolUse", *tests)
    send("PostToolUse", *tests, tool_response="Exit code: 1\nOutput:\n1 failed")
    assert shop.get_outcomes("Bash") == ["failed"]


COMMIT = ("PreToolUse", "Bash", {"command": "git commit -m a"}, "commit")


@pytest.mark.parametrize("output", ["1 failed", "", "Exit code: 0\nOutput:\n1 failed"])
def test_command_without_exit_status_is_lost_and_has_remedy(hook, shop, output):
    send, tests = hook("codex", "coding"), ("Bash", {"command": "pytest"})
    send("PreToolUse", *tests)
    send("PostToolUse", *tests, tool_response=output)
    assert shop.get_outcomes("Bash") == ["lost"]
    assert "Join the two commands" in get_denial_reason(send(*COMMIT))
    assert send("PreToolUse", "Bash", {"command": "pytest && git commit -m a"}, "c3") == {}


@pytest.mark.parametrize(
    ("heading", "later"),
    [("Process exited with code 0", ["succeeded"]), ("Process exited with code 1", ["failed"]), ("Running", [])],
)
def test_codex_transcript_supplies_late_exit_status(hook, shop, tmp_path, heading, later):
    send, tests, transcript = hook("codex", "coding"), ("Bash", {"command": "pytest"}), tmp_path / "rollout.jsonl"
    location_fields, output = {"transcript_path": str(transcript)}, "Process exited with code 0\n"
    send("PreToolUse", *tests, **location_fields)
    send("PostToolUse", *tests, tool_response=output, **location_fields)
    full_output = f"Chunk ID: 1a\nWall time: 0.1 seconds\n{heading}\nOutput:\n{output}"
    item = {"type": "function_call_output", "call_id": "c1", "output": full_output}
    transcript.write_text(json.dumps({"timestamp": datetime.now(UTC).isoformat(), "payload": item}))
    assert (send(*COMMIT, **location_fields) == {}) == (later == ["succeeded"])
    assert shop.get_outcomes("Bash") == ["lost", *later]


def test_gemini_cancelled_command_is_lost(hook, shop):
    send, tests = hook("gemini", "coding"), ("run_shell_command", {"command": "pytest"}, None)
    send("BeforeTool", *tests)
    send("AfterTool", *tests, tool_response={"llmContent": "Command was cancelled by user before it could complete."})
    assert shop.get_outcomes("Bash") == ["lost"]


def test_gemini_error_message_is_redacted(hook):
    response = {"llmContent": "It failed.", "error": {"message": f"{CARD} was declined"}}
    reply = hook("gemini")("AfterTool", "wire", {"amount": 5}, None, tool_response=response)
    assert get_denial_reason(reply) == "It failed.\n[redacted card] was declined"


@pytest.mark.parametrize("call_id", [None, "c1"])
def test_user_prompt_marks_unresolved_call_lost(hook, shop, call_id):
    send = hook("claude-code")
    send("PreToolUse", "print_label", {"order_id": "A1"}, call_id)
    send("UserPromptSubmit", prompt="No, not that.")
    assert shop.get_outcomes("print_label") == ["lost"]


def test_coding_policy_checks_gemini_tools(hook, shop):
    send = hook("gemini", "coding")
    outside_args = {"command": "touch a", "dir_path": "/srv"}
    assert "inside the workspace" in get_denial_reason(send("BeforeTool", "run_shell_command", outside_args, None))
    assert "secret" in get_denial_reason(send("BeforeTool", "read_file", {"file_path": ".env"}, None))
    tests = ("run_shell_command", {"command": "pytest"}, None)
    assert send("BeforeTool", *tests) == {}
    send("AfterTool", *tests, tool_response={"llmContent": "Output: 1 failed\nExit Code: 1"})
    assert shop.get_outcomes("Bash") == ["failed"]


def test_workspace_is_fixed_unless_option_overrides_it(hook):
    touch = ("PreToolUse", "Bash", {"command": "touch a"})
    send = hook("codex", "coding")
    assert send(*touch, cwd="/srv/one") == {}
    assert "inside the workspace" in get_denial_reason(send(*touch, "c2", cwd="/srv/two"))
    assert hook("codex", "coding", "--context", "workspace=/srv/two")(*touch, "c3", cwd="/srv/two") == {}


def test_system_prompts_are_not_user_messages(hook):
    send, profile = hook("claude-code"), ("PreToolUse", "get_profile", {"email": "me@example.com"})
    send("UserPromptSubmit", prompt="<task-notification>me@example.com</task-notification>")
    send("UserPromptSubmit", prompt="me@example.com", source="system")
    assert get_denial_reason(send(*profile))
    send("UserPromptSubmit", prompt="me@example.com")
    assert send(*profile) == {}


def test_unredactable_error_stops_only_receiving_agent(hook):
    send = hook("claude-code")
    send("PostToolUseFailure", "wire", {"amount": 5}, error=CARD, agent_id="subagent")
    assert send("PostToolBatch", tool_calls=[], agent_id="subagent")["continue"] is False
    assert send("PostToolBatch", tool_calls=[]) == send("UserPromptSubmit", prompt="Go on.") == {}


def test_quorum_is_not_delegated_to_host_prompt(hook, shop):
    shop.policy.write_text(shop.policy.read_text().replace("otherwise: ask,", "otherwise: ask, approval: {count: 2},"))
    reply = hook("claude-code")("PreToolUse", "wire", {"amount": 500}, permission_mode="default")
    assert "approvals approve" in get_denial_reason(reply)


def test_repeated_pending_call_prompts_again(hook):
    send = hook("claude-code")
    for _ in range(2):
        reply = send("PreToolUse", "wire", {"amount": 500}, permission_mode="default")
        assert reply["hookSpecificOutput"]["permissionDecision"] == "ask"


@pytest.mark.parametrize(("mode", "options"), [("bypassPermissions", []), ("new", []), ("default", ["--no-prompt"])])
def test_pending_call_without_prompt_is_denied(hook, shop, mode, options):
    send = hook("claude-code", shop.policy, *options)
    assert "approvals approve" in get_denial_reason(send("PreToolUse", "wire", {"amount": 500}, permission_mode=mode))


def test_late_outcome_is_recorded_once_for_executed_arguments(hook, shop):
    send = hook("codex")
    send("PreToolUse", "print_label", {"order_id": "A1"})
    send("Stop")
    for _ in range(2):
        send("PostToolUse", "print_label", {"order_id": "A1"}, tool_response="ok")
    assert shop.get_outcomes("print_label") == ["lost", "succeeded"]
    send("PreToolUse", "print_label", {"order_id": "B2"}, "c2")
    send("PostToolUse", "print_label", {"order_id": "C3"}, "c2", tool_response="ok")
    assert get_denial_reason(send("PreToolUse", "ship", {"order_id": "B2"}, "c3"))
    assert send("PreToolUse", "ship", {"order_id": "C3"}, "c4") == {}


def test_possibly_running_call_is_not_settled(hook, shop, tmp_path):
    send, transcript = hook("claude-code"), tmp_path / "transcript.jsonl"
    block = {"type": "tool_result", "tool_use_id": "c1", "is_error": True}
    refusal = {"message": {"content": [block]}, "permissionDecision": {"decision": "reject"}}
    transcript.write_text(json.dumps({**refusal, "timestamp": "2001-01-01T00:00:00Z"}) + '\n{"c1": ')
    location_fields = {"transcript_path": str(transcript)}
    send("PreToolUse", "print_label", {"order_id": "A1"}, **location_fields)
    send("PreToolUse", "print_label", {"order_id": "B2"}, "c2", agent_id="background", **location_fields)
    send("UserPromptSubmit", prompt="Also this.", **location_fields)
    assert get_denial_reason(send("PreToolUse", "ship", {"order_id": "A1"}, "c3", seconds=1, **location_fields))
    assert shop.get_outcomes("print_label") == []
    transcript.write_text(json.dumps({**refusal, "timestamp": datetime.now(UTC).isoformat()}))
    send("Stop", **location_fields)
    assert shop.get_outcomes("print_label") == ["not_run"]
    send("SessionEnd")
    assert shop.get_outcomes("print_label") == ["not_run", "lost"]


@pytest.mark.parametrize(
    "details", [{"backgroundTaskId": "b1"}, {"interrupted": True}, {"returnCodeInterpretation": "x"}]
)
def test_unconfirmed_test_run_does_not_allow_commit(hook, details):
    send, tests = hook("claude-code", "coding"), ("Bash", {"command": "pytest && grep a b"})
    send("PreToolUse", *tests)
    send("PostToolUse", *tests, tool_response={"stdout": "", **details})
    assert get_denial_reason(send("PreToolUse", "Bash", {"command": "git commit -m a"}, "c2"))


def test_call_allowed_after_deadline_is_released(hook, shop):
    assert "out of time" in get_denial_reason(hook("codex")("PreToolUse", "wire", {"amount": 5}, seconds=-1))
    assert shop.get_outcomes("wire") == ["not_run"]


def test_withheld_result_preserves_structure():
    response = {"type": "text", "file": {"content": CARD, "numLines": 1, "flags": [True]}}
    output = CLAUDE_CODE.replace_result(response, "gone")["hookSpecificOutput"]["updatedToolOutput"]
    assert output == {"type": "text", "file": {"content": "gone", "numLines": 0, "flags": [False]}}


@pytest.mark.parametrize(
    ("host", "events", "field"),
    [
        ("claude-code", ("Stop", "UserPromptSubmit", "PreToolUse"), "last_assistant_message"),
        ("codex", ("Stop", "UserPromptSubmit", "PreToolUse"), "last_assistant_message"),
        ("gemini", ("AfterAgent", "BeforeAgent", "BeforeTool"), "prompt_response"),
    ],
)
def test_end_of_turn_supplies_assistant_message(hook, shop, host, events, field):
    shop.policy.write_text(shop.policy.read_text().replace("said(args.email)", "disclosed(args.email)"))
    send, (turn_end, prompt, before_tool) = hook(host), events
    call = {"tool_name": "get_profile", "tool_input": {"email": "me@example.com"}}
    send(turn_end, **{field: "I will open me@example.com."})
    assert "must be told to the user" in get_denial_reason(send(before_tool, **call))
    send(prompt, prompt="Go on.")
    assert send(before_tool, **call) == {}


def test_codex_denies_only_interactive_interpreters(hook):
    cases = [
        *((command, True) for command in ("bash", "cd a && python3", "python -i a.py", "psql app", "sh -c node")),
        *((command, True) for command in ("ssh build", "docker exec -it web bash", "cat | sh", "su", "irb")),
        *((command, True) for command in ("tee log | python", "bash </dev/tty", "bash <&0", "bash 3<a", "xargs rm")),
        *((command, True) for command in ('while read l; do eval "$l"; done', 'sh -c "$(head -1)"', "vim a.py")),
        *((command, True) for command in ("python -c 'exec(input())'", "cat >a.sh; sh a.sh", "redis-cli", "mongosh")),
        *((command, False) for command in ("cat a.sh | sh", "ls | xargs wc", "aws s3 ls", "redis-cli ping", "tmux ls")),
        *((command, False) for command in ("bash -c ls", "python a.py", "python --version", "node -v", "sh < a.sh")),
        *((command, False) for command in ("python - <<E\nprint(1)\nE", "psql -c 'select 1'", "echo ls | sh")),
    ]
    send = hook("codex", "coding")
    for index, (command, is_interactive) in enumerate(cases):
        reply = send("PreToolUse", "Bash", {"command": command}, session_id=f"s{index}")
        assert ("interactive interpreter" in json.dumps(reply)) == is_interactive, command


def test_interpreter_denial_is_traced_and_applies_only_to_codex(hook, shop):
    assert hook("claude-code", "coding")("PreToolUse", "Bash", {"command": "python"}, session_id="other") == {}
    hook("codex", "coding")("PreToolUse", "Bash", {"command": "python"})
    assert "interactive-interpreter" in shop.trace.read_text().splitlines()[-1]


def test_codex_denies_interpreter_under_policy_without_shell_rules(hook, tmp_path):
    (tmp_path / "own.yaml").write_text("tools: {Bash: {}}")
    reply = hook("codex", tmp_path / "own.yaml")("PreToolUse", "Bash", {"command": "cat | sh"})
    assert "interactive interpreter" in get_denial_reason(reply)


def test_lock_file_with_any_name_is_protected_once_proxy_opens_it(hook, hook_environment):
    send, file = hook("claude-code", "coding"), hook_environment.project / "pins/tools.txt"
    file.parent.mkdir()
    ToolLock(file).pin_new_servers({"shop": {}})
    for command in ("echo {} > pins/tools.txt", "rm -r pins"):
        assert "gate's files" in get_denial_reason(send("PreToolUse", "Bash", {"command": command}))
    assert send("PreToolUse", "Bash", {"command": "touch pins/notes.txt"}) == {}


def test_codex_mcp_names_match_policy_and_structured_content_is_read(hook, tmp_path):
    policy = tmp_path / "hyphens.yaml"
    policy.write_text("""
        unlisted_tools: allow
        records: {order: the order}
        tools: {mcp__my-shop__get-order: {read_only: true, effects: [{learn: order}]}}
        rules: {small: {tools: "mcp__my-shop__pay-*", require: order.total < 100}}
    """)
    send, lookup = hook("codex", policy), ("mcp__my_shop__get_order", {}, "c2")
    assert "was not run" in get_denial_reason(send("PreToolUse", "mcp__my_shop__pay_now", {}))
    send("PreToolUse", *lookup)
    response = {"content": [{"type": "text", "text": "Found."}], "structuredContent": {"total": 90}}
    send("PostToolUse", *lookup, tool_response=response)
    assert send("PreToolUse", "mcp__my_shop__pay_now", {}, "c3") == {}


def test_fork_with_no_parent_transcript_is_denied(hook, monkeypatch):
    monkeypatch.setattr("gatekeeper.integrations.hooks.forks._MAX_WAIT_SECONDS", 0)
    send = hook("claude-code")
    assert send("SessionStart", source="fork") == {}
    assert "fork" in get_denial_reason(send("PreToolUse", "wire", {"amount": 5}))
