"""An OpenID Connect issuer on loopback that publishes one signing key at a time."""

import time
from contextlib import contextmanager

from tests.support.http_server import serve_app
from tests.support.requirements import require_module

AUDIENCE = "gatekeeper"


class Issuer:
    def __init__(self):
        self.url, self.is_available, self._key_number = None, True, 0
        self.rotate_key()

    def rotate_key(self):
        curves = require_module("cryptography.hazmat.primitives.asymmetric.ec")
        self._key, self._key_number = curves.generate_private_key(curves.SECP256R1()), self._key_number + 1

    def issue_token(self, name, **claims):
        """Return a signed token for `name`. A claim whose value is None is omitted."""
        claims = {"iss": self.url, "aud": AUDIENCE, "exp": time.time() + 600, "sub": name, **claims}
        claims = {claim: value for claim, value in claims.items() if value is not None}
        jwt = require_module("jwt")
        return jwt.encode(claims, jwt.Key.load(self._key, "ES256"), "ES256", {"kid": str(self._key_number)})

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        key = require_module("jwt.algorithms").ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        documents = {
            "/.well-known/openid-configuration": {"issuer": self.url, "jwks_uri": f"{self.url}/keys"},
            "/keys": {"keys": [{**key, "kid": str(self._key_number), "use": "sig", "alg": "ES256"}]},
        }
        response_class = require_module("starlette.responses").JSONResponse
        await response_class(documents[scope["path"]], 200 if self.is_available else 502)(scope, receive, send)


@contextmanager
def serve_issuer():
    issuer = Issuer()
    with serve_app(issuer) as client:
        issuer.url = client.url
        yield issuer
