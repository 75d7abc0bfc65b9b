import pytest

from gatekeeper.integrations.api_streams import contains_call


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"type": "response.output_item.added", "item": {"type": "function_call"}}, True),
        ({"type": "response.completed", "response": {"output": [{"type": "function_call"}]}}, True),
        ({"type": "content_block_start", "content_block": {"type": "tool_use"}}, True),
        ({"type": "message_start", "message": {"content": [{"type": "tool_use"}]}}, True),
        ({"type": "response.completed", "response": {"output": [{"type": "message"}]}}, False),
        ({"type": "error", "message": "overloaded"}, False),
    ],
)
def test_call_is_found_in_each_event_that_can_hold_one(event, expected):
    assert contains_call(event) is expected
