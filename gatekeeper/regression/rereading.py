"""Plans to read a record again when a test fails on a value that may have changed.

A record may have changed if it is volatile, or if the user has written since it was read. Only plans treat it as
unknown: a verdict always uses the stored value.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gatekeeper.eligibility.formulas import PlanLiteral
from gatekeeper.policy.model import Declaration
from gatekeeper.regression import actions, parameters
from gatekeeper.regression.plans import Step
from gatekeeper.regression.problem import format_literal
from gatekeeper.state import cells, dialogue
from gatekeeper.state.evaluation import EvaluationContext


class RereadingView(EvaluationContext):
    """The state of `view` without the records in `delays`, which maps each to the seconds until its next read."""

    def __init__(self, view: EvaluationContext, delays: Mapping[PlanLiteral, float]) -> None:
        # The reads stay shared with `view`, because they determine which values a message must withhold.
        vars(self).update(vars(view))
        self.delays = delays

    def fork(self) -> "RereadingView":
        """Return a fork of the underlying view that hides the same records."""
        return RereadingView(super().fork(), self.delays)

    def get_served_delays(self, steps: Iterable[Step]) -> dict[PlanLiteral, float]:
        """Return the entries of `delays` for the records that `steps` read."""
        served = {text for step in steps for text in step.serves}
        return {literal: delay for literal, delay in self.delays.items() if format_literal(literal, self) in served}

    def read_cell(self, declaration: Declaration, keys: cells.Keys) -> Sequence[Any]:
        """Return the stored (truth, running calls, source), with a truth of None for a record in `delays`."""
        truth, running, source = super().read_cell(declaration, keys)
        return None if (declaration.name, keys, True) in self.delays else truth, running, source


def hide_outdated_records(view: EvaluationContext, failed_reads: Iterable[Any]) -> RereadingView | None:
    """Return `view` without those records in `failed_reads` that should be read again, or None if there are none."""
    delays = {}
    for declaration, keys, _, source in failed_reads:
        literal = PlanLiteral(declaration.name, keys, True)
        if dialogue.precedes_user_message(view, source) and _has_concrete_read(literal, view):
            delays[literal] = 0.0
        elif declaration.poll_interval:
            delays[literal] = max(cells.Source(*source).time + declaration.poll_interval - view.now, 0.0)
    return RereadingView(view, delays) if delays else None


def _has_concrete_read(literal: PlanLiteral, view: EvaluationContext) -> bool:
    """Return whether a read-only call whose arguments are all known can report the record `literal`."""
    return any(
        actions.is_concrete(parameters.complete_arguments(tool, bound_args, view))
        for tool, effect in view.policy.producers.get((literal.name, True), ())
        if tool.read_only
        for bound_args in actions.generate_bindings(tool, effect, literal, view)
    )
