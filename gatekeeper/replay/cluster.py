"""Distribute work items among the workers of a Dask cluster, and yield their results in input order.

A task is a pure function of its items, so the scheduler may run it again after a worker is lost.
"""

import pickle
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from io import BytesIO
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.extras import require_extra
from gatekeeper.replay import work_items
from gatekeeper.replay.cluster_settings import ClusterSettings
from gatekeeper.replay.results import Result
from gatekeeper.replay.work_items import WorkItem
from gatekeeper.replay.workers import ReplayFunction
from gatekeeper.tracing.locations import clear_listing_cache, is_url

with require_extra("dask"):
    import distributed

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 120
# A task costs the scheduler milliseconds, so small items are grouped up to about this much input.
TASK_BYTES = 2 * 2**20
_TASKS_PER_THREAD, _MAX_ITEMS_PER_TASK = 4, 64
_POLL_SECONDS = 2
# A larger remote transcript is split by the client, so that no task returns an unbounded result.
_MAX_UNSPLIT_BYTES = 256 * 2**20


def replay_on_cluster(
    replay_item: ReplayFunction, items: list[WorkItem], settings: ClusterSettings
) -> Generator[tuple[WorkItem, Iterator[Result]], None, None]:
    """Yield each of `items` in order with the results of `replay_item`, computed at `settings.scheduler`."""
    try:
        create_client: Any = distributed.Client
        client = create_client(settings.scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise GatekeeperError(f"cannot connect to the Dask scheduler at {settings.scheduler}: {error}") from None
    with client:
        thread_count = max(sum(client.nthreads().values()), 1)
        program = _get_version(), pickle.dumps(replay_item)
        tasks: deque[tuple[list[WorkItem], Any]] = deque()
        for group, payloads in _group_items(_split_items(items, settings, thread_count)):
            # An earlier task goes first, since output waits for it.
            priority = -time.monotonic_ns()
            future = payloads and client.submit(_run_task, *program, b"".join(payloads), pure=False, priority=priority)
            tasks.append((group, future))
            while len(tasks) > _TASKS_PER_THREAD * thread_count:
                yield from _collect_task(client, replay_item, *tasks.popleft())
        while tasks:
            yield from _collect_task(client, replay_item, *tasks.popleft())


def _split_items(items: list[WorkItem], settings: ClusterSettings, thread_count: int) -> Iterator[WorkItem]:
    """Yield `items`, with each transcript that workers should not read themselves split into its runs."""
    has_enough_files = len(items) >= 2 * thread_count
    for item in items:
        if not is_url(item.file):  # a worker's file of that name would be another file
            yield from work_items.split_work_items([item], settings, min_bytes=1)
        elif has_enough_files:
            yield from work_items.split_work_items([item], settings, min_bytes=_MAX_UNSPLIT_BYTES)
        else:
            yield from work_items.split_work_items([item], settings)


def _group_items(items: Iterable[WorkItem]) -> Iterator[tuple[list[WorkItem], list[bytes]]]:
    """Yield groups of `items` with their pickles. An item that only the client can replay is alone, without one."""
    group: list[WorkItem] = []
    payloads: list[bytes] = []
    byte_count = 0
    for item in items:
        payload = _serialize_item(item)
        if group and (payload is None or byte_count >= TASK_BYTES or len(group) >= _MAX_ITEMS_PER_TASK):
            yield group, payloads
            group, payloads, byte_count = [], [], 0
        if payload is None:
            yield [item], []
            continue
        group.append(item._replace(runs=None))
        payloads.append(payload)
        byte_count += work_items.estimate_decompressed_size(item.file) if item.runs is None else len(payload)
    if group:
        yield group, payloads


def _serialize_item(item: WorkItem) -> bytes | None:
    """Return `item` pickled, or None if it needs a local file or is nested too deeply to send."""
    is_scenario = item.file.lower().endswith(work_items.YAML_SUFFIXES)  # it may name local policies
    if item.runs is not None or (is_url(item.file) and not is_scenario):
        with suppress(RecursionError):
            return pickle.dumps(item)
    return None


def _collect_task(
    client: Any, replay_item: ReplayFunction, group: list[WorkItem], future: Any
) -> Iterator[tuple[WorkItem, Iterator[Result]]]:
    """Yield each item of `group` with its results from `future`, or from this process if there is no future."""
    if not future:
        yield group[0], replay_item(group[0])
        return
    try:
        payloads = _wait_for_result(client, future)
    except GatekeeperError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise GatekeeperError(f"{group[0].file}: the cluster could not replay it ({cause})") from None
    for item, payload in zip(group, payloads, strict=True):
        yield item, iter(pickle.loads(payload))


def _wait_for_result(client: Any, future: Any) -> list[bytes]:
    """Return the result of `future`. Raise GatekeeperError if the cluster stays without workers."""
    last_worker_time = time.monotonic()
    while True:
        with suppress(TimeoutError):
            return future.result(timeout=_POLL_SECONDS)  # type: ignore[no-any-return]
        if client.nthreads():
            last_worker_time = time.monotonic()
        elif time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
            raise GatekeeperError(f"the Dask cluster has had no worker for {NO_WORKER_TIMEOUT_SECONDS} seconds")


def _run_task(client_version: str, program: bytes, pickled_items: bytes) -> list[bytes]:
    """On a worker, return the pickled results of each item in `pickled_items`.

    Raise GatekeeperError if the worker has another version of gatekeeper.
    """
    if client_version != _get_version():
        raise GatekeeperError(f"a Dask worker has gatekeeper {_get_version()}, but this command is {client_version}")
    replay_item, stream = _load_program(program), BytesIO(pickled_items)
    payloads = []
    while stream.tell() < len(pickled_items):
        item = pickle.load(stream)
        if item.runs is None:
            clear_listing_cache(item.file)
        payloads.append(pickle.dumps(list(replay_item(item))))
    return payloads


@lru_cache(maxsize=4)
def _load_program(program: bytes) -> ReplayFunction:
    """Unpickle `program` once on each worker, so that its settings keep the compiled policy between tasks."""
    return pickle.loads(program)  # type: ignore[no-any-return]


@lru_cache(maxsize=1)
def _get_version() -> str:
    return version("gatekeeper-middleware")
