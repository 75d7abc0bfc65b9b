"""Masks secrets, personal data, named fields and patterns in a JSON value or in text."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from typing import Any

import re2

from gatekeeper.matchers import secrets
from gatekeeper.matchers.secrets import Span

# Given what kind of thing was found and its text, what to put in its place.
Mask = Callable[[str, str], str]


def _passes_luhn(text: str) -> bool:
    """Return whether the digits in `text` pass the Luhn checksum of payment card numbers."""
    digits = [int(character) for character in reversed(text) if character.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_iban(text: str) -> bool:
    """Return whether `text`, with or without its last word, has a valid IBAN checksum."""
    compact = text.replace(" ", "")
    # The pattern may have taken in a short word that follows, such as a currency.
    candidates = (compact, text.rpartition(" ")[0].replace(" ", ""))
    return any(len(s) >= 15 and int("".join(str(int(c, 36)) for c in s[4:] + s[:4])) % 97 == 1 for s in candidates)


# By kind, its pattern and a check of what matches. The pattern's group, if it has one, is what is masked.
_PERSONAL: dict[str, tuple[str, Callable[[str], bool]]] = {
    "email": (r"[\pL\pN][\pL\pN._%+'-]*@[\pL\pN-]+(?:\.[\pL\pN-]+)+", bool),
    "card": (r"\b(?:[2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}|3\d{3}[ -]\d{6}[ -]\d{4,5})\b", _passes_luhn),
    "iban": (r"\b[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)\b", _is_iban),
    "ssn": (r"\b\d{3}-\d\d-\d{4}\b", bool),
    "phone": (r"\+[1-9](?:[ .-]?\(?\d\)?){7,14}\b|(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b", bool),
}
KINDS = ("secrets", "personal", *_PERSONAL)
# Encoding this many characters of JSON in one call holds the GIL for about 5 ms.
_MAX_ONE_SHOT_LENGTH = 2**18

_QUOTED = re.compile(rb""""((?:[^"\\]|\\.)*+)|'((?:[^'\\]|\\.)*+)""").match
_BRACKET_OR_QUOTED = re.compile(rb"""[{\[(]|[}\])]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""")
_INDENT = re.compile(rb"[ \t-]*").match
_LINE = re.compile(rb"[^\n]*").match
_ITEM = re.compile(rb"[^\n,&}]*").match


def compile_pattern(pattern: str) -> Any:
    """Compile the RE2 `pattern`, or raise ValueError."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode(errors='replace')}") from None


def _build_pattern_set(patterns: list[Any]) -> Callable[[bytes], list[int] | None]:
    """Return a function that gives the indices of the `patterns` that match a text, in one pass."""
    options = re2.Options()
    options.max_mem *= 1 + len(patterns)
    pattern_set = re2.Set.SearchSet(options)
    for pattern in patterns:
        pattern_set.Add(pattern.pattern)
    pattern_set.Compile()
    return pattern_set.Match  # type: ignore[no-any-return]


def _normalize_field_name(name: str) -> str:
    """Return `name` normalized so that `birthDate`, `birth_date` and `user.birth-date` are equal."""
    return name.rpartition(".")[2].casefold().replace(" ", "").replace("_", "").replace("-", "")


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the JSON object `pairs` as a dict, or raise ValueError if a key is repeated."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return mapping


def _encode_json(value: Any, expected_length: int) -> str:
    """Return `value` as JSON text, in parts if `expected_length` is large, so that other threads can take the GIL."""
    encoder = json.JSONEncoder(ensure_ascii=False)
    return "".join(encoder.iterencode(value)) if expected_length > _MAX_ONE_SHOT_LENGTH else encoder.encode(value)


class Redactor:
    """Masks the built-in `kinds` of value, the named `fields` and the `patterns` of a policy's `redact`."""

    def __init__(self, kinds: Iterable[str], fields: Iterable[str], patterns: Iterable[str]) -> None:
        enabled_kinds = set(kinds)
        self._secrets = "secrets" in enabled_kinds
        self._patterns = [
            (kind, compile_pattern(pattern), check)
            for kind, (pattern, check) in _PERSONAL.items()
            if kind in enabled_kinds or "personal" in enabled_kinds
        ]
        self._patterns += [("text", compile_pattern(pattern), bool) for pattern in patterns]
        self._fields = set(map(_normalize_field_name, fields))
        names = "|".join("[ _-]?".join(map(re2.escape, name)) for name in sorted(self._fields))
        self._label = compile_pattern(rf"""(?i)(?:^|[^\w-])({names})["']?[ \t]*([:=])[ \t]*""") if names else None

    @cached_property
    def _match_patterns(self) -> Callable[[bytes], list[int] | None]:
        """A function that returns the indices of the patterns that match a text, in one pass."""
        return _build_pattern_set([*(pattern for _, pattern, _ in self._patterns), *filter(None, [self._label])])

    def mask_value(self, value: Any, mask: Mask) -> Any:
        """Return a copy of the JSON `value` with each match replaced by `mask` of its kind and text."""
        # Keys and short values repeat in a list of objects, so each distinct text is searched once.
        masked = self._mask_recursively(value, mask, cache(partial(self._mask_text, mask)))
        return secrets.mask_value(masked, lambda secret: mask("secret", secret)) if self._secrets else masked

    def _mask_recursively(self, value: Any, mask: Mask, mask_text: Callable[[str], str]) -> Any:
        """Return `value` with `mask` applied to named fields, and `mask_text` to keys, numbers and other text."""
        if isinstance(value, dict):
            masked = {}
            for index, (key, item) in enumerate(value.items()):
                if self._fields and item is not None and _normalize_field_name(key) in self._fields:
                    masked_item = mask("field", item if type(item) is str else json.dumps(item))
                else:
                    masked_item = self._mask_recursively(item, mask, mask_text)
                # Two keys that are masked alike must not become one.
                name = mask_text(key)
                masked[f"{name} {index}" if name in masked else name] = masked_item
            return masked
        if isinstance(value, list):
            return [self._mask_recursively(item, mask, mask_text) for item in value]
        # A table's column of numbers becomes floats once a cell is empty.
        if type(value) is int or (type(value) is float and value.is_integer()):
            digits = str(int(value))
            return value if (text := mask_text(digits)) == digits else text
        if type(value) is not str:
            return value
        if value.lstrip().startswith(("{", "[", '"')):
            try:
                parsed = json.loads(value, object_pairs_hook=_reject_duplicate_keys)
                changed = self._mask_recursively(parsed, mask, mask_text)
                return value if changed == parsed else _encode_json(changed, len(value))
            except (ValueError, RecursionError):
                pass  # it only begins like JSON, or reading it would drop a value
        return mask_text(value)

    def _mask_text(self, mask: Mask, text: str) -> str:
        """Return `text` with each pattern match and each named field's value replaced by `mask` of it."""
        encoded = text.encode(errors="replace")
        if not (matched_indices := self._match_patterns(encoded)):
            return text
        kinds_by_span = dict.fromkeys(self._find_field_spans(encoded), "field")
        for index, (kind, pattern, check) in enumerate(self._patterns):
            for match in pattern.finditer(encoded) if index in matched_indices else ():
                start, end = match.span(match.lastindex or 0)
                if start < end and check(encoded[start:end].decode(errors="replace")):
                    kinds_by_span[start, end] = kind
        return (
            secrets.replace_spans(encoded, kinds_by_span, lambda span, part: mask(kinds_by_span[span], part))
            if kinds_by_span
            else text
        )

    def _find_field_spans(self, text: bytes) -> Iterator[Span]:
        """Yield the spans of the named fields' values in `text` that is not JSON, such as YAML or a query string."""
        consumed = 0
        for label in self._label.finditer(text) if self._label else ():
            if label.start(1) >= consumed:
                start, consumed = _find_value_span(text, label.start(1), label.end(), label[2] == b":")
                if start < consumed:
                    yield start, consumed


def _find_value_span(text: bytes, name_start: int, start: int, after_colon: bool) -> Span:
    """Return the span of the value at `start`: a quoted string, a bracketed group, an item or a YAML block."""
    if quoted := _QUOTED(text, start):
        return quoted.span(quoted.lastindex or 0)
    if text[start : start + 1] in (b"{", b"[", b"("):
        depth = 0
        for piece in _BRACKET_OR_QUOTED.finditer(text, start):
            depth += (piece[0] in (b"{", b"[", b"(")) - (piece[0] in (b"}", b"]", b")"))
            if not depth:
                return start, piece.end()
        return start, len(text)
    indent = name_start - text.rfind(b"\n", max(name_start - 200, 0), name_start) - 1
    if not (after_colon and _get_match_end(_INDENT, text, name_start - indent) == name_start):
        return start, _get_match_end(_ITEM, text, start)
    # As in YAML, the value takes in the lines that are indented further, and a list just below.
    end = _get_match_end(_LINE, text, start)
    while end < len(text) and _get_match_end(_INDENT, text, end + 1) - (end + 1) > indent:
        end = _get_match_end(_LINE, text, end + 1)
    return start, end


def _get_match_end(match: Callable[[bytes, int], Any], text: bytes, start: int) -> int:
    """Return the end offset of `match` applied to `text` at `start`. The pattern must always match."""
    return int(match(text, start).end())
