import socket
import traceback
from contextlib import contextmanager

import psycopg
import pytest

from gatekeeper import Gate, StoreError
from gatekeeper.stores import postgres
from gatekeeper.stores.postgres import PostgresStore
from tests.support.faults import outages
from tests.support.faults.shop import open_gate


def test_server_restart_denies_only_during_outage(stoppable_postgres_url):
    with open_gate(stoppable_postgres_url) as busy, open_gate(stoppable_postgres_url) as idle:
        assert "PostgreSQL store: connection failed" in outages.verify_recovery(busy, outages.stop_server())
        assert idle.session().check("book").allowed


def test_locked_table_denies_until_unlocked(postgres_url):
    with open_gate(PostgresStore(postgres_url, timeout=0.2)) as gate:
        assert "lock timeout" in outages.verify_recovery(gate, outages.lock_table(postgres_url))


def test_unresponsive_server_denies_after_timeout(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "_GRACE_SECONDS", -postgres.LOCK_TIMEOUT + 1)  # give up before the server does
    with open_gate(postgres_url) as gate:
        assert "has not answered" in outages.verify_recovery(gate, outages.lock_table(postgres_url))


def test_disconnect_before_commit_reserves_nothing(postgres_url):
    cuts = [True]

    def terminate_connection(event):
        with psycopg.connect(postgres_url) as database:
            database.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'cut' AND %s",
                (bool(cuts and cuts.pop()),),
            )

    policy = "tools: {book: }\nlimits: {one: {tools: book, max: 1}}"
    with Gate.from_text(policy, store=f"{postgres_url}&application_name=cut", trace=terminate_connection) as gate:
        session = gate.session()
        assert [[r.rule for r in session.check("book").reasons] for _ in range(3)] == [["gate.failure"], [], ["one"]]


@contextmanager
def reserve_closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*bound.getsockname())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://kim:hunter2@{}/db",
        "postgresql://kim:x@hunter2@{}/db",
        "postgresql://kim:hunter2/x@{}/db",
        "postgresql://kim:hunter2%zz@{}/db",
        "postgresql://{}/db?password=hunter2&nonsense=1",
        "postgresq://kim:hunter2@{}/db",
    ],
)
def test_connection_error_omits_password(url):
    with reserve_closed_port() as address, pytest.raises(StoreError) as raised:
        open_gate(url.format(address))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
