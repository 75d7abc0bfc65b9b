"""Analyze one command whose words are expanded, including the commands that it runs."""

import re
from abc import ABC, abstractmethod

from gatekeeper.matchers.programs.catalog import ProgramCatalog
from gatekeeper.matchers.programs.model import ProgramSpec
from gatekeeper.matchers.shell import builtins
from gatekeeper.matchers.shell.actions import analyze_program
from gatekeeper.matchers.shell.collector import CommandCollector
from gatekeeper.matchers.shell.effects import ProgramEffects, join_words, to_file_accesses
from gatekeeper.matchers.shell.find import analyze_find
from gatekeeper.matchers.shell.git import analyze_git, create_git_call
from gatekeeper.matchers.shell.grammar import ScriptParser
from gatekeeper.matchers.shell.hazards import apply_patterns
from gatekeeper.matchers.shell.model import (
    MAX_COMMANDS,
    SECRET_SOURCE,
    STDIN_PATHS,
    TERMINAL_PATH,
    UNKNOWN,
    AnalysisBudget,
    Command,
    ShellText,
    get_sources,
    unmark_wildcards,
)
from gatekeeper.matchers.shell.options import ParsedArguments
from gatekeeper.matchers.shell.patterns import match_patterns
from gatekeeper.matchers.shell.state import UNKNOWN_VALUE, ExitStates, ShellState, join_states
from gatekeeper.matchers.shell.syntax import Node
from gatekeeper.matchers.shell.wrappers import UnwrappedCommand, find_embedded_command, unwrap_command

_NON_INTERACTIVE_FLAGS = ("--version", "-V", "--help", "--list", "-l", "-m", "--test")
_INPUT_FILTERS = frozenset(
    {"cat", "tee", "head", "tail", "sed", "awk", "grep", "tr", "cut", "sort", "uniq", "rev", "tac", "dd", "base64"}
    | {"xxd", "jq", "read", "mapfile", "readarray"}
)
_find_input_call = re.compile(r"\b(input|stdin|gets|readline)\b|<>", re.IGNORECASE).search
_SCRIPT_BUILTINS = ("eval", "source", ".")
# After these, a builtin still acts on the same shell.
_SAME_SHELL_WRAPPERS = frozenset({"command", "builtin", "time"})
# These may succeed although what they run fails, or never runs.
_STATUS_MASKING_WRAPPERS = frozenset({"xargs", "parallel", "watch", "setsid", "script", "!"})
_find_parsing_option = re.compile(r"dotglob|extglob|globstar|nocaseglob|expand_aliases|cdable_vars|lastpipe").search
# On another host: a temporary path, a cache or build output.
_is_disposable_path = re.compile(
    r"(?!.*\.\.)(/(var/)?tmp/|.*/(node_modules|__pycache__|\.cache|\.next|\.pytest_cache)(/|$)|/var/lib/apt/lists/)"
).match
_is_system_path = re.compile(r"/(etc|boot|s?bin|lib)/|/dev/([hsv]d|xvd|nvme|mmcblk|md|mapper/)").match
# What a new shell is sure to inherit.
_INHERITED_VARIABLES = ("HOME", "TMPDIR", "CDPATH")
# Variables whose value git runs as a command.
_GIT_COMMAND_VARIABLES = ("GIT_SSH_COMMAND", "GIT_EDITOR", "GIT_PAGER", "GIT_EXTERNAL_DIFF", "GIT_SEQUENCE_EDITOR")


class CommandInterpreter(ABC):
    """Interprets single commands. A subclass supplies control flow."""

    def __init__(self, catalog: ProgramCatalog) -> None:
        self.catalog = catalog
        self.budget = AnalysisBudget()
        self.parser = ScriptParser(self.budget)
        self.collector = CommandCollector(self.budget, catalog)

    @abstractmethod
    def interpret_node(self, node: Node, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret `node` from `state`, recording its commands, and return the resulting states."""

    @abstractmethod
    def interpret_in_subshell(self, node: Node, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret `node` in a subshell, which returns only its exit status and output."""

    def interpret_command(
        self,
        words: list[ShellText],
        state: ShellState,
        stdin: ShellText,
        base: Command,
        environment: dict[str, ShellText],
    ) -> ExitStates:
        """Interpret the command `words`, with the redirections in `base` and assignments in `environment`."""
        call = unwrap_command(words, stdin, self.budget, self.catalog)
        call.environment = environment | call.environment
        inner_state = state.enter_directory(call.directory) if call.directory else state
        base = Command(
            call.program,
            wrappers=tuple(call.wrappers),
            reads=base.reads,
            writes=base.writes,
            input_from=stdin.sources.union(*map(get_sources, words)),
            code_from=self.collector.get_code_sources(call.words[:1], inner_state),
        )
        if call.reads or call.writes:
            base = base._replace(
                reads=base.reads + self.collector.locate_files(to_file_accesses(call.reads), state),
                writes=base.writes + self.collector.locate_files(to_file_accesses(call.writes), state),
            )
        if stdin is UNKNOWN_VALUE and "xargs" in call.wrappers:
            base = base._replace(is_interactive=True)
        if call.program == UNKNOWN:
            self.collector.add_command(base._replace(unknown_reason="the program to run cannot be determined"), state)
            return ExitStates(state, state)
        if call.program in _SCRIPT_BUILTINS or self.catalog.get_spec(call.program).operands == "shell":
            outcome = self._interpret_shell(call, inner_state, stdin, base)
        else:
            outcome = self._interpret_program(call, inner_state, stdin, base)
        if _SAME_SHELL_WRAPPERS.issuperset(call.wrappers):
            return outcome
        propagates_status = outcome.on_success and _STATUS_MASKING_WRAPPERS.isdisjoint(call.wrappers)
        return ExitStates(
            state._replace(passed=outcome.on_success.passed) if outcome.on_success and propagates_status else state,
            state,
            outcome.output,
        )

    def _interpret_program(
        self, call: UnwrappedCommand, state: ShellState, stdin: ShellText, base: Command
    ) -> ExitStates:
        """Record the effects of a program other than a shell, and interpret the commands that it runs."""
        program, words = call.program, call.words[1:]
        spec = self.catalog.get_spec(program)
        if program in ("git", "find"):
            action = analyze_git(words) if program == "git" else analyze_find(words)
        else:
            action, spec = analyze_program(spec, words, stdin)
        apply_patterns(action, spec, stdin)
        if SECRET_SOURCE in base.input_from and _prints_secret(program, words, stdin):
            action.hazards.add("prints_secret")
        if action.remote_script:
            base = base._replace(is_interactive=self._add_remote_hazards(action, action.remote_script, stdin))
        elif stdin is UNKNOWN_VALUE and _starts_prompt(action, spec):
            base = base._replace(is_interactive=True)
        elif _forwards_input(action, stdin):
            base = base._replace(forwards_input=True)
        if spec.alias_of not in self.catalog.names:
            action.commands += filter(None, [find_embedded_command(words, self.catalog)])
        if program in ("at", "batch") and stdin.text != UNKNOWN:
            action.scripts.append(stdin)
        if program in ("cpio", "pax"):  # they take the names from their input
            action.reads += stdin.candidate_files
        inner_state = state
        if program == "git":
            variables = {**state.variables, **call.environment}
            action.scripts += [variables[name] for name in _GIT_COMMAND_VARIABLES if name in variables]
            if any(name.startswith(("GIT_CONFIG_KEY", "GIT_CONFIG_PARAMETERS")) for name in variables):
                action.scripts.append(UNKNOWN_VALUE)
            inner_state = (
                inner_state.enter_directory(variables["GIT_WORK_TREE"].text)
                if "GIT_WORK_TREE" in variables
                else inner_state
            )
        inner_state = inner_state.enter_directory(action.directory) if action.directory else inner_state
        if program == "git":
            base = base._replace(git=create_git_call(words, variables, inner_state))
        _add_deferred_scripts(action, words)
        command_index = self.collector.add_program_effects(
            action, base, inner_state, base.code_from | stdin.sources if action.executes_stdin else base.code_from
        )
        for script in action.scripts:
            self.interpret_in_subshell(self._parse_script_value(script, inner_state), inner_state, stdin)
        for command in filter(None, action.commands):
            with self.budget.enter_nesting_level():
                self.interpret_command(command, inner_state, stdin, Command(""), {})
        if program in ("trap", "alias"):
            self.collector.mark_concurrent(command_index, MAX_COMMANDS)
        is_builtin = "/" not in call.words[0].text
        ok, failed, _ = builtins.apply_builtin(program, words, state, stdin) if is_builtin else ExitStates(state, state)
        output = builtins.predict_output(program, words, state, stdin)
        if program == "git" and not {"GIT_DIR", "GIT_WORK_TREE"}.isdisjoint({*state.variables, *call.environment}):
            output = UNKNOWN_VALUE
        if action.listed_files:
            output = ShellText(UNKNOWN, candidate_files=self.collector.locate_files(action.listed_files, inner_state))
        return ExitStates(ok and ShellState(ok.directories, ok.variables, ok.passed | {command_index}), failed, output)

    def _add_remote_hazards(self, action: ProgramEffects, script: ShellText, stdin: ShellText) -> bool:
        """Add the hazards and queries of the remote `script` to `action`. Return whether it is interactive."""
        local_collector, self.collector = self.collector, CommandCollector(self.budget, self.catalog)
        state = ShellState(("~",), {"HOME": ShellText("~")})
        try:
            # An unknown part becomes an unset variable, whether or not it is inside single quotes.
            text = unmark_wildcards(script.text).replace(UNKNOWN, "'${?:+}'" if action.program != "ssh" else "${?:+}")
            with self.budget.enter_nesting_level():
                self.interpret_in_subshell(self.parser.parse_script(text), state, stdin)
            commands = self.collector.commands
        finally:
            self.collector = local_collector
        for command in commands:
            action.hazards |= {UNKNOWN} if command.unknown_reason else command.hazards
            action.queries += command.queries
            action.runs_sql |= command.runs_sql
            is_recursive = "-r" in command.flags or command.program == "find"
            if is_recursive and not all(_is_disposable_path(file.path) for file in command.deletes):
                action.hazards.add("deletes_data")
            if any(_is_system_path(file.path) for file in command.writes + command.deletes):
                action.hazards.add("changes_infrastructure")
        return any(command.is_interactive for command in commands)

    def _parse_script_value(self, text: ShellText, state: ShellState) -> Node:
        """Parse `text` as a script, recording an unanalyzable command if part of it is unknown."""
        # An unknown part is parsed as an unset variable, so that the rest is still analyzed.
        if UNKNOWN in text.text:
            self.collector.add_unknown_command("the text that is run as commands cannot be determined", state)
        return self.parser.parse_script(
            unmark_wildcards(text.text).replace(UNKNOWN, "${?:+}") if text.text != UNKNOWN else ""
        )

    def _interpret_shell(
        self, call: UnwrappedCommand, state: ShellState, stdin: ShellText, base: Command
    ) -> ExitStates:
        """Interpret a call of a shell, `eval` or `source`, including its script where that is known."""
        words = [word._replace(text="-" + word.text[1:]) if word.text[:1] == "+" else word for word in call.words[1:]]
        action = ProgramEffects(call.program, ParsedArguments(words, "o= O= rcfile,init-file=r", in_order=True))
        operands = call.words[len(call.words) - len(action.operands) :]
        script: ShellText | None = None
        if call.program == "eval":
            script = join_words(operands)
        elif action.args.has_flag("-c"):
            script = operands[0] if operands else UNKNOWN_VALUE
        elif not operands or action.args.has_flag("-s") or operands[0].text in STDIN_PATHS:
            script = None if action.args.has_flag("--version", "--help", "-n") else stdin
            base = base._replace(is_interactive=base.is_interactive or script is UNKNOWN_VALUE)
        else:
            action.code = operands[:1]
            action.add_reads(operands)
            base = base._replace(is_interactive=base.is_interactive or operands[0].text == TERMINAL_PATH)
            script = operands[0]._replace(text=UNKNOWN) if operands[0].text.startswith("/dev/fd/") else None
        if action.args.has_flag("-O"):
            self.collector.add_unknown_command("a shell option changes how commands are read", state)
        command_index = self.collector.add_program_effects(
            action, base, state, base.code_from | (script.sources if script else set())
        )
        if script is None:
            return ExitStates(state._replace(passed=state.passed | {command_index}), state)
        node, script_stdin = (
            self._parse_script_value(script, state),
            ShellText(UNKNOWN, stdin.sources) if script is stdin else stdin,
        )
        if call.program in _SCRIPT_BUILTINS:
            outcome = self.interpret_node(node, state.set_variables(call.environment), script_stdin)
            return (
                outcome
                if not call.environment
                else ExitStates(join_states(outcome.on_success, state), join_states(outcome.on_failure, state))
            )
        # Whether any other variable was exported is not tracked.
        inherited = {
            name: state.variables[name] for name in _INHERITED_VARIABLES if name in state.variables
        } | call.environment
        child_state = builtins.apply_shell_options(
            state._replace(variables=inherited), [word.text for word in call.words[1:]]
        )
        child_state = builtins.set_positional_parameters(
            child_state, operands[2:] if action.args.has_flag("-c") else None
        )
        if action.args.has_flag("-c") and len(operands) > 1:
            child_state = child_state.set_variables({"0": operands[1]})
        ok, _, output = self.interpret_in_subshell(node, child_state, script_stdin)
        return ExitStates(
            state._replace(passed=ok.passed) if ok and not action.args.has_flag("-n") else state, state, output
        )


def _starts_prompt(action: ProgramEffects, spec: ProgramSpec) -> bool:
    """Return whether the program `spec` reads commands from a terminal when it is run as in `action`."""
    if spec.operands == "interpreter" and spec.alias_of not in ("perl", "ruby") and action.args.has_flag("-i"):
        return True
    if not (spec.interactive or spec.sql_dialect or spec.remote or spec.operands in ("interpreter", "powershell")):
        return False
    if action.args.has_flag(*_NON_INTERACTIVE_FLAGS) or (action.args.has_flag("-v") and spec.alias_of != "python"):
        return False
    if spec.interactive:
        return spec.interactive is True or bool(match_patterns(spec.interactive, action.args, UNKNOWN_VALUE))
    if spec.sql_dialect:
        return spec.operands != "cloud" and not (action.queries or action.args.get_typed_values("r"))
    if spec.operands in ("interpreter", "powershell"):
        code = action.code[0].text if action.code else "-"
        return code in STDIN_PATHS or bool(action.executes_stdin and _find_input_call(code))
    return spec.remote and action.args.has_flag("-i", "--interactive", "--stdin")


def _prints_secret(program: str, words: list[ShellText], stdin: ShellText) -> bool:
    """Return whether `program` prints the value of a secret variable that is expanded in `words` or `stdin`."""
    values = words if program in ("echo", "printf") else [stdin] if program in _INPUT_FILTERS else []
    # A command's output, such as the response to an authenticated request, has that command as a further source.
    return program != "read" and any(value.sources == {SECRET_SOURCE} for value in values)


def _forwards_input(action: ProgramEffects, stdin: ShellText) -> bool:
    """Return whether `action` copies the standard input of the line to its output, a file or a variable."""
    paths = {file.path for file in action.reads}
    if TERMINAL_PATH in paths or stdin is not UNKNOWN_VALUE:
        return TERMINAL_PATH in paths
    if action.program in _INPUT_FILTERS and (not paths or "-" in [word.text for word in action.operands]):
        return True
    return not STDIN_PATHS.isdisjoint(paths)


def _add_deferred_scripts(action: ProgramEffects, words: list[ShellText]) -> None:
    """Add the scripts that `trap` and `alias` store to `action`.

    Add an unknown script for a `shopt` or `hash` that changes what later commands run.
    """
    if action.program == "trap":
        action.scripts += action.operands[:-1][:1]
    elif action.program == "alias":
        action.scripts += [ShellText(word.text.partition("=")[2] + f" {UNKNOWN}") for word in words if "=" in word.text]
    elif action.program == "shopt":
        action.scripts += [UNKNOWN_VALUE for word in words if _find_parsing_option(word.text)]
    elif action.program == "hash" and action.args.has_flag("-p"):
        action.scripts.append(UNKNOWN_VALUE)
