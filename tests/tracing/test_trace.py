import hashlib
import hmac
import json
import subprocess
import sys

import pytest
import structlog
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gatekeeper import Gate

POLICY = """
records: {account: ''}
tools: {login: {effects: [learn: account]}, pay: ''}
rules:
  known: {tools: [pay], require: args.card_pin == account.pin and args.to == account.name, otherwise: ask}
"""
TOKEN = "ghp_" + "a1B2" * 9
SECRETS = ["hunter2-planted", TOKEN, "86753091", "55501234"]
CONTENT = ["planted-message", "planted-name", "planted-payee", "planted-context", "planted-note"]
KINDS = ["message", "decision", "outcome", "decision", "approval", "ranking"]


def run_session(**options):
    with Gate.from_text(POLICY, clock=lambda: 1000.0, **options) as gate:
        session = gate.session("s", context={"user": "planted-context"})
        session.user_said(f"planted-message {TOKEN}")
        login = session.check("login", {"password": "hunter2-planted"})
        session.record(login, {"name": "planted-name", "pin": 86753091, "echo": "got hunter2-planted"})
        payment = {"to": "planted-payee", "card_pin": 55501234}
        gate.reject(session.check("pay", payment).approval_id, by="ops", note="planted-note")
        session.preview("pay", payment)
        session.rank([("pay", payment)])


def find_leaks(values, output):
    return [value for value in values if value in str(output)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.jsonl"


def test_trace_has_every_event_with_content_and_no_secrets(path):
    run_session(trace=path)
    events = [json.loads(line) for line in path.read_text().splitlines()]
    assert [event["event"] for event in events] == ["policy", *KINDS]
    assert len({(event["v"], event["policy"]) for event in events}) == 1
    assert events[4]["read"] == [{"record": "account", "from": events[2]["call"]}]
    assert events[3]["result"]["echo"] == "got " + events[2]["args"]["password"]
    assert find_leaks(SECRETS + CONTENT, events) == CONTENT
    assert sys.platform == "win32" or path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("key", [None, b"key"])
def test_hash_chain_continues_after_truncated_line(path, key):
    run_session(trace=path, trace_key=key)
    with path.open("ab") as file:
        file.write(b'{"v":1,"eve')
    run_session(trace=path, trace_key=key)
    lines = [line for line in path.read_bytes().splitlines() if line.endswith(b"}")]
    assert len(lines) == 13
    previous = "0" * 64
    for index, line in enumerate(lines):
        hashed_bytes = previous.encode() + line.rpartition(b',"hash"')[0]
        previous = (hmac.new(key, hashed_bytes, "sha256") if key else hashlib.sha256(hashed_bytes)).hexdigest()
        assert (json.loads(line)["seq"], json.loads(line)["hash"]) == (index, previous)


def test_rotated_trace_starts_with_policy_event(path):
    session = Gate.from_text(POLICY, trace=path).session()
    session.user_said("one")
    path.rename(path.with_suffix(".old"))
    session.user_said("two")
    assert [json.loads(line)["event"] for line in path.read_text().splitlines()] == ["policy", "message"]


@pytest.mark.parametrize("rotation", ["rename", "rename and create", "delete", "truncate"])
def test_two_writers_share_one_chain_after_rotation(path, rotation):
    with Gate.from_text(POLICY, trace=path) as first, Gate.from_text(POLICY, trace=path) as second:
        for gate in (first, second, first, second):
            gate.session().user_said("before")
        if rotation == "truncate":
            path.write_text("")
        else:
            path.unlink() if rotation == "delete" else path.rename(path.with_suffix(".old"))
        if rotation == "rename and create":
            path.touch()
        for gate in (first, second, first):
            gate.session().user_said("after")
    events = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(event["seq"], event.get("text")) for event in events] == [*enumerate([None, "after", "after", "after"])]


@pytest.mark.parametrize("log_content", [False, True])
def test_structlog_has_content_only_with_log_content(log_content):
    captured = structlog.testing.LogCapture()
    structlog.configure(processors=[captured])
    try:
        run_session(log_content=log_content)
    finally:
        structlog.reset_defaults()
    assert [entry["event"] for entry in captured.entries] == [f"gatekeeper.{kind}" for kind in KINDS]
    assert find_leaks(SECRETS + CONTENT, captured.entries) == (CONTENT if log_content else [])


def test_nothing_is_printed_while_structlog_is_unconfigured():
    code = "import structlog, gatekeeper; gatekeeper.Gate.from_text('name: x').session().check('a')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""


@pytest.mark.parametrize("log_content", [False, True])
def test_spans_nest_under_host_span_and_honor_log_content(monkeypatch, log_content):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    with provider.get_tracer("host").start_as_current_span("turn"):
        run_session(log_content=log_content)
    *spans, turn = exporter.get_finished_spans()
    assert [span.attributes["gatekeeper.event"] for span in spans] == KINDS
    assert {span.parent.span_id for span in spans} == {turn.context.span_id}
    assert (spans[3].name, spans[3].attributes["gatekeeper.rules"]) == ("gatekeeper.decision pay", ("known",))
    assert find_leaks(SECRETS + CONTENT, [span.to_json() for span in spans]) == (CONTENT if log_content else [])


def test_masking_preserves_event_structure():
    policy = """
    records: {key: '', 'item[k]': ''}
    tools:
      get_key: {read_only: true, params: {}, effects: [learn: key]}
      fetch: {read_only: true, params: {token: string}, effects: [learn: 'item[args.token]']}
      use: ''
    rules: {r: {tools: [use], require: 'item[key.token].ok'}}
    """
    events = []
    decision = Gate.from_text(policy, trace=events.append).session().check("use", {"password": "steps"})
    remedy = events[0]["remedy"]
    assert events[0]["args"]["password"].startswith("[secret:")
    assert remedy["kind"] == "steps"
    assert remedy["steps"][1]["references"] == {"token": {"step": 0, "path": ["token"]}}
    assert events[0]["reasons"][0]["state"] == decision.reasons[0].state
