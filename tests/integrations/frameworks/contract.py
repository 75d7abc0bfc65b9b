"""Shared tests for agent framework adapters, in addition to those for every integration."""

from contextlib import nullcontext

import pytest

from gatekeeper import NoSession
from tests.integrations.contract import IntegrationContract

SMALL_WIRE = [[("wire", {"amount": 5})]]
LARGE_WIRE = [[("wire", {"amount": 500})]]


def assign_call_ids(turns):
    """Each call with its id."""
    return [
        [(f"c{turn_index}-{call_index}", *call) for call_index, call in enumerate(turn)]
        for turn_index, turn in enumerate(turns)
    ]


def order_results(results_by_id, turns):
    """Return the values of `results_by_id` as text, grouped and ordered like the calls in `turns`."""
    return [[str(results_by_id[call_id]) for call_id, _, _ in turn] for turn in assign_call_ids(turns)]


class FrameworkContract(IntegrationContract):
    """Tests for framework adapters, whose `run_conversation` builds a new gate and agent for each resumption.

    It takes `tools`, `paused` (called before each resumption) and the adapter's options, and stores in `self.offered`
    the tool names first offered to the model, and in `self.last_schemas` the last parameter schemas by tool.
    """

    def test_default_arguments_are_checked(self, shop):
        def wire(amount: float = 500) -> str:
            """Wire money."""
            return "money sent"

        shop.policy.write_text("{tools: {wire: ''}, rules: {r: {tools: wire, require: not has(args.amount)}}}")
        ((tool_output,),) = self.run_conversation(shop, "Pay.", [[("wire", {})]], False, tools=[wire])
        assert "was not run" in tool_output

    def test_decorated_function_is_gated_once(self, shop, monkeypatch):
        with shop.gate() as gate:
            monkeypatch.setattr(shop, "gate", lambda: nullcontext(gate))
            turns = [[("take_slot", {"number": number})] for number in range(3)]
            self.run_conversation(shop, "Book.", turns, False, tools=[gate.tool(tool) for tool in shop.tools()])
        assert shop.executed_tools == ["take_slot", "take_slot"]
        assert shop.get_outcomes("take_slot") == ["succeeded", "succeeded"]

    def test_approval_does_not_cover_changed_rule(self, shop):
        pauses = []

        def tighten():
            pauses.append(shop.executed_tools)
            shop.policy.write_text(shop.policy.read_text().replace("<= 200", "<= 100"))

        ((tool_output,),) = self.run_conversation(shop, "Pay.", LARGE_WIRE, True, paused=tighten)
        assert pauses == [[], []] or ("was not run" in tool_output and shop.executed_tools == [])

    def test_approval_does_not_override_deny(self, shop):
        def forbid():
            shop.policy.write_text(shop.policy.read_text().replace("otherwise: ask, ", ""))

        ((tool_output,),) = self.run_conversation(shop, "Pay.", LARGE_WIRE, True, paused=forbid)
        assert "was not run" in tool_output
        assert shop.executed_tools == []

    def test_rejection_is_recorded_in_gate(self, shop):
        self.run_conversation(shop, "Pay.", LARGE_WIRE, False)
        with shop.gate() as gate:
            assert [approval.status for approval in gate.approvals(None)] == ["rejected"]

    def test_lookup_runs_before_approval_request(self, shop):
        shop.policy.write_text(shop.policy.read_text().replace('.total"}', '.total", otherwise: ask}'))
        (tool_output,) = self.run_calls(shop, ("refund", {"order_id": "A1", "amount": 400}), approve=True)
        assert "money returned" in tool_output
        assert shop.executed_tools == ["get_order", "refund"]

    def test_tool_exception_records_lost_outcome(self, shop):
        def wire(amount: float) -> str:
            """Wire money."""
            raise ConnectionError("the line dropped")

        try:
            self.run_conversation(shop, "Pay.", SMALL_WIRE, False, tools=[wire])
        except Exception as error:
            assert "the line dropped" in str(error)
        assert shop.get_outcomes("wire") == ["lost"]

    def test_filter_tools_omits_ineligible_tools(self, shop):
        self.run_conversation(shop, "Hello.", [], False, filter_tools=True)
        assert "ship" not in self.offered
        assert {"refund", "wire"} <= set(self.offered)
        self.run_conversation(shop, "Hello.", [], False)
        assert "ship" in self.offered

    def test_constrain_offers_only_ready_step_after_repeated_call(self, shop):
        ship = [("ship", {"order_id": "A1"})]
        self.run_conversation(shop, "Ship.", [ship], False, constrain=True)
        assert "wire" in self.last_schemas
        self.run_conversation(shop, "Ship it.", [ship, ship], False, constrain=True)
        assert list(self.last_schemas) == ["print_label"]
        assert self.last_schemas["print_label"]["properties"]["order_id"]["enum"] == ["A1"]


class ExplicitSessionContract:
    def test_missing_session_raises_no_session(self, shop):
        with pytest.raises(NoSession):
            self.run_conversation(shop, "Pay.", SMALL_WIRE, False, session=None)
        assert shop.executed_tools == []
