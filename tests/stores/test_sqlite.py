import os
import sqlite3
import stat
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from gatekeeper import StoreError
from gatekeeper.stores.sqlite import SqliteStore
from tests.support.faults import outages
from tests.support.faults.children import run_in_children
from tests.support.faults.shop import open_gate

NOBODY_UID = 65534


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gate.db"


@pytest.fixture
def gate(path):
    with open_gate(SqliteStore(path, timeout=0.05)) as gate:
        yield gate


def test_full_disk_denies_until_space_is_available(gate):
    (reason,) = run_in_children(1, lambda _: outages.verify_recovery(gate, outages.forbid_file_growth()))
    assert "disk I/O error" in reason


def test_locked_file_denies_until_unlocked(gate, path):
    assert f"{path}: database is locked" in outages.verify_recovery(gate, outages.lock_file(path))


@pytest.mark.parametrize(
    ("content", "cause"), [(b"junk" * 4096, "not a database"), (b"", "emptied")], ids=["junk", "empty"]
)
def test_corrupt_file_denies_until_restored(gate, path, content, cause):
    assert cause in outages.verify_recovery(gate, outages.overwrite_file(path, content))


def test_missing_file_is_not_recreated(gate, path):
    @contextmanager
    def move_database():
        moved_path = path.rename(path.with_name("aside"))
        yield
        assert not path.exists()
        moved_path.rename(path)

    assert "No such file" in outages.verify_recovery(gate, move_database())


def test_read_only_file_denies_until_writable():
    def verify_as_unprivileged_user(_):
        if os.getuid() == 0:
            os.setuid(NOBODY_UID)
        with tempfile.TemporaryDirectory() as directory, open_gate(f"sqlite:///{directory}/gate.db") as gate:
            return outages.verify_recovery(gate, make_read_only(gate, Path(directory, "gate.db")))

    @contextmanager
    def make_read_only(gate, path):
        gate.close()  # permissions do not bind a file that is open already
        path.chmod(0o400)
        yield
        path.chmod(0o600)

    with open_gate("memory://") as gate:  # the child may not be able to import what a denial needs
        gate.session().check("receipt", {"id": 1})
    assert "read-only" in run_in_children(1, verify_as_unprivileged_user)[0]


def test_restored_backup_is_rejected_until_stale_wal_is_deleted(gate, path):
    session, backup = gate.session(), path.with_name("backup")
    session.given(["refunded('kept')"])
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM INTO ?", (str(backup),))
    session.given(["refunded('later')"])
    backup.replace(path)
    assert "-wal" in session.check("book").reasons[0].message
    for suffix in ("wal", "shm"):
        Path(f"{path}-{suffix}").unlink()
    assert [session.check("receipt", {"id": name}).allowed for name in ("kept", "later")] == [True, False]


def test_path_with_special_characters_opens_with_private_mode(tmp_path):
    path = tmp_path / "my gate #1 é%20.db"
    with open_gate(f"sqlite:///{path}?sync=off") as gate:
        assert gate.session().check("book").allowed
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes == {path.name + suffix: 0o600 for suffix in ("", "-wal", "-shm")}


@pytest.mark.parametrize("url_suffix", ["", ":memory:", "{}/a?sync=no", "{}/no/folder.db", "{}", "{}/a\0b"])
def test_invalid_url_is_rejected(url_suffix, tmp_path):
    with pytest.raises(StoreError):
        open_gate("sqlite:///" + url_suffix.format(tmp_path))
