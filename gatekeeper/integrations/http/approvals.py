"""The endpoints that list, approve and reject approval requests."""

import json
from contextlib import suppress
from typing import Any

from gatekeeper.approvers import format_name, format_readably, format_timestamp, format_unambiguously
from gatekeeper.approvers.serialization import serialize_approval
from gatekeeper.errors import ApprovalError
from gatekeeper.integrations.http import request_models, response_models
from gatekeeper.integrations.http.approver_directory import HttpApprover
from gatekeeper.integrations.http.service import Endpoint, HttpService
from gatekeeper.integrations.http.wire import HttpError
from gatekeeper.state.approval_history import ApprovalHistory
from gatekeeper.state.approvals import Approval
from gatekeeper.state.payloads import Json
from gatekeeper.state.quorum import Identity, explain_ineligibility, normalize_name

_NOT_FOUND = "there is no such approval"
_MAX_EXCERPT_LENGTH = 4000


def _format_pairs(values: Json) -> list[tuple[str, str]]:
    """Return each name and value in `values` as escaped, readable JSON text."""
    return [(format_readably(name), format_readably(value)) for name, value in values.items()]


def _format_answers(answers: list[Json]) -> list[Json]:
    """Return `answers` with the approver's name and note escaped for display."""
    return [
        {**answer, "by": format_readably(answer["by"]), "note": answer["note"] and format_readably(answer["note"])}
        for answer in answers
    ]


def _format_excerpt(value: Any) -> str:
    """Return `value` as escaped JSON, truncated to _MAX_EXCERPT_LENGTH characters."""
    text = format_readably(value)
    return text if len(text) <= _MAX_EXCERPT_LENGTH else f"{text[:_MAX_EXCERPT_LENGTH]}... (truncated)"


def _format_earlier_call(call: Json) -> Json:
    """Return the readable form of `call`, an earlier call or approval."""
    return {
        "tool": format_name(call["tool"]),
        "args": _format_excerpt(call["args"]),
        "status": call["status"],
        "answers": _format_answers(call.get("answers", [])),
    }


def _build_response(
    approval: Approval, approver: HttpApprover, reveal: bool = False, history: ApprovalHistory | None = None
) -> Json:
    """Return `approval` as `approver` sees it, with exact and readable forms. Secrets are masked unless `reveal`."""
    fields = serialize_approval(approval, history, reveal)
    display = {
        "tool": format_name(fields["tool"]),
        "session": format_unambiguously(fields["session"]),
        "requested": format_timestamp(approval.requested),
        "reasons": [
            (format_unambiguously(rule), format_unambiguously(text)) for rule, text in fields["reasons"].items()
        ],
        "args": [(format_name(name), format_unambiguously(value)) for name, value in fields["args"].items()],
    }
    readable = {
        **{name: _format_pairs(fields[name]) for name in ("reasons", "args", "context", "shown")},
        "session": format_readably(fields["session"]),
        "answers": _format_answers(fields["answers"]),
    }
    if history is not None:
        readable["messages"] = list(map(_format_excerpt, fields["history"]["messages"]))
        for name in ("calls", "approvals"):
            readable[name] = list(map(_format_earlier_call, fields["history"][name]))
    refusal = explain_ineligibility(approval.requirements, approver.identity or Identity("", is_verified=False))
    return {**fields, "display": display, "readable": readable, "refusal": refusal}


def _require_approval(service: HttpService, approval_id: str, approver: HttpApprover | None = None) -> Approval:
    """Return the approval `approval_id`. Raise a 404 if it is missing or outside the tenant of `approver`."""
    with suppress(ApprovalError):
        if approval_id.isalnum():
            approval = service.gate.get_approval(approval_id)
            if approver is None or approver.can_access(approval):
                return approval
    raise HttpError(404, _NOT_FOUND)


def _matches_words(approval: Approval, words: list[str]) -> bool:
    """Return whether the id, session, call, reasons and context of `approval` contain all of `words`."""
    searched = [approval.id, approval.session, approval.tool, approval.args, approval.reasons, approval.context]
    text = json.dumps(searched, ensure_ascii=False).casefold()
    return all(word in text for word in words)


def get_approver(service: HttpService, query: request_models.Query, approver: HttpApprover) -> Json:
    """Return the name, roles and tenant that the token proves."""
    name, roles = approver.identity[:2] if approver.identity else (None, [])
    return {"name": name, "roles": roles, "tenant": approver.tenant}


def list_approvals(service: HttpService, query: request_models.ApprovalListQuery, approver: HttpApprover) -> Json:
    """List approvals, oldest first by default."""
    words = query.search.casefold().split()
    matches = [
        approval
        for approval in service.gate.approvals(None if query.status == "all" else query.status)
        if approver.can_access(approval) and (not words or _matches_words(approval, words))
    ]
    if query.order == "newest":
        matches.reverse()
    page = matches[query.offset : query.offset + query.limit]
    return {"approvals": [_build_response(a, approver, query.reveal) for a in page], "total": len(matches)}


def show_approval(
    service: HttpService, query: request_models.ApprovalQuery, approver: HttpApprover, approval_id: str
) -> Json:
    """Return the complete call, why it needs approval, and what preceded it in its session."""
    approval = _require_approval(service, approval_id, approver)
    history = service.gate.get_approval_history(approval)
    return _build_response(
        approval,
        approver,
        query.reveal,
        history._replace(approvals=list(filter(approver.can_access, history.approvals))),
    )


def _submit_answer(
    service: HttpService, body: request_models.Answer, approver: HttpApprover, approval_id: str, approved: bool
) -> Json:
    """Add the answer of `approver` to `approval_id`. With the shared token, `body.by` is an unverified label."""
    identity = approver.identity or Identity(body.by or "", is_verified=False)
    if not normalize_name(identity.name):
        raise HttpError(400, "by: expected the approver's name")
    approval = _require_approval(service, approval_id, approver)
    if approved and (cause := explain_ineligibility(approval.requirements, identity)):
        raise HttpError(403, cause)
    return _build_response(service.gate.answer_approval(approval.id, approved, identity, body.note), approver)


def approve_call(service: HttpService, body: request_models.Answer, approver: HttpApprover, approval_id: str) -> Json:
    """Add an approval. With its quorum the call runs once, if its next check finds no other violation."""
    return _submit_answer(service, body, approver, approval_id, True)


def reject_call(service: HttpService, body: request_models.Answer, approver: HttpApprover, approval_id: str) -> Json:
    """Deny the call for the rest of its session. This also withdraws an unused approval."""
    return _submit_answer(service, body, approver, approval_id, False)


def get_approval_status(service: HttpService, query: request_models.ApprovalStatusQuery, approval_id: str) -> Json:
    """Return the status of one of this session's approvals."""
    approval = _require_approval(service, approval_id)
    if approval.session != query.session:
        raise HttpError(404, _NOT_FOUND)
    note = approval.note if approval.status == "rejected" else None
    return {"id": approval.id, "status": approval.status, "note": note, "expires": approval.expires}


_APPROVAL_PATH = "/v1/approvals/{approval_id}"
ENDPOINTS = [
    Endpoint("GET", "/v1/approver", "approver", request_models.Query, response_models.Approver, get_approver),
    Endpoint(
        "GET", "/v1/approvals", "approver", request_models.ApprovalListQuery, response_models.Approvals, list_approvals
    ),
    Endpoint("GET", _APPROVAL_PATH, "approver", request_models.ApprovalQuery, response_models.Approval, show_approval),
    Endpoint(
        "POST",
        f"{_APPROVAL_PATH}/approve",
        "approver",
        request_models.Answer,
        response_models.Approval,
        approve_call,
        "approve",
    ),
    Endpoint(
        "POST",
        f"{_APPROVAL_PATH}/reject",
        "approver",
        request_models.Answer,
        response_models.Approval,
        reject_call,
        "reject",
    ),
    Endpoint(
        "GET",
        f"{_APPROVAL_PATH}/status",
        "agent",
        request_models.ApprovalStatusQuery,
        response_models.ApprovalStatus,
        get_approval_status,
        "approval_status",
    ),
]
