"""The LangChain and LangGraph adapters: `GateMiddleware` and `GatedToolNode`."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Unpack

from pydantic import BaseModel, ValidationError, create_model
from pydantic_core import to_jsonable_python

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import GatekeeperError, ToolFailed, Ungated
from gatekeeper.execution.drivers import IoGenerator, RunRequest, run_async, run_sync
from gatekeeper.execution.exception_redaction import redact_exception
from gatekeeper.execution.invoke import run_store_operation
from gatekeeper.extras import require_extra, require_private_names
from gatekeeper.gate import Gate
from gatekeeper.integrations.adapter import (
    Adapter,
    HandledToolError,
    HostCall,
    KeepOutput,
    Redact,
    SessionSource,
    flatten_text_content,
)
from gatekeeper.integrations.guidance import GuidanceMode, GuidanceOptions, ToolConstraint
from gatekeeper.integrations.suspended_calls import (
    ApprovalResponse,
    CallKey,
    build_approval_request,
    get_shown_approvals,
    set_shown_approvals,
)
from gatekeeper.session import Session

with require_extra("langchain"):
    from langchain.agents import create_agent
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest, hook_config
    from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.config import get_config
    from langgraph.errors import GraphBubbleUp, GraphInterrupt
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command, interrupt

require_private_names("langchain", ToolNode, "_parse_input", "_run_one", "_arun_one")
require_private_names("langchain", ToolNode._run_one, "execute")
require_private_names("langchain", ToolNode._arun_one, "execute")
require_private_names("langchain", create_agent, "_execute_model_sync", "_execute_model_async")

Handler = Callable[[Any], Any]
AsyncHandler = Callable[[Any], Awaitable[Any]]

# The name of its handler is the only way for a middleware to tell that it is last.
_INNERMOST_HANDLERS = (
    "ToolNode._run_one.<locals>.execute",
    "ToolNode._arun_one.<locals>.execute",
    "create_agent.<locals>._execute_model_sync",
    "create_agent.<locals>._execute_model_async",
)
# Replaces a task's displayed approvals after their responses have been used.
_RESPONSES_CONSUMED = ""

_is_only_call_in_node: ContextVar[bool] = ContextVar("gatekeeper alone in node", default=False)


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Runs each tool call through `gate`. Must be last in `middleware`, so that it checks the final arguments.

    A callable `session` receives the run's config. By default the session id is the `thread_id`.
    """

    def __init__(
        self,
        gate: Gate,
        *,
        session: SessionSource = None,
        ungated: Iterable[str] = (),
        filter_tools: bool = False,
        **guidance_options: Unpack[GuidanceOptions],
    ) -> None:
        self._adapter = Adapter("langchain", gate, session, ungated, filter_tools, **guidance_options)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        return run_sync(_call_tool(self._adapter, request, handler, is_async=False, can_interrupt=True))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Any:
        return await run_async(_call_tool(self._adapter, request, handler, is_async=True, can_interrupt=True))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        return handler(run_sync(self._prepare_model_request(request, handler)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: AsyncHandler) -> Any:
        return await handler(await run_async(self._prepare_model_request(request, handler)))

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return run_sync(self._request_continuation(state))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await run_async(self._request_continuation(state))

    def _request_continuation(self, state: Any) -> IoGenerator[dict[str, Any] | None]:
        """Return the state update that sends the agent back to the model, or None if it may stop."""
        session = yield from _open_session(self._adapter, get_config(), state)
        text = yield from self._adapter.request_continuation(session)
        return {"messages": [HumanMessage(text)], "jump_to": "model"} if text else None

    def _prepare_model_request(self, request: ModelRequest[Any], handler: Handler) -> IoGenerator[ModelRequest[Any]]:
        """Return `request` without the hidden tools. Raise Ungated for a tool that the provider runs."""
        _require_last_middleware(handler)
        # A tool given as a dict is run by the model's provider.
        hosted_tools = (tool for tool in request.tools if isinstance(tool, dict))
        self._adapter.reject_ungated_tools(
            str(tool.get("name") or tool.get("type") or next(iter(tool), "")) for tool in hosted_tools
        )
        session = yield from _open_session(self._adapter, get_config(), request.state)
        functions = {tool.name: tool for tool in request.tools if not isinstance(tool, dict)}
        if constraint := (yield from self._adapter.guide.get_constraint(session, functions)):
            return request.override(tools=[_restrict_tool(functions[name], constraint) for name in constraint.tools])
        hidden_tools = yield from self._adapter.get_hidden_tools(session)
        return request.override(tools=[t for t in request.tools if isinstance(t, dict) or t.name not in hidden_tools])


class GatedToolNode(ToolNode):
    """A ToolNode that runs each call through `gate`. Accepts ToolNode's options except the two wrappers."""

    def __init__(
        self,
        tools: Sequence[Any],
        gate: Gate,
        *,
        session: SessionSource = None,
        guidance: GuidanceMode = "next-step",
        goal: str | None = None,
        **options: Any,
    ) -> None:
        adapter = Adapter("langgraph", gate, session, (), guidance=guidance, goal=goal)

        def wrap_call(request: ToolCallRequest, handler: Handler) -> Any:
            return run_sync(
                _call_tool(adapter, request, handler, is_async=False, can_interrupt=_is_only_call_in_node.get())
            )

        async def wrap_call_async(request: ToolCallRequest, handler: AsyncHandler) -> Any:
            operation = _call_tool(adapter, request, handler, is_async=True, can_interrupt=_is_only_call_in_node.get())
            return await run_async(operation)

        super().__init__(tools, wrap_tool_call=wrap_call, awrap_tool_call=wrap_call_async, **options)

    def _parse_input(self, input: Any) -> Any:
        """Parse `input` and note whether it has exactly one call.

        A resumed node restarts, so interrupting one of several calls would run the others twice.
        """
        calls, input_type = super()._parse_input(input)
        _is_only_call_in_node.set(len(calls) == 1)
        return calls, input_type


def _restrict_tool(tool: BaseTool, constraint: ToolConstraint) -> dict[str, Any]:
    """Return the definition of `tool` with the known arguments of `constraint` fixed."""
    function = convert_to_openai_tool(tool)["function"]
    parameters = constraint.restrict_schema(tool.name, function["parameters"])
    return {"type": "function", "function": {**function, "parameters": parameters}}


def _require_last_middleware(handler: Handler) -> None:
    """Raise GatekeeperError unless `handler` is LangChain's innermost handler.

    A later middleware could change, repeat or replace a checked call, or add a tool that the provider runs.
    """
    if getattr(handler, "__qualname__", "") not in _INNERMOST_HANDLERS:
        raise GatekeeperError("GateMiddleware must be last in `middleware`: those after it could bypass the gate")


def _open_session(adapter: Adapter, config: RunnableConfig, state: Any) -> IoGenerator[Session]:
    """Return the session for `config`, after storing the user messages in the graph's `state`."""
    thread_id = config.get("configurable", {}).get("thread_id")
    agent = config.get("metadata", {}).get("lc_agent_name")
    session = adapter.get_session(config, None if thread_id is None else str(thread_id), agent)
    # Summaries are written by a model, and carry `lc_source`.
    messages = (m for m in _get_messages(state) if isinstance(m, HumanMessage | AIMessage))
    yield from adapter.record_history(
        session,
        (
            ("user" if isinstance(message, HumanMessage) else "assistant", str(message.text))
            for message in messages
            if "lc_source" not in message.additional_kwargs
        ),
    )
    return session


def _get_messages(state: Any) -> list[Any]:
    """Return the messages in the LangGraph `state`, which is a list, a mapping or an object."""
    if isinstance(state, list):
        return state
    messages = state.get("messages", []) if isinstance(state, Mapping) else getattr(state, "messages", [])
    return list(messages) if isinstance(messages, list | tuple) else [messages]


def _call_tool(
    adapter: Adapter, request: ToolCallRequest, handler: Handler, *, is_async: bool, can_interrupt: bool
) -> IoGenerator[Any]:
    """Run `request` through the gate, and return the redacted output of `handler` or an error message.

    A call that needs approval interrupts the graph if `can_interrupt` is true.
    """
    _require_last_middleware(handler)
    name, config = _get_tool_name(request), request.runtime.config
    build_error_message = partial(ToolMessage, name=name, tool_call_id=request.tool_call["id"] or "", status="error")
    session = yield from _open_session(adapter, config, request.state)
    try:
        call = _build_host_call(session, request, handler, is_async)
    except ValidationError as error:
        description = "; ".join(f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        return build_error_message(f"{name} was not run: {description}")

    def build_lookup(tool_name: str, args: dict[str, Any]) -> HostCall | None:
        """Return a call that the gate can run itself to fetch a fact, or None if the tool or `args` are invalid."""
        tool = next((tool for tool in request.runtime.tools if tool.name == tool_name), None)
        lookup_call: Any = {"name": tool_name, "args": args, "id": "look-up", "type": "tool_call"}
        try:
            lookup_request = replace(request, tool_call=lookup_call, tool=tool)
            return _build_host_call(session, lookup_request, handler, is_async) if tool else None
        except ValidationError:
            return None

    # LangGraph matches resume values to interrupts by order, so each earlier interrupt is repeated.
    task_key = config.get("configurable", {}).get("checkpoint_ns", "")
    shown_approvals = (yield from get_shown_approvals(session, task_key)) if can_interrupt else []
    if shown_approvals == [_RESPONSES_CONSUMED]:  # a retry: a new interrupt would get the old resume value
        shown_approvals, can_interrupt = [], False
    approval_response = None
    for approval_id in shown_approvals:
        decision = yield from run_store_operation(session, session.preview, name, call.args)
        approval_response = _parse_resume_value(
            approval_id, interrupt({**_build_interrupt_payload(decision), "approval_id": approval_id})
        )
    reply = yield from adapter.run_host_call(session, call, build_lookup, approval_response, _redact_output)
    if reply.pending_decision is not None and not can_interrupt:
        return build_error_message(
            f"{reply.value}\nTo have a person asked, make this call again, with no other call beside it."
        )
    if reply.pending_decision is not None:
        yield from set_shown_approvals(session, task_key, [*shown_approvals, reply.pending_decision.approval_id])
        # If this returns, it consumed a resume value meant for the tool's own interrupt.
        interrupt(_build_interrupt_payload(reply.pending_decision))
    if shown_approvals or reply.pending_decision is not None:
        yield from set_shown_approvals(session, task_key, [_RESPONSES_CONSUMED])
    for message in _extract_tool_messages(reply.output)[-1:] if reply.guidance else ():
        blocks = message.content if isinstance(message.content, list) else [message.content]
        message.content = [
            {"type": "text", "text": block} if isinstance(block, str) else block
            for block in (*blocks, reply.guidance)
            if block
        ]
    return reply.output if reply.has_output else build_error_message(reply.value)


def _redact_output(output: Any, redact: Redact) -> Any:
    """Apply `redact` in place to the content of each ToolMessage in `output`, and return `output`."""
    for message in _extract_tool_messages(output):
        message.content = redact(message.content)
    return output


def _get_tool_name(request: ToolCallRequest) -> str:
    """Return the name of the tool that `request` will run, which an earlier middleware may have replaced."""
    return request.tool.name if request.tool else request.tool_call["name"]


def _build_host_call(session: Session, request: ToolCallRequest, handler: Handler, is_async: bool) -> HostCall:
    """Return a call that runs `handler` on `request`."""
    effective_args, handler_args = _validate_arguments(request.tool, request.tool_call["args"])
    run_handler = partial(handler, request.override(tool_call={**request.tool_call, "args": handler_args}))

    def execute_tool(keep_output: KeepOutput) -> IoGenerator[Any]:
        """Run the handler, pass its output to `keep_output`, and return the text that the policy reads."""
        callback = _ToolCallback(session, name)
        with _prepend_callback(request.runtime.config, callback):
            output = yield RunRequest(run_handler, is_async)
        keep_output(output)
        if callback.error and not isinstance(callback.error, ToolFailed | ToolException):
            raise HandledToolError
        messages = _extract_tool_messages(output)
        call_messages = [message for message in messages if message.tool_call_id == request.tool_call["id"]]
        if not call_messages:
            return None
        message = callback.originals.get(call_messages[-1].tool_call_id, call_messages[-1])
        if message.status == "error":
            raise ToolFailed(str(message.text))
        return flatten_text_content(message.content)

    driver = run_async if is_async else run_sync
    name = _get_tool_name(request)
    key = CallKey(name, request.tool_call["id"])
    return HostCall(key, effective_args, lambda keep: driver(execute_tool(keep)), (GraphInterrupt,), is_async)


class _ToolCallback(BaseCallbackHandler):
    """Keeps a tool's output or exception, and redacts it before other handlers, such as `astream_events`, get it."""

    run_inline = raise_error = True

    def __init__(self, session: Session, tool: str) -> None:
        self._redact = partial(session.redact, tool)
        self._has_redactor = session.policy.get_tool(tool).redactor is not None
        # The unredacted messages, by tool call id.
        self.originals: dict[str, ToolMessage] = {}
        self.error: BaseException | None = None

    def on_tool_end(self, output: Any, **details: Any) -> None:
        """Redact the messages in `output` in place, and keep the originals for the policy."""
        for message in _extract_tool_messages(output):
            if (content := self._redact(message.content)) is not message.content:
                self.originals[message.tool_call_id] = message.model_copy()
                message.content = content

    def on_tool_error(self, error: BaseException, **details: Any) -> None:
        """Keep `error` and redact it in place, or raise a redacted substitute if that is impossible."""
        self.error = error
        if isinstance(error, GraphBubbleUp):  # control flow, such as an interrupt
            return
        if self._has_redactor and (masked := redact_exception(error, self._redact)) is not error:
            raise masked from None  # `error` cannot be masked in place, so later handlers must not get it


@contextmanager
def _prepend_callback(config: RunnableConfig, callback: BaseCallbackHandler) -> Iterator[None]:
    """Make `callback` the first handler in `config`. The tool's child runs do not inherit it."""
    callbacks = config.get("callbacks")
    manager = callbacks.copy() if isinstance(callbacks, BaseCallbackManager) else CallbackManager.configure(callbacks)
    manager.handlers.insert(0, callback)
    # ToolNode makes one config for each call, and its handler reads that object rather than the request's.
    config["callbacks"] = manager
    try:
        yield
    finally:
        config["callbacks"] = callbacks


def _validate_arguments(tool: BaseTool | None, raw_args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `raw_args` as `tool` will receive them, and the arguments to pass to the handler.

    The second dict includes the values of default factories, so that no factory runs twice.
    """
    if tool is None or isinstance(visible_schema := tool.tool_call_schema, dict):
        return raw_args, raw_args
    if not issubclass(visible_schema, BaseModel):
        raise Ungated(f"the gate cannot tell what arguments {tool.name} will get: its schema is a pydantic 1 model")
    if tool.args_schema is None:  # nothing is validated, but `_run` may have defaults
        optional = {
            name: field.default for name, field in visible_schema.model_fields.items() if not field.is_required()
        }
        return {
            **{name: value for name, value in optional.items() if name not in ("args", "kwargs")},
            **raw_args,
        }, raw_args
    schema, injected = _build_validation_schema(tool.get_input_schema(), visible_schema)
    parsed = schema.model_validate({name: value for name, value in raw_args.items() if name not in injected})
    values = {name: value for name, value in parsed if name not in injected}
    factory_fields = (name for name, field in schema.model_fields.items() if field.default_factory and name in values)
    defaults = {name: values[name] for name in factory_fields if name not in parsed.model_fields_set}
    return to_jsonable_python(values), {**defaults, **raw_args}


@lru_cache(maxsize=1024)
def _build_validation_schema(full_schema: Any, visible_schema: Any) -> tuple[type[BaseModel], frozenset[str]]:
    """Return `full_schema` with its injected fields made optional, and the names of those fields.

    `visible_schema`, which the model sees, omits those fields but also loses the validators.
    """
    injected = frozenset(full_schema.model_fields.keys() - visible_schema.model_fields.keys())
    optional_fields: dict[str, Any] = dict.fromkeys(injected, (Any, None))
    return create_model(
        full_schema.__name__, __base__=full_schema, **optional_fields
    ) if injected else full_schema, injected


def _extract_tool_messages(output: Any) -> list[ToolMessage]:
    """Return the ToolMessages in a tool's `output`, including those inside lists and Commands."""
    if isinstance(output, list):
        return [message for part in output for message in _extract_tool_messages(part)]
    if isinstance(output, Command):
        return _extract_tool_messages(_get_messages(output.update))
    return [output] if isinstance(output, ToolMessage) else []


def _build_interrupt_payload(decision: Decision) -> dict[str, Any]:
    """Return the approval request of `decision` in the format of LangChain's HumanInTheLoopMiddleware."""
    name, args, approval_request = decision.tool, decision.args, build_approval_request(decision)
    return {
        "action_requests": [
            {"name": name, "args": args, "description": " ".join(approval_request["reasons"].values())}
        ],
        "review_configs": [{"action_name": name, "allowed_decisions": ["approve", "reject"]}],
        **approval_request,
    }


def _parse_resume_value(approval_id: str, value: Any) -> ApprovalResponse:
    """Convert the `value` that resumed an interrupt to a response to `approval_id`."""
    match value:
        case True | {"decisions": [{"type": "approve"}]}:
            return ApprovalResponse(approval_id, True)
        case {"decisions": [{"type": "reject", "message": str(note)}]}:
            return ApprovalResponse(approval_id, False, note)
        case False | {"decisions": [{"type": "reject"}]}:
            return ApprovalResponse(approval_id, False)
    return ApprovalResponse(approval_id, None)
