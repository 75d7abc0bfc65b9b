import pytest

from tests.support.cli import ROOT, SHOP, run_cli

TOWER = ("plan", ROOT / "policies" / "blocks.yaml", "--goal", "on('A', 'B') and on('B', 'C')")
REFUND = ("plan", SHOP, "--goal", "refunded('A1')")
AGENT = ("--context", "role=agent", "--context", "agent_id=a1")


def test_tower_plan_has_two_steps():
    [plan] = run_cli(*TOWER, "--format", "json").rows
    assert [step["args"] for step in plan["steps"]] == [{"block": "B", "onto": "C"}, {"block": "A", "onto": "B"}]
    assert plan["cost"] == 2


def test_mutex_subgoal_is_pruned():
    [report] = run_cli(*TOWER, "--explain", "--format", "json").rows
    assert {"on('A', 'C')", "on('B', 'C')"} in [set(subgoal["mutex"]) for subgoal in report["subgoals"]]


def test_sussman_anomaly_plan_has_three_steps():
    fact_options = [part for fact in ("on('C', 'A')", "covered('A')", "raised('C')") for part in ("--given", fact)]
    [plan] = run_cli(*TOWER, *fact_options, "--format", "json").rows
    assert [step["tool"] for step in plan["steps"]] == ["unstack", "stack", "stack"]


def test_given_facts_shorten_a_plan():
    completed = run_cli(*REFUND, *AGENT, "--given", "label_printed('A1')")
    assert completed.status == 0
    assert "print_label" not in completed.out
    assert '3. refund(order_id="A1", amount=<you supply>)' in completed.out


@pytest.mark.parametrize("mode", ["--compare", "--audit", "--strategy=bfs"])
def test_planner_report_modes_accept_policy(mode):
    assert run_cli(*REFUND, *AGENT, mode).status == 0


def test_missing_plan_reports_unset_context():
    completed = run_cli(*REFUND, "--format", "json")
    assert (completed.status, completed.rows[0]["cost"]) == (1, None)
    assert "agent_id, role" in completed.err


def test_misspelled_goal_gets_suggestion():
    completed = run_cli("plan", SHOP, "--goal", "refundd('A1')")
    assert completed.status == 2
    assert "did you mean 'refunded'" in completed.err
