"""Show a status line on a terminal during a long command."""

import shutil
import time
from typing import TextIO

from gatekeeper.expr.template import escape_unprintable
from gatekeeper.replay.results import ReplaySummary

_INITIAL_DELAY_SECONDS, _REDRAW_SECONDS = 0.5, 0.1


class Progress:
    """A status line that is redrawn in place; inactive unless its stream is a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream if stream.isatty() else None
        self._next_redraw_time = time.monotonic() + _INITIAL_DELAY_SECONDS
        self._width = 0

    def show_summary(self, summary: ReplaySummary) -> None:
        """Show the run and call counts of `summary` on the status line, if a redraw is due."""
        if self._should_redraw():
            self.show_status(f"replaying: {summary.run_count:,} runs, {summary.verdicts.total():,} calls")

    def show_status(self, status: str) -> None:
        """Overwrite the status line with `status`, if a redraw is due."""
        if self._should_redraw():
            # A line that wraps cannot be drawn over.
            line = escape_unprintable(status)[: shutil.get_terminal_size().columns - 1].ljust(self._width)
            self._next_redraw_time, self._width = time.monotonic() + _REDRAW_SECONDS, len(line)
            print(f"\r{line}", end="", file=self._stream, flush=True)

    def _should_redraw(self) -> bool:
        return self._stream is not None and time.monotonic() >= self._next_redraw_time

    def clear_before_output(self, output: TextIO) -> None:
        """Clear the status line if `output` is a terminal too."""
        if self._width and output.isatty():
            self.clear_line()

    def clear_line(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=self._stream, flush=True)
            self._width = 0
