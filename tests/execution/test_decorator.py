import asyncio
from types import MappingProxyType

import pytest

from gatekeeper import Blocked, Gate, NoSession, ToolFailed
from gatekeeper.execution.drivers import run_sync
from gatekeeper.execution.invoke import ToolCall, invoke_call

POLICY = """
unlisted_tools: allow
facts: {looked: '', paid: ''}
records: {'order[k]': ''}
tools:
  get_order: {params: {k: string}, read_only: true, auto: true, effects: [learn: 'order[args.k]', set: looked]}
  refund: {params: {k: string}}
  pay: {effects: [set: paid]}
  wire: ''
  quote: ''
rules:
  open: {tools: [refund], require: 'order[args.k].open'}
  once: {tools: [pay], require: not paid}
  small: {tools: [wire], require: args.n < 100, otherwise: ask}
  shown: {tools: [quote], require: seen(args.text)}
  no-loops: {tools: [get_order], require: repeats() < 1}
"""


@pytest.fixture
def gate():
    return Gate.from_text(POLICY)


@pytest.fixture
def session(gate):
    with gate.session() as session:
        yield session


def get_outcomes(session):
    return [(call.tool, call.outcome) for call in session.state.memory.calls]


def test_tool_in_another_gate_session_raises_no_session(gate):
    pay = gate.tool(lambda: "ok", name="pay")
    with Gate.from_text(POLICY).session(), pytest.raises(NoSession):
        pay()


def test_default_arguments_are_checked_and_blocked_tool_does_not_run(gate, session):
    @gate.tool
    def wire(n=500):
        pytest.fail("it ran")

    with pytest.raises(Blocked) as blocked:
        wire()
    assert (blocked.value.decision.verdict, blocked.value.decision.args) == ("ask", {"n": 500})
    assert str(blocked.value) == blocked.value.decision.message


@pytest.mark.parametrize("wrap", [lambda mapping: mapping, MappingProxyType])
def test_tool_receives_snapshot_of_checked_arguments(gate, session, wrap):
    to = {"name": "a"}
    gate.approver = lambda approval: to.update(name="b") or True
    assert gate.tool(lambda n, to: to["name"], name="wire")(500, wrap(to)) == "a"


def test_lookups_are_hidden_and_affect_neither_facts_nor_repeats(gate, session):
    class Shop:
        @gate.tool
        def get_order(self, k):
            return {"open": k == "a", "note": "hidden"}

        @gate.tool
        def refund(self, k):
            return "refunded"

    assert Shop().refund("a") == "refunded"
    assert [call.look_up for call in session.state.memory.calls] == [True, False]
    assert session.state.memory.facts == {}
    assert not session.preview("quote", {"text": "hidden"})
    with pytest.raises(Blocked) as blocked:
        Shop().refund("b")
    assert "hidden" not in str(blocked.value)
    Shop().get_order("b")
    assert session.preview("quote", {"text": "hidden"})


def test_failed_lookup_blocks_call(gate, session):
    gate.tool(lambda k: 1 / 0, name="get_order")
    with pytest.raises(Blocked):
        gate.tool(lambda k: "ok", name="refund")("a")
    assert get_outcomes(session) == [("get_order", "lost")]


@pytest.mark.parametrize(("error", "outcome"), [(ToolFailed("no"), "failed"), (OSError(), "lost")])
def test_exception_outcome_applies_only_to_raising_tool(gate, session, error, outcome):
    @gate.tool
    def inner():
        raise error

    for _ in range(2):
        with pytest.raises(type(error)):
            gate.tool(lambda: inner(), name="outer")()
    assert get_outcomes(session) == [("outer", "lost"), ("inner", outcome)] * 2


def test_nested_tool_does_not_wait_for_enclosing_call(gate, session, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("it waited"))

    @gate.tool
    def pay():
        with pytest.raises(Blocked) as blocked:
            pay()
        return blocked.value.decision.remedy.kind

    assert pay() == "wait"


def test_parallel_async_calls_wait_and_decide_again(gate, session):
    @gate.tool
    async def pay(works):
        await asyncio.sleep(0)
        if not works:
            raise ToolFailed
        return "paid"

    async def main():
        return await asyncio.gather(pay(False), pay(True), pay(True), return_exceptions=True)

    assert sorted(type(result).__name__ for result in asyncio.run(main())) == ["Blocked", "ToolFailed", "str"]


def test_cancelled_tool_records_lost(gate, session):
    @gate.tool
    async def pay():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(pay())
    assert get_outcomes(session) == [("pay", "lost")]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("answer", "status"), [(True, "used"), (False, "rejected"), (None, "pending"), ("y", "pending")]
)
def test_call_runs_only_when_approver_returns_true(gate, session, is_async, answer, status):
    async def approver(approval):
        return answer

    gate.approver = approver if is_async else lambda approval: answer
    wire = gate.tool(lambda n: "sent", name="wire")
    if answer is True:
        assert wire(500) == "sent"
    else:
        with pytest.raises(Blocked):
            wire(500)
    assert [approval.status for approval in gate.approvals(None)] == [status]


def test_reused_running_call_id_requires_new_approval(gate, session):
    gate.approve(session.check("wire", {"n": 500}).approval_id, by="ops")
    assert session.check("wire", {"n": 500}, call_id="c")
    with pytest.raises(Blocked):
        run_sync(invoke_call(session, ToolCall("wire", {"n": 500}, lambda args: "sent", call_id="c"), None, None))
