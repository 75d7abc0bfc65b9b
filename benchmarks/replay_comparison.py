"""Compare the CPU time of `gatekeeper replay` in this checkout with that in another, suite by suite.

    python -m benchmarks.replay_comparison DATA CHECKOUT

Both use this interpreter and the policies of CHECKOUT, so that they evaluate the same rules. Both start from
cached bytecode, as an installed package does.
"""

import argparse
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import format_figure, format_table, run_gatekeeper
from benchmarks.replay import SUITES


def measure_suite(suite: str, data: Path, baseline: Path) -> list[float]:
    """Return the CPU seconds of replaying `suite` in `baseline`, and then in this checkout."""
    settings = SUITES[suite]
    arguments = [
        *sorted((data / suite).glob("*.jsonl.gz")),
        "--policy",
        baseline / "policies" / f"{settings.policy}.yaml",
        "--format",
        "jsonl",
        "--jobs",
        1,
    ]
    if settings.now:
        arguments += ["--now", settings.now.isoformat()]
    for key, value in settings.context.items():
        arguments += ["--context", f"{key}={json.dumps(value)}"]
    checkouts = (baseline, Path(__file__).parents[1])
    return [run_gatekeeper("replay", *arguments, directory=checkout).cpu_seconds for checkout in checkouts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("baseline", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    data, baseline = options.data.resolve(), options.baseline.resolve()
    with TemporaryDirectory() as bytecode_directory:
        os.environ.update(PYTHONPYCACHEPREFIX=bytecode_directory, PYTHONDONTWRITEBYTECODE="")
        measure_suite("claude-code", data, baseline)  # writes the bytecode
        seconds = {suite: measure_suite(suite, data, baseline) for suite in SUITES}
    seconds["all"] = list(map(sum, zip(*seconds.values(), strict=True)))
    rows = ([suite, *map(format_figure, (old, new, new / old))] for suite, (old, new) in seconds.items())
    print(format_table(["suite", "CHECKOUT, s", "this checkout, s", "ratio"], rows))


if __name__ == "__main__":
    main()
