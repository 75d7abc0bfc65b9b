"""The data types of command line analysis, and its work budget."""

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

MAX_LENGTH = 256 * 1024
MAX_DEPTH = 48
MAX_COMMANDS = 500
MAX_STEPS = 30_000

# The placeholder for text that cannot be determined. No argument of a program can hold it.
UNKNOWN = "\0"
# A wildcard that the shell will expand is kept as a lone surrogate, apart from one that was quoted.
_WILDCARDS = "\ud800\ud801\ud802"
_MARK_WILDCARDS, _UNMARK_WILDCARDS = str.maketrans("*?[", _WILDCARDS), str.maketrans(_WILDCARDS, "*?[")
_ESCAPE_WILDCARDS = str.maketrans({"*": "[*]", "?": "[?]", "[": "[[]"})
is_glob = re.compile(f"[{_WILDCARDS}]").search


def mark_wildcards(text: str) -> str:
    """Replace the wildcards in the unquoted `text` with markers, to distinguish them from quoted ones."""
    return text.translate(_MARK_WILDCARDS) if "*" in text or "?" in text or "[" in text else text


def unmark_wildcards(text: str) -> str:
    """Replace the wildcard markers in `text` with the original characters."""
    return text if text.isascii() else text.translate(_UNMARK_WILDCARDS)


def to_fnmatch_pattern(text: str) -> str:
    """Convert `text` to an `fnmatch` pattern in which only the marked wildcards are active."""
    return unmark_wildcards(text.translate(_ESCAPE_WILDCARDS).replace("\ud802^", "\ud802!"))


STDIN_PATHS = frozenset({"-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"})
TERMINAL_PATH = "/dev/tty"
# Among the `sources` of a text, this stands for an environment variable that is named like a secret.
SECRET_SOURCE = -1
is_secret_variable = re.compile(
    r"[A-Z0-9_]*(TOKEN|SECRET|PASSWORD|PASSWD|_PASS|_PAT|(API|ACCESS|SECRET|PRIVATE|SERVICE_ROLE)_?KEY|DATABASE_URL)"
).fullmatch


class ShellEnvironment(NamedTuple):
    """The directories with which a command line starts. Any of them may be UNKNOWN."""

    working_directory: str
    home: str
    temp_directory: str
    # The top level of the git working tree that contains `working_directory`.
    repository_root: str = UNKNOWN


class FileAccess(NamedTuple):
    """A path that a command reads, writes or deletes, and the extent of the access."""

    path: str
    # "file": only itself; "tree": all that is below it too; "some": whatever is found below it.
    extent: str = "file"
    # With "some": globs of which a path component must match one, as after `find -name`.
    name_globs: tuple[str, ...] = ()
    # False if a link in the last component is itself the target, as for `rm`.
    follow_symlinks: bool = True
    # A copy into what may be a directory: if it is one, this name in it is meant.
    entry: str = ""
    # Globs for the names below it that are left out, as after `--exclude`.
    excluded_globs: tuple[str, ...] = ()
    is_read: bool = False


class ShellText(NamedTuple):
    """A word, a variable's value or a stream."""

    text: str
    # The indices of the commands that it came from.
    sources: frozenset[int] = frozenset()
    # For a text that is unknown, but names files among these.
    candidate_files: tuple[FileAccess, ...] = ()


get_sources = attrgetter("sources")


class Query(NamedTuple):
    """SQL text that a database client runs."""

    text: str
    dialect: str


class GitCall(NamedTuple):
    """The possible directories of a git command, and its words from the subcommand on."""

    directories: tuple[str, ...]
    words: tuple[ShellText, ...]


class Command(NamedTuple):
    """One analyzed command: its words, file accesses and data flow."""

    program: str
    subcommand: str = ""
    flags: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()
    reads: tuple[FileAccess, ...] = ()
    writes: tuple[FileAccess, ...] = ()
    deletes: tuple[FileAccess, ...] = ()
    # None if undetermined.
    network: bool | None = False
    # These three hold indices of commands.
    input_from: frozenset[int] = frozenset()
    code_from: frozenset[int] = frozenset()
    passed: frozenset[int] = frozenset()
    # The first and last index whose command it may overlap, in a pipe, a loop or the background.
    span: tuple[int, int] = (0, 0)
    # Why nothing is known of it, if so.
    unknown_reason: str = ""
    # Each spelling of an option, with one of its values.
    options: tuple[tuple[str, str], ...] = ()
    # UNKNOWN stands for a hazard that depends on an unknown word. The hazards of `queries` are not included.
    hazards: frozenset[str] = frozenset()
    queries: tuple[Query, ...] = ()
    # The working directories that it may have.
    directories: tuple[str, ...] = ()
    git: GitCall | None = None
    # Whether it runs whatever arrives on the standard input of the line, as a bare `bash` or `psql` does.
    is_interactive: bool = False
    # Whether it copies that input to its output, a file or a variable, as a bare `cat` or `read` does.
    forwards_input: bool = False
    # Whether it is a database client, which runs the SQL in the files that it reads or is piped.
    runs_sql: bool = False


class CommandLine(NamedTuple):
    """The result of analyzing a command line."""

    commands: tuple[Command, ...]
    # The commands that have succeeded if the line has.
    passed: frozenset[int]
    # The limit that has left some word unknown, if any.
    exceeded_limit: str = ""
    text: str = ""

    @property
    def is_interactive(self) -> bool:
        return runs_standard_input(self.commands)


def runs_standard_input(commands: Sequence[Command]) -> bool:
    """Return whether a line of `commands` may run text from its standard input, directly or as in `cat | sh`."""
    return any(command.is_interactive for command in commands) or (
        any(command.forwards_input for command in commands)
        and any(command.code_from - {SECRET_SOURCE} or command.unknown_reason for command in commands)
    )


class ShellParseError(Exception):
    """A script cannot be parsed reliably as bash would parse it."""


class LimitExceededError(Exception):
    """A limit was exceeded, so the rest of the command line is not analyzed."""


class AnalysisBudget:
    """Limits analysis by step count instead of time, so that replay is deterministic."""

    def __init__(self) -> None:
        self._steps = self._depth = 0
        self.exceeded_limit = ""

    @property
    def remaining_steps(self) -> int:
        return MAX_STEPS - self._steps

    def consume_steps(self, steps: int = 1) -> None:
        """Count `steps`, and raise LimitExceededError past MAX_STEPS."""
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise LimitExceededError(f"reading the command takes more than the limit of {MAX_STEPS:,} steps")

    def enter_nesting_level(self, steps: int = 1) -> "AnalysisBudget":
        """Count `steps`, and one nesting level for the `with` block. Raise LimitExceededError past MAX_DEPTH."""
        self.consume_steps(steps)
        if self._depth >= MAX_DEPTH:
            raise LimitExceededError(f"the command is nested deeper than the limit of {MAX_DEPTH}")
        self._depth += 1
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        """Leave the nesting level that `enter_nesting_level` counted."""
        self._depth -= 1
