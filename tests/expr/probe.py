"""The value of a condition, as far as the public API shows it."""

import json

from gatekeeper import Gate


def create_gate(source, **sections):
    rules = {"holds": {"tools": ["t"], "require": source}, "fails": {"tools": ["t"], "require": f"not (\n{source}\n)"}}
    return Gate.from_text(json.dumps({"tools": {"t": {}}, "rules": rules, **sections}, ensure_ascii=False))


def evaluate_condition(session, args):
    """True or False, or None where neither the condition nor its negation passes."""
    return {("fails",): True, ("holds",): False, ("holds", "fails"): None}[tuple(session.preview("t", args).rules)]
