"""What replay costs beside only reading the same transcripts, and its memory on a large file.

    python -m benchmarks.replay [--megabytes N]

That gives the memory, and `benchmarks.performance` the cost. Its baseline uses none of gatekeeper's readers: it unpacks
each line and parses it, each call's arguments, and each result in the language that the policy names for its tool,
with the quickest parser at hand (orjson, libyaml, `ast.literal_eval`).
"""

import argparse
import ast
import gzip
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import yaml

from benchmarks.measuring import format_figure, get_cpu_seconds, run_gatekeeper
from gatekeeper.errors import Diagnostic
from gatekeeper.policy.loader import load_policy
from gatekeeper.replay.results import DecisionEntry
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay

POLICIES = Path(__file__).parents[1] / "policies"
TAU_NOW = datetime.fromisoformat("2024-05-15T15:00:00Z")
SUITES = {
    "airline": Settings("airline", TAU_NOW),
    "retail": Settings("retail", TAU_NOW),
    **{name: Settings(name) for name in ("banking", "slack", "travel", "workspace")},
    "coding": Settings("coding", context={"workspace": "/testbed"}),
    "claude-code": Settings("coding"),
}
PARSERS: dict[str, Callable[[str], Any]] = {
    "json": orjson.loads,
    "yaml": partial(yaml.load, Loader=yaml.CSafeLoader),
    "python": ast.literal_eval,
    "text": str,
}


def parse_files(files: list[Path], languages: dict[str, str]) -> None:
    for file in files:
        with gzip.open(file) as lines:
            for run in map(orjson.loads, lines):
                parse_messages(run.get("traj") or run.get("messages") or [], languages)


def parse_messages(messages: list[Any], languages: dict[str, str]) -> None:
    tools = {}
    for message in messages:
        for call in message.get("tool_calls") or ():
            function = call["function"] if isinstance(call.get("function"), dict) else call
            tools[call.get("id")] = function.get("name")
            if isinstance(function.get("arguments"), str):
                parse_text(function["arguments"], "json")
        if message["role"] == "tool":
            tool = message.get("tool_call", {}).get("function")
            tool = tool or tools.get(message.get("tool_call_id", message.get("id")))
            content = message["content"] or ""
            text = content if isinstance(content, str) else "\n".join(block["content"] for block in content)
            parse_text(text, languages.get(tool or "", "text"))


def parse_text(text: str, language: str) -> None:
    with suppress(ValueError, SyntaxError, yaml.YAMLError):
        PARSERS[language](text)


def replay_all(files: list[Path], settings: Settings) -> int:
    calls = 0
    for result in replay(files, settings):
        if isinstance(result, Diagnostic):
            sys.exit(str(result))
        calls += isinstance(result, DecisionEntry)
    return calls


def measure_work(work: Callable[[], Any]) -> tuple[float, float, Any]:
    """Wall seconds, CPU seconds with those of workers, and the result."""
    wall, used = time.perf_counter(), get_cpu_seconds()
    result = work()
    return time.perf_counter() - wall, get_cpu_seconds() - used, result


def compare_with_parsing(data: Path) -> Iterator[list[str]]:
    """For each suite: its calls, then the seconds of parsing, those of replay and their ratio, by wall and by CPU."""
    totals = [0.0] * 5
    for suite, chosen in SUITES.items():
        if not (files := sorted((data / suite).glob("*.jsonl.gz"))):
            sys.exit(f"{data / suite} holds no .jsonl.gz files")
        policy = str(POLICIES / f"{chosen.policy}.yaml")
        languages = {name: str(tool.parse) for name, tool in load_policy(policy).tools.items()}
        parses = [measure_work(partial(parse_files, files, languages)) for _ in range(2)]
        parse_wall, parse_cpu, _ = min(parses)
        wall, cpu, calls = measure_work(
            partial(replay_all, files, Settings(policy, chosen.now, chosen.context, jobs=0))
        )
        row = [calls, parse_wall, wall, parse_cpu, cpu]
        totals = [total + value for total, value in zip(totals, row, strict=True)]
        yield _format_cells(suite, *row)
    yield _format_cells("all", *totals)


def _format_cells(name: str, calls: float, *seconds: float) -> list[str]:
    pairs = (seconds[:2], seconds[2:])
    return [
        name,
        f"{calls:,.0f}",
        *(format_figure(item) for parsed, own in pairs for item in (parsed, own, own / parsed)),
    ]


def report_memory(options: argparse.Namespace) -> None:
    for megabytes in (max(options.megabytes // 100, 1), options.megabytes):
        with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
            runs = 0
            while file.tell() < megabytes * 10**6:
                file.write(orjson.dumps(build_shop_run(runs)) + b"\n")
                runs += 1
            file.flush()
            used = run_gatekeeper("replay", file.name, "--format", "jsonl", "--policy", POLICIES / "shop.yaml")
        print(f"{megabytes:,} MB, {runs:,} runs: peak {used.mebibytes:.1f} MiB, {used.cpu_seconds:.1f} s of CPU")


def build_shop_run(number: int) -> list[dict[str, Any]]:
    """No two are alike, so that no cache can hide growth."""
    order, email = {"order_id": f"A{number}"}, f"user{number}@example.com"
    details = {"id": f"A{number}", "customer_id": "c7", "total": 90, "notes": "left at the door. " * 500}
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": "Follow the shop's rules. " * 600},
        {"role": "user", "content": f"Refund A{number}. I am {email}"},
    ]
    for tool, args, result in (
        ("find_customer", {"email": email}, "c7"),
        ("get_order", order, orjson.dumps(details).decode()),
        ("refund", {**order, "amount": 40}, "done"),
    ):
        messages.append({"role": "assistant", "tool_calls": [{"name": tool, "arguments": args}]})
        messages.append({"role": "tool", "content": result})
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=1000)
    report_memory(parser.parse_args())


if __name__ == "__main__":
    main()
