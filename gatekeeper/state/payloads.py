"""Copies, bounds and redacts arguments and results, as JSON values that no caller can mutate."""

import ast
import dataclasses
import enum
import gc
import hashlib
import json
import os
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson

from gatekeeper.expr.syntax import parse_python
from gatekeeper.matchers.redaction import Redactor
from gatekeeper.policy.yaml_reader import YamlError, YamlLimitError, parse_generated_scalar, read_yaml

# A JSON object.
Json = dict[str, Any]

MAX_ARGUMENT_BYTES = 4 * 1024 * 1024
MAX_RESULT_BYTES = 16 * 1024 * 1024
# Python's parser may take 500 times a text's size in memory.
MAX_PYTHON_CHARACTERS = 1024 * 1024
MAX_NESTING = 64

_TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING}"
_TOO_SHORT_TO_NEST = 2 * MAX_NESTING
_SCALAR_TYPES = frozenset({str, int, float, bool})
_PASS_THROUGH_DATACLASSES = orjson.OPT_PASSTHROUGH_DATACLASS


class PayloadError(Exception):
    """Arguments or a result cannot be read. The message completes "The arguments are ..." or "The result is ..."."""


def _to_json_type(value: Any) -> Any:
    """Convert a `value` that orjson cannot serialize to a JSON type, or raise TypeError."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Decimal | float):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, date | time | UUID):
        return str(value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    raise TypeError(f"Type is not JSON serializable: {type(value).__name__}")


def _to_json_type_or_text(value: Any) -> Any:
    """Convert `value` to a JSON type, or to its `str` if it has no JSON equivalent."""
    try:
        return _to_json_type(value)
    except TypeError:
        return str(value)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the JSON object members `pairs` as a dict, or raise PayloadError if a key repeats."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise PayloadError(f"ambiguous: the key {key[:80]!r} appears twice")
        mapping[key] = value
    return mapping


def _check_size(size: int, limit: int) -> None:
    """Raise PayloadError if `size` exceeds `limit`. Both are in bytes."""
    if size > limit:
        raise PayloadError(f"larger than the limit of {limit >> 20} MiB")


def _check_nesting(value: Any, encoded: bytes) -> None:
    """Raise PayloadError if `value`, whose JSON text is `encoded`, is nested deeper than MAX_NESTING."""
    if encoded.count(b"[") + encoded.count(b"{") <= MAX_NESTING:
        return
    level = [value]
    for _ in range(MAX_NESTING):
        # The items and values of the lists and dicts in `level`, ten times as fast as a comprehension finds them.
        if not (level := gc.get_referents(*level)):
            return
    if not {list, dict}.isdisjoint(map(type, level)):
        raise PayloadError(_TOO_DEEP)


def _to_payload_error(error: Exception) -> PayloadError:
    """Convert a JSON encoding or decoding `error` to a PayloadError."""
    if isinstance(error, RecursionError) or "Recursion" in str(error):
        return PayloadError(_TOO_DEEP)
    return PayloadError(f"not valid JSON: {error}")


def read_arguments(raw: Any) -> tuple[dict[str, Any], bytes]:
    """Return a private copy of the arguments `raw` (a mapping or JSON text), and their JSON encoding."""
    try:
        if type(raw) is not dict:
            if isinstance(raw, str | bytes):
                _check_size(len(raw), MAX_ARGUMENT_BYTES)
                raw = json.loads(raw, object_pairs_hook=_reject_duplicate_keys)
            elif raw is None:
                raw = {}
        encoded = orjson.dumps(raw, _to_json_type, _PASS_THROUGH_DATACLASSES)
    except (TypeError, ValueError, RecursionError) as error:
        raise _to_payload_error(error) from None
    is_large = len(encoded) > _TOO_SHORT_TO_NEST
    if is_large:
        _check_size(len(encoded), MAX_ARGUMENT_BYTES)
    # Scalars are immutable and survive a round trip, except that orjson writes NaN and the infinities as null.
    if type(raw) is dict and _SCALAR_TYPES.issuperset(map(type, raw.values())) and encoded.find(b"null") < 0:
        return raw.copy(), encoded
    args = orjson.loads(encoded)
    if type(args) is not dict:
        raise PayloadError("not a JSON object")
    if is_large:
        _check_nesting(args, encoded)
    if args != raw:
        try:
            json.dumps(raw, allow_nan=False, default=_to_json_type)
        except ValueError:
            raise PayloadError("not valid JSON: NaN and infinities are not allowed; expected finite numbers") from None
    return args, encoded


def compute_fingerprint(tool: str, args: dict[str, Any]) -> str:
    """Return a string that is equal for calls of `tool` with the same `args` in any order."""
    encoded = orjson.dumps((tool, args), option=orjson.OPT_SORT_KEYS)
    return encoded.decode() if len(encoded) <= 160 else hashlib.sha256(encoded).hexdigest()


def copy_as_json(value: Any, limit: int = MAX_RESULT_BYTES) -> tuple[Any, bytes]:
    """Return a JSON copy of `value` and its encoding, using `str` for types that JSON lacks."""
    try:
        encoded = orjson.dumps(value, _to_json_type_or_text, _PASS_THROUGH_DATACLASSES | orjson.OPT_NON_STR_KEYS)
    except TypeError as error:
        raise _to_payload_error(error) from None
    _check_size(len(encoded), limit)
    copy = orjson.loads(encoded)
    _check_nesting(copy, encoded)
    return copy, encoded


def replace_surrogates(text: str) -> str:
    """Replace the lone surrogates in `text`, which cannot be stored or traced."""
    return str(text) if text.isascii() else text.encode(errors="replace").decode()


def read_result(raw: Any) -> tuple[Any, str]:
    """Return a private copy of the result `raw`, and its text."""
    if type(raw) is str and raw.isascii() and len(raw) <= MAX_RESULT_BYTES:
        return raw, raw
    if isinstance(raw, (str, bytes)) and not isinstance(raw, enum.Enum):
        text = raw.decode(errors="replace") if isinstance(raw, bytes) else replace_surrogates(raw)
        _check_size(len(text) if text.isascii() else len(text.encode()), MAX_RESULT_BYTES)
        return text, text
    value, encoded = copy_as_json(raw)
    return value, value if type(value) is str else encoded.decode()


def parse_text(text: str, language: str) -> Any:
    """Parse a result's `text` as `language` (json, yaml or python) into a JSON value."""
    try:
        if language == "json":
            value = orjson.loads(text)
            _check_nesting(value, text.encode())
            return value
        if language == "yaml":
            return copy_as_json(read_yaml(text, parse_generated_scalar))[0]
        if len(text) > MAX_PYTHON_CHARACTERS:
            raise PayloadError(f"longer than the limit of {MAX_PYTHON_CHARACTERS:,} characters for `parse: python`")
        return copy_as_json(ast.literal_eval(parse_python(text.strip())))[0]
    except YamlLimitError as error:
        raise PayloadError(error.message) from None
    except (YamlError, ValueError, TypeError, SyntaxError, ArithmeticError, RecursionError, MemoryError) as error:
        too_deep = isinstance(error, RecursionError) or (language == "json" and "depth" in str(error))
        raise PayloadError(_TOO_DEEP if too_deep else f"not valid {language}") from None


def _format_redaction_marker(kind: str, text: str) -> str:
    """Return the marker that replaces the redacted `text` of `kind`, such as `[redacted email]`."""
    return "[redacted]" if kind in ("field", "text") else f"[redacted {kind}]"


def redact_result(redactor: Redactor | None, result: Any) -> Any:
    """Return `result` if `redactor` matches nothing in it, and otherwise a masked copy as plain JSON values."""
    if redactor is None:
        return result
    try:
        value = read_result(result)[0]
        masked = redactor.mask_value(value, _format_redaction_marker)
    except Exception:
        return "[redacted: the result could not be checked]"
    if masked == value:
        return result
    return masked.encode() if isinstance(result, bytes) else masked
