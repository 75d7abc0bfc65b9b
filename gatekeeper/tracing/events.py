"""The content of each kind of event. docs/traces.md describes the format."""

from typing import Any

from gatekeeper.decision.decision import Decision
from gatekeeper.decision.reasons import Reason
from gatekeeper.expr.unknown import format_state_reference
from gatekeeper.ranking.ranker import Ranking
from gatekeeper.state.approvals import Approval
from gatekeeper.state.calls import CallRequest
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.outcomes import OutcomeReport
from gatekeeper.state.payloads import PayloadError
from gatekeeper.tracing.chain import FORMAT_VERSION as FORMAT_VERSION

# Percentages of a limit. They are coarse, since an exact one would give an argument away.
USAGE_LEVELS = (100, 80, 50, 0)
# The fields of an outcome event that has none of the optional ones.
OUTCOME_FIELD_COUNT = 9

Event = dict[str, Any]

# The fields that hold nothing written by a user, a model or a tool, apart from a tool's name and a call's id.
CONTENT_FREE_FIELDS = (
    "v", "event", "time", "session", "policy", "call", "call_id", "tool", "verdict", "rules", "approval",
    "look_up", "mode", "outcome", "status",
)  # fmt: skip


def create_event(kind: str, session: str | None, now: float, **fields: Any) -> Event:
    """Return an event of type `kind` with the format version, time, session and `fields`."""
    return {"v": FORMAT_VERSION, "event": kind, "time": now, "session": session, **fields}


def build_verdict_fields(decision: Decision) -> Event:
    """Return the verdict of `decision` and, if any, its rules, reasons, remedy, message and shadow verdict."""
    fields: Event = {"verdict": decision.verdict, "rules": []}
    if decision.violations:
        fields["rules"] = decision.rules
        fields["reasons"] = list(map(Reason.to_json, decision.reasons))
        if decision.template:
            fields["remedy"] = decision.template.remedy_json
        elif remedy := decision.remedy:
            fields["remedy"] = remedy.to_json()
        fields["message"] = decision.message
    if decision.shadow is not None:
        fields["shadow"] = build_verdict_fields(decision.shadow)
    return fields


def add_replay_inputs(fields: Event, view: EvaluationContext) -> Event:
    """Add to `fields` the context and external values that a replay cannot get from earlier events."""
    if view.context:
        fields["context"] = view.context
    if view.external_values:
        fields["outside"] = view.external_values
    return fields


def build_decision_event(
    session: str, now: float, decision: Decision, view: EvaluationContext | None, read_count: int
) -> Event:
    """Build the event for `decision`. The rules made the first `read_count` reads of `view`."""
    fields = {
        "v": FORMAT_VERSION,
        "event": "decision",
        "time": now,
        "session": session,
        "tool": decision.tool,
        "args": decision.args,
        "call": decision.call,
        "call_id": decision.call_id,
        "verdict": decision.verdict,
        "rules": [],
    }
    if decision.violations or decision.shadow is not None:
        fields.update(build_verdict_fields(decision))
    if decision.approval_id:
        fields["approval"] = decision.approval_id
    if decision.claims:
        remaining = fields["remaining"] = decision.remaining
        fields["used"] = {c.limit.name: _get_usage_level(remaining[c.limit.name], c.maximum) for c in decision.claims}
    if view is not None:
        if read_count:
            # A record's value is in the outcome event of the call that it came from.
            fields["read"] = [
                {"record": format_state_reference(declaration.name, keys, record=True), "from": origin}
                if declaration.is_record
                else {"fact": format_state_reference(declaration.name, keys, record=False), "value": truth}
                for declaration, keys, truth, origin in {
                    (d, k, t, s and s[1]): None for d, k, t, s in view.reads[:read_count]
                }
            ]
        add_replay_inputs(fields, view)
    return fields


def _get_usage_level(remaining: float, maximum: float) -> int:
    """Return the used percentage of `maximum`, rounded down to one of USAGE_LEVELS."""
    for level in USAGE_LEVELS:
        if remaining * 100 <= maximum * (100 - level):
            return level
    return 0


def add_request_fields(fields: Event, request: CallRequest, shadow: bool) -> None:
    """Add to `fields` the mode, and whether `request` was a look-up or had unreadable arguments."""
    if shadow:
        fields["mode"] = "shadow"
    if request.is_lookup:
        fields["look_up"] = True
    if request.argument_error:
        fields["unreadable"] = str(request.argument_error) if isinstance(request.argument_error, PayloadError) else ""


def build_approval_event(approval: Approval) -> Event:
    """Return the event for the latest answer to `approval`."""
    status, by, roles, note, time = approval.answers[-1]
    fields = {"approval": approval.id, "tool": approval.tool, "by": by, "note": note}
    optional = {name: value for name, value in (("roles", roles), ("needed", approval.needed)) if value}
    return create_event("approval", approval.session, time or 0, status=status, **fields, **optional)


def build_outcome_event(
    session: str, now: float, call: str, tool: str, reported: OutcomeReport, interpreted: OutcomeReport
) -> Event:
    """Return the event for how `call` ended: as the host `reported` it, and as the policy `interpreted` it."""
    fields = {
        "v": FORMAT_VERSION,
        "event": "outcome",
        "time": now,
        "session": session,
        "call": call,
        "tool": tool,
        "outcome": interpreted.status,
        "reported": reported.status,
        "result": reported.result,
    }
    if interpreted.cause:
        fields["cause"] = interpreted.cause
    if reported.approval_id:
        fields["approval"] = reported.approval_id
    return fields


def build_completion_event(session: str, goal: str | None, decision: Decision, view: EvaluationContext) -> Event:
    """Return the event for `decision` on whether the agent may stop."""
    fields = create_event("completion", session, view.now, goal=goal, **build_verdict_fields(decision))
    return add_replay_inputs(fields, view)


def build_ranking_event(
    session: str, goal: str | None, ranking: Ranking, own_candidates: bool, view: EvaluationContext
) -> Event:
    """Return the event for `ranking`, with each call's scores and the blocked calls."""
    fields = create_event("ranking", session, view.now, goal=goal, status=ranking.status, own_candidates=own_candidates)
    fields["ranked"] = [call.to_json() for call in ranking.ranked]
    fields["best"] = ranking.ranked.index(ranking.best) if ranking.best else None
    fields["blocked"] = [
        {"tool": d.tool, "args": d.args, "verdict": d.verdict, "rules": d.rules} for d in ranking.blocked
    ]
    return add_replay_inputs(fields, view)
