"""Seeded random conditions, against a naive evaluator and in every order."""

import ast
import json
import random
from collections import Counter

from gatekeeper import Gate, PolicyError
from gatekeeper.expr.functions import FUNCTIONS, METHODS
from tests.expr import naive
from tests.expr.probe import create_gate, evaluate_condition

STATE = {"facts": {"done(k)": None}, "records": {"order[k]": None}}
ORDERS = {"1": {"n": 2, "xs": [1, 3]}, "2": {"n": "a"}}


def generate_scalar(rng, depth, names):
    if depth <= 0 or rng.random() < 0.5:
        return rng.choice(["args.a", "args.b", "args.a", *names, *names])
    forms = [
        lambda: f"order[{generate_scalar(rng, depth - 1, names)}].n",
        lambda: f"({generate_scalar(rng, depth - 1, names)} + 1)",
        lambda: f"len({generate_sequence(rng, depth - 1, names)})",
        lambda: f"({generate_scalar(rng, depth - 1, names)} if {generate_condition(rng, depth - 1, names)} else 2)",
    ]
    return rng.choice(forms)()


def generate_loop(rng, depth, names, generate_element):
    inner_names = [*names, f"v{len(names)}"]
    test = f" if {generate_condition(rng, depth, inner_names)}" if rng.random() < 0.5 else ""
    element = generate_element(rng, depth, inner_names)
    return f"{element} for {inner_names[-1]} in {generate_sequence(rng, depth, names)}{test}"


def generate_sequence(rng, depth, names):
    if depth <= 0 or rng.random() < 0.6:
        return rng.choice(["args.xs", "args.xs", "order[args.a].xs"])
    return f"[{generate_loop(rng, depth - 1, names, generate_scalar)}]"


def generate_condition(rng, depth, names=()):
    def generate_operand():
        return generate_scalar(rng, depth - 1, names)

    atoms = [
        lambda: f"({generate_operand()} {rng.choice(['==', '!=', '<', '>='])} {rng.choice([generate_operand(), '2'])})",
        lambda: f"({generate_operand()} {rng.choice(['in', 'not in'])} {generate_sequence(rng, depth - 1, names)})",
        lambda: rng.choice(
            [f"done({generate_operand()})", f"known(order[{generate_operand()}])", "has(args.b)", "args.flag"]
        ),
    ]
    compounds = [
        lambda: f"(not {generate_condition(rng, depth - 1, names)})",
        lambda: (
            f"({generate_condition(rng, depth - 1, names)} {rng.choice(['and', 'or'])} "
            f"{generate_condition(rng, depth - 1, names)})"
        ),
        lambda: f"{rng.choice(['all', 'any'])}({generate_loop(rng, depth - 1, names, generate_condition)})",
    ]
    return rng.choice(atoms + compounds * 2 if depth > 0 else atoms)()


def generate_arguments(rng):
    options = {
        "a": [1, 1, 1, 2, 3, "1", None],
        "b": [1, 2, 3, "a", True, None],
        "xs": [[], [1], [1, 2], [3, 1, 2], [1, "a"], "ab", None],
        "flag": [True, False, 1],
    }
    return {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.95}


def start_session(gate):
    session = gate.session()
    session.given(["done(1)"], {f"order[{key}]": value for key, value in ORDERS.items()})
    return session


def test_compiled_evaluator_matches_reference_evaluator():
    rng, value_counts = random.Random(1), Counter()
    for _ in range(300):
        source = generate_condition(rng, 3)
        session, tree = start_session(create_gate(source, **STATE)), ast.parse(source, mode="eval").body
        for _ in range(12):
            args = generate_arguments(rng)
            expected = naive.evaluate_node(tree, {"args": args, "done": {"1"}, "order": ORDERS})
            expected = expected if type(expected) is bool else None
            assert evaluate_condition(session, args) is expected, (source, args)
            value_counts[expected] += 1
    assert min(value_counts[value] for value in (True, False, None)) > 500


def test_rule_order_does_not_affect_verdict_or_remedy_kind():
    rng, kinds = random.Random(2), set()
    tools = {
        "t": {},
        "get": {"read_only": True, "effects": [{"learn": "order[args.k]"}]},
        "do": {"suggest": True, "effects": [{"set": "done(args.k)"}]},
    }
    for _ in range(50):
        rules = [
            (f"r{n}", {"tools": ["t"], "require": generate_condition(rng, 1), "otherwise": rng.choice(["deny", "ask"])})
            for n in range(3)
        ]
        orders = (rules, rules[::-1], rules[1:] + rules[:1])
        sessions = [
            start_session(Gate.from_text(json.dumps({**STATE, "tools": tools, "rules": dict(o)}))) for o in orders
        ]
        for _ in range(8):
            args = generate_arguments(rng)
            decisions = [session.preview("t", args) for session in sessions]
            answers = {(d.verdict, d.remedy and d.remedy.kind, frozenset(d.rules)) for d in decisions}
            assert len(answers) == 1, (rules, args)
            kinds.add(answers.pop()[1])
    assert kinds >= {None, "arguments", "steps", "approval"}


def generate_untyped_expression(rng, depth):
    """An expression with no regard for types."""
    if depth == 0:
        leaves = "args.a args.xs args.o args.s args now null true 0 -1 1e308 '' '(' [] {1} order[1] order[9] messages"
        return rng.choice([*leaves.split(), "duration('1d')", "18446744073709551615"])
    a, b, c = (generate_untyped_expression(rng, rng.randrange(depth)) for _ in range(3))
    operands = ", ".join([b, c][: rng.randint(0, 2)])
    operator = rng.choice(["+", "-", "*", "/", "//", "%", "&", "|", "<", "==", "in", "and"])
    calls = [f"{rng.choice(list(FUNCTIONS))}({a}, {operands})", f"({a}).{rng.choice(list(METHODS))}({operands})"]
    others = [f"({a})[{b}]", f"({a})[{b}:{c}]", f"[{a} for k, v in {b}]", f"{{{a}: {b}}}", f"done({a})"]
    return rng.choice([*calls, *calls, f"({a} {operator} {b})", f"({a} {operator} {b})", rng.choice(others)])


def test_random_expression_causes_no_internal_error():
    rng, loaded_count = random.Random(4), 0
    args = {"a": 2**63, "xs": [["a", 1.5], ["b", None]], "o": {"k": [1]}, "s": "2027-01-02"}
    for _ in range(2000):
        source = f"{generate_untyped_expression(rng, 2)} == {generate_untyped_expression(rng, 1)}"
        try:
            session = start_session(create_gate(source, **STATE))
        except PolicyError:
            continue
        loaded_count += 1
        assert session.check("t", args).error is None, source
    assert loaded_count > 200
