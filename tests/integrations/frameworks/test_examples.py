import runpy
from pathlib import Path

import pytest

from tests.support.requirements import require_module

EXAMPLES = Path(__file__).parents[3] / "examples"
HOSTS = {
    "langchain_agent": "langchain",
    "openai_agents_agent": "agents",
    "pydantic_ai_agent": "pydantic_ai",
    "google_adk_agent": "google.adk",
    "tool_loop": "gatekeeper",
}


@pytest.mark.filterwarnings(r"ignore:\[EXPERIMENTAL\]:UserWarning")
@pytest.mark.parametrize("example", HOSTS)
def test_example_runs_lookup_approval_and_refund(example, capsys, monkeypatch):
    require_module(HOSTS[example])
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{example}.py"), run_name="__main__")
    assert capsys.readouterr().out == "looked up A1\napproving refund\nrefunded 400 for A1\n"
