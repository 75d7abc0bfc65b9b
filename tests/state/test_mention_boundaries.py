import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from babel.numbers import format_decimal

from gatekeeper import Gate, PolicyError

POLICY = """
tools: {said: '', seen: '', read: ''}
rules:
  said: {tools: [said], require: said(args.v)}
  seen: {tools: [seen], require: seen(args.v)}
"""
# Each case is (locale, text, matching values, non-matching values).
CASES = [
    (None, "delete /tmp/*.log", ["/tmp/*.log"], ["/tmp", "/tmp/", "/tmp/*", "*.log", "log"]),
    (None, "rm a.txt~ /b/c~ and pay 500~", ["a.txt~", "/b/c~", 500], ["a.txt", "/b/c"]),
    (None, "删除 /data/备份", ["/data/备份", "删除"], ["/data", "/data/", "/data/备", "备份"]),
    (None, "rm /a/{b,c} /d/$X /e/.. /f* log*", ["/a/{b,c}"], ["/a", "/a/{b", "c", "/d", "/e", "/f", "log"]),
    (None, "(/a/b), **/c/d**, path=/e, to:/f/.", ["/a/b", "/c/d", "/e", "/f"], ["/a"]),
    (None, r'"/a/My Files" /b/x\ y C:\Program Files\z', ["/a/My Files"], ["/a/My", "/b/x", "y", r"C:\Program"]),
    (None, "[it](https://a.com/x?y=1#z)", ["https://a.com/x?y=1#z"], ["https://a.com/x", "y=1", "z", 1, "https"]),
    (None, "用户@例子.中国 订单-123 报告.pdf", ["用户@例子.中国"], ["例子.中国", "用户", 123, "报告"]),
    (None, "arn:aws:s3 db.com:5432 id:A1 order#B2", ["A1", "B2"], ["arn:aws", "aws", "s3", "db.com", 5432]),
    (None, "/a,b/c /d;e /f,/g, /h", ["/a,b/c", "/d;e", "/f", "/h"], ["/a", "b/c", "/d"]),
    (None, "rm /a/My Files/b; cp /c/D src/e", ["/a/My Files/b", "/c/D", "src/e"], ["/a/My", "Files/b"]),
    (None, "call (555) 123-4567, step (2) 40", ["(555) 123-4567", 2, 40], [555, "555", "(555)", "123-4567"]),
    (None, "+49 (0)30 123456 or +33 1 4268 53", ["+49 (0)30 123456"], ["123456", "30 123456", "+49", "+33", 4268]),
    (None, "Paie 1 500 €", ["1 500"], [1, 500, "500", "500 €", 1500]),
    (None, "转账3万5000元 3만 700원 三万五千", [], [3, 5000, "5000", 700, "五千", "三万"]),
    (None, "5 million, 2 lakh, 7 тысяч, 4111 2222 3333 4444", [], [5, 2, 7, 4111, "4444"]),
    (None, "Überweise 2.500 Euro", ["2.500"], [2.5, 2500, 2, 500]),
    (None, "1,250.50 or 0.125 for A1 200", [1250.5, 0.125, 200, "A1"], [125, 250.5]),
    (None, "５００ ٦٠٠ ७०० ₹1,00,000".replace(" ", "; "), [500, "500", 600, 700, 100000], [1, 50]),  # noqa: RUF001
    (None, "１，５００円 ٢٫٥ －７", [1500, 2.5, -7], [1, 500, 2, 5, 7]),  # noqa: RUF001
    ("de", "2.500 Euro, 1.250,75 und 3,5", [2500, 1250.75, 3.5], [2.5, 3, 35]),
    ("en-US", "2.500 and 1,250", [2.5, 1250], [2500, 1.25]),
    ("fr_FR", "Paie 1 500,25 € et 2.500", [1500.25], [500.25, 1500, 2.5, 2500]),
]
ALPHABETS = ["abcdé", "абвгд", "αβγδ", "备份数据", "データあ", "가나다라", "กขคง", "कखगघ", "ابتث", "אבגד"]
TEMPLATES = ["/{}/{}/{}", "~/{}/*.{}", "C:\\{}\\{}", "{}@{}.{}", "{}_{}-{}", "https://a.com/{}?{}={}#{}"]
LOCALES = ["en_US", "de_DE", "fr_FR", "de_CH", "hi_IN", "ru_RU", "pt_BR", "ar_EG", "fa_IR", "mr_IN", "ja_JP"]


def find_matches(session, tool, values):
    return [value for value in values if session.preview(tool, {"v": value})]


def list_substrings(text):
    return {text[start:end] for end in range(len(text) + 1) for start in range(end)} - {text}


@pytest.mark.parametrize("later_count", [0, 20], ids=["recent", "indexed"])
@pytest.mark.parametrize(("locale", "text", "expected", "rejected"), CASES)
def test_said_matches_only_complete_values(open_gate, locale, text, expected, rejected, later_count):
    session = open_gate(POLICY + (f"locale: {locale}" if locale else "")).session()
    for message in [text, *["filler"] * later_count]:
        session.user_said(message)
    assert find_matches(session, "said", expected + rejected) == expected


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_substring_of_random_path_url_or_address_never_matches(open_gate, run_allowed_call, alphabet):
    generator, gate = random.Random(alphabet), open_gate(POLICY)
    for index, template in enumerate(TEMPLATES):
        value = template.format(*("".join(generator.choices(alphabet, k=2)) for _ in range(4)))
        session, text = gate.session(str(index)), generator.choice(["> {}", "> {}.", '> "{}"', "({})"]).format(value)
        session.user_said(text)
        run_allowed_call(session, "read", text)
        substrings = sorted(list_substrings(value))
        for tool in ("said", "seen"):
            assert find_matches(session, tool, [value, *substrings]) == [value]


@pytest.mark.parametrize("locale", LOCALES)
def test_substring_of_random_number_never_matches(open_gate, run_allowed_call, locale):
    generator, gate = random.Random(locale), open_gate(POLICY)
    for index in range(6):
        number = generator.randrange(10**5, 10**10) / 100
        text = format_decimal(number, locale=locale, numbering_system="default")
        substrings = sorted(list_substrings(text))
        values = [number, *substrings, *(int(part) for part in substrings if part.isdecimal())]
        session = gate.session(str(index), context={"locale": locale})
        session.user_said(text)
        run_allowed_call(session, "read", f"total {text}")
        for tool in ("said", "seen"):
            assert find_matches(session, tool, values) == [number]


def test_ambiguous_number_has_user_remedy(open_gate):
    session = open_gate(POLICY).session()
    session.user_said("Überweise 2.500 Euro")
    assert [session.preview("said", {"v": value}).remedy.kind for value in (2.5, 2500)] == ["user", "user"]


@pytest.mark.parametrize("setting", ["", "locale: de"])
def test_json_number_is_independent_of_locale(open_gate, run_allowed_call, setting):
    session = open_gate(POLICY + setting).session()
    run_allowed_call(session, "read", {"weight": 2.125, "price": 10.5})
    assert find_matches(session, "seen", [2.125, "2.125", 10.5, 2125, 105]) == [2.125, "2.125", 10.5]


def test_context_locale_overrides_policy_locale(open_gate):
    session = open_gate(POLICY + "locale: en").session(context={"locale": "de"})
    session.user_said("2.500")
    assert find_matches(session, "said", [2.5, 2500]) == [2500]


def test_unknown_locale_is_rejected(open_gate):
    with pytest.raises(PolicyError, match="unknown locale 'xx'"):
        open_gate(POLICY + "locale: xx")
    session = open_gate(POLICY).session(context={"locale": "xx"})
    session.user_said("5")
    assert not session.preview("said", {"v": 5})


def test_index_written_by_version_0_1_0_yields_current_matches(tmp_path):
    """The dump has one session: the first message has the values below, and 20 later ones force it into the index."""
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.executescript(Path(__file__).with_name("mentions-0.1.0.sql").read_text(encoding="utf-8"))
    (tmp_path / "policy.yaml").write_text("version: 1" + POLICY)
    expected, rejected = ["/tmp/*.log", 40, 700, "700", 100000], ["/tmp", 500, 2.5]
    with closing(Gate(tmp_path / "policy.yaml", store=f"sqlite:///{tmp_path}/store.db")) as gate:
        session = gate.session("s")
        assert find_matches(session, "said", expected + rejected) == expected
        session.user_said("filler")
        assert find_matches(session, "said", expected + rejected) == expected
