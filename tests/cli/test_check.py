"""`gatekeeper check` as a command: its output, its exit status and the files that it writes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import SHOP, FakeTerminal, run_cli

UNSAFE_POLICY = SHOP.read_text().replace("require: label_printed(args.order_id)", "require: said(args.order_id)")


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())
    return name


def run_check_json(*arguments):
    completed = run_cli("check", *arguments, "--format", "json")
    return completed.status, json.loads(completed.out)


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_finding_includes_location_cause_and_fix(save):
    completed = run_cli(
        "check", write_file("my é.yaml", save("tools:\n  a: {read_only: true, cost: -2}\n")), "--no-solver"
    )
    assert completed.status == 1
    assert completed.out.splitlines() == [
        "my é.yaml:2:30: the cost is -2, and ranking counts anything negative as 0 [negative-cost]",
        "  fix: write 0 or more",
        "my é.yaml: 1 finding",
    ]


def test_invalid_policy_lists_diagnostics():
    file = write_file("p.yaml", "tools: {a: }\nrules:\n  r: {tools: a, require: nope}\n  s: {tools: b}\n")
    completed = run_cli("check", file)
    assert (completed.status, completed.out, len(completed.err.splitlines())) == (2, "", 2)
    status, check_report = run_check_json(file)
    assert (status, check_report["ok"], [finding["line"] for finding in check_report["findings"]]) == (2, False, [3, 4])


@pytest.mark.parametrize(
    "options",
    [
        ["--goal", "refunde('A1')"],
        ["--time-limit", "nan"],
        ["--against", "missing.yaml"],
        ["--against", "shop", "--no-solver"],
        ["--tools", "missing.json"],
        ["--graph", "--goal", "true"],
        ["--function", "len"],
    ],
)
def test_invalid_options_exit_2(options):
    completed = run_cli("check", "shop", *options)
    assert (completed.status, completed.out, bool(completed.err)) == (2, "", True)


def test_function_option_declares_custom_function():
    file = write_file("p.yaml", "tools: {a: }\nrules: {r: {tools: a, require: vetted(args.x)}}")
    assert run_cli("check", file).status == 2
    assert run_cli("check", file, "--function", "vetted").status == 0


def test_functions_module_is_accepted_by_check_replay_and_plan():
    policy = "facts: {done: }\ntools: {a: {effects: [set: done]}}\nrules: {r: {tools: a, require: vetted(args.x)}}"
    file, option = (
        write_file("p.yaml", policy),
        ["--functions", write_file("vetting.py", "def vetted(x): return x == 1")],
    )
    steps = "steps: [{call: a, args: {x: 1}, expect: allow}, {call: a, args: {x: 2}, expect: deny}]"
    scenario = write_file("s.yaml", f"policy: p.yaml\n{steps}")
    for command in (["check", file], ["replay", scenario], ["plan", file, "--goal", "done"]):
        assert run_cli(*command).status == 2
        assert (completed := run_cli(*command, *option)).status == 0, completed


def test_tool_names_are_escaped_in_output():
    file = write_file("p.yaml", 'tools: {"a\\e[2J\\n\\"]; click": }')
    assert "\x1b" not in run_cli("check", file).out
    assert run_cli("check", file, "--graph").out == 'flowchart LR\n  t0["a#27;#91;2J#10;#34;#93;#59; click"]\n'


def test_graph_shows_tool_dependencies():
    lines = run_cli("check", "shop", "--graph").out.splitlines()
    assert {'  t1(["get_order"])', '  t3["refund"]', '  t2 -->|"label_printed"| t3'} <= set(lines)
    assert sum("->" in line for line in lines) == 5


def test_successful_proof_writes_no_files():
    status, check_report = run_check_json("shop", "--fail-on-undetermined")
    assert (status, [proof["status"] for proof in check_report["proofs"]], list(Path().iterdir())) == (
        0,
        ["proved"],
        [],
    )


def test_refutation_replays_from_any_directory(monkeypatch):
    status, check_report = run_check_json(
        write_file("my policies/shop.yaml", UNSAFE_POLICY), "--refutations", "out/deep", "--no-solver"
    )
    (proof,) = check_report["proofs"]
    assert (status, proof["status"]) == (1, "refuted")
    scenario = Path(proof["scenario"]).resolve()
    monkeypatch.chdir("my policies")
    completed = run_cli("replay", scenario, "--format", "jsonl")
    assert (completed.status, completed.rows[-1]["tool"], completed.rows[-1]["verdict"]) == (0, "refund", "allow")


def test_edited_refutation_is_not_overwritten():
    def refute():
        return Path(run_check_json(write_file("shop.yaml", UNSAFE_POLICY), "--no-solver")[1]["proofs"][0]["scenario"])

    first = refute()
    assert refute() == first
    first.write_text(edited := first.read_text() + "# mine now\n")
    assert refute() != first
    assert first.read_text() == edited


def test_refutation_is_reported_when_write_fails():
    completed = run_cli("check", write_file("shop.yaml", UNSAFE_POLICY), "--refutations", "shop.yaml")
    assert (completed.status, "refuted" in completed.out, "cannot write" in completed.err) == (1, True, True)


def test_time_limit_reports_unfinished_checks():
    options = ["check", "shop", "--time-limit", "1e-9", "--goal", "refunded('A1')"]
    completed = run_cli(*options)
    assert (completed.status, "unfinished: whether the goal" in completed.out) == (0, True)
    assert run_cli(*options, "--fail-on-undetermined").status == 1


def test_undetermined_result_is_not_reported_as_proved():
    rule = "rules: {r: {tools: a, require: vetted(args.x)}}"
    file = write_file("p.yaml", f"facts: {{f: }}\ntools: {{a: {{effects: [set: f]}}}}\n{rule}\nnever: {{done: f}}")
    completed = run_cli("check", file, "--function", "vetted")
    assert (completed.status, ": undetermined: " in completed.out, "proved" in completed.out) == (0, True, False)
    assert run_cli("check", file, "--function", "vetted", "--fail-on-undetermined").status == 1


def test_progress_is_shown_only_on_terminal(monkeypatch):
    monkeypatch.setattr("gatekeeper.cli.output.progress._INITIAL_DELAY_SECONDS", 0)
    options = ["check", "shop", "--no-solver", "--goal", "refunded('A1')"]
    output = run_cli(*options, stream=FakeTerminal).err
    assert (output.startswith("\rplanning for refunded"), output.endswith(" \r")) == (True, True)
    assert not run_cli(*options).err


def test_missing_solver_reports_required_extra():
    def run_check(*options):
        code = "import sys; sys.modules['z3'] = None; from gatekeeper.cli import main; sys.exit(main())"
        return subprocess.run([sys.executable, "-c", code, "check", "shop", *options], capture_output=True, text=True)

    completed = run_check()
    (note,) = (line for line in completed.stdout.splitlines() if "the logic checks were skipped" in line)
    assert (completed.returncode, "[solver]" in note) == (0, True)
    assert "logic checks" not in run_check("--no-solver").stdout
    completed = run_check("--against", "shop")
    assert (completed.returncode, "[solver]" in completed.stderr) == (2, True)


def build_tool_definition(name, optional=(), hints=None, **types):
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": [n for n in types if n not in optional]}
    return {"name": name, "inputSchema": schema, "annotations": hints or {}}


READ_TOOLS = [
    build_tool_definition("find_customer", email="string"),
    build_tool_definition("get_order", order_id="string"),
]
WRITE_TOOLS = [
    build_tool_definition("print_label", order_id="string"),
    build_tool_definition("refund", order_id="string", amount="number"),
]


@pytest.mark.parametrize(
    ("changed", "code", "cause"),
    [
        (build_tool_definition("void"), "unlisted-tool", "'void' is not listed, so it is always denied"),
        (
            build_tool_definition("refund", order_id="string", amount="string"),
            "argument-drift",
            "number in the policy and string",
        ),
        (build_tool_definition("refund", order_id="string"), "argument-drift", "takes no argument 'amount'"),
        (
            build_tool_definition("refund", order_id="string", amount="number", why="string"),
            "argument-drift",
            "requires 'why'",
        ),
        (
            build_tool_definition("refund", ["amount"], order_id="string", amount="number"),
            "argument-drift",
            "optional in the tool",
        ),
        (
            build_tool_definition("get_order", hints={"readOnlyHint": False}, order_id="string"),
            "read-only-drift",
            "is not read-only",
        ),
    ],
)
def test_tool_schema_drift_is_reported(changed, code, cause):
    tools = {item["name"]: item for item in (*READ_TOOLS, *WRITE_TOOLS, changed)}
    status, check_report = run_check_json(
        "shop", "--no-solver", "--tools", write_file("tools.json", json.dumps(list(tools.values())))
    )
    (finding,) = check_report["findings"]
    assert (status, finding["code"], cause in finding["message"]) == (1, code, True)


def test_tools_option_merges_multiple_sources():
    first, second = write_file("a.json", json.dumps(READ_TOOLS)), write_file("b.json", json.dumps(WRITE_TOOLS))
    assert [f["code"] for f in run_check_json("shop", "--tools", first)[1]["findings"]] == ["missing-tool"] * 2
    assert run_check_json("shop", "--tools", first, "--tools", second)[0] == 0


def test_tool_schemas_validate_undeclared_tools():
    rules = "rules:\n  a: {tools: refund, require: args.amout < 5}\n  b: {tools: 'prnt_*', otherwise: ask}\n"
    file = write_file("p.yaml", f"unlisted_tools: allow\n{rules}intended: {{unlisted-tool: print_label}}")
    check_report = run_check_json(file, "--tools", write_file("tools.json", json.dumps(WRITE_TOOLS)))[1]
    assert [(f["code"], f["line"]) for f in check_report["findings"]] == [("argument-drift", 3), ("missing-tool", 4)]
    assert (check_report["findings"][0]["fix"], check_report["intended"]) == ("did you mean 'amount'?", 1)
