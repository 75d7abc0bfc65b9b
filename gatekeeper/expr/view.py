"""The interface through which an expression reads session state and external values."""

from collections.abc import Callable
from datetime import tzinfo
from typing import Any, Protocol, TypeAlias

from gatekeeper.expr.unknown import Unknown
from gatekeeper.matchers.programs.catalog import ProgramCatalog

MAX_STEPS = 1_000_000


class StepLimitError(Exception):
    """An evaluation exceeded MAX_STEPS."""

    def __str__(self) -> str:
        return f"the policy's expressions took more than the limit of {MAX_STEPS:,} evaluation steps"


class View(Protocol):
    """The session state, context and step budget available while an expression is evaluated."""

    tool: str
    context: dict[str, Any]
    now: float

    @property
    def variables(self) -> dict[Any, Any]:
        """The loop variables by slot, and cached parser results, for this evaluation."""

    @property
    def timezone(self) -> tzinfo: ...
    @property
    def program_catalog(self) -> ProgramCatalog: ...
    def read_fact(self, name: str, keys: tuple[str, ...]) -> bool | Unknown:
        """Return whether the fact `name` holds for `keys`, or an Unknown if that is undetermined."""

    def read_record(self, name: str, keys: tuple[str, ...]) -> Any:
        """Return the value of the record `name` for `keys`, or an Unknown if it is missing or expired."""

    def get_user_messages(self) -> list[str]: ...
    def get_assistant_messages(self) -> list[str]: ...
    def is_mentioned(self, source: str, value: str | float, exact: bool) -> bool | Unknown:
        """Return whether `value` occurs in `source`, which is "said", "seen" or "disclosed"."""

    def find_origins(self, value: str | float) -> list[dict[str, Any]]:
        """Return the places where `value` has appeared in the session, for `origin()`."""

    def list_exposures(self, label: str) -> list[str]:
        """Return the tools that have shown the model a result with `label`, for `exposed_to()`."""

    def get_labels(self) -> dict[str, list[str]]:
        """Return the labels of the current tool, each with the fields or arguments that it lists."""

    def count_calls(self, tool: str) -> int | Unknown:
        """Return the number of successful calls of `tool`, or an Unknown while some outcome is pending."""

    def get_gate_files(self) -> list[str]:
        """Return the paths of the gate's own policy, store and trace files."""

    def count_repeats(self, args: dict[str, Any]) -> int:
        """Return how often the current tool has been called with `args` since the state last changed."""

    def register_integer_key(self, key: int) -> str:
        """Return `key` as text for comparison. A remedy's steps still pass it as an integer."""

    def call_external(self, name: str, function: Callable[..., Any], *values: Any) -> Any:
        """Call the external `function` with `values`, and record its result for the trace."""

    def call_builtin(self, name: str, function: Callable[..., Any], *values: Any) -> Any:
        """Like `call_external`, for a `function` that leaves `values` unchanged and returns plain JSON data."""

    def consume_steps(self, steps: int) -> None:
        """Count `steps`, raising StepLimitError once the evaluation exceeds MAX_STEPS."""


Evaluator: TypeAlias = Callable[[dict[str, Any], View], Any]
