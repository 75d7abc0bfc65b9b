"""The items of OpenAI's Responses API, other than messages."""

from typing import Any

from gatekeeper.replay.transcripts.conversation import Conversation, create_call, set_result
from gatekeeper.replay.transcripts.runs import TranscriptFormatError
from gatekeeper.replay.transcripts.unread_calls import reject_unread_calls

_IGNORED_ITEM_TYPES = (
    "reasoning",
    "item_reference",
    "compaction",
    "mcp_list_tools",
    "mcp_approval_",
    "additional_tools",
)
# Arguments, results and tool definitions, which may have the shape of a call without being one.
_PAYLOAD_FIELDS = (
    "arguments",
    "action",
    "actions",
    "operation",
    "input",
    "output",
    "outputs",
    "results",
    "result",
    "tools",
)


def is_item(value: Any) -> bool:
    """Return whether `value` is a Responses API call, output or ignorable item, such as reasoning."""
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and (kind.endswith(("_call", "_output")) or kind.startswith(_IGNORED_ITEM_TYPES))


def add_item(conversation: Conversation, item: Any) -> None:
    """Add the call or result in `item` to `conversation`. Raise TranscriptFormatError if it is not an item."""
    if not is_item(item):
        raise TranscriptFormatError("it has no role")
    kind, call_id = item["type"], item.get("call_id", item.get("id"))
    failed = item.get("status") == "failed"
    if kind.endswith("_output"):
        conversation.add_result(call_id, None, item.get("output"), failed)
    elif kind.endswith("_call"):
        # A built-in tool has no name but its item's: web_search, shell, apply_patch.
        tool = item.get("name", None if kind == "function_call" else kind.removesuffix("_call"))
        call = create_call(tool, _extract_arguments(item), call_id)
        if "call_id" in item or kind == "function_call":
            conversation.add_call(call)
        else:  # the provider ran it, and the item holds its result
            conversation.steps.append(call)
            if item.get("status") in (None, "completed", "failed"):
                result = next((item[key] for key in ("output", "outputs", "results", "result") if key in item), None)
                set_result(call, result, item.get("error") or failed)
    reject_unread_calls(item, _PAYLOAD_FIELDS, conversation.steps[-1:])


def _extract_arguments(item: dict[str, Any]) -> Any:
    """Return the arguments of the call `item`, whose field depends on the type of tool."""
    for key in ("arguments", "action", "operation"):
        if key in item:
            return item[key]
    return {key: item[key] for key in ("input", "queries", "code", "actions") if key in item}
