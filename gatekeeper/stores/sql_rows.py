"""A SQL transaction's rows: read on demand or from a cache, and written at the commit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from gatekeeper.errors import StoreError
from gatekeeper.state.rows import RowKey
from gatekeeper.stores.base import NO_SESSION
from gatekeeper.stores.encoding import (
    LAST_USED,
    SHARED,
    decode_row,
    decode_table,
    decode_value,
    dump_json,
    encode_key,
    encode_row,
    encode_session_scope,
    encode_table_prefix,
    get_fingerprint,
)

SELECT_ROW = "SELECT value FROM gatekeeper_rows WHERE scope = ? AND key = ?"
DELETE_ROW = "DELETE FROM gatekeeper_rows WHERE scope = ? AND key = ?"
SELECT_RANGE = "SELECT key, value FROM gatekeeper_rows WHERE scope = ? AND key > ? AND key < ? ORDER BY key"
ON_CONFLICT_UPDATE = "ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value"

Address = tuple[str, RowKey]
# A row's fingerprint, its decoded value, and its size in a cache.
CacheEntry = tuple[bytes, Any, int]
# By scope and key, the value to store, or None to delete the row.
EncodedWrites = dict[tuple[bytes, bytes], bytes | None]
QueryResult = list[Sequence[Any]]

_ENTRY_OVERHEAD_BYTES = 1024
_MAX_CACHE_BYTES = 32 * 2**20
ABSENT: CacheEntry = (b"", None, _ENTRY_OVERHEAD_BYTES)


class Connection(Protocol):
    """One open transaction. Statements mark their parameters with `?`, and run in the order given."""

    def send_statement(self, sql: str, *parameters: bytes) -> QueryResult:
        """Queue `sql`.

        The returned result may stay empty until `wait_for_results`, so statements share a round trip.
        """

    def wait_for_results(self) -> None: ...


def run_query(connection: Connection, sql: str, *parameters: bytes) -> QueryResult:
    """Run `sql` with `parameters` on `connection`, wait for it, and return its rows."""
    result = connection.send_statement(sql, *parameters)
    connection.wait_for_results()
    return result


def decode_entry(stored: bytes | None, is_hashed: bool, previous: CacheEntry) -> CacheEntry:
    """Return the entry for the value `stored`. It is `previous`, without parsing, if the value is unchanged."""
    if stored is None:
        return ABSENT
    if (fingerprint := get_fingerprint(stored)) == previous[0] and fingerprint:
        return previous
    return fingerprint, decode_value(stored, is_hashed), len(stored) + _ENTRY_OVERHEAD_BYTES


class RowCache:
    """The rows that this process last read or wrote. Another process may have changed them since."""

    def __init__(self) -> None:
        self._scopes: dict[bytes, dict[Address, CacheEntry]] = {}
        self._size = 0

    def get_scope(self, scope: bytes) -> dict[Address, CacheEntry]:
        """Return the mutable dict of the cached entries of `scope`."""
        return self._scopes.setdefault(scope, {})

    def put_entry(self, entries: dict[Address, CacheEntry], address: Address, entry: CacheEntry) -> None:
        """Store `entry` at `address` in `entries`, a result of `get_scope`."""
        previous = entries.get(address)
        self._size += entry[2] - (previous[2] if previous else 0)
        entries[address] = entry

    def delete_scope(self, scope: bytes) -> None:
        self._size -= sum(entry[2] for entry in list(self._scopes.pop(scope, {}).values()))

    def clear_if_full(self) -> bool:
        """Empty the cache if it is over its size limit, and return whether it was."""
        if is_full := self._size > _MAX_CACHE_BYTES:
            self._scopes, self._size = {}, 0
        return is_full


class SqlRows:
    """The rows of `scope` in one transaction."""

    __slots__ = ("cached", "read", "scope", "transaction", "written")

    def __init__(self, transaction: SqlTransaction, scope: bytes) -> None:
        self.transaction: SqlTransaction | None = transaction
        self.scope = scope
        self.cached = transaction.cache.get_scope(scope)
        # The rows that this transaction takes as stored. `load_rows` adds to them.
        self.read: dict[Address, CacheEntry] = {}
        self.written: dict[Address, Any] = {}

    def get_transaction(self) -> SqlTransaction:
        """Return the transaction of these rows, or raise StoreError if it has ended."""
        if self.transaction is None:
            raise StoreError("the transaction has ended")
        return self.transaction

    def get(self, table: str, key: RowKey) -> Any:
        """Return the value of the row `key` in `table`: as written in this transaction, or else as stored."""
        address = table, key
        if address in self.written:
            return self.written[address]
        if address not in self.read:
            self.get_transaction().load_rows(self, (address,))
        return self.read[address][1]

    def get_many(self, table: str, keys: Sequence[RowKey]) -> list[Any]:
        addresses = ((table, key) for key in keys)
        if missing := [address for address in addresses if address not in self.read and address not in self.written]:
            self.get_transaction().load_rows(self, missing)
        return [self.get(table, key) for key in keys]

    def scan(self, table: str) -> Iterable[tuple[Any, Any]]:
        stored = self.get_transaction().read_range(self, encode_table_prefix(table))
        rows = dict(decode_row(table, *row) for row in stored)
        rows.update((key, value) for (name, key), value in self.written.items() if name == table)
        return [(key, value) for key, value in rows.items() if value is not None]

    def list_tables(self, prefix: str) -> Iterable[str]:
        stored = self.get_transaction().read_range(self, encode_table_prefix(prefix).removesuffix(b'" '), False)
        written = {table for table, _ in self.written if table.startswith(prefix)}
        return written | {decode_table(key) for key, _ in stored}

    def put(self, table: str, key: RowKey, value: Any) -> None:
        """Buffer `value` for the row `key` in `table` until the commit. None deletes the row."""
        if self.transaction is None:
            raise StoreError("the transaction has ended")
        self.written[table, key] = value


class SqlTransaction(ABC):
    """The rows of `session` and the shared rows."""

    # Available once the transaction has run a query.
    connection: Connection

    def __init__(self, cache: RowCache, session: str) -> None:
        self.cache, self.session = cache, session
        self.scopes = SqlRows(self, encode_session_scope(session)), SqlRows(self, SHARED)

    @abstractmethod
    def load_rows(self, rows: SqlRows, addresses: Sequence[Address]) -> None:
        """Add each of `addresses` to `rows.read`."""

    @abstractmethod
    def read_range(self, rows: SqlRows, prefix: bytes, is_one_table: bool = True) -> QueryResult:
        """Return the stored (key, value) pairs in the scope of `rows` whose key starts with `prefix`."""

    @abstractmethod
    def run_query(self, sql: str, *parameters: bytes) -> QueryResult:
        """Return the result of `sql`, run with the session locked."""

    def encode_writes(self, now: float | None) -> EncodedWrites:
        """Return the written rows, with `now` as the session's time of last use, and put them in the cache."""
        writes: EncodedWrites = {}
        entries = []
        for rows in self.scopes:
            for address, value in rows.written.items():
                if value is None:
                    writes[rows.scope, encode_key(*address)[0]], entry = None, ABSENT
                else:
                    key, stored = encode_row(*address, value)
                    writes[rows.scope, key] = stored
                    entry = get_fingerprint(stored), value, len(stored) + _ENTRY_OVERHEAD_BYTES
                entries.append((rows.cached, address, entry))
        if now is not None:
            writes[LAST_USED, self.session.encode()] = dump_json(now)
        # Only now, since a value that cannot be encoded must leave the cache unchanged.
        for cached, address, entry in entries:
            self.cache.put_entry(cached, address, entry)
        return writes

    @property
    def has_session(self) -> bool:
        """Whether this transaction belongs to a session, as opposed to using only the shared rows."""
        return self.session != NO_SESSION

    def close_rows(self) -> None:
        """Detach the row objects from this transaction, so that later access raises StoreError."""
        for rows in self.scopes:
            rows.transaction, rows.read = None, {}
