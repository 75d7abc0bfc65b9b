"""An SMT-LIB interface to z3 that observes a time budget."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gatekeeper.analysis.smt.semantics import PRELUDE
from gatekeeper.analysis.smt.terms import Term, parse_solver_output
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.extras import require_extra

with require_extra("solver"):
    import z3

QUERY_TIMEOUT_SECONDS = 5.0


class SolverUnknownError(Exception):
    """The solver timed out or returned `unknown`."""


class Solver:
    """An incremental z3 context with the expression language's prelude loaded."""

    def __init__(self, budget: TimeBudget) -> None:
        self.budget = budget
        self._context = z3.Context()
        self.run_commands("(set-option :produce-unsat-cores true)" + PRELUDE)

    def run_commands(self, commands: str) -> str:
        """Evaluate the SMT-LIB `commands` and return z3's output."""
        return str(z3.Z3_eval_smtlib2_string(self._context.ref(), commands))

    @contextmanager
    def push_scope(self) -> Iterator[None]:
        """Discard the declarations and assertions made in the block when it exits."""
        self.check_deadline()
        self.run_commands("(push)")
        try:
            yield
        finally:
            self.run_commands("(pop)")

    def check_deadline(self) -> None:
        """Raise SolverUnknownError if the time budget is exhausted."""
        if not self.budget.seconds_left:
            raise SolverUnknownError

    def find_unsat_core(self, assumptions: Sequence[Term]) -> list[Term] | None:
        """Return an unsatisfiable subset of `assumptions`, or None if they are satisfiable.

        Raise SolverUnknownError if the solver cannot decide.
        """
        self.check_deadline()
        milliseconds = int(min(QUERY_TIMEOUT_SECONDS, self.budget.seconds_left) * 1000) + 1
        # The limit is lifted again, since z3 would also cut short a `push` or an `assert`.
        query = f"(set-option :timeout {milliseconds})(check-sat-assuming ({' '.join(assumptions)}))"
        status = self.run_commands(query + "(set-option :timeout 4294967295)").strip()
        if status == "sat":
            return None
        if status != "unsat":
            # While it works, z3 intercepts Ctrl-C.
            if "keyboard" in self.run_commands("(get-info :reason-unknown)"):
                raise KeyboardInterrupt
            raise SolverUnknownError
        core = set(parse_solver_output(self.run_commands("(get-unsat-core)")))
        return [assumption for assumption in assumptions if assumption in core]

    def find_minimal_core(self, assumptions: Sequence[Term], background: Sequence[Term] = ()) -> list[Term] | None:
        """Return an irreducible subset of `assumptions` that contradicts `background`, or None."""
        core = self.find_unsat_core([*background, *assumptions])
        if core is None:
            return None
        needed = [assumption for assumption in core if assumption not in background]
        for assumption in needed[::-1]:
            rest = [other for other in needed if other != assumption]
            if self.find_unsat_core([*background, *rest]) is not None:
                needed = rest
        return needed

    def find_minimum_core(
        self, assumptions: Sequence[Term], background: Sequence[Term], size_limit: int
    ) -> list[Term] | None:
        """Return a smallest subset of `assumptions` that contradicts `background`.

        Return None if there is none with fewer than `size_limit` members.
        """
        # Removing any one of these sets makes the rest satisfiable, so every core intersects each set.
        correction_sets: list[list[Term]] = []

        def extend_core(chosen: list[Term], remaining_size: int) -> list[Term] | None:
            """Return an unsat core made of `chosen` and at most `remaining_size` more assumptions, or None."""
            self.check_deadline()
            correction_set = next(
                (correction_set for correction_set in correction_sets if set(correction_set).isdisjoint(chosen)), None
            )
            if correction_set is None:
                if self.find_unsat_core([*background, *chosen]) is not None:
                    return chosen
                correction_sets.append(correction_set := [])
                while (
                    core := self.find_unsat_core(
                        [*background, *(assumption for assumption in assumptions if assumption not in correction_set)]
                    )
                ) is not None:
                    correction_set.append(
                        next(
                            assumption
                            for assumption in core
                            if assumption not in chosen and assumption not in background
                        )
                    )
            return next(
                filter(
                    None,
                    (
                        extend_core([*chosen, assumption], remaining_size - 1)
                        for assumption in correction_set
                        if remaining_size
                    ),
                ),
                None,
            )

        return next(filter(None, (extend_core([], size) for size in range(1, size_limit))), None)

    def get_model_values(self, terms: Iterable[Term]) -> list[Any]:
        """Return the values of `terms` in the model of the last query."""
        term_list = " ".join(terms)
        return (
            [pair[1] for pair in parse_solver_output(self.run_commands(f"(get-value ({term_list}))"))]
            if term_list
            else []
        )
