"""State in this process's memory.

Rows are changed in place. Each version of a scope stores the values that the next transaction overwrote, so a
snapshot still reads the old state. A version without references is garbage-collected.

A session may have a log of deferred writes, which is applied before any transaction or snapshot reads its rows.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from gatekeeper.errors import StoreError
from gatekeeper.state.rows import RowKey, Scopes
from gatekeeper.stores import forking
from gatekeeper.stores.base import REENTERED, BeforeDelete, Store

Tables = dict[str, dict[Any, Any]]
_NO_ROWS: dict[Any, Any] = {}


class _Version:
    """A scope as it was before the writes in `overwritten` and all later ones."""

    __slots__ = ("next", "overwritten", "tables")

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.overwritten: dict[tuple[str, RowKey], Any] = {}
        self.next: _Version | None = None

    def get(self, table: str, key: RowKey) -> Any:
        """Return the value that the row `key` in `table` had at this version."""
        # A writer notes the old value before it changes the row, so reading in this order needs no lock.
        value = self.tables.get(table, _NO_ROWS).get(key)
        if not self.overwritten:
            return value
        version: _Version | None = self
        while version and version.overwritten:
            if (table, key) in version.overwritten:
                return version.overwritten[table, key]
            version = version.next
        return value

    def get_many(self, table: str, keys: Sequence[RowKey]) -> list[Any]:
        return [self.get(table, key) for key in keys]

    def scan(self, table: str) -> Iterable[tuple[Any, Any]]:
        """Return the (key, value) pairs that `table` had at this version."""
        rows, previous_values = self.tables.get(table, _NO_ROWS).copy(), {}  # type: ignore[var-annotated]
        version: _Version | None = self
        while version and version.overwritten:
            for (name, key), value in version.overwritten.copy().items():
                if name == table:
                    previous_values.setdefault(key, value)
            version = version.next
        return [(key, value) for key, value in (rows | previous_values).items() if value is not None]

    def put(self, table: str, key: RowKey, value: Any) -> None:
        """Raise StoreError, since a snapshot is read-only."""
        raise StoreError("a snapshot cannot be written")


class _Scope:
    """The live rows, used only under the store's lock."""

    __slots__ = ("last_used", "log", "tables", "version")

    def __init__(self) -> None:
        self.tables: Tables = defaultdict(dict)
        self.version = _Version(self.tables)
        self.last_used = 0.0
        # None, or a `session.call_log.CallLog`.
        self.log: Any = None

    def get(self, table: str, key: RowKey) -> Any:
        return self.tables[table].get(key)

    def get_many(self, table: str, keys: Sequence[RowKey]) -> list[Any]:
        return list(map(self.tables[table].get, keys))

    def scan(self, table: str) -> Iterable[tuple[Any, Any]]:
        return self.tables.get(table, _NO_ROWS).items()

    def list_tables(self, prefix: str) -> Iterable[str]:
        return [table for table in self.tables if table.startswith(prefix)]

    def put(self, table: str, key: RowKey, value: Any) -> None:
        """Write the row `key` in `table`, keeping its old value for snapshots and rollback. None deletes it."""
        rows = self.tables[table]
        self.version.overwritten.setdefault((table, key), rows.get(key))
        if value is None:
            rows.pop(key, None)
            if not rows:  # an index table may be named after a key
                del self.tables[table]
        else:
            rows[key] = value

    def roll_back(self) -> None:
        """Undo the writes of the current version."""
        for (table, key), value in self.version.overwritten.items():
            self.put(table, key, value)

    def end_version(self) -> None:
        """Begin a new version. The current one must have writes."""
        self.version.next = self.version = _Version(self.tables)

    def write_version(self, write_rows: Callable[[], object]) -> None:
        """Call `write_rows` outside a transaction, and keep its writes to this scope unless it raises."""
        try:
            write_rows()
        except BaseException:
            self.roll_back()
            raise
        finally:
            if self.version.overwritten:
                self.end_version()

    def apply_log(self, shared: _Scope) -> None:
        """Write the rows of `log`, and clear it. It may read `shared`, but not write it."""
        self.write_version(partial(self.log.write_rows, (self, shared)))
        self.log = None


class _Transaction:
    """Holds the store's lock, and commits or rolls back on exit."""

    __slots__ = ("now", "reads_history", "session", "store")

    def __init__(self, store: MemoryStore, session: str, now: float | None, reads_history: bool = True) -> None:
        self.store = store
        self.reads_history = reads_history
        self.session = session
        self.now = now

    def __enter__(self) -> Scopes:
        store = self.store
        store.lock.acquire()
        try:
            if store.open_scope is not None:
                raise StoreError(REENTERED)
            scope = store.sessions.get(self.session) or _Scope()
            if scope.log is not None and (self.reads_history or scope.log.running):
                scope.apply_log(store.shared)
        except BaseException:
            store.lock.release()
            raise
        store.open_scope = scope
        return scope, store.shared

    def __exit__(self, error_type: type[BaseException] | None, error: object, traceback: object) -> None:
        store = self.store
        scope, shared = store.open_scope, store.shared
        assert scope is not None
        try:
            if error_type is not None:
                scope.roll_back()
                shared.roll_back()
            elif self.now is not None:
                store.sessions[self.session] = scope
                scope.last_used = self.now
            if scope.version.overwritten:
                scope.end_version()
            if shared.version.overwritten:
                shared.end_version()
        finally:
            store.open_scope = None
            store.lock.release()


class MemoryStore(Store):
    blocks = False

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # The session's rows of the transaction in progress, if there is one.
        self.open_scope: _Scope | None = None
        self.sessions: dict[str, _Scope] = {}
        self.shared = _Scope()
        forking.register_store(self)

    def transaction(self, session: str, now: float | None, writes: bool = True) -> _Transaction:
        return _Transaction(self, session, now)

    def snapshot(self, session: str) -> Scopes | None:
        scope = self.sessions.get(session)
        if scope is None:
            return None
        session_version, shared = scope.version, self.shared.version
        # The two are current unless there is a log or a writer. A log is cleared only after its rows are written.
        if scope.log is not None or session_version.overwritten or shared.overwritten:
            with self.lock:
                if scope.log is not None:
                    scope.apply_log(self.shared)
                return scope.version, self.shared.version
        return session_version, shared

    def list_idle_sessions(self, since: float) -> list[str]:
        with self.lock:
            return [session for session, scope in self.sessions.items() if scope.last_used < since]

    def drop(
        self, session: str, unless_used_since: float | None = None, before_delete: BeforeDelete | None = None
    ) -> bool:
        # `before_delete` reads approvals, limits and running calls, but no finished call.
        with _Transaction(self, session, None, reads_history=False):
            scope = self.sessions.get(session)
            if scope is None or (unless_used_since is not None and scope.last_used >= unless_used_since):
                return False
            if before_delete and not before_delete(scope, self.shared):
                return False
            del self.sessions[session]
            return True
