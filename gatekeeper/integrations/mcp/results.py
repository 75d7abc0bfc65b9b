"""Extracts the value that the policy reads from an MCP result, and redacts results for the model."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from gatekeeper.integrations.mcp.messages import get_object
from gatekeeper.state.payloads import Json

Redact = Callable[[Any], Any]

# By method, the key of the result that holds content for the model.
BLOCK_LIST_KEYS = {"resources/read": "contents", "prompts/get": "messages"}
# Masking these would break a message's routing or validation. A `url` or `requestedSchema` is for the user's form.
_PROTOCOL_KEYS = (
    *("progressToken", "progress", "total", "level", "requestId", "elicitationId", "notifications"),
    *("mode", "url", "requestedSchema", "maxTokens", "tools"),
)


def build_error_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def extract_text(result: Json) -> str:
    """Return the text of the content blocks in the tool `result`, joined by newlines."""
    texts = (block.get("text", get_object(block, "resource").get("text")) for block in result.get("content") or ())
    return "\n".join(text for text in texts if text is not None)


def extract_value(result: Json) -> Any:
    """Return the structured content of `result`, or else its text. Text that differs is added as `_text`."""
    text, structured = extract_text(result), result.get("structuredContent")
    # SDKs wrap a plain string, as in {"result": text}.
    if structured is None or (type(structured) is dict and list(structured.values()) == [text]):
        return text
    with suppress(orjson.JSONDecodeError):
        if orjson.loads(text) == structured:
            return structured
    return {**structured, "_text": text} if text and type(structured) is dict else structured


def redact_tool_result(result: Json, redact: Redact) -> Json:
    """Return the `tools/call` `result` with `redact` applied to its content blocks and other fields."""
    redacted = {key: value if key in ("content", "resultType") else redact(value) for key, value in result.items()}
    redacted["content"] = [_redact_block(block, redact) for block in result.get("content") or ()]
    if type(redacted.get("structuredContent")) is not type(result.get("structuredContent")):
        return build_error_result(str(redacted["structuredContent"]))  # it was withheld whole
    return redacted


def redact_blocks(result: Json, key: str, redact: Redact) -> Json:
    """Return `result` with each resource or prompt message under `key` redacted."""
    return {**result, key: [_redact_block(block, redact) for block in result[key]]} if key in result else result


def redact_server_params(params: Json, redact: Redact) -> Json:
    """Return the `params` of a server's notification or request, with all but the protocol's own fields redacted."""

    def redact_entry(key: str, value: Any) -> Any:
        if key in _PROTOCOL_KEYS or key.startswith("io.modelcontextprotocol/"):
            return value
        if key == "_meta" and type(value) is dict:
            return redact_server_params(value, redact)
        return _redact_block(value, redact) if key == "messages" else redact(value)

    return {key: redact_entry(key, value) for key, value in params.items()}


def _redact_block(block: Any, redact: Redact) -> Any:
    """Return the content `block` with `redact` applied to every field except its type and binary data."""
    if type(block) is not dict:
        return [_redact_block(item, redact) for item in block] if type(block) is list else redact(block)
    # Masking would corrupt type fields and base64 data.
    preserved_keys = ("type", "mimeType", "data" if block.get("type") in ("image", "audio") else "blob")
    nested_keys = ("resource", "content")
    return {
        key: value if key in preserved_keys else _redact_block(value, redact) if key in nested_keys else redact(value)
        for key, value in block.items()
    }
