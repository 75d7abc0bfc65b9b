"""Replay the traces that gatekeeper writes.

`reader` validates events, `runner.TraceReplayer` routes them to a `session_replayer.SessionReplayer` that decides each
call again, and `recorded` yields decisions as they were written.
"""


def is_event(value: object) -> bool:
    """Return whether `value` is an object with the `v` and `event` fields of a trace event."""
    return isinstance(value, dict) and "v" in value and "event" in value
