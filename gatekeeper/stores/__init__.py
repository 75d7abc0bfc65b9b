"""Where state is kept: in memory, SQLite or PostgreSQL.

A `Store` gives transactions over keyed `Rows`, in two scopes: a session's own and the shared one. `open_store` opens
one by URL.
"""

from gatekeeper.errors import StoreError
from gatekeeper.extras import require_extra
from gatekeeper.state.rows import Rows, Scopes
from gatekeeper.stores.base import Store
from gatekeeper.stores.memory import MemoryStore

__all__ = ["MemoryStore", "Rows", "Scopes", "Store", "open_store"]


def open_store(url: str, *, create: bool = True) -> Store:
    """Open the store at `url`. Unless `create` is true, a database without its tables raises StoreError."""
    if url == "memory://":
        return MemoryStore()
    if url.startswith("sqlite:///"):
        from gatekeeper.stores.sqlite import SqliteStore

        location = url.removeprefix("sqlite:///")
        path = location.removesuffix("?sync=off")
        if not path or path == ":memory:" or "?" in path:
            raise StoreError("expected sqlite:///FILE, or sqlite:///FILE?sync=off; for no file, use memory://")
        return SqliteStore(path, sync=path == location, create=create)
    if url.startswith(("postgresql://", "postgres://")):
        with require_extra("postgres"):
            from gatekeeper.stores.postgres import PostgresStore

        return PostgresStore(url, create=create)
    # The rest of a mistyped URL may hold a password.
    raise StoreError("a store is memory://, sqlite:///FILE or postgresql://HOST/DATABASE")
