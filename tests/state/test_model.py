"""Random histories against a model that keeps every call and works the state out from scratch."""

import itertools
from dataclasses import dataclass

from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from gatekeeper import Gate
from gatekeeper.stores import open_store
from tests.support.faults.stores import disable_sync

POLICY = """
facts: {ready(k): {shared: true}}
tools:
  prepare: {effects: [set: ready(args.k)]}
  spoil: {effects: [clear: ready(args.k)]}
  reset: {effects: [clear: ready(_)]}
  ship: ''
  pay: ''
rules:
  ready: {tools: [ship], require: ready(args.k)}
  large: {tools: [pay], require: args.k == 1, otherwise: ask}
limits:
  money: {tools: [pay], sum: args.k, max: 4, per: 2h}
"""
HOUR = 3600
REPORTS = {"succeeded": {}, "failed": {"error": "no"}, "lost": {"outcome": "lost"}, "not_run": {"outcome": "not_run"}}


@dataclass
class ModelCall:
    decision: object
    tool: str
    k: int
    time: float
    start: int
    end: float = float("inf")
    status: str = "running"


class GateStateMachine(RuleBasedStateMachine):
    def __init__(self, store, file, first_key):
        super().__init__()
        self.now, self.ticks, self.calls, self.approved, self.file = 0, itertools.count(), [], False, file
        self.gate = Gate.from_text(POLICY, store=store, clock=lambda: self.now)
        self.session = self.gate.session()
        # The store may outlive one history, so each has shared facts of its own.
        self.first_key = first_key

    def build_args(self, tool, k):
        return {"k": k if tool == "pay" else self.first_key + k}

    def is_ready(self, k):
        """Some success must have begun after everything that might have cleared it had ended."""
        relevant_calls = [
            call for call in self.calls if call.status != "not_run" and (call.k == k or call.tool == "reset")
        ]
        cleared = max((call.end for call in relevant_calls if call.tool in ("spoil", "reset")), default=-1)
        return any(
            call.tool == "prepare" and call.status == "succeeded" and call.start > cleared for call in relevant_calls
        )

    def compute_usage(self):
        charged = [call for call in self.calls if call.tool == "pay" and call.status not in ("failed", "not_run")]
        return sum(call.k for call in charged if self.now < call.time + 2 * HOUR)

    def predict_verdict(self, tool, k):
        if tool == "ship":
            return "allow" if self.is_ready(k) else "deny"
        if tool == "pay":
            return "deny" if self.compute_usage() + k > 4 else "allow" if k == 1 or self.approved else "ask"
        shipping = [call.k for call in self.calls if call.tool == "ship" and call.status == "running"]
        return "deny" if (tool == "spoil" and k in shipping) or (tool == "reset" and shipping) else "allow"

    @rule(
        tool=st.sampled_from(["prepare", "ship", "spoil", "reset", "pay"]),
        k=st.sampled_from([1, 2]),
        should_approve=st.booleans(),
    )
    def check_call(self, tool, k, should_approve):
        decision = self.session.check(tool, self.build_args(tool, k))
        assert (decision.verdict, decision.error) == (self.predict_verdict(tool, k), None)
        if decision.allowed:
            self.calls.append(ModelCall(decision, tool, k, self.now, next(self.ticks)))
            self.approved &= (tool, k) != ("pay", 2)
        elif decision.verdict == "ask" and should_approve:
            self.gate.approve(decision.approval_id, by="ops")
            self.approved = True

    @precondition(lambda self: self.calls)
    @rule(reverse_index=st.integers(0, 3), status=st.sampled_from(["succeeded", *REPORTS]))
    def record_outcome(self, reverse_index, status):
        call = self.calls[-1 - reverse_index % len(self.calls)]
        is_new_outcome = call.status in ("running", "lost") and status != call.status
        assert (self.session.record(call.decision, "ok", **REPORTS[status]) is not None) == is_new_outcome
        if is_new_outcome:
            call.status, call.end = status, next(self.ticks)

    @precondition(lambda self: self.now < 20 * HOUR)
    @rule(seconds=st.sampled_from([HOUR // 2, HOUR]))
    def advance_clock(self, seconds):
        self.now += seconds
        self.session.check("unlisted")  # any check ends the calls that are past their lease
        for call in self.calls:
            if call.status == "running" and self.now >= call.time + HOUR:
                call.status, call.end = "lost", next(self.ticks)

    @rule()
    def reload_policy(self):
        self.file.write_text(f"{POLICY}name: v{next(self.ticks)}")
        self.gate.reload(self.file)

    @invariant()
    def verify_previews(self):
        for tool, k in itertools.product(["ship", "pay"], [1, 2]):
            assert self.session.preview(tool, self.build_args(tool, k)).verdict == self.predict_verdict(tool, k)

    def teardown(self):
        for call in self.calls:
            self.session.record(call.decision, outcome="not_run")


def test_gate_matches_reference_model_on_random_histories(store, tmp_path):
    opened_store, keys = open_store(disable_sync(store)), itertools.count(0, 10)
    run_state_machine_as_test(
        seed(1)(lambda: GateStateMachine(opened_store, tmp_path / "policy.yaml", next(keys))),
        settings=settings(max_examples=60, stateful_step_count=30, deadline=None, database=None),
    )
    opened_store.close()
