"""What `expire` and `session.end()` delete, and what they must not."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from gatekeeper import Gate, StoreError, TraceError
from gatekeeper.cli import main
from gatekeeper.stores.sqlite import SqliteStore

DAY = 86400
FIXTURES = Path(__file__).parents[1] / "fixtures" / "released"
POLICY = """
tools: {wire: '', pay: '', mail: '', export: '', chat: ''}
rules: {sign-off: {tools: [wire], otherwise: ask}}
limits:
  weekly: {tools: [pay], max: 1, per: 7d}
  per-recipient: {tools: [mail], max: 1, per: 7d, by: args.to}
  tokens: {tools: [chat], meter: tokens, max: 10, per: 7d}
  once: {tools: [export], max: 1}
"""


def open_gate(store, age=0, policy=POLICY, **options):
    return Gate.from_text(policy, store=store, clock=lambda: time.time() - age, **options)


def run_call(session, tool, args=None, **outcome):
    session.record(session.check(tool, args), **outcome)


def expire_by_command(url, idle="12h"):
    assert main(["expire", "--store", url, "--idle", idle]) == 0


def list_sessions(url):
    with open_gate(url) as gate:
        return sorted(gate.runtime.store.list_idle_sessions(float("inf")))


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return f"sqlite:///{tmp_path}/gate.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def test_expire_keeps_pending_and_unused_approvals_until_they_lapse(store):
    now = 0.0
    with Gate.from_text(POLICY, store=store, clock=lambda: now) as gate:
        ids = {name: gate.session(name).check("wire").approval_id for name in ("pending", "approved", "used")}
        gate.approve(ids["approved"], by="ops")
        gate.approve(ids["used"], by="ops")
        run_call(gate.session("used"), "wire")
        now = 13 * 3600
        assert gate.expire(12 * 3600) == 1
        assert sorted(approval.session for approval in gate.approvals(None)) == ["approved", "pending"]
        now = DAY
        assert gate.expire(12 * 3600) == 2


def test_expire_keeps_a_charge_until_it_leaves_its_window(store):
    now = 0.0
    with Gate.from_text(POLICY, store=store, clock=lambda: now) as gate:
        run_call(gate.session("s"), "pay")
        now = 7 * DAY - 1
        assert gate.expire(DAY) == 0
        now = 7 * DAY
        assert gate.expire(DAY) == 1


def test_expire_command_keeps_only_charges_inside_a_window(url):
    with open_gate(url, 8 * DAY) as gate:
        run_call(gate.session("lapsed"), "pay")
    with open_gate(url, DAY) as gate:
        run_call(gate.session("count"), "pay")
        run_call(gate.session("by"), "mail", {"to": "x" * 300})
        gate.session("meter").charge(tokens=10)
        run_call(gate.session("released"), "pay", outcome="not_run")
        run_call(gate.session("no window"), "export")
    expire_by_command(url)
    assert list_sessions(url) == ["by", "count", "meter"]
    with open_gate(url) as gate:
        assert not gate.session("count").check("pay").allowed


def test_expire_uses_the_window_that_a_reload_extended(url):
    extended = POLICY.replace("7d", "30d")
    with open_gate(url, 9 * DAY) as gate:
        run_call(gate.session("resumed"), "pay")
        run_call(gate.session("idle"), "pay")
    with open_gate(url, policy=extended) as gate:
        assert gate.expire(DAY) == 0
    with open_gate(url, 8 * DAY, extended) as gate:
        gate.session("resumed").user_said("hello")
    expire_by_command(url)
    assert "resumed" in list_sessions(url)


def test_expire_keeps_released_charges_until_a_policy_gives_their_window(tmp_path):
    url = f"sqlite:///{shutil.copy(FIXTURES / 'store.db', tmp_path)}"
    age = time.time() - 1_798_884_000 - 8 * DAY
    with open_gate(url, age, "name: no-limits") as gate:
        gate.expire(DAY)
    assert {"main", "failed"} <= set(list_sessions(url))
    with open_gate(url, age, (FIXTURES / "policy.yaml").read_text()) as gate:
        gate.expire(DAY)
    assert not {"main", "failed"} & set(list_sessions(url))


@pytest.mark.parametrize("method", ["end", "expire"])
def test_session_is_kept_when_its_end_cannot_be_traced(store, method):
    events, failing = [], True

    def write_event(event):
        if failing and event["event"] == "end":
            raise OSError("disk full")
        events.append(event["event"])

    with Gate.from_text(POLICY, store=store, trace=write_event) as gate:
        session = gate.session()
        end_session = session.end if method == "end" else lambda: gate.expire(0)
        run_call(session, "export")
        gate.reject(session.check("wire").approval_id, by="ops")
        with pytest.raises(TraceError):
            end_session()
        assert not session.check("export").allowed
        assert len(gate.approvals(None)) == 1
        failing = False
        end_session()
        assert (events.count("end"), gate.approvals(None)) == (1, [])


@pytest.mark.parametrize("method", ["end", "expire"])
def test_deleted_content_is_in_no_sqlite_file(tmp_path, method):
    url = f"sqlite:///{tmp_path}/gate.db"
    with open_gate(url, DAY) as gate:
        gate.session("s").user_said("confidential " * 2000)
        gate.session("s").end() if method == "end" else expire_by_command(url)
        assert [file.name for file in tmp_path.iterdir() if b"confidential" in file.read_bytes()] == []


def test_expire_reports_a_reader_that_blocks_wal_truncation(tmp_path):
    path = tmp_path / "gate.db"
    with open_gate(SqliteStore(path, timeout=0.05)) as gate, closing(sqlite3.connect(path)) as reader:
        gate.session("s").user_said("confidential")
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM gatekeeper_rows").fetchall()
        with pytest.raises(StoreError, match="write-ahead log"):
            gate.expire(0)
        reader.rollback()
        gate.expire(0)
        assert Path(f"{path}-wal").stat().st_size == 0
