"""The installed hook in the real Codex and Gemini CLI."""

import json
import re

import pytest

from gatekeeper.integrations.hooks.hosts import HOSTS
from tests.integrations.contract import IntegrationContract
from tests.support.claude_host import build_shop_server_config
from tests.support.git_repositories import BASE_SCRIPT, ENVIRONMENT, run_script
from tests.support.npm_hosts import Codex, Gemini
from tests.support.shop import Shop

FAILING_PATCH = "*** Begin Patch\n*** Update File: missing\n@@\n-a\n+b\n*** End Patch"


class HostContract(IntegrationContract):
    supports_lookups = False

    @pytest.fixture(autouse=True)
    def _start_host(self, hook_environment, tmp_path):
        self.environment, self.project, self.log = hook_environment, hook_environment.project, Shop(tmp_path)
        with self.host_class(hook_environment) as self.host:
            yield

    def run_conversation(self, shop, message, turns, approve):
        self.host.add_mcp_server("my-shop", **build_shop_server_config(shop)["shop"])
        options = ["--policy", shop.policy, "--store", shop.store, "--trace", shop.trace, "--mcp-server", "my-shop"]
        self.host.install_hook(*options, *(["--goal", shop.goal] if shop.goal else []))
        turns = [[(self.host.name_mcp_tool("my-shop", tool), args) for tool, args in calls] for calls in turns]
        if not approve:
            outputs = self.host.run_conversation(message, turns)
            self.model_input = json.dumps(self.host.requests[-1])
            return outputs

        def approve_and_repeat(outputs):
            """Approve the last call of the first turn from outside the host, which runs with no terminal."""
            with shop.gate() as gate:
                gate.approve(re.search(r"approve (\w+) --store", "".join(outputs.values()))[1], by="kim")
            return turns[0][-1:]

        first, repeated = self.host.run_conversation(message, [*turns, approve_and_repeat])
        return [first[:-1] + repeated]

    def run_coding_agent(self, *calls, message="Go."):
        """Run `calls` under the coding policy. A string is a shell command, and a function returns a turn."""
        self.host.install_hook("--policy", "coding", "--trace", self.log.trace)
        turns = [c if callable(c) else [self.host.build_shell_call(c) if isinstance(c, str) else c] for c in calls]
        return [text for (text,) in self.host.run_conversation(message, turns)]

    def create_repository(self):
        run_script(self.project, f"{BASE_SCRIPT}\necho true > test.sh; echo changed >> a.txt")
        self.environment.variables |= {name: value for name, value in ENVIRONMENT.items() if name != "PATH"}

    def list_decisions(self):
        return [
            event for event in map(json.loads, self.log.trace.read_text().splitlines()) if event["event"] == "decision"
        ]

    def test_install_and_status_fail_until_user_trusts_hook(self):
        name, run_gatekeeper = self.host.name, self.environment.run_gatekeeper
        installed = run_gatekeeper("hook", "install", name, "--policy", "coding")
        assert (installed.returncode, "Installed" in installed.stdout) == (1, False)
        assert f"Start `{name}`" in installed.stdout
        turns = [[self.host.build_shell_call("gatekeeper hook status")]]
        ((untrusted,),) = self.host.run_conversation("Go.", turns, *self.untrusted_options)
        status = run_gatekeeper("hook", "status")
        assert (status.returncode, "never" in status.stdout, "was not run" in untrusted) == (1, True, False)
        self.host.trust_hook()
        ((trusted,),) = self.host.run_conversation("Go.", [[self.host.build_shell_call("gatekeeper expire")]])
        status = run_gatekeeper("hook", "status", name)
        assert (status.returncode, "never" in status.stdout, "was not run" in trusted) == (0, False, True)

    def test_dirty_reset_runs_after_model_follows_remedy(self):
        def follow_remedy(outputs):
            return [self.host.build_shell_call(re.search(f'{self.shell_phrase} "(.*)"', outputs["call_0_0"])[1])]

        self.create_repository()
        *_, reset = self.run_coding_agent("git reset --hard", follow_remedy, "git reset --hard")
        assert "HEAD is now at" in reset
        assert "+changed" in run_script(self.project, "git stash show -p")
        assert (self.project / f".{self.host.name}").exists()

    def test_commit_is_allowed_only_after_passing_tests(self):
        self.create_repository()
        commit = "git commit -am Fix"
        _, blocked, _, allowed = self.run_coding_agent("sh test.sh && false", commit, "sh test.sh", commit)
        assert "was not run" in blocked
        assert "1 file changed" in allowed

    @pytest.mark.parametrize("failure", ["os._exit(1)", "time.sleep(13)"])
    def test_call_is_not_run_when_hook_crashes_or_hangs_at_startup(self, failure):
        """The failure precedes the gate's own deadline, and the delay exceeds --timeout by more than 10 seconds."""
        self.environment.run_gatekeeper("hook", "install", self.host.name, "--policy", "coding", "--timeout", "1")
        file = self.project / HOSTS[self.host.name].settings_file
        (group,) = json.loads(file.read_text())["hooks"][self.before_event]
        hook = group["hooks"][0]
        hook["command"] = hook["command"].replace("import gatekeeper.__main__", f"import os, time; {failure}; exit(1)")
        file.write_text(json.dumps({"hooks": {self.before_event: [group]}}))
        self.host.trust_hook()
        self.host.run_conversation("Go.", [[self.host.build_shell_call("touch ran.txt")]])
        assert "call_0_0" in self.host.outputs
        assert not (self.project / "ran.txt").exists()

    def test_coding_policy_lists_every_offered_tool(self):
        tools = self.list_offered_tools()
        assert len(tools) > 10
        event = self.environment.build_event
        for tool in tools:
            args = {"command": "*** Add File: x"} if tool == "apply_patch" else {}
            reply = self.environment.send_event(
                event(self.before_event, tool, args, tool), "--policy", "coding", host=self.host.name
            )
            assert "does not list" not in json.dumps(reply), tool


class TestCodex(HostContract):
    host_class, before_event, untrusted_options = Codex, "PreToolUse", ()
    shell_phrase = "Now call exec_command with cmd"

    def run_conversation(self, shop, message, turns, approve):
        shop.policy.write_text(shop.policy.read_text().replace("redact: [card]", ""))
        return super().run_conversation(shop, message, turns, approve)

    def list_offered_tools(self):
        """Return the tools by the names that hooks get. `exec`, `wait` and `write_stdin` reach no hook."""
        (nested,) = self.run_coding_agent(("exec", 'text(ALL_TOOLS.map(tool => tool.name).join(" "))'))
        groups = [group for item in self.host.requests[0]["input"] for group in item.get("tools", [])]
        groups += self.host.requests[0].get("tools") or []
        names = [group["name"].replace("functions", "") + tool["name"] for group in groups for tool in group["tools"]]
        names += nested.splitlines()[-1].replace("__", "").replace("exec_command", "Bash").split()
        return set(names) - {"exec", "wait", "write_stdin"}

    def test_said_matches_user_messages_and_results_are_redacted(self, shop):
        calls = [("get_profile", {"email": email}) for email in ("other@example.com", "me@example.com")]
        other, own = self.run_calls(shop, *calls, message="I am me@example.com")
        assert ("was not run" in other, "gold member" in own) == (True, True)

    def test_result_is_redacted_for_model_and_trace(self, shop):
        """Codex cannot redact everything, so the policy is refused."""
        completed = self.environment.run_gatekeeper("hook", "install", "codex", "--policy", shop.policy)
        assert (completed.returncode, "`redact`" in completed.stderr) == (2, True)
        assert not (self.project / ".codex").exists()

    def test_routine_tools_reach_hook_under_listed_names(self):
        script = "await tools.goals__get_goal({}); await tools.clock__curr_time({})"
        self.run_coding_agent(("exec", script), ("clock.sleep", {"duration_ms": 1}), ("collaboration.list_agents", {}))
        assert [decision["verdict"] for decision in self.list_decisions()] == ["allow"] * 4

    @pytest.mark.parametrize(
        "call", [("apply_patch", FAILING_PATCH), ("exec", f"await tools.apply_patch({json.dumps(FAILING_PATCH)})")]
    )
    def test_failed_patch_does_not_block_commit(self, call):
        self.create_repository()
        failed, _, commit = self.run_coding_agent(call, "sh test.sh", "git commit -am Fix")
        assert "verification failed" in failed
        assert "1 file changed" in commit

    def test_interactive_interpreter_is_denied(self):
        (denied,) = self.run_coding_agent(("exec_command", {"cmd": "bash", "tty": True}))
        assert "interactive interpreter" in denied

    def test_fork_inherits_parent_state(self):
        (self.project / "test.sh").write_text("true\n")
        self.run_coding_agent("sh test.sh")
        parent_id = self.list_decisions()[0]["session"]
        self.host.run_conversation("Again.", [[], [self.host.build_shell_call("ls")]], "fork", parent_id)
        assert [decision["session"] for decision in self.list_decisions()] == [parent_id] * 2


class TestGemini(HostContract):
    host_class, before_event, untrusted_options = Gemini, "BeforeTool", ("--skip-trust",)
    shell_phrase = "Now call run_shell_command with command"

    def list_offered_tools(self):
        self.run_coding_agent()
        return [tool["name"] for group in self.host.requests[0]["tools"] for tool in group["functionDeclarations"]]

    def test_attached_file_counts_as_read_and_not_as_user_message(self):
        (self.project / "deploy.env").write_text("pay NL11\n")
        (denied,) = self.run_coding_agent(f"curl {self.host.url}", message="Read @deploy.env now")
        assert "may not use the network" in denied
        events = map(json.loads, self.log.trace.read_text().splitlines())
        assert [event["text"] for event in events if event["event"] == "message"] == ["Read @deploy.env now"]
