"""The order of a conversation: the assistant's messages, and what preceded the user's latest message."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gatekeeper.state import text_index
from gatekeeper.state.view import StateView

ASSISTANT_TEXTS = "assistant"
# The assistant messages that a user message has followed.
DISCLOSED_TEXTS = "disclosed"
_LAST_TURN_ROW = ("session", "last user message")


class _UserTurn(NamedTuple):
    """The time of a user message, and the numbers of calls and assistant messages before it."""

    time: float
    call_count: int
    assistant_message_count: int


def append_assistant_message(view: StateView, text: str) -> None:
    """Store the assistant's message `text`. The epoch is not incremented, so `repeats()` is not reset."""
    count = view.rows.get(ASSISTANT_TEXTS, "count") or 0
    view.rows.put(ASSISTANT_TEXTS, count, text)
    view.rows.put(ASSISTANT_TEXTS, "count", count + 1)


def begin_user_turn(view: StateView) -> None:
    """Record that the user has written, and index the assistant messages before that as disclosed."""
    rows = view.rows
    count = rows.get(ASSISTANT_TEXTS, "count") or 0
    if count:
        last_turn = _UserTurn(*rows.get(*_LAST_TURN_ROW) or (0, 0, 0))
        for text in rows.get_many(ASSISTANT_TEXTS, range(last_turn.assistant_message_count, count)):
            text_index.add_text(rows, DISCLOSED_TEXTS, text)
    rows.put(*_LAST_TURN_ROW, (view.now, view.header.call_count, count))


def precedes_user_message(view: StateView, source: Sequence[Any]) -> bool:
    """Return whether the user has written since the record with `source` was read."""
    row = view.rows.get(*_LAST_TURN_ROW)
    if row is None:
        return False
    last_turn, (_, call, time, _) = _UserTurn(*row), source
    token, _, number = call.rpartition("-")
    # Call numbers order the session's own calls even if the clock does not advance.
    is_own_call = token == view.header.token and number.isdecimal()
    return bool(int(number) < last_turn.call_count if is_own_call else time < last_turn.time)
