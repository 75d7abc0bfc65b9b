"""Encode a policy's verdict on one call as formulas, mirroring the engine's rule and limit checks."""

from collections.abc import Hashable
from typing import NamedTuple

from gatekeeper.analysis.smt import schemas
from gatekeeper.analysis.smt.expressions import ExpressionEncoder
from gatekeeper.analysis.smt.interning import ExpressionInterner
from gatekeeper.analysis.smt.symbolic_state import LOW_PRIORITY, MEDIUM_PRIORITY
from gatekeeper.analysis.smt.terms import Term, encode_and, encode_or
from gatekeeper.analysis.smt.tools import encode_guard_applies, get_glob_patterns
from gatekeeper.policy.model import Limit, Policy, Rule, Tool

# A witness should preferably reach a limit within this many calls.
PREFERRED_MAX_CALLS = 20


class GuardEncoding(NamedTuple):
    """Formulas for the result of one rule, limit or admission check on the call."""

    passes: Term
    # Whether an approval could not get the call past it.
    denies: Term
    # Whether it is true or false. A witness that relies on a missing field is less informative.
    is_definite: Term = "true"


def compute_charge_signature(limit: Limit, policy: Policy, interner: ExpressionInterner) -> Hashable:
    """Return a key for the settings of `limit` that determine how much is charged, and to which total."""
    nodes = (interner.intern_expression(node, policy) for node in (limit.when, limit.amount, limit.by))
    return limit.name, limit.shared, limit.meter, *nodes


def compute_guard_signature(
    guard: Rule | Limit, policy: Policy, interner: ExpressionInterner, name: str | None
) -> Hashable:
    """Return a key for `guard` such that guards with equal keys give the same verdict."""
    if isinstance(guard, Rule):
        return (
            interner.intern_expression(guard.condition, policy),
            guard.asks,
            name is None and tuple(get_glob_patterns(guard)),
        )
    bound = interner.intern_expression(guard.maximum, policy), guard.window, frozenset(guard.tools)
    return compute_charge_signature(guard, policy, interner), bound, guard.asks


def encode_admission(encoder: ExpressionEncoder, tool: Tool | None) -> GuardEncoding:
    """Encode the schema and unlisted-tool checks. `tool` is None if the policy always denies it."""
    if tool is None:
        return GuardEncoding("false", "true")
    arguments_valid = encoder.state.define_term(schemas.encode_arguments_valid(encoder.state, tool.parameters), "Bool")
    return GuardEncoding(
        "false" if requires_unlisted_approval(encoder.policy, tool) else arguments_valid, f"(not {arguments_valid})"
    )


def requires_unlisted_approval(policy: Policy, tool: Tool) -> bool:
    """Return whether `tool` is unlisted and `policy` requires approval for unlisted tools."""
    return not tool.is_listed and policy.unlisted_tools == "ask"


def encode_guard(encoder: ExpressionEncoder, guard: Rule | Limit, name: str | None) -> GuardEncoding:
    """Encode the result of `guard` on a call of the tool `name`."""
    encoder.state.solver.check_deadline()
    if isinstance(guard, Rule):
        value = encoder.encode_condition(guard.condition)
        passes, is_error, is_definite = f"(= {value} yes)", f"(= {value} error)", f"(is-boolean {value})"
    else:
        passes, is_error = _encode_limit(encoder, guard)
        is_definite = f"(not {is_error})"
    covered = encode_guard_applies(encoder.state, guard, name)
    return GuardEncoding(
        f"(=> {covered} {passes})", f"(and {covered} {is_error if guard.asks else f'(not {passes})'})", is_definite
    )


def _encode_limit(encoder: ExpressionEncoder, limit: Limit) -> tuple[Term, Term]:
    """Return formulas for whether the call passes `limit`, and whether the limit cannot be evaluated.

    The remaining capacity is not rounded. Rounding preserves order, and with an unconstrained total only order matters.
    """
    state = encoder.state
    applies = encoder.encode_condition(limit.when) if limit.when else "yes"
    amount = encoder.encode_value(limit.amount, {}) if limit.amount else state.encode_constant(0 if limit.meter else 1)
    maximum = encoder.encode_value(limit.maximum, {})
    key = f"(key {encoder.encode_value(limit.by, {})})" if limit.by else state.encode_constant("")
    quantities = (f"(and (is-number {term}) (>= (number {term}) 0.0))" for term in (amount, maximum))
    is_evaluable = encode_and([f"(= {applies} yes)", f"(is-text {key})", *quantities])
    charged, capacity, used = f"(number {amount})", f"(number {maximum})", _encode_usage(encoder, limit, key)
    within_limit = (
        f"(< {used} {capacity})" if limit.meter else f"(or (= {charged} 0.0) (<= (+ {used} {charged}) {capacity}))"
    )
    state.add_soft_constraint(f"(= {used} 0.0)", LOW_PRIORITY)
    if limit.amount:
        state.add_soft_constraint(
            encode_or(f"(= {used} (* {calls}.0 {charged}))" for calls in range(PREFERRED_MAX_CALLS)), MEDIUM_PRIORITY
        )
    return f"(or (= {applies} no) (and {is_evaluable} {within_limit}))", f"(not (or (= {applies} no) {is_evaluable}))"


def _encode_usage(encoder: ExpressionEncoder, limit: Limit, key: Term) -> Term:
    """Return a term for the usage of `limit` at `key`, ordered against the other policy's version of it."""
    state, charge_signature = encoder.state, compute_charge_signature(limit, encoder.policy, encoder.interner)
    used = state.declare_uninterpreted((charge_signature, limit.window, frozenset(limit.tools)), key, sort="Real")
    state.add_axiom(f"(>= {used} 0.0)")
    if limit.name in state.limit_totals:
        other, other_signature, other_used = state.limit_totals[limit.name]
        for wider, narrower, order in ((limit, other, ">="), (other, limit, "<=")):
            if charge_signature == other_signature and _has_wider_scope(wider, narrower):
                state.add_axiom(f"({order} {used} {other_used})")
    state.limit_totals[limit.name] = limit, charge_signature, used
    return used


def _has_wider_scope(limit: Limit, other: Limit) -> bool:
    """Return whether the window and tools of `limit` include those of `other`."""
    longer = limit.window is None or (other.window is not None and limit.window >= other.window)
    return longer and set(limit.tools) >= set(other.tools)
