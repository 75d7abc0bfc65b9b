"""Concrete calls that may lead to a forbidden state, which are mutated until the gate allows them."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import orjson

from gatekeeper.analysis.invariants.actions import OutcomeKind
from gatekeeper.analysis.invariants.lifted_regression import AbstractPath
from gatekeeper.analysis.invariants.over_approximation import CALL_SCOPE, SESSION_VARIABLE
from gatekeeper.analysis.invariants.subgoals import resolve_key
from gatekeeper.analysis.language import iterate_members
from gatekeeper.expr.unknown import Key
from gatekeeper.expr.unknown import UnboundArgument as Variable
from gatekeeper.policy.model import Effect, NeverProperty, Tool

MAX_EVENTS = 32

# The path to a value inside an event's `values`.
JsonPath = tuple[str | int, ...]


class EffectConstraint(NamedTuple):
    """A requirement that `effect` fires with `keys`, or does not fire."""

    effect: Effect
    keys: list[Any]
    fires: bool = True


@dataclass(eq=False)
class TraceEvent:
    """A call, or the late outcome of `start_event`. With no tool, the point where the property is checked."""

    tool: Tool | None
    session: str
    outcome_kind: OutcomeKind = "succeeds"
    constraints: list[EffectConstraint] = field(default_factory=list)
    # `args`, `context` and `result`; what is `said` and `given` first; the property's `parameters`.
    values: dict[str, Any] = field(default_factory=lambda: {"args": {}, "context": {}, "said": [], "given": []})
    start_event: TraceEvent | None = None

    def get_raw_result(self) -> Any:
        """Return the result as the tool would: a string is JSON-encoded if the tool's results are parsed."""
        result = self.values.get("result")
        is_parsed = self.tool and self.tool.parse != "text" and type(result) is str and self.outcome_kind != "fails"
        return orjson.dumps(result).decode() if is_parsed else result


class CandidateTrace:
    """A mutable sequence of concrete events, initialized from an abstract path.

    With `separate`, a late outcome is its own event, and calls share a session only where they must.
    """

    def __init__(
        self, never: NeverProperty, host_supplied: set[str], abstract_path: AbstractPath, separate: bool
    ) -> None:
        self.host_supplied = host_supplied
        self._name_counter = count(1)
        self.generated_names: set[str] = set()
        self.events: list[TraceEvent] = []
        keys: dict[Key, str] = {}
        sessions: dict[Key, str] = {}

        def concretize_key(key: Key) -> str:
            """Return `key` if it is a constant, or else the name generated for that variable."""
            return key if type(key) is str else keys.get(key) or keys.setdefault(key, self.generate_name())

        last = resolve_key(SESSION_VARIABLE, abstract_path.bindings)
        for step in abstract_path.steps:
            session = sessions.setdefault(step.session if separate else last, f"session-{len(sessions) + 1}")
            event = TraceEvent(step.action.tool, session, step.action.outcome_kind)
            for change, relied_on in step.required_changes:
                if change.effect and change.literal.name == change.effect.target.name:
                    named = relied_on if change.effect.target.shared else relied_on[1:]  # omit the session
                    event.constraints.append(EffectConstraint(change.effect, list(map(concretize_key, named))))
            self._append_event(event, separate)
        end = TraceEvent(None, sessions.get(last, f"session-{len(sessions) + 1}"))
        variables = (Variable(CALL_SCOPE, f"${slot}") for slot in never.slots.values())
        end.values["parameters"] = [
            concretize_key(resolve_key(variable, abstract_path.bindings)) for variable in variables
        ]
        self.events.append(end)

    def _append_event(self, event: TraceEvent, separate: bool) -> None:
        """Append `event`, linking a late outcome to the latest unsettled call of its tool."""
        if event.outcome_kind == "ends late":
            settled = [other_event.start_event for other_event in self.events]
            calls = (e for e in self.events[::-1] if e.tool is event.tool and not e.start_event and e not in settled)
            if call := next(calls, None):
                call.constraints += event.constraints
                if not separate:
                    return
                event = TraceEvent(call.tool, call.session, call.outcome_kind, call.constraints, call.values, call)
            else:
                event.outcome_kind = "succeeds"
        self.events.append(event)

    def generate_name(self) -> str:
        """Return a name that the trace does not use yet."""
        self.generated_names.add(name := f"A{next(self._name_counter)}")
        return name

    def insert_call(self, index: int, tool: Tool, session: str, constraints: list[EffectConstraint]) -> None:
        """Insert a call of `tool` at `index`, unless the trace already has MAX_EVENTS events."""
        if len(self.events) < MAX_EVENTS:
            event = TraceEvent(tool, session, constraints=constraints)
            event.values["context"] = deepcopy(self.events[index].values["context"])
            self.events.insert(index, event)

    def write_value(self, event: TraceEvent, path: JsonPath, value: Any) -> None:
        """Set `path` in `event` to `value`. A context entry is also copied to every event that lacks it."""
        for other_event in self.events if path[0] == "context" else [event]:
            if other_event is event or read_path(other_event.values, path) is None:
                _write_path(other_event.values, path, deepcopy(value))

    def replace_value(self, old: Any, new: Any) -> None:
        """Replace every occurrence of the string or integer `old` in the trace with `new`."""
        for event in self.events:
            for values in (event.values, *(constraint.keys for constraint in event.constraints)):
                for path in list(iterate_paths(values)):
                    if type(current_value := read_path(values, path)) in (str, int) and str(current_value) == str(old):
                        _write_path(values, path, new)
        self.generated_names.add(str(new))


def iterate_paths(value: Any) -> Iterator[JsonPath]:
    """Yield the path of every value nested in `value`."""
    for step, inner in iterate_members(value):
        yield (step,)
        yield from ((step, *rest) for rest in iterate_paths(inner))


def read_path(value: Any, path: JsonPath) -> Any:
    """Return the value at `path` in `value`, or None if there is none."""
    for step in path:
        try:
            value = value[step] if type(value) in (dict, list) else None
        except (LookupError, TypeError):
            return None
    return value


def _write_path(container: Any, path: JsonPath, value: Any) -> Any:
    """Set `path` in `container` to `value`; return the container, or a new one if it had the wrong type."""
    if not path:
        return value
    step = path[0]
    if type(step) is int:
        container = container if type(container) is list else []
        container += [None] * (min(step + 1 if step >= 0 else -step, MAX_EVENTS) - len(container))
        step = max(-len(container), min(step, len(container) - 1))
    elif type(container) is not dict:
        container = {}
    container[step] = _write_path(read_path(container, (step,)), path[1:], value)
    if type(container) is dict and container[step] is None:
        del container[step]
    return container
