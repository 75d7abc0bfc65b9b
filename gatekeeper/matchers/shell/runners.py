"""Derive the effects of programs that run code or other commands, and of those with no handler of their own."""

import re

from gatekeeper.matchers.shell.effects import (
    ProgramEffects,
    build_search_accesses,
    join_words,
)
from gatekeeper.matchers.shell.find import substitute_placeholder
from gatekeeper.matchers.shell.inline_code import add_inline_code_effects, add_windows_commands
from gatekeeper.matchers.shell.model import (
    STDIN_PATHS,
    UNKNOWN,
    ShellText,
    unmark_wildcards,
)
from gatekeeper.matchers.shell.options import ParsedArguments

_FD_EXEC_FLAGS = ("-x", "-X", "--exec", "--exec-batch")
_find_url = re.compile(r"\b(?:https?|ftps?|wss?|ssh)://").search


def handle_interpreter(action: ProgramEffects, code_options: tuple[str, ...], stdin: ShellText) -> None:
    """Record in `action` where an interpreter's code comes from, its inline code's effects, and in-place edits.

    `code_options` are the options that take inline code, such as `-c`.
    """
    inline = action.operands[:1] if action.subcommand == "eval" else action.args.get_values(*code_options)
    action.code = inline or action.operands[:1]
    action.executes_stdin = not action.code or action.code[0].text in STDIN_PATHS
    # Code such as `exec(sys.stdin.read())`.
    action.executes_stdin |= any(re.search(r"\b(exec|eval)\b", code.text) for code in inline)
    action.network = any(_find_url(code.text) for code in inline)
    action.executes_url = not inline and any(re.match("https?://", code.text) for code in action.code)
    for code in inline or ([stdin] if action.executes_stdin else []):
        if action.program in ("fish", "csh", "tcsh"):
            action.scripts += [code] if code.text != UNKNOWN else []
        else:
            arguments = [unmark_wildcards(word.text) for word in action.operands[0 if inline else 1 :]]
            add_inline_code_effects(action, unmark_wildcards(code.text), arguments)
    handle_generic_program(action)
    if action.program in ("perl", "ruby") and action.args.has_flag("-i"):
        action.add_writes(action.operands[0 if inline else 1 :])


def handle_windows_shell(action: ProgramEffects, words: list[ShellText], stdin: ShellText) -> None:
    """Add the commands that PowerShell or cmd runs, given its arguments `words`, to `action`."""
    handle_interpreter(action, (), stdin)
    start = next((index for index, word in enumerate(words) if re.fullmatch(r"(?i)-c(om\w*)?|/+[ck]", word.text)), None)
    if start is not None:
        action.executes_stdin = False
        add_windows_commands(action, join_words(words[start + 1 :]).text)
    if any(re.fullmatch(r"(?i)-(e|ec|enc\w*)", word.text) for word in words):
        action.scripts.append(ShellText(UNKNOWN))


def handle_fd(action: ProgramEffects, words: list[ShellText]) -> None:
    """Add the files that `fd` lists and the command that it runs on them, given its arguments `words`, to `action`."""
    end = next((index for index, word in enumerate(words) if word.text in _FD_EXEC_FLAGS), len(words))
    args = ParsedArguments(words[:end], "e,extension= t,type= E,exclude= d,max-depth= S,size= g,glob")
    names = [f"*.{value.text}" for value in args.get_values("-e")]
    if not names and args.operands and re.fullmatch(r"[\w-]+", pattern := args.operands[0].text):
        names = [f"*{pattern}*"]
    action.listed_files = build_search_accesses(args.operands[1:], names)
    if command := words[end + 1 :]:
        match = ShellText(UNKNOWN, candidate_files=tuple(action.listed_files))
        command = command if any("{" in word.text for word in command) else [*command, match]
        action.commands.append([substitute_placeholder(word, "{}", match) for word in command])


def handle_multiplexer(action: ProgramEffects) -> None:
    """Add the command that `tmux` or `screen` starts, or types into a window, to `action`."""
    words = [word for word in action.operands if word.text not in ("Enter", "C-m", "stuff")]
    if action.program == "tmux":
        words = words[1:] if words and re.match("new|send|split|run|respawn", words[0].text) else []
    action.scripts += [join_words(words)] if words else []


def handle_generic_program(action: ProgramEffects) -> None:
    """Treat each operand and option value as a URL or a file read, including `key=file` and `@file`."""
    for value in action.operands + [value for option, value in action.args.option_values if option.value_kind is None]:
        if _find_url(value.text):
            action.network = True
        elif "\n" not in value.text and len(value.text) < 1024:
            suffix = value.text.rpartition("=")[2].rpartition("@")[2]
            action.add_reads([value] if suffix == value.text else [value, value._replace(text=suffix)])
