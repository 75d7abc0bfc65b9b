"""The agent's endpoints."""

import time
from functools import partial
from typing import Any

from starlette.requests import Request

from gatekeeper.decision.decision import Decision
from gatekeeper.execution.drivers import run_async
from gatekeeper.execution.invoke import ToolCall, apply_remedies, may_stall_loop, reject_direct_run, run_store_operation
from gatekeeper.execution.invoke import record_outcome as record_later
from gatekeeper.execution.offloading import is_large
from gatekeeper.expr.inline_limit import try_inline
from gatekeeper.integrations.guidance import format_guidance
from gatekeeper.integrations.http import request_models, response_models
from gatekeeper.integrations.http.service import Endpoint, HttpService
from gatekeeper.integrations.http.wire import HttpError
from gatekeeper.session import Session
from gatekeeper.state.payloads import Json, PayloadError, read_result

# After a check that took longer than this, test whether the client has disconnected.
_DISCONNECT_CHECK_SECONDS = 0.05


def serialize_decision(decision: Decision) -> Json:
    """Return `decision` as JSON, without the values that the rules read, which are not redacted."""
    remedy = decision.remedy
    return {
        "verdict": decision.verdict,
        "allowed": decision.allowed,
        "tool": decision.tool,
        "args": decision.args,
        "call": decision.call,
        "repeated": decision.repeated,
        "approval_id": decision.approval_id,
        "message": decision.message,
        "reasons": [{"rule": reason.rule, "message": reason.message} for reason in decision.reasons],
        "remedy": remedy.to_json() if remedy else None,
    }


def store_messages(service: HttpService, body: request_models.Messages) -> Json:
    """Store messages of the user or the assistant, for `said`, `disclosed` and the message lists."""
    session = service.open_session(body.session, body.context)
    try:
        if body.text is None:
            session.add_history((body.role, text) for text in body.history or ())
        elif body.role == "assistant":
            session.add_assistant_message(body.text)
        else:
            session.user_said(body.text)
    except ValueError as error:
        raise HttpError(400, str(error)) from None
    return {}


async def check_call(service: HttpService, body: request_models.Check, request: Request) -> Json:
    """Decide a call. If it is allowed, reserve for it until it is recorded."""
    session, start_time = service.open_session(body.session, body.context), time.monotonic()
    check = partial(session.check, body.tool, body.args, call_id=body.call_id)
    if service.commit_queue:
        is_slow = session.policy.has_slow_functions or is_large(body.args)
        decision = await service.commit_queue.submit_request(check, session.revoke_decision, is_slow=is_slow)
    elif not may_stall_loop(session, body.args) and (inline_decision := try_inline(check)) is not None:
        decision = inline_decision
    else:
        operation = run_store_operation(session, session.check, body.tool, body.args, call_id=body.call_id)
        decision = await run_async(operation)
    if body.wait and decision.violations:
        call = ToolCall(body.tool, body.args, reject_direct_run, call_id=body.call_id)
        decision = await run_async(apply_remedies(session, call, decision, None, None))
    # With a call id, a retry gets the same decision. Without one, the reservation would be orphaned.
    if (
        decision.call
        and not body.call_id
        and time.monotonic() - start_time > _DISCONNECT_CHECK_SECONDS
        and await request.is_disconnected()
    ):
        await run_async(record_later(session, decision, outcome="not_run"))
        raise HttpError(408, "the client stopped waiting")
    return serialize_decision(decision)


def preview_call(service: HttpService, body: request_models.Preview) -> Json:
    """Return the decision that a check would give, with nothing reserved or traced."""
    return serialize_decision(service.open_session(body.session, body.context).preview(body.tool, body.args))


def record_call(service: HttpService, body: request_models.Record) -> Json:
    """Record the outcome of an allowed call, and return its result redacted for the model."""
    session = service.open_session(body.session, body.context, body.goal)
    try:
        outcome = session.record(body.call, body.result, error=body.error, outcome=body.outcome)
    except LookupError:
        raise HttpError(404, "this session has no such call") from None
    tool = _get_stored_tool(session, body.call)
    guidance = session.get_guidance(tool) if outcome and outcome.status == "succeeded" else None
    return {
        "outcome": outcome.status if outcome else None,
        "cause": outcome.cause if outcome else "",
        "result": _redact_value(session, tool, body.result),
        "error": _redact_value(session, tool, body.error),
        "guidance": format_guidance(guidance) or None,
    }


def check_completion(service: HttpService, body: request_models.Completion) -> Json:
    """Decide whether the agent may stop. If not, return the text that sends it back, a limited number of times."""
    decision, continues = service.open_session(body.session, body.context, body.goal).decide_completion(counts=True)
    fields = serialize_decision(decision)
    return {
        "complete": decision.allowed,
        "reasons": fields["reasons"],
        "remedy": fields["remedy"],
        "continuation": format_guidance(decision.guidance) if continues else None,
    }


def _get_stored_tool(session: Session, call_key: str) -> str:
    """Return the tool of `call_key` from the store, so that a request cannot select another tool's redaction."""
    call = session.find_call(call_key)
    if call is None:
        raise HttpError(404, "this session has ended")
    return call.tool


def _redact_value(session: Session, tool: str, value: Any) -> Any:
    """Return `value` redacted as a result of `tool`, or a fixed notice if it cannot be read."""
    try:
        return None if value is None else session.redact(tool, read_result(value)[0])
    except PayloadError:
        return "[withheld: the result could not be read]"


def rank_candidates(service: HttpService, body: request_models.Rank) -> Json:
    """Order the allowed candidates, best first. With none given, the gate finds its own."""
    candidates = None if body.candidates is None else [(call.tool, call.args) for call in body.candidates]
    ranking = service.open_session(body.session, body.context, body.goal).rank(candidates)
    return {
        "status": ranking.status,
        "retry_after": ranking.retry_after,
        "best": ranking.best.to_json() if ranking.best else None,
        "ranked": [call.to_json() for call in ranking.ranked],
        "blocked": [serialize_decision(decision) for decision in ranking.blocked],
    }


def plan_goal(service: HttpService, body: request_models.Plan) -> Json:
    """Return the cheapest steps to a goal."""
    return service.open_session(body.session, body.context, body.goal).plan().to_json()


def list_tools(service: HttpService, body: request_models.InSession) -> Json:
    """List the tools to offer to the model now, and why each other one is withheld."""
    offer = service.open_session(body.session, body.context).tools()
    return {"offered": offer.offered, "withheld": offer.withheld}


def charge_meter(service: HttpService, body: request_models.Charge) -> Json:
    """Count what the host has spent, such as tokens, against the limits with that meter."""
    session = service.open_session(body.session, body.context)
    try:
        session.charge(**{body.meter: body.amount})
    except ValueError as error:
        raise HttpError(400, f"that meter cannot be charged: {error}") from None
    return {}


def end_session(service: HttpService, body: request_models.InSession) -> Json:
    """Delete a session's state and approvals."""
    service.open_session(body.session, body.context).end()
    return {}


ENDPOINTS = [
    Endpoint("POST", "/v1/check", "agent", request_models.Check, response_models.Decision, check_call, "check"),
    Endpoint(
        "POST",
        "/v1/record",
        "agent",
        request_models.Record,
        response_models.Recorded,
        record_call,
        "record",
        shares_commit=True,
    ),
    Endpoint(
        "POST", "/v1/messages", "agent", request_models.Messages, response_models.Reply, store_messages, "messages"
    ),
    Endpoint(
        "POST",
        "/v1/preview",
        "agent",
        request_models.Preview,
        response_models.Decision,
        preview_call,
        "preview",
        is_repeatable=True,
    ),
    Endpoint(
        "POST", "/v1/rank", "agent", request_models.Rank, response_models.Ranking, rank_candidates, "rank", is_slow=True
    ),
    Endpoint("POST", "/v1/plan", "agent", request_models.Plan, response_models.Plan, plan_goal, "plan", is_slow=True),
    Endpoint(
        "POST",
        "/v1/tools",
        "agent",
        request_models.InSession,
        response_models.Offer,
        list_tools,
        "tools",
        is_repeatable=True,
    ),
    Endpoint(
        "POST",
        "/v1/completion",
        "agent",
        request_models.Completion,
        response_models.Completion,
        check_completion,
        "completion",
        is_slow=True,
    ),
    Endpoint("POST", "/v1/charge", "agent", request_models.Charge, response_models.Reply, charge_meter, "charge"),
    Endpoint("POST", "/v1/end", "agent", request_models.InSession, response_models.Reply, end_session, "end"),
]
