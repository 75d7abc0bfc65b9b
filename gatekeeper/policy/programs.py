"""The pydantic models of the `programs` section, which describes command-line programs to `shell()`."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gatekeeper.matchers.programs.model import Hazard, OperandKind
from gatekeeper.policy.document import StrictModel, create_field

_is_option_spec = re.compile(r"(?!--)[^\s,=]+(,(?!--)[^\s,=]+)*(=(r|w|d|sql|sh|remote|\?)?)?").fullmatch
_is_pattern_token = re.compile(r"[^-!<]\S*|<\S+|![^-]\S*|!?-[^\s|=]+(\|-[^\s|=]+)*(=\S+)?").fullmatch


def _check_options(text: str) -> str:
    """Return the space-separated option specifications `text`, or raise ValueError at an invalid one."""
    for option in text.split():
        if not _is_option_spec(option):
            raise ValueError(f"invalid option '{option}' (expected a form such as f,force or n,namespace= or o,out=w)")
    return text


def _check_pattern(text: str) -> str:
    """Return the argument pattern `text`, or raise ValueError if it is empty or has an invalid token."""
    for token in text.split() or [""]:
        if not _is_pattern_token(token):
            raise ValueError(f"invalid token '{token}' (expected a form such as rm|delete, -f|--force or -X=DELETE)")
    return text


Patterns = list[Annotated[str, AfterValidator(_check_pattern)]]
SqlDialect = Literal["postgres", "mysql", "sqlite", "tsql", "duckdb", "snowflake", "bigquery"]


class SubcommandEntry(StrictModel):
    options: Annotated[str, AfterValidator(_check_options)] = create_field(
        "Each option's spellings, then `=` if it takes a value, as in `f,force n,namespace= o,output=w`.", ""
    )
    operands: OperandKind = create_field("What the program does with its operands.", "read")
    sql_dialect: SqlDialect = create_field("The dialect of the SQL in its options, operands and input.", "postgres")
    rewrites: bool | list[str] = create_field("It rewrites its operands: always, or with one of these flags.", False)
    wraps: Annotated[int, Field(ge=0, le=8)] = create_field("It runs the command that follows this many operands.", 0)
    remote: bool = create_field("The wrapped command runs in a container or on another host.", False)


class ProgramEntry(SubcommandEntry):
    alias_of: str = create_field("The program for which this is another name.", "")
    extends: str = create_field("The program whose settings this one inherits.", "")
    single_dash: bool = create_field("Long options take one dash, as in `-chdir`.", False)
    has_subcommand: bool = create_field("The first operand is reported as `subcommand`.", False)
    code_options: list[str] = create_field("The options that give an interpreter its code.", [])
    package_binary: bool = create_field("`yarn NAME`, `pnpm NAME` and `bun NAME` run it.", False)
    network: bool | Patterns = create_field("It uses the network: always, or if a pattern matches.", False)
    interactive: bool | Patterns = create_field("It runs what is typed: always, or if a pattern matches.", False)
    dry_run: Patterns = create_field("The patterns under which it has no hazard and changes no file.", [])
    hazards: dict[Hazard, Patterns] = create_field("By hazard, the patterns of the arguments that cause it.", {})
    harmless: Patterns = create_field("The patterns under which it has no hazard.", [])
    subcommands: dict[str, SubcommandEntry] = create_field("The settings that differ for a subcommand.", {})
