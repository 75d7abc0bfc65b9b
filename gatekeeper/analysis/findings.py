"""The result types of a policy check."""

from dataclasses import dataclass
from typing import Any, Literal

from gatekeeper.errors import Diagnostic


@dataclass(frozen=True, slots=True)
class Finding:
    """A defect in a policy that loads. `diagnostic` holds the position, the cause and the fix."""

    code: str
    diagnostic: Diagnostic
    # Other locations involved, such as the rest of a conflicting set.
    related: tuple[Diagnostic, ...] = ()
    # Its name under `intended`, if that is not the entry that contains `diagnostic`.
    subject: str | None = None


@dataclass(frozen=True, slots=True)
class Proof:
    """The result of an attempt to prove `claim`."""

    claim: str
    status: Literal["proved", "refuted", "undetermined"]
    # The position of the claim, and why it has this status.
    diagnostic: Diagnostic
    # For a refutation: the contents of a scenario file that shows it, without the `policy` key.
    scenario: dict[str, Any] | None = None
