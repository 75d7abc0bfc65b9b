"""What a sound policy file means: YAML's forms, effects, defaults and includes."""

from pathlib import Path

import pytest

from gatekeeper import Gate, PolicyError


def get_verdicts(session, tool, *calls):
    return [session.preview(tool, args).verdict for args in calls]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("style", [">", ">-", "|"])
@pytest.mark.parametrize("end", ["", "\n", "\nname: x"])
def test_expression_comment_ends_at_newline(style, newline, end):
    text = f"tools: {{t: }}\nrules:\n  r:\n    tools: t\n    require: {style}\n      args.n > 0  # why\n"
    session = Gate.from_text(f"{text}      and args.n < 5{end}".replace("\n", newline)).session()
    assert get_verdicts(session, "t", {"n": 1}, {"n": 9}) == ["allow", "deny"]


@pytest.mark.parametrize("loop", ["for: x in result if x.ok", "for: x in result, if: x.ok"])
def test_effect_loop_applies_filter(loop):
    session = Gate.from_text(f"""
        facts: {{passed(k): }}
        tools: {{use: , run: {{effects: [{{set: passed(x.id), {loop}}}]}}}}
        rules: {{r: {{tools: use, require: passed(args.k)}}}}
    """).session()
    session.record(session.check("run"), [{"id": 1, "ok": True}, {"id": 2, "ok": False}, {"id": 3}])
    assert get_verdicts(session, "use", {"k": 1}, {"k": 2}, {"k": 3}) == ["allow", "deny", "deny"]


def test_empty_section_loads_and_empty_params_deny_arguments():
    session = Gate.from_text("rules:\ntools:\n  t:\n    params:\n").session()
    assert get_verdicts(session, "t", {}, {"a": 1}) == ["allow", "deny"]


def test_tool_name_variant_is_unlisted():
    assert Gate.from_text("tools: {send_mail: }").session().check("Send.Mail").rules == ["gate.unlisted-tool"]


def test_tool_settings_override_defaults():
    text = "defaults: {schema: {properties: {a: {}}}}\ntools: {plain: , own: {params: {b: any}}}"
    session = Gate.from_text(text).session()
    assert get_verdicts(session, "plain", {"a": 1}, {"b": 1}) == ["allow", "deny"]
    assert get_verdicts(session, "own", {"a": 1}, {"b": 1}) == ["deny", "allow"]


def test_including_policy_overrides_constant(tmp_path):
    (tmp_path / "base.yaml").write_text("constants: {cap: 1}\nrules: {r: {tools: 't*', require: args.n <= cap}}")
    (tmp_path / "main.yaml").write_text("include: base.yaml\nconstants: {cap: 5}\ntools: {take: }")
    assert get_verdicts(Gate.from_file(tmp_path / "main.yaml").session(), "take", {"n": 5}, {"n": 6}) == [
        "allow",
        "deny",
    ]


@pytest.mark.parametrize(
    ("base", "file", "expected_text"),
    [
        ("include: main.yaml", "base.yaml", "includes itself"),
        ("include: gone.yaml", "base.yaml", "cannot read the file"),
        ("tools: {t: }", "main.yaml", "already in"),
    ],
)
def test_include_error_names_its_file(tmp_path, base, file, expected_text):
    (tmp_path / "base.yaml").write_text(base)
    (tmp_path / "main.yaml").write_text("include: base.yaml\ntools: {t: }")
    with pytest.raises(PolicyError, match=expected_text) as raised:
        Gate.from_file(tmp_path / "main.yaml")
    assert [Path(diagnostic.file).name for diagnostic in raised.value.faults] == [file]
