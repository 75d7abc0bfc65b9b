"""Run read-only git commands in a repository whose configuration is not trusted."""

import os
import time
from pathlib import Path

TIMEOUT_SECONDS = 5.0

_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",  # `status` would otherwise rewrite the index
    # A partial clone fetches missing objects on demand, through a transport that its configuration names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "LC_ALL": "C",
}
_CONFIG_OVERRIDES = {"core.fsmonitor": "", "core.hookspath": os.devnull, "gatekeeper.query": "true"}
_FILTER_OVERRIDES = {"clean": "", "smudge": "", "process": "", "required": "false"}


class RepositoryError(Exception):
    """Git is missing, timed out or failed, so the state of the repository is unknown."""


def find_root(path: str) -> str | None:
    """Return the nearest directory at or above `path` that contains `.git`, or None."""
    resolved_path = Path(os.path.realpath(path))
    return next((str(p) for p in (resolved_path, *resolved_path.parents) if os.path.lexists(p / ".git")), None)


def find_top_level(directory: str) -> str | None:
    """Return what `git rev-parse --show-toplevel` prints in `directory`, or None if it is not certain."""
    if (root := find_root(directory)) is None or Path(root, ".git").is_file():  # a linked working tree has a file
        return root
    try:
        # `core.worktree` moves the top level.
        return None if b"worktree =" in Path(root, ".git/config").read_bytes().lower() else root
    except OSError:
        return None


class Repository:
    """The repository that contains `directory`. All of its queries share one timeout."""

    def __init__(self, directory: str, deadline: float | None = None) -> None:
        self.directory = directory
        self.deadline = deadline or time.monotonic() + TIMEOUT_SECONDS
        self._overrides = dict(_CONFIG_OVERRIDES)
        entries = [entry.partition("\n") for entry in self.list_entries("config", "--list", "-z")]
        # One of these is the override.
        self.has_hooks_path = sum(key == "core.hookspath" for key, _, _ in entries) > 1
        self.config = {key: value for key, _, value in entries}
        if "gatekeeper.query" not in self.config:
            raise RepositoryError("git ignores GIT_CONFIG_COUNT; expected git 2.31 or later")
        # Comparing a file with the index runs its filter driver.
        for driver in {key.rpartition(".")[0] for key in self.config if key.startswith("filter.")}:
            self._overrides |= {f"{driver}.{key}": value for key, value in _FILTER_OVERRIDES.items()}

    def run_git(self, *arguments: str, may_fail: bool = False) -> str:
        """Return the output of git for `arguments`. With `may_fail`, return "" for the exit status 1."""
        import subprocess  # most decisions never start git

        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= _ENVIRONMENT | {"GIT_CONFIG_COUNT": str(len(self._overrides))}
        for index, (key, value) in enumerate(self._overrides.items()):
            environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        try:
            process = subprocess.run(
                ["git", "--no-pager", "-C", self.directory, *arguments],
                cwd="/",  # a relative entry of PATH must not find a `git` in the repository
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.deadline - time.monotonic(),
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RepositoryError(f"git {arguments[0]} did not finish: {error}") from error
        if process.returncode not in (0, int(may_fail)):
            raise RepositoryError(f"git {arguments[0]} exited with {process.returncode}")
        return os.fsdecode(process.stdout)

    def list_entries(self, *arguments: str) -> list[str]:
        """Return the null-terminated entries that git prints for `arguments`."""
        return self.run_git(*arguments).split("\0")[:-1]

    def resolve_revision(self, revision: str) -> str:
        """Return the object id of `revision`, or "" if it names no object."""
        return self.run_git("rev-parse", "--verify", "--quiet", "--end-of-options", revision, may_fail=True).strip()

    def has_commits(self, *revisions: str) -> bool:
        """Return whether `git rev-list` selects any commit for `revisions`."""
        return bool(self.run_git("rev-list", "--max-count=1", *revisions, "--"))

    def read_status(self, pathspecs: list[str]) -> list[tuple[str, str]]:
        """Return the two-letter status and root-relative path of each changed or untracked file in `pathspecs`."""
        # Git would inspect a submodule's files under the submodule's own configuration.
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
        return [(entry[:2], entry[3:]) for entry in self.list_entries("status", *options, "--", *pathspecs)]

    def open_submodules(self, pathspecs: list[str]) -> "list[Repository]":
        """Return the checked-out submodules in `pathspecs`."""
        entries = self.list_entries("ls-files", "-z", "--stage", "--", *pathspecs)
        paths = (Path(self.directory, entry.partition("\t")[2]) for entry in entries if entry.startswith("160000"))
        return [Repository(str(path), self.deadline) for path in paths if (path / ".git").exists()]
