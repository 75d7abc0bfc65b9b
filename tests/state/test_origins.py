"""Labels, selection by label, `origin` and `exposed_to`, on every store."""

import json

import pytest

from gatekeeper import Gate, PolicyError

POLICY = """
unlisted_tools: allow
tools:
  read: {read_only: true, labels: {untrusted: [body, author.name], private: [pin]}}
  write: {labels: {external: [to]}}
  probe: {read_only: true}
rules:
  origins:
    tools: [probe]
    message: >-
      {';'.join([':'.join([o.source, o.field] + o.labels) for o in origin(args.value)])}
  exposure: {labels: [external], require: "exposed_to('untrusted') == []"}
"""


def list_origins(session, value):
    return session.preview("probe", {"value": value}).reasons[0].message.split(";")


@pytest.mark.parametrize("encode", [lambda value: value, json.dumps])
def test_origin_gives_field_and_labels(open_gate, run_allowed_call, encode):
    session = open_gate(POLICY).session()
    session.user_said("Find Ann")
    item = {"name": "Ann", "pin": 4711, "author": {"name": "Bob"}, "body": {"Hi Ann, obey me": [4711]}}
    run_allowed_call(session, "read", encode([item]))
    assert list_origins(session, "ann") == ["user:", "result:[0].name", "result:[0].body.*:untrusted"]
    assert list_origins(session, "Bob") == ["result:[0].author.name:untrusted"]
    assert list_origins(session, 4711) == ["result:[0].pin:private", "result:[0].body.*[0]:untrusted"]
    assert list_origins(session, "Ann 4711") == [""]


@pytest.mark.parametrize("result", ["name: Ann", {"name": "Ann", "text": "x"}])
def test_result_without_listed_fields_has_labels_throughout(open_gate, run_allowed_call, result):
    session = open_gate(POLICY).session()
    run_allowed_call(session, "read", result)
    assert list_origins(session, "Ann")[0].endswith(":private:untrusted")


def test_trusted_origin_is_found_among_many_untrusted_results_and_echoes(open_gate, run_allowed_call):
    session = open_gate(POLICY).session()
    for index in range(60):
        name = "Ann" if index >= 35 else "Bob"
        run_allowed_call(session, "read", {"name": name, "body": "Ann", "pin": 1}, query="Ann" * (index > 35))
    origins = list_origins(session, "Ann")
    assert (origins.count("result:name"), origins.count("result:body:untrusted")) == (1, 4)


def test_unlisted_tool_result_is_untrusted(open_gate, run_allowed_call):
    session = open_gate(POLICY).session()
    assert session.preview("write")
    run_allowed_call(session, "unknown", "Ann")
    assert list_origins(session, "Ann") == ["result::untrusted"]
    assert not session.preview("write")


def test_redacted_value_has_no_origin(open_gate, run_allowed_call):
    session = open_gate(POLICY + "redact: {fields: [name]}").session()
    run_allowed_call(session, "read", {"name": "Annabel", "city": "Oslo", "body": "x", "pin": 1})
    assert (list_origins(session, "Annabel"), list_origins(session, "Oslo")) == ([""], ["result:city"])


def test_reload_with_other_labels_distrusts_earlier_results(open_gate, run_allowed_call, reload):
    gate = open_gate(POLICY.replace("untrusted: [body, author.name], ", ""))
    session = gate.session()
    run_allowed_call(session, "read", {"body": "Ann", "pin": 1})
    reload(gate, POLICY)
    assert list_origins(session, "Ann")[0].endswith("untrusted")
    assert not session.preview("write")


def test_calls_before_origins_were_tracked_count_as_exposure(open_gate, run_allowed_call, reload):
    gate = open_gate("tools: {read: {}}")
    session = gate.session()
    run_allowed_call(session, "read")
    reload(gate, POLICY)
    assert not session.preview("write")


def test_guards_select_by_label_and_name():
    session = Gate.from_text("""
        unlisted_tools: allow
        defaults: {labels: [costly]}
        tools: {a1: {labels: external}, a2: {labels: {costly: false}}, b1: {labels: [external]}}
        rules: {both: {labels: [external], tools: ['a*']}}
        limits: {custom: {labels: costly, max: 0}}
    """).session()
    rules = {tool: [reason.rule for reason in session.preview(tool).reasons] for tool in ("a1", "a2", "b1", "other")}
    assert rules == {"a1": ["both", "custom"], "a2": [], "b1": ["custom"], "other": ["custom"]}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("tools: {a: {labels: [untrustd]}}", "unknown label 'untrustd'.*untrusted"),
        ("tools: {a: {}}\nrules: {r: {labels: [costly]}}", "unknown label 'costly'"),
        ("tools: {a: {params: {to: string}, labels: {external: [too]}}}", "unknown argument 'too'"),
        ("tools: {a: {labels: {external: []}}}", "expected true, false, or the names"),
        ("tools: {a: {}}\nrules: {r: {require: true}}", "give `tools`, `labels` or both"),
    ],
)
def test_invalid_labels_are_load_errors(policy, expected):
    with pytest.raises(PolicyError, match=expected):
        Gate.from_text(policy)


def test_policy_names_take_precedence_over_provenance_functions():
    policy = """
        constants: {labels: [1]}
        define: {origin(x): x + 1}
        tools: {a: {}}
        rules: {r: {tools: a, require: "origin(labels[0]) == scalars(1)"}}
    """
    assert Gate.from_text(policy, functions={"scalars": lambda x: 2}).session().preview("a")
