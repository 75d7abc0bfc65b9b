"""Static analysis of a bash command line, without running it or accessing the file system.

`analyze_command_line` parses the text with tree-sitter, interprets every execution path abstractly, and returns a
`CommandLine` of `Command`s, each with its `FileAccess`es. UNKNOWN marks text that cannot be determined. Only the `disk`
module reads the file system, and callers invoke it separately.
"""

from gatekeeper.matchers.shell.model import (
    SECRET_SOURCE,
    UNKNOWN,
    Command,
    CommandLine,
    FileAccess,
    Query,
    ShellEnvironment,
    is_glob,
    to_fnmatch_pattern,
    unmark_wildcards,
)
from gatekeeper.matchers.shell.walk import analyze_command_line

__all__ = [
    "SECRET_SOURCE",
    "UNKNOWN",
    "Command",
    "CommandLine",
    "FileAccess",
    "Query",
    "ShellEnvironment",
    "analyze_command_line",
    "is_glob",
    "to_fnmatch_pattern",
    "unmark_wildcards",
]
