"""A webhook receiver on loopback, which verifies signatures with the Standard Webhooks library."""

import base64
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

from tests.support.requirements import require_module

SECRET = "whsec_" + base64.b64encode(b"a webhook key for the tests only").decode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.may_respond.wait(30)
        status = self.server.status
        (self.server.accepted if status == 200 else self.server.refused).put((body, dict(self.headers)))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class WebhookReceiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.status, self.accepted, self.refused, self.may_respond = 200, Queue(), Queue(), threading.Event()
        self.may_respond.set()
        self.environment = {"GATEKEEPER_NOTIFY": self.url, "GATEKEEPER_WEBHOOK_SECRET": SECRET}

    def wait_for_event(self):
        return require_module("standardwebhooks").Webhook(SECRET).verify(*self.accepted.get(timeout=60))


@contextmanager
def serve_receiver():
    with WebhookReceiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
