"""Workers that share a store and a trace are killed at random. What they had been told must still hold."""

import itertools
import json
import random
import re
import time
from collections import Counter
from multiprocessing.context import ForkProcess
from pathlib import Path
from typing import Any

from gatekeeper import Gate
from gatekeeper.tracing.verification import verify_trace
from tests.support.faults.children import FORK
from tests.support.faults.shop import open_gate

WORKERS = 4
MAX_PAUSE_SECONDS = 0.06
SESSION = "shared by all"


class AcknowledgementLog:
    """What the gate has acknowledged, noted outside it with one atomic write each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def append_entry(self, *fields: object) -> None:
        # The line break comes first, so that a line cut short spoils no other.
        with self.path.open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(fields).encode())

    def read_entries(self, kind: str) -> list[list[Any]]:
        lines = self.path.read_text().splitlines()
        return [json.loads(line)[1:] for line in lines if line.startswith(f'["{kind}"') and line.endswith("]")]


def _try_wire(gate: Gate, acknowledgements: AcknowledgementLog, name: str) -> None:
    session = gate.session(SESSION)
    if (decision := session.check("wire", {"id": name})).allowed:
        acknowledgements.append_entry("used", decision.approval_id)
        session.record(decision, "ok")


def _run_worker(url: str, trace: Path, acknowledgements: AcknowledgementLog, worker: int) -> None:
    gate = open_gate(url, trace=trace)
    session = gate.session(f"worker-{worker}")
    for _, name in acknowledgements.read_entries("approved")[
        -2:
    ]:  # another worker's, which may be dead or using it now
        _try_wire(gate, acknowledgements, name)
    for number in itertools.count():
        name = f"{worker}-{number}"
        decision = session.check("refund", {"id": name})
        assert decision.allowed, decision.message
        acknowledgements.append_entry("allowed", decision.call, name)
        session.record(decision, "ok")
        acknowledgements.append_entry("recorded", name)
        approval = gate.session(SESSION).check("wire", {"id": name}).approval_id
        gate.approve(approval, by="kim")
        acknowledgements.append_entry("approved", approval, name)
        if number % 2:  # the others stay approved, so that losing one would show
            _try_wire(gate, acknowledgements, name)


def kill_workers(url: str, directory: Path, kills: int) -> dict[str, int]:
    """Raises AssertionError on any loss. Returns how much was acknowledged."""
    trace, acknowledgements = directory / "trace.jsonl", AcknowledgementLog(directory / "receipts")
    workers = (FORK.Process(target=_run_worker, args=(url, trace, acknowledgements, number)) for number in range(kills))
    alive: list[ForkProcess] = []
    ended: list[ForkProcess] = []
    try:
        while len(ended) < kills:
            for worker in itertools.islice(workers, WORKERS - len(alive)):
                worker.start()
                alive.append(worker)
            while (
                not ended and not acknowledgements.read_entries("used") and alive[0].is_alive()
            ):  # let the work get under way
                time.sleep(MAX_PAUSE_SECONDS)
            time.sleep(random.uniform(0, MAX_PAUSE_SECONDS))
            ended.append(alive.pop(random.randrange(len(alive))))
            ended[-1].kill()
            ended[-1].join()
    finally:
        for worker in alive:
            worker.kill()
    assert {worker.exitcode for worker in ended} == {-9}, "a worker failed by itself"
    with open_gate(url) as gate:
        _audit_store(gate, acknowledgements)
    _audit_trace(trace, acknowledgements)
    return {kind: len(acknowledgements.read_entries(kind)) for kind in ("allowed", "recorded", "approved", "used")}


def _audit_store(gate: Gate, acknowledgements: AcknowledgementLog) -> None:
    auditor = gate.session("auditor")
    for _, name in acknowledgements.read_entries("allowed"):
        assert auditor.preview("refund", {"id": name}).reasons[0].rule == "refund-once", f"allow {name} was lost"
    for (name,) in acknowledgements.read_entries("recorded"):
        assert auditor.preview("receipt", {"id": name}).allowed, f"outcome {name} was lost"
    # Asking again after an approval is used replaces it, so its absence is a loss only if the call has no other.
    latest = {approval.args["id"]: approval for approval in gate.approvals(None)}
    for approval, name in acknowledgements.read_entries("approved"):
        assert name in latest, f"approval {approval} was lost"
        assert latest[name].id != approval or latest[name].status in ("approved", "used"), f"{approval} is pending"
        _try_wire(gate, acknowledgements, name)
    uses = Counter(approval for (approval,) in acknowledgements.read_entries("used"))
    assert set(uses.values()) <= {1}, "an approval was used twice"


def _audit_trace(trace: Path, acknowledgements: AcknowledgementLog) -> None:
    assert not (findings := verify_trace(str(trace), None, []).findings), findings
    traced = set(re.findall(r'"call":"([^"]+)"', trace.read_text()))
    assert {call for call, _ in acknowledgements.read_entries("allowed")} <= traced, "an allow is not in the trace"
