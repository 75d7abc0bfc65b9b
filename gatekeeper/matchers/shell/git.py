"""Derive the effects of a `git` command."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from gatekeeper.matchers.shell.effects import (
    CURRENT_DIRECTORY,
    ProgramEffects,
    build_search_accesses,
    extract_subcommand,
    quote_shell_word,
)
from gatekeeper.matchers.shell.git_discards import build_queries
from gatekeeper.matchers.shell.model import UNKNOWN, GitCall, ShellText
from gatekeeper.matchers.shell.options import ParsedArguments
from gatekeeper.matchers.shell.state import ShellState

_GLOBAL_OPTIONS = "C= c= git-dir= work-tree= namespace= config-env="
_LOCATION_VARIABLES = frozenset({"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"})
_MESSAGE_OPTIONS = "m,message= F,file=r "
_OPTIONS = {
    "push": "f,force force-with-lease=? force-if-includes mirror d,delete u,set-upstream n,dry-run "
    "prune o,push-option= repo=",
    "send-pack": "f,force force-with-lease=? mirror",
    "commit": _MESSAGE_OPTIONS + "a,all amend n,no-verify author= date= C,reuse-message= dry-run",
    "tag": _MESSAGE_OPTIONS + "f,force d,delete",
    "merge": _MESSAGE_OPTIONS,
    "stash": _MESSAGE_OPTIONS,
    "clean": "f,force n,dry-run e,exclude=",
    "checkout": "b= B= f,force",
    "switch": "c,create= f,force",
    "restore": "s,source= S,staged W,worktree",
    "reset": "hard soft",
    "branch": "d,delete f,force",
    "clone": "b,branch= depth= o,origin= c,config= filter=",
    "worktree": "b= B=",
    "config": "global system f,file= get,get-all,get-regexp l,list",
    "grep": "e= A= B= C= l",
    "archive": "o,output=w",
    "format-patch": "o,output-directory=w",
    "rm": "cached",
    "rebase": "x,exec=",
    "difftool": "x,extcmd=sh",
}
_WORKTREE_WRITE_SUBCOMMANDS = frozenset(
    {
        "apply",
        "am",
        "merge",
        "pull",
        "rebase",
        "revert",
        "cherry-pick",
        "checkout",
        "switch",
        "restore",
        "stash",
        "reset",
    }
)
_FILE_READ_SUBCOMMANDS = frozenset({"show", "diff", "log", "blame", "cat-file", "add", "hash-object", "apply", "am"})
_SUMMARY_LOG_FLAGS = frozenset({"--all", "--oneline", "--follow", "--stat", "--name-only", "--full-history", "-n"})
_is_force_refspec = re.compile(r"(-\w+|--[\w-]+=|refs/heads/)?\+").match
_is_command_config_key = re.compile(
    r"core\.(pager|editor|sshcommand|fsmonitor)|diff\.external|sequence\.editor|pager\..*"
).fullmatch


def analyze_git(words: Sequence[ShellText]) -> ProgramEffects:
    """Return the effects of running `git` with the arguments `words`."""
    global_arguments = ParsedArguments(words, _GLOBAL_OPTIONS, in_order=True)
    pairs = [value.text.partition("=") for value in global_arguments.get_values("-c")]
    settings = {key.lower(): value for key, _, value in pairs}
    settings |= {value.text.partition("=")[0].lower(): UNKNOWN for value in global_arguments.get_values("--config-env")}
    rest, scripts = (
        global_arguments.operands,
        [ShellText(value) for key, value in settings.items() if _is_command_config_key(key)],
    )
    if rest and (alias := settings.pop(f"alias.{rest[0].text.lower()}", None)) is not None:
        # Left to the shell parser, since an alias may hold quotes and options of its own.
        expanded_command = " ".join(
            ["git", *(f"-c {quote_shell_word(f'{key}={value}')}" for key, value in settings.items()), alias]
        )
        scripts.append(
            ShellText(
                " ".join(
                    [alias[1:] if alias[:1] == "!" else expanded_command, *(quote_shell_word(w.text) for w in rest[1:])]
                )
            )
        )
    action = ProgramEffects("git", ParsedArguments(rest, _OPTIONS.get(rest[0].text if rest else "", "output=w")))
    extract_subcommand(action)
    action.scripts += scripts + action.args.get_values("--exec")
    if [word.text for word in rest[:2]] in (["submodule", "foreach"], ["bisect", "run"]):
        command = ParsedArguments(rest[2:], "", in_order=True).operands
        action.scripts.append(ShellText(" ".join(word.text for word in command)))
    action.directory = posixpath.join(
        "", *(value.text for value in global_arguments.get_values("-C") + global_arguments.get_values("--work-tree"))
    )
    if any(UNKNOWN in key for key in settings):
        action.subcommand = UNKNOWN
    if action.subcommand == "push":
        _apply_push_config(action, settings)
    # The current branch's name is taken to be harmless, but pushing `+main` forces.
    names_branch = action.subcommand in ("branch", "checkout", "switch", "symbolic-ref", "worktree")
    if UNKNOWN in action.subcommand or (names_branch and any(_is_force_refspec(word.text) for word in rest)):
        action.commands.append([ShellText(UNKNOWN)])
    if build_queries(tuple(rest)):
        action.hazards.add("discards_work")
    _add_file_accesses(action)
    return action


def create_git_call(words: Sequence[ShellText], variable_names: Iterable[str], state: ShellState) -> GitCall:
    """Return the GitCall for the arguments `words`. Its directory is unknown if git is pointed at other metadata."""
    arguments = ParsedArguments(words, _GLOBAL_OPTIONS, in_order=True)
    is_redirected = (
        arguments.has_flag("--git-dir", "--work-tree")
        or not _LOCATION_VARIABLES.isdisjoint(variable_names)
        or any(value.text.lower().startswith("core.worktree") for value in arguments.get_values("-c"))
    )
    return GitCall((UNKNOWN,) if is_redirected else state.directories, tuple(arguments.operands))


def _apply_push_config(action: ProgramEffects, settings: dict[str, str]) -> None:
    """Add the refspecs and `--mirror` that `remote.*` keys in `settings` imply to `action`."""
    for key, value in settings.items():
        if key.startswith("remote.") and key.endswith(".push"):
            action.operands.append(ShellText(value))
        elif key.startswith("remote.") and key.endswith(".mirror") and value != "false":
            action.args.flags.add("--mirror")


def _add_file_accesses(action: ProgramEffects) -> None:
    """Add the files that the git subcommand of `action` reads, writes, deletes or lists.

    For `git config`, also add the alias that it defines as a script.
    """
    name, args, operands = action.subcommand, action.args, action.operands
    first_operand = operands[0].text if operands else ""
    if name in _FILE_READ_SUBCOMMANDS and not (name == "log" and args.flags <= _SUMMARY_LOG_FLAGS):
        # An unknown word of these is a revision or a tracked file, which they show without being asked.
        shows_tracked_files = name in ("show", "log", "blame") or (name == "diff" and len(operands) == 1)
        known_operands = [v for v in operands if not shows_tracked_files or v.text != UNKNOWN or v.candidate_files]
        # `HEAD:.env` shows a file too.
        action.add_reads(value._replace(text=value.text.rpartition(":")[2]) for value in known_operands)
    if name in _WORKTREE_WRITE_SUBCOMMANDS and not _preserves_worktree(name, args, first_operand):
        action.add_writes([CURRENT_DIRECTORY, *(operands if name in ("checkout", "restore") else ())])
    elif name == "clean" and not args.has_flag("-n"):
        action.add_deletes(operands or [CURRENT_DIRECTORY], "some")
    elif name == "rm" and not args.has_flag("--cached"):
        action.add_deletes(operands)
    elif name == "mv":
        action.add_deletes(operands[:-1])
        action.add_writes(operands[-1:])
    elif name in ("clone", "init"):
        action.add_writes(operands[name == "clone" :] or [CURRENT_DIRECTORY])
    elif name == "worktree" and first_operand in ("add", "remove"):
        (action.add_writes if first_operand == "add" else action.add_deletes)(operands[1:2])
    elif name == "grep":
        file_operands = operands[0 if args.has_flag("-e") else 1 :]
        if args.has_flag("--no-index", "--untracked"):
            action.reads += build_search_accesses(file_operands, ())
        else:
            action.add_reads(file_operands)
    elif name == "config" and len(operands) > 1 and not args.has_flag("--get"):
        config_path = (
            "/etc/gitconfig" if args.has_flag("--system") else "~/.gitconfig" if args.has_flag("--global") else ""
        )
        action.add_writes([ShellText(config_path), *args.get_values("-f")])
        if first_operand.lower().startswith("alias."):  # analyzed now, since a later call shows only its name
            alias = operands[1].text
            action.scripts.append(ShellText(alias[1:] if alias[:1] == "!" else f"git {alias}"))
    if name == "ls-files" or args.has_flag("--name-only") or (name == "grep" and args.has_flag("-l")):
        action.listed_files = build_search_accesses(
            [], [value.text for value in operands if name == "ls-files" and "*" in value.text]
        )


def _preserves_worktree(subcommand: str, args: ParsedArguments, first_operand: str) -> bool:
    """Return whether `subcommand` with `args` leaves the working tree unchanged."""
    return {
        "checkout": args.has_flag("-b", "-B") and not first_operand,
        "switch": args.has_flag("-c") and not first_operand,
        "restore": args.has_flag("--staged") and not args.has_flag("--worktree"),
        "stash": first_operand in ("list", "show", "drop"),
        "reset": not args.may_have_flag("--hard", "--merge", "--keep"),
        "apply": args.has_flag("--check", "--stat"),
    }.get(subcommand, False)
