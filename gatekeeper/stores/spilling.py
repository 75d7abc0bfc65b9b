"""The `memory://` store of a server: a bounded cache of rows, over a temporary file that ends with the process.

No row is discarded, since a missing fact, charge or approval could turn a denial into an allow.
"""

from __future__ import annotations

import sqlite3
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from gatekeeper.errors import StoreError
from gatekeeper.state.rows import RowKey
from gatekeeper.stores import encoding
from gatekeeper.stores.base import NO_SESSION, REENTERED, BeforeDelete, Store
from gatekeeper.stores.encoding import SHARED

# Counted as JSON. The Python objects take several times as much.
MAX_CACHED_BYTES = 8 * 2**20
# A scope's changes are written to the file in batches of this size, so that no eviction takes long.
_MAX_DIRTY_BYTES = 64 * 2**10
_ROW_OVERHEAD_BYTES, _SCOPE_OVERHEAD_BYTES = 128, 1024
_NOT_CACHED: Any = object()

Address = tuple[str, RowKey]


class _SpillFile:
    """A private SQLite database, whose file is created on demand and has no name."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = MEMORY; PRAGMA secure_delete = ON;"
            "CREATE TABLE rows (scope BLOB, key BLOB, value BLOB, PRIMARY KEY (scope, key))"
        )

    def read_value(self, scope: bytes, key: bytes) -> bytes | None:
        rows = self._select_rows("key = ?", scope, key)
        return rows[0][1] if rows else None

    def read_prefix(self, scope: bytes, prefix: bytes) -> list[tuple[bytes, bytes]]:
        """Return the (key, value) pairs of `scope` whose keys start with `prefix`."""
        return self._select_rows("key > ? AND key < ?", scope, prefix, prefix + b"\xff")

    def _select_rows(self, condition: str, *parameters: bytes) -> list[tuple[bytes, bytes]]:
        sql = f"SELECT key, value FROM rows WHERE scope = ? AND {condition}"
        try:
            return self._database.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"cannot read the store's temporary file: {error}") from None

    def write_rows(self, rows: Sequence[tuple[bytes, bytes, bytes | None]], deleted_scope: bytes = b"") -> None:
        """Atomically delete `deleted_scope` and write the (scope, key, value) `rows`. A value of None deletes."""
        try:
            with self._database as database:
                database.execute("DELETE FROM rows WHERE scope = ?", [deleted_scope])
                database.executemany("DELETE FROM rows WHERE scope = ? AND key = ?", [r[:2] for r in rows if not r[2]])
                database.executemany("REPLACE INTO rows VALUES (?, ?, ?)", [row for row in rows if row[2]])
        except sqlite3.Error as error:
            raise StoreError(f"cannot write the store's temporary file: {error}") from None

    def close(self) -> None:
        self._database.close()


class _CachedScope:
    """The cached rows of one scope. Unless `is_complete`, the file may hold others."""

    def __init__(self, file: _SpillFile, name: bytes, is_complete: bool) -> None:
        self.file, self.name, self.is_complete = file, name, is_complete
        self.last_used: float | None = None
        self.tables: dict[str, dict[Any, Any]] = defaultdict(dict)
        # The rows that the file lacks.
        self.dirty: set[Address] = set()
        self.overwritten: dict[Address, Any] = {}
        # Upper bounds: an overwritten row is counted again. `counted_bytes` is the part in the store's total.
        self.cached_bytes, self.dirty_bytes, self.counted_bytes = _SCOPE_OVERHEAD_BYTES, 0, 0

    def get(self, table: str, key: RowKey) -> Any:
        """Return the value of the row `key` in `table` from the cache, or else load it from the file."""
        value = self.tables[table].get(key, None if self.is_complete else _NOT_CACHED)
        if value is _NOT_CACHED:
            stored = self.file.read_value(self.name, encoding.encode_key(table, key)[0])
            value = self.tables[table][key] = encoding.load_json(stored)[1] if stored else None
            self.cached_bytes += _ROW_OVERHEAD_BYTES + len(stored or str(key))
        return value

    def get_many(self, table: str, keys: Sequence[RowKey]) -> list[Any]:
        return [self.get(table, key) for key in keys]

    def scan(self, table: str) -> Iterable[tuple[Any, Any]]:
        stored = () if self.is_complete else self.file.read_prefix(self.name, encoding.encode_table_prefix(table))
        pairs = (encoding.load_json(pair) for _, pair in stored)
        rows = {tuple(key) if type(key) is list else key: value for key, value in pairs}
        rows |= self.tables.get(table, {})  # an index table is named after a key, so a scan must not create it
        return [row for row in rows.items() if row[1] is not None]

    def list_tables(self, prefix: str) -> Iterable[str]:
        stored = self.file.read_prefix(self.name, encoding.encode_table_prefix(prefix).removesuffix(b'" '))
        cached = {table for table, rows in self.tables.items() if rows and table.startswith(prefix)}
        return cached | {encoding.decode_table(key) for key, _ in stored}

    def put(self, table: str, key: RowKey, value: Any) -> None:
        rows = self.tables[table]
        self.overwritten.setdefault((table, key), rows.get(key, _NOT_CACHED))
        rows[key] = value

    def measure_writes(self) -> int:
        """Return the size in bytes of this transaction's writes, or raise StoreError if one cannot be stored."""
        if not self.overwritten:
            return 0
        tables = self.tables
        rows = [(key, tables[table][key]) for table, key in self.overwritten]
        return len(encoding.dump_json(rows)) + _ROW_OVERHEAD_BYTES * len(rows)

    def commit_writes(self, byte_count: int) -> None:
        """Keep this transaction's writes, whose size is `byte_count`, and mark them as not yet in the file."""
        self.cached_bytes += byte_count
        self.dirty_bytes += byte_count
        self.dirty.update(self.overwritten)
        self.overwritten.clear()

    def roll_back_writes(self) -> None:
        for (table, key), value in self.overwritten.items():
            if value is _NOT_CACHED:
                del self.tables[table][key]
            else:
                self.tables[table][key] = value
        self.overwritten.clear()

    def flush_rows(self) -> None:
        """Write the dirty rows and the time of last use to the file."""
        rows = []
        for table, key in self.dirty:
            value = self.tables[table][key]
            stored = None if value is None else encoding.dump_json((key, value))
            rows.append((self.name, encoding.encode_key(table, key)[0], stored))
        if self.last_used is not None:
            rows.append((encoding.LAST_USED, self.name, encoding.dump_json(self.last_used)))
        self.file.write_rows(rows)
        self.dirty, self.dirty_bytes = set(), 0


class _Transaction:
    """Holds the lock of `store`, and commits or rolls back on exit."""

    __slots__ = ("_now", "_scopes", "_session", "_store")

    def __init__(self, store: SpillingStore, session: str, now: float | None) -> None:
        self._store, self._session, self._now = store, session, now

    def __enter__(self) -> tuple[_CachedScope, _CachedScope]:
        self._store.lock.acquire()
        try:
            self._scopes = self._store.open_scopes(self._session, may_grow=self._now is not None)
        except BaseException:
            self._store.lock.release()
            raise
        return self._scopes

    def __exit__(self, error_type: type[BaseException] | None, error: object, traceback: object) -> None:
        scope, shared = self._scopes
        try:
            if error_type is None:
                byte_count = scope.measure_writes()
                if shared.overwritten:
                    shared.commit_writes(shared.measure_writes())
                if byte_count:
                    scope.commit_writes(byte_count)
                if self._now is not None:
                    scope.last_used = self._now
        finally:
            try:
                self._store.close_scopes(self._scopes)
            finally:
                self._store.lock.release()


class SpillingStore(Store):
    """Caches up to `max_bytes` of rows, and evicts the least recently used scopes to a temporary file."""

    blocks = False

    def __init__(self, max_bytes: int = MAX_CACHED_BYTES) -> None:
        self._max_bytes, self._cached_bytes = max_bytes, 0
        self.lock, self._in_transaction = threading.RLock(), False
        self._file = _SpillFile()
        # The least recently used comes first.
        self._scopes = OrderedDict({SHARED: _CachedScope(self._file, SHARED, True)})

    def transaction(self, session: str, now: float | None, *, writes: bool = True) -> _Transaction:
        return _Transaction(self, session, now)

    def open_scopes(self, session: str, may_grow: bool) -> tuple[_CachedScope, _CachedScope]:
        """Begin a transaction, and return the scope of `session` and the shared one. The caller holds `lock`."""
        if self._in_transaction:
            raise StoreError(REENTERED)
        if may_grow and self._cached_bytes > self._max_bytes:
            self._evict_scopes()  # while the file cannot be written, sessions cannot grow
        name, cached = encoding.encode_session_scope(session), self._scopes
        scopes = cached.get(name) or self._load_scope(name), cached.get(SHARED) or self._load_scope(SHARED)
        self._in_transaction = True
        return scopes

    def _load_scope(self, name: bytes) -> _CachedScope:
        """Return a new scope `name`, which reads its rows from the file."""
        last_used = self._file.read_value(encoding.LAST_USED, name)
        scope = _CachedScope(self._file, name, is_complete=last_used is None and name != SHARED)
        scope.last_used = encoding.load_json(last_used) if last_used else None
        return scope

    def close_scopes(self, scopes: Sequence[_CachedScope]) -> None:
        """End the transaction: undo its uncommitted writes, cache those of `scopes` that exist, and limit the sizes."""
        self._in_transaction = False
        for scope in scopes:
            if scope.overwritten:
                scope.roll_back_writes()
            self._cached_bytes -= scope.counted_bytes
            if scope.last_used is not None or scope.name == SHARED:
                self._scopes[scope.name], scope.counted_bytes = scope, scope.cached_bytes
                self._scopes.move_to_end(scope.name)
                self._cached_bytes += scope.counted_bytes
            else:
                self._scopes.pop(scope.name, None)
        try:
            for scope in scopes:
                if scope.dirty_bytes > _MAX_DIRTY_BYTES and scope.name in self._scopes:
                    scope.flush_rows()
            if self._cached_bytes > self._max_bytes:
                self._evict_scopes()
        except StoreError:
            return  # the rows stay cached, and a later transaction reports the error

    def _evict_scopes(self) -> None:
        """Move the least recently used scopes to the file until the cache is within its size limit."""
        while self._cached_bytes > self._max_bytes:
            scope = next(iter(self._scopes.values()))
            scope.flush_rows()
            self._cached_bytes -= self._scopes.pop(scope.name).counted_bytes

    def list_idle_sessions(self, since: float) -> list[str]:
        with self.transaction(NO_SESSION, None, writes=False):
            times = {name: encoding.load_json(used) for name, used in self._file.read_prefix(encoding.LAST_USED, b"")}
            times |= {name: scope.last_used for name, scope in self._scopes.items() if scope.last_used is not None}
        prefix = encoding.encode_session_scope("")
        return [name.removeprefix(prefix).decode() for name, last_used in times.items() if last_used < since]

    def drop(
        self, session: str, unless_used_since: float | None = None, before_delete: BeforeDelete | None = None
    ) -> bool:
        with self.transaction(session, None) as (scope, shared):
            if scope.last_used is None or (unless_used_since is not None and scope.last_used >= unless_used_since):
                return False
            if before_delete and not before_delete(scope, shared):
                return False
            self._file.write_rows([(encoding.LAST_USED, scope.name, None)], deleted_scope=scope.name)
            scope.last_used = None
            return True

    def close(self) -> None:
        with self.lock:
            self._file.close()
