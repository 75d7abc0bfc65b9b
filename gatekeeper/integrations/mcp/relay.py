"""Connects one client to one upstream. Every message is rebuilt from its parsed fields, never forwarded as bytes."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from gatekeeper.execution.offloading import is_large, run_in_thread
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.client import Exchange, McpClient
from gatekeeper.integrations.mcp.messages import RpcError, Send, get_object
from gatekeeper.integrations.mcp.subscriptions import ACKNOWLEDGED
from gatekeeper.integrations.mcp.upstream import PendingRequest, Upstream
from gatekeeper.integrations.mcp.version_bridge import VersionBridge
from gatekeeper.state.payloads import Json

CallTool = Callable[[VersionBridge, Exchange], Awaitable[Json]]
# Takes the method and the result of a request other than `tools/call`, or None and a server message's params.
RedactResponse = Callable[[str | None, Json], Json]

_LOG_METHOD = "notifications/message"
_PROGRESS = "notifications/progress"
_STALE_REQUEST_MESSAGE = (
    "this requestState has expired, has been used, or is another request's, so nothing was started for it"
)


def _bypasses_gate(method: str) -> bool:
    """Return whether `method` could run a tool or read its result without the gate.

    A lenient server might accept a variant spelling of `tools/call`, and a task holds an unredacted result.
    """
    letters = "".join(filter(str.isalpha, method)).casefold()
    return letters == "toolscall" or letters.startswith("tasks")


class Relay:
    """Routes requests, responses and notifications between a client and `upstream`."""

    def __init__(
        self,
        upstream: Upstream,
        call_tool: CallTool,
        send: Send,
        *,
        shared: bool = False,
        redact_response: RedactResponse = lambda method, result: result,
    ) -> None:
        """Set `shared` if requests may come from several clients that cannot be distinguished."""
        self.upstream, self._call_tool, self._shared = upstream, call_tool, shared
        self._redact_response = redact_response
        self.client = McpClient(send)
        self.exchanges: set[Exchange] = set()
        self._tasks = rpc.BackgroundTasks()
        self._bridge = VersionBridge(self.client, upstream, self._tasks, partial(redact_response, None))
        self._server_requests: dict[int | str, asyncio.Task[None]] = {}
        upstream.listener = self._handle_server_message

    async def close(self, grace_seconds: float = 0) -> None:
        await self._tasks.cancel_all(grace_seconds)
        await self.upstream.close()

    def handle_client_message(self, message: Json, send: Send) -> Exchange | None:
        """Dispatch the client's `message`, and return its exchange if it is a request.

        `send` receives the messages related to that request, and finally its response.
        """
        if "method" not in message:
            self.client.handle_response(message)
        elif "id" in message:
            return self._start_exchange(message, send)
        else:
            self._notify_server(message["method"], get_object(message, "params"))
        return None

    async def execute_request(self, message: Json, send: Send) -> Json:
        """Return the result of the request `message`, or raise RpcError, for a client in this process."""
        exchange = Exchange(self.client, message, send)
        return self._bridge.translate_result(exchange, await self._compute_result(exchange))

    def _start_exchange(self, message: Json, send: Send) -> Exchange:
        """Resume the suspended exchange that `message` continues, or else start a new one."""
        suspended = self.client.suspended_exchanges.get(str(get_object(message, "params").get("requestState")))
        if suspended and suspended.resume_request(message, send):
            return suspended
        exchange = Exchange(self.client, message, send)
        self.exchanges.add(exchange)
        exchange.task = self._tasks.start_task(self._serve_exchange(exchange))
        exchange.task.add_done_callback(lambda _: self.exchanges.discard(exchange))
        return exchange

    async def _serve_exchange(self, exchange: Exchange) -> None:
        """Send the result of `exchange` to the client, or an error response if computing it raises."""
        try:
            result = self._bridge.translate_result(exchange, await self._compute_result(exchange))
            await exchange.send_final_response(partial(rpc.build_response, result=result))
        except RpcError as error:
            await exchange.send_final_response(error.to_response)
        except Exception as error:
            # Its text may quote a result that has not been redacted.
            await exchange.send_final_response(
                RpcError(rpc.INTERNAL_ERROR, f"gatekeeper failed: {type(error).__name__}").to_response
            )

    async def _compute_result(self, exchange: Exchange) -> Json:
        """Return the redacted result of the client request `exchange`. A `tools/call` runs through the gate."""
        if exchange.is_stale:
            raise RpcError(rpc.INVALID_PARAMS, _STALE_REQUEST_MESSAGE)
        await self._bridge.ensure_initialized(exchange)
        if exchange.method == "tools/call":
            return await self._call_tool(self._bridge, exchange)
        if _bypasses_gate(exchange.method):
            raise RpcError(rpc.METHOD_NOT_FOUND, "Method not found")
        try:
            result = await self._bridge.handle_request(exchange)
        except RpcError as error:
            fields = self._redact_response(None, {"message": error.message, "data": error.data})
            error.message, error.data = fields["message"], fields["data"]
            raise
        redact = partial(self._redact_response, exchange.method, result)
        is_slow = is_large(result)
        # The tool list is filtered by the session's state, which is in the store.
        return await run_in_thread(redact, is_slow=is_slow) if is_slow or exchange.method == "tools/list" else redact()

    def _notify_server(self, method: str, params: Json) -> None:
        """Forward the client's notification `method` upstream. A cancellation cancels the matching exchange."""
        if method == rpc.CANCELLED:
            for exchange in self.exchanges:
                if exchange.send and exchange.id == params.get("requestId"):
                    exchange.task.cancel()
        elif not method.startswith("notifications/"):
            rpc.print_warning("a request with no id was dropped")
        elif method != "notifications/initialized":  # the bridge has sent its own
            self.upstream.send_message(rpc.build_notification(method, params))

    def _handle_server_message(self, message: Json, related_request: PendingRequest | None) -> None:
        """Route the server's request or notification `message` to the client."""
        method, params = message["method"], self._redact_response(None, get_object(message, "params"))
        if method == rpc.TOOLS_CHANGED:
            self._bridge.tool_names.clear()
        if "id" in message:
            task = self._server_requests[message["id"]] = self._tasks.start_task(
                self._forward_server_request(message | {"params": params}, related_request)
            )
            task.add_done_callback(lambda _: self._server_requests.pop(message["id"], None))
        elif method == rpc.CANCELLED:
            if rpc.is_request_id(request_id := params.get("requestId")) and request_id in self._server_requests:
                self._server_requests[params["requestId"]].cancel()
        elif method.startswith("notifications/tasks"):
            return
        elif method == _PROGRESS:
            origin = self._find_exchange(params.get("progressToken"))
            if origin and "progressToken" in origin.meta:
                origin.send_notification(method, {**params, "progressToken": origin.meta["progressToken"]})
        elif rpc.SUBSCRIPTION_KEY in (meta := get_object(params, "_meta")):
            if origin := self._find_exchange(meta[rpc.SUBSCRIPTION_KEY]):
                origin.send_notification(method, rpc.merge_meta(params, {rpc.SUBSCRIPTION_KEY: origin.id}))
            elif method == ACKNOWLEDGED:
                self._bridge.subscriptions.handle_acknowledgement(
                    meta[rpc.SUBSCRIPTION_KEY], get_object(params, "notifications")
                )
            elif self.client.initialize_params is not None:
                self.client.send(
                    rpc.build_notification(method, {**params, "_meta": rpc.omit_keys(meta, rpc.SUBSCRIPTION_KEY)})
                )
        elif method != _LOG_METHOD or not self._may_come_from_lookup(related_request):
            self._notify_client(method, params, related_request)

    def _may_come_from_lookup(self, related_request: PendingRequest | None) -> bool:
        """Return whether a server message may belong to one of the gate's own lookup calls."""
        sources = [related_request] if related_request else self.upstream.pending.values()
        return any(pending.method == "tools/call" and pending.origin is None for pending in sources)

    def _notify_client(self, method: str, params: Json, related_request: PendingRequest | None) -> None:
        """Deliver the server's notification `method` to subscribers, or else with a pending client request."""
        is_change = self._bridge.subscriptions.publish_change(method, params)
        if not is_change and (related_request or self._list_waiting_exchanges()):
            target = self._select_target_exchange(related_request)
            if target and (not target.is_stateless or method != _LOG_METHOD or rpc.LOG_LEVEL_KEY in target.meta):
                target.send_notification(method, params)
        elif self.client.initialize_params is not None:
            self.client.send(rpc.build_notification(method, params))

    def _find_exchange(self, request_id: object) -> Exchange | None:
        """Return the client exchange that caused the upstream request `request_id`, if any."""
        pending = self.upstream.pending.get(request_id) if isinstance(request_id, int) else None
        return pending.origin if pending else None

    def _list_waiting_exchanges(self) -> list[Exchange]:
        """Return the exchanges that await the upstream and can carry an input request."""
        return [p.origin for p in self.upstream.pending.values() if p.origin and p.origin.can_request_input]

    def _select_target_exchange(self, related_request: PendingRequest | None) -> Exchange | None:
        """Return the exchange on which to send a server message: that of `related_request`, or else the latest.

        The stdio transport does not relate messages to requests.
        """
        if related_request:
            return related_request.origin
        if self._shared and len(self.upstream.pending) > 1:  # a guess could pick another client
            return None
        return next(reversed(self._list_waiting_exchanges()), None)

    async def _forward_server_request(self, message: Json, related_request: PendingRequest | None) -> None:
        """Forward the server's request `message` to the client, and its response to the server."""
        input_request = {"method": message["method"], "params": get_object(message, "params")}
        target = self._select_target_exchange(related_request)
        try:
            if self.client.initialize_params is not None:
                result = await self.client.send_request(input_request, (target and target.send) or self.client.send)
            elif message["method"] == "ping":
                result = {}
            elif target and target.can_request_input:
                result = rpc.unwrap_result(
                    {"result": (await target.request_input({"server": input_request})).get("server")}
                )
            else:
                raise RpcError(rpc.METHOD_NOT_FOUND, "no pending client request can carry this server request")
        except RpcError as error:
            self.upstream.send_message(error.to_response(message["id"]))
        else:
            self.upstream.send_message(rpc.build_response(message["id"], result))
