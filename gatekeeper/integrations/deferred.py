"""Deferred calls: the application supplies the result later, possibly in another process.

Until then the call's outcome is "lost".
"""

from typing import Any

from gatekeeper.execution.drivers import IoGenerator
from gatekeeper.execution.invoke import record_outcome, run_store_operation
from gatekeeper.integration_state import StateTable
from gatekeeper.integrations.suspended_calls import CallKey
from gatekeeper.session import Session

# Maps a CallKey to the gate's id for the call. Rows are kept, since a result may be supplied more than once.
_DEFERRED_CALLS = StateTable[str]("deferred calls")


def register_call(session: Session, key: CallKey) -> IoGenerator[None]:
    """Mark the running call `key` as deferred.

    If several running calls match, a result supplied later is applied to none of them.
    """
    running = yield from run_store_operation(session, session.running)
    matches = [call.call for call in running if (call.tool, call.call_id) == key]
    yield from _store_gate_call(session, key, matches[0] if len(matches) == 1 else "")


def find_call(session: Session, key: CallKey) -> IoGenerator[str | None]:
    """Return the gate's id for the deferred call `key`: "" if ambiguous, None if not deferred."""
    return (yield from run_store_operation(session, session.integration_state.get_value, _DEFERRED_CALLS, str(key)))


def unregister_call(session: Session, key: CallKey) -> IoGenerator[None]:
    """Delete the entry for `key`, so that a new call's result is not applied to an earlier call."""
    if (yield from find_call(session, key)) is not None:
        yield from _store_gate_call(session, key, None)


def record_result(session: Session, key: CallKey, result: Any, *, failed: bool) -> IoGenerator[None]:
    """Record `result` as the outcome of the deferred call `key`, if there is one."""
    if gate_call := (yield from find_call(session, key)):
        yield from record_outcome(session, gate_call, result, error=failed)


def _store_gate_call(session: Session, key: CallKey, gate_call: str | None) -> IoGenerator[None]:
    """Store `gate_call` as the gate's id for the deferred call `key`; None deletes the entry."""
    yield from run_store_operation(session, session.integration_state.set_value, _DEFERRED_CALLS, str(key), gate_call)
