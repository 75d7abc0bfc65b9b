import functools
import itertools
import math

import pytest

from gatekeeper.planning.audit import audit
from gatekeeper.planning.explain import explain
from gatekeeper.planning.heuristics import ADMISSIBLE, HEURISTICS
from gatekeeper.planning.search import STRATEGIES
from gatekeeper.planning.solver import DIRECTIONS, Method, solve
from tests.planning.reference import (
    build_pigeonhole_task,
    build_task,
    build_tower_task,
    compute_min_cost,
    generate_task,
    is_satisfied,
    is_valid_plan,
    join_numbered_atoms,
)

METHODS = [
    None,
    *(Method(strategy, direction) for strategy, direction in itertools.product(STRATEGIES, DIRECTIONS)),
    *(Method("astar", direction, heuristic) for heuristic, direction in itertools.product(HEURISTICS, DIRECTIONS)),
    *(Method("wastar", direction, "lmcut") for direction in DIRECTIONS),
    Method("astar", "backward", mutexes=False),
]
parametrize_methods = pytest.mark.parametrize(
    "method",
    METHODS,
    ids=lambda method: method and f"{method.strategy}-{method.direction}-{method.effective_heuristic}",
)


@functools.cache
def generate_cases():
    tasks = [generate_task(seed) for seed in range(300)]
    return [(task, compute_min_cost(task), compute_min_cost(task, lambda action: 1)) for task in tasks]


@parametrize_methods
def test_solver_matches_reference_search(method):
    strategy = method.strategy if method else "ucs"
    for seed, (task, min_cost, min_length) in enumerate(generate_cases()):
        result = solve(task, method)
        if min_cost == math.inf:
            assert result.status == "unsolvable", seed
            continue
        assert result.status == "solved" and is_valid_plan(task, result.plan), seed
        if strategy == "ucs" or (strategy == "astar" and method.effective_heuristic in ADMISSIBLE):
            assert result.optimal, seed
        if result.optimal:
            assert result.cost == pytest.approx(min_cost), seed
        if strategy == "bfs" or (strategy == "iddfs" and method.direction != "bidirectional"):
            assert len(result.plan) == min_length, seed
        if strategy == "wastar" and method.effective_heuristic in ADMISSIBLE and method.direction != "bidirectional":
            assert result.cost <= method.weight * min_cost + 1e-9, seed


@parametrize_methods
def test_solver_distinguishes_unsolvable_from_exhausted_budget(method):
    shuttle = build_task([("out", "here", "there", "here"), ("back", "there", "here", "there")], "here there", "here")
    assert solve(shuttle, method).status == "unsolvable"
    result = solve(build_pigeonhole_task(9), method, budget=200)
    assert (result.status, result.effort.generated) == ("budget", 201)


def test_bidirectional_search_expands_fewer_nodes():
    switches = [(f"on{n}", f"off{n}", f"on{n}", f"off{n}") for n in range(10)]
    steps = [(f"step{n}", f"at{n}", f"at{n + 1}", f"at{n}") for n in range(8)]
    task = build_task(switches + steps, "at8", f"at0 {join_numbered_atoms('off', 10)}")
    forward, bidirectional = (solve(task, Method("ucs", direction)) for direction in ("forward", "bidirectional"))
    assert forward.cost == bidirectional.cost == 8
    assert bidirectional.effort.expanded < forward.effort.expanded / 10


def test_mutex_pruning_generates_fewer_nodes():
    pruned, unpruned = (
        solve(build_tower_task(), Method("bfs", "backward", mutexes=mutexes)) for mutexes in (True, False)
    )
    assert pruned.effort.generated < unpruned.effort.generated


def test_unknown_direction_error_lists_valid_names():
    with pytest.raises(ValueError, match="no direction 'up': choose from forward, backward, bidirectional"):
        Method(direction="up")


@pytest.mark.parametrize("backward", [False, True])
def test_heuristics_meet_declared_guarantees(backward):
    overestimating = set()
    for seed, (task, _, _) in enumerate(generate_cases()[:100]):
        findings = {finding.heuristic: finding for finding in audit(task, backward=backward).findings}
        assert all(finding.meets_guarantees for finding in findings.values()), seed
        assert all(findings[name].consistent for name in ("zero", "hmax", "landmarks")), seed
        assert "hmax" in findings["lmcut"].dominates and "hmax" in findings["hadd"].dominates, seed
        overestimating |= {name for name, finding in findings.items() if not finding.admissible}
    assert overestimating == {"hadd", "ff"}


def test_audit_detects_double_counting():
    findings = {finding.heuristic: finding for finding in audit(build_task([("both", "", "p q")], "p q")).findings}
    assert (findings["hadd"].admissible, findings["hadd"].consistent, findings["ff"].admissible) == (False, False, True)
    assert "hadd" not in findings["ff"].dominates


def test_tower_explanation_prunes_mutex_subgoal():
    task = build_tower_task()
    subgoals = explain(task, solve(task))
    assert [subgoal.through.name for subgoal in subgoals[1:] if not subgoal.mutex] == ["move(A,T,B)", "move(B,T,C)"]
    pruned = {subgoal.through.name: subgoal for subgoal in subgoals if subgoal.mutex and subgoal.parent == 0}
    assert sorted(task.get_atom_names(pruned["move(A,C,B)"].mutex)) == ["on(A,C)", "on(B,C)"]


@pytest.mark.parametrize("method", [None, Method("dfs")])
def test_explanation_links_goal_to_initial_state(method):
    for seed, (task, min_cost, _) in enumerate(generate_cases()):
        subgoals = explain(task, solve(task, method))
        assert all(subgoal.parent < number for number, subgoal in enumerate(subgoals) if number), seed
        assert is_satisfied(task, subgoals[-1].atoms, task.initial) == (min_cost < math.inf) or subgoals[-1].mutex, seed
        assert any(subgoal.holds_initially for subgoal in subgoals) == (min_cost < math.inf), seed
