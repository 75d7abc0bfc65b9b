"""What a decision writes: a reservation for a call that will run, or an approval request for one that is blocked."""

import os

from gatekeeper.decision.approval_requests import build_approval
from gatekeeper.decision.decision import Decision
from gatekeeper.decision.messages import rejects_user_choice
from gatekeeper.state import approvals, calls, pending
from gatekeeper.state.call_plan import get_call_plan
from gatekeeper.state.calls import CallRequest
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.outcomes import REPEATED_CALLS_TABLE
from gatekeeper.state.payloads import compute_fingerprint


def find_running_duplicate(view: EvaluationContext, request: CallRequest) -> Decision | None:
    """Return an "allow" decision if `request` repeats a call that is still running, and otherwise None.

    Hosts may check one call twice. They also reuse call ids, so the tool and arguments must match too.
    The call is marked as repeated, so that cancelling its first check does not release it.
    """
    if not view.header.running:
        return None
    call_fingerprint = compute_fingerprint(request.tool, request.args)
    for call, reservation in view.get_reservations().items():
        if reservation.call_id == request.call_id and reservation.fingerprint == call_fingerprint:
            decision = Decision("allow", request.tool, request.args, (), None)
            decision.call, decision.repeated = call, True
            view.rows.put(REPEATED_CALLS_TABLE, call, True)
            return decision
    return None


def admit_call(view: EvaluationContext, decision: Decision, request: CallRequest, shadow: bool) -> bool:
    """Start the call, consume its approval if it has one, and return whether another call is pending.

    A call that runs against its verdict, as in an audit, leaves no allow for a later check to repeat.
    """
    plan, call_fingerprint = get_call_plan(view.policy, request.tool), compute_fingerprint(request.tool, request.args)
    allowed = decision.verdict == "allow"
    if allowed and plan.may_ask:
        decision.approval_id = approvals.consume_approval(view, call_fingerprint)
    decision.call = calls.start_call(view, plan, request, call_fingerprint, decision.claims, allowed or shadow)
    return pending.resolve_pending_call(view.rows, request.tool, call_fingerprint)


def _is_refusal(view: EvaluationContext, decision: Decision) -> bool:
    """Return whether the message of `decision` tells the model to stop, to ask the user or to await an approval."""
    remedy = decision.remedy
    if remedy is None or remedy.unsuggested or remedy.tried:
        return False
    if remedy.kind == "arguments":
        return rejects_user_choice(view, decision.tool, decision.args, remedy)
    return remedy.kind in ("none", "user", "approval") and not remedy.steps


def count_attempt(view: EvaluationContext, fingerprint: str, is_retry: bool) -> int:
    """Store and return how often the call `fingerprint` has been blocked in this epoch. A retry adds nothing."""
    epoch = view.header.epoch
    last_epoch, attempts = view.rows.get("blocked", fingerprint) or (None, 0)
    attempt_count: int = (attempts if last_epoch == epoch else 0) + (not is_retry)
    view.rows.put("blocked", fingerprint, (epoch, attempt_count))
    return attempt_count


def explain_first_denial(view: EvaluationContext, decision: Decision, fingerprint: str) -> bool:
    """Explain `decision` and return True, if its call was never blocked and its explanation needs no history.

    In a session with no goal and no pending call, `record_blocked_call` would then only call `count_attempt`.
    """
    decision.explain_from_template(view)
    if not (decision.template and decision.template.is_final) or view.rows.get("blocked", fingerprint) is not None:
        return False
    decision.attempts = 1
    decision.detach_from_state()
    return True


def record_blocked_call(
    view: EvaluationContext, decision: Decision, request: CallRequest, session: str, has_goal: bool
) -> None:
    """Count the blocked attempt, update the pending call and, if the verdict is "ask", request an approval.

    With `has_goal`, a refusal is stored too, so that guidance does not propose the call again.
    """
    call_fingerprint = compute_fingerprint(decision.tool, decision.args)
    remedy = decision.remedy
    # A retry is expected after "wait", "approval" or a poll, so it does not count as a repeated attempt.
    if remedy and remedy.kind not in ("wait", "approval") and not remedy.polls:
        decision.attempts = count_attempt(view, call_fingerprint, request.is_retry)
    if remedy and remedy.steps and not request.is_lookup:
        step_tools = [step.tool for step in remedy.steps]
        step_tools += [tool for step in remedy.steps for tool, _ in step.alternatives]
        subagent = pending.get_subagent_name(view.context)
        call = pending.PendingCall(decision.tool, request.encoded_args.decode(), call_fingerprint, step_tools, subagent)
        pending.set_pending_call(view.rows, call)
    elif remedy and not request.is_lookup and (current := pending.get_pending_call(view.rows)):
        is_still_pending = remedy.kind == "wait" and current.fingerprint == call_fingerprint
        if not is_still_pending:
            pending.resolve_pending_call(view.rows, decision.tool, call_fingerprint)
    if has_goal and not request.is_lookup and _is_refusal(view, decision):
        refused_call = pending.RefusedCall(decision.tool, request.encoded_args.decode(), call_fingerprint)
        pending.add_refused_call(view.rows, refused_call)
    if decision.verdict == "ask":
        approval = build_approval(view, decision, os.urandom(8).hex(), session)
        decision.approval_id = approvals.request_approval(
            view, call_fingerprint, approval, (guard for guard, _ in decision.violations)
        ).id
