import asyncio
import subprocess
import sys
from contextlib import suppress

import pytest
import structlog
from opentelemetry import trace
from opentelemetry.metrics import _internal as metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gatekeeper import Blocked, Gate, ToolFailed
from gatekeeper.errors import StoreError

POLICY = """
name: bank
records: {account: ''}
tools:
  read: {effects: [learn: account]}
  pay: {risk: args.amount}
rules:
  small: {tools: pay, require: args.amount < 800000, otherwise: ask, message: "{args.amount} is large"}
  named: {tools: pay, require: said(args.to), mode: shadow}
limits:
  daily: {tools: pay, sum: args.amount, max: 1000000, by: context.user}
"""


class TelemetryCapture:
    def __init__(self):
        self._spans, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces, self.meters = TracerProvider(), MeterProvider([self._reader], shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self._spans))
        self.host, self.logs = self.traces.get_tracer("host"), structlog.testing.LogCapture()

    def get_spans(self):
        return self._spans.get_finished_spans()

    def get_data_points(self):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {(m.name, *p.attributes.values()): p for m in scope.metrics for p in m.data.data_points}


@pytest.fixture
def telemetry(monkeypatch):
    capture = TelemetryCapture()
    # The public setters work only once in a process.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", capture.traces)
    monkeypatch.setattr(metrics, "_METER_PROVIDER", capture.meters)
    structlog.configure(processors=[capture.logs])
    yield capture
    structlog.reset_defaults()


@pytest.fixture
def gate():
    with Gate.from_text(POLICY) as gate:
        yield gate


@pytest.mark.parametrize("is_async", [False, True])
def test_decision_and_tool_spans_are_children_of_agent_span(telemetry, gate, is_async):
    def read():
        telemetry.host.start_span("query").end()

    async def read_async():
        read()

    tool = gate.tool(read_async if is_async else read, name="read")
    with telemetry.host.start_as_current_span("turn"), gate.session():
        if is_async:
            asyncio.run(tool())
        else:
            tool()
        with pytest.raises(Blocked):
            gate.tool(lambda: None, name="invented")()
    names = {span.context.span_id: span.name for span in telemetry.get_spans()}
    *spans, _ = telemetry.get_spans()
    assert [(s.name, names[s.parent.span_id], s.attributes.get("openinference.span.kind")) for s in spans] == [
        ("gatekeeper.decision read", "turn", "GUARDRAIL"),
        ("query", "execute_tool read", None),
        ("execute_tool read", "turn", "TOOL"),
        ("gatekeeper.outcome read", "turn", "GUARDRAIL"),
        ("gatekeeper.decision", "turn", "GUARDRAIL"),
    ]
    assert spans[2].attributes["gen_ai.operation.name"] == "execute_tool"
    assert spans[4].attributes["output.value"] == "deny: gate.unlisted-tool"
    assert all(span.status.is_unset for span in spans)


def test_host_tool_span_is_not_duplicated(telemetry, gate):
    with telemetry.host.start_as_current_span("execute_tool read"), gate.session():
        gate.tool(lambda: None, name="read")()
    assert [span.name for span in telemetry.get_spans()].count("execute_tool read") == 1


@pytest.mark.parametrize(("error", "kind"), [(ToolFailed, "tool_error"), (KeyError, "KeyError")])
def test_tool_failure_marks_only_tool_span(telemetry, gate, error, kind):
    @gate.tool
    def read():
        raise error("no")

    with gate.session(), pytest.raises(error):
        read()
    failed = [(span.name, span.attributes["error.type"]) for span in telemetry.get_spans() if not span.status.is_ok]
    assert failed == [("execute_tool read", kind)]


def test_metrics_have_bounded_label_cardinality(telemetry):
    now = [1000.0]
    with Gate.from_text(POLICY, clock=lambda: now[0]) as gate:
        session = gate.session(context={"user": "u"})
        for number in range(50):
            session.check(f"invented_{number}")
        pending = [session.check("pay", {"to": "a", "amount": amount}) for amount in (800001, 800002)]
        gate.approve(pending[0].approval_id, by="ops")
        session.record(session.check("pay", pending[0].args), "paid")
        now[0] += 90
        points = telemetry.get_data_points()
    assert points.pop(("gatekeeper.decision.duration", "bank")).count == 53
    assert {key: point.value for key, point in points.items()} == {
        ("gatekeeper.decisions", "bank", "(unlisted)", "deny"): 50,
        ("gatekeeper.decisions", "bank", "pay", "ask"): 2,
        ("gatekeeper.decisions", "bank", "pay", "allow"): 1,
        ("gatekeeper.blocks", "bank", "gate.unlisted-tool", "enforce"): 50,
        ("gatekeeper.blocks", "bank", "small", "enforce"): 2,
        ("gatekeeper.blocks", "bank", "named", "shadow"): 3,
        ("gatekeeper.limit.checks", "bank", "daily", "0"): 2,
        ("gatekeeper.limit.checks", "bank", "daily", "80"): 1,
        ("gatekeeper.outcomes", "bank", "pay", "succeeded"): 1,
        ("gatekeeper.approval.answers", "bank", "approved"): 1,
        ("gatekeeper.approvals.waiting", "bank"): 1,
        ("gatekeeper.approvals.oldest", "bank"): 90,
        ("gatekeeper.store.up", "bank"): 1,
        ("gatekeeper.policy.stale", "bank"): 0,
    }


def test_store_outage_appears_in_metrics(telemetry, gate, monkeypatch):
    def raise_store_error(*args, **options):
        raise StoreError("down")

    monkeypatch.setattr(type(gate.runtime.store), "transaction", raise_store_error)
    assert not gate.session().check("read").allowed
    points = telemetry.get_data_points()
    assert points["gatekeeper.blocks", "bank", "gate.failure", "enforce"].value == 1
    assert points["gatekeeper.store.up", "bank"].value == 0


@pytest.mark.parametrize("log_content", [False, True])
def test_content_appears_in_telemetry_only_with_log_content(telemetry, caplog, capfd, log_content):
    caplog.set_level("DEBUG")
    with Gate.from_text(POLICY, log_content=log_content) as gate:

        @gate.tool
        def read(query):
            if query == "planted-failing":
                raise ValueError("planted-error")
            return {"planted-key": "planted-result"}

        with gate.session(context={"user": "planted-context"}) as session:
            session.user_said("planted-message")
            session.given(records={"account": "planted-record"})
            read("planted-argument")
            with suppress(ValueError):
                read("planted-failing")
            session.check("read", '{"planted-malformed')
            session.check("pay", {"to": "planted-payee", "amount": "planted-type"})
            pending = session.check("pay", {"to": "planted-payee", "amount": 876543.25})
            gate.reject(pending.approval_id, by="planted-approver", note="planted-note")
            session.check("pay", pending.args)
            session.rank([("pay", {"to": "planted-payee", "amount": 765432.25})])
            session.record(session.check("pay", {"to": "x", "amount": 765432.25}), error="planted-refusal")
            metrics_text = str(telemetry.get_data_points())

    def find_leaks(output):
        # The last is what the limit has left, which gives the amount away.
        return [value for value in ("planted", "876543.25", "765432.25", "234567.75") if value in str(output)]

    assert len(telemetry.logs.entries) == 14
    for output in ([span.to_json() for span in telemetry.get_spans()], telemetry.logs.entries):
        assert len(find_leaks(output)) == (4 if log_content else 0)
    assert find_leaks([metrics_text, caplog.text, capfd.readouterr()]) == []


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_telemetry_exception_does_not_affect_call(telemetry, gate, hook):
    telemetry.traces.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    with gate.session() as session:
        assert gate.tool(lambda: "read", name="read")() == "read"
        assert session.running() == []


def test_telemetry_is_not_imported_without_provider():
    code = """if True:
        import sys, gatekeeper
        gate = gatekeeper.Gate.from_text("tools: {a: ''}")
        with gate.session():
            gate.tool(lambda: 1, name="a")()
        assert not {"opentelemetry", "structlog"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tool_span_has_dimensions(telemetry):
    policy = "tools: {read: }\ndimensions: [tenant]"
    with Gate.from_text(policy) as gate, gate.session(context={"tenant": "acme", "user": "planted"}):
        gate.tool(lambda: None, name="read")()
    (span,) = (span for span in telemetry.get_spans() if span.name == "execute_tool read")
    assert span.attributes["gatekeeper.dimension.tenant"] == "acme"
    assert "planted" not in str(dict(span.attributes))


def test_telemetry_that_is_configured_while_a_call_runs_receives_its_outcome(request):
    session = Gate.from_text("tools: {read: }").session()
    session.record(session.check("read"), "ok")  # the next call can use the call log
    decision = session.check("read")
    telemetry = request.getfixturevalue("telemetry")
    session.record(decision, "ok")
    assert [entry["event"] for entry in telemetry.logs.entries] == ["gatekeeper.outcome"]
