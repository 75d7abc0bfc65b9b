"""The Google ADK adapter: a plugin that runs each tool through the gate."""

import inspect
from collections.abc import AsyncIterator, Iterable
from typing import Any, Unpack

from pydantic_core import to_jsonable_python

from gatekeeper.errors import GatekeeperError, ToolFailed
from gatekeeper.execution.drivers import run_async
from gatekeeper.execution.invoke import redact_value
from gatekeeper.extras import require_extra, require_private_names
from gatekeeper.gate import Gate
from gatekeeper.integrations import deferred
from gatekeeper.integrations.adapter import (
    Adapter,
    HostCall,
    KeepOutput,
    SessionSource,
    ToolSuspended,
    flatten_text_content,
)
from gatekeeper.integrations.guidance import GuidanceOptions
from gatekeeper.integrations.suspended_calls import (
    CallKey,
    build_approval_request,
    pop_approval_response,
    set_shown_approvals,
)
from gatekeeper.session import Session

with require_extra("google-adk"):
    from google.adk.agents.callback_context import CallbackContext
    from google.adk.agents.invocation_context import InvocationContext
    from google.adk.events import Event
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.plugins import BasePlugin
    from google.adk.runners import Runner
    from google.adk.tools.agent_tool import AgentTool
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.function_tool import FunctionTool
    from google.adk.tools.tool_context import ToolContext
    from google.genai import types

require_private_names("google-adk", BaseTool, "_defers_response")
require_private_names("google-adk", FunctionTool, "_spec", "_context_param_name", "_preprocess_args_with_validation")

_PENDING_STATUSES = ("pending", "started", "running", "in_progress")


class _ToolPending(Exception):
    """Signals that a long-running tool returned the interim result `args[0]` and has not finished."""


class GatePlugin(BasePlugin):
    """Runs each tool through `gate`. Must be last in `plugins`. A callable `session` receives the InvocationContext.

    The tool runs inside `before_tool_callback`. Otherwise a later callback could change the arguments or replace the
    tool, and an earlier one could hide the result from the gate.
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
        super().__init__("gatekeeper")
        self._adapter = Adapter("google-adk", gate, session, ungated, filter_tools, **guidance_options)
        # The latest invocation of each (user id, session id) that `run_to_completion` is running.
        self._invocations: dict[tuple[str, str], InvocationContext | None] = {}

    async def run_to_completion(
        self, runner: Runner, *, user_id: str, session_id: str, new_message: types.Content, **options: Any
    ) -> AsyncIterator[Event]:
        """Yield the events of `runner.run_async`, calling it again while the agent stops too early."""
        key = user_id, session_id
        self._invocations[key] = None
        try:
            while True:
                is_paused = False
                async for event in runner.run_async(
                    user_id=user_id, session_id=session_id, new_message=new_message, **options
                ):
                    is_paused |= bool(event.long_running_tool_ids)
                    yield event
                if is_paused or (invocation := self._invocations[key]) is None:
                    return
                if not (text := await run_async(self._adapter.request_continuation(self._get_session(invocation)))):
                    return
                new_message = types.Content(role="user", parts=[types.Part(text=text)])
                options = {"run_config": options.get("run_config")}
        finally:
            self._invocations.pop(key, None)

    def _get_session(self, invocation: InvocationContext) -> Session:
        """Return the gate's session for `invocation`. Raise GatekeeperError if this plugin is not last."""
        if invocation.plugin_manager.plugins[-1] is not self:
            raise GatekeeperError("GatePlugin must be the last plugin: those after it would not see tool calls")
        adk_session = invocation.session
        conversation_id, agent = f"{adk_session.app_name}/{adk_session.user_id}/{adk_session.id}", invocation.agent
        is_subagent = getattr(agent, "parent_agent", None) is not None
        return self._adapter.get_session(invocation, conversation_id, getattr(agent, "name", None), is_subagent)

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> None:
        """Store the text of `user_message`, and record and redact the deferred results that it carries."""
        texts = [part.text for part in user_message.parts or () if part.text]
        session = self._get_session(invocation_context)
        if (session_key := (invocation_context.user_id, invocation_context.session.id)) in self._invocations:
            self._invocations[session_key] = invocation_context
        await run_async(self._adapter.record_message(session, "user", texts))
        # The application supplies a long-running tool's results as if they were the user's message.
        for function_response in (part.function_response for part in user_message.parts or ()):
            if function_response and function_response.name and not function_response.name.startswith("adk_"):
                result = function_response.response or {}
                if not function_response.will_continue and result.get("status") not in _PENDING_STATUSES:
                    key = CallKey(function_response.name, function_response.id)
                    await run_async(deferred.record_result(session, key, result, failed=_is_error_output(result)))
                masked = await run_async(redact_value(session, function_response.name, result))
                function_response.response = masked if isinstance(masked, dict) else {"result": masked}

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        """Reject tools in `llm_request` that bypass the gate, and remove the hidden ones."""
        invocation = callback_context.get_invocation_context()
        request_tools = llm_request.config.tools or []
        groups = [group for group in request_tools if isinstance(group, types.Tool)]
        self._adapter.reject_ungated_tools(
            [
                *(
                    kind
                    for group in groups
                    for kind, setting in group
                    if setting is not None and kind != "function_declarations"
                ),
                *(
                    tool.name
                    for tool in llm_request.tools_dict.values()
                    if isinstance(tool, AgentTool) and not tool.include_plugins
                ),
                *(["code_executor"] if getattr(invocation.agent, "code_executor", None) else []),
            ]
        )
        session = self._get_session(invocation)
        declarations = {str(d.name): d for group in groups for d in group.function_declarations or ()}
        if constraint := await run_async(self._adapter.guide.get_constraint(session, declarations)):
            hidden_tools = frozenset(declarations.keys() - constraint.tools)
            for name in constraint.tools:
                if schema := declarations[name].parameters_json_schema:
                    restricted_schema = constraint.restrict_schema(name, schema)
                    declarations[name] = declarations[name].model_copy(
                        update={"parameters_json_schema": restricted_schema}
                    )
        else:
            hidden_tools = await run_async(self._adapter.get_hidden_tools(session))
        for group in groups:
            if (hidden_tools or constraint) and group.function_declarations:
                group.function_declarations = [
                    declarations[str(d.name)] for d in group.function_declarations if d.name not in hidden_tools
                ]
                if not group.function_declarations:
                    request_tools.remove(group)

    async def after_model_callback(self, *, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        """Store the text of a complete `llm_response`, without its thoughts, as an assistant message."""
        if llm_response.content and not llm_response.partial:
            texts = (part.text for part in llm_response.content.parts or () if part.text and not part.thought)
            session = self._get_session(callback_context.get_invocation_context())
            await run_async(self._adapter.record_message(session, "assistant", texts))

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> Any:
        """Run `tool` through the gate and return its response.

        Never return None for a tool that exists, since ADK would then run it.
        """
        if type(tool) is BaseTool:
            return None  # ADK's placeholder for an unknown name, which it reports to the model
        invocation = tool_context.get_invocation_context()
        session, agent = self._get_session(invocation), invocation.agent
        callback_arguments = {"tool": tool, "args": tool_args, "tool_context": tool_context}
        response = await _run_until_response(getattr(agent, "canonical_before_tool_callbacks", ()), callback_arguments)
        if response is not None:
            return response
        try:
            response = await self._call_tool(session, tool, tool_args, tool_context)
        except (ToolSuspended, _ToolPending) as suspension:
            response = await run_async(redact_value(session, tool.name, suspension.args[0]))
        except Exception as error:
            response = await invocation.plugin_manager.run_on_tool_error_callback(
                tool=tool, tool_args=tool_args, tool_context=tool_context, error=error
            )
            if response is None:
                callbacks = getattr(agent, "canonical_on_tool_error_callbacks", ())
                response = await _run_until_response(callbacks, {**callback_arguments, "error": error})
            if response is None:
                raise
            response = await run_async(redact_value(session, tool.name, response))
        if response is None:
            return {} if tool.is_long_running or tool._defers_response else {"result": None}
        return response

    async def _call_tool(self, session: Session, tool: BaseTool, args: dict[str, Any], context: ToolContext) -> Any:
        """Run `tool` through the gate, and request ADK's confirmation if the call needs approval."""
        key = CallKey(tool.name, context.function_call_id)
        confirmation, approval_response = context.tool_confirmation, None
        if confirmation:
            approval_response = await run_async(pop_approval_response(session, key, confirmation.confirmed is True))
        invocation = context.get_invocation_context()
        if invocation.canonical_tools_cache is None and hasattr(invocation.agent, "canonical_tools"):
            invocation.canonical_tools_cache = await invocation.agent.canonical_tools(context)  # type: ignore[union-attr]

        def build_lookup(name: str, lookup_args: dict[str, Any]) -> HostCall | None:
            """Return a call of the agent's tool `name` with `lookup_args`, or None if it has no such tool."""
            lookup_tool = next((tool for tool in invocation.canonical_tools_cache or () if tool.name == name), None)
            lookup_context = ToolContext(invocation, function_call_id="look-up")
            return _build_host_call(session, lookup_tool, lookup_args, lookup_context) if lookup_tool else None

        call = _build_host_call(session, tool, args, context)
        reply = await run_async(self._adapter.run_host_call(session, call, build_lookup, approval_response))
        # ADK confirms a call only once. If it needs a new approval, the model is told to repeat the call.
        if reply.pending_decision is not None and not confirmation:
            await run_async(set_shown_approvals(session, key, [reply.pending_decision.approval_id]))
            approval_request = build_approval_request(reply.pending_decision)
            _request_confirmation(context, " ".join(approval_request["reasons"].values()), approval_request)
        if reply.guidance:
            response = reply.output if isinstance(reply.output, dict) else {"result": reply.output}
            return {**response, "gatekeeper": reply.guidance}
        return reply.output if reply.has_output else {"error": reply.value}


def _request_confirmation(context: ToolContext, hint: str, payload: Any = None) -> None:
    """Ask ADK for the user's confirmation with `hint` and `payload`, and end the model's turn."""
    context.request_confirmation(hint=hint, payload=payload)
    context.actions.skip_summarization = True


async def _run_until_response(callbacks: Iterable[Any], arguments: dict[str, Any]) -> Any:
    """Call each of `callbacks` with `arguments`, and return the first response that is not None."""
    for callback in callbacks:
        response = callback(**arguments)
        if (response := await response if inspect.isawaitable(response) else response) is not None:
            return response
    return None


def _is_error_output(output: Any) -> bool:
    """Return whether `output` is a dict that reports an error by `error`, `isError` or `status`."""
    is_dict = isinstance(output, dict)
    return is_dict and bool(output.get("error") or output.get("isError") or output.get("status") == "error")


def _build_host_call(session: Session, tool: BaseTool, args: dict[str, Any], context: ToolContext) -> HostCall:
    """Return a call that runs `tool` with `args`."""
    key = CallKey(tool.name, context.function_call_id)

    async def run_tool(keep_output: KeepOutput) -> Any:
        """Run the ADK tool, pass its raw output to `keep_output`, and return the value for the policy.

        Raise ToolSuspended if it needs confirmation or authentication, ToolFailed for an error output, and _ToolPending
        if it is long-running.
        """
        confirmation = context.tool_confirmation
        if await tool.check_require_confirmation(args, context) and not (confirmation and confirmation.confirmed):
            if confirmation is None:
                _request_confirmation(context, f"Approve or reject this call of {tool.name}.")
            raise ToolSuspended({"error": f"{tool.name} was not run: it has not been confirmed."})
        output = await tool.run_async(args=args, tool_context=context)
        if context.actions.requested_tool_confirmations or context.actions.requested_auth_configs:
            raise ToolSuspended(output)
        keep_output(output)
        if _is_error_output(output):
            raise ToolFailed(str(output))
        if tool.is_long_running:
            await run_async(deferred.register_call(session, key))
            raise _ToolPending(output)
        is_mcp = isinstance(output, dict) and "content" in output and "isError" in output
        return flatten_text_content(output["content"]) if is_mcp else output

    return HostCall(key, _get_effective_args(tool, args), run_tool, (ToolSuspended,))


def _get_effective_args(tool: BaseTool, args: dict[str, Any]) -> dict[str, Any]:
    """Return `args` as the function of `tool` receives them: converted, with defaults, without unknown names."""
    if not isinstance(tool, FunctionTool) or not tool._spec.has_signature:
        return args
    parameters = inspect.signature(tool.func).parameters
    defaults = {
        name: parameter.default for name, parameter in parameters.items() if parameter.default is not parameter.empty
    }
    received = {**defaults, **tool._preprocess_args_with_validation(args)[0]}
    parameter_names = parameters.keys() - {tool._context_param_name}
    return to_jsonable_python({name: value for name, value in received.items() if name in parameter_names})  # type: ignore[no-any-return]
