"""Maps each HTTP request to its relay and its gate session."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from functools import partial

from gatekeeper.integrations.guidance import Guide
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp.calls import call_tool, redact_response
from gatekeeper.integrations.mcp.messages import RpcError
from gatekeeper.integrations.mcp.relay import CallTool, RedactResponse, Relay
from gatekeeper.integrations.mcp.upstream import Upstream
from gatekeeper.session import Session
from gatekeeper.state.payloads import Json

MAX_CONVERSATIONS = 64
_MAX_BACKLOG_MESSAGES = 256
_MISSING_SESSION_KEY_MESSAGE = (
    "this revision of MCP does not say which conversation a call belongs to: "
    "send a Gatekeeper-Session header, or start gatekeeper with --session KEY"
)


class Conversation:
    """One HTTP client's relay, and its stream for server-initiated messages."""

    def __init__(self, upstream: Upstream, call: CallTool, redact_response: RedactResponse, *, shared: bool) -> None:
        self.relay = Relay(upstream, call, self._send_or_queue, shared=shared, redact_response=redact_response)
        # The client's stream for messages that belong to no request, and those that await it.
        self.stream: Callable[[Json | None], None] | None = None
        self.backlog: deque[Json] = deque(maxlen=_MAX_BACKLOG_MESSAGES)

    def _send_or_queue(self, message: Json) -> None:
        """Send `message` on the notification stream, or queue it if no stream is open."""
        (self.stream or self.backlog.append)(message)

    def end_stream(self) -> None:
        """Close the client's notification stream, if one is open."""
        stream, self.stream = self.stream, None
        if stream:
            stream(None)


class ConversationRegistry:
    """The open conversations. Each has its own upstream, so a server's messages cannot reach another client."""

    def __init__(
        self,
        create_upstream: Callable[[], Upstream],
        open_session: Callable[[str], Session],
        session_key: str | None,
        guide: Guide,
    ) -> None:
        self._guide = guide
        self._create_upstream, self._open_session, self._fixed_session_key = create_upstream, open_session, session_key
        # By whether it is stateless and by its name, the most recently used last.
        self._conversations: dict[tuple[bool, str | None], Conversation] = {}
        self._start_lock = asyncio.Lock()
        self._closing_tasks = rpc.BackgroundTasks()

    async def open_handshake(self, session_key: str | None) -> tuple[str, Conversation]:
        """Start a conversation for an `initialize` request. Return its new Mcp-Session-Id and the conversation."""
        mcp_session_id = os.urandom(16).hex()
        # The id is a credential, and a session's name is shown in traces and approvals.
        async with self._start_lock:
            return mcp_session_id, await self._start_conversation(
                (False, mcp_session_id), self._fixed_session_key or session_key or os.urandom(12).hex()
            )

    async def open_stateless(self, session_key: str | None) -> Conversation:
        """Return the stateless conversation for the header value `session_key`, starting it if necessary.

        The header distinguishes clients even if they share one gate session.
        """
        session_key = session_key or None
        async with self._start_lock:
            return self.find_conversation(session_key, stateless=True) or await self._start_conversation(
                (True, session_key), self._fixed_session_key or session_key
            )

    def find_conversation(self, name: str | None, *, stateless: bool = False) -> Conversation | None:
        """Return the conversation `name` and mark it most recently used, or None if it has ended."""
        conversation = self._conversations.pop((stateless, name), None)
        if conversation and stateless and conversation.relay.upstream.close_reason:
            self._closing_tasks.start_task(conversation.relay.close(grace_seconds=1))
            return None
        if conversation:
            self._conversations[stateless, name] = conversation
        return conversation

    def end_conversation(self, name: str | None, *, stateless: bool = False) -> None:
        """Remove the conversation `name`, and close its stream and its upstream."""
        conversation = self._conversations.pop((stateless, name))
        conversation.end_stream()
        self._closing_tasks.start_task(conversation.relay.close())

    async def _start_conversation(self, name: tuple[bool, str | None], session_key: str | None) -> Conversation:
        """Start an upstream and register its conversation as `name`, evicting an idle one at the limit."""
        try:
            call: CallTool = (
                partial(call_tool, self._open_session(session_key), self._guide)
                if session_key
                else _reject_sessionless_call
            )
        except ValueError as error:
            raise RpcError(rpc.INVALID_REQUEST, str(error)) from None
        if len(self._conversations) >= MAX_CONVERSATIONS:
            idle = [name for name, other in self._conversations.items() if not (other.relay.exchanges or other.stream)]
            if not idle:
                raise RpcError(rpc.INTERNAL_ERROR, f"the limit of {MAX_CONVERSATIONS} conversations is reached")
            self.end_conversation(idle[0][1], stateless=idle[0][0])
        conversation = Conversation(
            self._create_upstream(),
            call,
            partial(redact_response, self._open_session(session_key or "anonymous")),
            shared=name[1] is None,
        )
        try:
            await conversation.relay.upstream.start()
        except OSError as error:
            raise rpc.UpstreamError(f"it could not be started ({error.strerror})") from None
        self._conversations[name] = conversation
        return conversation

    async def close(self) -> None:
        for stateless, name in list(self._conversations):
            self.end_conversation(name, stateless=stateless)
        await asyncio.gather(*self._closing_tasks.running)


async def _reject_sessionless_call(*call: object) -> Json:
    raise RpcError(rpc.INVALID_REQUEST, _MISSING_SESSION_KEY_MESSAGE)
