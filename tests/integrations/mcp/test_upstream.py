"""The proxy in front of an HTTP server that rejects, redirects or expires requests, or declares an output schema."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import jsonschema_rs
import pytest

from gatekeeper.integrations.mcp import messages as rpc
from tests.support.mcp_peers import (
    build_call_request,
    build_proxy_command,
    initialize_session,
    post_message,
    start_mcp_server,
)
from tests.support.requirements import require_module

require_module("mcp")

POLICY = """
tools:
  wire: ''
  get_account: {}
redact: [{tools: [get_account], fields: [pin, owner, codes, tier]}, email]
"""
ACCOUNT = {"pin": 4821, "owner": {"age": 40}, "codes": [1, 2], "tier": "gold", "balance": 7}
SCHEMA = {
    "type": "object",
    "properties": {
        "pin": {"oneOf": [{"type": "integer", "minimum": 1000}, {"type": "null"}]},
        "owner": {"$ref": "#/$defs/Owner"},
        "codes": {"type": "array", "items": {"type": "integer"}},
        "tier": {"enum": ["gold"]},
        "balance": {"type": "integer", "description": "In cents"},
    },
    "$defs": {"Owner": {"type": "object", "required": ["age"]}},
}


class UpstreamHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        message, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        method = message["method"]
        if server.location and self.path == "/mcp":
            return self.reply(307, location=server.location)
        if method != "initialize" and self.headers["mcp-session-id"] != server.session_id:
            return self.reply(404)
        if method == "tools/call" and server.errors:
            return self.reply(*server.errors.pop())
        server.methods.append(method)
        tools = [{"name": name, "inputSchema": {}, "outputSchema": SCHEMA} for name in ("get_account", "wire")]
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}},
            "tools/list": {"tools": tools},
            "resources/read": {"contents": [{"uri": "file:///a", "text": "to kim@example.com"}]},
            "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": "to kim@example.com"}}]},
        }.get(method, {"content": [{"type": "text", "text": "done"}], "structuredContent": ACCOUNT})
        return self.reply(200, rpc.build_response(message["id"], result)) if "id" in message else self.reply(202)

    def reply(self, status, message=None, location=""):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("mcp-session-id", self.server.session_id)
        if location:
            self.send_header("location", location)
        self.end_headers()
        self.wfile.write(rpc.encode_message(message) if message else b"")

    def log_message(self, *details):
        pass


@pytest.fixture
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), UpstreamHandler) as server:
        server.location, server.session_id, server.errors, server.methods = "", "first", [], []
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def send_to_proxy(shop, upstream, monkeypatch):
    monkeypatch.delenv("GATEKEEPER_AGENT_TOKEN", raising=False)
    shop.policy.write_text(POLICY)
    options = ["--http", 0, "--session", "chat", "--upstream", f"http://127.0.0.1:{upstream.server_port}/mcp"]
    with start_mcp_server(build_proxy_command(shop, *options)) as url:
        session = initialize_session(url)
        yield lambda message: post_message(url, message, **session)[1]


WIRE = build_call_request("wire", {"amount": 5}, _meta={})


def test_call_rejected_by_http_status_is_not_run(shop, upstream, send_to_proxy):
    for error in [(401,), (403,), (413,), (429, rpc.RpcError(-32000, "Slow down").to_response())]:
        upstream.errors.append(error)
        assert "wire was not run" in send_to_proxy(WIRE)
    upstream.errors.append((502,))
    assert "not known whether" in send_to_proxy(WIRE)
    assert shop.get_outcomes("wire") == ["not_run"] * 4 + ["lost"]


def test_redirect_is_followed_only_on_the_same_origin(upstream, send_to_proxy):
    upstream.location = "/mcp/"
    assert "done" in send_to_proxy(WIRE)
    for location in ("/mcp", f"http://localhost:{upstream.server_port}/mcp/"):
        upstream.location = location
        assert "wire was not run" in send_to_proxy(WIRE)
    assert upstream.methods.count("tools/call") == 1


def test_expired_session_is_initialized_again(upstream, send_to_proxy):
    assert "done" in send_to_proxy(WIRE)
    upstream.session_id, upstream.methods = "second", []
    assert "done" in send_to_proxy(WIRE)
    assert upstream.methods == ["initialize", "notifications/initialized", "tools/call"]


def test_redacted_result_conforms_to_the_listed_output_schema(send_to_proxy):
    def get_result(message):
        return json.loads(send_to_proxy(message).rpartition("data: ")[2])["result"]

    redacted_tool, _ = get_result(rpc.build_request(1, "tools/list", {}))["tools"]
    content = get_result(build_call_request("get_account", {}, _meta={}))["structuredContent"]
    assert "4821" not in str(content)
    jsonschema_rs.validate(redacted_tool["outputSchema"], content)
    assert redacted_tool["outputSchema"]["properties"]["balance"]["description"] == "In cents"


def test_resources_and_prompts_are_redacted(send_to_proxy):
    for method in ("resources/read", "prompts/get"):
        assert "to [redacted email]" in send_to_proxy(rpc.build_request(1, method, {}))
