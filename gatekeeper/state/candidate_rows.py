"""A candidate policy's private copy of the state, stored beside the enforced policy's rows."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from gatekeeper.state.rows import EnumerableRows, RowKey, Rows

_PREFIX = "candidate:"
_VERSION_TABLE = "candidate version"


class CandidateRows:
    """The candidate's tables within the scope `rows`. It cannot read or write any other table."""

    def __init__(self, rows: Rows) -> None:
        self._rows = cast(EnumerableRows, rows)

    def get(self, table: str, key: RowKey) -> Any:
        return self._rows.get(_PREFIX + table, key)

    def get_many(self, table: str, keys: Sequence[RowKey]) -> list[Any]:
        return self._rows.get_many(_PREFIX + table, keys)

    def scan(self, table: str) -> Iterable[tuple[Any, Any]]:
        return self._rows.scan(_PREFIX + table)

    def put(self, table: str, key: RowKey, value: Any) -> None:
        self._rows.put(_PREFIX + table, key, value)

    def copy_if_outdated(self, version: str) -> None:
        """Replace the candidate's tables with a copy of the enforced state, unless they are at `version`."""
        rows = self._rows
        if rows.get(_VERSION_TABLE, "") == version:
            return
        for table in list(rows.list_tables(_PREFIX)):
            for key, _ in list(rows.scan(table)):
                rows.put(table, key, None)
        # An approval is deleted with its session, which would leave its copy in the shared scope.
        for table in list(rows.list_tables("")):
            if not table.startswith(("candidate", "approval")):
                for key, value in list(rows.scan(table)):
                    self.put(table, key, value)
        self.set_version(version)

    def set_version(self, version: str) -> None:
        """Store `version` as the version of the candidate's copy of the state."""
        if self._rows.get(_VERSION_TABLE, "") != version:
            self._rows.put(_VERSION_TABLE, "", version)
