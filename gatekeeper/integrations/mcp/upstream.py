"""The proxy's server side: request tracking under the proxy's own ids, and the child process transport."""

import asyncio
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple, get_args

from gatekeeper.integrations.http.tokens import Role, get_token_variable
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.client import Exchange
from gatekeeper.integrations.mcp.messages import UpstreamError
from gatekeeper.notifications import SECRET_VARIABLE, URLS_VARIABLE
from gatekeeper.state.payloads import Json

_GRACE_SECONDS = 1.0
# With these, a server could approve its own calls or forge the trace.
_SECRET_VARIABLES = (
    "GATEKEEPER_TRACE_KEY",
    "GATEKEEPER_STORE",
    URLS_VARIABLE,
    SECRET_VARIABLE,
    *map(get_token_variable, get_args(Role)),
)


class PendingRequest(NamedTuple):
    """A request to the upstream that awaits its response."""

    method: str
    params: Json
    reply: asyncio.Future[Json]
    # None for a request of the proxy's own.
    origin: Exchange | None


class Upstream(ABC):
    """A connection to the MCP server behind the proxy. Subclasses implement the transport."""

    # Takes the server's requests and notifications, each with the request that it is known to belong to.
    listener: Callable[[Json, PendingRequest | None], None]

    def __init__(self) -> None:
        self.pending: dict[int | str, PendingRequest] = {}
        # None while the connection is usable.
        self.close_reason: str | None = None
        self.closed_event = asyncio.Event()
        self._request_ids = count(1)
        self._tasks = rpc.BackgroundTasks()

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    def send_message(self, message: Json) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def send_request(self, method: str, params: Json, origin: Exchange | None = None) -> Json:
        """Send a request for the client exchange `origin`, and return its result or raise RpcError."""
        if self.close_reason:
            raise UpstreamError(self.close_reason)
        request_id = next(self._request_ids)
        if "progressToken" in rpc.get_object(params, "_meta"):
            params = rpc.merge_meta(params, {"progressToken": request_id})
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.pending[request_id] = PendingRequest(method, params, reply, origin)
        try:
            self.send_message(rpc.build_request(request_id, method, params))
            return rpc.unwrap_result(await reply)
        except asyncio.CancelledError:
            if method not in ("initialize", "server/discover"):
                self.cancel_request(request_id)
            raise
        finally:
            del self.pending[request_id]

    def cancel_request(self, request_id: int) -> None:
        self.send_message(rpc.build_notification(rpc.CANCELLED, {"requestId": request_id}))

    def handle_message(self, message: Json, related_request: PendingRequest | None = None) -> None:
        """Pass the server's `message` to `listener` or, if it is a response, to the request that awaits it."""
        if type(message.get("method")) is str:
            self.listener(message, related_request)
        elif message.get("id") is None and "error" in message:
            self.fail_requests("it could not read a message", *self.pending.values())
        elif (pending := self.pending.get(message.get("id", ""))) and not pending.reply.done():
            pending.reply.set_result(message)

    def fail_requests(self, reason: str, *requests: PendingRequest) -> None:
        """Make each unanswered one of `requests` raise an UpstreamError with `reason`."""
        for pending in requests:
            if not pending.reply.done():
                pending.reply.set_exception(UpstreamError(reason))

    def mark_closed(self, reason: str) -> None:
        """Mark the connection as permanently closed because of `reason`, and fail all pending requests."""
        self.close_reason = reason
        self.closed_event.set()
        self.fail_requests(reason, *self.pending.values())


class ProcessUpstream(Upstream):
    """A server that `command` starts as a child process, connected through stdio."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None, directory: str | None = None
    ) -> None:
        super().__init__()
        self._command, self._environment, self._directory = command, dict(environment or {}), directory

    async def start(self) -> None:
        """Start the child process without the gate's secrets in its environment, and begin reading its output."""
        self._process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=rpc.omit_keys(dict(os.environ), *_SECRET_VARIABLES) | self._environment,
            cwd=self._directory,
            limit=rpc.MAX_MESSAGE_BYTES,
            start_new_session=True,  # so that a launcher such as npx can be stopped with its children
        )
        self._tasks.start_task(self._monitor_process(self._tasks.start_task(self._read_messages())))

    def send_message(self, message: Json) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(rpc.encode_message(message) + b"\n")

    async def _read_messages(self) -> None:
        """Dispatch each line of the child's output as a JSON-RPC message, skipping those that cannot be parsed."""
        assert self._process.stdout
        async for line in rpc.read_lines(self._process.stdout):
            if line is None:
                self.fail_requests(rpc.MESSAGE_TOO_LARGE, *self.pending.values())
                continue
            try:
                self.handle_message(rpc.decode_message(line))
            except Exception as error:
                # Servers print stray text. But a broken message may be the reply that a request is waiting for.
                rpc.print_warning(f"a line from the server was skipped ({type(error).__name__})")
                if line.lstrip().startswith((b"{", b"[{")) and b'"jsonrpc"' in line:
                    self.fail_requests("it sent a message that cannot be read", *self.pending.values())

    async def _monitor_process(self, reader_task: asyncio.Task[None]) -> None:
        """Mark the connection closed when the process exits or `reader_task` reaches the end of its output.

        The output stays open after an exit if a child of the process inherited it.
        """
        while not reader_task.done() and self._process.returncode is None:
            await asyncio.wait([reader_task], timeout=_GRACE_SECONDS)
        await asyncio.wait([reader_task], timeout=_GRACE_SECONDS)
        exited = await self._wait_for_exit()
        self.mark_closed(f"it exited with status {self._process.returncode}" if exited else "it closed its output")

    async def _wait_for_exit(self) -> bool:
        """Wait for the grace period, and return whether the process has exited."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _GRACE_SECONDS)
        return self._process.returncode is not None

    async def close(self) -> None:
        """Close the child's input, then send SIGTERM and SIGKILL to its process group if it does not exit."""
        assert self._process.stdin
        self._process.stdin.close()
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            if not await self._wait_for_exit():
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, stop_signal)
        await self._tasks.cancel_all(_GRACE_SECONDS)
