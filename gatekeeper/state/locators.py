"""Finds where file paths and URLs start and end in natural-language text."""

import re
from collections.abc import Iterator
from functools import cache

_compile_pattern = cache(re.compile)
_DELIMITERS = r'\s"<>`|\u00ab\u00bb\u201c\u201d\u2018\u060c\u061b\u061f\u0964\u3001\u3002\u300a-\u3011'
_DELIMITERS += r"\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
_URL = rf"(?<![a-zA-Z])[a-zA-Z][a-zA-Z0-9+]*+://(?:(?!\]\(|[,;]\w+://)[^{_DELIMITERS}])++"
_TOKEN = rf"(?:\\ |\{{[^\s{{}}\"']*+\}}|(?!\]\()[^{_DELIMITERS},;])++"
# A comma or a semicolon in an absolute path ends it only before another path or a delimiter.
_ABSOLUTE_PATH = rf"(?<![\w/:.~])[~.]{{0,2}}/[^{_DELIMITERS},;]*+(?:[,;]\w[^{_DELIMITERS},;]*+)++"
_OPENING_QUOTE, _PATH_ROOT = r"""["'`\u201c\u2018\u300c]""", r"(?:[~.]*/|[a-zA-Z]:\\)"
_QUOTED_PATH = rf"""(?<!\w){_OPENING_QUOTE}({_PATH_ROOT}[^"'`\u201d\u2019\u300d\n]*+)(?=[^\n])"""
_WINDOWS_PATH = r'\b[a-zA-Z]:\\[^\s"]*+(?: (?:\w++ )?[\w()]++\\[^\s"]*+)++'
# A space between capitalized names is inside the path, as in `~/My Documents/a`, if a `/` follows.
_SPACED_PATH = rf"(?<![\w/:.~])[~.]{{0,2}}(?:/[\w.-]++)*/[A-Z]\w*+(?:(?: [A-Z(\d][\w()]*+)++/[^{_DELIMITERS},;]*+)++"
# Opening punctuation and a label such as `path=` or `to:`. A drive letter is not a label.
_PREFIX = r"(?:\w+\((?='))?[(\[{']*(?:-{0,2}\w+=|\w{2,}:(?=[/~.]|[a-zA-Z]:))?'?"
_BRACKETS = {")": "(", "]": "[", "}": "{"}


def is_inside_locator(text: str, index: int) -> bool:
    """Return whether `index` is strictly inside a path or a URL of `text`."""
    return any(start < index < end for start, end in _find_spans(text, index))


def _find_spans(text: str, index: int) -> Iterator[tuple[int, int]]:
    """Yield the offsets of paths and URLs in `text`, among them all that may contain `index`. Spans may overlap."""
    if _compile_pattern(_OPENING_QUOTE + _PATH_ROOT).search(text):
        for match in _compile_pattern(_QUOTED_PATH).finditer(text):
            yield match.span(1)
    if _compile_pattern("/[A-Z]").search(text):
        yield from _find_stripped_spans(_SPACED_PATH, text, 0, len(text))
    if ":\\" in text:
        yield from _find_stripped_spans(_WINDOWS_PATH, text, 0, len(text))
    # The other forms contain no space, unless it is escaped.
    start, end = 0, len(text)
    if "\\ " not in text:
        start, end = text.rfind(" ", 0, index) + 1, (text + " ").find(" ", index)
    if not any(separator in text[start:end] for separator in "/\\"):
        return
    yield from _find_stripped_spans(_URL, text, start, end)
    yield from _find_stripped_spans(_ABSOLUTE_PATH, text, start, end)
    for match in _compile_pattern(_TOKEN).finditer(text, start, end):
        token = match[0]
        if ("/" in token or "\\" in token) and "://" not in token:
            is_bold = token.startswith("**") and token.count("**") == 2
            prefix = _compile_pattern(_PREFIX).match(token, 2 * is_bold)
            offset = prefix.end() if prefix else 0
            yield match.start() + offset, match.start() + offset + len(_strip_suffix(token[offset:], is_bold))


def _find_stripped_spans(pattern: str, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the offsets of each match of `pattern` in `text[start:end]`, without trailing punctuation."""
    for match in _compile_pattern(pattern).finditer(text, start, end):
        is_bold = text.endswith("**", 0, match.start())
        yield match.start(), match.start() + len(_strip_suffix(match[0], is_bold))


def _strip_suffix(locator: str, is_bold: bool) -> str:
    """Remove from `locator` trailing sentence punctuation, unbalanced brackets and one trailing slash."""
    while locator and not locator.endswith(("/..", "\\..")):
        last = locator[-1]
        is_unbalanced = last in _BRACKETS and locator.count(last) > locator.count(_BRACKETS[last])
        if not (is_unbalanced or last in ".,;:!?'\u2019" or (is_bold and last == "*")):
            break
        locator = locator[:-1]
    return locator.removesuffix("/")
