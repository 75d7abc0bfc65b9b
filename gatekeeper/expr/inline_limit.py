"""Aborts a decision that turns out too long for an event loop, so that its caller can repeat it in a thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

# Each takes a few milliseconds at most, for a denial with its explanation.
MAX_INLINE_STEPS, MAX_INLINE_GROUND_ACTIONS = 256, 24


class _ThreadState(threading.local):
    """Not a context variable, which a task that is created during `try_inline` would inherit."""

    is_inline = False


_thread_state = _ThreadState()


class InlineLimitExceeded(BaseException):
    """Rolls back the transaction of `try_inline`. It is not an Exception, which would become a denial."""


def try_inline(function: Callable[[], T]) -> T | None:
    """Return the result of `function`, or None if it calls `abort_if_inline`."""
    was_inline, _thread_state.is_inline = _thread_state.is_inline, True
    try:
        return function()
    except InlineLimitExceeded:
        return None
    finally:
        _thread_state.is_inline = was_inline


@contextmanager
def suspend_inline_limit() -> Iterator[None]:
    """Disable `abort_if_inline` in the block, for callbacks that run when a decision can no longer be repeated."""
    was_inline, _thread_state.is_inline = _thread_state.is_inline, False
    try:
        yield
    finally:
        _thread_state.is_inline = was_inline


def abort_if_inline() -> None:
    """Raise InlineLimitExceeded if `try_inline` is running."""
    if _thread_state.is_inline:
        raise InlineLimitExceeded
