"""Every policy error is reported with its source location and a suggested fix."""

import random
from pathlib import Path

import pytest

from gatekeeper import Gate, PolicyError

SHOP = (Path(__file__).parents[2] / "policies" / "shop.yaml").read_text()
HEAD = "facts: {paid(k): }\nconstants: {caps: {gold: 1}}\ntools: {pay: {params: {amount: number}}}\n"
RULE = HEAD + "rules:\n  r:\n    tools: [pay]\n    "


def get_diagnostics(text):
    with pytest.raises(PolicyError) as raised:
        Gate.from_text(text, store="memory://")
    return raised.value.faults


# A caret stands just before where the fault is to be reported.
CASES = {
    "a misspelt key": (RULE + "^otherwize: ask", "did you mean 'otherwise'"),
    "a misspelt value": (RULE + "otherwise: ^aks", "did you mean 'ask'"),
    "a key written twice": (RULE + "require: true\n    ^require: false", "duplicate key"),
    "a bare off": (RULE + "mode: ^off", "ambiguous"),
    "a bare no in a list": ("constants: {countries: [se, ^no]}", "in quotes"),
    "a misspelt fact": (RULE + "require: not ^payd(1)", "did you mean 'paid'"),
    "a misspelt argument": (RULE + "require: 0 < ^args.amont", "did you mean 'amount'"),
    "a misspelt argument in get": (RULE + "require: 0 < ^args.get('amont', 1)", "did you mean 'amount'"),
    "a misspelt key of a constant": (RULE + "require: args.amount < ^caps.glod", "did you mean 'gold'"),
    "a misspelt tool": (HEAD + "rules: {r: {tools: [pay, ^pya]}}", "unknown tool"),
    "tools without brackets": ("unlisted_tools: allow\nrules:\n  r:\n    tools: ^a, b", "write a list"),
    "a misspelt schema keyword": ("tools: {t: {params: {n: {type: number, ^maximun: 3}}}}", "did you mean 'maximum'"),
    "an unsound schema": ("tools: {t: {schema: ^{properties: {}, required: n}}}", "not a valid JSON Schema"),
    "a later line of a block": (RULE + "require: >-\n      true and\n      ^payd(1)", "unknown name"),
    "after other scripts and escapes": (RULE + "require: '''é日'' == ^payd(1)'", "unknown name"),
    "an effect's loop": ("facts: {f: }\ntools: {t: {effects: [{set: f, for: x in ^reslt}]}}", "did you mean 'result'"),
    "a definition, once": ("define: {a: b, b: 1 + ^nope}\nrules: {r: {tools: '*', require: a}}", "unknown name"),
    "a definition of itself": ("define: {a: 1 + ^a}", "in terms of itself"),
    "a split message": (HEAD + "rules: {r: {tools: pay, message: Sorry, ^never}}", "in quotes"),
    "a comment in quoted lines": (RULE + 'require: ^"true # why\n      and false"', "under `|`"),
    "a forgotten comma": (RULE + "require: ^tool not in ['a' 'b']", "comma"),
    "a date as a time": (RULE + "require: ^now < '2027-01-01'", "write time("),
    "a leading !": (RULE + "require: ^!paid(1)", "write `not`"),
    "a lambda": (RULE + "require: '1 == (^lambda: 1)'", "not part of the language"),
    "an import": (RULE + "require: ^__import__('os')", "unknown name"),
    "a Python method": (RULE + "require: ^tool.format(1)", "unknown method"),
    "a power": (RULE + "require: 1 < ^9 ** 9 ** 9", "not part of the language"),
    "a huge number": (RULE + f"require: 1 < ^0x{'f' * 5000}", "finite number"),
    "an escaped surrogate": (RULE + r"require: tool == ^'\ud800'", "expected text"),
    "a surrogate": ("name: a^\ud800", "U+D800"),
    "a backreference": (RULE + r"require: ^matches(tool, r'(a)\1')", "RE2"),
    "a result in a rule": (RULE + "require: ^result.ok", "only in effects"),
    "an empty file": ("^", "the file is empty"),
    "a Markdown fence": ("^```yaml\nname: a\n```", "Markdown fence"),
    "a tab": ("tools:\n^\tt:", "not tabs"),
    "a no-break space": ("version:\xa01\nname^: a", "no-break space"),
    "a number in quotes": ("version: ^'1'", "expected an integer (write digits"),
    "a later version": ("version: ^2", "format version 1"),
    "nesting by aliases": (f"constants:\n  a: &a {'[' * 40}{']' * 40}\n  b: {'[' * 40}^*a{']' * 40}", "limit of 64"),
}


@pytest.mark.parametrize(("marked", "expected_text"), CASES.values(), ids=CASES)
def test_diagnostic_has_expected_position_and_text(marked, expected_text):
    preceding_lines = marked[: marked.index("^")].split("\n")
    (diagnostic,) = get_diagnostics(marked.replace("^", ""))
    assert (diagnostic.file, diagnostic.line, diagnostic.column) == (
        "<policy>",
        len(preceding_lines),
        len(preceding_lines[-1]) + 1,
    )
    assert expected_text in str(diagnostic)


def test_multiple_errors_are_each_reported_once():
    typos = {
        "facts:": "fact:",
        "max_age: 10m": "max_age: soon",
        "auto: true": "auto: yes",
        "amount: number": "amount: numbr",
        "require: said(args.email)": "requier: said(args.emial)",
        "this_order.id == args.order_id and this_order": "this_ordr.id == args.order_id and ths_order",
        "not refunded(": "not refundd(",
    }
    text = SHOP
    for original, typo in typos.items():
        text = text.replace(original, typo)
    expected_text = ["fact:", "soon", "yes", "numbr", "requier", "args.emial", "this_ordr", "ths_order", "refundd"]
    reported_texts = [
        text.split("\n")[diagnostic.line - 1][diagnostic.column - 1 :] for diagnostic in get_diagnostics(text)
    ]
    assert len(reported_texts) == len(expected_text)
    assert all(map(str.startswith, reported_texts, expected_text))


def test_split_expression_diagnostic_suggests_quotes():
    text = "facts: {'f(a, b)': }\ntools: {t: {effects: [{set: f(args.a, args.b)}]}}"
    assert all("in quotes" in diagnostic.suggestion for diagnostic in get_diagnostics(text))


OVERSIZED = {
    "aliases": "constants:\n  a0: &a0 [1]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    "definitions": "define:\n  d0: args.a\n" + "".join(f"  d{n + 1}: d{n} + d{n}\n" for n in range(14)),
    "parameters that double": f"define:\n  f(x): x + x\n  g: {'f(' * 30}args.a{')' * 30}",
    "parameters that deepen": f"define:\n  f(x): {'-' * 40}x\n  g: {'f(' * 30}args.a{')' * 30}",
    "a long sum": RULE + "require: 1 < " + " + ".join(["args.amount"] * 500),
}


@pytest.mark.parametrize("text", OVERSIZED.values(), ids=OVERSIZED)
def test_oversized_expansion_reports_limit(text):
    assert "limit" in get_diagnostics(text)[0].message


def test_mutated_policy_loads_or_reports_diagnostics():
    tokens = [*"{}[](),:#'\"\\*&!|>-_.\t\n\0é", "null", "~", " for x in ", " if ", "1e999", "<<: ", "[]", "{}", "args"]
    rng, loaded_count = random.Random(3), 0
    for _ in range(300):
        lines = SHOP.split("\n")
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(lines))
            line, offset = lines[index], rng.randint(0, len(lines[index]))
            other = rng.choice([rng.choice(tokens), rng.choice(lines).partition(": ")[2]])
            lines[index] = rng.choice([f"{line.partition(':')[0]}: {other}", line[:offset] + other + line[offset:], ""])
        try:
            session = Gate.from_text("\n".join(lines), store="memory://").session()
        except PolicyError as error:
            assert error.faults
            assert all(diagnostic.line and diagnostic.column for diagnostic in error.faults)
        else:
            loaded_count += 1
            assert session.check("refund", {"order_id": "A1", "amount": 40}).error is None
    assert 20 < loaded_count < 280
