"""Transactions that share one SQLite commit, and the cache that they read through."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain

from gatekeeper.errors import StoreError
from gatekeeper.stores.base import REENTERED
from gatekeeper.stores.encoding import encode_key
from gatekeeper.stores.sql_rows import (
    ABSENT,
    DELETE_ROW,
    ON_CONFLICT_UPDATE,
    SELECT_RANGE,
    SELECT_ROW,
    Address,
    CacheEntry,
    Connection,
    EncodedWrites,
    QueryResult,
    RowCache,
    SqlRows,
    SqlTransaction,
    decode_entry,
)

# Each number of rows up to this is a statement that a connection prepares and keeps.
_MAX_ROWS_PER_STATEMENT = 64
_SELECT_ANY_ROW = "SELECT 1 FROM gatekeeper_rows WHERE scope = ? LIMIT 1"


@cache
def _build_upsert(row_count: int) -> str:
    """Return the SQL statement that inserts or updates `row_count` rows."""
    return f"INSERT INTO gatekeeper_rows VALUES {', '.join(['(?, ?, ?)'] * row_count)} {ON_CONFLICT_UPDATE}"


class SqliteCache(RowCache):
    """A connection's cache. It knows which entries are current, because SQLite reports other connections' commits."""

    def __init__(self) -> None:
        super().__init__()
        # None after a rollback, which may leave entries that were never committed.
        self.data_version: int | None = None
        self.current_entries: dict[bytes, dict[Address, CacheEntry]] = {}
        # The scopes that have no stored row outside `current_entries`, because this connection found them empty.
        self.complete_scopes: set[bytes] = set()

    def validate_entries(self, data_version: int) -> None:
        """Mark every entry as stale if `data_version` has changed."""
        if self.clear_if_full() or data_version != self.data_version:
            self.current_entries, self.complete_scopes, self.data_version = {}, set(), data_version

    def delete_scope(self, scope: bytes) -> None:
        super().delete_scope(scope)
        self.current_entries.pop(scope, None)
        self.complete_scopes.discard(scope)


class CommitGroup:
    """One SQLite transaction on `connection`, with the buffered writes of the transactions that have ended in it."""

    def __init__(
        self, connection: Connection, row_cache: SqliteCache, create_error: Callable[[object], StoreError]
    ) -> None:
        self._connection, self.cache, self._create_error = connection, row_cache, create_error
        self.writes: EncodedWrites = {}
        self.has_open_transaction = False
        self._failure: sqlite3.Error | None = None

    def send_statement(self, sql: str, *parameters: bytes) -> QueryResult:
        """Execute `sql`. After one failure SQLite may have rolled back, so every later statement fails too."""
        if self._failure is None:
            try:
                return self._connection.send_statement(sql, *parameters)
            except sqlite3.Error as error:
                self._failure = error
        raise self._create_error(self._failure) from None

    def wait_for_results(self) -> None:
        """Do nothing: SQLite runs each statement when it is sent."""

    def send_writes(self) -> None:
        """Execute the buffered writes, or raise if any statement of the group has failed."""
        if self._failure:
            raise self._create_error(self._failure)
        rows = []
        for address, value in self.writes.items():
            if value is None:
                self.send_statement(DELETE_ROW, *address)
            else:
                rows.append((*address, value))
        self.writes.clear()
        for start in range(0, len(rows), _MAX_ROWS_PER_STATEMENT):
            batch = rows[start : start + _MAX_ROWS_PER_STATEMENT]
            self.send_statement(_build_upsert(len(batch)), *chain.from_iterable(batch))


class SqliteTransaction(SqlTransaction):
    """A context that adds its writes to `group` if its block raises nothing."""

    def __init__(self, group: CommitGroup, session: str, now: float | None) -> None:
        if group.has_open_transaction:
            raise StoreError(REENTERED)
        super().__init__(group.cache, session)
        self.connection = self._group = group
        self._now = now
        for rows in self.scopes:
            rows.read = group.cache.current_entries.setdefault(rows.scope, {})

    def __enter__(self) -> tuple[SqlRows, SqlRows]:
        self._group.has_open_transaction = True
        return self.scopes

    def __exit__(self, error_type: type[BaseException] | None, error: object, traceback: object) -> None:
        try:
            if error_type is None and (self._now is not None or self.scopes[0].written or self.scopes[1].written):
                self._group.writes.update(self.encode_writes(self._now))
                for rows in self.scopes:
                    for address in rows.written:
                        rows.read[address] = rows.cached[address]
        finally:
            self._group.has_open_transaction = False
            self.close_rows()

    def load_rows(self, rows: SqlRows, addresses: Sequence[Address]) -> None:
        complete_scopes = self._group.cache.complete_scopes
        if not rows.cached and not self.run_query(_SELECT_ANY_ROW, rows.scope):
            complete_scopes.add(rows.scope)
        for address in addresses:
            entry = ABSENT
            if rows.scope not in complete_scopes:
                key, is_hashed = encode_key(*address)
                if result := self._group.send_statement(SELECT_ROW, rows.scope, key):
                    entry = decode_entry(result[0][0], is_hashed, rows.cached.get(address, ABSENT))
            rows.read[address] = entry
            self.cache.put_entry(rows.cached, address, entry)

    def read_range(self, rows: SqlRows, prefix: bytes, is_one_table: bool = True) -> QueryResult:
        return self.run_query(SELECT_RANGE, rows.scope, prefix, prefix + b"\xff")

    def run_query(self, sql: str, *parameters: bytes) -> QueryResult:
        self._group.send_writes()
        return self._group.send_statement(sql, *parameters)
