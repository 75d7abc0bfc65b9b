"""Formats untrusted values so that no character is invisible or passes for another."""

import json
import re
import unicodedata
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

# One character as JSON encodes it, and its repeats.
_CHARACTER_RUN = re.compile(r"(\\u[0-9a-f]{4}|\\.|.)\1*+", re.DOTALL)
_MAX_SPACES, _MAX_REPEATS = 3, 24
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,40}").fullmatch
# A JSON escape, or a run of characters without spaces or JSON punctuation.
_ESCAPE_OR_WORD = re.compile(r'\\(?:u[0-9a-f]{4}|.)|([^ "\\,\[\]{}]+)')
# Printable according to Unicode's categories, but blank, or Latin letters that imitate ASCII.
_DECEPTIVE = re.compile(
    "[\u01c0-\u01c3\u0251\u0261\u0269\u026a\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u1d00-\u1dbf\u2010-\u2012"
    "\u2024\u2044\u2212\u2215\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
).match
# These scripts are written next to Latin without spaces, and do not resemble it.
_UNSPACED_SCRIPTS = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HANGUL", "BOPOMOFO", "THAI")
_MAX_COMBINING_MARKS = 3


def format_unambiguously(value: Any) -> str:
    """Format `value` as ASCII JSON with long runs counted, so that no character is invisible or a look-alike."""
    return _CHARACTER_RUN.sub(partial(_abbreviate_run, _MAX_SPACES), json.dumps(value))


def format_readably(value: Any) -> str:
    """Format `value` as JSON in which only invisible characters, look-alikes and mixed-script words are escaped."""
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if not text.isascii():
        text = _ESCAPE_OR_WORD.sub(lambda match: _escape_word(match[1]) if match[1] else match[0], text)
    return _CHARACTER_RUN.sub(partial(_abbreviate_run, _MAX_REPEATS), text)


def _abbreviate_run(max_spaces: int, run: re.Match[str]) -> str:
    """Return the matched `run` of one character, abbreviated to a count if it is long."""
    count = len(run[0]) // len(run[1])
    # JSON has no such escape, so a value cannot forge it.
    return f"\\{{'{run[1]}' x {count}}}" if count > (max_spaces if run[1] == " " else _MAX_REPEATS) else run[0]


@lru_cache(4096)
def _get_script(character: str) -> str | None:
    """Return the script of the letter or digit `character`, or None if it may appear beside any script."""
    if not character.isalnum() or (character.isascii() and character.isdigit()):
        return None
    script = unicodedata.name(character, "").replace("-", " ").partition(" ")[0]
    return None if script in _UNSPACED_SCRIPTS else script


@lru_cache(4096)
def _is_deceptive(character: str) -> bool:
    """Return whether `character` is invisible, or a variant of an ASCII letter, digit or quote."""
    folded = unicodedata.normalize("NFKC", character)
    imitates_ascii = folded.isascii() and (folded.isalnum() or folded in ('"', "\\", ".", "/", "@"))
    return not character.isprintable() or imitates_ascii or bool(_DECEPTIVE(character))


def _escape_word(word: str) -> str:
    """Escape the deceptive characters of `word`, and its non-Latin letters if it mixes scripts."""
    if word.isascii():
        return word
    is_mixed = len(set(map(_get_script, word)) - {None}) > 1
    is_composed = unicodedata.is_normalized("NFC", word)
    pieces, mark_count = [], 0
    for character in word:
        mark_count = mark_count + 1 if unicodedata.category(character).startswith("M") else 0
        is_escaped = not character.isascii() and (
            _is_deceptive(character)
            or (is_mixed and _get_script(character) not in (None, "LATIN"))
            or mark_count > (_MAX_COMBINING_MARKS if is_composed else 0)
        )
        pieces.append(json.dumps(character)[1:-1] if is_escaped else character)
    return "".join(pieces)


def format_name(name: str) -> str:
    """Return `name` as it is if it is a plain identifier, and otherwise quoted and escaped."""
    return name if _PLAIN_NAME(name) else format_unambiguously(name)


def format_timestamp(seconds: float) -> str:
    """Return the Unix time `seconds` as an ISO 8601 string in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
