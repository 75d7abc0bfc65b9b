"""Find the boundaries of comments, quotes and statements in each dialect.

These determine what the server executes, so they are not left to the parser.
"""

import re
from functools import cache
from typing import NamedTuple

MAX_SQL_LENGTH = 262_144
MAX_CODE_LENGTH = 16_384
MAX_NESTING = 24


class SqlAnalysisError(Exception):
    """The SQL cannot be analyzed. The message quotes none of it."""


class LexedSql(NamedTuple):
    """SQL text as split by one dialect's lexical rules."""

    # Without comments, and with a placeholder for each string that is not plain.
    statements: list[str]
    # The offsets of structural punctuation and keywords. Dialects that agree on this see the same code.
    structure_offsets: list[int]
    # Whether it holds what the dialect would refuse, such as a quote left open.
    malformed: bool


class _LexicalRules(NamedTuple):
    string: str
    name: str
    line_comment: str = "--"
    nests_comments: bool = False
    # Syntax that depends on a server's version or settings, or would hide a name.
    ambiguous: str = "(?!)"
    word: str = r"[\w$]++"


def _build_quoted_pattern(quote: str, *, backslash: bool = False) -> str:
    """Return a pattern for text in `quote` characters, escaped by doubling and optionally by `backslash`."""
    inside = rf"[^{quote}\\]++|\\." if backslash else f"[^{quote}]++"
    return f"{quote}(?:{inside}|{quote}{quote})*+{quote}"


_SINGLE, _DOUBLE, _BACKTICKS = _build_quoted_pattern("'"), _build_quoted_pattern('"'), _build_quoted_pattern("`")
_ESCAPED_SINGLE, _ESCAPED_DOUBLE = (
    _build_quoted_pattern("'", backslash=True),
    _build_quoted_pattern('"', backslash=True),
)
_LETTER = r"A-Za-z_\x80-\U0010ffff"
_POSTGRES = _LexicalRules(
    string=rf"{_SINGLE}|[Ee]{_ESCAPED_SINGLE}|(?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$).*?(?:(?P=tag)|\Z)",
    name=_DOUBLE,
    nests_comments=True,
    # An E string goes on, with its escapes, in a string on the next line.
    ambiguous=rf"""[Uu]&"|[Ee]{_ESCAPED_SINGLE}\s*+(?:'|--)""",
    word=rf"[{_LETTER}][{_LETTER}0-9$]*+",
)
_GRAMMARS = {
    "postgres": _POSTGRES,
    "duckdb": _POSTGRES,
    "mysql": _LexicalRules(
        f"{_ESCAPED_SINGLE}|{_ESCAPED_DOUBLE}", _BACKTICKS, r"#|--(?![!-~\x80-\U0010ffff])", False, r"/\*M?!"
    ),
    "sqlite": _LexicalRules(
        string=_SINGLE,
        name=rf"{_DOUBLE}|{_BACKTICKS}|\[[^\]]*+(?:\]|\Z)",
        # A parameter such as `$a(...)` swallows quotes.
        ambiguous=r"""[$@:#][\w$\x80-\U0010ffff]*+\((?:[^\s)]{64}|[^\s)]{0,64}?(?:['"`\[]|--|/\*))""",
        word=r"[$@:#]?[\w$\x80-\U0010ffff]++",
    ),
    "tsql": _LexicalRules(_SINGLE, rf"{_DOUBLE}|\[(?:[^\]]++|\]\])*+(?:\]|\Z)", nests_comments=True),
    "snowflake": _LexicalRules(rf"{_ESCAPED_SINGLE}|\$\$.*?(?:\$\$|\Z)", _DOUBLE, "--|//"),
    "bigquery": _LexicalRules(
        f"{_ESCAPED_SINGLE}|{_ESCAPED_DOUBLE}", _build_quoted_pattern("`", backslash=True), "#|--", False, "'''|\"\"\""
    ),
}
DIALECTS = frozenset(_GRAMMARS)

_STRUCTURAL_TOKENS = frozenset(
    {"select", "from", "join", "table", "where", "or", "into", "for", "lock", "with", *",(;"}
)
# SQL Server needs no semicolon before one of these.
STATEMENT_KEYWORDS = frozenset(
    {"insert", "update", "delete", "merge", "create", "drop", "alter", "truncate", "grant", "revoke", "deny", "exec"}
    | {"execute", "shutdown", "kill", "dbcc", "backup", "restore", "reconfigure", "checkpoint", "waitfor", "use"}
    | {"begin", "commit", "rollback", "set", "setuser", "revert"}
)
_IS_PLAIN_STRING = re.compile(r"""'[\w .:%$-]{0,64}'|"[\w .-]{0,128}\"""").fullmatch
_COMMENT_DELIMITERS = re.compile(r"/\*|\*/")


@cache
def _compile_token_pattern(dialect: str) -> re.Pattern[str]:
    """Return the regular expression that matches one token of `dialect`, with a named group per kind."""
    grammar = _GRAMMARS[dialect]
    kinds = {
        "disputed": rf"{grammar.ambiguous}|\\",
        "line": rf"(?:{grammar.line_comment})[^\n]*+",
        "block": r"/\*",
        "string": grammar.string,
        "name": grammar.name,
        "stray": "['\"`]",
        "space": r"[ \t\r\n]++",
        "code": f"{grammar.word}|.",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()), re.DOTALL)


def lex_sql(text: str, dialect: str) -> LexedSql:
    """Split `text` into statements for `dialect`, removing comments and replacing complex strings.

    Raise SqlAnalysisError if it is ambiguous or exceeds a limit.
    """
    if len(text) > MAX_SQL_LENGTH:
        raise SqlAnalysisError(f"the SQL is longer than the limit of {MAX_SQL_LENGTH:,} characters")
    if "\0" in text:
        raise SqlAnalysisError("the SQL holds a null character")
    statements: list[list[str]] = [[]]
    structure_offsets, malformed = [], False
    offset = size = depth = 0
    while token := _compile_token_pattern(dialect).match(text, offset):
        kind, token_text, offset = token.lastgroup, token[0], token.end()
        # Servers differ on whether a carriage return ends a comment.
        if kind == "disputed" or (kind == "line" and "\r" in token_text.rstrip()):
            raise SqlAnalysisError("the SQL holds a comment or an escape that servers read in different ways")
        if kind == "block":
            offset = _find_comment_end(text, offset, _GRAMMARS[dialect].nests_comments)
        if kind in ("line", "block", "space"):
            token_text = " "
        elif kind == "string" and not _IS_PLAIN_STRING(token_text):
            token_text = " 'text'"
        elif kind == "stray":
            malformed = True
        elif token_text.lower() in _STRUCTURAL_TOKENS or token_text.lower() in STATEMENT_KEYWORDS:
            structure_offsets.append(token.start())
        size, depth = size + len(token_text), max(0, depth + (token_text == "(") - (token_text == ")"))
        if size > MAX_CODE_LENGTH or depth > MAX_NESTING:
            raise SqlAnalysisError(
                f"the SQL is past the limit of {MAX_CODE_LENGTH:,} characters of code, or nesting {MAX_NESTING}"
            )
        if token_text == ";":
            statements.append([])
        else:
            statements[-1].append(token_text)
    return LexedSql(
        [code for token_texts in statements if (code := "".join(token_texts).strip())], structure_offsets, malformed
    )


def _find_comment_end(text: str, start: int, allows_nesting: bool) -> int:
    """Return the offset after the block comment whose body begins at `start`; the end of `text` if unclosed."""
    if not allows_nesting:
        end = text.find("*/", start)
        return len(text) if end < 0 else end + 2
    depth = 1
    for delimiter in _COMMENT_DELIMITERS.finditer(text, start):
        depth += 1 if delimiter[0] == "/*" else -1
        if not depth:
            return delimiter.end()
    return len(text)
