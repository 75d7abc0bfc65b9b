import threading

import pytest

from gatekeeper import Gate
from tests.support.faults import races
from tests.support.faults.children import run_in_children
from tests.support.faults.kills import kill_workers
from tests.support.faults.shop import open_gate

parametrize_durable_stores = pytest.mark.parametrize("store", ["sqlite", "postgresql"], indirect=True)


@pytest.mark.parametrize("run_workers", [races.race_threads, races.race_tasks])
def test_concurrent_threads_and_tasks_consume_exact_limits(store, run_workers):
    assert races.run_race(store, run_workers, 1) == races.get_expected_counts(1)


@parametrize_durable_stores
def test_concurrent_processes_consume_exact_limits(store):
    assert races.run_race(store, races.race_processes, 3) == races.get_expected_counts(3)


@parametrize_durable_stores
def test_concurrent_processes_create_one_store(store):
    def refund(_):
        with open_gate(store) as gate:
            return [reason.rule for reason in gate.session().check("refund", {"id": 1}).reasons[:1]]

    assert sorted(run_in_children(8, refund)) == [[]] + [["refund-once"]] * 7


@parametrize_durable_stores
def test_killed_workers_lose_no_acknowledged_write(store, tmp_path):
    assert kill_workers(store, tmp_path, 25)["used"] > 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_fork_during_decision_leaves_parent_and_child_usable(store):
    entered, resume = threading.Event(), threading.Event()

    def pause():
        entered.set()
        return resume.wait()

    policy = "tools: {slow: , quick: }\nrules: {pauses: {tools: slow, require: pause()}}"
    with Gate.from_text(policy, store=store, functions={"pause": pause}) as gate:
        decisions = []
        thread = threading.Thread(target=lambda: decisions.append(gate.session().check("slow")))
        thread.start()
        entered.wait()
        threading.Timer(0.05, resume.set).start()
        assert run_in_children(1, lambda _: gate.session().check("quick").allowed) == [True]
        thread.join()
        assert decisions[0].allowed
        assert gate.session().check("quick").allowed
