"""Where each model API keeps tool definitions, calls and results: Chat Completions, Responses and Messages.

An item is an element of a conversation: a message, or in the Responses API also a call or a result.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gatekeeper.integrations.adapter import extract_texts
from gatekeeper.integrations.guidance import ToolConstraint, append_guidance
from gatekeeper.state.payloads import Json

# Text that Claude Code adds to a user message, such as the contents of a file.
SYSTEM_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)


class ToolRequest(NamedTuple):
    """A tool call that the model made."""

    id: str
    tool: str
    args: Any
    # The object in the item that holds the call.
    source: Json


class ApiFormat:
    """The parts that the formats share. A subclass supplies those that raise NotImplementedError."""

    conversation_field = "messages"
    call_id_field = "id"
    result_id_field: str
    result_content_field = "content"
    text_block_type = "text"

    def find_hosted_tools(self, definitions: Iterable[Json]) -> list[str]:
        """Return the names of the tools in `definitions` that are not functions, such as those the provider runs."""
        return [str(definition.get("type")) for definition in definitions if definition.get("type") != "function"]

    def find_hosted_calls(self, items: Sequence[Json]) -> list[str]:
        """Return the names of the tools that are not functions and that `items` call."""
        raise NotImplementedError

    def list_calls(self, items: Sequence[Json]) -> list[ToolRequest]:
        """Return the function calls in `items`."""
        raise NotImplementedError

    def remove_calls(self, items: Sequence[Json], calls: Sequence[ToolRequest]) -> list[Json]:
        """Return a copy of `items` without `calls`."""
        raise NotImplementedError

    def list_results(self, item: Json) -> list[Json]:
        """Return the objects in `item` that hold a tool's result."""
        raise NotImplementedError

    def format_result(self, call_id: str, text: str, is_error: bool) -> Json:
        """Return the object that holds the result `text` of the call `call_id`."""
        raise NotImplementedError

    def constrain_request(self, definitions: list[Json], constraint: ToolConstraint) -> Json:
        """Return the request fields that admit only the tools of `constraint` among `definitions`."""
        raise NotImplementedError

    def build_result_items(self, results: list[Json]) -> list[Json]:
        """Return the items that carry `results`."""
        return results

    def build_assistant_item(self, text: str) -> Json:
        """Return the item in which the model says `text`."""
        return {"role": "assistant", "content": [{"type": "text", "text": text}]}

    def append_to_result(self, result: Json, text: str) -> None:
        """Add `text`, unless it is empty, to the content of `result` as a block of its own."""
        if text:
            content = result.get(self.result_content_field) or []
            blocks = content if isinstance(content, list) else [{"type": self.text_block_type, "text": content}]
            result[self.result_content_field] = [*blocks, {"type": self.text_block_type, "text": text}]


class ChatFormat(ApiFormat):
    """OpenAI's Chat Completions."""

    result_id_field = "tool_call_id"

    def find_hosted_calls(self, items: Sequence[Json]) -> list[str]:
        """Return the type of each call in `items` that is not a function call, or is a legacy `function_call`."""
        calls = (call for item in items for call in item.get("tool_calls") or ())
        deprecated = ["function_call" for item in items if item.get("function_call")]
        return [str(call.get("type")) for call in calls if not call.get("function")] + deprecated

    def list_calls(self, items: Sequence[Json]) -> list[ToolRequest]:
        """Return the function calls in the `tool_calls` of `items`."""
        calls = (call for item in items for call in item.get("tool_calls") or () if call.get("function"))
        return [_build_request(call, self.call_id_field, call["function"], "arguments") for call in calls]

    def remove_calls(self, items: Sequence[Json], calls: Sequence[ToolRequest]) -> list[Json]:
        return [{**item, "tool_calls": _exclude_calls(item["tool_calls"], calls)} for item in items]

    def list_results(self, item: Json) -> list[Json]:
        """Return `[item]` if it is a tool message, or else []."""
        return [item] if item.get("role") in ("tool", "function") else []

    def format_result(self, call_id: str, text: str, is_error: bool) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def constrain_request(self, definitions: list[Json], constraint: ToolConstraint) -> Json:
        """Return the `tools` and `tool_choice` fields that allow only the tools of `constraint`."""
        tools = [{"type": "function", "function": {"name": name}} for name in constraint.tools]
        allowed_tools = {"mode": "required" if constraint.may_force else "auto", "tools": tools}
        return {"tools": definitions, "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed_tools}}

    def build_assistant_item(self, text: str) -> Json:
        return {"role": "assistant", "content": text}

    def append_to_result(self, result: Json, text: str) -> None:
        """Add `text` to `result`: as a block if its content is a list, or else to its string."""
        if isinstance(result.get("content"), list):
            super().append_to_result(result, text)
        else:  # many compatible servers accept only a string here
            result["content"] = append_guidance(result.get("content") or "", text)


class ResponsesFormat(ApiFormat):
    """OpenAI's Responses."""

    conversation_field = "input"
    call_id_field = result_id_field = "call_id"
    result_content_field = "output"
    text_block_type = "input_text"

    def find_hosted_calls(self, items: Sequence[Json]) -> list[str]:
        """Return the names of the built-in tools that `items` call, such as `web_search`."""
        kinds = {str(item.get("type")) for item in items} - {"function_call"}
        return [kind.removesuffix("_call") for kind in kinds if kind.endswith("_call")]

    def list_calls(self, items: Sequence[Json]) -> list[ToolRequest]:
        calls = (item for item in items if item.get("type") == "function_call")
        return [_build_request(call, self.call_id_field, call, "arguments") for call in calls]

    def remove_calls(self, items: Sequence[Json], calls: Sequence[ToolRequest]) -> list[Json]:
        return _exclude_calls(items, calls)

    def list_results(self, item: Json) -> list[Json]:
        """Return `[item]` if it is a call's output, or else []."""
        return [item] if str(item.get("type")).endswith("_call_output") else []

    def format_result(self, call_id: str, text: str, is_error: bool) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def constrain_request(self, definitions: list[Json], constraint: ToolConstraint) -> Json:
        """Return the `tools` and `tool_choice` fields that allow only the tools of `constraint`."""
        tools = [{"type": "function", "name": name} for name in constraint.tools]
        mode = "required" if constraint.may_force else "auto"
        return {"tools": definitions, "tool_choice": {"type": "allowed_tools", "mode": mode, "tools": tools}}

    def build_assistant_item(self, text: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "id": "msg_gate", "status": "completed", "role": "assistant", "content": content}


class MessagesFormat(ApiFormat):
    """Anthropic's Messages."""

    result_id_field = "tool_use_id"

    def find_hosted_tools(self, definitions: Iterable[Json]) -> list[str]:
        """Return the names of the tools in `definitions` that have a type other than `custom`."""
        return [str(d.get("name", d["type"])) for d in definitions if (d.get("type") or "custom") != "custom"]

    def find_hosted_calls(self, items: Sequence[Json]) -> list[str]:
        """Return the names of the server and MCP tools that `items` call."""
        return [block["name"] for block in _list_blocks(items) if block["type"].endswith("_tool_use")]

    def list_calls(self, items: Sequence[Json]) -> list[ToolRequest]:
        calls = (block for block in _list_blocks(items) if block["type"] == "tool_use")
        return [_build_request(call, self.call_id_field, call, "input") for call in calls]

    def remove_calls(self, items: Sequence[Json], calls: Sequence[ToolRequest]) -> list[Json]:
        return [{**item, "content": _exclude_calls(item["content"], calls)} for item in items]

    def list_results(self, item: Json) -> list[Json]:
        """Return the `tool_result` blocks in the message `item`."""
        return [block for block in _list_blocks([item]) if block["type"] == "tool_result"]

    def format_result(self, call_id: str, text: str, is_error: bool) -> Json:
        return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}

    def constrain_request(self, definitions: list[Json], constraint: ToolConstraint) -> Json:
        """Return fields that force the first tool of `constraint` if allowed, or else list only its tools."""
        if constraint.may_force:
            return {"tools": definitions, "tool_choice": {"type": "tool", "name": constraint.tools[0]}}
        # No `tool_choice` of this API limits the tools and still allows a text answer.
        return {"tools": [definition for definition in definitions if definition.get("name") in constraint.tools]}

    def build_result_items(self, results: list[Json]) -> list[Json]:
        """Return one user message that holds all `results`, or [] if there are none."""
        return [{"role": "user", "content": results}] if results else []


CHAT, RESPONSES, MESSAGES = ChatFormat(), ResponsesFormat(), MessagesFormat()


def extract_dialogue(items: Iterable[Json]) -> list[tuple[Any, str]]:
    """Return the role and text of each user or assistant message in `items`."""
    messages = (item for item in items if item.get("role") in ("user", "assistant"))
    return [(message["role"], "\n".join(extract_texts(message.get("content")))) for message in messages]


def _build_request(source: Json, id_field: str, function: Json, arguments_field: str) -> ToolRequest:
    """Return the ToolRequest for `source`, whose name and arguments are in `function`."""
    return ToolRequest(source.get(id_field, ""), str(function.get("name")), function.get(arguments_field) or {}, source)


def _exclude_calls(objects: Iterable[Json], calls: Sequence[ToolRequest]) -> list[Json]:
    """Return `objects` without the sources of `calls`, compared by identity since two calls can be equal."""
    return [candidate for candidate in objects if not any(candidate is call.source for call in calls)]


def _list_blocks(items: Iterable[Json]) -> list[Json]:
    """Return the content blocks of all `items`, skipping those whose content is plain text."""
    return [block for item in items if isinstance(item.get("content"), list) for block in item["content"]]
