"""Keeps one server of a group connected, and keeps its tool list current."""

import asyncio
import time
from collections.abc import Callable

from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.config import UpstreamFactory
from gatekeeper.integrations.mcp.messages import RpcError, Send
from gatekeeper.integrations.mcp.server_connection import ServerConnection, index_by_key
from gatekeeper.state.payloads import Json

LIST_TIMEOUT_SECONDS = 10.0
# Long enough for a person to log in.
_INITIALIZE_TIMEOUT_SECONDS = 330.0
_MIN_RESTART_DELAY_SECONDS, _MAX_RESTART_DELAY_SECONDS = 0.5, 60.0


class ServerSupervisor:
    """The server `name`. `on_change` is called each time that it connects."""

    def __init__(self, name: str, create_upstream: UpstreamFactory, send: Send, on_change: Callable[[], None]) -> None:
        self.name, self._create_upstream, self._send, self._on_change = name, create_upstream, send, on_change
        # None while the server is down.
        self.connection: ServerConnection | None = None
        # By name, the definitions that the server last listed. None before the first listing.
        self.tools: dict[str, Json] | None = None
        # How many changes the server has announced, and how many of them `tools` reflects.
        self._announced_count = self._listed_count = 0
        self.first_attempt_finished = asyncio.Event()

    @property
    def has_stale_tools(self) -> bool:
        """Whether the server has announced a change of its tools since they were last listed."""
        return self._listed_count != self._announced_count

    async def run(self, initialize_params: Json) -> None:
        """Connect with `initialize_params`, and reconnect with exponential backoff after each failure."""
        delay = _MIN_RESTART_DELAY_SECONDS
        while True:
            start_time = time.monotonic()
            try:
                reason = await self._serve_until_closed(initialize_params)
            except Exception as error:
                # Another error's text may hold a URL, and so a credential.
                reason = rpc.describe_failure(error) if isinstance(error, RpcError) else type(error).__name__
            self.first_attempt_finished.set()
            if time.monotonic() - start_time > _MAX_RESTART_DELAY_SECONDS:
                delay = _MIN_RESTART_DELAY_SECONDS
            rpc.print_warning(f"the server {self.name!r} is down ({reason!r}); retrying in {delay:g} s")
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RESTART_DELAY_SECONDS)

    async def _serve_until_closed(self, initialize_params: Json) -> str:
        """Connect, wait until the connection closes, and return the reason."""
        upstream = self._create_upstream()
        connection = ServerConnection(upstream, self._handle_server_message)
        async with connection.open(_INITIALIZE_TIMEOUT_SECONDS, initialize_params):
            await self._fetch_tools(connection)
            self.connection = connection
            self._on_change()
            self.first_attempt_finished.set()
            try:
                await upstream.closed_event.wait()
            finally:
                self.connection = None
        return str(upstream.close_reason)

    async def refresh_tools(self) -> None:
        """List the tools again. On failure the previous list stays."""
        try:
            if self.connection:
                await self._fetch_tools(self.connection)
        except (RpcError, TimeoutError):
            rpc.print_warning(f"the server {self.name!r} did not list its tools")

    async def _fetch_tools(self, connection: ServerConnection) -> None:
        """List the tools of `connection`, and store them in `tools`."""
        announced_count = self._announced_count
        async with asyncio.timeout(LIST_TIMEOUT_SECONDS):
            tools = await connection.fetch_items("tools/list", "tools") if connection.has_capability("tools") else []
        self.tools, self._listed_count = index_by_key(tools, "name"), announced_count

    def _handle_server_message(self, message: Json) -> None:
        """Forward the server's `message`, and mark the tool list as stale if it announces a change."""
        self._announced_count += message.get("method") == rpc.TOOLS_CHANGED
        self._send(message)
