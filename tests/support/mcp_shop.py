"""The shop as a server of the official SDK: `python -m tests.support.mcp_shop DIRECTORY [http]`."""

import functools
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from gatekeeper import ToolFailed
from tests.support.shop import Shop

server = MCPServer("shop", log_level="CRITICAL")


def convert_tool_errors(tool):
    @functools.wraps(tool)
    def run(**args):
        try:
            return tool(**args)
        except ToolFailed as error:
            raise ToolError(str(error)) from None

    return run


@server.tool()
async def restock(ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    return "restocked"


@server.tool()
def crash() -> str:
    os._exit(1)


@server.resource("shop://hours")
def hours() -> str:
    return "nine to five"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


if __name__ == "__main__":
    for tool in Shop(sys.argv[1]).tools():
        server.add_tool(convert_tool_errors(tool))
    if sys.argv[2:]:
        listener = socket.create_server(("127.0.0.1", 0))
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
    else:
        server.run()
