"""Shares a fixed number of PostgreSQL connections among threads, so that no contended lock can occupy them all."""

import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gatekeeper.stores.pipeline import Pipeline

MAX_CONNECTIONS = 8
# One transaction holds the lock, and the next waits at the server, which hands the lock over without a round trip.
_MAX_CONNECTIONS_PER_LOCK = 2


class _SlotRequest(NamedTuple):
    is_granted: threading.Event
    lock_ids: Collection[bytes]


class ConnectionPool:
    """The idle connections, and MAX_CONNECTIONS slots that are granted in the order of their requests."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.idle: list[Pipeline] = []
        self._lock = threading.Lock()
        self._waiting: list[_SlotRequest] = []
        self._granted_count = 0
        # By lock id, the number of granted slots whose transactions need that lock.
        self._lock_counts: Counter[bytes] = Counter()

    @contextmanager
    def hold_slot(self, lock_ids: Collection[bytes], timeout: float) -> Iterator[bool]:
        """Yield whether a slot was granted within `timeout` seconds, and release it afterwards.

        `lock_ids` are the exclusive locks that the transaction will wait for.
        """
        request = _SlotRequest(threading.Event(), lock_ids)
        try:
            with self._lock:
                self._waiting.append(request)
                self._grant_slots()
            yield request.is_granted.wait(timeout)
        finally:
            with self._lock:
                if request.is_granted.is_set():
                    self._granted_count -= 1
                    self._lock_counts -= Counter(lock_ids)
                else:
                    self._waiting.remove(request)
                self._grant_slots()

    def _grant_slots(self) -> None:
        """Grant the free slots to the oldest requests whose locks are neither saturated nor awaited by an older one."""
        awaited_ids: set[bytes] = set()
        for request in self._waiting.copy():
            if self._granted_count == MAX_CONNECTIONS:
                return
            if any(self._lock_counts[i] >= _MAX_CONNECTIONS_PER_LOCK or i in awaited_ids for i in request.lock_ids):
                awaited_ids.update(request.lock_ids)
                continue
            self._waiting.remove(request)
            self._granted_count += 1
            self._lock_counts.update(request.lock_ids)
            request.is_granted.set()
