"""Who may approve a call, and how many approvals it still needs."""

import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gatekeeper.errors import ApprovalError


class Identity(NamedTuple):
    """The name and roles of whoever answers an approval request."""

    name: str
    roles: Sequence[str] = ()
    # False if `name` is a label, such as a framework's name or text sent with a shared token.
    is_verified: bool = True


class Answer(NamedTuple):
    """One person's answer to an approval request."""

    status: Literal["approved", "rejected"]
    by: str
    roles: Sequence[str]
    note: str | None
    # None for an answer stored by version 0.1.0.
    time: float | None


class Requirement(NamedTuple):
    """The `approval` setting of one rule, evaluated for one call."""

    rule: str
    approver_count: int
    roles: list[str]
    excluded: list[str]
    # A digest of the `show` values, so that an approval does not outlast what the approver saw.
    shown_digest: str

    @property
    def needs_identity(self) -> bool:
        """Whether approvers must be identified: the rule sets a count above 1, roles or exclusions."""
        return self.approver_count > 1 or bool(self.roles or self.excluded)

    def accepts_roles(self, roles: Sequence[str]) -> bool:
        """Return whether an approver with `roles` counts toward this requirement."""
        return not self.roles or not set(self.roles).isdisjoint(roles)

    def count_missing(self, answers: Sequence[Answer]) -> int:
        """Return how many more approvals this requirement needs after `answers`."""
        given = sum(answer.status == "approved" and self.accepts_roles(answer.roles) for answer in answers)
        return max(self.approver_count - given, 0)


def normalize_name(name: str) -> str:
    """Return `name` without differences of case, compatibility form, whitespace or invisible characters."""
    return "".join(
        character
        for character in unicodedata.normalize("NFKC", name).casefold()
        if character.isprintable() and not character.isspace()
    )


def create_identity(name: str, roles: Sequence[str] | str = ()) -> Identity:
    """Return the verified identity `name` with `roles`. Raise ApprovalError if `name` is blank."""
    if not isinstance(name, str) or not normalize_name(name):
        raise ApprovalError(f"expected the approver's name, not {name!r}")
    return Identity(name, [roles] if isinstance(roles, str) else list(map(str, roles)))


def explain_ineligibility(requirements: Sequence[Requirement], identity: Identity) -> str | None:
    """Return why `identity` may not approve under `requirements`, or None if it may."""
    name = normalize_name(identity.name)
    for requirement in requirements:
        if requirement.needs_identity and not identity.is_verified:
            return f"the rule {requirement.rule!r} needs an identified approver"
        if name in map(normalize_name, requirement.excluded):
            return f"the rule {requirement.rule!r} excludes {identity.name!r} from approving this call"
    if requirements and not any(requirement.accepts_roles(identity.roles) for requirement in requirements):
        roles = sorted({role for requirement in requirements for role in requirement.roles})
        return f"{identity.name!r} needs one of these roles: {', '.join(roles)}"
    return None
