"""What a gate's sessions have in common, and the transaction that joins state, store and trace."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import StoreError, TraceError
from gatekeeper.expr.inline_limit import InlineLimitExceeded
from gatekeeper.policy.model import Policy
from gatekeeper.state import approvals, calls, migration, outcomes, retention
from gatekeeper.state.approvals import Approval
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.outcomes import OutcomeReport
from gatekeeper.state.payloads import replace_surrogates
from gatekeeper.state.quorum import Identity
from gatekeeper.state.rows import EnumerableRows, Rows, Scopes
from gatekeeper.stores import MemoryStore, Store
from gatekeeper.stores.base import NO_SESSION, check_drop_signature
from gatekeeper.tracing import metrics
from gatekeeper.tracing.candidate import CandidateRun
from gatekeeper.tracing.dimensions import add_dimensions, select_dimensions
from gatekeeper.tracing.events import Event, build_approval_event, build_outcome_event, create_event
from gatekeeper.tracing.tracer import Tracer

T = TypeVar("T")
# `events` is None when nothing takes them.
TransactionBody = Callable[[EvaluationContext, list[Event] | None], T]
DecisionObserver = Callable[[EvaluationContext, Decision], None]

_LEASE_EXPIRED = OutcomeReport("lost", cause="no outcome was recorded within the lease")
# A listing that has to skip this many closed approvals archives them.
_ARCHIVE_THRESHOLD = 32


@dataclass(slots=True)
class ReplayOptions:
    """What differs when a gate replays recorded steps. Only `replay.executor` sets these."""

    # Recorded results of external calls, used instead of making those calls.
    recorded_values: dict[str, Any] | None
    # Results of external calls, shared between gates. A replay changes no file, so they stay valid.
    external_cache: dict[bytes, Any] | None
    # Called with each decision, before the call changes the state in which it was made.
    decision_observer: DecisionObserver | None

    def apply_to_context(self, context: EvaluationContext) -> None:
        """Make `context` use the recorded and cached results of external calls."""
        if self.recorded_values:
            context.external_values = dict(self.recorded_values)
        context.external_cache = self.external_cache


class Runtime:
    """The policy, store, tracer and clock of one gate."""

    def __init__(self, policy: Policy, store: Store, tracer: Tracer, clock: Callable[[], float], shadow: bool) -> None:
        check_drop_signature(store)
        self.policy = policy
        self.store = store
        self.tracer = tracer
        self.clock = clock
        self.shadow = shadow
        self.candidate: Policy | None = None
        # For `session.call_log`. A subclass of the store may expect every write in a transaction, and a trace callback
        # may call the gate, which only a transaction detects.
        self.can_log_calls = type(store) is MemoryStore and not tracer.has_callback
        self.reload_errors: dict[str, str] = {}
        # Outcomes that could not be written: (session, call, report). They are tried again before the next check.
        self.unsaved_outcomes: deque[tuple[str, str, OutcomeReport]] = deque()
        # By thread id, the outcomes that an open `group_commits` block has not yet committed.
        self._grouped_outcomes: dict[int, list[tuple[str, str, OutcomeReport]]] = {}
        # The targets for which each new approval queues a notification.
        self.notification_target_ids: list[str] = []
        self.replay_options: ReplayOptions | None = None

    def run_transaction(
        self,
        session: str,
        context: dict[str, Any],
        body: TransactionBody[T],
        expire_leases: bool = False,
        before_trace: Callable[[T], None] | None = None,
    ) -> T:
        """Run `body` on the session's state in one transaction, which commits only once its events are traced.

        An optimistic store may run `body` more than once, so it must change nothing but rows and its `events`.
        `before_trace` gets the final result. `expire_leases` first ends the calls whose lease has expired.
        """
        policy, tracer, store = self.policy, self.tracer, self.store
        listeners = tracer.get_listeners()
        events: list[Event] | None = [] if listeners or tracer.keeps_trace else None
        started = time.time_ns() if listeners else 0
        with store.transaction(session, self.clock()) as scopes:
            if store.is_optimistic:
                attempt = partial(self._run_body, policy, scopes, session, context, body, expire_leases, events)
                result = store.run_optimistically(scopes, attempt)
            else:
                result = self._run_body(policy, scopes, session, context, body, expire_leases, events)
            if events:
                if before_trace:
                    before_trace(result)
                tracer.write_events(events, policy)
        if listeners and events:
            tracer.publish_events(events, policy, listeners, started, self)
        return result

    def _run_body(
        self,
        policy: Policy,
        scopes: Scopes,
        session: str,
        context: dict[str, Any],
        body: TransactionBody[T],
        expire_leases: bool,
        events: list[Event] | None,
    ) -> T:
        """Run `body` on `scopes`, migrated to `policy`, and replace the contents of `events` with its events."""
        if events:
            events.clear()
        view = EvaluationContext(policy, scopes, context, self.clock())  # the store may have made it wait
        if view.header.policy_digest != policy.digest:
            migration.migrate_session(view, os.urandom(6).hex())
        candidate_run = None if events is None or not (candidate := self.candidate) else CandidateRun(candidate, view)
        if expire_leases and (view.header.running or policy.has_shared_state):
            view = _expire_leases(session, view, events)
        if self.replay_options:
            self.replay_options.apply_to_context(view)
        result = body(view, events)
        if events:
            if candidate_run:
                candidate_run.apply_events(events)
            # For an outcome, `view.context` is by now that of its call.
            if policy.dimensions:
                add_dimensions(events, policy, view.context)
        return result

    def inspect_state(self, session: str, context: dict[str, Any], read_state: Callable[[EvaluationContext], T]) -> T:
        """Return what `read_state` computes from the session's state, without writing a trace event."""

        def read_if_migrated() -> tuple[T] | None:
            """Return the result of `read_state` in a 1-tuple, or None if the session needs migration first."""
            view = EvaluationContext(self.policy, scopes, context, self.clock())
            return (read_state(view),) if view.header.policy_digest == view.policy.digest else None

        with self.store.transaction(session, None, writes=False) as scopes:
            if result := self.store.run_optimistically(scopes, read_if_migrated):
                return result[0]
        return self.run_transaction(session, context, lambda view, events: read_state(view))

    @contextmanager
    def group_commits(self) -> Iterator[None]:
        """Commit this thread's transactions together, at the end of the block.

        If that raises StoreError, their outcomes are queued for a retry, and the caller must revoke their decisions.
        """
        thread_id = threading.get_ident()
        self._grouped_outcomes[thread_id] = []
        try:
            with self.store.group_commits():
                yield
        except StoreError:
            self.unsaved_outcomes.extend(self._grouped_outcomes[thread_id])
            raise
        finally:
            del self._grouped_outcomes[thread_id]

    def finish_call(self, session: str, call: str, report: OutcomeReport) -> OutcomeReport | None:
        """Apply `report` to `call`. If the store or the trace fails, queue the outcome for a retry and raise."""
        try:
            interpreted = self.run_transaction(
                session, {}, lambda view, events: _apply_outcome(session, call, report, view, events)
            )
        except (StoreError, TraceError, InlineLimitExceeded):
            self.unsaved_outcomes.append((session, call, report))
            raise
        if self._grouped_outcomes and (thread_id := threading.get_ident()) in self._grouped_outcomes:
            self._grouped_outcomes[thread_id].append((session, call, report))
        return interpreted

    def answer_approval(self, approval_id: str, approved: bool, identity: Identity, note: str | None) -> Approval:
        """Add the answer of `identity` to the approval `approval_id`, and trace it unless it is a repeat."""
        identity = identity._replace(name=replace_surrogates(identity.name))
        note = note and replace_surrogates(note)
        with self.store.transaction(NO_SESSION, None) as scopes:
            approval, is_new = self.store.run_optimistically(
                scopes,
                lambda: approvals.answer_approval(scopes[1], approval_id, approved, identity, note, self.clock()),
            )
            if not is_new:
                return approval
            events = [build_approval_event(approval)]
            add_dimensions(events, self.policy, approval.context)
            self.tracer.write_events(events, self.policy)
        self._publish_events(events)
        return approval

    def list_approvals(self, status: approvals.ApprovalStatus | None) -> list[Approval]:
        """Return the approvals with `status`, or all if it is None, oldest first."""
        now, only_open = self.clock(), status in approvals.OPEN_STATUSES
        with self.store.transaction(NO_SESSION, None, writes=False) as (_, shared):
            listed = approvals.list_approvals(shared, now, include_archive=not only_open)
        if only_open and sum(a.status not in approvals.OPEN_STATUSES for a in listed) >= _ARCHIVE_THRESHOLD:
            with suppress(StoreError), self.store.transaction(NO_SESSION, None) as (_, shared):
                approvals.archive_closed_approvals(shared, now)
        return sorted((a for a in listed if status in (None, a.status)), key=lambda approval: approval.requested)

    def end_session(self, session: str) -> bool:
        """Delete the state of `session`, and return whether it existed."""
        ended = self._drop_session(session, None)
        if ended:
            with suppress(StoreError):  # the session has ended regardless, and the next purge covers it
                self.store.purge_deleted(wait=False)
        return ended

    def expire_sessions(self, since: float) -> int:
        """End the sessions last used before `since`, except those that `retention` keeps. Returns how many."""
        ended_count = sum(self._drop_session(session, since) for session in self.store.list_idle_sessions(since))
        self.store.purge_deleted(wait=True)
        return ended_count

    def _drop_session(self, session: str, idle_since: float | None) -> bool:
        """Delete `session` and trace its end in one transaction, so that a failing trace deletes nothing."""
        events: list[Event] = []

        def delete_approvals_unless_retained(rows: EnumerableRows, shared: Rows) -> bool:
            """Delete the session's approvals and return True, or return False if the session must be kept."""
            if idle_since is not None and retention.must_retain(self.policy, self.clock(), rows, shared):
                return False
            approvals.delete_session_approvals(rows, shared)
            return True

        def end_in_transaction(rows: EnumerableRows, shared: Rows) -> bool:
            """Delete the session's approvals and trace its end. Return False if the session must be kept."""
            scopes = rows, shared
            if not self.store.run_optimistically(scopes, partial(delete_approvals_unless_retained, *scopes)):
                return False
            events.append(create_event("end", session, self.clock()))
            self.tracer.write_events(events, self.policy)
            return True

        ended = self.store.drop(session, idle_since, end_in_transaction)
        if ended:
            self._publish_events(events)
        return ended

    def emit_event(self, event_data: Event, context: dict[str, Any]) -> None:
        """Trace and publish `event_data` with the dimensions in `context`. It is published even if the trace fails."""
        add_dimensions([event_data], self.policy, context)
        self._publish_events([event_data])
        self.tracer.write_events([event_data], self.policy)

    def _publish_events(self, events: list[Event]) -> None:
        """Pass `events` to the tracer's listeners, if there are any."""
        if listeners := self.tracer.get_listeners():
            self.tracer.publish_events(events, self.policy, listeners, None, self)

    def read_gauges(self) -> list[metrics.Sample]:
        """Return the approval and store gauges. They are read from the store, so they cover every process."""
        if self.tracer.closed:
            return []
        labels, now = (self.policy.name,), self.clock()
        stale = metrics.POLICY_STALE, labels, int(bool(self.reload_errors))
        try:
            pending = self.list_approvals("pending")
        except StoreError:
            return [(metrics.STORE_UP, labels, 0), stale]
        waits_by_labels: dict[tuple[str, ...], list[float]] = {labels: []}
        for approval in pending:
            fields = {"session": approval.session, "dimensions": select_dimensions(self.policy, approval.context)}
            dimensions = self.tracer.build_labels(fields, self.policy) if fields["dimensions"] else ()
            waits_by_labels.setdefault((*labels, *dimensions), []).append(now - approval.requested)
        samples: list[metrics.Sample] = [(metrics.STORE_UP, labels, 1), stale]
        for series, waits in waits_by_labels.items():
            samples += (metrics.WAITING, series, len(waits)), (metrics.OLDEST, series, max(waits, default=0))
        return samples

    def retry_unsaved_outcomes(self, session: str | None) -> None:
        """Retry the outcomes that could not be written, and raise only if one of those of `session` fails.

        Other sessions see those calls as still running, which is safe.
        """
        for _ in range(len(self.unsaved_outcomes)):
            owner = None
            try:
                owner, call, report = self.unsaved_outcomes.popleft()
                self.finish_call(owner, call, report)
            except LookupError:  # another thread took the last one, or its session has ended
                pass
            except (StoreError, TraceError):
                if owner == session:
                    raise
                if all(entry[0] != session for entry in self.unsaved_outcomes.copy()):
                    return  # the rest would each wait for the store in turn


def _expire_leases(session: str, view: EvaluationContext, events: list[Event] | None) -> EvaluationContext:
    """End the calls of `session` whose lease has expired, and return a view of the resulting state."""
    expired_calls = calls.find_expired_calls(view)
    if not expired_calls:
        return view
    create_view = partial(EvaluationContext, view.policy, (view.rows, view.shared), view.context, view.now)
    for call in expired_calls:
        _apply_outcome(session, call, _LEASE_EXPIRED, create_view(), events)
    return create_view()


def _apply_outcome(
    session: str, call: str, report: OutcomeReport, view: EvaluationContext, events: list[Event] | None
) -> OutcomeReport | None:
    """Apply `report` to `call`, and append its outcome event to `events`."""
    interpreted = outcomes.finish_call(view, call, report)
    if interpreted and events is not None:
        events.append(build_outcome_event(session, view.now, call, view.tool, report, interpreted))
        if view.external_values:
            events[-1]["outside"] = view.external_values
    return interpreted
