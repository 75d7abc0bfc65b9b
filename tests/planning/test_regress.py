import math

import pytest

from gatekeeper.planning import regress
from tests.planning.reference import (
    build_pigeonhole_task,
    build_task,
    build_tower_task,
    compute_min_cost,
    generate_task,
    get_action_names,
    is_valid_plan,
    join_numbered_atoms,
)


def test_regression_matches_reference_search():
    solvable = 0
    for seed in range(2000):
        task = generate_task(seed)
        expected, result = compute_min_cost(task), regress(task)
        assert result.cost == pytest.approx(expected), seed
        if expected == math.inf:
            assert result.status == "unsolvable", seed
            continue
        solvable += 1
        assert (result.status, result.optimal) == ("solved", True), seed
        assert is_valid_plan(task, result.plan), seed
        for step in range(len(result.plan)):
            assert not is_valid_plan(task, result.plan[:step] + result.plan[step + 1 :]), seed
    assert 800 < solvable < 1600


def test_small_budget_never_yields_wrong_result():
    outcomes = set()
    for seed in range(500):
        task = generate_task(seed)
        expected, result = compute_min_cost(task), regress(task, budget=3)
        outcomes.add((result.status, result.optimal))
        if result.status == "solved":
            assert is_valid_plan(task, result.plan), seed
        if result.optimal or result.status == "unsolvable":
            assert result.cost == pytest.approx(expected), seed
    assert outcomes == {("solved", True), ("solved", False), ("unsolvable", False), ("budget", False)}


def test_satisfied_goal_yields_empty_plan():
    result = regress(build_task([("a", "", "p")], goal="p", initial="p"))
    assert (result.status, result.plan, result.cost) == ("solved", (), 0)


def test_independent_steps_keep_declaration_order():
    actions = [("label", "order", "label"), ("customer", "", "customer"), ("order", "", "order"), ("x", "", "x")]
    assert get_action_names(regress(build_task(actions, "x label customer"))) == ["customer", "order", "label", "x"]


def test_deleting_step_precedes_achieving_step():
    task = build_task([("test", "", "tested"), ("edit", "", "edited", "tested")], "tested edited")
    assert get_action_names(regress(task)) == ["edit", "test"]


def test_deleted_initial_atom_is_restored():
    task = build_task([("edit", "", "edited", "tested"), ("test", "", "tested")], "tested edited", "tested")
    assert get_action_names(regress(task)) == ["edit", "test"]


def test_add_effect_overrides_delete_effect():
    assert get_action_names(regress(build_task([("renew", "", "p", "p")], "p"))) == ["renew"]


def test_tower_plan_has_two_moves():
    assert get_action_names(regress(build_tower_task())) == ["move(B,T,C)", "move(A,T,B)"]


def test_forced_steps_need_no_search():
    independent = build_task([(n, "", f"p{n}") for n in range(1000)], join_numbered_atoms("p", 1000))
    assert get_action_names(regress(independent, budget=0)) == list(range(1000))

    chains = [step for n in range(16) for step in [(n, f"half{n}", f"p{n}"), (n, "in", f"half{n}")]]
    result = regress(build_task([*chains, ("login", "", "in")], join_numbered_atoms("p", 16)), budget=0)
    assert (result.cost, result.optimal, result.plan[0].name) == (33, True, "login")


def test_disjunctions_are_solved_within_small_budget():
    actions = [("login", "", "in")]
    for n in range(14):
        actions += [("dear", "in", f"a{n}", "", 0.7), ("first", "in", f"half{n}", "", 0.1)]
        actions += [("second", f"half{n}", f"b{n}", "", 0.2)]
    task = build_task(
        actions, join_numbered_atoms("either", 14), choices={f"either{n}": [f"a{n}", f"b{n}"] for n in range(14)}
    )
    result = regress(task, budget=100)
    assert result.optimal
    assert result.cost == pytest.approx(1 + 14 * 0.3)


def test_cyclic_preconditions_are_unsolvable():
    assert regress(build_task([("a", "q", "p"), ("b", "p", "q")], "p")).status == "unsolvable"


def test_exponential_task_reports_exhausted_budget():
    result = regress(build_pigeonhole_task(12))
    assert (result.status, result.plan, result.cost) == ("budget", (), math.inf)
    assert regress(build_pigeonhole_task(4)).status == "unsolvable"
