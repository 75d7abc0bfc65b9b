"""An including file disables or overrides an included rule only by naming it."""

import json

import pytest

from gatekeeper import Gate, PolicyError
from tests.support.cli import run_cli

BASE = """
tools: {pay: }
rules: {small: {tools: pay, require: args.n < 10}}
limits: {once: {tools: pay, max: 1}}
completion: {paid: {require: calls('pay') > 0}}
"""


@pytest.fixture
def load_main(tmp_path):
    def load_main(text, sibling="name: sibling"):
        files = {"base": BASE, "middle": "include: base.yaml", "sibling": sibling, "main": text}
        for name, content in files.items():
            (tmp_path / f"{name}.yaml").write_text(content)
        return Gate(tmp_path / "main.yaml")

    return load_main


@pytest.mark.parametrize("included", ["base", "middle"])
def test_override_replaces_included_rule_and_limit(load_main, included):
    session = load_main(f"""
include: {included}.yaml
rules: {{small: {{override: true, tools: pay, require: args.n < 100}}}}
limits: {{once: {{override: true, tools: pay, max: 2}}}}
""").session()
    assert [session.check("pay", {"n": n}).rules for n in (100, 50, 50, 50)] == [["small"], [], [], ["once"]]


def test_disable_removes_included_rule_limit_and_completion_rule(load_main):
    session = load_main("include: middle.yaml\ndisable: [small, once, paid]").session()
    assert session.check_completion().allowed
    assert all(session.check("pay", {"n": 50}).allowed for _ in range(2))


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("rules: {small: {tools: pay}}", "already in"),
        ("disable: smal", "did you mean 'small'"),
        ("rules: {once: {tools: pay, override: true}}", "no included file has 'once' under rules"),
        ("rules: {own: {tools: pay}}\ndisable: own", "no included file has 'own'"),
    ],
)
def test_implicit_clash_or_unknown_name_is_rejected(load_main, text, expected_error):
    with pytest.raises(PolicyError, match=expected_error):
        load_main(f"include: base.yaml\n{text}")


def test_file_cannot_disable_rule_of_sibling(load_main):
    with pytest.raises(PolicyError, match="no included file has 'small'"):
        load_main("include: [base.yaml, sibling.yaml]", sibling="disable: small")


def test_check_accepts_shipped_policy_with_disabled_rule(tmp_path):
    (tmp_path / "policy.yaml").write_text("include: coding\ndisable: no-force-push")
    result = run_cli("check", tmp_path / "policy.yaml", "--no-solver")
    assert result.status == 0, result.out + result.err


def test_two_drafts_load_together_and_keep_their_review_rules(tmp_path):
    for name in ("files", "git"):
        (tmp_path / "tools.json").write_text(json.dumps([{"name": f"get_{name}"}, {"name": f"delete_{name}"}]))
        assert run_cli("init", tmp_path / "tools.json", "-o", tmp_path / name).status == 0
    (tmp_path / "main.yaml").write_text("include: [files/policy.yaml, git/policy.yaml]")
    gate = Gate(tmp_path / "main.yaml")
    assert [gate.session().check(tool).verdict for tool in gate.policy.tools] == ["ask"] * 4
