"""The running calls that use shared state.

Each has its own rows, in the table of all such calls and in an index table for each thing that it has read or reserved.
Calls on different keys therefore write different rows, and a look-up reads only the calls that it returns.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from gatekeeper.state import cells
from gatekeeper.state.rows import CallReservation, ReadDependency
from gatekeeper.state.view import StateView

LEASE_SECONDS = 3600.0
ALL_CALLS_TABLE = "running"
# No call with a shared write intent has a lease that expires before the time in this row.
NEXT_SWEEP_ROW = ("session", "next sweep")
# Version 0.1.0 kept all reservations in this row. It is read until the last of those calls has ended.
_LEGACY_ROW = ("session", "running")


def _get_index_table(table: str, keys: Sequence[str | None]) -> str:
    """Return the index table for `keys` in `table`. Keys with a wildcard give the index of the whole table."""
    if not keys or None in keys:
        return f"running:{table}"
    return f"running:{table}:{hashlib.blake2b(orjson.dumps(keys), digest_size=12).hexdigest()}"


def _build_index_entries(reservation: CallReservation) -> dict[str, list[Any]]:
    """Return, by index table, the shared read dependencies or the charged amounts of `reservation`."""
    entries: dict[str, list[Any]] = {}
    for dependency in reservation.read_dependencies:
        if dependency.shared:
            for index_table in {_get_index_table(dependency.table, keys) for keys in (dependency.keys, ())}:
                entries.setdefault(index_table, []).append(dependency)
    for charge in reservation.charges:
        if charge.shared and not charge.is_count:
            entries[_get_index_table(charge.table, [charge.key])] = [charge.amount]
    return entries


def _get_row_key(call: str) -> tuple[str, int]:
    """Return `call` as (session token, number). A store locks such numbered rows by their first part."""
    token, _, number = call.rpartition("-")
    return token, int(number)


def _scan_calls(view: StateView, table: str) -> list[tuple[str, Any]]:
    """Return (call id, row) for each row of the shared `table`, whose keys are (session token, number)."""
    return [(f"{token}-{number}", row) for (token, number), row in view.shared.scan(table)]


def _has_shared_writes(reservation: CallReservation) -> bool:
    """Return whether the call with `reservation` may write a shared fact or record."""
    return any(intent.shared for intent in reservation.write_intents)


def add_reservation(view: StateView, call: str, reservation: CallReservation) -> None:
    """Make the `reservation` of `call` visible to other sessions, if it can affect them."""
    entries, has_writes = _build_index_entries(reservation), _has_shared_writes(reservation)
    if entries or has_writes:
        view.shared.put(ALL_CALLS_TABLE, _get_row_key(call), reservation)
    for index_table, items in entries.items():
        view.shared.put(index_table, _get_row_key(call), (reservation.lease_expiry, items))
    if has_writes and reservation.lease_expiry < (view.shared.get(*NEXT_SWEEP_ROW) or 0):  # the clock went back
        view.shared.put(*NEXT_SWEEP_ROW, reservation.lease_expiry)


def remove_reservation(view: StateView, call: str, reservation: CallReservation) -> None:
    """Delete the shared rows for the `reservation` of `call`."""
    entries = _build_index_entries(reservation)
    if entries or _has_shared_writes(reservation):
        for table in (ALL_CALLS_TABLE, *entries):
            view.shared.put(table, _get_row_key(call), None)
    if call in (legacy_rows := view.shared.get(*_LEGACY_ROW) or {}):
        view.shared.put(*_LEGACY_ROW, {other: row for other, row in legacy_rows.items() if other != call} or None)


def _read_index(view: StateView, table: str, keys: Sequence[str | None]) -> Iterator[tuple[str, Any]]:
    """Yield (call, item) from the index for `keys` in `table`, for the calls whose lease has not expired."""
    index_table = _get_index_table(table, keys)
    rows = _scan_calls(view, index_table)
    for call, row in (view.shared.get(*_LEGACY_ROW) or {}).items():
        rows.append((call, (row[0], _build_index_entries(CallReservation.from_row(row)).get(index_table, ()))))
    # Stores scan in different orders, and the result is traced.
    for call, (lease_expiry, items) in sorted(rows, key=lambda row: (row[1][0], row[0])):
        if view.now < lease_expiry:
            yield from ((call, item) for item in items)


def find_read_dependencies(view: StateView, table: str, keys: cells.Keys) -> list[tuple[str, ReadDependency]]:
    """Return (call, dependency) for the running calls' reads of `keys` in the shared `table`."""
    return [(call, ReadDependency(*item)) for call, item in _read_index(view, table, keys)]


def get_reserved_amounts(view: StateView, table: str, key: str) -> dict[str, float]:
    """Return, by running call, its amount of the shared sum limit in `table` under `key`."""
    return dict(_read_index(view, table, [key]))


def release_expired_reservations(view: StateView) -> None:
    """Delete the reservations whose lease has expired, and mark their shared writes as lost.

    A store need not lock NEXT_SWEEP_ROW or the scan of ALL_CALLS_TABLE. A concurrent reservation that this misses is
    released by a later sweep, and until then its writes stay unknown.
    """
    if view.now < (view.shared.get(*NEXT_SWEEP_ROW) or 0):
        return
    next_sweep = view.now + LEASE_SECONDS
    for call, row in [*_scan_calls(view, ALL_CALLS_TABLE), *(view.shared.get(*_LEGACY_ROW) or {}).items()]:
        reservation = CallReservation.from_row(row)
        if reservation.lease_expiry <= view.now:
            for intent in reservation.write_intents:
                if intent.shared:
                    cells.mark_write_lost(view.shared, intent.table, intent.keys, intent.adds, call)
            remove_reservation(view, call, reservation)
        elif _has_shared_writes(reservation):
            next_sweep = min(next_sweep, reservation.lease_expiry)
    view.shared.put(*NEXT_SWEEP_ROW, next_sweep)
