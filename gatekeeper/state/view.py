"""Reads a session's state at one moment."""

from collections.abc import Callable, Sequence
from typing import Any

import orjson

from gatekeeper.policy.model import Declaration, Policy
from gatekeeper.state import cells
from gatekeeper.state.rows import CallReservation, Rows, Scopes, SessionHeader

_NEW_SESSION_HEADER = SessionHeader(token="", policy_digest="", call_count=0, epoch=0, running={})


class StateView:
    """A session's rows and the shared rows, within one transaction."""

    # Values from outside the session, by key. A replay supplies them in advance.
    external_values: dict[str, Any] | None = None

    def __init__(self, policy: Policy, scopes: Scopes, context: dict[str, Any], now: float) -> None:
        self.policy = policy
        self.rows, self.shared = scopes
        self.context = context
        self.now = now
        self.variables: dict[Any, Any] = {}
        # (declaration, keys, True or False or None, source), in the order read.
        self.reads: list[tuple[Declaration, cells.Keys, bool | None, Any]] = []
        header = self.rows.get("session", "head")
        self.header: SessionHeader = (
            header if type(header) is SessionHeader else SessionHeader(*header or _NEW_SESSION_HEADER)
        )

    @property
    def epoch(self) -> int:
        """The session's change counter, which increases whenever a repeated call could give a different result."""
        return self.header.epoch

    @property
    def locale(self) -> Any:
        return self.context.get("locale") or self.policy.locale

    def get_scope(self, shared: bool) -> Rows:
        """Return the shared rows if `shared`, otherwise the session's own."""
        return self.shared if shared else self.rows

    def save_header(self, header: SessionHeader) -> None:
        self.header = header
        self.rows.put("session", "head", header)

    def increment_epoch(self) -> None:
        """Increment the session's change counter, so that earlier calls no longer count as repeats."""
        self.save_header(self.header._replace(epoch=self.epoch + 1))

    def get_reservations(self) -> dict[str, CallReservation]:
        """Return the reservation of each of the session's running calls whose lease has not expired."""
        reservations = ((call, CallReservation.from_row(row)) for call, row in self.header.running.items())
        return {call: reservation for call, reservation in reservations if self.now < reservation.lease_expiry}

    def read_cell(self, declaration: Declaration, keys: cells.Keys) -> Sequence[Any]:
        """Read a cell as `cells.read_cell` does, treating a record older than its `max_age` as unknown."""
        result: Sequence[Any]
        if declaration.shared:
            result = self.read_external(
                declaration.table, keys, lambda: self._read_shared_cell(declaration.table, keys)
            )
        else:
            result = cells.read_cell(self.rows, declaration.table, keys, self.now)
        truth, running, source = result
        if declaration.max_age and truth:
            _, _, observed_at, _ = source
            if self.now - observed_at > declaration.max_age:
                return None, running, source
        return result

    def _read_shared_cell(self, table: str, keys: cells.Keys) -> Sequence[Any]:
        """Return the truth value, the running writers and the source of the shared cell `keys` in `table`."""
        truth, running, source = cells.read_cell(self.shared, table, keys, self.now)
        # A trace would hold a named tuple as its text, which a replay cannot read back.
        return truth, running, source and tuple(source)

    def was_shown(self, source: Sequence[Any]) -> bool:
        """Return whether this session's model saw the result that `source` came from."""
        _, call, _, shown = source
        return bool(shown) and call.startswith(self.header.token)

    def read_external(self, topic: str, operands: Any, compute_value: Callable[[], Any]) -> Any:
        """Return `compute_value()`, cached under `topic` and `operands` so that a trace can record it.

        This is for values that depend on other sessions or on the machine.
        """
        if self.external_values is None:
            self.external_values = {}
        cache_key = topic + orjson.dumps(operands, str).decode()
        if cache_key not in self.external_values:
            self.external_values[cache_key] = compute_value()
        return self.external_values[cache_key]
