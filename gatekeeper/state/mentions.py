"""The search behind `said`, `seen` and `origin`: whether a text has a value as whole words or a whole number."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from gatekeeper.expr.values import EvaluationError
from gatekeeper.locales import Separators, get_separators
from gatekeeper.state import numerals, text_index, tokenizer
from gatekeeper.state.rows import Rows

_OPENERS = frozenset('{["')
_YAML_FLOAT = re.compile(rf"(?<=[:-] ){numerals.AMBIGUOUS.pattern}$", re.MULTILINE)


def extract_searchable_text(result: Any, text: str, language: str) -> str:
    """Return the keys and values of `result` as one text to search, without the syntax of `language`.

    For example, `[101,102]` gives two numbers.
    """
    # Only the text keeps the original format of numbers, so it is used where possible.
    needs_parsing = language == "python" or (language == "yaml" and ("\\" in text or "''" in text or "[" in text))
    if language == "yaml" and not needs_parsing:
        text = _YAML_FLOAT.sub(lambda match: _mark_literal(match[0]), text)
    pieces, pending = [], [result if needs_parsing or type(result) is float else text]
    while pending:
        value = pending.pop()
        if type(value) is str:
            if value.lstrip()[:1] in _OPENERS:
                with suppress(ValueError, RecursionError):
                    pending.append(_decode_numbers_as_text(value))
                    continue
            pieces.append(value)
        elif isinstance(value, dict):
            pending += value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        elif value is not None:
            pieces.append(_mark_literal(str(value)))
    return " | ".join(pieces)


def _mark_literal(number: str) -> str:
    """Append the literal suffix to `number` if a locale could parse its decimal point as a group separator."""
    return number + numerals.LITERAL_SUFFIX if numerals.AMBIGUOUS.fullmatch(number) else number


def _return_unchanged(value: Any) -> Any:
    return value


# Hooks in Python let other threads take the GIL while a long text is parsed, which the builtin `str` would not.
_decode_numbers_as_text = json.JSONDecoder(
    object_hook=_return_unchanged, parse_int=_return_unchanged, parse_float=_mark_literal
).decode


class Query(NamedTuple):
    """A search for one value."""

    # A text that contains the value has all the terms of one of the lists that this yields. A short session has no
    # index, and never needs them. None if no text can contain the value.
    generate_terms: Callable[[], Iterator[list[str]]] | None
    matches: Callable[[str], bool]
    consume_steps: Callable[[int], None]

    def find_texts(self, rows: Rows, source: str, *, oldest_first: bool = False) -> Iterator[int]:
        """Yield the indices of the texts in `source` that contain the value."""
        if self.generate_terms:
            for index in text_index.find_candidates(rows, source, self.generate_terms(), oldest_first=oldest_first):
                text = rows.get(source, index)
                self.consume_steps(1 + (len(text) >> 12))
                if self.matches(text):
                    yield index

    def occurs_in(self, rows: Rows, source: str) -> bool:
        """Return whether any text in the index `source` contains the value."""
        return next(self.find_texts(rows, source), None) is not None


def build_query(value: str | float, exact: bool, consume_steps: Callable[[int], None], locale: Any) -> Query:
    """Return a query for the complete `value`, which ignores case unless `exact`."""
    if not isinstance(value, str):
        number, separators = Decimal(repr(value)), _resolve_separators(locale)
        return Query(
            (lambda: iter([[text_index.to_number_term(str(number))]])) if number.is_finite() else None,
            lambda text: tokenizer.contains_number(text, number, separators, consume_steps),
            consume_steps,
        )
    # Some systems store an accent apart from its letter. Under `casefold`, straße.de would equal strasse.de.
    normalize = str if exact else partial(unicodedata.normalize, "NFC")
    phrase = " ".join((value if exact else normalize(value).lower()).split())
    matches_other_scripts = not exact and phrase.isascii() and phrase.isdecimal()

    def matches_phrase(text: str) -> bool:
        """Return whether `text` contains the searched phrase as whole words."""
        return tokenizer.contains_phrase(normalize(text), phrase, not exact, consume_steps) or (
            matches_other_scripts
            and not text.isascii()
            and tokenizer.contains_phrase(numerals.normalize_digits(text), phrase, False, consume_steps)
        )

    def generate_terms() -> Iterator[list[str]]:
        """Yield the terms of the phrase as words, and as a number in any script if it is one."""
        yield text_index.list_query_terms(value)
        if matches_other_scripts:
            yield [text_index.to_number_term(phrase)]

    has_words = tokenizer.has_words(unicodedata.normalize("NFC", value))
    return Query(generate_terms if has_words else None, matches_phrase, consume_steps)


def _resolve_separators(locale: Any) -> Separators | None:
    """Return the number separators of `locale`, or None if it is None. Raise EvaluationError if unknown."""
    try:
        return None if locale is None else get_separators(str(locale))
    except ValueError:
        raise EvaluationError(
            "context.locale is not a known locale: expected an identifier such as de or en-US"
        ) from None
