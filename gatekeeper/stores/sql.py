"""What the SQL stores have in common: the schema, its upgrade, and the listing and deletion of sessions."""

from abc import abstractmethod
from contextlib import AbstractContextManager

from gatekeeper.errors import StoreError
from gatekeeper.stores.base import NO_SESSION, BeforeDelete, Store
from gatekeeper.stores.encoding import LAST_USED, load_json
from gatekeeper.stores.sql_rows import DELETE_ROW, SELECT_ROW, Connection, QueryResult, SqlRows, run_query

SCHEMA_VERSION = 2
# How long a transaction waits for others before the call is denied.
LOCK_TIMEOUT = 10.0

NOT_A_STORE = "the database has no gatekeeper tables; expected a store that a gate has created"
# Every transaction runs this, since a newer gatekeeper may upgrade the store under this one.
SELECT_VERSION = "SELECT CAST(version AS TEXT) FROM gatekeeper_schema"


class SqlStore(Store):
    # The dialect's name for a column of bytes, and its query that has a row if the tables exist.
    bytes_type: str
    select_schema: str

    @abstractmethod
    def connect(self, *, writes: bool) -> AbstractContextManager[Connection]:
        """Open a transaction that commits if the block raises nothing. A read-only one sees a single snapshot."""

    @abstractmethod
    def transaction(
        self, session: str, now: float | None, *, writes: bool = True
    ) -> AbstractContextManager[tuple[SqlRows, SqlRows]]: ...

    def lock_schema(self, connection: Connection) -> None:
        """Wait for the transactions that have read the schema version, and for other processes that open the store."""

    def prepare_schema(self, create: bool) -> None:
        """Create missing tables if `create` is true, upgrade version 1, and refuse any other version."""
        try:
            with self.connect(writes=False) as connection:
                version = self._read_version(connection)
            if version is None and not create:
                raise StoreError(NOT_A_STORE)
            if version in (None, 1):
                with self.connect(writes=True) as connection:
                    self._upgrade_schema(connection)
        except BaseException:
            self.close()
            raise

    def _read_version(self, connection: Connection) -> int | None:
        """Return the schema version, which is 1 or the present one, or None if the tables do not exist."""
        if not run_query(connection, self.select_schema):
            return None
        return check_version(run_query(connection, SELECT_VERSION), oldest=1)

    def _upgrade_schema(self, connection: Connection) -> None:
        """Create the tables, or raise their version. Rows of version 1 stay readable, and are converted on a write."""
        self.lock_schema(connection)
        if self._read_version(connection) is None:
            columns = ", ".join(f"{name} {self.bytes_type} NOT NULL" for name in ("scope", "key", "value"))
            connection.send_statement(f"CREATE TABLE gatekeeper_rows ({columns}, PRIMARY KEY (scope, key))")
            connection.send_statement("CREATE TABLE gatekeeper_schema (version INTEGER NOT NULL)")
            connection.send_statement(f"INSERT INTO gatekeeper_schema VALUES ({SCHEMA_VERSION})")
        else:
            connection.send_statement(f"UPDATE gatekeeper_schema SET version = {SCHEMA_VERSION} WHERE version = 1")

    def list_idle_sessions(self, since: float) -> list[str]:
        with self.transaction(NO_SESSION, None, writes=False) as (_, shared):
            sql = "SELECT key, value FROM gatekeeper_rows WHERE scope = ?"
            rows = shared.get_transaction().run_query(sql, LAST_USED)
        return [session.decode() for session, used in rows if load_json(used) < since]

    def drop(
        self, session: str, unless_used_since: float | None = None, before_delete: BeforeDelete | None = None
    ) -> bool:
        with self.transaction(session, None) as (rows, shared):
            transaction = rows.get_transaction()
            used = transaction.run_query(SELECT_ROW, LAST_USED, session.encode())
            if not used or (unless_used_since is not None and load_json(used[0][0]) >= unless_used_since):
                return False
            if before_delete and not before_delete(rows, shared):
                return False
            transaction.connection.send_statement("DELETE FROM gatekeeper_rows WHERE scope = ?", rows.scope)
            transaction.connection.send_statement(DELETE_ROW, LAST_USED, session.encode())
            transaction.cache.delete_scope(rows.scope)
            return True


def check_version(rows: QueryResult, oldest: int = SCHEMA_VERSION) -> int:
    """Return the version in `rows`, or raise StoreError unless it is from `oldest` to SCHEMA_VERSION."""
    if len(rows) != 1 or not rows[0][0].isdigit():
        raise StoreError("the store is corrupt: it does not have one schema version")
    if not oldest <= (version := int(rows[0][0])) <= SCHEMA_VERSION:
        action = "upgrade gatekeeper" if version > SCHEMA_VERSION else "restart the gate"
        raise StoreError(
            f"the store has schema version {version}, and this gatekeeper reads version {SCHEMA_VERSION}: {action}"
        )
    return version
