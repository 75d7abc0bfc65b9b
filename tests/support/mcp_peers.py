"""Commands and messages for the MCP proxy, its clients and its upstream servers."""

import http.client
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from gatekeeper.integrations.mcp import messages as rpc

ROOT = Path(__file__).parents[2]
# Installed by .ci/node.
FILESYSTEM_SERVER = ROOT / ".venv-node/node_modules/.bin/mcp-server-filesystem"
INITIALIZE_REQUEST = rpc.build_request(
    0, "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
)


def build_call_request(tool, args, *, supports_elicitation=False, **extra_fields):
    meta = {
        rpc.VERSION_KEY: rpc.STATELESS_VERSION,
        rpc.CAPABILITIES_KEY: {"elicitation": {}} if supports_elicitation else {},
    }
    return rpc.build_request(1, "tools/call", {"name": tool, "arguments": args, "_meta": meta, **extra_fields})


def build_proxy_command(shop, *options):
    files = ["--policy", str(shop.policy), "--store", shop.store, "--trace", str(shop.trace)]
    return [sys.executable, "-m", "gatekeeper", "mcp", *files, *map(str, options)]


def build_sdk_server_command(shop):
    return [sys.executable, "-m", "tests.support.mcp_shop", str(shop.directory)]


def prepare_scripted_server(shop, generation):
    """Allow unlisted tools in the policy of `shop`, and return the command for a scripted server of `generation`."""
    shop.policy.write_text(shop.policy.read_text() + "unlisted_tools: allow\n")
    return [sys.executable, str(Path(__file__).with_name("mcp_scripted.py")), str(shop.directory / "sent"), generation]


@contextmanager
def start_mcp_server(command):
    """Run `command` and yield the URL that it prints at startup."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()


@contextmanager
def open_request(url, message, verb="POST", **headers):
    request_headers = {"content-type": "application/json"}
    if rpc.VERSION_KEY in rpc.get_object(rpc.get_object(message, "params"), "_meta"):
        name = message["params"]["name"]
        request_headers |= {"mcp-protocol-version": rpc.STATELESS_VERSION, "mcp-method": "tools/call", "mcp-name": name}
    request_headers |= {name.replace("_", "-"): value for name, value in headers.items()}
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(verb, "/mcp", rpc.encode_message(message) if message else None, request_headers)
        with connection.getresponse() as reply:
            yield reply


def post_message(url, message, **headers):
    with open_request(url, message, **headers) as reply:
        return reply.status, reply.read().decode()


def initialize_session(url):
    with open_request(url, INITIALIZE_REQUEST) as reply:
        reply.read()
        return {"mcp_session_id": reply.headers["mcp-session-id"]}
