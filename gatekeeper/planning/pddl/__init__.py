"""Loads PDDL (STRIPS with types, constants and equality) as a ground `Task`.

`syntax` parses the text, `reader` validates it into a `LiftedProblem`, and `grounding` instantiates its actions.
"""

from pathlib import Path

from gatekeeper.planning.pddl.grounding import ground_problem
from gatekeeper.planning.pddl.reader import read_problem
from gatekeeper.planning.task import Task

__all__ = ["load_pddl"]


def load_pddl(domain: str | Path, problem: str | Path) -> Task:
    """Load the files `domain` and `problem` as a ground task, without unreachable or irrelevant actions.

    Raise `InputError` if a file is invalid or unsupported.
    """
    return ground_problem(read_problem(Path(domain), Path(problem)))
