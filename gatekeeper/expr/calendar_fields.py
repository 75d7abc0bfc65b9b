"""The fields of a time in the policy's time zone, as in `now.hour`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from gatekeeper.expr.values import EvaluationError, describe_type
from gatekeeper.expr.view import View

CALENDAR_FIELDS: dict[str, Callable[[datetime], int | str]] = {
    "weekday": datetime.weekday,
    "hour": lambda time: time.hour,
    "date": lambda time: time.date().isoformat(),
}


def get_calendar_field(name: str, view: View, time: Any) -> int | str:
    """Return the field `name` of `time` in `view.timezone`."""
    if type(time) is not datetime:
        raise EvaluationError(f"expected a time, not {describe_type(time)}")
    return CALENDAR_FIELDS[name](time.astimezone(view.timezone))
