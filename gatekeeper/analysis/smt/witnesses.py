"""Turn a solver model into a minimal scenario that the engine confirms as a counterexample."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from gatekeeper.analysis.smt.models import ConcreteScenario, DecodedModel, ModelValue, format_timestamp
from gatekeeper.analysis.smt.trials import DecisionPair, run_under_both_policies
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.eligibility.formulas import is_error
from gatekeeper.policy.model import Policy
from gatekeeper.state.payloads import Json

APPROVAL_STEP = {"approve": "a person"}
MAX_TRIALS = 3000
MAX_CALLS = 2000
# A longer scenario is not minimized.
MAX_MINIMIZED_STEPS = 60


@dataclass
class WitnessSearch:
    """Searches for a scenario whose last call `new` allows and `old` blocks."""

    new: Policy
    old: Policy
    budget: TimeBudget

    def run_scenario(self, scenario: ConcreteScenario) -> DecisionPair | None:
        """Return both policies' decisions on the last call of `scenario`, or None if it cannot be executed."""
        return run_under_both_policies(scenario, self.new, self.old)

    def confirm_model(self, model: DecodedModel, samples: Sequence[str]) -> DecisionPair | None:
        """Return a minimized counterexample derived from `model` and `samples`, or None."""
        overrides, decisions = self.choose_strings(model, samples, _compute_witness_distance)
        if decisions and decisions.new.allowed and decisions.old.allowed:
            decisions = self._repeat_until_blocked(model, overrides)
        return self.finalize_witness(decisions)

    def finalize_witness(self, decisions: DecisionPair | None) -> DecisionPair | None:
        """Return `decisions` minimized if it is a counterexample, adding an approval if needed; else None."""
        if decisions and decisions.is_newly_approvable:
            steps = decisions.scenario.steps
            decisions = self.run_scenario(replace(decisions.scenario, steps=[*steps, APPROVAL_STEP, steps[-1]]))
        return self._minimize_witness(decisions) if decisions and decisions.is_counterexample else None

    def choose_strings(
        self, model: DecodedModel, samples: Sequence[str], distance: Callable[[DecisionPair], int]
    ) -> tuple[dict[ModelValue, str], DecisionPair | None]:
        """Assign `samples` to the free strings of `model`, by hill climbing on `distance`.

        The solver does not model patterns or parsers. Return the assignment and its decisions.
        """
        overrides: dict[ModelValue, str] = {}
        best, trials_left = self.run_scenario(model.build_scenario(overrides)), MAX_TRIALS
        improved = True
        while improved:
            improved = False
            for text, sample in ((text, sample) for sample in samples for text in list(model.free_strings)):
                if best is None or not distance(best) or not trials_left or not self.budget.seconds_left:
                    return overrides, best
                trials_left -= 1
                decisions = self.run_scenario(model.build_scenario(overrides | {text: sample}))
                if decisions and distance(decisions) < distance(best):
                    overrides[text], best, improved = sample, decisions, True
        return overrides, best

    def _repeat_until_blocked(self, model: DecodedModel, overrides: dict[ModelValue, str]) -> DecisionPair | None:
        """Repeat the call to reach a limit, with the same or new ids and with or without pauses."""
        scenario = model.build_scenario(overrides)
        tool = scenario.steps[-1]["call"]
        old_tool = self.old.get_tool(tool)
        if not old_tool.limits and not any("repeats" in rule.condition.referenced_names for rule in old_tool.rules):
            return None
        varied = [text for text in model.get_argument_strings() if text not in overrides]

        def generate_repeat_steps(varies: bool, pause: float) -> Iterator[Json]:
            """Yield repeats of the call, `pause` seconds apart. With `varies`, each has new argument strings."""
            for number in takewhile(lambda _: self.budget.seconds_left, range(2, MAX_CALLS)):
                if pause:
                    yield {"advance": f"{pause:f}".rstrip("0").rstrip(".") + "s"}
                others = {text: f"{model.free_strings[text]}-{number}" for text in varied}
                yield from model.build_scenario(overrides | others).steps if varies else scenario.steps[-1:]

        for pause in (0, *{limit.window for limit in self.new.get_tool(tool).limits if limit.window}):
            for varies in (False, True):
                if (
                    decisions := run_under_both_policies(
                        scenario, self.new, self.old, generate_repeat_steps(varies, pause)
                    )
                ) and _compute_witness_distance(decisions) <= 1:
                    return decisions
        return None

    def _minimize_witness(self, decisions: DecisionPair) -> DecisionPair:
        """Remove each step and value that the counterexample `decisions` does not need."""
        index = 0
        while len(decisions.scenario.steps) <= MAX_MINIMIZED_STEPS and self.budget.seconds_left:
            scenario = deepcopy(decisions.scenario)
            parts = _list_removable_entries(scenario)
            if index >= len(parts):
                break
            container, key = parts[index]
            del container[key]
            # What is taken away must not change why the old policy blocks, as a missing argument would.
            smaller = self.run_scenario(scenario)
            if smaller and smaller.is_counterexample and _get_old_violations(smaller) == _get_old_violations(decisions):
                decisions = smaller
            else:
                index += 1
        return decisions

    def build_scenario_file(self, decisions: DecisionPair, about: str) -> Json:
        """Return the contents of a scenario file for `decisions` that expects the last call to be allowed."""
        scenario = deepcopy(decisions.scenario)
        *earlier, last = scenario.steps
        header = {
            "about": about,
            "functions": list(self.new.names.functions),
            "now": format_timestamp(scenario.now),
            "context": scenario.context,
        }
        steps = [*earlier, {**last, "expect": "allow"}]
        return {key: value for key, value in header.items() if value} | {"steps": steps}


def _compute_witness_distance(decisions: DecisionPair) -> int:
    """Return how far `decisions` is from a counterexample: 0 for one, 1 if the old policy only errored."""
    if decisions.is_counterexample or decisions.is_newly_approvable:
        return all(is_error(value) for _, value in decisions.old.violations)
    return 2 * (compute_allow_distance(decisions) + decisions.old.allowed)


def compute_allow_distance(decisions: DecisionPair) -> int:
    """Return how far the new policy is from allowing the call. An error counts more than a false rule."""
    return sum(2 + is_error(value) for _, value in decisions.new.violations)


def _get_old_violations(decisions: DecisionPair) -> list[tuple[str, bool]]:
    """Return the name of each guard that failed under the old policy, and whether it was definitely false."""
    return [(guard.name, value is False) for guard, value in decisions.old.violations]


def _list_removable_entries(scenario: ConcreteScenario) -> list[tuple[Any, Any]]:
    """Return the container and key of each step or value that could be removed from `scenario`."""
    containers: list[Any] = [scenario.context, scenario.steps[-1]["args"], scenario.steps[-1].get("outside", {})]
    containers += (container for step in scenario.steps for container in step.get("given", {}).values())
    keyed = [
        (container, key)
        for container in containers
        for key in (container if type(container) is dict else range(len(container)))
    ]
    return [*((scenario.steps, index) for index in range(len(scenario.steps) - 1)), *keyed]
