"""The fields of a command that depend on the state of a git repository. Every read of it is traced."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gatekeeper.expr.parsed import paths
from gatekeeper.expr.view import View
from gatekeeper.matchers.git import deletions, losses, repository
from gatekeeper.matchers.shell import UNKNOWN, Command, FileAccess, disk, is_glob, to_fnmatch_pattern, unmark_wildcards
from gatekeeper.matchers.shell.git_discards import (
    TRACKED_KINDS,
    WHOLE_TREE,
    GitArguments,
    LossQuery,
    build_queries,
    build_revert_queries,
    create_overwrite_query,
)
from gatekeeper.matchers.shell.model import SECRET_SOURCE, GitCall, mark_wildcards

# A query starts several processes, so a decision may make about 50.
_STEPS_PER_QUERY = 20_000
_STASHABLE_KINDS = frozenset({"staged", "unstaged", "untracked"})
_MOVING_PROGRAMS = frozenset({"mv", "tar", "zip", "rmdir", "trash", "trash-put"})
_ANY_NAME = mark_wildcards("/*")
_SETTINGS_PATHS = (".claude", ".codex", ".gemini", ".mcp.json", ".mcp.lock.json")
_SWITCHING_SUBCOMMANDS = frozenset({"checkout", "switch"})
_COMMITTING_SUBCOMMANDS = frozenset({"commit", "rebase", "cherry-pick", "am", "revert"})
# These can leave commits that only a reflog refers to.
_HISTORY_SUBCOMMANDS = _COMMITTING_SUBCOMMANDS | {"reset", "stash", "branch"}
_PREDICTABLE_SUBCOMMANDS = frozenset({"add", "commit", "stash", "status"})
_PLAIN_FLAGS = frozenset({"-a", "-A", "--all", "-m", "--message", "-q", "-u", "--include-untracked", "--update"})
_is_plain_path = re.compile(r"\w[\w .-]*(/\w[\w .-]*)*").fullmatch
_DIFF_SUBCOMMANDS = frozenset({"diff", "diff-files", "diff-index"})
# With these, `git apply` and `patch` leave the working tree unchanged.
_PATCH_REPORT_FLAGS = frozenset({"--check", "--stat", "--numstat", "--summary", "--cached", "--dry-run"})
_STATE_QUERY = LossQuery("state", {})


class Loss(NamedTuple):
    """A kind of work that would be lost, and a directory in the repository that holds it."""

    kind: str
    directory: str


def find_root(view: View, directory: str) -> str | None:
    """Return the root of the repository that contains `directory`, or None."""
    return None if UNKNOWN in directory else view.call_external("git_root", repository.find_root, directory)


def _run_query(view: View, directory: str, query: LossQuery) -> set[str]:
    """Run `query` on the repository at `directory`, traced, and return the kinds of work that would be lost."""
    view.consume_steps(_STEPS_PER_QUERY)
    return set(view.call_external("git_losses", losses.find_losses, directory, query.operation, query.parameters))


class _EarlierCommands:
    """What the git commands that may run before `commands[index]` do to the repository at `directory`."""

    def __init__(self, view: View, commands: tuple[Command, ...], index: int, directory: str) -> None:
        self._view, self._directory = view, directory
        # The kinds of work that are certain to be in a stash entry or a commit by then.
        self.saved_kinds: set[str] = set()
        # Those that are certain to be in the index.
        self.staged_kinds = {"staged"}
        self.subcommands: set[str] = set()
        self.merged_refs: set[str] = set()
        self.deleted_refs: list[str] = []
        self.pops_stash = self.pops_latest = self.has_complete_push = False
        self.stash_count = 0
        # The kinds of change that a stash may take, named as by the `state` query.
        self.pushed_kinds: set[str] = set()
        # For each command that must succeed first, the kinds of which it needs one. None if the state may have changed.
        self.requirements: list[set[str]] | None = []
        # The stash entry whose changes are certain to be in the working tree.
        self.applied_entry: str | None = None
        view.consume_steps(len(commands))
        for other_index, other in enumerate(commands):
            if other_index == index or other.span[0] > commands[index].span[1]:
                continue
            if other.git is None:
                self.requirements = self.requirements if other.program == "cd" and not other.writes else None
                continue
            root = find_root(view, directory)
            matches = [UNKNOWN not in path and find_root(view, path) == root for path in other.git.directories]
            self.requirements = self.requirements if all(matches) else None
            if any(matches) or any(UNKNOWN in path for path in other.git.directories):
                has_succeeded = all(matches) and other_index in commands[index].passed
                self._add_requirement(other, has_succeeded)
                self._add_command(other, has_succeeded, other.git.directories == (root,))

    def can_succeed(self) -> bool:
        """Return False if a command that must succeed first is certain to fail, as a commit of nothing does."""
        if not self.requirements:
            return True
        state = _run_query(self._view, self._directory, _STATE_QUERY)
        return bool(state & {"unknown", "unpredictable"}) or all(state & kinds for kinds in self.requirements)

    def _add_requirement(self, command: Command, has_succeeded: bool) -> None:
        """Record what `command` needs in order to succeed, if it is a commit or a pop whose failure is predictable."""
        assert command.git
        args = GitArguments(command.git.words)
        is_plain = args.flags <= _PLAIN_FLAGS and not any(UNKNOWN in word for word in args.words)
        writes_file = bool(command.writes) and args.subcommand != "stash"
        if self.requirements is None or not is_plain or writes_file or args.subcommand not in _PREDICTABLE_SUBCOMMANDS:
            self.requirements = None
        elif has_succeeded and args.subcommand == "commit" and "stash" not in self.subcommands:
            self.requirements.append({"tracked", "untracked"} if "add" in self.subcommands else {"tracked"})
        elif has_succeeded and (args.subcommand, args.first_operand) == ("stash", "pop"):
            self.requirements.append({"stash", *self.pushed_kinds})

    def _add_command(self, command: Command, has_succeeded: bool, is_at_root: bool) -> None:
        """Record what the earlier git `command` stages, commits, stashes, merges or deletes."""
        assert command.git
        args, queries = GitArguments(command.git.words), build_queries(command.git.words)
        self.subcommands.add(args.subcommand)
        self.deleted_refs += [ref for query in queries for ref in query.parameters.get("refs", ())]
        is_partial = args.may_have_flag("-p", "-S", "-n", "-N", "-i", "-e", "-o", "-h", "--help", "--interactive")
        is_complete = has_succeeded and not is_partial and not args.has_flag("--pathspec-from-file")
        if queries or args.subcommand == "stash":
            self.applied_entry = None
        if args.subcommand == "stash":
            self._add_stash(args, is_complete)
        elif args.subcommand in ("reset", "restore", "rm"):
            self.staged_kinds = set()
        elif args.subcommand == "add" and is_complete:
            if args.texts == WHOLE_TREE or (args.texts == ["."] and is_at_root) or (args.flags and not args.texts):
                adds_untracked = args.has_flag("-A") or (bool(args.texts) and not args.has_flag("-u"))
                self.staged_kinds |= {"untracked"} if adds_untracked else set()
                self.staged_kinds |= {"unstaged"} if adds_untracked or args.has_flag("-u") else set()
        elif args.subcommand == "commit" and is_complete and not args.texts:
            if not args.has_flag("--dry-run", "--short", "--porcelain"):
                self.saved_kinds |= self.staged_kinds | ({"unstaged"} if args.has_flag("-a") else set())
        elif args.subcommand == "merge" and is_complete and not args.has_flag("--squash", "--no-commit"):
            self.merged_refs |= {f"refs/heads/{name}" for name in args.texts}

    def _add_stash(self, args: GitArguments, is_complete: bool) -> None:
        """Record what the `git stash` command `args` saves or restores.

        `is_complete` is whether it is certain to have succeeded on all files.
        """
        action = "push" if not args.words or args.words[0].startswith("-") else args.first_operand
        self.stash_count += 1
        self.pops_latest = self.has_complete_push and args.texts == ["pop"]
        if action in ("push", "save"):
            self.pushed_kinds |= {"tracked"}
            self.pushed_kinds |= {"untracked"} if args.may_have_flag("-u", "-a") or "add" in self.subcommands else set()
            self.pushed_kinds |= {"ignored"} if args.may_have_flag("-a") else set()
            if is_complete and (action == "save" or args.texts == args.words[:1] == ["push"] or not args.texts):
                self.has_complete_push = True
                self.saved_kinds |= {"staged", "unstaged"}
                self.saved_kinds |= {"untracked"} if args.has_flag("-u", "-a") else set()
                self.saved_kinds |= {"ignored"} if args.has_flag("-a") else set()
        elif action == "apply" and is_complete:
            self.applied_entry = args.texts[1] if args.texts[1:] else "0"
        elif action in ("pop", "branch") or UNKNOWN in action:
            self.pops_stash, self.saved_kinds, self.staged_kinds = True, set(), set()


def _find_query_losses(view: View, directory: str, query: LossQuery, earlier: _EarlierCommands) -> set[str]:
    """Return the kinds of work that `query` finds in `directory`, adjusted for the `earlier` commands of the line."""
    operation, parameters = query.operation, query.parameters
    state = _run_query(view, directory, _STATE_QUERY) if earlier.pushed_kinds else set()
    if "unknown" in state:
        return {"unknown"}
    has_new_entry = bool(state & earlier.pushed_kinds)
    if operation == "stash":
        if parameters["entry"] == earlier.applied_entry:
            return set()
        if earlier.pops_latest and earlier.stash_count == 2 and parameters["entry"] in ("", "0"):
            # If the push saved nothing, the pop took the first of the older entries.
            shifted_query = LossQuery("stash", {"entry": "1"} if parameters["entry"] else {"entry": "", "skip": 1})
            return _run_query(view, directory, query if has_new_entry else shifted_query)
        if state & earlier.pushed_kinds - {"tracked"} or state.intersection(TRACKED_KINDS):
            return {"stash"}
        if has_new_entry and parameters["entry"] == "0" and earlier.stash_count == 1 and earlier.has_complete_push:
            return set()  # the new entry holds only deletions
        # An earlier pop or drop renumbers the entries.
        return _run_query(
            view, directory, LossQuery("stash", {"entry": ""}) if "stash" in earlier.subcommands else query
        )
    if operation in ("refs", "reflog", "prune"):
        if operation == "refs":
            refs = [ref for ref in parameters["refs"] if ref not in earlier.merged_refs]
            if not refs:
                return set()
            query = LossQuery(operation, {"refs": refs, "also_deleted": earlier.deleted_refs})
        # A branch that gains commits can be deleted only after a switch to another.
        moves_refs = earlier.subcommands & (
            _COMMITTING_SUBCOMMANDS if operation == "refs" else _HISTORY_SUBCOMMANDS
        ) and (operation != "refs" or earlier.subcommands & _SWITCHING_SUBCOMMANDS)
        return {"unknown"} if moves_refs else _run_query(view, directory, query)
    kinds = _run_query(view, directory, query)
    # `add` exposes untracked files to a reset, and unstaging exposes new files to a clean.
    operands = parameters.get("operands", [])
    resets_index = "staged" in parameters.get("kinds", ()) or parameters.get("force") or len(operands) > 1
    pathspecs = parameters.get("pathspecs") or (WHOLE_TREE if parameters.get("force") else operands) or WHOLE_TREE
    if "add" in earlier.subcommands and resets_index:
        kinds |= _run_query(view, directory, create_overwrite_query(["untracked"], pathspecs))
    if earlier.subcommands & {"reset", "restore", "rm"}:
        kinds |= _run_query(view, directory, create_overwrite_query(["staged"], pathspecs))
    if earlier.pops_stash and not _is_branch_switch(view, directory, query):
        # Stashing first is no remedy, since the line would pop that entry. A pop also unstages changes.
        is_clean = operation == "clean" and earlier.subcommands.isdisjoint({"reset", "restore", "rm"})
        if not kinds and has_new_entry and not is_clean:
            kinds = _run_query(view, directory, create_overwrite_query(["staged"], pathspecs))
        if not kinds and not (has_new_entry and earlier.stash_count == 2 and earlier.pops_latest):
            kinds = _run_query(view, directory, LossQuery("popped", {"pathspecs": pathspecs, "tracked": not is_clean}))
        return {"stash"} if kinds else set()
    keeps_index = operation in ("clean", "overwrite", "checkout") and not resets_index
    return kinds - earlier.saved_kinds - (earlier.staged_kinds if keeps_index else set())


def _is_branch_switch(view: View, directory: str, query: LossQuery) -> bool:
    """Return whether `query` is for an unforced `git checkout NAME`, where NAME is no file in `directory`."""
    if not _may_name_branch(query):
        return False
    name, *pathspecs = query.parameters["operands"]
    path = paths.parse(view, name, directory)
    return not pathspecs and isinstance(path, paths.PathValue) and not path.exists


def _may_name_branch(query: LossQuery) -> bool:
    """Return whether `query` is for an unforced `git checkout` of literal names with no `--`, as of a branch."""
    return (
        query.operation == "checkout"
        and not query.parameters["force"]
        and all(name.strip("./") and name[0] != ":" and "*" not in name for name in query.parameters["operands"])
    )


def _has_unmatched_glob(view: View, directory: str, query: LossQuery, command: Command) -> bool:
    """Return whether a shell glob gives `command`, a checkout from the index, an untracked file. Git then refuses."""
    assert command.git
    globs = [word.text for word in command.git.words if is_glob(word.text) and word.text[0] not in "/~-"]
    if not globs or query.parameters.get("kinds") != ["unstaged"] or query.parameters["source"] or command.wrappers:
        return False
    if directory != paths.get_working_directory(view):  # after `git -C`, the shell expands the glob elsewhere
        return False
    pattern = to_fnmatch_pattern(f"{directory}/{globs[0]}")
    names = [path.removeprefix(f"{directory}/") for path in view.call_external("glob", disk.expand_glob, pattern) or ()]
    names = list(filter(_is_plain_path, names))
    return bool(names) and _run_query(view, directory, LossQuery("unmatched", {"paths": names})) == {"unmatched"}


def _is_on_disk(view: View, directory: str | None) -> bool:
    """Return whether `directory` is an existing directory on this machine."""
    path = paths.parse(view, directory, "/") if directory else None
    return isinstance(path, paths.PathValue) and path.is_dir


def find_git_losses(view: View, commands: tuple[Command, ...], index: int) -> Iterator[Loss]:
    """Yield the work that the git command `commands[index]` would destroy."""
    call = commands[index].git
    assert call
    return _find_call_losses(view, commands, index, call, build_queries(call.words))


def applies_patch(command: Command) -> bool:
    """Return whether `command` is `patch` or `git apply`."""
    return command.program == "patch" or (command.program, command.subcommand) == ("git", "apply")


def find_patch_losses(view: View, commands: tuple[Command, ...], index: int) -> Iterator[Loss]:
    """Yield the work that `commands[index]` would destroy by applying the line's own `git diff` in reverse.

    A patch that stays in a file loses nothing, since it can be applied again.
    """
    command = commands[index]
    flags = set(command.flags)
    if flags & _PATCH_REPORT_FLAGS and "--apply" not in flags:
        return
    sources = [commands[source] for source in sorted(command.input_from) if source != SECRET_SOURCE]
    read_paths = {file.path for reader in (command, *sources) for file in reader.reads}
    deletes_files = any(other.deletes for other in commands)
    for source in sources:
        if not source.git or source.subcommand not in _DIFF_SUBCOMMANDS:
            continue
        is_saved = not deletes_files and any(file.path in read_paths for file in source.writes)
        if not is_saved and bool(flags & {"-R", "--reverse"}) != ("-R" in source.flags):
            queries = build_revert_queries(GitArguments(source.git.words), bool(flags & {"--index", "-3", "--3way"}))
            yield from _find_call_losses(view, commands, index, source.git, queries)


def _find_call_losses(
    view: View, commands: tuple[Command, ...], index: int, call: GitCall, queries: list[LossQuery]
) -> Iterator[Loss]:
    """Yield the work that `queries` find in the directories of `call`, at the time when `commands[index]` runs."""
    for query in queries:
        for start in call.directories:
            directory = posixpath.join(start, query.path) if query.path else start
            if UNKNOWN in directory or unmark_wildcards(directory) != directory:
                yield Loss("unknown", directory)
            elif _is_on_disk(view, directory) or _is_on_disk(view, paths.get_working_directory(view)):
                if len(commands) == 1 and _has_unmatched_glob(view, directory, query, commands[0]):
                    continue
                earlier = _EarlierCommands(view, commands, index, directory)
                if (kinds := _find_query_losses(view, directory, query, earlier)) and earlier.can_succeed():
                    yield from (Loss(kind, directory) for kind in kinds)
            elif not _may_name_branch(query):
                yield Loss("unknown", directory)  # the agent works on another machine


def is_deletion(command: Command) -> bool:
    """Return whether `command` destroys the content of the files that it deletes, instead of moving it."""
    return bool(command.deletes) and command.program not in _MOVING_PROGRAMS and "-empty" not in command.flags


def is_truncation(command: Command) -> bool:
    """Return whether `command` empties the files that it writes, as `truncate -s 0 FILE` and `: > FILE` do."""
    if command.program == "truncate":
        return ("-s", "0") in command.options
    return bool(command.writes) and (
        command.program == ":" or (command.program, *command.operands) == ("cat", "/dev/null")
    )


def find_deletion_losses(
    view: View, commands: tuple[Command, ...], index: int, files: Sequence[tuple[paths.PathValue, FileAccess]]
) -> Iterator[Loss]:
    """Yield the work in the workspace that `commands[index]` would destroy by deleting `files`."""
    workspace = paths.parse(view, view.context.get("workspace") or "/")
    targets: dict[str, list[Any]] = {}
    for file, access in files:
        is_relevant = not isinstance(workspace, paths.PathValue) or file.under(workspace) or workspace.under(file)
        if is_relevant and (file.exists or ".git" in file.parts):
            targets[file.text] = [file.text, list(access.name_globs), access.path.endswith(_ANY_NAME)]
    if targets:
        view.consume_steps(_STEPS_PER_QUERY)
        for kind, directory in view.call_external("git_deletion", deletions.find_losses, list(targets.values())):
            earlier = _EarlierCommands(view, commands, index, directory)
            if kind not in earlier.saved_kinds | earlier.staged_kinds and earlier.can_succeed():
                yield Loss("stash" if earlier.pops_stash else kind, directory)


def build_stash_commands(view: View, found_losses: list[Loss]) -> list[str]:
    """Return the commands that save all of `found_losses`, or none if a stash cannot hold them all."""
    if not found_losses or any(loss.kind not in _STASHABLE_KINDS for loss in found_losses):
        return []
    working_directory = paths.get_working_directory(view) or "/"
    commands = []
    for root in sorted({find_root(view, loss.directory) or "/" for loss in found_losses}):
        location = [] if root == find_root(view, working_directory) else ["-C", root]
        # Stashing the gate's own files would remove them from the disk.
        exclusions = view.call_external(
            "git_changed", losses.filter_changed_paths, root, _list_settings_paths(view, root)
        )
        pathspecs = ["--", *WHOLE_TREE, *(f":/!{path}" for path in exclusions)] if exclusions else []
        commands.append(shlex.join(["git", *location, "stash", "-u", *pathspecs]))
    return commands


def _list_settings_paths(view: View, root: str) -> list[str]:
    """Return the paths of the hosts' settings and the gate's files, relative to the repository `root`."""
    return [*_SETTINGS_PATHS, *(posixpath.relpath(f, root) for f in view.get_gate_files() if f.startswith(f"{root}/"))]


def find_stashed_settings(view: View, command: Command) -> list[str]:
    """Return the hosts' settings and the gate's files that `command` would remove or revert, if it is a stash."""
    if not command.git or (args := GitArguments(command.git.words)).subcommand != "stash":
        return []
    action = "push" if not args.words or args.words[0].startswith("-") else args.first_operand
    if action not in ("push", "save") and UNKNOWN not in action:
        return []
    pathspecs = args.texts[args.words[:1] == ["push"] :] if action == "push" else []
    if args.has_flag("--pathspec-from-file") or any(UNKNOWN in pathspec for pathspec in pathspecs):
        pathspecs = []
    untracked, ignored = args.may_have_flag("-u", "-a"), args.may_have_flag("-a")
    files: list[str] = []
    for start in command.git.directories:
        is_known = UNKNOWN not in start and unmark_wildcards(start) == start
        directory = start if is_known else paths.get_working_directory(view) or "/"
        if _is_on_disk(view, directory) and (root := find_root(view, directory)):
            view.consume_steps(_STEPS_PER_QUERY)
            selection = list(map(unmark_wildcards, pathspecs)) if is_known else []
            query = directory, _list_settings_paths(view, root), selection, untracked, ignored
            files += (f"{root}/{file}" for file in view.call_external("git_stashed", losses.find_stashed_files, *query))
    return files


def pushes_default_branch(view: View, commands: tuple[Command, ...], index: int) -> bool:
    """Return whether `commands[index]` is a push that may update a remote's default branch."""
    command = commands[index]
    if command.git is None or command.subcommand not in ("push", "send-pack"):
        return False
    # The operands include refspecs from `-c remote.NAME.push=...`.
    names = [ref.rpartition(":")[2].lstrip("+") or "*" for ref in command.operands[1:]] or [""]
    names = [name.removeprefix("refs/").removeprefix("heads/") for name in names]
    destinations = ["HEAD" if name in ("@", "current-branch") else name for name in names]
    if GitArguments(command.git.words).has_flag("--all") or any("*" in name or UNKNOWN in name for name in names):
        return True
    for directory in command.git.directories:
        if UNKNOWN in directory:
            return True
        switches = _EarlierCommands(view, commands, index, directory).subcommands & _SWITCHING_SUBCOMMANDS
        if switches and {"", "HEAD"}.intersection(destinations):
            return True
        view.consume_steps(_STEPS_PER_QUERY)
        if view.call_external("git_push", losses.pushes_default_branch, directory, destinations):
            return True
    return False
