"""JSON-RPC message encoding, parsing and construction, and MCP's protocol constants."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

from gatekeeper.state.payloads import Json, PayloadError, read_arguments

Send = Callable[[Json], None]

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
MESSAGE_TOO_LARGE = f"a message is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB"

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

CANCELLED = "notifications/cancelled"
TOOLS_CHANGED = "notifications/tools/list_changed"

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
UNSUPPORTED_VERSION = -32022

# The standard library's JSON keeps integers of any size and halves of surrogate pairs, which a relay must.
_encode_json = json.JSONEncoder(separators=(",", ":")).encode


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Any = None, request_id: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data, self.request_id = code, message, data, request_id

    def to_response(self, request_id: Any = None) -> Json:
        error = {"code": self.code, "message": self.message} | ({} if self.data is None else {"data": self.data})
        return {"jsonrpc": "2.0", "id": self.request_id if request_id is None else request_id, "error": error}


class UpstreamError(RpcError):
    """The upstream server returned no usable response, so the request's effect is unknown."""

    def __init__(self, reason: str) -> None:
        super().__init__(INTERNAL_ERROR, f"The MCP server behind gatekeeper gave no answer: {reason}.")


class UpstreamRejectedError(UpstreamError):
    """The request did not reach the server's handler, so it had no effect."""


def describe_failure(error: RpcError) -> str:
    """Return the cause of `error` for an operator, without the wording for the model."""
    return error.message.removeprefix(str(UpstreamError("")).removesuffix("."))[:300]


async def fetch_all_pages(fetch_page: Callable[[Json], Awaitable[Json]], key: str) -> list[Any]:
    """Return the items under `key` on every page. `fetch_page` takes the params that hold the cursor."""
    items: list[Any] = []
    cursors: set[str] = set()
    params: Json = {}
    while True:
        page = await fetch_page(params)
        if type(page.get(key) or []) is not list:
            raise RpcError(INTERNAL_ERROR, f"its {key!r} is not a list")
        items += page.get(key) or []
        if (cursor := page.get("nextCursor")) in (None, ""):
            return items
        if str(cursor) in cursors:
            raise RpcError(INTERNAL_ERROR, f"it repeated the pagination cursor {cursor!r:.80}")
        cursors.add(str(cursor))
        params = {"cursor": cursor}


def encode_message(message: Json) -> bytes:
    return _encode_json(message).encode()


def decode_message(raw: bytes) -> Json:
    """Parse `raw` as one JSON-RPC message. Raise RpcError if it is malformed."""
    try:
        message = json.loads(raw.decode())
    except (ValueError, RecursionError):
        raise RpcError(PARSE_ERROR, "a message is not valid JSON") from None
    if type(message) is not dict:
        raise RpcError(INVALID_REQUEST, "a message must be one JSON object; batches are not accepted")
    if not is_request_id(message.get("id", 0)) and not (message["id"] is None and "error" in message):
        raise RpcError(INVALID_REQUEST, "an id must be a string or an integer")
    return message


def decode_client_message(raw: bytes) -> Json:
    """Parse `raw` strictly. Raise RpcError for a request that two JSON parsers could read differently."""
    message = decode_message(raw)
    if "method" not in message:
        return message
    try:
        read_arguments(raw)
    except PayloadError as error:
        raise RpcError(INVALID_REQUEST, f"the message is {error}", request_id=message.get("id")) from None
    if type(message["method"]) is not str or not isinstance(message.get("params"), dict | None):
        raise RpcError(INVALID_REQUEST, "a method must be a string, and params an object", None, message.get("id"))
    return message


def is_request_id(value: Any) -> bool:
    return type(value) in (int, str)


def get_object(parent: Json, key: str) -> Json:
    """Return `parent[key]` if it is a JSON object, and otherwise an empty dict."""
    value = parent.get(key)
    return value if type(value) is dict else {}


def omit_keys(parent: Json, *keys: str) -> Json:
    return {key: value for key, value in parent.items() if key not in keys}


def merge_meta(parent: Json, entries: Json) -> Json:
    """Return a copy of `parent` with `entries` merged into its `_meta`."""
    return {**parent, "_meta": get_object(parent, "_meta") | entries}


def build_notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {})


def build_request(request_id: int | str, method: str, params: Json) -> Json:
    return {**build_notification(method, params), "id": request_id}


def build_response(request_id: Any, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def unwrap_result(reply: Json) -> Json:
    """Return the result in the response `reply`, or raise its error as RpcError."""
    if type(reply.get("result")) is dict and reply.get("error") is None:
        return get_object(reply, "result")
    error = get_object(reply, "error")
    code = error["code"] if type(error.get("code")) is int else INTERNAL_ERROR
    raise RpcError(code, str(error.get("message", "a response holds no result")), error.get("data"))


async def read_lines(reader: asyncio.StreamReader) -> AsyncIterator[bytes | None]:
    """Yield the non-blank lines of `reader`, with None in place of a line that exceeds its limit."""
    too_long = False
    while True:
        try:
            line = await reader.readuntil(b"\n")
        except asyncio.IncompleteReadError:
            return
        except asyncio.LimitOverrunError as error:
            await reader.readexactly(error.consumed)
            too_long = True
            continue
        if too_long or not line.isspace():
            yield None if too_long else line
        too_long = False


def print_warning(text: str) -> None:
    print(f"gatekeeper: {text}", file=sys.stderr)


class BackgroundTasks:
    """Keeps a reference to each background task until it finishes."""

    def __init__(self) -> None:
        self.running: set[asyncio.Task[None]] = set()

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self.running.add(task)
        task.add_done_callback(self.running.discard)
        return task

    async def cancel_all(self, grace_seconds: float = 0) -> None:
        """Wait up to `grace_seconds` for the running tasks, then cancel the rest."""
        if self.running and grace_seconds:
            await asyncio.wait(self.running, timeout=grace_seconds)
        for task in self.running:
            task.cancel()
        await asyncio.gather(*self.running, return_exceptions=True)
