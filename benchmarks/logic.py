"""How long the solver takes, and how often it finds the call that a dropped rule lets through.

python -m benchmarks.logic [--dropped]
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gatekeeper import Gate
from gatekeeper.analysis.smt import compare_policies, find_logic_errors
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.policy.model import Policy

POLICIES = sorted((Path(__file__).parents[1] / "policies").glob("*.yaml"))
RULES = 1000
SECONDS = 60
CONDITIONS = (
    "args.n <= {n}",
    "args.s != 'v{n}'",
    "not matches(args.s, 'w{n}x')",
    "args.n != -{n} or cleared(args.s)",
    "context.role != 'r{n}' or args.n < 0",
)


def load_document(document: dict[str, Any]) -> Policy:
    return Gate.from_text(json.dumps(document, default=str), store="memory://").policy


def build_large_policy(rules_per_tool: int) -> dict[str, Any]:
    rules = {
        f"r{n}": {"tools": [f"t{n // rules_per_tool}"], "require": CONDITIONS[n % len(CONDITIONS)].format(n=n + 1)}
        for n in range(RULES)
    }
    tools = {f"t{n}": {"params": {"n": "number", "s": "string"}} for n in range(RULES // rules_per_tool)}
    return {"version": 1, "facts": {"cleared(s)": "cleared"}, "tools": tools, "rules": rules}


def generate_policies_without_one_rule(document: dict[str, Any]) -> Iterator[Policy]:
    for dropped in document["rules"]:
        yield load_document(
            document | {"rules": {name: rule for name, rule in document["rules"].items() if name != dropped}}
        )


def report_times(name: str, document: dict[str, Any]) -> None:
    policy, looser, budget = (
        load_document(document),
        next(generate_policies_without_one_rule(document)),
        TimeBudget(SECONDS),
    )
    start = time.process_time()
    findings = len(list(find_logic_errors(policy, budget)))
    middle = time.process_time()
    (proof,) = compare_policies(policy, looser, budget)
    end = time.process_time()
    print(
        f"{name:24} faults {middle - start:5.2f} s ({findings} found, {len(budget.unfinished)} unfinished)"
        f"  one rule added {end - middle:5.3f} s ({proof.status})"
    )


def report_dropped_rules(name: str, document: dict[str, Any]) -> None:
    policy, outcomes = load_document(document), Counter[str]()
    for looser in generate_policies_without_one_rule(document):
        statuses = {proof.status for proof in compare_policies(looser, policy, TimeBudget(SECONDS))}
        outcomes["refuted" if "refuted" in statuses else statuses.pop()] += 1
    print(f"{name:24} {dict(outcomes)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dropped", action="store_true", help="drop each rule of each shipped policy in turn")
    documents = {path.stem: yaml.safe_load(path.read_text(encoding="utf-8")) for path in POLICIES}
    if parser.parse_args().dropped:
        for name, document in documents.items():
            report_dropped_rules(name, document)
        return
    for name, document in (
        documents | {f"{RULES} rules, {n} a tool": build_large_policy(n) for n in (1, 5, 50)}
    ).items():
        report_times(name, document)


if __name__ == "__main__":
    main()
