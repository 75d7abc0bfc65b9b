"""A fork waits for the transactions of other threads, since the child would have their locks but not the threads."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from typing import Protocol


class LockingStore(Protocol):
    lock: threading.RLock

    def before_fork(self) -> None: ...


_stores: weakref.WeakSet[LockingStore] = weakref.WeakSet()
# Held across a fork, and while a store is set up.
setup_lock = threading.RLock()
_locked_stores: list[LockingStore] = []


def register_store(store: LockingStore) -> None:
    """Make every fork of this process wait for the lock of `store`."""
    with setup_lock:
        _stores.add(store)


def _lock_stores() -> None:
    """Acquire the lock of every registered store before a fork, and call its `before_fork`."""
    setup_lock.acquire()
    for store in list(_stores):
        store.lock.acquire()
        _locked_stores.append(store)
        store.before_fork()


def _unlock_stores() -> None:
    """Release, after a fork, the locks that `_lock_stores` acquired."""
    while _locked_stores:
        _locked_stores.pop().lock.release()
    setup_lock.release()


if sys.platform != "win32":
    os.register_at_fork(before=_lock_stores, after_in_parent=_unlock_stores, after_in_child=_unlock_stores)
