"""Measures the CPU time to list 10 pending approvals as the number of used ones grows."""

import time
import timeit
from tempfile import TemporaryDirectory

from gatekeeper import Gate

POLICY = "{tools: {pay: ''}, rules: {reviewed: {tools: pay, otherwise: ask}}}"


def measure_listing(used_count: int) -> float:
    """Return the best of 20 times, in milliseconds, on a SQLite store with `used_count` used approvals."""
    with TemporaryDirectory() as directory, Gate.from_text(POLICY, store=f"sqlite:///{directory}/db?sync=off") as gate:
        for _ in range(used_count):
            session = gate.session()
            gate.approve(session.check("pay").approval_id, by="kim")
            session.record(session.check("pay"))
        for _ in range(10):
            gate.session().check("pay")
        return min(timeit.repeat(gate.approvals, timer=time.process_time, number=1, repeat=20)) * 1000


if __name__ == "__main__":
    for count in (100, 5000):
        print(f"{count} used approvals: {measure_listing(count):.2f} ms")
