"""OAuth to an upstream server, performed by the MCP SDK."""

import asyncio
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from gatekeeper.extras import require_extra
from gatekeeper.integrations.mcp.messages import print_warning
from gatekeeper.integrations.state_directory import get_state_directory

with require_extra("mcp"):
    import httpx2
    from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth, FileOAuthStore, RegisteredClient, ServerSettings


def create_auth_factory(url: str, settings: Mapping[str, str]) -> Callable[[], httpx2.Auth]:
    """Return a factory of the authentication for `url`, or raise ValueError. `settings` is the server's `oauth`."""
    issuer, client_id, secret = map(settings.get, ("issuer", "clientId", "clientSecret"))
    grant_type = settings.get("grantType", "authorization_code")
    if grant_type == "client_credentials":
        if not (issuer and client_id and secret):
            raise ValueError('the grant client_credentials needs "issuer", "clientId" and "clientSecret" in "oauth"')
        scopes = settings.get("scopes", "").split()
        return partial(
            ClientCredentialsAuth, url, issuer=issuer, client_id=client_id, client_secret=secret, scopes=scopes
        )
    if grant_type != "authorization_code":
        raise ValueError(f'"grantType" must be authorization_code or client_credentials, not {grant_type!r}')
    if client_id and not issuer:
        raise ValueError('"clientId" in "oauth" needs the "issuer" with which it is registered')
    client = (
        RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret) if issuer and client_id else None
    )
    server_settings = ServerSettings(client=client, scopes=settings["scopes"].split() if "scopes" in settings else None)
    has_opened_browser = False

    async def open_login_page(login_url: str) -> None:
        """Print `login_url`, and open it in a browser on the first call only."""
        nonlocal has_opened_browser
        print_warning(f"to log in to {httpx2.URL(url).host}, open {login_url}")
        if not has_opened_browser:  # a connection is retried without end
            has_opened_browser = True
            # The browser must not inherit the standard streams, which carry the protocol.
            await asyncio.create_subprocess_exec(
                sys.executable, "-I", "-m", "webbrowser", login_url, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
            )

    def create_browser_auth() -> httpx2.Auth:
        store = FileOAuthStore(Path(get_state_directory(), "oauth"), encryption_key=None)
        auth = BrowserAuth("gatekeeper", store=store, server_settings={url: server_settings}, open_url=open_login_page)
        return auth.for_server(url)

    return create_browser_auth
