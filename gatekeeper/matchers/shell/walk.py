"""Interpret every execution path of a script abstractly, recording the commands on it."""

import re
from functools import lru_cache
from itertools import count

from gatekeeper.matchers.programs.catalog import ProgramCatalog
from gatekeeper.matchers.shell import builtins, syntax
from gatekeeper.matchers.shell.calls import CommandInterpreter
from gatekeeper.matchers.shell.effects import to_file_accesses
from gatekeeper.matchers.shell.expansion import WordExpander
from gatekeeper.matchers.shell.model import (
    MAX_COMMANDS,
    MAX_LENGTH,
    STDIN_PATHS,
    TERMINAL_PATH,
    UNKNOWN,
    Command,
    CommandLine,
    FileAccess,
    LimitExceededError,
    ShellEnvironment,
    ShellText,
    is_glob,
)
from gatekeeper.matchers.shell.state import UNKNOWN_VALUE, ExitStates, ShellState, join_states
from gatekeeper.matchers.shell.syntax import Node, Word

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[[^=]*\])?\+?=", re.ASCII).match
_MAX_LOOP_VALUES = 32
_UNREACHABLE = ExitStates(None, None)
_NO_REDIRECTS = Command("")
_DEFINED = ShellText("defined")


def analyze_command_line(text: str, environment: ShellEnvironment, catalog: ProgramCatalog) -> CommandLine:
    """Return the commands that the bash command line `text` may run when started in `environment`."""
    if len(text) > MAX_LENGTH:
        return _create_unknown_line(text, f"the command is longer than the limit of {MAX_LENGTH:,} characters")
    if UNKNOWN in text or is_glob(text):
        return _create_unknown_line(text, "the command holds a character that no shell takes")
    return _analyze_cached(text, environment, catalog)


def _create_unknown_line(text: str, reason: str) -> CommandLine:
    """Return a command line that consists of one unanalyzable command, with `reason`."""
    return CommandLine((Command(UNKNOWN, unknown_reason=reason),), frozenset(), text=text)


@lru_cache(maxsize=32)
def _analyze_cached(text: str, environment: ShellEnvironment, catalog: ProgramCatalog) -> CommandLine:
    """Parse and interpret `text`. If a limit is exceeded, end the result with an unknown command."""
    interpreter = _ScriptInterpreter(catalog)
    start = ShellState(
        (environment.working_directory,),
        {
            "HOME": ShellText(environment.home),
            "TMPDIR": ShellText(environment.temp_directory),
            builtins.get_repository_key(environment.working_directory): ShellText(environment.repository_root),
        },
    )
    try:
        ok = interpreter.interpret_in_subshell(interpreter.parser.parse_script(text), start, UNKNOWN_VALUE).on_success
        interpreter.interpret_uncalled_functions()
    except LimitExceededError as error:
        rest = Command(UNKNOWN, unknown_reason=str(error), span=(0, MAX_COMMANDS))
        return CommandLine((*interpreter.collector.commands, rest), frozenset(), text=text)
    return CommandLine(
        tuple(interpreter.collector.commands), ok.passed if ok else frozenset(), interpreter.budget.exceeded_limit, text
    )


class _ScriptInterpreter(CommandInterpreter):
    """Interprets control flow: lists, pipelines, branches, loops and functions."""

    def __init__(self, catalog: ProgramCatalog) -> None:
        super().__init__(catalog)
        self._functions: dict[str, list[Node]] = {}
        self._uncalled_functions: dict[int, tuple[Node, ShellState]] = {}
        # The commands in `>(...)` that wait for the command around them.
        self._readers: list[int] = []
        # By `exit`, `return` and `break`: the states at each occurrence.
        self._early_exits: dict[str, list[ExitStates]] = {"exit": [], "return": [], "break": []}

    def interpret_node(self, node: Node, state: ShellState | None, stdin: ShellText) -> ExitStates:
        """Interpret `node` from `state`, recording its commands, and return the states on success and failure."""
        if state is None:
            return _UNREACHABLE
        with self.budget.enter_nesting_level(1 + (len(state.variables) >> 3)):
            match node:
                case syntax.SimpleCommand():
                    return self._interpret_simple_command(node, state, stdin)
                case syntax.CommandList():
                    return self._interpret_command_list(node, state, stdin)
                case syntax.Pipeline():
                    return self._interpret_pipeline(node, state, stdin)
                case syntax.Enclosed():
                    return self._interpret_enclosed(node, state, stdin)
                case syntax.Redirected():
                    return self._interpret_redirected(node, state, stdin)
                case syntax.Branch():
                    ok, failed, _ = self.interpret_node(node.condition, state, stdin)
                    return _join_exit_states(
                        self._interpret_even_if_unreachable(node.then, ok, state, stdin),
                        self._interpret_even_if_unreachable(node.otherwise, failed, state, stdin),
                    )
                case syntax.Loop():
                    return self._interpret_loop(node, state, stdin)
                case syntax.FunctionDefinition():
                    self._functions.setdefault(node.name, []).append(node.body)
                    self._uncalled_functions[id(node.body)] = node.body, state
                    return ExitStates(state.set_variables({f"{node.name}()": _DEFINED}), None)
                case syntax.UnparsedScript():
                    self.collector.add_unknown_command(node.reason, state)
                    return ExitStates(state, state)

    def _interpret_even_if_unreachable(
        self, node: Node, state: ShellState | None, fallback: ShellState, stdin: ShellText
    ) -> ExitStates:
        """Interpret `node` from `state`. If that is None, use `fallback` and discard the resulting states."""
        outcome = self.interpret_node(node, state or fallback, stdin)
        return outcome if state else _UNREACHABLE

    def _interpret_catching_exit(self, keyword: str, node: Node, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret `node`, merging in the states at each `keyword` (exit, return or break) inside it."""
        outer, self._early_exits[keyword] = self._early_exits[keyword], []
        outcome = self.interpret_node(node, state, stdin)
        early_exits, self._early_exits[keyword] = self._early_exits[keyword], outer
        if keyword == "break":  # it may leave several loops
            outer += early_exits
        return _join_exit_states(outcome, *early_exits) if early_exits else outcome

    def interpret_in_subshell(self, node: Node, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret `node` without keeping its changes to variables or directory; `exit` ends only it."""
        ok, _, output = self._interpret_catching_exit("exit", node, state, stdin)
        return ExitStates(ok and ShellState(state.directories, state.variables, ok.passed), state, output)

    def interpret_uncalled_functions(self) -> None:
        """Interpret the functions that were defined but not called, since a later line may call them."""
        while self._uncalled_functions:
            body, state = self._uncalled_functions.popitem()[1]
            self.interpret_in_subshell(body, builtins.set_positional_parameters(state, None), UNKNOWN_VALUE)

    def _interpret_command_list(self, node: syntax.CommandList, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret each command of `node` from the state that its `;`, `&&` or `||` selects."""
        outcome = ExitStates(state, None)
        for operator, command in node.items:
            start = (
                {"&&": outcome.on_success, "||": outcome.on_failure}[operator]
                if operator != ";"
                else outcome.merged_state
            )
            state = start or state
            ok, failed, _ = self._interpret_even_if_unreachable(command, start, state, stdin)
            outcome = ExitStates(
                join_states(ok, outcome.on_success if operator == "||" else None),
                join_states(failed, outcome.on_failure if operator == "&&" else None),
            )
        return outcome

    def _interpret_pipeline(self, node: syntax.Pipeline, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret each stage in a subshell with the previous one's output, and mark the stages concurrent."""
        start, passed = len(self.collector.commands), state.passed
        for stage in node.stages:
            first = len(self.collector.commands)
            ok, _, output = self.interpret_in_subshell(stage, state, stdin)
            sources = self.collector.get_sources_since(first) | stdin.sources
            stdin = ShellText(output.text, sources, output.candidate_files)
            passed = (passed if builtins.has_option(state, "pipefail") else state.passed) | (ok or state).passed
        self.collector.mark_concurrent(start, len(self.collector.commands) - 1)
        if _writes_only_to_pipe(node.stages[0]):
            self.collector.conceal_output(start)
        return ExitStates(ShellState(state.directories, state.variables, passed), state, stdin)

    def _interpret_enclosed(self, node: syntax.Enclosed, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret a negated, subshell or background command. A background one overlaps all later commands."""
        if node.kind == "!":
            ok, failed, _ = self.interpret_node(node.body, state, stdin)
            return ExitStates(failed, ok)
        start = len(self.collector.commands)
        outcome = self.interpret_in_subshell(node.body, state, stdin)
        if node.kind == "(":
            return outcome
        self.collector.mark_concurrent(start, MAX_COMMANDS)
        return ExitStates(state, None)

    def _interpret_loop(self, node: syntax.Loop, state: ShellState, stdin: ShellText) -> ExitStates:
        """Interpret the loop body for each known value, or else until the shell state stops changing."""
        expander = self._create_expander(state, stdin)
        values = [value for word in node.words for value in expander.expand_fields(word)]
        if len(values) > _MAX_LOOP_VALUES:
            values = [ShellText(UNKNOWN)]
            self.budget.exceeded_limit = f"a `for` list is past the limit of {_MAX_LOOP_VALUES} words"
        start, state = len(self.collector.commands), expander.state
        has_known_values = bool(values) and not any(UNKNOWN in value.text or is_glob(value.text) for value in values)
        # Iterate until the state reaches a fixed point.
        for iteration in count():
            before = state
            for value in values or [UNKNOWN_VALUE]:
                entered = state.set_variables({node.variable: value})
                after = self._interpret_catching_exit("break", node.body, entered, stdin).merged_state
                state = join_states(state, after) or state
            if has_known_values or _get_fixpoint_key(state) == _get_fixpoint_key(before):
                break
            if iteration and state.directories != before.directories:
                state = state._replace(directories=(UNKNOWN,))
        self.collector.mark_concurrent(start, len(self.collector.commands) - 1)
        return ExitStates(state, state)

    def _create_expander(self, state: ShellState, stdin: ShellText) -> WordExpander:
        """Return a word expander for `state` that interprets command and process substitutions."""

        def substitute(part: syntax.Substitution, state: ShellState) -> ShellText:
            """Interpret the substitution `part`, and return its output, or a `/dev/fd` path for a process
            substitution.
            """
            start = len(self.collector.commands)
            output = self.interpret_in_subshell(part.script, state, UNKNOWN_VALUE if part.kind == ">" else stdin).output
            sources = self.collector.get_sources_since(start)
            if part.kind == "$":
                return ShellText(output.text.rstrip("\n"), sources, output.candidate_files)
            self.collector.mark_concurrent(start, len(self.collector.commands))
            if part.kind == ">":
                self._readers += range(start, len(self.collector.commands))
            return ShellText("/dev/fd/63", sources)

        return WordExpander(state, substitute, self.budget)

    def _apply_redirects(
        self, redirects: tuple[syntax.Redirect, ...], expander: WordExpander, stdin: ShellText
    ) -> tuple[Command, ShellText]:
        """Return a Command with only the file accesses of `redirects`, and the resulting standard input."""
        if not redirects:
            return _NO_REDIRECTS, stdin
        reads, writes = list[FileAccess](), list[FileAccess]()
        for operator, target, descriptor in redirects:
            if operator == "<<":
                text = expander.expand_unsplit(target)
                stdin = text if descriptor in ("", "0") else ShellText(UNKNOWN, text.sources | stdin.sources)
                continue
            values = expander.expand_fields(target)
            if operator in (">&", "<&"):
                values = [value for value in values if not re.fullmatch(r"\d*-?", value.text)]
            located_files = self.collector.locate_files(to_file_accesses(values), expander.state)
            if operator.startswith("<"):
                reads += located_files
                sources = self.collector.get_content_sources(located_files).union(*(value.sources for value in values))
                paths = {value.text for value in values}
                keeps_input = descriptor not in ("", "0") or paths <= STDIN_PATHS
                # UNKNOWN_VALUE itself, by identity, is the standard input of the line.
                is_line_input = TERMINAL_PATH in paths or (stdin is UNKNOWN_VALUE and keeps_input and not sources)
                stdin = UNKNOWN_VALUE if is_line_input else ShellText(UNKNOWN, sources)
            else:
                writes += located_files
        return Command("", reads=tuple(reads), writes=tuple(writes)), stdin

    def _interpret_redirected(self, node: syntax.Redirected, state: ShellState, stdin: ShellText) -> ExitStates:
        """Record the redirections of the compound command `node`, and interpret its body with them."""
        base, stdin = self._apply_redirects(node.redirects, self._create_expander(state, stdin), stdin)
        start = self.collector.add_command(base, state)
        ok, failed, _ = self.interpret_node(node.body, state, stdin)
        self.collector.record_content_sources(base.writes, self.collector.get_sources_since(start))
        return ExitStates(ok, join_states(failed, state))

    def _interpret_simple_command(self, node: syntax.SimpleCommand, state: ShellState, stdin: ShellText) -> ExitStates:
        """Expand the assignments, words and redirections of `node`, and interpret the resulting command."""
        outer, self._readers = self._readers, []
        expander = self._create_expander(state, stdin)
        first = 0
        while first < len(node.words) and _is_assignment(node.words[first]):
            first += 1
        words: list[ShellText] = []
        for word in node.words[first:]:
            if words and words[0].text in builtins.DECLARATION_BUILTINS and _is_assignment(word):
                words.append(expander.expand_unsplit(word))
            else:
                words += expander.expand_fields(word)
        base, stdin = self._apply_redirects(node.redirects, expander, stdin)
        state, assignments = expander.state, {}
        for word in node.words[:first]:
            target, value = _expand_assignment(word, expander)
            expander.state = builtins.assign_variable(expander.state, target, value)
            assignments[target] = value
        readers, self._readers = self._readers, outer
        start = len(self.collector.commands)
        if not words:
            if node.redirects:
                is_truncation = any(redirect.operator in (">", ">|") for redirect in node.redirects)
                self.collector.add_command(base._replace(program=":") if is_truncation else base, state)
            return ExitStates(expander.state, expander.state)
        outcome = self._invoke_function_or_command(words, state, stdin, base, assignments)
        if readers or base.writes:
            self.collector.add_input_sources(readers, self.collector.get_sources_since(start))
            self.collector.record_content_sources(base.writes, self.collector.get_sources_since(start))
        if node.redirects:
            return ExitStates(
                outcome.on_success,
                join_states(outcome.on_failure, state),
                UNKNOWN_VALUE if base.writes else outcome.output,
            )
        return outcome

    def _invoke_function_or_command(
        self,
        words: list[ShellText],
        state: ShellState,
        stdin: ShellText,
        base: Command,
        assignments: dict[str, ShellText],
    ) -> ExitStates:
        """Interpret `words` as a shell function, a command or both, and record any early exit."""
        name = words[0].text
        outcomes = []
        for body in tuple(self._functions.get(name, ())):
            self._uncalled_functions.pop(id(body), None)
            function_state = builtins.set_positional_parameters(state.set_variables(assignments), words[1:])
            ok, failed, _ = self._interpret_catching_exit("return", body, function_state, stdin)
            outcomes.append(ExitStates(_merge_function_state(ok, state), _merge_function_state(failed, state)))
        if state.variables.get(f"{name}()") == _DEFINED:
            if base.reads or base.writes:
                self.collector.add_command(base, state)
            return _join_exit_states(*outcomes)
        outcome = self.interpret_command(words, state, stdin, base, assignments)
        if name in ("break", "continue"):
            self._early_exits["break"].append(ExitStates(state, None))
        elif name in ("exit", "return") or (name == "exec" and len(words) > 1):
            fails = len(words) > 1 and re.fullmatch(r"[1-9]\d?", words[1].text)
            exit_states = ExitStates(None if fails else outcome.on_success, state)
            self._early_exits["return" if name == "return" else "exit"].append(exit_states)
            if name == "exit" and not outcomes:
                return _UNREACHABLE
        return _join_exit_states(outcome, *outcomes) if outcomes else outcome


def _join_exit_states(*outcomes: ExitStates) -> ExitStates:
    """Merge the success states, and separately the failure states, of all `outcomes`."""
    return ExitStates(
        join_states(*(outcome.on_success for outcome in outcomes)),
        join_states(*(outcome.on_failure for outcome in outcomes)),
    )


def _merge_function_state(end: ShellState | None, before: ShellState) -> ShellState | None:
    """Return `end` with the variables that differ from `before` unknown, since they may be local."""
    both = join_states(end, before)
    return end and both and end._replace(variables=both.variables)


def _get_fixpoint_key(state: ShellState) -> tuple[object, ...]:
    """Return the parts of `state` that are compared to detect that a loop has converged."""
    return state.directories, {name: value.text for name, value in state.variables.items() if value.text != UNKNOWN}


def _writes_only_to_pipe(stage: syntax.Node) -> bool:
    """Return whether `stage` of a pipeline is a simple command whose standard output is not redirected."""
    return isinstance(stage, syntax.SimpleCommand) and all(
        operator.startswith("<") or descriptor == "2" for operator, _, descriptor in stage.redirects
    )


def _is_assignment(word: Word) -> bool:
    """Return whether `word` starts with an unquoted `name=`, `name+=` or `name[index]=`."""
    first = word[0] if word else None
    return type(first) is syntax.Text and not first.quoted and bool(_ASSIGNMENT(first.text))


def _expand_assignment(word: Word, expander: WordExpander) -> tuple[str, ShellText]:
    """Return the target of the assignment `word` and its expanded value."""
    first = word[0]
    assert isinstance(first, syntax.Text)
    target, _, text = first.text.partition("=")
    return target, expander.expand_unsplit((syntax.Text(text, False), *word[1:]))
