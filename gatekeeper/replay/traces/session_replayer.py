"""Replay one session of a trace: decide each call again, compare, then apply the recorded outcome."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import orjson

from gatekeeper.errors import ApprovalError, Diagnostic, InputError
from gatekeeper.expr.values import EvaluationError
from gatekeeper.replay import results
from gatekeeper.replay.executor import ANY_APPROVER, StepExecutor
from gatekeeper.replay.inspection import SessionInspector
from gatekeeper.replay.results import DecisionEntry, DiagnosticEntry, Entry, EventEntry, RunId
from gatekeeper.replay.traces import reader
from gatekeeper.replay.traces.masked_state import MaskedState, contains_mask
from gatekeeper.session import Outcome, Session
from gatekeeper.state.outcomes import OutcomeReport
from gatekeeper.state.payloads import Json, compute_fingerprint

# A trace does not keep arguments that could not be read. These are refused in the same way.
UNREADABLE_ARGUMENTS = "unreadable"
DIVERGENCE_MESSAGE = "differs from the recorded one"
# What evaluation raises if a recorded external value, which is not validated, has the wrong type or structure.
EXTERNAL_VALUE_ERRORS = (TypeError, LookupError, AttributeError, ArithmeticError, EvaluationError)
_STEP_KEYS, _BOUND_KEYS = ("tool", "args", "supply", "references"), ("argument", "relation", "value")
_MASKED_MESSAGE = "secrets are masked in its events, where the rules saw their real values"
_MISSING_REQUEST_MESSAGE = "the trace lacks the request for an approval, as after rotation"


class SessionReplayer:
    """Applies one session's trace events to a gate and reports the decisions that differ."""

    def __init__(self, run: RunId, executor: StepExecutor, context: Mapping[str, Any]) -> None:
        """`context` overrides what the events hold."""
        self._run, self._executor, self._gate, self._context = run, executor, executor.gate, context
        # The trace may omit the sessions that changed a shared fact after this one read it.
        self._inspector = SessionInspector(executor, keeps_shared_cells=False)
        self._inspects_event = False
        # The replay's ids, by the trace's.
        self._calls: dict[str, str] = {}
        self._call_indexes: dict[str, int] = {}
        self._approvals: dict[str, str] = {}
        # By fingerprint, the last `ask` for each call that may yet be answered, and the answers met so far.
        self._approval_requests: dict[str, reader.Decision] = {}
        self._approval_statuses: dict[str, str] = {}
        self._decision_count = 0
        self._line = 0
        # Whether the policy and context have been the recorded ones so far.
        self._has_recorded_inputs = True
        self._divergence_causes: set[str] = set()
        self._masked_state = MaskedState()

    def warn_divergence(self, line: int, cause: str) -> Iterator[DiagnosticEntry]:
        """Yield a notice, once per `cause`, that later decisions may differ from the trace for that cause."""
        if cause not in self._divergence_causes:
            self._divergence_causes.add(cause)
            yield DiagnosticEntry(
                self._run, line, f"{cause}, so this session may not be reproduced exactly", finding=False
            )

    def replay_event(self, event: reader.Event, line: int, inspect: bool = False) -> Iterator[Entry | Diagnostic]:
        """Apply `event` and yield its entries; an event that cannot be applied yields a notice."""
        self._line, self._inspects_event, context = line, inspect, event.context
        if self._context and not isinstance(
            event, reader.Message | reader.AssistantMessage | reader.Outcome | reader.Approval | reader.End
        ):
            context = {**context, **self._context}
        # A command with no policy of its own may have written these.
        if not isinstance(event, reader.Approval | reader.End):
            self._has_recorded_inputs &= event.policy == self._gate.policy.digest and context == event.context
        if event.masked:
            yield from self.warn_divergence(line, _MASKED_MESSAGE)
        try:
            yield from self._dispatch_event(event, self._gate.session(event.session, context=context))
            if _MASKED_MESSAGE in self._divergence_causes:
                self._masked_state.add_event(event, self._gate.policy)
        except InputError as error:
            yield from self.warn_divergence(line, f"this policy rejects the event ({error.faults[0].message})")
        except (ApprovalError, ValueError) as error:
            yield from self.warn_divergence(line, f"the event cannot be replayed ({error})")
        except EXTERNAL_VALUE_ERRORS:
            if not event.outside:
                raise
            yield Diagnostic(
                self._run.file, line, 0, "a damaged event: a value under `outside` has the wrong type for its query"
            )
            yield from self.warn_divergence(line, "the trace is damaged")

    def _dispatch_event(self, event: reader.Event, session: Session) -> Iterator[Entry]:
        """Apply `event` to `session` according to its type, and yield its entries."""
        match event:
            case reader.Decision():
                yield from self._replay_decision(event, session)
            case reader.Outcome():
                yield from self._replay_outcome(event, session)
            case reader.AssistantMessage():
                session.add_assistant_message(event.text)
                yield EventEntry(self._run, "agent", event.text)
            case reader.Message():
                session.user_said(event.text)
                yield EventEntry(self._run, "user", event.text)
            case reader.Given():
                session.given(event.facts, event.records, shown=event.shown)
                yield results.create_given_entry(self._run, event.facts, event.records)
            case reader.Charge():
                session.charge(**dict(event.amounts))
                yield results.create_charge_entry(self._run, dict(event.amounts))
            case reader.Approval():
                yield from self._replay_approval(event)
            case reader.Ranking():
                yield from self._replay_ranking(event, session)
            case reader.Completion():
                yield from self._replay_completion(event, session)
            case reader.End():
                session.end()

    def _replay_decision(self, event: reader.Decision, session: Session) -> Iterator[Entry]:
        """Decide the call in `event` again, and report whether the decision differs from the recorded one."""
        call_index, recorded = self._decision_count, _extract_verdict_fields(event)
        self._decision_count += 1
        if "revokes" in event.model_fields_set:
            yield DecisionEntry(self._run, call_index, event.tool, event.args, **recorded, **_get_call_metadata(event))
            if event.revokes in self._calls:
                session.record(self._calls[event.revokes], outcome="not_run")
            yield from self.warn_divergence(
                self._line, "the gate itself failed, and that decision is shown as recorded"
            )
            return
        yield from self._infer_approval_response(event)
        args = event.args if event.unreadable is None else UNREADABLE_ARGUMENTS
        inspection = self._inspector.inspect_call(session, event.tool, args) if self._inspects_event else None
        reads_masked_value = False
        if not self._has_recorded_inputs and _MASKED_MESSAGE in self._divergence_causes:
            checks = (inspection or SessionInspector(self._executor).inspect_call(session, event.tool, args))["checks"]
            reads_masked_value = contains_mask(checks) or self._masked_state.is_read_by(
                self._gate.policy.get_tool(event.tool)
            )
        decision = self._executor.decide_call(
            session,
            event.tool,
            args,
            event.call_id,
            runs_anyway=bool(event.call),
            is_lookup=event.look_up,
            mode=event.mode,
        )
        if decision.error and event.outside:
            raise decision.error
        if decision.call and event.call:
            self._calls[event.call] = decision.call
            if self._inspects_event:
                self._call_indexes[event.call] = call_index
        elif decision.call:
            session.record(decision, outcome="not_run")
        if event.approval and decision.approval_id:
            self._approvals[event.approval] = decision.approval_id
            if event.verdict == "ask":
                self._approval_requests[compute_fingerprint(event.tool, event.args)] = event
        if event.unreadable is not None:
            message = f"The arguments are {event.unreadable or 'unreadable'}"
            reasons = [{"rule": rule, "message": message, "conditions": []} for rule in event.rules]
            unreadable_entry = DecisionEntry(
                self._run, call_index, event.tool, {}, reasons=reasons, **recorded, **_get_call_metadata(event)
            )
            unreadable_entry.inspection = inspection
            yield unreadable_entry
            return
        result = results.create_decision_entry(self._run, call_index, decision, event.time, inspection)
        results.add_dimensions(result, session)
        if _get_comparison_key(results.get_entry_fields(result)) == _get_comparison_key(recorded):
            yield result
            if reads_masked_value:
                text = f"replay cannot judge the decision on {event.tool}: a rule reads a masked value"
                yield DiagnosticEntry(self._run, self._line, text, finding=True)
        else:
            result.recorded = recorded
            yield result
            yield from self._warn_untraced_approvals([event])
            yield from self._report_divergence(f"the decision on {event.tool}")

    def _replay_outcome(self, event: reader.Outcome, session: Session) -> Iterator[Entry]:
        """Record the outcome `event` for its replayed call; yield its result and any unsuccessful outcome."""
        call = self._calls.get(event.call)
        if call is None:
            yield from self.warn_divergence(self._line, "the trace lacks the start of a call, as after rotation")
            return
        if event.outcome != "lost":  # only a lost call can get a second outcome
            del self._calls[event.call]
        if event.result is not None and event.call in self._call_indexes:
            yield results.ResultEntry(self._run, self._call_indexes.pop(event.call), event.result)
        # A trace stores the error of a failed call as its result.
        result, error = {"succeeded": (event.result, None), "failed": (None, event.result)}.get(
            event.reported, (None, event.cause or None)
        )
        if event.approval in self._approvals and event.reported == "not_run":
            report = OutcomeReport("not_run", approval_id=self._approvals[event.approval])
            outcome = session.runtime.finish_call(session.id, call, report) and Outcome("not_run")
        else:
            outcome = self._executor.record_outcome(session, call, event.reported, result, error)
        if outcome and outcome.status != "succeeded":
            yield results.create_outcome_entry(self._run, event.tool, *outcome)

    def _replay_approval(self, event: reader.Approval) -> Iterator[Entry]:
        """Apply the approval or rejection `event` and yield its entry, or warn that its request is missing."""
        if event.approval in self._approvals:
            if not event.needed:
                self._approval_statuses[event.approval] = event.status
            approval = self._executor.resolve_approval(
                self._approvals[event.approval], event.status == "approved", event.by, event.note, event.roles
            )
            yield results.convert_approval(self._run, approval)
        elif self._has_recorded_inputs:
            yield from self.warn_divergence(self._line, _MISSING_REQUEST_MESSAGE)

    def _infer_approval_response(self, event: reader.Decision) -> Iterator[Entry]:
        """Apply the approval or rejection that the decision `event` implies, if the trace omits it."""
        if event.implied_approval_status == "rejected":
            request = self._approval_requests.get(compute_fingerprint(event.tool, event.args))
            approval, status = request.approval if request else None, "rejected"
        elif event.implied_approval_status:
            approval, status = event.approval, "approved"
        else:
            return
        if approval is None or approval not in self._approvals:
            if self._has_recorded_inputs:
                yield from self.warn_divergence(self._line, _MISSING_REQUEST_MESSAGE)
        elif self._approval_statuses.get(approval) not in (status, "rejected"):
            self._approval_statuses[approval] = status
            with suppress(ApprovalError):  # the decision will differ, and say so
                self._executor.resolve_approval(self._approvals[approval], status == "approved", ANY_APPROVER)
                text = f"approval {approval} is taken as {status}, but the answer is not in this trace"
                yield DiagnosticEntry(self._run, self._line, text, finding=False)

    def _warn_untraced_approvals(self, calls: Iterable[reader.Decision | reader.Candidate]) -> Iterator[Entry]:
        """Warn if one of `calls` has a pending approval but is no longer blocked by the same rules."""
        for call in calls:
            request = self._approval_requests.get(compute_fingerprint(call.tool, call.args))
            is_pending = request and request.approval not in self._approval_statuses
            if request and is_pending and ("gate.rejected" in call.rules or set(request.rules).isdisjoint(call.rules)):
                yield from self.warn_divergence(
                    self._line, "an approval seems to have been answered outside this trace"
                )

    def _replay_completion(self, event: reader.Completion, session: Session) -> Iterator[Entry]:
        """Decide again whether the agent may stop, and compare with what `event` would have enforced."""
        session.goal = event.goal
        decision, recorded = session.check_completion(), event.shadow or event
        yield results.create_completion_entry(self._run, decision.verdict, decision.rules)
        if (decision.verdict, set(decision.rules)) != (recorded.verdict, set(recorded.rules)):
            yield from self._report_divergence("the decision on completion")

    def _replay_ranking(self, event: reader.Ranking, session: Session) -> Iterator[Entry]:
        """Rank the calls in `event` again, yield the ranking, and report if it differs from the recorded one."""
        session.goal = event.goal
        recorded_calls = [(call.tool, call.args) for call in (*event.ranked, *event.blocked)]
        # Arguments that could not be read were recorded as none.
        unreadable_tools = [call.tool for call in event.blocked if call.rules == ["gate.arguments"] and not call.args]
        candidates = [
            (tool, UNREADABLE_ARGUMENTS if tool in unreadable_tools and not args else args)
            for tool, args in recorded_calls
        ]
        result = results.create_ranking_entry(
            self._run, session.rank(None if event.own_candidates else candidates), session
        )
        yield result
        replayed_calls = [
            reader.Candidate.model_validate(call) for call in _round_trip_json(result.ranked + result.blocked)
        ]
        if (result.status, replayed_calls) != (event.status, [*event.ranked, *event.blocked]):
            yield from self._warn_untraced_approvals([*event.ranked, *event.blocked])
            yield from self._report_divergence("the ranking")

    def _report_divergence(self, subject: str) -> Iterator[DiagnosticEntry]:
        """Report that `subject` differs from the trace; a finding only under the recorded policy and context."""
        text = f"{subject} {DIVERGENCE_MESSAGE}"
        if self._has_recorded_inputs:
            text += (
                f", and replay cannot judge it: {min(self._divergence_causes)}"
                if self._divergence_causes
                else ", under the same policy"
            )
        elif _MASKED_MESSAGE in self._divergence_causes:
            text += f", and replay cannot judge it: {_MASKED_MESSAGE}"
        yield DiagnosticEntry(
            self._run, self._line, text, finding=self._has_recorded_inputs or _MASKED_MESSAGE in self._divergence_causes
        )


def _get_call_metadata(event: reader.Decision) -> Json:
    """Return the time, session and call id of `event`, as fields of a DecisionEntry."""
    return {"time": event.time, "session": event.session, "call_id": event.call_id}


def _extract_verdict_fields(event: reader.VerdictFields) -> Json:
    """Return the verdict, rules, remedy and shadow verdict of `event` as JSON values."""
    remedy, shadow = (
        event.remedy and event.remedy.model_dump(exclude_unset=True),
        event.shadow and _extract_verdict_fields(event.shadow),
    )
    return {"verdict": event.verdict, "rules": event.rules, "remedy": remedy, "shadow": shadow}


def _round_trip_json(value: Any) -> Any:
    """Return `value` as a trace stores it, with times and durations as text."""
    return orjson.loads(orjson.dumps(value, str))


def _get_comparison_key(verdict_fields: Json | None) -> object:
    """Return the parts of `verdict_fields` that a replay must reproduce.

    Other fields may vary between releases, and rule order is ignored.
    """
    if verdict_fields is None:
        return None
    remedy = _round_trip_json(verdict_fields.get("remedy") or {})
    steps = [[step.get(key) or None for key in _STEP_KEYS] for step in remedy.get("steps", ())]
    bounds = [list(map(bound.get, _BOUND_KEYS)) for bound in remedy.get("bounds", ())]
    remedy_key = remedy.get("kind"), steps, bounds, remedy.get("retry_after")
    return (
        verdict_fields["verdict"],
        set(verdict_fields["rules"]),
        remedy_key,
        _get_comparison_key(verdict_fields.get("shadow")),
    )
