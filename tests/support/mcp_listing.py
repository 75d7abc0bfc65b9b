"""A server whose tools are in a JSON file, and answer with $LABEL and their name: `mcp_listing.py TOOLS`."""

import json
import os
import sys
from pathlib import Path

for line in sys.stdin:
    message = json.loads(line)
    name = message.get("params", {}).get("name")
    if name == "exit":
        sys.exit(3)
    if name == "announce":
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
    info = {"name": "listing", "version": "1"}
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info},
        "tools/list": {"tools": json.loads(Path(sys.argv[1]).read_text())},
        "tools/call": {"content": [{"type": "text", "text": f"{os.environ['LABEL']} {name}"}]},
    }.get(message.get("method"), {})
    if name:
        with Path(sys.argv[1]).with_suffix(".log").open("a") as log:
            print(name, file=log)
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
