import threading
from concurrent.futures import ThreadPoolExecutor
from math import inf

import pytest

from gatekeeper import Gate, Supply

POLICY = """
facts: {built: , tested: , shipped: , burnt: }
tools:
  look: {read_only: true, cost: 0.1}
  build: {cost: 2, effects: [set: built()]}
  test: {cost: 3, effects: [set: tested()]}
  ship: {cost: 1, risk: "args.get('share', 0) * 10", effects: [set: shipped()]}
  clean: {cost: 0, effects: [clear: built()]}
  burn: {cost: 0, effects: [set: burnt()]}
rules:
  built: {tools: [test, ship], require: built() and not burnt()}
  tested: {tools: ship, require: tested()}
  quiet: {tools: build, when: has(args.verbose), penalty: 4}
"""


def create_session(extra="", goal="shipped()"):
    return Gate.from_text(POLICY + extra).session(goal=goal)


def get_scores(ranking):
    return [(call.tool, call.f, call.g, call.h, call.r) for call in ranking.ranked]


def test_ranking_sorts_by_f_and_reports_components():
    ranking = create_session().rank(
        [("burn", {}), ("build", {"verbose": True}), ("look", {}), ("build", {}), ("ship", {})]
    )
    assert get_scores(ranking) == [
        ("build", 6, 2, 4, 0),
        ("look", 6.1, 0.1, 6, 0),
        ("build", 10, 2, 4, 4),
        ("burn", inf, 0, inf, 0),
    ]
    assert ranking.ranked[2].penalties == ("quiet",)
    assert [(decision.tool, decision.rules) for decision in ranking.blocked] == [("ship", ["built", "tested"])]
    assert ranking.status == "continue"


def test_weights_scale_f_only():
    ranking = create_session("ranking: {cost: 10, distance: 0, risk: 2}").rank(
        [("build", {"verbose": 1}), ("burn", {})]
    )
    assert get_scores(ranking) == [("burn", 0, 0, inf, 0), ("build", 28, 2, 4, 4)]
    assert ranking.best.tool == "build"


def test_ties_keep_input_order_and_h_is_zero_without_goal():
    assert get_scores(create_session(goal=None).rank([("clean", {}), ("burn", {})])) == [
        ("clean", 0, 0, 0, 0),
        ("burn", 0, 0, 0, 0),
    ]


def test_deleting_prerequisite_increases_h():
    session = create_session()
    session.given(["built()"])
    assert get_scores(session.rank([("clean", {}), ("test", {})])) == [("test", 4, 3, 1, 0), ("clean", 6, 0, 6, 0)]


@pytest.mark.parametrize(("share", "risk"), [(0.5, 5), (-3, 0), ("all", inf)])
def test_risk_is_nonnegative_and_infinite_when_unknown(share, risk):
    session = create_session()
    session.given(["built()", "tested()"])
    assert session.rank([("ship", {"share": share})]).best.r == risk


def test_greedy_selection_terminates_despite_cheaper_no_op():
    session = create_session()
    candidates = [("look", {}), ("clean", {}), ("build", {}), ("test", {}), ("ship", {"share": 1})]
    called_tools = []
    while (ranking := session.rank(candidates)).status == "continue" and len(called_tools) < 20:
        called_tools.append(ranking.best.tool)
        session.record(session.check(ranking.best.tool, ranking.best.args), "ok")
    assert ranking.status == "done"
    assert called_tools.count("look") == 1


def test_generated_candidates_have_supply_placeholders():
    shop = Gate("shop", store="memory://")
    ranking = shop.session(context={"agent_id": "a", "role": "agent"}, goal="refunded('A1')").rank()
    assert [(call.tool, call.args) for call in ranking.ranked] == [
        ("get_order", {"order_id": "A1"}),
        ("find_customer", {"email": Supply()}),
    ]


@pytest.mark.parametrize(
    ("extra", "facts", "status"),
    [
        ("", [], "continue"),
        ("", ["shipped()"], "done"),
        ("", ["burnt()"], "stuck"),
        ("  sign-off: {tools: ship, otherwise: ask}", [], "continue"),
        ("  sign-off: {tools: ship, otherwise: ask}", ["built()", "tested()"], "ask"),
        ("  told: {tools: ship, require: \"said('go')\"}", ["built()", "tested()"], "ask"),
        ("limits: {none-left: {tools: ship, max: 0}}", [], "exhausted"),
        ("limits: {two: {tools: [build, test, ship], max: 2}}", [], "exhausted"),
        ("limits: {three: {tools: [build, test, ship], max: 3}}", [], "continue"),
    ],
)
def test_ranking_status_reflects_state(extra, facts, status):
    session = create_session(extra)
    session.given(facts)
    assert session.rank().status == status


def test_call_that_exhausts_required_limit_has_infinite_h():
    ranking = create_session("limits: {three: {tools: '*', max: 3}}").rank([("look", {}), ("build", {})])
    assert [(call.tool, call.h) for call in ranking.ranked] == [("build", 4), ("look", inf)]


def test_plan_includes_step_that_needs_approval():
    plan = create_session("  sign-off: {tools: ship, otherwise: ask}").plan()
    assert [(step.tool, step.awaits) for step in plan] == [("build", ()), ("test", ()), ("ship", ("approval",))]
    assert plan.cost == 6


def test_invalid_candidates_are_blocked():
    ranking = create_session().rank([("look", "{"), ("nothing", {})])
    assert (ranking.best, len(ranking.blocked)) == (None, 2)


def test_tool_is_offered_when_some_call_is_eligible():
    shop = Gate("shop", store="memory://").session(context={"agent_id": "a", "role": "agent"})
    assert list(shop.tools()) == ["find_customer", "get_order"]
    assert shop.tools().withheld["print_label"] == "own-order: needs customer_id"
    shop.given(records={"customer_id": "c7"})
    assert shop.tools().withheld == {"refund": "label-first: needs label_printed(<order_id>)"}
    shop.given(["label_printed('A1')"])
    assert shop.tools().withheld == {}


def test_concurrent_message_reads_omit_hidden_values():
    entered_events, resume_events = [threading.Event(), threading.Event()], [threading.Event(), threading.Event()]
    event_pairs = iter(zip(entered_events, resume_events, strict=True))

    def pause():
        entered, resume = next(event_pairs)
        entered.set()
        resume.wait(10)
        return "Closed"

    policy = """
        records: {"order[id]": }
        facts: {"ok(id)": }
        tools:
          okay: {suggest: true, params: {id: string}, effects: [set: ok(args.id)]}
          act:
        rules:
          first: {tools: act, require: ok('A'), message: '{pause()}'}
          second: {tools: act, require: "ok(order['A'].owner)"}
    """
    session = Gate.from_text(policy, functions={"pause": pause}).session()
    session.given(records={"order['A']": {"owner": "u431"}})
    (decision,) = session.rank([("act", {}), ("okay", {"id": "B"})]).blocked
    with ThreadPoolExecutor(2) as pool:
        messages = []
        for entered in entered_events:
            messages.append(pool.submit(lambda: decision.message))
            assert entered.wait(10)
        for resume, message in zip(resume_events, messages, strict=True):
            resume.set()
            assert "okay with id" in message.result()
            assert "u431" not in message.result()
