"""Find the work that deleting files would destroy in the repositories around and below them."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from gatekeeper.matchers.git.losses import classify_statuses
from gatekeeper.matchers.git.repository import TIMEOUT_SECONDS, Repository, RepositoryError, find_root

# The entries of `.git` that hold history.
_HISTORY_ENTRIES = frozenset({"objects", "refs", "logs", "packed-refs", "HEAD", "modules", "worktrees"})


class _Target(NamedTuple):
    """A deleted path. With `name_globs`, only the entries below it that match are deleted."""

    path: Path
    name_globs: list[str]
    # Whether a bare `*` selected it.
    by_wildcard: bool

    def deletes_entry(self, relative_path: str) -> bool:
        """Return whether a component of `relative_path` matches `name_globs`. True if there are no globs."""
        names = relative_path.split("/")
        return not self.name_globs or any(fnmatchcase(name, glob) for name in names for glob in self.name_globs)


def find_losses(targets: list[list[Any]]) -> list[tuple[str, str]]:
    """Return each kind of work that deleting `targets`, the fields of `_Target`s, destroys, with its repository."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    targets_by_root = defaultdict[str, list[_Target]](list)
    try:
        for target in (_Target(Path(path), *fields) for path, *fields in targets):
            if _destroys_repository(target, deadline):
                return [("repository", str(target.path))]
            if ".git" not in target.path.parts and (
                root := find_root(str(target.path.parent if target.path.is_symlink() else target.path))
            ):
                targets_by_root[root].append(target)
        return sorted(
            {
                (kind, root)
                for root, root_targets in targets_by_root.items()
                for kind in _find_file_losses(Repository(root, deadline), root_targets)
            }
        )
    except (RepositoryError, OSError):
        return [("unknown", "/")]


def _destroys_repository(target: _Target, deadline: float) -> bool:
    """Return whether `target` is history in `.git`, or holds a repository with changes or unpushed commits."""
    path = target.path
    if ".git" in path.parts:
        entry = path.parts[path.parts.index(".git") + 1 :][:1]
        is_lock = all(name.endswith(".lock") for name in target.name_globs or [path.name])
        return not is_lock and (not entry or entry[0] in _HISTORY_ENTRIES)
    if path.is_symlink() or not target.deletes_entry(".git"):
        return False
    for git_path in (*path.glob(".git"), *path.glob("*/.git")):
        repository = Repository(str(git_path.parent), deadline)
        # Where `.git` is a file, the commits are stored elsewhere.
        if git_path.is_dir() and repository.has_commits("--exclude=refs/tags/*", "--all", "--not", "--remotes"):
            return True
        if classify_statuses(repository.read_status([])):
            return True
    return False


def _find_file_losses(repository: Repository, targets: list[_Target]) -> Iterator[str]:
    """Yield the kinds of uncommitted work in `targets`.

    Untracked files count only where the same directory or glob also selects a tracked file. Otherwise they are taken
    for scratch files or build output.
    """
    relative_paths = [os.path.relpath(target.path, repository.directory) for target in targets]
    entries = repository.read_status([f":(literal){path}" for path in relative_paths])
    for target, relative_path in zip(targets, relative_paths, strict=True):
        prefix = "" if relative_path == "." else f"{relative_path}/"
        kinds = classify_statuses(
            (status, path) for status, path in entries if f"{path}/".startswith(prefix) and target.deletes_entry(path)
        )
        yield from kinds - {"untracked", "staged"}  # the index keeps staged content
        if "untracked" in kinds:
            selected_path = Path(relative_path).parent if target.by_wildcard else relative_path
            tracked_files = repository.list_entries("ls-files", "-z", "--", f":(literal){selected_path}")
            yield from ["untracked"] if any(map(target.deletes_entry, tracked_files)) else []
    # `rm -r *` in the root is no routine cleaning of build output.
    in_root = [path for t, path in zip(targets, relative_paths, strict=True) if t.by_wildcard and "/" not in path]
    options = ("--others", "--ignored", "--exclude-standard", "--directory")
    if in_root and repository.run_git("ls-files", *options, "--", *(f":(literal){path}" for path in in_root)):
        yield "ignored"
