"""The installed hook in the real Claude Code. The SDK only starts it and answers its permission prompts."""

import json
import re

import pytest

from gatekeeper import Gate
from tests.integrations.contract import IntegrationContract
from tests.support import claude_host
from tests.support.git_repositories import BASE_SCRIPT, run_script
from tests.support.requirements import require_module
from tests.support.shop import CARD, Shop

sdk = require_module("claude_agent_sdk")
pytestmark = pytest.mark.filterwarnings("ignore::claude_agent_sdk.CanUseToolShadowedWarning")


class ClaudeCodeHarness:
    @pytest.fixture(autouse=True)
    def _set_up_environment(self, hook_environment):
        self.hook_environment, self.permission_requests = hook_environment, []

    def run_agent(self, install, message, turns, approve, **options):
        assert self.hook_environment.run_gatekeeper("hook", "install", "claude-code", *install).returncode == 0
        options = {
            "permission_mode": "default",
            "can_use_tool": claude_host.create_permission_callback(approve, self.permission_requests),
            **options,
        }
        options = sdk.ClaudeAgentOptions(cwd=self.hook_environment.project, setting_sources=["project"], **options)
        return claude_host.run_claude_conversation(self.hook_environment.home, message, turns, options)


class TestClaudeCode(ClaudeCodeHarness, IntegrationContract):
    supports_lookups = False

    def run_conversation(self, shop, message, turns, approve, **options):
        install = ["--policy", shop.policy, "--store", shop.store, "--trace", shop.trace, "--mcp-server", "shop"]
        options |= {"mcp_servers": claude_host.build_shop_server_config(shop), "allowed_tools": ["mcp__shop"]}
        install += ["--goal", shop.goal] if shop.goal else []
        results = self.run_agent(install, message, claude_host.prefix_tool_names(turns), approve, **options)
        self.model_input = (self.hook_environment.home / "last-request.json").read_text()
        return results

    def test_declined_call_is_released_and_approved_call_is_charged_once(self, shop):
        shop.policy.write_text(shop.policy.read_text().replace("tools: take_slot, max: 2", "tools: wire, max: 2"))
        turns = [[("wire", {"amount": amount})] for amount in (900, 500, 500, 5)]
        tool_output = self.run_conversation(shop, "Pay.", turns, lambda args: args["amount"] == 500)
        assert ["money sent" in text for (text,) in tool_output] == [False, True, True, False]
        assert ["Large wires need a supervisor" in reason for _, reason in self.permission_requests] == [True] * 3
        assert shop.get_outcomes("wire") == ["not_run", "succeeded", "succeeded"]
        replayed = self.hook_environment.run_gatekeeper("replay", shop.trace)
        assert replayed.returncode == 0, replayed.stdout

    def test_denial_without_prompt_includes_approval_id(self, shop):
        ((tool_output,),) = self.run_conversation(
            shop, "Pay.", [[("wire", {"amount": 500})]], True, permission_mode="dontAsk"
        )
        with shop.gate() as gate:
            assert [approval.id for approval in gate.approvals()] == re.findall(r"approve (\w+) --store", tool_output)
        assert shop.executed_tools == []


class TestCodingPolicy(ClaudeCodeHarness):
    def test_dirty_reset_runs_after_model_follows_remedy(self):
        project = self.hook_environment.project
        run_script(project, f"{BASE_SCRIPT}\necho changed >> a.txt; git config user.name T; git config user.email t@t")
        stash = "git stash -u -- :/ ':/!.claude'"
        turns = [[("Bash", {"command": command})] for command in ("git reset --hard", stash, "git reset --hard")]
        (blocked,), _, (reset,) = self.run_agent(["--policy", "coding"], "Go.", turns, True)
        assert f'Now call Bash with command "{stash}"' in blocked
        assert "HEAD is now at" in reset
        assert "+changed" in run_script(project, "git stash show -p")

    def test_coding_policy_lists_every_offered_tool(self):
        self.run_agent(["--policy", "coding"], "Go.", [], True)
        offered = set(json.loads((self.hook_environment.home / "tools.json").read_text())) - {"DeferredToolPlaceholder"}
        assert "Bash" in offered
        assert offered <= set(Gate("coding").policy.tools)

    def test_fork_inherits_secret_attached_to_parent_prompt(self):
        (self.hook_environment.project / ".env").write_text("KEY=1\n")
        self.run_agent(["--policy", "coding"], "Look at @.env, please.", [], True)
        (parent,) = self.hook_environment.home.glob(".claude/projects/*/*.jsonl")
        turns = [[("Bash", {"command": "git fetch"})]]
        ((denied,),) = self.run_agent(["--policy", "coding"], "Go.", turns, True, resume=parent.stem, fork_session=True)
        assert "may not use the network" in denied

    def test_coding_policy_guards_reads_edits_and_shell(self, tmp_path):
        project, log = self.hook_environment.project, Shop(tmp_path)
        (project / "sub").mkdir()
        notes = project / "notes.txt"
        notes.write_text(f"old {CARD}\n")
        policy = tmp_path / "mine.yaml"
        policy.write_text("{version: 1, include: [coding], constants: {temp_folders: []}, redact: [card]}")
        edit = ("Edit", {"file_path": str(notes), "old_string": "old", "new_string": "new"})
        calls = [
            ("Bash", {"command": "touch ../outside"}),
            ("Bash", {"command": "cat notes.txt"}),
            edit,
            ("Read", {"file_path": str(notes)}),
            edit,
            ("Bash", {"command": "cd sub"}),
            ("Bash", {"command": "touch ../inside"}),
        ]
        tool_output = self.run_agent(
            ["--policy", policy, "--trace", log.trace], "Go.", [[call] for call in calls], True
        )
        (outside,), (cat_output,), (unread,), (read,), *_ = tool_output
        assert "only inside the workspace" in outside
        assert "old [redacted card]" in cat_output
        assert "Now call Read with file_path" in unread
        assert "old [redacted card]" in read
        assert notes.read_text().startswith("new")
        assert (project / "inside").exists()
        assert not (tmp_path / "outside").exists()
        assert (
            "Edit",
            None,
        ) in self.permission_requests  # the hook gave no decision, so the host's own prompt still appears

    def test_unredactable_error_does_not_reach_model(self, tmp_path):
        (self.hook_environment.project / "notes.txt").write_text(f"{CARD}\n")
        policy = tmp_path / "mine.yaml"
        policy.write_text("{version: 1, include: [coding], redact: [card]}")
        turns = [[("Bash", {"command": command})] for command in ("ls missing", "cat notes.txt missing")]
        (harmless,), (secret,) = self.run_agent(["--policy", policy], ["Go.", "Go on."], turns, True)
        assert "No such file" in harmless
        assert secret is None

    def test_host_rejected_calls_do_not_block_batch(self, tmp_path):
        log = Shop(tmp_path)
        (self.hook_environment.project / "test.sh").write_text("true\n")
        commands = ["sh test.sh", "touch declined", "mkdir forbidden", "git commit --dry-run"]
        self.run_agent(
            ["--policy", "coding", "--trace", log.trace],
            "Go.",
            [[("Bash", {"command": command}) for command in commands]],
            lambda args: args["command"] == commands[0],
            disallowed_tools=["Bash(mkdir:*)"],
        )
        assert log.get_outcomes("Bash") == ["succeeded", "not_run", "not_run", "not_run"]

    def test_interrupting_rejection_releases_call(self, tmp_path):
        async def stop(tool, args, context):
            return sdk.PermissionResultDeny(interrupt=True)

        log = Shop(tmp_path)
        turns = [[("Bash", {"command": "cat .env"})]]
        self.run_agent(["--policy", "coding", "--trace", log.trace], "Go.", turns, False, can_use_tool=stop)
        assert log.get_outcomes("Bash") == ["not_run"]

    def test_subagent_declined_call_is_released_and_prompt_is_not_user_message(self, tmp_path):
        log = Shop(tmp_path)
        task = {"description": "Help", "prompt": claude_host.SUBAGENT_PROMPT, "subagent_type": "general-purpose"}
        turns = [[("Agent", {**task, "run_in_background": False})]]
        self.run_agent(["--policy", "coding", "--trace", log.trace], "Go.", turns, lambda args: "command" not in args)
        assert log.get_outcomes("Bash") == ["not_run"]
        events = map(json.loads, log.trace.read_text().splitlines())
        assert [event["text"] for event in events if event["event"] == "message"] == ["Go."]
