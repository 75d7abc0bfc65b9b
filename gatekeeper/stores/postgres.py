"""State in PostgreSQL, which workers on many machines can share."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict

from gatekeeper.errors import StoreError
from gatekeeper.state.rows import Scopes
from gatekeeper.stores.base import REENTERED
from gatekeeper.stores.connection_pool import ConnectionPool
from gatekeeper.stores.pipeline import Pipeline
from gatekeeper.stores.postgres_transaction import PostgresTransaction, compute_lock_id
from gatekeeper.stores.sql import LOCK_TIMEOUT, SqlStore
from gatekeeper.stores.sql_rows import Connection, RowCache, SqlRows, run_query

T = TypeVar("T")

# A server that has gone silent must end in a denial, not a hang. The URL or libpq's environment overrides each.
_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10, "application_name": "gatekeeper"}
# How much longer than the lock timeout the server may stay silent.
_GRACE_SECONDS = 5.0
# libpq would take the rest of such a password for the host or the database, and quote it in errors.
_UNESCAPED_PASSWORD = re.compile(r"\w+://[^/@]*[/@][^?]*@")


class PostgresStore(SqlStore):
    """Transactions run concurrently, unless one writes a row that the other accesses."""

    is_optimistic = True
    bytes_type = "BYTEA"
    # Unlike to_regclass, a query of the catalogue sees a table that was made while it waited for the lock.
    select_schema = (
        "SELECT 1 FROM pg_tables WHERE tablename = 'gatekeeper_schema' AND schemaname = ANY (current_schemas(false))"
    )

    def __init__(self, url: str, *, timeout: float = LOCK_TIMEOUT, create: bool = True) -> None:
        self._settings = _parse_url(url)
        self._timeout = timeout
        self._configure = (
            f"SELECT set_config('lock_timeout', '{max(int(timeout * 1000), 1)}', true),"
            " set_config('idle_in_transaction_session_timeout', '60000', true),"
            # Statistics from when the table was small would make the planner scan it.
            " set_config('enable_seqscan', 'off', true),"
            # The one-row version table is scanned regardless, and the penalty for that would set off the compiler.
            " set_config('jit', 'off', true)"
        )
        self._pool = ConnectionPool()
        self._thread_state = threading.local()
        self._cache = RowCache()
        self.prepare_schema(create)

    def lock_schema(self, connection: Connection) -> None:
        """Take the advisory lock for schema changes, and lock the schema table if it exists."""
        connection.send_statement("SELECT pg_advisory_xact_lock(?::bigint)", compute_lock_id(b"schema"))
        if run_query(connection, self.select_schema):
            connection.send_statement("LOCK TABLE gatekeeper_schema")

    @contextmanager
    def transaction(self, session: str, now: float | None, *, writes: bool = True) -> Iterator[tuple[SqlRows, SqlRows]]:
        if hasattr(self._thread_state, "has_transaction"):
            raise StoreError(REENTERED)
        self._cache.clear_if_full()
        with ExitStack() as stack:
            self._thread_state.has_transaction = True
            stack.callback(delattr, self._thread_state, "has_transaction")

            def open_connection(lock_ids: Collection[bytes]) -> Connection:
                return stack.enter_context(self.connect(writes=writes, lock_ids=lock_ids))

            transaction = PostgresTransaction(open_connection, self._cache, session, writes, self._timeout)
            stack.callback(transaction.close_rows)
            yield transaction.scopes
            transaction.send_writes(now)

    def run_optimistically(self, scopes: Scopes, attempt: Callable[[], T]) -> T:
        return cast(PostgresTransaction, cast(SqlRows, scopes[0]).get_transaction()).run_optimistically(attempt)

    @contextmanager
    def connect(self, *, writes: bool, lock_ids: Collection[bytes] = ()) -> Iterator[Connection]:
        """Yield a pooled connection inside a transaction that will wait for the exclusive locks `lock_ids`.

        Raise StoreError if no connection becomes free in time.
        """
        if self._pool.pid != os.getpid():
            self._pool = ConnectionPool()
        pool = self._pool
        with pool.hold_slot(lock_ids, self._timeout) as has_slot:
            if not has_slot:
                raise self._create_error("all of the connections that this call may use are busy")
            yield from self._run_on_connection(pool, writes)

    def _run_on_connection(self, pool: ConnectionPool, writes: bool) -> Iterator[Connection]:
        """Yield a connection of `pool` inside a transaction, and return it to `pool` afterwards."""
        connection = None
        try:
            connection = self._acquire_connection(pool)
            # A writer reads only what it has locked, and must see what was committed while it waited for the lock.
            connection.send_statement(
                f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ READ ONLY'}"
            )
            connection.send_statement(self._configure)
            try:
                yield connection
            except Exception:
                with suppress(psycopg.Error):
                    connection.roll_back()
                raise
            connection.send_statement("COMMIT")
            connection.wait_for_results()
        except psycopg.Error as error:
            raise self._create_error(str(error).partition("\n")[0]) from None
        finally:
            if connection and connection.is_reusable:
                connection.was_idle = True
                pool.idle.append(connection)
            elif connection:
                connection.close()

    def _acquire_connection(self, pool: ConnectionPool) -> Pipeline:
        """Return an idle connection from `pool`, or else a new one."""
        with suppress(IndexError):
            return pool.idle.pop()
        return Pipeline(self._settings, self._timeout + _GRACE_SECONDS)

    def _create_error(self, cause: str) -> StoreError:
        """Return a StoreError for `cause`, with the password masked."""
        if password := self._settings.get("password"):
            cause = cause.replace(str(password), "***")
        return StoreError(f"cannot use the PostgreSQL store: {cause}")

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._pool.idle.pop().close()


def _parse_url(url: str) -> dict[str, Any]:
    """Return the connection settings of `url`, over libpq's environment and this module's defaults."""
    if _UNESCAPED_PASSWORD.match(url):
        raise StoreError("in the store's URL, write @ as %40, and / in a password as %2F")
    try:
        # libpq's defaults include its environment variables and the service that PGSERVICE names.
        environment = {option.keyword.decode(): option.val for option in psycopg.pq.Conninfo.get_defaults()}
        defaults = {name: (environment.get(name) or b"").decode() or value for name, value in _DEFAULTS.items()}
        return {**defaults, **conninfo_to_dict(url)}
    except (psycopg.Error, UnicodeError):  # its message would quote the password
        raise StoreError("the store's URL is not one that PostgreSQL understands") from None
