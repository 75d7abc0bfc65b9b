"""Row encoding, retention and storage cost."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg
import pytest

from gatekeeper import ApprovalError, Gate, StoreError
from gatekeeper.stores import open_store
from tests.support import payments
from tests.support.faults import outages
from tests.support.faults.shop import open_gate

parametrize_durable_stores = pytest.mark.parametrize("store", ["sqlite", "postgresql"], indirect=True)

EDGE_CASE_KEYS = ["", "a", "A", "a\0b", "é😀", '"#? %s', "meta", "x" * 252, "x" * 253, "x" * 50_000, "x" * 50_000 + "y"]


def execute_sql(url, sql):
    path = url.removeprefix("sqlite:///")
    with closing(psycopg.connect(url) if path == url else sqlite3.connect(path)) as database:
        cursor = database.execute(sql)
        rows = cursor.fetchall() if cursor.description else None
        database.commit()
    return rows


def test_edge_case_keys_are_distinct_and_round_trip(store):
    with open_gate(store) as gate:
        session = gate.session("".join(chr(0x1F300 + n * 7 % 700) for n in range(512)))
        for text in EDGE_CASE_KEYS:
            decision = session.check("refund", {"id": text})
            assert decision.allowed
            session.record(decision, text)
            assert gate.session("shared").check("receipt", {"id": text}).allowed
        assert len(session.state.memory.facts) == len(EDGE_CASE_KEYS)
        assert [call.args["id"] for call in session.state.memory.calls] == EDGE_CASE_KEYS


def test_id_with_lone_surrogate_is_not_found(store):
    with open_gate(store) as gate:
        with pytest.raises(LookupError):
            gate.session().record("\ud800")
        with pytest.raises(ApprovalError):
            gate.approve("\ud800", by="kim")
        assert gate.session().check("book").allowed


def test_large_values_and_many_rows_fit_in_one_transaction(store):
    with Gate.from_text("tools: {go: }\nrules: {heard: {tools: go, require: said(args.word)}}", store=store) as gate:
        session = gate.session()
        session.user_said(" ".join(f"word{n}" for n in range(3000)) + " " * 2**21)
        for _ in range(20):
            session.user_said("more")
        assert [session.check("go", {"word": word}).allowed for word in ("word2999", "word3000")] == [True, False]


def test_read_only_check_updates_last_use_time(store):
    now = [1000.0]
    with open_gate(store, clock=lambda: now[0]) as gate:
        waiting, idle = gate.session(), gate.session()
        approval = waiting.check("wire").approval_id
        idle.check("wire")
        now[0] += 23 * 3600
        waiting.check("wire")
        now[0] += 2 * 3600  # both approvals have expired
        assert gate.expire(3 * 3600) == 1
        assert [stored.id for stored in gate.approvals(None)] == [approval]


def test_reentrant_check_denies_without_deadlock(store):
    policy = "tools: {outer: , inner: }\nrules: {nested: {tools: outer, require: inner_denied()}}"
    functions = {"inner_denied": lambda: "inside" in gate.session().check("inner").reasons[0].message}
    with Gate.from_text(policy, store=store, functions=functions) as gate:
        assert gate.session().check("outer").allowed


@parametrize_durable_stores
def test_newer_schema_is_rejected_by_open_and_new_gates(store):
    @contextmanager
    def upgrade_schema():
        execute_sql(store, "UPDATE gatekeeper_schema SET version = 3")
        with pytest.raises(StoreError, match="schema version 3"):
            open_gate(store)
        yield
        execute_sql(store, "UPDATE gatekeeper_schema SET version = 2")

    with open_gate(store) as gate:
        assert "upgrade gatekeeper" in outages.verify_recovery(gate, upgrade_schema())


@parametrize_durable_stores
def test_corrupt_row_denies(store):
    with open_gate(store) as gate:
        session = gate.session()
        session.check("book")
        execute_sql(store, "UPDATE gatekeeper_rows SET value = scope")
        assert "corrupt" in session.check("book").reasons[0].message


@parametrize_durable_stores
def test_row_encoding_is_stable(store):
    with closing(open_store(store)) as opened_store, opened_store.transaction("é", 5.0) as (session_rows, shared):
        session_rows.put("fact", ("a", None), (1, "b"))
        shared.put("count", 7, True)
    assert execute_sql(store, "SELECT * FROM gatekeeper_rows ORDER BY scope") == [
        ("session:é".encode(), b'"fact" ["a",null]', b'[1,"b"]'),
        (b"shared", b'"count" 7', b"true"),
        (b"used", "é".encode(), b"5.0"),
    ]


@parametrize_durable_stores
def test_ended_session_leaves_no_row(store):
    with open_gate(store) as gate:
        gate.session().check("book")
        before = execute_sql(store, "SELECT * FROM gatekeeper_rows ORDER BY scope, key")
        session = gate.session()
        session.user_said("hello")
        session.check("wire")
        session.end()
    assert execute_sql(store, "SELECT * FROM gatekeeper_rows ORDER BY scope, key") == before


def test_ended_sessions_release_memory(store):
    early, late = payments.sample_memory(store, [60, 200])
    assert late - early < 20_000  # one kept session takes several thousand bytes


def test_sql_cost_is_independent_of_history_length(tmp_path, monkeypatch):
    steps, connect = [], sqlite3.connect

    def connect_with_counter(*args, **options):
        database = connect(*args, **options)
        database.set_progress_handler(lambda: steps.append(1), 1)
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_with_counter)
    with Gate.from_text(payments.POLICY, store=f"sqlite:///{tmp_path}/gate.db?sync=off") as gate:
        session, costs = payments.start_session(gate), []
        for number in range(600):
            steps.clear()
            payments.time_payment(session, number)
            costs.append(len(steps))
    assert 0 < costs[-1] <= 1.1 * costs[100]
