"""The package as a user gets it: a wheel, with no extras, away from the checkout. `make test-install` runs this."""

import os
import re
import shlex
import subprocess
import sys
import zipfile

import pytest

from tests.support.doc_pages import GETTING_STARTED, ROOT, run_console_blocks

USER_PROGRAM = """
from typing import Literal, assert_type

from gatekeeper import Decision, Gate, Remedy

gate = Gate.from_file("policy.yaml")


@gate.tool
def refund(amount: float) -> str:
    return "refunded"


decision = assert_type(gate.session().check("refund", {}), Decision)
assert_type(decision.verdict, Literal["allow", "ask", "deny"])
assert_type(decision.remedy, Remedy | None)
assert_type(refund(40), str)
refund("40")  # type: ignore[arg-type]
Gate.from_file("policy.yaml", stroe="memory://")  # type: ignore[call-arg]
"""


def run_command(*command, cwd, status=0):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`build` makes it from the sdist, so this tests both."""
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--outdir", directory, ROOT, cwd=directory)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module")
def bin_directory(wheel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("with space")
    run_command(os.environ.get("GATEKEEPER_TEST_PYTHON", sys.executable), "-m", "venv", directory, cwd=ROOT)
    run_command(directory / "bin/python", "-m", "pip", "install", wheel, cwd=directory)
    return directory / "bin"


def test_wheel_contains_only_package_and_data(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packaged_files = {name.removeprefix("gatekeeper/") for name in archive.namelist() if ".dist-info/" not in name}
    tracked_files = run_command(
        "git", "ls-files", "-co", "--exclude-standard", "gatekeeper", "policies", "scenarios", cwd=ROOT
    )
    assert packaged_files == {
        name.removeprefix("gatekeeper/") for name in tracked_files.splitlines() if (ROOT / name).exists()
    }


def test_getting_started_runs_against_wheel(bin_directory, tmp_path):
    run_console_blocks(GETTING_STARTED, tmp_path, bin_directory)


def test_installed_policy_includes_scenario(bin_directory, tmp_path):
    run_command(bin_directory / "gatekeeper", "init", "coding", cwd=tmp_path)
    assert " deny" in run_command(bin_directory / "gatekeeper", "replay", "scenarios", cwd=tmp_path)


def test_mypy_reads_installed_type_annotations(bin_directory, tmp_path):
    options = "--strict", "--python-executable", bin_directory / "python"
    run_command(sys.executable, "-m", "mypy", *options, "-c", USER_PROGRAM, cwd=tmp_path)


@pytest.mark.parametrize("extra", ["langchain", "openai-agents", "pydantic-ai", "google-adk", "claude-agent-sdk"])
def test_missing_framework_error_names_extra(bin_directory, tmp_path, extra):
    code = f"import gatekeeper.integrations.{extra.replace('-', '_')}"
    assert f'"gatekeeper-middleware[{extra}]"' in run_command(
        bin_directory / "python", "-c", code, cwd=tmp_path, status=1
    )


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("serve", "serve --policy coding"),
        ("mcp", "mcp --policy coding --http 8000 -- cat"),
        ("postgres", "approvals list --store postgresql://127.0.0.1:1/none"),
        ("otel", "export . --endpoint http://127.0.0.1:1"),
    ],
)
def test_missing_dependency_error_names_extra(bin_directory, tmp_path, extra, command):
    output = run_command(bin_directory / "gatekeeper", *command.split(), cwd=tmp_path, status=2)
    assert f'"gatekeeper-middleware[{extra}]"' in output


def test_suggested_install_command_installs_extra(bin_directory, tmp_path):
    compare_command = bin_directory / "gatekeeper", "check", "incident", "--against", "incident"
    install_command = re.search(r"extra has it: (.*)", run_command(*compare_command, cwd=tmp_path, status=2))[1]
    run_command(*shlex.split(install_command), cwd=tmp_path)
    assert "proved" in run_command(*compare_command, cwd=tmp_path)
