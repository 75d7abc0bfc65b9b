"""Async checks on the memory store that turn out too long for the event loop."""

import asyncio
import threading

import pytest

from gatekeeper import Blocked, Gate
from tests.support.requirements import require_module

POLICY = """
records: {order: the order, item(id): an item}
tools: {get_item: {read_only: true, effects: [learn: "item[args.id]"]}, ship: , invoice: }
rules:
  in-stock: {tools: ship, require: "all(item[id].in_stock for id in order.ids)"}
  named: {tools: invoice, require: "all(len(id) > 0 for id in order.ids)"}
limits: {one: {tools: invoice, max: 1}}
"""


def run_async_call(tool, item_count):
    """Call `tool` on an order of `item_count` items. Return the result, and each decision's verdict and thread."""
    decisions, loop_thread_id = [], threading.get_ident()

    def receive_event(event):
        if event["event"] == "decision":
            decisions.append((event["verdict"], threading.get_ident() == loop_thread_id))

    async def run_tool():
        return "done"

    with Gate.from_text(POLICY, trace=receive_event) as gate, gate.session() as session:
        session.given(records={"order": {"ids": [f"i{index}" for index in range(item_count)]}}, shown=True)
        try:
            return asyncio.run(gate.tool(run_tool, name=tool)()), decisions
        except Blocked as blocked:
            return blocked.decision, decisions


@pytest.mark.parametrize(("item_count", "is_on_loop"), [(3, True), (5000, False)])
def test_rule_over_many_items_is_decided_once_in_a_thread(item_count, is_on_loop):
    assert run_async_call("invoice", item_count) == ("done", [("allow", is_on_loop)])


@pytest.mark.parametrize(("item_count", "is_on_loop"), [(3, True), (60, False)])
def test_remedy_with_many_steps_is_computed_whole_in_a_thread(item_count, is_on_loop):
    decision, decisions = run_async_call("ship", item_count)
    assert decisions == [("deny", is_on_loop)]
    assert len(decision.remedy.steps) == item_count
    assert "second time" not in decision.message


def open_large_order(gate):
    """Return a new session in which a check of `invoice` takes too many steps for the event loop."""
    session = gate.session()
    session.given(records={"order": {"ids": ["i"] * 1000}})
    return session


def run_small_call(gate):
    """Run an async call whose check is within the limit, and return the outcomes of its session."""

    async def invoice():
        await asyncio.sleep(0)

    with gate.session() as session:
        session.given(records={"order": {"ids": []}})
        asyncio.run(gate.tool(invoice)())
        return [call.outcome for call in session.state.memory.calls]


def test_trace_callback_that_uses_another_gate_receives_each_decision_once():
    verdicts, other_session = [], open_large_order(Gate.from_text(POLICY))

    def receive_event(event):
        if event["event"] == "decision":
            verdicts.append(event["verdict"])
            assert other_session.preview("invoice").allowed

    assert run_small_call(Gate.from_text(POLICY, trace=receive_event)) == ["succeeded"]
    assert verdicts == ["allow"]


def test_log_processor_that_uses_the_gate_does_not_repeat_a_committed_check():
    structlog = require_module("structlog")
    gate = Gate.from_text(POLICY)
    other_session = open_large_order(gate)

    def preview_call(logger, method_name, event):
        other_session.preview("invoice")
        raise structlog.DropEvent

    structlog.configure(processors=[preview_call])
    try:
        assert run_small_call(gate) == ["succeeded"]
    finally:
        structlog.reset_defaults()


def test_task_that_a_policy_function_creates_does_not_inherit_the_limit():
    tasks, other_session = [], open_large_order(Gate.from_text(POLICY))

    async def check_large_order():
        return other_session.check("invoice").verdict

    def start_task():
        tasks.append(asyncio.create_task(check_large_order()))
        return True

    async def notify():
        return await tasks[0]

    policy = "tools: {notify: }\nrules: {started: {tools: notify, require: start_task()}}"
    with Gate.from_text(policy, functions={"start_task": start_task}) as gate, gate.session():
        assert asyncio.run(gate.tool(notify)()) == "allow"
