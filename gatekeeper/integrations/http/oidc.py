"""Verifies approvers' OpenID Connect tokens with PyJWT."""

import http.client
import json
import urllib.error
import urllib.request
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from gatekeeper.extras import require_extra
from gatekeeper.integrations.http.wire import HttpError
from gatekeeper.policy.document import StrictModel, create_field
from gatekeeper.policy.schema import Names
from gatekeeper.state.quorum import Identity, normalize_name

if TYPE_CHECKING:
    import jwt

# Only asymmetric algorithms: with HMAC, a published key could sign tokens.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_TIMEOUT_SECONDS = 5
_CLOCK_SKEW_SECONDS = 30
_KEY_CACHE_SECONDS = 300
# The minimum interval between fetches that unknown key ids cause.
_KEY_REFRESH_SECONDS = 1


def _check_secure_url(url: str) -> str:
    """Return `url`, or raise ValueError unless it is HTTPS, or HTTP on loopback."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")):
        raise ValueError(f"expected an https URL, or http on loopback, not {url!r}")
    return url


class OidcSpec(StrictModel):
    issuer: Annotated[str, AfterValidator(_check_secure_url)] = create_field("The exact `iss` claim.")
    audience: Annotated[str, Field(min_length=1)] = create_field("The required `aud` claim.")
    roles: Annotated[Names, Field(min_length=1)] = create_field("Only a token with one of these is an approver's.")
    name_claim: str = create_field("The claim that names the approver, as `exclude` does.", "sub")
    roles_claim: str = create_field("The claim that lists roles. Dots descend into objects.", "roles")
    tenant_claim: Annotated[str, Field(min_length=1)] = create_field("A required claim that names the tenant.", None)


class OidcVerifier:
    """Verifies tokens against the keys that the issuer of `spec` publishes."""

    def __init__(self, spec: OidcSpec) -> None:
        with require_extra("serve"):
            import jwt  # noqa: F401 (fail at startup, not at the first request)
        self._spec = spec

    @cached_property
    def _key_client(self) -> "jwt.PyJWKClient":
        """A client for the issuer's key set. It fetches the set again for an unknown key id, as after a rotation."""
        import jwt

        url = f"{self._spec.issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                metadata = json.load(response)
        except urllib.error.HTTPError as error:
            error.close()  # it holds the response's socket
            raise
        if not isinstance(metadata, dict) or metadata.get("issuer") != self._spec.issuer:
            raise ValueError("its discovery document names another issuer")
        keys_url = _check_secure_url(str(metadata.get("jwks_uri")))
        return jwt.PyJWKClient(
            keys_url, lifespan=_KEY_CACHE_SECONDS, timeout=_TIMEOUT_SECONDS, cooldown_duration=_KEY_REFRESH_SECONDS
        )

    def _decode_claims(self, token: bytes) -> dict[str, Any]:
        """Return the claims of `token` after checking its signature, issuer, audience and expiry."""
        import jwt

        try:
            jwt.get_unverified_header(token)  # a malformed token must not cause a request to the issuer
            return jwt.decode(
                token,
                self._key_client.get_signing_key_from_jwt(token),
                _ALGORITHMS,
                options={"require": ["exp", "iss", "aud"]},
                audience=self._spec.audience,
                issuer=self._spec.issuer,
                leeway=_CLOCK_SKEW_SECONDS,
            )
        except (
            jwt.PyJWKClientConnectionError,
            jwt.PyJWKSetError,
            http.client.HTTPException,
            OSError,
            ValueError,
        ) as error:
            raise HttpError(503, f"cannot get the OIDC issuer's keys: {error}", {"retry-after": "5"}) from None
        except jwt.PyJWTError as error:
            raise HttpError(401, f"the OIDC token is invalid: {error}", {"www-authenticate": "Bearer"}) from None

    def verify_token(self, token: bytes) -> tuple[Identity, str | None]:
        """Return the identity and tenant in `token`. Raise HttpError unless it is a valid token of an approver."""
        spec, claims = self._spec, self._decode_claims(token)
        name, role_claim = _get_claim(claims, spec.name_claim), _get_claim(claims, spec.roles_claim)
        roles = [role for role in (role_claim if isinstance(role_claim, list) else [role_claim]) if type(role) is str]
        if type(name) is not str or not normalize_name(name):
            raise HttpError(403, f"the OIDC token lacks the claim {spec.name_claim!r}")
        if spec.name_claim == "email" and claims.get("email_verified", True) not in (True, "true"):
            raise HttpError(403, "the OIDC token's email address is not verified")
        if set(roles).isdisjoint(spec.roles):
            raise HttpError(403, f"the OIDC token has none of these roles: {', '.join(spec.roles)}")
        if not spec.tenant_claim:
            return Identity(name, roles), None
        if type(tenant := _get_claim(claims, spec.tenant_claim)) not in (str, int) or tenant == "":
            raise HttpError(403, f"the OIDC token lacks the claim {spec.tenant_claim!r}")
        return Identity(name, roles), str(tenant)


def _get_claim(claims: dict[str, Any], path: str) -> Any:
    """Return the claim named `path`, or else the one at that dotted path, or None."""
    if path in claims:
        return claims[path]
    value: Any = claims
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
