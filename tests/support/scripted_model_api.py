"""A Chat Completions server on loopback, whose replies come from a function of the request."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


def _split_into_deltas(message):
    """Yield `message` as a provider streams it, with the arguments of each call in two parts."""
    yield {"role": "assistant", "content": message.get("content")}
    for index, call in enumerate(message.get("tool_calls", ())):
        arguments = call["function"]["arguments"]
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": arguments[:3]}}]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": arguments[3:]}}]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", **self.server.get_reply(request)}
        finish = {"index": 0, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
        header = {"id": "reply", "created": 1, "model": request["model"], "object": "chat.completion"}
        if request.get("stream"):
            choices = [
                *({"index": 0, "delta": delta} for delta in _split_into_deltas(message)),
                {**finish, "delta": {}},
            ]
            chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": USAGE}]
            events = [json.dumps({**header, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
            body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        else:
            body = json.dumps({**header, "choices": [{**finish, "message": message}], "usage": USAGE})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@contextmanager
def serve_scripted_model():
    """Yield the server. Set its `get_reply` to a function from a request to the assistant's message."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
