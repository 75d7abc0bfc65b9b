"""The interface that the gate requires of a store."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import TypeVar

from gatekeeper.state.rows import EnumerableRows, Rows, Scopes

T = TypeVar("T")

# The session under which a transaction runs when it needs only the shared rows.
NO_SESSION = ""
REENTERED = "the gate was called from inside one of its own decisions"
# Takes a session's rows and the shared rows, and returns whether the session may be deleted.
BeforeDelete = Callable[[EnumerableRows, Rows], bool]


class Store(ABC):
    """Transactional storage of keyed rows. Any failure is raised as StoreError."""

    # Whether a transaction may wait for a disk or a network, and so must not run on an event loop.
    blocks = True
    # Whether `run_optimistically` may run its function more than once.
    is_optimistic = False
    # Whether `group_commits` has an effect.
    can_group_commits = False

    @abstractmethod
    def transaction(self, session: str, now: float | None, *, writes: bool = True) -> AbstractContextManager[Scopes]:
        """Return a context manager that yields the rows of `session` and the shared rows, in isolation.

        The writes commit only if the block raises nothing. `now` becomes the session's time of last use, and None
        means that no row of the session is written. If `writes` is false, the transaction is read-only.
        """

    def run_optimistically(self, scopes: Scopes, attempt: Callable[[], T]) -> T:
        """Return the result of `attempt`, which accesses the `scopes` of an open transaction.

        A store may run it on stale rows and then again, so it must have no effect other than its writes to `scopes`.
        """
        return attempt()

    def group_commits(self) -> AbstractContextManager[None]:
        """Return a block whose transactions in this thread commit together at its end, or not at all if it raises."""
        return nullcontext()

    def snapshot(self, session: str) -> Scopes | None:
        """Return immutable rows of `session` and the shared scope, or None if the store cannot provide them."""
        return None

    @abstractmethod
    def list_idle_sessions(self, since: float) -> list[str]:
        """Return the ids of the sessions last used before `since`."""

    @abstractmethod
    def drop(
        self, session: str, unless_used_since: float | None = None, before_delete: BeforeDelete | None = None
    ) -> bool:
        """Delete the rows of `session`, and return whether it did.

        `before_delete` runs inside the transaction. If it returns False or raises, nothing is deleted.
        """

    def purge_deleted(self, *, wait: bool) -> None:  # noqa: B027
        """Remove deleted rows from the store's files. With `wait`, wait for other connections, or raise."""

    def before_fork(self) -> None:  # noqa: B027
        """Prepare for a fork of this process. `forking` calls this with the store's lock held."""

    def files(self) -> list[str]:
        """Return the paths of the local files that hold the state."""
        return []

    def close(self) -> None:  # noqa: B027 (not every store holds anything open)
        """Release the store's connections and files."""


def check_drop_signature(store: Store) -> None:
    """Raise TypeError if `store.drop` does not accept `before_delete`."""
    if not _accepts_before_delete(type(store).drop):
        raise TypeError(
            f"{type(store).__name__}.drop must accept (session, unless_used_since, before_delete); "
            'see "Stores and expiry" in CHANGELOG.md'
        )


@lru_cache(maxsize=32)  # a replay creates a store for each run
def _accepts_before_delete(drop: Callable[..., bool]) -> bool:
    try:
        inspect.signature(drop).bind(None, NO_SESSION, None, None)
    except TypeError:
        return False
    return True
