import json
import re

import pytest
import structlog
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gatekeeper import Blocked, Gate
from tests.support.cli import run_cli

POLICY = """
records: {account: ''}
tools:
  echo: {parse: json, effects: [learn: account]}
  typed: {params: {password: integer, body: integer}}
  shaped: {schema: {type: object, additionalProperties: {enum: [1]}}}
  held: ''
  broken: ''
  quoted: ''
rules:
  held: {tools: [held], otherwise: ask, message: 'Look at {args}'}
  broken: {tools: [broken], require: 'all(args[name] > 1 and time(args[name]) > now for name in args)'}
  quoted: {tools: [quoted], require: 'args == account', message: 'Not {account}'}
"""
MARKER = "Zq7Zq7"
SECRET = f"{MARKER}x9"
TOKENS = [prefix + MARKER * 6 for prefix in ("ghp_", "sk-ant-", "sk_live_", "xoxb-", "AIza", "hf_", "glpat-", "gsk_")]
TEXTS = [
    *TOKENS,
    f"eyJ{MARKER * 2}.{MARKER * 2}.{MARKER}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{MARKER}\n-----END RSA PRIVATE KEY-----",
    f"postgresql://app:p@{SECRET}@db/shop",
    f"Authorization: Basic {SECRET}",
    f"Cookie: theme=dark; sid={SECRET}",
    f"curl -u me:{SECRET} example.test",
    f"PGPASSWORD=a,{SECRET} psql",
    f"login --db-password {SECRET}",
    f"[db]\npassword = {SECRET}",
    f"DB_PASS={SECRET}",
    f"my password is {SECRET}.",
    f"change the password to {SECRET}",
    f'password: str = "{SECRET}"',
    f'config["apiKey"] = "two {SECRET}"',
    f"<password>{SECRET}</password>",
    json.dumps({"pwd": f'a"{SECRET}'}),
    json.dumps({"credentials": {"primary": [SECRET]}}),
    json.dumps(json.dumps({"password": f'a"{SECRET}'})),
    f'{{"password": "{SECRET}',
]
SECRET_ARGUMENTS = [
    *({"body": text} for text in TEXTS),
    {"password": SECRET},
    {"password": f'"é\n{SECRET}'},
    {"password": SECRET * 60},
    {"body": {"users": [{"dbpassword": SECRET}]}},
    {"body": [{"name": "X-Api-Key", "value": SECRET}]},
    {"body": {TOKENS[0]: 1}},
]
ORDINARY = [
    "the secret to good tests",
    "The secret is patience, and the token is then parsed.",
    "Your password is incorrect. Reset your password to continue.",
    "Use Bearer authentication.",
    "max_tokens=4096, next_page_token=abc123",
    "password: string",
    "def login(password: str, token: Optional[str] = None): connect(password=password)",
    "token = lexer.next()",
    "for token in tokens: self.token = token; kind = 1 if token == other else 2",
    'password = input("Password: ")',
    "export API_KEY=$API_KEY PWD=/srv/app",
    "token: ${{ secrets.TOKEN }}",
    "spin: 12345, bypass=always1",
    {"max_tokens": 4096, "password": "string", "note": "a string"},
    {"properties": {"password": {"type": "string", "description": "What they log in with"}}},
]


@pytest.fixture
def telemetry(monkeypatch):
    provider, exporter, captured = TracerProvider(), InMemorySpanExporter(), structlog.testing.LogCapture()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    structlog.configure(processors=[captured])
    yield lambda: {"logs": captured.entries, "spans": [dict(s.attributes) for s in exporter.get_finished_spans()]}
    structlog.reset_defaults()


@pytest.mark.parametrize("args", SECRET_ARGUMENTS, ids=range(len(SECRET_ARGUMENTS)))
def test_secret_appears_in_no_output(args, tmp_path, telemetry):
    path, outputs = tmp_path / "trace.jsonl", {}
    with Gate.from_text(POLICY, trace=path, log_content=True) as gate:
        session = gate.session()
        session.record(session.check("echo", args), json.dumps(args))
        session.record(session.check("echo", args), f"unreadable: {args}")
        session.record(session.check("echo", args), error=f"refused {json.dumps(args)}")
        session.record(session.check("echo", args), args)
        calls = [(tool, args) for tool in ("typed", "shaped", "held", "broken", "absent")]
        calls += [("quoted", {}), ("echo", json.dumps(args)[:-1]), (TOKENS[0], {})]
        for number, (tool, call_args) in enumerate(calls):
            decision = session.check(tool, call_args)
            assert not decision.allowed
            outputs[str(number)] = [decision, str(Blocked(decision)), decision.error]
        session.rank(calls)
        outputs["approvals"] = gate.approvals()
    outputs |= telemetry() | {"trace": path.read_text()}
    outputs |= {
        output_format: run_cli("replay", path, "--format", output_format) for output_format in ("text", "jsonl")
    }
    assert outputs["logs"] and outputs["spans"] and outputs["approvals"] and outputs["jsonl"].rows
    output_texts = {name: str(output) for name, output in outputs.items()}
    leaks = {name: text[: text.index(MARKER)][-120:] for name, text in output_texts.items() if MARKER in text}
    assert not leaks, leaks


@pytest.mark.parametrize("body", ORDINARY, ids=range(len(ORDINARY)))
def test_ordinary_prose_and_code_are_not_masked(body):
    events = []
    Gate.from_text(POLICY, trace=events.append).session().check("echo", {"body": body})
    assert events[0]["args"] == {"body": body}


def test_short_password_is_masked_only_as_whole_token():
    events = []
    session = Gate.from_text(POLICY, trace=events.append).session()
    session.check("echo", {"password": "test", "body": "test the latest"})
    assert events[0]["args"]["body"] == f"{events[0]['args']['password']} the latest"


def get_denial_texts(args):
    events, (name,) = [], args
    rules = {"r": {"tools": "t", "require": f"all(item == null for item in args.{name})"}}
    policy = {"tools": {"t": ""}, "rules": rules, "redact": {"kinds": ["card"], "fields": ["salaries"]}}
    gate = Gate.from_text(json.dumps(policy), trace=events.append)
    return gate.session().check("t", args).message, json.dumps(events[-1]["reasons"]) + events[-1]["message"]


def test_message_masks_short_item_of_secret_argument():
    message, _ = get_denial_texts({"passwords": ["q7z"]})
    assert 'item "***" of passwords' in message
    assert "q7z" not in message


@pytest.mark.parametrize(("secret", "start"), [("ghp_" + "A1b2" * 9, "ghp_A"), ("4111111111111111", "41111")])
def test_truncated_loop_item_contains_no_partial_secret(secret, start):
    for padding in range(40, 210, 5):
        _, traced = get_denial_texts({"rows": ["y" * 90, f"{'x' * padding} {secret} and so on"]})
        assert start not in re.sub(r"secret:\w+", "", traced)


@pytest.mark.parametrize("salaries", [[98765, 87654], ["98765 EUR"], [{"net": 98765}]])
def test_trace_masks_each_item_of_redacted_field(salaries):
    _, traced = get_denial_texts({"salaries": salaries})
    assert "98765" not in re.sub(r"secret:\w+", "", traced)
