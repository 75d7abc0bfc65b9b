"""The row types that hold all state, and the interface through which one transaction reads and writes them."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

RowKey = str | int | tuple[str | int | None, ...]
# The keys of a fact or record. None stands for every key.
Keys = tuple[str | None, ...]
CallStatus = Literal["running", "succeeded", "failed", "lost", "not_run"]

_Row = TypeVar("_Row", bound=tuple[Any, ...])
_IS_SHARED = attrgetter("shared")

# `create_row(row_type, values)` takes half the time of `row_type(*values)`, for the rows that every call writes.
create_row: Callable[[type[_Row], tuple[Any, ...]], _Row] = tuple.__new__


class Rows(Protocol):
    """The rows of one scope: a session's own, or those that every session shares.

    Values are JSON and are never mutated. A tuple, named or not, may be read back as a list. `scan` returns keys as
    they were written.
    """

    def get(self, table: str, key: RowKey) -> Any:
        """Return the value of the row `key` in `table`, or None if there is no such row."""

    def get_many(self, table: str, keys: Sequence[RowKey]) -> list[Any]:
        """Return the value of each of `keys` in `table`, with None for a missing row."""

    def scan(self, table: str) -> Iterable[tuple[Any, Any]]:
        """Return every (key, value) pair in `table`."""

    def put(self, table: str, key: RowKey, value: Any) -> None:
        """Write `value` to the row `key` in `table`. None deletes the row."""


class EnumerableRows(Rows, Protocol):
    def list_tables(self, prefix: str) -> Iterable[str]:
        """Return the names of the stored tables that start with `prefix`."""


Scopes = tuple[Rows, Rows]


class SessionHeader(NamedTuple):
    """The one row that every decision in a session reads."""

    # Distinguishes this session's calls from those of an earlier session with the same id.
    token: str
    # The policy that the rows were last migrated to.
    policy_digest: str
    call_count: int
    # Incremented on any change that could give a repeated call a different result.
    epoch: int
    # The `CallReservation` row of each running call.
    running: dict[str, Any]


class ReadDependency(NamedTuple):
    """A fact or record that a running call has read, and the truth value that it read."""

    table: str
    shared: bool
    keys: Keys
    truth: bool


class WriteIntent(NamedTuple):
    """A write that a running call may make."""

    table: str
    shared: bool
    keys: Keys
    adds: bool
    # "certain": it happens if the call succeeds. "stale": the call will report this record anew.
    kind: Literal["certain", "possible", "stale"]


class Charge(NamedTuple):
    """The amount of a limit that a call has reserved."""

    table: str
    shared: bool
    key: str
    # The index of the row that stores the charge.
    row_index: int
    amount: float
    is_count: bool


class CallReservation(NamedTuple):
    """What a running call has reserved: its reads, its possible writes and its charges."""

    lease_expiry: float
    tool: str
    # The host's id, if a second check under it may repeat the allow.
    call_id: str | None
    fingerprint: str
    read_dependencies: Sequence[ReadDependency]
    write_intents: Sequence[WriteIntent]
    charges: Sequence[Charge]

    @classmethod
    def from_row(cls, row: Any) -> "CallReservation":
        """Decode a stored row into a reservation."""
        if type(row) is cls:
            return row
        lease_expiry, tool, call_id, fingerprint, dependencies, intents, charges = row
        dependencies = [
            ReadDependency(table, shared, tuple(keys), truth) for table, shared, keys, truth in dependencies
        ]
        intents = [WriteIntent(table, shared, tuple(keys), adds, kind) for table, shared, keys, adds, kind in intents]
        return cls(
            lease_expiry, tool, call_id, fingerprint, dependencies, intents, [Charge(*charge) for charge in charges]
        )

    @property
    def uses_shared_state(self) -> bool:
        return any(map(_IS_SHARED, (*self.read_dependencies, *self.write_intents, *self.charges)))


class CallRow(NamedTuple):
    """The stored record of one call."""

    tool: str
    # As JSON text, which no caller can change.
    args: str
    call_id: str | None
    time: float
    status: CallStatus
    look_up: bool
    # Until the outcome is final: the reservation, and the table clocks, context and epoch at the call's start.
    pending: Any
