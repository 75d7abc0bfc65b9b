import pytest

POLICY = """
tools: {pay: '', mail: '', think: ''}
limits:
  money: {tools: [pay], sum: args.n, max: 100, per: 1h, by: context.agent, shared: true}
  mails: {tools: [mail], when: args.to != 'me', max: 2, by: args.to}
  tokens: {tools: [think], meter: tokens, max: 1000}
"""


@pytest.fixture
def gate(open_gate):
    return open_gate(POLICY)


@pytest.fixture
def session(gate):
    return gate.session(context={"agent": "a"})


def test_count_limit_is_per_key_and_session(gate, session):
    assert [session.check("mail", {"to": to}).allowed for to in "xxyx"] == [True, True, True, False]
    assert session.check("mail", {"to": "x"}).remedy.exhausted
    assert all(session.check("mail", {"to": "me"}) for _ in range(3))
    assert gate.session().check("mail", {"to": "x"}).remaining == {"mails": 1}


def test_shared_sum_limit_uses_sliding_window(gate, session, run_allowed_call, clock):
    run_allowed_call(session, "pay", n=60)
    clock.now += 600
    run_allowed_call(session, "pay", n=40)
    blocked = gate.session(context={"agent": "a"}).check("pay", {"n": 50})
    assert (blocked.remedy.kind, blocked.remedy.retry_after, blocked.remaining) == ("wait", 3000, {"money": 0})
    assert gate.session(context={"agent": "b"}).check("pay", {"n": 50})
    clock.now += 3000
    assert session.check("pay", {"n": 50}).remaining == {"money": 10}


def test_running_call_reserves_sum_until_it_fails(session):
    first = session.check("pay", {"n": 70})
    assert session.check("pay", {"n": 70}).remedy.waiting_on == (first.call,)
    session.record(first, error="declined")
    assert session.check("pay", {"n": 70})


def test_expired_charge_is_not_released_twice(session, run_allowed_call, clock):
    old = session.check("pay", {"n": 70})
    clock.now += 3600
    run_allowed_call(session, "pay", n=100)
    session.record(old, outcome="not_run")
    assert not session.check("pay", {"n": 1})


def test_sum_limit_uses_decimal_arithmetic(session, run_allowed_call):
    for n in (99.7, 0.1, 0.2):
        run_allowed_call(session, "pay", n=n)
    assert not session.check("pay", {"n": 0.01})


@pytest.mark.parametrize("n", [-1000, "50", True, None, float("nan"), 10**400, 101])
def test_invalid_or_excessive_amount_is_denied(session, n):
    assert session.check("pay", {"n": n}).verdict == "deny"
    assert session.preview("pay", {"n": 100})


def test_missing_limit_key_is_denied(gate):
    assert gate.session().check("pay", {"n": 1}).rules == ["money"]


def test_meter_denies_at_maximum_and_rejects_invalid_charges(session):
    session.charge(tokens=999)
    assert session.check("think").remaining == {"tokens": 1}
    for invalid_charge in ({"tokens": -1}, {"tokens": 1, "dollars": 1}):
        with pytest.raises(ValueError, match=r"negative|no limit"):
            session.charge(**invalid_charge)
    assert session.check("think")
    session.charge(tokens=1)
    assert not session.check("think")


def test_ask_limit_with_unknown_amount_denies(open_gate):
    gate = open_gate(
        "records: {price: }\ntools: {buy: ''}\nlimits: {spend: {tools: buy, sum: price, max: 5, otherwise: ask}}"
    )
    assert gate.session().check("buy").verdict == "deny"
