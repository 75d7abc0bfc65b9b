"""Times calls among many live sessions."""

import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import serve
from benchmarks.measuring import format_p50_p99, format_table, get_peak_mebibytes
from benchmarks.performance.calls import run_in_process
from benchmarks.performance.interfaces import STORES, post_call, start_http_server
from benchmarks.performance.workloads import CONTEXT, Call, generate_payments
from gatekeeper import Gate
from tests.support.faults.stores import create_empty_store, disable_sync, list_store_kinds

SIZES, SAMPLES = (1000, 10_000), 500

# What makes a call in the session of a given id, and the process that holds the gate.
Caller = tuple[Callable[[str, Call], None], int]


@contextmanager
def _open_direct_caller(store: str, directory: Path) -> Iterator[Caller]:
    with create_empty_store(store, directory) as url, Gate.from_text(serve.POLICY, store=disable_sync(url)) as gate:

        def run(session_id: str, call: Call) -> None:
            session = gate.session(session_id, context=CONTEXT)
            session.record(session.check(call.tool, call.args), call.result)

        yield run, os.getpid()


@contextmanager
def _open_http_caller(directory: Path) -> Iterator[Caller]:
    (policy := directory / "policy.yaml").write_text(serve.POLICY)
    with start_http_server("memory", str(policy), directory) as (post, pid):
        yield partial(post_call, post), pid


_CALLERS = {
    **{f"session, {STORES[kind]}": partial(_open_direct_caller, kind) for kind in list_store_kinds()},
    "HTTP, memory": _open_http_caller,
}


def _measure_row(name: str) -> list[str]:
    cells, calls, rng, live = [name], generate_payments(), random.Random(1), 0
    with tempfile.TemporaryDirectory() as directory, _CALLERS[name](Path(directory)) as (run, pid):
        for size in SIZES:
            for number in range(live, size):
                run(f"s{number}", next(calls))
            live, seconds = size, []
            for number in rng.sample(range(size), SAMPLES):
                call, start_time = next(calls), time.perf_counter()
                run(f"s{number}", call)
                seconds.append(time.perf_counter() - start_time)
            cells += [format_p50_p99(seconds), f"{get_peak_mebibytes(pid):.0f}"]
    return cells


def generate_session_tables(selector: str) -> Iterator[tuple[str, str]]:
    header = ["interface", *(cell for size in SIZES for cell in (f"{size:,} sessions, ms", "MiB"))]
    yield (
        "sessions",
        format_table(header, (run_in_process("spawn", _measure_row, name) for name in _CALLERS if selector in name)),
    )
