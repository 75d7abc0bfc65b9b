"""SHA-256 and HMAC-SHA256 for many short messages under one key."""

import hashlib
import hmac
from collections.abc import Callable


def create_hasher(key: bytes | None) -> Callable[[bytes], str]:
    """Return a function that gives the hexadecimal HMAC-SHA256 of a message under `key`, or its SHA-256 without one."""
    initial_state = hmac.new(key, digestmod="sha256") if key else hashlib.sha256()

    def compute_hash(message: bytes) -> str:
        state = initial_state.copy()
        state.update(message)
        return state.hexdigest()

    return compute_hash
