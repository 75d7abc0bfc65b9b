import argparse
import json

import pytest

from gatekeeper.cli import plan
from gatekeeper.errors import GatekeeperError
from tests.planning.reference import build_pigeonhole_task, build_task, build_tower_task


def parse_arguments(*arguments):
    parser = argparse.ArgumentParser()
    plan.configure_parser(parser)
    return parser.parse_args(arguments)


@pytest.fixture
def print_report(capsys):
    def print_report(task, *arguments):
        status = plan.print_plan_report(task, parse_arguments("--pddl", "unused", "unused", *arguments))
        return status, capsys.readouterr().out

    return print_report


def build_checkout_task():
    actions = [("swipe", "", "card", "", 2), ("count", "", "cash", "", 0.5), ("ship", "paid", "shipped")]
    return build_task(actions, "shipped", choices={"paid": ["card", "cash"]})


def test_plans_from_files_as_json(tmp_path, capsys):
    domain, problem = tmp_path / "d.pddl", tmp_path / "p.pddl"
    domain.write_text("(define (domain d) (:predicates (lit ?x)) (:action light :parameters (?x) :effect (lit ?x)))")
    problem.write_text("(define (problem p) (:domain d) (:objects a b) (:init) (:goal (and (lit a) (lit b))))")
    assert plan.run_command(parse_arguments("--pddl", str(domain), str(problem), "--format", "json")) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["steps"], printed["cost"], printed["optimal"]) == (["(light a)", "(light b)"], 2, True)
    assert printed["after"] == [[], []]


def test_prints_numbered_steps(print_report):
    assert print_report(build_checkout_task()) == (0, "  1. count\n  2. ship\n2 steps, cost 1.5, optimal.\n")
    assert "not proved optimal" in print_report(build_checkout_task(), "--strategy", "greedy")[1]


def test_says_why_there_is_no_plan(print_report):
    assert print_report(build_pigeonhole_task(3)) == (1, "No plan: the goal is unsolvable.\n")
    status, text = print_report(build_pigeonhole_task(9), "--budget", "50")
    assert status == 1 and "out of budget after 50 nodes" in text
    printed = json.loads(print_report(build_pigeonhole_task(9), "--budget", "50", "--format", "json")[1])
    assert (printed["status"], printed["steps"], printed["cost"]) == ("budget", [], None)


def test_explains_choices(print_report):
    assert print_report(build_checkout_task(), "--explain")[1].splitlines()[:5] == [
        "g0, the goal: shipped",
        "g1, from g0 through ship: paid",
        "g2, from g1 through an option of paid: cash",
        "g3, from g2 through count: nothing",
        "    holds initially",
    ]


def test_explains_pruning(print_report):
    assert "on(A,C) and on(B,C) never hold together" in print_report(build_tower_task(), "--explain")[1]
    status, text = print_report(build_task([("a", "q", "p")], "p"), "--explain")
    assert status == 1 and "p never holds" in text


def test_compares_every_strategy_in_every_direction(print_report):
    status, text = print_report(build_checkout_task(), "--compare", "--format", "json")
    rows = json.loads(text)["comparison"]
    assert status == 0 and len({(row["strategy"], row["direction"]) for row in rows}) == 21
    assert {row["cost"] for row in rows if row["optimal"]} == {1.5}
    header, *lines = print_report(build_checkout_task(), "--compare", "--direction", "backward")[1].splitlines()
    assert header.endswith("expanded  generated  largest frontier") and len(lines) == 7


def test_audits_what_is_small_enough(print_report):
    status, text = print_report(build_tower_task(), "--audit")
    assert status == 0 and text.startswith("Checked at all 13 reachable states.")
    assert print_report(build_checkout_task(), "--audit", "--direction", "backward")[0] == 0
    assert print_report(build_tower_task(), "--audit", "--budget", "5") == (
        1,
        "Too large to audit: out of budget after 5 nodes.\n",
    )


@pytest.mark.parametrize(
    "arguments", ["--strategy bfs --heuristic ff", "--strategy astar --weight 3", "--compare --strategy dfs"]
)
def test_an_option_with_no_effect_is_refused(print_report, arguments):
    with pytest.raises(GatekeeperError, match="has no effect"):
        print_report(build_tower_task(), *arguments.split())


@pytest.mark.parametrize("arguments", ["--budget 0", "--budget many", "--weight nan", "--weight -1"])
def test_a_bad_number_is_refused(print_report, arguments):
    with pytest.raises(SystemExit, match="2"):
        print_report(build_tower_task(), *arguments.split())
