"""`shell(s)`: a command line and its commands."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.parsed import git, paths
from gatekeeper.expr.parsed.lazy_field import LazyField
from gatekeeper.expr.parsed.shell_files import (
    STEPS_TO_EXPAND,
    UNKNOWN_FILE_MESSAGE,
    FileValue,
    create_unparsed_unknown,
    resolve_file,
)
from gatekeeper.expr.parsed.sql import SqlValue, deletes_data, has_destructive_statement
from gatekeeper.expr.parsed.sql import parse as parse_sql
from gatekeeper.expr.unknown import Unknown
from gatekeeper.expr.values import ParsedValue
from gatekeeper.expr.view import View
from gatekeeper.matchers import shell
from gatekeeper.matchers.git import repository
from gatekeeper.matchers.shell import UNKNOWN

_COMMON_FIELDS = frozenset({"reads", "writes", "deletes", "network", "passed", "hazards"})


_UNKNOWN_WORD_MESSAGE = "the expansion of a word in the command cannot be determined"
_UNKNOWN_DIRECTORY_MESSAGE = "the working directory of the command cannot be determined"
_begins_with_unknown = re.compile(rf"(?:^|;)\s*+{UNKNOWN}").search


class CommandValue(ParsedValue):
    """One command of a command line, as policy expressions see it."""

    kind = "a command"
    fields = (
        _COMMON_FIELDS
        | {"program", "subcommand", "flags", "options", "operands", "wrappers", "directory", "sql"}
        | {"input_from", "code_from", "earlier", "later"}
        | {"lost_work", "stash_commands", "stashed_settings", "pushes_default_branch"}
    )

    def __init__(self, line: "ShellValue", index: int, command: shell.Command) -> None:
        self._line, self._index, self._command = line, index, command
        self._unknowns = (
            [create_unparsed_unknown(command.unknown_reason)]
            if command.unknown_reason and line.reports_unknowns
            else []
        )
        self.program: Any = self._unknowns[0] if self._unknowns else command.program.replace(UNKNOWN, "")

    @LazyField
    def subcommand(self) -> Any:
        return self._unknowns[0] if self._unknowns else self._to_word_value(self._command.subcommand)

    @property
    def wrappers(self) -> list[str]:
        return list(self._command.wrappers)

    @property
    def network(self) -> Any:
        """Whether the command uses the network, or an Unknown."""
        if self._command.network is None and self._line.reports_unknowns:
            return self._line.create_unknown(_UNKNOWN_WORD_MESSAGE)
        return self._unknowns[0] if self._unknowns else bool(self._command.network)

    @property
    def key(self) -> str:
        """The command's index and text, which identify it within the line."""
        return f"{self._index}: {self}"

    def __str__(self) -> str:
        command = self._command
        return " ".join(filter(None, (command.program, command.subcommand, *command.operands))).replace(UNKNOWN, "…")

    def _to_word_value(self, text: str) -> Any:
        """Return `text`, or an Unknown if part of it is unknown and the line reports unknowns."""
        return (
            self._line.create_unknown(_UNKNOWN_WORD_MESSAGE)
            if UNKNOWN in text and self._line.reports_unknowns
            else text.replace(UNKNOWN, "…")
        )

    @LazyField
    def flags(self) -> list[Any]:
        """The command's flags, with an Unknown for each that cannot be determined."""
        flags = (flag for flag in self._command.flags if self._line.reports_unknowns or UNKNOWN not in flag)
        return [*map(self._to_word_value, flags), *self._unknowns]

    @LazyField
    def options(self) -> dict[str, list[Any]] | Unknown:
        """The values of each option, under every spelling. Unknown if an unknown word may be a further option."""
        if self._unknowns or (self._line.reports_unknowns and UNKNOWN in self._command.flags):
            return self._line.create_unknown(_UNKNOWN_WORD_MESSAGE)
        options: dict[str, list[Any]] = {}
        for name, text in self._command.options:
            # Most programs read `-n=a` as `-n a`.
            options.setdefault(name, []).append(self._to_word_value(text.removeprefix("=") or text))
        return options

    @LazyField
    def directory(self) -> paths.PathValue | Unknown:
        """The command's working directory, or an Unknown if it is undetermined or there are several."""
        match self._command.directories:
            case (directory,) if UNKNOWN not in directory:
                return paths.parse(self._line.view, shell.unmark_wildcards(directory), "/")
        return self._line.create_unknown(_UNKNOWN_DIRECTORY_MESSAGE)

    @LazyField
    def sql(self) -> list[SqlValue | Unknown]:
        """The parsed SQL queries that the command runs."""
        queries = [
            self._line.create_unknown(_UNKNOWN_WORD_MESSAGE)
            if UNKNOWN in text
            else parse_sql(self._line.view, shell.unmark_wildcards(text), dialect)
            for text, dialect in self._command.queries
        ]
        return [
            query for query in queries if self._line.reports_unknowns or type(query) is not Unknown
        ] + self._unknowns

    @LazyField
    def hazards(self) -> list[Any]:
        """The names of the command's hazards, including `deletes_data` if its SQL does so."""
        hazards = set(self._command.hazards)
        for text, dialect in self._command.queries:
            # An unknown part is taken for a name or a value, unless a statement begins with it.
            if _begins_with_unknown(text):
                hazards.add(UNKNOWN)
            if deletes_data(self._line.view, shell.unmark_wildcards(text).replace(UNKNOWN, "x"), dialect):
                hazards.add("deletes_data")
        if self._command.runs_sql:
            hazards.update(self._find_sql_file_hazards())
        if not self._line.reports_unknowns:
            hazards.discard(UNKNOWN)
        return [*map(self._to_word_value, sorted(hazards)), *self._unknowns]

    def _find_sql_file_hazards(self) -> Iterator[str]:
        """Yield the hazards of the SQL files that this database client reads, or that are piped to it."""
        view, commands = self._line.view, self._line.commands
        for source in (self, *self._line.get_commands(self._command.input_from)):
            for file in source.reads:
                if not isinstance(file, FileValue):
                    continue
                # The disk does not show yet what an earlier command of the line writes.
                if file.suffix == ".sql" and any(
                    str(other) == file.text
                    for c in commands[: source._index]
                    for other in c.writes
                    if type(other) is FileValue
                ):
                    yield UNKNOWN
                elif file.is_file:
                    view.consume_steps(STEPS_TO_EXPAND)
                    result = view.call_external("sql_file", has_destructive_statement, file.text)
                    yield from [UNKNOWN] if result is None else ["deletes_data"] if result else []

    @LazyField
    def operands(self) -> list[Any]:
        """The command's operands, with an Unknown for each that cannot be determined."""
        return [*map(self._to_word_value, self._command.operands), *self._unknowns]

    @LazyField
    def reads(self) -> list[FileValue | Unknown]:
        """The resolved files that the command reads, with an Unknown for each undetermined one."""
        return self._line.resolve_files(self._command.reads) + self._unknowns

    @LazyField
    def writes(self) -> list[FileValue | Unknown]:
        """The resolved files that the command writes, with an Unknown for each undetermined one."""
        return self._line.resolve_files(self._command.writes) + self._unknowns

    @LazyField
    def deletes(self) -> list[FileValue | Unknown]:
        """The resolved files that the command deletes, with an Unknown for each undetermined one."""
        return self._line.resolve_files(self._command.deletes) + self._unknowns

    @LazyField
    def _losses(self) -> list[git.Loss]:
        """The unsaved work that the command would destroy, by a git operation or by deleting files."""
        line, command = self._line, self._command
        if git.applies_patch(command):
            return list(git.find_patch_losses(line.view, line._line.commands, self._index))
        if command.git:
            return list(git.find_git_losses(line.view, line._line.commands, self._index))
        if not (targets := self.deletes if git.is_deletion(command) else git.is_truncation(command) and self.writes):
            return []
        files = [(file, file._file) for file in targets if isinstance(file, FileValue)]
        return list(git.find_deletion_losses(line.view, line._line.commands, self._index, files))

    @property
    def lost_work(self) -> list[Any]:
        """The sorted kinds of unsaved work, such as `unstaged`, that the command would destroy."""
        return [*sorted({loss.kind for loss in self._losses}), *self._unknowns]

    @LazyField
    def stash_commands(self) -> list[Any]:
        """The `git stash` commands that would save that work first."""
        return [*git.build_stash_commands(self._line.view, self._losses), *self._unknowns]

    @LazyField
    def stashed_settings(self) -> list[str]:
        """The host settings and gate files that the command would remove or revert, if it is a stash."""
        return git.find_stashed_settings(self._line.view, self._command)

    @property
    def pushes_default_branch(self) -> Any:
        """Whether the command is a git push that may update a remote's default branch."""
        line = self._line
        if self._unknowns:
            return self._unknowns[0]
        return git.pushes_default_branch(line.view, line._line.commands, self._index)

    @property
    def input_from(self) -> "list[CommandValue | Unknown]":
        """The commands whose output this command receives as input."""
        return self._line.get_commands(self._command.input_from)

    @property
    def code_from(self) -> "list[CommandValue | Unknown]":
        """The commands whose output this command runs as code."""
        return self._line.get_commands(self._command.code_from) + self._unknowns

    @property
    def passed(self) -> "list[CommandValue | Unknown]":
        """The commands that must have succeeded for this one to run."""
        return self._line.get_commands(self._command.passed)

    @property
    def earlier(self) -> "list[CommandValue | Unknown]":
        """The other commands of the line that may run before this one."""
        return [c for c in self._line.get_other_commands(self) if c._command.span[0] <= self._command.span[1]]

    @property
    def later(self) -> "list[CommandValue | Unknown]":
        """The other commands of the line that may run after this one."""
        return [c for c in self._line.get_other_commands(self) if c._command.span[1] >= self._command.span[0]]


class ShellValue(ParsedValue):
    """An analyzed command line, as policy expressions see it."""

    kind = "a command line"
    fields = _COMMON_FIELDS | {"text", "commands", "understood", "is_clear", "is_interactive"}

    def __init__(self, view: View, line: shell.CommandLine, *, reports_unknowns: bool = True) -> None:
        """Unless `reports_unknowns` is set, undetermined values are omitted instead of being Unknown."""
        self.view, self._line, self.reports_unknowns = view, line, reports_unknowns
        self._commands_key = object()

    def __str__(self) -> str:
        return self.text

    @property
    def text(self) -> str:
        return self._line.text

    @property
    def commands(self) -> list[CommandValue]:
        """The commands that the line may run. They refer to this line, so the view holds them, to avoid a cycle."""
        cache = self.view.variables
        if (commands := cache.get(self._commands_key)) is None:
            commands = [CommandValue(self, index, command) for index, command in enumerate(self._line.commands)]
            cache[self._commands_key] = commands
        return commands

    @LazyField
    def understood(self) -> "ShellValue":
        """The same command line with undetermined values omitted instead of reported as Unknown."""
        return ShellValue(self.view, self._line, reports_unknowns=False)

    @LazyField
    def reads(self) -> list[FileValue | Unknown]:
        """The distinct files that any command of the line reads."""
        return _merge_unique([command.reads for command in self.commands])

    @LazyField
    def writes(self) -> list[FileValue | Unknown]:
        """The distinct files that any command of the line writes."""
        return _merge_unique([command.writes for command in self.commands])

    @LazyField
    def deletes(self) -> list[FileValue | Unknown]:
        """The distinct files that any command of the line deletes."""
        return _merge_unique([command.deletes for command in self.commands])

    @LazyField
    def hazards(self) -> list[Any]:
        """The distinct hazards of all commands of the line."""
        return list(dict.fromkeys(hazard for command in self.commands for hazard in command.hazards))

    @property
    def network(self) -> Any:
        """Whether any command uses the network; an Unknown if none is known to and one is undetermined."""
        results = [command.network for command in self.commands if command.network is not False]
        return any(result is True for result in results) or next(iter(results), False)

    @property
    def passed(self) -> "list[CommandValue | Unknown]":
        """The commands that must have succeeded if the whole line succeeds."""
        return self.get_commands(self._line.passed)

    @property
    def is_interactive(self) -> bool:
        """Whether the line may run text from its standard input as commands."""
        return self._line.is_interactive

    @LazyField
    def is_clear(self) -> bool:
        """Whether every program, word and file in the line could be determined."""
        for command in self._line.commands if self.reports_unknowns else ():
            words = "".join([command.program, command.subcommand, *command.flags, *command.operands])
            files = command.reads + command.writes + command.deletes
            if UNKNOWN in words or (files and Unknown in map(type, self.resolve_files(files))):
                return False
        return True

    def create_unknown(self, reason: str) -> Unknown:
        """Return an Unknown for `reason`, naming the exceeded limit if there is one."""
        return create_unparsed_unknown(
            f"{reason} ({self._line.exceeded_limit})" if self._line.exceeded_limit else reason
        )

    def get_other_commands(self, command: CommandValue) -> list[CommandValue]:
        """Return the line's commands other than `command`, charging the step budget."""
        # Rules that compare commands in pairs must run out of steps before they take long.
        self.view.consume_steps(len(self.commands) ** 2)
        return [other for other in self.commands if other is not command]

    def get_commands(self, indices: frozenset[int]) -> list[Any]:
        return [self.commands[index] for index in sorted(indices) if index != shell.SECRET_SOURCE]

    def resolve_files(self, files: tuple[shell.FileAccess, ...]) -> list[Any]:
        """Return the FileValues for `files`, cached in the view."""
        cache = self.view.variables
        resolved_files: list[Any] = []
        for file in files:
            if (candidates := cache.get(cache_key := ("shell file", file))) is None:
                candidates = cache[cache_key] = (
                    [self.create_unknown(UNKNOWN_FILE_MESSAGE)]
                    if UNKNOWN in file.path
                    else resolve_file(self.view, file)
                )
            resolved_files += candidates if self.reports_unknowns else [c for c in candidates if type(c) is not Unknown]
        return resolved_files


def _merge_unique(lists: Iterable[list[Any]]) -> list[Any]:
    """Concatenate `lists`, removing duplicates by object identity."""
    return list({id(item): item for items in lists for item in items}.values())


def parse(view: View, value: Any) -> ShellValue:
    """Analyze the command line `value` with the working, home and temporary directories of `view`."""
    if isinstance(value, ShellValue):
        return value
    text, directory = values.require_string(value), paths.get_working_directory(view)
    needs_home = "~" in text or "HOME" in text or "cd" in text or "\\" in text or "eval" in text
    home = view.context.get("home") or (view.call_external("home", os.path.expanduser, "~") if needs_home else UNKNOWN)
    temp_directory = view.context.get("tmpdir") or "/tmp"
    needs_repository = directory and "--show-toplevel" in text
    root = view.call_external("repository root", repository.find_top_level, directory) if needs_repository else None
    environment = shell.ShellEnvironment(
        directory or UNKNOWN, values.require_string(home), values.require_string(temp_directory), root or UNKNOWN
    )
    line = shell.analyze_command_line(text, environment, view.program_catalog)
    return ShellValue(view, line)
