"""Evaluate a single condition through a gate."""

from functools import cache

from gatekeeper import Gate


@cache
def _create_gate(condition):
    return Gate.from_text(f"tools:\n  t:\nrules:\n  r:\n    tools: t\n    require: |\n      {condition}")


def preview_condition(condition, context=None, **args):
    decision = _create_gate(condition).session(context=context or {}).preview("t", args)
    assert decision.error is None
    return decision


def evaluate_condition(condition, context=None, **args):
    """True, False, "unknown" or "error"."""
    decision = preview_condition(condition, context, **args)
    state = True if decision.allowed else decision.reasons[0].state
    return False if state == "false" else state
