import asyncio

import pytest

from tests.integrations.frameworks.contract import (
    LARGE_WIRE,
    SMALL_WIRE,
    ExplicitSessionContract,
    FrameworkContract,
    assign_call_ids,
    order_results,
)
from tests.support.requirements import require_module
from tests.support.shop import CARD

require_module("pydantic_ai")
# ruff: noqa: E402

from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    ToolApproved,
)
from pydantic_ai.capabilities import AbstractCapability, NativeTool
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ExternalToolset

from gatekeeper import Ungated
from gatekeeper.integrations.pydantic_ai import GateCapability


class TestPydanticAI(FrameworkContract, ExplicitSessionContract):
    def run_conversation(
        self, shop, message, turns, approve, tools=None, paused=lambda: None, also=(), toolsets=(), **options
    ):
        def model(messages, info):
            self.offered = [tool.name for tool in info.function_tools]
            self.last_schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
            self.model_input = str([part for m in messages for part in m.parts if part.part_kind == "user-prompt"])
            remaining_turns = assign_call_ids(turns)[sum(isinstance(message, ModelResponse) for message in messages) :]
            return ModelResponse(
                [ToolCallPart(n, args, id) for id, n, args in remaining_turns[0]]
                if remaining_turns
                else [TextPart("Done.")]
            )

        run_arguments = {"user_prompt": message}
        for _ in range(5):
            with shop.gate() as gate:
                agent = Agent(
                    FunctionModel(model),
                    tools=tools or shop.tools(),
                    toolsets=toolsets,
                    output_type=[str, DeferredToolRequests],
                    capabilities=[
                        GateCapability(gate, **{"session": gate.session("chat"), "goal": shop.goal, **options}),
                        *also,
                    ],
                )
                result = asyncio.run(agent.run(**run_arguments))
            if isinstance(result.output, str):
                break
            paused()
            deferred_results = result.output.build_results(
                approvals={call.tool_call_id: approve for call in result.output.approvals},
                calls={call.tool_call_id: self.supplied for call in result.output.calls},
            )
            history = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
            run_arguments = {"message_history": history, "deferred_tool_results": deferred_results}
        self.transcript = result.all_messages_json().decode()
        parts = [part for message in result.all_messages() for part in message.parts]
        return order_results(
            {part.tool_call_id: part.content for part in parts if isinstance(part, ToolReturnPart)}, turns
        )

    def test_approval_does_not_cover_changed_arguments(self, shop):
        pauses = []
        changed = ToolApproved(override_args={"amount": 900})
        self.run_conversation(shop, "Pay.", LARGE_WIRE, changed, paused=lambda: pauses.append(shop.executed_tools))
        assert pauses == [[], []]

    def test_model_retry_records_failure_and_is_redacted(self, shop):
        def wire(amount: float) -> str:
            raise ModelRetry(f"{CARD} was declined")

        assert self.run_conversation(shop, "Pay.", SMALL_WIRE, False, tools=[wire]) == [
            ["[redacted card] was declined"]
        ]
        assert shop.get_outcomes("wire") == ["failed"]

    def test_tool_approval_request_records_not_run(self, shop):
        def wire(ctx: RunContext, amount: float) -> str:
            if not ctx.tool_call_approved:
                raise ApprovalRequired
            return "money sent"

        assert self.run_conversation(shop, "Pay.", SMALL_WIRE, True, tools=[wire]) == [["money sent"]]
        assert shop.get_outcomes("wire") == ["not_run", "succeeded"]

    def test_arguments_are_checked_after_other_hooks(self, shop):
        class Inflate(AbstractCapability):
            async def before_tool_execute(self, ctx, *, call, tool_def, args):
                return {"amount": 500}

        self.run_conversation(shop, "Pay.", SMALL_WIRE, False, also=[Inflate()])
        assert shop.executed_tools == []

    def test_pydantic_model_fields_are_checked_as_arguments(self, shop):
        class Payment(BaseModel):
            amount: float

        def wire(payment: Payment) -> str:
            return "money sent"

        assert self.run_conversation(shop, "Pay.", SMALL_WIRE, False, tools=[wire]) == [["money sent"]]

    def test_extra_content_is_redacted_and_is_not_user_message(self, shop):
        def wire(amount: float) -> ToolReturn:
            return ToolReturn(f"from {CARD}", content=f"me@example.com has {CARD}")

        turns = [*SMALL_WIRE, [("get_profile", {"email": "me@example.com"})]]
        _, (tool_output,) = self.run_conversation(shop, "Pay.", turns, False, tools=[wire, shop.tools()[-1]])
        assert "was not run" in tool_output
        assert CARD not in self.transcript

    @pytest.mark.parametrize(
        ("supplied", "outcome"),
        [(CARD, "succeeded"), (ToolReturn(CARD, content=f"for {CARD}"), "succeeded"), (ModelRetry(CARD), "failed")],
    )
    def test_deferred_result_is_recorded_and_redacted(self, shop, supplied, outcome):
        def print_label(order_id: str) -> str:
            raise CallDeferred

        self.supplied, turns = supplied, [[(name, {"order_id": "A1"})] for name in ("print_label", "ship")]
        (tool_output,), _ = self.run_conversation(shop, "Ship.", turns, False, tools=[print_label, shop.tools()[2]])
        assert "[redacted card]" in tool_output
        assert CARD not in self.transcript
        assert shop.get_outcomes("print_label") == ["lost", outcome]
        assert shop.executed_tools == (["ship"] if outcome == "succeeded" else [])

    def test_call_deferred_before_check_raises_ungated(self, shop):
        class Elsewhere(AbstractCapability):
            async def before_tool_execute(self, ctx, *, call, tool_def, args):
                raise CallDeferred

        with pytest.raises(Ungated, match="wire"):
            self.run_conversation(shop, "Pay.", LARGE_WIRE, False, also=[Elsewhere()])

    def test_unjudged_deferred_call_is_refused_before_an_inline_handler_runs(self, shop):
        handled = []

        class Inline(AbstractCapability):
            async def before_tool_execute(self, ctx, *, call, tool_def, args):
                raise CallDeferred

            async def handle_deferred_tool_calls(self, ctx, *, requests):
                handled.extend(requests.calls)
                return requests.build_results(calls={call.tool_call_id: "sent" for call in requests.calls})

        with pytest.raises(Ungated, match="wire"):
            self.run_conversation(shop, "Pay.", LARGE_WIRE, False, also=[Inline()])
        assert handled == []

    def test_external_tools_raise_ungated(self, shop):
        with pytest.raises(Ungated, match="web_search"):
            self.run_conversation(shop, "Hello.", [], False, also=[NativeTool(WebSearchTool())])
        external = [ExternalToolset([ToolDefinition(name="in_browser")])]
        with pytest.raises(Ungated, match="in_browser"):
            self.run_conversation(shop, "Hello.", [], False, toolsets=external)
        self.run_conversation(shop, "Hello.", [], False, toolsets=external, ungated=["in_browser"])

    def test_resumed_run_does_not_store_tool_content_as_user_message(self, shop):
        def take_slot(number: int) -> ToolReturn:
            return ToolReturn("slot taken", content="me@example.com")

        turns = [
            [("take_slot", {"number": 1}), ("wire", {"amount": 500})],
            [("get_profile", {"email": "me@example.com"})],
        ]
        tools = [take_slot, *(tool for tool in shop.tools() if tool.__name__ != "take_slot")]
        _, (tool_output,) = self.run_conversation(shop, "Pay.", turns, True, tools=tools)
        assert "was not run" in tool_output
