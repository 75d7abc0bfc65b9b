"""Keeps slow work off an event loop, in threads that belong to the gate and not to the application."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import cache
from operator import length_hint
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from gatekeeper.decision.decision import Decision
from gatekeeper.execution.interpreter_settings import LowLatencySettings

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from gatekeeper.runtime import Runtime
    from gatekeeper.session import Session

T = TypeVar("T")

# Redacting and indexing this many characters takes a few milliseconds.
MAX_INLINE_CHARACTERS = 8192
_CHARACTERS_PER_ITEM = 12
_SCALAR_TYPES = frozenset({int, float, bool, type(None)})
# Most arguments are a small object with values of these types, which is measured in bulk.
_FLAT_TYPES, _MAX_FLAT_ITEMS = _SCALAR_TYPES | {str}, 64
# Threads start on demand. A callback may wait for a person, so callbacks have a larger pool of their own.
_MAX_THREADS = {"gate": 64, "callback": 1024}

# The slow operations in progress. One may hold a memory store's lock, for which an event loop must not wait.
slow_operations: set[Future[Any]] = set()
# The operations that outlive their cancelled caller, each with its session.
_abandoned_operations: dict[Future[Any], Session | None] = {}
_low_latency_settings = LowLatencySettings()


class BlockingOperation(NamedTuple):
    """A request to run `function`, which may block or compute for long. It is never interrupted."""

    function: Callable[[], Any]
    # The session whose state it uses, if any.
    session: Session | None = None
    # Whether it may compute for long, as opposed to waiting for a store.
    is_slow: bool = False
    # Takes the result of `function` if the caller was cancelled and will not receive it.
    undo: Callable[[Any], None] | None = None


def is_large(value: object) -> bool:
    """Return whether `value` exceeds MAX_INLINE_CHARACTERS, after visiting a bounded number of its items."""
    if type(value) is str:
        return len(value) > MAX_INLINE_CHARACTERS
    if type(value) is dict and len(value) <= _MAX_FLAT_ITEMS and _FLAT_TYPES.issuperset(map(type, value.values())):
        character_count = sum(map(length_hint, (*value, *value.values())))
        return character_count + 2 * _CHARACTERS_PER_ITEM * len(value) > MAX_INLINE_CHARACTERS
    remaining = MAX_INLINE_CHARACTERS
    containers: list[Iterable[Any]] = [value.values(), value] if type(value) is dict else [(value,)]
    for container in containers:  # grows meanwhile
        for item in container:
            if type(item) is str:
                remaining -= len(item) + _CHARACTERS_PER_ITEM
            elif type(item) in _SCALAR_TYPES:
                remaining -= _CHARACTERS_PER_ITEM
            else:
                remaining -= _CHARACTERS_PER_ITEM + (len(item) if isinstance(item, (str, bytes)) else 0)
                containers += _list_containers(item)
            if remaining < 0:
                return True
    return False


def _list_containers(value: Any) -> tuple[Iterable[Any], ...]:
    """Return the iterables that hold the items, keys or fields of `value`."""
    if isinstance(value, (dict, MappingProxyType)):
        return value.values(), value
    if isinstance(value, (list, tuple, set, frozenset)):
        return (value,)
    if isinstance(value, (Decision, BaseException)):
        return ((value.args,),)
    fields = getattr(type(value), "__dataclass_fields__", None) or getattr(type(value), "model_fields", None)
    return ([getattr(value, name, None) for name in fields or ()],)


@cache
def _get_pool(kind: Literal["gate", "callback"]) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS[kind], f"gatekeeper-{kind}")


def start_callback(function: Callable[[], T]) -> Future[T]:
    """Start the application's `function`, a sync tool or approver, in a thread with the current context."""
    return _get_pool("callback").submit(copy_context().run, function)


def start_operation(operation: BlockingOperation) -> Future[Any]:
    """Start `operation` in a thread with the current context, after the abandoned operations of its session."""
    function, session = operation.function, operation.session
    predecessors = _find_abandoned(session.runtime, session.id) if session and _abandoned_operations else ()

    def run_in_order() -> Any:
        """Wait for the session's abandoned operations, then call the operation's function."""
        for predecessor in predecessors:
            predecessor.exception()
        with _low_latency_settings if operation.is_slow else nullcontext():
            return function()

    future = _get_pool("gate").submit(copy_context().run, run_in_order)
    if operation.is_slow:
        _mark_slow(future)
    return future


def abandon_operation(operation: BlockingOperation, future: Future[Any]) -> Future[Any]:
    """Let `operation`, which runs as `future`, finish without its caller. Return the future of its completed undo."""
    if undo := operation.undo:
        started = future
        future = start_operation(BlockingOperation(lambda: undo(started.result())))
    _abandoned_operations[future] = operation.session
    future.add_done_callback(_abandoned_operations.pop)
    _mark_slow(future)
    return future


def wait_for_abandoned(runtime: Runtime) -> None:
    """Wait for the operations that cancelled callers have left running in `runtime`."""
    for future in _find_abandoned(runtime, None):
        future.exception()


def _find_abandoned(runtime: Runtime, session_id: str | None) -> list[Future[Any]]:
    """Return the abandoned operations of `session_id` in `runtime`, or of all its sessions if that is None."""
    return [
        future
        for future, session in _abandoned_operations.copy().items()
        if session and session.runtime is runtime and session_id in (None, session.id)
    ]


def _mark_slow(future: Future[Any]) -> None:
    """Keep `future` in `slow_operations` until it is done."""
    slow_operations.add(future)
    future.add_done_callback(slow_operations.discard)


async def wait_for_thread(future: Future[Any], timeout: float | None = None) -> None:
    """Wait until `future` is done, or for `timeout` seconds. A cancellation does not propagate to `future`."""
    import asyncio

    loop = asyncio.get_running_loop()
    waiter = loop.create_future()

    def wake_waiter() -> None:
        if not waiter.done():
            waiter.set_result(None)

    def notify_loop(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(wake_waiter)

    future.add_done_callback(notify_loop)
    if timeout is not None:
        loop.call_later(timeout, wake_waiter)
    await waiter


async def run_in_thread(function: Callable[[], T], *, is_slow: bool = False) -> T:
    """Return the result of `function`, computed in one of the gate's threads."""
    future = start_operation(BlockingOperation(function, is_slow=is_slow))
    await wait_for_thread(future)
    return future.result()  # type: ignore[no-any-return]


def _reset_after_fork() -> None:
    """Discard the thread pools and operation records that a forked child has inherited."""
    _get_pool.cache_clear()
    slow_operations.clear()
    _abandoned_operations.clear()
    _low_latency_settings.reset_after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)
