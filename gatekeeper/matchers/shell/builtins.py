"""Model the commands that change shell state, and those whose output is predictable."""

import posixpath
import re

from gatekeeper.matchers.shell.effects import join_words
from gatekeeper.matchers.shell.model import UNKNOWN, ShellText
from gatekeeper.matchers.shell.options import ParsedArguments
from gatekeeper.matchers.shell.state import UNKNOWN_VALUE, ExitStates, ShellState
from gatekeeper.matchers.shell.words import decode_ansi_c_escapes

# `set -e` is not modeled: a host that wraps the line, as in `eval "$line" && pwd`, silently disables it.
_TRACKED_OPTIONS = ("pipefail",)
DECLARATION_BUILTINS = frozenset({"export", "local", "declare", "typeset", "readonly"})
_DIRECTORY_STACK_KEY = "the directory that popd returns to"
_FILTERS = frozenset({"grep", "egrep", "head", "tail", "sort", "uniq", "tee", "cat"})
_DIGITS_FORMAT = re.compile(r"\+(?:%[YmdHMSFTs]|[\w:-])+").fullmatch
_CURRENT_BRANCH_COMMANDS = ("branch --show-current", "rev-parse --abbrev-ref HEAD", "symbolic-ref --short HEAD")
# These print shell code for `eval` that only sets up the environment.
_is_environment_setup = re.compile(
    r"ssh-agent( -s)?$|(py|rb|nod|j)env (virtualenv-)?init\b|(brew shellenv|fnm env|opam env|mise activate)\b"
    r"|(conda|mamba|micromamba) shell[. ]|minikube docker-env\b|(direnv hook|starship init|zoxide init)\b"
).match
_ON = ShellText("on")


def get_repository_key(directory: str) -> str:
    """Return the key in `ShellState.variables` of the top level of the git working tree that contains `directory`."""
    return f"the repository of {directory}"


def set_positional_parameters(state: ShellState, parameters: list[ShellText] | None) -> ShellState:
    """Return `state` with `$1`, `$2`, ... set to `parameters`. None makes them unknown."""
    variables = {name: value for name, value in state.variables.items() if not name.isdigit() and name != "#"}
    if parameters is not None and not any(UNKNOWN in value.text and not value.candidate_files for value in parameters):
        variables |= {str(index): value for index, value in enumerate(parameters, 1)} | {
            "#": ShellText(str(len(parameters)))
        }
    return state._replace(variables=variables)


def apply_builtin(program: str, words: list[ShellText], state: ShellState, stdin: ShellText) -> ExitStates:
    """Return the shell states after `program` succeeds and after it fails."""
    if program in ("cd", "pushd", "popd"):
        return ExitStates(_change_directory(program, words, state), state)
    if program in DECLARATION_BUILTINS:
        state = _apply_declaration(words, state)
    elif program == "read":
        names = ParsedArguments(words, "d= n= N= p= t= u=").operands
        line = stdin._replace(text=UNKNOWN) if len(names) == 1 else ShellText(UNKNOWN, stdin.sources)
        state = state.set_variables({name.text: line for name in names or [ShellText("REPLY")]})
    elif program in ("unset", "mapfile", "readarray", "getopts", "let") or (
        program == "printf" and any(word.text == "-v" for word in words)
    ):
        variable_names = [name for word in words for name in re.findall(r"\w+", word.text)[:1]]
        state = state.set_variables({name + suffix: UNKNOWN_VALUE for name in variable_names for suffix in ("", "()")})
    elif program in ("set", "shift"):
        state = set_positional_parameters(apply_shell_options(state, [word.text for word in words]), None)
    elif program == "shopt":
        texts = [word.text for word in words]
        state = state.set_variables({f"set -o {name}": UNKNOWN_VALUE for name in _TRACKED_OPTIONS if name in texts})
    return ExitStates(None if program == "false" else state, None if program in ("true", ":") else state)


def apply_shell_options(state: ShellState, texts: list[str]) -> ShellState:
    """Return `state` updated by the `-o` and `+o` options in `texts`, the arguments of `set` or a shell."""
    rest = iter(texts)
    for text in rest:
        if UNKNOWN in text:
            return state.set_variables({f"set -o {name}": UNKNOWN_VALUE for name in _TRACKED_OPTIONS})
        if text in ("-", "--") or not text.startswith(("-", "+")):
            break
        if not text.startswith("--"):
            names = [next(rest, "") for _ in range(text.count("o"))]
            state = state.set_variables({f"set -o {name}": _ON if text[0] == "-" else UNKNOWN_VALUE for name in names})
    return state


def has_option(state: ShellState, name: str) -> bool:
    """Return whether `set -o name` is certain to be on in `state`."""
    return state.variables.get(f"set -o {name}") == _ON


def _apply_declaration(words: list[ShellText], state: ShellState) -> ShellState:
    """Return `state` after `export`, `local` or the like assigns `words`.

    An unknown name, or an option that transforms values, makes every variable unknown.
    """
    transforms = any(re.match(r"-\w*[nilua]", word.text) for word in words)
    for word in words:
        name, equals, text = word.text.partition("=")
        if UNKNOWN in name or (transforms and equals):
            return invalidate_variables(state)
        if equals:
            state = assign_variable(state, name, word._replace(text=text))
    return state


def assign_variable(state: ShellState, target: str, value: ShellText) -> ShellState:
    """Return `state` with `value` assigned to `target`: `name`, `name+` (append) or an array item."""
    name = re.split(r"\W", target)[0]
    if target == f"{name}+":
        previous_value = state.variables.get(name, UNKNOWN_VALUE)
        value = ShellText(previous_value.text + value.text, previous_value.sources | value.sources)
    return state.set_variables({name: value if target in (name, f"{name}+") else UNKNOWN_VALUE})


def invalidate_variables(state: ShellState) -> ShellState:
    """Return `state` with every variable unknown."""
    return state._replace(variables={"PWD": UNKNOWN_VALUE})


def _change_directory(program: str, words: list[ShellText], state: ShellState) -> ShellState:
    """Return the state after a successful `cd`, `pushd` or `popd`."""
    args = ParsedArguments(words, "")
    current_variables = state.variables
    if program == "popd":
        target = current_variables.get(_DIRECTORY_STACK_KEY, UNKNOWN_VALUE).text if not words else UNKNOWN
    elif not args.operands:
        target = current_variables.get("HOME", UNKNOWN_VALUE).text if program == "cd" else UNKNOWN
    else:
        target = (
            current_variables.get("OLDPWD", UNKNOWN_VALUE).text
            if args.operands[0].text == "-"
            else args.operands[0].text
        )
        if (
            target.startswith("+")
            or args.has_flag("-n")
            or ("CDPATH" in current_variables and not target.startswith(("/", ".")))
        ):
            target = UNKNOWN
    directories = (UNKNOWN,) if UNKNOWN in target else state.locate_path(target)
    if not args.has_flag("-P"):
        # `cd link/..` goes back by name, not through the link.
        directories = tuple(
            UNKNOWN if UNKNOWN in directory else posixpath.normpath(directory) for directory in directories
        )
    variables = {name: value for name, value in current_variables.items() if name != "PWD"} | {
        "OLDPWD": ShellText(state.directory)
    }
    if program != "cd":
        variables[_DIRECTORY_STACK_KEY] = ShellText(state.directory) if program == "pushd" else UNKNOWN_VALUE
    return state._replace(directories=directories, variables=variables)


def predict_output(program: str, words: list[ShellText], state: ShellState, stdin: ShellText) -> ShellText:
    """Return the standard output of `program`, or an unknown value if it is not predictable.

    Random names, times, hashes and the branch name get placeholders, which do not affect path resolution.
    """
    texts = [word.text for word in words]
    if program == "echo" and not any(re.fullmatch(r"-[neE]+", text) or "\\" in text for text in texts):
        return ShellText(" ".join(texts) + "\n")
    if program == "printf" and texts and not texts[0].startswith("-"):
        if "%" not in texts[0]:
            return ShellText(decode_ansi_c_escapes(texts[0]))
        if texts[0] in ("%s", "%s\\n"):
            return ShellText("".join(text + decode_ansi_c_escapes(texts[0][2:]) for text in texts[1:]))
    if program == "pwd":
        return ShellText(state.directory + "\n")
    if program == "mktemp":
        args = ParsedArguments(words, "p= tmpdir=? suffix=")
        directories = [state.variables.get("TMPDIR", UNKNOWN_VALUE), *args.get_values("-p", "--tmpdir")]
        directory = directories[-1].text if not args.operands or args.has_flag("-t", "-p", "--tmpdir") else ""
        name = args.operands[0].text if args.operands else "tmp.XXXXXXXXXX"
        return ShellText(posixpath.join(directory, name) + join_words(args.get_values("--suffix")).text + "\n")
    if _is_environment_setup(" ".join([program, *texts])):
        return ShellText("true\n")
    if program == "date" and len(texts) == 1 and _DIGITS_FORMAT(texts[0]):
        return ShellText(re.sub("%.", "0", texts[0][1:]) + "\n")
    if program == "git" and (texts[:1] == ["merge-base"] or texts == ["rev-parse", "HEAD"]):
        return ShellText("0" * 40 + "\n")
    if program == "git" and " ".join(texts) in _CURRENT_BRANCH_COMMANDS:
        return ShellText("current-branch\n")
    if program == "git" and texts == ["rev-parse", "--show-toplevel"]:
        return state.variables.get(get_repository_key(state.directory), UNKNOWN_VALUE)
    if program == "cat" and not texts:
        return stdin
    if program in _FILTERS and "-o" not in texts:
        operands = [text for text in texts if not text.startswith("-") and not text.isdigit()]
        if len(operands) <= program.endswith("grep"):
            return ShellText(UNKNOWN, candidate_files=stdin.candidate_files)
    return UNKNOWN_VALUE
