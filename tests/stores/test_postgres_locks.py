"""Round trips, row locks and connection poolers."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gatekeeper import Gate
from gatekeeper.state.shared_calls import LEASE_SECONDS
from gatekeeper.stores.connection_pool import MAX_CONNECTIONS
from gatekeeper.stores.postgres import PostgresStore
from tests.support import payments
from tests.support.faults import races
from tests.support.faults.proxies import start_pgbouncer, start_relay
from tests.support.faults.shop import open_gate
from tests.support.requirements import require_program

TENANT_POLICY = """
facts: {frozen: {shared: true}}
tools: {pay: , search: , freeze: {effects: [set: frozen]}}
rules: {thawed: {tools: pay, require: not frozen}}
limits:
  payer: {tools: pay, sum: args.amount, max: 40, by: args.payer, per: 24h, shared: true}
  payee: {tools: pay, max: 1000, by: args.payee, shared: true}
"""


def check_payment(gate, payer, payee):
    return gate.session().check("pay", {"amount": 1, "payer": payer, "payee": payee})


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_check_and_record_take_four_round_trips(postgres_url):
    with start_relay(postgres_url) as (url, counter), Gate.from_text(payments.POLICY, store=url) as gate:
        session = payments.start_session(gate)
        payments.time_payment(session, 0)
        counter.value = 0
        for number in range(1, 21):
            payments.time_payment(session, number)
        assert counter.value == 4 * 20


def test_open_transaction_blocks_only_calls_on_its_keys(postgres_url):
    is_locked, resume = threading.Event(), threading.Event()

    def pause_before_commit(event):
        if event["event"] == "decision" and event["args"]["payer"] == "acme":
            is_locked.set()
            resume.wait()

    with (
        Gate.from_text(TENANT_POLICY, store=postgres_url, trace=pause_before_commit) as paused_gate,
        Gate.from_text(TENANT_POLICY, store=postgres_url) as gate,
        Gate.from_text(TENANT_POLICY, store=PostgresStore(postgres_url, timeout=0.5)) as short_timeout_gate,
        ThreadPoolExecutor(1) as pool,
    ):
        # Only the first call in a store writes rows that all sessions read. The other gates start with a cold cache.
        with Gate.from_text(TENANT_POLICY, store=postgres_url) as first_gate:
            assert check_payment(first_gate, "first", "first").allowed
        paused = pool.submit(check_payment, paused_gate, "acme", "bank")
        try:
            assert is_locked.wait(60)
            assert check_payment(gate, "globex", "shop").allowed
            assert gate.session().check("search").allowed
            assert "lock timeout" in check_payment(short_timeout_gate, "acme", "shop").reasons[0].message
        finally:
            resume.set()
        assert paused.result().allowed


def test_outcome_that_sets_a_shared_fact_does_not_block_its_other_keys(postgres_url):
    is_locked, resume = threading.Event(), threading.Event()

    def pause_before_commit(event):
        if event["event"] == "outcome":
            is_locked.set()
            resume.wait()

    def refund_order(gate, order_id):
        session = gate.session()
        return session.record(session.check("refund", {"id": order_id}), "ok").status

    with (
        open_gate(postgres_url, trace=pause_before_commit) as paused_gate,
        open_gate(postgres_url) as gate,
        open_gate(PostgresStore(postgres_url, timeout=0.5)) as short_timeout_gate,
        ThreadPoolExecutor(1) as pool,
    ):
        assert refund_order(gate, "first") == "succeeded"
        paused = pool.submit(refund_order, paused_gate, "acme")
        try:
            assert is_locked.wait(60)
            assert refund_order(gate, "globex") == "succeeded"
            assert "lock timeout" in short_timeout_gate.session().check("receipt", {"id": "acme"}).reasons[0].message
        finally:
            resume.set()
        assert paused.result() == "succeeded"


def test_calls_that_wait_for_one_key_and_sweep_leases_do_not_block_other_keys(postgres_url):
    is_locked, resume, waiter_count = threading.Event(), threading.Event(), 3 * MAX_CONNECTIONS
    decided = threading.Semaphore(0)

    def pause_before_commit(event):
        if event["event"] == "decision" and event["args"]["payer"] == "acme":
            is_locked.set()
            resume.wait()

    def read_clock():
        decided.release()
        return time.time() + 2 * LEASE_SECONDS  # so that each check also sweeps expired leases

    store = PostgresStore(postgres_url, timeout=60)
    with (
        Gate.from_text(TENANT_POLICY, store=store, trace=pause_before_commit) as paused_gate,
        Gate.from_text(TENANT_POLICY, store=store, clock=read_clock) as gate,
        ThreadPoolExecutor(1 + waiter_count) as pool,
    ):
        first = check_payment(paused_gate, "first", "first")
        paused_gate.session(first.session).record(first, "paid")
        try:
            checks = [pool.submit(check_payment, paused_gate, "acme", "bank")]
            assert is_locked.wait(60)
            checks += [pool.submit(check_payment, gate, "acme", "bank") for _ in range(waiter_count)]
            # A check reads the clock twice before it asks for a connection.
            assert all(decided.acquire(timeout=60) for _ in range(2 * waiter_count))
            assert check_payment(gate, "globex", "shop").allowed
        finally:
            resume.set()
        assert all(check.result().allowed for check in checks)


def test_workers_with_stale_caches_and_crossed_keys_consume_exact_limits(postgres_url):
    def run_worker(number):
        with Gate.from_text(TENANT_POLICY, store=postgres_url) as gate:
            decisions = [check_payment(gate, "ab"[(number + n) % 2], "ab"[n // 2 % 2]) for n in range(24)]
        return [reason.rule for decision in decisions for reason in decision.reasons]

    with ThreadPoolExecutor(4) as pool:
        assert [rule for rules in pool.map(run_worker, range(4)) for rule in rules] == ["payer"] * 16


def test_write_waits_for_a_running_reader_in_another_worker(postgres_url):
    with Gate.from_text(TENANT_POLICY, store=postgres_url) as a, Gate.from_text(TENANT_POLICY, store=postgres_url) as b:
        payment = check_payment(a, "acme", "bank")
        assert b.session().check("freeze").remedy.kind == "wait"
        b.session(payment.session).record(payment.call, "paid")
        assert a.session().check("freeze").allowed


def test_race_through_pgbouncer_in_transaction_mode_consumes_exact_limits(postgres_url):
    with start_pgbouncer(require_program("pgbouncer", "/usr/sbin/pgbouncer"), postgres_url) as url:
        assert races.run_race(url, races.race_threads, 1) == races.get_expected_counts(1)
