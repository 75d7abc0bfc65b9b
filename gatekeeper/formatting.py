"""Formats counts and lists for messages."""

from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless the count is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_list(words: Iterable[str], max_items: int = 6) -> str:
    """Join `words` as "a, b and c". Beyond `max_items`, the rest are counted."""
    *first, last = words
    if len(first) >= max_items:
        return f"{', '.join(first[: max_items - 1])} and {len(first) + 2 - max_items} more"
    return f"{', '.join(first)} and {last}" if first else last
