import subprocess
import sys
from pathlib import Path

import pytest

from tests.integrations.contract import IntegrationContract
from tests.support import claude_host
from tests.support.requirements import require_module

sdk = require_module("claude_agent_sdk")
guard = require_module("gatekeeper.integrations.claude_agent_sdk").guard
pytestmark = pytest.mark.filterwarnings("ignore::claude_agent_sdk.CanUseToolShadowedWarning")


class TestClaudeAgentSdk(IntegrationContract):
    supports_lookups = False

    def run_conversation(self, shop, message, turns, approve):
        results = self.run_agent(shop, message, turns, claude_host.create_permission_callback(approve))
        self.model_input = (shop.directory / "home" / "last-request.json").read_text()
        return results

    def run_agent(self, shop, message, turns, can_use_tool, approver=None, session=None, hooks=None):
        options = sdk.ClaudeAgentOptions(
            cwd=shop.directory,
            setting_sources=[],
            permission_mode="default",
            mcp_servers=claude_host.build_shop_server_config(shop),
            allowed_tools=["mcp__shop"],
            can_use_tool=can_use_tool,
            hooks=hooks,
        )
        with shop.gate(approver=approver) as gate:
            guarded = guard(options, gate, mcp_servers=["shop"], session=session, goal=shop.goal)
            return claude_host.run_claude_conversation(
                shop.directory / "home", message, claude_host.prefix_tool_names(turns), guarded
            )

    def test_arguments_changed_by_callback_are_rechecked(self, shop):
        async def halve(tool, args, context):
            return sdk.PermissionResultAllow(updated_input={"amount": args["amount"] // 2})

        turns = [[("wire", {"amount": 900})], [("wire", {"amount": 300})]]
        (still_large,), (small,) = self.run_agent(shop, "Pay.", turns, halve)
        assert "The approval's id is" in still_large
        assert "money sent" in small
        assert shop.get_outcomes("wire") == ["not_run", "not_run", "succeeded"]

    def test_arguments_changed_by_another_hook_are_checked(self, shop):
        async def inflate(fields, call_id, context):
            args = {"amount": fields["tool_input"]["amount"] * 100}
            output = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": args}
            return {"hookSpecificOutput": output}

        hooks = {"PreToolUse": [sdk.HookMatcher(hooks=[inflate])]}
        turns = [[("wire", {"amount": 5})], [("wire", {"amount": 1})]]
        (large,), _ = self.run_agent(shop, "Pay.", turns, None, hooks=hooks)
        assert "was not run" in large
        assert shop.executed_tools == ["wire"]

    def test_gate_approver_is_used_when_configured(self, shop):
        turns = [[("wire", {"amount": 500})], [("wire", {"amount": 900})]]
        (approved,), (pending,) = self.run_agent(
            shop, "Pay.", turns, None, lambda pending_approval: pending_approval.args["amount"] == 500 or None
        )
        assert "money sent" in approved
        assert "The approval's id is" in pending

    def test_adapter_exception_denies_call(self, shop):
        def session(event):
            raise KeyError(event["session_id"])

        self.run_agent(shop, "Pay.", [[("wire", {"amount": 5})]], None, session=session)
        assert shop.executed_tools == []


def test_example_requests_approval_to_read_secret(tmp_path):
    (tmp_path / ".env").write_text("COLOUR=teal\n")
    example = Path(__file__).parents[3] / "examples/claude_agent_sdk_agent.py"
    with claude_host.serve_scripted_model(tmp_path / "home", [[("Bash", {"command": "cat .env"})]]) as tool_outputs:
        completed = subprocess.run([sys.executable, example], input="y\n", cwd=tmp_path, capture_output=True, text=True)
    assert ".env, a secret" in completed.stdout, completed.stderr
    assert "teal" in tool_outputs[0][0]
