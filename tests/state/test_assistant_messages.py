"""`disclosed` and `assistant_messages`, through the session and each kind of replay."""

import json

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main

POLICY = """
tools: {charge: , close: }
rules:
  price-first: {tools: charge, require: disclosed(args.price)}
  farewell: {tools: close, require: "any(contains(text, 'Goodbye') for text in assistant_messages)"}
"""
PRICE = {"price": 49.5}


def test_disclosed_needs_assistant_message_and_later_user_message():
    session = Gate.from_text(POLICY).session()
    session.user_said("Is it 49.50?")
    session.add_assistant_message("It costs $49.50.")
    decision = session.check("charge", PRICE)
    assert decision.remedy.kind == "user"
    assert "price must be told to the user before their next message" in decision.message
    session.user_said("Fine.")
    assert session.check("charge", PRICE).allowed
    assert not session.check("charge", {"price": 49}).allowed


def test_assistant_message_is_not_user_message():
    session = Gate.from_text(
        "tools: {t: }\nrules: {r: {tools: t, require: said('yes') or len(messages) > 0}}"
    ).session()
    session.add_assistant_message("yes")
    assert not session.check("t", {}).allowed
    session.user_history(["yes"])
    assert session.check("t", {}).allowed


def test_resent_history_is_stored_once_and_in_order():
    session, history = Gate.from_text(POLICY).session(), [("user", "Hello"), ("assistant", "It is 49.50. Goodbye")]
    for _ in range(2):
        session.add_history(history)
    assert (session.preview("close").allowed, session.preview("charge", PRICE).allowed) == (True, False)
    session.add_history([*history, ("user", "Hello")])
    assert session.preview("charge", PRICE).allowed
    with pytest.raises(ValueError, match="'system'"):
        session.add_history([("system", "Be brief")])


def test_names_of_policy_take_precedence():
    text = "constants: {assistant_messages: 1}\ndefine: {disclosed(x): x == 1}\ntools: {t: }\n"
    assert (
        Gate.from_text(text + "rules: {r: {tools: t, require: disclosed(assistant_messages)}}").session().check("t", {})
    )


def test_trace_scenario_and_transcript_replay_disclosure(tmp_path, capsys):
    policy, trace, scenario, transcript = (tmp_path / name for name in ("p.yaml", "t.jsonl", "s.yaml", "chat.json"))
    policy.write_text(POLICY)
    with Gate(policy, trace=trace) as gate:
        session = gate.session()
        session.add_history([("assistant", "It is 49.50"), ("user", "OK")])
        session.record(session.check("charge", PRICE))
    steps = [{"assistant": "It is 49.50"}, {"user": "OK"}, {"call": "charge", "args": PRICE}]
    scenario.write_text(json.dumps({"policy": "p.yaml", "steps": steps}))
    call = {"id": "1", "type": "function", "function": {"name": "charge", "arguments": json.dumps(PRICE)}}
    messages = [{"role": "assistant", "content": "It is 49.50"}, {"role": "user", "content": "OK"}]
    transcript.write_text(json.dumps([*messages, {"role": "assistant", "tool_calls": [call]}]))
    assert main(["replay", "--policy", *map(str, (policy, trace, scenario, transcript))]) == 0
    assert "3 allow, 0 ask, 0 deny" in capsys.readouterr().out
