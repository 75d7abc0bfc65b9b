"""Read Gemini CLI sessions: one JSON object, or a log in which later lines update earlier messages."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.hosts import GEMINI
from gatekeeper.replay.transcripts import parts
from gatekeeper.replay.transcripts.conversation import (
    Conversation,
    create_call,
    extract_text,
    parse_recorded_time,
    read_messages,
    set_result,
    validate_object_list,
)
from gatekeeper.replay.transcripts.runs import Call, Step, TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls
from gatekeeper.tracing.locations import convert_remote_errors, to_path

_match_mcp_display_name = re.compile(r"(?P<tool>\S+) \((?P<server>.+) MCP Server\)").fullmatch
# What the host appends to a prompt, or sends in the user's role.
_GENERATED_TEXT = re.compile(r"(--- Content from referenced files ---|<(session|hook)_context>).*", re.DOTALL)


def is_header(value: Any) -> bool:
    """Return whether `value` is a Gemini CLI session object or the first line of its log."""
    return isinstance(value, dict) and "sessionId" in value and "projectHash" in value


def read_session(records: Iterable[Any]) -> tuple[str, list[Step]]:
    """Return the session id and the steps in `records`. Calls that were rewound did run, so they are kept."""
    messages: dict[str, dict[str, Any]] = {}
    header: dict[str, Any] = {}
    for record in records:
        match record:
            case {"$set": dict(settings)} | ({"sessionId": _} as settings):
                header |= settings
                updates = settings.get("messages")
                reject_unread_calls(settings, ("messages",), ())
            case {"$patch": dict(patch)}:
                updates = patch.get("updates") or ([patch] if "id" in patch else [])
            case {"$rewindTo": _}:
                continue
            case _:
                updates = [record]
        for update in validate_object_list(updates, "messages"):
            _update_message(messages.setdefault(str(update.get("id", len(messages))), {"toolCalls": {}}), update)
    is_subagent = header.get("kind") == "subagent"
    kept_messages = (message for message in messages.values() if not (is_subagent and message.get("type") == "user"))
    return str(header.get("sessionId") or ""), read_messages(kept_messages, _add_message)


def _update_message(message: dict[str, Any], update: dict[str, Any]) -> None:
    """Merge `update` into `message`, whose `toolCalls` are indexed by id."""
    calls = message["toolCalls"]
    for index, call in enumerate(validate_object_list(update.get("toolCalls"), "toolCalls")):
        calls.setdefault(str(call.get("id", index)), {}).update(call)
    message.update(update, toolCalls=calls)


def _add_message(conversation: Conversation, message: dict[str, Any]) -> None:
    """Add the text of the merged Gemini `message`, and its calls that are new, to `conversation`."""
    time = parse_recorded_time(message.get("timestamp"))
    content = parts.convert_message({"parts": message.get("displayContent") or message.get("content")})["parts"]
    if message.get("type") == "user":
        conversation.add_user_message(_GENERATED_TEXT.sub("", extract_text(content)).strip(), time)
    elif message.get("type") == "gemini":
        conversation.add_assistant_message(extract_text(content))
    calls = [_read_call(record, message) for record in message["toolCalls"].values()]
    # A history that the host rebuilt has its calls in the content.
    calls = calls or [
        create_call(p["name"], p["arguments"], p["id"], time) for p in content if p["type"] == "tool_call"
    ]
    known_ids = {step.call_id for step in conversation.steps if isinstance(step, Call)} if calls else set()
    conversation.start_turn([call for call in calls if not call.call_id or call.call_id not in known_ids])
    reject_unread_calls(message, ("toolCalls", "content", "displayContent"), conversation.steps)


def _read_call(record: dict[str, Any], message: dict[str, Any]) -> Call:
    """Convert the tool call `record` in `message` to a Call, with the name and outcome that the hook would see."""
    time = parse_recorded_time(record.get("timestamp") or message.get("timestamp"))
    call = create_call(record.get("name"), record.get("args"), record.get("id"), time)
    if mcp_tool := _match_mcp_display_name(str(record.get("displayName"))):
        call.tool = f"mcp__{mcp_tool['server']}__{mcp_tool['tool']}"  # as the hook names it
    status = record.get("status")
    if status in ("success", "error"):
        converted = parts.convert_message({"parts": record.get("result")})["parts"]
        result = next((part["response"] for part in converted if "response" in part), None)
        response = {"llmContent": result, "error": status == "error" and (result or "error")}
        fields = {"hook_event_name": "AfterTool", "session_id": "replay", "cwd": ".", "tool_name": call.tool}
        if not call.tool:
            raise TranscriptFormatError("a tool call has no name")
        result, is_error, call.unfinished = HookEvent(GEMINI, {**fields, "tool_response": response}).parse_outcome()
        set_result(call, result, is_error)
    elif status == "cancelled":
        call.unfinished = "not_run"
    return call


def find_workspace(file: str) -> str | None:
    """Return the project directory that Gemini CLI records beside the `chats` directory that holds `file`."""
    for directory in to_path(file).absolute().parents[:2]:
        if directory.name == "chats":
            with suppress(OSError, ValueError), convert_remote_errors():
                return (directory.parent / ".project_root").read_text(encoding="utf-8").strip()
    return None
