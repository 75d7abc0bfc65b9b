"""The errors that gatekeeper raises about its input and its surroundings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


class GatekeeperError(Exception):
    """The base of every error that gatekeeper raises on purpose."""


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One error in a file. Lines and columns count from 1; 0 means that there is none."""

    file: str
    line: int
    column: int
    message: str
    suggestion: str = ""

    def __str__(self) -> str:
        position = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        return f"{position}: {self.message}" + (f" ({self.suggestion})" if self.suggestion else "")


class InputError(GatekeeperError):
    """A file cannot be used. `faults` lists a Diagnostic for each error in it."""

    def __init__(self, faults: Iterable[Diagnostic]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    @classmethod
    def from_line(cls, file: str, line: int, message: str, suggestion: str = "") -> Self:
        """Create an error with one diagnostic, at `line` of `file`."""
        return cls([Diagnostic(file, line, 0, message, suggestion)])

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class PolicyError(InputError):
    """A policy cannot be loaded."""


class StoreError(GatekeeperError):
    """The store cannot be read or written."""


class TraceError(GatekeeperError):
    """The trace cannot be written."""


class ApprovalError(GatekeeperError):
    """An approval does not exist, has expired, or was already answered."""


class Ungated(GatekeeperError):
    """The agent has a tool whose calls would not pass through the gate."""


class ToolFailed(Exception):
    """Raise this from a gated tool that did nothing. Any other exception leaves its effects unknown."""

    # The calls around the one that raised it. It says nothing of what they have done.
    enclosing_calls: tuple[str | None, ...] = ()


def describe_error(error: BaseException) -> str:
    """Describe `error` without leaking content: only the gate's own messages are known to be safe to show."""
    return str(error) if isinstance(error, GatekeeperError) else f"it raised {type(error).__name__}"


def find_closest(word: str, choices: Iterable[str], min_similarity: float = 0.6) -> str | None:
    """Return the entry of `choices` that is most similar to `word`, ignoring case, or None."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:200].lower(), by_lower_case, 1, min_similarity)
    return by_lower_case[matches[0]] if matches else None


def suggest_name(word: str, choices: Iterable[str], min_similarity: float = 0.6) -> str:
    """Return "did you mean 'x'?" for the entry of `choices` closest to `word`, or "" if none is close."""
    name = find_closest(word, choices, min_similarity)
    return "" if name is None else f"did you mean '{name}'?"
