"""Seeded random single-tool policies, and the gate's decisions on a grid of calls and states."""

import json
import random
from functools import cache

from gatekeeper import Gate

ABSENT = object()
VALUES = {
    "n": [ABSENT, None, -1, 0, 0.1, 0.2, 1, 1.5, 2, 2.0, 3, 4, 1e308, 2**63, "a", True],
    "m": [ABSENT, 0, 0.2, 1, 2, 3, -1e308, "b"],
    "s": [ABSENT, "", "a", "ab", "b", "A", "1", 1, ["a"]],
    "xs": [ABSENT, [], [1], [3], [1, 3], [1, 1, 3], [1, 1, 1], [1, 1, "a"], ["a"], [None], {"a": 1}, "a"],
}
NUMBERS = ["args.n"] * 5 + [
    *("args.m", "context.cap", "order[args.s].total", "len(args.xs)", "len(args.s)", "args.xs[0]", "args.xs[-1]"),
    *("args.n + args.m", "args.n - 1", "args.n + 0.1", "args.n * 2", "args.n / 2", "args.n % 2", "abs(args.n)"),
    *("min(args.n, args.m)", "args.get('n', 1)", "calls('look')", "sum(args.xs)", "caps[args.s]", "-args.n"),
    *("(args.n if has(args.n) else 0)", "len([x for x in args.xs if x > 1])"),
]
TESTS = [
    *("has(args.n)", "has(args.s)", "args.s == 'a'", "args.s != 'b'", "args.s in ['a', 'b']", "args.s < 'b'"),
    *("args.s.startswith('a')", "args.s.startswith('ab')", "contains(args.s, 'b')", "matches(args.s, '^a')"),
    *("args.s.lower() == 'a'", "said(args.s)", "done(args.s)", "done('a')", "known(order[args.s])", "args.n"),
    *("has(order[args.s].total)", "args.n in args.xs", "args.s in args.xs", "args.s in caps", "args.n in [1, args.m]"),
    *("all(x < 2 for x in args.xs)", "all(y < 4 for y in args.xs)", "any(x == args.n for x in args.xs)"),
    *("any(args.n > x for x in [1, 2])", "args.xs == []", "args.xs == [1]", "context.cap == null", "tool == 'act'"),
]
SCHEMAS = {
    "n": ["number", "integer", "any", {"type": "number", "minimum": 1}, {"type": "integer", "exclusiveMaximum": 2}],
    "m": ["number", "any", {"anyOf": [{"type": "integer"}, {"type": "string"}]}, {"multipleOf": 2}],
    "s": ["string", "any", {"enum": ["a", "b"]}, {"type": "string", "minLength": 2}, {"pattern": "^a"}],
    "xs": ["array", "any", {"type": "array", "items": {"type": "integer", "maximum": 1}}, {"minItems": 1}],
}
LEVELS = {"deny": 0, "ask": 1, "allow": 2}


def generate_condition(rng, atoms, depth=2):
    if not depth or rng.random() < 0.5:
        return rng.choice(atoms)
    left, right = (generate_condition(rng, atoms, depth - 1) for _ in range(2))
    return rng.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})"])


def generate_atoms(rng):
    """Return a small set of atoms, so that generated rules often overlap."""
    numbers = rng.sample(NUMBERS, 2)
    symbols, bounds = ["<", "<=", ">", ">=", "==", "!="], [0, 0.3, 1, 2, 3, numbers[1]]
    return [f"{numbers[0]} {rng.choice(symbols)} {rng.choice(bounds)}" for _ in range(3)] + rng.sample(TESTS, 2)


def generate_rule(rng, atoms):
    generated = {"tools": ["act"], "require": generate_condition(rng, atoms)}
    if rng.random() < 0.3:
        generated["when"] = generate_condition(rng, atoms, 1)
        if rng.random() < 0.3:
            del generated["require"]
    return generated | rng.choice([{}, {}, {}, {}, {"otherwise": "ask"}, {"otherwise": "ask"}, {"mode": "shadow"}])


def generate_tool(rng):
    if rng.random() < 0.2:
        return {}
    params = {name: rng.choice(options) for name, options in SCHEMAS.items()}
    return {"params": params, "optional": [name for name in params if rng.random() < 0.4]}


def build_policy(act, rules):
    return {
        "version": 1,
        "constants": {"caps": {"a": 1, "b": 3}},
        "facts": {"done(k)": "done"},
        "records": {"order[k]": "an order"},
        "tools": {"act": act, "look": {"effects": [{"set": "done('a')"}]}},
        "rules": rules,
    }


@cache
def generate_argument_grid():
    rng = random.Random(0)
    typical_values = {"n": VALUES["n"][2:12], "m": VALUES["m"][1:6], "s": VALUES["s"][1:7], "xs": VALUES["xs"][1:7]}
    generated = ({name: rng.choice(values[name]) for name in VALUES} for values in [typical_values, VALUES] * 40)
    return [{name: value for name, value in args.items() if value is not ABSENT} for args in generated]


def preview_grid(document):
    gate = Gate.from_text(json.dumps(document))
    empty, full, uncertain = (gate.session(context=context) for context in ({}, {"cap": 2}, {"cap": 0.5}))
    full.user_said("a or 1")
    full.record(full.check("look"), "ok")
    full.given(["done('b')"], {"order['a']": {"total": 2}, "order['b']": {"total": None}, "order['1']": {"total": 0}})
    uncertain.given(records={"order['a']": {"total": 3.5}, "order['ab']": 7})
    for _ in range(2):
        uncertain.record(uncertain.check("look"), outcome="lost")
    return [session.preview("act", args) for session in (empty, full, uncertain) for args in generate_argument_grid()]


def get_permission_level(decision):
    """A rule that asks may first want some steps, and then the verdict is deny though an approval is still to come."""
    asks_only = all(guard.asks and not getattr(value, "errors", None) for guard, value in decision.violations)
    return LEVELS["allow" if decision.allowed else "ask" if asks_only else "deny"]
