"""The response schemas for the OpenAPI document. Handlers build plain JSON, which a test validates against them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gatekeeper.decision.decision import Verdict
from gatekeeper.decision.remedies import RemedyKind
from gatekeeper.ranking.goal_distance import RankingStatus
from gatekeeper.state import approvals, rows


class Reply(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Problem(Reply):
    status: int
    message: str


class Error(Reply):
    error: Problem


class Health(Reply):
    status: Literal["ok", "stale-policy"]


class Reference(Reply):
    step: int
    path: list[str | int]


class Call(Reply):
    tool: str
    args: dict[str, Any]
    supply: list[str] = Field(description="The arguments that the agent must supply.")
    references: dict[str, Reference] = Field(description="The arguments that come from earlier steps' results.")


class Step(Call):
    after: list[int]
    serves: list[str]
    auto: bool
    awaits: list[str]
    alternatives: list[Call]


class Remedy(Reply):
    model_config = ConfigDict(extra="allow")

    kind: RemedyKind
    steps: list[Step]
    retry_after: float | None = None


class Reason(Reply):
    rule: str
    message: str


class Decision(Reply):
    verdict: Verdict
    allowed: bool
    tool: str
    args: dict[str, Any] = Field(description="The arguments as they were judged. Run the tool on these.")
    call: str | None = Field(description="Set when a check allows. `record` takes it.")
    repeated: bool = Field(description="This `call_id` was allowed before and is still running.")
    approval_id: str | None
    message: str = Field(description="The text for the model.")
    reasons: list[Reason]
    remedy: Remedy | None


class Recorded(Reply):
    outcome: rows.CallStatus | None = Field(
        description="How the policy read it. Null if the outcome was already known."
    )
    cause: str
    result: Any = Field(description="Redacted: what the model may see.")
    error: str | None = Field(description="Redacted likewise.")
    guidance: str | None = Field(description="The next action. Show it to the model after the result.")


class Completion(Reply):
    complete: bool = Field(description="Whether the completion rules and the goal hold.")
    reasons: list[Reason]
    remedy: Remedy | None
    continuation: str | None = Field(description="Send this to the model to make it continue. Null: let it stop.")


class RankedCall(Call):
    f: float | None
    g: float | None
    h: float | None = Field(description="Null stands for infinity.")
    r: float | None
    penalties: list[str]
    repeat: bool


class Ranking(Reply):
    status: RankingStatus
    retry_after: float | None = Field(description="With the status `wait`: the seconds until the next read is due.")
    best: RankedCall | None
    ranked: list[RankedCall]
    blocked: list[Decision]


class Plan(Reply):
    status: Literal["solved", "unsolvable", "budget"]
    steps: list[Step]
    cost: float | None
    uncertain: bool
    obstacles: list[str]


class Offer(Reply):
    offered: list[str]
    withheld: dict[str, str]


class ApprovalStatus(Reply):
    id: str
    status: approvals.ApprovalStatus
    note: str | None
    expires: float


class Display(Reply):
    """The approval escaped for display: ASCII with no invisible or confusable characters."""

    tool: str
    session: str
    requested: str
    reasons: list[tuple[str, str]]
    args: list[tuple[str, str]]


class ApprovalAnswer(Reply):
    status: Literal["approved", "rejected"]
    by: str
    roles: list[str]
    note: str | None
    time: float | None


class ApprovalRequirement(Reply):
    rule: str
    count: int
    roles: list[str]


class ApprovalFields(ApprovalStatus):
    session: str
    tool: str
    args: dict[str, Any]
    reasons: dict[str, str]
    requested: float
    by: str | None
    needed: int
    context: dict[str, Any]
    shown: dict[str, Any]
    answers: list[ApprovalAnswer]
    requirements: list[ApprovalRequirement]


class EarlierCall(Reply):
    tool: str
    args: dict[str, Any]
    status: rows.CallStatus
    time: float


class ApprovalHistory(Reply):
    messages: list[str]
    calls: list[EarlierCall]
    approvals: list[ApprovalFields]
    omitted_message_count: int
    omitted_call_count: int


class Approval(ApprovalFields):
    masked: bool
    display: Display
    readable: dict[str, Any] = Field(description="For the page: text with only deceptive characters escaped.")
    refusal: str | None = Field(description="Why the caller cannot approve it.")
    history: ApprovalHistory | None = Field(None, description="Only where one approval is requested.")


class Approver(Reply):
    name: str | None = Field(description="Null for the shared token.")
    roles: list[str]
    tenant: str | None


class Approvals(Reply):
    approvals: list[Approval]
    total: int
