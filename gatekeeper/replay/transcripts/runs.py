"""The format-independent representation of a recorded run."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gatekeeper.state.outcomes import UnfinishedStatus

UNSUPPORTED_CONTENT_MESSAGE = "its content is in a form that gatekeeper does not read"


@dataclass(frozen=True, slots=True)
class UserMessage:
    """Something that the user wrote."""

    text: str
    time: datetime | None = None
    # What the model told the user since the previous step.
    assistant_texts: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    # For a run's last step, what the model said after it.
    closing_texts: tuple[str, ...] = field(default=(), compare=False, kw_only=True)


@dataclass(slots=True)
class Call:
    """One of the agent's tool calls, with its result."""

    tool: str
    # Exactly as recorded: a mapping, or JSON text that may be malformed.
    args: Any
    call_id: str | None = None
    result: Any = None
    # Set only where the transcript itself marks the call as failed.
    error: str | None = None
    # Whether any result was recorded. A recorded result can be None.
    has_result: bool = False
    # Set where the transcript says that the call was declined or cut short.
    unfinished: UnfinishedStatus | None = None
    time: datetime | None = None
    # What the host would have put in the session's context.
    context: dict[str, str] | None = None
    # When its result was recorded.
    end_time: datetime | None = None
    # For a coding agent's call, the name of its host, or "" if it has no hook. Replay translates its tool names.
    host: str | None = field(default=None, compare=False, kw_only=True)
    # What the model told the user since the previous step.
    assistant_texts: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    # For a run's last step, what the model said after it.
    closing_texts: tuple[str, ...] = field(default=(), compare=False, kw_only=True)


Step = UserMessage | Call


@dataclass(frozen=True, slots=True)
class Run:
    """One conversation. `position` counts the runs of its file from 0, unreadable ones included."""

    position: int
    line: int
    label: str
    steps: tuple[Step, ...]

    @property
    def calls(self) -> list[Call]:
        """The calls alone, so that a call's index is its position in the run."""
        return [step for step in self.steps if isinstance(step, Call)]


class TranscriptFormatError(Exception):
    """A value is valid JSON but not a valid run. The reader converts this to a Diagnostic."""
