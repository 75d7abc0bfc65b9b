"""Translates between the handshake and stateless MCP versions when the client and the upstream differ."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.client import Exchange, McpClient
from gatekeeper.integrations.mcp.messages import STATELESS_VERSION, RpcError, get_object, omit_keys
from gatekeeper.integrations.mcp.subscriptions import Subscriptions
from gatekeeper.integrations.mcp.upstream import Upstream
from gatekeeper.state.payloads import Json

# Some older servers ignore a method that they do not know.
_PROBE_TIMEOUT_SECONDS = 5.0
_MAX_INPUT_ROUNDS = 64
_DEFAULT_IMPLEMENTATION_INFO = {"name": "gatekeeper", "version": "0"}
_PROTOCOL_META_KEYS = (rpc.VERSION_KEY, rpc.CLIENT_INFO_KEY, rpc.CAPABILITIES_KEY, rpc.LOG_LEVEL_KEY)
_CACHEABLE_METHODS = ("server/discover", "resources/read")


class VersionBridge:
    """Sends requests to `upstream` in the client's protocol version if supported, and otherwise translates."""

    def __init__(
        self, client: McpClient, upstream: Upstream, tasks: rpc.BackgroundTasks, redact_params: Callable[[Json], Json]
    ) -> None:
        self._client, self.upstream, self._redact_params = client, upstream, redact_params
        self.subscriptions = Subscriptions(upstream, tasks)
        # Set by `_probe_stateless_support`.
        self.is_upstream_stateless = False
        # The upstream's capabilities and identity. None before negotiation.
        self._initialize_result: Json | None = None
        self._negotiation_lock = asyncio.Lock()
        self._log_level: Json = {}
        # The tools that the upstream listed for the last look-up, until it announces a change.
        self.tool_names: set[str] = set()

    async def ensure_initialized(self, exchange: Exchange) -> None:
        """Validate the protocol version of `exchange`, and negotiate with the upstream on first use."""
        if exchange.is_stateless and exchange.meta[rpc.VERSION_KEY] != STATELESS_VERSION:
            versions = {"supported": [STATELESS_VERSION], "requested": exchange.meta[rpc.VERSION_KEY]}
            raise RpcError(rpc.UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
        if exchange.method == "initialize":
            self._client.initialize_params = exchange.params
        elif not exchange.is_stateless and self._client.initialize_params is None and exchange.method != "ping":
            raise RpcError(rpc.INVALID_REQUEST, "send `initialize` first, or a protocol version in `_meta`")
        if self._initialize_result is None and exchange.method != "ping":
            async with self._negotiation_lock:
                if self._initialize_result is None:
                    await self._negotiate_version(exchange)

    async def _negotiate_version(self, exchange: Exchange) -> None:
        """Initialize the upstream in the protocol version of `exchange`, falling back to the other version."""
        if exchange.is_stateless and await self._probe_stateless_support(exchange):
            return
        default_params = {
            "protocolVersion": rpc.HANDSHAKE_VERSIONS[-1],
            "capabilities": exchange.capabilities,
            "clientInfo": exchange.meta.get(rpc.CLIENT_INFO_KEY, _DEFAULT_IMPLEMENTATION_INFO),
        }
        try:
            self._initialize_result = await self.upstream.send_request(
                "initialize", self._client.initialize_params or default_params
            )
        except RpcError:
            if not await self._probe_stateless_support(exchange):
                raise
        else:
            self.upstream.send_message(rpc.build_notification("notifications/initialized", {}))

    async def _probe_stateless_support(self, exchange: Exchange) -> bool:
        """Send `server/discover`. Store the result and return True if the upstream supports the stateless version."""
        with suppress(RpcError, TimeoutError):
            async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
                discovery = await self.upstream.send_request(
                    "server/discover", {"_meta": self._build_request_meta(exchange)}
                )
            if STATELESS_VERSION in discovery.get("supportedVersions", ()):
                self.is_upstream_stateless = True
                self._initialize_result = {
                    key: discovery[key] for key in ("capabilities", "instructions") if key in discovery
                }
                self._initialize_result["serverInfo"] = get_object(discovery, "_meta").get(
                    rpc.SERVER_INFO_KEY, _DEFAULT_IMPLEMENTATION_INFO
                )
        return self.is_upstream_stateless

    def _build_request_meta(self, exchange: Exchange) -> Json:
        """Return the `_meta` entries that describe the client of `exchange` to a stateless upstream."""
        if exchange.is_stateless:
            client_meta = {key: exchange.meta[key] for key in _PROTOCOL_META_KEYS if key in exchange.meta}
        else:
            client_meta = {
                rpc.CLIENT_INFO_KEY: (self._client.initialize_params or {}).get(
                    "clientInfo", _DEFAULT_IMPLEMENTATION_INFO
                ),
                **self._log_level,
            }
        return {
            **client_meta,
            rpc.VERSION_KEY: STATELESS_VERSION,
            rpc.CAPABILITIES_KEY: _remove_task_capabilities(exchange.capabilities),
        }

    async def handle_request(self, exchange: Exchange) -> Json:
        """Return the result of `exchange`, which is any request but `tools/call`."""
        method, params, initialize_result = exchange.method, exchange.params, self._initialize_result or {}
        if method == "initialize":
            return self._complete_handshake(exchange, initialize_result)
        if method == "ping" and self._initialize_result is None:
            return {}
        if self.is_upstream_stateless and not exchange.is_stateless:
            if method == "logging/setLevel":
                self._log_level = {rpc.LOG_LEVEL_KEY: params.get("level")}
            elif method in ("resources/subscribe", "resources/unsubscribe"):
                await self.subscriptions.set_resource_subscription(
                    str(params.get("uri")), method == "resources/subscribe"
                )
            elif method != "ping":
                return await self.forward_request(exchange, params)
            return {}
        if exchange.is_stateless and not self.is_upstream_stateless:
            if method == "subscriptions/listen":
                return await self.subscriptions.serve_listen_request(exchange)
            if method == "server/discover":
                discovery = {
                    **omit_keys(initialize_result, "protocolVersion", "serverInfo"),
                    "supportedVersions": [STATELESS_VERSION],
                }
                return _filter_capabilities(
                    rpc.merge_meta(
                        discovery,
                        {rpc.SERVER_INFO_KEY: initialize_result.get("serverInfo", _DEFAULT_IMPLEMENTATION_INFO)},
                    )
                )
        result = await self.forward_request(exchange, params)
        return _filter_capabilities(result) if method == "server/discover" else result

    def _complete_handshake(self, exchange: Exchange, initialize_result: Json) -> Json:
        """Return the result of the client's `initialize`, and subscribe to a stateless upstream's list changes."""
        if self.is_upstream_stateless:
            self.subscriptions.subscribe_to_lists(
                get_object(initialize_result, "capabilities"), self._build_request_meta(exchange)
            )
        requested_version = exchange.params.get("protocolVersion")
        version = requested_version if requested_version in rpc.HANDSHAKE_VERSIONS else rpc.HANDSHAKE_VERSIONS[-1]
        return _filter_capabilities({"protocolVersion": version, **initialize_result})

    async def forward_request(self, exchange: Exchange, params: Json) -> Json:
        """Send `exchange` upstream with `params`, relay any input requests, and return the final result."""
        params = self._translate_params(exchange, params)
        retry: Json = {}
        for _ in range(_MAX_INPUT_ROUNDS):
            result = await self.upstream.send_request(exchange.method, params | retry, exchange)
            if result.get("resultType") != "input_required":
                return result
            retry = {key: result[key] for key in ("requestState",) if result.get(key) is not None}
            if input_requests := {
                key: {**request, "params": self._redact_params(get_object(request, "params"))}
                for key, request in get_object(result, "inputRequests").items()
            }:
                try:
                    retry["inputResponses"] = await exchange.request_input(input_requests)
                except RpcError as error:  # the client's error code must not read as a rejection by the server
                    raise RpcError(rpc.INTERNAL_ERROR, f"the server's question got no answer: {error}") from None
            else:
                await asyncio.sleep(0.25)
        raise RpcError(rpc.INTERNAL_ERROR, f"the server still requested input after {_MAX_INPUT_ROUNDS} rounds")

    async def send_lookup(self, exchange: Exchange, params: Json) -> Json:
        """Send one of the gate's own tool calls, for which the client gets no input request, progress or log.

        Raise UpstreamRejectedError if the server does not list the tool: the policy may cover other servers too.
        """
        meta = {"_meta": {rpc.VERSION_KEY: STATELESS_VERSION, rpc.CAPABILITIES_KEY: {}}}
        meta = meta if self.is_upstream_stateless else {}
        if params["name"] not in self.tool_names:
            with suppress(RpcError):
                tools = await rpc.fetch_all_pages(
                    lambda page: self.upstream.send_request("tools/list", page | meta), "tools"
                )
                self.tool_names = {str(tool.get("name")) for tool in tools if type(tool) is dict}
        if params["name"] not in self.tool_names:
            raise rpc.UpstreamRejectedError("it does not list this tool")
        return await self.upstream.send_request(exchange.method, params | meta)

    def _translate_params(self, exchange: Exchange, params: Json) -> Json:
        """Return `params` with the `_meta` that the upstream's protocol version requires."""
        if self.is_upstream_stateless:
            return rpc.merge_meta(params, self._build_request_meta(exchange))
        return {**params, "_meta": omit_keys(exchange.meta, *_PROTOCOL_META_KEYS)} if exchange.is_stateless else params

    def translate_result(self, exchange: Exchange, result: Json) -> Json:
        """Return `result` with the fields that the protocol version of `exchange` requires."""
        if not exchange.is_stateless:
            return omit_keys(result, "resultType", "ttlMs", "cacheScope") if self.is_upstream_stateless else result
        cacheable = exchange.method.endswith("/list") or exchange.method in _CACHEABLE_METHODS
        return {"resultType": "complete", **({"ttlMs": 0, "cacheScope": "private"} if cacheable else {}), **result}


def _filter_capabilities(initialize_result: Json) -> Json:
    """Return `initialize_result` without the task capabilities."""
    return {
        **initialize_result,
        "capabilities": _remove_task_capabilities(get_object(initialize_result, "capabilities")),
    }


def _remove_task_capabilities(capabilities: Json) -> Json:
    """Return `capabilities` without tasks, whose results another method would fetch unrecorded and unredacted."""
    filtered = omit_keys(capabilities, "tasks")
    if "extensions" in filtered:
        filtered["extensions"] = omit_keys(get_object(filtered, "extensions"), "io.modelcontextprotocol/tasks")
    return filtered
