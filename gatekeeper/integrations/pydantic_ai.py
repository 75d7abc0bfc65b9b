"""The Pydantic AI adapter: a capability that wraps the agent's toolset."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any, Unpack

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from gatekeeper.errors import ToolFailed
from gatekeeper.execution.drivers import IoGenerator, run_async
from gatekeeper.execution.invoke import redact_value
from gatekeeper.extras import require_extra
from gatekeeper.gate import Gate
from gatekeeper.integrations import deferred
from gatekeeper.integrations.adapter import (
    Adapter,
    HostCall,
    KeepOutput,
    Redact,
    SessionSource,
    extract_texts,
)
from gatekeeper.integrations.guidance import GuidanceOptions
from gatekeeper.integrations.suspended_calls import (
    CallKey,
    build_approval_request,
    forward_rejection,
    pop_approval_response,
    set_shown_approvals,
)
from gatekeeper.session import Session

with require_extra("pydantic-ai"):
    from pydantic_ai import (
        ApprovalRequired,
        CallDeferred,
        DeferredToolRequests,
        ModelRequestNode,
        ModelRetry,
        RunContext,
        exceptions,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, CombinedCapability
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        ModelResponse,
        TextPart,
        ToolReturn,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
    from pydantic_graph import End

# In the metadata of each tool whose calls reach the gate.
_GATED_METADATA_KEY = "gatekeeper"


class GateCapability(AbstractCapability[Any]):
    """Runs each tool call through `gate`. A callable `session` receives the RunContext."""

    def __init__(
        self,
        gate: Gate,
        *,
        session: SessionSource = None,
        ungated: Iterable[str] = (),
        filter_tools: bool = False,
        **guidance_options: Unpack[GuidanceOptions],
    ) -> None:
        super().__init__()
        self._adapter = Adapter("pydantic-ai", gate, session, ungated, filter_tools, **guidance_options)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Wrap `toolset`. Unlike `wrap_tool_execute`, a toolset sees the arguments after every hook has run."""
        return _GatedToolset(toolset, self._adapter)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        """Store the prompt as a user message. The history is ignored: tool output can appear there as one."""
        prompt = ctx.prompt if isinstance(ctx.prompt, str) else list(ctx.prompt or ())
        await run_async(self._adapter.record_message(_get_session(self._adapter, ctx), "user", extract_texts(prompt)))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Store the text of `response` as an assistant message."""
        texts = (part.content for part in response.parts if isinstance(part, TextPart))
        await run_async(self._adapter.record_message(_get_session(self._adapter, ctx), "assistant", texts))
        return response

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """Replace the end of the run with another model request if a completion rule or the goal is unmet."""
        if not isinstance(result, End) or isinstance(result.data.output, DeferredToolRequests):
            return result
        text = await run_async(self._adapter.request_continuation(_get_session(self._adapter, ctx)))
        return ModelRequestNode(ModelRequest([UserPromptPart(text)])) if text else result

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        """Return this capability combined with the outermost one that rejects unchecked deferred calls."""
        return CombinedCapability([_DeferredCallCheck(self._adapter), self])

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        """Record and redact the deferred results in `messages`, which pass through no tool hook."""
        unsent: list[Any] = list(takewhile(lambda message: isinstance(message, ModelRequest), reversed(messages)))
        checked = [await run_async(self._process_deferred_results(ctx, request)) for request in reversed(unsent)]
        return [*messages[: len(messages) - len(unsent)], *checked]

    def _process_deferred_results(self, ctx: RunContext[Any], request: ModelRequest) -> IoGenerator[ModelRequest]:
        """Record the deferred results in `request`, and return it with those results redacted."""
        session, parts, tools = _get_session(self._adapter, ctx), list(request.parts), []
        for index, part in enumerate(parts):
            if isinstance(part, ToolReturnPart):
                key = CallKey(part.tool_name, part.tool_call_id)
                if part.tool_name in self._adapter.ungated or (yield from deferred.find_call(session, key)) is not None:
                    if part.outcome != "interrupted":
                        yield from deferred.record_result(session, key, part.content, failed=part.outcome != "success")
                    tools.append(part.tool_name)
                    content = yield from redact_value(session, part.tool_name, part.content)
                    parts[index] = replace(part, content=content)
            elif isinstance(part, UserPromptPart) and part.content != ctx.prompt:  # a ToolReturn's `content`
                for tool in tools:
                    content = yield from redact_value(session, tool, part.content, _redact_content)
                    parts[index] = part = replace(part, content=content)
        return replace(request, parts=parts) if tools else request

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Reject tools in `request_context` that bypass the gate, forward rejected approvals, and apply `constrain`."""
        adapter, parameters = self._adapter, request_context.model_request_parameters
        adapter.reject_ungated_tools(
            [
                *(tool.kind for tool in parameters.native_tools),
                *(tool.name for tool in parameters.function_tools if _GATED_METADATA_KEY not in (tool.metadata or {})),
                *(tool.name for tool in parameters.output_tools if tool.name in adapter.gate.policy.tools),
            ]
        )
        for part in request_context.messages[-1].parts:
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                key = CallKey(part.tool_name, part.tool_call_id)
                await run_async(forward_rejection(_get_session(adapter, ctx), key, adapter.host))
        definitions = {tool.name: tool for tool in parameters.function_tools}
        if constraint := await run_async(adapter.guide.get_constraint(_get_session(adapter, ctx), definitions)):
            tools = [
                replace(tool, parameters_json_schema=constraint.restrict_schema(name, tool.parameters_json_schema))
                for name, tool in definitions.items()
                if name in constraint.tools
            ]
            return replace(request_context, model_request_parameters=replace(parameters, function_tools=tools))
        return request_context


class _DeferredCallCheck(AbstractCapability[Any]):
    """Rejects unchecked deferred calls. It is outermost, so no other capability can run one inline first."""

    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        self._adapter = adapter

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: DeferredToolRequests) -> None:
        """Raise Ungated for a call in `requests` that a validator or hook deferred before the gate checked it."""
        for call in requests.calls:
            key = CallKey(call.tool_name, call.tool_call_id)
            if await run_async(deferred.find_call(_get_session(self._adapter, ctx), key)) is None:
                self._adapter.reject_ungated_tools([call.tool_name])


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    """A toolset whose calls run through `adapter`."""

    adapter: Adapter

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Return the wrapped toolset's tools, marked as gated, without those that the policy hides now."""
        hidden_tools = await run_async(self.adapter.get_hidden_tools(_get_session(self.adapter, ctx)))
        return {
            name: _mark_gated(tool) for name, tool in (await super().get_tools(ctx)).items() if name not in hidden_tools
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Run `tool` through the gate. Raise ApprovalRequired if the call needs approval."""
        session, key = _get_session(self.adapter, ctx), CallKey(name, ctx.tool_call_id)
        approval_response = (
            await run_async(pop_approval_response(session, key, True)) if ctx.tool_call_approved else None
        )
        await run_async(deferred.unregister_call(session, key))
        call, build_lookup = self._build_host_call(name, tool_args, ctx, tool), partial(self._build_lookup, ctx=ctx)
        reply = await run_async(
            self.adapter.run_host_call(session, call, build_lookup, approval_response, _redact_output)
        )
        if reply.pending_decision is not None:
            await run_async(set_shown_approvals(session, key, [reply.pending_decision.approval_id]))
            raise ApprovalRequired(build_approval_request(reply.pending_decision))
        if reply.is_error:
            raise (ModelRetry if isinstance(reply.cause, ModelRetry) else exceptions.ToolFailed)(reply.value)
        return _add_guidance(reply.output, reply.guidance) if reply.guidance else reply.output

    def _build_lookup(self, name: str, args: dict[str, Any], ctx: RunContext[Any]) -> HostCall | None:
        """Return a call for a lookup with the tool `name`, or None if the gate must not run it."""
        tool = (ctx.tool_manager.tools or {}).get(name) if ctx.tool_manager else None
        # A tool with an approval or a check of its own is left for the model to call.
        if tool is None or tool.tool_def.kind != "function" or tool.args_validator_func:
            return None
        try:
            validated_args = tool.args_validator.validate_python(args, context=ctx.validation_context)
        except ValidationError:
            return None
        return self._build_host_call(name, validated_args, replace(ctx, tool_name=name, tool_call_approved=False), tool)

    def _build_host_call(
        self, name: str, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> HostCall:
        """Return a call that runs `tool` with `args`."""
        key = CallKey(name, ctx.tool_call_id)

        async def run_tool(keep_output: KeepOutput) -> Any:
            """Run the tool, pass its output to `keep_output`, and return the value that the policy reads."""
            try:
                output = await self.wrapped.call_tool(name, args, ctx, tool)
            except CallDeferred:
                await run_async(deferred.register_call(_get_session(self.adapter, ctx), key))
                raise
            except (ModelRetry, exceptions.ToolFailed) as error:
                if isinstance(error.__context__, TimeoutError):  # the tool may still finish
                    error.message = _get_session(self.adapter, ctx).redact(name, error.message)
                    raise
                raise ToolFailed(error.message) from error
            keep_output(output)
            return output.return_value if isinstance(output, ToolReturn) else output

        return HostCall(key, _to_schema_args(args, tool), run_tool, (ApprovalRequired,))


def _redact_output(output: Any, redact: Redact) -> Any:
    """Return a tool's `output` after `redact`, which applies to both the value and the content of a ToolReturn."""
    if not isinstance(output, ToolReturn):
        return redact(output)
    content = None if output.content is None else _redact_content(output.content, redact)
    return replace(output, return_value=redact(output.return_value), content=content)


def _add_guidance(output: Any, guidance: str) -> ToolReturn[Any]:
    """Return a tool's `output` with `guidance` as additional content, which leaves its value unchanged."""
    if not isinstance(output, ToolReturn):
        return ToolReturn(output, content=guidance)
    content = [output.content] if isinstance(output.content, str) else output.content or ()
    return replace(output, content=[*content, guidance])


def _redact_content(content: Any, redact: Redact) -> list[Any]:
    return [redact(part) for part in ([content] if isinstance(content, str) else content)]


def _mark_gated(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """Return `tool` with metadata that marks it as gated, unless it is external."""
    definition = tool.tool_def
    if definition.kind == "external":
        return tool
    return replace(
        tool, tool_def=replace(definition, metadata={**(definition.metadata or {}), _GATED_METADATA_KEY: True})
    )


def _to_schema_args(args: dict[str, Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    """Return `args` as JSON in the shape of the parameter schema of `tool`.

    If a function's only parameter is a model, the schema lists that model's fields instead.
    """
    json_args: dict[str, Any] = to_jsonable_python(args)
    properties = tool.tool_def.parameters_json_schema.get("properties", {})
    if len(json_args) == 1:
        ((name, value),) = json_args.items()
        if properties and name not in properties and isinstance(value, dict) and type(args[name]) is not dict:
            return value
    return json_args


def _get_session(adapter: Adapter, ctx: RunContext[Any]) -> Session:
    return adapter.get_session(ctx, None, ctx.agent.name if ctx.agent else None)
