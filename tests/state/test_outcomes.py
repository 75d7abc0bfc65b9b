import threading

import pytest

from gatekeeper import Gate

POLICY = """
facts: {paid(k): '', open(k): '', tested(k): '', tried: '', noted: '', sold(k): {shared: true}}
records: {'receipt[k]': '', 'cart[k]': '', 'price[k]': {max_age: 10m}}
tools:
  pay:
    failed_if: text.startswith('Error')
    parse: json
    effects: [set: paid(args.k), clear: open(args.k), learn: 'receipt[args.k]', forget: 'cart[args.k]']
  quote: {read_only: true, effects: [learn: 'price[args.k]']}
  reprice: {effects: [forget: 'price[args.k]']}
  test: {effects: [set: tested(args.k), {set: tried, even_on_error: true}]}
  test_all: {effects: [set: tested(_)]}
  test_some: {effects: [{set: tested(k), for: k in result}]}
  edit: {effects: [clear: tested(_)]}
  note: {effects: [{set: noted, if: "tested('a')"}]}
  sell: {effects: [set: sold(args.k)]}
  ship: ''
  once: ''
  poll: {read_only: true}
  write: ''
rules:
  tested: {tools: [ship], require: tested(args.k)}
  unsold: {tools: [sell], require: not sold(args.k)}
  once: {tools: [once], require: calls('once') < 1}
  no-loops: {tools: [poll], require: repeats() < 2}
limits:
  count: {tools: [pay], max: 10}
  sum: {tools: [pay], sum: 5, max: 100}
"""
ARGS = {"k": "a"}
OUTCOMES = {
    "running": None,
    "succeeded": {"result": '{"n": 1}'},
    "failed": {"error": "declined"},
    "lost": {"outcome": "lost"},
    "not_run": {"outcome": "not_run"},
}
# paid, open, the records known, the count and the sum used
EXPECTED_STATES = {
    "running": (None, None, set(), 1, 5),
    "succeeded": (True, False, {"receipt['a']"}, 1, 5),
    "failed": (False, None, set(), 1, 0),
    "lost": (None, None, set(), 1, 5),
    "not_run": (False, True, {"cart['a']"}, 0, 0),
}


@pytest.fixture
def gate(open_gate):
    return open_gate(POLICY)


@pytest.fixture
def session(gate):
    session = gate.session("s")
    session.given(["open('a')"], {"cart['a']": [1]})
    return session


def get_fact(session, name):
    return session.state.memory.facts.get(name, False)


def get_state_summary(session):
    state = session.state
    usage = state.restrictions.limits
    facts = get_fact(session, "paid('a')"), get_fact(session, "open('a')")
    return *facts, set(state.observations), usage["count"][""], usage["sum"][""]


@pytest.mark.parametrize("outcome", EXPECTED_STATES)
def test_outcome_yields_expected_state(session, outcome):
    decision = session.check("pay", ARGS)
    if OUTCOMES[outcome]:
        assert session.record(decision, **OUTCOMES[outcome]).status == outcome
    assert get_state_summary(session) == EXPECTED_STATES[outcome]
    assert session.state.memory.calls[0].outcome == outcome


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "not_run"])
def test_late_outcome_after_lease_expiry_applies_once(gate, session, clock, outcome):
    decision = session.check("pay", ARGS)
    clock.now += 3600
    session.check("ship", ARGS)
    assert get_state_summary(session) == EXPECTED_STATES["lost"]
    assert gate.settle(decision.call, session="s", **OUTCOMES[outcome]).status == outcome
    assert session.record(decision, '{"n": 2}') is None
    assert get_state_summary(session) == EXPECTED_STATES[outcome]


@pytest.mark.parametrize(
    ("report", "outcome"),
    [
        ({"result": "Error: no funds"}, "failed"),
        ({"result": "{", "error": True}, "failed"),
        ({"result": "{}", "error": False}, "succeeded"),
        ({"result": "{"}, "lost"),
        ({"result": "[" * 65 + "]" * 65}, "lost"),
        ({"result": b" " * (16 * 2**20) + b"1"}, "lost"),
    ],
)
def test_report_maps_to_expected_outcome(session, report, outcome):
    assert session.record(session.check("pay", ARGS), **report).status == outcome
    assert get_state_summary(session) == EXPECTED_STATES[outcome]


def test_record_rejects_decision_that_is_not_an_allowed_check(gate, session):
    for decision in session.check("ship", ARGS), session.preview("pay", ARGS), gate.session("other").check("pay", ARGS):
        with pytest.raises(ValueError, match="only a call"):
            session.record(decision, "ok")


def test_effects_use_copies_of_arguments_and_result(session):
    args, result = {"k": "a"}, {"n": [1]}
    decision = session.check("quote", args)
    args["k"] = decision.args["k"] = "b"
    session.record(decision, result)
    result["n"].append(2)
    session.state.observations["price['a']"].value["n"].append(3)
    assert session.state.observations["price['a']"].value == {"n": [1]}


def test_failure_applies_only_even_on_error_effects(session):
    session.record(session.check("test", ARGS), error="red")
    assert (get_fact(session, "tested('a')"), get_fact(session, "tried()")) == (False, True)


def test_planning_only_effect_is_a_remedy_but_is_never_stored():
    session = Gate.from_text("""
        facts: {saved: ''}
        tools: {save: {suggest: true, effects: [{set: saved, planning_only: true}]}, reset: ''}
        rules: {saved: {tools: [reset], require: saved}}
    """).session()
    assert [step.tool for step in session.preview("reset", {}).remedy.steps] == ["save"]
    session.record(session.check("save", {}), "done")
    assert get_fact(session, "saved()") is False


def test_wildcard_effect_applies_to_every_key(session, run_allowed_call):
    def list_shippable_keys():
        return "".join(k for k in "abc" if session.preview("ship", {"k": k}))

    run_allowed_call(session, "test_all")
    assert list_shippable_keys() == "abc"
    run_allowed_call(session, "edit")
    assert list_shippable_keys() == ""
    run_allowed_call(session, "test_some", ["a", "c"])
    assert list_shippable_keys() == "ac"
    session.record(session.check("edit"), outcome="lost")
    run_allowed_call(session, "test", k="b")
    assert list_shippable_keys() == "b"


@pytest.mark.parametrize("order", [1, -1])
def test_fact_set_and_cleared_by_overlapping_calls_is_unknown(session, run_allowed_call, order):
    for decision in [session.check("test", ARGS), session.check("edit")][::order]:
        session.record(decision, "ok")
    assert session.preview("ship", ARGS).reasons[0].state == "unknown"
    run_allowed_call(session, "test", k="a")
    assert session.preview("ship", ARGS)


@pytest.mark.parametrize("dependent_tool", ["ship", "note"])
def test_call_conflicting_with_read_dependency_waits(session, run_allowed_call, dependent_tool):
    run_allowed_call(session, "test", k="a")
    first = session.check(dependent_tool, ARGS)
    blocked = session.check("edit")
    assert (blocked.rules, blocked.remedy.kind) == (["gate.conflict"], "wait")
    assert blocked.remedy.waiting_on == (first.call,)
    session.record(first, "ok")
    assert session.check("edit")


def test_late_success_applies_writes_guaranteed_at_start(session, run_allowed_call):
    run_allowed_call(session, "test", k="a")
    note = session.check("note")
    session.record(note, outcome="lost")
    run_allowed_call(session, "edit")
    session.record(note, "ok")
    assert get_fact(session, "noted()")


def test_record_stays_known_during_refresh_until_max_age(session, run_allowed_call, clock):
    run_allowed_call(session, "quote", 5, k="a")
    session.check("quote", ARGS)
    assert session.state.observations["price['a']"].value == 5
    clock.now += 601
    assert "price['a']" not in session.state.observations


def test_stale_read_overrides_neither_newer_read_nor_forget(session, run_allowed_call, clock):
    slow, slower = session.check("quote", ARGS), session.check("quote", ARGS)
    clock.now += 1
    run_allowed_call(session, "quote", "fresh", k="a")
    session.record(slow, "stale")
    assert session.state.observations["price['a']"].value == "fresh"
    run_allowed_call(session, "reprice", k="a")
    session.record(slower, "stale")
    assert "price['a']" not in session.state.observations


def test_pending_shared_write_blocks_other_sessions(gate, session, clock):
    other, first = gate.session("other"), session.check("sell", ARGS)
    assert other.check("sell", ARGS).remedy.kind == "wait"
    clock.now += 3600
    assert other.check("sell", ARGS).remedy.kind == "none"
    gate.settle(first, error="declined")
    assert other.check("sell", ARGS)


def test_exactly_one_parallel_call_is_allowed(gate):
    allowed, barrier = [], threading.Barrier(8)

    def check_sale():
        barrier.wait()
        allowed.append(gate.session().check("sell", ARGS).allowed)

    threads = [threading.Thread(target=check_sale) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(allowed) == [False] * 7 + [True]


def test_call_count_is_unknown_until_outcome_is_known(session):
    first = session.check("once")
    assert session.check("once").remedy.kind == "wait"
    session.record(first, outcome="lost")
    assert session.check("once").reasons[0].state == "unknown"
    session.record(first, error="no")
    session.record(session.check("once"), "ok")
    assert session.check("once").reasons[0].state == "false"


def test_repeat_count_resets_on_state_change(session, run_allowed_call):
    session.record(session.check("write"), error="no")
    for change in (lambda: session.user_said("again"), lambda: run_allowed_call(session, "write")):
        run_allowed_call(session, "poll")
        run_allowed_call(session, "poll")
        assert not session.check("poll")
        assert session.preview("poll", ARGS)
        change()
    assert session.check("poll")


def test_late_outcome_does_not_count_as_repeat(session):
    first = session.check("poll")
    session.record(first, outcome="lost")
    session.record(first, "ok")
    assert session.check("poll")


def test_allow_is_idempotent_only_for_same_running_call(session):
    first = session.check("once", ARGS, call_id="c")
    assert session.check("once", ARGS, call_id="c").call == first.call
    assert not session.check("once", {"k": "b"}, call_id="c")
    assert not session.check("once", ARGS)
    session.record(first, "ok")
    assert not session.check("once", ARGS, call_id="c")


def test_observed_denied_call_is_not_allowed_on_recheck(session):
    assert session.observe("ship", ARGS, call_id="c").call
    assert not session.check("ship", ARGS, call_id="c")


def test_call_over_running_limit_is_denied(session):
    running = [session.check("write") for _ in range(256)]
    assert session.check("write").rules == ["gate.running"]
    session.record(running[0], "ok")
    assert session.check("write")


def test_preview_is_unaffected_by_later_state(session, run_allowed_call):
    early, expected = session.preview("ship", ARGS), session.preview("ship", ARGS).message
    run_allowed_call(session, "test", k="a")
    assert (early.message, early.remedy.kind) == (expected, "none")
    assert len(session.state.memory.calls) == 1


def test_expire_keeps_active_sessions_and_shared_facts(gate, session, run_allowed_call, clock):
    run_allowed_call(session, "sell", k="a")
    busy = gate.session("busy").check("write")
    clock.now += 100
    gate.session("recent").user_said("hello")
    assert gate.expire(50) == 1
    assert gate.settle(busy, "ok").status == "succeeded"
    assert session.state.memory.calls == ()
    assert session.state.memory.facts == {"sold('a')": True}


def test_recording_call_of_ended_session_raises(session):
    old = session.check("write")
    session.end()
    session.check("write")
    with pytest.raises(LookupError):
        session.record(old, "ok")
