"""Converts between a whole reply and the events that stream it, for the Responses and Messages APIs."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.state.payloads import Json

# The type of the delta that extends each field of a Messages block, and the field of the delta that holds the text.
_BLOCK_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "signature": ("signature_delta", "signature"),
    "input": ("input_json_delta", "partial_json"),
}
_FINAL_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed")


async def parse_events(chunks: AsyncIterator[Any]) -> AsyncIterator[Json]:
    """Yield the events in `chunks`, which are models, mappings or arbitrary slices of a server-sent event stream."""
    partial_line = b""
    async for chunk in chunks:
        if isinstance(chunk, str | bytes):
            *lines, partial_line = (partial_line + (chunk.encode() if isinstance(chunk, str) else chunk)).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
                    yield json.loads(line[5:])
        else:
            yield chunk if isinstance(chunk, dict) else chunk.model_dump(mode="json", exclude_none=True)


def contains_call(event: Json) -> bool:
    """Return whether `event` of either API begins a tool call, or holds a whole reply that has one."""
    reply = event.get("response") or event.get("message")
    parts = reply.get("output") or reply.get("content") or [] if isinstance(reply, dict) else []
    parts = [*parts, event.get("content_block") or event.get("item") or {}]
    return any(str(part.get("type")).endswith(("tool_use", "_call")) for part in parts)


def assemble_response(events: Sequence[Json]) -> Json:
    """Return the complete response in the OpenAI Responses stream `events`. Raise if the stream is truncated."""
    if not events or events[-1]["type"] not in _FINAL_RESPONSE_EVENTS:
        raise _build_truncation_error(events, "response.completed")
    return dict(events[-1]["response"])


def generate_response_events(response: Json) -> Iterator[Json]:
    """Yield the Responses events that stream `response`."""
    events = [{"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}]
    for index, item in enumerate(response["output"]):
        location = {"output_index": index, "item_id": item.get("id")}
        parts = item["content"] if item["type"] == "message" else []
        empty_fields: Json = {"content": []} if parts else {"arguments": ""} if item["type"] == "function_call" else {}
        events.append({"type": "response.output_item.added", **location, "item": {**item, **empty_fields}})
        if "arguments" in empty_fields:
            events.append({"type": "response.function_call_arguments.delta", **location, "delta": item["arguments"]})
        for part_index, part in enumerate(parts):
            part_location = {**location, "content_index": part_index}
            events.append({"type": "response.content_part.added", **part_location, "part": {**part, "text": ""}})
            if part.get("text"):
                events.append({"type": "response.output_text.delta", **part_location, "delta": part["text"]})
            events.append({"type": "response.content_part.done", **part_location, "part": part})
        events.append({"type": "response.output_item.done", **location, "item": item})
    events.append({"type": f"response.{response.get('status', 'completed')}", "response": response})
    return ({**event, "sequence_number": number} for number, event in enumerate(events))


def assemble_message(events: Sequence[Json]) -> Json:
    """Return the message assembled from the Anthropic Messages stream `events`. Raise if it is truncated."""
    message: Json = {}
    blocks: dict[int, Json] = {}
    texts: dict[tuple[int, str], list[str]] = {}
    for event in events:
        if event["type"] == "message_start":
            message = dict(event["message"])
        elif event["type"] == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            for field, (delta_type, delta_field) in _BLOCK_DELTAS.items():
                if event["delta"]["type"] == delta_type:
                    texts.setdefault((event["index"], field), []).append(event["delta"][delta_field])
            if citation := event["delta"].get("citation"):
                blocks[event["index"]]["citations"] = [*(blocks[event["index"]].get("citations") or ()), citation]
        elif event["type"] == "message_delta":
            message |= {**event["delta"], "usage": {**message.get("usage", {}), **event.get("usage", {})}}
    if not any(event["type"] == "message_stop" for event in events):
        raise _build_truncation_error(events, "message_stop")
    for (index, field), pieces in texts.items():
        blocks[index][field] = json.loads("".join(pieces) or "{}") if field == "input" else "".join(pieces)
    return {**message, "content": list(blocks.values())}


def generate_message_events(message: Json) -> Iterator[Json]:
    """Yield the Messages events that stream `message`."""
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        fields = [field for field in _BLOCK_DELTAS if field in block]
        empty_block = block | {field: {} if field == "input" else "" for field in fields}
        yield {"type": "content_block_start", "index": index, "content_block": empty_block}
        for field in fields:
            delta_type, delta_field = _BLOCK_DELTAS[field]
            text = json.dumps(block[field]) if field == "input" else block[field]
            yield {"type": "content_block_delta", "index": index, "delta": {"type": delta_type, delta_field: text}}
        yield {"type": "content_block_stop", "index": index}
    delta = {field: message.get(field) for field in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": delta, "usage": message.get("usage", {})}
    yield {"type": "message_stop"}


def _build_truncation_error(events: Sequence[Json], expected_type: str) -> GatekeeperError:
    """Return the error for a stream of `events` that ended before an event of `expected_type`."""
    last_event = events[-1].get("error") or events[-1]["type"] if events else "no event"
    return GatekeeperError(f"the model's stream ended with {last_event}; expected {expected_type}")
