"""What version 0.1.0 stored opens whole. tests/fixtures/released/generate.py shows how each file was written."""

import shutil
from pathlib import Path

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main
from tests.stores.test_rows import execute_sql

FIXTURES = Path(__file__).parents[1] / "fixtures" / "released"
START_TIME = 1_798_884_000.0
DAY = 86400


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(FIXTURES / 'store.db', tmp_path)}"
    url = request.getfixturevalue("postgres_url")
    import psycopg

    with psycopg.connect(url) as database:
        database.execute((FIXTURES / "postgres.sql").read_text().replace("public.", ""))
    return url


def open_gate(store_url, elapsed=60):
    return Gate(FIXTURES / "policy.yaml", store=store_url, clock=lambda: START_TIME + elapsed)


@pytest.fixture
def gate(store_url):
    with open_gate(store_url) as gate:
        yield gate


def build_refund(amount):
    return {"customer": "c7", "order_id": "A1", "amount": amount}


def test_released_store_is_upgraded_to_a_version_that_released_workers_refuse(store_url):
    assert execute_sql(store_url, "SELECT version FROM gatekeeper_schema") == [(1,)]
    for _ in range(2):
        open_gate(store_url).close()
        assert execute_sql(store_url, "SELECT version FROM gatekeeper_schema") == [(2,)]


def test_released_facts_and_records_hold(gate):
    state = gate.session("main").state
    assert state.memory.facts == {"verified('c7')": True, "tested()": True}
    assert len(state.memory.calls) == 10
    assert state.observations["order['A1']"].value["total"] == 90
    assert state.observations["price['S1']"].value == {"amount": 1250.5}
    assert gate.session("new").check("deploy").allowed
    assert not gate.session("new").check("refund", build_refund(1)).allowed


def test_released_messages_and_results_satisfy_said_and_seen(gate):
    session = gate.session("main")
    for text, expected in [("kim@example.com", True), ("Grüße", True), ("/data/备份", True), ("example.org", False)]:
        assert session.check("send_email", {"to": text}).allowed is expected, text
    for text, expected in [("ZX-4471", True), ("side door", True), ("ZX-447", False)]:
        assert session.check("track", {"code": text}).allowed is expected, text


def test_released_limits_remain_spent(gate):
    session, other = gate.session("main"), gate.session("new")
    assert not session.check("export").allowed
    assert not gate.session("failed").check("export").allowed
    assert not session.check("refund", build_refund(21)).allowed
    assert session.check("refund", build_refund(20)).allowed
    assert not other.check("send_survey").allowed
    assert not other.check("send_coupon", {"customer": "c7"}).allowed
    assert other.check("send_coupon", {"customer": "c8"}).allowed


def test_released_charges_leave_their_windows(store_url):
    with open_gate(store_url, 7 * DAY) as gate:
        assert gate.session("main").check("refund", build_refund(90)).allowed
        assert gate.session("new").check("send_survey").allowed


def test_released_running_and_lost_calls_can_be_settled(gate):
    session = gate.session("running")
    migrate, page = session.running()
    assert not gate.session("new").check("page").allowed
    session.record(page.call, outcome="not_run")
    assert gate.session("new").check("page").allowed
    session.record(migrate.call, "ok")
    assert session.state.memory.facts["migrated()"] is True
    lost = gate.session("lost").state.memory
    assert (lost.facts["migrated()"], [call.outcome for call in lost.calls]) == (None, ["lost"])


def test_released_approvals_are_answerable_and_usable_once(gate):
    approvals = {approval.args["amount"]: approval for approval in gate.approvals(None)}
    statuses = [approvals[amount].status for amount in range(1, 6)]
    assert statuses == ["pending", "approved", "rejected", "used", "expired"]
    gate.approve(approvals[1].id, by="ops")
    # Version 0.1.0 stored no context with an approval, so it applies only where there is none.
    assert gate.session("approvals", context={"tenant": "globex"}).check("wire", {"amount": 2}).verdict == "ask"
    session = gate.session("approvals")
    verdicts = [session.check("wire", {"amount": amount}).verdict for amount in (1, 2, 3, 4, 5, 1, 2)]
    assert verdicts == ["allow", "allow", "deny", "ask", "ask", "ask", "ask"]
    assert "Wrong account" in session.check("wire", {"amount": 3}).message


def test_released_hook_store_keeps_its_state(tmp_path):
    with open_gate(f"sqlite:///{shutil.copy(FIXTURES / 'hooks.db', tmp_path)}") as gate:
        session = gate.session("hook-session")
        assert [call.tool for call in session.running()] == ["migrate"]
        assert [approval.tool for approval in gate.approvals()] == ["wire"]
        assert session.check("deploy").allowed
        assert session.check("send_email", {"to": "kim@example.com"}).allowed
        assert session.check("track", {"code": "ZX-4471"}).allowed
        assert not session.check("export").allowed
        assert not session.check("page").allowed


def test_released_trace_verifies_and_replays(monkeypatch, capsys):
    trace = str(FIXTURES / "trace.jsonl")
    monkeypatch.setenv("GATEKEEPER_TRACE_KEY", "released-fixture-key")
    assert main(["verify", trace]) == 0
    assert main(["replay", trace, str(FIXTURES / "scenario.yaml")]) == 0
    assert "19 allow, 6 ask, 3 deny" in capsys.readouterr().out
    monkeypatch.setenv("GATEKEEPER_TRACE_KEY", "another-key")
    assert main(["verify", trace]) != 0
