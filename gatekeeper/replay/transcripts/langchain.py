"""LangChain's messages, as `messages_to_dict`, `dumpd` and `model_dump` write them."""

from typing import Any

from gatekeeper.replay.transcripts.chat import read_call
from gatekeeper.replay.transcripts.conversation import Conversation, extract_text, validate_object_list
from gatekeeper.replay.transcripts.runs import TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

_MESSAGE_TYPES = ("human", "ai", "tool", "function", "system", "chat", "remove")


def is_message(value: Any) -> bool:
    """Return whether `value` is a serialized LangChain message."""
    return _unwrap_message(value) is not None


def add_message(conversation: Conversation, value: Any) -> None:
    """Add the text, calls or result in the LangChain message `value` to `conversation`."""
    if (unwrapped := _unwrap_message(value)) is None:
        raise TranscriptFormatError("it is not one of LangChain's messages")
    kind, message = unwrapped
    if kind == "human" or (kind == "chat" and message.get("role") in ("user", "human")):
        conversation.add_user_message(extract_text(message["content"]))
    elif kind == "ai":
        conversation.add_assistant_message(message.get("content"))
        calls = [read_call(call) for call in _extract_calls(message)]
        reject_unread_calls(message, ("tool_calls", "invalid_tool_calls", "tool_call_chunks"), calls)
        conversation.start_turn(calls)
    elif kind in ("tool", "function"):
        failed = message.get("status") == "error"
        conversation.add_result(message.get("tool_call_id"), message.get("name"), message["content"], failed)


def _extract_calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the valid and invalid tool calls of the AI `message`, or else those in `additional_kwargs`."""
    calls = [
        call for key in ("tool_calls", "invalid_tool_calls") for call in validate_object_list(message.get(key), key)
    ]
    match message.get("additional_kwargs"):  # where older versions keep them
        case {"tool_calls": legacy} if not calls:
            return validate_object_list(legacy, "tool_calls")
        case {"function_call": dict(legacy)} if not calls:
            return [legacy]
    return calls


def _unwrap_message(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the type and fields of the LangChain message `value`, or None if it is not one."""
    match value:
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(message)} | {"type": str(name), "data": dict(message)}:
            pass
        case {"type": str(name), "content": _} if "role" not in value or name == "chat":
            message = value
        case _:
            return None
    kind = name.removesuffix("Chunk").removesuffix("Message").lower()
    return (kind, message) if kind in _MESSAGE_TYPES and "content" in message else None
