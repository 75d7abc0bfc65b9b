"""A session whose calls the host runs between events, or drops without notification."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import GatekeeperError
from gatekeeper.integration_state import StateTable
from gatekeeper.integrations.hooks import transcript
from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.hosts import CLAUDE_CODE, CODEX, GEMINI
from gatekeeper.session import Arguments, DerivedSession, Session
from gatekeeper.state.calls import CallRequest
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.inputs import RunningCall
from gatekeeper.state.outcomes import UnfinishedStatus
from gatekeeper.state.payloads import compute_fingerprint

# The fields of a CallOrigin, by the host's call id.
_ORIGINS = StateTable[Sequence[str]]("hook call")
_WORKSPACE, _WORKSPACE_KEY = StateTable[str]("hook place"), "first"
# By agent id.
_TAINTED = StateTable[bool]("hook sealed")
# Codex's latest commands whose exit status is still unknown, as (call key, host's call id, start time).
_EXIT_STATUS_QUEUE, _QUEUE_KEY = StateTable[Sequence[Any]]("hook untold"), "calls"
_MAX_QUEUE_LENGTH = 16


class CallOrigin(NamedTuple):
    """The gate's key for a call, and the agent and turn that made it. Stored under the host's call id."""

    call_key: str = ""
    fingerprint: str = ""
    agent_id: str = ""
    turn_id: str = ""


def pin_workspace(session: Session, directory: str) -> str:
    """Return the workspace stored for `session`, first storing `directory` if there is none."""
    state = session.integration_state
    stored = state.get_value(_WORKSPACE, _WORKSPACE_KEY)
    return str(stored or state.update_value(_WORKSPACE, _WORKSPACE_KEY, lambda current: current or directory))


class HostSession(DerivedSession):
    """`session` during one `event`. With `prompts_enabled`, the host prompts the user for approvals."""

    def __init__(self, session: Session, context: dict[str, Any], event: HookEvent, prompts_enabled: bool) -> None:
        super().__init__(session, context)
        self._event, self._prompts_enabled = event, prompts_enabled

    def is_confirmed_by_host(self, decision: Decision) -> bool:
        """Return whether `decision` is an "ask" that the host's own permission prompt can answer."""
        # No event arrives between the user's confirmation and the run, so the call reserves now, which protects its
        # read dependencies. No approval is stored, since another call could consume it.
        return (
            self._prompts_enabled
            and decision.verdict == "ask"
            # The host's prompt proves no identity, and its text is not private from the model.
            and not any(guard.approval for guard, _ in decision.violations)
        )

    def on_call_started(self, view: EvaluationContext, decision: Decision, request: CallRequest) -> None:
        """Store the call's key, fingerprint, agent and turn under the host's call id."""
        if decision.call and request.call_id:
            origin = CallOrigin(
                decision.call,
                compute_fingerprint(request.tool, request.args),
                self._event.agent_id,
                self._event.turn_id,
            )
            _ORIGINS.write_value(view, request.call_id, tuple(origin))

    def preview(self, tool: str, args: Arguments = None) -> Decision:
        """Sync from the transcript, then preview the call.

        A waiting call polls this method, and the user may meanwhile decline the call that it waits for.
        """
        with suppress(GatekeeperError):  # the preview reports it
            self.sync_from_transcript()
        return super().preview(tool, args)

    def list_running_with_origins(self) -> list[tuple[RunningCall, CallOrigin]]:
        """Return each running call with its stored origin, which is empty if there is none."""
        running = self.running()
        if not running:
            return []
        call_ids = [call.call_id or "" for call in running]
        rows = self.integration_state.get_values(_ORIGINS, call_ids)
        return [(call, CallOrigin(*row or ())) for call, row in zip(running, rows, strict=True)]

    def get_transcript_path(self, origin: CallOrigin) -> Path | None:
        """Return the Claude Code transcript of the agent in `origin`, or None if there is none."""
        main_transcript = self._event.get_string("transcript_path")
        return (
            transcript.get_agent_transcript(main_transcript, origin.agent_id)
            if main_transcript and self._event.host is CLAUDE_CODE
            else None
        )

    def sync_from_transcript(self) -> list[tuple[RunningCall, CallOrigin]]:
        """Record the outcomes that the transcript shows, and return the calls that are still running."""
        if self._event.host is CODEX:
            self._record_exit_statuses()
        still_running = []
        for call, origin in self.list_running_with_origins():
            file = self.get_transcript_path(origin)
            if file and call.call_id and (outcome := transcript.find_claude_outcome(file, call.call_id, call.time)):
                self.abandon_call(call.call, outcome)
            elif not (self._event.host is CODEX and self._end_failed_codex_call(call)):
                still_running.append((call, origin))
        return still_running

    def _end_failed_codex_call(self, call: RunningCall) -> bool:
        """End `call` if the transcript shows that it failed, for which Codex sends no event. Return whether it did."""
        if not call.call_id or call.call_id == self._event.call_id:
            return False
        file = Path(self._event.get_string("transcript_path"))
        outcome = transcript.find_codex_outcome(file, call.call_id, call.time)
        is_scripted_patch = call.call_id.startswith("exec-") and (call.tool == "apply_patch" or "patch" in call.args)
        if outcome is None and is_scripted_patch and transcript.has_codex_script_ended(file, call.time):
            outcome = transcript.CodexOutcome("lost")
        if outcome is None:
            return False
        self._record_codex_outcome(call.call, outcome)
        return True

    def _record_codex_outcome(self, call_key: str, outcome: transcript.CodexOutcome) -> None:
        """Record `outcome` for the call `call_key`, with its text if it succeeded or failed."""
        if outcome.status == "lost" or outcome.status == "not_run":
            self.abandon_call(call_key, outcome.status)
        else:
            self.record(call_key, outcome.text, error=outcome.status == "failed")

    def find_exit_status(self, call_key: str) -> bool | None:
        """Return whether the event's Codex command failed. If the transcript lacks that yet, queue `call_key`."""
        call_id, file = self._event.call_id, self._event.get_string("transcript_path")
        if not (call_id and file):
            return None
        since = next((call.time for call in self.running() if call.call == call_key), self.read_clock())
        outcome = transcript.find_codex_outcome(Path(file), call_id, since)
        if outcome and outcome.status in ("succeeded", "failed"):
            return outcome.status == "failed"
        self._update_exit_status_queue(lambda entries: [*entries, (call_key, call_id, since)][-_MAX_QUEUE_LENGTH:])
        return None

    def lacks_exit_status(self) -> bool:
        """Return whether the exit status of some Codex command is unknown."""
        has_transcript = bool(self._event.get_string("transcript_path"))
        return not has_transcript or bool(self.integration_state.get_value(_EXIT_STATUS_QUEUE, _QUEUE_KEY))

    def _record_exit_statuses(self) -> None:
        """Record the outcome of each queued Codex command that is now in the transcript."""
        file, resolved_keys = Path(self._event.get_string("transcript_path")), set()
        for call_key, call_id, since in self.integration_state.get_value(_EXIT_STATUS_QUEUE, _QUEUE_KEY) or ():
            if outcome := transcript.find_codex_outcome(file, call_id, since):
                resolved_keys.add(call_key)
                if outcome.status in ("succeeded", "failed"):
                    self._record_codex_outcome(call_key, outcome)
        if resolved_keys:
            self._update_exit_status_queue(
                lambda entries: [entry for entry in entries if entry[0] not in resolved_keys]
            )

    def record_prompt(self, event: HookEvent) -> None:
        """Store the user's words in the prompt `event`, and count each file that the host attaches as read."""
        if event.user_message:
            self.user_said(event.user_message)
        tool = next((name for name in ("read_file", "Read") if name in self.policy.tools), None)
        if tool and (tool == "Read" or event.host is GEMINI):
            for file in event.list_attached_files():
                if call_key := self.observe(tool, {"file_path": file}).call:
                    self.record(call_key, "")

    def _update_exit_status_queue(self, update: Callable[[Sequence[Any]], list[Any]]) -> None:
        """Replace the stored queue of commands that await an exit status with `update` of it."""
        self.integration_state.update_value(_EXIT_STATUS_QUEUE, _QUEUE_KEY, lambda queue: update(queue or ()) or None)

    def mark_tainted(self) -> None:
        """Record that this agent's conversation contains text that must be redacted and that no hook can remove."""
        self.integration_state.set_value(_TAINTED, self._event.agent_id, True)

    def is_tainted(self) -> bool:
        """Return whether `mark_tainted` has been called for this agent's conversation."""
        return bool(self.integration_state.get_value(_TAINTED, self._event.agent_id))

    def abandon_call(self, call_key: str, outcome: UnfinishedStatus) -> None:
        """End the call `call_key` with `outcome` and no result."""
        self.record(call_key, outcome=outcome, error="the host reported no outcome" if outcome == "lost" else None)

    def resolve_reported_call(self) -> str:
        """Return the key of the call whose result the event reports.

        If the gate has no call with these arguments, start one without checking it, since it has already run.
        """
        event = self._event
        fingerprint = compute_fingerprint(event.tool, event.args)
        same_id = [call for call in self.running() if call.call_id == event.call_id]
        for call in same_id:
            if compute_fingerprint(call.tool, call.args) == fingerprint:
                return call.call
        if ended_key := self._find_ended_call(fingerprint):
            return ended_key
        if event.call_id and len(same_id) == 1 and same_id[0].tool == event.tool:
            self.abandon_call(same_id[0].call, "not_run")  # a person or another hook changed its arguments
        decision = self.observe(event.tool, event.args, call_id=event.call_id)
        if decision.call is None:
            raise GatekeeperError(decision.message)
        return decision.call

    def _find_ended_call(self, fingerprint: str) -> str | None:
        """Return the key of the event's call if it has `fingerprint` and may have run, or else None.

        The host may report a result twice, or after the call was recorded as lost.
        """
        origin = CallOrigin(*self.integration_state.get_value(_ORIGINS, self._event.call_id or "") or ())
        call = self.find_call(origin.call_key) if origin.fingerprint == fingerprint else None
        return origin.call_key if call and call.status != "not_run" else None
