"""`sql(s)`: a query, described by the effects of its statements."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gatekeeper.errors import suggest_name
from gatekeeper.expr import values
from gatekeeper.expr.unknown import Unknown, UnparsedInput
from gatekeeper.expr.values import EvaluationError, ParsedValue
from gatekeeper.expr.view import View
from gatekeeper.matchers.sql import dialects, lexing
from gatekeeper.matchers.sql.model import DialectParse, Statement

_MAX_SCRIPT_BYTES = 4 << 20
# MySQL runs the text in `/*! */`.
_COMMENT_OR_STRING = r"--[^\n]*|/\*(?!!)(?s:.*?)(?:\*/|\Z)|'[^'\n]*'"
_STEPS_TO_PARSE = 500
_STEPS_PER_CHARACTER = 4
_DIALECT_ALIASES = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "sqlserver": "tsql"}
_find_destructive_keyword = re.compile(r"\b(?:drop|truncate|delete|update)\b", re.IGNORECASE).search
# psql's request for help, and mysql's other terminator at the end of the text.
_CLIENT_SYNTAX = re.compile(r"\A\\h(?:elp)? [\w ]*\Z|\\G\Z")
# Administrative statements and client commands that discard logs or replace a database.
_find_destructive_command = re.compile(
    r"(?:^|;)\s*+(?:reset\s+(?:master|binary|slave|replica)|purge\s+(?:binary|master)|\.restore)\b", re.IGNORECASE
).search
_DROP = r"drop\b(?!\s+(?:default|not|constraint)\b)"
_find_dropped_object = re.compile(rf"\b{_DROP}", re.IGNORECASE).search
_find_destructive_statement = re.compile(
    rf"\b(?:{_DROP}|truncate\b|(?<!\bon )(?<!\bfor )delete\b(?! *,| on\b)|update\s+\S+\s+set\b)", re.IGNORECASE
).search
_UNKNOWN_EFFECTS = Unknown((UnparsedInput("the SQL reaches beyond its text, as through a function that is not known"),))
_DIALECTS_DISAGREE = Unknown((UnparsedInput("dialects read the SQL in different ways"),))


class _StatementSummary(ParsedValue):
    """The combined effects of a sequence of statements."""

    fields = frozenset({"read_only", "missing_where", "tables", "written_tables", "schemas"})

    def __init__(self, statements: Sequence[Statement]) -> None:
        reads = {statement.read_only for statement in statements}
        self.read_only = False if False in reads else _UNKNOWN_EFFECTS if None in reads else True
        self.missing_where = any(statement.missing_where for statement in statements)
        self.tables = _merge_names(statement.tables for statement in statements)
        self.written_tables = _merge_names(statement.written_tables for statement in statements)
        self.schemas = _merge_names(statement.schemas for statement in statements)


def _merge_names(groups: Iterable[tuple[str, ...] | None]) -> list[str] | Unknown:
    """Return the sorted union of `groups`, or an Unknown if any group is None."""
    names: set[str] = set()
    for group in groups:
        if group is None:
            return _UNKNOWN_EFFECTS
        names.update(group)
    return sorted(names)


class StatementValue(_StatementSummary):
    kind = "an SQL statement"
    fields = _StatementSummary.fields | {"kind"}

    def __init__(self, statement: Statement) -> None:
        super().__init__([statement])
        self._statement = statement

    def get_field(self, name: str) -> Any:
        """Return the field `name`. `kind` is the statement's kind, which the class attribute would shadow."""
        return self._statement.kind if name == "kind" else super().get_field(name)

    def __str__(self) -> str:
        return f"{self._statement.kind} {', '.join(self._statement.tables or ())}".rstrip()


class SqlValue(_StatementSummary):
    kind = "SQL"
    fields = _StatementSummary.fields | {"text", "statements"}

    def __init__(self, text: str, parses: tuple[DialectParse, ...]) -> None:
        super().__init__([statement for statements_of_dialect in parses for statement in statements_of_dialect])
        self.text, self._parses = text, parses

    @property
    def statements(self) -> list[StatementValue] | Unknown:
        """The query's statements, or an Unknown if dialects parse it differently."""
        return list(map(StatementValue, self._parses[0])) if len(self._parses) == 1 else _DIALECTS_DISAGREE

    def __str__(self) -> str:
        return self.text


def _normalize_dialect(dialect: Any) -> str | None:
    """Return the canonical name of `dialect`, or None for None. Raise EvaluationError if it is unsupported."""
    if dialect is None:
        return None
    name = values.require_string(dialect).lower()
    if (name := _DIALECT_ALIASES.get(name, name)) not in lexing.DIALECTS:
        hint = suggest_name(name, lexing.DIALECTS) or f"use one of {', '.join(sorted(lexing.DIALECTS))}"
        raise EvaluationError(f"no such dialect ({hint})")
    return name


def check_constants(value: Any, dialect: Any = None) -> None:
    """Raise EvaluationError if the constant SQL `value` cannot be parsed, or `dialect` is unsupported."""
    if type(dialect) is not Unknown:
        dialect = _normalize_dialect(dialect)
        if type(value) is not Unknown and isinstance(
            error_message := dialects.analyze_sql(values.require_string(value), dialect), str
        ):
            raise EvaluationError(error_message)


def parse(view: View, value: Any, dialect: Any = None) -> SqlValue | Unknown:
    """Parse the SQL `value` in `dialect`, or in every dialect if None. Return an Unknown if it cannot be analyzed."""
    text = value.text if isinstance(value, SqlValue) else values.require_string(value)
    view.consume_steps(_STEPS_TO_PARSE + _STEPS_PER_CHARACTER * min(len(text), lexing.MAX_CODE_LENGTH))
    # One character past the limit is enough to be refused, and no more is kept in the cache.
    parses = dialects.analyze_sql(text[: lexing.MAX_SQL_LENGTH + 1], _normalize_dialect(dialect))
    return Unknown((UnparsedInput(parses),)) if isinstance(parses, str) else SqlValue(text, parses)


def deletes_data(view: View, text: str, dialect: str) -> bool:
    """Return whether the SQL `text` drops or truncates something, or deletes or updates every row of a table."""
    text = _CLIENT_SYNTAX.sub(";", text)
    if _find_destructive_command(text):
        return True
    if not _find_destructive_keyword(text):
        return False
    query = parse(view, text, dialect)
    if isinstance(query, Unknown) or isinstance(statements := query.statements, Unknown):
        # A client also takes commands of its own, and statements that sqlglot does not parse.
        return bool(_find_destructive_statement(text))
    kinds = {statement.get_field("kind") for statement in statements}
    return query.missing_where or "drop" in kinds or ("alter" in kinds and bool(_find_dropped_object(text)))


def has_destructive_statement(file: str) -> bool | None:
    """Return whether the SQL script `file` deletes data, judged by its keywords, or None if it is too large."""
    path = Path(file)
    if not path.is_file():  # reading a pipe or a device could block
        return False
    with path.open("rb") as stream:
        if b"\0" in (head := stream.read(1024)):  # a database or an archive
            return False
        content = head + stream.read(_MAX_SCRIPT_BYTES)
    if len(content) > _MAX_SCRIPT_BYTES:
        return None
    statements = re.sub(_COMMENT_OR_STRING, " ", content.decode(errors="replace")).lower().split(";")
    return any(
        _find_destructive_statement(text) and (_find_dropped_object(text) or not re.search(r"\bwhere\b", text))
        for text in statements
    )
