"""Measures how long the gate stalls an application's event loop, its default executor and a cancellation.

    python -m benchmarks.event_loop

A stall is the longest gap between the ticks of a task that sleeps for 1 ms. Each figure is the median of five runs.
"""

import asyncio
import random
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import cache, partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.measuring import format_figure, format_table
from gatekeeper import Gate

RUN_COUNT, CALL_COUNT = 5, 40
REDACTING = "tools: {fetch: , send: }\nredact: [{kinds: [secrets, personal], fields: [card]}]"
INDEXING = "tools: {fetch: , send: }\nrules: {grounded: {tools: send, require: seen(args.to)}}"
LOOPING = """
records: {order: the order, item(id): an item}
tools: {get_item: {read_only: true, effects: [learn: "item[args.id]"]}, send: }
rules: {in-stock: {tools: send, require: "all(item[id].in_stock for id in order.ids)"}}
"""
ASKING = "tools: {send: }\nrules: {confirm: {tools: send, require: false, otherwise: ask}}"


@cache
def generate_text(size: int) -> str:
    generator = random.Random(size)
    return " ".join(f"word{generator.randrange(10**5):05}" for _ in range(size // 10))


def generate_rows(size: int) -> list[dict[str, Any]]:
    return [{"id": index, "card": f"card {index}", "note": f"note {index:05}"} for index in range(size // 50)]


def generate_nested_rows(size: int) -> list[dict[str, Any]]:
    return [
        {"id": index, "tags": ["new", f"tag {index}"], "owner": {"card": f"card {index}", "roles": [{"id": index}]}}
        for index in range(size // 100)
    ]


async def measure_stall(operation: Awaitable[Any]) -> float:
    """Return the longest stall, in seconds, while `operation` runs."""
    task, longest = asyncio.ensure_future(operation), 0.0
    while not task.done():
        start_time = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start_time - 0.001)
    task.result()
    return longest


def wrap_tool(gate: Gate, name: str, result: Any = None) -> Callable[..., Awaitable[Any]]:
    async def run_tool(to: str = "") -> Any:
        return result

    return gate.tool(run_tool, name=name)


async def measure_large_result(policy: str, result: Any) -> float:
    with Gate.from_text(policy) as gate, gate.session():
        return await measure_stall(wrap_tool(gate, "fetch", result)())


async def measure_absent_number(result_count: int) -> float:
    """Return the stall of a check whose `seen` fails, after `result_count` results of 100 KB."""
    with Gate.from_text(INDEXING) as gate, gate.session():
        for index in range(result_count):
            await wrap_tool(gate, "fetch", generate_text(100_000 + index))()
        return await measure_stall(asyncio.gather(wrap_tool(gate, "send")("4417"), return_exceptions=True))


async def measure_long_remedy(step_count: int) -> float:
    """Return the stall of a check whose remedy has `step_count` steps."""
    with Gate.from_text(LOOPING) as gate, gate.session() as session:
        session.given(records={"order": {"ids": [f"item {index}" for index in range(step_count)]}}, shown=True)
        return await measure_stall(asyncio.gather(wrap_tool(gate, "send")(), return_exceptions=True))


async def measure_executor_wait(gate: Gate, unblock: Callable[[], None]) -> float:
    """Return how long a default-executor job waits while CALL_COUNT calls are blocked, which lasts up to 2 s."""
    send, tasks = wrap_tool(gate, "send"), []
    for _ in range(CALL_COUNT):
        with gate.session():
            tasks.append(asyncio.create_task(send()))
    await asyncio.sleep(0.2)
    timer = asyncio.get_running_loop().call_later(2, unblock)
    start_time = time.perf_counter()
    await asyncio.to_thread(int)
    seconds = time.perf_counter() - start_time
    timer.cancel()
    unblock()
    await asyncio.gather(*tasks)
    return seconds


async def measure_sync_approver() -> float:
    answered = threading.Event()
    with Gate.from_text(ASKING, approver=lambda approval: answered.wait()) as gate:
        return await measure_executor_wait(gate, answered.set)


async def measure_timeout_overrun(gate: Gate, unblock: Callable[[], None]) -> float:
    """Return by how much a `wait_for` of 0.1 s overruns on a call that is blocked for 2 s."""
    timer, start_time = asyncio.get_running_loop().call_later(2, unblock), time.perf_counter()
    with gate.session() as session, suppress(TimeoutError):
        await asyncio.wait_for(wrap_tool(gate, "send")(), 0.1)
    seconds = time.perf_counter() - start_time - 0.1
    timer.cancel()
    unblock()
    gate.close()
    assert not session.running(), "the cancelled call left a reservation"
    return seconds


async def measure_locked_store(measure: Callable[[Gate, Callable[[], None]], Awaitable[float]]) -> float:
    with (
        TemporaryDirectory() as directory,
        Gate.from_text(REDACTING, store=f"sqlite:///{directory}/db?sync=off") as gate,
        closing(sqlite3.connect(f"{directory}/db")) as connection,
    ):
        connection.execute("BEGIN EXCLUSIVE")
        return await measure(gate, connection.rollback)


def main() -> None:
    text, rows, nested = generate_text(10**6), generate_rows(10**6), generate_nested_rows(10**6)
    cases = {
        "Stall: none, an idle loop": lambda: measure_stall(asyncio.sleep(0.2)),
        "Stall: redacting 1 MB of text": partial(measure_large_result, REDACTING, text),
        "Stall: redacting 1 MB of objects": partial(measure_large_result, REDACTING, rows),
        "Stall: redacting 1 MB of nested objects": partial(measure_large_result, REDACTING, nested),
        "Stall: indexing 1 MB of text": partial(measure_large_result, INDEXING, text),
        "Stall: indexing 1 MB of objects": partial(measure_large_result, INDEXING, rows),
        "Stall: indexing 1 MB of nested objects": partial(measure_large_result, INDEXING, nested),
        "Stall: `seen` of an absent number after 0.1 MB": partial(measure_absent_number, 1),
        "Stall: `seen` of an absent number after 10 MB": partial(measure_absent_number, 100),
        "Stall: a remedy of 1,000 steps": partial(measure_long_remedy, 1000),
        f"Default executor's wait: {CALL_COUNT} calls await a sync approver": measure_sync_approver,
        f"Default executor's wait: {CALL_COUNT} calls on a locked store": partial(
            measure_locked_store, measure_executor_wait
        ),
        "Overrun of a 0.1 s `wait_for` on a locked store": partial(measure_locked_store, measure_timeout_overrun),
    }
    medians = {name: median(asyncio.run(measure()) for _ in range(RUN_COUNT)) for name, measure in cases.items()}
    print(format_table(["case", "ms"], ([name, format_figure(1000 * seconds)] for name, seconds in medians.items())))


if __name__ == "__main__":
    main()
