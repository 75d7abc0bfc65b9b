"""Defers the row writes of calls that only add to a session's history, until something reads that history.

This applies on the memory store, to a tool with no effect whose rules and limits read no earlier call. Its calls are
decided and traced as usual, but appended to a log instead of written in two transactions. The store applies the log
before any transaction or snapshot, so every reader sees the rows that those transactions would have written.

Each function here returns early in any other case, and the caller then runs a transaction.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import orjson

from gatekeeper.decision import admission
from gatekeeper.decision.decision import Decision
from gatekeeper.decision.verdict import decide_call
from gatekeeper.errors import TraceError
from gatekeeper.runtime import Runtime
from gatekeeper.state import migration, outcomes, pending
from gatekeeper.state.call_plan import CallPlan
from gatekeeper.state.calls import CallRequest, reserve_charges
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.outcomes import OutcomeReport
from gatekeeper.state.payloads import compute_fingerprint
from gatekeeper.state.rows import Scopes
from gatekeeper.state.usage import LimitClaim
from gatekeeper.stores.memory import MemoryStore
from gatekeeper.tracing.events import build_decision_event, build_outcome_event

# Applying this many entries, with arguments up to this size, takes about a millisecond.
MAX_ENTRIES = 128
MAX_ARGUMENT_BYTES = 2048


class CallLog:
    """The calls of one session that are not yet in its rows. `view` shows the rows before them."""

    def __init__(self, view: EvaluationContext) -> None:
        self.policy = view.policy
        self.call_prefix = f"{view.header.token}-"
        self.call_count = view.header.call_count
        # In order, the fingerprint of each denied call, and the plan, request and start time of each successful one,
        # with whether its result had any text.
        self.entries: list[str | tuple[CallPlan, CallRequest, float, bool]] = []
        self.denied_fingerprints: set[str] = set()
        self.started_plans: set[CallPlan] = set()
        # The last call, until it has an outcome: its id, plan and request, and the view and claims of its decision.
        self.running: tuple[str, CallPlan, CallRequest, EvaluationContext, Sequence[LimitClaim]] | None = None

    def write_rows(self, scopes: Scopes) -> None:
        """Apply the log to `scopes`."""
        view = EvaluationContext(self.policy, scopes, {}, 0)
        for plan in self.started_plans:
            migration.record_session_effects(view, plan.tool)
        for entry in self.entries:
            if isinstance(entry, str):
                admission.count_attempt(view, entry, is_retry=False)
            else:
                outcomes.save_successful_call(view, *entry)
        if self.running:
            _, _, request, start_view, claims = self.running
            view.context, view.now, view.reads = start_view.context, start_view.now, start_view.reads
            request.args = orjson.loads(request.encoded_args)  # the caller may have changed the decision's
            decision = Decision("allow", request.tool, request.args, (), None)
            decision.claims = claims
            admission.admit_call(view, decision, request, False)


def check_call(
    runtime: Runtime,
    session: str,
    context: dict[str, Any],
    request: CallRequest,
    has_goal: bool,
    before_trace: Callable[[Decision], None],
) -> Decision | None:
    """Decide, trace and log `request`, or return None, having done nothing, if it needs a transaction."""
    policy, tracer = runtime.policy, runtime.tracer
    plan = policy.call_plans.get(request.tool)
    if plan is None or not plan.is_loggable or len(request.encoded_args) > MAX_ARGUMENT_BYTES:
        return None
    if runtime.shadow or runtime.candidate or tracer.get_listeners():
        return None
    store: MemoryStore = runtime.store  # type: ignore[assignment]
    with store.lock:
        scope = store.sessions.get(session)
        if scope is None or store.open_scope is not None:
            return None
        view = EvaluationContext(policy, (scope, store.shared), context, runtime.clock())
        log: CallLog | None = scope.log
        if log is None:
            if view.header.policy_digest != policy.digest or view.header.running or pending.get_pending_call(scope):
                return None
            log = CallLog(view)
        elif log.running or log.policy is not policy or len(log.entries) >= MAX_ENTRIES:
            return None
        decision = decide_call(view, request.tool, request.args)
        decision.session, decision.call_id = session, request.call_id
        if decision.violations:
            if request.runs_anyway:
                return None
            fingerprint = compute_fingerprint(request.tool, request.args)
            if has_goal or policy.completion.rules or fingerprint in log.denied_fingerprints:
                return None
            if not admission.explain_first_denial(view, decision, fingerprint):
                return None
        elif plan in log.started_plans or migration.are_shared_effects_recorded(view, plan.tool):
            decision.call = f"{log.call_prefix}{log.call_count}"
        else:
            return None
        if tracer.keeps_trace:
            before_trace(decision)
            event = build_decision_event(session, view.now, decision, view, len(view.reads))
            tracer.write_event(event, policy, context)
        if decision.violations:
            log.entries.append(fingerprint)
            log.denied_fingerprints.add(fingerprint)
        else:
            log.running = decision.call, plan, request, view, decision.claims  # type: ignore[assignment]
            log.call_count += 1
            log.started_plans.add(plan)
        scope.log, scope.last_used = log, view.now
    return decision


def record_success(runtime: Runtime, session: str, call: str, report: OutcomeReport) -> bool:
    """Trace and log `report` if it is the success of the logged `call`, or return False if it needs a transaction."""
    store: MemoryStore = runtime.store  # type: ignore[assignment]
    tracer = runtime.tracer
    with store.lock:
        scope = store.sessions.get(session)
        if scope is None or scope.log is None or store.open_scope is not None:
            return False
        log: CallLog = scope.log
        if log.running is None or log.policy is not runtime.policy or runtime.candidate or tracer.get_listeners():
            return False
        running_call, plan, request, view, claims = log.running
        if running_call != call or report.status != "succeeded":
            return False
        now = runtime.clock()
        if tracer.keeps_trace:
            event = build_outcome_event(session, now, call, request.tool, report, report)
            try:
                tracer.write_event(event, log.policy, view.context)
            except TraceError:  # the transaction tries again, and queues the outcome if it fails too
                return False
        if claims:  # the next decision reads them
            scope.write_version(partial(reserve_charges, view, claims))
        log.entries.append((plan, request, view.now, report.text != ""))
        log.running, scope.last_used = None, now
    return True
