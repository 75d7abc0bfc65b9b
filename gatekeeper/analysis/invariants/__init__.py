"""Prove or refute a policy's `never` properties over every sequence of calls from new sessions.

Backward search runs over `AbstractAction`s that allow at least what the gate does, so finding no `AbstractPath` is a
proof. A path that is found is made concrete as a `CandidateTrace`, and counts only once `replay` has confirmed it.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from gatekeeper.analysis.findings import Proof
from gatekeeper.analysis.invariants.actions import ActionIndex, rewrite_literals
from gatekeeper.analysis.invariants.counterexample_search import find_counterexample
from gatekeeper.analysis.invariants.lifted_regression import AbstractPath, find_abstract_paths
from gatekeeper.analysis.invariants.over_approximation import OverApproximator
from gatekeeper.analysis.lint.suppressions import get_host_supplied_names
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.eligibility.formulas import Formula
from gatekeeper.policy.model import NeverProperty, Policy
from gatekeeper.replay.scenarios.runner import is_passing_scenario
from gatekeeper.replay.scenarios.writing import serialize_scenario

MAX_PATHS = 8
MAX_SEARCH_STEPS = 2_000_000
_DEADLINE_CHECK_INTERVAL = 256


class _BudgetExhaustedError(Exception):
    """The search reached its step limit or its share of the time."""


class _PropertyBudget:
    """The step and time limits for one property, which gets an equal share of the remaining time."""

    def __init__(self, time_budget: TimeBudget, properties_left: int, progress_message: str) -> None:
        self._time_budget, self._progress_message, self._step_count = time_budget, progress_message, 0
        self._reserved_seconds = time_budget.seconds_left * (1 - 1 / properties_left)

    def consume_steps(self, step_count: int = 1) -> None:
        """Count `step_count` steps, and raise _BudgetExhaustedError if a limit is exceeded."""
        self._step_count += step_count
        if self._step_count > MAX_SEARCH_STEPS:
            raise _BudgetExhaustedError(f"the search reached its limit of {MAX_SEARCH_STEPS:,} steps")
        if self._step_count % _DEADLINE_CHECK_INTERVAL < step_count:
            self._time_budget.report_progress(self._progress_message)
            if self._time_budget.seconds_left <= self._reserved_seconds:
                raise _BudgetExhaustedError("the search ran out of time")


def prove_invariants(policy: Policy, time_budget: TimeBudget) -> Iterator[Proof]:
    """Yield a proved, refuted or undetermined result for each `never` property of `policy`."""
    host_supplied = get_host_supplied_names(policy)
    relaxed, exact = ActionIndex(policy, host_supplied, relaxed=True), ActionIndex(policy, host_supplied)
    for index, never in enumerate(policy.never.values()):
        budget = _PropertyBudget(time_budget, len(policy.never) - index, f"proving never {never.name}")
        forbidden = rewrite_literals(
            OverApproximator(policy, policy.unlisted).build_formula(never.condition, True), exact.assume_host_supplied
        )
        yield _check_invariant(
            policy, never, host_supplied, _find_candidate_paths(forbidden, relaxed, exact, budget), budget
        )


def _find_candidate_paths(
    forbidden: Formula, relaxed: ActionIndex, exact: ActionIndex, budget: _PropertyBudget
) -> Iterator[AbstractPath]:
    """Yield paths to `forbidden` over `exact`, unless the cheaper search over `relaxed` finds none."""
    if next(find_abstract_paths(forbidden, relaxed, budget.consume_steps), None):
        yield from islice(find_abstract_paths(forbidden, exact, budget.consume_steps), MAX_PATHS)


def _check_invariant(
    policy: Policy,
    never: NeverProperty,
    host_supplied: set[str],
    paths: Iterator[AbstractPath],
    budget: _PropertyBudget,
) -> Proof:
    """Return the result for `never`: refuted if one of `paths` replays, proved if there are no paths."""

    def create_proof(status: Any, cause: str, fix: str = "", scenario: dict[str, Any] | None = None) -> Proof:
        """Return a `Proof` with `status`, located at the property's key."""
        return Proof(f"never {never.name}", status, never.location.create_diagnostic(cause, fix, on_key=True), scenario)

    reason = ""
    try:
        for path in paths:
            result = find_counterexample(
                policy, never, host_supplied, path, lambda: budget.consume_steps(_DEADLINE_CHECK_INTERVAL)
            )
            if isinstance(result, dict) and is_passing_scenario(serialize_scenario(result), policy):
                calls = [step["call"] for step in result["steps"] if step.get("expect") == "allow"]
                cause = (
                    f"the forbidden condition holds after {', '.join(calls)}"
                    if calls
                    else "the forbidden condition holds before any call"
                )
                return create_proof("refuted", cause, f"add a rule to {calls[-1]}" if calls else "", result)
            reason = reason or _describe_unconfirmed_path(
                path, result if isinstance(result, str) else "that did not replay"
            )
    except _BudgetExhaustedError as error:
        return create_proof("undetermined", f"{reason}; then {error}" if reason else str(error))
    return (
        create_proof("undetermined", reason)
        if reason
        else create_proof("proved", "no sequence of calls reaches the forbidden condition")
    )


def _describe_unconfirmed_path(path: AbstractPath, obstacle: str) -> str:
    """Return a message that describes `path` and the `obstacle` that prevented its confirmation."""
    for step in path.steps:
        for change, _ in step.required_changes:
            if step.action.outcome_kind == "fails" and (effect := change.effect) and not effect.even_on_error:
                obstacle = f"it is unknown whether a failed {step.action.tool.name} has cleared {effect.target.name}"
    summary = ", then ".join(f"{step.action.tool.name} {step.action.outcome_kind}" for step in path.steps)
    return (
        f"the forbidden condition may hold if {summary}, but {obstacle}"
        if summary
        else "it depends on values, and not on facts alone"
    )
