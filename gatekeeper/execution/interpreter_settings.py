"""Interpreter settings under which a thread that computes for long does not stall an event loop.

Moving work to a thread is not enough, because the loop still needs the GIL.
"""

import gc
import sys
import threading

# A loop waits this long for the GIL after each system call. The default of 5 ms adds up to a longer stall.
_SWITCH_INTERVAL_SECONDS = 0.0005
# The copies of a large payload would trigger full collections, which hold the GIL for tens of milliseconds and find
# no garbage. Reference counting frees those copies before they reach this threshold.
_GC_THRESHOLD = 500_000


class LowLatencySettings:
    """A context that shortens the switch interval and defers garbage collection while any thread is inside it."""

    def __init__(self) -> None:
        self._lock, self._thread_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            self._thread_count += 1
            if self._thread_count == 1:
                self._previous_interval, self._previous_threshold = sys.getswitchinterval(), gc.get_threshold()[0]
                sys.setswitchinterval(min(self._previous_interval, _SWITCH_INTERVAL_SECONDS))
                if 0 < self._previous_threshold < _GC_THRESHOLD:  # 0 disables collection
                    gc.set_threshold(_GC_THRESHOLD)

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._thread_count -= 1
            if not self._thread_count:
                self._restore_settings()

    def _restore_settings(self) -> None:
        """Restore each setting, unless the application has changed it meanwhile."""
        if sys.getswitchinterval() == _SWITCH_INTERVAL_SECONDS:
            sys.setswitchinterval(self._previous_interval)
        if gc.get_threshold()[0] == _GC_THRESHOLD:
            gc.set_threshold(self._previous_threshold)

    def reset_after_fork(self) -> None:
        """Restore the settings in a forked child, which lacks the threads that were inside the context."""
        if self._thread_count:
            self._restore_settings()
        self._lock, self._thread_count = threading.Lock(), 0
