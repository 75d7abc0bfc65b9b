"""Time remedies, ranking, loading and importing, each beside the work that it is held against.

python -m benchmarks.ratios
"""

import compileall
import gc
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import yaml

import gatekeeper
from benchmarks.measuring import get_cpu_seconds
from gatekeeper import Gate

ROUNDS, ROUND_SECONDS = 9, 0.1
DEPENDENCIES = "import pydantic, yaml, structlog, opentelemetry.trace; pydantic.BaseModel"

Job = Callable[[], object]


def build_shop_jobs() -> dict[str, Job]:
    def create_session(*, ready: bool):
        gate = Gate("shop", store="memory://")
        result = gate.session(context={"agent_id": "a1", "role": "agent"}, goal="refunded('A1')")
        result.user_said("Please refund A1. I am kim@example.com")
        if ready:
            orders = {f"order['A{n}']": {"id": f"A{n}", "customer_id": "c7", "total": 90} for n in range(17)}
            result.given([f"label_printed('A{n}')" for n in range(0, 17, 2)], {"customer_id": "c7", **orders})
        return result

    new, ready = create_session(ready=False), create_session(ready=True)
    refund = {"order_id": "A2", "amount": 40}
    calls = [
        (tool, {"order_id": f"A{n}", **more})
        for n in range(17)
        for tool, more in (("get_order", {}), ("print_label", {}), ("refund", {"amount": 40}))
    ][:50]
    assert ready.preview("refund", refund).allowed and len(new.preview("refund", refund).remedy.steps) == 3
    assert ready.rank(calls).best.tool == "print_label" and new.rank(calls).best.args == {"order_id": "A1"}
    return {
        "an allow": lambda: ready.preview("refund", refund).message,
        "a remedy": lambda: new.preview("refund", refund).message,
        "ranking 50, 8 of them blocked": lambda: ready.rank(calls).best,
        "ranking 50, 33 of them blocked": lambda: new.rank(calls).best,
    }


def build_load_jobs(file: Path) -> dict[str, Job]:
    tests = ("args.amount <= {n}", "args.region not in ['kp', 'z{n}']", "not args.path.startswith('/etc/s{n}/')")
    tests += ("not matches(args.query, 'DROP.*tbl{n}x')",)
    rules = {f"r{n}": {"tools": [f"tool{n // 4}"], "require": tests[n % 4].format(n=n)} for n in range(1000)}
    file.write_text(yaml.safe_dump({"version": 1, "tools": {f"tool{n}": {} for n in range(250)}, "rules": rules}))
    return {
        "parsing": lambda: yaml.load(file.read_text(), yaml.CSafeLoader),
        "loading 1,000 rules": lambda: Gate(file),
    }


def build_import_jobs() -> dict[str, Job]:
    compileall.compile_dir(Path(gatekeeper.__file__).parent, quiet=1)
    sources = {
        "starting Python": "pass",
        "the four dependencies": DEPENDENCIES,
        "import gatekeeper": "import gatekeeper",
        "from gatekeeper import Gate": "from gatekeeper import Gate",
    }
    return {name: lambda s=s: subprocess.run([sys.executable, "-c", s], check=True) for name, s in sources.items()}


def measure_best_times(jobs: dict[str, Job]) -> dict[str, float]:
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            gc.collect()
            repeats, started = max(1, int(ROUND_SECONDS / best[name])), get_cpu_seconds()
            for _ in range(repeats):
                job()
            best[name] = min(best[name], (get_cpu_seconds() - started) / repeats)
    return best


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        best = measure_best_times(
            build_shop_jobs() | build_load_jobs(Path(directory, "policy.yaml")) | build_import_jobs()
        )
    for name in ("the four dependencies", "import gatekeeper", "from gatekeeper import Gate"):
        best[name] -= best["starting Python"]
    against = {
        "a remedy": "an allow",
        "ranking 50, 8 of them blocked": "a remedy",
        "ranking 50, 33 of them blocked": "a remedy",
        "loading 1,000 rules": "parsing",
        "import gatekeeper": "the four dependencies",
        "from gatekeeper import Gate": "the four dependencies",
    }
    print("| work | µs | beside | µs | ratio |\n|---|--:|---|--:|--:|")
    for name, other in against.items():
        times = (f"{item} | {best[item] * 1e6:,.0f}" for item in (name, other))
        print(f"| {' | '.join(times)} | {best[name] / best[other]:.2f} |")


if __name__ == "__main__":
    main()
