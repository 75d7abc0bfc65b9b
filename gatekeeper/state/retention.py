"""Which idle sessions must outlive `expire`, because deleting them would lose state that is still in force."""

from gatekeeper.policy.model import Limit, Policy
from gatekeeper.state import approvals
from gatekeeper.state.rows import EnumerableRows, Rows
from gatekeeper.state.view import StateView
from gatekeeper.state.windows import ChargeWindow

# By limit table, its window in seconds, or 0. The `expire` command has no policy to read it from.
_WINDOWS = "window"
# Version 0.1.0 stored no windows.
_ASSUMED_WINDOW = 366 * 86400


def save_window(rows: Rows, limit: Limit) -> None:
    """Store the window of `limit` in a session's `rows`."""
    if rows.get(_WINDOWS, limit.table) != (window := limit.window or 0):
        rows.put(_WINDOWS, limit.table, window)


def update_windows(view: StateView) -> None:
    """Replace the session's stored windows with those of `view.policy`."""
    stored = dict(view.rows.scan(_WINDOWS))
    for limit in view.policy.limits.values():
        if limit.table in stored:
            save_window(view.rows, limit)


def must_retain(policy: Policy, now: float, rows: EnumerableRows, shared: Rows) -> bool:
    """Return whether the session in `rows` has a running call, a charge inside a window, or an open approval."""
    if StateView(policy, (rows, shared), {}, now).get_reservations() or _has_windowed_charge(policy, now, rows):
        return True
    statuses = (
        approvals.get_approval(shared, approval_id, now).status
        for approval_id in approvals.list_session_approval_ids(rows)
    )
    return any(status in ("pending", "approved") for status in statuses)


def _has_windowed_charge(policy: Policy, now: float, rows: EnumerableRows) -> bool:
    """Return whether a limit in the session's `rows` has usage that is still inside its window at `now`."""
    declared = {limit.table: limit.window or 0 for limit in policy.limits.values()}
    for table in rows.list_tables("limit:"):
        known = [window for window in (rows.get(_WINDOWS, table), declared.get(table)) if window is not None]
        if window := max(known, default=_ASSUMED_WINDOW):
            # The other rows, whose keys are tuples, hold older charges.
            keys = [key for key, _ in rows.scan(table) if type(key) is str]
            if any(ChargeWindow(rows, table, key).expire_charges(window, now) for key in keys):
                return True
    return False
