"""The context in which expressions are evaluated against the state."""

from collections.abc import Callable
from copy import deepcopy
from datetime import tzinfo
from functools import partial
from typing import Any

import orjson

from gatekeeper.expr.inline_limit import MAX_INLINE_STEPS, abort_if_inline
from gatekeeper.expr.unknown import (
    Cause,
    CountRange,
    IndeterminateState,
    MissingRecord,
    RecordPath,
    RunningCallDependency,
    Unknown,
)
from gatekeeper.expr.values import EvaluationError
from gatekeeper.expr.view import MAX_STEPS, StepLimitError
from gatekeeper.matchers.programs.catalog import ProgramCatalog
from gatekeeper.state import cells, dialogue, mentions, origins, text_index
from gatekeeper.state.payloads import PayloadError, compute_fingerprint, copy_as_json
from gatekeeper.state.rows import CallReservation
from gatekeeper.state.view import StateView

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


def _call_with_copies(function: Callable[..., Any], *values: Any) -> Any:
    """Call `function` on a copy of `values`, and return a JSON copy of its result."""
    return copy_as_json(function(*(values if _SCALAR_TYPES.issuperset(map(type, values)) else deepcopy(values))))[0]


class EvaluationContext(StateView):
    """A state view that expressions can read, with the current tool and the step count.

    It extends the view, instead of wrapping it, because every decision creates one and reads through it.
    """

    tool = ""
    steps = 0
    # Results of `call_external` that are reused across decisions, where they cannot change.
    external_cache: dict[bytes, Any] | None = None
    integer_keys: set[str] | None = None
    # The result and the step count of each `origin` search. Forks share them, and each is charged as if it searched.
    origin_searches: dict[object, tuple[list[dict[str, Any]], int]] | None = None

    def fork(self) -> "EvaluationContext":
        """Return a context on the same state with a zero step count and no recorded reads."""
        if self.external_values is None:
            self.external_values = {}
        view = EvaluationContext(self.policy, (self.rows, self.shared), self.context, self.now)
        view.external_values, view.integer_keys, view.tool = self.external_values, self.integer_keys, self.tool
        view.external_cache, view.origin_searches = self.external_cache, self.origin_searches
        return view

    @property
    def timezone(self) -> tzinfo:
        return self.policy.timezone

    @property
    def program_catalog(self) -> ProgramCatalog:
        return self.policy.program_catalog

    def read_fact(self, name: str, keys: tuple[str, ...]) -> bool | Unknown:
        """Return whether the fact `name` holds for `keys`, or Unknown, and record the read."""
        declaration = self.policy.declarations[name]
        if declaration.shared:
            truth, running, _ = self.read_cell(declaration, keys)
        else:
            truth, running, _ = cells.read_cell(self.rows, declaration.table, keys, self.now)
        self.reads.append((declaration, keys, truth, None))
        if truth is None:
            return Unknown(tuple(map(RunningCallDependency, running)) or (IndeterminateState(f"whether {name} holds"),))
        return truth  # type: ignore[no-any-return]

    def read_record(self, name: str, keys: tuple[str, ...]) -> Any:
        """Return the value of the record `name` for `keys`, or Unknown, and record the read."""
        declaration = self.policy.declarations[name]
        truth, running, source = self.read_cell(declaration, keys)
        self.reads.append((declaration, keys, truth or None, source if truth else None))
        if truth:
            return source[0]
        if running:
            return Unknown(tuple(map(RunningCallDependency, running)))
        return Unknown((MissingRecord(name, keys),), RecordPath(name, keys, ()))

    def get_user_messages(self) -> list[str]:
        result = text_index.get_texts(self.rows, "said")
        self.consume_steps(len(result) >> 2)
        return result

    def get_assistant_messages(self) -> list[str]:
        result = text_index.get_texts(self.rows, dialogue.ASSISTANT_TEXTS)
        self.consume_steps(len(result) >> 2)
        return result

    def is_mentioned(self, source: str, value: str | float, exact: bool) -> bool | Unknown:
        """Return whether `value` occurs in the text index `source`: "said", "seen" or "disclosed"."""
        if mentions.build_query(value, exact, self.consume_steps, self.locale).occurs_in(self.rows, source):
            return True
        if source == "seen" and self.rows.get("seen", "gap"):
            return Unknown((IndeterminateState("what earlier results showed"),))
        return False

    def find_origins(self, value: str | float) -> list[dict[str, Any]]:
        """Return the user messages and result fields in which `value` appeared. The result is cached."""
        cache_key = ("origin", type(value), value)
        if cache_key not in self.variables:
            searches = self.origin_searches = self.origin_searches or {}
            if cache_key in searches:
                self.consume_steps(searches[cache_key][1])
            else:
                steps_before = self.steps
                found = origins.OriginSearch(self, value, self.consume_steps).list_origins()
                searches[cache_key] = found, self.steps - steps_before
            self.variables[cache_key] = searches[cache_key][0]
        return self.variables[cache_key]  # type: ignore[no-any-return]

    def list_exposures(self, label: str) -> list[str]:
        """Return the tools that the model has called and whose results have `label`, such as "untrusted"."""
        return origins.list_exposures(self, label)

    def get_labels(self) -> dict[str, list[str]]:
        """Return the labels of the current tool, each with the field or argument names that it covers."""
        return {label: list(names) for label, names in self.policy.get_tool(self.tool).labels.items()}

    def count_calls(self, tool: str) -> int | Unknown:
        """Return the number of successful calls of `tool`, or Unknown with a range if some are running or lost."""
        succeeded: int
        succeeded, lost = self.rows.get("count", tool) or (0, 0)
        running = {
            call: f for call, row in self.header.running.items() if (f := CallReservation.from_row(row)).tool == tool
        }
        if not running and not lost:
            return succeeded
        causes: list[Cause] = [
            RunningCallDependency(call) for call, reservation in running.items() if self.now < reservation.lease_expiry
        ]
        causes = causes or [IndeterminateState(f"how many calls of {tool} succeeded")]
        return Unknown((*causes, CountRange(succeeded, succeeded + lost + len(running))))

    def count_repeats(self, args: dict[str, Any]) -> int:
        """Return how often the current tool has been called with `args` since the state last changed."""
        call_fingerprint = compute_fingerprint(self.tool, args)
        epoch, call_count, *_ = self.rows.get("made", call_fingerprint) or (None, 0)
        running = sum(reservation.fingerprint == call_fingerprint for reservation in self.get_reservations().values())
        return running + (int(call_count) if epoch == self.epoch else 0)

    def get_gate_files(self) -> list[str]:
        """Return the paths of the gate's own files, such as its policy, store and trace."""
        return self.read_external("gate_files", (), self.policy.gate_files.copy)  # type: ignore[no-any-return]

    def register_integer_key(self, key: int) -> str:
        """Return `key` as text, and remember that it was an integer so that a plan can restore its type."""
        if self.integer_keys is None:
            self.integer_keys = set()
        self.integer_keys.add(str(key))
        return str(key)

    def call_external(self, name: str, function: Callable[..., Any], *values: Any) -> Any:
        """Call `function` on a copy of `values` through `call_builtin`, and return a JSON copy of its result."""
        return self.call_builtin(name, partial(_call_with_copies, function), *values)

    def call_builtin(self, name: str, function: Callable[..., Any], *values: Any) -> Any:
        """Call `function` on `values` through `read_external`. An exception becomes an evaluation error."""

        def compute_value() -> dict[str, Any]:
            """Call `function`, and return {"value": its result} or {"error": a message}."""
            try:
                return {"value": function(*values)}
            except PayloadError as error:
                return {"error": f"the answer of {name}() is {error}"}
            except Exception as error:
                return {"error": f"{name}() raised {type(error).__name__}"}

        if self.external_cache is None:
            result = self.read_external(name, values, compute_value)
        elif (result := self.external_cache.get(cache_key := orjson.dumps((name, values), str))) is None:
            result = self.external_cache[cache_key] = compute_value()
        if "error" in result:
            raise EvaluationError(result["error"])
        return result["value"]

    def consume_steps(self, steps: int) -> None:
        """Add `steps` to the evaluation's step count, and raise if it exceeds the limit."""
        self.steps += steps
        if self.steps > MAX_INLINE_STEPS:
            abort_if_inline()
            if self.steps > MAX_STEPS:
                raise StepLimitError
