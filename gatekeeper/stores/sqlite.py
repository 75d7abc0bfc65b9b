"""State in a SQLite file, which the processes of one machine can share."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from gatekeeper.errors import StoreError
from gatekeeper.stores import forking
from gatekeeper.stores.base import REENTERED
from gatekeeper.stores.sql import LOCK_TIMEOUT, NOT_A_STORE, SELECT_VERSION, SqlStore, check_version
from gatekeeper.stores.sql_rows import QueryResult, SqlRows
from gatekeeper.stores.sqlite_transaction import CommitGroup, SqliteCache, SqliteTransaction

_MAX_RETRY_SECONDS = 0.004
# How long the end of one session waits to truncate the write-ahead log.
_BRIEF_TIMEOUT = 0.05


class _Connection:
    def __init__(self, path: Path, inode: int) -> None:
        uri = f"{path.as_uri()}?mode=rw"
        self.database = sqlite3.connect(uri, 0, isolation_level=None, check_same_thread=False, uri=True)
        self.close = weakref.finalize(self, self.database.close)
        self.inode = inode
        self.log = Path(f"{path.resolve()}-wal")
        self.log_inode: int | None = None
        self.deadline = 0.0
        self.cache = SqliteCache()

    def send_statement(self, sql: str, *parameters: bytes) -> QueryResult:
        """Execute `sql`, retrying on a lock until the deadline. SQLite's own backoff lets another writer starve it."""
        # `sqlite3` binds a bytearray directly, whereas it looks for an adapter for each bytes object.
        blobs = tuple(map(bytearray, parameters))
        while True:
            try:
                return self.database.execute(sql, blobs).fetchall()
            except sqlite3.OperationalError as error:
                is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > self.deadline:
                    raise
            time.sleep(_MAX_RETRY_SECONDS * (os.urandom(1)[0] + 1) / 256)

    def wait_for_results(self) -> None:
        """Do nothing: SQLite runs each statement when it is sent."""


class SqliteStore(SqlStore):
    """With `sync` off, a commit outlives a crash of the process, but perhaps not a loss of power."""

    can_group_commits = True
    bytes_type = "BLOB"
    select_schema = "SELECT 1 FROM sqlite_master WHERE name = 'gatekeeper_schema'"

    def __init__(
        self, path: str | os.PathLike[str], *, sync: bool = True, timeout: float = LOCK_TIMEOUT, create: bool = True
    ) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib raises on an unknown ~name)
        self._sync, self._timeout, self._create = sync, timeout, create
        self.lock = threading.RLock()
        self._in_transaction = self._prepared = False
        self._connection: _Connection | None = None
        # Inside `group_commits`, its `group` is the CommitGroup, or the error that prevented one.
        self._thread_state = threading.local()
        try:
            # Made here so that it is owner-only. SQLite gives its side files the same permissions.
            # Closing it drops the whole process's locks on it, so no other thread may connect meanwhile.
            with forking.setup_lock, suppress(FileExistsError):
                if create:
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        except (OSError, ValueError) as error:
            raise self._create_error(error) from None
        forking.register_store(self)
        self.prepare_schema(create)
        self._prepared, self._create = True, False

    def files(self) -> list[str]:
        return [f"{self.path}{suffix}" for suffix in ("", "-wal", "-shm", "-journal")]

    def _create_error(self, cause: object) -> StoreError:
        return StoreError(f"cannot use the store {self.path}: {getattr(cause, 'strerror', cause)}")

    def transaction(
        self, session: str, now: float | None, *, writes: bool = True
    ) -> AbstractContextManager[tuple[SqlRows, SqlRows]]:
        group = getattr(self._thread_state, "group", None)
        if isinstance(group, StoreError):
            raise StoreError(*group.args)
        return SqliteTransaction(group, session, now) if group else self._open_transaction(session, now, writes)

    @contextmanager
    def _open_transaction(self, session: str, now: float | None, writes: bool) -> Iterator[tuple[SqlRows, SqlRows]]:
        with self._open_group(writes=writes) as group, SqliteTransaction(group, session, now) as scopes:
            yield scopes

    @contextmanager
    def group_commits(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                self._thread_state.group = stack.enter_context(self._open_group(writes=True))
            except StoreError as error:
                # Each transaction then fails at once, and not after a timeout of its own.
                self._thread_state.group = error
            stack.callback(delattr, self._thread_state, "group")
            yield

    @contextmanager
    def _open_group(self, *, writes: bool) -> Iterator[CommitGroup]:
        """Begin a SQLite transaction, validate the cache and the schema version, and commit the group at the end."""
        with self.connect(writes=writes) as connection:
            # It changes when another connection commits.
            ((data_version,),) = connection.send_statement("PRAGMA data_version")
            if connection.cache.data_version != data_version:
                check_version(connection.send_statement(SELECT_VERSION))
            connection.cache.validate_entries(data_version)
            group = CommitGroup(connection, connection.cache, self._create_error)
            yield group
            group.send_writes()

    @contextmanager
    def connect(self, *, writes: bool) -> Iterator[_Connection]:
        """Yield the connection inside a transaction, under the store's lock. Commit unless the block raises."""
        deadline = time.monotonic() + self._timeout
        if not self.lock.acquire(timeout=self._timeout):
            raise self._create_error("database is locked")
        if self._in_transaction:
            self.lock.release()
            raise StoreError(REENTERED)
        self._in_transaction = True
        try:
            connection = self._get_connection(deadline)
            try:
                connection.send_statement("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield connection
                connection.send_statement("COMMIT")
            except BaseException:
                connection.cache.data_version = None
                connection.database.rollback()
                raise
        except sqlite3.Error as error:
            self.close()
            raise self._create_error(error) from None
        finally:
            self._in_transaction = False
            self.lock.release()

    def _get_connection(self, deadline: float) -> _Connection:
        """Return a connection to the file now at the path.

        A missing file is an error: a new one would lose all state.
        """
        try:
            file_status = self.path.stat()
        except OSError as error:
            raise self._create_error(error) from None
        if self._prepared and not file_status.st_size:
            raise self._create_error("the file has been emptied")
        connection = self._connection
        if connection is not None and connection.inode == file_status.st_ino:
            connection.deadline = deadline
            return connection
        # SQLite would apply the old file's log to the new one, and so corrupt it.
        if connection and connection.log_inode and connection.log_inode == _get_inode(connection.log):
            raise self._create_error("the file has been replaced: remove the old one's -wal and -shm files")
        self.close()
        self._connection = self._open_connection(file_status.st_ino, deadline)
        return self._connection

    def _open_connection(self, inode: int, deadline: float) -> _Connection:
        """Open a connection in WAL mode to the file with `inode`, waiting for locks until `deadline`."""
        # SQLite would leave read-only side files, which would keep the store unusable after the file is made writable.
        if not os.access(self.path, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
            raise self._create_error("the file is read-only")
        connection = _Connection(self.path, inode)
        connection.deadline = deadline
        try:
            # Checked first, because the journal mode is written to the file.
            if not self._create and not connection.send_statement(self.select_schema):
                raise self._create_error(NOT_A_STORE)
            connection.send_statement("PRAGMA journal_mode = WAL")
            connection.send_statement("PRAGMA secure_delete = ON")
            # A statement that writes several rows copies their pages to a journal, by default a temporary file.
            connection.send_statement("PRAGMA temp_store = MEMORY")
            connection.send_statement(f"PRAGMA synchronous = {'FULL' if self._sync else 'NORMAL'}")
            connection.send_statement("PRAGMA schema_version")  # a new file has no log until it is read
        except BaseException:
            connection.close()
            raise
        connection.log_inode = _get_inode(connection.log)
        return connection

    def purge_deleted(self, *, wait: bool) -> None:
        """Truncate the write-ahead log. If it stays in use, raise StoreError with `wait`, and otherwise return."""
        deadline = time.monotonic() + (self._timeout if wait else _BRIEF_TIMEOUT)
        while not self._truncate_log():
            if time.monotonic() > deadline:
                if not wait:
                    return
                raise self._create_error(
                    "deleted rows remain in the write-ahead log, which is in use; run expire again"
                )
            time.sleep(_MAX_RETRY_SECONDS)

    def _truncate_log(self) -> bool:
        """Return whether the write-ahead log was truncated. A transaction on another connection prevents it."""
        with self.lock:
            try:
                return not self._get_connection(time.monotonic()).send_statement("PRAGMA wal_checkpoint(TRUNCATE)")[0][
                    0
                ]
            except sqlite3.Error:
                return False

    def before_fork(self) -> None:
        """Close the connection, unless it is in a transaction."""
        # SQLite's locks do not survive a fork, so no connection may be open across one.
        if not self._in_transaction:
            self.close()

    def close(self) -> None:
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = None


def _get_inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None
