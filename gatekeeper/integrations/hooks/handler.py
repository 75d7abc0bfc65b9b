"""Computes the reply to a hook event, for both the command hooks and the Claude Agent SDK adapter."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gatekeeper.approvers import format_unambiguously
from gatekeeper.decision.decision import Decision
from gatekeeper.errors import GatekeeperError
from gatekeeper.execution.drivers import IoGenerator
from gatekeeper.execution.invoke import (
    ToolCall,
    record_outcome,
    redact_value,
    reject_direct_run,
    resolve_decision,
    run_store_operation,
)
from gatekeeper.gate import Gate
from gatekeeper.integrations.guidance import Guide
from gatekeeper.integrations.hooks import hosts
from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.host_session import CallOrigin, HostSession, pin_workspace
from gatekeeper.integrations.hooks.tool_names import translate_message
from gatekeeper.session import UNNAMED_SUBAGENT, Session
from gatekeeper.state.inputs import RunningCall

if TYPE_CHECKING:
    from gatekeeper.integrations.hooks.hosts import HookReply

# Claude Code writes its transcript asynchronously.
_MAX_TRANSCRIPT_POLLS, _TRANSCRIPT_POLL_SECONDS = 20, 0.05
_TAINTED_MESSAGE = (
    "gatekeeper: a failed call's output holds text that the policy redacts, and Claude Code lets no hook remove it."
    " This conversation is stopped so that the model does not see it. Start a new one with /clear."
)
_JOIN_COMMANDS_HINT = (
    "\nIf you have already run that command, do not repeat it alone: Codex did not tell the gate whether it passed."
    " Join the two commands with `&&`, or else tell the user."
)
_INTERPRETER_RULE = "interactive-interpreter"
_INTERPRETER_MESSAGE = (
    "This was not run. It starts an interactive interpreter, whose input the gate cannot check."
    " Pass the code in the command itself, as an argument or a here-document."
)


@dataclass(frozen=True)
class HookHandler:
    """Applies hook events to the sessions of `gate`."""

    gate: Gate
    # Context from the host's environment. The session's context overrides it.
    context: dict[str, Any]
    # The MCP servers whose tools the policy lists by their bare names.
    mcp_servers: Collection[str] = ()
    prompts_enabled: bool = True
    # Follows an approval's id in a denial, with `{id}` for that id.
    approval_instructions: str = ""
    guide: Guide = field(kw_only=True)

    def handle_event(
        self, event: HookEvent, base_session: Session, deadline: float = float("inf")
    ) -> IoGenerator[HookReply]:
        """Apply `event` to `base_session` and return the reply for the host.

        `deadline` is the `time.time()` at which the sender stops waiting and denies the call.
        """
        if event.kind in ("before", "after"):
            event.parse_call(self.gate.policy, self.mcp_servers)
        self.guide.apply_goal(base_session)
        session = yield from run_store_operation(base_session, self.create_host_session, event, base_session)
        for earlier_prompt in event.earlier_prompts:
            yield from run_store_operation(session, session.record_prompt, earlier_prompt)
        if event.kind == "session start":
            return {}
        if event.kind == "before":
            return (yield from self._check_call(session, event, deadline))
        if event.kind == "after":
            return (yield from _record_result(session, event, self.guide))
        is_tainted = event.host is hosts.CLAUDE_CODE and (yield from run_store_operation(session, session.is_tainted))
        if event.kind == "prompt" and is_tainted:
            return event.host.block_event(_TAINTED_MESSAGE)
        if event.kind == "prompt":
            yield from run_store_operation(session, session.record_prompt, event)
        if event.assistant_message and session.policy.reads_assistant_messages:
            yield from run_store_operation(session, session.add_assistant_message, event.assistant_message)
        yield from _end_calls(session, _build_ended_predicate(event))
        is_stopping = event.kind == "turn over" and not event.agent_id and not is_tainted
        if is_stopping and (continuation := (yield from self.guide.request_continuation(session))):
            return event.host.block_event(translate_message(event.host, continuation))
        return hosts.build_stop_reply(_TAINTED_MESSAGE) if is_tainted and event.kind == "batch over" else {}

    def create_host_session(self, event: HookEvent, base_session: Session) -> HostSession:
        """Return `base_session` bound to `event`, with `cwd` and `workspace` in its context."""
        context = {**self.context, "cwd": event.cwd}
        if event.host is hosts.CODEX:
            context["unchecked_stdin"] = True
        if "workspace" not in context and "workspace" not in base_session.context:
            context["workspace"] = pin_workspace(base_session, event.require_string("cwd"))
        if event.agent_id:
            base_session = base_session.create_subagent(event.get_string("agent_type") or UNNAMED_SUBAGENT)
        return HostSession(
            base_session, context, event, self.prompts_enabled and event.can_prompt and not self.gate.approver
        )

    def _check_call(self, session: HostSession, event: HookEvent, deadline: float) -> IoGenerator[HookReply]:
        """Decide the call in `event`. Return an empty reply to allow it, or an "ask" or "deny" reply."""
        yield from run_store_operation(session, session.sync_from_transcript)
        # A policy with the rule denies this itself, and traces it.
        if _INTERPRETER_RULE not in self.gate.policy.rules and event.starts_interpreter(self.gate.policy):
            return event.host.deny_call(_INTERPRETER_MESSAGE)
        call = ToolCall(event.tool, event.args, reject_direct_run, call_id=event.call_id)
        decision = yield from resolve_decision(
            session, call, None, self.gate.approver, max_wait=(deadline - time.time()) / 2
        )
        if time.time() >= deadline:
            if decision.call and not decision.repeated:
                yield from record_outcome(session, decision, outcome="not_run")
            raise GatekeeperError("it ran out of time")
        if decision.allowed:
            return {}  # "allow" would skip the user's own permission prompt
        return (
            hosts.build_ask_reply(_format_approval_prompt(decision))
            if decision.call
            else event.host.deny_call(self._format_denial(session, decision, event))
        )

    def _format_denial(self, session: HostSession, decision: Decision, event: HookEvent) -> str:
        """Return the denial text in the host's tool names, with how to approve it or join Codex commands."""
        is_patch = event.get_string("tool_name") == "apply_patch"
        message = translate_message(event.host, self.guide.format_denial(decision), is_patch=is_patch)
        steps = decision.remedy.steps if decision.remedy else ()
        if event.host is hosts.CODEX and any(step.tool == "Bash" for step in steps) and session.lacks_exit_status():
            message += _JOIN_COMMANDS_HINT
        if decision.verdict != "ask":
            return message
        instructions = self.approval_instructions.replace("{id}", str(decision.approval_id), 1)
        return f"{message}\nThe approval's id is {decision.approval_id}.{instructions}"


def _format_approval_prompt(decision: Decision) -> str:
    """Return the text of the host's permission prompt: each rule of `decision` with its message."""
    return "gatekeeper: " + "; ".join(
        f"{reason.rule}: {format_unambiguously(reason.message)}" for reason in decision.reasons
    )


def _record_result(session: HostSession, event: HookEvent, guide: Guide) -> IoGenerator[HookReply]:
    """Record the outcome in `event`, and return a reply that redacts the result and adds the next action."""
    error_text = event.get_string("error")
    if error_text and (yield from redact_value(session, event.tool, error_text)) is not error_text:
        yield from run_store_operation(session, session.mark_tainted)
    call_key = yield from run_store_operation(session, session.resolve_reported_call)
    result, failed, outcome = event.parse_outcome()
    if event.lacks_exit_status:
        exit_failure = yield from run_store_operation(session, session.find_exit_status, call_key)
        failed, outcome = (failed, outcome) if exit_failure is None else (exit_failure, None)
    error = "the host did not say whether it worked" if outcome else failed
    yield from record_outcome(session, call_key, result, error=error, outcome=outcome)
    response = event.response
    masked = yield from redact_value(session, event.tool, response)
    reply = {} if masked is response else event.host.replace_result(response, masked)
    if not error and (guidance := (yield from guide.get_next_action(session, event.tool))):
        return event.host.add_context(reply, event.fields["hook_event_name"], translate_message(event.host, guidance))
    return reply


def _build_ended_predicate(event: HookEvent) -> Callable[[RunningCall, CallOrigin], bool]:
    """Return a predicate for the running calls that `event` proves to have ended.

    A subagent's calls may outlast the main agent's turn.
    """
    if event.kind == "batch over":
        call_ids = {call["tool_use_id"] for call in event.fields["tool_calls"]}
        return lambda call, origin: call.call_id in call_ids
    if event.kind == "session over":
        return lambda call, origin: True
    if event.kind == "turn over" or event.host is hosts.GEMINI:
        return lambda call, origin: origin.agent_id == event.agent_id
    # The other hosts also submit prompts in the middle of a turn, so keep a call whose outcome can still be determined.
    traceable = event.turn_id or event.get_string("transcript_path")
    return lambda call, origin: (
        origin.agent_id == event.agent_id and (origin.turn_id != event.turn_id or not (traceable and call.call_id))
    )


def _end_calls(session: HostSession, has_ended: Callable[[RunningCall, CallOrigin], bool]) -> IoGenerator[None]:
    """Record an outcome for each running call that satisfies `has_ended`, polling the transcript briefly.

    Only the transcript proves that a call did not run. Any other call is lost, and still counts against limits.
    """
    for polls_left in reversed(range(_MAX_TRANSCRIPT_POLLS)):
        unresolved_calls = [
            pair for pair in (yield from run_store_operation(session, session.sync_from_transcript)) if has_ended(*pair)
        ]
        if not polls_left or not any(
            call.call_id and session.get_transcript_path(origin) for call, origin in unresolved_calls
        ):
            break
        yield _TRANSCRIPT_POLL_SECONDS
    for call, _ in unresolved_calls:
        with suppress(LookupError):  # the session was ended meanwhile
            yield from run_store_operation(session, session.abandon_call, call.call, "lost")
