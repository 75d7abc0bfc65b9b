"""The syntax of numbers in prose: digits of any script, group and decimal separators, and scale words."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

from gatekeeper.locales import Separators

# Follows a number from a structured result, whose `.` is a decimal point in every locale.
LITERAL_SUFFIX = "\u2063"
AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")

_compile_pattern = cache(re.compile)
_SPACES = " \u00a0\u2009\u202f"
_CURRENCIES = "eur|usd|gbp|chf|rub|pln|czk|sek|nok|dkk|zar|kr|rs|r"
_GROUP_START = rf"(?:(?<![a-z\d])(?<!\d[-.,:/])|\b(?:{_CURRENCIES}))"
_SEPARATOR = r"[,.'\u2019\u066b\u066c\uff0e\u00a0\u2009\u202f]|[\uff0c\u060c](?=\d{3}(?!\d))"
_TAIL = rf"(?:(?:{_SEPARATOR})\d++)*+"
# The lookahead halves the time to skip text without digits.
_NUMERAL = rf"(?=\d)(?:(?<![A-Za-z\d])\d{{1,3}}(?: \d{{3}}(?!\d))++{_TAIL}|\d++{_TAIL})"
_SCALES = "十百千万萬亿億兆십백천만억조"
_HAN_DIGITS = "\u3007零一二两兩三四五六七八九"
_SCALE_WORDS = (
    r"(?:hundred|thousand|[mb]illion|trillion|milliard|lakh|lac|crore)(?:s|e|en)?|k|bn|mio|mrd|tsd|tausend|hundert"
    r"|mille|mila|mil|milion[ei]|mill[oó]n(?:es)?|milh(?:ão|ões)|miljoen|duizend|mln|tys|ribu|juta|nghìn|triệu"
    r"|тыс\w*|млн|млрд|миллион\w*|миллиард\w*|हज़ार|हजार|लाख|करोड़|ألف|آلاف|مليون|ملايين|هزار|میلیون|אלף|מיליון"
)
_SCALE = rf"(?:[{_SCALES}]|พัน|หมื่น|แสน|ล้าน|(?:{_SCALE_WORDS})(?![\w-]))"
# Each pattern matches one number that has boundaries inside it at which a word could end.
_COMPOUND_PATTERNS = (
    rf"(?i){_GROUP_START}\d{{1,3}}(?:[{_SPACES}]\d{{3}}(?!\d))++{_TAIL}",
    rf"(?<!\d)\d++(?:(?:{_SEPARATOR})\d++)++",
    rf"(?i)(?<!\d)(?:\d++[{_SPACES}]?{_SCALE}++(?:[{_SPACES}]?(?=\d))?)++\d*",
    rf"[\d{_HAN_DIGITS}十百千万萬亿億兆]{{2,}}+(?:[点點][\d{_HAN_DIGITS}]++)?|(?<!\d)\d++[点點]\d++",
    # Card and telephone numbers, and mixed fractions.
    r"(?<![\d.,:/-])\d{2,4}(?: \d{2,4}(?![\d:/-])){2,}|(?<!\d)\d++ (?:\d/\d++|[¼-¾⅐-⅞])",
    # Telephone numbers with an area code in parentheses, or with a country code.
    r"(?:\+\d{1,3} ?)?\(\d{1,5}\) ?(?=(?:\d[-. ]?){6})\d++(?:[-. ]\d{2,}+)*+|\+\d{1,3}(?:[-. ]\d++){2,}",
)
# Every compound number in ASCII contains one of these within `_HINT_LENGTH` characters of any of its positions.
_ASCII_HINT = rf"(?i)\d(?:(?:\W|\) | \()\d| ?{_SCALE})"
_HINT_LENGTH = 16


def is_inside_number(text: str, index: int) -> bool:
    """Return whether `index` is strictly inside a compound number of `text`."""
    if not any(map(str.isnumeric, text[max(index - 2, 0) : index + 2])):
        return False
    nearby = text[max(index - _HINT_LENGTH, 0) : index + _HINT_LENGTH]
    if nearby.isascii() and not _compile_pattern(_ASCII_HINT).search(nearby):
        return False
    matches = (match for pattern in _COMPOUND_PATTERNS for match in _compile_pattern(pattern).finditer(text))
    return any(match.start() < index < match.end() for match in matches)


def normalize_digits(text: str) -> str:
    """Replace each decimal digit in `text` with its ASCII equivalent."""
    return text if text.isascii() else _compile_pattern(r"[^\D0-9]").sub(lambda digit: str(int(digit[0])), text)


def find_numerals(text: str) -> Iterator[re.Match[str]]:
    """Find each run of digits and separators in `text`."""
    return _compile_pattern(_NUMERAL).finditer(text)


def list_possible_values(numeral: str) -> list[str]:
    """Return the unsigned values that `numeral` could have in any locale, as decimal strings."""
    if numeral.isdecimal():
        return [numeral]
    *groups, last_group = re.split(r"\D", numeral)
    return ["".join(groups) + last_group, "".join(groups) + "." + last_group]


def parse_numeral(numeral: str, separators: Separators | None) -> Decimal | None:
    """Return the value of `numeral` under `separators`, or None if it is malformed or ambiguous."""
    if not numeral[0].isascii():
        # Between ASCII digits, a full-width comma may be a list separator.
        numeral = numeral.replace("\uff0c", ",")
    numeral = normalize_digits(numeral).replace("\uff0e", ".")
    decimal, group = separators or (".", ",")
    if AMBIGUOUS.fullmatch(numeral) and "." not in (separators or ()):
        return None
    if "\u066b" in numeral:
        decimal = "\u066b"
    elif "," not in numeral and numeral.count(".") == 1 and not AMBIGUOUS.fullmatch(numeral):
        decimal = "."
    integer, _, fraction = numeral.partition(decimal)
    groups = re.escape(group + "'\u2019\u066c" + (_SPACES if group.isspace() else _SPACES[1:]))
    # The second grouped form is the Indian one: 1,00,000.
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}}){{1,9}}|[1-9]\d?(?:[{groups}]\d\d){{1,9}}[{groups}]\d{{3}}"
    if not re.fullmatch(rf"0|[1-9]\d{{0,29}}|{grouped}", integer) or not re.fullmatch(r"\d{0,30}", fraction):
        return None
    return Decimal(re.sub(r"\D", "", integer) + "." + fraction)
