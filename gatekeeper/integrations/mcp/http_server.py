"""Serves clients over streamable HTTP, at /mcp."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager

from gatekeeper.errors import StoreError
from gatekeeper.extras import require_extra
from gatekeeper.gate import Gate
from gatekeeper.integrations.http.tokens import Tokens
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.conversations import Conversation, ConversationRegistry
from gatekeeper.integrations.mcp.messages import RpcError, get_object
from gatekeeper.state.payloads import Json

with require_extra("mcp"):
    import uvicorn
    from mcp.shared import inbound
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import Response, StreamingResponse
    from starlette.routing import Route

    from gatekeeper.integrations.http.auth import SameOriginMiddleware, require_role
    from gatekeeper.integrations.http.server import create_listener
    from gatekeeper.integrations.http.wire import HttpError

_SESSION_ID_HEADER, _SESSION_KEY_HEADER = "mcp-session-id", "gatekeeper-session"
# Seconds of silence after which a reply becomes a stream, and between keep-alive comments.
_STREAM_AFTER_SECONDS, _KEEP_ALIVE_SECONDS = 0.5, 15.0

# None ends a stream that gets no response.
Outbox = asyncio.Queue[Json | None]


class McpEndpoint:
    """The handler of `/mcp`. Requires the agent's token if `tokens` is given."""

    def __init__(self, conversations: ConversationRegistry, tokens: Tokens | None) -> None:
        self._conversations, self._tokens = conversations, tokens

    async def handle_request(self, request: Request) -> Response:
        """Authenticate `request`, then relay a message (POST), open a stream (GET) or end the session (DELETE)."""
        if self._tokens:
            try:
                require_role("agent", self._tokens, dict(request.headers.raw))
            except HttpError as error:
                return error.to_response()
        if request.method == "POST":
            return await self._handle_post(request)
        if _SESSION_ID_HEADER not in request.headers or request.method == "HEAD":
            return Response(status_code=405, headers={"allow": "POST"})
        if (conversation := self._conversations.find_conversation(request.headers[_SESSION_ID_HEADER])) is None:
            return _build_error_response(404, "the session has ended")
        if request.method == "GET":
            return _open_notification_stream(conversation)
        self._conversations.end_conversation(request.headers[_SESSION_ID_HEADER])
        return Response()

    async def _handle_post(self, request: Request) -> Response:
        """Read the JSON-RPC message in the body of `request` and relay it, or return an error response."""
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _build_error_response(415, "the content type must be application/json")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > rpc.MAX_MESSAGE_BYTES:
                return _build_error_response(413, rpc.MESSAGE_TOO_LARGE)
        message: Json = {}
        try:
            message = rpc.decode_client_message(bytes(body))
            return await self._route_message(request, message)
        except RpcError as error:
            return _build_json_response(
                error.to_response(message.get("id")), 503 if error.code == rpc.INTERNAL_ERROR else 400
            )

    async def _route_message(self, request: Request, message: Json) -> Response:
        """Relay `message` in the conversation that the headers of `request` select."""
        headers = request.headers
        if message.get("method") == "initialize" and "id" in message:
            mcp_session_id, new_conversation = await self._conversations.open_handshake(
                headers.get(_SESSION_KEY_HEADER)
            )
            reply = await _relay_message(new_conversation, message)
            reply.headers[_SESSION_ID_HEADER] = mcp_session_id
            return reply
        if _SESSION_ID_HEADER in headers:
            conversation = self._conversations.find_conversation(headers[_SESSION_ID_HEADER])
            return (
                await _relay_message(conversation, message)
                if conversation
                else _build_error_response(404, "the session has ended")
            )
        if "id" not in message:  # a stateless client cancels by disconnecting
            return Response(status_code=202)
        route = inbound.classify_inbound_request(message, headers=headers)
        if isinstance(route, inbound.InboundLadderRejection):
            raise RpcError(route.code, route.message, route.data)
        return await _relay_message(await self._conversations.open_stateless(headers.get(_SESSION_KEY_HEADER)), message)


async def _relay_message(conversation: Conversation, message: Json) -> Response:
    """Relay `message`. Return JSON if its response comes first and promptly, and otherwise an event stream."""
    outbox = Outbox()
    exchange = conversation.relay.handle_client_message(message, outbox.put_nowait)
    if exchange is None:
        return Response(status_code=202)
    exchange.task.add_done_callback(lambda _: outbox.put_nowait(None))
    first_message = await _wait_for_message(outbox, _STREAM_AFTER_SECONDS)
    if first_message and "method" not in first_message:
        is_unknown_method = (
            exchange.is_stateless and get_object(first_message, "error").get("code") == rpc.METHOD_NOT_FOUND
        )
        return _build_json_response(first_message, 404 if is_unknown_method else 200)

    def cancel_on_disconnect() -> None:
        """Cancel a stateless request that is still unanswered when its client closes the stream."""
        if exchange.is_stateless and exchange.send == outbox.put_nowait:
            exchange.task.cancel()

    return _build_event_stream(outbox, first_message, cancel_on_disconnect)


def _open_notification_stream(conversation: Conversation) -> Response:
    """Return the event stream for the messages of `conversation` that belong to no request."""
    outbox = Outbox()
    conversation.end_stream()
    conversation.stream = outbox.put_nowait
    while conversation.backlog:
        outbox.put_nowait(conversation.backlog.popleft())

    def detach_stream() -> None:
        if conversation.stream == outbox.put_nowait:
            conversation.stream = None

    return _build_event_stream(outbox, {}, detach_stream)


async def _wait_for_message(outbox: Outbox, timeout_seconds: float) -> Json | None:
    """Return the next item of `outbox`, or an empty dict after `timeout_seconds`."""
    try:
        async with asyncio.timeout(timeout_seconds):
            return await outbox.get()
    except TimeoutError:
        return {}


def _build_event_stream(outbox: Outbox, first_message: Json | None, on_close: Callable[[], None]) -> Response:
    """Return a response that streams `first_message` and then `outbox`, up to the first JSON-RPC response."""

    async def generate_events() -> AsyncIterator[bytes]:
        message = first_message
        try:
            while message is not None:
                yield b"event: message\ndata: %b\n\n" % rpc.encode_message(message) if message else b":\n\n"
                if message and "method" not in message:
                    return
                message = await _wait_for_message(outbox, _KEEP_ALIVE_SECONDS)
        finally:
            on_close()

    return StreamingResponse(generate_events(), media_type="text/event-stream", headers={"cache-control": "no-store"})


def _build_json_response(message: Json, status: int) -> Response:
    return Response(rpc.encode_message(message), status, media_type="application/json")


def _build_error_response(status: int, reason: str) -> Response:
    return _build_json_response(RpcError(rpc.INVALID_REQUEST, reason).to_response(), status)


def serve_http(
    gate: Gate,
    conversations: ConversationRegistry,
    host: str,
    port: int,
    other_hosts: Collection[str],
    tokens: Tokens | None,
) -> None:
    """Serve `conversations` and the health of `gate` on `host` and `port`. `other_hosts` are further Host names."""

    @asynccontextmanager
    async def manage_lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        await conversations.close()

    def check_health(request: Request) -> Response:
        try:
            gate.check_store()
        except StoreError:
            return HttpError(503, "the store cannot be read").to_response()
        return _build_json_response({"status": "stale-policy" if gate.reload_errors else "ok"}, 200)

    route = Route("/mcp", McpEndpoint(conversations, tokens).handle_request, methods=["GET", "POST", "DELETE"])
    app = SameOriginMiddleware(
        Starlette(routes=[route, Route("/health", check_health)], lifespan=manage_lifespan), (host, *other_hosts)
    )
    with create_listener(host.strip("[]"), port) as listener:
        rpc.print_warning(f"serving MCP at http://{host}:{listener.getsockname()[1]}/mcp")
        # uvicorn raises the signal again when it has stopped, which would leave the gate unclosed.
        signal.signal(signal.SIGTERM, lambda *details: None)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])
