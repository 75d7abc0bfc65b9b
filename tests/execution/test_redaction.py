import json
from dataclasses import dataclass

import pytest

from gatekeeper import Gate, PolicyError, ToolFailed

TOKEN = "ghp_" + "a1B2" * 9


def redact_result(entry, result):
    return Gate.from_text(f"tools: {{t: }}\nredact: {entry}").session().redact("t", result)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("to o'neil+x@mail.example.com.", "to [redacted email]."),
        ("zoë@bücher.example", "[redacted email]"),
        ("4111 1111 1111 1111 and 4111-1111-1111-1112", "[redacted card] and 4111-1111-1111-1112"),
        ("DE89 3704 0044 0532 0130 00, GB82WEST12345698765432", "[redacted iban], [redacted iban]"),
        ("+44 20 7946 0958 or (212) 555-0123", "[redacted phone] or [redacted phone]"),
        ('{"to":"kim@example.com","to":"x"}', '{"to":"[redacted email]","to":"x"}'),
        ('{"card": 4111111111111111.0, "total": 12.0}', '{"card": "[redacted card]", "total": 12.0}'),
        ("ssn 078-05-1120", "ssn [redacted ssn]"),
        (f"key {TOKEN}", "key [redacted secret]"),
        ("order 1234567890 on 2027-01-02 at 10:30 for 1,200.50", None),
        (
            '{"to": "a\\u0040example.com", "card": 4111111111111111}',
            '{"to": "[redacted email]", "card": "[redacted card]"}',
        ),
    ],
)
def test_builtin_kinds_are_redacted(text, expected):
    assert redact_result("[secrets, personal]", text) == (expected or text)


@pytest.mark.parametrize(
    "result",
    [
        {"user": [{"Home-Address": {"street": "Elm 5"}, "tier": "gold"}]},
        json.dumps({"body": json.dumps({"homeAddress": "Elm 5", "tier": "gold"})}),
        "- home_address:\n    street: Elm 5\n  tier: gold\n",
        "home_address:\n- Elm 5\ntier: gold",
        "Home address: 1, Elm 5\ntier: gold",
        "{'home_address': {'a': '}', 'street': 'Elm 5'}, 'tier': 'gold'}",
        "User(home_address='Elm 5', tier='gold')",
        '{"home_address": "Elm 5", "home_address": null, "tier": "gold"}',
        b"?home_address=Elm 5&tier=gold",
    ],
)
def test_field_is_redacted_in_every_format(result):
    masked = redact_result("{fields: home_address}", result)
    assert type(masked) is type(result)
    assert "Elm" not in str(masked)
    assert "gold" in str(masked)


def test_object_is_copied_only_when_redacted():
    @dataclass
    class User:
        contact: str

    clean = User("none")
    assert redact_result("[email]", clean) is clean
    assert redact_result("[email]", User("a@example.com")) == {"contact": "[redacted email]"}
    assert len(redact_result("[email]", {"a@example.com": 1, "b@example.com": 2})) == 2


def test_oversized_result_is_withheld():
    assert redact_result("[email]", "a@example.com" + " " * 2**24) == "[redacted: the result could not be checked]"


POLICY = """
records: {user: }
tools: {get_user: {read_only: true, effects: [learn: user]}, verify: , mail: , fail: }
rules:
  born: {tools: verify, require: args.born == user.born}
  shown: {tools: mail, require: seen(args.to)}
redact: {kinds: email, fields: born}
"""


def test_rules_read_values_redacted_from_model_and_trace():
    events = []
    gate = Gate.from_text(POLICY, trace=events.append)
    get_user = gate.tool(lambda: {"born": "1990-04-01", "email": "kim@example.com", "tier": "gold"}, name="get_user")

    @gate.tool
    def fail():
        raise ToolFailed("no mailbox kim@example.com")

    with gate.session() as session:
        assert get_user() == {"born": "[redacted]", "email": "[redacted email]", "tier": "gold"}
        assert "1990" not in session.check("verify", {"born": "2000-01-01"}).message
        assert session.check("verify", {"born": "1990-04-01"}).allowed
        assert not session.check("mail", {"to": "kim@example.com"}).allowed
        assert session.check("mail", {"to": "gold"}).allowed
        with pytest.raises(ToolFailed, match=r"no mailbox \[redacted email\]"):
            fail()
    assert "1990" not in json.dumps(events)
    assert "kim@" not in json.dumps(events)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("[emial]", "did you mean 'email'"),
        ("{patterns: '(a'}", "not an RE2 pattern"),
        ("{tools: u, kinds: email}", "'u'"),
    ],
)
def test_invalid_redact_entry_raises_policy_error(entry, words):
    with pytest.raises(PolicyError, match=words):
        redact_result(entry, "")
