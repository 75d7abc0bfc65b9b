"""A PostgreSQL transaction: which advisory locks it takes, and how it reads its rows in one round trip.

`run_optimistically` runs a function on cached rows, then locks and fetches what it accessed. If the rows differ, the
function runs again on the fetched ones. Any other access to shared rows locks the whole shared scope.

No deadlock is possible, because a transaction waits only for its session's lock and then for shared-scope locks in
ascending order. If a lock that it needs later is taken, it releases those and acquires them all again.
"""

import hashlib
import struct
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

import psycopg

from gatekeeper.errors import StoreError
from gatekeeper.state.shared_calls import ALL_CALLS_TABLE, NEXT_SWEEP_ROW
from gatekeeper.stores.encoding import DIGEST_LENGTH, SHARED, encode_key, encode_table_prefix, has_digest
from gatekeeper.stores.sql import SELECT_VERSION, check_version
from gatekeeper.stores.sql_rows import (
    ABSENT,
    ON_CONFLICT_UPDATE,
    SELECT_RANGE,
    Address,
    CacheEntry,
    Connection,
    QueryResult,
    RowCache,
    SqlRows,
    SqlTransaction,
    decode_entry,
)

T = TypeVar("T")
# By lock id, whether the lock is exclusive.
Locks = dict[bytes, bool]

# Later attempts fetch each row as they read it, so that a long chain of dependent reads does not repeat the function.
_CACHED_ATTEMPT_COUNT = 2
# The server's lock table is small, so a transaction that needs more locks than this takes the whole shared scope.
_MAX_LOCK_COUNT = 128
# After a longer wait for locks, an attempt is repeated so that it reads the clock again.
_MAX_CLOCK_AGE_SECONDS = 0.1
_BYTEA, _BIGINT, _BOOLEAN = 17, 20, 16
# Every session reads the shared rows of these tables, and few transactions write them.
_GLOBAL_TABLES = ("session", "tracked")

_LOCK_SESSION = "SELECT CAST(version AS TEXT), pg_advisory_xact_lock(?::bigint) FROM gatekeeper_schema"
_ACQUIRE_LOCKS = (
    "SELECT CASE WHEN is_exclusive THEN pg_{0}advisory_xact_lock(id) ELSE pg_{0}advisory_xact_lock_shared(id) END"
    " FROM unnest(?::bigint[], ?::boolean[]) AS lock (id, is_exclusive)"
)
_WAIT_FOR_LOCKS, _TRY_LOCKS = _ACQUIRE_LOCKS.format(""), _ACQUIRE_LOCKS.format("try_")
# A large value that still has its cached digest is not sent again.
_SELECT_ROWS = (
    f"SELECT (SELECT CASE WHEN digest <> '' AND substr(value, 1, {DIGEST_LENGTH}) = digest THEN digest ELSE value END"
    " FROM gatekeeper_rows AS stored WHERE stored.scope = request.scope AND stored.key = request.key)"
    " FROM unnest(?::bytea[], ?::bytea[], ?::bytea[]) WITH ORDINALITY AS request (scope, key, digest, number)"
    " ORDER BY number"
)
_UPSERT_ROWS = (
    f"INSERT INTO gatekeeper_rows SELECT * FROM unnest(?::bytea[], ?::bytea[], ?::bytea[]) {ON_CONFLICT_UPDATE}"
)
_DELETE_ROWS = (
    "DELETE FROM gatekeeper_rows AS stored USING unnest(?::bytea[], ?::bytea[]) AS request (scope, key)"
    " WHERE stored.scope = request.scope AND stored.key = request.key"
)


def compute_lock_id(name: bytes) -> bytes:
    """Return the advisory lock for `name`, as a binary bigint."""
    return hashlib.sha256(b"gatekeeper " + name).digest()[:8]


_SCOPE_LOCK = compute_lock_id(SHARED)
_SWEEP_SCAN_LOCK = compute_lock_id(encode_table_prefix(ALL_CALLS_TABLE))


def _encode_array(items: Sequence[bytes], type_oid: int = _BYTEA) -> bytes:
    """Return `items` in PostgreSQL's binary format for a one-dimensional array."""
    header = struct.pack("!5i", 1, 0, type_oid, len(items), 1)
    return header + b"".join([len(item).to_bytes(4, "big") + item for item in items])


@lru_cache(maxsize=1024)
def _get_table_lock(table: str) -> bytes:
    return compute_lock_id(encode_table_prefix(table))


def _get_row_lock(address: Address) -> bytes:
    """Return the lock for the shared row at `address`. Numbered rows, (key, ..., number), use that of their key."""
    table, key = address
    if type(key) is tuple and key and type(key[-1]) is int and key[0] is not None:
        key = key[0]
    return compute_lock_id(encode_key(table, key)[0])


class PostgresTransaction(SqlTransaction):
    """Without `writes` it takes no locks, because it reads one snapshot.

    It calls `open_connection` before its first statement, with the exclusive locks that it then knows it needs.
    """

    def __init__(
        self,
        open_connection: Callable[[Collection[bytes]], Connection],
        cache: RowCache,
        session: str,
        writes: bool,
        timeout: float,
    ) -> None:
        super().__init__(cache, session)
        self._open_connection, self._writes, self._timeout = open_connection, writes, timeout
        self._is_started = self._is_optimistic = self._uses_cache = False
        self._retry_deadline = 0.0
        self._version: QueryResult | None = None
        self._held_locks: Locks = {}
        # The shared rows that `run_optimistically` has locked for writing.
        self._locked_writes: set[Address] = set()
        # What the server has returned, by scope.
        self._fetched_rows: dict[bytes, dict[Address, CacheEntry]] = {rows.scope: {} for rows in self.scopes}
        self._fetched_ranges: dict[bytes, dict[bytes, QueryResult]] = {rows.scope: {} for rows in self.scopes}
        # By scope and prefix, the result that the present attempt has used, and the lock that protects it.
        self._read_ranges: dict[tuple[bytes, bytes], tuple[QueryResult, bytes]] = {}

    def _start_transaction(self, lock_ids: Iterable[bytes] = ()) -> None:
        """Connect, and queue the session's lock and the query for the schema version, unless that has been done.

        `lock_ids` are the exclusive shared-scope locks that will follow.
        """
        if not self._is_started:
            session_locks = [compute_lock_id(self.scopes[0].scope)] if self._writes and self.has_session else []
            self.connection = self._open_connection({*session_locks, *lock_ids})
            self._is_started, self._retry_deadline = True, time.monotonic() + self._timeout
            sql = _LOCK_SESSION if session_locks else SELECT_VERSION
            self._version = self.connection.send_statement(sql, *session_locks)

    def _wait_for_results(self) -> None:
        """Wait for the queued statements, and check the schema version if its query was among them."""
        self.connection.wait_for_results()
        if self._version is not None:
            check_version(self._version)
            self._version = None

    def run_query(self, sql: str, *parameters: bytes) -> QueryResult:
        self._start_transaction()
        result = self.connection.send_statement(sql, *parameters)
        self._wait_for_results()
        return result

    def _lock_scope(self, rows: SqlRows) -> None:
        """Queue the lock on the whole scope of `rows`, unless `run_optimistically` is to lock single rows."""
        self._start_transaction()
        if rows.scope == SHARED and self._writes and not (self._is_optimistic or self._held_locks.get(_SCOPE_LOCK)):
            self._send_locks(_WAIT_FOR_LOCKS, {_SCOPE_LOCK: True})

    def load_rows(self, rows: SqlRows, addresses: Sequence[Address]) -> None:
        fetched = self._fetched_rows[rows.scope]
        if not self._uses_cache:
            self._lock_scope(rows)
            self._fetch_rows([(rows, address) for address in addresses if address not in fetched])
        for address in addresses:
            rows.read[address] = fetched.get(address) or rows.cached.get(address, ABSENT)

    def read_range(self, rows: SqlRows, prefix: bytes, is_one_table: bool = True) -> QueryResult:
        if not self._uses_cache:
            self._lock_scope(rows)
            self._request_range(rows.scope, prefix)
            self._wait_for_results()
        result = self._fetched_ranges[rows.scope].get(prefix, [])
        self._read_ranges[rows.scope, prefix] = result, compute_lock_id(prefix) if is_one_table else _SCOPE_LOCK
        return result

    def _request_range(self, scope: bytes, prefix: bytes) -> None:
        """Queue the query for the rows of `scope` whose keys start with `prefix`, unless already queued."""
        if prefix not in (ranges := self._fetched_ranges[scope]):
            ranges[prefix] = self.connection.send_statement(SELECT_RANGE, scope, prefix, prefix + b"\xff")

    def _fetch_rows(self, requests: Sequence[tuple[SqlRows, Address]]) -> None:
        """Send what is queued, and fetch the rows in `requests` in the same round trip."""
        keys = [encode_key(*address) for _, address in requests]
        cached = [rows.cached.get(address, ABSENT) for rows, address in requests]
        result: QueryResult = []
        if requests:
            result = self.connection.send_statement(
                _SELECT_ROWS,
                _encode_array([rows.scope for rows, _ in requests]),
                _encode_array([key for key, _ in keys]),
                _encode_array([entry[0] if has_digest(entry[0]) else b"" for entry in cached]),
            )
        self._wait_for_results()
        for (rows, address), (_, is_hashed), previous, (stored,) in zip(requests, keys, cached, result, strict=True):
            self._fetched_rows[rows.scope][address] = entry = decode_entry(stored, is_hashed, previous)
            if entry is not previous:
                self.cache.put_entry(rows.cached, address, entry)

    def run_optimistically(self, attempt: Callable[[], T]) -> T:
        """Run `attempt` until all that it has read is locked and current, and return that run's result."""
        attempt_count = 0
        earlier_writes = [rows.written for rows in self.scopes]
        self._is_optimistic = True
        try:
            while attempt_count <= _CACHED_ATTEMPT_COUNT or time.monotonic() < self._retry_deadline:
                self._uses_cache, self._read_ranges = attempt_count < _CACHED_ATTEMPT_COUNT, {}
                attempt_count += 1
                for rows, written in zip(self.scopes, earlier_writes, strict=True):
                    rows.read, rows.written = {}, written.copy()
                try:
                    result = attempt()
                except psycopg.Error:
                    raise
                except Exception:  # stale rows may be inconsistent with each other
                    if self._validate_attempt():
                        raise
                else:
                    if self._validate_attempt():
                        self._locked_writes = set(self.scopes[1].written)
                        return result
        finally:
            self._is_optimistic = self._uses_cache = False
        raise StoreError(f"other transactions kept changing the rows of this one for {self._timeout:g} s")

    def _validate_attempt(self) -> bool:
        """Lock and fetch what the last attempt has accessed, and return whether it has read the current values."""
        start_time, may_wait = time.monotonic(), not self._is_started
        written = self.scopes[1].written.keys() - {NEXT_SWEEP_ROW}
        global_writes = {address for address in written if self._is_unverified_global_row(address)}
        self._start_transaction(map(_get_row_lock, written - global_writes))
        if global_writes:
            # On a cold or stale cache such a write is seldom needed, and its lock would block every other session.
            self._fetch_reads()
            if not self._has_current_reads():
                return False
        missing_locks = self._find_missing_locks()
        if missing_locks and self._held_locks:
            granted = self._send_locks(_TRY_LOCKS, missing_locks)
            self._fetch_reads()
            if any(is_granted != b"\x01" for (is_granted,) in granted):
                self.connection.send_statement("ROLLBACK TO SAVEPOINT unlocked")
                self._send_locks(_WAIT_FOR_LOCKS, self._held_locks)
                may_wait = True
        elif missing_locks:
            self.connection.send_statement("SAVEPOINT unlocked")
            self._send_locks(_WAIT_FOR_LOCKS, missing_locks)
            may_wait = True
        self._fetch_reads()
        return not (may_wait and time.monotonic() - start_time > _MAX_CLOCK_AGE_SECONDS) and self._has_current_reads()

    def _is_unverified_global_row(self, address: Address) -> bool:
        """Return whether every session reads the shared row at `address`, and this transaction has not fetched it."""
        table, key = address
        is_global = table in _GLOBAL_TABLES or (key == "meta" and self.scopes[1].read.get(address) is ABSENT)
        return is_global and address not in self._fetched_rows[SHARED]

    def _has_current_reads(self) -> bool:
        """Return whether the rows and ranges that the last attempt has read equal the fetched ones."""
        for rows in self.scopes:
            fetched = self._fetched_rows[rows.scope]
            if any(entry[0] != fetched[address][0] for address, entry in rows.read.items()):
                return False
        return all(used == self._fetched_ranges[s][prefix] for (s, prefix), (used, _) in self._read_ranges.items())

    def _fetch_reads(self) -> None:
        """Fetch the rows and ranges that the last attempt has read and the server has not returned."""
        for scope, prefix in self._read_ranges:
            self._request_range(scope, prefix)
        self._fetch_rows(
            [(rows, a) for rows in self.scopes for a in rows.read if a not in self._fetched_rows[rows.scope]]
        )

    def _find_missing_locks(self) -> Locks:
        """Return the locks that the last attempt's access to shared rows needs and the transaction does not hold.

        A row needs its own lock, exclusive for a write, and shared locks on its table and the scope. A scan needs the
        exclusive lock on its table. The lease sweep locks only the rows of the calls that it releases.
        """
        shared, held = self.scopes[1], self._held_locks
        if not self._writes or held.get(_SCOPE_LOCK):
            return {}
        written = shared.written.keys() - {NEXT_SWEEP_ROW}
        addresses = (shared.read.keys() - {NEXT_SWEEP_ROW}) | written
        locks = {_get_table_lock(table): False for table, _ in addresses}
        locks.update((_get_row_lock(address), False) for address in addresses - written)
        locks.update((_get_row_lock(address), True) for address in written)
        scan_locks = {lock for (scope, _), (_, lock) in self._read_ranges.items() if scope == SHARED}
        locks.update(dict.fromkeys(scan_locks - {_SWEEP_SCAN_LOCK}, True))
        if len(locks) > _MAX_LOCK_COUNT:
            return {_SCOPE_LOCK: True}
        if locks:
            locks.setdefault(_SCOPE_LOCK, False)
        return {lock: is_exclusive for lock, is_exclusive in locks.items() if held.get(lock, -1) < is_exclusive}

    def _send_locks(self, sql: str, locks: Locks) -> QueryResult:
        """Queue `sql` for `locks` in ascending order, and discard the shared rows that were fetched without them."""
        self._held_locks.update(locks)
        self._fetched_rows[SHARED].clear()
        self._fetched_ranges[SHARED].clear()
        ids = sorted(locks)
        modes = [b"\x01" if locks[lock] else b"\x00" for lock in ids]
        return self.connection.send_statement(sql, _encode_array(ids, _BIGINT), _encode_array(modes, _BOOLEAN))

    def send_writes(self, now: float | None) -> None:
        """Queue the written rows, with `now` as the session's time of last use."""
        self._start_transaction()
        if self.scopes[1].written.keys() - self._locked_writes:
            self._lock_scope(self.scopes[1])
        if self._version is not None:
            self._wait_for_results()
        writes = self.encode_writes(now)
        self._send_columns(_DELETE_ROWS, (address for address, value in writes.items() if value is None))
        self._send_columns(_UPSERT_ROWS, ((*address, value) for address, value in writes.items() if value is not None))

    def _send_columns(self, sql: str, rows: Iterable[Sequence[bytes]]) -> None:
        """Queue `sql` with one array parameter for each column of `rows`, unless there are no rows."""
        if columns := list(zip(*rows, strict=True)):
            self.connection.send_statement(sql, *map(_encode_array, columns))
