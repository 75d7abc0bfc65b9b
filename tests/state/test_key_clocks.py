"""Shared tables, whose keys have separate clocks, against session tables, which have one clock."""

import random

import pytest

from gatekeeper import Gate

POLICY = """
facts: {open(id): {shared: SHARED}}
records: {stock(id): {shared: SHARED}}
tools:
  set: {effects: [set: open(args.id)]}
  clear: {effects: [clear: open(args.id)]}
  move: {effects: [clear: open(args.id), set: open(args.other)]}
  set_all: {effects: [set: open(_)]}
  clear_all: {effects: [clear: open(_)]}
  count: {read_only: true, effects: [learn: "stock[args.id]"]}
  restock: {effects: [learn: "stock[args.id]"]}
  forget_all: {effects: [forget: "stock[_]"]}
"""
KEYS = ("a", "b", "c")
EXACT_TOOLS = ("set", "clear", "move", "count", "restock")
WILDCARD_TOOLS = ("set_all", "clear_all", "forget_all")


def read_cells(view):
    declarations = view.policy.declarations.values()
    cells = [view.read_cell(declaration, (key,)) for declaration in declarations for key in KEYS]
    return [(truth, truth and source and source[0]) for truth, _, source in cells]


def run_overlapping_calls(seed, is_shared):
    """Start and end random calls, with wildcard writes only in the second half. Return the cells after each step."""
    generator, unfinished, states = random.Random(seed), [], []
    policy = POLICY.replace("SHARED", str(is_shared).lower())
    with Gate.from_text(policy, store="memory://", clock=lambda: len(states)) as gate:
        session = gate.session()
        for step in range(160):
            if len(unfinished) <= generator.randrange(5):
                tool = generator.choice(WILDCARD_TOOLS if step > 80 and generator.random() < 0.2 else EXACT_TOOLS)
                args = {"id": generator.choice(KEYS), "other": generator.choice(KEYS)}
                unfinished.append(session.observe(tool, args))
            else:
                decision = unfinished.pop(generator.randrange(len(unfinished)))
                options = generator.choice([{}, {}, {}, {"error": "no"}, {"outcome": "not_run"}, {"outcome": "lost"}])
                session.record(decision, step, **options)
                if options.get("outcome") == "lost" and generator.random() < 0.7:
                    unfinished.append(decision)  # for a late outcome
            states.append(session.inspect_state(read_cells))
    return states


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_writes_to_shared_table_give_same_values_as_session_table(seed):
    states = run_overlapping_calls(seed, is_shared=True)
    assert states == run_overlapping_calls(seed, is_shared=False)
    assert {truth for state in states for truth, _ in state} == {True, False, None}
