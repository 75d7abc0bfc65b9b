"""The request bodies and query parameters of the `/v1` endpoints. The class names appear in the OpenAPI document."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gatekeeper.gate import MAX_SESSION_ID
from gatekeeper.state.approvals import ApprovalStatus
from gatekeeper.state.outcomes import UnfinishedStatus

MAX_BATCH_SIZE = 256

Name = Annotated[str, Field(min_length=1, max_length=MAX_SESSION_ID)]
Goal = Annotated[str, Field(max_length=10_000, description="A condition over facts, such as refunded('A1').")]
Args = Annotated[Any, Field(description="An object, or the JSON text that the model wrote. Anything else is denied.")]


class Body(BaseModel):
    """A request body. Unknown fields are errors, since a misspelled `args` would be checked as no arguments."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid")


class InSession(Body):
    session: Name
    context: dict[str, Any] | None = Field(None, description="Not remembered: send it with every request.")


class Messages(InSession):
    text: str | None = Field(None, description="One new message.")
    history: list[str] | None = Field(None, description="Every message so far. Those already stored are skipped.")
    role: Literal["user", "assistant"] = Field("user", description="Who wrote the `text` or the `history`.")

    @model_validator(mode="after")
    def _require_text_or_history(self) -> Self:
        if (self.text is None) == (self.history is None):
            raise ValueError("give either text or history")
        return self


class Candidate(Body):
    tool: str = Field(max_length=1024)
    args: Args = None


class Preview(Candidate, InSession):
    pass


class Check(Preview):
    call_id: Name | None = Field(None, description="Makes a retry safe. Never use one for two calls that both run.")
    wait: bool = Field(True, description="Wait up to 60 seconds, rather than answer with a `wait` remedy.")


class Record(InSession):
    call: Name = Field(description="The `call` of the allow.")
    result: Any = None
    error: str | None = Field(None, description="The error that the tool reported.")
    outcome: UnfinishedStatus | None = None
    goal: Goal | None = None

    @model_validator(mode="after")
    def _require_outcome_field(self) -> Self:
        if self.error is None and self.outcome is None and "result" not in self.model_fields_set:
            raise ValueError("give result, error or outcome")
        return self


class Rank(InSession):
    goal: Goal | None = None
    candidates: list[Candidate] | None = Field(None, max_length=MAX_BATCH_SIZE)


class Completion(InSession):
    goal: Goal | None = None


class Plan(InSession):
    goal: Goal


class Charge(InSession):
    meter: Name
    amount: float


class ApprovalStatusQuery(Query):
    session: Name


class ApprovalQuery(Query):
    reveal: bool = Field(False, description="Do not mask secrets.")


class ApprovalListQuery(ApprovalQuery):
    status: ApprovalStatus | Literal["all"] = "pending"
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=1000)
    order: Literal["oldest", "newest"] = "oldest"
    search: str = Field("", max_length=200, description="Words to find in the id, session, call, reasons or context.")


class Answer(Body):
    by: Name | None = Field(None, description="Required with the shared token, and unverified. Otherwise ignored.")
    note: str | None = Field(None, max_length=4000, description="A rejection's note is passed on to the model.")
