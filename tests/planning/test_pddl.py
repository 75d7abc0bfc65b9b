import itertools
import json
import random
from pathlib import Path

import pytest

from gatekeeper.errors import InputError
from gatekeeper.planning.pddl import grounding, load_pddl
from gatekeeper.planning.solver import solve
from tests.planning.reference import build_task, compute_min_cost, get_action_names, is_valid_plan

DOMAIN = """(define (domain Post) ; a comment (with a bracket
  (:requirements :strips :typing :equality)
  (:types van bike - vehicle parcel place)
  (:constants DEPOT - place)
  (:predicates (at ?x - (either vehicle parcel) ?p - place) (in ?x ?x) (road ?a ?b) (open))
  (:action unlock :parameters () :precondition () :effect (open))
  (:action drive :parameters (?v -vehicle ?a ?b - place)
    :precondition (and (at?v?a) (road ?a ?b) (not (= ?a ?b)))
    :effect (and (not (at ?v ?a)) (at ?v ?b)))
  (:action load :parameters (?x - parcel ?v - van)
    :precondition (and (open) (and (at ?x depot) (at ?v depot)))
    :effect (and (not (at ?x depot)) (in ?x ?v)))
  (:action unload :parameters (?x - parcel ?v - van ?p - place)
    :precondition (and (in ?x ?v) (at ?v ?p))
    :effect (and (not (in ?x ?v)) (at ?x ?p))))
"""
PROBLEM = """(define (problem one) (:domain post)
  (:objects v - van b - bike box - parcel home - place)
  (:INIT (AT v home) (at b depot) (at box depot) (road home depot) (road depot home))
  (:goal (at box home)))
"""
PLAN = ["(unlock)", "(drive v home depot)", "(load box v)", "(drive v depot home)", "(unload box v home)"]


@pytest.fixture
def load_task(tmp_path):
    def load_task(domain=DOMAIN, problem=PROBLEM):
        (tmp_path / "d.pddl").write_bytes(domain.encode())
        (tmp_path / "p.pddl").write_bytes(problem.encode())
        return load_pddl(tmp_path / "d.pddl", tmp_path / "p.pddl")

    return load_task


def test_parser_reads_types_constants_and_equality(load_task):
    assert get_action_names(solve(load_task())) == PLAN


def test_parser_reads_bom_and_crlf(load_task):
    assert get_action_names(solve(load_task("\ufeff" + DOMAIN.replace("\n", "\r\n")))) == PLAN


def test_irrelevant_actions_are_not_grounded(load_task):
    assert not [action for action in load_task().actions if " b " in action.name]


def test_inequality_is_enforced(load_task):
    domain = DOMAIN.replace("(at ?v ?b)))", "(at ?v ?b) (road ?b ?a)))").replace("(road ?a ?b) (not", "(not")
    problem = PROBLEM.replace("(:goal (at box home))", "(:goal (road home home))")
    assert solve(load_task(domain, problem)).status == "unsolvable"
    assert solve(load_task(domain.replace("(not (= ?a ?b))", "(= ?a ?b)"), problem)).cost == 1


@pytest.mark.parametrize(
    ("old", "new", "location", "message"),
    [
        ("(and (open)", "(and (not (open))", "d.pddl:11", "negative preconditions (not) are not supported"),
        ("(and (open)", "(or (open)", "d.pddl:11", "disjunctive preconditions (or)"),
        ("(and (open)", "(and (exists (?y) (open))", "d.pddl:11", "existential preconditions (exists)"),
        ("(and (open)", "(and (> (fuel) 1)", "d.pddl:11", "numeric fluents"),
        ("(and (open)", "(and (not (and (open)))", "d.pddl:11", "negations (not) of anything but one atom"),
        (":effect (open)", ":effect (when (open) (open))", "d.pddl:6", "conditional effects (when)"),
        (":effect (open)", ":effect (forall (?y) (open))", "d.pddl:6", "universal quantifiers (forall)"),
        (":effect (open)", ":effect (increase (total-cost) 1)", "d.pddl:6", "action costs (increase)"),
        ("(:action unlock", "(:durative-action unlock", "d.pddl:6", "durative actions"),
        ("(:constants DEPOT - place)", "(:derived (open) (open))", "d.pddl:4", "derived predicates"),
        ("(:goal (at box home))", "(:goal (not (open)))", "p.pddl:4", "negative goals"),
        ("(AT v home)", "(= (fuel) 3)", "p.pddl:3", "numeric fluents"),
        ("(AT v home)", "(at 10 (open))", "p.pddl:3", "timed literals"),
        ("(AT v home)", "(= v b)", "p.pddl:3", "equalities in the initial state"),
        ("(and (open)", "(and (opne)", "d.pddl:11", "unknown predicate 'opne' (did you mean 'open'?)"),
        ("(and (open)", "(and (open ?x)", "d.pddl:11", "'open' takes 0 argument(s), not 1"),
        ("(and (open)", "(and (in ?x ?y)", "d.pddl:11", "unknown variable '?y'"),
        ("box - parcel", "box - parsel", "p.pddl:2", "unknown type 'parsel'"),
        ("(AT v home)", "(at v hom)", "p.pddl:3", "unknown object 'hom'"),
        ("(:domain post)", "(:domain mail)", "p.pddl:1", "for the domain 'mail', not 'post'"),
        ("(:goal (at box home))", "", "p.pddl:1", "no goal"),
        ("(:goal (at box home))", "(:goal (at box home)", "p.pddl:1", "never closed"),
        ("(problem one)", "(domain one)", "p.pddl:1", "expected one (define (problem NAME) ...)"),
    ],
)
def test_error_reports_file_and_line(load_task, old, new, location, message):
    with pytest.raises(InputError) as raised:
        load_task(DOMAIN.replace(old, new), PROBLEM.replace(old, new))
    (diagnostic,) = raised.value.faults
    assert f"{Path(diagnostic.file).name}:{diagnostic.line}" == location
    assert message in str(diagnostic)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"none\.pddl: cannot be read"):
        load_pddl(tmp_path / "none.pddl", tmp_path / "none.pddl")


def test_corrupt_file_raises_only_input_error(load_task):
    rng = random.Random(0)
    rejected_count = 0
    for _ in range(400):
        files = [text.replace("(", " ( ").replace(")", " ) ").split(" ") for text in (DOMAIN, PROBLEM)]
        words = rng.choice(files)
        index = rng.choice([n for n, word in enumerate(words) if word.strip("()\n")])
        words[index] = rng.choice(["", "()", "(())", "-", "?", "?z", "not", "=", "(either)", ") ("])
        try:
            load_task(*map(" ".join, files))
        except InputError:
            rejected_count += 1
    assert rejected_count > 300


def test_grounding_over_binding_limit_is_rejected(load_task, monkeypatch):
    monkeypatch.setattr(grounding, "MAX_BINDINGS", 10)
    with pytest.raises(InputError, match="too large to ground"):
        load_task()


def test_grounding_matches_exhaustive_enumeration(load_task):
    arity, objects = {"p": 0, "q": 1, "r": 2}, "ab"
    costs = set()
    for seed in range(200):
        rng = random.Random(seed)

        def generate_atoms(terms, least, most, rng=rng):
            predicates = rng.choices("pqqrrr", k=rng.randint(least, most))
            return " ".join(f"({','.join([name, *rng.choices(terms, k=arity[name])])})" for name in predicates)

        terms = ["?x", "?x", "?y", "?y", "a"]
        schemas = [
            (generate_atoms(terms, 0, 3), generate_atoms(terms, 1, 2), generate_atoms(terms, 0, 1)) for _ in range(3)
        ]
        initial, goal = generate_atoms(objects, 1, 3), generate_atoms(objects, 1, 3)
        actions = [
            (n, *(part.replace("?x", x).replace("?y", y) for part in schema))
            for (n, schema), x, y in itertools.product(enumerate(schemas), objects, objects)
        ]
        action_text = " ".join(
            f"(:action s{n} :parameters (?x ?y) :precondition (and {pre})"
            f" :effect (and {add} {delete and f'(not {delete})'}))"
            for n, (pre, add, delete) in enumerate(schemas)
        )
        domain = f"(define (domain d) (:constants a) (:predicates (p) (q ?x) (r ?x ?y)) {action_text})"
        problem = f"(define (problem p) (:objects b) (:init {initial}) (:goal (and {goal})))"
        cost = solve(load_task(domain.replace(",", " "), problem.replace(",", " "))).cost
        assert cost == compute_min_cost(build_task(actions, goal, initial)), seed
        costs.add(cost)
    assert costs >= {0, 1, 2, 3, float("inf")}


@pytest.mark.parametrize(
    "problem",
    [
        "blocks/probBLOCKS-6-2.pddl",
        "depot/p01.pddl",
        "gripper/prob02.pddl",
        "logistics00/probLOGISTICS-5-0.pddl",
        "miconic/s7-0.pddl",
    ],
)
def test_ipc_plans_have_optimal_length(problem, public_data):
    path = public_data / "ipc" / problem
    task = load_pddl(path.with_name("domain.pddl"), path)
    result = solve(task)
    assert is_valid_plan(task, result.plan)
    assert len(result.plan) == json.loads((public_data / "ipc" / "optimal.json").read_text())[problem]


def test_single_object_goal_grounds_only_relevant_actions(public_data):
    task = load_pddl(public_data / "agent-shaped" / "domain.pddl", public_data / "agent-shaped" / "problem.pddl")
    assert len(task.actions) == len(solve(task).plan) == 4
