"""Remedies and plans that must take approvals, limits, the clock and hidden values into account."""

import re

import pytest

from gatekeeper import Blocked, Gate

BASE = """
facts: {"ok(id)": , "held(id)": {shared: true}, ready: , done: }
records: {"order[id]": }
tools:
  idle: {read_only: true}
  get_order: {params: {id: string}, read_only: true, auto: true, effects: [{learn: "order[args.id]"}]}
  okay: {params: {id: string}, suggest: true, effects: [set: ok(args.id)]}
  okay_a: {cost: 5, suggest: true, effects: [set: ok('a')]}
  hold: {params: {id: string}, effects: [set: held(args.id)]}
  prepare: {suggest: true, effects: [set: ready()]}
  act: {effects: [set: done()]}
"""
CONTEXT = {"user": "secret-1", "level": 98.75}
ORDER = {"owner": "secret-2", "by_key": {"secret-3": {"id": "secret-4"}}, "opens": "2100-01-01"}


def create_gate(require, rules="", limits=""):
    text = f'{BASE}rules: {{r: {{tools: act, require: "{require}"}}, {rules}}}\nlimits: {{{limits}}}'
    return Gate.from_text(text, store="memory://")


def create_session(*policy, **parts):
    return create_gate(*policy, **parts).session(context=CONTEXT, goal="done()")


def list_calls(steps):
    return sorted((step.tool, *step.args.values()) for step in steps)


def get_decision_after_lookups(gate):
    gate.tool(name="get_order")(lambda id: ORDER)
    act = gate.tool(name="act")(lambda id: None)
    with gate.session(context=CONTEXT), pytest.raises(Blocked) as caught:
        act("A")
    return caught.value.decision


@pytest.mark.parametrize(
    "require",
    [
        "ok(context.user + '/x')",
        "ok(context.user[:7])",
        "ok('x' + order[args.id].owner)",
        "all(ok(key.upper()) for key in order[args.id].by_key)",
        "all(ok(order[args.id].by_key[key].id) for key in order[args.id].by_key)",
    ],
)
def test_message_omits_values_derived_from_hidden_state(require):
    decision = get_decision_after_lookups(create_gate(require))
    assert "secret" in decision.remedy.steps[0].args["id"].lower()
    assert re.search("okay with (id <|the right id)", decision.message)
    assert "secret" not in decision.message.lower()


def test_message_quotes_values_derived_from_arguments():
    decision = get_decision_after_lookups(create_gate("context.level < 1 or ok(args.id + '-x')"))
    assert 'okay with id "A-x"' in decision.message


def test_message_omits_number_from_context():
    session = create_session("ready()", "p: {tools: prepare, require: args.level == context.level}")
    assert "prepare with level <the session's level>" in session.check("act", {}).message


def test_message_omits_key_from_another_session():
    gate = create_gate("ready()", "p: {tools: prepare, require: held(args.id)}")
    other = gate.session("other")
    other.record(other.check("hold", {"id": "secret-5"}), "ok")
    decision = gate.session("mine").check("act", {})
    assert list_calls(decision.remedy.steps) == [("prepare", "secret-5")]
    assert "secret" not in decision.message


def test_withheld_tool_reason_quotes_only_policy_constants():
    assert create_session("ok(context.user) and ok('a')").tools().withheld["act"] == "r: needs ok(<id>); needs ok('a')"


def test_remedy_steps_fit_limit_in_total():
    session = create_session("ok('a') and ok('b')", limits="l: {tools: okay, max: 1}")
    assert list_calls(session.check("act", {}).remedy.steps) == [("okay", "b"), ("okay_a",)]
    assert session.plan().cost == 7


@pytest.mark.parametrize("tools", ["okay", "[okay, act]"])
def test_remedy_is_none_when_steps_exceed_limit(tools):
    session = create_session("ok('b') and ok('c')", limits=f"l: {{tools: {tools}, max: {1 + ('act' in tools)}}}")
    remedy = session.check("act", {}).remedy
    assert (remedy.kind, remedy.exhausted, session.rank().status) == ("none", True, "exhausted")


@pytest.mark.parametrize(("answer", "kind", "status"), [("approve", "steps", "continue"), ("reject", "none", "stuck")])
def test_plan_reflects_approval_answer(answer, kind, status):
    gate = create_gate("ready()", "p: {tools: prepare, otherwise: ask}")
    session = gate.session(goal="done()")
    getattr(gate, answer)(session.check("prepare", {}).approval_id, by="kim")
    remedy = session.check("act", {}).remedy
    assert (remedy.kind, session.rank().status) == (kind, status)
    assert not any(step.awaits for step in remedy.steps)


def test_plan_orders_prerequisites_before_approval():
    session = create_session(
        "True", "p: {tools: act, require: ready(), otherwise: ask}, q: {tools: act, otherwise: ask}"
    )
    assert [(step.tool, step.awaits) for step in session.plan()] == [("prepare", ()), ("act", ("approval",))]
    ranking = session.rank()
    assert (ranking.status, ranking.best.tool) == ("continue", "prepare")


def test_remedy_for_future_time_is_wait():
    remedy = create_session("now >= time('2100-01-01')").check("act", {}).remedy
    assert (remedy.kind, round(remedy.bounds[0].value)) in (("wait", 4102444800), ("wait", 4102444801))
    assert create_session("now < time('2000-01-01')").check("act", {}).remedy.kind == "none"


def test_message_omits_hidden_time():
    decision = get_decision_after_lookups(create_gate("now >= time(order[args.id].opens)"))
    assert decision.remedy.retry_after > 0
    assert "Wait until the rule's time condition holds" in decision.message


@pytest.mark.parametrize(
    ("require", "steps"),
    [("ok('b') != ready()", 1), ("ok('b') == ready() and ready()", 2), ("ok('b') == False and ready()", 1)],
)
def test_remedy_for_fact_comparison_has_steps(require, steps):
    session = create_session(require)
    remedy = session.check("act", {}).remedy
    for step in remedy.steps:
        session.record(session.check(step.tool, step.args), "ok")
    assert (len(remedy.steps), session.check("act", {}).allowed) == (steps, True)


@pytest.mark.parametrize(
    ("other", "kind"), [("True", "steps"), ("context.level < 1", "none"), ("args.n < 1", "arguments")]
)
def test_aborted_search_preserves_direct_remedy(other, kind):
    session = create_session(f"{other} and sum(1 for key in ['a', 'b'] if ok(key)) == 2")
    assert session.check("act", {"n": 2}).remedy.kind == kind


@pytest.mark.parametrize(
    ("require", "rules", "obstacle"),
    [
        ("ready()", "p: {tools: prepare, require: context.team == 1}", "prepare is blocked by 'p': `context.team` is"),
        (
            "ready()",
            "p: {tools: prepare, require: done()}",
            "each of these needs another of them first: done(), ready()",
        ),
        ("not known(order['A']) and order['A'].x == 1", "", "the steps that the goal needs undo each other"),
        ("held('a')", "p: {tools: hold, require: args.id != 'a'}", "hold is blocked by 'p'"),
    ],
)
def test_unsolvable_plan_lists_obstacles(require, rules, obstacle):
    plan = create_session(require, rules).plan()
    assert plan.status == "unsolvable"
    assert [text[: len(obstacle)] for text in plan.obstacles] == [obstacle]


def test_running_call_is_not_ranked_best():
    session = create_session("ready() and ok('b')")
    assert session.check("prepare", {}).allowed
    ranking = session.rank([("prepare", {}), ("idle", {})])
    assert [call.tool for call in ranking.ranked if call.repeat] == ["prepare"]
    assert ranking.best.tool == "idle"


def test_ineffective_call_is_replanned_after_state_change():
    session = Gate("incident").session(goal="verified")
    session.record(session.check("run_tests"), "12 passed")
    assert [step.tool for step in session.plan()][-2:] == ["edit_code", "run_tests"]
    assert session.rank().status == "continue"
