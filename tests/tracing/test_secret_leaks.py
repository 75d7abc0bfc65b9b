import gzip
import json
import re
from base64 import b64decode

import pytest
import structlog
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gatekeeper import Gate
from gatekeeper.cli import main

POLICY = """
records: {account: ''}
tools: {login: {effects: [learn: account]}, fetch: '', pay: '', delete: ''}
rules:
  known_payee: {tools: [pay], require: args.note == account.note and args.note == context.note, otherwise: ask}
  own_account: {tools: [delete], require: args.note == context.note}
"""
SOURCES = ["argument", "result", "exception", "context", "session"]
TOKENS = {source: "ghp_" + f"{source}7Q".ljust(36, "x") for source in SOURCES}
EMAILS = {source: f"{source}7q@example.com" for source in SOURCES}
ORDINARY_VALUES = {source: f"sk-1234-fix-{source}" for source in SOURCES}


@pytest.fixture
def collect_outputs(tmp_path, monkeypatch, capsys):
    """Return a function that runs one session with `values` and returns the text of each output, by name."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    logs = structlog.testing.LogCapture()
    structlog.configure(processors=[logs])
    monkeypatch.chdir(tmp_path)
    store_url = f"sqlite:///{tmp_path}/gate.db"

    def collect(values, redact, password):
        (tmp_path / "policy.yaml").write_text(f"{POLICY}redact: {redact}")
        with Gate("policy.yaml", store=store_url, trace="trace.jsonl", log_content=True) as gate:
            model_text = run_session(gate, values, password)
            (approval,) = gate.approvals()
        outputs = {
            "model": model_text,
            "logs": json.dumps(logs.entries),
            "spans": "".join(span.to_json() for span in exporter.get_finished_spans()),
        }
        events = [json.loads(line) for line in (tmp_path / "trace.jsonl").read_text().splitlines()]
        last_decision = [event for event in events if event["event"] == "decision"][-1]
        for command in [
            "replay trace.jsonl --show all",
            *(f"replay trace.jsonl --policy policy.yaml --format {name}" for name in ("jsonl", "junit", "markdown")),
            "report trace.jsonl -o report.html",
            "export trace.jsonl --content --csv -",
            f"cut trace.jsonl --seq {last_decision['seq']} -o cut.yaml",
            "verify trace.jsonl",
            *(
                f"approvals {action} --store {store_url} --format {name}"
                for action in ("list", f"show {approval.id}")
                for name in ("text", "json")
            ),
        ]:
            exit_code = main(command.split())
            captured = capsys.readouterr()
            outputs[command] = captured.out + captured.err
            assert exit_code in (0, 1), outputs[command]
        outputs |= {name: (tmp_path / name).read_text() for name in ("trace.jsonl", "report.html", "cut.yaml")}
        for block in re.findall(r'<script type="text/plain"[^>]*>([^<]*)', outputs["report.html"]):
            outputs["report.html"] += gzip.decompress(b64decode(block)).decode()
        return outputs

    yield collect
    structlog.reset_defaults()


def run_session(gate, values, password):
    """Make an allowed, a failed, an asked and a denied call, and return the text for the model."""

    @gate.tool
    def login(note, password):
        return {"note": values["result"], "password": password}

    @gate.tool
    def fetch():
        raise OSError(2, "missing", values["exception"])

    with gate.session(values["session"], context={"note": values["context"]}) as session:
        result = login(values["argument"], password)
        with pytest.raises(OSError, match="missing") as caught:
            fetch()
        args = {"note": values["argument"], "password": password}
        return str([result, str(caught.value), *(session.check(tool, args).message for tool in ("pay", "delete"))])


@pytest.mark.parametrize(("values", "redact"), [(TOKENS, "[]"), (TOKENS, "[secrets]"), (EMAILS, "[secrets, personal]")])
def test_outputs_contain_no_secret_from_any_source(collect_outputs, values, redact):
    outputs = collect_outputs(values, redact, "Zq7Zq7x9")
    if redact == "[]":
        del outputs["model"]
    secret_values = [*values.values(), "Zq7Zq7x9"]
    if values is EMAILS:  # the model wrote the argument, and an approver must see the address that it approves
        for name in outputs:
            if name.startswith(("model", "approvals")):
                outputs[name] = outputs[name].replace(EMAILS["argument"], "")
    assert [(name, secret) for name, text in outputs.items() for secret in secret_values if secret in text] == []


@pytest.mark.parametrize("redact", ["[]", "[secrets, personal]"])
def test_outputs_preserve_ordinary_values(collect_outputs, redact):
    outputs = collect_outputs(ORDINARY_VALUES, redact, None)
    sources_by_output = {
        name: [source for source in SOURCES if ORDINARY_VALUES[source] in text] for name, text in outputs.items()
    }
    assert sources_by_output["model"] == ["argument", "result", "exception"]
    for name in ("trace.jsonl", "logs", "spans", "report.html", "cut.yaml"):
        assert sources_by_output[name] == ["argument", "result", "context", "session"], name
    for name in outputs:
        if name.startswith(("replay", "export", "approvals show")):
            # A message quotes the result only where the policy does not redact it.
            expected = ["argument", "session"] if name.startswith("export") else ["argument", "context", "session"]
            assert [source for source in sources_by_output[name] if source != "result"] == expected, name
        assert not re.search(r"\[(secret[: ]\w+|redacted \w+)\]", outputs[name]), name
