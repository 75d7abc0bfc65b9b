import pytest

from gatekeeper import Gate, Reference, Supply


def create_session(policy, **options):
    return Gate.from_text(policy, store="memory://").session(**options)


def get_steps(decision):
    assert decision.remedy.kind == "steps", decision.message
    return [(step.tool, step.args) for step in decision.remedy.steps]


def run_allowed_call(session, tool, args=None, result="ok"):
    decision = session.check(tool, args)
    assert decision.allowed, decision.message
    session.record(decision, result)


def test_shop_refund_remedy_has_three_steps():
    shop = Gate("shop", store="memory://").session(context={"agent_id": "a", "role": "agent"})
    decision = shop.check("refund", {"order_id": "A1", "amount": 40})
    reason, action = decision.message.splitlines()
    assert reason.startswith('refund(order_id="A1", amount=40) was not run. ')
    assert action == "Now call find_customer with the user's email."
    assert decision.remedy.stages == [[0, 1], [2]]
    assert [step.serves for step in decision.remedy.steps] == [
        ("customer_id",),
        ("order['A1']",),
        ("label_printed('A1')",),
    ]
    assert [step.ready for step in decision.remedy.steps] == [False, True, False]


CHAINED = """
records: {"order[id]": , "user[id]": , "item[id]": }
tools:
  get_order: {read_only: true, effects: [{learn: "order[args.id]", value: result.order}]}
  get_user: {read_only: true, effects: [{learn: "user[args.user_id]"}]}
  get_item: {read_only: true, params: {id: integer}, effects: [{learn: "item[args.id]"}]}
  upgrade:
  ship:
  buy:
rules:
  gold: {tools: upgrade, require: "user[order[args.id].owner.id].tier == 'gold'"}
  stocked: {tools: ship, require: "all(item[i].stock > 0 for i in order[args.id].items)"}
  listed: {tools: buy, require: "all(item[i].stock > 0 for i in args.items)"}
"""


def test_step_argument_references_earlier_result():
    decision = create_session(CHAINED).check("upgrade", {"id": "A1"})
    reference = Reference(0, ("order", "owner", "id"))
    assert get_steps(decision) == [("get_order", {"id": "A1"}), ("get_user", {"user_id": reference})]
    assert decision.remedy.steps[1].after == (0,)
    assert reference.resolve({"order": {"owner": {"id": "u1"}}}) == "u1"
    assert str(decision.remedy.steps[1].args["user_id"]) == "<order.owner.id from step 1>"


def test_reference_resolves_once_record_is_known():
    session = create_session(CHAINED)
    run_allowed_call(session, "get_order", {"id": "A1"}, {"order": {"owner": {"id": 7}}})
    assert get_steps(session.check("upgrade", {"id": "A1"})) == [("get_user", {"user_id": 7})]


def test_step_is_omitted_for_possibly_known_record():
    session = create_session(CHAINED)
    run_allowed_call(session, "get_user", {"user_id": "u1"}, {"tier": "gold"})
    assert get_steps(session.check("upgrade", {"id": "A1"})) == [("get_order", {"id": "A1"})]


def test_remedy_has_one_step_per_unknown_element():
    session = create_session(CHAINED)
    run_allowed_call(session, "get_item", {"id": 2}, {"stock": 1})
    decision = session.check("buy", {"items": ["1", "2", "3", "1"]})
    assert get_steps(decision) == [("get_item", {"id": 1}), ("get_item", {"id": 3})]
    assert decision.remedy.stages == [[0, 1]]


def test_remedy_with_thousand_steps_has_short_message():
    decision = create_session(CHAINED).check("buy", {"items": list(range(1000))})
    assert len(get_steps(decision)) == 1000
    assert len(decision.message.splitlines()) < 40


def test_steps_for_list_in_record_follow_record_lookup():
    session = create_session(CHAINED)
    assert get_steps(session.check("ship", {"id": "A1"})) == [("get_order", {"id": "A1"})]
    run_allowed_call(session, "get_order", {"id": "A1"}, {"order": {"items": [4, 5]}})
    assert get_steps(session.check("ship", {"id": "A1"})) == [("get_item", {"id": 4}), ("get_item", {"id": 5})]


def create_deploy_session(condition, tools, facts="a: , b: , c: "):
    return create_session(
        f"facts: {{{facts}}}\ntools:\n  deploy:\n{tools}\nrules:\n  r: {{tools: deploy, require: {condition!r}}}"
    )


def test_remedy_selects_cheaper_alternative():
    session = create_deploy_session(
        "a() or (b() and c())",
        "  do_a: {suggest: true, cost: 5, effects: [set: a()]}\n"
        "  do_b: {suggest: true, effects: [set: b()]}\n"
        "  do_c: {suggest: true, effects: [set: c()]}",
    )
    assert get_steps(session.check("deploy")) == [("do_b", {}), ("do_c", {})]


def test_negative_condition_is_achieved_by_clear_effect():
    session = create_deploy_session(
        "not a()", "  lock: {effects: [set: a()]}\n  unlock: {suggest: true, effects: [clear: a()]}"
    )
    run_allowed_call(session, "lock")
    assert get_steps(session.check("deploy")) == [("unlock", {})]


def test_deleting_step_precedes_achieving_step():
    session = create_deploy_session(
        "a() and b()",
        "  test: {suggest: true, effects: [set: a()]}\n  format: {suggest: true, effects: [set: b(), clear: a()]}",
    )
    run_allowed_call(session, "test")
    decision = session.check("deploy")
    assert get_steps(decision) == [("format", {}), ("test", {})]
    assert decision.remedy.stages == [[0], [1]]


def test_only_read_only_and_suggested_tools_are_proposed():
    assert create_deploy_session("a()", "  force: {effects: [set: a()]}").check("deploy").remedy.kind == "none"


def test_effect_condition_on_facts_becomes_subgoal():
    session = create_deploy_session(
        "a()",
        "  test: {suggest: true, effects: [{set: a(), if: b()}]}\n  build: {suggest: true, effects: [set: b()]}",
    )
    assert get_steps(session.check("deploy")) == [("build", {}), ("test", {})]


@pytest.mark.parametrize(
    ("effect", "args"),
    [
        ("""if: "args.command.startswith('pytest')", example: {command: pytest}""", {"command": "pytest"}),
        ("""if: "args.command == 'make check'" """, {"command": "make check"}),
        ("""if: "contains(args.command, 'test')" """, {"command": Supply()}),
    ],
)
def test_effect_condition_on_arguments_binds_them(effect, args):
    session = create_deploy_session("a()", f"  bash: {{suggest: true, effects: [{{set: a(), {effect}}}]}}")
    assert get_steps(session.check("deploy")) == [("bash", args)]


def test_ineffective_call_is_not_proposed_until_state_changes():
    session = create_deploy_session(
        "a()", "  edit:\n  test: {read_only: true, effects: [{set: a(), if: result.passed}]}"
    )
    assert session.check("deploy").remedy.uncertain
    run_allowed_call(session, "test", result={"passed": False})
    assert session.check("deploy").remedy.kind == "none"
    assert "test did not settle this. Do not try again until you have changed" in session.preview("deploy").message
    run_allowed_call(session, "edit", {"line": 1})
    assert get_steps(session.check("deploy")) == [("test", {})]


def test_repeatedly_failing_call_is_not_proposed():
    session = create_session(CHAINED)
    kinds = []
    for _ in range(3):
        session.record(session.check("get_order", {"id": "A9"}), error="no such order")
        kinds.append(session.check("ship", {"id": "A9"}).remedy.kind)
    assert kinds == ["steps", "steps", "none"]


LISTING = """
records: {"bill[id]": {max_age: 1m}}
tools:
  list_bills: {read_only: true, effects: [{for: b in result, learn: "bill[b.id]", value: b}]}
  pay:
rules:
  open: {tools: pay, require: "bill[args.id].open"}
"""


def test_listing_is_proposed_again_after_records_expire():
    now = [0]
    session = Gate.from_text(LISTING, clock=lambda: now[0]).session()
    assert get_steps(session.check("pay", {"id": "b1"})) == [("list_bills", {})]
    run_allowed_call(session, "list_bills", result=[{"id": "b1", "open": True}])
    assert session.preview("pay", {"id": "b1"}).allowed
    assert session.check("pay", {"id": "b2"}).remedy.kind == "none"
    now[0] = 61
    assert get_steps(session.check("pay", {"id": "b1"})) == [("list_bills", {})]


def test_remedy_never_overwrites_known_record():
    session = create_session("""
records: {"order[id]": }
tools:
  get: {read_only: true, effects: [{learn: "order[args.id]"}]}
  edit: {suggest: true, effects: [{learn: "order[args.id]"}]}
  reset: {suggest: true, effects: [{forget: "order[args.id]"}]}
  cancel:
rules:
  pending: {tools: cancel, require: "order[args.id].status == 'pending'"}
""")
    run_allowed_call(session, "get", {"id": "A1"}, {"status": "shipped"})
    assert session.check("cancel", {"id": "A1"}).remedy.kind == "none"


def test_forgotten_record_is_read_again():
    session = create_session("""
facts: {labelled(id): }
records: {"order[id]": }
tools:
  get: {read_only: true, effects: [{learn: "order[args.id]"}]}
  label: {suggest: true, effects: [{set: labelled(args.id)}, {forget: "order[args.id]"}]}
  refund:
rules:
  paid: {tools: refund, require: "order[args.id].paid"}
  labelled: {tools: refund, require: labelled(args.id)}
""")
    run_allowed_call(session, "get", {"id": "A1"}, {"paid": True})
    assert get_steps(session.check("refund", {"id": "A1"})) == [("label", {"id": "A1"}), ("get", {"id": "A1"})]


@pytest.mark.parametrize(
    ("effect", "args"),
    [
        ("{learn: 'order[args.order_id.upper()]'}", {"order_id": "A1"}),
        ("{learn: 'order[result.id]'}", {"order_id": "A1"}),
        ("{learn: \"order['A' + args.order_id]\"}", {"order_id": Supply()}),
    ],
)
def test_computed_record_key_yields_expected_arguments(effect, args):
    session = create_session(f"""
records: {{"order[order_id]": }}
tools:
  get: {{read_only: true, params: {{order_id: string}}, effects: [{effect}]}}
  cancel:
rules:
  read: {{tools: cancel, require: "known(order[args.id])"}}
""")
    assert get_steps(session.check("cancel", {"id": "A1"})) == [("get", args)]


def test_call_count_condition_yields_call_step():
    assert get_steps(create_deploy_session("calls('read') > 0", "  read: {read_only: true}").check("deploy")) == [
        ("read", {})
    ]


def test_fourteen_disjunctions_are_solved():
    numbers = range(14)
    facts = ", ".join(f"{name}{n}: " for n in numbers for name in "pqxy")
    tools = "".join(
        f"  do_{name}{n}: {{suggest: true, effects: [set: {name}{n}()]}}\n" for n in numbers for name in "pqxy"
    )
    rules = "".join(f"  {b}{n}: {{tools: do_{b}{n}, require: {a}{n}()}}\n" for n in numbers for a, b in ("px", "qy"))
    goal = " and ".join(f"(x{n}() or y{n}())" for n in numbers)
    session = create_session(
        f"facts: {{{facts}}}\ntools:\n  go:\n{tools}rules:\n{rules}  go: {{tools: go, require: {goal}}}"
    )
    for tool, args in (remedy_steps := get_steps(session.check("go"))):
        run_allowed_call(session, tool, args)
    assert len(remedy_steps) == 28
    assert session.check("go").allowed


def test_cyclic_prerequisites_yield_no_remedy():
    session = create_session("""
facts: {a: , b: }
tools:
  go:
  do_a: {suggest: true, effects: [set: a()]}
  do_b: {suggest: true, effects: [set: b()]}
rules:
  go: {tools: [go, do_b], require: a()}
  do_a: {tools: do_a, require: b()}
""")
    assert session.check("go").remedy.kind == "none"


def test_infinite_regression_reports_exhausted_budget():
    session = create_session("""
facts: {reached(n): }
tools:
  step: {suggest: true, params: {n: integer}, effects: [set: reached(args.n)]}
rules:
  in-order: {tools: step, require: reached(args.n + 1)}
""")
    decision = session.check("step", {"n": 0})
    assert (decision.remedy.kind, decision.remedy.out_of_budget) == ("steps", True)
    assert "ran out of budget" in decision.message
    assert session.plan("reached(0)").status == "budget"


def test_sum_over_facts_yields_steps_remedy():
    session = create_deploy_session(
        "sum([1 if a() else 0, 1 if b() else 0]) >= 1", "  do_a: {suggest: true, effects: [set: a()]}"
    )
    assert session.check("deploy").remedy.kind == "steps"


def test_equality_in_step_rule_binds_argument():
    session = create_session("""
records: {me: , "balance[card]": }
tools:
  login: {read_only: true, effects: [learn: me]}
  profile: {read_only: true, effects: [{learn: "balance[c.id]", for: c in result, value: c.left}]}
  pay:
rules:
  own: {tools: profile, require: args.user == me}
  funds: {tools: pay, require: "balance[args.card] > 0"}
""")
    assert get_steps(session.check("pay", {"card": "g"})) == [("login", {}), ("profile", {"user": Reference(0, ())})]
    run_allowed_call(session, "login", result="u1")
    assert get_steps(session.check("pay", {"card": "g"})) == [("profile", {"user": "u1"})]


def test_unbound_argument_is_bound_only_to_save_steps():
    session = create_session("""
facts: {open: , signed_in(user): , member(user): , invited(user): }
tools:
  enter:
  unlock: {suggest: true, effects: [set: open()]}
  sign_in: {suggest: true, effects: [set: signed_in(args.user)]}
rules:
  enter: {tools: enter, require: open()}
  unlock: {tools: unlock, require: signed_in(args.user)}
  sign_in: {tools: sign_in, require: member(args.user)}
""")
    assert session.check("enter").remedy.kind == "none"
    session.given(["member('u1')", "invited('u2')"])
    assert get_steps(session.check("enter")) == [("sign_in", {"user": "u1"}), ("unlock", {"user": "u1"})]


def test_step_with_unbound_argument_lists_alternative_tools():
    decision = create_session("""
records: {me: }
tools:
  by_email: {read_only: true, params: {email: string}, effects: [learn: me]}
  by_name: {read_only: true, cost: 2, params: {name: string}, effects: [learn: me]}
  by_badge: {read_only: true, params: {badge: string}, effects: [learn: me]}
  pay:
rules:
  known: {tools: pay, require: known(me)}
  staff: {tools: by_badge}
""").check("pay")
    assert decision.remedy.steps[0].alternatives == (("by_name", {"name": Supply()}),)
    assert "by_email with the right email, or else by_name with the right name." in decision.message
