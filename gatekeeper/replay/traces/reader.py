"""Parse trace lines into event models that validate the fields which a replay reads."""

from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gatekeeper.decision.decision import Verdict
from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.replay.files import JsonDocument
from gatekeeper.replay.traces import is_event
from gatekeeper.state.payloads import Json
from gatekeeper.tracing.events import FORMAT_VERSION

# In seconds, the years 2 to 9997: a time in them can be written in any zone.
MIN_TIMESTAMP, MAX_TIMESTAMP = -62.1e9, 253.33e9


class TraceModel(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class Event(TraceModel):
    time: float = Field(ge=MIN_TIMESTAMP, le=MAX_TIMESTAMP)
    session: str
    policy: str = ""
    context: Json = Field(default_factory=dict)
    outside: Json = Field(default_factory=dict)
    masked: bool = False


class PolicyText(TraceModel):
    policy: str
    sources: dict[str, str]
    functions: list[str] = []
    masked: bool = False


class Message(Event):
    text: str


class AssistantMessage(Event):
    text: str


class Given(Event):
    facts: list[str]
    records: Json
    shown: bool = False


class Charge(Event):
    amounts: list[tuple[str, float]]


class Remedy(TraceModel, extra="allow"):
    kind: str
    steps: list[Json]
    bounds: list[Json] = Field(default_factory=list)


class VerdictFields(TraceModel):
    verdict: Verdict
    rules: list[str]
    remedy: Remedy | None = None
    shadow: "VerdictFields | None" = None


class Decision(Event, VerdictFields):
    tool: str
    args: Json
    call: str | None
    call_id: str | None = None
    approval: str | None = None
    mode: Literal["enforce", "shadow"] = "enforce"
    look_up: bool = False
    unreadable: str | None = None
    revokes: str | None = None
    read: list[Json] = Field(default_factory=list)

    @property
    def implied_approval_status(self) -> Literal["approved", "rejected"] | None:
        """The approval status that this decision implies; the response itself may not be in this trace."""
        if "gate.rejected" in self.rules:
            return "rejected"
        return "approved" if self.approval and self.verdict == "allow" else None

    @model_validator(mode="after")
    def _check_failure_denies(self) -> "Decision":
        """Reject a gate failure that does not deny, because failures are shown as recorded under any policy."""
        if "revokes" in self.model_fields_set and (self.shadow or self).verdict != "deny":
            raise ValueError("expected the verdict `deny` in an event that records a gate failure")
        return self


class Outcome(Event):
    call: str
    tool: str
    outcome: str
    reported: Literal["succeeded", "failed", "lost", "not_run"]
    result: Any = None
    cause: str = ""
    # The approval that a cancelled check gave back.
    approval: str | None = None


class Approval(Event):
    approval: str
    status: Literal["approved", "rejected"]
    by: str
    note: str | None = None
    roles: list[str] = []
    needed: int = 0


class Candidate(TraceModel):
    tool: str
    args: Json
    f: float | None = None
    rules: list[str] = []


class Ranking(Event):
    goal: str | None
    status: str
    own_candidates: bool
    ranked: list[Candidate]
    blocked: list[Candidate]


class Completion(Event, VerdictFields):
    goal: str | None = None


class End(Event):
    pass


_EVENT_MODELS: dict[str, type[Event | PolicyText]] = {
    "policy": PolicyText,
    "message": Message,
    "assistant": AssistantMessage,
    "given": Given,
    "charge": Charge,
    "decision": Decision,
    "outcome": Outcome,
    "approval": Approval,
    "ranking": Ranking,
    "completion": Completion,
    "end": End,
}


def read_event(file: str, document: JsonDocument) -> Event | PolicyText | Diagnostic:
    """Parse `document` as a trace event, or return a Diagnostic if it is malformed.

    Raise InputError for another format version, since later events may have a different meaning.
    """
    value = document.value
    file, line = document.origin or (file, document.line)
    if not is_event(value):
        return Diagnostic(file, line, 0, "this line is not an event of a trace")
    try:
        orjson.dumps(value)  # as it was written, so this fails only at what no gate wrote
    except orjson.JSONEncodeError as error:
        return Diagnostic(file, line, 0, f"a damaged event: {error}")
    if value["v"] != FORMAT_VERSION:
        message = f"this gatekeeper reads trace format version {FORMAT_VERSION}, not {value['v']!r:.20}"
        is_newer = isinstance(value["v"], int) and value["v"] > FORMAT_VERSION
        raise InputError([Diagnostic(file, line, 0, message, "upgrade gatekeeper" * is_newer)])
    kind = str(value["event"])
    if kind not in _EVENT_MODELS:
        return Diagnostic(file, line, 0, f"unknown event {kind!r:.40}")
    try:
        return _EVENT_MODELS[kind].model_validate(value)
    except ValidationError as error:
        return create_validation_diagnostic(file, document, error)


def create_validation_diagnostic(file: str, document: JsonDocument, error: ValidationError) -> Diagnostic:
    """Return a diagnostic at `document` that describes the first problem in `error`."""
    first_error, kind = error.errors()[0], document.value["event"]
    cause = ": ".join(
        filter(None, [".".join(map(str, first_error["loc"])), first_error["msg"].removeprefix("Value error, ")])
    )
    file, line = document.origin or (file, document.line)
    return Diagnostic(file, line, 0, f"a damaged {kind} event: {cause}")
