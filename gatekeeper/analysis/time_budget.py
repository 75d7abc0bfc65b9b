"""The time limit and progress reporting for searches and solver queries."""

import time
from collections.abc import Callable


class TimeBudget:
    """A deadline, a progress callback, and a list of the analyses that did not finish."""

    def __init__(self, seconds: float, report_progress: Callable[[str], None] = lambda message: None) -> None:
        self._deadline = time.monotonic() + seconds
        self.report_progress = report_progress
        # Analyses that did not finish. They are reported so that they are not mistaken for "no findings".
        self.unfinished: list[str] = []

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())
