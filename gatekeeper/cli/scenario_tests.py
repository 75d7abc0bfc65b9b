"""Collects scenario files as pytest tests, and reports their rule coverage."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from gatekeeper.cli.output.cases import RunCases
from gatekeeper.cli.output.formatters import format_coverage
from gatekeeper.errors import InputError
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.formatting import format_count
from gatekeeper.policy.document import Document, read_text
from gatekeeper.replay.coverage import Coverage
from gatekeeper.replay.scenarios.schema import is_policy
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay


class ScenarioPlugin:
    """The pytest plugin that collects scenario files and merges their coverage."""

    def __init__(self, config: pytest.Config) -> None:
        directory = config.invocation_params.dir
        self._command_line_paths = [(directory / path).resolve() for path in config.getoption("gatekeeper_scenarios")]
        self._paths = [*self._command_line_paths, *(path.resolve() for path in config.getini("gatekeeper_scenarios"))]
        for path in self._paths:
            if not path.exists():
                raise pytest.UsageError(f"gatekeeper scenarios not found: {path}")
        self._fail_on_gaps = config.getoption("gatekeeper_fail_on_gaps")
        self._coverage = Coverage() if self._fail_on_gaps or config.getoption("gatekeeper_coverage") else None
        # One for all tests, so that each policy is loaded once.
        self._settings = Settings(config.getoption("gatekeeper_policy"))
        self._add_collection_paths(config)

    def _add_collection_paths(self, config: pytest.Config) -> None:
        """Add scenario paths to `config.args`; a bare `pytest` at the root runs them even outside `testpaths`."""
        directory = config.invocation_params.dir
        is_default_invocation = config.args_source != pytest.Config.ArgsSource.ARGS and directory == config.rootpath
        searched = [(directory / argument).resolve() for argument in config.args]
        for path in self._paths if is_default_invocation else self._command_line_paths:
            if not any(
                path.is_relative_to(search_path) or search_path.is_relative_to(path) for search_path in searched
            ):
                config.args.append(str(path))

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "ScenarioFile | None":
        """Return a collector for `file_path` if it is a YAML file under a scenario path, or else None."""
        is_yaml = file_path.suffix.lower() in (".yaml", ".yml") and not file_path.name.startswith(".")
        if is_yaml and any(map(file_path.resolve().is_relative_to, self._paths)):
            file = ScenarioFile.from_parent(parent, path=file_path)
            file.settings, file.measures_coverage = self._settings, self._coverage is not None
            return file
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport | None:
        """Attach the item's coverage to its report, so that pytest-xdist workers also deliver it."""
        if not isinstance(item, Scenario) or call.when != "call" or item.coverage is None:
            return None
        report = pytest.TestReport.from_item_and_call(item, call)
        vars(report)["gatekeeper_coverage"] = item.coverage.to_json()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Merge the rule coverage attached to `report` into the total."""
        if self._coverage:
            self._coverage.merge_json(getattr(report, "gatekeeper_coverage", {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fail an otherwise passing session if rule coverage has gaps and gaps are set to fail."""
        if (
            self._fail_on_gaps
            and self._coverage
            and self._coverage.gap_count
            and session.exitstatus == pytest.ExitCode.OK
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print the rule coverage section, if coverage was measured."""
        if self._coverage and self._coverage.policies:
            terminalreporter.section("gatekeeper rule coverage")
            for line in format_coverage(self._coverage):
                terminalreporter.line(line)
            if self._fail_on_gaps and self._coverage.gap_count:
                terminalreporter.line(
                    f"FAILED: {format_count(self._coverage.gap_count, 'gap')} in rule coverage", red=True
                )


class ScenarioFile(pytest.File):
    settings: Settings
    measures_coverage: bool

    def collect(self) -> Iterator["Scenario"]:
        """Yield one test for this file, unless it is a policy."""
        try:
            if is_policy(Document(str(self.path), read_text(self.path))):
                return
        except InputError:
            pass  # its test will say what is wrong, and the others still run
        scenario = Scenario.from_parent(self, name="scenario")
        scenario.settings, scenario.coverage = self.settings, Coverage() if self.measures_coverage else None
        yield scenario


class Scenario(pytest.Item):
    settings: Settings
    coverage: Coverage | None

    def runtest(self) -> None:
        """Replay the scenario, and fail with its input errors and unmet expectations."""
        self.settings.coverage = self.coverage
        cases = RunCases()
        for result in replay([os.path.relpath(self.path)], self.settings):
            cases.add_result(result, listed=True)
        problems = [escape_unprintable(str(diagnostic)) for diagnostic in cases.diagnostics]
        for case in cases.by_run.values():
            self.add_report_section("call", "steps", case.listing.text)
            problems += [case.headline, "", case.failures.text] * bool(case.headline)
        if problems:
            pytest.fail("\n".join(problems), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Return the path, line and title under which pytest reports this scenario."""
        return self.path, 0, f"scenario {escape_unprintable(self.path.name)}"
