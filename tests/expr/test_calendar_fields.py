"""`weekday`, `hour` and `date` of a time."""

from datetime import UTC, datetime

import pytest

from gatekeeper import Gate

# Friday 18:30 in Kolkata is 13:00 UTC.
NOW = datetime(2027, 3, 5, 13, tzinfo=UTC).timestamp()


def check_rule(condition, args=None):
    policy = f'timezone: Asia/Kolkata\ntools: {{t: }}\nrules: {{r: {{tools: t, require: "{condition}"}}}}'
    return Gate.from_text(policy, clock=lambda: NOW).session().check("t", args or {})


@pytest.mark.parametrize(
    "condition",
    [
        "now.weekday == 4 and now.hour == 18 and now.date == '2027-03-05'",
        "(now + duration('6h')).date == '2027-03-06' and (now - duration('1d')).weekday == 3",
        "time('2027-03-05T20:00:00Z').weekday == 5",
        "all(t.hour() == 18 and t.weekday() == 4 for t in [now])",
        "args.date == 'x'",
    ],
)
def test_field_is_in_policy_time_zone(condition):
    assert check_rule(condition, {"date": "x"}).allowed


def test_field_of_text_is_error():
    assert check_rule("args.start.hour() < 30", {"start": "2027-03-05"}).reasons[0].state == "error"


def test_wait_lasts_until_hour_and_weekday_both_hold():
    decision = check_rule("9 <= now.hour < 17 and now.weekday < 5")
    assert decision.remedy.retry_after == 62.5 * 3600
    assert "until 2027-03-08 03:30:00 UTC" in decision.message
