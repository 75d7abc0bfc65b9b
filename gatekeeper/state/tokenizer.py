"""Finds where a word, a host, an address, a path or a number begins and ends in a text."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from functools import cache

from gatekeeper.locales import Separators
from gatekeeper.state import locators, numerals

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul run on without spaces, so any two characters may be two words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
# Accents and vowel signs, which `\w` leaves out.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0dff"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])"

# Punctuation between two letters or digits joins them: `my-bank.com`, `a@b.c`, `src/.env`, `o'brien`, `1,000`.
# An ellipsis does not, nor does the apostrophe of `Kim's`.
_TIGHT = "-.@+\\~&%\u2010\u2011\u00ad\u200b\u200c\u200d\u2060"
_JOINERS = _TIGHT + "/="
_PUNCTUATION = _JOINERS + ",:'\u2019"


def _build_joiner_pattern(joiners: str) -> str:
    """Return a regex for the punctuation, including `joiners`, that joins two parts of one word."""
    return rf"(?:(?!\.\.\.)[{re.escape(joiners)}]++|(?<=\d)[,:](?=\d)|['\u2019](?![sS]\b))"


_JOINED = rf"{_LETTER}{_build_joiner_pattern(_JOINERS)}?{_LETTER}"
# A whole value may begin or end at `/` or `=`, so terms do too.
_TERM = rf"{_LETTER}++(?:{_build_joiner_pattern(_TIGHT)}{_LETTER}++)*|[{_UNSPACED}]"
# The `id=` of `id=A1`, unless it is itself inside an address.
_LABEL = re.compile(rf"(?<![\w?#;{re.escape(_JOINERS)}])-{{0,2}}\w+=\Z")
_MAX_LABEL_LENGTH = 64
_MINUS = re.compile(r"(?<![\w-])[-\u2212\u2013\uff0d][\u200e\u200f]?[$£¥\u20a0-\u20c0]?\Z")
_ATOM = rf"(?:{_LETTER}++|[{_UNSPACED}]++)"
# An address or an identifier in any script, a glob, and an identifier such as `arn:aws:s3` after its optional label.
_IDENTIFIER = rf"(?<![^\W_{_UNSPACED}]){_ATOM}(?:(?:(?!\.\.\.)[-.@+_]++|(?<=_)){_ATOM})++|[{_UNSPACED}]++_\w*"
_GLOB = r"(?<![\w*.-])(?:[\w.-]++\*(?!\*)(?:[.-]*\w)*+|\*(?:[.-]*\w)++(?![.-]*\*))"
_BACKUP_FILE = r"\.[a-zA-Z]\w*+~(?!~)"
_QUALIFIED = rf"(?<!{_LETTER}){_LETTER}++(?:(?!\.\.\.)[-.@+:#?!$^]++{_LETTER}++)++"
_QUALIFIED_LABEL = re.compile(r"[^\W\d]+[:#](?![^:]*:[^\W\d])")
_FULL_WIDTH = str.maketrans("\uff0f\uff3c\uff20\uff0e\uff0d\uff3f\uff0a", "/\\@.-_*")
# How many characters on each side of a match are examined for an enclosing value.
_CONTEXT_LENGTH = 256
_CONTEXT_STEPS = 16
# Searching for a phrase's first words is much cheaper than normalizing the whitespace of a text.
_MAX_PRECHECKED_WORDS = 4


@cache
def _compile_pattern(pattern: str, is_ascii: bool) -> re.Pattern[str]:
    """Compile `pattern`; with `is_ascii`, for ASCII text only.

    The ranges of other scripts take longer to compile than the rest of the engine to import.
    """
    return re.compile(pattern.replace(_LETTER, r"\w").replace(_UNSPACED, r"\x80") if is_ascii else pattern)


def extract_words(text: str) -> list[str]:
    """Return the words of `text` in lower case. A text that contains a phrase has the phrase's words in sequence."""
    return _compile_pattern(_TERM, text.isascii()).findall(text.lower())


def has_words(text: str) -> bool:
    """Return whether `extract_words` would find any word in `text`."""
    return _compile_pattern(_TERM, text.isascii()).search(text.lower()) is not None


def contains_phrase(text: str, phrase: str, ignore_case: bool, consume_steps: Callable[[int], None]) -> bool:
    """Return whether `text` contains the complete `phrase`, in which a space matches any whitespace.

    With `ignore_case`, `phrase` must be in lower case.
    """
    searched = text.lower() if ignore_case else text
    if " " in phrase:
        if not all(word in searched for word in phrase.split(" ", _MAX_PRECHECKED_WORDS)[:_MAX_PRECHECKED_WORDS]):
            return False
        text = " ".join(text.split())
        searched = text.lower() if ignore_case else text
    # Capitals help to find where a path ends, so they are kept unless lower case has shifted the offsets.
    text = text if len(text) == len(searched) else searched
    start = searched.find(phrase)
    while start >= 0:
        consume_steps(4 + (len(phrase) >> 12))
        is_negated = phrase[0].isdigit() and _has_minus_sign(text, start)
        if not is_negated and _is_complete_value(text, start, start + len(phrase), consume_steps):
            return True
        start = searched.find(phrase, start + 1)
    return False


def contains_number(
    text: str, number: Decimal, separators: Separators | None, consume_steps: Callable[[int], None]
) -> bool:
    """Return whether `text` contains `number` as a complete numeral, parsed with `separators`."""
    magnitude = number.copy_abs()
    integer_digits = str(int(magnitude))
    # No group separator falls inside the last three digits.
    if text.isascii() and integer_digits[-3:] not in text:
        return False
    for match in numerals.find_numerals(text):
        if int(match[0][0]) != int(integer_digits[0]):
            continue
        is_literal = text.startswith(numerals.LITERAL_SUFFIX, match.end())
        if (
            numerals.parse_numeral(match[0], Separators(".", ",") if is_literal else separators) == magnitude
            and (not number or _has_minus_sign(text, match.start()) == (number < 0))
            and _is_complete_value(text, *match.span(), consume_steps)
        ):
            return True
    return False


def _is_complete_value(text: str, start: int, end: int, consume_steps: Callable[[int], None]) -> bool:
    """Return whether neither `start` nor `end` is inside a word, number, identifier, path or URL of `text`."""
    if not _has_word_boundaries(text, start, end):
        return False
    consume_steps(_CONTEXT_STEPS)
    return not _splits_value(text, start, True) and not _splits_value(text, end, False)


def _splits_value(text: str, index: int, is_start: bool) -> bool:
    """Return whether `index` is strictly inside a compound value of `text`."""
    if index in (0, len(text)):
        return False
    if _is_combining(text[index]):
        return True
    if text[index].isalnum() and _is_combining(text[index - 1]) and not _is_unspaced(text[index - 1]):
        return True
    offset = min(index, _CONTEXT_LENGTH)
    context = text[index - offset : index + _CONTEXT_LENGTH]
    if not context.isascii():
        context = context.translate(_FULL_WIDTH)
    if numerals.is_inside_number(context, offset):
        return True
    if ("/" in context or "\\" in context) and locators.is_inside_locator(context, offset):
        return True
    spans: list[tuple[int, int]] = []
    if not (context[offset - 1].isspace() or context[offset].isspace()):
        token_start, token_end = context.rfind(" ", 0, offset) + 1, (context + " ").find(" ", offset)
        token, is_ascii = (context, token_start, token_end), context.isascii()
        for pattern in (_IDENTIFIER, _GLOB, _BACKUP_FILE):
            spans += (match.span() for match in _compile_pattern(pattern, is_ascii).finditer(*token))
        for match in _compile_pattern(_QUALIFIED, is_ascii).finditer(*token):
            label = _QUALIFIED_LABEL.match(context, *match.span()) if is_start else None
            spans.append((label.end() if label else match.start(), match.end()))
    return any(start < offset < end for start, end in spans)


def _is_combining(character: str) -> bool:
    """Return whether `character` is a Unicode combining mark, such as an accent."""
    # U+FE0F selects the emoji form of a symbol.
    return unicodedata.category(character).startswith("M") and character != "\ufe0f"


def _is_unspaced(character: str) -> bool:
    """Return whether `character` belongs to a script written without spaces, such as Han or Thai."""
    return _compile_pattern(f"[{_UNSPACED}]", False).match(character) is not None


def _has_word_boundaries(text: str, start: int, end: int) -> bool:
    """Return whether the span from `start` to `end` begins and ends at word boundaries of `text`."""
    return _is_value_start(text, start) and not _splits_word(text, end)


def _is_value_start(text: str, index: int) -> bool:
    """Return whether a complete value can begin at `index` of `text`."""
    if text.endswith("=", 0, index) and _LABEL.search(text, max(index - _MAX_LABEL_LENGTH, 0), index):
        return True
    # `.5`, `.env`, `./build` and `~/build` begin before their first letter or digit.
    if text.endswith((".", "/", "~", "\\"), 0, index) and not text.endswith("...", 0, index):
        return False
    return not _splits_word(text, index)


def _splits_word(text: str, index: int) -> bool:
    """Return whether `index` is inside a word of `text`, counting forms like `my-bank.com` as one word."""
    last_letter = index - 1
    while last_letter > 0 and text[last_letter] in _PUNCTUATION:
        last_letter -= 1
    joined = _compile_pattern(_JOINED, text.isascii()).match(text, last_letter) if index else None
    return joined is not None and joined.end() > index


def _has_minus_sign(text: str, index: int) -> bool:
    """Return whether a minus sign precedes the number that starts at `index` of `text`."""
    return _MINUS.search(text, max(index - 3, 0), index) is not None
