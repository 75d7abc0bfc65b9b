import pytest

from gatekeeper import PolicyError

TRACKED = """
facts: {sent: {shared: SHARED}}
tools: {send: {effects: [set: sent]}, probe: ''}
rules: {unsent: {tools: [probe], require: not sent}}
"""


@pytest.fixture(params=["false", "true"], ids=["own", "shared"])
def tracked_policy(request):
    return TRACKED.replace("SHARED", request.param)


@pytest.fixture
def untracked_policy(tracked_policy):
    return tracked_policy.replace("{effects: [set: sent]}", "''")


def get_probe_state(session):
    decision = session.check("probe")
    return "allowed" if decision else decision.reasons[0].state


def test_reload_preserves_state_and_rejects_invalid_policy(open_gate, reload, run_allowed_call, tracked_policy):
    gate = open_gate(tracked_policy)
    session = gate.session()
    run_allowed_call(session, "send")
    with pytest.raises(PolicyError):
        reload(gate, "rulez: {}")
    assert get_probe_state(session) == "false"
    reload(gate, tracked_policy + "name: new")
    assert (gate.policy.name, get_probe_state(session)) == ("new", "false")


@pytest.mark.parametrize(("has_run", "expected"), [(True, "unknown"), (False, "allowed")])
def test_new_effect_of_previously_run_tool_is_unknown(
    open_gate, reload, run_allowed_call, tracked_policy, untracked_policy, has_run, expected
):
    gate = open_gate(untracked_policy)
    session = gate.session()
    run_allowed_call(session, "send" if has_run else "probe")
    reload(gate, tracked_policy)
    assert get_probe_state(session) == expected


def test_running_call_keeps_effects_across_reload(open_gate, reload, tracked_policy, untracked_policy):
    gate = open_gate(tracked_policy)
    session = gate.session()
    sending = session.check("send")
    reload(gate, untracked_policy)
    session.record(sending, "ok")
    assert get_probe_state(session) == "false"


def test_seen_is_unknown_for_results_before_reload(open_gate, reload, run_allowed_call):
    gate = open_gate("tools: {probe: ''}")
    session = gate.session()
    run_allowed_call(session, "probe", "secret")
    reload(gate, "tools: {probe: ''}\nrules: {r: {tools: [probe], require: not seen('secret')}}")
    assert get_probe_state(session) == "unknown"


def test_shared_fact_is_unknown_after_call_under_older_policy(open_gate, reload, run_allowed_call):
    tracked_policy = TRACKED.replace("SHARED", "true")
    gate = open_gate(tracked_policy)
    session = gate.session()
    assert get_probe_state(session) == "allowed"
    reload(gate, tracked_policy.replace("{effects: [set: sent]}", "''"))
    run_allowed_call(gate.session(), "send")
    reload(gate, tracked_policy)
    assert get_probe_state(session) == "unknown"


def test_limit_with_new_window_expires_old_usage(open_gate, reload, run_allowed_call, clock):
    policy = "tools: {send: ''}\nlimits: {two: {tools: send, max: 2}}"
    gate = open_gate(policy)
    session = gate.session()
    run_allowed_call(session, "send")
    run_allowed_call(session, "send")
    reload(gate, policy.replace("max: 2", "max: 2, per: 1h"))
    assert session.check("send").remedy.retry_after == 3600
    clock.now += 3600
    assert session.check("send").allowed


def test_running_call_writes_effect_that_reload_substitutes(open_gate, reload):
    policy = "facts: {sent: , logged: }\ntools: {send: {effects: [set: sent]}, probe: ''}\n"
    policy += "rules: {both: {tools: [probe], require: sent and logged}}"
    gate = open_gate(policy)
    session = gate.session()
    decision = session.check("send")
    reload(gate, policy.replace("set: sent", "set: logged"))
    session.record(decision, "ok")
    assert get_probe_state(session) == "allowed"
