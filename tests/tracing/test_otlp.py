"""The commands against a collector on loopback that reads real OTLP."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gatekeeper import Gate
from tests.support.cli import ROOT, run_cli
from tests.support.hook_runner import stop_workers
from tests.support.http_server import AGENT, APPROVER, start_server_process
from tests.support.requirements import require_module
from tests.support.shop import Shop

require_module("opentelemetry.exporter.otlp.proto.http")
protocol = require_module("opentelemetry.proto.collector.trace.v1.trace_service_pb2")

TRACE, PARENT = "ab" * 16, "cd" * 8
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
TOKENS = {"GATEKEEPER_AGENT_TOKEN": AGENT, "GATEKEEPER_APPROVER_TOKEN": APPROVER}
PROTOBUF = "application/x-protobuf"


class CollectorHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        status, kind, body = self.server.reply
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Location", "/login")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *details):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), CollectorHandler)
        self.posts, self.reply, self.url = [], (200, PROTOBUF, b""), f"http://127.0.0.1:{self.server_port}"

    def get_bodies(self, signal):
        return b"".join(body for path, _, body in self.posts if path == f"/v1/{signal}")

    def spans(self):
        request = protocol.ExportTraceServiceRequest.FromString(self.get_bodies("traces"))
        return [span for item in request.resource_spans for scope in item.scope_spans for span in scope.spans]


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def trace(tmp_path):
    path, now = tmp_path / "trace.jsonl", [1715785200.0]
    with Gate.from_text("tools: {read: ''}", trace=path, clock=lambda: now[0]) as gate:
        for session, tool in [("a", "read"), ("b", "read"), ("a", "write")]:
            gate.session(session).check(tool, {"q": "planted"})
            now[0] += 60
    return path


def test_export_sends_one_trace_per_session_with_original_times(collector, trace):
    assert run_cli("export", trace, "--endpoint", collector.url).status == 0
    first, other, denied, root, other_root = collector.spans()
    assert [span.start_time_unix_nano / 1e9 - 1715785200 for span in (root, first, other, denied)] == [0, 0, 60, 120]
    assert first.parent_span_id == denied.parent_span_id == root.span_id
    assert other.trace_id == other_root.trace_id != root.trace_id
    assert root.end_time_unix_nano >= denied.end_time_unix_nano
    attributes = {item.key: item.value.string_value for item in denied.attributes}
    assert (attributes["openinference.span.kind"], attributes["gatekeeper.verdict"], denied.status.code) == (
        "GUARDRAIL",
        "deny",
        0,
    )
    assert b"planted" not in collector.get_bodies("traces")
    run_cli("export", trace, "--endpoint", collector.url, "--content")
    assert b"planted" in collector.get_bodies("traces")


def test_repeated_export_has_same_ids_unless_policy_differs(collector, trace, tmp_path):
    (policy := tmp_path / "new.yaml").write_text("tools: {write: }")
    id_sets = []
    for options in ([], [], ["--policy", policy]):
        collector.posts.clear()
        run_cli("export", trace, "--endpoint", collector.url, *options)
        id_sets.append({span.span_id: span.trace_id for span in collector.spans()})
    assert (len(id_sets[0]), id_sets[0]) == (5, id_sets[1])
    assert id_sets[0].keys().isdisjoint(id_sets[2])


@pytest.mark.parametrize(("setting", "expected"), [("", None), ("dimensions: [tenant]", "acme")])
def test_live_and_exported_spans_have_conversation_and_only_named_context(collector, tmp_path, setting, expected):
    (policy := tmp_path / "policy.yaml").write_text(f"tools: {{read: }}\n{setting}")
    script = f"""
from gatekeeper import Gate
from gatekeeper.tracing.otlp import configure_from_environment
with configure_from_environment(), Gate({str(policy)!r}, trace={str(tmp_path / "t.jsonl")!r}) as gate:
    gate.session("chat", context=dict(tenant="acme", user="planted")).check("read")
"""
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}, check=True
    )
    run_cli("export", tmp_path / "t.jsonl", "--endpoint", collector.url)
    attributes = [{item.key: item.value.string_value for item in span.attributes} for span in collector.spans()]
    assert [(a["gen_ai.conversation.id"], a.get("gatekeeper.dimension.tenant")) for a in attributes] == [
        ("chat", expected)
    ] * 3
    bodies = b"".join(body for _, _, body in collector.posts)
    assert (b"planted" in bodies, b"acme" in bodies) == (False, bool(expected))


def test_export_uses_otel_variables_without_sampling(collector, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    call = {"id": "c", "type": "function", "function": {"name": "get_order", "arguments": '{"order_id": "planted"}'}}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "{}"}]
    (chat := tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "planted"}, *turn * 300]))
    assert run_cli("export", chat, "--policy", Shop(tmp_path).policy).status == 0
    *spans, _ = collector.spans()
    assert [span.name for span in spans] == ["gatekeeper.decision get_order", "execute_tool get_order"] * 300
    assert len({span.start_time_unix_nano for span in spans}) == 600
    assert [headers["x-team"] for _, headers, _ in collector.posts] == ["blue", "blue"]
    assert b"planted" not in collector.get_bodies("traces")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, PROTOBUF, b""), "status 401"),
        ((302, PROTOBUF, b""), "status 302"),
        ((200, "text/html", b"Log in"), "web page"),
        ((200, PROTOBUF, b"\n\x02\x08\x02"), "rejected 2 spans"),
    ],
)
def test_rejected_export_exits_2(collector, trace, reply, cause):
    collector.reply = reply
    completed = run_cli("export", trace, "--endpoint", collector.url)
    assert (completed.status, cause in completed.err, "Exported" in completed.err) == (2, True, False)


def test_undeliverable_export_exits_2(trace, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for endpoint, cause in [(f"http://{address}", "could not be reached"), (address, "http://")]:
            completed = run_cli("export", trace, "--endpoint", endpoint)
            assert (completed.status, cause in completed.err) == (2, True)
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
        assert "OTEL_SDK_DISABLED" in run_cli("export", trace, "--endpoint", f"http://{address}").err


def test_serve_uses_parent_span_and_flushes_on_shutdown(collector, tmp_path):
    require_module("uvicorn")
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "front-gate", **TOKENS}
    with start_server_process(Shop(tmp_path), **variables) as (client, _):
        body = {"session": "s", "tool": "ship", "args": {"order_id": "planted"}}
        for parent in (TRACEPARENT, "nonsense"):
            assert client.send("/v1/check", body, headers={"traceparent": parent}).status == 200
    nested, root_span = collector.spans()
    assert (nested.trace_id.hex(), nested.parent_span_id.hex(), root_span.parent_span_id) == (TRACE, PARENT, b"")
    assert b"gatekeeper.approvals.waiting" in collector.get_bodies("metrics")
    assert all(b"front-gate" in body and b"planted" not in body for _, _, body in collector.posts)


def call_through_proxy(tmp_path, **variables):
    require_module("mcp")
    from tests.support.mcp_peers import build_call_request, build_proxy_command, prepare_scripted_server

    shop, request = Shop(tmp_path), build_call_request("wire", {"amount": 5})
    request["params"]["_meta"]["traceparent"] = TRACEPARENT
    command = build_proxy_command(shop, "--", *prepare_scripted_server(shop, "stateless"))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | variables, cwd=ROOT, text=True, **pipes) as process:
        try:
            print(json.dumps(request), file=process.stdin, flush=True)
            assert "result" in json.loads(process.stdout.readline())
            _, stderr = process.communicate(timeout=25)
        finally:
            process.kill()
    assert (process.returncode, shop.get_outcomes("wire")) == (0, ["succeeded"])
    return stderr


def test_proxy_spans_use_client_parent_span(collector, tmp_path):
    call_through_proxy(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_METRICS_EXPORTER="none")
    assert [(span.name, span.parent_span_id.hex()) for span in collector.spans()] == [
        (name, PARENT) for name in ("gatekeeper.decision wire", "execute_tool wire", "gatekeeper.outcome wire")
    ]
    assert not collector.get_bodies("metrics")


def test_unresponsive_collector_blocks_neither_call_nor_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        url = f"http://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        short_intervals = {"OTEL_BSP_SCHEDULE_DELAY": "1", "OTEL_METRIC_EXPORT_INTERVAL": "10"}
        call_through_proxy(
            tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_TIMEOUT="3600", **short_intervals
        )


def test_invalid_settings_are_reported_and_calls_continue(collector, tmp_path):
    diagnostics = call_through_proxy(
        tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_EXPORTER_OTLP_PROTOCOL="grpc"
    )
    assert "only http/protobuf" in diagnostics
    assert not collector.posts


def test_hook_worker_exports_decisions(collector, hook_environment):
    hook_environment.variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    for call_id in ("starts the worker", "reaches it"):
        hook_environment.send_event(
            hook_environment.build_event("PreToolUse", "Bash", {"command": "ls planted"}, call_id), "--policy", "coding"
        )
    stop_workers(hook_environment.home)
    assert "gatekeeper.decision Bash" in [span.name for span in collector.spans()]
    assert b"gatekeeper.decisions" in collector.get_bodies("metrics")
    assert not any(b"planted" in body for _, _, body in collector.posts)
