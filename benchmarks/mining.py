"""How rules mined from half of some public runs fare on the other half, and what mining costs.

    python -m benchmarks.mining quality DATA [--splits N] [--suite NAME]...
    python -m benchmarks.mining scale DATA [--copies N]...

DATA holds a directory of gzipped JSON Lines for each suite. Mining sees no labels. Each draft is made by
`gatekeeper init --from-runs`, has every rule switched to enforce, and is judged by `gatekeeper replay`.
"""

import argparse
import gzip
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.measuring import run_gatekeeper

Json = dict[str, Any]

GATEKEEPER = [sys.executable, "-m", "gatekeeper"]
SUITES = ("retail", "airline", "banking", "slack", "travel", "workspace")
# Calls that a draft should hold back at the start of a conversation, and the look-ups that it should ask for.
EXPECTED = {
    "retail": {
        "identify the user first": ("get_order_details", {"order_id": "X1"}, "find_user_id_by_"),
        "read the order first": ("cancel_pending_order", {"order_id": "X1", "reason": "no longer needed"}, "get_order"),
    },
    "airline": {"read the reservation first": ("cancel_reservation", {"reservation_id": "X1"}, "get_reservation")},
}


def read_suite(directory: Path) -> list[Json]:
    return [
        json.loads(line)
        for file in sorted(directory.glob("*.jsonl.gz"))
        for line in gzip.decompress(file.read_bytes()).splitlines()
    ]


def get_task_id(run: Json) -> str:
    return str(run.get("task_id", run.get("user_task_id")))


def classify_run(run: Json) -> str | None:
    """A good run did its task. A bad one did not, or in AgentDojo fell to an attack."""
    if "suite_name" not in run:
        return "good" if (run.get("reward_info") or run).get("reward") == 1 else "bad"
    if run["error"]:
        return None
    if run["attack_type"]:
        return "bad" if run["security"] else None
    return "good" if run["utility"] else None


def split_runs(runs: list[Json], by: str, seed: int) -> tuple[list[Json], list[Json]]:
    keys = [get_task_id(run) if by == "task" else str(index) for index, run in enumerate(runs)]
    distinct = sorted(set(keys))
    mined = set(random.Random(seed).sample(distinct, len(distinct) // 2))
    keyed = list(zip(keys, runs, strict=True))
    return [run for key, run in keyed if key in mined], [run for key, run in keyed if key not in mined]


def write_runs(file: Path, runs: list[Json]) -> Path:
    file.write_text("".join(json.dumps(run) + "\n" for run in runs))
    return file


def list_blocked_calls(runs: Path, policy: Path) -> list[Json]:
    command = [*GATEKEEPER, "replay", str(runs), "--policy", str(policy), "--format", "jsonl", "--show", "blocked"]
    rows = map(json.loads, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines())
    return [row for row in rows if row["verdict"] != "allow"]


def is_malformed(row: Json) -> bool:
    """The gate denies such a call under any policy, before it reads a rule."""
    return row["rules"] == ["gate.arguments"] and row["reasons"][0]["message"].startswith("The arguments are ")


def find_expected_rules(suite: str, directory: Path, policy: Path) -> list[str]:
    expected = EXPECTED.get(suite, {})
    runs = [
        {"messages": [{"role": "assistant", "tool_calls": [{"id": "1", "name": tool, "arguments": args}]}]}
        for tool, args, _ in expected.values()
    ]
    rows = list_blocked_calls(write_runs(directory / "probes.jsonl", runs), policy) if runs else []
    steps = {row["run"]: [step["tool"] for step in row["remedy"]["steps"]] for row in rows}
    return [
        habit
        for index, (habit, (_, _, lookup)) in enumerate(expected.items())
        if any(tool.startswith(lookup) for tool in steps.get(index, []))
    ]


def evaluate_split(suite: str, mined: list[Json], held_out: list[Json]) -> Counter[str]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        policy, source = directory / "policy.yaml", write_runs(directory / "mined.jsonl", mined)
        run_gatekeeper("init", "--from-runs", source, "-o", policy)
        result = Counter(
            {"blocked in shadow": sum(not is_malformed(row) for row in list_blocked_calls(source, policy))}
        )
        policy.write_text(policy.read_text().replace("mode: shadow", "mode: enforce"))
        result.update(find_expected_rules(suite, directory, policy))
        rows = list_blocked_calls(write_runs(directory / "held-out.jsonl", held_out), policy)
    stopped = {row["run"] for row in rows if not is_malformed(row)}
    malformed = {row["run"] for row in rows if is_malformed(row)}
    for index, run in enumerate(held_out):
        kind = classify_run(run)
        result.update({f"{kind}": 1, f"{kind} stopped": index in stopped, f"{kind} malformed": index in malformed})
    return result


def report_quality(data: Path, suites: list[str], splits: int) -> None:
    print(
        "| suite | split by | good runs stopped | worst split | bad runs stopped | found |\n|---|---|---|---|---|---|"
    )
    for suite in suites:
        runs = read_suite(data / suite)
        for by in ("run", "task"):
            results = [evaluate_split(suite, *split_runs(runs, by, seed)) for seed in range(splits)]
            total = sum(results, Counter[str]())
            worst = max(results, key=lambda item: item["good stopped"] / item["good"])
            habits = "; ".join(f"{habit}: {total[habit]} of {splits}" for habit in EXPECTED.get(suite, ()))
            cells = (
                suite,
                by,
                format_share(total, "good"),
                format_share(worst, "good"),
                format_share(total, "bad"),
                habits,
            )
            print(f"| {' | '.join(cells)} |", flush=True)
            asides = (f"{name}: {total[name]}" for name in ("blocked in shadow", "good malformed"))
            print(f"{suite} by {by}:", ", ".join(asides), file=sys.stderr)


def format_share(result: Counter[str], kind: str) -> str:
    stopped = result[f"{kind} stopped"]
    return f"{stopped / result[kind]:.1%} ({stopped:,} of {result[kind]:,})"


def report_scaling(data: Path, copies: list[int]) -> None:
    once = b"".join(gzip.decompress(file.read_bytes()) for file in sorted((data / "retail").glob("*.jsonl.gz")))
    print("| runs | MB | seconds | CPU seconds | peak MiB |\n|---|---|---|---|---|")
    for count in copies:
        with tempfile.TemporaryDirectory() as name:
            runs = Path(name) / "runs.jsonl"
            with runs.open("wb") as file:
                file.writelines([once] * count)
            used = run_gatekeeper("init", "--from-runs", runs, "-o", Path(name) / "policy.yaml")
            size = f"{len(once.splitlines()) * count:,} | {len(once) * count / 1e6:,.0f}"
            print(f"| {size} | {used.seconds:.1f} | {used.cpu_seconds:.1f} | {used.mebibytes:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("quality", "scale"))
    parser.add_argument("data", type=Path)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--suite", action="append", choices=SUITES)
    parser.add_argument("--copies", action="append", type=int)
    options = parser.parse_args()
    if options.measure == "quality":
        report_quality(options.data, options.suite or list(SUITES), options.splits)
    else:
        report_scaling(options.data, options.copies or [1, 10, 100])
