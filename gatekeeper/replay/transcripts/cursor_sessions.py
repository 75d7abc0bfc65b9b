"""Read Cursor's agent transcripts: Anthropic's blocks under `message`, without results."""

import re
from collections.abc import Iterable
from typing import Any

from gatekeeper.replay.transcripts import chat
from gatekeeper.replay.transcripts.conversation import Conversation, extract_text, read_messages, set_result
from gatekeeper.replay.transcripts.runs import Call, Step
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

_USER_QUERY = re.compile(r"<user_query>(.*?)(?:</user_query>|\Z)", re.DOTALL)


def is_event(value: Any) -> bool:
    """Return whether `value` is one line of a Cursor transcript: a `role` with a nested `message`."""
    return chat.is_message(value) and isinstance(value.get("message"), dict) and not value.keys() & {"type", "content"}


def read_session(events: Iterable[Any]) -> tuple[str, list[Step]]:
    """Return the steps in `events`. Cursor records no results, so each call is taken to have succeeded."""
    steps = read_messages(events, _add_event)
    for step in steps:
        if isinstance(step, Call) and not step.has_result:
            set_result(step, "")
    return "", steps


def _add_event(conversation: Conversation, event: Any) -> None:
    """Add the message in `event` to `conversation`, keeping only the `<user_query>` part of a user's."""
    if not is_event(event):
        if chat.is_message(event):
            chat.add_message(conversation, event)
        else:
            reject_unread_calls({"event": event}, (), conversation.steps)
        return
    message = {**event["message"], "role": event["role"]}
    if event["role"] == "user" and (queries := _USER_QUERY.findall(extract_text(message.get("content")))):
        message["content"] = "\n".join(queries).strip()
    chat.add_message(conversation, message)
    reject_unread_calls(event, ("message",), conversation.steps)
