"""Replay settings, and the clock and function stubs that a replay uses."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NoReturn

from gatekeeper.errors import GatekeeperError
from gatekeeper.policy.loader import load_policy
from gatekeeper.policy.model import Policy
from gatekeeper.replay.coverage import Coverage
from gatekeeper.state.payloads import PayloadError, read_arguments


@dataclass(slots=True)
class ManualClock:
    """A clock that returns `now` and advances only when that is assigned."""

    now: float

    def __call__(self) -> float:
        return self.now


@dataclass(slots=True)
class Settings:
    """Options for a replay. `policy`, `now` and the entries of `context` override the values in input files."""

    policy: str | None = None
    now: datetime | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    # The name of the transcripts' format, or None to detect it.
    source_format: str | None = None
    # How many processes may share the work; 0 is one for each core.
    jobs: int = 1
    # With no `policy` or `context`, take a trace's decisions as they are written instead of making them again.
    as_recorded: bool = False
    # Give each decision its `inspection`, which takes longer.
    inspect: bool = False
    # For a trace that is taken as recorded, how many leading decisions get a full `inspection`. None is all.
    max_inspected: int | None = None
    # Whether a transcript's messages are yielded, which means masking them.
    lists_messages: bool = field(default=True, kw_only=True)
    # Whether to check each scenario step's `expect`.
    expectations: bool = True
    # Updated with each decision; setting it disables worker processes.
    coverage: Coverage | None = None
    # The module or .py file with the application's functions. They are called where no result is recorded.
    functions_module: str | None = None
    start_time: float = field(default_factory=time.time)
    _policy_cache: dict[tuple[str, ...], Policy] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        """Raise GatekeeperError if `context` is not a JSON object within the size limits."""
        try:
            read_arguments(self.context)
        except PayloadError as error:
            raise GatekeeperError(f"the context is {error}") from None

    @classmethod
    def from_policy(cls, policy: Policy) -> "Settings":
        """Return settings that use the loaded `policy`, which need not exist as a file."""
        settings = cls(policy.digest)
        settings._policy_cache[policy.digest,] = policy
        return settings

    def load_policy(self, file: str, functions: Sequence[str] = ()) -> Policy:
        """Load and cache the policy `file`, which may call `functions`. Raise PolicyError if it is invalid."""
        key = (file, *functions)
        if key not in self._policy_cache:
            self._policy_cache[key] = load_policy(file, self.resolve_functions(functions))
        return self._policy_cache[key]

    def resolve_functions(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the functions of `functions_module`, and a stub for each of `names` that it lacks."""
        functions = create_function_stubs(names)
        if self.functions_module:
            from gatekeeper.policy.user_modules import load_functions

            functions |= load_functions(self.functions_module, search_cwd=True)[0]
        return functions

    def create_clock(self, policy: Policy, recorded_time: datetime | None = None) -> ManualClock:
        """Return a clock set to `now`, or else `recorded_time`, or else the replay's start time."""
        timestamp = self.now or recorded_time
        if timestamp is None:
            return ManualClock(self.start_time)
        return ManualClock(to_epoch_seconds(timestamp, policy))


def to_epoch_seconds(timestamp: datetime, policy: Policy) -> float:
    """Convert `timestamp` to seconds since 1970, in the time zone of `policy` if it is naive."""
    return timestamp.replace(tzinfo=timestamp.tzinfo or policy.timezone).timestamp()


def create_function_stubs(functions: Sequence[str]) -> dict[str, Any]:
    """Return a raising stub for each name in `functions`; a replay uses their recorded results instead."""
    return dict.fromkeys(functions, _raise_unrecorded_value)


class UnrecordedValueError(Exception):
    """An application function was called with arguments for which the trace has no result."""


def _raise_unrecorded_value(*values: object) -> NoReturn:
    raise UnrecordedValueError


def parse_timestamp(text: object) -> datetime:
    """Parse the ISO 8601 `text`. Raise ValueError if it is invalid or not a string."""
    try:
        return datetime.fromisoformat(text if isinstance(text, str) else "")
    except ValueError:
        raise ValueError("expected an ISO 8601 time such as 2027-01-02T10:00:00Z") from None
