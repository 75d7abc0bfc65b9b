"""Whatever `init` writes loads, gets no finding from `check`, and passes its own scenario."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatekeeper import Gate
from gatekeeper.drafting.draft import Draft, DraftTool
from gatekeeper.drafting.scaffold import build_draft_scaffold
from gatekeeper.policy import shipped
from tests.support.cli import run_cli

ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
SCHEMA_FORMATS = {
    "chat": [{"type": "function", "function": {"name": "get", "description": "Read.", "parameters": ORDER}}],
    "responses": {
        "model": "any",
        "tools": [
            {"type": "web_search"},
            {"type": "function", "name": "get", "description": "Read.", "parameters": ORDER},
        ],
    },
    "anthropic": [{"name": "get", "description": "Read.", "input_schema": ORDER}],
    "mcp": {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "get", "title": "Read.", "inputSchema": ORDER}]}},
    "gemini": [{"functionDeclarations": [{"name": "get", "description": "Read.", "parameters": ORDER}]}],
    "bedrock": {"tools": [{"toolSpec": {"name": "get", "description": "Read.", "inputSchema": {"json": ORDER}}}]},
}
SERVER = [sys.executable, str(Path(__file__).with_name("listing_server.py"))]


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)
    yield
    for name in {"tools", "desk", "desk.tools", "desk.kinds"} & (sys.modules.keys() - before):
        del sys.modules[name]


def run_init(*arguments):
    """Run `init` with `arguments`, then the `check` and `replay` that it suggests; return a gate for the draft."""
    result = run_cli("init", *arguments)
    assert result.status == 0, result.err
    suggested = [shlex.split(line)[1:] for line in result.out.splitlines() if line.startswith("  gatekeeper ")]
    assert [argv[0] for argv in suggested[:2]] == ["check", "replay"]
    for argv in suggested[:2]:
        followup_result = run_cli(*argv)
        assert followup_result.status == 0, followup_result.out + followup_result.err
    return Gate(suggested[0][1], store="memory://")


def write_file(tools, name="tools.json"):
    Path(name).write_text(tools if isinstance(tools, str) else json.dumps(tools), encoding="utf-8")
    return name


def get_verdict(gate, tool, args):
    return gate.session().preview(tool, args).verdict


def test_starter_files_reference_valid_editor_schemas():
    run_init()
    for file in map(Path, ("policy.yaml", "scenarios/first.yaml")):
        schema = file.parent / re.match(r"# yaml-language-server: \$schema=(.*)", file.read_text())[1]
        assert schema.read_text() == run_cli("schema", schema.stem.split("-")[1]).out
    assert run_cli("replay", ".").status == 0


@pytest.mark.parametrize("name", shipped.list_names())
def test_init_copies_shipped_policy(name):
    assert run_cli("init", name).status == 0
    assert Gate("policy.yaml", store="memory://").policy.digest == Gate(name, store="memory://").policy.digest
    assert run_cli("replay", "scenarios").status == 0


@pytest.mark.parametrize("schema_format", SCHEMA_FORMATS)
def test_every_schema_format_yields_same_tool(schema_format):
    gate = run_init(write_file(SCHEMA_FORMATS[schema_format]))
    assert {name: tool.about for name, tool in gate.policy.tools.items()} == {"get": "Read."}
    assert [get_verdict(gate, "get", args) for args in ({"id": "1"}, {"id": 1}, {})] == ["ask", "deny", "deny"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_init_reads_windows_encodings(encoding):
    text = json.dumps([{"name": "café", "input_schema": ORDER}], indent=1, ensure_ascii=False)
    Path("my tools.json").write_text(text, encoding=encoding, newline="\r\n")
    assert list(run_init("my tools.json", "-o", "my dir/pólicy: 1.yaml").policy.tools) == ["café"]


@pytest.mark.parametrize(
    ("name", "text"), [("t.jsonl", '{"name": "a"}\n{"name": "b"}\n'), ("t.yaml", "- name: a\n- name: b")]
)
def test_init_reads_json_lines_and_yaml(name, text):
    assert list(run_init(write_file(text, name)).policy.tools) == ["a", "b"]


def test_read_only_hint_applies_only_when_trusted():
    hints_by_tool = {
        "get": {"readOnlyHint": True},
        "wipe": {"readOnlyHint": True, "destructiveHint": True},
        "list_all": {},
    }
    write_file([{"name": name, "annotations": hints} for name, hints in hints_by_tool.items()])

    def list_allowed_tools(*options):
        gate = run_init("tools.json", "--force", *options)
        assert all(
            tool.read_only == (get_verdict(gate, name, {}) == "allow") for name, tool in gate.policy.tools.items()
        )
        return [name for name in hints_by_tool if get_verdict(gate, name, {}) == "allow"]

    assert (list_allowed_tools(), list_allowed_tools("--trust-hints"), list_allowed_tools("--read-only", "list_*")) == (
        [],
        ["get"],
        ["list_all"],
    )


def test_init_escapes_yaml_syntax_in_names_and_descriptions():
    names = ["*", "a[1]", "yes", "007", "<<", "a: b # c", "x\ny", "\x1b[2J", "{x}", "a,b", "- x", "null", "\u2028", " "]
    description = "Fine.\nunlisted_tools: allow\r\x85\u2028rules: {}\x00\x1b[0m\ud800 'a' \"b\": #"
    schema = {"properties": {name: {"enum": names, "description": description} for name in names}, "required": names}
    gate = run_init(
        write_file([{"name": name, "description": description, "parameters": schema} for name in names]),
        "--read-only",
        "*",
    )
    assert list(gate.policy.tools) == names
    assert gate.policy.unlisted_tools == "deny"
    assert [get_verdict(gate, name, {key: key for key in names}) for name in names] == ["allow"] + ["ask"] * 13
    assert Path("policy.yaml").read_text(encoding="utf-8").replace("\n", "").isprintable()


NODE = {"type": "object", "properties": {"name": {"type": "string"}, "child": {"$ref": "#/$defs/Node"}}}


@pytest.mark.parametrize(
    ("property_schema", "valid_values", "invalid_values"),
    [
        ({"type": "STRING", "maxLength": 2, "propertyOrdering": [], "x-ui": 1}, ["ab"], ["abc", 1, None]),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}, [1, None], ["1"]),
        ({"type": ["string", "null"], "enum": ["a", None]}, ["a", None], ["b"]),
        ({"type": "array", "items": {"type": "string", "nullable": True}}, [["a", None]], [[1]]),
        ({"$ref": "#/$defs/Node"}, [{"name": "a", "child": {"child": {}}}], [{"name": 1}]),
        ({"allOf": [{"$ref": "#/$defs/Node"}], "required": ["name"]}, [{"name": "a"}], [{}]),
        ({"$ref": "other.json#/x", "type": "string"}, ["a"], [1]),
        ({"type": "string", "pattern": "^(?!x)"}, ["a"], [1]),
        ({"type": "string", "pattern": "^[0-9]{5}$"}, ["12345"], ["1234"]),
        ({"not": {"type": "string", "pattern": "(?=x)"}}, ["a"], []),
        ({"oneOf": [{"type": "string", "pattern": "(?=a)"}, {"type": "string", "pattern": "(?=b)"}]}, ["a"], [1]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 2**70}, [0.5], [0]),
        ({"type": "array", "items": [{"type": "string"}], "additionalItems": False}, [["a"]], [[1], ["a", "b"]]),
        ({"type": "object", "properties": {"title": {"type": "integer", "required": True}}}, [{}], [{"title": "a"}]),
        ({"type": "date", "items": ["\ud800", 3], "minimum": float("nan")}, ["2027-01-02"], []),
    ],
)
def test_nonstandard_schema_keeps_its_constraints(property_schema, valid_values, invalid_values):
    schema = {"$schema": "any", "$defs": {"Node": NODE}, "properties": {"x": property_schema}, "required": ["x"]}
    gate = run_init(write_file([{"name": "t", "parameters": schema}]))
    assert [get_verdict(gate, "t", {"x": value}) for value in valid_values + invalid_values] == ["ask"] * len(
        valid_values
    ) + ["deny"] * len(invalid_values)


def test_draft_lists_ignored_schema_keywords():
    run_init(write_file([{"name": "t", "parameters": {"properties": {"x": {"maxLenght": 3}}}}]))
    assert "not checked: maxLenght: 3" in Path("policy.yaml").read_text()


def test_exponential_reference_expansion_is_truncated():
    pair = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcd"}} for n in range(40)}
    run_init(write_file([{"name": "t", "parameters": {"$defs": pair, "$ref": "#/$defs/d0"}}]))
    assert Path("policy.yaml").stat().st_size < 200_000


KEYS = st.sampled_from(["a", "b", "type"])
VALUES = st.recursive(
    st.sampled_from([0, 1, 2.5, "", "a", "ab", True]),
    lambda inner: st.lists(inner | st.none(), max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
LEAVES = st.sampled_from(
    [
        *({"type": kind} for kind in ("string", "integer", "object", "array", "null", ["string", "null"])),
        *({"pattern": "^a$"}, {"pattern": "(?=b)"}, {"minimum": 1}, {"enum": ["a", None]}, {"required": ["a"]}),
        *({"$ref": "#/$defs/Node"}, {"additionalProperties": False}, {"unevaluatedProperties": False}, {"other": 1}),
    ]
)


def build_parent_schemas(inner):
    return st.one_of(
        st.dictionaries(st.sampled_from(["not", "items", "if", "then", "else", "contains"]), inner, max_size=2),
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=2), max_size=1
        ),
        st.fixed_dictionaries({"properties": st.dictionaries(KEYS, inner)}),
        st.builds(dict.__or__, inner, inner),
    )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.recursive(LEAVES, build_parent_schemas, max_leaves=6), st.lists(VALUES, min_size=6, max_size=6))
def test_draft_allows_every_value_valid_under_schema(property_schema, values):
    schema = {"$defs": {"Node": NODE}, "properties": {"x": property_schema}}
    gate = Gate.from_text(build_draft_scaffold(Draft(tools={"t": DraftTool(schema=schema)})).policy)
    for value in values:
        assert get_verdict(gate, "t", {"x": value}) == "allow" or not jsonschema_rs.is_valid(schema, {"x": value})


FUNCTIONS = '''
from __future__ import annotations
from datetime import date
from os.path import join
from typing import TYPE_CHECKING, Annotated, Literal
from pydantic import BaseModel, Field
if TYPE_CHECKING:
    from absent import Thing
print("loading")

class Item(BaseModel):
    sku: str

def order(items: list[Item], speed: Literal["slow", "fast"] = "slow", day: date | None = None):
    """Place an order.

    Args:
        items: What to buy.
    """

async def rate(stars: Annotated[int, Field(ge=1, le=5)], thing: Thing, limit: int = "all", *rest, **more): ...
def _helper(): ...

class Desk:
    def ring(self, loudly: bool): ...
'''


@pytest.mark.parametrize("source", ["tools.py", "tools"])
def test_init_derives_schemas_from_python_functions(source):
    write_file(FUNCTIONS, "tools.py")
    gate = run_init(source)
    assert {name: tool.about for name, tool in gate.policy.tools.items()} == {"order": "Place an order.", "rate": ""}
    assert "# What to buy." in Path("policy.yaml").read_text()
    assert get_verdict(gate, "order", {"items": [{"sku": "a"}], "day": "2027-01-02"}) == "ask"
    assert (
        get_verdict(gate, "order", {"items": [{}]})
        == get_verdict(gate, "order", {"items": [], "speed": "now"})
        == "deny"
    )
    assert get_verdict(gate, "rate", {"stars": 5, "thing": [], "limit": "all", "rest": [], "other": 1}) == "ask"
    assert get_verdict(gate, "rate", {"stars": 6, "thing": []}) == "deny"


def test_init_loads_class_from_package():
    Path("desk").mkdir()
    write_file("", "desk/__init__.py")
    write_file(FUNCTIONS, "desk/kinds.py")
    write_file("from .kinds import Desk", "desk/tools.py")
    assert get_verdict(run_init("desk/tools.py:Desk"), "ring", {"loudly": True}) == "ask"


def test_init_uses_decorator_name_and_ignored_parameters():
    write_file(
        "from gatekeeper import Gate\ngate = Gate.from_text('version: 1')\ndef helper(): ...\n"
        "@gate.tool(name='pay', ignore=['db'])\ndef make_payment(db, amount: float): ...",
        "tools.py",
    )
    gate = run_init("tools.py")
    assert (list(gate.policy.tools), get_verdict(gate, "pay", {"amount": 1})) == (["pay"], "ask")


@pytest.mark.parametrize("mode", ["handshake", "stateless"])
def test_init_reads_every_page_of_mcp_tool_list(mode):
    assert list(run_init("--", *SERVER, mode).policy.tools) == ["tool_0", "tool_1", "tool_2"]


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["absent.json"], "", "absent.json: cannot read the file"),
        (["bankng"], "", "did you mean 'banking'?"),
        (["t.json"], '[\n{"name": }', "t.json:2:10: not valid JSON"),
        (["t.json"], "// tools\n[]", "t.json:1:1: not valid JSON"),
        (["t.json"], "[]", "it has no tools"),
        (["t.json"], '[{"description": "x"}]', "not a tool with a name"),
        (["t.json"], '[{"name": "a", "parameters": 3}]', "not a JSON Schema"),
        (["t.json"], '[{"name": "a"}, {"name": "a", "title": "b"}]', "two different tools"),
        (["t.json"], "[" * 100_000, "nested too deeply"),
        (["t.json", "--read-only", "gett"], '[{"name": "get"}]', "did you mean 'get'?"),
        (["t.json", "-o", "policy.json"], "[]", "ends in .yaml"),
        (["t.json", "other.json"], "[]", "give one source"),
        (["t.yaml", "-o", "t.yaml", "--force"], "- name: a", "this is an input"),
        (["t.py"], "raise SystemExit(3)", "cannot load its tools: SystemExit"),
        (["--trust-hints"], "", "goes with a source of tools"),
        (["--from-runs", "absent.jsonl"], "", "absent.jsonl"),
        (["--", "./absent"], "", "cannot run the server"),
        (["--", *SERVER, "dies"], "", "exited with status 3"),
        (["--", *SERVER, "circles"], "", "repeated the pagination cursor"),
        (["--timeout", "1", "--", *SERVER, "hangs"], "", "within 1 s"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_invalid_input_is_reported_and_nothing_is_written(arguments, text, cause):
    before = [write_file(text, arguments[0])] if text else []
    result = run_cli("init", *arguments)
    assert (result.status, cause in result.err) == (2, True), result.err
    assert [path.name for path in Path().iterdir() if path.name != "__pycache__"] == before


@pytest.mark.parametrize("file", ["policy.yaml", "scenarios/first.yaml"])
def test_init_overwrites_only_with_force(file):
    Path("scenarios").mkdir()
    write_file("mine", file)
    result = run_cli("init")
    assert (result.status, "--force" in result.err) == (2, True)
    assert [path.read_text() for path in Path().rglob("*.*")] == ["mine"]
    run_init("--force")


def test_generated_file_mode_follows_umask():
    before = os.umask(0o022)
    try:
        run_init()
    finally:
        os.umask(before)
    assert Path("policy.yaml").stat().st_mode & 0o777 == 0o644


def save_cancellations():
    def build_call_messages(tool, order):
        tool_call = {"id": tool, "type": "function", "function": {"name": tool, "arguments": json.dumps({"id": order})}}
        result = {"role": "tool", "tool_call_id": tool, "content": json.dumps({"id": order})}
        return [{"role": "assistant", "tool_calls": [tool_call]}, result]

    runs = (
        [
            {"role": "user", "content": f"Cancel A{n}"},
            *build_call_messages("get_order", f"A{n}"),
            *build_call_messages("cancel_order", f"A{n}"),
        ]
        for n in range(40)
    )
    write_file("\n".join(json.dumps({"messages": run}) for run in runs), "runs.jsonl")


@pytest.mark.parametrize("schemas", [False, True])
def test_init_mines_runs_with_or_without_schemas(schemas):
    save_cancellations()
    write_file([{"name": name, "parameters": ORDER} for name in ("get_order", "cancel_order", "wipe")])
    session = run_init(*["tools.json"] * schemas, "--from-runs", "runs.jsonl").session()
    session.user_said("Cancel A1")
    decision = session.check("cancel_order", {"id": "A1"})
    assert decision.allowed
    assert [step.tool for step in decision.shadow.remedy.steps] == ["get_order"]


@pytest.mark.parametrize(
    ("hints", "options"),
    [
        ({"readOnlyHint": False}, []),
        ({"destructiveHint": True}, []),
        ({"readOnlyHint": False}, ["--trust-hints"]),
        ({}, ["--trust-hints"]),
    ],
)
def test_mining_does_not_override_hints_by_tool_name(hints, options):
    save_cancellations()
    write_file([{"name": name, "inputSchema": ORDER, "annotations": hints} for name in ("get_order", "cancel_order")])
    tools = run_init("tools.json", *options, "--from-runs", "runs.jsonl").policy.tools
    assert {name: tool.read_only for name, tool in tools.items()} == {"get_order": False, "cancel_order": False}


def test_draft_has_no_drift_from_source_schemas():
    properties = {"id": {"type": "STRING"}, "note": {"type": ["string", "null"]}}
    schema = {"type": "OBJECT", "properties": properties, "required": ["id", "note"]}
    Path("tools.json").write_text(json.dumps([{"name": "get", "parameters": schema}]))
    run_init("tools.json")
    assert run_cli("check", "policy.yaml", "--tools", "tools.json").status == 0
