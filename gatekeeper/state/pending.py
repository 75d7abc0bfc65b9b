"""The pending call: the last call that was blocked with steps to take. Without a goal, allowing it is the goal."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gatekeeper.state.rows import Rows

_PENDING_KEY, _CONTINUATIONS_KEY, _REFUSED_KEY = "pending", "continuations", "refused"
_MAX_REFUSED_CALLS = 16


class PendingCall(NamedTuple):
    tool: str
    # As JSON text.
    args: str
    fingerprint: str
    # The tools of the steps in its remedy.
    step_tools: Sequence[str]
    # The sub-agent that made it, or None for the main agent.
    subagent: str | None = None


class RefusedCall(NamedTuple):
    """A blocked call after which the model was told to stop, to ask the user or to await an approval."""

    tool: str
    # As JSON text.
    args: str
    fingerprint: str


def get_subagent_name(context: Mapping[str, Any]) -> str | None:
    """Return the name of the sub-agent that has `context`, or None for the main agent."""
    return str(context.get("agent")) if "parent_agent" in context else None


def get_pending_call(rows: Rows) -> PendingCall | None:
    """Return the session's last call that was blocked with a remedy of steps, or None."""
    row = rows.get("session", _PENDING_KEY)
    return None if row is None else PendingCall(*row)


def set_pending_call(rows: Rows, call: PendingCall) -> None:
    """Store `call` as the pending call, unless its tool is a remedy step of the current pending call."""
    current = get_pending_call(rows)
    if current is None or call.tool == current.tool or call.tool not in current.step_tools:
        rows.put("session", _PENDING_KEY, tuple(call))


def resolve_pending_call(rows: Rows, tool: str, fingerprint: str) -> bool:
    """Clear the pending call if a later call of `tool` supersedes it, and return whether one is still pending.

    Any call of the same `tool` does, unless that tool is also a step: the model may have changed the arguments, and
    repeating the earlier call would then do the work twice.
    """
    row = rows.get("session", _PENDING_KEY)
    if row is None:
        return False
    current = PendingCall(*row)
    if current.tool != tool or (tool in current.step_tools and current.fingerprint != fingerprint):
        return True
    rows.put("session", _PENDING_KEY, None)
    return False


def get_refused_calls(rows: Rows) -> list[RefusedCall]:
    """Return the calls that were refused since the last user message and have not run."""
    calls = (RefusedCall(*row) for row in rows.get("session", _REFUSED_KEY) or ())
    return [call for call in calls if rows.get("made", call.fingerprint) is None]


def add_refused_call(rows: Rows, call: RefusedCall) -> None:
    """Store `call` as refused, keeping only the most recent calls."""
    if call not in (calls := get_refused_calls(rows)):
        rows.put("session", _REFUSED_KEY, tuple(map(tuple, [*calls, call][-_MAX_REFUSED_CALLS:])))


def reset_guidance(rows: Rows) -> None:
    """Clear the pending call, the refused calls and the count of continuations, because the user has written."""
    for key in (_PENDING_KEY, _REFUSED_KEY, _CONTINUATIONS_KEY):
        if rows.get("session", key) is not None:
            rows.put("session", key, None)


def increment_continuation_count(rows: Rows) -> int:
    """Increment and return how often the agent has been told to continue since the last user message."""
    count: int = (rows.get("session", _CONTINUATIONS_KEY) or 0) + 1
    rows.put("session", _CONTINUATIONS_KEY, count)
    return count
