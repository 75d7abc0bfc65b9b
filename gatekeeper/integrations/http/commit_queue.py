"""Runs concurrent requests in one thread, under one commit of the store."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from gatekeeper.errors import StoreError
from gatekeeper.execution.offloading import BlockingOperation, start_operation
from gatekeeper.runtime import Runtime

T = TypeVar("T")

# Other processes wait for the store while a group runs.
_MAX_GROUP_SIZE, _MAX_GROUP_SECONDS = 64, 0.05
# A request takes this many iterations of the loop to get from its socket into the queue.
_QUIET_ITERATION_COUNT = 2


@dataclass(slots=True)
class _Request:
    function: Callable[[], Any]
    revoke: Callable[[Any, StoreError], Any] | None
    is_slow: bool
    context: Context
    future: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None


class CommitQueue:
    """The requests that wait for the store of `runtime`. It belongs to one event loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._requests: deque[_Request] = deque()
        self._is_running = False

    def submit_request(
        self, function: Callable[[], T], revoke: Callable[[T, StoreError], T] | None = None, *, is_slow: bool
    ) -> asyncio.Future[T]:
        """Return a future for the result of `function`, which is set only once its transactions have committed.

        If the commit fails, the result is that of `revoke`. Without `revoke`, the future raises the error.
        `is_slow` says that `function` may compute for long.
        """
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._requests.append(_Request(function, revoke, is_slow, copy_context(), future))
        if not self._is_running:
            self._is_running = True
            loop.call_soon(self._start_group, loop, 1, 0)
        return future

    def _start_group(self, loop: asyncio.AbstractEventLoop, previous_count: int, quiet_count: int) -> None:
        """Run the queued requests in a thread, once `loop` has no more to add. No timer delays a lone request.

        The queue has had `previous_count` requests for the last `quiet_count` iterations. A thread that started
        earlier would commit more often, and contend with the loop for the GIL at each statement and socket call.
        """
        request_count = len(self._requests)
        quiet_count = quiet_count + 1 if request_count == previous_count else 0
        if not request_count:
            self._is_running = False
        elif quiet_count < _QUIET_ITERATION_COUNT and request_count < _MAX_GROUP_SIZE:
            loop.call_soon(self._start_group, loop, request_count, quiet_count)
        else:
            is_slow = any(request.is_slow for request in self._requests)
            start_operation(BlockingOperation(lambda: self._run_group(loop), is_slow=is_slow))

    def _run_group(self, loop: asyncio.AbstractEventLoop) -> None:
        """Run the queued requests, including those that arrive meanwhile, and send their results to `loop`."""
        group = [self._requests.popleft()]
        try:
            with self._runtime.group_commits():
                deadline = time.monotonic() + _MAX_GROUP_SECONDS
                for request in group:
                    _run_request(request)
                    if self._requests and len(group) < _MAX_GROUP_SIZE and time.monotonic() < deadline:
                        group.append(self._requests.popleft())
        except BaseException as error:
            for request in group:
                if request.revoke and request.result is not None and isinstance(error, StoreError):
                    request.result = request.context.run(request.revoke, request.result, error)
                else:
                    request.error = error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._finish_group, loop, group)

    def _finish_group(self, loop: asyncio.AbstractEventLoop, group: list[_Request]) -> None:
        """Resolve the future of each request in `group`, and schedule the next group on `loop`."""
        for request in group:
            if request.future.cancelled():
                continue
            if request.error:
                request.future.set_exception(request.error)
            else:
                request.future.set_result(request.result)
        loop.call_soon(self._start_group, loop, 0, 0)


def _run_request(request: _Request) -> None:
    """Call the function of `request` unless it was cancelled, and store the result or the error in it."""
    if not request.future.cancelled():
        try:
            request.result = request.context.run(request.function)
        except Exception as error:
            request.error = error
