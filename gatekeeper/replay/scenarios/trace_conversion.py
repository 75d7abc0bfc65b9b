"""Convert one session's trace events to scenario steps."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from gatekeeper.replay.traces import reader
from gatekeeper.replay.traces.session_replayer import UNREADABLE_ARGUMENTS
from gatekeeper.state.payloads import Json, compute_fingerprint


def convert_to_scenario(events: Sequence[reader.Event], get_policy_file: Callable[[str], str]) -> Json:
    """Return a scenario that reproduces `events` and expects the last one, which is a decision.

    `get_policy_file` maps a policy digest to the name of its file.
    """
    builder = _ScenarioBuilder(events, get_policy_file)
    for event in events:
        builder.add_event(event)
    decision = events[-1]
    assert isinstance(decision, reader.Decision)
    step = builder.steps[-1]
    step.pop("outcome", None)
    step["expect"] = _build_expectation(decision)
    return {**builder.header, "steps": builder.steps}


def _build_expectation(decision: reader.Decision) -> Json:
    """Return the `expect` mapping for `decision`: its verdict, and any rules, remedy kind and shadow verdict."""
    expect: Json = {"verdict": decision.verdict}
    if decision.remedy:
        expect |= {"rules": decision.rules, "remedy": decision.remedy.kind}
    if decision.shadow:
        expect["shadow"] = decision.shadow.verdict
    return expect


def _format_timestamp(time: float) -> str:
    """Return the Unix `time` as an ISO 8601 string in UTC."""
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def _omit_empty_fields(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


class _ScenarioBuilder:
    """Accumulates the header and steps of a scenario from trace events."""

    def __init__(self, events: Sequence[reader.Event], get_policy_file: Callable[[str], str]) -> None:
        self._get_policy_file = get_policy_file
        self._time = events[0].time
        self._policy = get_policy_file(next(e.policy for e in events if not isinstance(e, reader.Approval)))
        self._context = next(e.context for e in events if isinstance(e, reader.Decision))
        self.header: Json = {
            "policy": self._policy,
            "now": _format_timestamp(self._time),
            **_omit_empty_fields(context=self._context),
        }
        self.steps: list[Json] = []
        # The rules no longer see a secret, so a call that was allowed may not be. It must still run.
        self._has_masked_secrets = any(event.masked for event in events)
        self._id_count = 0
        # The scenario's ids, by the trace's name for a call or an approval.
        self._ids_by_call: dict[str, str] = {}
        self._ids_by_approval: dict[str, str] = {}
        # By fingerprint the last approval asked for, and by approval its answer.
        self._approvals_by_fingerprint: dict[str, str] = {}
        self._approval_statuses: dict[str, str] = {}

    def add_event(self, event: reader.Event) -> None:
        """Append the steps for `event`, preceded by any change of policy or context."""
        if not isinstance(event, reader.Approval) and self._get_policy_file(event.policy) != self._policy:
            self._policy = self._get_policy_file(event.policy)
            self.steps.append({"policy": self._policy})
        if isinstance(event, reader.Decision | reader.Given | reader.Charge) and event.context != self._context:
            self._context = event.context
            self.steps.append({"context": event.context})
        match event:
            case reader.AssistantMessage():
                self._append_step(event, {"assistant": event.text})
            case reader.Message():
                self._append_step(event, {"user": event.text})
            case reader.Given():
                self._append_step(
                    event, {"given": _omit_empty_fields(facts=event.facts, records=event.records, shown=event.shown)}
                )
            case reader.Charge():
                self._append_step(event, {"charge": dict(event.amounts)})
            case reader.Approval():
                self._add_approval_response(
                    event,
                    event.approval,
                    event.status,
                    _omit_empty_fields(by=event.by, note=event.note, roles=event.roles),
                )
            case reader.Outcome() if event.call in self._ids_by_call and event.approval:
                # No step gives an approval back, so the cancelled check is omitted, and with it any `at`.
                cancelled_id, self._time = self._ids_by_call.pop(event.call), -1.0
                self.steps = [step for step in self.steps if step.get("id") != cancelled_id]
            case reader.Outcome() if event.call in self._ids_by_call:
                self._add_outcome(event)
            case reader.Decision() if "revokes" not in event.model_fields_set:
                self._infer_approval_response(event)
                self._add_call(event)
            case reader.Decision() if event.revokes in self._ids_by_call:
                self._append_step(event, {"settle": self._ids_by_call.pop(event.revokes or ""), "outcome": "not_run"})

    def _append_step(self, event: reader.Event, step: Json, *, include_external: bool = True) -> None:
        """Append `step`, with the time of `event` if that changed, and its external values."""
        if event.time != self._time:
            step["at"], self._time = _format_timestamp(event.time), event.time
        self.steps.append(step | _omit_empty_fields(outside=include_external and event.outside))

    def _add_call(self, event: reader.Decision) -> None:
        """Append the call step for the decision `event`, with an id if a later outcome or approval may refer to it."""
        step: Json = {
            "call": event.tool,
            **_omit_empty_fields(args=event.args if event.unreadable is None else UNREADABLE_ARGUMENTS),
        }
        if event.call in self._ids_by_call:  # the host asked again about a running call
            step["id"] = self._ids_by_call[event.call or ""]
        elif event.call or event.approval:
            self._id_count += 1
            step["id"] = f"c{self._id_count}"
        if event.call:
            self._ids_by_call[event.call] = step["id"]
        elif event.approval:
            self._ids_by_approval[event.approval] = step["id"]
            self._approvals_by_fingerprint[compute_fingerprint(event.tool, event.args)] = event.approval
        runs_anyway = bool(event.call) and (event.verdict != "allow" or self._has_masked_secrets)
        step |= _omit_empty_fields(
            look_up=event.look_up, mode="shadow" * (event.mode == "shadow"), runs_anyway=runs_anyway
        )
        self._append_step(event, step | {"outcome": "running" if event.call else "not_run"})

    def _add_outcome(self, event: reader.Outcome) -> None:
        """Merge the outcome `event` into its call's step if possible, or else append a `settle` step."""
        if event.reported == "succeeded":
            fields = {"result": event.result}
        elif event.reported == "failed":
            fields = {"error": "" if event.result is None else event.result}
        else:
            fields = {"outcome": event.reported, **_omit_empty_fields(error=event.cause)}
        call_id, last_step = self._ids_by_call[event.call], self.steps[-1]
        if (
            last_step.get("id") == call_id
            and last_step.get("outcome") == "running"
            and event.time == self._time
            and not event.outside
        ):
            del last_step["outcome"]
            last_step |= fields
        else:
            self._append_step(event, {"settle": call_id, **fields})

    def _add_approval_response(self, event: reader.Event, approval: str, status: str, details: Json) -> None:
        """Append an `approve` or `reject` step for `approval`, unless it is unknown or already answered."""
        if approval in self._ids_by_approval and self._approval_statuses.get(approval) not in (status, "rejected"):
            if not (isinstance(event, reader.Approval) and event.needed):
                self._approval_statuses[approval] = status
            kind = "approve" if status == "approved" else "reject"
            self._append_step(event, {kind: {"id": self._ids_by_approval[approval], **details}}, include_external=False)

    def _infer_approval_response(self, event: reader.Decision) -> None:
        """Append the approval or rejection that the decision `event` implies, if the trace omits it."""
        details: Json = {}
        if event.implied_approval_status == "rejected":
            self._add_approval_response(
                event,
                self._approvals_by_fingerprint.get(compute_fingerprint(event.tool, event.args), ""),
                "rejected",
                details,
            )
        elif event.implied_approval_status and event.approval:
            self._add_approval_response(event, event.approval, "approved", details)
