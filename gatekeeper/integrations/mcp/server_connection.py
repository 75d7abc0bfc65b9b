"""The proxy as a handshake client of one server, through a relay that translates to the server's version."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.client import Exchange
from gatekeeper.integrations.mcp.messages import RpcError, Send, UpstreamError
from gatekeeper.integrations.mcp.relay import Relay
from gatekeeper.integrations.mcp.upstream import Upstream
from gatekeeper.integrations.mcp.version_bridge import VersionBridge
from gatekeeper.state.payloads import Json

_LOOKUP_ID = "lookup"
_INITIALIZE_PARAMS = {
    "protocolVersion": rpc.HANDSHAKE_VERSIONS[-1],
    "capabilities": {},
    "clientInfo": {"name": "gatekeeper", "version": "0"},
}


class ServerConnection:
    """A connection to `upstream`. `send` receives the server's messages; without it, requests are declined."""

    def __init__(self, upstream: Upstream, send: Send | None = None) -> None:
        self._send = send or self._decline_request
        self.relay = Relay(upstream, _forward_tool_call, self._send)
        self.initialize_result: Json = {}

    @asynccontextmanager
    async def open(self, timeout_seconds: float, params: Json | None = None) -> AsyncIterator["ServerConnection"]:
        """Start the server and initialize it with `params` within `timeout_seconds`, and close it afterwards."""
        try:
            await self.relay.upstream.start()
        except OSError as error:
            raise UpstreamError(f"cannot run the server: {error.strerror}") from None
        try:
            async with asyncio.timeout(timeout_seconds):
                self.initialize_result = await self.send_request("initialize", params or _INITIALIZE_PARAMS)
            yield self
        finally:
            await self.relay.close()

    def has_capability(self, name: str) -> bool:
        return name in rpc.get_object(self.initialize_result, "capabilities")

    async def send_request(self, method: str, params: Json, send: Send | None = None, is_lookup: bool = False) -> Json:
        """Return the result of `method`, or raise RpcError. `send` receives the messages related to the request."""
        request = rpc.build_request(_LOOKUP_ID if is_lookup else 0, method, params)
        return await self.relay.execute_request(request, send or self._send)

    async def fetch_items(self, method: str, key: str) -> list[Any]:
        """Return the items under `key` on every page of the list `method`."""
        return await rpc.fetch_all_pages(lambda params: self.send_request(method, params), key)

    def _decline_request(self, message: Json) -> None:
        """Answer the server's request `message` with "Method not found", unless it is a ping."""
        if "id" in message:
            error = RpcError(rpc.METHOD_NOT_FOUND, "Method not found").to_response(message["id"])
            is_ping = message["method"] == "ping"
            self.relay.client.handle_response(rpc.build_response(message["id"], {}) if is_ping else error)


async def _forward_tool_call(bridge: VersionBridge, exchange: Exchange) -> Json:
    """Forward the `tools/call` request `exchange` upstream without a gate check, and return its result."""
    send_call = bridge.send_lookup if exchange.id == _LOOKUP_ID else bridge.forward_request
    return await send_call(exchange, exchange.params)


def index_by_key(items: list[Any], key: str) -> dict[str, Json]:
    """Return the objects in `items` by their string `key`. Of duplicates, only the first is kept."""
    index: dict[str, Json] = {}
    for item in items:
        if type(item) is dict and type(item.get(key)) is str:
            index.setdefault(item[key], item)
    return index
