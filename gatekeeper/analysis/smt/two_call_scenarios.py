"""Build scenarios in which one call writes state that differs between policies and another reads it."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from gatekeeper.analysis.smt.models import ConcreteScenario
from gatekeeper.analysis.smt.samples import generate_sample_strings
from gatekeeper.analysis.smt.trials import strip_keys
from gatekeeper.policy.model import Tool
from gatekeeper.state.payloads import Json

MAX_RESULTS = 12


def generate_two_call_scenarios(
    first: ConcreteScenario, second: ConcreteScenario, tools: tuple[Tool, Tool], changed: set[str]
) -> Iterator[ConcreteScenario]:
    """Yield scenarios that run the last call of `first`, with various outcomes, before that of `second`.

    `tools` is the first call's tool under each policy. `changed` names the state that may differ.
    """
    *first_setup, call = first.steps
    *second_setup, last = second.steps
    reduced_setup = [_remove_given(step, changed) for step in second_setup]
    scenario = replace(second, context=first.context | second.context)
    for outcome in _generate_outcomes(second_setup, changed, tools):
        completed_call = call | outcome
        # The state that the second call needs is either given beforehand or produced by the first call.
        yield replace(scenario, steps=[*first_setup, *second_setup, completed_call, last])
        yield replace(scenario, steps=[*first_setup, completed_call, *reduced_setup, last])


def _remove_given(step: Json, names: set[str]) -> Json:
    """Return `step` without the given facts and records that are in `names`."""
    if "given" not in step:
        return step
    facts = [fact for fact in step["given"].get("facts", ()) if strip_keys(fact) not in names]
    records = {k: v for k, v in step["given"].get("records", {}).items() if strip_keys(k) not in names}
    return {"given": {key: value for key, value in (("facts", facts), ("records", records)) if value}}


def _generate_outcomes(second_setup: list[Json], changed: set[str], tools: tuple[Tool, Tool]) -> Iterator[Json]:
    """Yield candidate results for the first call, and then an error."""
    records = (item for step in second_setup for item in step.get("given", {}).get("records", {}).items())
    results: list[Any] = [deepcopy(value) for name, value in records if strip_keys(name) in changed]
    tests = [node for tool in tools for node in (tool.failed_if, *(e.condition for e in tool.effects)) if node]
    results += [{}, "done", *generate_sample_strings((), tests)]
    for result in results[:MAX_RESULTS]:
        yield {"result": result}
    yield {"error": "it failed"}
