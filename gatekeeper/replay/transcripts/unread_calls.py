"""Detects tool calls in fields that a reader did not read, so that a run is never replayed without them."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

from gatekeeper.replay.transcripts.runs import Call, Step, TranscriptFormatError

_is_call_field = lru_cache(256)(re.compile(r"(?i)(tool|function)[_-]?(call|invocation|use|request)s?$").search)
_is_call_type = re.compile(r"(?i)(tool|function)[_-]?(call|invocation|use|request)$|^tool-(?!result)|-tool$").search
_NAME_KEYS = ("name", "toolName", "tool_name", "function_name", "tool", "function")
_ARGUMENT_KEYS = ("arguments", "args", "input", "tool_input")
_ID_KEYS = ("id", "call_id", "toolCallId", "tool_call_id", "toolUseId")


def reject_unread_calls(container: Any, read_fields: Collection[str], steps: Sequence[Step]) -> None:
    """Raise TranscriptFormatError if `container` has a call outside `read_fields` that is not in `steps`."""
    for field, value in container.items() if isinstance(container, dict) else ():
        if not value or field in read_fields or (type(value) is str and not _is_call_field(field)):
            continue
        for call in _find_calls(field, value):
            if not _is_read(call, steps):
                raise TranscriptFormatError(
                    f"the field {field!r:.40} holds a tool call in a form that gatekeeper does not read"
                )


def _may_hold_call(field: str, value: Any) -> bool:
    """Return whether `value` is a list, an object, or text under a `field` name that suggests a tool call."""
    return bool(_is_call_field(field)) if type(value) is str else isinstance(value, (dict, list))


def _find_calls(field: str, value: Any) -> Iterator[dict[str, Any]]:
    """Yield each object nested in `value`, the content of `field`, that looks like a tool call."""
    if isinstance(value, list):
        for item in value:
            yield from _find_calls(field, item)
    elif isinstance(value, dict):
        if field == "server_tool_use" and all(isinstance(count, int | None) for count in value.values()):
            return  # request counts in Anthropic's usage statistics
        has_signature = not (value.keys().isdisjoint(_NAME_KEYS) or value.keys().isdisjoint(_ARGUMENT_KEYS))
        # A request's `function_call: {name: ...}` selects a tool and calls none.
        # Usage statistics, such as `server_tool_use: {web_search_requests: 0}`, only count calls.
        in_call_field = (
            _is_call_field(field)
            and value.keys() - {"name"}
            and not all(item is None or type(item) is int for item in value.values())
        )
        kind = str(value.get("type", ""))
        if in_call_field or _is_call_type(kind) or (has_signature and field not in ("tools", "functions")):
            yield value
        else:
            for key, item in value.items():
                if _may_hold_call(key, item):
                    yield from _find_calls(key, item)
    elif isinstance(value, str) and _is_call_field(field) and value.lstrip().startswith(("[{", '{"')):
        yield {}  # calls serialized as JSON text


def _is_read(call: dict[str, Any], steps: Sequence[Step]) -> bool:
    """Return whether `call` repeats one of `steps`, as a provider's raw response does."""
    ids = [call[key] for key in _ID_KEYS if call.get(key)]
    function = call["function"] if isinstance(call.get("function"), dict) else call
    names = [function.get(key) for key in _NAME_KEYS]
    calls = (step for step in reversed(steps) if isinstance(step, Call))
    return any(step.call_id in ids if ids and step.call_id else step.tool in names for step in calls)
