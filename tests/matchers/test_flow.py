"""Parsed values, and unknowns inside their lists, in the rest of the language."""

import json
import pickle

import pytest

from gatekeeper import Gate, PolicyError
from gatekeeper.expr.parsed.sql import SqlValue
from gatekeeper.expr.unknown import Unknown, UnparsedInput
from tests.matchers.probe import evaluate_condition, preview_condition

PARTLY_KNOWN = "sql('SELECT 1').schemas"


@pytest.fixture(autouse=True)
def partly_known_list(monkeypatch):
    field, schema_names = SqlValue.get_field, ["a", Unknown((UnparsedInput("the second name is unclear"),))]
    monkeypatch.setattr(
        SqlValue, "get_field", lambda self, name: schema_names if name == "schemas" else field(self, name)
    )


@pytest.mark.parametrize(
    "condition",
    [
        "'b' in XS",
        "XS == ['a', 'b']",
        "XS[1] == null",
        "has(XS[1])",
        "'b' in set(XS)",
        "sorted(XS)[0] == 'a'",
        "max(XS) == 'a'",
        "XS.count('b') == 0",
        "' '.join(XS) == 'a b'",
        "'b'.startswith(XS)",
        "all(x == 'a' for x in XS)",
        "len([x for x in XS if x == 'b']) == 0",
        "all(x == y for x, y in zip(XS, ['a', 'b']))",
        "any(x == 'b' for x, y in XS[1:])",
        "dict([XS]).get('a') == null",
        "'b' in (XS + ['c'])[1:]",
        "url('b.example').under(XS)",
        "path('/b').under(XS)",
        "path('/b').matches(XS)",
    ],
)
def test_unknown_list_item_propagates(condition):
    condition = condition.replace("XS", PARTLY_KNOWN)
    assert (
        evaluate_condition(condition, {"cwd": "/"})
        == evaluate_condition(f"not ({condition})", {"cwd": "/"})
        == "unknown"
    )


@pytest.mark.parametrize("condition", ["'a' in XS", "url('x.a').under(XS[::-1])", "path('/a').under(XS[::-1])"])
def test_known_list_item_decides_condition(condition):
    assert evaluate_condition(condition.replace("XS", PARTLY_KNOWN), {"cwd": "/"}) is True


@pytest.mark.parametrize("value", ["url(args.x)", "path(args.x)", "sql(args.q)", "sql(args.q).statements[0]"])
def test_unsupported_operation_on_parsed_value_is_error(value):
    for form in (
        "V == 'x'",
        "V < V",
        "V[args.list]",
        "V[args.x]",
        "len(V) > 0",
        "said(V)",
        "'x' in V",
        "V.lower() == ''",
    ):
        assert evaluate_condition(form.replace("V", value), x="//a.example", q="SELECT 1", list=[]) == "error", form


def test_application_function_receives_text_and_no_unknown():
    received = []
    rules = f"a: {{tools: t, require: 'note([url(args.u)])'}}, b: {{tools: t, require: \"note({PARTLY_KNOWN})\"}}"
    gate = Gate.from_text(f"tools: {{t: }}\nrules: {{{rules}}}", functions={"note": lambda x: not received.append(x)})
    (reason,) = gate.session().check("t", {"u": "HTTP://A.example"}).reasons
    assert (reason.rule, reason.state) == ("b", "unknown")
    assert received == [["http://a.example/"]]


@pytest.mark.parametrize("store", ["memory://", "sqlite:///{}/gate.db"])
def test_parsed_value_is_stored_and_traced_as_text(tmp_path, store):
    policy = f"""
records: {{last: , names: }}
tools:
  t:
    effects:
      - {{learn: last, for: "u in [url(args.u)]", value: u}}
      - {{learn: names, value: "{PARTLY_KNOWN}"}}
  probe:
rules:
  r: {{tools: probe, require: "last == 'http://a.example/' and not known(names)"}}
limits:
  once: {{tools: t, max: 1, by: url(args.u), message: "{{url(args.u)}} {{{PARTLY_KNOWN}}}"}}
"""
    with Gate.from_text(policy, store=store.format(tmp_path), trace=tmp_path / "trace.jsonl") as gate:
        session = gate.session()
        session.record(session.check("t", {"u": "http://A.example."}), "")
        assert session.check("probe", {}).allowed
        second_decision = session.check("t", {"u": "http://kim@a.example:80/#top"})
    assert second_decision.reasons[0].message == 'http://a.example/ ["a","<unknown>"]'
    assert " object at " not in (tmp_path / "trace.jsonl").read_text()


def test_reason_with_parsed_values_is_serializable():
    decision = preview_condition(f"url(args.u).under('b.example') or {PARTLY_KNOWN} == []", u="a.example")
    reason = pickle.loads(pickle.dumps(decision.reasons[0]))
    assert json.dumps(decision.reasons[0].to_json()) == json.dumps(reason.to_json())


@pytest.mark.parametrize(
    ("condition", "expected_error"),
    [
        ("url(args.x).hots == 'a'", "did you mean 'host'"),
        ("has(target.hots)", "did you mean 'host'"),
        ("path(args.x).parent.exsits", "did you mean 'exists'"),
        ("all(s.knid == 'select' for s in sql(args.x).statements)", "did you mean 'kind'"),
        ("all(p.exsits for p in [path(x) for x in args.x if x != ''])", "did you mean 'exists'"),
        ("sql(args.x).statements[0].readonly", "did you mean 'read_only'"),
        ("sql(args.x, 'postgress').read_only", "did you mean 'postgres'"),
        ("sql('SELECT FROM WHERE').read_only", "cannot be understood"),
        ("target.matches('a')", "no method matches"),
        ("target.under(['a.example', '*.b.example'])", "bare domain"),
        ("target.under('https://a.example')", "bare domain"),
        ("target.under('a.example:8080')", "bare domain"),
        ("target == url('http://[')", "not a URL"),
        ("path(args.x).under('/srv/*')", "use matches"),
        ("path(args.x).matches('*.{pem,key}')", "a glob has no"),
        ("path(args.x).matches('')", "1 to 4,096"),
    ],
)
def test_invalid_matcher_usage_is_rejected_at_load(condition, expected_error):
    with pytest.raises(PolicyError, match=expected_error):
        Gate.from_text(
            f'define: {{target: url(args.x)}}\ntools: {{t: }}\nrules: {{r: {{tools: t, require: "{condition}"}}}}'
        )
