"""An upstream MCP server that is reached over streamable HTTP."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress

from gatekeeper.extras import require_extra
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.messages import RpcError, UpstreamRejectedError, get_object
from gatekeeper.integrations.mcp.upstream import PendingRequest, Upstream
from gatekeeper.state.payloads import Json

with require_extra("mcp"):
    import httpx2
    from mcp.client.oauth import OAuthError
    from mcp.shared import inbound

_SESSION_ID_HEADER = "mcp-session-id"
_CONNECT_TIMEOUT_SECONDS, _RECONNECT_DELAY_SECONDS = 10.0, 1.0
_MAX_PAGES = 100
_MAX_REDIRECTS = 5
_INITIALIZED = "notifications/initialized"
# The redirects that keep the method and the body.
_REDIRECT_STATUSES = (307, 308)
# A request with one of these statuses was not processed, whatever the body of the response says.
_REJECTED_STATUSES = (301, *_REDIRECT_STATUSES, 401, 402, 403, 405, 406, 407, 410, 411, 413, 414, 415, 421, 429, 431)
# These mean the same, unless the body is a JSON-RPC response.
_PROTOCOL_ERROR_STATUSES = (400, 404)


class HttpUpstream(Upstream):
    def __init__(
        self, url: str, headers: Mapping[str, str], create_auth: Callable[[], httpx2.Auth] | None = None
    ) -> None:
        super().__init__()
        self._url = url
        self._http = httpx2.AsyncClient(
            headers={**headers, "accept": "application/json, text/event-stream", "content-type": "application/json"},
            auth=create_auth() if create_auth else None,
            timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
            limits=httpx2.Limits(max_connections=None),
        )
        self._post_tasks: dict[int | str, asyncio.Task[None]] = {}
        self._last_notification: asyncio.Task[None] | None = None
        self._initialize_params: Json = {}
        self._renewal: asyncio.Task[None] | None = None
        self._listener_task: asyncio.Task[None] | None = None
        # By tool, the arguments that a stateless request repeats in headers.
        self._header_arguments: dict[str, dict[tuple[str, ...], str]] = {}

    async def start(self) -> None:
        """Do nothing: connections are opened on demand."""

    def send_message(self, message: Json) -> None:
        """POST `message` in a background task, after any earlier notification."""
        is_request = "method" in message and "id" in message
        pending = self.pending[message["id"]] if is_request else None
        post = self._tasks.start_task(self._post_message(message, pending, self._last_notification))
        if is_request:
            self._post_tasks[message["id"]] = post
            post.add_done_callback(lambda _: self._post_tasks.pop(message["id"]))
        elif "method" in message:
            self._last_notification = post

    def cancel_request(self, request_id: int) -> None:
        """Abort the POST of `request_id`, and send a handshake server a cancellation notification."""
        if post := self._post_tasks.get(request_id):
            post.cancel()
        if (
            inbound.MCP_PROTOCOL_VERSION_HEADER in self._http.headers
        ):  # in the stateless protocol, disconnecting cancels
            super().cancel_request(request_id)

    async def _post_message(
        self, message: Json, pending: PendingRequest | None, previous_notification: asyncio.Task[None] | None
    ) -> None:
        """POST `message` after `previous_notification`, and fail `pending` if no result arrives."""
        if (
            previous_notification and not previous_notification.done()
        ):  # `initialized` must arrive before later messages
            await asyncio.wait([previous_notification], timeout=_CONNECT_TIMEOUT_SECONDS)
        try:
            status = await self._send_in_session(message, pending)
            rejected = status in _REJECTED_STATUSES or status in _PROTOCOL_ERROR_STATUSES
            reason = f"its reply (HTTP {status}) ended without a result"
        except OAuthError as error:
            rejected, reason = True, f"OAuth failed ({error.reason})"
        except Exception as error:
            rejected = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            # The error's own text may hold the URL, and so a credential.
            reason = f"the exchange with it failed ({type(error).__name__})"
        if pending:
            # A request that continues an earlier one belongs to a tool that has already started.
            is_continuation = "requestState" in pending.params or "inputResponses" in pending.params
            if rejected and not is_continuation and not pending.reply.done():
                pending.reply.set_exception(UpstreamRejectedError(reason))
            self.fail_requests(reason, pending)
        elif message.get("method") == _INITIALIZED:
            if self._listener_task:
                self._listener_task.cancel()
            self._listener_task = self._tasks.start_task(self._read_notification_stream())

    async def _send_in_session(self, message: Json, pending: PendingRequest | None) -> int:
        """POST `message` and return the HTTP status. A request whose session has expired is retried in a new one."""
        if pending and pending.method == "initialize":
            self._initialize_params = pending.params
        if pending is None or pending.method == "initialize":
            return await self._send_once(message, pending)
        if self._renewal:
            await asyncio.shield(self._renewal)
        session_id, last_renewal = self._http.headers.get(_SESSION_ID_HEADER), self._renewal
        status = await self._send_once(message, pending)
        if status != 404 or session_id is None:
            return status
        if self._renewal is last_renewal:  # concurrent requests share one renewal
            self._renewal = self._tasks.start_task(self._renew_session())
        assert self._renewal
        await asyncio.shield(self._renewal)
        return await self._send_once(message, pending)

    async def _renew_session(self) -> None:
        """Repeat the handshake. On failure the expired session id stays, so the next request tries again."""
        with suppress(RpcError, TimeoutError):
            async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                await self.send_request("initialize", self._initialize_params)
                await self._post_message(rpc.build_notification(_INITIALIZED, {}), None, None)

    async def _send_once(self, message: Json, pending: PendingRequest | None) -> int:
        """POST `message`, dispatch the messages in the response, and return the HTTP status."""
        headers = await self._build_routing_headers(message)
        async with self._open_stream("POST", message, headers) as reply:
            is_expired = reply.status_code == 404 and _SESSION_ID_HEADER in reply.request.headers
            if pending and not is_expired and reply.status_code not in _REJECTED_STATUSES:
                await self._read_response(reply, message, pending)
            return reply.status_code

    @asynccontextmanager
    async def _open_stream(
        self, method: str, message: Json | None = None, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Yield the response to `method`. Redirects stay on the origin, because the headers hold credentials."""
        content = None if message is None else rpc.encode_message(message)
        request = self._http.build_request(method, self._url, content=content, headers=headers)
        if message and message.get("method") == "initialize":
            request.headers.pop(_SESSION_ID_HEADER, None)
        for redirect_count in range(_MAX_REDIRECTS + 1):
            async with aclosing(await self._http.send(request, stream=True)) as reply:
                redirect = reply.next_request if reply.status_code in _REDIRECT_STATUSES else None
                if (
                    redirect is None
                    or redirect_count == _MAX_REDIRECTS
                    or _get_origin(redirect.url) != _get_origin(request.url)
                ):
                    yield reply
                    return
            request = redirect

    async def _read_response(self, reply: httpx2.Response, sent_message: Json, pending: PendingRequest) -> None:
        """Dispatch each JSON-RPC message in `reply`, the HTTP response to `sent_message`."""

        def dispatch_message(message: Json) -> None:
            if "method" not in message:
                message["id"] = sent_message["id"]  # an error may not say which request it is about
                self._update_header_state(sent_message["method"], get_object(message, "result"), reply.headers)
            self.handle_message(message, pending)

        if _is_event_stream(reply):
            await _read_events(reply, dispatch_message)
            return
        body = bytearray()
        async for chunk in reply.aiter_bytes():
            body += chunk
            if len(body) > rpc.MAX_MESSAGE_BYTES:
                self.fail_requests(rpc.MESSAGE_TOO_LARGE, pending)
                return
        with suppress(RpcError):
            if "jsonrpc" in (message := rpc.decode_message(bytes(body))):
                dispatch_message(message)

    def _update_header_state(self, method: str, result: Json, headers: httpx2.Headers) -> None:
        """Store what later requests need for their headers from the `result` of `initialize` or `tools/list`."""
        if method == "initialize" and result:
            self._http.headers[inbound.MCP_PROTOCOL_VERSION_HEADER] = result["protocolVersion"]
            self._http.headers.pop(_SESSION_ID_HEADER, None)
            if _SESSION_ID_HEADER in headers:
                self._http.headers[_SESSION_ID_HEADER] = headers[_SESSION_ID_HEADER]
        elif method == "tools/list":
            for tool in result.get("tools", ()):
                self._header_arguments[tool["name"]] = inbound.x_mcp_header_map(tool.get("inputSchema"))

    async def _build_routing_headers(self, message: Json) -> dict[str, str]:
        """Return the stateless protocol's headers, derived from the checked `message` and never from the client."""
        params = get_object(message, "params")
        meta = get_object(params, "_meta")
        if rpc.VERSION_KEY not in meta:
            return {}
        method = message["method"]
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: meta[rpc.VERSION_KEY], inbound.MCP_METHOD_HEADER: method}
        if type(name := params.get(inbound.NAME_BEARING_METHODS.get(method, ""))) is str:
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call":
                await self._load_header_arguments(name, rpc.omit_keys(meta, "progressToken"))
                headers |= inbound.mcp_param_headers(
                    self._header_arguments.get(name, {}), get_object(params, "arguments")
                )
        return headers

    async def _load_header_arguments(self, name: str, meta: Json) -> None:
        """Page through `tools/list` until the header arguments of the tool `name` are cached."""
        page: Json | None = {}
        with suppress(RpcError):
            for _ in range(_MAX_PAGES):
                if page is None or name in self._header_arguments:
                    return
                cursor = (await self.send_request("tools/list", {**page, "_meta": meta})).get("nextCursor")
                page = {"cursor": cursor} if cursor else None

    async def _read_notification_stream(self) -> None:
        """Dispatch the messages that belong to no request, if the server offers a stream for them."""
        while not self.close_reason:
            with suppress(httpx2.HTTPError, OAuthError, RpcError):
                async with self._open_stream("GET") as reply:
                    if not _is_event_stream(reply):
                        return
                    await _read_events(reply, self.handle_message)
            await asyncio.sleep(_RECONNECT_DELAY_SECONDS)

    async def close(self) -> None:
        """Cancel the pending requests, delete the server's session if there is one, and close the HTTP client."""
        await self._tasks.cancel_all()
        if _SESSION_ID_HEADER in self._http.headers:
            with suppress(httpx2.HTTPError, OAuthError, TimeoutError):
                async with asyncio.timeout(_RECONNECT_DELAY_SECONDS), self._open_stream("DELETE"):
                    pass
        await self._http.aclose()


async def _read_events(reply: httpx2.Response, dispatch_message: Callable[[Json], None]) -> None:
    """Call `dispatch_message` with each JSON-RPC message in the server-sent event stream `reply`."""
    async for event in httpx2.EventSource(reply, max_event_size=rpc.MAX_MESSAGE_BYTES):
        if event.data:
            dispatch_message(rpc.decode_message(event.data.encode()))


def _get_origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _is_event_stream(reply: httpx2.Response) -> bool:
    return reply.is_success and reply.headers.get("content-type", "").startswith("text/event-stream")
