"""Ways for a store to fail for a while. Each ends with its block."""

import os
import resource
import shlex
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from gatekeeper import Gate, StoreError
from tests.support.faults.children import run_in_children
from tests.support.faults.stores import CONTROL_VARIABLE


def verify_recovery(gate: Gate, outage: AbstractContextManager[object]) -> str:
    """Raises AssertionError unless the gate denies, and then recovers. Returns the reason that it gave."""
    session = gate.session()
    running = session.check("refund", {"id": "before"})
    assert running.allowed, running.message
    with outage:
        denied = session.check("refund", {"id": "during"})
        assert (denied.verdict, [reason.rule for reason in denied.reasons]) == ("deny", ["gate.failure"])
        with suppress(StoreError):
            session.record(running, "ok")
            raise AssertionError("the outcome was acknowledged during the outage")
    assert session.check("receipt", {"id": "before"}).allowed, "the outcome from the outage was lost"
    assert session.check("refund", {"id": "during"}).allowed, "the denied call left something behind"
    return denied.reasons[0].message


@contextmanager
def forbid_file_growth() -> Iterator[None]:
    """A full disk that needs no privileges. It holds for the whole process."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def fill_disk(directory: Path) -> Iterator[None]:
    space = os.statvfs(directory)
    if space.f_blocks * space.f_frsize > 2**26:
        raise ValueError(f"{directory} is on a file system of over 64 MiB, which is not one to fill")
    filler = directory / "filler"
    try:
        with suppress(OSError):
            filler.write_bytes(bytes(space.f_bfree * space.f_frsize + 1))
        yield
    finally:
        filler.unlink()


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def overwrite_file(path: Path, content: bytes) -> Iterator[None]:
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def swap_content(new: bytes) -> bytes:
        old = path.read_bytes()
        path.write_bytes(new)
        return old

    # In a child, since closing the file here would drop this process's locks on it.
    (original,) = run_in_children(1, lambda _: swap_content(content))
    try:
        yield
    finally:
        run_in_children(1, lambda _: swap_content(original))


@contextmanager
def lock_table(url: str) -> Iterator[None]:
    import psycopg

    with psycopg.connect(url) as database:
        database.execute("LOCK TABLE gatekeeper_rows")
        yield


@contextmanager
def stop_server() -> Iterator[None]:
    control = shlex.split(os.environ[CONTROL_VARIABLE])
    subprocess.run([*control, "stop"], check=True)
    try:
        yield
    finally:
        subprocess.run([*control, "start"], check=True)
