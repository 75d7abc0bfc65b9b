"""Apply recorded or generated steps to an in-memory gate.

Scenarios, transcripts, traces, the analyses and rule mining all execute their steps here. No other module changes a
gate's `ReplayOptions`, or its policy or mode between steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from gatekeeper.decision.decision import Decision
from gatekeeper.gate import ReplayGate
from gatekeeper.policy.model import Policy
from gatekeeper.replay.coverage import Coverage
from gatekeeper.replay.settings import ManualClock
from gatekeeper.runtime import DecisionObserver, ReplayOptions
from gatekeeper.session import Arguments, Outcome, Session
from gatekeeper.state.approvals import Approval
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import Json
from gatekeeper.state.quorum import Identity
from gatekeeper.state.rows import CallStatus

if TYPE_CHECKING:
    from gatekeeper.replay import transcripts

T = TypeVar("T")
ANY_APPROVER = "a person"


class StepExecutor:
    """A gate with an empty in-memory store and a manual clock, and the operations that apply steps to its sessions."""

    def __init__(
        self,
        policy: Policy,
        clock: ManualClock,
        *,
        coverage: Coverage | None = None,
        decision_observer: DecisionObserver | None = None,
        external_cache: dict[bytes, Any] | None = None,
    ) -> None:
        """Report each decision to `coverage`, or else to `decision_observer`."""
        if coverage:
            coverage.add_policy(policy)
            decision_observer = coverage.record_decision
        self._options = ReplayOptions(None, external_cache, decision_observer)
        self.gate, self.clock = ReplayGate(policy, clock, self._options), clock

    def set_external_values(self, values: Json) -> None:
        """Use the recorded `values` in the following steps, instead of calling the functions that returned them."""
        self._options.recorded_values = values

    def decide_call(
        self,
        session: Session,
        tool: str,
        args: Arguments,
        call_id: str | None = None,
        *,
        runs_anyway: bool = False,
        is_lookup: bool = False,
        mode: Literal["enforce", "shadow"] = "enforce",
    ) -> Decision:
        """Decide a call as `Session.decide_call` does, with the gate in `mode` for this call only."""
        self.gate.set_mode(mode)
        try:
            return session.decide_call(tool, args, call_id, runs_anyway=runs_anyway, is_lookup=is_lookup)
        finally:
            self.gate.set_mode("enforce")

    def record_outcome(
        self, session: Session, call: str, status: CallStatus | None = None, result: Any = None, error: object = None
    ) -> Outcome | None:
        """Record that `call` ended with `status`. If that is None, it failed if there is an `error`.

        Return the outcome as the policy interprets it, or None if one was already recorded.
        """
        if status == "running":
            return Outcome("running")
        if status in ("lost", "not_run"):
            return session.record(call, error=error, outcome=status)
        return session.record(call, result, error="" if status == "failed" and error is None else error)

    def run_transcript_call(self, session: Session, step: transcripts.Call) -> tuple[Decision, Outcome | None]:
        """Decide the call in `step` and record its outcome whatever the verdict. Without a result, it is lost."""
        # The call id is omitted because transcripts reuse ids.
        decision = session.observe(step.tool, step.args)
        if not decision.call:
            return decision, None
        if step.unfinished or step.has_result:
            return decision, self.record_outcome(session, decision.call, step.unfinished, step.result, step.error)
        return decision, self.record_outcome(session, decision.call, "lost", error="the transcript holds no result")

    def resolve_approval(
        self, approval_id: str | None, approved: bool, by: str, note: str | None = None, roles: Sequence[str] = ()
    ) -> Approval:
        """Approve or reject `approval_id` as `by`, who has `roles`. Raise ApprovalError if that is not possible.

        An approval by `ANY_APPROVER` supplies the whole quorum.
        """
        answer_approval = partial(self.gate.answer_approval, str(approval_id), approved)
        if approved and by == ANY_APPROVER:
            approval = self.gate.get_approval(str(approval_id))
            roles = [role for requirement in approval.requirements for role in requirement.roles]
            for number in range(approval.needed, 1, -1):
                answer_approval(Identity(f"{by} {number}", roles), note)
        return answer_approval(Identity(by, roles), note)

    def inspect_call_state(self, session: Session, tool: str, read_state: Callable[[EvaluationContext], T]) -> T:
        """Like `Session.inspect_state`, with the tool and the external values that a decision on `tool` would see."""

        def read_call_state(context: EvaluationContext) -> T:
            """Set the tool and the recorded external values on `context`, and return `read_state` of it."""
            context.tool, context.external_values = tool, {}
            self._options.apply_to_context(context)
            return read_state(context)

        return session.inspect_state(read_call_state)

    def close(self) -> None:
        self.gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
