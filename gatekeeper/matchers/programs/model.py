"""The specification of a program, and the names that it may use."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Hazard = Literal[
    "discards_work", "deletes_data", "changes_infrastructure", "publishes", "kills_processes", "prints_secret"
]
# What a program does with its operands. From `interpreter` on, each names the syntax of one family of programs.
OperandKind = Literal[
    "read", "text", "write", "edit", "delete", "sql", "database", "script",
    "interpreter", "shell", "copy", "cloud", "download", "archive", "compress", "permissions", "list", "serve",
    "awk", "crontab", "dd", "diff", "fd", "grep", "jq", "patch", "powershell", "sed", "tar", "tmux", "uniq", "unzip",
    "zip",
]  # fmt: skip

Entry = Mapping[str, Any]


class ProgramSpec(NamedTuple):
    """A program or subcommand. `gatekeeper.policy.programs.ProgramEntry` describes and validates each field."""

    alias_of: str = ""
    options: str = ""
    single_dash: bool = False
    has_subcommand: bool = False
    operands: OperandKind = "read"
    code_options: tuple[str, ...] = ()
    sql_dialect: str = ""
    rewrites: bool | tuple[str, ...] = False
    wraps: int | None = None
    remote: bool = False
    package_binary: bool = False
    network: bool | tuple[str, ...] = False
    interactive: bool | tuple[str, ...] = False
    dry_run: tuple[str, ...] = ()
    hazards: Mapping[Hazard, tuple[str, ...]] = {}
    harmless: tuple[str, ...] = ()
    subcommands: Mapping[str, Entry] = {}

    def merge_entry(self, entry: Entry) -> "ProgramSpec":
        """Return this specification with the settings of `entry`. Options, lists and mappings are extended."""
        changes = {key: _merge_values(getattr(self, key), value) for key, value in entry.items() if key != "extends"}
        if "options" in entry:
            changes["options"] = f"{self.options} {entry['options']}"
        return self._replace(**changes)


def _merge_values(old: Any, new: Any) -> Any:
    """Return the setting `old` extended by `new`: lists are concatenated, mappings merged, scalars replaced."""
    if isinstance(new, list | tuple):
        return True if old is True else (*(old or ()), *new)
    if isinstance(new, dict):
        old = old or {}
        return {**old, **{key: _merge_values(old.get(key), value) for key, value in new.items()}}
    return new
