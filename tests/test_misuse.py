"""API misuse raises a descriptive error immediately and changes no state."""

from functools import partial
from pathlib import Path

import pytest

from gatekeeper import Gate

POLICY = "tools:\n  count: {params: {n: integer}}\n"


def count(n, connection=None):
    return n


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda gate: Gate(POLICY), "use Gate.from_text"),
        (lambda gate: Gate.from_text(Path("policy.yaml")), "use Gate.from_file"),
        (lambda gate: Gate.from_text(POLICY, store=Path("gate.db")), "sqlite:///gate.db"),
        (lambda gate: Gate.from_text(POLICY, approver="kim"), "approver must be a function"),
        (lambda gate: gate.reload(), "made from text"),
        (lambda gate: gate.tool("count"), "name="),
        (lambda gate: gate.tool(partial(count)), "name="),
        (lambda gate: gate.approvals("all"), "pending, approved"),
        (lambda gate: gate.expire("30d"), "number of seconds"),
        (lambda gate: gate.expire(-60), "number of seconds"),
        (lambda gate: gate.expire(float("nan")), "number of seconds"),
    ],
)
def test_api_misuse_raises_with_correction(slip, advice):
    gate = Gate.from_text(POLICY)
    gate.session("chat").user_said("hello")
    with pytest.raises((TypeError, ValueError), match=advice):
        slip(gate)
    assert list(gate.session("chat").state.memory.messages) == ["hello"]


def test_ignore_accepts_single_parameter_name():
    gate = Gate.from_text(POLICY)
    with gate.session():
        assert gate.tool(count, ignore="connection")(3, connection=object()) == 3
