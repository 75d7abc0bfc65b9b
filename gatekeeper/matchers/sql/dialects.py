"""Analyze SQL text in each dialect that might execute it."""

from functools import lru_cache

from gatekeeper.matchers.sql.lexing import SqlAnalysisError, lex_sql
from gatekeeper.matchers.sql.model import DialectParse

COMMON_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")


@lru_cache(maxsize=64)
def analyze_sql(text: str, dialect: str | None) -> tuple[DialectParse, ...] | str:
    """Return the distinct parses of `text`, or an error message if it cannot be analyzed.

    If `dialect` is None, try each of COMMON_DIALECTS.
    """
    try:
        return _parse_in_dialects(text, (dialect,) if dialect else COMMON_DIALECTS)
    except SqlAnalysisError as error:
        return str(error)


def _parse_in_dialects(text: str, dialects: tuple[str, ...]) -> tuple[DialectParse, ...]:
    """Return the distinct parses of `text`; raise SqlAnalysisError if none, or if lexing differs."""
    codes = {dialect: lex_sql(text, dialect) for dialect in dialects}
    from gatekeeper.matchers.sql.statements import analyze_statements  # sqlglot is slow to import

    parses = {
        name: None if code.malformed else analyze_statements(code.statements, name) for name, code in codes.items()
    }
    parsed_structures = [codes[name].structure_offsets for name, parse in parses.items() if parse]
    if not parsed_structures:
        raise SqlAnalysisError("the SQL cannot be understood")
    for code in codes.values():
        # A server may run what the parser cannot read, and that may be what another dialect takes for a string.
        is_rejected = code.malformed and len(code.statements) == 1
        if code.structure_offsets not in parsed_structures and not is_rejected:
            raise SqlAnalysisError("dialects disagree on where the SQL's quotes or comments end")
    return tuple({parse: None for parse in parses.values() if parse})
