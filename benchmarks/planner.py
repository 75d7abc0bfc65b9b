"""Time the planner, in CPU seconds.

    python benchmarks/planner.py                          regress() on tasks shaped like the gate's
    python benchmarks/planner.py DATA --peer PYPERPLAN    PDDL problems, side by side, a process each

DATA holds a directory for each domain, with its `domain.pddl` and problems, and `optimal.json`, which maps
"directory/problem.pddl" to the length of a shortest plan. Exits 1 if one of our plans has another length.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gatekeeper.planning import Action, Task, regress

PEER_CONFIGURATIONS = {
    "bfs": ["-s", "bfs"],
    "blind": ["-s", "astar", "-H", "blind"],
    "hmax": ["-s", "astar", "-H", "hmax"],
    "landmark": ["-s", "astar", "-H", "landmark"],
    "lmcut": ["-s", "astar", "-H", "lmcut"],
}

Planner = Callable[[Path, float], int | None]
"""Given a problem and a time limit, the length of the plan found."""


def capture_output(command: list[str | Path], limit: float) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=limit, check=True).stdout
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
        return None


def run_gatekeeper(program: Path, problem: Path, limit: float) -> int | None:
    files = [problem.with_name("domain.pddl"), problem]
    output = capture_output([program, "plan", "--format", "json", "--pddl", *files], limit)
    return len(json.loads(output)["steps"]) if output else None


def run_pyperplan(program: Path, configuration: str, problem: Path, limit: float) -> int | None:
    # It writes its plan beside the problem, so it gets a copy.
    with tempfile.TemporaryDirectory() as directory:
        copy = shutil.copy(problem, directory)
        capture_output([program, *PEER_CONFIGURATIONS[configuration], problem.with_name("domain.pddl"), copy], limit)
        plan = Path(f"{copy}.soln")
        return len(plan.read_text().splitlines()) if plan.exists() else None


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare_planners(data: Path, planners: dict[str, Planner], limit: float) -> bool:
    lengths = json.loads((data / "optimal.json").read_text())
    totals = dict.fromkeys(planners, 0.0)
    optimal: Counter[str] = Counter()
    peer_at_its_best = 0.0
    print(f"{'* no optimal plan in time':40}", *(f"{name:>10} " for name in planners))
    for problem, length in lengths.items():
        cells, times = [], []
        for name, planner in planners.items():
            before = get_children_cpu_seconds()
            is_optimal = planner(data / problem, limit) == length
            times.append(get_children_cpu_seconds() - before)
            totals[name] += times[-1]
            optimal[name] += is_optimal
            cells.append(f"{times[-1]:10.2f}{' ' if is_optimal else '*'}")
        peer_at_its_best += min(times[1:], default=0)
        print(f"{problem:40}", *cells, flush=True)
    print(f"{'total':40}", *(f"{totals[name]:10.2f} " for name in planners))
    print(f"{f'optimal, of {len(lengths)}':40}", *(f"{optimal[name]:10} " for name in planners))
    if peer_at_its_best:
        print(f"The peer, in its fastest configuration for each problem: {peer_at_its_best:.2f}")
    return optimal["gatekeeper"] == len(lengths)


def build_independent_steps(count: int) -> Task:
    return Task(range(count), [Action(n, 0, 1 << n, 0) for n in range(count)], 0, (1 << count) - 1)


def build_chains_after_login(count: int) -> Task:
    login = 1 << 2 * count
    actions = [Action("login", 0, login, 0)]
    for n in range(count):
        half_way = 1 << count + n
        actions += [Action(n, login, half_way, 0), Action(n, half_way, 1 << n, 0)]
    return Task(range(2 * count + 1), actions, 0, (1 << count) - 1)


def build_binary_choices(count: int) -> Task:
    choices = {1 << 2 * count + n: (1 << 2 * n, 2 << 2 * n) for n in range(count)}
    return Task(range(3 * count), build_independent_steps(2 * count).actions, 0, sum(choices), choices)


def build_pigeonhole(pigeons: int) -> Task:
    holes = [1 << pigeons + n for n in range(pigeons - 1)]
    actions = [Action(n, hole, 1 << n, hole) for n in range(pigeons) for hole in holes]
    return Task(range(2 * pigeons - 1), actions, sum(holes), (1 << pigeons) - 1)


def time_regression() -> None:
    for shape, size in (
        (build_independent_steps, 3),
        (build_independent_steps, 1000),
        (build_chains_after_login, 16),
        (build_binary_choices, 14),
        (build_binary_choices, 500),
        (build_pigeonhole, 32),
    ):
        call = partial(regress, shape(size))
        timer = timeit.Timer(call, timer=time.process_time)
        calls, _ = timer.autorange()
        seconds = min(timer.repeat(5, calls)) / calls
        print(f"{shape.__name__}({size})".ljust(28), f"{seconds * 1e6:10.1f} µs  {call().status}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--gatekeeper", type=Path, default=Path(sys.executable).with_name("gatekeeper"))
    parser.add_argument("--peer", type=Path, help="pyperplan's executable")
    parser.add_argument(
        "--configurations", nargs="+", choices=PEER_CONFIGURATIONS, default=["bfs", "landmark", "lmcut"]
    )
    parser.add_argument("--limit", type=float, default=30, help="seconds for each run (default: 30)")
    options = parser.parse_args()
    if options.data is None:
        time_regression()
        return 0
    planners: dict[str, Planner] = {"gatekeeper": partial(run_gatekeeper, options.gatekeeper)}
    for configuration in options.configurations if options.peer else ():
        planners[configuration] = partial(run_pyperplan, options.peer, configuration)
    return 0 if compare_planners(options.data, planners, options.limit) else 1


if __name__ == "__main__":
    sys.exit(main())
