"""The effects of one program invocation, and helpers that turn its words into file accesses."""

import posixpath
from collections.abc import Iterable, Sequence

from gatekeeper.matchers.shell.model import FileAccess, Query, ShellText, mark_wildcards
from gatekeeper.matchers.shell.options import ParsedArguments

CURRENT_DIRECTORY = ShellText(".")
# A glob that no file's name matches.
UNMATCHABLE_GLOB = "/"


class ProgramEffects:
    """The effects of one program invocation. Paths are not yet joined to the working directory."""

    def __init__(self, program: str, args: ParsedArguments) -> None:
        self.program, self.args, self.operands = program, args, args.operands
        self.subcommand = ""
        self.reads: list[FileAccess] = []
        self.writes: list[FileAccess] = []
        self.deletes: list[FileAccess] = []
        self.network: bool | None = False
        # Its working directory, as set by `git -C`.
        self.directory = ""
        # The files that its output names.
        self.listed_files: list[FileAccess] = []
        # The (link, target) pair of each link that it creates.
        self.links: list[tuple[str, str]] = []
        # The source of the code that it runs: words, its input, or what it downloads.
        self.code: list[ShellText] = []
        self.executes_stdin = self.executes_url = False
        # Shell text and commands that it runs in turn.
        self.scripts: list[ShellText] = []
        self.commands: list[list[ShellText]] = []
        # UNKNOWN stands for a hazard that depends on an unknown word.
        self.hazards: set[str] = set()
        # The operands that are SQL, and all of the SQL that it runs.
        self.sql: list[ShellText] = []
        self.queries: list[Query] = []
        self.runs_sql = False
        # The shell text that it runs in a container or on another host.
        self.remote_script: ShellText | None = None
        for option, value in args.option_values:
            if option.value_kind == "d":
                self.directory = posixpath.join(self.directory, value.text)
            elif option.value_kind == "sh":
                self.scripts.append(value)
            elif option.value_kind == "remote":
                self.remote_script = join_words([self.remote_script or ShellText(""), ShellText("\n"), value])
            elif option.value_kind in ("r", "w"):
                (self.add_reads if option.value_kind == "r" else self.add_writes)([value])

    def add_reads(self, values: Iterable[ShellText], extent: str = "file") -> None:
        self.reads += to_file_accesses(values, extent)

    def add_writes(self, values: Iterable[ShellText], extent: str = "file") -> None:
        self.writes += to_file_accesses(values, extent)

    def add_deletes(self, values: Iterable[ShellText], extent: str = "tree") -> None:
        """Record `values` as deleted, without following a symbolic link in the last component."""
        self.deletes += [file._replace(follow_symlinks=False) for file in to_file_accesses(values, extent)]


def to_file_accesses(values: Iterable[ShellText], extent: str = "file", names: Sequence[str] = ()) -> list[FileAccess]:
    """Return the file accesses that `values` name, skipping empty words and `-`."""
    files: list[FileAccess] = []
    for value in values:
        if value.text not in ("", "-"):
            files += value.candidate_files or [FileAccess(value.text, extent, tuple(names))]
    return files


def build_search_accesses(roots: Sequence[ShellText], names: Sequence[str]) -> list[FileAccess]:
    """Return the accesses of a recursive search of `roots` for the globs `names`.

    Each name also counts as a file in each root, so that rules on file names match it.
    """
    root_accesses = to_file_accesses(roots or [CURRENT_DIRECTORY], "some", names)
    globs = [mark_wildcards(name) for name in names[:16] if name not in ("", UNMATCHABLE_GLOB)]
    return root_accesses + [
        FileAccess(posixpath.join(root.path, glob)) for root in root_accesses[:16] for glob in globs
    ]


def extract_subcommand(action: ProgramEffects) -> None:
    """Move the first operand of `action` to its subcommand."""
    if action.operands:
        action.subcommand, action.operands = action.operands[0].text, action.operands[1:]


def join_words(words: list[ShellText]) -> ShellText:
    """Return `words` joined by spaces, with the union of their sources."""
    return ShellText(" ".join(word.text for word in words), frozenset().union(*(word.sources for word in words)))


def quote_shell_word(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"
