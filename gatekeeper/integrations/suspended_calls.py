"""Calls that a host suspends for approval: the approvals displayed for each, and the approver's response."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import ApprovalError
from gatekeeper.execution.drivers import IoGenerator
from gatekeeper.execution.invoke import run_store_operation
from gatekeeper.integration_state import StateTable
from gatekeeper.session import Session
from gatekeeper.state.quorum import Identity, create_identity

_resuming_approver: ContextVar[Identity | None] = ContextVar("gatekeeper approver", default=None)


@contextmanager
def identify_approver(name: str, roles: Sequence[str] = ()) -> Iterator[None]:
    """Attribute the answers of framework runs resumed in this block to `name`, who has `roles`."""
    token = _resuming_approver.set(create_identity(name, roles))
    try:
        yield
    finally:
        _resuming_approver.reset(token)


class CallKey(NamedTuple):
    """Identifies a call by its tool and the host's call id. `str` gives its key in the store."""

    tool: str
    call_id: str | None

    def __str__(self) -> str:
        return f"{self.tool} {self.call_id}"


class ApprovalResponse(NamedTuple):
    """An approver's response to the approval request that the host displayed."""

    approval_id: str
    # None if the response is neither an approval nor a rejection.
    approved: bool | None
    note: str | None = None


# Hosts return only a boolean, possibly to another process. This table maps the host's key for each
# suspended call to the ids of the approvals displayed for it, oldest first.
_SHOWN_APPROVALS = StateTable[list[Any]]("shown approvals")


def get_shown_approvals(session: Session, key: CallKey | str) -> IoGenerator[list[str]]:
    """Return the ids of the approvals displayed for the suspended call `key`, oldest first."""
    approval_ids = yield from run_store_operation(
        session, session.integration_state.get_value, _SHOWN_APPROVALS, str(key)
    )
    return list(approval_ids or ())


def list_suspended_calls(session: Session) -> IoGenerator[list[CallKey]]:
    """Return the keys of the calls in `session` that await an approval response."""
    keys = yield from run_store_operation(session, session.integration_state.list_keys, _SHOWN_APPROVALS)
    return [CallKey(tool, call_id) for tool, _, call_id in (key.partition(" ") for key in keys)]


def set_shown_approvals(session: Session, key: CallKey | str, approval_ids: Iterable[str | None]) -> IoGenerator[None]:
    """Store `approval_ids` as displayed for the suspended call `key`. An empty value deletes the row."""
    row = list(approval_ids) or None
    yield from run_store_operation(session, session.integration_state.set_value, _SHOWN_APPROVALS, str(key), row)


def pop_approval_response(session: Session, key: CallKey | str, approved: bool) -> IoGenerator[ApprovalResponse | None]:
    """Bind `approved` to the approval last displayed for the call `key`, and delete the call's row.

    Return None if no approval was displayed, so each response is used at most once.
    """
    if not (approval_ids := (yield from get_shown_approvals(session, key))):
        return None
    yield from set_shown_approvals(session, key, ())
    return ApprovalResponse(approval_ids[-1], approved)


def forward_rejection(session: Session, key: CallKey | str, by: str) -> IoGenerator[None]:
    """Reject the approval displayed for the call `key`, for hosts that do not resubmit a rejected call."""
    if approval_ids := (yield from get_shown_approvals(session, key)):
        # The row is deleted last, so that a cancellation between the two transactions loses no rejection.
        yield from submit_approval_response(session, approval_ids[-1], False, by)
        yield from set_shown_approvals(session, key, ())


def build_approval_request(decision: Decision) -> dict[str, Any]:
    """Return the approval id and the reasons of `decision`, for the host to display to the approver."""
    return {
        "approval_id": decision.approval_id,
        "reasons": {reason.rule: reason.message for reason in decision.reasons},
    }


def submit_approval_response(
    session: Session, approval_id: str, approved: bool, by: str, note: str | None = None
) -> IoGenerator[None]:
    """Approve or reject `approval_id` as the identified approver, or else as the host named `by`.

    The next check decides whether the call may run.
    """
    identity = _resuming_approver.get() or Identity(by, is_verified=False)
    with suppress(ApprovalError):  # expired, already answered, or not eligible
        yield from run_store_operation(session, session.answer_approval, approval_id, approved, identity, note)
