"""Random policies, planned by regression and by a naive forward search over a model of their own."""

import heapq
import itertools
import json
import random
from math import inf

import pytest

from gatekeeper import Gate, Supply

OBJECTS = ("x", "y")
FACTS = {"p": 0, "q": 0, "r": 0, "s": 1, "t": 1}


def generate_atom(rng, terms):
    name = rng.choice(list(FACTS))
    return name, *(rng.choice(terms) for _ in range(FACTS[name]))


def generate_formula(rng, terms, depth):
    if depth and rng.random() < 0.6:
        return (
            rng.choice(["and", "and", "or"]),
            generate_formula(rng, terms, depth - 1),
            generate_formula(rng, terms, depth - 1),
        )
    return ("not", generate_atom(rng, terms)) if rng.random() < 0.25 else generate_atom(rng, terms)


def format_formula(node):
    if node[0] in ("and", "or"):
        return f"({format_formula(node[1])} {node[0]} {format_formula(node[2])})"
    if node[0] == "not":
        return f"(not {format_formula(node[1])})"
    return f"{node[0]}({', '.join(term if term in ('args.o', '_') else repr(term) for term in node[1:])})"


def ground_atom(node, value):
    return tuple(value if term == "args.o" else term for term in node)


def evaluate_formula(node, state, value):
    if node[0] in ("and", "or"):
        return (all if node[0] == "and" else any)(evaluate_formula(part, state, value) for part in node[1:])
    return not evaluate_formula(node[1], state, value) if node[0] == "not" else ground_atom(node, value) in state


class ReferenceModel:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.tools = {}
        for number in range(rng.randint(3, 7)):
            terms = ("args.o", "args.o", *OBJECTS)
            effects = [
                (
                    rng.random() < 0.7,
                    generate_atom(rng, terms),
                    generate_formula(rng, terms, 0) if rng.random() < 0.15 else None,
                )
                for _ in range(rng.randint(1, 3))
            ]
            rule = generate_formula(rng, terms, 1) if rng.random() < 0.7 else None
            self.tools[f"t{number}"] = rng.choice([0, 1, 1, 2, 3.5]), rule, effects
        self.start = frozenset(generate_atom(rng, OBJECTS) for _ in range(rng.randint(0, 3)))
        self.goal = generate_formula(rng, OBJECTS, 2)

    def create_session(self, **settings):
        tools = {"finish": {}}
        rules = {"finish": {"tools": "finish", "require": format_formula(self.goal)}}
        for name, (cost, rule, effects) in self.tools.items():
            effect_definitions = [
                {"set" if adds else "clear": format_formula(target), **({"if": format_formula(when)} if when else {})}
                for adds, target, when in effects
            ]
            tools[name] = {"suggest": True, "cost": cost, "params": {"o": "string"}, "effects": effect_definitions}
            if rule:
                rules[name] = {"tools": name, "require": format_formula(rule)}
        facts = {f"{name}({'k' * keys})": None for name, keys in FACTS.items()}
        gate = Gate.from_text(json.dumps({"facts": facts, "tools": tools, "rules": rules, **settings}))
        session = gate.session(goal=format_formula(self.goal))
        session.given(map(format_formula, self.start))
        return session

    def iter_successors(self, state):
        for (name, (cost, rule, effects)), value in itertools.product(self.tools.items(), (*OBJECTS, "fresh")):
            if rule is None or evaluate_formula(rule, state, value):
                next_state = set(state)
                for adds, target, when in effects:
                    if when is None or evaluate_formula(when, state, value):
                        (next_state.add if adds else next_state.discard)(ground_atom(target, value))
                yield name, value, cost, frozenset(next_state)

    def compute_distance(self, start):
        queue, visited, tie_breaker = [(0, 0, start)], set(), itertools.count(1)
        while queue:
            cost, _, state = heapq.heappop(queue)
            if evaluate_formula(self.goal, state, None):
                return cost
            if state not in visited:
                visited.add(state)
                for _, _, step, next_state in self.iter_successors(state):
                    heapq.heappush(queue, (cost + step, next(tie_breaker), next_state))
        return inf


def run_call(session, tool, args):
    decision = session.check(tool, {name: "fresh" if value == Supply() else value for name, value in args.items()})
    assert decision.allowed, decision.message
    session.record(decision, "ok")


@pytest.mark.parametrize("seed", range(300))
def test_plan_cost_matches_forward_search_and_remedy_unblocks_call(seed):
    model = ReferenceModel(seed)
    session, min_cost = model.create_session(), model.compute_distance(model.start)
    assert session.plan().cost == min_cost
    remedy = session.preview("finish").remedy
    assert (remedy and remedy.kind) == ("none" if min_cost == inf else None if not session.plan().steps else "steps")
    for step in remedy.steps if remedy else ():
        run_call(session, step.tool, step.args)
    assert session.preview("finish").allowed == (min_cost < inf)


@pytest.mark.parametrize("seed", range(300, 400))
def test_h_equals_true_distance_and_blocked_call_is_never_best(seed):
    model = ReferenceModel(seed)
    weights = {name: model.rng.choice([0, 0.01, 1, 1000]) for name in ("cost", "distance", "risk")}
    ranking = model.create_session(ranking=weights).rank([(name, {"o": o}) for name in model.tools for o in OBJECTS])
    expected = {
        (name, o): model.compute_distance(next_state)
        for name, o, _, next_state in model.iter_successors(model.start)
        if o != "fresh"
    }
    assert {(call.tool, call.args["o"]): call.h for call in ranking.ranked} == expected
    assert ranking.best is None or (ranking.best.tool, ranking.best.args["o"]) in expected


@pytest.mark.parametrize("seed", range(400, 500))
def test_greedy_selection_reaches_reachable_goal(seed):
    model = ReferenceModel(seed)
    session = model.create_session()
    for _ in range(60):
        if (ranking := session.rank()).status != "continue":
            break
        run_call(session, ranking.best.tool, ranking.best.args)
    assert ranking.status == ("done" if model.compute_distance(model.start) < inf else "stuck")
