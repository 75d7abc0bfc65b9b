"""The files that get a user started: a policy, its first scenario, and the schemas that an editor checks them by."""

import os
import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gatekeeper.analysis.editor_schemas import MODELS, render_json_schema
from gatekeeper.drafting.draft import Draft
from gatekeeper.drafting.first_scenario import generate_first_scenario
from gatekeeper.drafting.writer import render_policy
from gatekeeper.errors import Diagnostic, GatekeeperError, InputError, PolicyError
from gatekeeper.policy import shipped
from gatekeeper.policy.document import read_text
from gatekeeper.policy.loader import load_policy
from gatekeeper.replay.output_files import open_atomic_writer
from gatekeeper.replay.scenarios.writing import format_inline_yaml
from gatekeeper.replay.work_items import YAML_SUFFIXES

_POLICY_LINE = re.compile(r"^policy: (.*)$", re.MULTILINE)
_EDITOR_LINE = "# yaml-language-server: $schema={}\n"
# Hidden, so that replaying the directory does not take them for transcripts.
_SCHEMA_DIRECTORY = ".schemas"


class Scaffold(NamedTuple):
    """The YAML text of a policy and of its first scenario."""

    policy: str
    # Its `policy:` line is pointed at the policy's file when it is written.
    scenario: str


def load_starter_scaffold() -> Scaffold:
    """Return the example policy and scenario that `gatekeeper init` writes when given no source."""
    directory = Path(__file__).with_name("starter")
    return Scaffold(read_text(directory / "policy.yaml"), read_text(directory / "scenario.yaml"))


def load_shipped_scaffold(name: str) -> Scaffold:
    """Return the shipped policy `name` with its first scenario, generated if none is shipped."""
    file = shipped.get_path(name)
    directory = file.parents[1] / "scenarios"
    for scenario in [*sorted(directory.glob("*.yaml")), *sorted(directory.glob(f"{file.stem}/*.yaml"))]:
        policy_match = _POLICY_LINE.search(text := read_text(scenario))
        if policy_match and (scenario.parent / policy_match[1]).resolve() == file.resolve():
            return Scaffold(read_text(file), text)
    return Scaffold(read_text(file), generate_first_scenario(load_policy(name), []))


def build_draft_scaffold(draft: Draft) -> Scaffold:
    """Render `draft` and generate its scenario. Raise GatekeeperError if it is not a valid policy."""
    text = render_policy(draft)
    try:
        policy = load_policy("the draft", sources={"the draft": text})
    except PolicyError as error:
        raise GatekeeperError(f"these tools do not fit in a policy: {error.faults[0].message!r}") from None
    return Scaffold(text, generate_first_scenario(policy, draft.steps))


@dataclass(frozen=True)
class ScaffoldDestination:
    """The paths to which a scaffold is written."""

    policy: Path

    @classmethod
    def from_path(cls, path: Path) -> "ScaffoldDestination":
        """Create a destination from `path`, which is the policy file or its directory."""
        if path.is_dir() or not path.suffix:
            return cls(path / "policy.yaml")
        if path.suffix.lower() not in YAML_SUFFIXES:
            raise InputError.from_line(str(path), 0, "a policy's name ends in .yaml")
        return cls(path)

    @property
    def scenario(self) -> Path:
        """The path of the first scenario, in `scenarios/` beside the policy."""
        prefix = "" if self.policy.stem == "policy" else f"{self.policy.stem}-"
        return self.policy.parent / "scenarios" / f"{prefix}first.yaml"

    def check_files_absent(self) -> None:
        """Raise InputError if the policy or scenario file exists."""
        if existing_files := [file for file in (self.policy, self.scenario) if os.path.lexists(file)]:
            fix = "name another with -o, or replace it with --force"
            raise InputError(Diagnostic(str(file), 0, 0, "the file exists", fix) for file in existing_files)

    def write_scaffold(self, scaffold: Scaffold, *, overwrite: bool) -> None:
        """Write `scaffold` and the editor schemas; no file is replaced until all are written.

        Raise InputError if the policy or scenario exists and `overwrite` is False, or OSError.
        """
        scenario = _POLICY_LINE.sub(
            lambda _: f"policy: {format_inline_yaml(f'../{self.policy.name}')}", scaffold.scenario, count=1
        )
        files = {
            self.policy: _EDITOR_LINE.format(f"{_SCHEMA_DIRECTORY}/gatekeeper-policy.json") + scaffold.policy,
            self.scenario: _EDITOR_LINE.format(f"../{_SCHEMA_DIRECTORY}/gatekeeper-scenario.json") + scenario,
        }
        for kind in MODELS:
            file = self.policy.parent / _SCHEMA_DIRECTORY / f"gatekeeper-{kind}.json"
            if overwrite or not os.path.lexists(file):
                files[file] = render_json_schema(kind)
        if not overwrite:
            self.check_files_absent()
        with ExitStack() as stack:
            for file, text in files.items():
                file.parent.mkdir(parents=True, exist_ok=True)
                stream = stack.enter_context(open_atomic_writer(file, private=False))
                stream.write(text)
                stream.flush()
