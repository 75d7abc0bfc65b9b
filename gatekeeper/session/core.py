"""`Session`: previews, checks and records the tool calls of one conversation."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from gatekeeper.decision import admission
from gatekeeper.decision.decision import Decision
from gatekeeper.decision.verdict import create_error_denial, decide_call
from gatekeeper.runtime import Runtime
from gatekeeper.session import call_log
from gatekeeper.session.base import Arguments
from gatekeeper.session.planning import PlanningSession
from gatekeeper.state import outbox
from gatekeeper.state.calls import CallRequest
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.outcomes import UnfinishedStatus, build_report
from gatekeeper.state.payloads import (
    read_arguments,
    redact_result,
)
from gatekeeper.state.rows import CallStatus
from gatekeeper.tracing import events as trace
from gatekeeper.tracing.events import Event

# The `context.agent` of a sub-agent that its host does not name.
UNNAMED_SUBAGENT = "subagent"

# A linked list, innermost first: (session, the entry of the enclosing block).
_entered_sessions: ContextVar[tuple[Session, Any] | None] = ContextVar("gatekeeper sessions", default=None)


class Outcome(NamedTuple):
    """How the policy read what was recorded."""

    status: CallStatus
    # Why the call counts as lost.
    cause: str = ""


_SUCCEEDED = Outcome("succeeded")


class Session(PlanningSession):
    """One conversation, created by `Gate.session`. Its state is in the store, so several objects may share an id."""

    def __init__(self, runtime: Runtime, session_id: str, context: Mapping[str, Any] | None, goal: str | None) -> None:
        super().__init__(runtime, session_id, context, goal)
        # A subclass and a replay's observer each see decisions inside the transaction.
        has_observer = runtime.replay_options is not None and runtime.replay_options.decision_observer is not None
        self._can_log_calls = runtime.can_log_calls and type(self) is Session and not has_observer
        # The last call that `call_log` has allowed, whose outcome it may take too.
        self._logged_call: str | None = None

    def create_subagent(self, name: str, context: Mapping[str, Any] | None = None) -> Session:
        """Return a session for the sub-agent `name`, with this session's state and goal and a context of its own.

        It has the entries of this context, with `agent` set to `name`, `parent_agent` added, and `context` on top.
        """
        identity = {"agent": name, "parent_agent": self._context.get("agent") or "main"}
        return Session(self.runtime, self.id, {**self._context, **identity, **(context or {})}, self.goal)

    def preview(self, tool: str, args: Arguments = None) -> Decision:
        """Return the decision that `check` would give, with nothing reserved or traced."""
        runtime = self.runtime
        policy = runtime.policy
        try:
            copied_args, _ = read_arguments(args)
            scopes = runtime.store.snapshot(self.id)
            view = EvaluationContext(policy, scopes, self._context, runtime.clock()) if scopes else None
            if view is not None and view.header.policy_digest == policy.digest:
                decision = decide_call(view, tool, copied_args)
            else:
                decision = runtime.inspect_state(
                    self.id, self._context, partial(_decide_and_explain, tool, copied_args)
                )
        except Exception as error:
            decision = create_error_denial(error, str(tool), {})
        return decision.to_shadow_allow() if runtime.shadow else decision

    def check(self, tool: str, args: Arguments = None, *, call_id: str | None = None) -> Decision:
        """Decide a call of `tool` and, if it is allowed, reserve for it until `record`.

        A failure of the gate denies.
        """
        return self.decide_call(tool, args, call_id)

    def observe(self, tool: str, args: Arguments = None, *, call_id: str | None = None) -> Decision:
        """Decide a call that runs whatever the verdict, as in an audit. Its outcome is then to be recorded."""
        return self.decide_call(tool, args, call_id, runs_anyway=True)

    def decide_call(
        self,
        tool: str,
        args: Arguments,
        call_id: str | None,
        *,
        runs_anyway: bool = False,
        is_lookup: bool = False,
        retry: bool = False,
    ) -> Decision:
        """Decide as `check` does, with options for wrappers: a look-up by the gate itself, or a `retry` of one call."""
        runtime, request = self.runtime, CallRequest(tool, args, call_id, is_lookup, runs_anyway, retry)
        traced: list[Decision] = []
        try:
            if runtime.unsaved_outcomes:
                runtime.retry_unsaved_outcomes(self.id)
            if self._can_log_calls and not (is_lookup or retry or request.argument_error):
                has_goal = self._goal is not None
                decision = call_log.check_call(runtime, self.id, self._context, request, has_goal, traced.append)
                if decision is not None:
                    self._logged_call = decision.call
                    self._may_have_pending_call = decision.call is None
                    return decision
            decide = partial(self._decide_in_transaction, request)
            return runtime.run_transaction(self.id, self._context, decide, True, traced.append)
        except Exception as error:
            return self._deny_after_error(request, error, *traced)

    def revoke_decision(self, decision: Decision, error: Exception) -> Decision:
        """Return and trace the denial that replaces `decision`, whose group of commits has failed with `error`."""
        request = CallRequest(decision.tool, decision.args, decision.call_id, False)
        return self._deny_after_error(request, error, decision)

    def _decide_in_transaction(
        self, request: CallRequest, view: EvaluationContext, events: list[Event] | None
    ) -> Decision:
        """Decide `request`, then start the call or record that it was blocked, and append the decision event."""
        runtime = self.runtime
        if request.argument_error:
            decision = create_error_denial(request.argument_error, request.tool, request.args)
        elif request.call_id and (duplicate := admission.find_running_duplicate(view, request)):
            decision = duplicate
        else:
            decision = decide_call(view, request.tool, request.args, request.is_lookup)
        rule_read_count = len(view.reads)
        if not decision.repeated:
            if runtime.replay_options and (observe_decision := runtime.replay_options.decision_observer):
                observe_decision(view, decision)
            if (
                decision.verdict == "allow"
                or request.runs_anyway
                or runtime.shadow
                or self.is_confirmed_by_host(decision)
            ):
                # It is explained before the call starts, so that it does not see the call's own reservation.
                decision.detach_from_state()
                self._may_have_pending_call = admission.admit_call(view, decision, request, runtime.shadow)
                self.on_call_started(view, decision, request)
            else:
                self._may_have_pending_call = True
                has_goal = bool(self._goal or view.policy.completion.rules)
                admission.record_blocked_call(view, decision, request, self.id, has_goal)
                decision.detach_from_state()
                if decision.approval_id and runtime.notification_target_ids:
                    outbox.enqueue_notifications(view.shared, decision.approval_id, runtime.notification_target_ids)
        decision = self._finalize_decision(decision, request)
        if events is not None:
            events.append(trace.build_decision_event(self.id, view.now, decision, view, rule_read_count))
            if runtime.shadow or request.is_lookup or request.argument_error:
                trace.add_request_fields(events[-1], request, runtime.shadow)
        return decision

    def is_confirmed_by_host(self, decision: Decision) -> bool:
        """Return whether the host itself asks a person about `decision`.

        A subclass overrides this so that such a call is reserved despite its verdict.
        """
        return False

    def on_call_started(self, view: EvaluationContext, decision: Decision, request: CallRequest) -> None:
        """Do nothing. A subclass overrides this to run code in the transaction that starts a call."""

    def _finalize_decision(self, decision: Decision, request: CallRequest) -> Decision:
        """Apply shadow mode to `decision`, and set its session and call ids."""
        if self.runtime.shadow:
            decision = decision.to_shadow_allow()
        decision.session, decision.call_id = self.id, request.call_id
        return decision

    def _deny_after_error(self, request: CallRequest, error: Exception, revoked: Decision | None = None) -> Decision:
        """Return and trace the denial for `error`, a failure of the gate itself, in place of `revoked`.

        A call that was already started is not released. If its transaction was rolled back, its id now belongs to the
        next call; if it was committed after all, the lease ends it.
        """
        decision = self._finalize_decision(create_error_denial(error, request.tool, request.args), request)
        with suppress(Exception):
            event = trace.build_decision_event(self.id, self.runtime.clock(), decision, None, 0)
            started_call = None if revoked is None or revoked.repeated else revoked.call
            self.runtime.emit_event({**event, "revokes": started_call}, self.context)
        return decision

    def record(
        self,
        decision: Decision | str,
        result: Any = None,
        *,
        error: object = None,
        outcome: UnfinishedStatus | None = None,
    ) -> Outcome | None:
        """Record how an allowed call ended: its `result`, the tool's own `error`, or the `outcome` "lost" or "not_run".

        Returns None if its outcome was already known. If the store or the trace fails, this raises, and
        the outcome is tried again before the session's next check.
        """
        if isinstance(decision, str):
            call = decision
        elif decision.session == self.id and decision.call is not None:
            call = decision.call
        elif decision.shadow is not None and decision.session == self.id and decision.allowed:
            return None  # shadow mode let it run while the gate was failing
        else:
            raise ValueError("only a call that this session's `check` allowed can be recorded")
        if outcome is not None and outcome not in ("lost", "not_run"):
            raise ValueError('an outcome must be "lost" or "not_run"; for the others, give the result or the error')
        report = build_report(result, error, outcome)
        if call == self._logged_call and call_log.record_success(self.runtime, self.id, call, report):
            return _SUCCEEDED
        interpreted = self.runtime.finish_call(self.id, call, report)
        if interpreted is None:
            return None
        return _SUCCEEDED if interpreted.status == "succeeded" else Outcome(interpreted.status, interpreted.cause)

    def redact(self, tool: str, result: Any) -> Any:
        """Return what the model may see of a `result` of `tool`, under `redact`.

        `record` takes the unredacted result.
        """
        policy = self.runtime.policy
        return redact_result(policy.get_tool(tool).redactor, result) if policy.redactions else result

    def end(self) -> None:
        """Delete the session's state and approvals. What it did to shared facts and limits stays."""
        self.runtime.end_session(self.id)

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def __enter__(self) -> Session:
        _entered_sessions.set((self, _entered_sessions.get()))
        return self

    def __exit__(self, *exception_info: object) -> None:
        entry = _entered_sessions.get()
        _entered_sessions.set(entry and entry[1])

    async def __aenter__(self) -> Session:
        return self.__enter__()

    async def __aexit__(self, *exception_info: object) -> None:
        self.__exit__()


class DerivedSession(Session):
    """The base of an integration's subclass: the state and goal of `session`, with its context over `defaults`."""

    def __init__(self, session: Session, defaults: Mapping[str, Any]) -> None:
        super().__init__(session.runtime, session.id, {**defaults, **session.context}, session.goal)

    def read_clock(self) -> float:
        """Return the time on the gate's clock."""
        return self.runtime.clock()


def get_current_session(runtime: Runtime) -> Session | None:
    """Return the session of the innermost `with session:` block that belongs to `runtime`."""
    entry = _entered_sessions.get()
    while entry:
        session, entry = entry
        if session.runtime is runtime:
            return session
    return None


def _decide_and_explain(tool: str, args: dict[str, Any], view: EvaluationContext) -> Decision:
    """Decide a call of `tool` with `args`, and compute its explanation while `view` is still valid."""
    return decide_call(view, tool, args).detach_from_state()
