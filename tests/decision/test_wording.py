"""The reasons that a policy without any `message` gives."""

from datetime import UTC, datetime

import pytest

from gatekeeper import Bound, Gate

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC).timestamp()
POLICY = """
constants:
  freezes: [{from: "2027-03-01T00:00:00Z", to: "2027-03-01T15:00:00Z"}]
records:
  line[line_id]: the phone line
tools:
  get_line: {read_only: true, effects: [{learn: "line[args.line_id]"}]}
  lookup_line: {read_only: true, effects: [{learn: "line[args.line_id]"}]}
  act:
redact: [{tools: lookup_line, fields: [pin]}]
"""
LINES = {
    "L1": {"phone": "555-0101", "contract_end_date": "2026-01-05", "price": 70},
    "L2": {"phone": "555-0202", "contract_end_date": "2028-01-05", "price": 20},
}


def create_session(section, lines=("L1",), tool="get_line"):
    session = Gate.from_text(POLICY + section, clock=lambda: NOW).session()
    for line_id in lines:
        session.record(session.check(tool, {"line_id": line_id}), LINES[line_id])
    return session


def create_rule_session(rule, **options):
    return create_session(f"rules:\n  r:\n    tools: act\n    {rule}\n", **options)


@pytest.mark.parametrize(
    ("rest", "kind"),
    [("\n    otherwise: ask", "approval"), ("", "none"), ("\n    require: context.get('role') == 'admin'", "none")],
)
def test_premise_is_stated_and_never_offered_as_remedy(rest, kind):
    decision = create_rule_session(f"when: args.env == 'prod'{rest}").check("act", {"env": "prod"})
    assert (decision.remedy.kind, decision.remedy.bounds) == (kind, ())
    assert """The rule 'r' applies because env is "prod\"""" in decision.message
    assert "other than" not in decision.message
    assert "must be false" not in str(decision.reasons)


@pytest.mark.parametrize(("tool", "value"), [("get_line", ' ("2026-01-05T00:00:00+00:00")'), ("lookup_line", "")])
def test_sentence_uses_about_and_only_shown_values(tool, value):
    session = create_rule_session("require: time(line[args.line_id].contract_end_date) >= now", tool=tool)
    (reason,) = session.check("act", {"line_id": "L1"}).reasons
    assert reason.message == f"the contract end date of the phone line{value} must be no earlier than the current time"


@pytest.mark.parametrize(
    ("text", "lines", "kind", "bounds"),
    [
        ("My number is 555-0202", ("L1", "L2"), "arguments", (Bound("line_id", "==", "L2"),)),
        ("My number is 555-0202", ("L1",), "arguments", ()),
        ("Please refuel my line", ("L1", "L2"), "user", ()),
    ],
)
def test_said_of_wrong_record_gives_other_arguments(text, lines, kind, bounds):
    session = create_rule_session("require: said(line[args.line_id].phone)", lines=lines)
    session.user_said(text)
    remedy = session.check("act", {"line_id": "L1"}).remedy
    assert (remedy.kind, remedy.bounds) == (kind, bounds)


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("get_line", "the amount of this call, 70, is more than the 60 that remains of the limit 'spend' (80)"),
        ("lookup_line", "the amount of this call is more than what remains of the limit 'spend' (80)"),
    ],
)
def test_limit_on_record_field_states_amount_and_remainder(tool, expected):
    limit = "limits: {spend: {tools: act, sum: 'line[args.line_id].price', max: 80, per: 30d}}"
    session = create_session(limit, lines=("L1", "L2"), tool=tool)
    session.record(session.check("act", {"line_id": "L2"}))
    assert session.check("act", {"line_id": "L1"}).reasons[0].message == expected


def test_freeze_from_constants_has_quotable_end():
    session = create_rule_session("require: not any(time(f.from) <= now < time(f.to) for f in freezes)")
    assert session.check("act", {}).remedy.bounds == (Bound("now", ">=", NOW + 3 * 3600, quotable=True),)


def test_pattern_is_printed_as_written():
    (reason,) = create_rule_session(r"require: matches(args.s, '\byes\b \d')").check("act", {"s": "no"}).reasons
    assert reason.message == r"s must match the pattern '\byes\b \d'"
    assert reason.conditions[0].text == r"`matches(args.s, '\byes\b \d')` must be true"


def test_alternatives_form_one_condition():
    (reason,) = create_rule_session("require: args.a == 1 or args.b > 2").check("act", {"a": 0, "b": 0}).reasons
    assert reason.message == "one of these is required: a must be 1, or b must be more than 2"
    assert reason.conditions == (
        ("one of: `args.a == 1` must be true, or `args.b > 2` must be true", {"args.a": 0, "args.b": 0}),
    )


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("args.count % 2 == 0", "The remainder of count divided by 2 must be 0"),
        (
            "args.count <= min(5, line['L1'].price)",
            "count must be at most the minimum of 5 and the price of the phone line (5)",
        ),
        ("args.count < (3 if args.code == 'x' else 20)", 'less than 3 if code is "x", and otherwise 20'),
        ("args.code.isdigit()", "code must consist of digits"),
        ("any(contains(m, 'agree') for m in messages)", 'contains "agree"'),
        ("said(line['L1'].phone)", "The phone of the phone line must be something that the user wrote"),
    ],
)
def test_reason_describes_function_without_source_text(condition, expected):
    assert expected in create_rule_session(f"require: {condition}").check("act", {"count": 9, "code": "x"}).message
