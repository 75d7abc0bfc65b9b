"""Apply the patterns of a program's specification: its network use, hazards and dry runs."""

import re

from gatekeeper.matchers.programs.model import ProgramSpec
from gatekeeper.matchers.shell.effects import ProgramEffects
from gatekeeper.matchers.shell.model import UNKNOWN, Query, ShellText
from gatekeeper.matchers.shell.patterns import match_patterns

# The commands with which psql, mysql and sqlite3 run shell text.
_find_shell_escapes = re.compile(r"(?m)^[ \t]*+(?:\\!|\.shell |\.system )(.+)").findall
_UNIVERSAL_DRY_RUN = ("--help", "--dry-run|--dryrun")


def apply_patterns(action: ProgramEffects, spec: ProgramSpec, stdin: ShellText) -> None:
    """Add the network use, hazards and SQL queries that `spec` declares to `action`."""
    args = action.args
    if spec.network and not action.network:
        action.network = spec.network is True or match_patterns(spec.network, args, stdin)
    if spec.sql_dialect:
        # What a file or another program supplies is not visible, like the inside of a script.
        texts = [*action.sql, *args.get_typed_values("sql"), *([stdin] if stdin.text != UNKNOWN else [])]
        action.runs_sql = spec.operands != "cloud"
        action.queries = [Query(text.text, spec.sql_dialect) for text in texts]
        action.scripts += [ShellText(script) for text in texts for script in _find_shell_escapes(text.text)]
    if not (spec.hazards or spec.sql_dialect or spec.dry_run):
        return
    hazards = {
        hazard if matches else UNKNOWN
        for hazard, patterns in spec.hazards.items()
        if (matches := match_patterns(patterns, args, stdin)) is not False
    }
    if (hazards or action.queries or action.runs_sql) and _is_certain(
        spec.harmless + spec.dry_run + _UNIVERSAL_DRY_RUN, action, stdin
    ):
        action.queries, action.runs_sql = [], False
    else:
        action.hazards |= hazards
    # Only a declared dry run cancels file changes: `rm x --help` deletes `x` on BSD.
    if spec.dry_run and _is_certain(spec.dry_run, action, stdin):
        action.writes, action.deletes = [], []
        action.add_writes(args.get_typed_values("w"))


def _is_certain(patterns: tuple[str, ...], action: ProgramEffects, stdin: ShellText) -> bool:
    """Return whether `action` matches one of the exempting `patterns`, with no unknown value that could undo it."""
    has_unknown_value = any(
        UNKNOWN in value.text and "dry" in option.aliases[-1] for option, value in action.args.option_values
    )
    return not has_unknown_value and match_patterns(patterns, action.args, stdin) is True
