"""The entries that a replay yields, and their totals.

Entries are serialized by field name, so every field except `run` holds only JSON values.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gatekeeper.decision.decision import Decision
from gatekeeper.errors import Diagnostic
from gatekeeper.policy.model import Policy
from gatekeeper.ranking.ranker import Ranking
from gatekeeper.regression.plans import Plan
from gatekeeper.session import Session
from gatekeeper.state.approvals import Approval
from gatekeeper.state.payloads import Json
from gatekeeper.tracing.dimensions import select_dimensions
from gatekeeper.tracing.events import build_verdict_fields


@dataclass(frozen=True, slots=True)
class RunId:
    """Identifies one scenario, one conversation of a transcript, or one session of a trace."""

    source: Literal["scenario", "transcript", "trace"]
    file: str
    # The index among the runs of its file.
    position: int


@dataclass
class RunStartEntry:
    """The start of a run; precedes all of its other entries."""

    run: RunId
    label: str
    about: str = ""


@dataclass
class EventEntry:
    """An event other than a decision, such as a user message, an approval or a clock change."""

    run: RunId
    kind: Literal["user", "agent", "note", "given", "approval", "clock", "charge", "outcome", "finish"]
    text: str


@dataclass
class DecisionEntry:
    """The decision on one tool call."""

    run: RunId
    # The index among the calls of its run.
    call: int
    tool: str
    args: Json
    verdict: str
    rules: list[str]
    reasons: list[Json] = field(default_factory=list)
    remedy: Json | None = None
    message: str = ""
    # The verdict, rules, reasons and remedy, had nothing been in shadow mode.
    shadow: Json | None = None
    # How the policy read the call's result, if that came with it, and why it counts as lost.
    outcome: str | None = None
    cause: str = ""
    # The verdict fields in the trace, if they differ from the replayed ones.
    recorded: Json | None = None
    # Seconds since 1970: when it was traced, or else what the replay's clock showed.
    time: float = 0
    # A trace's own id for the session. Other runs are named FILE#POSITION.
    session: str = ""
    call_id: str | None = None
    # By limit, what is left once this call, if allowed, is counted.
    remaining: dict[str, float] = field(default_factory=dict)
    # If the settings ask for it: each rule with the values it read, the state before the call, and the limits used.
    inspection: Json | None = None
    # The context values that the policy names under `dimensions`.
    dimensions: dict[str, str] = field(default_factory=dict, kw_only=True)


@dataclass
class ResultEntry:
    """What a call returned. It is yielded only if the settings ask for inspection."""

    run: RunId
    # The index among the calls of its run.
    call: int
    result: Any


@dataclass
class RankingEntry:
    """A ranking of candidate calls."""

    run: RunId
    status: str
    ranked: list[Json]
    # An index into `ranked`.
    best: int | None
    blocked: list[Json]
    goal: str | None = None
    # The weights of G, H and R, if the policy is known.
    weights: list[float] | None = None


@dataclass
class PlanEntry:
    """A plan toward a goal."""

    run: RunId
    plan: Json


@dataclass
class DiagnosticEntry:
    """A message about the previous entry or the run.

    `finding` is True for a failed expectation or a trace that does not reproduce, and False for a notice.
    """

    run: RunId
    line: int
    text: str
    finding: bool


Entry = RunStartEntry | EventEntry | DecisionEntry | ResultEntry | RankingEntry | PlanEntry | DiagnosticEntry
Result = Entry | Diagnostic


def get_entry_fields(entry: Entry) -> Json:
    """Return the fields of `entry` as a dict, without `run` or an empty `inspection` or `dimensions`."""
    fields = vars(entry).copy()
    del fields["run"]
    for name in ("inspection", "dimensions"):
        if not fields.get(name):
            fields.pop(name, None)
    return fields


def add_dimensions(entry: DecisionEntry, session: Session) -> None:
    """Set the dimensions of `entry` from the policy and the context of `session`."""
    if session.policy.dimensions:
        entry.dimensions = select_dimensions(session.policy, session.context)


def create_decision_entry(
    run: RunId, call_index: int, decision: Decision, time: float, inspection: Json | None = None
) -> DecisionEntry:
    """Return the entry for `decision`, the call at `call_index` of `run`.

    If there is an `inspection`, attach it with the call's limit usage and approved rules.
    """
    result = DecisionEntry(run, call_index, decision.tool, decision.args, **build_verdict_fields(decision))
    result.time, result.call_id = time, decision.call_id
    result.session = (decision.session or "") if run.source == "trace" else f"{run.file}#{run.position}"
    if decision.claims:
        result.remaining = decision.remaining
    if inspection:
        limits = [[c.limit.name, c.key, c.used + c.amount * decision.allowed, c.maximum] for c in decision.claims]
        result.inspection = {**inspection, "limits": limits, "approved": list(decision.approved_rules)}
    return result


def create_ranking_entry(run: RunId, ranking: Ranking, session: Session) -> RankingEntry:
    best = ranking.ranked.index(ranking.best) if ranking.best else None
    blocked = [
        {"tool": decision.tool, "args": decision.args, **build_verdict_fields(decision)} for decision in ranking.blocked
    ]
    ranked = [call.to_json() for call in ranking.ranked]
    return RankingEntry(run, ranking.status, ranked, best, blocked, session.goal, list_weights(session.policy))


def list_weights(policy: Policy) -> list[float]:
    """Return the policy's ranking weights for G, H and R, in that order."""
    return [policy.weights.cost, policy.weights.distance, policy.weights.risk]


def build_plan_fields(plan: Plan) -> Json:
    """Return `plan` as JSON values, with its parallel stages added."""
    return {**plan.to_json(), "stages": plan.stages}


def convert_approval(run: RunId, approval: Approval) -> EventEntry:
    """Return the entry for the latest answer to `approval`."""
    answer = approval.answers[-1]
    return create_approval_entry(run, answer.by, answer.status, approval.tool, answer.note)


def create_approval_entry(run: RunId, by: str | None, status: str, tool: str, note: str | None) -> EventEntry:
    return EventEntry(run, "approval", f"{by} {status} {tool}" + (f": {note}" if note else ""))


def create_given_entry(run: RunId, facts: Iterable[str], records: Iterable[str]) -> EventEntry:
    return EventEntry(run, "given", ", ".join([*facts, *records]))


def create_completion_entry(run: RunId, verdict: str, rules: Iterable[str]) -> EventEntry:
    """Return the entry for a decision on whether the agent may stop."""
    return EventEntry(run, "finish", f"{verdict} by {', '.join(rules)}" if rules else verdict)


def create_charge_entry(run: RunId, amounts: Mapping[str, float]) -> EventEntry:
    return EventEntry(run, "charge", ", ".join(f"{amount:,.15g} {meter}" for meter, amount in amounts.items()))


def create_outcome_entry(run: RunId, call: str, status: str, cause: str) -> EventEntry:
    return EventEntry(run, "outcome", f"{call}: {format_outcome(status, cause)}")


def format_outcome(status: str, cause: str) -> str:
    """Return the outcome `status` as words, followed by `cause` in parentheses if there is one."""
    return status.replace("_", " ") + (f" ({cause})" if cause else "")


def format_duration(seconds: float) -> str:
    """Format `seconds` in policy syntax, such as 1h30m."""
    hours, remainder = divmod(seconds, 3600)
    parts = zip((hours, *divmod(remainder, 60)), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


@dataclass(slots=True)
class ReplaySummary:
    """Totals over a stream of results."""

    run_count: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    # By rule, the number of calls that it blocked: "deny", "ask", or "shadow" where it only would have blocked.
    rules: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # Decisions other than those that a trace recorded.
    changed_count: int = 0
    finding_count: int = 0
    error_count: int = 0

    @property
    def sorted_rules(self) -> list[tuple[str, Counter[str]]]:
        """The verdict counts of each rule, highest total first."""
        return sorted(self.rules.items(), key=lambda item: (-item[1].total(), item[0]))

    def add_result(self, result: Result) -> None:
        """Add `result` to the counts of runs, verdicts, blocking rules, findings or errors."""
        if isinstance(result, DecisionEntry):
            self.verdicts[result.verdict] += 1
            self.changed_count += result.recorded is not None
            for rule in result.rules:
                self.rules[rule][result.verdict] += 1
            for rule in result.shadow["rules"] if result.shadow else ():
                self.rules[rule]["shadow"] += rule not in result.rules
        elif isinstance(result, RunStartEntry):
            self.run_count += 1
        elif isinstance(result, DiagnosticEntry):
            self.finding_count += result.finding
        elif isinstance(result, Diagnostic):
            self.error_count += 1
