"""Serves one client on standard input and output."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from threading import Thread

from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.messages import RpcError
from gatekeeper.integrations.mcp.relay import CallTool, RedactResponse, Relay
from gatekeeper.integrations.mcp.upstream import Upstream
from gatekeeper.state.payloads import Json

# Seconds for the requests in flight when the input ends.
_GRACE_SECONDS = 1.0


async def serve_stdio(upstream: Upstream, call_tool: CallTool, redact_response: RedactResponse) -> None:
    """Relay messages between standard input and output and `upstream`, until end of input or SIGTERM."""
    relay = Relay(upstream, call_tool, _write_message, redact_response=redact_response)
    await upstream.start()
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(rpc.MAX_MESSAGE_BYTES)
    # An event loop cannot watch every kind of file.
    Thread(target=_copy_stdin, args=(reader, loop), daemon=True).start()
    loop.add_signal_handler(signal.SIGTERM, reader.feed_eof)
    try:
        async for line in rpc.read_lines(reader):
            try:
                if line is None:
                    raise RpcError(rpc.INVALID_REQUEST, rpc.MESSAGE_TOO_LARGE)
                relay.handle_client_message(rpc.decode_client_message(line), _write_message)
            except RpcError as error:
                _write_message(error.to_response())
    finally:
        await relay.close(_GRACE_SECONDS)


def _copy_stdin(reader: asyncio.StreamReader, loop: asyncio.AbstractEventLoop) -> None:
    """Copy standard input to `reader`, which belongs to `loop`, from another thread."""
    with suppress(RuntimeError):  # the loop has closed
        with suppress(OSError):
            while chunk := os.read(sys.stdin.fileno(), 1 << 16):
                loop.call_soon_threadsafe(reader.feed_data, chunk)
        loop.call_soon_threadsafe(reader.feed_eof)


def _write_message(message: Json) -> None:
    with suppress(BrokenPipeError):  # the client has gone, so its input ends too
        sys.stdout.buffer.write(rpc.encode_message(message) + b"\n")
        sys.stdout.buffer.flush()
