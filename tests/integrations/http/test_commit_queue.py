"""Requests that share a SQLite commit."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gatekeeper import StoreError
from gatekeeper.stores.sqlite import SqliteStore
from tests.support.faults import outages
from tests.support.faults.shop import SLOTS, open_gate
from tests.support.http_server import serve_gate
from tests.support.requirements import require_module


def execute_sql(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(sql)


def test_concurrent_checks_consume_an_exact_limit_and_are_committed(tmp_path):
    url = f"sqlite:///{tmp_path}/gate.db"
    with serve_gate(open_gate(url)) as client, ThreadPoolExecutor(12) as pool:
        decisions = list(pool.map(lambda n: client.check("book", session=f"s{n}"), range(SLOTS + 5)))
        assert sum(decision["allowed"] for decision in decisions) == SLOTS
        with open_gate(url) as other_gate:
            assert other_gate.session().check("book").rules == ["slots"]


def test_failed_commit_revokes_the_allow_and_keeps_the_outcome(tmp_path):
    path, events = tmp_path / "gate.db", []
    with serve_gate(open_gate(f"sqlite:///{path}", trace=events.append)) as client:
        running = client.check("refund", {"id": "before"})
        execute_sql(path, "CREATE TRIGGER fail BEFORE INSERT ON gatekeeper_rows BEGIN SELECT RAISE(ABORT, 'full'); END")
        denied = client.check("refund", {"id": "during"})
        assert [reason["rule"] for reason in denied["reasons"]] == ["gate.failure"]
        assert events[-1]["revokes"] == events[-2]["call"] is not None
        assert client.send("/v1/record", {"session": "s", "call": running["call"], "result": "ok"}).status == 503
        assert not client.check("book")["allowed"]  # its retry of the outcome is rolled back too
        execute_sql(path, "DROP TRIGGER fail")
        assert client.check("receipt", {"id": "before"})["allowed"]
        assert client.check("refund", {"id": "during"})["allowed"]


def test_locked_file_denies_until_unlocked(tmp_path):
    with serve_gate(open_gate(SqliteStore(tmp_path / "gate.db", timeout=0.05))) as client:
        with outages.lock_file(tmp_path / "gate.db"):
            assert "database is locked" in client.check("book")["reasons"][0]["message"]
        assert client.check("book")["allowed"]


def test_failed_commit_keeps_its_outcome_after_another_thread_has_run_a_group(tmp_path):
    path = tmp_path / "gate.db"

    def run_empty_group():
        with gate.runtime.group_commits():  # it times out on the lock, and ends first
            pass

    def record_in_group():
        with gate.runtime.group_commits(), ThreadPoolExecutor(1) as pool:
            pool.submit(run_empty_group).result()
            session.record(decision, "ok")

    with open_gate(SqliteStore(path, timeout=0.01)) as gate:
        session = gate.session()
        decision = session.check("refund", {"id": 1})
        execute_sql(path, "CREATE TRIGGER fail BEFORE INSERT ON gatekeeper_rows BEGIN SELECT RAISE(ABORT, 'full'); END")
        with pytest.raises(StoreError, match="full"):
            record_in_group()
        execute_sql(path, "DROP TRIGGER fail")
        assert session.check("receipt", {"id": 1}).allowed


@pytest.mark.parametrize(("max_seconds", "commit_count"), [(3600, 1), (0, 8)])
def test_concurrent_checks_share_commits_within_time_limit(tmp_path, monkeypatch, max_seconds, commit_count):
    statements, connect = [], sqlite3.connect

    def connect_with_trace(*args, **kwargs):
        database = connect(*args, **kwargs)
        database.set_trace_callback(statements.append)
        return database

    async def check_concurrently(service):
        bodies = [request_models.Check(session=f"s{n}", tool="book", call_id="1") for n in range(8)]
        return await asyncio.gather(*(calls.check_call(service, body, None) for body in bodies))

    calls = require_module("gatekeeper.integrations.http.calls")
    request_models = calls.request_models
    monkeypatch.setattr("gatekeeper.integrations.http.commit_queue._MAX_GROUP_SECONDS", max_seconds)
    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    with open_gate(f"sqlite:///{tmp_path}/gate.db") as gate:
        statements.clear()
        decisions = asyncio.run(check_concurrently(calls.HttpService(gate, None, {})))
    assert [decision["allowed"] for decision in decisions] == [True] * 8
    assert statements.count("COMMIT") == commit_count
