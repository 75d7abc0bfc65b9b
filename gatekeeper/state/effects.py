"""Evaluates a call's effects, before or after its result is known, and writes them to facts and records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gatekeeper.expr.compiler import bind_loop_variables, compile_condition, compile_expression, evaluate_keys
from gatekeeper.expr.unknown import Unknown
from gatekeeper.policy.model import Effect, Tool
from gatekeeper.state import cells
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import PayloadError, copy_as_json
from gatekeeper.state.rows import Keys, Rows, WriteIntent, create_row

UNKNOWN_RESULT = Unknown(())
# The names whose values may differ between the start of a call and its outcome.
_CHANGED_BY_CALL = frozenset({"result", "text", "fact", "record", "calls", "repeats", "origin", "exposed_to"})
_PREDICTION_KEY = b"prediction"


class EffectChange(NamedTuple):
    """One evaluated effect: its keys, its value, and whether it certainly applies."""

    effect: Effect
    # None for a wildcard, or for a key whose value is unknown.
    keys: Keys
    # False if an unknown condition, key or value leaves open whether this happens.
    certain: bool
    value: Any


def bind_outcome(view: EvaluationContext, result: Any = UNKNOWN_RESULT, text: Any = UNKNOWN_RESULT) -> None:
    """Bind the variables `result` and `text` for the evaluation of effects."""
    view.variables["result"], view.variables["text"] = result, text


def iterate_effect(effect: Effect, args: dict[str, Any], view: EvaluationContext) -> Iterator[bool]:
    """Bind the loop variables of `effect` to each item in turn.

    Yield True for each item, and False for an iteration that stands for unknown items.
    """
    if effect.loop is None:
        yield True
        return
    for unknown in bind_loop_variables(*effect.loop, args, view):
        if unknown is not None:
            _bind_unknown(effect.loop[0], view)
        yield unknown is None


def _bind_unknown(slots: Any, view: EvaluationContext) -> None:
    """Bind each loop variable in `slots` to an unknown value."""
    if type(slots) is int:
        view.variables[slots] = UNKNOWN_RESULT
    else:
        for slot in slots:
            _bind_unknown(slot, view)


def evaluate_effects(
    tool: Tool, args: dict[str, Any], view: EvaluationContext, *, is_lookup: bool = False
) -> list[EffectChange]:
    """Return the changes that the effects of `tool` make for `args`.

    Every expression reads the state from before the call. A look-up changes no facts.
    """
    changes = []
    for effect in tool.effects:
        if is_lookup and not effect.target.is_record:
            continue
        condition = compile_condition(effect.condition) if effect.condition else None
        for certain in iterate_effect(effect, args, view) if effect.loop else (True,):
            applies = condition(args, view) if condition else True
            if applies is False:
                continue
            keys, unknown = evaluate_keys(effect.node, args, view)
            value = compile_expression(effect.value)(args, view) if effect.value else None
            if value is None and effect.value and effect.value.op == "variable" and effect.value.value == "result":
                value = UNKNOWN_RESULT  # a tool that returns nothing has reported nothing
            certain = certain and applies is True and unknown is None and type(value) is not Unknown
            if unknown is not None:
                keys = tuple(key if type(key) is str else None for key in keys)
            changes.append(create_row(EffectChange, (effect, keys, certain, value)))
    return changes


def predict_effects(
    tool: Tool, args: dict[str, Any], view: EvaluationContext, *, is_lookup: bool = False
) -> list[EffectChange]:
    """Return the changes that a call would make, with its result treated as unknown."""
    bind_outcome(view)
    return evaluate_effects(tool, args, view, is_lookup=is_lookup)


def save_prediction(tool: Tool, changes: list[EffectChange], call: str, view: EvaluationContext) -> None:
    """In a transcript's replay, keep the predicted `changes` of `call` if its outcome would compute the same.

    There the outcome follows at once, with the same clock and disk.
    """
    if view.external_cache is None:
        return
    for effect in tool.effects:
        for node in (*effect.node.children, effect.loop and effect.loop[1], effect.condition, effect.value):
            if node and not node.referenced_names.isdisjoint(_CHANGED_BY_CALL):
                return
    view.external_cache[_PREDICTION_KEY] = call, changes


def get_saved_prediction(call: str, view: EvaluationContext) -> list[EffectChange] | None:
    """Return the changes that `save_prediction` kept for `call`, or None."""
    saved_call, changes = (view.external_cache or {}).get(_PREDICTION_KEY, (None, None))
    return changes if saved_call == call else None


class CellWrite(NamedTuple):
    """A write to one fact or record."""

    table: str
    shared: bool
    keys: Keys
    adds: bool
    # If false, the write leaves the cell unknown.
    certain: bool
    value: Any = None
    # A record that a read-only tool reports, which a more recent call may already have reported.
    is_observation: bool = False


def build_writes(tool: Tool, changes: Iterable[EffectChange]) -> list[CellWrite]:
    """Convert the `changes` of a finished call of `tool` into cell writes."""
    writes: list[CellWrite] = []
    # A loop often repeats a key. Only an effect in between could make the repeat matter.
    repeated_effect = None
    written: set[tuple[Keys, bool]] = set()
    for effect, keys, certain, value in changes:
        target = effect.target
        if effect is not repeated_effect:
            repeated_effect, written = effect, set()
        if not (target.is_record and effect.adds):
            if (keys, certain) not in written:
                written.add((keys, certain))
                write = (target.table, target.shared, keys, effect.adds, certain, None, False)
                writes.append(create_row(CellWrite, write))
            continue
        # A part of the result is JSON already. Anything computed may be a set or a time.
        if certain and effect.value and effect.value.get_field_path("result") is None:
            try:
                value = copy_as_json(value)[0]
            except PayloadError:
                certain = False
        if not tool.read_only:
            writes.append(CellWrite(target.table, target.shared, keys, False, certain))
        if certain:
            writes.append(create_row(CellWrite, (target.table, target.shared, keys, True, True, value, tool.read_only)))
    return writes


def get_guaranteed_writes(intents: Iterable[WriteIntent], writes: Iterable[CellWrite]) -> list[CellWrite]:
    """Return the writes that were certain when the call began but are missing from `writes`.

    They are missing if the state or the policy changed while the call ran, or if its effects were not evaluated again.
    """
    missing = {intent[:4]: None for intent in intents if intent.kind == "certain"}
    for write in writes if missing else ():
        if write.certain:
            missing.pop(write[:4], None)
    return [create_row(CellWrite, (*cell, True, None, False)) for cell in missing] if missing else []


def get_uncertain_deletes(intents: Iterable[WriteIntent]) -> list[CellWrite]:
    """Return the clears and forgets that a failed call may have made before it failed."""
    return [CellWrite(*intent[:4], False) for intent in intents if not intent.adds and intent.kind != "stale"]


def apply_writes(
    view: EvaluationContext,
    writes: Sequence[CellWrite],
    clocks: Mapping[str, int],
    call: str,
    start_time: float,
    *,
    shown: bool,
) -> bool:
    """Apply the `writes` of `call`, and return whether any fact or record may have changed.

    `clocks` holds the clock of each table, and of each shared key that has its own, at the start of the call.
    """
    # Detect all conflicts before writing, so that a call's own writes never conflict with each other.
    pending = []
    for write in writes:
        table, shared, keys, adds, _, _, is_observation = write
        if shared:
            rows, start = view.shared, cells.get_start_clock(clocks, table, keys)
        else:
            rows, start = view.rows, clocks.get(table, 0)
        if not (is_observation and cells.has_newer_read(rows, table, keys, start, start_time)):
            conflict_start = start if cells.has_conflicting_write(rows, table, keys, adds, start) else None
            pending.append((write, rows, conflict_start, _read_current_value(rows, table, keys, view.now)))
    is_last_cell_changed = False
    for (table, _, keys, adds, certain, value, _), rows, conflict_start, previous in pending:
        if certain:
            source = create_row(cells.Source, (value, call, start_time, shown))
            cells.write_cell(rows, table, keys, adds, conflict_start, source)
        else:
            cells.write_uncertain(rows, table, keys, adds)
        # A false cell is true or unknown after an add, and nothing undoes the last write.
        is_last_cell_changed = adds and previous[0] is False
    return is_last_cell_changed or any(
        None in write.keys or _read_current_value(rows, write.table, write.keys, view.now) != previous
        for write, rows, _, previous in pending
    )


def _read_current_value(rows: Rows, table: str, keys: Keys, now: float) -> tuple[bool | None, Any]:
    """Return the truth value and the record value, at `now`, of the cell `keys` in `table`."""
    truth, _, source = cells.read_cell(rows, table, keys, now)
    return truth, source[0] if truth and source else None
