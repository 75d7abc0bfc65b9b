"""The code and commands in the docs and examples run, and their links resolve."""

import argparse
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main
from tests.support.doc_pages import GETTING_STARTED, ROOT, find_code_blocks, get_file_name, run_console_blocks

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def parametrize_pages(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if find_code_blocks(p, language)], ids=lambda page: page.name
    )


def read_prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def find_links(page):
    matches = re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", read_prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in matches]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@parametrize_pages("python")
def test_python_blocks_run_without_a_checkout(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "docs"}
    for block in find_code_blocks(page, "python"):
        if not get_file_name(block):
            exec(compile(block, str(page), "exec"), namespace)


@parametrize_pages("yaml")
def test_policies_load_and_scenarios_pass(page, tmp_path):
    for block in find_code_blocks(page, "yaml"):
        if "\nsteps:" in block:
            (tmp_path / "scenario.yaml").write_text(block.replace("../policies", str(ROOT / "policies")))
            assert main(["replay", str(tmp_path / "scenario.yaml")]) == 0
        elif block.startswith("version: 1"):
            assert Gate.from_text(block, store="memory://").policy.digest


@parametrize_pages("console")
def test_console_output_matches_page(page, tmp_path):
    if page != GETTING_STARTED:
        for directory in ("policies", "scenarios"):
            shutil.copytree(ROOT / directory, tmp_path / directory)
    run_console_blocks(page, tmp_path, Path(sys.executable).parent)


@parametrize_pages("sh")
def test_documented_options_are_accepted(page, monkeypatch):
    monkeypatch.setenv("TOOLS_AUTH", "Bearer made-up")
    for command, rest in re.findall(r"\bgatekeeper (\w+)([^\n>&]*)", "".join(find_code_blocks(page, "sh"))):
        parser = argparse.ArgumentParser(prog=command)
        import_module(f"gatekeeper.cli.{command}").configure_parser(parser)
        parser.parse_args(shlex.split(rest, comments=True))


def test_links_resolve():
    broken = [
        (page.name, file.name, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md", *(ROOT / "benchmarks").glob("*.md")]
        for file, anchor in find_links(page)
        if not file.exists() or (anchor and anchor not in find_anchors(file))
    ]
    assert broken == []


def test_readme_links_to_every_page():
    assert set(PAGES) - {file for file, _ in find_links(README)} == {README}


def test_readme_example_matches_actual_remedy():
    gate = Gate.from_file(ROOT / "policies/shop.yaml", store="memory://")
    decision = gate.session(context={"agent_id": "a1", "role": "agent"}).check(
        "refund", {"order_id": "A1", "amount": 40}
    )
    assert decision.message in README.read_text(encoding="utf-8")[:600]


def test_agent_loop_example_reaches_goal(capsys):
    runpy.run_path(str(ROOT / "examples/agent_loop.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("tool:  refunded 40 for A1\nstatus: done\n")
