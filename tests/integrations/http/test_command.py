import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from gatekeeper.cli import main
from tests.support.http_server import AGENT, APPROVER, start_server_process
from tests.support.requirements import require_module
from tests.support.shop import Shop

require_module("starlette")
require_module("uvicorn")


def test_missing_tokens_are_generated_and_printed_once(tmp_path):
    with start_server_process(Shop(tmp_path)) as (client, output_text):
        agent, approver = re.findall(r"_TOKEN=(\S+)", output_text)
        assert client.ok("/v1/tools", {"session": "s"}, agent)["offered"]
        assert client.ok("/v1/approvals", token=approver)["total"] == 0


def test_workers_share_a_store_and_a_trace(tmp_path):
    shop, file = Shop(tmp_path), tmp_path / "token"
    file.write_text(APPROVER + "\n")
    options = ["--workers", "2", "--store", shop.store, "--trace", shop.trace, "--approver-token-file", file]
    with (
        start_server_process(shop, *options, GATEKEEPER_AGENT_TOKEN=AGENT) as (client, output_text),
        ThreadPoolExecutor(8) as pool,
    ):
        assert "TOKEN" not in output_text
        assert sum(pool.map(lambda n: client.check("take_slot", {"number": n})["allowed"], range(60))) == 2
        approval_id = client.check("wire", {"amount": 500})["approval_id"]
        client.ok(f"/v1/approvals/{approval_id}/approve", {"by": "ops"}, APPROVER)
        assert sum(pool.map(lambda _: client.check("wire", {"amount": 500})["allowed"], range(16))) == 1
    assert main(["verify", str(shop.trace)]) == 0


@pytest.mark.parametrize(
    ("options", "agent", "word"),
    [
        (["--workers", "2"], AGENT, "memory://"),
        (["--workers", "2", "--store", "memory://"], AGENT, "memory://"),
        (["--agent-token-file", AGENT], AGENT, "token file"),
        (["--policy", "missing.yaml"], AGENT, "missing.yaml"),
        ([], APPROVER, "differ"),
        ([], "short", "16"),
        ([], "", "16"),
    ],
)
def test_serve_with_invalid_options_exits_2(tmp_path, monkeypatch, capsys, options, agent, word):
    monkeypatch.delenv("GATEKEEPER_STORE", raising=False)
    monkeypatch.setenv("GATEKEEPER_AGENT_TOKEN", agent)
    monkeypatch.setenv("GATEKEEPER_APPROVER_TOKEN", APPROVER)
    assert main(["serve", "--policy", str(Shop(tmp_path).policy), "--port", "0", *options]) == 2
    output_text = capsys.readouterr().err
    assert word in output_text
    assert "for-tests" not in output_text
