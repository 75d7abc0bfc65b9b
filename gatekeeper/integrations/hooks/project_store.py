"""The hooks' default store: one SQLite file, in which each project has its own shared rows."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gatekeeper.policy.model import Policy
from gatekeeper.state import approvals, cells
from gatekeeper.state.rows import RowKey, Rows, Scopes
from gatekeeper.stores.base import NO_SESSION, Store
from gatekeeper.stores.sqlite import SqliteStore

_PROJECT_ROW = ("hook project", "id")
_INVALIDATED = "hook invalidated"
# Hides an inherited row that the project has deleted.
_TOMBSTONE = "<deleted>"


def find_project_root(directory: str, settings_file: str) -> str:
    """Return the nearest of `directory` and its parents that holds `.git` or `settings_file`, or else `directory`."""
    start, home = Path(directory).resolve(), Path.home().resolve()
    for candidate in (start, *start.parents):
        if candidate != home and any(os.path.lexists(candidate / name) for name in (".git", settings_file)):
            return str(candidate)
    return str(start)


class _ProjectRows:
    """A project's copy-on-write overlay of the shared rows, which 0.1.0 wrote for all projects together."""

    def __init__(self, inherited: Rows, project_id: str) -> None:
        self.inherited, self._project_id = inherited, project_id

    def _qualify_table(self, table: str) -> str:
        """Return this project's name for `table`: prefixed with its id, unless it holds approvals."""
        # `gatekeeper approvals` and `expire` read approvals without a project.
        return table if table in approvals.SHARED_TABLES else f"{self._project_id}:{table}"

    def get(self, table: str, key: RowKey) -> Any:
        """Return the project's own row, or else the inherited one; None if the project has deleted it."""
        value = self.inherited.get(self._qualify_table(table), key)
        if value is None:
            return self.inherited.get(table, key)
        return None if value == _TOMBSTONE else value

    def get_many(self, table: str, keys: Sequence[RowKey]) -> list[Any]:
        return [self.get(table, key) for key in keys]

    def scan(self, table: str) -> Iterable[tuple[Any, Any]]:
        """Return the rows of `table`: the inherited ones, overridden or deleted by the project's own."""
        rows = dict([*self.inherited.scan(table), *self.inherited.scan(self._qualify_table(table))])
        return [(key, value) for key, value in rows.items() if value != _TOMBSTONE]

    def put(self, table: str, key: RowKey, value: Any) -> None:
        """Write the project's own row. Deleting an inherited row writes a tombstone."""
        qualified = self._qualify_table(table)
        if value is None and qualified != table and self.inherited.get(table, key) is not None:
            value = _TOMBSTONE
        self.inherited.put(qualified, key, value)


class ProjectStore(Store):
    """The SQLite store at `path`, as the project in the directory `project` sees it."""

    def __init__(self, path: str, project: str) -> None:
        self._store = SqliteStore(path)
        self._project_id = hashlib.sha256(os.fsencode(os.path.realpath(project))).hexdigest()[:16]

    @contextmanager
    def transaction(self, session: str, now: float | None, *, writes: bool = True) -> Iterator[Scopes]:
        """Yield the rows of `session` and the project's shared rows, and mark the session as the project's."""
        with self._store.transaction(session, now, writes=writes) as (rows, shared):
            if now is not None and rows.get(*_PROJECT_ROW) != self._project_id:
                rows.put(*_PROJECT_ROW, self._project_id)
            yield rows, _ProjectRows(shared, self._project_id)

    def invalidate_inherited_facts(self, policy: Policy) -> None:
        """Make the inherited shared facts and records of `policy` unknown, since any project may have written them."""
        if not policy.has_shared_state:
            return
        with self._store.transaction(NO_SESSION, None) as (_, inherited):
            shared = _ProjectRows(inherited, self._project_id)
            for declared in policy.declarations.values():
                if declared.shared and not shared.get(_INVALIDATED, declared.table):
                    shared.put(_INVALIDATED, declared.table, True)
                    for keys in list(cells.list_stored_keys(inherited, declared.table)):
                        cells.write_uncertain(shared, declared.table, keys, adds=False)
                        if not declared.is_record:
                            cells.write_uncertain(shared, declared.table, keys, adds=True)

    def list_idle_sessions(self, since: float) -> list[str]:
        return [session for session in self._store.list_idle_sessions(since) if self._owns_session(session)]

    def _owns_session(self, session: str) -> bool:
        """Return whether `session` is marked as belonging to this project."""
        with self._store.transaction(session, None, writes=False) as (rows, _):
            return bool(rows.get(*_PROJECT_ROW) == self._project_id)

    def drop(self, *arguments: Any, **options: Any) -> bool:
        return self._store.drop(*arguments, **options)

    def files(self) -> list[str]:
        return self._store.files()

    def close(self) -> None:
        self._store.close()
