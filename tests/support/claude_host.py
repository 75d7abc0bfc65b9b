"""The real Claude Code, as claude-agent-sdk bundles it, talking to a scripted model on loopback."""

import asyncio
import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

# A subagent with this prompt tries one command.
SUBAGENT_PROMPT = "Make a file, please."


class _ScriptedModelHandler(BaseHTTPRequestHandler):
    """Reply with the first turn of `server.turns` that has no results yet, and store the tool results received."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        tool_outputs = self.server.told
        if request.get("tools"):
            (self.server.home / "last-request.json").write_text(json.dumps(request["messages"]))
            (self.server.home / "tools.json").write_text(json.dumps([tool["name"] for tool in request["tools"]]))
        for message in request.get("messages", []):
            for block in message["content"] if isinstance(message["content"], list) else []:
                if block["type"] == "tool_result":
                    parts = block.get("content", "")
                    text = parts if isinstance(parts, str) else "\n".join(part.get("text", "") for part in parts)
                    tool_outputs[block["tool_use_id"]] = text
        turns = enumerate(self.server.turns if request.get("tools") else [])
        if SUBAGENT_PROMPT in json.dumps(request.get("messages", [])[:1]):
            turns = [("sub", [("Bash", {"command": "touch made"})])]
        turn_index, calls = next(
            ((turn_index, calls) for turn_index, calls in turns if f"toolu_{turn_index}_0" not in tool_outputs), (0, [])
        )
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in _generate_stream_events(request.get("model"), turn_index, calls):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *details):
        pass


def _generate_stream_events(model, turn, calls):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{os.urandom(6).hex()}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    blocks = [
        (
            {"type": "tool_use", "id": f"toolu_{turn}_{call_index}", "name": tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(args)},
        )
        for call_index, (tool, args) in enumerate(calls)
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


@contextmanager
def serve_scripted_model(home, turns):
    """Serve a model that requests `turns`, and replace the whole environment to point at it.

    Yield a list that, on exit, holds the tool results that the model received in each turn.
    """
    home.mkdir(exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _ScriptedModelHandler) as server:
        server.turns, server.told, tool_outputs = turns, {}, []
        server.home = home
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {
            "PATH": os.defpath,
            "HOME": str(home),
            "TMPDIR": str(home),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1",
        }
        try:
            with mock.patch.dict(os.environ, environment, clear=True):
                yield tool_outputs
        finally:
            server.shutdown()
        tool_outputs += [
            [server.told.get(f"toolu_{turn_index}_{call_index}") for call_index in range(len(calls))]
            for turn_index, calls in enumerate(turns)
        ]


def run_claude_conversation(home, message, turns, options):
    """Send `message`, a prompt or a list of prompts, to Claude Code and return the tool results of each turn."""
    from claude_agent_sdk import ClaudeSDKClient

    async def send_prompts():
        async with ClaudeSDKClient(options) as client:
            for prompt in [message] if isinstance(message, str) else message:
                await client.query(prompt)
                async for _ in client.receive_response():
                    pass

    with serve_scripted_model(home, turns) as tool_outputs:
        asyncio.run(asyncio.wait_for(send_prompts(), 120))
    return tool_outputs


def create_permission_callback(approves, approval_requests=None):
    """Return a callback for Claude Code's permission prompt.

    `approves` is a boolean or a function of the tool's input.
    """
    from claude_agent_sdk import PermissionResultAllow, PermissionResultDeny

    async def answer_prompt(tool, args, context):
        if approval_requests is not None:
            approval_requests.append((tool, context.decision_reason))
        is_approved = approves(args) if callable(approves) else approves
        return PermissionResultAllow() if is_approved else PermissionResultDeny(message="The person said no.")

    return answer_prompt


def build_shop_server_config(shop):
    script = Path(__file__).with_name("claude_shop_server.py")
    environment = {"PYTHONPATH": str(Path(__file__).parents[2])}
    return {"shop": {"command": sys.executable, "args": [str(script), str(shop.directory)], "env": environment}}


def prefix_tool_names(turns):
    return [[(f"mcp__shop__{tool}", args) for tool, args in calls] for calls in turns]
