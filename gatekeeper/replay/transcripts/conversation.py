"""Helpers that all format readers share: collect steps, and match each result to its call."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import orjson

from gatekeeper.integrations.adapter import extract_texts
from gatekeeper.integrations.guidance import GUIDANCE_PREFIX, strip_guidance
from gatekeeper.replay.settings import parse_timestamp
from gatekeeper.replay.transcripts.runs import (
    UNSUPPORTED_CONTENT_MESSAGE,
    Call,
    Step,
    TranscriptFormatError,
    UserMessage,
)


class Conversation:
    """Collects the steps of one run and matches results to calls."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        # The latest turn's calls, and an index by id and by tool that is built once a result comes out of order.
        self._turn_calls: deque[Call] = deque()
        self._turn_index: defaultdict[tuple[str, str | None], deque[Call]] = defaultdict(deque)
        self._earlier_pending_calls: dict[str | None, Call] = {}  # from earlier turns, by id
        self._turn_is_open = False
        self._assistant_texts: list[str] = []

    def add_assistant_message(self, content: Any) -> None:
        """Attach the text in `content` to the next step."""
        if content and (text := content if type(content) is str else "\n".join(extract_texts(content))):
            self._assistant_texts.append(text)

    def _pop_assistant_texts(self) -> tuple[str, ...]:
        texts, self._assistant_texts = tuple(self._assistant_texts), []
        return texts

    def finish_steps(self) -> list[Step]:
        """Return the steps, with any remaining assistant text attached to the last one."""
        if self.steps and self._assistant_texts:
            self.steps[-1] = replace(self.steps[-1], closing_texts=self._pop_assistant_texts())
        return self.steps

    def add_user_message(self, text: str, time: datetime | None = None) -> None:
        """Append a user message and end the turn, unless `text` is empty or is the gate's own guidance."""
        if text and not text.startswith(GUIDANCE_PREFIX):
            self.steps.append(UserMessage(text, time, assistant_texts=self._pop_assistant_texts()))
            self._turn_is_open = False

    def start_turn(self, calls: list[Call]) -> None:
        """Add `calls` as a new assistant turn."""
        self._turn_is_open &= not calls
        for call in calls:
            self.add_call(call)

    def add_call(self, call: Call) -> None:
        """Add `call` to the current turn, or start a turn if a result or user message ended the last one."""
        if not self._turn_is_open:
            for earlier_call in self._turn_calls:
                if earlier_call.call_id and not earlier_call.has_result:
                    self._earlier_pending_calls[earlier_call.call_id] = earlier_call
            self._turn_calls.clear()
            self._turn_index.clear()
            self._turn_is_open = True
        self._turn_calls.append(call)
        call.assistant_texts = self._pop_assistant_texts()
        self.steps.append(call)

    def add_result(
        self, call_id: Any, tool: Any, content: Any, error: Any = None, time: datetime | None = None
    ) -> Call | None:
        """Store `content` as the result of the matching call and return that call, if there is one.

        `error` is the failure's text, or True if `content` is that text.
        """
        self._turn_is_open = False
        if call := self._find_matching_call(normalize_id(call_id), tool):
            set_result(call, content, error)
            call.end_time = time
        return call

    def _find_matching_call(self, call_id: str | None, tool: Any) -> Call | None:
        """Return the pending call with `call_id`, or else the first pending call that could match."""
        oldest = _find_pending_call(self._turn_calls)
        if oldest and (oldest.call_id == call_id if call_id else not tool or oldest.tool == tool):
            return oldest
        index = self._turn_index
        for turn_call in () if index else self._turn_calls:
            index["id", turn_call.call_id].append(turn_call)
            index["tool", turn_call.tool].append(turn_call)
        if call_id and (
            call := _find_pending_call(index.get(("id", call_id))) or self._earlier_pending_calls.pop(call_id, None)
        ):
            return call
        if tool:
            return _find_pending_call(index.get(("tool", tool))) if isinstance(tool, str) else None
        return _find_pending_call(index.get(("id", None)))


def _find_pending_call(calls: deque[Call] | None) -> Call | None:
    """Return the first of `calls` that has no result, and remove those before it."""
    while calls and calls[0].has_result:
        calls.popleft()
    return calls[0] if calls else None


def read_messages(messages: Iterable[Any], add_message: Callable[[Conversation, Any], None]) -> list[Step]:
    """Pass each of `messages` to `add_message` and return the resulting steps."""
    conversation = Conversation()
    for number, message in enumerate(messages, 1):
        try:
            add_message(conversation, message)
        except TranscriptFormatError as error:
            raise TranscriptFormatError(f"message {number}: {error}") from None
    return conversation.finish_steps()


def set_result(call: Call, content: Any, error: Any = None) -> None:
    """Store `content` as the result of `call`, with text blocks joined and the gate's guidance removed.

    `error` is the failure's text, or True if `content` is that text.
    """
    # Join text blocks into a string, but keep a list that the tool itself returned.
    if isinstance(content, list) and any(_get_block_text(block) is not None for block in content):
        content = extract_text(content)
    call.has_result, call.result = True, strip_guidance(content) if isinstance(content, str) else content
    if error:
        call.error = str(call.result if error is True else error)


def create_call(tool: Any, args: Any, call_id: Any, time: datetime | None = None) -> Call:
    """Return a Call of `tool`, or raise TranscriptFormatError if that is not a string."""
    if not isinstance(tool, str):
        raise TranscriptFormatError("a tool call has no name")
    return Call(tool, args, normalize_id(call_id), time=time)


def set_workspace(steps: Iterable[Step], directory: Any) -> None:
    """Make `directory`, if it is a path, the workspace of the calls in `steps`, and their default `cwd`."""
    for step in steps if isinstance(directory, str) and directory else ():
        if isinstance(step, Call):
            step.context = {"cwd": directory, **(step.context or {}), "workspace": directory}


def decode_json(value: Any) -> Any:
    """Return `value`, parsed if it is the JSON text of an object or a list."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(value) if isinstance(value, str) and value.lstrip().startswith(("{", "[")) else value
    return value


def unquote_json(value: Any) -> Any:
    """Return `value`, decoded for as long as it is the JSON text of a string."""
    with suppress(orjson.JSONDecodeError):
        while isinstance(value, str) and value.startswith('"'):
            value = orjson.loads(value)
    return value


def decode_object(value: Any) -> dict[str, Any]:
    """Return `value` if it is an object or the JSON text of one, and otherwise an empty object."""
    return decoded if isinstance(decoded := decode_json(value), dict) else {}


def normalize_id(recorded: Any) -> str | None:
    """Return the `recorded` call id as a string, or None if it is null or empty."""
    return None if recorded is None or recorded == "" else str(recorded)


def parse_recorded_time(recorded: Any) -> datetime | None:
    """Parse the ISO 8601 time `recorded`; None stays None. Raise TranscriptFormatError if it is invalid."""
    try:
        return None if recorded is None else parse_timestamp(recorded)
    except ValueError as error:
        raise TranscriptFormatError(f"its time is {recorded!r:.40}: {error}") from None


def validate_object_list(value: Any, name: str) -> list[dict[str, Any]]:
    """Return `value` as a list of dicts, empty for None; otherwise raise an error that cites `name`."""
    if value is not None and not isinstance(value, list):
        raise TranscriptFormatError(f"{name} is not a list")
    for item in value or ():
        if not isinstance(item, dict):
            raise TranscriptFormatError(f"{name} holds something other than objects")
    return value or []


def extract_text(content: Any) -> str:
    """Return the text in `content`, omitting images and other non-text blocks."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TranscriptFormatError(UNSUPPORTED_CONTENT_MESSAGE)
    texts = (block if isinstance(block, str) else _get_block_text(block) for block in content)
    return "\n".join(text for text in texts if text is not None)


def _get_block_text(block: Any) -> str | None:
    """Return the text of `block` if it is a text block, or else None."""
    if isinstance(block, dict) and block.get("type") in ("text", "input_text"):
        text = block.get("text", block.get("content"))
        return text if isinstance(text, str) else None
    return None
