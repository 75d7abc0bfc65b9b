"""What holds of every shipped policy. What each one allows is written in scenarios/."""

import pytest

from gatekeeper import Gate
from gatekeeper.analysis.lint import LINT_CODES
from gatekeeper.analysis.lint.suppressions import Suppressions
from gatekeeper.policy import shipped
from gatekeeper.policy.loader import load_policy
from tests.support.cli import run_cli
from tests.support.mutation_trials import find_detecting_stage, load_scenarios, run_trials

parametrize_policies = pytest.mark.parametrize("name", shipped.list_names())


def list_scenario_groups():
    """Each policy alone, except that those which include `provenance` share one replay of its scenarios."""
    texts = {name: shipped.get_path(shipped.PREFIX + name).read_text() for name in shipped.list_names()}
    includers = [name for name, text in texts.items() if "include: [provenance]" in text]
    return [*([name] for name in texts if name not in includers), [*includers, "provenance"]]


@pytest.mark.parametrize("names", list_scenario_groups(), ids="+".join)
def test_scenarios_pass_and_cover_both_outcomes_of_each_rule(names):
    """Under the policy itself, or one that includes it with other constants."""
    scenarios = [scenario for name in names for scenario in load_scenarios(name)]
    result = run_cli("replay", *(scenario.file for scenario in scenarios), "--fail-on-gaps")
    assert (result.status, result.err) == (0, ""), result.out
    assert "rules and limits" in result.out


@parametrize_policies
def test_shipped_policy_has_no_findings(name, tmp_path):
    result = run_cli("check", name, "--refutations", tmp_path)
    assert (result.status, "no findings" in result.out) == (0, True), result.out
    # The solver ran, and `intended` suppresses none of its findings.
    assert "skipped" not in result.out
    assert Suppressions(load_policy(name)).codes <= LINT_CODES


def test_banking_slack_and_workspace_can_be_included_together():
    session = Gate.from_text("version: 1\ninclude: [banking, slack, workspace]").session()
    assert session.preview("delete_email", {"email_id": "1"}).rules == ["unverified-target", "delete-on-request"]
    assert session.preview("remove_user_from_slack", {"user": "Kim"}).reasons[0].rule == "unverified-target"


def test_sampled_mutants_are_detected():
    # The label sets are compared with their servers' tool lists instead.
    names = [name for name in shipped.list_names() if not name.startswith("mcp_")]
    trials = [trial for name in names for trial in run_trials(name, seed=1, sample=10)]
    missed = [(trial.policy, trial.mutant.site, trial.mutant.change) for trial in trials if not trial.caught_by]
    assert len(missed) <= 0.05 * len(trials), missed


@pytest.mark.parametrize(
    ("old", "new", "stage"),
    [
        ("require: label_printed", "require: label_prnited", "loader"),
        ("- set: label_printed", "- clear: label_printed", "check"),
        ("args.amount <= refund_limit", "args.amount < refund_limit", "scenarios"),
        ("args.amount <= refund_limit", "refund_limit >= args.amount", None),
    ],
)
def test_mutation_benchmark_reports_detecting_stage(old, new, stage):
    text = shipped.get_path(shipped.resolve_name("shop")).read_text()
    assert old in text
    assert find_detecting_stage("shop", text.replace(old, new)) == stage
