"""Whether the cost of a call, or memory, grows with use on each store.

    .ci/postgres python -m benchmarks.stores {growth,memory} [--size N] [--store KIND]

PostgreSQL is measured if GATEKEEPER_TEST_POSTGRES names a server.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from gatekeeper import Gate
from tests.support.faults.stores import create_empty_store, disable_sync, list_store_kinds
from tests.support.payments import POLICY, sample_memory, start_session, time_payment


def measure_growth(url: str, calls: int, young_url: str) -> str:
    """A young store and an old one are timed in turn, so that the machine's load falls on both alike."""
    with (
        Gate.from_text(POLICY, store=disable_sync(url)) as old_gate,
        Gate.from_text(POLICY, store=disable_sync(young_url)) as young_gate,
    ):
        old, young = start_session(old_gate), start_session(young_gate)
        for number in range(calls):
            time_payment(old, number)
        for number in range(50):
            time_payment(young, number)
        early, late = zip(
            *((time_payment(young, 50 + n), time_payment(old, calls + n)) for n in range(100)), strict=True
        )
    ratio = median(late) / median(early)
    return f"call 100: {median(early):.0f} µs, call {calls:,}: {median(late):.0f} µs, ratio {ratio:.2f}"


def measure_memory(url: str, sessions: int) -> str:
    """The first half fills the caches of fixed size, such as the JSON parser's."""
    held = sample_memory(url, [sessions // 2] * 2)
    return f"{held[0]:,} bytes after {sessions // 2:,} ended sessions, {held[1]:,} after {sessions:,}"


def main() -> None:
    sizes = {"growth": 100_000, "memory": 16_000}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=sizes)
    parser.add_argument("--size", type=int)
    parser.add_argument("--store", choices=list_store_kinds())
    options = parser.parse_args()
    size = options.size or sizes[options.measure]
    for kind in [options.store] if options.store else list_store_kinds():
        with tempfile.TemporaryDirectory() as directory, create_empty_store(kind, Path(directory)) as url:
            if options.measure == "growth":
                with create_empty_store(kind, Path(tempfile.mkdtemp(dir=directory))) as young_url:
                    result = measure_growth(url, size, young_url)
            else:
                result = measure_memory(url, size)
        print(f"{kind}: {result}", flush=True)


if __name__ == "__main__":
    main()
