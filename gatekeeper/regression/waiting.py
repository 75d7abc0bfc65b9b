"""Computes how long a test on the clock takes to pass."""

from bisect import bisect_left
from datetime import datetime
from typing import Any

from gatekeeper.expr.calendar_fields import CALENDAR_FIELDS
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.operations import Args
from gatekeeper.state.evaluation import EvaluationContext

_MAX_WAIT_SECONDS = 100 * 365 * 86400
_SCANNED_HOURS = 15 * 24


class _FutureView:
    """A view with an adjustable clock, in which records do not age."""

    def __init__(self, view: EvaluationContext) -> None:
        self._view, self.now = view, view.now

    def __getattr__(self, name: str) -> Any:
        return getattr(self._view, name)


def compute_delay(node: Node, polarity: bool, args: Args, view: EvaluationContext) -> float | None:
    """Return the seconds until the condition `node` has `polarity`, or None if waiting does not give it that.

    Calendar fields are periodic, so each coming hour is tried. Any other comparison is assumed to be monotonic.
    """
    future_view, evaluate = _FutureView(view), compile_condition(node)

    def passes_after(delay: float) -> bool:
        """Return whether the condition has the required value `delay` seconds from now."""
        future_view.now = view.now + delay
        return evaluate(args, future_view) is polarity

    if not node.referenced_names.isdisjoint(CALENDAR_FIELDS):
        hour_start = datetime.fromtimestamp(view.now, view.timezone).replace(minute=0, second=0, microsecond=0)
        delays = (hour_start.timestamp() + 3600 * hours - view.now for hours in range(1, _SCANNED_HOURS))
        if delay := next(filter(passes_after, delays), None):
            return delay
    if node.op != "compare" or node.value in ("==", "in") or not passes_after(_MAX_WAIT_SECONDS):
        return None
    return bisect_left(range(_MAX_WAIT_SECONDS), True, key=passes_after)
