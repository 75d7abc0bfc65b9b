"""Keeps redacted results, so that a conversation that is resent with each request is searched only once."""

import hashlib
import json
from typing import Any

from gatekeeper.matchers.redaction import Redactor
from gatekeeper.state.payloads import redact_result

_MAX_BYTES = 32 * 2**20
_ENTRY_OVERHEAD_BYTES = 250


class RedactionCache:
    """Maps the digest of a result to its redacted form. It holds no unredacted text, and is emptied when full."""

    def __init__(self) -> None:
        # The redacted result as JSON, or "" if the redactor matches nothing in it.
        self._entries: dict[tuple[Redactor, bytes], str] = {}
        self._byte_count = 0

    def redact_result(self, redactor: Redactor | None, result: Any) -> Any:
        """Return the JSON value `result` as masked by `redactor`."""
        if redactor is None:
            return result
        key = redactor, hashlib.sha256(json.dumps(result).encode()).digest()
        if (entry := self._entries.get(key)) is None:
            redacted = redact_result(redactor, result)
            entry = "" if redacted is result else json.dumps(redacted)
            if self._byte_count > _MAX_BYTES:
                self._entries, self._byte_count = {}, 0
            self._entries[key] = entry
            self._byte_count += len(entry) + _ENTRY_OVERHEAD_BYTES
        return json.loads(entry) if entry else result
