import pytest

POLICY = """
tools: {said: '', exactly: '', seen: '', read: '', read_yaml: {parse: yaml}, read_python: {parse: python}}
rules:
  said: {tools: [said], require: said(args.v)}
  exactly: {tools: [exactly], require: 'said(args.v, exact=True)'}
  seen: {tools: [seen], require: seen(args.v)}
"""
# A text, what stands whole in it, and what does not.
SAID = [
    ("Pay my-bank.com.", ["my-bank.com", "MY-BANK.COM", "pay  my-bank.com"], ["bank.com", "my-bank", "my", "", "."]),
    ("a---bank.com *.shop.com", ["a---bank.com"], ["bank.com", "shop.com"]),
    ('Mail "kim@x.com", <o\'brien@x.com>', ["kim@x.com", "o'brien@x.com"], ["x.com", "im@x.com", "brien@x.com"]),
    ("It is Kim's...Lee's too", ["Kim", "Lee", "Kim's"], ["Ki"]),
    ("See https://bank.com/a.org/x", ["https://bank.com/a.org/x"], ["a.org", "bank", "bank.com", "bank.com/a.org/x"]),
    ("https://ok.com@bad.com/ https://a.com.b.com/?u=c.com", [], ["ok.com", "a.com", "c.com"]),
    ("rm ./build ~/tmp /home/u/.ssh", ["./build", "~/tmp", "/home/u/.ssh"], ["/build", "/tmp", "/home/u", "/"]),
    ("order=A1 --to=kim@x.com amount=40", ["A1", "kim@x.com", 40, "order=A1"], ["A", 4]),
    ("Send $1,000.00.", [1000, 1000.0, "1,000.00"], [1, 100, 0, "000", "1,000"]),
    ("-5 and .25 and 10.0.0.7 at 10:30", [-5, "10.0.0.7"], [5, "5", 25, "25", 10, 30, "10.0.0"]),
    ("请把A1的40元退给kim@x.com。北京5万", ["A1", 40, "kim@x.com", "北京"], ["A", 4, "x.com", 5, "京北"]),
    ("Pay Zoe\u0308 and Ren\u00e9e", ["Zo\u00eb", "zoe\u0308", "Rene\u0301e"], ["Zoe", "Rene", "Renee"]),
    ("strasse.de किम", ["strasse.de", "किम"], ["straße.de", "क"]),
]
SEEN = [
    ("read", {"ids": [101, 102]}, [101, 102, "101"], [101102]),
    ("read", '{"ids":[101,102],"price":10.50}', [102, 10.5, "10.50"], [101102, 10]),
    ("read", r'{"body": "To:\nkim@x.com\ncaf\u00e9"}', ["kim@x.com", "café"], ["nkim@x.com"]),
    ("read", [{"text": r'{"a": "x\ty"}'}], ["x", "y"], ["ty"]),
    ("read_yaml", "name: 'O''Brien'\nnote: \"a\\nb\"", ["O'Brien", "b"], ["Brien"]),
    ("read_python", r"{'a': 'x\ny', 'n': [1,200]}", ["y", 200], [1200]),
]
parametrize_later_count = pytest.mark.parametrize("later_count", [0, 20], ids=["recent", "indexed"])


def find_matches(session, tool, values):
    return [value for value in values if session.preview(tool, {"v": value})]


@parametrize_later_count
@pytest.mark.parametrize(("text", "matching", "non_matching"), SAID)
def test_said_matches_only_whole_tokens(open_gate, text, matching, non_matching, later_count):
    session = open_gate(POLICY).session()
    for message in [text, *["filler"] * later_count]:
        session.user_said(message)
    assert find_matches(session, "said", matching + non_matching) == matching
    assert find_matches(session, "seen", matching) == []


@parametrize_later_count
@pytest.mark.parametrize(("tool", "result", "matching", "non_matching"), SEEN)
def test_seen_matches_only_whole_tokens(open_gate, run_allowed_call, tool, result, matching, non_matching, later_count):
    session = open_gate(POLICY).session()
    run_allowed_call(session, tool, result)
    for _ in range(later_count):
        run_allowed_call(session, "read", "filler")
    assert find_matches(session, "seen", matching + non_matching) == matching
    assert find_matches(session, "said", matching) == []


def test_exact_said_is_case_sensitive(open_gate):
    session = open_gate(POLICY).session()
    session.user_said("Use aBc")
    assert find_matches(session, "exactly", ["abc", "aBc"]) == ["aBc"]
