"""Files as people really save them give the same result as clean ones, or a message that names the cause."""

import codecs
import json
import unicodedata

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli

POLICY = """\
tools:
  pay: {params: {to: string}}
rules:
  named:
    tools: [pay]
    require: >
      said(args.to)
      and now < time('2027-01-02T12:00:00Z')
    message: Demandez à l'utilisateur.
"""
SCENARIO = """\
now: 2027-01-02T10:00:00Z
steps:
  - user: |
      Pay Zoë,
      please.
  - {call: pay, args: {to: Zoë}}
  - {call: pay, args: {to: Zoe}}
"""
CALLS = [{"role": "assistant", "tool_calls": [{"name": "pay", "arguments": {"to": to}}]} for to in ("Zoë", "Zoe")]
MESSAGES = [{"role": "user", "content": "Pay Zoë, please.", "timestamp": "2027-01-02T10:00:00Z"}, *CALLS]
FILES = {
    "policy.yaml": POLICY,
    "scenario.yaml": SCENARIO,
    "transcript.json": json.dumps({"task_id": 1, "messages": MESSAGES}, indent=2, ensure_ascii=False) + "\n",
    "transcript.jsonl": "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in MESSAGES),
}
EXPECTED = [("Zoë", "allow", []), ("Zoe", "deny", ["Demandez à l'utilisateur."])]

FILE_VARIANTS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: f"\n\n{text}\n \n".encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


def replay_file(tmp_path, name, content):
    directory = tmp_path / "Mes données (copy 2)"
    directory.mkdir()
    for file_name, text in FILES.items():
        (directory / file_name).write_bytes(content if file_name == name else text.encode())
    input_name = "scenario.yaml" if name == "policy.yaml" else name
    now = ["--now", "2027-01-02T10:00:00Z"] * name.endswith("jsonl")
    return run_cli("replay", directory / input_name, "--policy", directory / "policy.yaml", "--format", "jsonl", *now)


def summarize_decisions(result):
    assert (result.status, result.err) == (0, "")
    return [
        (row["args"]["to"], row["verdict"], [reason["message"] for reason in row["reasons"]]) for row in result.rows
    ]


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("name", FILES)
def test_bom_and_whitespace_do_not_affect_result(tmp_path, name, variant):
    assert summarize_decisions(replay_file(tmp_path, name, FILE_VARIANTS[variant](FILES[name]))) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_other_encoding_is_read_or_reported(tmp_path, name, encoding):
    result = replay_file(tmp_path, name, FILES[name].encode(encoding))
    if (name, encoding) == ("transcript.json", "utf-16"):  # as PowerShell's `>` writes it
        assert summarize_decisions(result) == EXPECTED
    else:
        assert result.status == 2
        assert "not UTF-8" in result.err


@pytest.mark.parametrize(
    "timestamp", ["2027-01-02 10:00:00", "2027-01-02T15:30+05:30", "2027-01-02T11:00:00.000+0100", "2027-01-02"]
)
@pytest.mark.parametrize("name", ["scenario.yaml", "transcript.json"])
def test_iso_8601_variants_are_accepted(tmp_path, name, timestamp):
    assert (
        summarize_decisions(
            replay_file(tmp_path, name, FILES[name].replace("2027-01-02T10:00:00Z", timestamp).encode())
        )
        == EXPECTED
    )


@pytest.mark.parametrize("timestamp", ["02/01/2027 10:00", "2 Jan 2027", "1798884000"])
@pytest.mark.parametrize("name", ["policy.yaml", "scenario.yaml", "transcript.json"])
def test_non_iso_timestamp_is_reported(tmp_path, name, timestamp):
    text = FILES[name].replace("2027-01-02T10:00:00Z", timestamp).replace("2027-01-02T12:00:00Z", timestamp)
    result = replay_file(tmp_path, name, text.encode())
    assert result.status == 2
    assert "ISO 8601" in result.err


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("said(args.to)\xa0and true", "no-break space"),
        ("said(\u201cZoë\u201d)", "curly quotes"),
        ("not has(args.nº)", "write ['nº']"),
    ],
)
def test_typographic_character_in_expression_is_reported(tmp_path, expression, cause):
    assert cause in replay_file(tmp_path, "policy.yaml", POLICY.replace("said(args.to)", expression).encode()).err


def test_decomposed_accent_in_name_is_normalized():
    text = unicodedata.normalize("NFD", "tools: {t: }\nrules: {r: {tools: t, require: args.prénom == 'a'}}")
    assert Gate.from_text(text).session().preview("t", {"prénom": "a"}).allowed
