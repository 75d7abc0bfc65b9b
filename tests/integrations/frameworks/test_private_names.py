"""Importing an adapter when its framework lacks a private name."""

import runpy

import pytest

from tests.support.requirements import require_module


@pytest.mark.parametrize(
    ("adapter", "module", "owner", "name"),
    [
        ("langchain", "langgraph.prebuilt", "ToolNode", "_parse_input"),
        ("openai_agents", "agents", "FunctionTool", "__init__"),
        ("google_adk", "google.adk.tools.function_tool", "FunctionTool", "_preprocess_args_with_validation"),
    ],
)
def test_import_without_a_private_name_raises_with_the_install_command(monkeypatch, adapter, module, owner, name):
    owner = getattr(require_module(module), owner)
    monkeypatch.delattr(owner, name)
    monkeypatch.delattr(owner, "_is_agent_tool", raising=False)
    with pytest.raises(ImportError, match=r"has no _\w+.*pip install"):
        runpy.run_path(f"gatekeeper/integrations/{adapter}.py")
