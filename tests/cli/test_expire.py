import time

import pytest

from gatekeeper import Gate
from tests.support.cli import run_cli


def test_expire_ends_only_idle_sessions(store, tmp_path):
    if store == "memory://":
        assert run_cli("expire", "--store", store, "--idle", "30d").status == 2
        return
    trace = tmp_path / "trace.jsonl"
    for days in (40, 31, 29):
        timestamp = time.time() - days * 86400
        with Gate.from_text("name: x", store=store, trace=trace, clock=lambda timestamp=timestamp: timestamp) as gate:
            gate.session(str(days)).user_said("hello")
    assert run_cli("expire", "--store", store, "--idle", "30d", "--trace", trace) == (0, "Ended 2 sessions.\n", "")
    assert run_cli("expire", "--store", store, "--idle", "30d", "--format", "json").rows == [{"ended": 0}]
    with Gate.from_text("name: x", store=store) as gate:
        assert [len(gate.session(name).state.memory.messages) for name in ("40", "31", "29")] == [0, 0, 1]
    assert trace.read_text().count('"event":"end"') == 2
    assert run_cli("verify", trace).status == run_cli("replay", trace).status == 0


@pytest.mark.parametrize(("idle", "cause"), [("30", "not a duration"), ("9" * 30 + "d", "duration"), ("1d", "--store")])
def test_invalid_input_exits_2_with_cause(monkeypatch, idle, cause):
    monkeypatch.delenv("GATEKEEPER_STORE", raising=False)
    completed = run_cli("expire", "--idle", idle)
    assert (completed.status, cause in completed.err) == (2, True)
