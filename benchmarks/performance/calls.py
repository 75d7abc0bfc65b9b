"""Times the calls of each workload through each interface."""

import asyncio
import inspect
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import format_p50_p99, format_table, get_peak_mebibytes
from benchmarks.performance import workloads
from benchmarks.performance.interfaces import INTERFACES
from benchmarks.performance.workloads import CALLS, WARM_UP, Workload

# Timing stops after so many seconds, once there are enough samples for a median.
SECONDS, SECONDS_FOR_HOOK, MIN_CALLS = 0.6, 2, 10


class Measurement(NamedTuple):
    seconds: list[float]
    mebibytes: float


def run_in_process(method: str, work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that its memory is its own."""
    with ProcessPoolExecutor(1, get_context(method)) as pool:
        return pool.submit(work, *arguments).result()


async def _time_calls(interface: str, workload: Workload, calls: int) -> Measurement:
    seconds, allowed = [], SECONDS_FOR_HOOK if interface == "hook" else SECONDS
    with tempfile.TemporaryDirectory() as directory, INTERFACES[interface](workload, Path(directory)) as route:
        for call in islice(workload.calls(), WARM_UP + calls):
            run = route.prepare(call)
            start_time = time.perf_counter()
            if inspect.isawaitable(started := run()):
                await started
            seconds.append(time.perf_counter() - start_time)
            if len(seconds) >= WARM_UP + MIN_CALLS and sum(seconds[WARM_UP:]) > allowed:
                break
        return Measurement(seconds[WARM_UP:], get_peak_mebibytes(route.pid()))


def measure_calls(interface: str, workload: Workload, calls: int = CALLS) -> Measurement:
    return asyncio.run(_time_calls(interface, workload, calls))


def _measure_each(interface: str, chosen: list[Workload]) -> list[Measurement]:
    measure_calls(interface, chosen[0], 0)  # so that the imports are made once
    return [run_in_process("fork", measure_calls, interface, workload) for workload in chosen]


def measure_row(interface: str, chosen: Iterable[Workload]) -> list[Measurement]:
    start_time = time.perf_counter()
    row = run_in_process("spawn", _measure_each, interface, list(chosen))
    print(f"{interface}: {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    return row


def generate_interface_tables(data: Path, selector: str) -> Iterator[tuple[str, str]]:
    with_messages, without_messages = (
        workloads.build_workloads(data, includes_user_messages) for includes_user_messages in (True, False)
    )
    # MCP does not carry the user's messages.
    names = (name for name in INTERFACES if selector in name)
    rows = {
        name: measure_row(name, (without_messages if name.startswith("MCP") else with_messages).values())
        for name in names
    }
    header = ["interface", *with_messages]
    yield (
        "time",
        format_table(header, ([name, *(format_p50_p99(item.seconds) for item in row)] for name, row in rows.items())),
    )
    yield (
        "memory",
        format_table(header, ([name, *(f"{item.mebibytes:.0f}" for item in row)] for name, row in rows.items())),
    )
