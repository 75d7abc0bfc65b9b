"""Roles and their bearer tokens. Commands import this module without the HTTP extras.

Tokens are never command-line arguments, which other users can read.
"""

import codecs
import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from gatekeeper.errors import GatekeeperError

Role = Literal["agent", "approver", "monitor"]
# The monitor role, which only reads the metrics, is optional.
REQUIRED_ROLES: tuple[Role, ...] = ("agent", "approver")

_match_valid_token = re.compile(rb"[!-~]{16,1024}").fullmatch


def validate_token(owner: str, token: bytes) -> None:
    """Raise GatekeeperError, naming `owner`, if `token` is too short or cannot be sent in a header."""
    if not _match_valid_token(token):
        raise GatekeeperError(f"{owner}'s token must be 16 to 1,024 ASCII characters, without spaces")


class Tokens:
    """The token of each role, stored as a fixed-length digest so that comparison time reveals nothing."""

    def __init__(self, tokens: Mapping[Role, bytes]) -> None:
        for role, token in tokens.items():
            validate_token(f"the {role}", token)
        if tokens["agent"] == tokens.get("approver"):
            raise GatekeeperError("the two tokens must differ, or the agent could approve its own calls")
        if len(set(tokens.values())) < len(tokens):
            raise GatekeeperError("the monitor's token must differ from the others")
        self._digests = [(role, hashlib.sha256(token).digest()) for role, token in tokens.items()]

    def has_role(self, role: Role) -> bool:
        """Return whether a token is configured for `role`."""
        return any(role == configured_role for configured_role, _ in self._digests)

    def has_digest(self, digest: bytes) -> bool:
        """Return whether `digest` is the SHA-256 digest of one of the tokens."""
        return any(digest == configured_digest for _, configured_digest in self._digests)

    def find_role(self, token: bytes) -> Role | None:
        """Return the role whose token is `token`, or None."""
        digest = hashlib.sha256(token).digest()
        matching = [role for role, expected_digest in self._digests if hmac.compare_digest(digest, expected_digest)]
        return matching[0] if matching else None


def get_token_variable(role: Role) -> str:
    """Return the name of the environment variable that holds the token of `role`."""
    return f"GATEKEEPER_{role.upper()}_TOKEN"


def find_token(role: Role, file: str | None) -> bytes | None:
    """Return the token in `file` or, if that is None, in the environment variable of `role`."""
    if file is None:
        value = os.environ.get(get_token_variable(role))
        return None if value is None else os.fsencode(value)
    return read_token_file(f"the {role}", file)


def read_token_file(owner: str, file: str | Path) -> bytes:
    """Return the token of `owner` in `file`, or raise GatekeeperError."""
    try:
        return Path(file).read_bytes().removeprefix(codecs.BOM_UTF8).strip()
    except OSError as error:
        # The name is left out, in case it is the token itself.
        raise GatekeeperError(f"cannot read {owner}'s token file: {error.strerror}") from None


def generate_token() -> bytes:
    return secrets.token_urlsafe(32).encode()
