"""The logic that framework adapters share: session resolution, call execution and output redaction."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Unpack

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import ToolFailed, Ungated
from gatekeeper.execution.decorator import NoSession
from gatekeeper.execution.drivers import IoGenerator
from gatekeeper.execution.invoke import Blocked, LookupFactory, ToolCall, invoke_call, redact_value, run_store_operation
from gatekeeper.gate import Gate
from gatekeeper.integrations.guidance import GUIDANCE_PREFIX, GuidanceOptions, Guide
from gatekeeper.integrations.suspended_calls import ApprovalResponse, CallKey, submit_approval_response
from gatekeeper.session import UNNAMED_SUBAGENT, Arguments, Session

# A session, or a function from the host's own context object to one.
SessionSource = Session | Callable[[Any], Session] | None
Role = Literal["user", "assistant"]
KeepOutput = Callable[[Any], None]
Redact = Callable[[Any], Any]
# Takes a host's raw output and the tool's redaction function, and returns the output that the model may see.
OutputRedactor = Callable[[Any, Redact], Any]


def resolve_session(gate: Gate, source: SessionSource, host_context: Any, conversation_id: str | None) -> Session:
    """Return the session from `source`, else that of `with session:`, else the one named `conversation_id`.

    Raise NoSession if there is none: an anonymous session would discard the state between calls.
    """
    if source is not None:
        return source if isinstance(source, Session) else source(host_context)
    session = gate.get_current_session()
    if session is None and not conversation_id:
        raise NoSession("the gate cannot tell which conversation this is: pass session=, or use `with gate.session():`")
    return session or gate.session(conversation_id)


class ToolSuspended(Exception):
    """Signals that a tool suspended itself by returning a value, which is `args[0]`."""


class HandledToolError(Exception):
    """Signals that the host converted a tool's exception to its output, so the call may have taken effect."""


class HostCall(NamedTuple):
    """A call whose output has the host's own type, from which the value for the policy must be extracted."""

    key: CallKey
    args: Arguments
    # Runs the tool, passes its raw output to the given callback, and returns the value that the policy reads.
    run: Callable[[KeepOutput], Any]
    # The exceptions by which the host suspends a tool, to start it again later.
    suspend_errors: tuple[type[BaseException], ...]
    is_async: bool = True

    def to_tool_call(self, keep_output: KeepOutput = lambda output: None) -> ToolCall:
        """Return this call for the invocation loop. `keep_output` receives its raw output."""
        return ToolCall(
            self.key.tool,
            self.args,
            lambda _: self.run(keep_output),
            self.is_async,
            self.key.call_id,
            self.suspend_errors,
            keeps_output=True,
        )


HostLookupBuilder = Callable[[str, dict[str, Any]], HostCall | None]


def create_lookup_factory(build_lookup: HostLookupBuilder) -> LookupFactory:
    """Adapt `build_lookup` for the invocation loop. A lookup's raw output is discarded."""
    return lambda tool, args: lookup.to_tool_call() if (lookup := build_lookup(tool, args)) else None


class AdapterReply(NamedTuple):
    """The redacted result or error message to return to the model."""

    value: Any
    is_error: bool = False
    # The "ask" decision, if the call needs an approval that has not been displayed yet.
    pending_decision: Decision | None = None
    # The host's own exception, if that is how the tool failed.
    cause: BaseException | None = None
    # Set by `run_host_call` if the tool returned: its redacted output, in the host's own type.
    has_output: bool = False
    output: Any = None
    # Set by `run_host_call` if the tool succeeded: the next action, to follow `output`.
    guidance: str = ""


_active_adapter: ContextVar["tuple[Adapter, Session] | None"] = ContextVar("gatekeeper adapter", default=None)


def _accepts_role(session: Session, role: Role) -> bool:
    """Return whether to store a message of `role`. Inside a tool, a nested agent talks to a model and not the user."""
    return not _active_adapter.get() and (role == "user" or session.policy.reads_assistant_messages)


class Adapter:
    """The part of a framework's adapter that does not depend on the framework."""

    def __init__(
        self,
        host: str,
        gate: Gate,
        session_source: SessionSource,
        ungated: Iterable[str],
        filter_tools: bool = False,
        **guidance_options: Unpack[GuidanceOptions],
    ) -> None:
        self.guide = Guide(gate, **guidance_options)
        self.host, self.gate, self.session_source, self.filter_tools = host, gate, session_source, filter_tools
        self.ungated = frozenset([ungated] if isinstance(ungated, str) else ungated)

    def get_session(
        self, host_context: Any, conversation_id: str | None = None, agent: str | None = None, is_subagent: bool = False
    ) -> Session:
        """Return the session for `host_context`, in which the host runs the agent named `agent`.

        An agent inside a tool, or one that `is_subagent`, gets its own context over the state of its parent.
        """
        outer = _active_adapter.get()
        if outer and (outer[0] is self or (self.session_source is None and outer[0].gate is self.gate)):
            return outer[1].create_subagent(agent or UNNAMED_SUBAGENT)
        session = self.guide.apply_goal(resolve_session(self.gate, self.session_source, host_context, conversation_id))
        # Two agents may be given one `session=`, but a context that the application made for this agent stands.
        if outer and session.id == outer[1].id and session.context == outer[1].context:
            is_subagent = True
        if is_subagent and not (outer is None and session.is_subagent):
            return session.create_subagent(agent or UNNAMED_SUBAGENT)
        return session

    def request_continuation(self, session: Session) -> IoGenerator[str]:
        """Return the text that sends the agent back to work, or "". An agent inside a tool may always stop."""
        return "" if _active_adapter.get() else (yield from self.guide.request_continuation(session))

    def record_message(self, session: Session, role: Role, texts: Iterable[str]) -> IoGenerator[None]:
        """Store `texts` as one new message of `role`, if `_accepts_role` allows it."""
        if _accepts_role(session, role) and (text := "\n".join(texts)) and not text.startswith(GUIDANCE_PREFIX):
            store_text = session.user_said if role == "user" else session.add_assistant_message
            yield from run_store_operation(session, store_text, text)

    def record_history(self, session: Session, history: Iterable[tuple[Role, str]]) -> IoGenerator[None]:
        """Store the new messages in `history`, the (role, text) pairs of the whole conversation."""
        messages = [
            (role, text)
            for role, text in history
            if text and _accepts_role(session, role) and not text.startswith(GUIDANCE_PREFIX)
        ]
        yield from run_store_operation(session, session.add_history, messages)

    def reject_ungated_tools(self, tool_names: Iterable[str]) -> None:
        """Raise Ungated unless `self.ungated` lists all of `tool_names`, the tools that bypass the gate."""
        if unknown := sorted(set(tool_names) - self.ungated):
            raise Ungated(
                f"the gate cannot judge calls of {', '.join(unknown)} in {self.host}. "
                f"Take them away, or let them run unchecked with ungated={unknown!r}"
            )

    def get_hidden_tools(self, session: Session) -> IoGenerator[frozenset[str]]:
        """Return the names of the tools to omit from the next model request in `session`."""
        if not self.filter_tools or session.is_shadow:
            return frozenset()
        return frozenset((yield from run_store_operation(session, session.tools)).withheld)

    def run_call(
        self,
        session: Session,
        call: ToolCall,
        lookup_factory: LookupFactory,
        approval_response: ApprovalResponse | None = None,
    ) -> IoGenerator[AdapterReply]:
        """Run `call` through the gate and return the reply for the model.

        `approval_response` is the approver's response if the host is resuming a suspended call. An approval applies
        only if the call still needs the same approval that was displayed.
        """
        if approval_response and approval_response.approved is None:
            return AdapterReply(f"{call.tool} was not run: the person who was asked did not approve it.", True)
        if approval_response and not approval_response.approved:
            yield from submit_approval_response(
                session, approval_response.approval_id, False, self.host, approval_response.note
            )
            return AdapterReply(
                f"{call.tool} was not run: a person rejected it. {approval_response.note or ''}".rstrip(), True
            )
        reply = yield from self._invoke_once(session, call, lookup_factory)
        if (
            approval_response
            and reply.pending_decision is not None
            and reply.pending_decision.approval_id == approval_response.approval_id
        ):
            yield from submit_approval_response(
                session, approval_response.approval_id, True, self.host, approval_response.note
            )
            reply = yield from self._invoke_once(session, call, lookup_factory)
        return reply

    def run_host_call(
        self,
        session: Session,
        call: HostCall,
        build_lookup: HostLookupBuilder,
        approval_response: ApprovalResponse | None,
        redact_output: OutputRedactor | None = None,
    ) -> IoGenerator[AdapterReply]:
        """Run `call` as `run_call` does, and add the tool's output to the reply after `redact_output`."""
        outputs: list[Any] = []
        try:
            tool_call = call.to_tool_call(outputs.append)
            reply = yield from self.run_call(session, tool_call, create_lookup_factory(build_lookup), approval_response)
        except HandledToolError:
            reply = AdapterReply(None, is_error=True)
        if not outputs:
            return reply
        output = yield from redact_value(session, call.key.tool, outputs[0], redact_output)
        guidance = "" if reply.is_error else (yield from self.guide.get_next_action(session, call.key.tool))
        return reply._replace(has_output=True, output=output, guidance=guidance)

    def _invoke_once(
        self, session: Session, call: ToolCall, lookup_factory: LookupFactory
    ) -> IoGenerator[AdapterReply]:
        """Invoke `call`, converting Blocked and ToolFailed to an error reply."""
        started = False

        def run_tool(args: dict[str, Any]) -> Any:
            """Note that the tool has started, and run it with `args`."""
            nonlocal started
            started = True
            return call.run(args)

        try:
            invocation = invoke_call(session, call._replace(run=run_tool), lookup_factory, self.gate.approver)
            return AdapterReply((yield from self.run_in_tool_scope(session, invocation)))
        except Blocked as blocked:
            # After the tool has started, Blocked comes from a nested gated function.
            pending_decision = blocked.decision if blocked.decision.verdict == "ask" and not started else None
            return AdapterReply(self.guide.format_denial(blocked.decision), True, pending_decision)
        except ToolFailed as failure:
            return AdapterReply(str(failure), True, cause=failure.__cause__)

    def run_in_tool_scope(self, session: Session, operation: IoGenerator[Any]) -> IoGenerator[Any]:
        """Run `operation`, which may call tools, so that agents nested in those tools inherit `session`."""
        outer = _active_adapter.get()
        _active_adapter.set((self, session))
        try:
            if (current := self.gate.get_current_session()) and current.id == session.id and session.is_subagent:
                with session:  # or a gated function that a sub-agent's tool calls would get the parent's context
                    return (yield from operation)
            return (yield from operation)
        finally:
            _active_adapter.set(outer)


def extract_texts(content: Any) -> list[str]:
    """Return the texts in a message's `content`: a string, or a list of strings and typed blocks."""
    blocks = content if isinstance(content, list) else [content]
    return [block if isinstance(block, str) else block["text"] for block in blocks if _is_text_block(block)]


def flatten_text_content(content: Any) -> Any:
    """Return `content` as one string if it consists only of text blocks, and otherwise unchanged."""
    blocks = content if isinstance(content, list) else [content]
    if blocks and all(isinstance(block, dict) and _is_text_block(block) for block in blocks):
        return "\n".join(extract_texts(blocks))
    return content


def _is_text_block(block: Any) -> bool:
    """Return whether `block` is a string, or a content block of a text type."""
    if isinstance(block, dict):
        return block.get("type") in ("text", "input_text", "output_text") and isinstance(block.get("text"), str)
    return isinstance(block, str)
