"""Derive the effects of a `find` command."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import takewhile

from gatekeeper.matchers.shell.effects import UNMATCHABLE_GLOB, ProgramEffects, build_search_accesses
from gatekeeper.matchers.shell.model import UNKNOWN, FileAccess, ShellText, unmark_wildcards
from gatekeeper.matchers.shell.options import ParsedArguments

_EXEC_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
# The argument may look like an option, as in `-printf -name`.
_takes_argument = re.compile(
    r"-(i?(l?name|path|wholename|regex)|[acmB](min|time|newer)|newer([aBcm][aBcmt])?|(fs|regex|x)?type|m(ax|in)depth"
    r"|[gu]id|group|user|used|inum|links|perm|samefile|size|context|flags|xattrname|printf|files0-from)"
).fullmatch


def analyze_find(words: Sequence[ShellText]) -> ProgramEffects:
    """Return the effects of running `find` with the arguments `words`."""
    action = ProgramEffects("find", ParsedArguments((), ""))
    words = [word for word in words if word.text not in ("-H", "-L", "-P", "--")]
    roots = action.operands = list(takewhile(lambda word: not word.text.startswith(("-", "(", "!")), words))
    # For each alternative, the name that it asks for, if any. Only tests before an action narrow what it acts on.
    alternatives, negated, negation_depth = [""], False, 0

    # In `-name x -prune -o ACTION` the action is never applied to x. It is in `-name x -prune ACTION`.
    prunes, parenthesis_depth, pruned = False, 0, set[int]()
    printed: list[FileAccess] = []

    def build_match_value(excluded_indices: Container[int] = pruned) -> ShellText:
        """Return an unknown value that stands for the files selected by the tests so far."""
        names = [UNMATCHABLE_GLOB if index in excluded_indices else name for index, name in enumerate(alternatives)]
        return ShellText(UNKNOWN, candidate_files=tuple(build_search_accesses(roots, names if all(names) else ())))

    rest = iter(words[len(roots) :])
    for word in rest:
        text = word.text
        if text.startswith("-"):
            action.args.flags.add(text)
        if text in ("-name", "-iname") and not negated:
            name = unmark_wildcards(next(rest, word).text)
            alternatives[-1] = "" if UNKNOWN in name else name.lower() if text == "-iname" else name
        elif text in ("-o", "-or", ","):
            if prunes and not parenthesis_depth:
                pruned.add(len(alternatives) - 1)
            alternatives.append("")
            prunes = False
        elif text == "-prune":
            prunes = True
        elif text in ("-print", "-print0"):
            printed += build_match_value().candidate_files
        elif text == "-delete":
            action.add_deletes([build_match_value()])
        elif text in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            action.add_writes([next(rest, word)])
            if text == "-fprintf":
                next(rest, None)
        elif text in _EXEC_ACTIONS:
            action.commands.append(
                [substitute_placeholder(argument, "{}", build_match_value()) for argument in _read_exec_command(rest)]
            )
        elif _takes_argument(text):
            next(rest, None)
        elif UNKNOWN in text:
            action.commands.append([word])
        parenthesis_depth += (text == "(") - (text == ")")
        negation_depth += negated and (text == "(") - (text == ")")
        negated = text in ("!", "-not") or negation_depth > 0
    if not action.args.has_flag("-printf", *_EXEC_ACTIONS):
        # With no action, find prints what it prunes too.
        action.listed_files = printed or list(build_match_value(excluded_indices=()).candidate_files)
    return action


def _read_exec_command(rest: Iterator[ShellText]) -> Iterator[ShellText]:
    """Yield the words of an `-exec` command from `rest`, up to `;` or a `+` that follows `{}`."""
    previous_text = ""
    for word in rest:
        if word.text == ";" or (word.text == "+" and "{}" in previous_text):
            return
        previous_text = word.text
        yield word


def substitute_placeholder(word: ShellText, placeholder: str, value: ShellText) -> ShellText:
    """Return `word` with each occurrence of `placeholder`, such as `{}`, replaced by `value`."""
    if word.text == placeholder:
        return value
    if placeholder not in word.text:
        return word
    return ShellText(word.text.replace(placeholder, value.text), word.sources | value.sources)
