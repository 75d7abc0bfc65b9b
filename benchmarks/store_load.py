"""Round trips, throughput on separate keys, and the cost of a call after a short and a long history.

    .ci/postgres python -m benchmarks.store_load {round-trips,tenants,history} [--rounds N]

PostgreSQL is reached through a loopback relay that delays each request by 2 ms.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

from gatekeeper import Gate, Session
from gatekeeper.replay.settings import ManualClock
from gatekeeper.state.windows import ChargeWindow
from gatekeeper.stores.base import NO_SESSION
from tests.support.faults.proxies import start_relay
from tests.support.faults.stores import create_empty_store, disable_sync, list_store_kinds

LATENCY_SECONDS, SESSION_COUNT, START_TIME, DAY = 0.002, 32, 1_800_000_000.0, 86400
POLICY = """
facts: {refunded(id): {shared: true}}
records: {account: the account}
tools: {pay: , search: , inspect: , refund: {effects: [set: refunded(args.id)]}}
rules:
  open: {tools: inspect, require: account.open}
  once: {tools: refund, require: not refunded(args.id)}
limits:
  daily: {tools: pay, sum: args.amount, max: 1000000000, by: args.tenant, per: 24h, shared: true}
"""
PAYMENT = {"tenant": "acme", "amount": 2.5}


@contextmanager
def create_store(kind: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory, create_empty_store(kind, Path(directory)) as url:
        yield url


def run_call(session: Session, tool: str, args: dict[str, object]) -> None:
    decision = session.check(tool, args)
    assert decision.allowed, decision.message
    session.record(decision, "ok")


def count_round_trips() -> None:
    with create_store("postgresql") as direct_url, start_relay(direct_url) as (url, counter):
        first, second = (Gate.from_text(POLICY, store=url) for _ in range(2))
        cases = {
            "one session": lambda n: first.session("s"),
            "a new session for each call": lambda n: first.session(),
            "two workers in turn": lambda n: (first, second)[n % 2].session("s"),
        }
        for name, get_session in cases.items():
            for number in range(110):
                counter.value *= number > 10
                run_call(get_session(number), "pay", PAYMENT)
            print(f"{name}: {counter.value / 100:.1f} round trips for a check and its record")


def measure_throughput(gate: Gate, tool: str, seconds: float) -> float:
    def run_session(number: int) -> int:
        session, call_count = gate.session(f"s{number}"), 0
        while time.perf_counter() < start_time + seconds:
            run_call(session, tool, {"tenant": f"t{number}", "id": next(_numbers), "amount": 2.5})
            call_count += 1
        return call_count

    with ThreadPoolExecutor(SESSION_COUNT) as pool:
        start_time = time.perf_counter()
        return sum(pool.map(run_session, range(SESSION_COUNT))) / (time.perf_counter() - start_time)


def compare_tenants(rounds: int) -> None:
    with ExitStack() as stack:
        private, shared = (
            Gate.from_text(policy, store=stack.enter_context(start_relay(url, LATENCY_SECONDS))[0])
            for policy in (POLICY.replace("shared: true", "shared: false"), POLICY)
            for url in [stack.enter_context(create_store("postgresql"))]
        )
        cases = {"separate `by` keys": "pay", "separate keys of a fact": "refund", "a tool without the limit": "search"}
        for name, tool in cases.items():
            _, *rates = ([measure_throughput(gate, tool, 1.5) for gate in (private, shared)] for _ in range(rounds + 1))
            base, rate = map(median, zip(*rates, strict=True))
            print(
                f"{name}: {rate:.0f} calls/s, {median(b / a for a, b in rates):.0%} of {base:.0f} with nothing shared"
            )


def fill_window(gate: Gate, size: int, expired_count: int) -> Callable[[], None]:
    """Store `size` charges under a new key, of which `expired_count` have left the window, and return one call."""
    tenant = f"t{next(_numbers)}"
    with gate.store.transaction(NO_SESSION, None) as (_, shared):
        window = ChargeWindow(shared, gate.policy.limits["daily"].table, tenant)
        for index in range(size):
            window.append_charge(START_TIME - DAY + index + 1 - expired_count, 2.5)
        window.save_rows()
    return lambda: run_call(gate.session("s"), "pay", {**PAYMENT, "tenant": tenant})


def start_calls(gate: Gate, size: int) -> Callable[[], None]:
    for _ in range(size):
        assert gate.session().check("pay", PAYMENT).allowed
    return lambda: run_call(gate.session("s"), "pay", PAYMENT)


def store_record(gate: Gate, size: int, tool: str) -> Callable[[], None]:
    session = gate.session("s")
    session.given(records={"account": {"open": True, "lines": [{"id": n, "text": "x" * 80} for n in range(size)]}})
    return lambda: run_call(session, tool, {})


_numbers = count()
# By name: the small size, the function that builds a history and returns a call, and whether each call needs its own.
HISTORIES = {
    "charges in the window": (40, lambda gate, size: fill_window(gate, size, 0), True),
    "charges, of which 90% have just expired": (40, lambda gate, size: fill_window(gate, size, size * 9 // 10), True),
    "charges that have all just expired": (40, lambda gate, size: fill_window(gate, size, size), True),
    "running calls": (10, start_calls, False),
    "100-byte items in a record that the call reads": (100, lambda gate, n: store_record(gate, n, "inspect"), False),
    "100-byte items in another record": (100, lambda gate, size: store_record(gate, size, "search"), False),
}


def time_history(kind: str, name: str, rounds: int) -> list[float]:
    """Return the median microseconds of a call after the small history, and after 100 times that, timed in turn."""
    size, build_history, is_consumed = HISTORIES[name]
    with ExitStack() as stack:
        sides = []
        for side_size in (size, 100 * size):
            url = disable_sync(stack.enter_context(create_store(kind)))
            if kind == "postgresql":
                url = stack.enter_context(start_relay(url, LATENCY_SECONDS))[0]
            gate = stack.enter_context(Gate.from_text(POLICY, store=url, clock=ManualClock(START_TIME)))
            run_call(gate.session("s"), "pay", PAYMENT)
            calls = [build_history(gate, side_size) for _ in range(rounds if is_consumed else 1)]
            sides.append(calls if is_consumed else calls * rounds)
        samples = [[_time_call(call) for call in calls] for calls in zip(*sides, strict=True)]
    return list(map(median, zip(*samples, strict=True)))


def _time_call(call: Callable[[], None]) -> float:
    start_time = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["round-trips", "tenants", "history"])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if options.measure == "round-trips":
        count_round_trips()
    elif options.measure == "tenants":
        compare_tenants(options.rounds)
    else:
        for kind in list_store_kinds():
            for name, (size, *_) in HISTORIES.items():
                small, large = time_history(kind, name, options.rounds)
                times = f"{small:.0f} and {large:.0f} µs, ratio {large / small:.2f}"
                print(f"{kind}, {size} and {100 * size:,} {name}: {times}", flush=True)


if __name__ == "__main__":
    main()
