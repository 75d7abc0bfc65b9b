"""Authenticates requests by bearer token, Host header and Origin header."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from starlette.types import ASGIApp, Receive, Scope, Send

from gatekeeper.integrations.http.tokens import Role, Tokens
from gatekeeper.integrations.http.wire import HttpError

_match_host_header = re.compile(rb"(?:\[([0-9a-f:.]+)\]|([0-9a-z._-]+))(?::[0-9]{1,5})?").fullmatch


def get_bearer_token(headers: Mapping[bytes, bytes]) -> bytes:
    """Return the bearer token in `headers`, which is empty if there is none."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def require_role(role: Role, tokens: Tokens, headers: Mapping[bytes, bytes]) -> None:
    """Raise HttpError unless `headers` carry the bearer token of `role`.

    No cookies are used, so a browser never sends a token on another site's behalf.
    """
    actual_role = tokens.find_role(get_bearer_token(headers))
    if actual_role is None:
        raise HttpError(401, f"send the {role}'s token, as Authorization: Bearer TOKEN", {"www-authenticate": "Bearer"})
    if actual_role != role:
        raise HttpError(403, f"this needs the {role}'s token, not the {actual_role}'s")


class SameOriginMiddleware:
    """Rejects cross-origin requests, and Host names other than `host_names` (DNS rebinding)."""

    def __init__(self, app: ASGIApp, host_names: Iterable[str]) -> None:
        self._app = app
        self._host_names = frozenset({"localhost", *map(str.lower, host_names)})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send an error for a disallowed Host or Origin header, or else pass the request on."""
        error = self._check_headers(dict(scope["headers"])) if scope["type"] == "http" else None
        await (error.to_response() if error else self._app)(scope, receive, send)

    def _check_headers(self, headers: Mapping[bytes, bytes]) -> HttpError | None:
        """Return the error for a disallowed Host or Origin in `headers`, or None."""
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        if not _is_allowed_host(host, self._host_names):
            return HttpError(421, "the Host header is not an allowed host name: add it with --allow-host")
        if origin is not None and origin.lower() not in (b"http://" + host, b"https://" + host):
            return HttpError(403, "requests from other sites are refused")
        return None


@lru_cache(32)
def _is_allowed_host(host: bytes, host_names: frozenset[str]) -> bool:
    """Return whether the Host header `host` is in `host_names` or is an IP address, which cannot be rebound."""
    parts = _match_host_header(host)
    name = (parts[1] or parts[2]).decode() if parts else ""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return bool(name) and name in host_names
    return True
