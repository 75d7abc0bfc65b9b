"""The number separators of a locale, from Babel's CLDR data."""

from functools import lru_cache
from typing import NamedTuple


class Separators(NamedTuple):
    decimal: str
    group: str


@lru_cache(maxsize=256)
def get_separators(locale: str) -> Separators:
    """Return the separators that `locale` uses with ASCII digits. Raise ValueError if `locale` is unknown."""
    from babel import Locale, UnknownLocaleError

    try:
        symbols = Locale.parse(locale.replace("-", "_")).number_symbols["latn"]
    except (UnknownLocaleError, ValueError):
        raise ValueError(f"unknown locale {locale!r}: expected an identifier such as de or en-US") from None
    return Separators(symbols["decimal"], symbols["group"])
