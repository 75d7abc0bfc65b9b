"""Masks secrets, and whatever the policy's `redact` lists, in an approval and its history."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

from gatekeeper.matchers import secrets
from gatekeeper.matchers.redaction import Redactor
from gatekeeper.state.approval_history import ApprovalHistory
from gatekeeper.state.approvals import Approval

_MIN_REPEATED_LENGTH = 4


@lru_cache(32)
def _build_redactor(kinds: tuple[str, ...], fields: tuple[str, ...] = (), patterns: tuple[str, ...] = ()) -> Redactor:
    return Redactor(kinds, fields, patterns)


class _Masker:
    """Replaces each distinct secret with a numbered mask, so that equal secrets are recognizable."""

    def __init__(self, approvals: list[Approval], other_values: Iterable[Any] = ()) -> None:
        self._numbers: dict[str, int] = {}
        entries: list[Any] = [(["card"], [], []), *chain.from_iterable(approval.redactions for approval in approvals)]
        kinds, fields, patterns = (tuple(dict.fromkeys(chain(*column))) for column in zip(*entries, strict=True))
        self._redactor = _build_redactor(tuple(kind for kind in kinds if kind != "secrets"), fields, patterns)
        # A rule's message or the user may repeat a named value without its name.
        values = [*other_values, *chain.from_iterable((a.args, a.context, a.shown) for a in approvals)]
        self._named_values = list(secrets.find_named_secrets(values))
        if fields:
            _build_redactor((), fields).mask_value(values, self._remember_field_value)

    def _remember_field_value(self, kind: str, text: str) -> str:
        """Track a redacted field's `text`, unless it is short, to mask it elsewhere too. Return it unchanged."""
        if len(text) >= _MIN_REPEATED_LENGTH:
            self._named_values.append(text)
        return text

    @property
    def hidden_length(self) -> int:
        """The total length of the distinct secrets masked so far."""
        return sum(map(len, self._numbers))

    def _create_mask(self, secret: str) -> str:
        """Return `[secret N]`, where N is the same for equal secrets."""
        return f"[secret {self._numbers.setdefault(secret, len(self._numbers) + 1)}]"

    def mask_value(self, value: Any) -> Any:
        """Return `value` with redacted values and secrets replaced by numbered masks."""
        redacted = self._redactor.mask_value(value, lambda kind, text: self._create_mask(text))
        return secrets.mask_value(redacted, self._create_mask, self._named_values)

    def mask_approval(self, approval: Approval) -> Approval:
        """Return a copy of `approval` with every field that a user, model or tool wrote masked."""
        session = _build_redactor(("personal",)).mask_value(approval.session, lambda _, text: self._create_mask(text))
        return approval._replace(
            args=self.mask_value(approval.args),
            session=secrets.mask_text(session, self._create_mask, labelled=False),
            tool=secrets.mask_text(approval.tool, self._create_mask, labelled=False),
            reasons={rule: self.mask_value(text) for rule, text in approval.reasons.items()},
            note=self.mask_value(approval.note),
            answers=tuple(answer._replace(note=self.mask_value(answer.note)) for answer in approval.answers),
            context=self.mask_value(approval.context),
            shown=self.mask_value(approval.shown),
        )


def mask_approval(approval: Approval) -> tuple[Approval, int]:
    """Return `approval` with its secrets masked, and the number of characters hidden."""
    masker = _Masker([approval])
    return masker.mask_approval(approval), masker.hidden_length


def mask_approval_with_history(approval: Approval, history: ApprovalHistory) -> tuple[Approval, ApprovalHistory, int]:
    """Return `approval` and `history` masked with one numbering, and the number of characters hidden."""
    masker = _Masker([approval, *history.approvals], (call.args for call in history.calls))
    masked_approval = masker.mask_approval(approval)
    masked_history = history._replace(
        messages=list(map(masker.mask_value, history.messages)),
        calls=[call._replace(args=masker.mask_value(call.args)) for call in history.calls],
        approvals=list(map(masker.mask_approval, history.approvals)),
    )
    return masked_approval, masked_history, masker.hidden_length
