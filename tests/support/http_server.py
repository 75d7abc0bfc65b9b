"""A real server on loopback, and a client that validates every exchange against the server's OpenAPI document."""

import http.client
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, NamedTuple

import jsonschema_rs

from tests.support.requirements import require_module

AGENT, APPROVER = "agent-token-for-tests", "approver-token-for-tests"


class HttpResponse(NamedTuple):
    status: int
    headers: Any
    body: Any


@cache
def _load_openapi_document():
    app = require_module("gatekeeper.integrations.http.app")
    return json.loads(json.dumps(app.get_openapi_document(None, None)))


def _validate_body(value, content_spec):
    schema = content_spec["content"]["application/json"]["schema"]
    jsonschema_rs.validate({**schema, "components": _load_openapi_document()["components"]}, value)


class ValidatingClient:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        # The operations that have answered 200.
        self.exercised = set()

    def send(self, path, body=None, token=AGENT, headers=(), timeout=30):
        """A dict is sent as JSON; anything else as it is."""
        method = "GET" if body is None else "POST"
        headers = {"Content-Type": "application/json", **dict(headers)}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            content = response.read()
        if response.headers["Content-Type"] != "application/json":
            return HttpResponse(response.status, response.headers, content)
        reply = HttpResponse(response.status, response.headers, json.loads(content))
        self._validate_exchange(method, path, body, reply)
        return reply

    def ok(self, path, body=None, token=AGENT):
        reply = self.send(path, body, token)
        assert reply.status == 200, reply.body
        return reply.body

    def check(self, tool, args=None, session="s", **extra_fields):
        return self.ok("/v1/check", {"session": session, "tool": tool, "args": args, **extra_fields})

    def record(self, decision, session="s", **outcome_fields):
        return self.ok("/v1/record", {"session": session, "call": decision["call"], **outcome_fields})

    def _validate_exchange(self, method, target, body, reply):
        path, _, query = target.partition("?")
        template = re.sub(r"(?<=^/v1/approvals/)[^/]+", "{approval_id}", path)
        operation = _load_openapi_document()["paths"].get(template, {}).get(method.lower())
        if operation is None:
            assert reply.status >= 400
            return
        _validate_body(reply.body, operation["responses"]["200" if reply.status == 200 else "default"])
        if reply.status == 200:
            self.exercised.add(operation["operationId"])
            assert set(re.findall(r"(\w+)=", query)) <= {parameter["name"] for parameter in operation["parameters"]}
            if isinstance(body, dict):
                _validate_body(body, operation["requestBody"])


@contextmanager
def serve_app(app):
    uvicorn, server = require_module("uvicorn"), require_module("gatekeeper.integrations.http.server")
    with server.create_listener("127.0.0.1", 0) as listener:
        uvicorn_server = uvicorn.Server(server.build_uvicorn_config(lambda: app))
        thread = threading.Thread(target=uvicorn_server.run, args=([listener],))
        client = ValidatingClient(listener.getsockname()[1])
        thread.start()
        try:
            yield client
        finally:
            uvicorn_server.should_exit = True
            thread.join()


def serve_gate(gate, context=None, host_names=(), approvers_file=None):
    require_module("starlette")
    from gatekeeper.integrations.http.app import create_app
    from gatekeeper.integrations.http.approver_directory import ApproverDirectory
    from gatekeeper.integrations.http.service import HttpService
    from gatekeeper.integrations.http.tokens import Tokens

    tokens = Tokens({"agent": AGENT.encode(), "approver": APPROVER.encode()})
    approvers = approvers_file and ApproverDirectory(str(approvers_file), tokens)
    return serve_app(create_app(HttpService(gate, tokens, context or {}, approvers), host_names))


@contextmanager
def start_server_process(shop, *options, **variables):
    """Run `gatekeeper serve` and yield a client and the startup output. Assert that nothing more is printed."""
    command = [sys.executable, "-m", "gatekeeper", "serve", "--policy", shop.policy, "--port", "0", *options]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GATEKEEPER_")}
    with subprocess.Popen(command, env=inherited | variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            output_text = ""
            while not (address := re.search(r"http://127\.0\.0\.1:(\d+)", output_text)):
                output_text += (line := process.stderr.readline())
                assert line, output_text
            yield ValidatingClient(int(address[1])), output_text
        finally:
            process.terminate()
        assert process.stderr.read() == ""
