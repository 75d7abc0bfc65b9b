"""The charges of one limit under one key, stored so that any number of them can expire in a few reads.

Charges are numbered in order, and form the leaves of a tree. An entry is (time, amount): one charge at level 0, and
above that the latest time and the sum of a full node. The head row holds the total and the newest leaf node, so most
charges read and write only that row.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from gatekeeper.errors import StoreError
from gatekeeper.expr.values import add, subtract
from gatekeeper.state.rows import RowKey, Rows

Node = Sequence[Sequence[float]]

_FANOUT = 16
# One charge deletes at most this many expired leaf nodes, which bounds its latency.
_MAX_DELETED_LEAVES = 2
_EMPTY_HEAD = (0, 0, 0, 0, ())


def _append_entry(node: Node, position: int, entry: Sequence[float]) -> Node:
    """Return `node` with `entry` at `position`. A gap, left by charges that expired early, is padded."""
    return (*node, *((0, 0),) * (position - len(node)), entry)


class ChargeWindow:
    """The charges under `key` in `table`. Changes reach `rows` only through `save_rows`."""

    __slots__ = ("_changed_rows", "_deleted_end", "_end", "_first", "_key", "_rows", "_table", "_tail", "total")

    def __init__(self, rows: Rows, table: str, key: str) -> None:
        self._rows, self._table, self._key = rows, table, key
        self._changed_rows: dict[RowKey, Any] = {}
        head = rows.get(table, key) or _EMPTY_HEAD
        self.total: float
        self._first: int
        self._end: int
        self._deleted_end: int
        self._tail: Node
        if len(head) == len(_EMPTY_HEAD):
            # `total` covers the indices from `_first` up to `_end`. The nodes before `_deleted_end` are deleted.
            self.total, self._first, self._end, self._deleted_end, self._tail = head
        else:
            self._import_charge_rows(*head)

    def _import_charge_rows(self, total: float, first: int, end: int) -> None:
        """Build the tree from the format of version 0.1.0, which has one row for each charge."""
        self.total, self._first, self._end, self._deleted_end, self._tail = 0, first, first, first - first % _FANOUT, ()
        keys = [(self._key, index) for index in range(first, end)]
        for time, amount in self._rows.get_many(self._table, keys):
            self.append_charge(time, amount)
        self._changed_rows.update(dict.fromkeys(keys))

    def _get_node(self, level: int, index: int) -> Node:
        """Return the entries of the node at `level` that covers the charge `index`."""
        number = index // _FANOUT ** (level + 1)
        if not level and number == (self._end - 1) // _FANOUT:
            return self._tail
        key = self._key, level, number
        return self._changed_rows.get(key) or self._rows.get(self._table, key) or ()

    def _set_node(self, level: int, index: int, node: Node | None) -> None:
        """Buffer `node` as the tree node at `level` that covers the charge `index`. None deletes it."""
        self._changed_rows[self._key, level, index // _FANOUT ** (level + 1)] = node

    def skip_charges(self, is_skipped: Callable[[float, float], bool]) -> float | None:
        """Remove the oldest charges while `is_skipped(time, total without it)`, and return the next one's time.

        `is_skipped` must stay false after its first false result. The result is None if no charge remains.
        """
        level = 0
        while self._first < self._end:
            span = _FANOUT**level
            entries = self._get_node(level, self._first)[self._first // span % _FANOUT :]
            if not (entries or level):
                raise StoreError(f"the store is corrupt: {self._table} has no row for the charge {self._first}")
            for time, amount in entries:
                remaining = max(subtract(self.total, amount), 0)
                if not is_skipped(time, remaining):
                    if not level:
                        return time
                    level -= 1
                    break
                self.total, self._first = remaining, self._first + span
            else:
                is_node_exhausted = entries and not self._first % (span * _FANOUT)
                level = level + 1 if is_node_exhausted else max(level - 1, 0)
        self.total = 0
        return None

    def expire_charges(self, seconds: float, now: float) -> float:
        """Remove the charges that are at least `seconds` old at `now`, and return the remaining total."""
        if self._tail and now >= self._tail[-1][0] + seconds:
            self.total, self._first = 0, self._end
        else:
            self.skip_charges(lambda time, _: now >= time + seconds)
        return self.total

    def append_charge(self, time: float, amount: float) -> int:
        """Add a charge of `amount` at `time`, and return its index."""
        index, tail = self._end, self._tail
        if tail:
            time = max(time, tail[-1][0])  # workers' clocks differ, and a search needs sorted times
            if not index % _FANOUT:
                self._store_tail()
                tail = ()
        self._tail = _append_entry(tail, index % _FANOUT, (time, amount))
        self.total, self._end = add(self.total, amount), index + 1
        return index

    def merge_charge(self, time: float, amount: float) -> int:
        """Add `amount` to the newest charge and move it to `time`, and return its index."""
        if self._first == self._end:
            return self.append_charge(time, amount)
        *earlier, (previous_time, previous_amount) = self._tail
        self._tail = (*earlier, (max(time, previous_time), add(previous_amount, amount)))
        self.total = add(self.total, amount)
        return self._end - 1

    def _store_tail(self) -> None:
        """Move the full tail to its own row, and add an entry to the parent of each node that this fills."""
        level, node, span, last_index = 0, self._tail, _FANOUT, self._end - 1
        self._set_node(level, last_index, node)
        # A search never skips a partly expired node as a whole, so such a node needs no entry.
        while not self._end % span and self._end - span >= self._first:
            entry = node[-1][0], reduce(add, (amount for _, amount in node))
            level += 1
            node = _append_entry(self._get_node(level, last_index), last_index // span % _FANOUT, entry)
            self._set_node(level, last_index, node)
            span *= _FANOUT

    def release_charge(self, index: int, amount: float) -> None:
        """Subtract `amount` from the charge `index`, unless that charge has been removed."""
        if index < self._first:
            return
        self.total = max(subtract(self.total, amount), 0)
        level, span = 0, 1
        while index - index % span >= self._first:
            node, position = self._get_node(level, index), index // span % _FANOUT
            if position >= len(node):
                return
            time, charged = node[position]
            changed = (*node[:position], (time, max(subtract(charged, amount), 0)), *node[position + 1 :])
            if node is self._tail:
                self._tail = changed
                return
            self._set_node(level, index, changed)
            level, span = level + 1, span * _FANOUT

    def save_rows(self) -> None:
        """Write the changed rows, and delete some nodes whose charges have all been removed."""
        if self._deleted_end + _FANOUT <= self._first:
            self._delete_expired_nodes()
        for key, value in self._changed_rows.items():
            self._rows.put(self._table, key, value)
        self._rows.put(self._table, self._key, (self.total, self._first, self._end, self._deleted_end, self._tail))

    def _delete_expired_nodes(self) -> None:
        """Delete up to _MAX_DELETED_LEAVES fully expired leaf nodes, and the parents that they leave empty."""
        for _ in range(_MAX_DELETED_LEAVES):
            if self._deleted_end + _FANOUT > min(self._first, self._end - 1):
                return
            self._deleted_end += _FANOUT
            level = 0
            while not self._deleted_end % _FANOUT ** (level + 1):
                self._set_node(level, self._deleted_end - 1, None)
                level += 1
