"""The decision on one call. Its reasons, remedy and message are computed when first read."""

from collections.abc import Sequence
from typing import Any, Literal

from gatekeeper.decision import explanation_templates, messages, remedies
from gatekeeper.decision.next_action import Guidance
from gatekeeper.decision.reasons import Reason
from gatekeeper.decision.remedies import Remedy
from gatekeeper.eligibility.formulas import Violation
from gatekeeper.matchers import secrets
from gatekeeper.policy.model import Guard
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.rows import Scopes
from gatekeeper.state.usage import LimitClaim

Verdict = Literal["allow", "ask", "deny"]


class Decision:
    """The verdict on one tool call, with its reasons and remedy. It is truthy only if the call is allowed."""

    # Set on an allowed call by `check`: the gate's own name for it, by which its outcome is recorded.
    call: str | None = None
    call_id: str | None = None
    session: str | None = None
    # The approval that the call waits for, or that it consumed.
    approval_id: str | None = None
    # What would have been decided, if shadow mode let the call through.
    shadow: "Decision | None" = None
    # The call was allowed before under the same id, and is still running.
    repeated = False
    # How often in a row this same call has been blocked.
    attempts = 0
    # What went wrong, if the gate itself failed.
    error: Exception | None = None
    claims: Sequence[LimitClaim] = ()
    approved_rules: Sequence[str] = ()
    # The template that the explanation came from, if any. Until `remedy` is read, they share one Remedy.
    template: explanation_templates.ExplanationTemplate | None = None
    _explanation: tuple[tuple[Reason, ...], Remedy] | None = None
    _guidance: Guidance | None = None

    def __init__(
        self,
        verdict: Verdict,
        tool: str,
        args: dict[str, Any],
        violations: Sequence[Violation],
        view: EvaluationContext | None,
    ) -> None:
        self.verdict = verdict
        self.tool = tool
        self.args = args
        self.violations = violations
        self._view = view

    @property
    def allowed(self) -> bool:
        return self.verdict == "allow"

    @property
    def rules(self) -> list[str]:
        """The ids of the rules and limits that block the call."""
        return [guard.name for guard, _ in self.violations]

    @property
    def reasons(self) -> tuple[Reason, ...]:
        """One Reason for each rule or limit that blocks the call. Empty for an allowed call."""
        return (self._explanation or self._get_explanation())[0] if self.violations else ()

    @property
    def remedy(self) -> Remedy | None:
        """What would get the call allowed. None for an allowed call."""
        if not self.violations:
            return None
        reasons, remedy = self._explanation or self._get_explanation()
        if self.template is not None and remedy is self.template.remedy:
            self._explanation = reasons, (remedy := self.template.copy_remedy())
        return remedy

    @property
    def message(self) -> str:
        """The text for the model: why, and then one next action. Empty for an allowed call."""
        return guidance.text if (guidance := self._guidance or self.guidance) else ""

    @property
    def guidance(self) -> Guidance | None:
        """The message, with the steps that can be taken now. None for an allowed call."""
        if self._guidance is None and self.violations:
            reasons, remedy = self._explanation or self._get_explanation()
            wording = (self.template and self.template.wording) or messages.build_wording(self.tool, reasons, remedy)
            self._guidance = messages.compose_message(self._view, self.tool, self.args, wording, remedy, self.attempts)
        return self._guidance

    def set_explanation(self, reasons: tuple[Reason, ...], remedy: Remedy, guidance: Guidance) -> None:
        """Supply what is otherwise computed on first use, for a decision that is not about a tool call."""
        self._explanation, self._guidance = (reasons, remedy), guidance

    @property
    def remaining(self) -> dict[str, float]:
        """By limit, what is left once this call, if allowed, is counted."""
        return {c.limit.name: c.remaining_after if self.allowed else c.remaining for c in self.claims}

    def to_shadow_allow(self) -> "Decision":
        """Return an "allow" decision for shadow mode, with this decision as its `shadow`."""
        if self.allowed:
            return self
        allowed = Decision("allow", self.tool, self.args, (), None)
        allowed.shadow = self if self.shadow is None else self.shadow
        allowed.call, allowed.claims = self.call, self.claims
        return allowed

    def detach_from_state(self) -> "Decision":
        """Compute the explanation now, release the state view, and return this decision."""
        if self._view is not None:
            if self.violations:
                self.guidance  # noqa: B018
            self._view = None
        if self.shadow is not None:
            self.shadow.detach_from_state()
        return self

    def rebind_scopes(self, scopes: Scopes) -> None:
        """Compute the explanation later from `scopes`, an immutable snapshot of the same state."""
        if self._view is not None:
            self._view.rows, self._view.shared = scopes
        if self.shadow is not None:
            self.shadow.rebind_scopes(scopes)

    def explain_from_template(self, view: EvaluationContext) -> tuple[tuple[Reason, ...], Remedy] | None:
        """Set and return the reasons and the remedy if they depend only on the arguments; otherwise return None."""
        template = explanation_templates.find_template(view, self.tool, self.args, self.violations)
        if template is None:
            return None
        self.template = template
        self._explanation = template.build_reasons(self.args, view), template.remedy
        return self._explanation

    def _get_explanation(self) -> tuple[tuple[Reason, ...], Remedy]:
        """Return the reasons and the remedy, computing them on first use."""
        # The view is read first: another thread releases it only once there is an explanation.
        view = self._view
        if self._explanation is not None:
            return self._explanation
        if view is None:
            explanation = remedies.explain_builtin_violations(self.violations)
        elif templated := self.explain_from_template(view):
            return templated
        else:
            # A view of its own, so that two threads may read one decision.
            view = view.fork()
            explanation = remedies.explain_violations(
                view, view.policy.get_tool(self.tool), self.args, self.violations, self.approved_rules
            )
            # Only now does it hold all the reads by which the message knows what to withhold.
            self._view = view
        self._explanation = explanation
        return explanation

    def __bool__(self) -> bool:
        """Return whether the call is allowed, so that `if session.check(...)` is safe."""
        return self.verdict == "allow"

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle: the verdict and its explanation, without the policy or the session state."""
        violations = [
            (Guard(guard.name, [], guard.asks, guard.shadow, None, None), False) for guard, _ in self.violations
        ]
        self.remedy  # noqa: B018 (a copy must not share the template's)
        return {
            **vars(self.detach_from_state()),
            "violations": violations,
            "claims": (),
            "error": None,
            "template": None,
        }

    def __repr__(self) -> str:
        tool = secrets.mask_text(self.tool, secrets.mask_with_stars, labelled=False)
        return f"Decision({self.verdict!r}, tool={tool!r}, rules={self.rules!r})"
