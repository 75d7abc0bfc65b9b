"""Storage of facts and records, such that overlapping, failed and lost calls leave them unknown.

Each table has a logical clock. A write spans the interval from its call's start to its call's end. A fact is true when
some `set` began after every `clear` had ended, false in the opposite case, and otherwise unknown. A write that may or
may not have happened has an end but no start. A running write has no end.

A write to every key, such as `tested(_)`, is one cell with None in its keys. A read consults the exact cell and one
more for each wildcard mask in use, so its cost does not grow with the session.

Ticks are compared only between cells that overlap. So until its first wildcard write, a shared table has one clock for
each key, and calls on different keys write no common row.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from gatekeeper.state.rows import Keys as Keys
from gatekeeper.state.rows import Rows

MAX_UNCERTAIN_WRITES = 16
_METADATA_KEY = "meta"
_NEVER = -1
_FOREVER = float("inf")
# More than any key's clock can be ahead of its table's, so that they can be merged without reading them.
_MAX_KEY_TICKS = 2**40


class Cell(NamedTuple):
    """The write intervals of one fact or record, in logical clock ticks."""

    added_start: int = _NEVER
    added_end: int = 0
    removed_start: int = _NEVER
    removed_end: int = 0
    # The row of an `UncertainWrite` for each running or lost call.
    uncertain_writes: Sequence[Any] = ()
    # The last `Source` to add this.
    source: Any = None


class UncertainWrite(NamedTuple):
    """The write of a running or lost call."""

    call: str
    adds: bool
    # None while the call runs.
    end: int | None
    lease_expiry: float


class Source(NamedTuple):
    """A record's value, and the call that reported it."""

    value: Any
    call: str
    time: float
    # Whether the model saw the result that this came from.
    shown: bool


class TableMetadata(NamedTuple):
    """A table's logical clock, the end of its latest add and remove, and its wildcard masks."""

    clock: int = 0
    added_end: int = 0
    removed_end: int = 0
    # For each kind of pattern that has been written, which keys are wildcards. None while each key has its own clock:
    # those clocks start from `clock`, and `added_end` only tells whether anything was ever added.
    masks: Sequence[Sequence[bool]] | None = ()


_EMPTY_CELL, _EMPTY_METADATA = Cell(), TableMetadata()


def read_cell(rows: Rows, table: str, keys: Keys, now: float) -> tuple[bool | None, Sequence[str], Any]:
    """Return the cell's truth value (None if unknown), the running calls that may change it, and its source."""
    cell = rows.get(table, keys)
    if keys and (metadata := rows.get(table, _METADATA_KEY)) is not None:
        _, _, _, masks = metadata
        if masks:
            cell = _merge_wildcard_cells(rows, table, keys, cell, masks)
    if cell is None:
        return False, (), None
    added_start, added_end, removed_start, removed_end, uncertain_writes, source = cell
    running = []
    for call, adds, end, lease_expiry in uncertain_writes:
        if end is None and now < lease_expiry:
            running.append(call)
        if adds:
            added_end = max(added_end, end or _FOREVER)
        else:
            removed_end = max(removed_end, end or _FOREVER)
    if added_start >= removed_end:
        return True, running, source
    return False if not added_end or removed_start >= added_end else None, running, source


def _merge_wildcard_cells(rows: Rows, table: str, keys: Keys, cell: Any, masks: Sequence[Sequence[bool]]) -> Any:
    """Combine `cell` with the wildcard cells that cover `keys`."""
    for mask in masks:
        pattern: Keys = (None,) * len(keys)
        if not all(mask):
            pattern = tuple(None if is_wildcard else key for is_wildcard, key in zip(mask, keys, strict=True))
        if (wildcard_cell := rows.get(table, pattern)) is not None:
            *times, uncertain_writes, source = cell or _EMPTY_CELL
            *wildcard_times, wildcard_writes, _ = wildcard_cell
            cell = (*map(max, times, wildcard_times), (*uncertain_writes, *wildcard_writes), source)
    return cell


def get_metadata(rows: Rows, table: str) -> TableMetadata:
    """Return the logical clock, the latest write times and the wildcard masks of `table`."""
    row = rows.get(table, _METADATA_KEY)
    return _EMPTY_METADATA if row is None else TableMetadata._make(row)


def get_clock(rows: Rows, table: str) -> int:
    """Return the logical clock of `table`."""
    clock: int = (rows.get(table, _METADATA_KEY) or _EMPTY_METADATA)[0]
    return clock


def start_key_clock(rows: Rows, table: str, keys: Keys) -> dict[str, int]:
    """Give each key of `table` its own clock if possible, and return that of `keys` for `get_start_clock`."""
    metadata = get_metadata(rows, table)
    if metadata.masks or not keys:
        return {}
    if metadata.masks is not None:
        rows.put(table, _METADATA_KEY, metadata._replace(masks=None))
    return {_get_key_clock_name(table, keys): rows.get(f"clock:{table}", keys) or metadata.clock}


def get_start_clock(clocks: Mapping[str, int], table: str, keys: Keys) -> int:
    """Return the clock of `keys` in `table` at a call's start, or a lower bound if `clocks` lacks it."""
    return clocks.get(_get_key_clock_name(table, keys)) or clocks.get(table, 0)


def _get_key_clock_name(table: str, keys: Keys) -> str:
    return f"{table} {orjson.dumps(keys).decode()}"


def list_stored_keys(rows: Rows, table: str) -> Iterator[Keys]:
    """Yield the keys of every cell in `table`."""
    return (keys for keys, _ in rows.scan(table) if keys != _METADATA_KEY)


def keys_overlap(left: Sequence[Any], right: Sequence[Any]) -> bool:
    """Return whether two key patterns can match the same keys. None matches any key."""
    return all(a is None or b is None or a == b for a, b in zip(left, right, strict=True))


def _get_cell(rows: Rows, table: str, keys: Keys) -> Cell:
    """Return the cell stored under `keys` in `table`, or an empty cell if there is none."""
    row = rows.get(table, keys)
    return _EMPTY_CELL if row is None else Cell._make(row)


def _advance_clock(rows: Rows, table: str, keys: Keys, adds: bool | None) -> int:
    """Advance the clock of `keys` for a write that ends now, register its wildcard mask, and return the clock."""
    clock: int
    clock, added_end, removed_end, masks = rows.get(table, _METADATA_KEY) or _EMPTY_METADATA
    if masks is None:
        if None not in keys:
            if adds and not added_end:
                rows.put(table, _METADATA_KEY, (clock, 1, removed_end, None))
            clock = (rows.get(f"clock:{table}", keys) or clock) + 1
            rows.put(f"clock:{table}", keys, clock)
            return clock
        clock += _MAX_KEY_TICKS
        added_end, removed_end, masks = added_end and clock, clock, ()
    clock += 1
    if None in keys and (mask := [key is None for key in keys]) not in masks:
        masks = [*masks, mask]
    rows.put(
        table, _METADATA_KEY, (clock, clock if adds else added_end, clock if adds is False else removed_end, masks)
    )
    return clock


def begin_write(rows: Rows, table: str, keys: Keys, adds: bool, call: str, lease_expiry: float) -> None:
    """Register the write that the running `call` may make to `keys`, until `lease_expiry`."""
    if None in keys:
        _advance_clock(rows, table, keys, None)
    *times, uncertain_writes, source = rows.get(table, keys) or _EMPTY_CELL
    rows.put(table, keys, (*times, (*uncertain_writes, (call, adds, None, lease_expiry)), source))


def remove_uncertain_write(rows: Rows, table: str, keys: Keys, call: str) -> None:
    """Remove the uncertain writes of `call` from the cell, because its outcome is now known."""
    *times, uncertain_writes, source = rows.get(table, keys) or _EMPTY_CELL
    remaining = (*times, tuple([write for write in uncertain_writes if write[0] != call]), source)
    rows.put(table, keys, None if remaining == _EMPTY_CELL else remaining)


def mark_write_lost(rows: Rows, table: str, keys: Keys, adds: bool, call: str) -> None:
    """End the running write of `call` with an unknown result.

    The write keeps its call id, so that a late outcome can withdraw it.
    """
    cell = _get_cell(rows, table, keys)
    writes = list(map(UncertainWrite._make, cell.uncertain_writes))
    other_writes = [write for write in writes if (write.call, write.adds, write.end) != (call, adds, None)]
    if len(other_writes) == len(writes):
        return
    ended_writes = [write for write in other_writes if write.end is not None]
    if len(ended_writes) >= MAX_UNCERTAIN_WRITES:
        other_writes.remove(oldest := ended_writes[0])
        cell = _extend_interval(cell, oldest.adds, oldest.end or 0)
    rows.put(
        table,
        keys,
        cell._replace(uncertain_writes=(*other_writes, (call, adds, _advance_clock(rows, table, keys, adds), 0))),
    )


def _extend_interval(cell: Cell, adds: bool, end: int) -> Cell:
    """Return `cell` with its add interval (or remove interval, unless `adds`) extended to `end`."""
    if adds:
        return cell._replace(added_end=max(cell.added_end, end))
    return cell._replace(removed_end=max(cell.removed_end, end))


def write_uncertain(rows: Rows, table: str, keys: Keys, adds: bool) -> None:
    """Record a write to `keys` that may or may not have happened."""
    rows.put(table, keys, _extend_interval(_get_cell(rows, table, keys), adds, _advance_clock(rows, table, keys, adds)))


def has_conflicting_write(rows: Rows, table: str, keys: Keys, adds: bool, start: int) -> bool:
    """Return whether an opposite write to `keys` has ended since the clock tick `start`."""
    _, added_end, removed_end, masks = rows.get(table, _METADATA_KEY) or _EMPTY_METADATA
    if masks is not None and (removed_end if adds else added_end) <= start:
        return False
    if None in keys:
        return True
    cell = Cell(*(_merge_wildcard_cells(rows, table, keys, rows.get(table, keys), masks or ()) or _EMPTY_CELL))
    lost_ends = (end for _, direction, end, _ in cell.uncertain_writes if end is not None and direction != adds)
    return max((cell.removed_end if adds else cell.added_end, *lost_ends)) > start


def has_newer_read(rows: Rows, table: str, keys: Keys, start: int, start_time: float) -> bool:
    """Return whether a call that began after `start_time` has already reported this record."""
    cell = _get_cell(rows, table, keys)
    return cell.added_end > start and cell.source is not None and Source(*cell.source).time > start_time


def write_cell(rows: Rows, table: str, keys: Keys, adds: bool, start: int | None, source: Source | None) -> None:
    """Add or remove the cell `keys`, over the interval from `start` to now.

    `start` is None if no write conflicted: the write then happens now, after its call's earlier writes.
    """
    end = _advance_clock(rows, table, keys, adds)
    start = end if start is None else start
    added_start, added_end, removed_start, removed_end, uncertain_writes, stored_source = (
        rows.get(table, keys) or _EMPTY_CELL
    )
    if not adds:
        removed_start, removed_end = max(removed_start, start), end
    else:
        # Of two results, the one whose call started later is the more recent.
        stored_source = source if start >= added_start else stored_source
        added_start, added_end = max(added_start, start), end
    rows.put(table, keys, (added_start, added_end, removed_start, removed_end, uncertain_writes, stored_source))
