"""Explains a limit that a call exceeds: when the call would fit, or which amount would."""

from functools import reduce

from gatekeeper.eligibility.formulas import Bound, Obstacle
from gatekeeper.expr import values
from gatekeeper.expr.nodes import Node
from gatekeeper.state import shared_calls
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.usage import LimitClaim
from gatekeeper.state.windows import ChargeWindow


def _compute_retry_after(claim: LimitClaim, view: EvaluationContext) -> tuple[float | None, list[str]]:
    """Return the seconds until `claim` fits the window, and the running calls whose failure would make it fit."""
    limit, key = claim.limit, claim.key
    if limit.shared:
        reserved = shared_calls.get_reserved_amounts(view, limit.table, key) if limit.amount else {}
    else:
        reserved = {
            call: charge.amount
            for call, reservation in view.get_reservations().items()
            for charge in reservation.charges
            if charge.table == limit.table and charge.key == key and not charge.is_count
        }
    released = claim._replace(used=reduce(values.subtract, reserved.values(), claim.used))
    calls = list(reserved) if released.fits else []
    if not (seconds := limit.window):
        return None, calls
    # The first charge that this keeps is the one whose expiry makes the claim fit.
    time = ChargeWindow(view.get_scope(limit.shared), limit.table, key).skip_charges(
        lambda time, used: view.now >= time + seconds or not claim._replace(used=used).fits
    )
    return None if time is None else time + seconds - view.now, calls


def _is_quotable(node: Node, view: EvaluationContext) -> bool:
    """Return whether `node`, which `view` has evaluated, depends only on what the model has been shown."""
    if "context" in node.referenced_names or "outside" in node.referenced_names:
        return False
    if "record" not in node.referenced_names:
        return True
    names = {part.value for part in node.walk_tree() if part.op == "record"}
    return all(source and view.was_shown(source) for record, _, _, source in view.reads if record.name in names)


def _describe_excess(claim: LimitClaim, amount: Node, view: EvaluationContext) -> str:
    """Return a sentence that says that the amount of `claim` exceeds the remainder of its limit.

    It includes only the numbers that the model may see.
    """
    limit, quotes_amount = claim.limit, _is_quotable(amount, view)
    subject = f"the amount of this call, {claim.amount:.15g}," if quotes_amount else "the amount of this call"
    if not _is_quotable(limit.maximum, view):
        return f"{subject} is more than the limit '{limit.name}' leaves"
    # The total in use would reveal the amounts of other sessions, or hidden amounts of this one.
    quotes_remainder = not claim.used or (quotes_amount and not limit.shared)
    remainder = f"the {claim.remaining:.15g} that remains" if quotes_remainder else "what remains"
    return f"{subject} is more than {remainder} of the limit '{limit.name}' ({claim.maximum:.15g})"


def build_limit_obstacle(claim: LimitClaim, view: EvaluationContext) -> Obstacle:
    """Return the obstacle that says why `claim` does not fit, and whether waiting or a smaller amount would help."""
    limit = claim.limit
    amounts = {"amount": claim.amount, "used": claim.used, "max": claim.maximum}
    obstacle = Obstacle("spent", f"the limit '{limit.name}' is used up", amounts)
    if limit.amount:
        obstacle.text = f"the amount is over what the limit '{limit.name}' leaves"
        obstacle.sentence = _describe_excess(claim, limit.amount, view)
    if claim._replace(used=0).fits:
        obstacle.retry_after, obstacle.calls = view.read_external(
            f"{limit.table}/relief", claim[1:], lambda: _compute_retry_after(claim, view)
        )
        if obstacle.retry_after is not None or obstacle.calls:
            obstacle.kind = "wait"
            return obstacle
    if (
        limit.amount
        and limit.amount.is_argument_derived
        and (available := claim.maximum if limit.window else claim.remaining)
    ):
        obstacle.kind, obstacle.text = (
            "arguments",
            f"`{limit.amount.text}` is over what the limit '{limit.name}' leaves",
        )
        # The usage of other sessions must not be disclosed to the model.
        quotable = limit.maximum.op == "const" and (available == claim.maximum or not limit.shared)
        obstacle.bound = Bound(limit.amount.argument or limit.amount.text, "<=", available, quotable)
    return obstacle
