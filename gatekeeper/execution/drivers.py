"""The sync and async drivers that perform the requests of the invocation loop."""

import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from gatekeeper.execution import offloading
from gatekeeper.execution.offloading import BlockingOperation

T = TypeVar("T")

# How long a cancelled caller waits for the store to release its call. After that, a thread does so alone.
_CLEANUP_TIMEOUT_SECONDS = 0.02


@dataclass(slots=True)
class RunRequest:
    """A request to call a tool or an approver."""

    function: Callable[[], Any]
    is_async: bool


# A float is a number of seconds to sleep.
IoRequest = RunRequest | BlockingOperation | float
IoGenerator = Generator[IoRequest, Any, T]

# The generators that `run_async` is driving. While there are none, no event loop needs protection.
async_generators: set[IoGenerator[Any]] = set()


def run_sync(generator: IoGenerator[T]) -> T:
    """Perform the requests of `generator` in this thread, and return its result."""
    resume: Callable[[Any], IoRequest] = generator.send
    value: Any = None
    while True:
        try:
            request = resume(value)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        try:
            if isinstance(request, RunRequest):
                value = _run_coroutine(request.function) if request.is_async else request.function()
            elif isinstance(request, BlockingOperation):
                value = request.function()
            else:
                time.sleep(request)
            resume = generator.send
        except BaseException as error:
            resume, value = generator.throw, error


def _run_coroutine(function: Callable[[], Awaitable[T]]) -> T:
    """Run the async `function` in another thread, since this thread may already have an event loop."""
    import asyncio

    async def await_function() -> T:
        return await function()

    return offloading.start_callback(lambda: asyncio.run(await_function())).result()


async def run_async(generator: IoGenerator[T]) -> T:
    """Perform the requests of `generator` on the event loop, and return its result.

    A cancellation is thrown into `generator` promptly. Its blocking operations still finish, and are then undone.
    """
    resume: Callable[[Any], IoRequest] = generator.send
    value: Any = None
    cancellation: BaseException | None = None
    async_generators.add(generator)
    try:
        while True:
            try:
                request = resume(value)
            except StopIteration as finished:
                return finished.value  # type: ignore[no-any-return]
            try:
                if type(request) is RunRequest and request.is_async:
                    value = await request.function()
                else:
                    value = await _perform_blocking_request(request, cancellation)
                resume = generator.send
            except BaseException as error:
                from asyncio import CancelledError

                resume, value = generator.throw, error
                if isinstance(error, CancelledError):
                    cancellation = error
    finally:
        async_generators.discard(generator)


async def _perform_blocking_request(request: IoRequest, cancellation: BaseException | None) -> Any:
    """Perform `request` without blocking the event loop. `cancellation` is the caller's earlier one, if any."""
    import asyncio

    if isinstance(request, RunRequest):
        return await asyncio.wrap_future(offloading.start_callback(request.function))
    if isinstance(request, BlockingOperation):
        return await _run_operation(request, cancellation)
    return await asyncio.sleep(request)


async def _run_operation(operation: BlockingOperation, cancellation: BaseException | None) -> Any:
    """Return the result of `operation`, run in a thread. Abandon it on a cancellation, earlier or new."""
    import asyncio

    future = offloading.start_operation(operation)
    if cancellation is None:
        try:
            await offloading.wait_for_thread(future)
        except asyncio.CancelledError as error:
            cancellation = error
        else:
            return future.result()
    await offloading.wait_for_thread(offloading.abandon_operation(operation, future), _CLEANUP_TIMEOUT_SECONDS)
    raise cancellation
