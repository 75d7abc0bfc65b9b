"""Run a scenario through the real engine under both policies, as `replay` would."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from gatekeeper.analysis.smt.models import ConcreteScenario
from gatekeeper.decision.decision import Decision
from gatekeeper.eligibility.formulas import is_error
from gatekeeper.errors import GatekeeperError
from gatekeeper.expr.functions import parse_duration
from gatekeeper.policy.model import Policy
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.settings import ManualClock
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import Json


class DecisionPair(NamedTuple):
    """The decisions of the new and the old policy on the last call of `scenario`."""

    scenario: ConcreteScenario
    new: Decision
    old: Decision

    @property
    def is_counterexample(self) -> bool:
        """Whether the new policy allows the call and the old one does not."""
        return self.new.allowed and not self.old.allowed

    @property
    def is_newly_approvable(self) -> bool:
        """Whether the new policy asks for approval where the old one had a failure that no approval overrides."""
        return self.new.verdict == "ask" and any(not guard.asks or is_error(v) for guard, v in self.old.violations)


class ScenarioExecutionError(Exception):
    """A decision failed, or needed an external value that the scenario lacks."""


def run_under_both_policies(
    scenario: ConcreteScenario, new: Policy, old: Policy, extra_steps: Iterable[Json] = ()
) -> DecisionPair | None:
    """Run `scenario` under `new` and `old`, then `extra_steps` while both allow each call.

    Return the last pair of decisions, or None if the scenario cannot be executed.
    """
    steps, decisions = list[Json](), None
    with suppress(ValueError, GatekeeperError, ScenarioExecutionError), ExitStack() as gates:
        executors = [_ScenarioExecutor(policy, scenario, gates) for policy in (new, old)]
        for step in chain(scenario.steps, extra_steps):
            steps.append(step)
            new_decision, old_decision = (executor.apply_step(step) for executor in executors)
            if new_decision is not None and old_decision is not None and len(steps) >= len(scenario.steps):
                decisions = DecisionPair(replace(scenario, steps=steps), new_decision, old_decision)
                if not (new_decision.allowed and old_decision.allowed):
                    break
        return decisions
    return None


class _ScenarioExecutor:
    """Applies scenario steps to a new session under one policy."""

    def __init__(self, policy: Policy, scenario: ConcreteScenario, gates: ExitStack) -> None:
        executor = StepExecutor(policy, ManualClock(scenario.now), decision_observer=self._record_external_calls)
        self._executor, self.gate = gates.enter_context(executor), executor.gate
        self._external_call_keys: list[str] = []
        self.session = self.gate.session("scenario", context=scenario.context)

    def _record_external_calls(self, view: EvaluationContext, decision: Decision) -> None:
        """Store the keys of the external values that the latest decision read."""
        self._external_call_keys = list(view.external_values or ())

    def apply_step(self, step: Json) -> Decision | None:
        """Apply `step` to the session, and return the decision if it is a call."""
        session, policy = self.session, self.gate.policy
        if "user" in step:
            session.user_said(step["user"])
        elif "advance" in step:
            self._executor.clock.now += parse_duration(step["advance"]).total_seconds()
        elif "charge" in step:
            meters = {limit.meter for limit in policy.limits.values()}
            session.charge(**{meter: amount for meter, amount in step["charge"].items() if meter in meters})
        elif "given" in step:
            # What only the new policy declares means nothing to the old one.
            facts = [fact for fact in step["given"].get("facts", ()) if strip_keys(fact) in policy.names.facts]
            records = {
                k: v for k, v in step["given"].get("records", {}).items() if strip_keys(k) in policy.names.records
            }
            session.given(facts, records)
        elif "approve" in step:
            for approval in self.gate.approvals()[-1:]:
                self._executor.resolve_approval(approval.id, approved=True, by=step["approve"])
        else:
            return self._execute_call(step)
        return None

    def _execute_call(self, step: Json) -> Decision:
        """Decide the call `step`, record its outcome if it ran, and return the decision.

        Raise ScenarioExecutionError if deciding fails or calls an application function that `step` has no value for.
        """
        external_values = step.get("outside", {})
        self._executor.set_external_values(external_values)
        decision = self._executor.decide_call(
            self.session, step["call"], step.get("args"), runs_anyway=step.get("runs_anyway", False)
        )
        if decision.call:
            self._executor.record_outcome(
                self.session, decision.call, result=step.get("result"), error=step.get("error")
            )
        # A replay has no application, so each of its functions must have a value in the scenario.
        missing_functions = (
            strip_keys(call_key) for call_key in self._external_call_keys if call_key not in external_values
        )
        if decision.error or any(name in self.gate.policy.names.functions for name in missing_functions):
            raise ScenarioExecutionError
        return decision


def strip_keys(reference: str) -> str:
    """Return the name in `reference` without its keys: `paid` for `paid(A1)`."""
    return reference.partition("(")[0].partition("[")[0]
