"""The proxy's client side: the client's requests, and requests to the client in either protocol version."""

import asyncio
import os
from collections.abc import Callable

from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.messages import RpcError, Send, get_object
from gatekeeper.state.payloads import Json

# The time that the client has to respond to an input request.
INPUT_TIMEOUT_SECONDS = 600.0
# The stateless requests whose result may be `input_required`.
_INPUT_CAPABLE_METHODS = ("tools/call", "prompts/get", "resources/read")
_RETRY_KEYS = ("inputResponses", "requestState")


class McpClient:
    """The state of one connected client."""

    def __init__(self, send: Send) -> None:
        # For messages that belong to no request.
        self.send = send
        # None until the client sends `initialize`, which a stateless client never does.
        self.initialize_params: Json | None = None
        self.suspended_exchanges: dict[str, Exchange] = {}
        self._pending_responses: dict[str, asyncio.Future[Json]] = {}

    async def send_request(self, input_request: Json, send: Send) -> Json:
        """Send `input_request` to a handshake client with `send`, and return its result."""
        request_id = os.urandom(16).hex()
        reply = self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        send(rpc.build_request(request_id, input_request["method"], get_object(input_request, "params")))
        try:
            return rpc.unwrap_result(await reply)
        except asyncio.CancelledError:
            send(rpc.build_notification(rpc.CANCELLED, {"requestId": request_id}))
            raise
        finally:
            del self._pending_responses[request_id]

    def handle_response(self, reply: Json) -> None:
        """Deliver `reply` to the `send_request` call that awaits it, if any."""
        future = self._pending_responses.get(reply.get("id", ""))
        if future and not future.done():
            future.set_result(reply)


class Exchange:
    """One client request, from arrival to response. A stateless client resends it with each requested input."""

    task: asyncio.Task[None]

    def __init__(self, client: McpClient, message: Json, send: Send) -> None:
        self.client = client
        self.method: str = message["method"]
        self._bind_request(message, send)
        # A `requestState` that matches no suspended exchange. The call may have run, so it must not restart.
        self.is_stale = get_object(message, "params").get("requestState") is not None
        self.is_stateless = rpc.VERSION_KEY in self.meta and self.method != "initialize"
        self._send_lock = asyncio.Lock()
        self._input_responses: asyncio.Future[Json] | None = None

    def _bind_request(self, message: Json, send: Send) -> None:
        """Adopt the id and parameters of `message`, and use `send` for its response."""
        self.id = message["id"]
        self.params = rpc.omit_keys(get_object(message, "params"), *_RETRY_KEYS)
        self.meta = get_object(self.params, "_meta")
        # None while the client awaits nothing.
        self.send: Send | None = send

    @property
    def capabilities(self) -> Json:
        """The capabilities that the client declared, in this request or in `initialize`."""
        if self.is_stateless:
            return get_object(self.meta, rpc.CAPABILITIES_KEY)
        return get_object(self.client.initialize_params or {}, "capabilities")

    @property
    def can_request_input(self) -> bool:
        """Whether the proxy can ask the client for input while this request is pending."""
        return not self.is_stateless or self.method in _INPUT_CAPABLE_METHODS

    def send_notification(self, method: str, params: Json) -> None:
        if self.send:
            self.send(rpc.build_notification(method, params))

    async def send_final_response(self, build_response: Callable[[int | str], Json]) -> None:
        """Send the response that `build_response` returns for the current request id."""
        async with self._send_lock:  # a suspended request resumes under a new id
            self._send_response(build_response(self.id))

    def _send_response(self, message: Json) -> None:
        if self.send:
            self.send(message)
        self.send = None

    async def request_input(self, input_requests: Json) -> Json:
        """Return the client's responses to `input_requests`, under the same keys. Raise RpcError on failure."""
        try:
            async with self._send_lock, asyncio.timeout(INPUT_TIMEOUT_SECONDS):
                if (send := self.send) is None:
                    raise RpcError(rpc.INTERNAL_ERROR, "the client can no longer be asked")
                if self.is_stateless:
                    return await self._suspend_for_input(input_requests)
                return {
                    key: await self.client.send_request(input_request, send)
                    for key, input_request in input_requests.items()
                }
        except TimeoutError:
            raise RpcError(rpc.INTERNAL_ERROR, "the client did not answer in time") from None

    async def _suspend_for_input(self, input_requests: Json) -> Json:
        """Respond with `input_required`, and wait for the client to resend the request with its responses.

        `requestState` is a random single-use token, so it holds nothing that the client could alter.
        """
        request_state = os.urandom(16).hex()
        self.client.suspended_exchanges[request_state] = self
        self._input_responses = asyncio.get_running_loop().create_future()
        result = {"resultType": "input_required", "inputRequests": input_requests, "requestState": request_state}
        self._send_response(rpc.build_response(self.id, result))
        try:
            return await self._input_responses
        finally:
            del self.client.suspended_exchanges[request_state]

    def resume_request(self, message: Json, send: Send) -> bool:
        """Resume with the input responses in `message` if it repeats this request. Return whether it does."""
        params = get_object(message, "params")
        has_same_params = rpc.omit_keys(params, "_meta", *_RETRY_KEYS) == rpc.omit_keys(self.params, "_meta")
        if (
            not has_same_params
            or message["method"] != self.method
            or self._input_responses is None
            or self._input_responses.done()
        ):
            return False
        self._bind_request(message, send)
        self._input_responses.set_result(get_object(params, "inputResponses"))
        return True
