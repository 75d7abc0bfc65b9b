import pytest

from gatekeeper import Gate, PolicyError, TraceError

POLICY = """
facts: {paid: ''}
tools: {pay: {effects: [set: paid]}, read: ''}
rules:
  once: {tools: [pay], require: not paid}
  trial: {tools: [read], mode: shadow}
"""


@pytest.mark.parametrize(
    "args",
    ["{", "[]", '{"a": 1, "a": 2}', '{"a": NaN}', {"a": object()}, {"a": "x" * 2**22}, '{"a":' * 65 + "1" + "}" * 65],
    ids=range(7),
)
def test_malformed_arguments_are_denied(args):
    session = Gate.from_text(POLICY).session()
    assert session.check("pay", args).rules == session.preview("pay", args).rules == ["gate.arguments"]


def test_shared_fact_without_explicit_store_raises():
    with pytest.raises(PolicyError, match="explicit store"):
        Gate.from_text("facts: {a: {shared: true}}")


def test_shadow_mode_allows_calls_and_tracks_state():
    events = []
    session = Gate.from_text(POLICY, mode="shadow", trace=events.append).session()
    session.record(session.check("pay"), "ok")
    second = session.check("pay")
    assert (second.verdict, second.message, second.shadow.rules) == ("allow", "", ["once"])
    assert (events[-1]["mode"], events[-1]["shadow"]["verdict"]) == ("shadow", "deny")
    assert session.record(second, "ok").status == "succeeded"


def test_shadow_rule_leaves_other_rules_enforced():
    session = Gate.from_text(POLICY).session()
    read = session.check("read")
    assert (read.verdict, read.shadow.rules) == ("allow", ["trial"])
    assert [session.check("pay").allowed for _ in range(2)] == [True, False]


class FailingTraceSink:
    broken = False

    def __call__(self, event):
        if self.broken:
            raise OSError("planted")


def test_trace_failure_denies_and_preserves_outcome():
    trace = FailingTraceSink()
    session = Gate.from_text(POLICY, trace=trace).session()
    pay_decision = session.check("pay")
    trace.broken = True
    denied = session.check("read")
    assert denied.rules == ["gate.failure"]
    assert "planted" not in denied.message
    with pytest.raises(TraceError):
        session.record(pay_decision, "ok")
    trace.broken = False
    assert session.check("pay").reasons[0].state == "false"


def test_failed_check_does_not_release_another_worker_call():
    trace = FailingTraceSink()
    first = Gate.from_text(POLICY, trace=trace)
    first_session, second_session = first.session("s"), Gate.from_text(POLICY, store=first.runtime.store).session("s")
    first_session.user_said("Pay.")
    trace.broken = True
    assert not first_session.check("pay")
    assert second_session.check("pay")
    trace.broken = False
    assert not first_session.check("pay")
