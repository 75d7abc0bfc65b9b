"""The notifications that are still to be sent. One is queued in the transaction that stores its approval."""

from collections.abc import Sequence
from contextlib import suppress

from gatekeeper.errors import ApprovalError
from gatekeeper.state.approvals import NOTIFIED_TABLE, OUTBOX_TABLE, Approval, get_approval
from gatekeeper.state.rows import Rows

# A process that dies while it sends blocks the retry for this long.
LEASE_SECONDS = 60.0
MAX_RETRY_DELAY_SECONDS = 600.0


def enqueue_notifications(shared: Rows, approval_id: str, target_ids: Sequence[str]) -> None:
    """Queue a notification of `approval_id` for each of `target_ids`, unless that has been done."""
    if not shared.get(NOTIFIED_TABLE, approval_id):
        shared.put(NOTIFIED_TABLE, approval_id, True)
        # By target, the number of failed attempts and the time of the next one.
        shared.put(OUTBOX_TABLE, approval_id, dict.fromkeys(target_ids, (0, 0)))


def list_due_approval_ids(shared: Rows, target_id: str, now: float) -> list[str]:
    """Return the approvals whose notification to `target_id` is due at `now`."""
    return [key for key, row in shared.scan(OUTBOX_TABLE) if target_id in row and row[target_id][1] <= now]


def claim_notification(shared: Rows, approval_id: str, target_id: str, now: float) -> Approval | None:
    """Lease the notification and return its approval, or None if it is not due or the approval is not pending."""
    row = shared.get(OUTBOX_TABLE, approval_id) or {}
    if target_id not in row or row[target_id][1] > now:
        return None
    with suppress(ApprovalError):
        if (approval := get_approval(shared, approval_id, now)).status == "pending":
            shared.put(OUTBOX_TABLE, approval_id, {**row, target_id: (row[target_id][0], now + LEASE_SECONDS)})
            return approval
    shared.put(OUTBOX_TABLE, approval_id, None)
    return None


def finish_attempt(shared: Rows, approval_id: str, target_id: str, now: float, is_delivered: bool) -> None:
    """Remove the notification if it `is_delivered`, and otherwise schedule a retry with exponential backoff."""
    row = dict(shared.get(OUTBOX_TABLE, approval_id) or {})
    if (entry := row.pop(target_id, None)) and not is_delivered:
        row[target_id] = entry[0] + 1, now + min(2 ** entry[0], MAX_RETRY_DELAY_SECONDS)
    shared.put(OUTBOX_TABLE, approval_id, row or None)
