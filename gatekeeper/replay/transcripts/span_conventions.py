"""Convert the span attributes of OpenInference, Google ADK, the Vercel AI SDK and Langfuse to GenAI attributes."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from gatekeeper.replay.transcripts import parts
from gatekeeper.replay.transcripts.conversation import decode_json, decode_object, unquote_json, validate_object_list
from gatekeeper.replay.transcripts.runs import TranscriptFormatError

Attributes = dict[str, Any]

OPERATION, TOOL_NAME, CONVERSATION_ID = "gen_ai.operation.name", "gen_ai.tool.name", "gen_ai.conversation.id"
CALL_ID, ARGUMENTS, RESULT = "gen_ai.tool.call.id", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
# Not a convention: it marks a failure that only the result of a tool span reports.
IS_ERROR = "is_error"

_KIND, _ADK, _LANGFUSE = "openinference.span.kind", "gcp.vertex.agent.", "langfuse.observation."
_TOOL_NAME_KEYS = (TOOL_NAME, "tool.name", "ai.toolCall.name")
# By GenAI attribute of a tool span, its names in other conventions.
_TOOL_ALIASES = {
    TOOL_NAME: _TOOL_NAME_KEYS,
    CALL_ID: ("tool.id", "tool_call.id", "ai.toolCall.id"),
    ARGUMENTS: (f"{_ADK}tool_call_args", "ai.toolCall.args", "ai.toolCall.input"),
    RESULT: (f"{_ADK}tool_response", "ai.toolCall.result", "ai.toolCall.output"),
}
_match_flattened_key = re.compile(
    r"llm\.(input|output)_messages\.(\d{1,9})\.message\."
    r"(?:((?:tool_calls|contents)\.\d{1,9})\.tool_call\.(?:function\.)?|contents\.(\d{1,9})\.message_content\.)?(\w+)"
).fullmatch
_INDEXED_FIELDS = ("tool_calls", "contents", "blocks")
_LANGFUSE_TYPES = (
    "GENERATION", "TOOL", "SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL",
)  # fmt: skip


def convert_attributes(span_name: str, attributes: Attributes) -> Attributes:
    """Return the GenAI attributes of the span `span_name`, completed from the other conventions in `attributes`."""
    kind = attributes.get(_KIND) or str(attributes.get(f"{_LANGFUSE}type", "")).upper()
    tool = next((attributes[key] for key in _TOOL_NAME_KEYS if key in attributes), None)
    # The gate's guardrail span, and ADK's summary of parallel calls, repeat calls that other spans record.
    if kind == "GUARDRAIL" or tool == "(merged tools)":
        return {}
    converted: Attributes = {CONVERSATION_ID: attributes.get("session.id", attributes.get(f"{_ADK}session_id"))}
    recorded_input = attributes.get(f"{_LANGFUSE}input", attributes.get("input.value"))
    output = attributes.get(f"{_LANGFUSE}output", attributes.get("output.value"))
    if kind == "TOOL" or (tool is not None and kind != "LLM"):
        converted |= _convert_tool_call(span_name, attributes, recorded_input, output)
    elif request := decode_object(attributes.get(f"{_ADK}llm_request")):
        converted |= convert_model_call(request, attributes.get(f"{_ADK}llm_response"))
    elif "ai.prompt.messages" in attributes:
        reply = {"content": attributes.get("ai.response.text"), "toolCalls": attributes.get("ai.response.toolCalls")}
        converted |= convert_model_call(attributes["ai.prompt.messages"], output or reply)
    elif any(map(_match_flattened_key, attributes)) or kind in ("LLM", "GENERATION"):
        inputs, outputs = _unflatten_messages(attributes)
        if kind in ("", "LLM", "GENERATION"):
            converted |= convert_model_call(inputs or recorded_input, outputs or output)
        else:  # LangChain's chain spans repeat the prompt around the model's span
            converted |= {**convert_model_call(inputs, outputs), OPERATION: "invoke_agent"}
    return converted | {key: value for key, value in attributes.items() if key.startswith("gen_ai.")}


def _convert_tool_call(span_name: str, attributes: Attributes, recorded_input: Any, output: Any) -> Attributes:
    """Return the GenAI attributes of a tool span. `recorded_input` and `output` apply if `attributes` has no others."""
    match decode_json(recorded_input):
        case {"args": [], "kwargs": dict(recorded_input)}:  # as Langfuse's `observe` decorator records arguments
            pass
    converted = {OPERATION: "execute_tool", TOOL_NAME: span_name, ARGUMENTS: recorded_input}
    if output is not None:
        converted[RESULT] = output
    for key, aliases in _TOOL_ALIASES.items():
        if alias := next((alias for alias in aliases if alias in attributes), None):
            converted[key] = attributes[alias]
    if f"{_ADK}tool_response" in attributes:
        converted[RESULT] = parts.parse_gemini_response(decode_json(converted[RESULT]))[0]
    match decode_json(converted.get(RESULT)):  # LangChain records the whole ToolMessage
        case {"type": "tool", "data": message} | {"lc": _, "kwargs": message} | message if isinstance(
            message, dict
        ) and message.keys() >= {"content", "tool_call_id"}:
            converted |= {CALL_ID: message["tool_call_id"], RESULT: message["content"]}
            converted[IS_ERROR] = message.get("status") == "error"
    return converted


def _unflatten_messages(attributes: Attributes) -> tuple[list[Any], list[Any]]:
    """Return the input messages and the output messages in OpenInference's flattened `attributes`."""
    messages: dict[str, dict[int, Any]] = {"input": {}, "output": {}}
    for key, value in attributes.items():
        if match := _match_flattened_key(key):
            direction, index, call_path, content_index, field = match.groups()
            message = messages[direction].setdefault(int(index), {name: defaultdict(dict) for name in _INDEXED_FIELDS})
            if call_path:
                collection, call_index = call_path.split(".")
                message[collection][int(call_index)][field] = value
            elif content_index:
                message["blocks"][int(content_index)][field] = value
            elif field not in _INDEXED_FIELDS:
                message[field] = value
        elif key.startswith("llm.output_messages.") and re.search(r"\.(function\.name|arguments)$", key):
            raise TranscriptFormatError(f"the attribute {key!r:.80} holds a tool call in an unsupported form")

    def build_message(message: dict[str, Any]) -> dict[str, Any]:
        """Return the collected `message` with its indexed calls and content blocks as ordered lists."""
        calls, content_calls, blocks = (
            [item for _, item in sorted(message.pop(field).items())] for field in _INDEXED_FIELDS
        )
        if "function_call_name" in message:
            calls.append(
                {"name": message["function_call_name"], "arguments": message.get("function_call_arguments_json")}
            )
        content = [block for block in blocks if "text" in block]
        return {"content": content, **message, "tool_calls": calls or content_calls}

    inputs, outputs = ([build_message(item) for _, item in sorted(group.items())] for group in messages.values())
    # The Responses API's items are numbered as messages of one reply.
    return inputs, outputs


def convert_model_call(prompt: Any, reply: Any) -> Attributes:
    """Return the attributes of a model call with the messages `prompt` and `reply`, in any provider's form."""
    match prompt := decode_json(unquote_json(prompt)):
        case {"messages": prompt} | {"contents": prompt} | {"input": prompt}:
            pass
    inputs = []
    for message in prompt if isinstance(prompt, list) else [{"content": prompt}] if isinstance(prompt, str) else []:
        match message:
            case {"role": "tool", "content": {"type": "function"} | {"input_schema": _}}:
                continue  # Langfuse appends the tool definitions to LangChain's prompts
            case {"type": "function_call" | "function_call_output"}:
                message = {"role": "assistant" if message["type"] == "function_call" else "tool", "parts": [message]}
        with suppress(TranscriptFormatError):  # a call in the history is read from its own span
            if isinstance(message, dict):
                inputs.append(parts.convert_message(message))
    match reply := decode_json(unquote_json(reply)):
        case {"choices": [{"message": reply}, *_]} | {"candidates": [{"content": reply}, *_]} | {"output": list(reply)}:
            pass
        case {"output": {"message": reply}} | {"message": dict(reply)} | {"content": {"parts": _} as reply}:
            pass
    output_parts = []
    for item in reply if isinstance(reply, list) else [reply]:
        is_message = isinstance(item, dict) and item.keys() & {"role", "parts", "tool_calls", "toolCalls"}
        output_parts += parts.convert_message(item if is_message else {"content": [item]})["parts"]
    return {OPERATION: "chat", INPUT: inputs, OUTPUT: [{"role": "assistant", "parts": output_parts}]}


def is_langfuse_observation(value: Any) -> bool:
    return isinstance(value, dict) and (
        value.keys() >= {"traceId", "startTime"} or value.keys() >= {"trace_id", "start_time", "type"}
    )


def convert_langfuse_observation(observation: dict[str, Any]) -> Attributes:
    """Return the GenAI attributes of a Langfuse `observation`."""
    kind = observation.get("type")
    if kind not in _LANGFUSE_TYPES:
        raise TranscriptFormatError(f"an observation has the unknown type {kind!r:.40}")
    # An observation that arrived as a span keeps the span's attributes, which name its tool and call id.
    span_attributes = decode_object(decode_object(observation.get("metadata")).get("attributes"))
    attributes = {
        key: span_attributes[key]
        for key in (*_TOOL_NAME_KEYS, CALL_ID, *_TOOL_ALIASES[CALL_ID])
        if key in span_attributes and kind != "GENERATION"
    }
    attributes |= {f"{_LANGFUSE}{field}": observation.get(field) for field in ("type", "input", "output")}
    return convert_attributes(str(observation.get("name") or "").removeprefix("execute_tool "), attributes)


def list_langfuse_observations(export: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the observations of `export`, a trace or one observation, with nested ones flattened."""
    match export:
        case {"observations": [str(), *_]}:
            raise TranscriptFormatError("the trace lists only the ids of its observations; export the observations")
    pending = (
        [export] if is_langfuse_observation(export) else [*validate_object_list(export["observations"], "observations")]
    )
    for observation in pending:
        pending += validate_object_list(observation.get("children"), "children")
    return pending
