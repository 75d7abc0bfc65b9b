import asyncio
import json
import sqlite3
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gatekeeper import Gate, StoreError
from gatekeeper.execution.drivers import run_async, run_sync
from gatekeeper.execution.invoke import ToolCall, reject_direct_run, release_call, resolve_decision
from gatekeeper.integrations.api_formats import ChatFormat
from gatekeeper.integrations.model_api import ModelApiGate
from gatekeeper.integrations.suspended_calls import forward_rejection, set_shown_approvals
from gatekeeper.stores.sqlite import SqliteStore
from tests.support.cli import run_cli

POLICY = "tools: {book: }\nlimits: {one: {tools: book, max: 1}}"
APPROVAL_POLICY = "tools: {book: }\nrules: {confirm: {tools: book, require: false, otherwise: ask}}"


class ForbiddenExecutor(ThreadPoolExecutor):
    def submit(self, *args, **kwargs):
        raise AssertionError("the default executor was used")


@pytest.fixture
def gate(tmp_path):
    with Gate.from_text(POLICY, store=f"sqlite:///{tmp_path / 'gate.db'}") as gate:
        yield gate


@pytest.fixture
def connection(gate, tmp_path):
    with closing(sqlite3.connect(tmp_path / "gate.db")) as connection:
        yield connection


def get_outcomes(gate):
    return [call.outcome for call in gate.session("s").state.memory.calls]


async def cancel_when_suspended(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_check_cancelled_on_locked_store_returns_before_unlock_and_retry_is_allowed(gate, connection):
    @gate.tool
    async def book():
        return "booked"

    async def main():
        connection.execute("BEGIN EXCLUSIVE")
        await cancel_when_suspended(book())
        retry = asyncio.create_task(book())
        await asyncio.sleep(0)
        connection.rollback()
        return await retry

    with gate.session("s"):
        assert asyncio.run(main()) == "booked"
    assert get_outcomes(gate) == ["not_run", "succeeded"]


@pytest.mark.parametrize(("is_tool_suspended", "expected"), [(True, "lost"), (False, "succeeded")])
def test_outcome_of_call_cancelled_on_locked_store_is_saved_by_close(gate, connection, is_tool_suspended, expected):
    @gate.tool
    async def book():
        connection.execute("BEGIN EXCLUSIVE")
        asyncio.current_task().cancel()
        if is_tool_suspended:
            await asyncio.sleep(0)

    with gate.session("s"), pytest.raises(asyncio.CancelledError):
        asyncio.run(book())
    connection.rollback()
    gate.close()
    assert get_outcomes(gate) == [expected]


def test_cancelled_check_keeps_reservation_that_a_repeated_check_was_given(tmp_path):
    has_decided = threading.Event()

    async def main(session):
        call = ToolCall("book", {}, reject_direct_run, call_id="call-1")
        task = asyncio.create_task(run_async(resolve_decision(session, call, None, None)))
        await asyncio.sleep(0)
        assert has_decided.wait(30)
        repeated_decision = session.check("book", call_id="call-1")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return repeated_decision

    store_url = f"sqlite:///{tmp_path / 'gate.db'}"
    with Gate.from_text(POLICY, store=store_url, trace=lambda event: has_decided.set()) as gate:
        repeated_decision = asyncio.run(main(gate.session("s")))
    assert repeated_decision.allowed
    with Gate.from_text(POLICY, store=store_url) as gate:
        assert gate.session("s").check("book").rules == ["one"]
        assert gate.session("s").record(repeated_decision, "booked").status == "succeeded"


def test_cancelled_check_restores_its_approval_for_one_retry_and_the_trace_replays(tmp_path):
    (policy_path := tmp_path / "policy.yaml").write_text(APPROVAL_POLICY)
    trace_path, database_path = tmp_path / "trace.jsonl", tmp_path / "gate.db"
    with (
        Gate(policy_path, store=f"sqlite:///{database_path}", trace=trace_path) as gate,
        closing(sqlite3.connect(database_path)) as connection,
        gate.session("s") as session,
    ):

        @gate.tool
        async def book():
            return "booked"

        async def cancel_and_retry():
            connection.execute("BEGIN EXCLUSIVE")
            await cancel_when_suspended(book())
            connection.rollback()
            return await book()

        approval = gate.approve(session.check("book").approval_id, by="kim")
        assert asyncio.run(cancel_and_retry()) == "booked"
        assert get_outcomes(gate) == ["not_run", "succeeded"]
        assert gate.get_approval(approval.id).status == "used"
        assert session.check("book").verdict == "ask"
    assert run_cli("replay", trace_path).status == 0
    assert run_cli("cut", trace_path, "--run", 0, "--call", 3, "-o", tmp_path / "run.yaml").status == 0
    replayed_entries = map(json.loads, run_cli("replay", tmp_path / "run.yaml", "--format", "jsonl").out.splitlines())
    assert [entry["verdict"] for entry in replayed_entries if "verdict" in entry] == ["ask", "allow", "ask"]


@pytest.mark.parametrize(("is_requested_again", "expected"), [(False, ["approved"]), (True, ["used", "pending"])])
def test_released_call_restores_its_approval_unless_a_new_request_replaced_it(is_requested_again, expected):
    gate = Gate.from_text(APPROVAL_POLICY)
    session = gate.session()
    gate.approve(session.check("book").approval_id, by="kim")
    decision = session.check("book")
    if is_requested_again:
        session.check("book")
    release_call(session, decision)
    assert [approval.status for approval in gate.approvals(None)] == expected


def test_cancellation_while_tool_error_is_recorded_does_not_chain_unredacted_error(tmp_path):
    address = "kim@example.com"

    with Gate.from_text(f"{POLICY}\nredact: personal", store=f"sqlite:///{tmp_path / 'gate.db'}") as gate:

        @gate.tool
        async def book():
            asyncio.current_task().cancel()
            raise ValueError(f"no booking for {address}")

        async def format_cancellation():
            with pytest.raises(asyncio.CancelledError) as raised:
                await book()
            return "".join(traceback.format_exception(raised.value))

        with gate.session("s"):
            assert address not in asyncio.run(format_cancellation())


@pytest.mark.parametrize("cancelled_operation_number", [1, 2, 3])
def test_cancellation_while_rejection_is_forwarded_does_not_lose_it(tmp_path, cancelled_operation_number):
    def cancel_at_operation(generator):
        """Run `generator`, and cancel the current task once it has made `cancelled_operation_number` requests."""
        value = None
        for _ in range(cancelled_operation_number - 1):
            value = yield generator.send(value)
        asyncio.current_task().cancel()
        yield generator.send(value)

    policy = APPROVAL_POLICY
    store_url = f"sqlite:///{tmp_path / 'gate.db'}"
    with Gate.from_text(policy, store=store_url) as gate:
        session = gate.session("s")
        run_sync(set_shown_approvals(session, "key", [session.check("book").approval_id]))
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(run_async(cancel_at_operation(forward_rejection(session, "key", "host"))))
    with Gate.from_text(policy, store=store_url) as gate:
        run_sync(forward_rejection(gate.session("s"), "key", "host"))
        assert "gate.rejected" in gate.session("s").check("book").rules


def test_store_and_sync_approver_do_not_use_default_executor(tmp_path):
    policy = APPROVAL_POLICY

    async def main(gate):
        asyncio.get_running_loop().set_default_executor(ForbiddenExecutor())

        @gate.tool
        async def book():
            return "booked"

        with gate.session():
            return await book()

    with Gate.from_text(policy, store=f"sqlite:///{tmp_path / 'gate.db'}", approver=lambda approval: True) as gate:
        assert asyncio.run(main(gate)) == "booked"


@pytest.mark.parametrize(
    ("result", "runs_on_loop"),
    [("short", True), ("word " * 5000, False), ({"rows": [{"id": n} for n in range(1000)]}, False)],
    ids=["small", "long text", "many items"],
)
def test_only_large_result_is_recorded_off_event_loop_on_memory_store(result, runs_on_loop):
    threads = {}
    gate = Gate.from_text(POLICY, trace=lambda event: threads.update({event["event"]: threading.current_thread()}))

    @gate.tool
    async def book():
        return result

    with gate.session():
        assert asyncio.run(book()) == result
    assert (threads["outcome"] is threading.current_thread()) == runs_on_loop


def test_model_reply_cancelled_at_second_call_releases_first_call():
    async def cancel_caller(approval):
        raise asyncio.CancelledError

    policy = "tools: {book: , pay: }\nrules: {confirm: {tools: pay, require: false, otherwise: ask}}"
    gate = Gate.from_text(policy, approver=cancel_caller)
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in ("book", "pay")]
    operation = ModelApiGate("host", gate, ChatFormat(), ()).check_reply(
        gate.session("s"), {}, [{"role": "assistant", "tool_calls": calls}], None
    )
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run_async(operation))
    assert get_outcomes(gate) == ["not_run"]


def test_outcome_recorded_during_outage_is_saved_on_close(tmp_path):
    file = tmp_path / "gate.db"
    with (
        Gate.from_text(POLICY, store=SqliteStore(file, timeout=0.01)) as gate,
        closing(sqlite3.connect(file)) as connection,
    ):
        decision = gate.session("s").check("book")
        connection.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError):
            gate.session("s").record(decision, "ok")
        connection.rollback()
    with Gate.from_text(POLICY, store=f"sqlite:///{file}") as gate:
        assert gate.session("s").state.memory.calls[0].outcome == "succeeded"
