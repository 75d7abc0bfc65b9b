"""Search for concrete calls that follow an abstract path through the real gate, as a scenario."""

import ast
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from datetime import UTC, datetime
from random import Random
from typing import Any

from gatekeeper.analysis.invariants.candidate_trace import CandidateTrace, TraceEvent
from gatekeeper.analysis.invariants.lifted_regression import AbstractPath
from gatekeeper.analysis.invariants.trace_mutation import TraceMutator, is_constraint_satisfied
from gatekeeper.decision.verdict import decide_call
from gatekeeper.expr.unknown import format_state_reference
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy.model import Limit, NeverProperty, Policy, Rule, Tool
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.settings import ManualClock
from gatekeeper.session import Session
from gatekeeper.state.effects import bind_outcome, evaluate_effects
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import Json, read_result

MAX_RESTARTS, MAX_MUTATIONS = 4, 80
# Any time will do, and a fixed one makes the scenario the same on every run.
_NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)


def find_counterexample(
    policy: Policy,
    never: NeverProperty,
    host_supplied: set[str],
    path: AbstractPath,
    consume_budget: Callable[[], None],
) -> Json | str:
    """Return a scenario that follows `path` and violates `never`, or else the most frequent obstacle."""
    obstacles = Counter[str]()
    for start in range(MAX_RESTARTS):
        trace, random = CandidateTrace(never, host_supplied, path, separate=start % 2 == 1), Random(start)
        for _ in range(MAX_MUTATIONS):
            consume_budget()
            execution = _TraceExecution(policy, never, trace, random)
            if execution.execute_trace():
                steps = _minimize_trace(policy, never, trace) or execution.steps
                return {"name": f"{never.name} is refuted", "now": _NOW.isoformat(), "steps": steps}
            obstacles[execution.obstacle] += 1
    return obstacles.most_common(1)[0][0]


def _minimize_trace(policy: Policy, never: NeverProperty, trace: CandidateTrace) -> list[Json] | None:
    """Remove unnecessary events from `trace`. Return the new steps, or None if none could be removed."""
    steps = None
    for event in trace.events[-2::-1]:
        previous_events = trace.events
        trace.events = [other for other in previous_events if event not in (other, other.start_event)]
        execution = _TraceExecution(policy, never, trace, None)
        if execution.execute_trace():
            steps = execution.steps
        else:
            trace.events = previous_events
    return steps


class _TraceExecution:
    """Executes a trace until an event fails. With `random`, it then mutates the trace at that event."""

    def __init__(self, policy: Policy, never: NeverProperty, trace: CandidateTrace, random: Random | None) -> None:
        self._never, self._trace, self._random = never, trace, random
        self._executor = StepExecutor(policy, ManualClock(_NOW.timestamp()))
        self._gate = self._executor.gate
        self._events_by_call: dict[str, TraceEvent] = {}
        self._session, self._context = trace.events[0].session, Json()
        self.steps: list[Json] = []
        self.obstacle = ""

    def execute_trace(self) -> bool:
        """Return whether every event executes and the forbidden condition holds at the end."""
        with self._executor:
            try:
                return all(map(self._execute_event, list(self._trace.events)))
            except StepLimitError as error:
                self.obstacle = str(error)
                return False

    def _execute_event(self, event: TraceEvent) -> bool:
        """Execute `event` and return True, or return False after mutating the trace if it is not ready."""
        session, tool = self._enter_session(event), event.tool
        ends_late = any(other.start_event is event for other in self._trace.events)

        def is_ready(view: EvaluationContext) -> bool:
            """Return whether the event can execute in `view`. If not, and mutation is enabled, mutate the trace."""
            mutator = TraceMutator(self._trace, event, view, self._events_by_call, self._random or Random(0))
            if tool is None:
                mutation = self._get_property_mutation(mutator)
            else:
                view.tool = tool.name
                mutation = None if ends_late else self._get_outcome_mutation(mutator, tool)
                mutation = mutation or (None if event.start_event else self._get_decision_mutation(mutator, tool))
            if mutation and self._random:
                mutation()
            return mutation is None

        if not session.inspect_state(is_ready):
            return False
        if tool is None:
            self.steps.append({"holds": self._format_violation(event.values["parameters"])})
            return True
        return (
            self._settle_call(session, event)
            if event.start_event
            else self._execute_call(session, event, tool, ends_late)
        )

    def _enter_session(self, event: TraceEvent) -> Session:
        """Return the session of `event`, after applying its context, user messages and host-supplied values."""
        has_several = any(other.session != event.session for other in self._trace.events)
        if has_several and (event.session != self._session or not self.steps):
            self.steps.append({"session": event.session})
        if event.values["context"] != self._context:
            self.steps.append({"context": deepcopy(event.values["context"])})
        self._session, self._context = event.session, deepcopy(event.values["context"])
        session = self._gate.session(self._session, context=self._context)
        if not event.start_event:
            self._apply_setup(session, event)
        return session

    def _apply_setup(self, session: Session, event: TraceEvent) -> None:
        """Apply the user messages and host-supplied values of `event` to `session`, and record the steps."""
        for text in event.values["said"]:
            session.user_said(str(text))
            self.steps.append({"user": str(text)})
        for initial_value in event.values["given"]:
            is_record = self._gate.policy.declarations[initial_value["name"]].is_record
            name = format_state_reference(initial_value["name"], map(str, initial_value["keys"]), record=is_record)
            state: Json = {"records": {name: deepcopy(initial_value.get("value"))}} if is_record else {"facts": [name]}
            session.given(**state)
            self.steps.append({"given": state})

    def _get_property_mutation(self, mutator: TraceMutator) -> Callable[[], None] | None:
        """Return a mutation toward the forbidden condition, or None if it already holds."""
        for index, slot in enumerate(self._never.slots.values()):
            mutator.bind_variables(
                slot, mutator.event.values["parameters"][index], (mutator.event, ("parameters", index))
            )
        self.obstacle = "the condition was not true"
        return (
            None
            if mutator.is_satisfied(self._never.condition)
            else lambda: mutator.mutate_to_satisfy(self._never.condition, True)
        )

    def _get_outcome_mutation(self, mutator: TraceMutator, tool: Tool) -> Callable[[], None] | None:
        """Return a mutation toward the required outcome and effects of the call, or None if it has them."""
        event, failed_if = mutator.event, tool.failed_if
        self.obstacle = f"{tool.name} did not have the effect that is needed"
        bind_outcome(mutator.view, event.values.get("result"), read_result(event.get_raw_result())[1])
        if failed_if and event.outcome_kind != "fails" and not mutator.is_satisfied(failed_if, False):
            return lambda: mutator.mutate_to_satisfy(failed_if, False)
        effect_changes = evaluate_effects(tool, mutator.args, mutator.view)
        constraint = next(
            (constraint for constraint in event.constraints if not is_constraint_satisfied(constraint, effect_changes)),
            None,
        )
        return constraint and (lambda: mutator.satisfy_constraint(constraint))

    def _get_decision_mutation(self, mutator: TraceMutator, tool: Tool) -> Callable[[], None] | None:
        """Return a mutation toward allowing the call, or None if it is not denied."""
        parameters = tool.parameters
        if parameters and parameters.validate_arguments(mutator.args):
            self.obstacle = f"no arguments were found that fit the schema of {tool.name}"
            return lambda: mutator.repair_arguments(parameters)
        decision = decide_call(
            mutator.view, tool.name, mutator.args, is_lookup=mutator.event.outcome_kind == "is looked up"
        )
        if decision.verdict != "deny":
            return None
        guard = min((guard for guard, _ in decision.violations), key=lambda guard: guard.asks)
        self.obstacle = f"no values were found that let {tool.name} pass {guard.name}"
        if isinstance(guard, Rule):
            return lambda: mutator.mutate_to_satisfy(guard.condition, True)
        return lambda: mutator.mutate_for_limit(guard) if isinstance(guard, Limit) else None

    def _execute_call(self, session: Session, event: TraceEvent, tool: Tool, ends_late: bool) -> bool:
        """Submit the call, approving it if asked, record its outcome, and return whether it ran."""
        args, look_up = deepcopy(event.values["args"]), event.outcome_kind == "is looked up"
        step = {"call": tool.name, **({"args": args} if args else {}), **({"look_up": True} if look_up else {})}
        decision = self._executor.decide_call(session, tool.name, args, is_lookup=look_up)
        if decision.verdict == "ask":
            self._executor.resolve_approval(decision.approval_id, approved=True, by="a person")
            self.steps += [{**step, "expect": "ask"}, {"approve": True}]
            decision = self._executor.decide_call(session, tool.name, args, is_lookup=look_up)
        if decision.call is None:
            return False
        self._events_by_call[decision.call] = event
        if ends_late:
            self._executor.record_outcome(session, decision.call, "lost")
            self.steps.append({**step, "id": f"c{len(self._events_by_call)}", "outcome": "lost", "expect": "allow"})
        else:
            self.steps.append({**step, **self._record_outcome(session, decision.call, event), "expect": "allow"})
        return True

    def _settle_call(self, session: Session, event: TraceEvent) -> bool:
        """Record the late outcome of the call that `event.start_event` started."""
        number, call = next(
            (n, call)
            for n, call in enumerate(self._events_by_call, 1)
            if self._events_by_call[call] is event.start_event
        )
        self.steps.append({"settle": f"c{number}", **self._record_outcome(session, call, event)})
        return True

    def _format_violation(self, parameters: list[Any]) -> str:
        """Return the source of the forbidden condition with `parameters` substituted."""
        values = dict(zip(self._never.slots.values(), parameters, strict=True))
        return ast.unparse(_ParameterSubstituter(self._never, values).visit(deepcopy(self._never.condition.syntax)))

    def _record_outcome(self, session: Session, call: str, event: TraceEvent) -> Json:
        """Record the result or error of `event` for `call`, and return it as scenario step fields."""
        result = deepcopy(event.get_raw_result())
        outcome: Json = {} if result is None else {"result": result}
        if event.outcome_kind == "fails":
            outcome = {"error": result or "it failed"}
        self._executor.record_outcome(session, call, **outcome)
        return outcome


class _ParameterSubstituter(ast.NodeTransformer):
    """Replaces each of the property's parameters with its value."""

    def __init__(self, never: NeverProperty, values: dict[int, Any]) -> None:
        self._values = {name: values[slot] for name, slot in never.slots.items()}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(self._values[node.id]) if node.id in self._values else node
