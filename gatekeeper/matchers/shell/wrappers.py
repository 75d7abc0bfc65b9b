"""Strip wrapper programs, such as `sudo` and `env`, that only run another command."""

import posixpath
import re

from gatekeeper.matchers.programs.catalog import ProgramCatalog
from gatekeeper.matchers.shell.effects import join_words, quote_shell_word
from gatekeeper.matchers.shell.find import substitute_placeholder
from gatekeeper.matchers.shell.model import UNKNOWN, AnalysisBudget, ShellText, is_glob, unmark_wildcards
from gatekeeper.matchers.shell.options import ParsedArguments, parse_option_spec
from gatekeeper.matchers.shell.subcommands import select_subcommand

_match_assignment = re.compile(r"([\w.-]+)=(.*)", re.DOTALL).fullmatch
_PACKAGE_RUNNERS = frozenset({"npx", "bunx", "pnpx", "uvx", "npm", "pnpm", "yarn", "bun"})
_MAX_WRAPPER_ARGUMENTS = 8
_SHELL_PREFIX = [ShellText("sh"), ShellText("-c")]


class UnwrappedCommand:
    """A command without its wrappers, with the environment and file accesses that they add."""

    def __init__(self, words: list[ShellText]) -> None:
        self.words, self.program, self.directory = words, UNKNOWN, ""
        self.wrappers: list[str] = []
        self.environment: dict[str, ShellText] = {}
        self.reads: list[ShellText] = []
        self.writes: list[ShellText] = []


def _get_program_name(word: str, catalog: ProgramCatalog) -> str:
    """Return the base name of the program that `word` runs, or UNKNOWN."""
    if word.isalpha() and word.islower():
        return word
    name = word.rpartition("/")[2]
    if unmark_wildcards(name) == "[":
        return "["
    # An unknown part of the path could split it into words.
    if UNKNOWN in word or is_glob(name):
        return UNKNOWN
    # Case-insensitive file systems find `RM` as `rm`.
    folded = name.lower().removesuffix(".exe").removesuffix(".cmd")
    return folded if folded in catalog.names else name


def unwrap_command(
    words: list[ShellText], stdin: ShellText, budget: AnalysisBudget, catalog: ProgramCatalog
) -> UnwrappedCommand:
    """Strip all leading wrapper programs from `words`."""
    call = UnwrappedCommand(words)
    while True:
        budget.consume_steps(len(call.words))
        program = call.program = _get_program_name(call.words[0].text, catalog)
        inner = _strip_wrapper(call, stdin, catalog)
        if not inner:
            return call
        call.wrappers.append(program)
        call.words = inner


def _strip_wrapper(call: UnwrappedCommand, stdin: ShellText, catalog: ProgramCatalog) -> list[ShellText] | None:
    """Return the command that `call` runs, or None if it is not a wrapper.

    Record the wrapper's directory, environment and file accesses in `call`.
    """
    program, words = call.program, call.words[1:]
    spec = catalog.get_spec(program)
    if spec.alias_of == "python":
        return _extract_python_module(words)
    if program == "hub" and words[:1] != [ShellText("delete")]:
        return [ShellText("git"), *words]
    if program.startswith("git-") and program not in catalog.names:
        return [ShellText("git"), ShellText(program[4:]), *words]
    if program in ("su", "runuser", "script", "sg"):
        script = ParsedArguments(words, "c,command=").get_values("-c")
        return [*_SHELL_PREFIX, *script] if script else None
    if program == "nodemon":
        return _build_nodemon_command(words, spec.options)
    if program in ("yarn", "pnpm", "bun"):
        operands = ParsedArguments(words, spec.options, in_order=True).operands
        texts = [word.text for word in operands[:2]]
        if program == "yarn" and operands[2:] and (texts[0] == "workspace" or texts == ["workspaces", "foreach"]):
            command = ParsedArguments(operands[2:], "j,jobs= from= include= exclude=", in_order=True).operands
            return [ShellText("yarn"), *command]
        if operands and catalog.get_spec(operands[0].text).package_binary:
            return operands
    if spec.subcommands:
        spec, words = select_subcommand(spec, words)
    if spec.wraps is None or spec.remote:
        return None
    args = ParsedArguments(words, spec.options, in_order=True)
    if program == "command" and args.has_flag("-v", "-V"):
        return [ShellText("type"), *args.operands]
    inner = args.operands[spec.wraps :]
    if inner and inner[0].text == "--":
        inner = inner[1:]
    if inner and program in _PACKAGE_RUNNERS:  # `prisma@latest`
        inner[0] = inner[0]._replace(text=re.sub(r"(?<=\w)@[\w.^~-]+$", "", inner[0].text))
    call.directory = posixpath.join(call.directory, *(value.text for value in args.get_typed_values("d")))
    call.reads += args.get_typed_values("r")
    call.writes += args.get_typed_values("w") + (args.operands[:1] if program == "flock" else [])
    while (
        inner
        and program in ("env", "cross-env", "sudo", "time")
        and (inner[0].text in ("-", "!") or _match_assignment(inner[0].text))
    ):
        if setting := _match_assignment(inner[0].text):
            call.environment[setting[1]] = inner[0]._replace(text=setting[2])
        elif inner[0].text == "!":
            call.wrappers.append("!")
        inner = inner[1:]
    if program == "uv" and inner and re.match(r"-$|https?://", inner[0].text):
        return [ShellText("python"), *inner]
    if split := args.get_values("--split-string"):
        return [
            *_SHELL_PREFIX,
            join_words([*split, *(word._replace(text=quote_shell_word(word.text)) for word in inner)]),
        ]
    if program in ("xargs", "parallel"):
        return _build_xargs_command(args, stdin, program)
    if program == "watch" and not args.has_flag("-x"):
        return [*_SHELL_PREFIX, join_words(inner)]
    if program == "flock" and inner and inner[0].text in ("-c", "--command"):
        return [*_SHELL_PREFIX, *inner[1:]]
    if program == "sudo" and args.has_flag("-e"):
        return [ShellText("vi"), *inner]
    return [ShellText("sh")] if program == "sudo" and not inner and args.has_flag("-s", "-i") else inner


def find_embedded_command(words: list[ShellText], catalog: ProgramCatalog) -> list[ShellText]:
    """Return the end of `words` that looks like a command, since a program with no entry may be a wrapper."""
    for index, word in enumerate(words[:-1][:_MAX_WRAPPER_ARGUMENTS]):
        if word.text in catalog.names:
            spec, has_flag = catalog.get_spec(word.text), words[index + 1].text.startswith("-")
            # Without a flag, `rm` is more often a subcommand, and `bash` a value.
            if (spec.hazards and (spec.has_subcommand or spec.network)) or (
                has_flag and spec.operands in ("delete", "shell")
            ):
                return words[index:]
    return []


def _extract_python_module(words: list[ShellText]) -> list[ShellText] | None:
    """Return the module and its arguments if `words` are the arguments of `python -m`, else None."""
    rest = iter(words)
    for word in rest:
        if module := re.fullmatch(r"-[bBdEiIOPqsSuv]*m(.*)", word.text):
            return [*([word._replace(text=module[1])] if module[1] else []), *rest]
        if word.text in ("-W", "-X"):
            next(rest, None)
        elif not word.text.startswith("-") or word.text.endswith("c") or word.text == "-":
            break
    return None


def _build_nodemon_command(words: list[ShellText], options: str) -> list[ShellText] | None:
    """Return the shell command of `nodemon --exec`, which gets each of `words` that is not among its own `options`."""
    options += " x,exec="
    if not (scripts := ParsedArguments(words, options).get_values("--exec")):
        return None
    own_flags = {alias for option in parse_option_spec(options).values() for alias in option.aliases}
    arguments, remaining_words = list[ShellText](), iter(words)
    for word in remaining_words:
        if word.text == "--":
            arguments += remaining_words
        elif word.text in own_flags:
            next(remaining_words, None)
        elif word.text.partition("=")[0] not in own_flags:
            arguments.append(word)
    quoted_arguments = [word._replace(text=quote_shell_word(word.text)) for word in arguments]
    return [*_SHELL_PREFIX, join_words([scripts[-1], *quoted_arguments])]


def _build_xargs_command(args: ParsedArguments, stdin: ShellText, program: str) -> list[ShellText]:
    """Return the command that `xargs` or `parallel` runs, with the items of `stdin` as arguments."""
    if (
        program == "parallel" and not args.operands and not args.has_flag("--version", "--help")
    ):  # each line of its input is a command
        return [ShellText(UNKNOWN)] if args.has_flag("-a") else [ShellText("sh")]
    command = args.operands or [ShellText("echo")]
    if args.has_flag("-a"):
        return [*command, ShellText(UNKNOWN)] if program == "xargs" else [ShellText(UNKNOWN)]
    if program == "parallel" and any(":::" in word.text or " " in word.text or "{" in word.text for word in command):
        return _build_parallel_script(command)
    is_plain = not re.search(r"""['"\\\0]""", stdin.text) and not args.has_flag("-d", "-0")
    items = (
        [ShellText(text, stdin.sources) for text in stdin.text.split()] if is_plain else [stdin._replace(text=UNKNOWN)]
    )
    if not args.has_flag("-I", "-i"):
        return command + items
    placeholder = [ShellText("{}"), *args.get_values("-I", "-i")][-1].text or "{}"
    item = items[0] if len(items) == 1 else ShellText(UNKNOWN, stdin.sources)
    return [substitute_placeholder(word, placeholder, item) for word in command]


def _build_parallel_script(words: list[ShellText]) -> list[ShellText]:
    """Return a shell command that runs the jobs of `parallel TEMPLATE ::: ITEMS`, given those `words`."""
    texts = [unmark_wildcards(word.text) for word in words]
    end = texts.index(":::") if ":::" in texts else len(texts)
    template, items = " ".join(texts[:end]), words[end + 1 :]
    if not items or re.search(r"\{[^}]|:::", " ".join([template, *texts[end + 1 :]])):
        return [ShellText(UNKNOWN)]
    template = template if "{}" in template or not template else f"{template} {{}}"
    # A wildcard stays active, since the shell would have expanded it.
    arguments = (unmark_wildcards(item.text) if is_glob(item.text) else quote_shell_word(item.text) for item in items)
    jobs = [template.replace("{}", argument) for argument in arguments] if template else texts[end + 1 :]
    return [*_SHELL_PREFIX, ShellText("\n".join(jobs))]
