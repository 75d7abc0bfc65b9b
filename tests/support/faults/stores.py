"""Empty stores to try things on."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SERVER_VARIABLE = "GATEKEEPER_TEST_POSTGRES"
CONTROL_VARIABLE = "GATEKEEPER_TEST_POSTGRES_CONTROL"


def list_store_kinds() -> list[str]:
    return ["memory", "sqlite", *(["postgresql"] if os.environ.get(SERVER_VARIABLE) else [])]


@contextmanager
def create_empty_store(kind: str, directory: Path) -> Iterator[str]:
    """On PostgreSQL it is a schema of its own, on the server that the environment names."""
    if kind != "postgresql":
        yield "memory://" if kind == "memory" else f"sqlite:///{directory / 'gate.db'}"
        return
    import psycopg

    server, schema = os.environ[SERVER_VARIABLE], f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as database:
        database.execute(f"CREATE SCHEMA {schema}")
    try:
        yield f"{server}{'&' if '?' in server else '?'}options=-csearch_path%3D{schema}"
    finally:
        with psycopg.connect(server, autocommit=True) as database:
            database.execute(f"DROP SCHEMA {schema} CASCADE")


def disable_sync(url: str) -> str:
    """The same store, with commits that do not wait for the disk."""
    if url.startswith("sqlite"):
        return f"{url}?sync=off"
    return url if url == "memory://" else f"{url}%20-csynchronous_commit%3Doff"
