"""Collect the commands of a command line, with absolute file paths and the data flow between them."""

import posixpath
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from gatekeeper.matchers.programs.catalog import ProgramCatalog
from gatekeeper.matchers.shell.effects import ProgramEffects
from gatekeeper.matchers.shell.model import (
    MAX_COMMANDS,
    UNKNOWN,
    AnalysisBudget,
    Command,
    FileAccess,
    LimitExceededError,
    ShellText,
    get_sources,
    unmark_wildcards,
)
from gatekeeper.matchers.shell.state import ShellState

_SOCKETS = ("/dev/tcp/", "/dev/udp/")
_MAX_LINK_DEPTH = 8
_NO_SOURCES = frozenset[int]()
_SUMMARY_FLAGS = frozenset({"-c", "--count", "-q", "--quiet"})
_SECRET_INPUT_FLAGS = frozenset({"--password-stdin", "--with-token"})


class CommandCollector:
    """The commands found so far, and the links and file contents that they create."""

    def __init__(self, budget: AnalysisBudget, catalog: ProgramCatalog) -> None:
        self.commands: list[Command] = []
        self._budget, self._catalog = budget, catalog
        # Links that the line makes, which the disk does not show yet.
        self._links: list[tuple[str, str]] = []
        # By path, the commands whose output may be in that file.
        self._content_sources: dict[str, frozenset[int]] = {}

    def add_command(self, command: Command, state: ShellState, **fields: Any) -> int:
        """Append `command` with `fields` replaced, recording its data flow, and return its index."""
        index = len(self.commands)
        if index >= MAX_COMMANDS:
            raise LimitExceededError(f"the line runs more than the limit of {MAX_COMMANDS} commands")
        reads, writes = fields.get("reads", command.reads), fields.get("writes", command.writes)
        for file in reads + writes:
            if file.path.startswith(_SOCKETS):
                fields["network"] = True
        sources = command.input_from | self.get_content_sources(reads) if self._content_sources else command.input_from
        if writes:
            self.record_content_sources(writes, sources | {index})
        self.commands.append(command._replace(input_from=sources, passed=state.passed, span=(index, index), **fields))
        return index

    def record_content_sources(self, files: Iterable[FileAccess], sources: frozenset[int]) -> None:
        """Record that `files` may contain the output of the commands at the indices `sources`."""
        for file in files:
            for path in map(posixpath.normpath, (file.path, posixpath.join(file.path, file.entry))):
                self._content_sources[path] = sources | self._content_sources.get(path, frozenset())

    def add_input_sources(self, readers: list[int], sources: frozenset[int]) -> None:
        """Add `sources` to the input of the commands at the indices `readers`.

        Commands in `>(...)` are recorded before the command that writes to them.
        """
        for index in readers:
            command = self.commands[index]
            executes_input = self._catalog.get_spec(command.program).operands in ("interpreter", "powershell", "shell")
            code = command.code_from | sources if executes_input else command.code_from
            self.commands[index] = command._replace(input_from=command.input_from | sources, code_from=code)

    def conceal_output(self, start: int) -> None:
        """Remove `prints_secret` from the pipeline at the index `start` if its last command hides its input."""
        *sources, last = self.commands[start:] or [Command("")]
        # Any further command could copy the secret, as `tee` does.
        concealing_flags = _SUMMARY_FLAGS if last.program == "grep" else _SECRET_INPUT_FLAGS
        if len(sources) == 1 and (last.program == "wc" or not concealing_flags.isdisjoint(last.flags)):
            self.commands[start] = sources[0]._replace(hazards=sources[0].hazards - {"prints_secret"})

    def add_unknown_command(self, reason: str, state: ShellState) -> None:
        self.add_command(Command(UNKNOWN, unknown_reason=reason), state)

    def add_program_effects(
        self, action: ProgramEffects, base: Command, state: ShellState, code: frozenset[int]
    ) -> int:
        """Append the command for `action` and return its index. `base` has its redirections and wrappers."""
        if action.executes_url:
            code |= {len(self.commands)}
        reads, writes, args = base.reads, base.writes, action.args
        if action.reads:
            reads += self.locate_files(action.reads, state, is_read=True)
        if action.writes:
            writes += self.locate_files(action.writes, state)
        deletes = self.locate_files(action.deletes, state) if action.deletes else ()
        if action.code:
            code |= self.get_code_sources(action.code, state)
        if action.links:
            self._budget.consume_steps(len(action.links) * len(state.directories))
            for link, target in action.links:
                self._links += product(map(posixpath.normpath, state.locate_path(link)), state.locate_path(target))
        options = [
            (alias, unmark_wildcards(value.text)) for option, value in args.option_values for alias in option.aliases
        ]
        return self.add_command(
            base,
            state,
            subcommand=action.subcommand and unmark_wildcards(action.subcommand),
            flags=tuple(sorted(map(unmark_wildcards, args.flags))),
            operands=tuple([unmark_wildcards(value.text) for value in action.operands]),
            reads=reads,
            writes=writes,
            deletes=deletes,
            network=action.network,
            options=tuple(options),
            hazards=frozenset(action.hazards),
            queries=tuple(action.queries),
            runs_sql=action.runs_sql,
            directories=state.directories,
            code_from=code,
        )

    def get_code_sources(self, values: list[ShellText], state: ShellState) -> frozenset[int]:
        """Return the indices of the commands that produced `values`, or the files that they name."""
        sources = _NO_SOURCES.union(*map(get_sources, values))
        if not self._content_sources:
            return sources
        files = self.locate_files([FileAccess(value.text) for value in values], state)
        return sources | self.get_content_sources(files)

    def get_content_sources(self, files: Iterable[FileAccess]) -> frozenset[int]:
        """Return the indices of the commands whose output may be in `files`."""
        if not self._content_sources:
            return frozenset()
        return frozenset().union(*(self._content_sources.get(posixpath.normpath(file.path), ()) for file in files))

    def get_sources_since(self, start: int) -> frozenset[int]:
        """Return the indices of the commands from `start` on, and of those that supplied their input."""
        self._budget.consume_steps(len(self.commands) - start >> 2)
        return frozenset(range(start, len(self.commands))).union(*[c.input_from for c in self.commands[start:]])

    def mark_concurrent(self, start: int, end: int) -> None:
        """Mark the commands from index `start` on as unordered relative to those up to `end`."""
        for index in range(start, len(self.commands)):
            first, last = self.commands[index].span
            self.commands[index] = self.commands[index]._replace(span=(min(first, start), max(last, end)))

    def locate_files(
        self, files: Sequence[FileAccess], state: ShellState, *, is_read: bool = False
    ) -> tuple[FileAccess, ...]:
        """Join `files` to each possible working directory, following links that the line creates.

        `is_read` marks the results as read.
        """
        if not files:
            return ()
        located_files: dict[FileAccess, None] = {}
        for file in files:
            paths: Sequence[str] = state.locate_path(file.path)
            for _ in range(_MAX_LINK_DEPTH):
                self._budget.consume_steps(len(paths) * (1 + len(self._links) + (len(file.path) >> 6)))
                for path in paths:
                    located_files[FileAccess(path, *file[1:-1], is_read or file.is_read)] = None
                if not self._links:
                    break
                paths = [
                    target_path
                    for path in paths
                    for target_path in self._follow_created_links(path, file.follow_symlinks)
                ]
                if not paths:
                    break
            else:
                located_files[FileAccess(UNKNOWN)] = None
        return tuple(located_files)

    def _follow_created_links(self, path: str, follow_symlinks: bool) -> list[str]:
        """Return `path` with its first prefix that is a created link replaced by each target, or []."""
        names = path.split("/")
        self._budget.consume_steps(len(names) ** 2 >> 6)
        for count in range(1, len(names) + follow_symlinks):
            prefix = posixpath.normpath("/".join(names[:count]) or "/")
            if targets := [target for link, target in self._links if UNKNOWN not in link and link == prefix]:
                return ["/".join([target, *names[count:]]) for target in targets]
        return []
