"""Running calls: what each reserves when it starts, and which other calls conflict with it."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy.model import Tool
from gatekeeper.state import cells, migration, origins, shared_calls, usage
from gatekeeper.state.call_plan import CallPlan
from gatekeeper.state.effects import EffectChange, predict_effects, save_prediction
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import read_arguments, replace_surrogates
from gatekeeper.state.rows import CallReservation, Charge, ReadDependency, SessionHeader, WriteIntent, create_row
from gatekeeper.state.shared_calls import LEASE_SECONDS

MAX_RUNNING_CALLS = 256

_NO_WRITES: tuple[Sequence[WriteIntent], dict[str, int]] = (), {}
_create_dependency = partial(create_row, ReadDependency)


class CallRequest:
    """A tool call submitted for a decision, with a private copy of `args`."""

    __slots__ = ("args", "argument_error", "call_id", "encoded_args", "is_lookup", "is_retry", "runs_anyway", "tool")

    def __init__(
        self,
        tool: str,
        args: object,
        call_id: str | None,
        is_lookup: bool,
        runs_anyway: bool = False,
        is_retry: bool = False,
    ) -> None:
        self.tool = tool if type(tool) is str and tool.isascii() else replace_surrogates(str(tool))
        self.call_id = None if call_id is None else replace_surrogates(str(call_id))
        self.is_lookup = is_lookup
        # Whether the call runs whatever the verdict, and whether the invocation loop has checked it before.
        self.runs_anyway = runs_anyway
        self.is_retry = is_retry
        # Why the arguments could not be read. They then count as empty.
        self.argument_error: Exception | None = None
        try:
            self.args, self.encoded_args = read_arguments(args)
        except Exception as error:
            self.args, self.encoded_args, self.argument_error = {}, b"{}", error


class RepeatHistory(NamedTuple):
    """The outcomes of calls with one fingerprint since the session's epoch last changed."""

    epoch: int
    # Excludes the gate's own lookups, whose results the model has not seen.
    call_count: int
    failure_count: int
    # The last successful call, if some of its effects may not have applied.
    partial_call: str | None
    is_lookup: bool


def get_write_intents(tool: Tool, predicted_changes: Iterable[EffectChange]) -> list[WriteIntent]:
    """Return the writes that a call of `tool` may make, given its predicted changes."""
    intents: dict[WriteIntent, None] = {}
    for change in predicted_changes:
        target, adds = change.effect.target, change.effect.adds
        sets_record = target.is_record and adds
        certain = change.certain and not sets_record
        kind = "certain" if certain else "possible"
        intents[create_row(WriteIntent, (target.table, target.shared, change.keys, adds, kind))] = None
        if sets_record and not tool.read_only:
            intents[WriteIntent(target.table, target.shared, change.keys, False, "stale")] = None
    return list(intents)


def find_conflicting_calls(intents: list[WriteIntent], view: EvaluationContext) -> list[str]:
    """Return the running calls that have read something that `intents` would change."""

    def find_shared_conflicts() -> list[str]:
        """Return the running calls of any session that have read shared state that `intents` would change."""
        conflicts = (
            call
            for intent in intents
            if intent.shared
            for call, dependency in shared_calls.find_read_dependencies(view, intent.table, intent.keys)
            if _invalidates(intent, dependency)
        )
        return list(dict.fromkeys(conflicts))

    conflicting = [
        call
        for call, reservation in (view.get_reservations().items() if view.header.running else ())
        if any(
            not dependency.shared and _invalidates(intent, dependency)
            for dependency in reservation.read_dependencies
            for intent in intents
        )
    ]
    if shared_intents := [tuple(intent) for intent in intents if intent.shared]:
        conflicting += view.read_external("relied on", shared_intents, find_shared_conflicts)
    return list(dict.fromkeys(conflicting))


def _invalidates(intent: WriteIntent, dependency: ReadDependency) -> bool:
    """Return whether the write `intent` would change the value that `dependency` has read."""
    return (
        intent.table == dependency.table
        and intent.adds != dependency.truth
        and cells.keys_overlap(intent.keys, dependency.keys)
    )


def start_call(
    view: EvaluationContext,
    plan: CallPlan,
    request: CallRequest,
    fingerprint: str,
    claims: Sequence[usage.LimitClaim],
    repeatable: bool,
) -> str:
    """Reserve for an allowed call, store it as running, and return the gate's id for it.

    `view` must be the view that decided the call, because its reads become the call's dependencies.
    """
    rows, name = view.rows, request.tool
    token, policy_digest, call_count, epoch, running = view.header
    call, lease_expiry = f"{token}-{call_count}", view.now + LEASE_SECONDS
    intents, clocks = _begin_writes(view, plan.tool, request, call, lease_expiry) if plan.has_effects else _NO_WRITES
    # Taken after planning, since the effects read again at the outcome what they have read now.
    dependencies = _get_read_dependencies(view) if view.reads else ()
    charges = reserve_charges(view, claims) if claims else ()
    reservation = create_row(
        CallReservation,
        (lease_expiry, name, request.call_id if repeatable else None, fingerprint, dependencies, intents, charges),
    )
    view.save_header(
        create_row(SessionHeader, (token, policy_digest, call_count + 1, epoch, {**running, call: reservation}))
    )
    if (dependencies or intents or charges) and view.policy.has_shared_state and reservation.uses_shared_state:
        shared_calls.add_reservation(view, call, reservation)
    pending = (reservation, clocks, view.context, epoch)
    rows.put(
        "call",
        call,
        (name, request.encoded_args.decode(), request.call_id, view.now, "running", request.is_lookup, pending),
    )
    if rows.get("tracked", name) != plan.effect_signatures:
        migration.record_tracked_effects(view, plan.tool)
    if plan.tracks_origins:
        origins.record_call(view, plan.tool, request.args, request.is_lookup)
    return call


def _begin_writes(
    view: EvaluationContext, tool: Tool, request: CallRequest, call: str, lease_expiry: float
) -> tuple[Sequence[WriteIntent], dict[str, int]]:
    """Register the writes that `call` may make, and return them with the clock of each table before them."""
    intents = _predict_write_intents(view, tool, request, call)
    clocks = {e.target.table: cells.get_clock(view.get_scope(e.target.shared), e.target.table) for e in tool.effects}
    for intent in intents:
        cells.begin_write(view.get_scope(intent.shared), intent.table, intent.keys, intent.adds, call, lease_expiry)
    for intent in intents:
        if intent.shared:
            # Read again, since a wildcard write has merged the clocks of the table's keys.
            clocks[intent.table] = cells.get_clock(view.shared, intent.table)
            clocks |= cells.start_key_clock(view.shared, intent.table, intent.keys)
    return intents, clocks


def reserve_charges(view: EvaluationContext, claims: Sequence[usage.LimitClaim]) -> list[Charge]:
    """Add each of `claims` to its limit's usage, and return the charges. Metered limits are skipped."""
    return [usage.reserve_charge(c.limit, c.key, c.amount, view) for c in claims if not c.limit.meter]


def _predict_write_intents(view: EvaluationContext, tool: Tool, request: CallRequest, call: str) -> list[WriteIntent]:
    """Return the call's write intents. If evaluation exceeds the step limit, assume that it may write any key."""
    view.steps = 0
    try:
        changes = predict_effects(tool, request.args, view, is_lookup=request.is_lookup)
        save_prediction(tool, changes, call, view)
        return get_write_intents(tool, changes)
    except StepLimitError:
        return get_write_intents(
            tool, (EffectChange(effect, (None,) * len(effect.target.keys), False, None) for effect in tool.effects)
        )


def _get_read_dependencies(view: EvaluationContext) -> list[ReadDependency]:
    """Return the distinct facts and records that `view` has read with a known truth value."""
    distinct = {(d.table, d.shared, keys, truth): None for d, keys, truth, _ in view.reads if truth is not None}
    return [*map(_create_dependency, distinct)]


def find_expired_calls(view: EvaluationContext) -> list[str]:
    """Return this session's calls whose lease has expired, and release every expired reservation of shared state."""
    if view.policy.has_shared_state:
        shared_calls.release_expired_reservations(view)
    return [call for call, row in view.header.running.items() if row[0] <= view.now]


def mark_writes_lost(intents: Iterable[WriteIntent], call: str, view: EvaluationContext) -> None:
    """Mark the writes `intents` of `call` as having an unknown outcome, which makes their facts unknown."""
    for intent in intents:
        cells.mark_write_lost(view.get_scope(intent.shared), intent.table, intent.keys, intent.adds, call)
