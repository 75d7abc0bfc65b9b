"""Convert one conversation's spans to steps, following OpenTelemetry's GenAI conventions."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import orjson

from gatekeeper.replay.transcripts.conversation import (
    create_call,
    decode_object,
    extract_text,
    normalize_id,
    set_result,
    unquote_json,
    validate_object_list,
)
from gatekeeper.replay.transcripts.otlp import Span
from gatekeeper.replay.transcripts.runs import Call, Step, TranscriptFormatError, UserMessage
from gatekeeper.replay.transcripts.span_conventions import (
    ARGUMENTS,
    CALL_ID,
    INPUT,
    IS_ERROR,
    OPERATION,
    OUTPUT,
    RESULT,
    TOOL_NAME,
)
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
# ADK passes another agent's output in the user's role.
_ADK_CONTEXT_PREFIX = "For context:"
# Older instrumentations write one attribute for each field of a call.
_is_flattened_call = re.compile(r"gen_ai\.completion\.0\.(tool_calls\.\d+|function_call)(\.function)?\.name").fullmatch


def read_spans(spans: list[Span]) -> tuple[str, list[Step]]:
    """Return the run's label and the steps in `spans`."""
    spans_by_id, reader = {span.id: span for span in spans}, _SpanReader()
    for span in spans_by_id.values():  # an exporter that retries sends a span twice
        ancestors = _list_ancestors(span, spans_by_id)
        if _is_tool_span(span):
            reader.read_tool_span(span)
            continue
        # The prompt of an agent that runs inside a tool was written by a model, not by the user.
        reader.read_input_messages(span, is_user_input=not any(map(_is_tool_span, ancestors)))
        # Two instrumentations may each wrap the same request.
        if _is_model_span(span) and not (ancestors and _is_model_span(ancestors[0])):
            reader.read_output_messages(span)
    for span in spans_by_id.values():
        _reject_unread_output(span, reader.steps)
    calls = [step for step in reader.steps if isinstance(step, Call)]
    if not calls and reader.has_unmatched_result:
        raise TranscriptFormatError("a prompt holds a tool result, but no earlier span holds its call")
    if calls and len(calls) == len(reader.steps) and all(call.args is None for call in calls):
        raise TranscriptFormatError(f"no span holds {ARGUMENTS} or messages, so content capture seems to have been off")
    return spans[0].run, reader.finish_steps()


def _reject_unread_output(span: Span, steps: list[Step]) -> None:
    """Raise TranscriptFormatError if the model output in `span` holds a call that `steps` lacks."""
    for message in _decode_messages(span, OUTPUT)[:1]:
        reject_unread_calls(message, ("parts",), steps)
        parts = validate_object_list(message.get("parts"), "parts")
        read_types = ("tool_call", "tool_call_response") if _is_model_span(span) else ("tool_call_response",)
        reject_unread_calls({OUTPUT: [part for part in parts if part.get("type") not in read_types]}, (), steps)
    for key, tool in span.attributes.items():
        if _is_flattened_call(key):
            reject_unread_calls({key: {"type": "tool_call", "name": tool}}, (), steps)


class _SpanReader:
    """Merges the up to three records of a call: the model's response, the tool span and the next prompt."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._user_text_counts: Counter[str] = Counter()
        self._assistant_texts: tuple[str, ...] = ()
        self._unexecuted_calls: list[Call] = []
        self._pending_calls: list[Call] = []
        # A run's first prompt may answer the calls of another trace.
        self._has_read_output = False
        self.has_unmatched_result = False

    def finish_steps(self) -> list[Step]:
        """Return the steps, with the model's final reply attached to the last one."""
        return [*self.steps[:-1], *(replace(step, closing_texts=self._assistant_texts) for step in self.steps[-1:])]

    def read_input_messages(self, span: Span, is_user_input: bool) -> None:
        """Add the new user messages and tool results in the prompt of `span`."""
        texts: Counter[str] = Counter()
        results: list[dict[str, Any]] = []
        for role, parts in _parse_messages(span, INPUT):
            if role == "assistant":  # earlier results are history
                results.clear()
            results += (part for part in parts if part.get("type") == "tool_call_response")
            if (
                is_user_input
                and role == "user"
                and (text := extract_text(parts))
                and not text.startswith(_ADK_CONTEXT_PREFIX)
            ):
                texts[text] += 1
                if texts[text] > self._user_text_counts[text]:
                    self.steps.append(UserMessage(text, span.start, assistant_texts=self._assistant_texts))
                    self._assistant_texts = ()
        self._user_text_counts |= texts
        for part in results:
            if call := _pop_matching_call(self._pending_calls, normalize_id(part.get("id")), part.get("name")):
                self._unexecuted_calls = [other for other in self._unexecuted_calls if other is not call]
                if not call.has_result:
                    set_result(call, part.get("response", part.get("result")), part.get("is_error"))
            else:
                self.has_unmatched_result |= self._has_read_output

    def read_output_messages(self, span: Span) -> None:
        """Add the assistant text and tool calls in the model's response in `span`."""
        self._has_read_output = True
        # Any further messages are other choices, which an agent does not act on.
        for _, parts in _parse_messages(span, OUTPUT)[:1]:
            if text := extract_text(parts):
                self._assistant_texts += (text,)
            for part in parts:
                if part.get("type") == "tool_call" and not self._was_read_before(part, span):
                    self._unexecuted_calls.append(
                        self._add_call(part.get("name"), part.get("arguments"), part.get("id"), span)
                    )

    def _was_read_before(self, part: dict[str, Any], span: Span) -> bool:
        """Return whether the call `part` came from a tool span that has the same start time as the model's `span`."""
        key = part.get("name"), normalize_id(part.get("id")), span.start
        return None not in key and any(
            call.end_time and (call.tool, call.call_id, call.time) == key for call in self._pending_calls
        )

    def read_tool_span(self, span: Span) -> None:
        """Merge the times, arguments and result of the tool `span` into its requested call, or into a new one."""
        attributes = span.attributes
        tool, call_id = attributes.get(TOOL_NAME), normalize_id(attributes.get(CALL_ID))
        call = (
            (None if call_id else self._pop_equal_call(tool, attributes.get(ARGUMENTS)))
            or _pop_matching_call(self._unexecuted_calls, call_id, tool)
            or self._pop_equal_call(tool, attributes.get(ARGUMENTS))
            or self._add_call(tool, None, call_id, span)
        )
        call.time, call.end_time = span.start, span.end
        # Some frameworks record a tool's only argument without its name, which the model's response has.
        if call.args is None or decode_object(attributes.get(ARGUMENTS)):
            call.args = attributes.get(ARGUMENTS)
        if span.error is not None or RESULT in attributes:
            error = span.error or span.error is not None or attributes.get(IS_ERROR)
            set_result(call, unquote_json(attributes.get(RESULT)), error)

    def _pop_equal_call(self, tool: Any, args: Any) -> Call | None:
        """Remove and return an unexecuted call of `tool` with `args`. ADK gives a call a new id when it runs it."""
        for index, call in enumerate(self._unexecuted_calls):
            if call.tool == tool and decode_object(call.args) == decode_object(args):
                return self._unexecuted_calls.pop(index)
        return None

    def _add_call(self, tool: Any, args: Any, call_id: Any, span: Span) -> Call:
        """Append a new call that awaits its result, with the pending assistant text attached, and return it."""
        call = create_call(tool, args, call_id, span.start)
        call.assistant_texts, self._assistant_texts = self._assistant_texts, ()
        self.steps.append(call)
        self._pending_calls.append(call)
        return call


def _pop_matching_call(calls: list[Call], call_id: str | None, tool: Any) -> Call | None:
    """Remove and return the first of `calls` whose tool and id match, where a missing one matches any."""
    for index, call in enumerate(calls):
        if (not tool or call.tool == tool) and (call.call_id == call_id or not (call_id and call.call_id)):
            return calls.pop(index)
    return None


def _parse_messages(span: Span, key: str) -> list[tuple[Any, list[dict[str, Any]]]]:
    """Return the (role, parts) of each message in the attribute `key` of `span`."""
    return [
        (message.get("role"), validate_object_list(message.get("parts"), "parts"))
        for message in _decode_messages(span, key)
    ]


def _decode_messages(span: Span, key: str) -> list[dict[str, Any]]:
    """Return the list of messages in the attribute `key` of `span`, parsing it if it is JSON text."""
    messages = span.attributes.get(key)
    try:
        messages = orjson.loads(messages) if isinstance(messages, str) else messages
    except orjson.JSONDecodeError:
        raise TranscriptFormatError(
            f"{key} is not valid JSON, as when an exporter cuts long attributes short"
        ) from None
    return validate_object_list(messages, key)


def _list_ancestors(span: Span, spans_by_id: dict[tuple[str, str], Span]) -> list[Span]:
    """Return the ancestors of `span` that are in `spans_by_id`, nearest first."""
    ancestors: dict[tuple[str, str], Span] = {}
    while span.parent in spans_by_id and span.parent not in ancestors:
        span = spans_by_id[span.parent]
        ancestors[span.id] = span
    return list(ancestors.values())


def _is_tool_span(span: Span) -> bool:
    implied = "execute_tool" if TOOL_NAME in span.attributes else None
    return bool(span.attributes.get(OPERATION, implied) == "execute_tool")


def _is_model_span(span: Span) -> bool:
    return span.attributes.get(OPERATION) in _MODEL_OPERATIONS
