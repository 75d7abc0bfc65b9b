"""The state s = (m, o, r, q) as a frozen snapshot.

- m, memory: facts (`cells`), calls (`calls`, `outcomes`) and user messages (`inputs`, `mentions`).
- o, observations: records (`cells`), written by `effects`.
- r, restrictions: the context, limit totals (`usage`) and `approvals`.
- q, the goal: an expression, parsed by `inputs`.
"""

from collections.abc import Container
from datetime import UTC, datetime
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict

from gatekeeper.expr.unknown import format_state_reference
from gatekeeper.state import approvals, cells, usage
from gatekeeper.state.approvals import Approval
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import copy_as_json
from gatekeeper.state.rows import CallRow, CallStatus


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class CallSummary(_FrozenModel):
    """One call of the session, and its outcome so far."""

    call: str
    call_id: str | None
    tool: str
    args: dict[str, Any]
    time: datetime
    outcome: CallStatus
    look_up: bool


class Memory(_FrozenModel):
    """m: what has happened in the session."""

    messages: tuple[str, ...]
    calls: tuple[CallSummary, ...]
    # By name, as in "refunded('A1')": true, or None while unknown. A fact that is not listed is false,
    # and so is listed as false only where it is an exception to a `_` entry.
    facts: dict[str, bool | None]


class Observation(_FrozenModel):
    """One entry of o: a record's value, and the call that reported it."""

    value: Any
    call: str
    time: datetime


class Restrictions(_FrozenModel):
    """r: the context, limit usage and approvals that constrain the session."""

    context: dict[str, Any]
    # By limit and then by key ("" without `by`), how much is used.
    limits: dict[str, dict[str, float]]
    approvals: tuple[Approval, ...]


class State(_FrozenModel):
    """A session's state s = (m, o, r, q)."""

    memory: Memory
    # By name, as in "order['A1']": the records that are known.
    observations: dict[str, Observation]
    restrictions: Restrictions
    goal: str | None


def take_snapshot(view: EvaluationContext, goal: str | None) -> State:
    """Return a frozen copy of the whole state in `view`, with `goal` as q."""
    facts: dict[str, bool | None] = {}
    observations = {}
    for declaration in view.policy.declarations.values():
        rows = view.get_scope(declaration.shared)
        cells_by_keys = {
            keys: view.read_cell(declaration, keys) for keys in cells.list_stored_keys(rows, declaration.table)
        }
        has_exceptions = any(None in keys and truth is not False for keys, (truth, _, _) in cells_by_keys.items())
        for keys, (truth, _, source) in cells_by_keys.items():
            name = format_state_reference(declaration.name, keys, record=declaration.is_record)
            if declaration.is_record and truth:
                value, call, time, _ = source
                observations[name] = Observation(value=copy_as_json(value)[0], call=call, time=_to_datetime(time))
            elif not declaration.is_record and (truth is not False or has_exceptions):
                facts[name] = truth
    usage_by_limit = {
        limit.name: {
            key: usage.get_usage(limit, key, view)
            for key, _ in view.get_scope(limit.shared).scan(limit.table)
            if type(key) is str
        }
        for limit in view.policy.limits.values()
    }
    session_approvals = [
        approvals.get_approval(view.shared, approval_id, view.now)
        for approval_id in approvals.list_session_approval_ids(view.rows)
    ]
    running = view.get_reservations()
    call_rows = sorted(view.rows.scan("call"), key=lambda row: int(row[0].rpartition("-")[2]))
    return State(
        memory=Memory(
            messages=tuple(view.get_user_messages()),
            calls=tuple(_summarize_call(call, CallRow(*row), running) for call, row in call_rows),
            facts=facts,
        ),
        observations=observations,
        restrictions=Restrictions(
            context=copy_as_json(view.context)[0], limits=usage_by_limit, approvals=tuple(session_approvals)
        ),
        goal=goal,
    )


def _summarize_call(call: str, row: CallRow, running: Container[str]) -> CallSummary:
    """Return the summary of `call` from its `row`. It is "lost" if unfinished and not in `running`."""
    lease_expired = row.status == "running" and call not in running
    return CallSummary(
        call=call,
        call_id=row.call_id,
        tool=row.tool,
        args=orjson.loads(row.args),
        time=_to_datetime(row.time),
        outcome="lost" if lease_expired else row.status,
        look_up=row.look_up,
    )


def _to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
