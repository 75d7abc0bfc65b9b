"""Drafts from real MCP servers, and from the tool objects of real frameworks."""

import shlex
import sys

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli
from tests.support.mcp_peers import FILESYSTEM_SERVER, start_mcp_server
from tests.support.requirements import require_module, require_program


def draft_policy(directory, *source):
    policy = directory / "draft" / "policy.yaml"
    completed = run_cli("init", "-o", policy, *source)
    assert completed.status == 0, completed.err
    assert run_cli("check", policy, "--tools", shlex.join(source[1:]) or source[0]).status == 0
    assert run_cli("replay", policy.parent).status == 0
    return Gate(policy)


def test_init_from_git_server_drafts_review_rules(tmp_path):
    require_module("mcp_server_git")
    gate = draft_policy(tmp_path, "--", sys.executable, "-m", "mcp_server_git")
    assert gate.session().check("git_status", {"repo_path": "."}).reasons[0].rule.startswith("review-reads-")
    assert gate.session().check("git_reset", {"repo_path": "."}).reasons[0].rule.startswith("review-changes-")


def test_init_from_filesystem_server_validates_nested_arguments(tmp_path):
    require_program(FILESYSTEM_SERVER)
    session = draft_policy(tmp_path, "--", str(FILESYSTEM_SERVER), str(tmp_path)).session()
    assert session.check("edit_file", {"path": "a", "edits": [{"oldText": "a", "newText": "b"}]}).verdict == "ask"
    assert session.check("edit_file", {"path": "a", "edits": [{"oldText": "a"}]}).verdict == "deny"


def test_init_omits_url_secret_from_policy(tmp_path):
    require_module("mcp")
    with start_mcp_server([sys.executable, "-m", "tests.support.mcp_shop", str(tmp_path), "http"]) as url:
        assert "refund" in draft_policy(tmp_path, f"{url}?key=hunter2").policy.tools
    assert "hunter2" not in (tmp_path / "draft" / "policy.yaml").read_text()


@pytest.mark.parametrize(
    ("module", "decorator"),
    [
        ("langchain_core.tools", "tool"),
        ("agents", "function_tool"),
        ("pydantic_ai", "Tool"),
        ("claude_agent_sdk", "tool('pay', 'Pay.', {'amount': float})"),
    ],
)
def test_init_reads_framework_tool_objects(tmp_path, module, decorator):
    require_module(module)
    file = tmp_path / f"{module.replace('.', '_')}_tools.py"
    file.write_text(f"import {module}\n@{module}.{decorator}\ndef pay(amount: float):\n    'Pay.'\ndef helper(): ...")
    gate = draft_policy(tmp_path, str(file))
    assert {name: tool.about for name, tool in gate.policy.tools.items()} == {"pay": "Pay."}
    calls = ({"amount": 1.5}, {"amount": "1"}, {})
    assert [gate.session().check("pay", args).verdict for args in calls] == ["ask", "deny", "deny"]
