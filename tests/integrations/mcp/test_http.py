"""The proxy with HTTP on either side, given raw messages."""

import asyncio
import json
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from gatekeeper.cli import main
from gatekeeper.integrations.guidance import Guide
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.conversations import MAX_CONVERSATIONS, ConversationRegistry
from gatekeeper.integrations.mcp.upstream import Upstream
from tests.support.mcp_peers import (
    INITIALIZE_REQUEST,
    build_call_request,
    build_proxy_command,
    initialize_session,
    open_request,
    post_message,
    prepare_scripted_server,
    start_mcp_server,
)
from tests.support.requirements import require_module

require_module("mcp")

TOKEN = "the-token-of-the-agent"


@pytest.fixture(autouse=True)
def no_inherited_token(monkeypatch):
    monkeypatch.delenv("GATEKEEPER_AGENT_TOKEN", raising=False)


def test_http_requires_session_and_valid_host_and_origin(shop):
    slot = build_call_request("take_slot", {"number": 1})
    with start_mcp_server(
        build_proxy_command(shop, "--http", 0, "--", *prepare_scripted_server(shop, "stateless"))
    ) as url:
        assert "Gatekeeper-Session" in post_message(url, slot)[1]
        assert post_message(url, slot, gatekeeper_session="a", host="other.example")[0] == 421
        assert post_message(url, slot, gatekeeper_session="a", origin="http://other.example")[0] == 403
        assert post_message(url, slot, gatekeeper_session="a", content_type="text/plain")[0] == 415
        assert post_message(url, slot, gatekeeper_session="a", mcp_name="get_order")[0] == 400
        assert post_message(url, slot, mcp_session_id="unknown")[0] == 404
        assert ["done" in post_message(url, slot, gatekeeper_session=key)[1] for key in "aaab"] == [
            True,
            True,
            False,
            True,
        ]


def test_unreachable_upstream_is_reported(shop):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        upstream = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/mcp"
        with start_mcp_server(build_proxy_command(shop, "--http", 0, "--session", "a", "--upstream", upstream)) as url:
            assert "gave no answer" in post_message(url, build_call_request("wire", {"amount": 5}))[1]


def test_token_is_required_for_every_method_and_host(shop):
    (file := shop.directory / "token").write_text(TOKEN + "\n")
    options = ["--http", 0, "--session", "a", "--agent-token-file", file, "--allow-host", "Gate.example"]
    wire, bearer = build_call_request("wire", {"amount": 5}), f"Bearer {TOKEN}"
    with start_mcp_server(
        build_proxy_command(shop, *options, "--", *prepare_scripted_server(shop, "stateless"))
    ) as url:
        assert [post_message(url, wire, verb=verb)[0] for verb in ("POST", "GET", "DELETE")] == [401] * 3
        assert post_message(url, wire, authorization=bearer + "x")[0] == 401
        assert post_message(url, wire, authorization=bearer, host="other.example")[0] == 421
        assert not (shop.directory / "sent").exists()
        assert "done" in post_message(url, wire, authorization=bearer, host="gate.example:8000")[1]


@pytest.mark.parametrize(
    ("options", "token", "complaint"),
    [
        (["--http", "0.0.0.0:0"], None, "needs a token"),
        (["--http", "[::]:0"], None, "needs a token"),
        (["--http", "gate.example:0"], None, "needs a token"),
        (["--http", "0.0.0.0:0"], "", "16 to 1,024"),
        (["--allow-host", "gate.example"], None, "need --http"),
        (["--header", "Authorization=GATEKEEPER_AGENT_TOKEN"], TOKEN, "needs --upstream"),
    ],
)
def test_invalid_startup_options_exit_2(shop, monkeypatch, capsys, options, token, complaint):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it was about to listen"))
    if token is not None:
        monkeypatch.setenv("GATEKEEPER_AGENT_TOKEN", token)
    assert main(["mcp", "--policy", str(shop.policy), *options, "--", "true"]) == 2
    assert complaint in capsys.readouterr().err


def test_elicitation_is_not_sent_to_ambiguous_client(shop):
    hang, paint = build_call_request("hang", {}), build_call_request("paint", {}, supports_elicitation=True)
    hang["params"]["_meta"]["progressToken"] = 1
    command = build_proxy_command(
        shop, "--http", 0, "--session", "a", "--", *prepare_scripted_server(shop, "handshake")
    )
    with start_mcp_server(command) as url, open_request(url, hang) as pending_response:
        assert any(b"progress" in line for line in pending_response)
        assert "unanswered" in post_message(url, paint)[1]
        assert "Colour?" in post_message(url, paint, gatekeeper_session="mine")[1]


def test_stream_closes_when_replaced_or_session_ends(shop):
    with start_mcp_server(
        build_proxy_command(shop, "--http", 0, "--", *prepare_scripted_server(shop, "handshake"))
    ) as url:
        session = initialize_session(url)
        with open_request(url, {}, "GET", **session) as first, open_request(url, {}, "GET", **session) as second:
            first.read()
            assert post_message(url, {}, verb="DELETE", **session)[0] == 200
            second.read()


class UnresponsiveUpstream(Upstream):
    closed = False

    async def start(self):
        await asyncio.sleep(0)

    def send_message(self, message):
        pass

    async def close(self):
        self.closed = True


def test_only_idle_conversations_are_evicted(shop):
    async def run(gate):
        conversations = ConversationRegistry(UnresponsiveUpstream, gate.session, None, Guide(gate))
        started_conversations = await asyncio.gather(
            *(conversations.open_handshake(None) for _ in range(MAX_CONVERSATIONS + 2))
        )
        assert [name for name, _ in started_conversations if not conversations.find_conversation(name)] == [
            name for name, _ in started_conversations[:2]
        ]
        for _, busy in started_conversations[2:-1]:
            busy.relay.handle_client_message(INITIALIZE_REQUEST, [].append)
        newest = await conversations.open_stateless("new")
        assert conversations.find_conversation(started_conversations[-1][0]) is None
        newest.relay.handle_client_message(INITIALIZE_REQUEST, [].append)
        with pytest.raises(rpc.RpcError, match="limit"):
            await conversations.open_handshake(None)
        await conversations.close()
        assert all(conversation.relay.upstream.closed for _, conversation in started_conversations)

    with shop.gate() as gate:
        asyncio.run(run(gate))


class SingleProtocolHandler(BaseHTTPRequestHandler):
    """An upstream that supports one protocol version and paginates its tool list without end."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method, stateless = message["method"], self.server.stateless
        if stateless:
            is_valid = (
                self.headers["mcp-protocol-version"] == rpc.STATELESS_VERSION and self.headers["mcp-method"] == method
            )
        else:
            is_valid = method == "initialize" or self.headers["mcp-session-id"] == "theirs"
        if not is_valid:
            return self.reply(400, rpc.RpcError(rpc.INVALID_REQUEST, "Bad Request").to_response())
        if method == "tools/call":
            self.server.calls.append(self.headers)
        schema = {"type": "object", "properties": {"amount": {"type": "integer", "x-mcp-header": "Amount"}}}
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}},
            "server/discover": {"supportedVersions": [rpc.STATELESS_VERSION], "capabilities": {}},
            "tools/list": {"tools": [{"name": "wire", "inputSchema": schema}], "nextCursor": "more"},
        }.get(method, {"content": [{"type": "text", "text": "done"}]})
        return self.reply(200, rpc.build_response(message["id"], result)) if "id" in message else self.reply(202, {})

    def reply(self, status, message):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("mcp-session-id", "theirs")
        self.end_headers()
        self.wfile.write(rpc.encode_message(message) if message else b"")

    def log_message(self, *details):
        pass


@pytest.mark.parametrize("stateless", [False, True])
def test_upstream_receives_only_proxy_headers(shop, monkeypatch, stateless):
    monkeypatch.setenv("TOOLS_AUTH", "Bearer upstream\n")
    client_headers = {"authorization": "Bearer client", "mcp_param_amount": "900"}
    with ThreadingHTTPServer(("127.0.0.1", 0), SingleProtocolHandler) as server:
        server.stateless, server.calls = stateless, []
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        upstream = ["--upstream", f"http://127.0.0.1:{server.server_port}/mcp", "--header", "Authorization=TOOLS_AUTH"]
        with start_mcp_server(build_proxy_command(shop, "--http", 0, "--session", "a", *upstream)) as url:
            assert "done" in post_message(url, build_call_request("wire", {"amount": 5}), **client_headers)[1]
            assert (
                "done"
                in post_message(
                    url,
                    build_call_request("wire", {"amount": 5}, _meta={}),
                    **client_headers,
                    **initialize_session(url),
                )[1]
            )
            assert "done" in post_message(url, build_call_request("take_slot", {"number": 1}))[1]
        server.shutdown()
    received_headers = [(headers["authorization"], headers["mcp-param-amount"]) for headers in server.calls[:2]]
    assert received_headers == [("Bearer upstream", "5" if stateless else None)] * 2
