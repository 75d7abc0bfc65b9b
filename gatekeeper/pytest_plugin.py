"""The pytest plugin. pytest loads it in every project, so it only declares options until it is asked for more."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("gatekeeper_scenarios", "gatekeeper scenario files, or directories of them", type="paths")
    group = parser.getgroup("gatekeeper", "gatekeeper policy tests")
    group.addoption(
        "--gatekeeper-scenarios", action="append", default=[], metavar="PATH", help="run these scenarios (repeatable)"
    )
    group.addoption("--gatekeeper-policy", metavar="FILE", help="use this policy, whatever the scenarios name")
    group.addoption("--gatekeeper-coverage", action="store_true", help="list rules that never passed or never failed")
    group.addoption("--gatekeeper-fail-on-gaps", action="store_true", help="and fail if there are any")


def pytest_configure(config: pytest.Config) -> None:
    """Register the scenario plugin if scenarios are configured. Reject the coverage options without them."""
    if config.getini("gatekeeper_scenarios") or config.getoption("gatekeeper_scenarios"):
        from gatekeeper.cli.scenario_tests import ScenarioPlugin

        config.pluginmanager.register(ScenarioPlugin(config), "gatekeeper-scenarios")
    elif config.getoption("gatekeeper_coverage") or config.getoption("gatekeeper_fail_on_gaps"):
        raise pytest.UsageError("rule coverage needs scenarios: set gatekeeper_scenarios or --gatekeeper-scenarios")
