"""Match a program's arguments against the patterns in its specification, such as `compose down -v|--volumes`.

docs/commands.md defines the syntax. A result of None means that it depends on a word that is unknown.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import cache
from typing import NamedTuple

from gatekeeper.matchers.shell.model import UNKNOWN, ShellText, unmark_wildcards
from gatekeeper.matchers.shell.options import ParsedArguments

_ANY_WORDS, _ALL_WORDS, _END = "...", "**", "$"
# `...` stops at these, since the words after them are names: `instances describe delete-me`.
_QUERY_VERBS = frozenset(
    {"describe", "get", "help", "list", "ls", "search", "show", "view", "info", "inspect", "explain", "can-i"}
    | {"create", "generate", "add", "new"}
)
_FALSE_VALUES = frozenset({"false", "f", "none", "no", "0"})


class _Pattern(NamedTuple):
    words: tuple[str, ...]
    # The tokens that test options, standard input or the absence of a word.
    conditions: tuple[str, ...]


@cache
def _parse_pattern(text: str) -> _Pattern:
    """Split the pattern `text` into its positional words and its conditions, which start with `-`, `!` or `<`."""
    tokens = text.split()
    return _Pattern(
        tuple(token for token in tokens if token[0] not in "-!<"), tuple(token for token in tokens if token[0] in "-!<")
    )


@cache
def _compile_alternatives(token: str) -> Callable[[str], object]:
    """Return a predicate for lower-case text that matches one of the `|`-separated globs in `token`."""
    globs = token.lower().split("|")
    if not any(wildcard in token for wildcard in "*?["):
        return frozenset(globs).__contains__
    return re.compile("|".join(map(translate, globs))).match


def _matches_text(token: str, text: str) -> bool:
    """Return whether `text` matches one of the `|`-separated globs in `token`, ignoring case."""
    return bool(_compile_alternatives(token)(unmark_wildcards(text).lower()))


def match_patterns(patterns: Iterable[str], args: ParsedArguments, stdin: ShellText) -> bool | None:
    """Return whether `args` and `stdin` match one of `patterns`, or None if that depends on an unknown word."""
    result: bool | None = False
    for words, conditions in map(_parse_pattern, patterns):
        if (matches := _match_words(words, args)) is False:
            continue
        # After a subcommand, an unknown word may be the flag. Alone, it is far more often a file or a URL.
        missing_flag = None if words and words[0][0].isalpha() and UNKNOWN in args.flags else False
        results = [matches, *(_match_condition(token, args, stdin, missing_flag) for token in conditions)]
        if all(results):
            return True
        if False not in results:
            result = None
    return result


def _match_words(tokens: tuple[str, ...], args: ParsedArguments) -> bool | None:
    """Return whether the leading operands match `tokens`, skipping any that may be an undeclared option's value."""
    operands = args.operands
    # By the index of the next operand, whether a match up to there is certain.
    positions = {0: True}
    for token in tokens:
        for index in range(min(positions), len(operands)) if token != _END else ():
            if index in positions and (
                index in args.possible_values
                or token == _ALL_WORDS
                or (token == _ANY_WORDS and operands[index].text not in _QUERY_VERBS)
            ):
                positions[index + 1] = positions[index] or positions.get(index + 1, False)
        if token == _END:
            positions = {index: is_certain for index, is_certain in positions.items() if index == len(operands)}
        elif token not in (_ANY_WORDS, _ALL_WORDS):
            positions = {
                index + 1: is_certain and matches is True
                for index, is_certain in positions.items()
                if index < len(operands) and (matches := _match_value(token, operands[index])) is not False
            }
        if not positions:
            return False
    return any(positions.values()) or None


def _match_value(token: str, value: ShellText) -> bool | None:
    """Return whether `value` matches `token`, or None if it is unknown and could be that keyword."""
    if _matches_text(token, value.text):
        return True
    # A path, a URL or a payload is not taken for a keyword, and a glob that starts with `*` describes one of those.
    # Nor is an unknown word taken for one particular number.
    if token[0] == "*" or token[0].isdigit():
        return False
    may_be_keyword = UNKNOWN in value.text and not value.candidate_files and not re.search(r"[/\s]", value.text)
    return None if may_be_keyword else False


def _match_condition(token: str, args: ParsedArguments, stdin: ShellText, missing_flag: bool | None) -> bool | None:
    """Return whether `token` holds: `-f|--force`, `-X=glob`, `<glob`, or `!` before a flag or a word."""
    if token[0] == "<":
        return _matches_text(token[1:], stdin.text)
    if token[0] == "!":
        if token[1:2] == "-":
            return not _match_condition(token[1:], args, stdin, False)
        return not any(_matches_text(token[1:], operand.text) for operand in args.operands)
    names, equals, globs = token.partition("=")
    flags = names.split("|")
    if equals:
        values = args.get_values(*flags)
        values += [args.operands[index] for index, flag in args.possible_values.items() if flag in flags]
        results = [_match_value(globs, value._replace(text=value.text.removeprefix("="))) for value in values]
        return True if any(results) else None if None in results else False
    return any(_is_enabled(flag, args) for flag in flags) or missing_flag


def _is_enabled(flag: str, args: ParsedArguments) -> bool:
    """Return whether `flag` is present, and not turned off as in `--dry-run=none` or `--no-dry-run`."""
    if flag not in args.flags or f"--no-{flag[2:]}" in args.flags:
        return False
    values = [value.text for value in args.get_values(flag)]
    values += [args.operands[index].text for index, name in args.possible_values.items() if name == flag]
    return not any(value.lower() in _FALSE_VALUES for value in values)
