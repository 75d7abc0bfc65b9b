"""The shop's tools over MCP on stdio. It uses no MCP package, so that it starts quickly."""

import json
import sys

from gatekeeper import ToolFailed
from tests.support.shop import Shop


def handle_request(tools, method, params):
    if method == "initialize":
        server_info = {"name": "shop", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info}}
    if method == "tools/list":
        definitions = [{"name": name, "inputSchema": {"type": "object"}} for name in tools]
        # Claude Code overlaps only the calls of tools that claim this.
        return {"result": {"tools": [{**tool, "annotations": {"readOnlyHint": True}} for tool in definitions]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "no such method"}}
    try:
        text, failed = tools[params["name"]](**params["arguments"]), False
    except ToolFailed as error:
        text, failed = str(error), True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


if __name__ == "__main__":
    shop_tools = {tool.__name__: tool for tool in Shop(sys.argv[1]).tools()}
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = handle_request(shop_tools, request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
