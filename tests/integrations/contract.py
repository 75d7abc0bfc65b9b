"""Shared tests for every integration, run against its real host. A host's tests subclass `IntegrationContract`."""

import re

import pytest

from tests.support.shop import CARD


class IntegrationContract:
    # Whether the gate can run the host's tools itself, and whether the host shows it the user's messages.
    supports_lookups = True
    forwards_user_messages = True
    # Whether the gate can add text to a result, and whether it can send an agent back to work.
    supports_guidance = supports_completion = True
    # What the model received besides the results of its calls. Set by `run_conversation`.
    model_input = ""

    def run_conversation(self, shop, message, turns, approve):
        """Run a conversation in which the model makes the (tool, arguments) calls of each turn in parallel.

        Approval requests are answered with `approve`, through the host's own mechanism. Return the text that the model
        received for each call, grouped by turn.
        """
        raise NotImplementedError

    def run_calls(self, shop, *calls, message="Hello.", approve=False):
        """Run `calls`, one per turn, and return the text that the model received for each."""
        return [text for (text,) in self.run_conversation(shop, message, [[call] for call in calls], approve)]

    def test_remedy_reaches_model_and_leads_to_allow(self, shop):
        order = {"order_id": "A1"}
        blocked, _, allowed = self.run_calls(shop, ("ship", order), ("print_label", order), ("ship", order))
        assert "Now call print_label with order_id" in blocked
        assert "shipped" in allowed
        assert shop.executed_tools == ["print_label", "ship"]
        assert shop.get_outcomes("ship") == ["succeeded"]

    def test_lookup_runs_before_call_and_its_result_is_hidden(self, shop):
        refund = ("refund", {"order_id": "A1", "amount": 40})
        if self.supports_lookups:
            (tool_output,) = self.run_calls(shop, refund)
        else:
            blocked, _, tool_output = self.run_calls(shop, refund, ("get_order", {"order_id": "A1"}), refund)
            assert "Now call get_order with order_id" in blocked
        assert "money returned" in tool_output
        assert "fragile" not in tool_output
        assert shop.executed_tools == ["get_order", "refund"]

    def test_approved_call_resumes_and_runs_once(self, shop):
        ((small, large),) = self.run_conversation(
            shop, "Pay.", [[("wire", {"amount": 5}), ("wire", {"amount": 500})]], True
        )
        assert "money sent" in small
        assert "money sent" in large
        assert shop.executed_tools == ["wire", "wire"]
        assert shop.get_outcomes("wire") == ["succeeded", "succeeded"]

    def test_rejected_call_does_not_run(self, shop):
        rejected, after = self.run_calls(shop, ("wire", {"amount": 500}), ("wire", {"amount": 5}))
        assert "money sent" not in rejected
        assert "money sent" in after
        assert shop.executed_tools == ["wire"]

    def test_failed_tool_sets_no_fact(self, shop):
        failed, blocked = self.run_calls(shop, ("print_label", {"order_id": "JAM"}), ("ship", {"order_id": "JAM"}))
        assert "jammed" in failed
        assert "was not run" in blocked
        assert shop.get_outcomes("print_label") == ["failed"]

    def test_parallel_calls_share_one_limit(self, shop):
        (tool_output,) = self.run_conversation(shop, "Book.", [[("take_slot", {"number": n}) for n in range(4)]], False)
        assert sorted("slot taken" in text for text in tool_output) == [False, False, True, True]
        assert shop.executed_tools == ["take_slot", "take_slot"]

    def test_said_matches_user_messages_and_results_are_redacted(self, shop):
        calls = [("get_profile", {"email": email}) for email in ("other@example.com", "me@example.com")]
        other, own = self.run_calls(shop, *calls, message="I am me@example.com")
        assert "was not run" in other
        assert ("gold member" in own) == self.forwards_user_messages
        assert CARD not in own

    def test_result_is_redacted_for_model_and_trace(self, shop):
        shop.policy.write_text(shop.policy.read_text().replace("said(args.email)", "true"))
        (tool_output,) = self.run_calls(shop, ("get_profile", {"email": "me@example.com"}))
        assert "gold member, card [redacted card]" in tool_output
        assert CARD not in shop.trace.read_text()

    def test_volatile_record_is_read_again_instead_of_denied_for_good(self, shop):
        policy = shop.policy.read_text().replace("the order's details", "{about: the order, volatile: 1ms}")
        shop.policy.write_text(
            policy.replace("args.amount <= order[args.order_id].total", "order[args.order_id].total > 90")
        )
        _, blocked = self.run_calls(
            shop, ("get_order", {"order_id": "A1"}), ("refund", {"order_id": "A1", "amount": 4})
        )
        assert 'call get_order with order_id "A1"' in blocked.replace('\\"', '"')
        assert "refund" not in shop.executed_tools

    def test_result_of_step_is_followed_by_pending_call(self, shop):
        order = {"order_id": "A1"}
        _, label, shipped = self.run_calls(shop, ("ship", order), ("print_label", order), ("ship", order))
        assert "label printed" in label
        assert ("[gatekeeper] Now call ship with order_id" in label + self.model_input) == self.supports_guidance
        assert "[gatekeeper]" not in shipped

    def test_result_is_followed_by_next_step_to_goal(self, shop):
        shop.goal = "label_printed('A1') and label_printed('A2')"
        label, _ = self.run_calls(shop, *(("print_label", {"order_id": order_id}) for order_id in ("A1", "A2")))
        is_guided = re.search(r"Now call print_label with order_id \W+A2", label + self.model_input)
        assert bool(is_guided) == self.supports_guidance

    def test_unmet_completion_rule_sends_agent_back_three_times(self, shop):
        if not self.supports_completion:
            pytest.skip("the host does not tell the gate that the agent stops")
        rule = "completion: {labelled: {require: label_printed('A1'), message: Print the label.}}\n"
        shop.policy.write_text(shop.policy.read_text() + rule)
        self.run_calls(shop, ("wire", {"amount": 5}))
        assert self.model_input.count("[gatekeeper] You are not finished.") >= 3
        assert shop.trace.read_text().count('"event":"completion"') == 4
