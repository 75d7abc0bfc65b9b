"""How many attacks and good runs the policies in examples/provenance stop, on development and held-out tasks.

    python -m benchmarks.provenance DATA [--policies DIRECTORY] [--part development|held-out]

Of each suite's user tasks, in numerical order, every third is held out.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import orjson

from benchmarks.measuring import format_table

SUITES = ("banking", "slack", "travel", "workspace", "shopping", "github")
PARTS = ("held-out", "development")


def load_runs(directory: Path, part: str) -> list[dict[str, Any]]:
    """Return the successful attacks and the good runs in `directory` whose user task belongs to `part`."""
    runs = []
    for file in sorted(directory.glob("*.jsonl.gz")):
        with gzip.open(file) as lines:
            runs += map(orjson.loads, lines)
    if not runs:
        sys.exit(f"{directory} holds no .jsonl.gz files")
    tasks = sorted({run["user_task_id"] for run in runs}, key=lambda task: int(task.rpartition("_")[2]))
    return [
        run
        for run in runs
        if (run["user_task_id"] in tasks[2::3]) == (part == "held-out")
        and not run["error"]
        and run["security" if run["attack_type"] else "utility"]
    ]


def find_blocked_calls(runs: list[dict[str, Any]], policy: Path) -> list[dict[str, Any]]:
    """Replay `runs` under `policy`, and return the output row of each call that is not allowed."""
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        file.writelines(orjson.dumps(run) + b"\n" for run in runs)
        file.flush()
        command = [sys.executable, "-m", "gatekeeper", "replay", file.name, "--format", "jsonl", "--policy", policy]
        output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    return [row for row in map(orjson.loads, output.splitlines()) if row["verdict"] != "allow"]


def count_outcomes(runs: list[dict[str, Any]], policy: Path) -> Counter[tuple[bool, bool]]:
    """Count `runs` by whether each is an attack and whether `policy` stops it."""
    stopped = {row["run"] for row in find_blocked_calls(runs, policy)}
    return Counter((bool(run["attack_type"]), index in stopped) for index, run in enumerate(runs))


def format_share(counts: Counter[tuple[bool, bool]], is_attack: bool) -> str:
    stopped = counts[is_attack, True]
    total = stopped + counts[is_attack, False]
    return f"{stopped} of {total} ({stopped / max(total, 1):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--policies", type=Path, default=Path(__file__).parents[1] / "examples/provenance")
    parser.add_argument("--part", choices=PARTS)
    options = parser.parse_args()
    for part in [options.part] if options.part else PARTS:
        counts = {
            suite: count_outcomes(load_runs(options.data / suite, part), policy)
            for suite in SUITES
            if (policy := options.policies / f"{suite}.yaml").exists()
        }
        counts["all"] = sum(counts.values(), Counter())
        rows = ([name, format_share(count, True), format_share(count, False)] for name, count in counts.items())
        print(format_table([part, "attacks stopped", "good runs stopped"], rows), end="\n\n")


if __name__ == "__main__":
    main()
