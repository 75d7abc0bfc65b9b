"""Translate a git command into the repository queries that show whether it would destroy work."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gatekeeper.matchers.shell.model import UNKNOWN, ShellText, unmark_wildcards
from gatekeeper.matchers.shell.options import ParsedArguments

WHOLE_TREE = [":/"]
TRACKED_KINDS = ["staged", "unstaged", "conflicts"]

_find_revision_range = re.compile(r"[^/.]\.\.|\.\.[^/]").search
_PATHSPEC_FILE = " pathspec-from-file="
_OPTIONS = {
    "reset": "hard merge keep soft mixed recurse-submodules" + _PATHSPEC_FILE,
    "checkout": "f,force b= B= orphan= recurse-submodules no-overlay" + _PATHSPEC_FILE,
    "switch": "f,force discard-changes c,create= C,force-create= orphan= recurse-submodules",
    "restore": "s,source= S,staged W,worktree recurse-submodules" + _PATHSPEC_FILE,
    "rm": "f,force n,dry-run cached" + _PATHSPEC_FILE,
    "clean": "f,force n,dry-run no-dry-run e,exclude=",
    "checkout-index": "f,force a,all stdin prefix=",
    "read-tree": "reset n,dry-run",
    "stash": "m,message= u,include-untracked a,all p,patch S,staged" + _PATHSPEC_FILE,
    "add": "A,all u,update n,dry-run N,intent-to-add p,patch i,interactive e,edit" + _PATHSPEC_FILE,
    "commit": "m,message= F,file= C,reuse-message= c,reedit-message= author= date= fixup= squash= trailer= a,all "
    "amend dry-run short porcelain p,patch interactive o,only" + _PATHSPEC_FILE,
    "branch": "d,delete f,force m,move c,copy r,remotes",
    "merge": "m,message= squash no-commit",
    "diff": "cached,staged U,unified=?",
    "update-ref": "m= stdin",
    "reflog": "n,dry-run expire= expire-unreachable=",
    "gc": "prune=?",
    "prune": "n,dry-run",
    "worktree": "f,force",
    "submodule": "f,force",
    "push": "all,branches o,push-option= repo= receive-pack,exec=",
}


class LossQuery(NamedTuple):
    """The arguments of `matchers.git.losses.find_losses`. `path` is relative to the command's directory."""

    operation: str
    parameters: dict[str, Any]
    path: str = ""


class GitArguments(ParsedArguments):
    """The parsed `words` of a git command, from its subcommand on."""

    def __init__(self, words: tuple[ShellText, ...]) -> None:
        self.subcommand = words[0].text if words else ""
        self.words = [word.text for word in words[1:]]
        super().__init__(words[1:], _OPTIONS.get(self.subcommand, ""))
        self.texts = [unmark_wildcards(operand.text) for operand in self.operands]
        self.first_operand = self.texts[0] if self.texts else ""

    def get_pathspecs(self, start: int = 0) -> list[str]:
        """Return the operands from the index `start` on, or the whole tree if they are not all known."""
        is_unknown = self.has_flag("--pathspec-from-file", "--stdin") or any(UNKNOWN in t for t in self.texts[start:])
        return WHOLE_TREE if is_unknown else self.texts[start:]

    def get_value(self, flag: str) -> str:
        """Return the last value of the option `flag`, or ""."""
        return "".join(unmark_wildcards(value.text) for value in self.get_values(flag)[-1:])


def create_overwrite_query(
    kinds: list[str], pathspecs: list[str], source: str = "", overlay: bool = False
) -> LossQuery:
    """Return the query for a command that overwrites the `kinds` of work in `pathspecs` from the revision `source`."""
    if UNKNOWN in source:
        kinds, source, overlay = [*kinds, "untracked"], "", False
    return LossQuery("overwrite", {"kinds": kinds, "pathspecs": pathspecs, "source": source, "overlay": overlay})


def _query_reset(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git reset --hard` or `--merge`; other modes destroy no work."""
    if args.has_flag("--hard") or (args.has_flag(UNKNOWN) and not args.has_flag("--soft", "--mixed")):
        yield create_overwrite_query(TRACKED_KINDS, WHOLE_TREE, args.first_operand or "HEAD")
    elif args.has_flag("--merge"):
        yield create_overwrite_query(["staged"], WHOLE_TREE)


def _query_checkout(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git checkout` of paths or of a branch."""
    path_count = len(args.words) - args.words.index("--") - 1 if "--" in args.words else 0
    if path_count or args.has_flag("--pathspec-from-file"):
        source = args.first_operand if len(args.texts) > path_count else ""
        kinds = ["staged", "unstaged"] if source else ["unstaged"]
        overlay = bool(source) and not args.has_flag("--no-overlay")
        yield create_overwrite_query(kinds, args.get_pathspecs(bool(source)), source, overlay)
    elif not args.texts or args.has_flag("-b", "-B", "--orphan"):
        yield from _query_switch(args)
    elif any(UNKNOWN in text for text in args.texts):
        yield create_overwrite_query(TRACKED_KINDS, WHOLE_TREE)
    else:
        yield LossQuery("checkout", {"operands": args.texts, "force": args.has_flag("-f")})


def _query_switch(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for a branch switch, if it is forced."""
    if args.has_flag("-f", "--discard-changes"):
        source = {"": "HEAD", "-": "@{-1}"}.get(args.first_operand, args.first_operand)
        yield create_overwrite_query(TRACKED_KINDS, WHOLE_TREE, source)


def _query_restore(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git restore`, if it changes the working tree."""
    if (pathspecs := args.get_pathspecs()) and (args.has_flag("-W") or not args.has_flag("-S")):
        kinds = ["staged", "unstaged"] if args.has_flag("-S") else ["unstaged"]
        yield create_overwrite_query(kinds, pathspecs, args.get_value("-s"))


def _query_rm(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss queries for `git rm`, if it is forced and removes working tree files."""
    if args.may_have_flag("-f") and not args.has_flag("-n", "--cached") and (pathspecs := args.get_pathspecs()):
        yield create_overwrite_query(TRACKED_KINDS, pathspecs)
        yield LossQuery("submodules", {"pathspecs": pathspecs})


def _query_clean(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git clean`, unless it is a dry run."""
    # -f is not required, since `clean.requireForce` may be off.
    if not args.has_flag("-n") or args.has_flag("--no-dry-run"):
        force_count = sum(word.count("f") for word in args.words if word.startswith("-"))
        parameters = {
            "pathspecs": args.get_pathspecs(),
            "flags": ["-d", "-x"] if args.has_flag(UNKNOWN) else sorted(args.flags & {"-d", "-x", "-X"}),
            "excluded_globs": [unmark_wildcards(v.text) for v in args.get_values("-e") if UNKNOWN not in v.text],
            "nested": force_count > 1,
        }
        yield LossQuery("clean", parameters)


def _query_checkout_index(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git checkout-index`, if it is forced and has no `--prefix`."""
    if args.has_flag("-f") and not args.has_flag("--prefix"):
        yield create_overwrite_query(["unstaged"], args.get_pathspecs() or ["."])


def _query_read_tree(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git read-tree --reset -u`."""
    if args.has_flag("--reset") and args.has_flag("-u") and not args.has_flag("-n"):
        yield create_overwrite_query(TRACKED_KINDS, WHOLE_TREE, args.first_operand)


def _query_stash(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git stash clear` or `drop`."""
    if args.first_operand == "clear" or any(UNKNOWN in text for text in args.texts[: 1 + ("drop" in args.texts)]):
        yield LossQuery("stash", {"entry": ""})
    elif args.first_operand == "drop":
        yield LossQuery("stash", {"entry": args.texts[1] if args.texts[1:] else "0"})


def _create_ref_query(refs: list[str]) -> LossQuery:
    """Return the query for the commits that deleting `refs` would lose; "unknown" if a name is not literal."""
    if any(UNKNOWN in ref or "@{" in ref for ref in refs):
        return LossQuery("unknown", {})
    return LossQuery("refs", {"refs": refs, "also_deleted": []})


def _query_branch(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for a forced deletion or overwrite of a branch."""
    is_forced = args.has_flag("-f")
    if args.has_flag("-D") or (is_forced and args.has_flag("-d")):
        prefix = "refs/remotes/" if args.has_flag("-r") else "refs/heads/"
        yield _create_ref_query([prefix + name for name in args.texts])
    elif len(args.texts) == 2 and (args.has_flag("-M", "-C") or (is_forced and args.has_flag("-m", "-c"))):
        yield _create_ref_query([f"refs/heads/{args.texts[1]}"])


def _query_update_ref(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git update-ref -d`, or an unknown one for `--stdin` or a ref outside `refs/`."""
    if args.has_flag("--stdin") or (args.has_flag("-d") and not args.first_operand.startswith("refs/")):
        yield LossQuery("unknown", {})
    elif args.has_flag("-d"):
        yield _create_ref_query([args.first_operand])


def _query_reflog(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for a `git reflog` command that deletes entries or expires them early."""
    expires_early = args.first_operand == "expire" and args.has_flag("--expire", "--expire-unreachable")
    if (expires_early or args.first_operand in ("delete", "drop")) and not args.has_flag("-n"):
        yield LossQuery("reflog", {})


def _query_prune(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for `git prune`, or for `git gc` with an explicit `--prune` date."""
    if args.get_value("--prune") not in ("", "never") if args.subcommand == "gc" else not args.has_flag("-n"):
        yield LossQuery("prune", {})


def _query_worktree(args: GitArguments) -> Iterator[LossQuery]:
    """Yield a loss query for each path of a forced `git worktree remove`."""
    if args.first_operand == "remove" and args.has_flag("-f"):
        yield from (LossQuery("worktree", {}, path) for path in args.texts[1:])


def _query_submodule(args: GitArguments) -> Iterator[LossQuery]:
    """Yield the loss query for a forced `deinit` or `update`, or a `foreach` that may discard changes."""
    if args.first_operand in ("deinit", "update") and args.has_flag("-f"):
        yield LossQuery("submodules", {"pathspecs": args.get_pathspecs(1) or WHOLE_TREE})
    elif args.first_operand == "foreach" and {"reset", "clean", "checkout", "restore", "rm"}.intersection(
        " ".join(args.words).split()
    ):
        yield LossQuery("submodules", {"pathspecs": WHOLE_TREE})


_QUERY_BUILDERS: dict[str, Callable[[GitArguments], Iterator[LossQuery]]] = {
    "reset": _query_reset,
    "checkout": _query_checkout,
    "switch": _query_switch,
    "restore": _query_restore,
    "rm": _query_rm,
    "clean": _query_clean,
    "checkout-index": _query_checkout_index,
    "read-tree": _query_read_tree,
    "stash": _query_stash,
    "branch": _query_branch,
    "update-ref": _query_update_ref,
    "reflog": _query_reflog,
    "gc": _query_prune,
    "prune": _query_prune,
    "worktree": _query_worktree,
    "submodule": _query_submodule,
    **dict.fromkeys(("filter-branch", "filter-repo"), lambda _: iter([LossQuery("unknown", {})])),
}


def build_queries(words: tuple[ShellText, ...]) -> list[LossQuery]:
    """Return the queries for the git command `words`, or none if it cannot destroy work in any repository."""
    if not words or words[0].text not in _QUERY_BUILDERS:
        return []
    args = GitArguments(words)
    # The first word that is no known flag may be an option that takes `--help` as its value.
    if next((word for word in args.words if word not in ("--hard", "-f", "--force", "-D")), "") in ("--help", "-h"):
        return []
    queries = list(_QUERY_BUILDERS[args.subcommand](args))
    if queries and args.has_flag("--recurse-submodules"):
        queries.append(LossQuery("submodules", {"pathspecs": WHOLE_TREE}))
    return queries


def build_revert_queries(diff: GitArguments, updates_index: bool) -> list[LossQuery]:
    """Return the queries for undoing the changes that the git command `diff` prints.

    With `updates_index`, they are undone in the index as well as in the working tree.
    """
    path_count = len(diff.words) - diff.words.index("--") - 1 if "--" in diff.words else 0
    revisions = diff.texts[: len(diff.texts) - path_count]
    if (path_count and len(revisions) > 1) or any(map(_find_revision_range, revisions[:1])):
        return []  # it compares two commits
    if diff.has_flag("--cached"):
        return [create_overwrite_query(["staged"], WHOLE_TREE)] if updates_index else []
    if revisions and not any(UNKNOWN in text for text in diff.texts):
        # As for a checkout, the repository decides whether the first operand is a revision or a path.
        return [LossQuery("checkout", {"operands": diff.texts, "force": True})]
    return [create_overwrite_query(TRACKED_KINDS if revisions else ["unstaged"], diff.get_pathspecs() or WHOLE_TREE)]
