"""Usage of limits: counts and sums, reserved when a call is allowed, and released or kept by its outcome."""

from typing import Any, NamedTuple

from gatekeeper.expr import values
from gatekeeper.expr.compiler import compile_condition, compile_expression, error_to_unknown
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import Unknown, merge_unknowns
from gatekeeper.policy.model import Limit
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.retention import save_window
from gatekeeper.state.rows import Charge, Rows
from gatekeeper.state.view import StateView
from gatekeeper.state.windows import ChargeWindow


class LimitClaim(NamedTuple):
    """The `amount` that a call requests of a limit, with the limit's maximum and current usage."""

    limit: Limit
    key: str
    amount: float
    maximum: float
    used: float

    @property
    def remaining(self) -> float:
        """The unused amount of the limit before this call."""
        return max(values.subtract(self.maximum, self.used), 0)

    @property
    def remaining_after(self) -> float:
        """The unused amount of the limit after this call."""
        return max(values.subtract(self.remaining, self.amount), 0)

    @property
    def fits(self) -> bool:
        """Whether the call stays within the limit."""
        if self.limit.meter:
            return self.used < self.maximum
        return self.amount <= self.remaining


def _evaluate_quantity(node: Node, args: dict[str, Any], view: EvaluationContext) -> Any:
    """Evaluate `node` to a non-negative number, or to Unknown."""
    value = compile_expression(node)(args, view)
    if type(value) is Unknown or (type(value) in values.NUMBER_TYPES and value >= 0):
        return value
    return error_to_unknown(node, values.EvaluationError("expected a number that is not negative"))


def _evaluate_key(limit: Limit, args: dict[str, Any], view: EvaluationContext) -> str | Unknown:
    """Evaluate the `by` expression of `limit` to a key; the empty string if it has none."""
    if limit.by is None:
        return ""
    key = compile_expression(limit.by)(args, view)
    try:
        return key if type(key) is Unknown else values.to_key_string(key)
    except values.EvaluationError as error:
        return error_to_unknown(limit.by, error)


def evaluate_claim(limit: Limit, args: dict[str, Any], view: EvaluationContext) -> LimitClaim | Unknown | None:
    """Return the claim that a call with `args` makes on `limit`, or None if the limit does not apply."""
    applies = compile_condition(limit.when)(args, view) if limit.when else True
    if applies is False:
        return None
    amount = _evaluate_quantity(limit.amount, args, view) if limit.amount else 0 if limit.meter else 1
    operands = applies, _evaluate_key(limit, args, view), amount, _evaluate_quantity(limit.maximum, args, view)
    if Unknown in map(type, operands):
        return merge_unknowns(operands)
    _, key, amount, maximum = operands
    assert type(key) is str
    total = (
        view.read_external(limit.table, key, lambda: get_usage(limit, key, view))
        if limit.shared
        else get_usage(limit, key, view)
    )
    return LimitClaim(limit, key, amount, maximum, total)


def get_usage(limit: Limit, key: str, view: StateView, rows: Rows | None = None) -> float:
    """Return the amount of `limit` that `key` has used within the window."""
    if rows is None:
        rows = view.get_scope(limit.shared)
    if limit.window:
        return ChargeWindow(rows, limit.table, key).expire_charges(limit.window, view.now)
    head = rows.get(limit.table, key)
    return head[0] if head else 0


def reserve_charge(limit: Limit, key: str, amount: float, view: StateView) -> Charge:
    """Add `amount` to the usage of `limit` under `key`, and remove the charges that have left the window."""
    rows, table = view.get_scope(limit.shared), limit.table
    window = ChargeWindow(rows, table, key)
    if limit.window:
        window.expire_charges(limit.window, view.now)
        index = window.append_charge(view.now, amount)
    else:
        # One entry holds every charge, dated by the latest, in case a reload adds a window.
        index = window.merge_charge(view.now, amount)
    window.save_rows()
    if not limit.shared:
        save_window(rows, limit)
    return Charge(table, limit.shared, key, index, amount, limit.amount is None)


def release_charge(charge: Charge, view: StateView) -> None:
    """Subtract `charge` from its limit, unless it has already left the window."""
    window = ChargeWindow(view.get_scope(charge.shared), charge.table, charge.key)
    window.release_charge(charge.row_index, charge.amount)
    window.save_rows()


def charge_meter(meter: str, amount: float, view: EvaluationContext) -> None:
    """Charge `amount` to every limit on `meter`. Raise ValueError, charging nothing, if any cannot be charged."""
    limits = [limit for limit in view.policy.limits.values() if limit.meter == meter]
    if not limits:
        raise ValueError(f"no limit has `meter: {meter}`")
    if type(amount) not in values.NUMBER_TYPES or not 0 <= amount < 1e300:
        raise ValueError(f"{meter} must be a non-negative number, not {amount!r:.40}")
    for limit in limits:
        key = _evaluate_key(limit, {}, view)
        if not isinstance(key, str):
            raise ValueError(f"the limit '{limit.name}' cannot be charged: its `by` expression has no value")
        reserve_charge(limit, key, amount, view)
