"""Many callers at once want a limit's slots, the same refunds, and the same approvals."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain

from gatekeeper import Blocked, Gate
from tests.support.faults.children import run_in_children
from tests.support.faults.shop import SLOTS, open_gate

TOOLS = ("wire", "refund", "book")
# An approval binds its session, so all racers use this one for it.
APPROVAL_SESSION = "approved"

Calls = list[tuple[str, int]]


def _generate_attempts(worker_index: int, contested_count: int) -> Iterator[tuple[str, str, int]]:
    for number in range(contested_count):
        yield APPROVAL_SESSION, "wire", number
        yield f"racer-{worker_index}", "refund", number
        yield from [(f"racer-{worker_index}", "book", 0)] * 4


@contextmanager
def _tolerate_denial() -> Iterator[None]:
    try:
        yield
    except Blocked as blocked:
        assert blocked.decision.reasons[0].rule != "gate.failure", blocked.decision.message


def _run_worker(gate: Gate, worker_index: int, contested_count: int) -> Calls:
    tools, executed_calls = {name: gate.tool(lambda id: "ok", name=name) for name in TOOLS}, []
    for session, tool, number in _generate_attempts(worker_index, contested_count):
        with gate.session(session), _tolerate_denial():
            tools[tool](number)
            executed_calls.append((tool, number))
    return executed_calls


def race_threads(gate: Gate, contested_count: int, count: int = 16) -> list[Calls]:
    barrier = threading.Barrier(count)

    def run_worker(worker_index: int) -> Calls:
        barrier.wait()
        return _run_worker(gate, worker_index, contested_count)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run_worker, range(count)))


def race_tasks(gate: Gate, contested_count: int, count: int = 200) -> list[Calls]:
    async def run_tool(id: int) -> str:
        await asyncio.sleep(0)
        return "ok"

    tools = {name: gate.tool(run_tool, name=name) for name in TOOLS}

    async def run_worker(worker_index: int) -> Calls:
        executed_calls = []
        for session, tool, number in _generate_attempts(worker_index, contested_count):
            with gate.session(session), _tolerate_denial():
                await tools[tool](number)
                executed_calls.append((tool, number))
        return executed_calls

    async def run_all() -> list[Calls]:
        return await asyncio.gather(*map(run_worker, range(count)))

    return asyncio.run(run_all())


def race_processes(gate: Gate, contested_count: int, count: int = 8) -> list[Calls]:
    return run_in_children(count, lambda worker_index: _run_worker(gate, worker_index, contested_count))


def run_race(url: str, racers: Callable[[Gate, int], list[Calls]], contested_count: int) -> Counter[tuple[str, int]]:
    """How often each call ran, with `prizes` refunds and as many approvals to be had."""
    with open_gate(url) as gate:
        for number in range(contested_count):
            gate.approve(gate.session(APPROVAL_SESSION).check("wire", {"id": number}).approval_id, by="kim")
        return Counter(chain(*racers(gate, contested_count)))


def get_expected_counts(contested_count: int) -> dict[tuple[str, int], int]:
    return {("book", 0): SLOTS} | {
        (tool, number): 1 for tool in ("wire", "refund") for number in range(contested_count)
    }
