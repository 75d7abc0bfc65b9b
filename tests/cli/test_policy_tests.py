import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.cli.test_diff import OLD, write_trace, write_transcript
from tests.support.cli import run_cli

POLICY = """
tools: {pay: {params: {n: number}}, drop: {}, idle: {}}
rules:
  small: {tools: pay, require: args.n < 5}
  exempt: {tools: pay, when: args.n > 100, require: args.n < 500}
  positive: {tools: pay, require: args.n > 0}
  odd: {tools: pay, when: args.n == 9, require: args.n < 0}
  nine: {tools: pay, when: args.n == 9}
  soft: {tools: pay, require: args.n < 5, penalty: 1}
  banned: {tools: drop}
  unused: {tools: idle}
limits:
  once: {tools: pay, max: 1}
"""
GAPS = {"exempt": "never applied", "positive": "never failed", "odd": "never passed", "unused": "never reached"}
MARKUP = "```\n</failure>]]><b>&| [x](y) \x00\x1b[2J\ufffe é"


def write_scenario_steps(file, *steps, **extra_fields):
    file.write_text(json.dumps({"policy": "policy.yaml", "steps": steps, **extra_fields}, indent=1))
    return file


@pytest.fixture
def scenario_directory(tmp_path):
    (scenario_directory := tmp_path / "cases").mkdir()
    (scenario_directory / "policy.yaml").write_text(POLICY)
    write_scenario_steps(scenario_directory / "one.yaml", *({"call": "pay", "args": {"n": n}} for n in (1, 2, "bad")))
    write_scenario_steps(
        scenario_directory / "two.yaml", {"call": "pay", "args": {"n": 9}, "expect": "deny"}, {"call": "drop"}
    )
    return scenario_directory


def parse_coverage_gaps(text):
    return dict(re.findall(r"^  (\w+) +\d+ +\d+  (never \w+)$", text, re.MULTILINE))


def test_coverage_reports_each_gap(scenario_directory):
    completed = run_cli("replay", scenario_directory, "--coverage")
    assert (completed.status, parse_coverage_gaps(completed.out)) == (0, GAPS)
    assert "5 of 9 rules and limits" in completed.out
    strict = run_cli("replay", scenario_directory, "--fail-on-gaps", "--format", "junit")
    failed = ElementTree.fromstring(strict.out).findall(".//testcase[failure]")
    assert (strict.status, {test.get("name"): test[0].get("message") for test in failed}) == (1, GAPS)


def test_coverage_counts_included_rule_once(scenario_directory):
    (scenario_directory / "variant.yaml").write_text("include: [../cases/policy.yaml]\nrules: {own: {tools: idle}}")
    write_scenario_steps(
        scenario_directory / "three.yaml", {"call": "pay", "args": {"n": -1}}, {"call": "idle"}, policy="variant.yaml"
    )
    completed = run_cli("replay", scenario_directory, "--coverage")
    assert parse_coverage_gaps(completed.out) == {"exempt": "never applied", "odd": "never passed"}
    assert re.findall(r"\d+ of \d+ rules", completed.out) == ["7 of 9 rules", "1 of 1 rules"]


@pytest.mark.parametrize("source", [write_trace, write_transcript])
def test_coverage_counts_recorded_calls(tmp_path, source):
    (tmp_path / "p.yaml").write_text(OLD)
    completed = run_cli("replay", source(tmp_path / "in.json"), "--policy", tmp_path / "p.yaml", "--coverage")
    assert parse_coverage_gaps(completed.out) == {"softened": "never passed"}


def test_junit_reports_counts_and_escapes_markup(scenario_directory):
    write_scenario_steps(
        scenario_directory / "x<&\x01.yaml", {"call": MARKUP, "args": {MARKUP: MARKUP}, "expect": "allow"}, name=MARKUP
    )
    (scenario_directory / "broken.yaml").write_text("steps: [")
    completed = run_cli("replay", scenario_directory, "--format", "junit")
    root = ElementTree.fromstring(completed.out.encode("ascii"))
    assert (completed.status, root.get("tests"), root.get("failures"), root.get("errors")) == (2, "4", "1", "1")
    assert "</failure>]]><b>&" in root.find(".//failure").text
    assert root.find(".//b") is None
    denied = run_cli("replay", scenario_directory / "two.yaml", "--format", "junit", "--fail-on", "deny")
    assert ElementTree.fromstring(denied.out).find(".//failure").get("message") == "deny: pay(n=9)"


def test_markdown_formats_content_as_code(scenario_directory):
    file = write_scenario_steps(
        scenario_directory / "`<b>.yaml", {"call": MARKUP, "args": {"a": MARKUP}, "expect": "allow"}, name=MARKUP
    )
    completed = run_cli("replay", file, "--format", "markdown", "--coverage")
    assert (completed.status, "**1 run failed.**" in completed.out, "expected verdict allow" in completed.out) == (
        1,
        True,
        True,
    )
    assert completed.out.replace("\n", "").isprintable()
    prose = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", completed.out, flags=re.DOTALL)
    assert not set(prose) & set("<[`&")


def run_pytest(scenario_directory, *arguments):
    code = (
        "import gatekeeper, pytest, sys; s = pytest.main(); print('engine', 'gatekeeper.gate' in sys.modules); exit(s)"
    )
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    command = [sys.executable, "-c", code, "-p", "gatekeeper.pytest_plugin", "-W", "error", *arguments]
    return subprocess.run(command, cwd=scenario_directory, env=environment, capture_output=True, text=True)


def test_plugin_is_inactive_by_default(scenario_directory):
    completed = run_pytest(scenario_directory)
    assert (completed.returncode, "engine False" in completed.stdout) == (pytest.ExitCode.NO_TESTS_COLLECTED, True)


def test_plugin_runs_configured_scenarios_with_other_tests(scenario_directory):
    (scenario_directory.parent / "pytest.ini").write_text("[pytest]\ntestpaths = unit\ngatekeeper_scenarios = cases")
    (scenario_directory.parent / "unit").mkdir()
    (scenario_directory.parent / "unit" / "test_it.py").write_text("def test_it(): pass")
    completed = run_pytest(scenario_directory.parent, "--gatekeeper-fail-on-gaps")
    assert (completed.returncode, "3 passed" in completed.stdout, parse_coverage_gaps(completed.stdout)) == (
        1,
        True,
        GAPS,
    )


def test_plugin_reports_failure_without_traceback(scenario_directory):
    write_scenario_steps(scenario_directory / "wrong.yaml", {"call": "pay", "args": {"n": 7}, "expect": "allow"})
    (scenario_directory / "broken.yaml").write_text("steps: [")
    completed = run_pytest(scenario_directory.parent, "--gatekeeper-scenarios=cases")
    assert "2 failed, 2 passed" in completed.stdout
    assert "cases/wrong.yaml:9: expected verdict allow, got deny" in completed.stdout
    assert "small: " in completed.stdout
    assert "Traceback" not in completed.stdout
