"""A payment workload for measuring how the cost and memory of a store grow."""

import gc
import time
import tracemalloc

from gatekeeper import Gate, Session
from tests.support.faults.stores import disable_sync

POLICY = """
facts: {paid(id): }
records: {account: the account}
tools:
  pay: {effects: [set: paid(args.id)]}
rules:
  once: {tools: pay, require: not paid(args.id)}
  open: {tools: pay, require: account.open}
limits:
  daily: {tools: pay, max: 1000000, per: 24h, shared: true}
"""


def start_session(gate: Gate) -> Session:
    session = gate.session()
    session.given(records={"account": {"open": True}})
    return session


def time_payment(session: Session, number: int) -> float:
    """The microseconds that one check and its record took."""
    start_time = time.perf_counter()
    decision = session.check("pay", {"id": number})
    assert decision.allowed, decision.message
    session.record(decision, "paid")
    return (time.perf_counter() - start_time) * 1e6


def sample_memory(url: str, batches: list[int]) -> list[int]:
    """The bytes in use after each batch of sessions has ended."""
    held = []
    with Gate.from_text(POLICY.replace("shared: true", "shared: false"), store=disable_sync(url)) as gate:
        tracemalloc.start()
        for count in batches:
            for _ in range(count):
                session = start_session(gate)
                time_payment(session, 0)
                session.end()
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    return held
