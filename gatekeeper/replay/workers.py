"""Distribute work items among processes, and yield their results in input order."""

import multiprocessing
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from gatekeeper.errors import GatekeeperError
from gatekeeper.replay.results import Result
from gatekeeper.replay.work_items import WorkItem

MAX_BUFFERED_BYTES = 64 * 2**20
"""When this many bytes of results are buffered, workers on later items pause."""

_BATCH_SIZE, _MAX_TASKS = 128, 1024
_END_OF_ITEM = b""

ReplayFunction = Callable[[WorkItem], Iterator[Result]]


def replay_in_parallel(
    replay_item: ReplayFunction, items: Iterable[WorkItem], jobs: int
) -> Generator[tuple[WorkItem, Iterator[Result]], None, None]:
    """Yield each of `items` in order with the results of `replay_item`, computed by `jobs` processes.

    The caller must exhaust each item's results. Raise GatekeeperError if a worker dies.
    """
    pool = _WorkerPool(replay_item, items)
    try:
        for _ in range(jobs):
            pool.add_worker()
        while task := pool.pop_next_task():
            yield task.item, pool.iterate_results(task)
    finally:
        pool.stop_workers()


@dataclass(slots=True)
class _Task:
    item: WorkItem
    batches: deque[bytes] = field(default_factory=deque)
    was_sent: bool = True


class _WorkerPool:
    """Worker processes that replay work items, with their results buffered in input order."""

    def __init__(self, replay_item: ReplayFunction, items: Iterable[WorkItem]) -> None:
        self._replay_item, self._unassigned = replay_item, iter(items)
        self._processes: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, _Task] = {}
        self._tasks: deque[_Task] = deque()
        self._buffered_bytes = 0

    def add_worker(self) -> None:
        """Start one worker process, connected by a pipe."""
        # A fork starts at once, but would copy the locks that other threads hold.
        can_fork = sys.platform == "linux" and threading.active_count() == 1
        context = multiprocessing.get_context("fork") if can_fork else multiprocessing.get_context("spawn")
        parent_end, child_end = context.Pipe()
        process = context.Process(
            target=_run_worker, args=(self._replay_item, child_end, [parent_end, *self._processes]), daemon=True
        )
        process.start()
        child_end.close()
        self._processes[parent_end] = process

    def pop_next_task(self) -> _Task | None:
        """Give work to idle workers, then remove and return the oldest task, or None if all are done."""
        self._assign_items()
        return self._tasks.popleft() if self._tasks else None

    def iterate_results(self, task: _Task) -> Iterator[Result]:
        """Yield the results of `task` as its worker sends them, or compute them here if it was not sent."""
        if not task.was_sent:
            yield from self._replay_item(task.item)
            return
        while True:
            self._receive_batches(task)
            if not task.batches:
                continue
            if (batch := task.batches.popleft()) == _END_OF_ITEM:
                return
            self._buffered_bytes -= len(batch)
            payload = pickle.loads(batch)
            if isinstance(payload, Exception):
                raise payload
            yield from payload

    def stop_workers(self) -> None:
        """Kill every worker process, wait for it and close its pipe."""
        for connection, process in self._processes.items():
            process.kill()
            process.join()
            connection.close()

    def _assign_items(self) -> None:
        """Send the next work item to each idle worker."""
        for connection in self._processes.keys() - self._busy.keys():
            if len(self._tasks) >= _MAX_TASKS or (item := next(self._unassigned, None)) is None:
                return
            try:
                message = pickle.dumps(item)
            except RecursionError:  # a value nested too deep to be sent
                self._tasks.append(_Task(item, was_sent=False))
                return
            self._busy[connection] = _Task(item._replace(runs=None))
            self._tasks.append(self._busy[connection])
            with suppress(OSError):  # a dead worker is noticed when it is read
                connection.send_bytes(message)

    def _receive_batches(self, current_task: _Task) -> None:
        """Buffer the batches that workers have sent, blocking if `current_task` has none."""
        has_room, must_block = self._buffered_bytes < MAX_BUFFERED_BYTES, not current_task.batches
        connections = [
            candidate for candidate, task in self._busy.items() if (must_block if task is current_task else has_room)
        ]
        ready = wait(connections, None if must_block else 0)
        for connection in (candidate for candidate in connections if candidate in ready):
            task = self._busy[connection]
            try:
                batch = connection.recv_bytes()
            except (EOFError, OSError):
                batch = pickle.dumps(self._reap_worker(connection))
            task.batches.append(batch)
            self._buffered_bytes += len(batch)
            if batch == _END_OF_ITEM:
                del self._busy[connection]
                self._assign_items()

    def _reap_worker(self, connection: Connection) -> GatekeeperError:
        """Remove the dead worker on `connection` and return an error that describes its exit."""
        process, file = self._processes.pop(connection), self._busy.pop(connection).item.file
        process.join()
        connection.close()
        status = process.exitcode or 0
        cause = f"signal {-status}" if status < 0 else f"status {status}"
        return GatekeeperError(f"{file}: the process that was replaying it ended with {cause} (try --jobs 1)")


def _run_worker(replay_item: ReplayFunction, connection: Connection, parent_ends: list[Connection]) -> None:
    """Replay each work item received on `connection` and send back its results in batches."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    for end in parent_ends:  # so that the parent's death closes the pipe
        end.close()
    with suppress(EOFError, ConnectionError):
        while True:
            results = replay_item(connection.recv())
            try:
                while batch := list(islice(results, _BATCH_SIZE)):
                    connection.send(batch)
            except (GatekeeperError, OSError) as error:
                connection.send(error)
            connection.send_bytes(_END_OF_ITEM)
