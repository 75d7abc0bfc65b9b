"""Presents several servers as one handshake server, so that one session and one policy span them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gatekeeper.errors import InputError
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.config import UpstreamFactory
from gatekeeper.integrations.mcp.messages import RpcError, UpstreamRejectedError, get_object
from gatekeeper.integrations.mcp.server_connection import index_by_key
from gatekeeper.integrations.mcp.supervisor import LIST_TIMEOUT_SECONDS, ServerSupervisor
from gatekeeper.integrations.mcp.tool_lock import ToolLock, is_pinned, qualify_name
from gatekeeper.integrations.mcp.upstream import PendingRequest, Upstream
from gatekeeper.policy.model import Policy
from gatekeeper.state.payloads import Json

# A server that takes longer joins later, with a `list_changed` notification.
_STARTUP_SECONDS = 15.0
_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
# By method, the key of the result's list and the key that identifies an item.
_LISTS = {
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}


class _Route(NamedTuple):
    """The server of a tool, prompt or resource, and that server's own name for it."""

    server: ServerSupervisor
    name: str


class ServerGroup(Upstream):
    """The servers that `factories` create. A tool is offered only with the definition that `lock` holds."""

    def __init__(
        self, factories: Mapping[str, UpstreamFactory], lock: ToolLock, get_policy: Callable[[], Policy]
    ) -> None:
        super().__init__()
        self._lock, self._get_policy = lock, get_policy
        self._servers = [
            ServerSupervisor(name, factory, self._forward_server_message, self._notify_lists_changed)
            for name, factory in factories.items()
        ]
        # By list method and offered name.
        self._routes: dict[str, dict[str, _Route]] = {method: {} for method in ("tools/list", *_LISTS)}
        self._request_tasks: dict[int | str, asyncio.Task[None]] = {}
        # The servers' messages until the client is initialized, and None from then on.
        self._early_messages: list[Json] | None = []
        self._printed_warnings: set[str] = set()
        self._has_stale_routes = True

    async def start(self) -> None:
        """Do nothing: the servers start at `initialize`, which holds the client's capabilities."""

    async def close(self) -> None:
        await self._tasks.cancel_all()

    def send_message(self, message: Json) -> None:
        """Serve the client's request `message`, or pass its notification or response to every server."""
        if "method" in message and "id" in message:
            task = self._tasks.start_task(self._serve_request(self.pending[message["id"]]))
            self._request_tasks[message["id"]] = task
            task.add_done_callback(lambda _: self._request_tasks.pop(message["id"]))
        elif message.get("method") == "notifications/initialized":
            early_messages, self._early_messages = self._early_messages or [], None
            for early_message in early_messages:
                self.handle_message(early_message)
        else:  # a response has a random id, which only the relay that sent the request knows
            for server in self._servers:
                if server.connection:
                    server.connection.relay.handle_client_message(message, self._forward_server_message)

    def cancel_request(self, request_id: int) -> None:
        if task := self._request_tasks.get(request_id):
            task.cancel()

    def _forward_server_message(self, message: Json) -> None:
        """Pass a server's `message` to the client, or buffer it until the client is initialized."""
        if self._early_messages is None:
            self.handle_message(message)
        else:
            self._early_messages.append(message)

    def _notify_lists_changed(self) -> None:
        """Mark the routes as stale, and notify the client that the tool, prompt and resource lists changed."""
        self._has_stale_routes = True
        if self._early_messages is None:
            for kind in ("tools", "prompts", "resources"):
                self.handle_message(rpc.build_notification(f"notifications/{kind}/list_changed", {}))

    async def _serve_request(self, request: PendingRequest) -> None:
        """Compute the result of `request`, and resolve its reply future with the result or the exception."""
        try:
            result = await self._compute_result(request)
        except Exception as error:
            if not request.reply.done():
                request.reply.set_exception(error)
        else:
            if not request.reply.done():
                request.reply.set_result({"result": result})

    async def _compute_result(self, request: PendingRequest) -> Json:
        """Return the result of `request`: merged from all servers, or from the one server that it addresses."""
        method, params = request.method, request.params
        reference = get_object(params, "ref")
        match method:
            case "initialize":
                return await self._start_servers(params)
            case "ping":
                return {}
            case "tools/list":
                await asyncio.gather(*(server.refresh_tools() for server in self._servers))
                return {"tools": self._update_tool_routes()}
            case "logging/setLevel":
                connections = [server.connection for server in self._servers if server.connection]
                requests = (c.send_request(method, params) for c in connections if c.has_capability("logging"))
                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.gather(*requests, return_exceptions=True), LIST_TIMEOUT_SECONDS)
                return {}
            case _ if method in _LISTS:
                return {_LISTS[method][0]: await self._merge_lists(method)}
            case "tools/call":
                server, name = await self._find_tool(params["name"])
                params = params | {"name": name}
            case "prompts/get":
                server, name = await self._find_prompt(str(params.get("name")))
                params = params | {"name": name}
            case "completion/complete" if "name" in reference:
                server, name = await self._find_prompt(str(reference["name"]))
                params = params | {"ref": reference | {"name": name}}
            case "completion/complete" | "resources/read" | "resources/subscribe" | "resources/unsubscribe":
                server = await self._find_resource_server(str((reference or params).get("uri")))
            case _:
                raise RpcError(rpc.METHOD_NOT_FOUND, "Method not found")
        connection = server.connection
        if connection is None or connection.relay.upstream.close_reason:
            raise UpstreamRejectedError(f"the server {server.name!r} is down, and is being restarted")
        send_related = partial(self.handle_message, related_request=request)
        return await connection.send_request(method, params, send_related, is_lookup=request.origin is None)

    async def _start_servers(self, params: Json) -> Json:
        """Start every server with the client's `initialize` params, and return the group's result."""
        for server in self._servers:
            self._tasks.start_task(server.run(params))
        with suppress(TimeoutError):
            async with asyncio.timeout(_STARTUP_SECONDS):
                for server in self._servers:
                    await server.first_attempt_finished.wait()
        self._update_tool_routes()
        instructions = [
            f"{server.name}: {text}"
            for server in self._servers
            if server.connection and (text := server.connection.initialize_result.get("instructions"))
        ]
        version = params.get("protocolVersion")
        return {
            "protocolVersion": version if version in rpc.HANDSHAKE_VERSIONS else rpc.HANDSHAKE_VERSIONS[-1],
            "capabilities": _CAPABILITIES,
            "serverInfo": {"name": "gatekeeper", "version": "0"},
        } | ({"instructions": "\n\n".join(instructions)} if instructions else {})

    def _update_tool_routes(self) -> list[Json]:
        """Compare the servers' tools with the lock file, route those that match, and return their definitions."""
        try:
            pins = self._lock.pin_new_servers({s.name: s.tools for s in self._servers if s.tools is not None})
        except InputError as error:
            pins = {}
            self._warn_once(str(error))
        routes, definitions = {}, []
        for server in self._servers:
            for tool, definition in (server.tools or {}).items():
                subject = f"the tool {tool!r} of the server {server.name!r}"
                if not is_pinned(pins, server.name, tool, definition):
                    self._warn_once(f"{subject} is withheld: it differs from {self._lock.path}; run `gatekeeper lock`")
                    continue
                if self._bypasses_policy(name := pins[server.name][tool]["name"], tool):
                    self._warn_once(f"{subject} is withheld: the policy covers {tool!r}, and must list it as {name!r}")
                    continue
                if name != tool:
                    self._warn_once(f"{subject} is offered as {name!r}; use that name in the policy")
                routes[name] = _Route(server, tool)
                definitions.append(definition | {"name": name})
        self._routes["tools/list"], self._has_stale_routes = routes, False
        return definitions

    def _bypasses_policy(self, offered_name: str, own_name: str) -> bool:
        """Return whether a tool would lose policy entries that match `own_name` by being offered as `offered_name`."""
        policy = self._get_policy()
        if offered_name == own_name or offered_name in policy.tools:
            return False
        own_entries, offered_entries = (
            set(map(id, (*tool.rules, *tool.limits, *tool.redactions)))
            for tool in map(policy.get_tool, (own_name, offered_name))
        )
        return own_name in policy.tools or not own_entries <= offered_entries

    def _warn_once(self, text: str) -> None:
        if text not in self._printed_warnings:
            self._printed_warnings.add(text)
            rpc.print_warning(text)

    async def _find_tool(self, name: str) -> _Route:
        """Return the route of the offered tool `name`, or raise UpstreamRejectedError."""
        route = self._routes["tools/list"].get(name)
        if route and route.server.has_stale_tools:
            await route.server.refresh_tools()
            self._has_stale_routes = True
        if route is None or self._has_stale_routes or self._bypasses_policy(name, route.name):
            self._update_tool_routes()
            route = self._routes["tools/list"].get(name)
        if route is None or route.server.has_stale_tools:
            raise UpstreamRejectedError("no server offers this tool, or a person has yet to accept its definition")
        return route

    async def _merge_lists(self, method: str) -> list[Json]:
        """Return every server's items for the list `method`, and route them. A server that fails is omitted."""
        list_key, item_key = _LISTS[method]

        async def fetch_index(server: ServerSupervisor) -> dict[str, Json]:
            """Return the items that `server` lists, by name or URI. The dict is empty on failure."""
            with suppress(RpcError, TimeoutError):
                if server.connection and server.connection.has_capability(method.partition("/")[0]):
                    async with asyncio.timeout(LIST_TIMEOUT_SECONDS):
                        return index_by_key(await server.connection.fetch_items(method, list_key), item_key)
            return {}

        indexes = await asyncio.gather(*map(fetch_index, self._servers))
        counts = Counter(key for index in indexes for key in index)
        routes, items = {}, []
        for server, index in zip(self._servers, indexes, strict=True):
            for key, item in index.items():
                # A URI cannot be renamed, so the first server that lists it serves it.
                name = qualify_name(server.name, key) if counts[key] > 1 and item_key == "name" else key
                if name not in routes:
                    routes[name] = _Route(server, key)
                    items.append(item | {item_key: name})
        self._routes[method] = routes
        return items

    async def _find_prompt(self, name: str) -> _Route:
        """Return the route of the prompt `name`, listing the prompts again if it is unknown, or raise RpcError."""
        if name not in self._routes["prompts/list"]:
            await self._merge_lists("prompts/list")
        if route := self._routes["prompts/list"].get(name):
            return route
        raise RpcError(rpc.INVALID_PARAMS, f"no server offers the prompt {name!r}")

    async def _find_resource_server(self, uri: str) -> ServerSupervisor:
        """Return the server that lists `uri`, else the one whose template fits best, else the only candidate."""
        if uri not in self._routes["resources/list"]:
            await asyncio.gather(self._merge_lists("resources/list"), self._merge_lists("resources/templates/list"))
        if route := self._routes["resources/list"].get(uri):
            return route.server
        templates = self._routes["resources/templates/list"]
        prefixes = {template.partition("{")[0]: route.server for template, route in reversed(templates.items())}
        if matching_prefixes := [prefix for prefix in prefixes if uri.startswith(prefix)]:
            return prefixes[max(matching_prefixes, key=len)]
        candidates = [s for s in self._servers if s.connection and s.connection.has_capability("resources")]
        if len(candidates) != 1:
            raise RpcError(rpc.INVALID_PARAMS, "no server lists this resource, or a template for it")
        return candidates[0]
