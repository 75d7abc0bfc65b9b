"""Read Claude Code session files: one event per line, including the calls of subagents."""

import re
from collections.abc import Iterable
from typing import Any

from gatekeeper.integrations.api_formats import SYSTEM_REMINDER
from gatekeeper.integrations.hooks.claude_code import NON_USER_PROMPT_PREFIXES, classify_bash_result
from gatekeeper.replay.transcripts.chat import add_blocks, get_content_blocks, reject_unread_blocks
from gatekeeper.replay.transcripts.conversation import Conversation, extract_text, parse_recorded_time, read_messages
from gatekeeper.replay.transcripts.runs import Call, Step, TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

_SESSIONLESS_EVENT_TYPES = ("summary", "file-history-snapshot")
# These describe hooks, permissions and progress, and may quote a call before its own event.
_HOST_EVENT_TYPES = ("system", "attachment", "progress")
_GENERATED_MESSAGE_FLAGS = ("isMeta", "isSidechain", "isCompactSummary", "isVisibleInTranscriptOnly")
_GENERATED_TEXT_PREFIXES = (*NON_USER_PROMPT_PREFIXES, "<local-command-", "<bash-std", "<ide_", "[Request interrupted")
_USER_INPUT_TAG = re.compile(r"<(command-name|command-args|bash-input)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_DECLINED_PREFIX = "The user doesn't want to proceed with this tool use"


def is_event(value: Any) -> bool:
    """Return whether `value` is one line of a Claude Code session file."""
    if not isinstance(value, dict) or "type" not in value or "role" in value:
        return False
    return "sessionId" in value or value["type"] in _SESSIONLESS_EVENT_TYPES


def read_session(events: Iterable[Any]) -> tuple[str, list[Step]]:
    """Return the session id and the steps in `events`."""
    reader = _SessionReader()
    steps = read_messages(events, reader.add_event)
    return reader.session_id, steps


class _SessionReader:
    """Reads one session's events, tracking its id and working directory."""

    def __init__(self) -> None:
        self.session_id = ""
        self._context: dict[str, str] = {}
        self._seen_uuids: set[str] = set()

    def add_event(self, conversation: Conversation, event: Any) -> None:
        """Add the message in `event` to `conversation`, and update the session id and directory.

        Raise TranscriptFormatError for an event that is malformed or holds a call in an unknown form.
        """
        if not isinstance(event, dict) or "type" not in event:
            raise TranscriptFormatError("it is not an event of a session")
        self.session_id = self.session_id or str(event.get("sessionId") or "")
        if isinstance(cwd := event.get("cwd"), str) and cwd and cwd != self._context.get("cwd"):
            self._context = {"workspace": cwd, **self._context, "cwd": cwd}
        match event:
            case {"type": "user" | "assistant"}:
                self._add_message(conversation, event)
            case {"type": "progress", "data": {"type": "agent_progress", "message": {"message": _} as inner}}:
                self._add_message(conversation, {**inner, "isSidechain": True})
            case {"type": kind, "message": {"role": _}}:  # calls in an unknown form must not be skipped silently
                raise TranscriptFormatError(f"a message in an event of unknown type {kind!r:.40}")
            case {"type": kind} if kind not in _HOST_EVENT_TYPES:
                reject_unread_calls({str(kind): event}, (), conversation.steps)

    def _add_message(self, conversation: Conversation, event: dict[str, Any]) -> None:
        """Add the text, calls and results of the user or assistant `event`, skipping a duplicate of an earlier one."""
        message, time = event.get("message"), parse_recorded_time(event.get("timestamp"))
        if not isinstance(message, dict):
            raise TranscriptFormatError("it holds no message")
        if isinstance(uuid := event.get("uuid"), str):
            if uuid in self._seen_uuids:  # a resumed session may write its history again
                return
            self._seen_uuids.add(uuid)
        blocks = get_content_blocks(message)
        if event.get("type") == "assistant" and not event.get("isSidechain"):
            conversation.add_assistant_message(message.get("content"))
        calls = add_blocks(conversation, blocks, time)
        reject_unread_calls(event, ("message", "toolUseResult", "mcpMeta"), calls)
        reject_unread_calls(message, ("content",), calls)
        reject_unread_blocks(blocks, calls)
        for call in calls:
            call.context = call.context or self._context
            if call.has_result:
                _apply_result_details(call, event.get("toolUseResult"))
        has_results = any(block["type"] == "tool_result" for block in blocks)
        if event.get("type") == "user" and not has_results and not any(map(event.get, _GENERATED_MESSAGE_FLAGS)):
            user_texts = (_extract_user_input(extract_text([block])) for block in blocks or [message.get("content")])
            conversation.add_user_message("\n".join(filter(None, user_texts)), time)


def _extract_user_input(text: str) -> str:
    """Return the part of the user-role `text` that the user typed, without text that the host generated."""
    text = SYSTEM_REMINDER.sub("", text).strip()
    if text.startswith(("<command-", "<bash-input")):
        return " ".join(part for _, part in _USER_INPUT_TAG.findall(text) if part)
    return "" if text.startswith(_GENERATED_TEXT_PREFIXES) else text


def _apply_result_details(call: Call, details: Any) -> None:
    """Mark `call` as declined, failed or unfinished according to its error and `details`."""
    if call.error and call.error.startswith(_DECLINED_PREFIX):
        call.unfinished = "not_run"
    elif call.tool == "Bash" and isinstance(details, dict) and isinstance(call.args, dict):
        failed, call.unfinished = classify_bash_result(call.args, details)
        if failed:
            call.error = str(call.result)
