"""Replaces the secrets in an event by keyed digests: equal secrets stay equal, and none can be guessed offline."""

import hmac
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import chain

import orjson

from gatekeeper.matchers import secrets
from gatekeeper.matchers.redaction import Redactor
from gatekeeper.tracing.events import OUTCOME_FIELD_COUNT, Event
from gatekeeper.tracing.hashing import create_hasher

MAX_TRACKED_SECRETS = 128
MAX_TRACKED_SESSIONS = 4096
# How many secrets are searched for in the other values of one event.
_MAX_SEARCHED_SECRETS = 8 * MAX_TRACKED_SECRETS

# These hold the gate's own words and positions, which a secret such as "allow" must not garble.
_STRUCTURE = frozenset({
    "v", "event", "time", "verdict", "rules", "rule", "state", "kind", "outcome", "reported", "status", "call",
    "approval", "best", "mode", "policy", "references", "remaining", "relation", "revokes", "waiting_on", "used",
    "candidate",
})  # fmt: skip
# These hold objects that the gate has made, whose fields are told apart in the same way.
_NESTED = frozenset({"remedy", "steps", "bounds", "reasons", "conditions", "shadow", "ranked", "blocked", "read"})
_NAMES = frozenset({"session", "tool", "call_id"})


class Masker:
    """Masks events, and tracks each session's recent secrets so that a later result cannot echo one."""

    def __init__(self, key: bytes | None) -> None:
        self._key = key or os.urandom(32)
        # By session, values recently passed under a secret's name, with their JSON encoding: a result may echo one.
        self._recent: dict[object, dict[str, bytes]] = {}
        self._lock = threading.Lock()

    @cached_property
    def _compute_hmac(self) -> Callable[[bytes], str]:
        """The function that digests a secret. Most maskers never need it."""
        return create_hasher(hmac.digest(self._key, b"secrets", "sha256"))

    def digest_secret(self, secret: str) -> str:
        """Return the keyed placeholder that replaces `secret`."""
        return f"[secret:{self._compute_hmac(secret.encode())[:16]}]"

    def encode_event(self, event: Event, redactor: Redactor | None = None) -> bytes:
        """Return `event` as JSON, with its secrets and whatever `redactor` matches masked."""
        encoded = orjson.dumps(event, str)
        if (
            redactor
            or (not ("result" in event and _is_bare_outcome(event)) and secrets.may_contain_secret(encoded))
            or (self._recent and any(map(encoded.__contains__, self._recent.get(event.get("session"), {}).values())))
        ):
            return self._mask_event(encoded, redactor)
        return encoded

    def _mask_event(self, encoded: bytes, redactor: Redactor | None) -> bytes:
        """Return the JSON event `encoded` with secrets and redacted values replaced by digests.

        Its secrets are also tracked for the session's later events.
        """
        decoded = orjson.loads(encoded)
        session = decoded.get("session")
        content = [decoded.get(field) for field in ("args", "result", "context", "ranked", "blocked")]
        known_secrets = self._track_secrets(session, content)
        redacted: list[object] = []

        def redact(kind: str, text: str) -> str:
            """Return the digest of the redacted `text`, and collect a field's value to mask its other occurrences."""
            if kind == "field":
                redacted.append(text)
                with suppress(orjson.JSONDecodeError):  # a rule may quote one item of a list or an object
                    redacted.append(orjson.loads(text) if text.startswith(("[", "{")) else None)
            return self.digest_secret(text)

        def mask(value: object) -> object:
            """Return `value` with the policy's redactions and then all secrets replaced by digests."""
            return secrets.mask_value(
                redactor.mask_value(value, redact) if redactor else value, self.digest_secret, known_secrets
            )

        masked = {field: self._mask_field(field, value, mask, known_secrets) for field, value in decoded.items()}
        if redacted:  # a bound or a message, here or later, may hold the value without its field's name
            known_secrets = self._track_secrets(session, {"secret": redacted})
            masked = {field: self._mask_field(field, value, mask, known_secrets) for field, value in decoded.items()}
        if redactor and isinstance(session, str):
            masked["session"] = redactor.mask_value(masked["session"], lambda kind, text: self.digest_secret(text))
        return encoded if masked == decoded else orjson.dumps({**masked, "masked": True}, str)

    def _mask_field(
        self, field: str, value: object, mask: Callable[[object], object], known_secrets: secrets.SecretIndex
    ) -> object:
        """Mask the `value` of an event's `field`, leaving the gate's own structure intact."""
        if field in _STRUCTURE:
            return value
        if field in _NESTED and isinstance(value, list):
            return [self._mask_field(field, item, mask, known_secrets) for item in value]
        if field in _NESTED and isinstance(value, dict):
            return {name: self._mask_field(name, item, mask, known_secrets) for name, item in value.items()}
        if field in _NAMES:
            return secrets.mask_text(value, self.digest_secret, labelled=False) if isinstance(value, str) else value
        if field == "outside" and isinstance(value, dict):
            # Each key contains the operands of an external call.
            value = {
                secrets.mask_text(key, self.digest_secret, known_secrets): external_value
                for key, external_value in value.items()
            }
        return mask(value)

    def _track_secrets(self, session: object, content: object) -> secrets.SecretIndex:
        """Add the named secrets in `content` to those tracked for `session`, and return the tracked ones."""
        new_secrets = list(dict.fromkeys(secrets.find_named_secrets(content)))[-_MAX_SEARCHED_SECRETS:]
        escaped_secrets = [_escape_json(secret).decode() for secret in new_secrets]
        forms = dict.fromkeys(chain.from_iterable(zip(new_secrets, escaped_secrets, strict=True)))
        with self._lock:
            recent = [*(secret for secret in self._recent.get(session, ()) if secret not in forms), *forms]
            if recent:
                self._recent[session] = {secret: _escape_json(secret) for secret in recent[-MAX_TRACKED_SECRETS:]}
            if len(self._recent) > MAX_TRACKED_SESSIONS:
                del self._recent[next(iter(self._recent))]
        return secrets.SecretIndex(recent[-_MAX_SEARCHED_SECRETS:])


def _is_bare_outcome(event: Event) -> bool:
    """Return whether the outcome `event` certainly has no secret: its result is a word such as "ok", or not text."""
    return (
        secrets.is_trivial_value(event["result"])
        and len(event) == OUTCOME_FIELD_COUNT
        and secrets.is_plain_name(event["session"])
        and secrets.is_plain_name(event["tool"])
    )


def _escape_json(text: str) -> bytes:
    """Return `text` as it is escaped inside a JSON string."""
    return orjson.dumps(text)[1:-1]
