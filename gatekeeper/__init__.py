"""A policy gate for an LLM agent's tool calls that tells the agent how to get to yes.

PYTEST_DONT_REWRITE: pytest would otherwise warn, for the sake of the plugin, if this is imported before it starts.
"""

# Names are imported on first use, so that a command which needs little, such as a hook, starts quickly.
TYPE_CHECKING = False

_NAMES_BY_MODULE = {
    "approvers": ("ask_in_terminal",),
    "decision.decision": ("Decision",),
    "decision.next_action": ("Guidance",),
    "decision.reasons": ("Reason",),
    "decision.remedies": ("Remedy",),
    "decision.tool_filter": ("Offer",),
    "eligibility.formulas": ("Bound",),
    "errors": ("ApprovalError", "GatekeeperError", "PolicyError", "StoreError", "ToolFailed", "TraceError", "Ungated"),
    "execution.decorator": ("NoSession",),
    "execution.invoke": ("Blocked",),
    "gate": ("Gate",),
    "integrations.suspended_calls": ("identify_approver",),
    "notifications": ("Notifier",),
    "ranking.ranker": ("RankedCall", "Ranking"),
    "regression.plans": ("Plan", "Reference", "Step", "Supply"),
    "session": ("Outcome", "Session"),
    "state.approvals": ("Approval",),
}

__all__ = [
    "Approval",
    "ApprovalError",
    "Blocked",
    "Bound",
    "Decision",
    "Gate",
    "GatekeeperError",
    "Guidance",
    "NoSession",
    "Notifier",
    "Offer",
    "Outcome",
    "Plan",
    "PolicyError",
    "RankedCall",
    "Ranking",
    "Reason",
    "Reference",
    "Remedy",
    "Session",
    "Step",
    "StoreError",
    "Supply",
    "ToolFailed",
    "TraceError",
    "Ungated",
    "ask_in_terminal",
    "identify_approver",
]

if TYPE_CHECKING:
    from gatekeeper.approvers import ask_in_terminal
    from gatekeeper.decision.decision import Decision
    from gatekeeper.decision.next_action import Guidance
    from gatekeeper.decision.reasons import Reason
    from gatekeeper.decision.remedies import Remedy
    from gatekeeper.decision.tool_filter import Offer
    from gatekeeper.eligibility.formulas import Bound
    from gatekeeper.errors import (
        ApprovalError,
        GatekeeperError,
        PolicyError,
        StoreError,
        ToolFailed,
        TraceError,
        Ungated,
    )
    from gatekeeper.execution.decorator import NoSession
    from gatekeeper.execution.invoke import Blocked
    from gatekeeper.gate import Gate
    from gatekeeper.integrations.suspended_calls import identify_approver
    from gatekeeper.notifications import Notifier
    from gatekeeper.ranking.ranker import RankedCall, Ranking
    from gatekeeper.regression.plans import Plan, Reference, Step, Supply
    from gatekeeper.session import Outcome, Session
    from gatekeeper.state.approvals import Approval
else:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(__import__(f"gatekeeper.{module}", fromlist=names), name)
                return globals()[name]
        raise AttributeError(f"module 'gatekeeper' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
