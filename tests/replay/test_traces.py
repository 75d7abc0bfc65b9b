import json
import random

import pytest

from gatekeeper import ApprovalError, Gate
from gatekeeper.replay.settings import ManualClock
from tests.support.cli import run_cli

POLICY = """
facts:
  labelled(id): {shared: true}
  paid(id): {shared: true}
  open: the till is open
records:
  order[id]: {max_age: 10m}
tools:
  get: {params: {id: string}, read_only: true, auto: true, parse: json, effects: [learn: 'order[args.id]']}
  label: {params: {id: string}, suggest: true, effects: [set: labelled(args.id)]}
  void: {params: {id: string}, effects: [clear: labelled(args.id), clear: paid(args.id)]}
  open_till: {params: {}, suggest: true, failed_if: text == 'jammed', effects: [set: open]}
  close_till: {params: {}, effects: [clear: open]}
  pay: {params: {id: string, amount: number}, effects: [set: paid(args.id), forget: 'order[args.id]']}
rules:
  named: {tools: [void], require: said(args.id)}
  ready: {tools: [pay], require: open and labelled(args.id) and not paid(args.id)}
  total: {tools: [pay], require: 'args.amount <= order[args.id].total'}
  large: {tools: [pay], require: args.amount < 50 or context.role == 'boss', otherwise: ask}
  checked: {tools: [label], require: trusted(args.id), otherwise: ask}
  trial: {tools: [close_till], require: calls('pay') > 0, mode: shadow}
limits:
  daily: {tools: [pay], sum: args.amount, max: 150, per: 2h, shared: true}
  labels: {tools: [label], max: 6, per: 30m, shared: true}
  budget: {tools: [get], meter: tokens, max: 100}
"""
RESULTS = {"get": ['{"total": 70}', {"total": 30}, "not json"], "open_till": ["ok", "ok", "jammed"]}


def generate_random_trace(directory, seed):
    """Write random sessions from `seed` to a trace in `directory`. Return its path and the decisions."""
    rng, clock, trace = random.Random(seed), ManualClock(1.8e9), directory / "trace.jsonl"
    policy = directory / "policy.yaml"
    policy.write_text(POLICY)
    functions = {"trusted": lambda _: 1 / rng.randrange(5) < 0.6}
    mode = "shadow" if seed % 5 == 4 else "enforce"
    decisions, unsettled, pending_decisions = [], [], []
    with Gate(policy, store="memory://", trace=trace, clock=clock, functions=functions, mode=mode) as gate:
        sessions = [
            gate.session(f"s{n}", context={"role": role}, goal="paid('A')") for n, role in enumerate(["boss", "x", "x"])
        ]

        def decide_call(session, tool, args, call_id=None, look_up=False):
            decisions.append(decision := session.decide_call(tool, args, call_id, is_lookup=look_up))
            if decision.call:
                unsettled.append(decision)
            elif decision.verdict == "ask":
                pending_decisions.append(decision)

        for _ in range(150):
            session, key, sample = rng.choice(sessions), rng.choice("AB"), rng.random()
            if sample < 0.45:
                tool = rng.choice(["get", "get", "label", "void", "open_till", "close_till", "pay", "pay", "other"])
                args = (
                    {} if "till" in tool else {"id": key} | ({"amount": rng.choice([20, 60])} if tool == "pay" else {})
                )
                look_up = tool == "get" and sample < 0.1
                decide_call(session, tool, "{" if sample > 0.44 else args, rng.choice([None, "c"]), look_up)
            elif sample < 0.78 and unsettled:
                decision, outcome_sample = unsettled.pop(rng.randrange(len(unsettled))), rng.random()
                if outcome_sample < 0.7:
                    gate.settle(decision, rng.choice(RESULTS.get(decision.tool, [None])))
                elif outcome_sample < 0.8:
                    gate.settle(decision, error={"code": 5})
                else:
                    gate.settle(decision, outcome="lost" if outcome_sample < 0.93 else "not_run")
                    unsettled.append(decision)
            elif sample < 0.85 and pending_decisions:
                decision = pending_decisions.pop()
                try:
                    rng.choice([gate.approve, gate.approve, gate.reject])(decision.approval_id, by="kim")
                except ApprovalError:
                    continue
                decide_call(sessions[int(decision.session[1])], decision.tool, decision.args)
            elif sample < 0.89:
                clock.now += rng.choice([1, 400, 4000, 90000])
            elif sample < 0.92:
                session.user_said(f"It is {key}")
            elif sample < 0.94:
                session.given(["open"], {f"order['{key}']": {"total": 99}})
            elif sample < 0.96:
                session.charge(tokens=40)
            elif sample < 0.98:
                session.rank(rng.choice([None, [("get", {"id": key}), ("label", {"id": key}), ("pay", "{")]]))
            elif sample < 0.99:
                policy.write_text(POLICY.replace("< 50", f"< {rng.choice([10, 100])}"))
                gate.reload()
            else:
                session.end()
                unsettled[:] = [decision for decision in unsettled if decision.session != session.id]
    policy.unlink()
    return trace, decisions


@pytest.mark.parametrize("seed", range(25))
def test_replaying_a_trace_gives_the_same_decisions(tmp_path, seed):
    trace, decisions = generate_random_trace(tmp_path, seed)
    completed = run_cli("replay", trace, "--format", "jsonl")
    assert (completed.status, completed.err) == (0, "")
    replayed = [
        (row["tool"], row["verdict"], row["rules"], row["remedy"] and row["remedy"]["kind"]) for row in completed.rows
    ]
    assert replayed == [
        (
            decision_made.tool,
            decision_made.verdict,
            decision_made.rules,
            decision_made.remedy and decision_made.remedy.kind,
        )
        for decision_made in decisions
    ]


SMALL_POLICY = (
    "tools: {send: {}}\nrules: {small: {tools: send, require: args.n < 5}}\nlimits: {few: {tools: send, max: 2}}"
)


def record_trace(directory, *calls, policy=SMALL_POLICY):
    with Gate.from_text(policy, trace=directory / "trace.jsonl") as gate:
        session = gate.session("s")
        for args in calls:
            if decision := session.check("send", args):
                session.record(decision, "ok")
    return directory / "trace.jsonl"


def test_policy_option_reports_changes_and_applies_recorded_outcomes(tmp_path):
    trace = record_trace(tmp_path, {"n": 9}, {"n": 9}, {"n": 1}, {"n": 1}, {"n": 1})
    (tmp_path / "new.yaml").write_text(SMALL_POLICY.replace("< 5", "> 5"))
    completed = run_cli("replay", trace, "--policy", tmp_path / "new.yaml", "--format", "jsonl")
    assert completed.status == 0
    assert [row["rules"] for row in completed.rows] == [[], [], ["small"], ["small"], ["small", "few"]]
    assert [row["recorded"]["verdict"] for row in completed.rows] == ["deny", "deny", "allow", "allow", "deny"]
    assert "recorded: deny by small" in run_cli("replay", trace, "--policy", tmp_path / "new.yaml").out


def test_mismatch_under_same_policy_is_finding(tmp_path):
    trace = record_trace(tmp_path, {"n": 1})
    trace.write_text(trace.read_text().replace('"n":1', '"n":7'))
    completed = run_cli("replay", trace)
    assert completed.status == 1
    assert "trace.jsonl:2: the decision on send differs from the recorded one, under the same policy" in completed.out


def test_masked_event_is_reported_as_not_reproducible(tmp_path):
    policy = "tools: {send: {}}\nrules: {short: {tools: send, require: len(args.password) < 10}}"
    completed = run_cli("replay", record_trace(tmp_path, {"password": "hunter22"}, policy=policy))
    assert completed.status == 1
    assert "secrets are masked" in completed.out
    assert "recorded: allow" in completed.out


def test_call_revoked_by_gate_failure_replays_as_not_run(tmp_path):
    events = []

    def flaky(event):
        events.append(event)
        if len(events) == 1:
            raise OSError

    (tmp_path / "p.yaml").write_text(SMALL_POLICY)
    session = Gate(tmp_path / "p.yaml", trace=flaky).session()
    decisions = [session.check("send", {"n": 1}).rules for _ in range(4)]
    trace = tmp_path / "trace.jsonl"
    trace.write_text("\n".join(map(json.dumps, events)))
    assert "give one with --policy" in run_cli("replay", trace).err
    completed = run_cli("replay", trace, "--policy", tmp_path / "p.yaml", "--format", "jsonl")
    assert [row["rules"] for row in completed.rows[1:]] == decisions == [["gate.failure"], [], [], ["few"]]
    assert "the gate itself failed" in completed.err


@pytest.mark.parametrize(
    ("old", "new", "cause", "calls"),
    [('"v":1', '"v":2', "format version 1, not 2", 0), ('"args":{"n":1}', '"args":1', ":2: a damaged decision", 1)],
)
def test_invalid_trace_exits_2_with_cause(tmp_path, old, new, cause, calls):
    trace = record_trace(tmp_path, {"n": 1}, {"n": 2})
    trace.write_text(trace.read_text().replace(old, new))
    completed = run_cli("replay", trace, "--format", "jsonl")
    assert (completed.status, len(completed.rows)) == (2, calls)
    assert cause in completed.err


def test_trace_as_json_array_is_accepted(tmp_path):
    trace = record_trace(tmp_path, {"n": 1}, {"n": 9})
    trace.write_text(f"[{','.join(trace.read_text().splitlines())}]")
    assert [row["verdict"] for row in run_cli("replay", trace, "--format", "jsonl").rows] == ["allow", "deny"]
