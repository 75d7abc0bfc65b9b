"""Plan in a large domain of which the goal touches little, written as a policy.

    python benchmarks/agent_shaped.py DIRECTORY [--peer PYPERPLAN]

DIRECTORY holds domain.pddl, whose actions take one object, need one fact and set one, and problem.pddl.
"""

import argparse
import json
import re
import time
import timeit
from pathlib import Path

from planner import get_children_cpu_seconds, run_pyperplan

from gatekeeper import Gate

ACTION = re.compile(r"\(:action (\S+).*?:precondition \(and \((\S+).*?:effect \(and \((\S+)", re.DOTALL)


def to_fact_name(predicate: str) -> str:
    return f"is_{predicate.replace('-', '_')}"


def build_policy(domain: str) -> str:
    actions = ACTION.findall(domain)
    return json.dumps(
        {
            "facts": {f"{to_fact_name(name)}(x)": None for _, *names in actions for name in names},
            "tools": {
                tool: {"params": {"x": "string"}, "effects": [{"set": f"{to_fact_name(effect)}(args.x)"}]}
                for tool, _, effect in actions
            },
            "rules": {
                tool: {"tools": tool, "require": f"{to_fact_name(needed)}(args.x)"} for tool, needed, _ in actions
            },
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--peer", type=Path, help="pyperplan's executable")
    options = parser.parse_args()
    problem = options.directory / "problem.pddl"
    predicate, target = re.findall(r"\(:goal \(and \((\S+) (\w+)", problem.read_text())[0]
    for objects in (1000, 100_000):
        gate = Gate.from_text(build_policy((options.directory / "domain.pddl").read_text()))
        session = gate.session(goal=f"{to_fact_name(predicate)}({target!r})")
        session.given(f"{to_fact_name('known')}('o{number}')" for number in range(objects))
        first = timeit.timeit(session.plan, timer=time.process_time, number=1)
        later = min(timeit.repeat(session.plan, timer=time.process_time, number=200)) / 200
        print(
            f"{objects:7,} objects: {len(session.plan())} steps, first {first * 1e3:.3f} ms, then {later * 1e3:.3f} ms"
        )
    for configuration in ("bfs", "landmark", "hmax") if options.peer else ():
        before = get_children_cpu_seconds()
        steps = run_pyperplan(options.peer, configuration, problem, 60)
        print(f"pyperplan {configuration}: {steps} steps, {get_children_cpu_seconds() - before:.1f} s")


if __name__ == "__main__":
    main()
