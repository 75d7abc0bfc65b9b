"""A change to a limit's `shared` or `by` never resets its usage."""

from itertools import permutations

import pytest

from gatekeeper import Gate, PolicyError
from gatekeeper.stores.base import NO_SESSION

PARTITIONS = ["", ", shared: true", ", by: args.to", ", shared: true, by: args.to"]


def build_policy(partition):
    return "tools: {send: ''}\nlimits: {weekly: {tools: send, max: 1, per: 7d" + partition + "}}"


@pytest.mark.parametrize(("old", "new"), [*permutations(PARTITIONS, 2), (", by: args.to", ", by: args.cc")])
def test_spent_limit_with_a_new_partition_is_refused_until_its_window_passes(
    open_gate, reload, run_allowed_call, clock, old, new
):
    gate = open_gate(build_policy(old))
    run_allowed_call(gate.session("s"), "send", to="a", cc="b")
    with pytest.raises(PolicyError, match="weekly"):
        reload(gate, build_policy(new))
    with pytest.raises(PolicyError, match="weekly"):
        Gate.from_text(build_policy(new), store=gate.runtime.store, clock=clock)
    assert not gate.session("s").check("send", {"to": "a"}).allowed
    clock.now += 7 * 86400
    reload(gate, build_policy(new))
    run_allowed_call(gate.session("s"), "send", to="a", cc="b")


@pytest.mark.parametrize(("old", "new"), list(permutations(PARTITIONS, 2)))
def test_released_store_refuses_a_new_partition_and_accepts_the_old(open_gate, run_allowed_call, clock, old, new):
    gate = open_gate(build_policy(old))
    store = gate.runtime.store
    run_allowed_call(gate.session("s"), "send", to="a")
    with store.transaction(NO_SESSION, None) as (_, shared):
        shared.put("limit partition", "weekly", None)  # 0.1.0 did not write this row
    with pytest.raises(PolicyError, match="weekly"):
        Gate.from_text(build_policy(new), store=store, clock=clock)
    reopened = Gate.from_text(build_policy(old), store=store, clock=clock)
    assert not reopened.session("s").check("send", {"to": "a"}).allowed
