"""Parse expression text to a Python AST, and define ExpressionError."""

import ast
import keyword
import re
import unicodedata
import warnings
from contextlib import nullcontext

MAX_DEPTH = 80
# Python's parser takes hundreds of bytes for each character, before any part can be counted.
MAX_CHARACTERS = 1_000_000
TOO_DEEP_MESSAGE = f"the expression nests deeper than the limit of {MAX_DEPTH}"

# A triple-quoted string that is never closed runs to the end, so that the rest is not searched again and again.
_STRING = "(?:{})".format(
    "|".join(rf"{q * 3}(?:\\.|[^\\])*?(?:{q * 3}|\\?\Z)|{q}(?:\\.|[^{q}\\\n])*+{q}" for q in "'\"")
)
_KEYWORDS = "|".join(filter(str.islower, keyword.kwlist))
_TOKENS = re.compile(
    rf"{_STRING}(?P<joined>\s*r?['\"])?|(?P<comment>#[^\n]*)|\.(?P<keyword>{_KEYWORDS})\b|['\"].*", re.DOTALL
)
_find_adjacent_quotes = re.compile(r"""['"]\s*r?['"]""").search
# An escape, or a number with a keyword straight after it.
_may_trigger_syntax_warning = re.compile(r"\\|\d\.?[a-zA-Z]").search
_FULL_WIDTH_OFFSET = 0xFEE0


class ExpressionError(Exception):
    """An invalid expression. `line` counts from 1 and `column` from 0, within the expression's text."""

    def __init__(self, message: str, suggestion: str = "", syntax: ast.expr | None = None) -> None:
        super().__init__(message)
        self.message, self.suggestion = message, suggestion
        self.line: int = getattr(syntax, "lineno", 2) - 1
        self.column: int = getattr(syntax, "col_offset", 0)
        # The definition that contains the error, if not in this expression's.
        self.definition: str | None = None
        # Further errors in the same expression.
        self.additional_errors: list[ExpressionError] = []


def parse_python(text: str) -> ast.expr:
    """Parse `text` as a Python expression, raising RecursionError for any form of excessive nesting."""
    try:
        # '\d' in a pattern is a regex escape, so the invalid-escape warning is suppressed.
        with warnings.catch_warnings(action="ignore") if _may_trigger_syntax_warning(text) else nullcontext():
            return ast.parse(text, mode="eval").body
    except MemoryError:
        raise RecursionError from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise RecursionError from None
        raise


def has_comment(source: str) -> bool:
    """Return whether the expression `source` has a `#` comment outside its strings."""
    return any(token["comment"] for token in _TOKENS.finditer(source))


def parse_expression_syntax(source: str) -> ast.expr:
    """Return the Python AST of `source`, which may span lines. Raise ExpressionError if it is invalid."""
    tree = _parse_bracketed("(", source, ")")
    if tree.lineno == 1 and not (isinstance(tree, ast.Tuple) and tree.elts):
        raise ExpressionError("cannot read the expression: it is empty, or its brackets do not match")
    return tree


def parse_loop_syntax(source: str) -> ast.comprehension:
    """Parse `source` as `name in list`, optionally followed by `if` filters."""
    expression_error = ExpressionError("expected `name in list`", "as in `for: item in result`")
    if not re.search(r"\bin\b", source):
        raise expression_error
    tree = _parse_bracketed("[0 for", source, "]")
    if not isinstance(tree, ast.ListComp) or len(tree.generators) != 1:
        raise expression_error
    return tree.generators[0]


def _parse_bracketed(opening: str, source: str, closing: str) -> ast.expr:
    """Parse `source` between `opening` and `closing`, raising ExpressionError if it is invalid."""
    if len(source) > MAX_CHARACTERS:
        raise ExpressionError(
            f"the expression is longer than the limit of {MAX_CHARACTERS:,} characters", "simplify it"
        )
    # The brackets let an expression run over several lines.
    text = f"{opening}\n{source}\n{closing}"
    try:
        try:
            tree = parse_python(text)
        except SyntaxError:
            text = _TOKENS.sub(_escape_keyword_attribute, text)
            tree = parse_python(text)
    except SyntaxError as error:
        cause = re.split(r"\. | \(detected| on line", error.msg)[0]
        expression_error = ExpressionError(
            f"cannot read the expression: {cause}", _suggest_syntax_fix(source, error.msg)
        )
        if 1 < (error.lineno or 0) <= source.count("\n") + 2:
            expression_error.line, expression_error.column = (error.lineno or 2) - 1, max((error.offset or 1) - 1, 0)
        raise expression_error from None
    except RecursionError:
        raise ExpressionError(TOO_DEEP_MESSAGE, "simplify it") from None
    except ValueError:
        raise ExpressionError("cannot read the expression: it holds a character that is not text") from None
    if _find_adjacent_quotes(source) and any(token["joined"] for token in _TOKENS.finditer(source)):
        raise ExpressionError("two strings stand side by side", "put a comma or + between them")
    if not text.isascii():
        _check_identifiers(source)
        _convert_column_offsets(tree, text)
    return tree


def _check_identifiers(source: str) -> None:
    """Reject identifiers that Python would normalize to a different key, as `args.nº` to `args.no`."""
    for name in re.findall(r"\w+", _TOKENS.sub(" ", source)):
        if unicodedata.normalize("NFKC", name) != unicodedata.normalize("NFC", name):
            raise ExpressionError(f"'{name}' cannot be a name", f"as a key, write ['{name}']")


def _escape_keyword_attribute(token: re.Match[str]) -> str:
    """Make the first letter of a keyword attribute full-width, so that `args.from` parses.

    Python normalizes the letter back to ASCII.
    """
    word = token["keyword"]
    return f".{chr(ord(word[0]) + _FULL_WIDTH_OFFSET)}{word[1:]}" if word else token[0]


def _suggest_syntax_fix(source: str, cause: str) -> str:
    """Return a hint for the Python syntax error message `cause` in `source`."""
    if "U+00A0" in cause:
        return "replace the no-break space with a plain one"
    if re.search("U\\+201[89CD]", cause):
        return "replace the curly quotes with straight ones"
    if "&&" in source or "||" in source or re.search(r"!(?!=)", source):
        return "write `and`, `or` and `not`"
    if re.search(r"(?<![=!<>])=(?!=)|===", source):
        return "to compare, write =="
    if "unterminated" in cause or "never closed" in cause:
        return "close it; in YAML, put it all in quotes, since ` #` and inside {} a comma end unquoted text"
    return "an expression is written as in Python"


def _convert_column_offsets(tree: ast.expr, text: str) -> None:
    """Convert each `col_offset` in `tree` from bytes to characters of `text`."""
    columns = [
        [index for index, character in enumerate(line) for _ in character.encode()]
        for line in re.split("\r\n?|\n", text)
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.expr) and node.col_offset < len(line := columns[min(node.lineno, len(columns)) - 1]):
            node.col_offset = line[node.col_offset]
