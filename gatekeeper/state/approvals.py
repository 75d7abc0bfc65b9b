"""Approvals. Each binds a session, its context, a tool, its arguments and the rules that the approver was shown."""

import hashlib
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any, Literal, NamedTuple

import orjson

from gatekeeper.errors import ApprovalError
from gatekeeper.policy.model import Guard
from gatekeeper.state import quorum
from gatekeeper.state.quorum import Answer, Identity, Requirement
from gatekeeper.state.rows import Rows
from gatekeeper.state.view import StateView

LIFETIME_SECONDS = 24 * 3600.0
# By call fingerprint, the keys of its approval rows: one for each context.
_KEYS = "approval keys"
# The ids of a session's answered approvals that a later request for the same call has replaced.
_REPLACED = "approval history"
# Shared rows by id. Closed approvals move to the archive, so that listing the open ones does not scan history.
_OPEN, _ARCHIVE, _DETAILS = "approval", "approval archive", "approval details"
NOTIFIED_TABLE, OUTBOX_TABLE = "approval notified", "approval outbox"
SHARED_TABLES = (_OPEN, _ARCHIVE, _DETAILS, NOTIFIED_TABLE, OUTBOX_TABLE)
# The fields that version 0.1.0 stored. The others are in the details row.
_BASE_FIELD_COUNT = 9

ApprovalStatus = Literal["pending", "approved", "rejected", "used", "expired"]
OPEN_STATUSES = ("pending", "approved")


class Approval(NamedTuple):
    """A request for a person to allow one exact call, and its answers so far."""

    id: str
    session: str
    tool: str
    args: dict[str, Any]
    # By rule, why it blocks the call.
    reasons: dict[str, str]
    requested: float
    status: ApprovalStatus = "pending"
    # From the answer that set `status`.
    by: str | None = None
    note: str | None = None
    answers: tuple[Answer, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    context: dict[str, Any] = {}
    # By label, the values of the rules' `show` expressions.
    shown: dict[str, Any] = {}
    # The policy's `redact` entries as (kinds, fields, patterns), since a store is read without its policy.
    redactions: Sequence[Any] = ()
    # The session's length at the request. None for an approval of version 0.1.0.
    message_count: int | None = None
    call_count: int | None = None

    @property
    def needs_identity(self) -> bool:
        """Whether only an approver with a verified name can approve."""
        return any(requirement.needs_identity for requirement in self.requirements)

    @property
    def needed(self) -> int:
        """The minimum number of further approvals. It is 0 unless the status is "pending"."""
        missing_counts = (requirement.count_missing(self.answers) for requirement in self.requirements)
        return max([1, *missing_counts]) if self.status == "pending" else 0

    @property
    def expires(self) -> float:
        """The Unix time at which this approval expires."""
        return self.requested + LIFETIME_SECONDS

    def __repr__(self) -> str:
        """Omit the arguments, which may hold secrets."""
        return f"Approval({self.id!r}, status={self.status!r}, rules={list(self.reasons)!r})"


def _decode_approval(row: Any, details: dict[str, Any] | None, now: float) -> Approval:
    """Decode `row` and `details` into a private copy, with the status "expired" if its lifetime has passed at `now`."""
    approval = Approval(*deepcopy(row), **deepcopy(details or {"context": {}, "shown": {}}))
    answers = tuple(Answer(*answer) for answer in approval.answers)
    requirements = tuple(Requirement(*requirement) for requirement in approval.requirements)
    status = approval.status
    if not answers and approval.by is not None:
        # Version 0.1.0 answered it, which proves no identity and so cannot complete a quorum.
        if status == "approved" and any(requirement.needs_identity for requirement in requirements):
            status = "pending"
        else:
            answers = (Answer(status if status == "rejected" else "approved", approval.by, [], approval.note, None),)
    if status in OPEN_STATUSES and now >= approval.expires:
        status = "expired"
    return approval._replace(status=status, answers=answers, requirements=requirements)


def _save_approval(shared: Rows, approval: Approval) -> None:
    """Write a copy of `approval` to the table for its status."""
    row, is_open = deepcopy(approval), approval.status in OPEN_STATUSES
    shared.put(_OPEN, approval.id, row[:_BASE_FIELD_COUNT] if is_open else None)
    if not is_open:
        shared.put(_ARCHIVE, approval.id, row[:_BASE_FIELD_COUNT])
    shared.put(_DETAILS, approval.id, dict(list(row._asdict().items())[_BASE_FIELD_COUNT:]))


def _delete_approval(shared: Rows, approval_id: str) -> None:
    for table in SHARED_TABLES:
        shared.put(table, approval_id, None)


def get_approval(shared: Rows, approval_id: str, now: float) -> Approval:
    """Return the approval `approval_id`, or raise ApprovalError."""
    row = shared.get(_OPEN, approval_id) or shared.get(_ARCHIVE, approval_id)
    if row is None:
        raise ApprovalError(f"there is no approval {approval_id!r}")
    return _decode_approval(row, shared.get(_DETAILS, approval_id), now)


def list_approvals(shared: Rows, now: float, include_archive: bool) -> list[Approval]:
    """Return the approvals that are not archived, which include all open ones, or all if `include_archive`."""
    rows = dict([*shared.scan(_OPEN), *(shared.scan(_ARCHIVE) if include_archive else ())])
    details = shared.get_many(_DETAILS, list(rows))
    return [_decode_approval(row, row_details, now) for row, row_details in zip(rows.values(), details, strict=True)]


def archive_closed_approvals(shared: Rows, now: float) -> None:
    """Archive the approvals that have expired at `now`, and the closed ones of version 0.1.0."""
    for approval in list_approvals(shared, now, include_archive=False):
        if approval.status not in OPEN_STATUSES:
            _save_approval(shared, approval)


def _get_rule_signatures(guards: Iterable[Guard]) -> set[str]:
    """Return the name and source text of each of `guards`, so that editing a rule invalidates its approvals."""
    return {" ".join([guard.name, *(node.text for node in guard.iterate_expressions())]) for guard in guards}


def _build_key(view: StateView, fingerprint: str) -> str:
    """Return the row key of the call `fingerprint` under `view.context`. Version 0.1.0 used only `fingerprint`."""
    return f"{fingerprint}@{hashlib.sha256(orjson.dumps(view.context, option=orjson.OPT_SORT_KEYS)).hexdigest()}"


def _is_default_context(context: dict[str, Any]) -> bool:
    """Return whether `context` is empty, or is what a hook supplies by itself in the workspace's root."""
    return context.keys() <= {"workspace", "cwd", "tmpdir"} and context.get("cwd") == context.get("workspace")


def _find_row(view: StateView, fingerprint: str) -> Any:
    """Return the approval row of the call `fingerprint` under `view.context`, or None.

    A row stored by version 0.1.0 applies only to the default context.
    """
    row = view.rows.get("approval", _build_key(view, fingerprint))
    return view.rows.get("approval", fingerprint) if row is None and _is_default_context(view.context) else row


def get_latest_approval(view: StateView, fingerprint: str) -> Approval | None:
    """Return the last approval of the call `fingerprint` under `view.context`, or a rejection under any context."""
    row = _find_row(view, fingerprint)
    approval = None if row is None else get_approval(view.shared, row["id"], view.now)
    if approval is None or approval.status in ("used", "expired"):
        for other in view.rows.get_many("approval", [fingerprint, *(view.rows.get(_KEYS, fingerprint) or ())]):
            if other and (other_approval := get_approval(view.shared, other["id"], view.now)).status == "rejected":
                return other_approval
    return approval


def covers_guards(view: StateView, fingerprint: str, guards: Iterable[Guard]) -> bool:
    """Return whether the latest approval of the call `fingerprint` was requested for all of `guards`."""
    return _get_rule_signatures(guards).issubset(_find_row(view, fingerprint)["terms"])


def request_approval(view: StateView, fingerprint: str, approval: Approval, guards: Iterable[Guard]) -> Approval:
    """Store `approval` as pending, or return the pending one for the same call, context and rules."""
    key, terms = _build_key(view, fingerprint), sorted(_get_rule_signatures(guards))
    row = view.rows.get("approval", key)
    if row is None:
        view.rows.put(_KEYS, fingerprint, [*(view.rows.get(_KEYS, fingerprint) or ()), key])
        # An unanswered approval of 0.1.0 binds the first context that requests it again.
        unbound = view.rows.get("approval", fingerprint)
        if unbound and (_is_default_context(view.context) or _is_pending(view, unbound)):
            row = unbound
            view.rows.put("approval", fingerprint, None)
            view.rows.put("approval", key, row)
    if row:
        previous = get_approval(view.shared, row["id"], view.now)
        if previous.status == "pending" and (row["terms"], previous.requirements) == (terms, approval.requirements):
            return previous
        if previous.answers:
            view.rows.put(_REPLACED, previous.id, True)
            if previous.status in OPEN_STATUSES:
                _save_approval(view.shared, previous._replace(status="expired"))
        else:
            _delete_approval(view.shared, previous.id)
    view.rows.put("approval", key, {"id": approval.id, "terms": terms})
    _save_approval(view.shared, approval)
    return approval


def _is_pending(view: StateView, row: dict[str, Any]) -> bool:
    """Return whether the approval that the session's `row` refers to is pending."""
    return get_approval(view.shared, row["id"], view.now).status == "pending"


def answer_approval(
    shared: Rows, approval_id: str, approved: bool, identity: Identity, note: str | None, now: float
) -> tuple[Approval, bool]:
    """Add the answer of `identity` to `approval_id`, and return the approval and whether the answer is new.

    An approved but unused call may still be rejected. Raise ApprovalError if the answer is not accepted.
    """
    approval = get_approval(shared, approval_id, now)
    answer = Answer("approved" if approved else "rejected", identity.name, list(identity.roles), note, now)
    if approved and (cause := quorum.explain_ineligibility(approval.requirements, identity)):
        raise ApprovalError(f"approval {approval_id} cannot be approved: {cause}")
    name = quorum.normalize_name(identity.name)
    if approval.status in ("pending", answer.status) and any(
        (earlier.status, quorum.normalize_name(earlier.by)) == (answer.status, name) for earlier in approval.answers
    ):
        return approval, False
    if approval.status != "pending" and (approved or approval.status != "approved"):
        author = f" (by {approval.by!r})" if approval.status in ("approved", "rejected") else ""
        raise ApprovalError(f"approval {approval_id} cannot be {answer.status}: it is {approval.status}{author}")
    approval = approval._replace(answers=(*approval.answers, answer))
    if not approved or not any(requirement.count_missing(approval.answers) for requirement in approval.requirements):
        approval = approval._replace(status=answer.status, by=answer.by, note=note)
    _save_approval(shared, approval)
    return approval, True


def consume_approval(view: StateView, fingerprint: str) -> str | None:
    """Mark the call's approval as used and return its id, or return None if it is not approved."""
    approval = get_latest_approval(view, fingerprint)
    if approval is None or approval.status != "approved":
        return None
    _save_approval(view.shared, approval._replace(status="used"))
    return approval.id


def restore_approval(view: StateView, fingerprint: str, approval_id: str) -> None:
    """Undo `consume_approval` of `approval_id`, unless a later request for the call `fingerprint` has replaced it."""
    approval = get_latest_approval(view, fingerprint)
    if approval and (approval.id, approval.status) == (approval_id, "used"):
        view.shared.put(_ARCHIVE, approval_id, None)
        _save_approval(view.shared, approval._replace(status="approved"))


def list_session_approval_ids(rows: Rows) -> list[str]:
    """Return the ids of the replaced and the current approvals of the session whose rows are `rows`."""
    return [*(approval_id for approval_id, _ in rows.scan(_REPLACED)), *(row["id"] for _, row in rows.scan("approval"))]


def delete_session_approvals(rows: Rows, shared: Rows) -> None:
    """Delete from `shared` every approval of the session whose rows are `rows`."""
    for approval_id in list_session_approval_ids(rows):
        _delete_approval(shared, approval_id)
