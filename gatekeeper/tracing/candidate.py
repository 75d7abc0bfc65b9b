"""Runs a candidate policy on the events of the enforced one, and marks the decisions on which they differ.

The candidate starts from a copy of the state, as after a reload, and then tracks its own facts and limits.
"""

from gatekeeper.decision import admission
from gatekeeper.decision.verdict import decide_call
from gatekeeper.errors import StoreError
from gatekeeper.policy.model import Policy
from gatekeeper.state import inputs, migration, outcomes, usage
from gatekeeper.state.calls import CallRequest
from gatekeeper.state.candidate_rows import CandidateRows
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import read_result
from gatekeeper.state.rows import SessionHeader
from gatekeeper.tracing.events import Event


class CandidateRun:
    """The candidate `policy` during the transaction of `enforced_view`. Create it before that transaction's writes."""

    def __init__(self, policy: Policy, enforced_view: EvaluationContext) -> None:
        self._policy, self._enforced_view, self._context = policy, enforced_view, enforced_view.context
        self._rows, self._shared = CandidateRows(enforced_view.rows), CandidateRows(enforced_view.shared)
        self._rows.copy_if_outdated(self._get_session_version())
        if policy.has_shared_state:
            self._shared.copy_if_outdated(policy.digest)

    def _get_session_version(self) -> str:
        """Return a value that changes with the candidate, and with any call, which it may not have seen."""
        header = SessionHeader(*self._enforced_view.rows.get("session", "head"))
        return f"{self._policy.digest} {header.call_count}"

    def apply_events(self, events: list[Event]) -> None:
        """Apply `events` to the candidate's state, and add `candidate` to each decision with another verdict."""
        for event in events:
            try:
                difference = self._apply_event(event, self._create_view())
            except StoreError:
                raise
            except Exception:  # such as a given fact that it does not declare; it must not affect the call
                difference = {"verdict": "deny", "rules": ["gate.failure"]} if event["event"] == "decision" else None
            if difference:
                event["candidate"] = {"policy": self._policy.digest, **difference}
        self._rows.set_version(self._get_session_version())

    def _create_view(self) -> EvaluationContext:
        """Return a view of the candidate's rows, migrating the session if it was last used with another policy."""
        view = EvaluationContext(self._policy, (self._rows, self._shared), self._context, self._enforced_view.now)
        if view.header.policy_digest != self._policy.digest:
            migration.migrate_session(view, "")
        return view

    def _apply_event(self, event: Event, view: EvaluationContext) -> Event | None:
        """Apply `event` to `view`. Return the candidate's verdict and rules if it is a decision that differs."""
        match event["event"]:
            case "message" | "assistant":
                message = inputs.Message("user" if event["event"] == "message" else "assistant", event["text"])
                inputs.append_message(view, message)
            case "given":
                inputs.write_given_state(view, event["facts"], event["records"], event["shown"])
            case "charge":
                for meter, amount in event["amounts"]:
                    if any(limit.meter == meter for limit in self._policy.limits.values()):
                        usage.charge_meter(meter, amount, view)
            case "outcome":
                report = outcomes.OutcomeReport(event["reported"], *read_result(event["result"]))
                outcomes.finish_call(view, event["call"], report)
            case "decision" if not (event["call"] and view.rows.get("call", event["call"])):  # not a repeated check
                return _decide_call(event, view)
        return None


def _decide_call(event: Event, view: EvaluationContext) -> Event | None:
    """Decide the call in `event`, and start it if it really runs. Return the verdict and rules if they differ."""
    request = CallRequest(event["tool"], event["args"], event["call_id"], "look_up" in event)
    decision = decide_call(view, request.tool, request.args, request.is_lookup).detach_from_state()
    if event["call"]:
        admission.admit_call(view, decision, request, False)
    if event.get("mode") == "shadow":
        event, decision = event.get("shadow", event), decision if decision.shadow is None else decision.shadow
    # The candidate has no approvals, so a call that a person has answered is compared as it was before the answer.
    was_asked = event.get("approval") or "gate.rejected" in event["rules"]
    if "unreadable" in event or decision.verdict == ("ask" if was_asked else event["verdict"]):
        return None
    return {"verdict": decision.verdict, "rules": decision.rules}
