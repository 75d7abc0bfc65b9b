"""The labels that `init` proposes, and the findings of `check` about labels."""

import json
from pathlib import Path

import pytest
import yaml

from gatekeeper import Gate
from tests.support.cli import run_cli

PROSE = "Please find attached the minutes of the meeting that we held last week in Oslo"
LABELLED_TOOLS = """
tools:
  read_mail: {read_only: true, labels: [untrusted]}
  read_profile: {read_only: true, labels: [private]}
  send: {labels: {external: [to]}}
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_tool(name, *arguments, **annotations):
    schema = {"type": "object", "properties": {argument: {"type": "string"} for argument in arguments}}
    return {"name": name, "inputSchema": schema, "annotations": annotations}


def draft_labels(*arguments):
    result = run_cli("init", *arguments)
    assert result.status == 0, result.err
    return {name: tool["labels"] for name, tool in yaml.safe_load(Path("policy.yaml").read_text())["tools"].items()}


def list_finding_codes(text):
    Path("checked.yaml").write_text(text)
    findings = json.loads(run_cli("check", "checked.yaml", "--no-solver", "--format", "json").out)["findings"]
    return [finding["code"] for finding in findings if finding["code"] != "unguarded-tool"]


def test_init_proposes_labels_from_names_arguments_and_annotations():
    cases = [
        (build_tool("search_emails", "query"), {"untrusted": True, "private": True}),
        (build_tool("get_balance"), {"private": True}),
        (build_tool("fetch", "url"), {"untrusted": True, "external": ["url"]}),
        (build_tool("sendEmail", "to", "cc", "body"), {"external": ["to", "cc"]}),
        (build_tool("publish_status", "text"), {"external": True}),
        (build_tool("delete_email", "email_id"), {"destructive": ["email_id"]}),
        (build_tool("send_money", "recipient", "amount"), {"destructive": ["recipient"]}),
        (build_tool("compact", "path", destructiveHint=True), {"destructive": ["path"]}),
        (build_tool("ask_oracle", "topic", openWorldHint=True), {"untrusted": True, "external": True}),
        (build_tool("drop_table", "table", readOnlyHint=True, destructiveHint=False), {"destructive": ["table"]}),
        (build_tool("reply_to_ticket", "ticket_id", "text"), {"external": ["ticket_id"]}),
        (build_tool("restart_service", "service"), {"destructive": ["service"]}),
        (build_tool("get_build_output", "run_id"), {"untrusted": True}),
        (build_tool("shell", "command"), dict.fromkeys(["untrusted", "private", "external", "destructive"], True)),
        (build_tool("get_time"), {}),
    ]
    Path("tools.json").write_text(json.dumps([tool for tool, _ in cases]))
    assert draft_labels("tools.json", "--trust-hints") == {tool["name"]: labels for tool, labels in cases}
    text = Path("policy.yaml").read_text()
    assert text.count("# proposed: review") == len(cases)
    assert list_finding_codes(text) == []
    assert "unverified-recipient" in Gate("policy.yaml").policy.rules


def test_init_proposes_untrusted_fields_from_recorded_runs():
    calls = [
        ("list_items", {}, [{"id": 1, "sender": "kim@example.com", "note": PROSE}]),
        ("get_motd", {}, PROSE),
        ("get_time", {}, "12:00"),
        ("notify", {"to": "kim@example.com"}, "sent"),
    ]
    messages = [{"role": "user", "content": "Hello"}]
    for name, args, result in calls:
        call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        content = result if isinstance(result, str) else json.dumps(result)
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": name, "content": content},
        ]
    Path("runs.jsonl").write_text(json.dumps({"messages": messages}) + "\n")
    assert draft_labels("--from-runs", "runs.jsonl") == {
        "list_items": {"untrusted": ["note", "sender"]},
        "get_motd": {"untrusted": True},
        "get_time": {},
        "notify": {"external": ["to"]},
    }
    assert "include" not in yaml.safe_load(Path("policy.yaml").read_text())


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ("", ["unguarded-flow"]),
        ("rules: {short: {tools: send, require: len(args.body) < 500}}", ["unguarded-flow"]),
        ("rules: {soft: {tools: send, require: said(args.to), penalty: 1}}", ["unguarded-flow"]),
        ("rules: {named: {tools: send, require: said(args.to)}}", []),
        ("rules: {inside: {tools: send, require: args.to.endswith('@example.com')}}", []),
        ("rules: {approved: {labels: external, otherwise: ask}}", []),
        ("intended: {unguarded-flow: [send]}", []),
        ("include: [provenance]", []),
        ("include: [provenance]\nunlisted_tools: allow", ["unguarded-flow"]),
        ("  think: {read_only: true}\ninclude: [provenance]", ["unlabelled-tool"]),
        ("  think: {read_only: true, labels: []}\ninclude: [provenance]", []),
    ],
)
def test_check_reports_unguarded_flow_and_unlabelled_tool(addition, expected):
    assert list_finding_codes(LABELLED_TOOLS + addition) == expected


@pytest.mark.parametrize("label", ["[private]", "[untrusted]"])
def test_check_accepts_external_tool_without_both_inputs(label):
    assert list_finding_codes(LABELLED_TOOLS.replace(label, "[]")) == []


def test_check_ignores_labels_in_policy_without_them():
    assert list_finding_codes("tools: {think: {read_only: true}}") == []
