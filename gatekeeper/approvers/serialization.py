"""The JSON form of an approval, which the HTTP API and `gatekeeper approvals --format json` share."""

from gatekeeper.approvers.masking import mask_approval_with_history
from gatekeeper.state.approval_history import ApprovalHistory
from gatekeeper.state.approvals import Approval
from gatekeeper.state.payloads import Json

_COPIED_FIELDS = (
    "id", "session", "tool", "args", "reasons", "requested", "status", "by", "note", "expires", "needed", "context",
    "shown",
)  # fmt: skip


def serialize_approval(approval: Approval, history: ApprovalHistory | None, reveal: bool) -> Json:
    """Return `approval`, with its `history` if given, as JSON. Secrets are masked unless `reveal`."""
    visible_history, hidden_length = history or ApprovalHistory([], [], []), 0
    if not reveal:
        approval, visible_history, hidden_length = mask_approval_with_history(approval, visible_history)
    fields = {**_get_approval_fields(approval), "masked": bool(hidden_length)}
    if history is not None:
        fields["history"] = {
            **visible_history._asdict(),
            "calls": [call._asdict() for call in visible_history.calls],
            "approvals": list(map(_get_approval_fields, visible_history.approvals)),
        }
    return fields


def _get_approval_fields(approval: Approval) -> Json:
    """Return the public fields, answers and requirements of `approval` as JSON values, unmasked."""
    return {
        **{name: getattr(approval, name) for name in _COPIED_FIELDS},
        "answers": [answer._asdict() for answer in approval.answers],
        "requirements": [
            {"rule": requirement.rule, "count": requirement.approver_count, "roles": requirement.roles}
            for requirement in approval.requirements
        ],
    }
