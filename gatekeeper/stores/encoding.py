"""The bytes that the SQL stores keep. A change here needs a new schema version."""

import hashlib
import json
from functools import lru_cache
from typing import Any

import orjson

from gatekeeper.errors import StoreError
from gatekeeper.state.rows import RowKey

# A session's scope is its id behind a prefix, so that no id can name one of these.
SHARED, LAST_USED = b"shared", b"used"
# An index takes only short keys. A longer one is stored by its hash, and in full beside its value.
_MAX_KEY_LENGTH = 256
_HASHED = b"#"
# A longer value starts with its digest, so that a reader can validate a cached copy without parsing the value.
_MAX_PLAIN_VALUE_LENGTH = 16 * 1024
DIGEST_LENGTH = 33


def encode_session_scope(session: str) -> bytes:
    """Return the `scope` column value under which the rows of `session` are stored."""
    return b"session:" + session.encode()


@lru_cache(maxsize=1024)
def encode_table_prefix(table: str) -> bytes:
    """Return the prefix that the stored keys of all rows in `table` share."""
    return dump_json(table) + b" "


def encode_key(table: str, key: RowKey) -> tuple[bytes, bool]:
    """Return the stored form of `key` in `table`, and whether it is hashed."""
    try:
        encoded = orjson.dumps(key)
    except orjson.JSONEncodeError:  # no row has such a key, since `encode_row` refuses it, but a reader may ask
        return encode_table_prefix(table) + _HASHED, True
    if is_hashed := len(encoded) > _MAX_KEY_LENGTH:
        encoded = _HASHED + hashlib.sha256(encoded).hexdigest().encode()
    return encode_table_prefix(table) + encoded, is_hashed


def encode_row(table: str, key: RowKey, value: Any) -> tuple[bytes, bytes]:
    """Return the stored key and the stored value, as bytes, of the row `key` in `table`."""
    stored_key, is_hashed = encode_key(table, key)
    stored = dump_json((key, value) if is_hashed else value)
    if len(stored) > _MAX_PLAIN_VALUE_LENGTH:
        stored = _HASHED + hashlib.sha256(stored).hexdigest()[: DIGEST_LENGTH - 1].encode() + stored
    return stored_key, stored


def has_digest(stored: bytes) -> bool:
    """Return whether the stored value `stored` starts with its digest, as large values do."""
    return stored.startswith(_HASHED)


def get_fingerprint(stored: bytes) -> bytes:
    """Return bytes that identify the value `stored`: its digest if it has one, and otherwise all of it."""
    return stored[:DIGEST_LENGTH] if stored.startswith(_HASHED) else stored


def decode_table(stored_key: bytes) -> str:
    """Return the table name with which `stored_key` starts."""
    return str(json.JSONDecoder().raw_decode(stored_key.decode(errors="replace"))[0])


def decode_value(stored: bytes, is_hashed: bool) -> Any:
    """Return the value in the bytes `stored`. If `is_hashed`, they hold the row's full key too."""
    return load_json(stored)[1] if is_hashed else load_json(stored)


def decode_row(table: str, stored_key: bytes, stored_value: bytes) -> tuple[RowKey, Any]:
    """Return the key and the value of a row of `table` from their stored bytes."""
    key_bytes = stored_key.removeprefix(encode_table_prefix(table))
    key, value = (
        load_json(stored_value) if key_bytes.startswith(_HASHED) else (load_json(key_bytes), load_json(stored_value))
    )
    return tuple(key) if type(key) is list else key, value


def dump_json(value: Any) -> bytes:
    """Return `value` as JSON bytes, or raise StoreError."""
    try:
        # orjson allocates 4 KiB for the shortest output, so caches get a copy of the exact size.
        return memoryview(orjson.dumps(value, _tuple_to_list)).tobytes()
    except orjson.JSONEncodeError as error:
        raise StoreError(f"a value cannot be stored: {error}") from None


def load_json(stored: bytes) -> Any:
    """Parse the stored value `stored`, skipping any digest. Raise StoreError if it is not JSON."""
    try:
        return orjson.loads(memoryview(stored)[DIGEST_LENGTH:] if has_digest(stored) else stored)
    except orjson.JSONDecodeError:
        raise StoreError("the store is corrupt: a row is not JSON") from None


def _tuple_to_list(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return list(value)
    raise TypeError(f"{type(value).__name__} cannot be stored")
