"""Write counterexamples as scenario files."""

import hashlib
import itertools
import os
import re
from pathlib import Path

from gatekeeper.analysis.findings import Proof
from gatekeeper.policy import shipped
from gatekeeper.policy.model import Policy
from gatekeeper.replay.output_files import open_atomic_writer
from gatekeeper.replay.scenarios.writing import serialize_scenario


class RefutationWriter:
    """Writes the scenarios of refuted proofs to `output_directory`."""

    def __init__(self, policy: Policy, output_directory: Path) -> None:
        self._policy, self._output_directory = policy, output_directory
        self._written_paths: set[Path] = set()

    def write_scenario(self, proof: Proof) -> Path:
        """Write `proof.scenario` and return its path.

        An earlier refutation is overwritten only if it is unedited; otherwise a numbered name is used.
        """
        assert proof.scenario
        self._output_directory.mkdir(parents=True, exist_ok=True)
        file = self._policy.documents[0].file
        stem = re.sub(r"\W+", "-", f"{Path(file.removeprefix(shipped.PREFIX)).stem} {proof.claim}")[:60].strip("-")
        paths = (self._output_directory / (f"{stem}-{n}.yaml" if n > 1 else f"{stem}.yaml") for n in itertools.count(1))
        path = next(path for path in paths if path not in self._written_paths and _is_replaceable(path))
        scenario = {"policy": self._get_relative_policy_path(file), **proof.scenario}
        if functions := list(self._policy.names.functions):
            scenario["functions"] = functions
        body = serialize_scenario(scenario)
        with open_atomic_writer(path) as stream:
            stream.write(_format_header(body.encode()) + body)
        self._written_paths.add(path)
        return path

    def _get_relative_policy_path(self, file: str) -> str:
        """Return the policy path `file` relative to the output directory, where possible."""
        if file.startswith(shipped.PREFIX):
            return file
        # The file itself may be a symbolic link, and its includes are resolved relative to the link.
        policy = Path(file).parent.resolve() / Path(file).name
        try:
            return Path(os.path.relpath(policy, self._output_directory.resolve())).as_posix()
        except ValueError:  # on another drive
            return str(policy)


def _format_header(body: bytes) -> str:
    """Return the comment line with the digest of `body`, by which later edits are detected."""
    digest = hashlib.sha256(body).hexdigest()[:12]
    return f"# A refutation from `gatekeeper check`, which may replace it unless it is edited ({digest}).\n"


def _is_replaceable(path: Path) -> bool:
    """Return whether `path` does not exist or is an unedited refutation file."""
    if path.is_symlink() or not path.is_file():
        return not os.path.lexists(path)
    header, newline, body = path.read_bytes().replace(b"\r\n", b"\n").partition(b"\n")
    return header + newline == _format_header(body).encode()
