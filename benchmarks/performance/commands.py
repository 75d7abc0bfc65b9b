"""Times whole commands, from the start of the interpreter, on a usual input and on ten times as much."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import check, replay, report
from benchmarks.measuring import Usage, format_figure, format_table, run_gatekeeper
from gatekeeper import Gate

ROUNDS, SECONDS = 5, 1.0
APPROVAL_POLICY = "tools: {pay: }\nrules: {person: {tools: pay, otherwise: ask}}"


class Command(NamedTuple):
    # With `{input}` for what `make` writes. It runs in a directory of its own.
    words: str
    unit: str
    size: int
    make: Callable[[Path, int], Any]
    suffix: str = ".jsonl"


def _write_transcripts(file: Path, calls: int) -> None:
    file.write_text("".join(json.dumps(replay.build_shop_run(number)) + "\n" for number in range(calls // 3)))


def _write_scenario(file: Path, calls: int) -> None:
    steps = [{"call": "get_order", "args": {"order_id": f"A{n}"}, "result": {"total": n}} for n in range(calls)]
    file.write_text(check.dump_yaml({"policy": str(report.POLICY), "steps": steps}))


def _write_trace_with_denial(file: Path, decisions: int) -> None:
    report.write_trace(file, decisions)
    with Gate(report.POLICY, store="memory://", trace=file) as gate:
        gate.session("last", context={"agent_id": "a"}).check("print_label", {"order_id": "A1"}, call_id="last")


def _create_policy_writer(shape: Callable[[int], Any]) -> Callable[[Path, int], Any]:
    return lambda file, size: file.write_text(check.dump_yaml(shape(size)))


def _build_tool_schema(number: int) -> dict[str, object]:
    properties = {
        "id": {"type": "string", "description": "Which one.", "title": "Id"},
        "count": {"anyOf": [{"type": "integer", "maximum": number}, {"type": "null"}], "default": None},
        "items": {"type": "array", "items": {"$ref": "#/$defs/Item"}},
    }
    item = {"type": "object", "properties": {"kind": {"enum": ["a", "b"]}}, "required": ["kind"]}
    schema = {"type": "object", "properties": properties, "required": ["id"], "$defs": {"Item": item}}
    return {"name": f"tool_{number}", "description": "Does a thing.", "input_schema": schema}


def _write_tools(file: Path, size: int) -> None:
    file.write_text(json.dumps([_build_tool_schema(number) for number in range(size)]))


def _write_pending_approvals(file: Path, size: int) -> None:
    with Gate.from_text(APPROVAL_POLICY, store=f"sqlite:///{file}?sync=off", clock=lambda: time.time() - 60) as gate:
        for number in range(size):
            gate.session().check("pay", {"id": number})


_TRACE = ("decisions", 1000, _write_trace_with_denial)
_TRANSCRIPTS = ("calls", 900, _write_transcripts)
COMMANDS = {
    "`replay` of a scenario": Command("replay {input}", "calls", 100, _write_scenario, ".yaml"),
    "`replay` of transcripts": Command("replay {input} --policy shop", *_TRANSCRIPTS),
    "`replay` of a trace": Command("replay {input}", *_TRACE),
    "`diff`": Command("diff shop shop {input}", *_TRANSCRIPTS),
    "`report`": Command("report {input} -o report.html", *_TRACE),
    "`export --csv`": Command("export {input} --csv table.csv", *_TRACE),
    "`verify`": Command("verify {input}", *_TRACE),
    "`cut`": Command("cut {input} --call last", *_TRACE),
    "`check --no-solver`": Command(
        "check {input} --no-solver", "rules", 100, _create_policy_writer(check.build_many_tools), ".yaml"
    ),
    "`check`": Command("check {input}", "rules", 100, _create_policy_writer(check.build_many_tools), ".yaml"),
    "`plan`": Command(
        "plan {input} --goal known(thing0['A'])", "rules", 100, _create_policy_writer(check.build_many_tools), ".yaml"
    ),
    "`init`": Command("init {input} --force", "tools", 100, _write_tools, ".json"),
    "`approvals list`": Command(
        "approvals list --status all --store sqlite:///{input}", "calls", 300, _write_pending_approvals
    ),
    "`expire`": Command("expire --idle 1s --store sqlite:///{input}", "sessions", 300, _write_pending_approvals),
}
FIXED_SIZE_COMMANDS = ("check airline", "check coding", "schema policy")


def _get_input_file(command: Command, size: int, created: dict[Any, Path], directory: str) -> Path:
    if (key := (command.make, size)) not in created:
        created[key] = Path(directory, f"input{len(created)}{command.suffix}")
        command.make(created[key], size)
    return created[key]


def _measure_command(words: str, file: Path | None = None) -> list[str]:
    runs: list[Usage] = []
    while len(runs) < ROUNDS and sum(run.seconds for run in runs) < SECONDS:
        with tempfile.TemporaryDirectory() as directory:
            copy = file and shutil.copy(file, directory)  # a command may change its input
            runs.append(run_gatekeeper(*(word.format(input=copy) for word in words.split()), directory=directory))
    seconds, cpu_seconds, mebibytes = map(median, zip(*runs, strict=True))
    return [format_figure(seconds), format_figure(cpu_seconds), f"{mebibytes:.0f}"]


def generate_command_tables(selector: str) -> Iterator[tuple[str, str]]:
    rows, created = [], {}
    with tempfile.TemporaryDirectory() as directory:
        for name, command in COMMANDS.items():
            if selector in name:
                files = (_get_input_file(command, times * command.size, created, directory) for times in (1, 10))
                small, large = (_measure_command(command.words, file) for file in files)
                rows.append([name, f"{command.size:,} {command.unit}", *small, *large])
    rows += (
        [f"`{words}`", "", *_measure_command(words), "", "", ""] for words in FIXED_SIZE_COMMANDS if selector in words
    )
    yield "commands", format_table(["command", "input", "s", "CPU s", "MiB", "ten times: s", "CPU s", "MiB"], rows)
