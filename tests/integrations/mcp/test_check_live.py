"""`gatekeeper check --tools` against a server of the official MCP SDK."""

import json
import shlex
import sys

from tests.support.cli import ROOT, run_cli
from tests.support.requirements import require_module
from tests.support.shop import Shop

require_module("mcp")


def test_check_reports_drift_from_live_server(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    server = shlex.join([sys.executable, "-m", "tests.support.mcp_shop", str(tmp_path)])
    completed = run_cli("check", Shop(tmp_path).policy, "--no-solver", "--tools", server, "--format", "json")
    findings = {
        (finding["code"], finding["message"].split("'")[1]) for finding in json.loads(completed.out)["findings"]
    }
    assert completed.status == 1
    assert findings == {("unlisted-tool", "restock"), ("unlisted-tool", "crash"), ("unguarded-tool", "print_label")}
