"""Workers whose cached rows are stale or evicted must decide as one gate on the memory store does."""

import random
import tracemalloc

import pytest

from gatekeeper import ApprovalError, Gate
from gatekeeper.replay.settings import ManualClock
from gatekeeper.stores.spilling import SpillingStore

POLICY = """
facts: {is_open(key): {shared: true}}
tools:
  open: {effects: [set: is_open(args.key)]}
  close: {effects: [clear: is_open(args.key)]}
  close_all: {effects: [clear: is_open(_)]}
  use:
  pay:
rules:
  opened: {tools: use, require: is_open(args.key)}
  reviewed: {tools: pay, require: args.amount < 8, otherwise: ask}
  known: {tools: close, require: seen(args.key)}
limits:
  spending: {tools: pay, sum: args.amount, max: 25, per: 100s, by: args.key, shared: true}
  uses: {tools: use, max: 1, per: 500s}
"""
TOOLS = ["open", "open", "close", "close_all", "use", "use", "pay", "pay", "pay"]
OUTCOMES = [{}, {}, {}, {"error": "failed"}, {"outcome": "lost"}, {"outcome": "not_run"}]
# The last is long enough for a SQL store to validate it by its digest.
RESULTS = ["key1", "key2", "key1 " + "x" * 20_000]


def run_random_steps(stores):
    """Apply a fixed sequence of random steps, each to a gate on one of `stores`, and return their results."""
    clock, generator = ManualClock(1_800_000_000.0), random.Random(0)
    gates = [Gate.from_text(POLICY, store=store, clock=clock) for store in stores]
    results, running_decisions, approval_ids = [], [], []
    for _ in range(250):
        gate = gates[generator.randrange(6) % len(gates)]
        session, choice = gate.session(generator.choice("ab")), generator.random()
        clock.now += 3700 if generator.random() < 0.02 else generator.randrange(3)
        try:
            if choice < 0.55:
                args = {"key": generator.choice(["key1", "key2"]), "amount": generator.choice([5, 9])}
                decision = session.check(generator.choice(TOOLS), args)
                results.append((decision.verdict, decision.rules, decision.remaining))
                running_decisions += [decision] if decision.allowed else []
                approval_ids += [decision.approval_id] if decision.verdict == "ask" else []
            elif choice < 0.9 and running_decisions:
                decision = running_decisions.pop(generator.randrange(len(running_decisions)))
                result, options = generator.choice(RESULTS), generator.choice(OUTCOMES)
                results.append(gate.session(decision.session).record(decision, result, **options))
            elif choice > 0.99:
                session.end()
            elif approval_ids:
                results.append(gate.approve(approval_ids.pop(), by="reviewer").status)
        except (LookupError, ApprovalError) as error:
            results.append(type(error))
    for gate in gates:
        gate.close()
    return results


@pytest.fixture(scope="module")
def expected_results():
    results = run_random_steps(["memory://"])
    violated_rules = {rule for result in results if type(result) is tuple for rule in result[1]}
    assert violated_rules == {"opened", "reviewed", "known", "spending", "uses", "gate.conflict"}
    return results


def test_alternating_sqlite_workers_match_memory_store(tmp_path, expected_results):
    assert run_random_steps([f"sqlite:///{tmp_path / 'gate.db'}"] * 3) == expected_results


def test_alternating_postgres_workers_match_memory_store(postgres_url, expected_results):
    assert run_random_steps([postgres_url] * 3) == expected_results


def test_store_that_evicts_constantly_matches_memory_store(expected_results):
    assert run_random_steps([SpillingStore(max_bytes=2000)]) == expected_results


def test_cached_rows_of_short_session_take_under_10_kib(tmp_path):
    def run_sessions(count):
        for _ in range(count):
            session = gate.session()
            session.record(session.check("pay"), "paid")

    with Gate.from_text("tools: {pay: }", store=f"sqlite:///{tmp_path}/gate.db?sync=off") as gate:
        run_sessions(1)
        tracemalloc.start()
        try:
            run_sessions(100)
            byte_count, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert byte_count < 100 * 10 * 2**10
