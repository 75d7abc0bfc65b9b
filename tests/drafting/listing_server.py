"""An MCP server that lists one tool a page: `listing_server.py {handshake,stateless,circles,hangs,dies}`."""

import json
import sys

MODE = sys.argv[1]


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def build_page(cursor):
    if MODE == "dies":
        sys.exit(3)
    if MODE == "hangs":
        sys.exit(sys.stdin.read() and 0)
    if MODE == "handshake":  # it goes on only once its own question has an answer
        send_message(id="roots", method="roots/list")
        while json.loads(sys.stdin.readline()).get("id") != "roots":
            pass
    next_cursor = {"nextCursor": "1"} if MODE == "circles" else {"nextCursor": str(cursor + 1)} if cursor < 2 else {}
    return {"tools": [{"name": f"tool_{cursor}", "inputSchema": {"type": "object"}}], **next_cursor}


for line in sys.stdin:
    match message := json.loads(line):
        case {"method": "initialize"} if MODE != "stateless":
            send_message(id=message["id"], result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}})
        case {"method": "server/discover"} if MODE == "stateless":
            send_message(id=message["id"], result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
        case {"method": "tools/list"}:
            send_message(id=message["id"], result=build_page(int(message.get("params", {}).get("cursor", 0))))
        case {"method": _, "id": request_id}:
            send_message(id=request_id, error={"code": -32601, "message": "Method not found"})
