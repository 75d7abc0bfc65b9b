"""Read messages that consist of parts: Bedrock Converse, Gemini contents and the Vercel AI SDK.

Each part is converted to OpenTelemetry's `text`, `tool_call` or `tool_call_response`, which span readers use too.
"""

from collections.abc import Iterator
from typing import Any

from gatekeeper.replay.transcripts.conversation import (
    Conversation,
    create_call,
    decode_json,
    extract_text,
    validate_object_list,
)
from gatekeeper.replay.transcripts.runs import TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

Part = dict[str, Any]

_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "function": "tool", "developer": "system"}
_CALL_FIELDS = ("tool_calls", "toolCalls", "toolInvocations")
_BEDROCK_BLOCKS = {"text", "toolUse", "toolResult", "image", "document", "video", "guardContent", "reasoningContent"}
# The states of a Vercel tool part whose call has not started.
_UNSTARTED_STATES = ("input-streaming", "approval-requested", "approval-responded", "output-denied")


def is_bedrock_message(message: Any) -> bool:
    """Return whether `message` has content blocks in the format of Bedrock's Converse API."""
    return _may_have_parts(message) and any(
        block.keys() & _BEDROCK_BLOCKS and "type" not in block for block in _get_objects(message, "content")
    )


def is_gemini_message(message: Any) -> bool:
    return _may_have_parts(message) and any(
        not part.keys() & {"type", "part_kind"} for part in _get_objects(message, "parts")
    )


def is_vercel_message(message: Any) -> bool:
    return _may_have_parts(message) and (
        any("type" in part for part in _get_objects(message, "parts"))
        or any(block.keys() & {"toolCallId", "approvalId"} for block in _get_objects(message, "content"))
        or bool(_get_objects(message, "toolInvocations"))
    )


def is_message(message: Any) -> bool:
    """Return whether `message` is in the form of Bedrock Converse, Gemini or the Vercel AI SDK."""
    return _may_have_parts(message) and (
        is_bedrock_message(message) or is_gemini_message(message) or is_vercel_message(message)
    )


def _may_have_parts(message: Any) -> bool:
    """Return False if `message` is certainly in none of these formats, as most messages are."""
    if not isinstance(message, dict):
        return False
    if isinstance(content := message.get("content"), list):
        for block in content:
            if isinstance(block, dict) and ("type" not in block or "toolCallId" in block or "approvalId" in block):
                return True
    return "parts" in message or "toolInvocations" in message


def _get_objects(message: Any, field: str) -> list[dict[str, Any]]:
    """Return the objects in the list `message[field]`, or [] if there is no such list."""
    items = message.get(field) if isinstance(message, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def add_message(conversation: Conversation, message: dict[str, Any]) -> None:
    """Add the steps in `message` to `conversation`."""
    converted = convert_message(message)
    if converted["role"] not in ("user", "assistant", "tool", "system", "data"):
        raise TranscriptFormatError(f"unknown role {converted['role']!r:.40}")
    for part in converted["parts"]:
        if part["type"] == "tool_call":
            conversation.add_call(create_call(part["name"], part["arguments"], part["id"]))
        elif part["type"] == "tool_call_response":
            call = conversation.add_result(part["id"], part["name"], part["response"], part["is_error"])
            if call and part["is_denied"]:
                call.unfinished = "not_run"
        elif converted["role"] == "assistant":
            conversation.add_assistant_message(part["content"])
    if converted["role"] == "user":
        conversation.add_user_message(extract_text(converted["parts"]))


def convert_message(message: dict[str, Any]) -> dict[str, Any]:
    """Return the role and the converted parts of `message`, which may also be in OpenAI's or Anthropic's form."""
    role = str(message.get("role") or message.get("type") or "user").lower()  # Vertex AI also accepts capitals
    # OpenInference keeps Anthropic's role for a tool result, which is `user`.
    role = "tool" if message.get("tool_call_id") else _ROLES.get(role, role)
    field = "parts" if message.get("parts") else "content"
    content = message.get(field) or []
    if role == "tool" and not is_message(message):
        return {"role": role, "parts": [_create_result(message.get("tool_call_id"), message.get("name"), content)]}
    blocks = content if isinstance(content, list) else [content]
    parts = [part for block in blocks for part in _convert_block(block)]
    # The Vercel AI SDK repeats a message's calls outside its parts.
    known_ids = {str(part["id"]) for part in parts if part.get("id")}
    listed_calls = [
        call for name in _CALL_FIELDS for call in validate_object_list(decode_json(message.get(name)), name)
    ]
    match message.get("additional_kwargs"):  # where older versions of LangChain keep them
        case {"tool_calls": list(legacy_calls)} if not listed_calls:
            listed_calls = validate_object_list(legacy_calls, "tool_calls")
    parts += (part for call in listed_calls for part in _convert_listed_call(call) if str(part["id"]) not in known_ids)
    calls = [create_call(part["name"], None, part["id"]) for part in parts if part["type"] == "tool_call"]
    reject_unread_calls(message, (field, *_CALL_FIELDS), calls)
    return {"role": role, "parts": parts}


def _convert_listed_call(call: dict[str, Any]) -> Iterator[Part]:
    """Yield a `tool_call` part for `call`, and a response part too if `call` holds its result."""
    function = call["function"] if isinstance(call.get("function"), dict) else call
    call_id, tool = call.get("toolCallId", call.get("id")), function.get("toolName", function.get("name"))
    yield _create_call(
        call_id, tool, next((function[k] for k in ("arguments", "args", "input") if k in function), None)
    )
    if call.get("state") == "result":
        yield _create_result(call_id, tool, call.get("result"))


def _convert_block(block: Any) -> Iterator[Part]:
    """Yield the text, call and result parts in one provider's content `block`; reasoning yields none."""
    match block:
        case {"thought": True} | {
            "type": "reasoning" | "thinking" | "tool-approval-request" | "tool-approval-response"
        }:
            pass
        case {"type": str(kind), "data": _} if kind.startswith("data-"):  # an application's own Vercel part
            pass
        case {"toolUse": dict(call)}:
            yield _create_call(call.get("toolUseId"), call.get("name"), call.get("input"))
        case {"toolResult": dict(result)}:
            contents = [item.get("json", item.get("text")) for item in _get_objects(result, "content")]
            contents = [item for item in contents if item is not None]
            is_text = all(type(item) is str for item in contents)
            content = "\n".join(map(str, contents)) if is_text else contents[0] if len(contents) == 1 else contents
            yield _create_result(result.get("toolUseId"), None, content, result.get("status") == "error")
        case {"functionCall": dict(call)} | {"function_call": dict(call)}:
            yield _create_call(call.get("id"), call.get("name"), call.get("args") or {})
        case {"functionResponse": dict(result)} | {"function_response": dict(result)}:
            yield _create_result(result.get("id"), result.get("name"), *parse_gemini_response(result.get("response")))
        case {"toolCall": dict(call)} | {"tool_call": dict(call)} if call.keys() & {"toolType", "tool_type"}:
            names = (call.get(key) for key in ("toolName", "tool_name", "toolType", "tool_type"))
            yield _create_call(call.get("id"), next(filter(None, names), None), call.get("args") or {})
        case {"toolResponse": dict(result)} | {"tool_response": dict(result)}:
            yield _create_result(result.get("id"), None, result.get("response"))
        case {"executableCode": dict(code)} | {"executable_code": dict(code)}:
            yield _create_call(code.get("id"), "code_execution", {key: code.get(key) for key in ("language", "code")})
        case {"codeExecutionResult": dict(result)} | {"code_execution_result": dict(result)}:
            is_error = result.get("outcome") != "OUTCOME_OK"
            yield _create_result(result.get("id"), "code_execution", result.get("output"), is_error)
        case {"type": "tool-invocation", "toolInvocation": dict(call)}:
            yield from _convert_listed_call(call)
        case {"type": "tool-call" | "tool_call" | "tool_use"}:
            yield from _convert_listed_call(block)
        case {"type": "function_call"}:
            yield _create_call(block.get("call_id"), block.get("name"), block.get("arguments"))
        case {"type": "function_call_output"}:
            yield _create_result(block.get("call_id"), None, block.get("output"))
        case {"type": "tool_result"}:
            yield _create_result(block.get("tool_use_id"), None, block.get("content"), block.get("is_error"))
        case {"type": "tool_call_response"}:
            yield _create_result(block.get("id"), block.get("name"), block.get("response", block.get("result")))
        case {"type": "tool-result" | "tool-error"}:
            yield _convert_vercel_result(block)
        case {"type": str(kind)} if kind.startswith("tool-") or kind == "dynamic-tool":
            call_id, tool = block.get("toolCallId"), block.get("toolName") or kind.removeprefix("tool-")
            yield _create_call(call_id, tool, block.get("input", block.get("rawInput")))
            if (state := block.get("state")) in ("output-available", "output-error", *_UNSTARTED_STATES):
                content = block.get("errorText") or block.get("output")
                yield _create_result(call_id, tool, content, state != "output-available", state in _UNSTARTED_STATES)
        case {"toolCallId": _, "toolName": _} if "type" not in block:
            yield from _convert_listed_call(block)
        case str(text) | {"type": "text", "content": str(text)} | {"guardContent": {"text": {"text": str(text)}}}:
            yield {"type": "text", "content": text}
        case _:
            reject_unread_calls({"content": block}, (), ())
            if isinstance(block, dict) and isinstance(block.get("text"), str):
                yield {"type": "text", "content": block["text"]}


def _convert_vercel_result(block: dict[str, Any]) -> Part:
    """Convert a Vercel AI SDK `tool-result` or `tool-error` `block` to a `tool_call_response` part."""
    content, kind = block.get("output", block.get("result", block.get("error"))), ""
    match content:
        case {"type": "text" | "json" | "content" | "error-text" | "error-json" as kind, "value": content}:
            pass
        case {"type": "execution-denied" as kind, **details}:
            content = details.get("reason")
    is_error = block.get("isError") or block["type"] == "tool-error" or kind.startswith("error")
    return _create_result(block.get("toolCallId"), block.get("toolName"), content, is_error, kind == "execution-denied")


def parse_gemini_response(response: Any) -> tuple[Any, bool]:
    """Return the tool's result in the `response` of a function call, and whether it reports an error."""
    if not isinstance(response, dict):
        return response, False
    is_wrapped = len(response) == 1 and response.keys() <= {"output", "result", "error"}
    return next(iter(response.values())) if is_wrapped else response, bool(response.get("error"))


def _create_call(call_id: Any, tool: Any, arguments: Any) -> Part:
    return {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}


def _create_result(call_id: Any, tool: Any, content: Any, is_error: Any = False, is_denied: bool = False) -> Part:
    return {
        "type": "tool_call_response",
        "id": call_id,
        "name": tool,
        "response": content,
        "is_error": bool(is_error),
        "is_denied": is_denied,
    }
