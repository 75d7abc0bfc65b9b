"""Pydantic AI's messages, as `all_messages_json` writes them."""

from typing import Any

from gatekeeper.replay.transcripts.conversation import (
    Conversation,
    create_call,
    extract_text,
    parse_recorded_time,
    validate_object_list,
)
from gatekeeper.replay.transcripts.runs import TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls
from gatekeeper.state.outcomes import UnfinishedStatus

_UNFINISHED_STATUSES: dict[str, UnfinishedStatus] = {"denied": "not_run", "skipped": "not_run", "interrupted": "lost"}


def is_message(value: Any) -> bool:
    """Return whether `value` is a Pydantic AI request or response."""
    return isinstance(value, dict) and value.get("kind") in ("request", "response") and "parts" in value


def add_message(conversation: Conversation, message: Any) -> None:
    """Add the text, calls and results in the parts of the Pydantic AI `message` to `conversation`."""
    if not is_message(message):
        raise TranscriptFormatError("it is neither a request nor a response")
    first_step = len(conversation.steps)
    for part in validate_object_list(message["parts"], "parts"):
        tool, call_id, content = part.get("tool_name"), part.get("tool_call_id"), part.get("content")
        time = parse_recorded_time(part.get("timestamp") or message.get("timestamp"))
        match part.get("part_kind"):
            case "user-prompt":
                conversation.add_user_message(extract_text(content), time)
            case "text":
                conversation.add_assistant_message(content)
            case "tool-call" | "builtin-tool-call":
                conversation.add_call(create_call(tool, part.get("args"), call_id, time))
            case "tool-return" | "builtin-tool-return":
                outcome = str(part.get("outcome", "success"))
                if call := conversation.add_result(call_id, tool, content, outcome != "success", time):
                    call.unfinished = _UNFINISHED_STATUSES.get(outcome)
            case "retry-prompt" if tool:
                conversation.add_result(call_id, tool, content, error=True, time=time)
            case kind if kind is None or "args" in part:  # calls in an unknown form must not be skipped silently
                raise TranscriptFormatError(f"unknown part_kind {kind!r:.40}")
        read_fields = ("args", "content", "metadata") if tool else ("content",)
        reject_unread_calls(part, read_fields, conversation.steps)
    reject_unread_calls(message, ("parts",), conversation.steps[first_step:])
