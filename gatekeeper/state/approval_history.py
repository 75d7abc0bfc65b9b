"""What preceded an approval request in its session, for the person who must answer it."""

from typing import Any, NamedTuple

import orjson

from gatekeeper.state import approvals
from gatekeeper.state.approvals import Approval
from gatekeeper.state.rows import CallRow, CallStatus, Rows, SessionHeader

MAX_ENTRIES = 20


class EarlierCall(NamedTuple):
    tool: str
    args: dict[str, Any]
    status: CallStatus
    time: float


class ApprovalHistory(NamedTuple):
    """The latest `MAX_ENTRIES` of each kind of event before an approval request, oldest first."""

    # The first message is always included, since it usually states the task.
    messages: list[str]
    calls: list[EarlierCall]
    # The session's other approvals that have an answer.
    approvals: list[Approval]
    omitted_message_count: int = 0
    omitted_call_count: int = 0


def read_history(rows: Rows, shared: Rows, approval: Approval, now: float) -> ApprovalHistory:
    """Return the history of `approval` from `rows`, the rows of its session."""
    if (header_row := rows.get("session", "head")) is None:
        return ApprovalHistory([], [], [])
    header = SessionHeader(*header_row)
    message_count = (rows.get("said", "count") or 0) if approval.message_count is None else approval.message_count
    call_count = header.call_count if approval.call_count is None else approval.call_count
    message_indices = [*range(message_count)[:1], *range(1, message_count)[1 - MAX_ENTRIES :]]
    call_keys = [f"{header.token}-{index}" for index in range(call_count)[-MAX_ENTRIES:]]
    calls = [CallRow(*row) for row in rows.get_many("call", call_keys) if row]
    others = (
        approvals.get_approval(shared, approval_id, now)
        for approval_id in approvals.list_session_approval_ids(rows)
        if approval_id != approval.id
    )
    return ApprovalHistory(
        rows.get_many("said", message_indices),
        [EarlierCall(call.tool, orjson.loads(call.args), call.status, call.time) for call in calls],
        sorted((other for other in others if other.answers), key=lambda other: other.requested)[-MAX_ENTRIES:],
        message_count - len(message_indices),
        call_count - len(calls),
    )
