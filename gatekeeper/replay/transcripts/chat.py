"""Read role-based messages: OpenAI's, Anthropic's, and the variants that benchmarks write."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from gatekeeper.replay.transcripts import parts, responses
from gatekeeper.replay.transcripts.conversation import (
    Conversation,
    create_call,
    extract_text,
    parse_recorded_time,
    validate_object_list,
)
from gatekeeper.replay.transcripts.runs import UNSUPPORTED_CONTENT_MESSAGE, Call, Step, TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

Message = dict[str, Any]

_RESULT_FIELDS = frozenset({"role", "content", "tool_call", "artifact"})
# A user's own `tool_calls` are not the agent's to gate.
_PARTICIPANT_FIELDS = frozenset({"role", "content", "tool_calls", "toolCalls"})


def is_message(value: Any) -> bool:
    """Return whether `value` is an object with a `role`."""
    return isinstance(value, dict) and "role" in value


def has_tool_blocks(message: Any) -> bool:
    """Return whether the content of `message` has an Anthropic tool-use or tool-result block."""
    content = message.get("content") if is_message(message) else None
    return isinstance(content, list) and any(
        _get_block_type(block).endswith(("tool_use", "tool_result")) for block in content
    )


def add_message(conversation: Conversation, message: Any, time: datetime | None = None) -> None:
    """Add the steps in `message` to `conversation`.

    Responses API items and messages with parts are accepted too, because a first message may not show the format.
    """
    if parts.is_message(message):
        parts.add_message(conversation, message)
        return
    if not is_message(message):
        responses.add_item(conversation, message)
        return
    first_step, role, content = len(conversation.steps), message["role"], message.get("content")
    if role == "tool" or role == "function":
        # tau2's simulated user has tools of its own, which are not the agent's to gate.
        if message.get("requestor") != "user":
            call_id, tool = _get_result_call_id(message), _get_result_tool_name(message)
            conversation.add_result(call_id, tool, content, message.get("error"), time)
        reject_unread_calls(message, _RESULT_FIELDS, conversation.steps)
        return
    is_participant = role == "assistant" or role == "user"
    if not is_participant and role not in ("system", "developer"):
        raise TranscriptFormatError(f"unknown role {role!r:.40}")
    if role == "assistant":
        conversation.add_assistant_message(content)
        conversation.start_turn(_read_message_calls(message, time))
    if is_participant and type(content) is not str:
        add_blocks(conversation, get_content_blocks(message), time)
    if role == "user":
        conversation.add_user_message(extract_text(content), time)
    steps = conversation.steps[first_step:]
    reject_unread_calls(message, _PARTICIPANT_FIELDS if is_participant else ("content",), steps)
    if isinstance(content, list):
        reject_unread_blocks(content, steps)


def reject_unread_blocks(blocks: list[Any], steps: Sequence[Step]) -> None:
    """Raise TranscriptFormatError if a block other than a call or a result holds a call that `steps` lacks."""
    for block in blocks:
        kind = _get_block_type(block)
        is_plain_text = kind == "text" and len(block) == 2 and type(block.get("text", block.get("content"))) is str
        if not is_plain_text and not kind.endswith(("tool_use", "_result")):
            reject_unread_calls({"content": [block]}, (), steps)


def add_timed_message(conversation: Conversation, message: Any) -> None:
    """Add a tau2 `message` with its timestamp to `conversation`."""
    time = parse_recorded_time(message.get("timestamp")) if is_message(message) else None
    if is_message(message) and message["role"] == "user":  # tau2's simulated user makes calls that are not the agent's
        message = {"role": "user", "content": message.get("content")}
    add_message(conversation, message, time)


def get_content_blocks(message: Message) -> list[Any]:
    """Return the content of `message` if it is a list, or [] for text. Raise TranscriptFormatError otherwise."""
    content = message.get("content")
    if isinstance(content, list):
        return content
    if isinstance(content, str) or (content is None and "parts" not in message):
        return []
    raise TranscriptFormatError(UNSUPPORTED_CONTENT_MESSAGE)


def add_blocks(conversation: Conversation, blocks: list[Any], time: datetime | None) -> list[Call]:
    """Add Anthropic tool-use and tool-result `blocks`, including server tools, and return the affected calls."""
    calls = []
    for block in blocks:
        kind = _get_block_type(block)
        if kind == "text":
            continue
        if kind.endswith("tool_use"):
            calls.append(create_call(block.get("name"), block.get("input"), block.get("id"), time))
            conversation.add_call(calls[-1])
        elif kind.endswith("tool_result"):
            failed = bool(block.get("is_error")) or _get_block_type(block.get("content")).endswith("_error")
            if call := conversation.add_result(block.get("tool_use_id"), None, block.get("content"), failed, time):
                calls.append(call)
        elif not kind or "tool" in kind or "function" in kind:  # calls in an unknown form must not be skipped silently
            raise TranscriptFormatError(UNSUPPORTED_CONTENT_MESSAGE)
    return calls


def _get_block_type(block: Any) -> str:
    """Return the `type` of the content `block`, or "" if it has none."""
    kind = block.get("type") if isinstance(block, dict) else None
    return kind if isinstance(kind, str) else ""


def _read_message_calls(message: Message, time: datetime | None) -> list[Call]:
    """Return the calls in the `tool_calls`, `toolCalls` or `function_call` field of `message`."""
    recorded = (
        message.get("tool_calls")
        or message.get("toolCalls")
        or ([legacy] if (legacy := message.get("function_call")) else None)
    )
    return [read_call(call, time) for call in validate_object_list(recorded, "tool_calls")] if recorded else []


def read_call(call: dict[str, Any], time: datetime | None = None) -> Call:
    """Convert the recorded `call`, whose name and arguments may be nested under `function`, to a Call."""
    function = call.get("function")
    if isinstance(function, dict):  # OpenAI, tau1
        return create_call(function.get("name"), function.get("arguments"), call.get("id"), time)
    # AgentDojo, tau2, LangChain, OpenAI's function_call
    return create_call(function or call.get("name"), call.get("arguments", call.get("args")), call.get("id"), time)


def _get_result_call_id(message: Message) -> Any:
    """Return the id of the call that the tool `message` answers, under any of its known field names."""
    if "tool_call_id" in message:
        return message["tool_call_id"]
    match message:
        case {"toolCallId": call_id} | {"tool_call_ids": [call_id, *_]}:
            return call_id
    return message.get("id")


def _get_result_tool_name(message: Message) -> Any:
    """Return the name of the tool that produced the tool `message`, or None."""
    call = message.get("tool_call")
    return call["function"] if isinstance(call, dict) and "function" in call else message.get("name")
