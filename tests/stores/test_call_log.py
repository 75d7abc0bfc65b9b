"""The memory store's call log gives the same decisions, rows and trace as transactions do."""

import asyncio
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from gatekeeper import Blocked, Gate, ToolFailed, TraceError
from gatekeeper.session import call_log
from gatekeeper.stores import MemoryStore

POLICY = """
dimensions: [tenant]
facts: {checked(n): }
tools:
  search: {read_only: true}
  pay: {params: {n: integer, items: array}, optional: [items]}
  send:
  check: {read_only: true, effects: [set: checked(args.n)]}
  uncheck: {effects: [clear: checked(_)]}
  ship:
  audit:
rules:
  small: {tools: pay, require: args.n < 6}
  listed: {tools: [pay, send], when: "args.n in [1, 2]"}
  tenant: {tools: send, require: "context.tenant != 'blocked'"}
  checked-first: {tools: ship, require: checked(args.n) or said(args.n)}
  history: {tools: audit, require: "calls('pay') < 4 and repeats() < 2"}
limits:
  total: {tools: pay, sum: args.n, max: 25, per: 2m}
  searches: {tools: [search, ship], max: 5, by: args.n}
"""
# Reads the history of calls that the first policy did not track.
READING_POLICY = """
facts: {sent: , paid: {shared: true}}
tools:
  search: {read_only: true}
  pay: {effects: [set: paid()]}
  send: {effects: [set: sent()]}
  check:
  uncheck:
  ship:
  audit:
rules:
  unsent: {tools: ship, require: not sent()}
  unpaid: {tools: check, require: not paid()}
  shown: {tools: audit, require: "not seen('ok') and calls('search') < 3"}
"""
RESULTS = ["ok", "", None, {"password": "hunter-two"}, "it was hunter-two", [1, 2]]


@pytest.fixture(autouse=True)
def disable_telemetry(monkeypatch):
    """A framework that another test has imported may have set a global provider, which disables the log."""
    monkeypatch.setattr("gatekeeper.tracing.telemetry.may_be_configured", lambda: False)


class TransactionalStore(MemoryStore):
    """As a subclass, it gets every write in a transaction."""


def describe_decision(decision):
    fields = (
        "verdict",
        "call",
        "call_id",
        "session",
        "repeated",
        "attempts",
        "remaining",
        "reasons",
        "remedy",
        "message",
    )
    return [getattr(decision, field) for field in fields]


def read_rows(store, session_id):
    with store.transaction(session_id, None) as scopes:
        return [{table: dict(rows) for table, rows in scope.tables.items() if rows} for scope in scopes]


class RandomRun:
    """Seeded steps on two sessions of one gate. Each step returns what it observed."""

    def __init__(self, seed, store, trace):
        self.random, self.now, self.decisions = random.Random(seed), 1000.0, []
        self.gate = Gate.from_text(POLICY, store=store, trace=trace, trace_key="k", clock=lambda: self.now)
        other_texts = READING_POLICY, POLICY.replace("args.n < 6", "args.n < 9")
        self.policies = [self.gate.policy, *(Gate.from_text(text, store="memory://").policy for text in other_texts)]

    def run_step(self):
        self.now += self.random.choice([1] * 60 + [4000])
        context = {"tenant": self.random.choice(["a"] * 9 + ["blocked"])}
        goal = "calls('ship') > 0" if self.random.random() < 0.05 else None
        session = self.gate.session(self.random.choice("sssst"), context=context, goal=goal)
        steps = [self.run_call, self.start_call, self.finish_call, self.read_state, self.change_gate, self.reset_gate]
        return self.random.choices(steps, [40, 1, 1, 3, 2, 4])[0](session)

    def choose_call(self):
        weights = {"search": 6, "pay": 9, "send": 9, "check": 3, "uncheck": 0.5, "ship": 2, "audit": 1}
        (tool,) = self.random.choices(list(weights), list(weights.values()))
        return tool, {"n": self.random.randrange(self.random.choice([4, 4, 40])), "items": [1]}

    def run_call(self, session):
        decide_call = self.random.choice([session.check] * 7 + [session.observe])
        decision = decide_call(*self.choose_call(), call_id=self.random.choice([None, "id"]))
        observed = describe_decision(decision)
        decision.args["items"].append(2)
        if not decision.call:
            return observed
        if self.random.random() < 0.1:
            observed.append(self.read_state(session))
        options = self.random.choice([{}] * 20 + [{"error": "down"}, {"outcome": "lost"}, {"outcome": "not_run"}])
        return observed, session.record(decision, self.random.choice(RESULTS), **options)

    def start_call(self, session):
        decision = session.check(*self.choose_call(), call_id="id")
        if decision.allowed:
            self.decisions.append(decision)
        return describe_decision(decision)

    def finish_call(self, session):
        with suppress(LookupError):  # there is none, or its session has ended
            return self.gate.settle(self.decisions.pop(0), "ok")

    def read_state(self, session):
        readers = [
            lambda: session.state,
            lambda: session.running(),
            lambda: session.get_guidance("check"),
            lambda: describe_decision(session.preview("audit", {"n": 1})),
            lambda: read_rows(self.gate.store, session.id),
            lambda: self.gate.store.list_idle_sessions(self.now - 2),
        ]
        return self.random.choice(readers)()

    def reset_gate(self, session):
        """Remove whatever keeps calls of `session` out of the log."""
        self.gate.reload(self.random.choice(self.policies[::2]))
        self.gate.set_candidate(None)
        session.user_said("continue")
        return [session.record(running.call, "ok") for running in session.running()]

    def change_gate(self, session):
        changes = [
            session.end,
            lambda: session.user_said("pay 7"),
            lambda: self.gate.expire(1),
            lambda: self.gate.reload(self.policies[1]),
            lambda: self.gate.reload(self.policies[2]),
            lambda: self.gate.set_candidate(self.policies[1]),
        ]
        return self.random.choice(changes)()


@pytest.mark.parametrize("seed", range(8))
def test_random_steps_give_same_observations_rows_and_trace_with_and_without_log(seed, tmp_path, monkeypatch):
    def run_steps(store):
        monkeypatch.setattr(os, "urandom", random.Random(seed).randbytes)
        trace = tmp_path / f"{type(store).__name__}.jsonl"
        run = RandomRun(seed, store, trace)
        with run.gate:
            observations = [run.run_step() for _ in range(400)]
        return [*observations, *(read_rows(store, name) for name in "st"), *trace.read_text().splitlines()]

    entry_counts, write_rows = [], call_log.CallLog.write_rows
    monkeypatch.setattr(call_log, "MAX_ENTRIES", 6)
    monkeypatch.setattr(
        call_log.CallLog,
        "write_rows",
        lambda log, scopes: (entry_counts.append(len(log.entries)), write_rows(log, scopes)),
    )
    expected = run_steps(TransactionalStore())
    assert not entry_counts
    assert run_steps(MemoryStore()) == expected
    assert sum(entry_counts) > 30
    assert max(entry_counts) <= 6


@pytest.fixture
def gate(tmp_path):
    """A gate whose session "s" has run `pay` once, so that its next call of `pay` is logged."""
    (tmp_path / "logs").mkdir()
    policy_without_limits = POLICY.partition("limits:")[0]
    with Gate.from_text(policy_without_limits, trace=tmp_path / "logs" / "trace.jsonl", store="memory://") as gate:
        session = gate.session("s")
        session.record(session.check("pay", {"n": 0}), "ok")
        yield gate


def list_outcomes(session):
    return [call.outcome for call in session.state.memory.calls]


def test_logged_check_is_denied_and_leaves_no_call_when_trace_fails(gate, tmp_path):
    (tmp_path / "logs").rename(tmp_path / "moved")
    assert gate.session("s").check("pay", {"n": 3}).rules == ["gate.failure"]
    assert list_outcomes(gate.session("s")) == ["succeeded"]


def test_logged_outcome_is_retried_when_trace_fails(gate, tmp_path):
    session = gate.session("s")
    decision = session.check("pay", {"n": 3})
    (tmp_path / "logs").rename(tmp_path / "moved")
    with pytest.raises(TraceError):
        session.record(decision, "ok")
    assert list_outcomes(session) == ["succeeded", "running"]
    (tmp_path / "moved").rename(tmp_path / "logs")
    assert session.check("pay", {"n": 4}).allowed
    assert list_outcomes(session) == ["succeeded", "succeeded", "running"]


def test_log_survives_end_of_session_that_fails(gate, tmp_path):
    session = gate.session("s")
    session.record(session.check("pay", {"n": 3}), "ok")
    (tmp_path / "logs").rename(tmp_path / "moved")
    with pytest.raises(TraceError):
        session.end()
    assert list_outcomes(session) == ["succeeded", "succeeded"]


def test_call_with_large_arguments_is_not_logged(gate):
    assert gate.session("s").check("pay", {"n": 3, "items": ["x" * call_log.MAX_ARGUMENT_BYTES]}).allowed
    assert gate.store.sessions["s"].log is None


def test_reload_migrates_session_that_has_a_log_before_its_next_decision(gate):
    def run_call(session_id, tool):
        session = gate.session(session_id)
        session.record(session.check(tool, {"n": 3}), "ok")

    reloaded_text = "facts: {paid: }\ntools: {pay: {effects: [set: paid()]}, ship: }\n"
    reloaded_text += "rules: {unpaid: {tools: ship, require: not paid()}}"
    run_call("s", "pay")
    assert gate.store.sessions["s"].log.entries
    gate.reload(Gate.from_text(reloaded_text).policy)
    run_call("other", "ship")
    assert gate.session("s").check("ship").rules == ["unpaid"]


def test_running_logged_call_blocks_a_write_to_the_fact_that_it_read(gate):
    session = gate.session("s")
    for tool in ("check", "ship"):
        session.record(session.check(tool, {"n": 3}), "ok")
    assert session.check("ship", {"n": 3}).allowed
    assert gate.store.sessions["s"].log.running
    assert session.check("uncheck").rules == ["gate.conflict"]


def test_preview_is_explained_from_state_before_later_logged_calls(gate):
    session = gate.session("s")
    for _ in range(3):
        session.record(session.check("pay", {"n": 3}), "ok")
    expected, preview = session.preview("audit").reasons, session.preview("audit")
    session.record(session.check("pay", {"n": 3}), "ok")
    assert session.preview("audit").reasons != expected
    assert preview.reasons == expected


def test_logged_calls_from_threads_never_exceed_a_limit():
    gate = Gate.from_text("tools: {send: }\nlimits: {total: {tools: send, max: 150}}")

    def count_allowed_calls(_):
        session = gate.session("s")
        decisions = (session.check("send") for _ in range(100))
        return len([session.record(decision, "ok") for decision in decisions if decision.allowed])

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(count_allowed_calls, range(4))) == 150


def test_calls_from_threads_and_tasks_are_each_stored_once(gate):
    @gate.tool
    def pay(n):
        if n == 5:
            raise ToolFailed("declined")

    @gate.tool
    async def search(n):
        await asyncio.sleep(0)

    async def search_concurrently():
        await asyncio.gather(*map(search, range(10)))

    def run_calls(_):
        with gate.session("s"):
            for index in range(100):
                with suppress(Blocked, ToolFailed):
                    pay(index % 10)
            asyncio.run(search_concurrently())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_calls, range(4)))
    assert sorted(list_outcomes(gate.session("s"))) == ["failed"] * 40 + ["succeeded"] * (1 + 120 + 40)
