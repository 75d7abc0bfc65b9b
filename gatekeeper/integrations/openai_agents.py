"""The OpenAI Agents SDK adapter."""

import copy
import inspect
import json
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar, Unpack

from pydantic_core import to_jsonable_python

from gatekeeper.errors import GatekeeperError, ToolFailed
from gatekeeper.execution.drivers import IoGenerator, run_async
from gatekeeper.execution.invoke import preview_after_lookups, record_outcome, redact_value, run_store_operation
from gatekeeper.extras import require_extra, require_private_names
from gatekeeper.gate import Gate
from gatekeeper.integration_state import StateTable
from gatekeeper.integrations.adapter import (
    Adapter,
    HostCall,
    KeepOutput,
    SessionSource,
    ToolSuspended,
    create_lookup_factory,
    extract_texts,
    flatten_text_content,
)
from gatekeeper.integrations.guidance import GuidanceOptions, ToolConstraint
from gatekeeper.integrations.suspended_calls import (
    CallKey,
    forward_rejection,
    list_suspended_calls,
    pop_approval_response,
    set_shown_approvals,
)
from gatekeeper.session import Session

with require_extra("openai-agents"):
    from agents import (
        Agent,
        FunctionTool,
        Handoff,
        ModelBehaviorError,
        RunContextWrapper,
        Runner,
        RunResult,
        Tool,
        ToolOutputFileContent,
        ToolOutputImage,
        ToolOutputText,
    )
    from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
    from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
    from agents.tool_context import ToolContext

require_private_names("openai-agents", Handoff, "_agent_ref")
require_private_names("openai-agents", FunctionTool, "_agent_instance", "_is_agent_tool")
require_private_names("openai-agents", ToolContext, "_function_tool_arguments")

AgentT = TypeVar("AgentT", bound=Agent[Any])

_BLOCK_KEYS = {"text", "image_url", "file_id", "file_data", "file_url"}
_IS_ROOT_ATTRIBUTE = "_gatekeeper_is_root"
_MCP_ERROR_ATTRIBUTE = "_gatekeeper_mcp_error"
# By `context.agent`, the first agent that ran with handoffs. It is stored, since a run may resume in a target.
_HANDOFF_ROOT = StateTable[str]("handoff root")


def guard(
    agent: AgentT,
    gate: Gate,
    *,
    session: SessionSource = None,
    ungated: Iterable[str] = (),
    filter_tools: bool = False,
    **guidance_options: Unpack[GuidanceOptions],
) -> AgentT:
    """Attach `gate` to `agent` and to the agents that it hands off to or uses as tools. Return `agent`.

    A callable `session` receives the RunContextWrapper.
    """
    _attach_adapter(agent, Adapter("openai-agents", gate, session, ungated, filter_tools, **guidance_options))
    setattr(type(agent), _IS_ROOT_ATTRIBUTE, True)
    return agent


async def run_to_completion(agent: Agent[Any], agent_input: Any, **options: Any) -> RunResult:
    """Call `Runner.run`, and call it again while the guarded `agent` stops before its work is complete."""
    adapter: Adapter | None = getattr(agent, "_gatekeeper", None)
    if adapter is None:
        raise GatekeeperError(f"{agent.name} is not guarded: pass it to guard() first")
    while not (result := await Runner.run(agent, agent_input, **options)).interruptions:
        text = await run_async(adapter.request_continuation(adapter.get_session(result.context_wrapper)))
        if not text:
            break
        if options.get("previous_response_id") or options.get("auto_previous_response_id"):
            options["previous_response_id"] = result.last_response_id
        has_stored_history = any(
            options.get(name) is not None for name in ("session", "conversation_id", "previous_response_id")
        )
        agent_input = [*([] if has_stored_history else result.to_input_list()), {"role": "user", "content": text}]
        agent, options["context"] = result.last_agent, result.context_wrapper.context
    return result


def _attach_adapter(agent: Agent[Any], adapter: Adapter) -> None:
    """Override `agent.get_all_tools` to return tools that run through `adapter`.

    The SDK calls it on every turn, so this covers MCP tools, tools added later, and clones.
    """
    if existing_adapter := getattr(agent, "_gatekeeper", None):
        if (existing_adapter.gate, existing_adapter.session_source) != (adapter.gate, adapter.session_source):
            raise GatekeeperError(f"{agent.name} is already guarded with another gate or session")
        return
    base = type(agent)

    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        """Return the agent's tools for this turn, each wrapped to run through the gate."""
        for server in self.mcp_servers:
            if not isinstance(server.custom_data_extractor, _McpErrorRecorder):
                server.custom_data_extractor = _McpErrorRecorder(server.custom_data_extractor)
        tools = await base.get_all_tools(self, run_context)
        return await run_async(_AgentTurn(adapter, self, run_context, tools).prepare_tools())

    agent.__class__ = type(base.__name__, (base,), {"get_all_tools": get_all_tools, "_gatekeeper": adapter})


class _McpErrorRecorder:
    """A `custom_data_extractor` that records a result's `isError`, which the SDK exposes nowhere else."""

    def __init__(self, wrapped_extractor: Any) -> None:
        self.wrapped_extractor = wrapped_extractor

    def __call__(self, result: Any) -> Any:
        setattr(result.run_context, _MCP_ERROR_ATTRIBUTE, result.is_error)
        return self.wrapped_extractor(result) if self.wrapped_extractor else None


class _GuardHandoffTarget:
    """Guards the agent that `on_invoke_handoff` returns, which a custom Handoff may choose at run time."""

    def __init__(self, on_invoke_handoff: Any, adapter: Adapter) -> None:
        self._on_invoke_handoff, self._adapter = on_invoke_handoff, adapter

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        agent = await self._on_invoke_handoff(context, arguments)
        _attach_adapter(agent, self._adapter)
        return agent


class _AgentTurn:
    """Wraps an agent's tools for one model turn."""

    def __init__(self, adapter: Adapter, agent: Agent[Any], context: RunContextWrapper[Any], tools: list[Tool]) -> None:
        self.adapter, self.agent, self.context, self.tools = adapter, agent, context, tools
        self.functions = {tool.qualified_name: tool for tool in tools if isinstance(tool, FunctionTool)}

    def prepare_tools(self) -> IoGenerator[list[Tool]]:
        """Return the gated tools to offer to the model.

        Also guard nested agents, forward rejected approvals and store the user messages.
        """
        adapter, handoffs = self.adapter, self.agent.handoffs
        adapter.reject_ungated_tools(
            [
                *(tool.name for tool in self.tools if not isinstance(tool, FunctionTool)),
                *(
                    handoff.tool_name if isinstance(handoff, Handoff) else Handoff.default_tool_name(handoff)
                    for handoff in handoffs
                ),
            ]
        )
        for handoff in (handoff for handoff in handoffs if isinstance(handoff, Handoff)):
            if handoff._agent_ref is None and not isinstance(handoff.on_invoke_handoff, _GuardHandoffTarget):
                handoff.on_invoke_handoff = _GuardHandoffTarget(handoff.on_invoke_handoff, adapter)
        targets = [
            (handoff._agent_ref and handoff._agent_ref()) if isinstance(handoff, Handoff) else handoff
            for handoff in handoffs
        ]
        for nested_agent in [*targets, *(tool._agent_instance for tool in self.functions.values())]:
            if isinstance(nested_agent, Agent):
                _attach_adapter(nested_agent, adapter)
        session = yield from self._get_session()
        hidden_tools = yield from adapter.get_hidden_tools(session)
        for key in (yield from list_suspended_calls(session)):
            if self.context.is_tool_approved(key.tool, str(key.call_id)) is False:
                yield from forward_rejection(session, key, adapter.host)
        items: list[Any] = self.context.turn_input
        messages = (item for item in items if item.get("role") in ("user", "assistant"))
        history = ((item["role"], "\n".join(extract_texts(item.get("content")))) for item in messages)
        yield from adapter.record_history(session, history)
        if constraint := (yield from adapter.guide.get_constraint(session, self.functions)):
            return [
                _restrict_tool(self._wrap_tool(session, self.functions[name]), constraint) for name in constraint.tools
            ]
        return [
            self._wrap_tool(session, tool) if isinstance(tool, FunctionTool) else tool
            for tool in self.tools
            if not isinstance(tool, FunctionTool) or tool.qualified_name not in hidden_tools
        ]

    def _get_session(self) -> IoGenerator[Session]:
        """Return the agent's session. A handoff target is a sub-agent even if it was passed to `guard` too."""
        name = self.agent.name
        session = self.adapter.get_session(self.context, None, name, not hasattr(self.agent, _IS_ROOT_ATTRIBUTE))
        if session.is_subagent:
            return session
        # Agents with different contexts may share a session's state, and each is then a root.
        state, key = session.integration_state, str(session.context.get("agent"))
        root_name = yield from run_store_operation(session, state.get_value, _HANDOFF_ROOT, key)
        if root_name is None and self.agent.handoffs:
            yield from run_store_operation(session, state.set_value, _HANDOFF_ROOT, key, name)
        return session if root_name in (None, name) else session.create_subagent(name)

    def _wrap_tool(self, session: Session, tool: FunctionTool) -> FunctionTool:
        """Return a copy of `tool` whose calls run through the gate in `session`."""

        async def on_invoke_tool(context: ToolContext[Any], arguments: str) -> Any:
            return await self._call_tool(session, tool, context, arguments)

        gated_tool = copy.copy(tool)
        gated_tool.on_invoke_tool = on_invoke_tool
        if callable(tool.needs_approval) or session.policy.get_tool(tool.qualified_name).may_ask:
            gated_tool.needs_approval = partial(self._needs_approval, session, tool)
        return gated_tool

    async def _needs_approval(
        self, session: Session, tool: FunctionTool, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        """Return whether the policy or the tool's own `needs_approval` requires approval of this call."""
        tool_setting = tool.needs_approval
        try:
            call = self._build_host_call(tool, self._build_tool_context(tool, args, call_id), json.dumps(args))
        except ModelBehaviorError:
            return False  # it will not run
        if self.adapter.gate.approver is None and await run_async(self._request_approval(session, call)):
            return True
        is_required: Any = (
            tool_setting(context, call.args if isinstance(call.args, dict) else args, call_id)
            if callable(tool_setting)
            else tool_setting
        )
        return bool(await is_required if inspect.isawaitable(is_required) else is_required)

    def _request_approval(self, session: Session, call: HostCall) -> IoGenerator[bool]:
        """Create an approval request if the verdict on `call` is "ask", and return whether it is.

        Nothing is reserved yet, because a guardrail may still stop the call.
        """
        operation = preview_after_lookups(session, call.to_tool_call(), create_lookup_factory(self._build_lookup))
        preview = yield from self.adapter.run_in_tool_scope(session, operation)
        if preview.verdict != "ask":
            return False
        decision = yield from run_store_operation(session, session.check, call.key.tool, call.args)
        if decision.allowed:
            yield from record_outcome(session, decision, outcome="not_run")
        elif decision.verdict == "ask":
            yield from set_shown_approvals(session, call.key, [decision.approval_id])
        return decision.verdict == "ask"

    async def _call_tool(self, session: Session, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
        """Run `tool` through the gate, and return its redacted output or an error message."""
        name, approval_response = tool.qualified_name, None
        if context.is_tool_approved(name, context.tool_call_id) is True:
            approval_response = await run_async(
                pop_approval_response(session, CallKey(name, context.tool_call_id), True)
            )
        try:
            call = self._build_host_call(tool, context, arguments)
            reply = await run_async(self.adapter.run_host_call(session, call, self._build_lookup, approval_response))
        except ToolSuspended as suspension:
            return await run_async(redact_value(session, name, suspension.args[0]))
        except Exception as error:
            text = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if text is None:
                raise
            return await run_async(redact_value(session, name, text))
        if reply.guidance:
            return [*_to_output_blocks(reply.output), ToolOutputText(text=reply.guidance)]
        return reply.value if reply.is_error else reply.output

    def _build_lookup(self, name: str, args: dict[str, Any]) -> HostCall | None:
        """Return a call for a lookup with the tool `name`, or None if the gate must not run it."""
        tool = self.functions.get(name)
        # A tool with an approval or a guardrail of its own is left for the model to call.
        if tool is None or tool.needs_approval or tool.tool_input_guardrails:
            return None
        try:
            return self._build_host_call(tool, self._build_tool_context(tool, args, "look-up"), json.dumps(args))
        except ModelBehaviorError:
            return None

    def _build_tool_context(self, tool: FunctionTool, args: dict[str, Any], call_id: str) -> ToolContext[Any]:
        return ToolContext.from_agent_context(
            self.context, call_id, agent=self.agent, tool_name=tool.name, tool_arguments=json.dumps(args)
        )

    def _build_host_call(self, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> HostCall:
        """Return a call that runs `tool` with the JSON `arguments`."""
        prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
        prepared = prepare(arguments, tool.name) if prepare else None

        async def run_tool(keep_output: KeepOutput) -> Any:
            """Run the tool, pass its output to `keep_output`, and return the value that the policy reads.

            Raise ToolFailed for an MCP error, and ToolSuspended if a nested agent awaits approval.
            """
            # By default the SDK converts an exception to an ordinary result.
            raising_tool = set_function_tool_failure_error_function(copy.copy(tool), None)
            context._function_tool_arguments = prepared
            output = await raising_tool.on_invoke_tool(context, arguments)
            keep_output(output)
            if getattr(context, _MCP_ERROR_ATTRIBUTE, False):
                raise ToolFailed(str(flatten_text_content(output)))
            if tool._is_agent_tool and context.tool_call:
                nested = peek_agent_tool_run_result(context.tool_call, scope_id=get_agent_tool_state_scope(context))
                if nested and nested.interruptions:
                    raise ToolSuspended(output)
            return flatten_text_content(output)

        effective_args = (
            _get_effective_args(tool, prepared) if prepared and not tool._is_agent_tool else arguments or "{}"
        )
        return HostCall(CallKey(tool.qualified_name, context.tool_call_id), effective_args, run_tool, (ToolSuspended,))


def _restrict_tool(tool: FunctionTool, constraint: ToolConstraint) -> FunctionTool:
    """Fix the known arguments of `constraint` in the schema of `tool`, and return `tool`."""
    tool.params_json_schema = constraint.restrict_schema(tool.qualified_name, tool.params_json_schema)
    return tool


def _to_output_blocks(output: Any) -> list[Any]:
    """Return a tool's `output` as the content blocks that the SDK would send for it."""
    blocks = list(output) if isinstance(output, list | tuple) else [output]
    is_structured = blocks and all(
        isinstance(block, ToolOutputText | ToolOutputImage | ToolOutputFileContent)
        or (isinstance(block, dict) and block.get("type") in ("text", "image", "file") and block.keys() & _BLOCK_KEYS)
        for block in blocks
    )
    return blocks if is_structured else [ToolOutputText(text=str(output))]


def _get_effective_args(tool: FunctionTool, prepared: Any) -> dict[str, Any]:
    """Return the `prepared` arguments of `tool` by parameter name: validated, with defaults included."""
    signature = inspect.signature(tool.__wrapped__)
    takes_context = len(signature.parameters) > len(tool.params_json_schema.get("properties", ()))
    bound = signature.bind(*[None] * takes_context, *prepared.args, **prepared.kwargs)
    return to_jsonable_python(dict(list(bound.arguments.items())[takes_context:]))  # type: ignore[no-any-return]
