"""Decode a solver model into a concrete call and the scenario steps that set up its state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from fractions import Fraction
from itertools import chain
from typing import Any

import orjson

from gatekeeper.analysis.smt.symbolic_state import EPOCH, HIGH_PRIORITY, MEDIUM_PRIORITY, SymbolicState
from gatekeeper.analysis.smt.terms import Term, encode_real, parse_solver_output
from gatekeeper.expr.unknown import format_state_reference
from gatekeeper.policy.model import Policy
from gatekeeper.state.payloads import Json

# A value as the solver gives it: "yes", or ("int", 5).
ModelValue = Any

DEFAULT_TIMESTAMP = 1_798_884_000  # 2027-01-02T10:00:00Z
MAX_DEPTH = 10
MAX_SIZE = 10_000
# Bounds decoding, because the formulas allow a list to contain itself.
MAX_VALUES = 20_000
# The name under which a scenario shows the model a result, for `seen`.
PLACEHOLDER_TOOL = "an_earlier_call"


@dataclass
class ConcreteScenario:
    """A start time, a context and scenario steps. The last step is the call under test."""

    now: float
    context: Json = field(default_factory=dict)
    steps: list[Json] = field(default_factory=list)


def find_model(
    state: SymbolicState, policy: Policy, assumptions: Sequence[Term], tool: Term, variation: int = 0
) -> "DecodedModel | None":
    """Return a model of `assumptions`, or None if they are unsatisfiable.

    Conflicting soft constraints are dropped, lowest priority first. `variation` selects which one is dropped among
    equals.
    """
    solver = state.solver
    if solver.find_unsat_core(assumptions) is not None:
        return None
    state.add_soft_constraint(f"(= {state.now} {encode_real(DEFAULT_TIMESTAMP)})", MEDIUM_PRIORITY)
    state.add_soft_constraint(
        f"(and (is_int {state.now}) (< 0.0 {state.now} {encode_real(4 * DEFAULT_TIMESTAMP)}))", HIGH_PRIORITY
    )
    soft_constraints = {
        state.create_assumption(formula): priority for formula, priority in state.soft_constraints.items()
    }
    state.flush_commands()
    while (core := solver.find_unsat_core([*assumptions, *soft_constraints])) is not None:
        lowest_priority = min(soft_constraints[assumption] for assumption in core if assumption in soft_constraints)
        options = [assumption for assumption in core if soft_constraints.get(assumption) == lowest_priority]
        del soft_constraints[options[(-1 - variation) % len(options)]]
    return DecodedModel(state, policy, tool)


class DecodedModel:
    """The values of the solver's current model, convertible to a scenario."""

    def __init__(self, state: SymbolicState, policy: Policy, tool: Term) -> None:
        """Read the current model. Scenarios include only the state that `policy` declares."""
        self._state, self._policy, self._tool = state, policy, tool
        terms = {
            tool,
            state.args,
            state.context,
            state.messages,
            state.now,
            *state.call_counts.values(),
            *state.sized_terms,
        }
        terms.update(chain(*state.lookups, *state.parsed_times, *state.extra_key_flags.items()))
        terms.update(f"(lookup {container} {key})" for container, key in state.lookups)
        terms.update(chain(*((*cell.keys, cell.value, cell.age) for cell in state.cells.values())))
        terms.update(chain(*((result, value) for result, (_, value) in state.mentions.items())))
        terms.update(chain(*((result, *operands) for result, (_, operands) in state.external_calls.items())))
        terms.update(used for _, _, used in state.limit_totals.values())
        sized = [*state.sized_terms, *(container for container, _ in state.lookups), *state.json_terms]
        terms.update(sized, (f"(size {term})" for term in sized))
        self._assignment = assignment = dict(
            zip(sorted(terms), state.solver.get_model_values(sorted(terms)), strict=True)
        )
        self._constants = {parse_solver_output(term): value for term, value in state.constants.items()}
        self._sizes = {assignment[term]: min(max(int(assignment[f"(size {term})"]), 0), MAX_SIZE) for term in sized}
        self._children: dict[ModelValue, dict[ModelValue, ModelValue]] = {}
        for container, key in state.lookups:
            if (member_value := assignment[f"(lookup {container} {key})"]) not in ("absent", "error"):
                self._children.setdefault(assignment[container], {})[assignment[key]] = member_value
        self._objects_with_extra_key = {
            assignment[container] for container, flag in state.extra_key_flags.items() if assignment[flag] == "true"
        }
        self._sized_values = {assignment[term] for term in state.sized_terms}
        self._timestamps = {
            assignment[text]: assignment[time][1] for text, time in state.parsed_times if assignment[time][0] == "time"
        }
        # The strings that the formulas leave unconstrained, each with a default value.
        self.free_strings: dict[ModelValue, str] = {}
        self._overrides: Mapping[ModelValue, str] = {}
        self._remaining_values = MAX_VALUES
        self.build_scenario({})

    def build_scenario(self, overrides: Mapping[ModelValue, str]) -> ConcreteScenario:
        """Return the model as a scenario, with `overrides` replacing entries of `free_strings`."""
        self._overrides, self._remaining_values, state, assignment = (
            overrides,
            MAX_VALUES,
            self._state,
            self._assignment,
        )
        call = {
            "call": self._decode_value(assignment[self._tool], "tool"),
            "args": self._decode_value(assignment[state.args], "args"),
        }
        context = self._decode_value(assignment[state.context], "context")
        if external_values := self._build_external_values():
            call["outside"] = external_values
        max_age, given_steps = self._build_given_steps()
        return ConcreteScenario(
            round(assignment[state.now]) - max_age, context, [*self._build_history_steps(), *given_steps, call]
        )

    def get_argument_strings(self) -> list[ModelValue]:
        """Return the free strings that are in the arguments but not the context, so can vary between calls."""
        assignment, state = self._assignment, self._state
        in_context = self._children.get(assignment[state.context], {}).values()
        return [
            v
            for v in self._children.get(assignment[state.args], {}).values()
            if v in self.free_strings and v not in in_context
        ]

    def _build_history_steps(self) -> list[Json]:
        """Return steps that reproduce the model's user messages, seen values, call counts and meter totals."""
        state, assignment = self._state, self._assignment
        mentioned: dict[str, list[Any]] = {"said": [], "seen": []}
        for result, (source, value) in state.mentions.items():
            if (
                assignment[result] == "yes"
                and (item := self._decode_value(assignment[value], "value")) not in mentioned[source]
            ):
                mentioned[source].append(item)
        if any(container == state.messages for container, _ in state.lookups) or state.messages in state.sized_terms:
            mentioned["said"] += self._decode_value(assignment[state.messages], "message")
        steps: list[Json] = [{"user": str(text)} for text in mentioned["said"]]
        if mentioned["seen"]:
            steps.append({"call": PLACEHOLDER_TOOL, "runs_anyway": True, "result": mentioned["seen"]})
        for tool, count in state.call_counts.items():
            steps += [
                {"call": tool, "runs_anyway": True, "result": "{}"}
                for _ in range(min(int(assignment[count]), MAX_SIZE))
            ]
        totals = ((limit.meter, assignment[used]) for limit, _, used in state.limit_totals.values())
        meters = {limit.meter for limit in self._policy.limits.values() if limit.meter}
        charges = {meter: _convert_fraction(used) for meter, used in totals if meter in meters and used}
        return [*steps, {"charge": charges}] if charges else steps

    def _build_given_steps(self) -> tuple[int, list[Json]]:
        """Return the age of the oldest record, and the steps that supply the model's facts and records."""
        assignment, by_age = self._assignment, dict[int, Json]()
        for cell in self._state.cells.values():
            declaration, value = cell.declaration, assignment[cell.value]
            if declaration.name not in self._policy.declarations:
                continue
            keys = [
                self._decode_value(assignment[key], name) for key, name in zip(cell.keys, declaration.keys, strict=True)
            ]
            if value == "unknown" or (value == "no" and not declaration.is_record) or {*map(type, keys)} - {str, int}:
                continue
            name = format_state_reference(declaration.name, map(str, keys), record=declaration.is_record)
            if declaration.is_record:
                records = by_age.setdefault(int(assignment[cell.age]), {}).setdefault("records", {})
                records[name] = self._decode_value(value, declaration.name)
            elif name not in (facts := by_age.setdefault(0, {}).setdefault("facts", [])):
                facts.append(name)
        ages = sorted(by_age, reverse=True)
        steps: list[Json] = []
        for age, next_age in zip(ages, [*ages[1:], 0], strict=False):
            steps.append({"given": by_age[age]})
            if age > next_age:
                steps.append({"advance": f"{age - next_age}s"})
        return max(ages, default=0), steps

    def _build_external_values(self) -> Json:
        """Return the results of external functions, keyed as `EvaluationContext` keys its external calls."""
        external_values = {}
        for result, (name, operands) in self._state.external_calls.items():
            call_key = (
                name
                + orjson.dumps([self._decode_value(self._assignment[term], name) for term in operands], str).decode()
            )
            external_values[call_key] = {"value": self._decode_value(self._assignment[result], name)}
        return external_values

    def _decode_value(self, value: ModelValue, hint: str, depth: int = 0) -> Any:
        """Convert the model's `value` to JSON. `hint` is the prefix of any generated string."""
        self._remaining_values -= 1
        if self._remaining_values < 0:
            return None
        if value in self._constants and value[0] in ("text", "list", "object"):
            return self._constants[value]
        match value:
            case "yes" | "no":
                return value == "yes"
            case ("int", integer_value) if -(2**63) <= integer_value < 2**64:
                return int(integer_value)
            case ("float", Fraction() as fraction, _) if abs(fraction) < 1e308:
                return float(fraction)
            case ("text", _):
                return self._decode_string(value, hint)
            case ("list", _) if depth < MAX_DEPTH:
                size, children = self._sizes.get(value, 0), self._children.get(value, {})
                items = {int(key[1]) % size: item for key, item in children.items() if size and key[0] == "int"}
                filler = items.get(0, ("text", value))
                return [self._decode_value(items.get(n, filler), hint, depth + 1) for n in range(size)]
            case ("object", _) if depth < MAX_DEPTH:
                children = {
                    str(self._decode_value(k, "key", depth + 1)): v for k, v in self._children.get(value, {}).items()
                }
                members = {key: self._decode_value(item, key, depth + 1) for key, item in children.items()}
                return members | ({"another_argument": 1} if value in self._objects_with_extra_key else {})
        return None

    def _decode_string(self, value: ModelValue, hint: str) -> str:
        """Return the override for the free string `value`, or else a default generated on first use."""
        if value not in self.free_strings:
            used_strings = {
                *self.free_strings.values(),
                *(text for text in self._constants.values() if type(text) is str),
            }
            candidates = (f"{hint}-{number}" for number in range(1, len(used_strings) + 2))
            if value in self._sized_values:
                candidates = (chr(ord("a") + number % 26) * self._sizes[value] for number in range(26))
            self.free_strings[value] = next(
                (candidate for candidate in candidates if candidate not in used_strings), hint
            )
            if value in self._timestamps and abs(self._timestamps[value]) < 10 * DEFAULT_TIMESTAMP:
                self.free_strings[value] = format_timestamp(float(self._timestamps[value]))
        return self._overrides.get(value, self.free_strings[value])


def format_timestamp(seconds: float) -> str:
    """Return the Unix time `seconds` as an ISO 8601 string in UTC."""
    return (EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def _convert_fraction(value: Fraction) -> float:
    """Return `value` as an int if it is whole, or else as a float."""
    return int(value) if value.denominator == 1 else float(value)
