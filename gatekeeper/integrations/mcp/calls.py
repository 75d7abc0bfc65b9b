"""Runs `tools/call` requests through the gate, and redacts other responses."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from gatekeeper.approvers import format_approval
from gatekeeper.errors import ToolFailed
from gatekeeper.execution.drivers import run_async
from gatekeeper.execution.invoke import Approver, Blocked, ToolCall, invoke_call, redact_value
from gatekeeper.integrations.guidance import Guide
from gatekeeper.integrations.mcp import messages as rpc
from gatekeeper.integrations.mcp import results
from gatekeeper.integrations.mcp.client import Exchange
from gatekeeper.integrations.mcp.messages import RpcError, UpstreamError, UpstreamRejectedError, get_object
from gatekeeper.integrations.mcp.output_schemas import widen_output_schemas
from gatekeeper.integrations.mcp.version_bridge import VersionBridge
from gatekeeper.session import Session
from gatekeeper.state.approvals import Approval
from gatekeeper.state.payloads import Json, redact_result
from gatekeeper.tracing.telemetry import nest_under_caller

# Errors that reject a call before its tool starts. The last three mean mismatched headers, a missing
# capability, and a URL to visit first. After any other error the outcome is unknown.
_NOT_STARTED_ERROR_CODES = (rpc.INVALID_REQUEST, rpc.METHOD_NOT_FOUND, rpc.INVALID_PARAMS, -32020, -32021, -32042)
# A field to fill in, because some clients accept an empty form without showing it.
_APPROVAL_FORM_SCHEMA = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call", "default": False}},
    "required": ["approve"],
}


class _UpstreamCall:
    """One upstream tool call. The gate gets the value that the policy reads; `result` keeps the full result."""

    def __init__(self, tool: str, send: Callable[[Json], Awaitable[Json]]) -> None:
        self._tool, self._send = tool, send
        self.result: Json = {}

    def to_tool_call(self, args: Any) -> ToolCall:
        return ToolCall(
            self._tool, args, self._run_tool, is_async=True, suspend_errors=(UpstreamRejectedError,), keeps_output=True
        )

    async def _run_tool(self, checked_args: Json) -> Any:
        """Send the call upstream with `checked_args`. Return the value that the policy reads, or raise ToolFailed."""
        try:
            self.result = await self._send({"name": self._tool, "arguments": checked_args})
        except RpcError as error:
            if error.code in _NOT_STARTED_ERROR_CODES:
                raise ToolFailed(error.message) from error
            raise
        if self.result.get("resultType", "complete") != "complete" or "task" in self.result:
            raise UpstreamError("it sent something other than the tool's result")
        if self.result.get("isError"):
            raise ToolFailed(results.extract_text(self.result))
        return results.extract_value(self.result)


async def call_tool(session: Session, guide: Guide, bridge: VersionBridge, exchange: Exchange) -> Json:
    """Run the `tools/call` request `exchange` through the gate, and return the redacted result or the denial.

    Only the name, the checked arguments and `_meta` are forwarded, so a task request runs as an ordinary call.
    """
    tool = exchange.params.get("name")
    if type(tool) is not str:
        raise RpcError(rpc.INVALID_PARAMS, "a tool's name must be a string")
    if bridge.upstream.close_reason:
        return results.build_error_result(f"{tool} was not run. {UpstreamError(bridge.upstream.close_reason)}")

    def build_lookup(name: str, args: Json) -> ToolCall:
        return _UpstreamCall(name, partial(bridge.send_lookup, exchange)).to_tool_call(args)

    meta = {"_meta": exchange.meta} if exchange.meta else {}
    upstream_call = _UpstreamCall(tool, lambda params: bridge.forward_request(exchange, params | meta))
    redact = partial(session.redact, tool)
    try:
        with nest_under_caller(exchange.meta.get("traceparent")):
            await run_async(
                invoke_call(
                    session,
                    upstream_call.to_tool_call(exchange.params.get("arguments")),
                    build_lookup,
                    _create_approver(exchange),
                )
            )
    except Blocked as blocked:
        approval_suffix = f"\nApproval id: {blocked.decision.approval_id}" if blocked.decision.verdict == "ask" else ""
        return results.build_error_result(f"{guide.format_denial(blocked.decision)}{approval_suffix}")
    except UpstreamRejectedError as error:
        return results.build_error_result(f"{tool} was not run. {error}")
    except UpstreamError as error:
        return results.build_error_result(f"{error} It is not known whether {tool} took effect.")
    except (ToolFailed, RpcError) as error:
        if isinstance(rpc_error := error if isinstance(error, RpcError) else error.__cause__, RpcError):
            raise RpcError(rpc_error.code, redact(rpc_error.message), redact(rpc_error.data)) from None
    result = upstream_call.result
    if is_redacted(session, tool):
        result = await run_async(redact_value(session, tool, result, results.redact_tool_result))
    if not result.get("isError") and (guidance := await run_async(guide.get_next_action(session, tool))):
        return {**result, "content": [*(result.get("content") or ()), {"type": "text", "text": guidance}]}
    return result


def is_redacted(session: Session, tool: str) -> bool:
    """Return whether the current policy of `session` redacts the results of `tool`."""
    return bool(session.policy.get_tool(tool).redactor)


def redact_response(session: Session, method: str | None, result: Json) -> Json:
    """Return the `result` of `method`, other than `tools/call`, redacted for `session`.

    For `tools/list`, omit forbidden tools and widen the output schemas of tools whose results are redacted.
    If `method` is None, `result` holds the params of a server's notification or request, or the fields of its error.
    """
    if method is None:
        # Such a message does not identify its tool, so every `redact` entry applies.
        redactor = session.policy.redactor
        return results.redact_server_params(result, partial(redact_result, redactor)) if redactor else result
    if method == "tools/list":
        return widen_output_schemas(_omit_forbidden_tools(session, result), partial(is_redacted, session))
    if method in results.BLOCK_LIST_KEYS and is_redacted(session, method):
        return results.redact_blocks(result, results.BLOCK_LIST_KEYS[method], partial(session.redact, method))
    return result


def _omit_forbidden_tools(session: Session, listing: Json) -> Json:
    """Return the `tools/list` result `listing` without the tools that the policy can never allow in `session`."""
    if type(tools := listing.get("tools")) is not list:
        return listing
    names = [tool.get("name") if type(tool) is dict else None for tool in tools]
    forbidden = session.find_forbidden_tools(name for name in names if type(name) is str)
    return {**listing, "tools": [tool for tool, name in zip(tools, names, strict=True) if name not in forbidden]}


def _create_approver(exchange: Exchange) -> Approver | None:
    """Return an approver that uses the elicitation form of the client of `exchange`, or None if unsupported."""
    modes = exchange.capabilities.get("elicitation")
    if type(modes) is not dict or (modes and "form" not in modes):
        return None

    async def mcp_client(approval: Approval) -> bool | None:  # the name is stored as the approval's `by`
        """Ask the client's user to decide `approval`. Return True, False, or None if there is no answer."""
        if approval.needs_identity or approval.shown:
            return None  # the form proves no identity, and the client may pass its text to the model
        form = {
            "message": f"This call needs your approval.\n\n{format_approval(approval)}",
            "requestedSchema": _APPROVAL_FORM_SCHEMA,
        }
        try:
            answers = await exchange.request_input({approval.id: {"method": "elicitation/create", "params": form}})
        except RpcError:
            return None
        answer = get_object(answers, approval.id)
        if answer.get("action") == "accept" and type(approve := get_object(answer, "content").get("approve")) is bool:
            return approve
        return False if answer.get("action") == "decline" else None

    return mcp_client
