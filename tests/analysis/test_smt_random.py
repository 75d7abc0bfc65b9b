"""No finding and no proof may disagree with the real gate."""

import json
import os
import random
import re
from collections import Counter

import pytest

pytest.importorskip("z3")

from gatekeeper import Gate
from gatekeeper.analysis.smt import compare_policies, find_logic_errors
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.cli import main
from gatekeeper.replay.scenarios.writing import serialize_scenario
from tests.support import random_rules

SEEDS = range(int(os.environ.get("GATEKEEPER_TEST_SEEDS", "40")))


def load_policy(document):
    return Gate.from_text(json.dumps(document)).policy


def test_findings_match_gate_on_random_calls():
    codes = Counter()
    for seed in SEEDS:
        rng = random.Random(seed)
        atoms, act = random_rules.generate_atoms(rng), random_rules.generate_tool(rng)
        rules = {f"r{n}": random_rules.generate_rule(rng, atoms) for n in range(rng.randint(2, 4))}
        findings = list(find_logic_errors(load_policy(random_rules.build_policy(act, rules)), TimeBudget(60)))
        removable_rules = set()
        for finding in findings:
            codes[finding.code] += 1
            rule_names = re.findall(r"'(r\d)'", finding.diagnostic.message)
            subjects = rule_names if finding.code == "never-passes" else rule_names[:1]
            enforced = {name: rules[name] | {"mode": "enforce"} for name in subjects}
            valid = [
                d
                for d in random_rules.preview_grid(random_rules.build_policy(act, enforced))
                if "gate.arguments" not in d.rules
            ]
            if finding.code == "never-passes":
                assert not any(d.allowed for d in valid), (seed, finding)
            elif finding.code == "never-false":
                assert not any(value is False for d in valid for _, value in d.violations), (seed, finding)
            else:
                assert finding.code == "redundant-rule" or all(d.allowed for d in valid), (seed, finding)
                removable_rules.add(rule_names[0])
        if removable_rules:
            remaining_rules = {name: rule for name, rule in rules.items() if name not in removable_rules}
            before, after = (
                [d.verdict for d in random_rules.preview_grid(random_rules.build_policy(act, r))]
                for r in (rules, remaining_rules)
            )
            assert before == after, (seed, removable_rules)
    assert codes.keys() == {"never-passes", "never-fails", "never-false", "redundant-rule"}


def test_proofs_match_gate_and_counterexamples_replay(tmp_path, capsys):
    statuses = Counter()
    for seed in SEEDS:
        rng = random.Random(seed)
        atoms, act = random_rules.generate_atoms(rng), random_rules.generate_tool(rng)
        rules = {f"r{n}": random_rules.generate_rule(rng, atoms) for n in range(rng.randint(1, 3))}
        old = random_rules.build_policy(act, rules)
        changed = rules | {
            name: random_rules.generate_rule(rng, atoms) for name in rng.sample(["r0", "r1", "r2", "r3"], 2)
        }
        new = random_rules.build_policy(random_rules.generate_tool(rng) if rng.random() < 0.2 else act, changed)
        (proof,) = compare_policies(load_policy(new), load_policy(old), TimeBudget(60))
        pairs = zip(random_rules.preview_grid(new), random_rules.preview_grid(old), strict=True)
        loosens = any(
            random_rules.get_permission_level(new_decision) > random_rules.get_permission_level(old_decision)
            for new_decision, old_decision in pairs
        )
        statuses[proof.status] += 1
        if proof.status == "proved":
            assert not loosens, seed
        elif proof.status == "refuted":
            (tmp_path / "scenario.yaml").write_text(serialize_scenario(proof.scenario))
            last_verdicts = []
            for document in (new, old):
                (tmp_path / "policy.yaml").write_text(json.dumps(document))
                main(
                    ["replay", f"{tmp_path}/scenario.yaml", "--policy", f"{tmp_path}/policy.yaml", "--format", "jsonl"]
                )
                lines = map(json.loads, capsys.readouterr().out.splitlines())
                last_verdicts.append([line["verdict"] for line in lines if "verdict" in line][-1])
            assert last_verdicts[0] == "allow" != last_verdicts[1], seed
    assert min(statuses["proved"], statuses["refuted"]) > statuses["undetermined"]
