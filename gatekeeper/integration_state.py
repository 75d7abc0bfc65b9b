"""A key-value API for the state that an integration stores with a session. No rule can read this state."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from gatekeeper.runtime import Runtime
from gatekeeper.state.evaluation import EvaluationContext

ValueT = TypeVar("ValueT")


class StateTable(Generic[ValueT]):
    """A stored table whose keys are strings and whose values are JSON. A tuple may be read back as a list."""

    def __init__(self, name: str) -> None:
        self.name = name

    def read_value(self, view: EvaluationContext, key: str) -> ValueT | None:
        """Return the value of `key` in the transaction of `view`, or None."""
        value: ValueT | None = view.rows.get(self.name, key)
        return value

    def write_value(self, view: EvaluationContext, key: str, value: ValueT | None) -> None:
        """Set `key` to `value` in the transaction of `view`. None deletes the key."""
        view.rows.put(self.name, key, value)


class IntegrationState:
    """The integration tables of the session `session_id`. Each method is one transaction, which is not traced."""

    def __init__(self, runtime: Runtime, session_id: str) -> None:
        self._runtime, self._session_id = runtime, session_id

    def get_value(self, table: StateTable[ValueT], key: str) -> ValueT | None:
        """Return the value of `key` in `table`, or None."""
        return self._runtime.inspect_state(self._session_id, {}, lambda view: table.read_value(view, key))

    def get_values(self, table: StateTable[ValueT], keys: Sequence[str]) -> list[ValueT | None]:
        """Return the value of each of `keys` in `table`, with None for a missing key."""
        return self._runtime.inspect_state(self._session_id, {}, lambda view: view.rows.get_many(table.name, keys))

    def list_keys(self, table: StateTable[ValueT]) -> list[str]:
        """Return every key in `table`."""
        return self._runtime.inspect_state(
            self._session_id, {}, lambda view: [key for key, _ in view.rows.scan(table.name)]
        )

    def set_value(self, table: StateTable[ValueT], key: str, value: ValueT | None) -> None:
        """Set `key` in `table` to `value`. None deletes the key."""
        self._runtime.run_transaction(self._session_id, {}, lambda view, _: table.write_value(view, key, value))

    def update_value(
        self, table: StateTable[ValueT], key: str, update: Callable[[ValueT | None], ValueT | None]
    ) -> ValueT | None:
        """Atomically replace the value of `key` in `table` with `update(value)`, and return the new value."""

        def update_in_transaction(view: EvaluationContext, events: object) -> ValueT | None:
            value = update(table.read_value(view, key))
            table.write_value(view, key, value)
            return value

        return self._runtime.run_transaction(self._session_id, {}, update_in_transaction)
