"""What the MCP proxy adds to a tool call on stdio, beside proxies with no policy.

    python -m benchmarks.proxy [--calls N] [--bare-server] [--fastmcp PYTHON]

PYTHON is the interpreter of an environment that has fastmcp. The official client calls one server by every route
in turn, so that all of them meet the same load.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

from mcp import Client, StdioServerParameters

from benchmarks.serve import POLICY

SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("bank", log_level="ERROR")
@server.tool()
async def pay(id: int, amount: float) -> str:
    return "paid"
server.run()
"""
# It answers at once, with the text of a file if one is named. Two processes of the SDK's server can differ by as much
# as a proxy adds.
BARE_SERVER = """
import json, sys
offer = {"capabilities": {"tools": {}}}
results = {
    "initialize": {**offer, "protocolVersion": "2025-11-25", "serverInfo": {"name": "bank", "version": "1"}},
    "server/discover": {**offer, "supportedVersions": ["2026-07-28"]},
    "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "paid"}]},
}
for request in map(json.loads, sys.stdin):
    if sys.argv[1:] and request["method"] == "tools/call":
        with open(sys.argv[1]) as file:
            results["tools/call"]["content"][0]["text"] = file.read()
    if "id" in request:
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **results.get(request["method"], {})}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
UNGATED = """
import asyncio, sys
from gatekeeper.integrations.mcp.stdio_server import serve_stdio
from gatekeeper.integrations.mcp.upstream import ProcessUpstream
forward = lambda bridge, exchange: bridge.forward_request(exchange, exchange.params)
asyncio.run(serve_stdio(ProcessUpstream(sys.argv[1:]), forward, lambda method, result: result))
"""
FASTMCP = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
create_proxy(StdioTransport(sys.argv[1], sys.argv[2:])).run(show_banner=False, log_level="ERROR")
"""
WARM_UP = 20


def build_routes(directory: Path, source: str, fastmcp: str | None) -> dict[str, list[str]]:
    (policy := directory / "policy.yaml").write_text(POLICY)
    server = [sys.executable, "-c", source]
    return {
        "direct": server,
        "gatekeeper": [sys.executable, "-m", "gatekeeper", "mcp", "--policy", str(policy), "--", *server],
        "its relay, no gate": [sys.executable, "-c", UNGATED, *server],
        **({"fastmcp create_proxy": [fastmcp, "-c", FASTMCP, *server]} if fastmcp else {}),
    }


async def measure_routes(commands: dict[str, list[str]], mode: str, calls: int) -> dict[str, float]:
    """The median microseconds of a call by each route."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    order = random.Random(0)
    async with AsyncExitStack() as stack:
        clients = []
        for name, (command, *args) in commands.items():
            server = StdioServerParameters(command=command, args=args, env={"FASTMCP_CHECK_FOR_UPDATES": "off"})
            clients.append((name, await stack.enter_async_context(Client(server, mode=mode))))
        for number in range(WARM_UP + calls):
            order.shuffle(clients)
            for name, client in clients:
                start_time = time.perf_counter()
                result = await client.call_tool("pay", {"id": number, "amount": 5})
                times[name].append((time.perf_counter() - start_time) * 1e6)
                assert not result.is_error, result
    return {name: median(durations[WARM_UP:]) for name, durations in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--fastmcp", metavar="PYTHON")
    parser.add_argument("--bare-server", action="store_true", help="in place of the SDK's, for steadier figures")
    options = parser.parse_args()
    source = BARE_SERVER if options.bare_server else SERVER
    for generation, mode in {"handshake": "legacy", "stateless": "2026-07-28"}.items():
        with tempfile.TemporaryDirectory() as directory:
            medians = asyncio.run(
                measure_routes(build_routes(Path(directory), source, options.fastmcp), mode, options.calls)
            )
        direct = medians.pop("direct")
        print(f"{generation}: a direct call takes {direct:,.0f} µs")
        for name, durations in medians.items():
            ratio = (medians["gatekeeper"] - direct) / (durations - direct)
            beside = "" if name == "gatekeeper" else f"; gatekeeper adds {ratio:.2f} times that"
            print(f"  {name:22} adds {durations - direct:7,.0f} µs{beside}")


if __name__ == "__main__":
    main()
