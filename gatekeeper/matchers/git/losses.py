"""Query a repository for the kinds of work that an operation would destroy."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gatekeeper.matchers.git.repository import Repository, RepositoryError, find_root

_WHOLE_TREE = [":/"]
_CONFLICT_STATUSES = frozenset({"DD", "AU", "UD", "UA", "DU", "AA", "UU"})


def find_losses(directory: str, operation: str, parameters: dict[str, Any]) -> list[str]:
    """Return the kinds of work that `operation` with `parameters` would destroy in the repository at `directory`.

    The kinds are `staged`, `unstaged`, `untracked`, `conflicts`, `ignored`, `stash`, `commits`, `submodule` and
    `repository`, or `unknown` if the repository cannot be read.
    """
    try:
        if not os.path.isdir(directory) or find_root(directory) is None:  # noqa: PTH112 (it never raises)
            is_bare = os.path.lexists(f"{directory}/HEAD")
            return ["unknown"] if is_bare or operation == "worktree" else []
        return sorted(_QUERIES[operation](Repository(directory), **parameters))
    except (RepositoryError, OSError):
        return ["unknown"]


def find_stashed_files(
    directory: str, paths: list[str], pathspecs: list[str], untracked: bool, ignored: bool
) -> list[str]:
    """Return the files under `paths` that a stash of `pathspecs` in `directory` takes, all relative to the root.

    If git fails, return all of `paths` that exist, and their children.
    """
    root = find_root(directory) or directory
    existing_paths = [path for path in paths if os.path.lexists(f"{root}/{path}")]
    if not existing_paths:
        return []

    def list_files(selection: list[str]) -> set[str]:
        """Return the changed files in `selection`, and the untracked or ignored ones that the stash takes."""
        files = {path for status, path in repository.read_status(selection) if status != "??"}
        options = ("-z", "--full-name", "--others", *(() if ignored else ("--exclude-standard",)))
        return files.union(repository.list_entries("ls-files", *options, "--", *selection) if untracked else ())

    try:
        repository = Repository(directory)
        files = list_files([f":(top,literal){path}" for path in existing_paths])
        return sorted(files & list_files(pathspecs) if files and pathspecs else files)
    except (RepositoryError, OSError):
        children = (f"{path}/{child.name}" for path in existing_paths for child in Path(root, path).glob("*"))
        return [*existing_paths, *children]


def classify_statuses(entries: Iterable[tuple[str, str]]) -> set[str]:
    """Return the kinds of content in the status `entries`. A deleted file has no content to lose."""
    kinds = set()
    for status, _ in entries:
        if status == "??" or status in _CONFLICT_STATUSES:
            kinds.add("untracked" if status == "??" else "conflicts")
        else:
            kinds |= {kind for kind, letter in zip(("staged", "unstaged"), status, strict=True) if letter in "MAT"}
    return kinds


def _find_overwrite_losses(
    repository: Repository, kinds: list[str], pathspecs: list[str], source: str = "", overlay: bool = False
) -> set[str]:
    """Return which of `kinds` are in `pathspecs`, and `untracked` if the revision `source` overwrites such a file.

    With `overlay`, files that `source` lacks are left alone.
    """
    entries = repository.read_status(pathspecs)
    overwrites_untracked = False
    if source and entries and (overlay or any(status == "??" for status, _ in entries)):
        # A revision that does not exist yet may be fetched by the same line, and resemble HEAD.
        tree = repository.resolve_revision(f"{source}^{{tree}}") or repository.resolve_revision("HEAD^{tree}")
        files = set(repository.list_entries("ls-tree", "-r", "-z", "--name-only", "--full-tree", tree) if tree else ())
        entries = [(status, path) for status, path in entries if path in files or not (overlay or status == "??")]
        overwrites_untracked = any(status == "??" for status, _ in entries)
    return classify_statuses(entries) & {*kinds, *(["untracked"] if overwrites_untracked else [])}


def _find_checkout_losses(repository: Repository, operands: list[str], force: bool) -> set[str]:
    """Return the losses of `git checkout` without `--`, whose first operand is a revision or else a path."""
    first, *pathspecs = operands
    is_revision = first == "-" or (not first.startswith(":") and repository.resolve_revision(f"{first}^{{tree}}"))
    if not is_revision:
        is_remote_branch = force and repository.run_git("for-each-ref", "--", f"refs/remotes/*/{first}")
        if not is_remote_branch and (not force or repository.list_entries("ls-files", "-z", "--", first)):
            return _find_overwrite_losses(repository, ["unstaged"], operands)
    source = "@{-1}" if first == "-" else first
    if pathspecs:
        return _find_overwrite_losses(repository, ["staged", "unstaged"], pathspecs, source, overlay=True)
    kinds = ["staged", "unstaged", "conflicts"]
    return _find_overwrite_losses(repository, kinds, _WHOLE_TREE, source) if force else set()


def _find_clean_losses(
    repository: Repository, pathspecs: list[str], flags: list[str], excluded_globs: list[str], nested: bool
) -> set[str]:
    """Return the losses of `git clean` with `flags`. With `nested`, it removes other repositories too."""
    recurses = "-d" in flags or bool(pathspecs)

    def list_files(*options: str) -> set[str]:
        """Return the untracked paths that `git clean` would remove, listed with the `ls-files` `options`."""
        options += (*(f"--exclude={glob}" for glob in excluded_globs), *(() if recurses else ("--directory",)))
        paths = repository.list_entries("ls-files", "-z", "--others", *options, "--", *pathspecs)
        return {path for path in paths if not path.endswith("/") or (nested and recurses)}

    if "-X" in flags:
        # Even without -d, git removes the ignored files in an untracked directory.
        recurses = True
        return {"ignored"} if list_files("--exclude-standard", "--ignored") else set()
    untracked = list_files("--exclude-standard")
    kinds = {"repository" if path.endswith("/") else "untracked" for path in untracked}
    return kinds | ({"ignored"} if "-x" in flags and list_files() - untracked else set())


def _find_stash_losses(repository: Repository, entry: str, skip: int = 0) -> set[str]:
    """Return `stash` unless the working tree has the changes of `entry`, or if it is "", of all after `skip`."""
    if entry:
        commits = repository.resolve_revision(f"stash@{{{entry}}}" if entry.isdigit() else entry).split()
    elif repository.resolve_revision("refs/stash"):
        commits = repository.run_git("rev-list", "--walk-reflogs", "refs/stash", "--").split()[skip:]
    else:
        commits = []
    for commit in commits:
        untracked_commit = repository.resolve_revision(f"{commit}^3")
        if untracked_commit and repository.run_git("ls-tree", "--full-tree", untracked_commit):
            return {"stash"}
        paths = repository.list_entries("diff-tree", "-r", "-z", "--name-only", f"{commit}^", commit)
        options = ("-p", "--no-ext-diff", "--no-textconv", "--ignore-submodules=all")
        if repository.run_git("diff-index", *options, commit, "--", *(f":(top,literal){path}" for path in paths)):
            return {"stash"}
    return set()


def _find_ref_losses(repository: Repository, refs: list[str], also_deleted: list[str]) -> set[str]:
    """Return `commits` if some commit is reachable only from `refs` and `also_deleted`."""
    commits = list(filter(None, map(repository.resolve_revision, refs)))
    exclusions = [f"--exclude={ref}" for ref in refs + also_deleted]
    # HEAD is left out, since the line may switch away from the branch first.
    is_lost = commits and repository.has_commits(*commits, "--not", *exclusions, "--glob=refs/*")
    return {"commits"} if is_lost else set()


def _find_reflog_losses(repository: Repository) -> set[str]:
    """Return `commits` if some commit is reachable only from a reflog."""
    return {"commits"} if repository.has_commits("--reflog", "--not", "--all") else set()


def _find_prune_losses(repository: Repository) -> set[str]:
    """Return `commits` if the repository has a dangling commit."""
    report = repository.run_git("fsck", "--connectivity-only", "--no-progress")
    return {"commits"} if "dangling commit" in report else set()


def _find_submodule_losses(repository: Repository, pathspecs: list[str]) -> set[str]:
    """Return `submodule` if a submodule in `pathspecs`, or one nested in it, has uncommitted work."""
    is_dirty = any(
        classify_statuses(submodule.read_status(_WHOLE_TREE)) or _find_submodule_losses(submodule, _WHOLE_TREE)
        for submodule in repository.open_submodules(pathspecs)
    )
    return {"submodule"} if is_dirty else set()


def _find_worktree_losses(repository: Repository) -> set[str]:
    """Return the losses of removing the linked working tree `repository`."""
    if not Path(repository.directory, ".git").is_file():
        return {"unknown"}  # git also accepts the last components of a working tree's path
    return classify_statuses(repository.read_status(_WHOLE_TREE)) | _find_submodule_losses(repository, _WHOLE_TREE)


def _find_popped_losses(repository: Repository, pathspecs: list[str], tracked: bool) -> set[str]:
    """Return `stash` if a stash entry has untracked files in `pathspecs` or, with `tracked`, any change there."""
    if repository.resolve_revision("refs/stash"):
        for commit in repository.run_git("rev-list", "--walk-reflogs", "refs/stash", "--").split():
            comparisons = [(f"{commit}^", commit)] if tracked else []
            comparisons += [("--root", parent)] if (parent := repository.resolve_revision(f"{commit}^3")) else []
            options = ("-r", "--name-only", "--diff-filter=d")
            if any(repository.run_git("diff-tree", *options, *pair, "--", *pathspecs) for pair in comparisons):
                return {"stash"}
    return set()


def _find_unmatched_paths(repository: Repository, paths: list[str]) -> set[str]:
    """Return `unmatched` if the index has nothing at or below one of the relative, literal `paths`."""
    files = repository.list_entries("ls-files", "-z", "--", *paths)
    prefixes = {str(prefix) for file in map(Path, files) for prefix in (file, *file.parents)}
    return set() if prefixes.issuperset(paths) else {"unmatched"}


def _describe_state(repository: Repository) -> set[str]:
    """Return the kinds of change in `repository`, and what else decides whether a commit or a stash takes effect.

    `tracked` is any change to a tracked file, even a deletion. `unpredictable` stands for a merge in progress, a
    submodule or a hook, with which a commit may succeed although the status shows no change.
    """
    entries = repository.read_status(_WHOLE_TREE)
    kinds = classify_statuses(entries) | {"tracked" for status, _ in entries if status != "??"}
    if repository.run_git("ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "--", ":/"):
        kinds.add("ignored")
    if repository.resolve_revision("refs/stash"):
        kinds.add("stash")
    root = Path(find_root(repository.directory) or "")
    is_plain = (root / ".git").is_dir() and not any(
        os.path.lexists(root / name) for name in (".git/MERGE_HEAD", ".git/hooks/pre-commit", ".gitmodules")
    )
    return kinds if is_plain and not repository.has_hooks_path else kinds | {"unpredictable"}


_QUERIES: dict[str, Callable[..., set[str]]] = {
    "overwrite": _find_overwrite_losses,
    "checkout": _find_checkout_losses,
    "clean": _find_clean_losses,
    "stash": _find_stash_losses,
    "popped": _find_popped_losses,
    "unmatched": _find_unmatched_paths,
    "state": _describe_state,
    "refs": _find_ref_losses,
    "reflog": _find_reflog_losses,
    "prune": _find_prune_losses,
    "submodules": _find_submodule_losses,
    "worktree": _find_worktree_losses,
    "unknown": lambda _: {"unknown"},
}


def pushes_default_branch(directory: str, destinations: list[str]) -> bool:
    """Return whether one of `destinations` is, or may be, a remote's default branch.

    "HEAD" stands for the current branch, and "" for whatever git pushes when it is given no refspec.
    """
    default_branches, branches = {"main", "master"}, set(destinations) - {"", "HEAD"}
    needs_current_branch = branches != set(destinations)
    if not os.path.isdir(directory) or find_root(directory) is None:  # noqa: PTH112 (it never raises)
        return needs_current_branch or not default_branches.isdisjoint(branches)
    try:
        repository = Repository(directory)
        remote_heads = repository.run_git("for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/*/HEAD")
        current_ref = repository.run_git("symbolic-ref", "--quiet", "HEAD", may_fail=True).strip()
    except RepositoryError:
        return True
    config, current_branch = repository.config, current_ref.removeprefix("refs/heads/")
    if any(key.startswith("remote.") and key.endswith((".push", ".mirror")) for key in config):
        return True
    if "" in destinations and config.get("push.default") == "matching":
        return True
    branches |= {current_branch} if needs_current_branch else set()
    if config.get("push.default") in ("upstream", "tracking"):
        branches |= {config.get(f"branch.{name}.merge", name).removeprefix("refs/heads/") for name in branches}
    return not branches.isdisjoint(default_branches.union(remote_heads.split()))


def filter_changed_paths(root: str, paths: list[str]) -> list[str]:
    """Return those of the root-relative `paths` that are, or contain, a changed or untracked file."""
    if not any(os.path.lexists(f"{root}/{path}") for path in paths):
        return []
    changed_files = [file for _, file in Repository(root).read_status([f":(literal){path}" for path in paths])]
    return [path for path in paths if any(f"{file}/".startswith(f"{path}/") for file in changed_files)]
