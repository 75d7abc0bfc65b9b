"""The memory store of `serve` and `mcp`, with a cache small enough to evict constantly."""

import random
import sqlite3
import tracemalloc

import pytest

from gatekeeper import Gate, PolicyError
from gatekeeper.integrations.deployment import RolloutSettings
from gatekeeper.stores import MemoryStore
from gatekeeper.stores.spilling import SpillingStore

POLICY = """
facts: {tainted: }
tools:
  fetch: {effects: [{set: tainted}]}
  send:
  book:
  pay:
  delete:
rules:
  untainted: {tools: send, require: not tainted}
  confirm: {tools: delete, require: false, otherwise: ask}
limits:
  bookings: {tools: book, max: 1}
  payments: {tools: pay, max: 1, shared: true}
"""
KEYS = ["", "a", "é😀", 7, ("a", None), ("a", 1), "x" * 300, "x" * 301]


def run_call(session, tool, args=None):
    session.record(session.check(tool, args), "done")


@pytest.mark.parametrize("max_bytes", [0, 4096, 2**20])
def test_random_transactions_match_memory_store(max_bytes):
    def run_transactions(store):
        generator, reads = random.Random(1), []
        for now in range(1500):
            session = generator.choice("abcdé")
            if generator.random() < 0.03:
                reads += [
                    store.drop(session, generator.choice([None, now - 5])),
                    sorted(store.list_idle_sessions(now - 3)),
                ]
                continue
            try:
                with store.transaction(session, now) as scopes:
                    for _ in range(4):
                        rows, table = generator.choice(scopes), generator.choice(["t", "t2"])
                        rows.put(table, generator.choice(KEYS), generator.choice([None, 0, False, "", [now]]))
                        reads += [rows.get(table, generator.choice(KEYS)), dict(rows.scan(table))]
                    if generator.random() < 0.2:
                        raise ArithmeticError
            except ArithmeticError:
                pass
        store.close()
        return reads

    assert run_transactions(SpillingStore(max_bytes)) == run_transactions(MemoryStore())


def test_facts_limits_and_approvals_survive_eviction():
    with Gate.from_text(POLICY, store=SpillingStore(0)) as gate:
        session = gate.session("s")
        for tool in ("fetch", "book", "pay"):
            run_call(session, tool)
        approval_id = session.check("delete").approval_id
        assert [session.check(tool).verdict for tool in ("send", "book")] == ["deny", "deny"]
        assert [gate.session("other").check(tool).verdict for tool in ("send", "pay")] == ["allow", "deny"]
        assert [approval.id for approval in gate.approvals()] == [approval_id]
        gate.approve(approval_id, by="kim")
        assert [session.check("delete").verdict for _ in range(2)] == ["allow", "ask"]


@pytest.mark.parametrize("session_count", [1, 300])
def test_memory_stays_bounded_as_calls_accumulate(session_count):
    with Gate.from_text(POLICY, store=SpillingStore(2**16)) as gate:
        run_call(gate.session(), "send")
        tracemalloc.start()
        for index in range(300):
            run_call(gate.session(str(index % session_count)), "send", {"body": f"{index:10000}"})
        retained_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert retained_bytes < 2**20


def test_previews_of_distinct_shared_keys_add_nothing_to_the_cache():
    def count_cached_tables(order_id):
        assert session.preview("refund", {"id": order_id}).allowed
        with gate.store.transaction(session.id, None) as scopes:
            return [len(scope.tables) for scope in scopes]

    policy = "facts: {refunded(id): {shared: true}}\ntools: {refund: {effects: [set: refunded(args.id)]}}"
    with Gate.from_text(policy, store=SpillingStore()) as gate:
        session = gate.session()
        table_counts = [count_cached_tables(order_id) for order_id in range(10)]
    assert table_counts[-1] == table_counts[1]


def test_full_temporary_file_denies_and_loses_nothing(monkeypatch):
    connection = sqlite3.connect("")
    monkeypatch.setattr(sqlite3, "connect", lambda *args, **kwargs: connection)
    with Gate.from_text(POLICY, store=SpillingStore(0)) as gate:
        session = gate.session("s")
        connection.execute("PRAGMA max_page_count = 1")
        assert session.check("book", {"note": "x" * 100_000}).allowed
        assert "cannot write the store's temporary file" in session.check("send").message
        connection.execute("PRAGMA max_page_count = 1000")
        assert [session.check(tool).rules for tool in ("send", "book")] == [[], ["bookings"]]


def test_server_gate_spills_and_shared_policy_still_needs_explicit_store(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    with RolloutSettings().open_gate(str(tmp_path / "policy.yaml"), store="memory://") as gate:
        assert isinstance(gate.store, SpillingStore)
    with pytest.raises(PolicyError, match="explicit store"):
        RolloutSettings().open_gate(str(tmp_path / "policy.yaml"))
