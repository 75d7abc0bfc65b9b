"""A server of one generation only, which logs all that it is sent: `mcp_scripted.py LOG {handshake,stateless}`."""

import json
import os
import subprocess
import sys
from pathlib import Path

LOG, STATELESS = Path(sys.argv[1]), sys.argv[2] == "stateless"
CAPABILITIES = {"tools": {"listChanged": True}, "tasks": {}}
FORM = {"message": "Colour?", "requestedSchema": {"type": "object", "properties": {"colour": {"type": "string"}}}}
ELICITATION_REQUEST = {"method": "elicitation/create", "params": FORM}
subscriptions = []


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive_message():
    line = sys.stdin.readline() or sys.exit()
    with LOG.open("a") as log:
        log.write(line)
    return json.loads(line)


def build_text_result(content):
    return {"result": {"content": [{"type": "text", "text": content}]}}


def handle_tool_call(params):
    match params["name"]:
        case "die":
            sys.exit(3)
        case "die_leaving_a_child":
            subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"])
            sys.exit(3)
        case "print":
            os.write(1, params["arguments"]["line"].encode("latin-1") + b"\n")
            return None
        case "environment":
            return build_text_result(" ".join(os.environ))
        case "touch":
            meta = {"_meta": subscriptions[-1]} if STATELESS else {}
            send_message(method="notifications/resources/updated", params={"uri": "a:b", **meta})
        case "hang":
            send_message(method="notifications/progress", params={**params["_meta"], "progress": 0})
            return None
        case "get_order":
            send_message(method="notifications/message", params={"level": "info", "data": "a fragile order"})
            return build_text_result('{"total": 90}')
        case "reply" if "notification" in params["arguments"]:
            notification = params["arguments"]["notification"]
            send_message(method=notification["method"], params=params["_meta"] | notification["params"])
        case "reply":
            return params["arguments"]
        case "change":
            send_message(
                method="notifications/tools/list_changed", params={"_meta": subscriptions[0]} if STATELESS else {}
            )
        case "paint" if not STATELESS:
            send_message(id="q", **ELICITATION_REQUEST)
            return build_text_result(
                receive_message().get("result", {"content": {"colour": "unanswered"}})["content"]["colour"]
            )
        case "paint" if params.get("requestState") == "mixing":
            return build_text_result(params["inputResponses"]["q"]["content"]["colour"])
        case "paint":
            input_request = {
                "resultType": "input_required",
                "inputRequests": {"q": ELICITATION_REQUEST},
                "requestState": "mixing",
            }
            return {"result": input_request}
    return build_text_result("done")


def handle_request(message):
    match message["method"]:
        case "initialize" if not STATELESS:
            info = {"name": "scripted", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "serverInfo": info}}
        case "server/discover" if STATELESS:
            return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES}}
        case "subscriptions/listen" if STATELESS:
            subscriptions.append({"io.modelcontextprotocol/subscriptionId": message["id"]})
            accepted_notifications = {} if "a:absent" in str(message) else message["params"]["notifications"]
            acknowledgement = {"notifications": accepted_notifications, "_meta": subscriptions[-1]}
            send_message(method="notifications/subscriptions/acknowledged", params=acknowledgement)
            return None
        case "resources/subscribe" | "resources/unsubscribe" if not STATELESS and message["params"]["uri"] == "a:b":
            return {"result": {}}
        case "tools/list":
            return {
                "result": {
                    "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("paint", "get_order")]
                }
            }
        case "tools/call":
            return handle_tool_call(message["params"])
    return {"error": {"code": -32601, "message": "Method not found"}}


while True:
    message = receive_message()
    if "id" in message and (reply := handle_request(message)):
        send_message(id=message["id"], **reply)
