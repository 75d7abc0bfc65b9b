"""The Claude Agent SDK adapter, built on Claude Code's hook events."""

import time
from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from gatekeeper.errors import describe_error
from gatekeeper.execution.drivers import IoGenerator, run_async
from gatekeeper.execution.invoke import record_outcome, run_store_operation
from gatekeeper.extras import require_extra
from gatekeeper.gate import Gate
from gatekeeper.integrations.adapter import SessionSource, resolve_session
from gatekeeper.integrations.guidance import GuidanceMode, Guide
from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.handler import HookHandler
from gatekeeper.integrations.hooks.hosts import CLAUDE_CODE
from gatekeeper.session import Session

with require_extra("claude-agent-sdk"):
    from claude_agent_sdk import (
        CanUseTool,
        ClaudeAgentOptions,
        HookMatcher,
        PermissionResult,
        PermissionResultAllow,
        PermissionResultDeny,
        ToolPermissionContext,
    )

# Long enough for the gate's `approver` to ask a person.
_TIMEOUT_SECONDS, _TIMEOUT_MARGIN_SECONDS = 600.0, 10.0


def guard(
    options: ClaudeAgentOptions,
    gate: Gate,
    *,
    session: SessionSource = None,
    mcp_servers: Collection[str] = (),
    guidance: GuidanceMode = "next-step",
    goal: str | None = None,
) -> ClaudeAgentOptions:
    """Return a copy of `options` with the hooks of `gate` added. Its `can_use_tool` handles approvals.

    A callable `session` receives the hook's input. The policy lists the tools of `mcp_servers` by their bare names.
    """
    context = {"workspace": str(Path(options.cwd or ".").absolute())}
    prompts_enabled = bool(options.can_use_tool or options.permission_prompt_tool_name)
    callbacks = _SdkCallbacks(
        HookHandler(gate, context, mcp_servers, prompts_enabled, guide=Guide(gate, guidance, goal)),
        session or gate.get_current_session(),
    )
    hooks: dict[Any, list[HookMatcher]] = dict(options.hooks or {})
    hooks["PreToolUse"] = [
        replace(matcher, hooks=list(map(callbacks.wrap_hook, matcher.hooks))) for matcher in hooks.get("PreToolUse", [])
    ]
    for name, kind in CLAUDE_CODE.events.items():
        if kind == "session start":  # the SDK has no such callback
            continue
        gate_matcher = HookMatcher(hooks=[callbacks.handle_event], timeout=_TIMEOUT_SECONDS + _TIMEOUT_MARGIN_SECONDS)
        if kind in ("before", "prompt"):
            gate_matcher.on_failure = "block"
        hooks[name] = [*hooks.get(name, []), gate_matcher]
    return replace(
        options,
        hooks=hooks,
        can_use_tool=options.can_use_tool and callbacks.wrap_permission_callback(options.can_use_tool),
    )


class _SdkCallbacks:
    """The gate's hook callback, and wrappers that recheck arguments changed by the application's callbacks."""

    def __init__(self, handler: HookHandler, source: SessionSource) -> None:
        self._handler, self._session_source = handler, source
        # The calls that may still reach `can_use_tool`, by the host's call id.
        self._awaiting_permission: dict[str | None, tuple[HookEvent, Session]] = {}

    async def handle_event(self, fields: Any, tool_use_id: str | None, context: object) -> Any:
        """Return the reply to the hook input `fields`. Any exception becomes a failure reply."""
        try:
            event = HookEvent(CLAUDE_CODE, fields)
            session = resolve_session(self._handler.gate, self._session_source, fields, event.session_id)
            if event.kind == "before":
                self._awaiting_permission[event.call_id] = event, session
            for call in fields.get("tool_calls", ()):
                self._awaiting_permission.pop(call["tool_use_id"], None)
            return await run_async(self._handler.handle_event(event, session, time.time() + _TIMEOUT_SECONDS))
        except Exception as error:
            return CLAUDE_CODE.build_failure_reply(fields, describe_error(error))

    def wrap_hook(self, hook: Any) -> Any:
        """Wrap the application's PreToolUse `hook` so that the gate rechecks any arguments that it changes."""

        async def run_hook(fields: Any, tool_use_id: str | None, context: object) -> Any:
            """Run the application's hook and return its reply, or a denial if the gate rejects its changed
            arguments.
            """
            reply = await hook(deepcopy(fields), tool_use_id, context)
            output = (reply or {}).get("hookSpecificOutput") or {}
            args = output.get("updatedInput")
            if args is None or args == fields["tool_input"] or output.get("permissionDecision") == "deny":
                return reply
            try:
                event = HookEvent(CLAUDE_CODE, fields)
                session = resolve_session(self._handler.gate, self._session_source, fields, event.session_id)
                return await self._recheck_arguments(event, session, args) or reply
            except Exception as error:
                return CLAUDE_CODE.build_failure_reply(fields, describe_error(error))

        return run_hook

    def wrap_permission_callback(self, can_use_tool: CanUseTool) -> CanUseTool:
        """Wrap `can_use_tool` to release the reservation of a denied call and to recheck changed arguments."""

        async def request_permission(
            tool: str, args: dict[str, Any], context: ToolPermissionContext
        ) -> PermissionResult:
            """Ask the application's callback. Release the call if denied, and recheck its arguments if changed."""
            pending_call = self._awaiting_permission.pop(context.tool_use_id, None)
            original_args = deepcopy(args)
            permission = await can_use_tool(tool, args, context)
            if pending_call and isinstance(permission, PermissionResultDeny):
                await run_async(_release_reservation(*pending_call))
            elif pending_call and isinstance(permission, PermissionResultAllow):
                final_args = args if permission.updated_input is None else permission.updated_input
                if final_args != original_args and (denial := await self._recheck_arguments(*pending_call, final_args)):
                    return PermissionResultDeny(message=denial["hookSpecificOutput"]["permissionDecisionReason"])
                return replace(permission, updated_input=final_args)
            elif isinstance(permission, PermissionResultAllow) and (
                args != original_args or permission.updated_input not in (None, original_args)
            ):
                return PermissionResultDeny(message="The gate cannot judge the changed arguments. Make the call again.")
            return permission

        return request_permission

    async def _recheck_arguments(self, event: HookEvent, session: Session, args: dict[str, Any]) -> dict[str, Any]:
        """Check the call in `event` again with `args`. Return the denial, or an empty dict if it is allowed.

        The host cannot prompt a second time, so a call that needs approval is denied.
        """
        await run_async(_release_reservation(event, session))
        changed_event = HookEvent(CLAUDE_CODE, {**event.fields, "tool_input": args})
        return await run_async(replace(self._handler, prompts_enabled=False).handle_event(changed_event, session))


def _release_reservation(event: HookEvent, session: Session) -> IoGenerator[None]:
    """Record the running call of `event` as not run."""
    for call in (yield from run_store_operation(session, session.running)):
        if call.call_id == event.call_id:
            yield from record_outcome(session, call.call, outcome="not_run")
