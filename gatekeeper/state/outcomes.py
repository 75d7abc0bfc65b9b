"""The outcome table, and its application to the state when a call succeeds, fails, is lost or is not run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import orjson

from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy.model import Tool
from gatekeeper.state import (
    approvals,
    calls,
    cells,
    effects,
    mentions,
    migration,
    origins,
    shared_calls,
    text_index,
    usage,
)
from gatekeeper.state.call_plan import CallPlan, get_call_plan
from gatekeeper.state.effects import EffectChange, bind_outcome, evaluate_effects
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import (
    PayloadError,
    compute_fingerprint,
    parse_text,
    read_result,
    redact_result,
    replace_surrogates,
)
from gatekeeper.state.rows import CallReservation, CallStatus, Rows, SessionHeader, create_row

UnfinishedStatus = Literal["lost", "not_run"]

# The calls whose allow a second check under the same call id has also returned.
REPEATED_CALLS_TABLE = "repeated call"
_IS_CERTAIN = attrgetter("certain")
_NO_HISTORY = (-1, 0, 0, None, False)

# The runs of an evaluation repeat the same results. A live gate does not use this, since it would outlive a session.
_parse_replayed_text = lru_cache(256)(parse_text)
_MAX_CACHED_RESULT_LENGTH = 2**15


class OutcomeRule(NamedTuple):
    """What one outcome does to the state that the call reserved."""

    # The effects that are applied: all, those with `even_on_error`, or none.
    applied_effects: Literal["all", "on_error", "none"]
    # The writes that the call announced at its start: those that were certain are "guaranteed", its deletes may be
    # "partial", all of them stay "unknown" until a late outcome, or they are "withdrawn".
    intents: Literal["guaranteed", "partial", "unknown", "withdrawn"]
    releases_counts: bool
    releases_sums: bool
    # Whether the tool may have changed external state, so that repeating another call could give a different result.
    may_have_written: bool


OUTCOME_TABLE: dict[CallStatus, OutcomeRule] = {
    "succeeded": OutcomeRule("all", "guaranteed", releases_counts=False, releases_sums=False, may_have_written=True),
    "failed": OutcomeRule("on_error", "partial", releases_counts=False, releases_sums=True, may_have_written=False),
    "lost": OutcomeRule("none", "unknown", releases_counts=False, releases_sums=False, may_have_written=True),
    "not_run": OutcomeRule("none", "withdrawn", releases_counts=True, releases_sums=True, may_have_written=False),
}


@dataclass(slots=True)
class OutcomeReport:
    """A call's outcome, as the host reported it or as the policy interprets it."""

    status: CallStatus
    result: Any = None
    text: str = ""
    # Why it counts as lost.
    cause: str = ""
    # Whether this only undoes a check whose caller was cancelled. Another caller may hold the same allow.
    is_undo: bool = False
    # With `is_undo`: the approval that the check consumed, which can then be used again.
    approval_id: str | None = None


def build_report(result: Any, error: object, outcome: UnfinishedStatus | None) -> OutcomeReport:
    """Build a report from a private copy of the host's `result`, `error` and `outcome`. Never raises."""
    # A host may pass on a flag, such as MCP's `isError`.
    failed = error is not None and error is not False
    try:
        if outcome:
            return OutcomeReport(outcome, cause=replace_surrogates(str(error)) if failed else "")
        if failed:
            detail = result if error is True else str(error) if isinstance(error, BaseException) else error
            return OutcomeReport("failed", *read_result(detail))
        value, text = read_result(result)
        return OutcomeReport("succeeded", value, text)
    except Exception as exception:
        if outcome or failed:
            return OutcomeReport(outcome or "failed")
        cause = f"the result is {exception}" if isinstance(exception, PayloadError) else "the result cannot be read"
        return OutcomeReport("lost", cause=cause)


def finish_call(view: EvaluationContext, call: str, report: OutcomeReport) -> OutcomeReport | None:
    """Apply `report` to `call`, and return the outcome as the policy interprets it.

    Return None if the outcome was already recorded, or if `report` would undo an allow that has been repeated.
    """
    rows = view.rows
    row = rows.get("call", call)
    if row is None:
        raise LookupError(f"this session has no call '{call}'")
    name, args, call_id, start_time, previous_status, is_lookup, pending = row
    if pending is None or (report.is_undo and rows.get(REPEATED_CALLS_TABLE, call)):
        return None
    reservation, _, view.context, start_epoch = pending
    _, _, _, fingerprint, dependencies, intents, charges = reservation
    plan, view.tool = get_call_plan(view.policy, name), name
    changed = is_partial = False
    if plan.interprets_results or intents:
        report, changed, is_partial = _EffectWriter(view, plan, call, row).apply_report(report)
    status = report.status
    if status == previous_status:
        return None
    if report.approval_id:
        approvals.restore_approval(view, fingerprint, report.approval_id)
    if dependencies or intents or charges:
        _release_reservation(view, call, CallReservation.from_row(reservation), status)
    if not is_lookup:
        if report.text and plan.indexes_results:
            _index_result_text(view, plan.tool, call, report)
        elif report.text:
            _mark_unindexed_result(rows)
        if plan.tracks_origins and (status == "failed" or (status == "lost" and (report.text or report.cause))):
            origins.record_error(view, plan.tool)
        if status == "succeeded" or "lost" in (status, previous_status):
            _add_to_counts(rows, name, status == "succeeded", (status == "lost") - (previous_status == "lost"))
    token, policy_digest, call_count, epoch, running = view.header
    if status != "not_run":
        if epoch != start_epoch:  # the policy may have changed while the call ran
            migration.record_tracked_effects(view, plan.tool)
        adds_call = previous_status == "running" and not is_lookup
        epoch = _update_repeat_history(
            view, plan, fingerprint, status, start_epoch, adds_call, is_lookup, changed, call if is_partial else None
        )
    # A lost call stays pending, so that a late outcome can correct it.
    rows.put("call", call, (name, args, call_id, start_time, status, is_lookup, pending if status == "lost" else None))
    running = running.copy()
    running.pop(call, None)
    view.save_header(create_row(SessionHeader, (token, policy_digest, call_count, epoch, running)))
    return report


def save_successful_call(
    view: EvaluationContext, plan: CallPlan, request: calls.CallRequest, start_time: float, has_text: bool
) -> None:
    """Write what starting and finishing the logged call `request` would leave, except its tracked effects."""
    rows, name, args = view.rows, request.tool, request.encoded_args
    token, policy_digest, call_count, epoch, running = view.header
    if has_text:
        _mark_unindexed_result(rows)
    _add_to_counts(rows, name, 1, 0)
    epoch = _update_repeat_history(view, plan, compute_fingerprint(name, orjson.loads(args)), "succeeded", epoch)
    row = name, args.decode(), request.call_id, start_time, "succeeded", False, None
    rows.put("call", f"{token}-{call_count}", row)
    view.save_header(create_row(SessionHeader, (token, policy_digest, call_count + 1, epoch, running)))


def _mark_unindexed_result(rows: Rows) -> None:
    """Note that the model has seen a result that `seen` cannot search."""
    if not rows.get("seen", "gap"):
        rows.put("seen", "gap", True)


def _add_to_counts(rows: Rows, tool: str, succeeded_change: int, lost_change: int) -> None:
    """Add `succeeded_change` and `lost_change` to the counts of the model's calls of `tool`."""
    succeeded_count, lost_count = rows.get("count", tool) or (0, 0)
    rows.put("count", tool, (succeeded_count + succeeded_change, lost_count + lost_change))


def _update_repeat_history(
    view: EvaluationContext,
    plan: CallPlan,
    fingerprint: str,
    status: CallStatus,
    start_epoch: int,
    adds_call: bool = True,
    is_lookup: bool = False,
    changed: bool = False,
    partial_call: str | None = None,
) -> int:
    """Add an outcome with `status` to the `RepeatHistory` row of `fingerprint`, and return the session's next epoch.

    `changed` says that the outcome may have changed a fact or a record.
    """
    history, epoch = view.rows.get("made", fingerprint), view.header.epoch
    last_epoch, call_count, failure_count, _, _ = history or _NO_HISTORY
    # A write tool changes external state even without declared effects. Repeating a success changes nothing.
    if changed or (
        not plan.tool.read_only and (not history or failure_count) and OUTCOME_TABLE[status].may_have_written
    ):
        epoch += 1
    if last_epoch < start_epoch:
        call_count = failure_count = 0
    failure_count = 0 if status == "succeeded" else failure_count + 1
    view.rows.put("made", fingerprint, (epoch, call_count + adds_call, failure_count, partial_call, is_lookup))
    return epoch


def _release_reservation(view: EvaluationContext, call: str, reservation: CallReservation, status: CallStatus) -> None:
    """Release the charges that `call` does not consume with `status`, and its reservation of shared state."""
    rule = OUTCOME_TABLE[status]
    for charge in reservation.charges:
        if rule.releases_counts if charge.is_count else rule.releases_sums:
            usage.release_charge(charge, view)
    if reservation.uses_shared_state:
        shared_calls.remove_reservation(view, call, reservation)


def _index_result_text(view: EvaluationContext, tool: Tool, call: str, report: OutcomeReport) -> None:
    """Index the result text of `call` that the model was shown, for `seen` and `origin`."""
    rows, policy = view.rows, view.policy
    result, text, language = report.result, report.text, tool.parse
    if tool.redactor:
        (result, text), language = read_result(redact_result(tool.redactor, text)), "text"
    if policy.reads_results:
        text_index.add_text(rows, "seen", mentions.extract_searchable_text(result, text, language))
    else:
        _mark_unindexed_result(rows)
    if policy.tracks_origins:
        if language != tool.parse:
            with suppress(PayloadError):  # unparsed text carries all of the tool's labels
                result = parse_text(text, tool.parse)
        origins.record_result(view, tool, call, result, report.status == "succeeded")


class _EffectWriter:
    """Interprets the result of one stored call, and writes the call's effects to facts and records."""

    def __init__(self, view: EvaluationContext, plan: CallPlan, call: str, row: Sequence[Any]) -> None:
        self.view, self.tool, self.call = view, plan.tool, call
        _, self.args, _, self.start_time, self.previous_status, self.is_lookup, pending = row
        reservation, self.clocks, _, start_epoch = pending
        self.reservation = CallReservation.from_row(reservation)
        # Whether the call's intents are exactly what its success writes. A reload would have changed the epoch.
        self.has_exact_intents = (
            plan.has_fixed_effects
            and start_epoch == view.header.epoch
            and [intent.kind for intent in self.reservation.write_intents] == ["certain"] * len(plan.tool.effects)
        )

    def apply_report(self, report: OutcomeReport) -> tuple[OutcomeReport, bool, bool]:
        """Return `report` as interpreted, whether a cell may have changed, and whether a success was partial.

        A success is partial if some of the call's effects may not have applied.
        """
        tool = self.tool
        report, changes = self._interpret_report(report)
        if report.status == self.previous_status:
            return report, False, False
        changed = bool(changes or self.reservation.write_intents) and self._write_cells(report.status, changes)
        is_partial = bool(changes and not all(map(_IS_CERTAIN, changes))) or tool.depends_on_result
        return report, changed, is_partial and report.status == "succeeded"

    def _interpret_report(self, report: OutcomeReport) -> tuple[OutcomeReport, Sequence[EffectChange]]:
        """Return the outcome after `failed_if` and `parse`, and the changes that the call's effects make."""
        view, tool = self.view, self.tool
        if report.status == "succeeded" and (tool.failed_if or tool.parse != "text"):
            report = self._classify_result(report)
        rule = OUTCOME_TABLE[report.status]
        if rule.intents != "unknown":
            for intent in self.reservation.write_intents:
                cells.remove_uncertain_write(view.get_scope(intent.shared), intent.table, intent.keys, self.call)
        if rule.applied_effects == "none" or (rule.intents == "guaranteed" and self.has_exact_intents):
            return report, ()
        try:
            bind_outcome(view, report.result, report.text)
            if (changes := effects.get_saved_prediction(self.call, view)) is None:
                changes = evaluate_effects(tool, orjson.loads(self.args), view, is_lookup=self.is_lookup)
        except StepLimitError as error:
            for intent in self.reservation.write_intents:
                cells.begin_write(view.get_scope(intent.shared), intent.table, intent.keys, intent.adds, self.call, 0)
            calls.mark_writes_lost(self.reservation.write_intents, self.call, view)
            return OutcomeReport("lost", report.result, report.text, str(error)), ()
        return report, changes if rule.applied_effects == "all" else [c for c in changes if c.effect.even_on_error]

    def _classify_result(self, report: OutcomeReport) -> OutcomeReport:
        """Parse a successful call's result and evaluate `failed_if` on it.

        `failed_if` takes precedence over a parse error, since an error is seldom in the result's format.
        """
        tool, result, cause = self.tool, report.result, ""
        if tool.parse != "text" and type(result) is str:
            is_cacheable = self.view.external_cache is not None and len(result) <= _MAX_CACHED_RESULT_LENGTH
            try:
                result = (_parse_replayed_text if is_cacheable else parse_text)(result, tool.parse)
            except PayloadError as error:
                cause = f"the result is {error}"
        if tool.failed_if:
            bind_outcome(self.view, result, report.text)
            try:
                failed = compile_condition(tool.failed_if)(orjson.loads(self.args), self.view)
            except StepLimitError as error:
                failed, cause = False, str(error)
            if failed is True:
                return OutcomeReport("failed", result, report.text)
            if failed is not False and not cause:
                cause = "; ".join(["`failed_if` cannot be decided", *(error.text for error in failed.errors)])
        return OutcomeReport("lost" if cause else "succeeded", result, report.text, cause)

    def _write_cells(self, status: CallStatus, changes: Sequence[EffectChange]) -> bool:
        """Write `changes` for `status`, and return whether any fact or record may have changed."""
        view, intents = self.view, self.reservation.write_intents
        rule = OUTCOME_TABLE[status]
        if rule.intents == "unknown":
            calls.mark_writes_lost(intents, self.call, view)
            return True
        cell_writes = effects.build_writes(self.tool, changes)
        if rule.intents == "guaranteed":
            cell_writes = effects.get_guaranteed_writes(intents, cell_writes) + cell_writes
        elif rule.intents == "partial":
            cell_writes = effects.get_uncertain_deletes(intents) + cell_writes
        shown = not self.is_lookup and not self.tool.redactions
        return effects.apply_writes(view, cell_writes, self.clocks, self.call, self.start_time, shown=shown)
