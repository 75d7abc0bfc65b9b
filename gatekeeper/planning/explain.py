"""Show a regression subgoal by subgoal, with the subgoals that mutexes rule out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from gatekeeper.planning.mutexes import Mutexes
from gatekeeper.planning.relaxation import Relaxation
from gatekeeper.planning.result import Result
from gatekeeper.planning.search import STRATEGIES, SearchStatistics, search_nodes
from gatekeeper.planning.spaces import RegressionSpace
from gatekeeper.planning.task import Action, Task

SUBGOALS_SHOWN_WITHOUT_A_PLAN = 20


@dataclass(frozen=True, slots=True)
class Subgoal:
    """A subgoal reached by the action `through` from the one at index `parent` (both None for the goal).

    A nonzero `mutex` is the pair of atoms, or the one unreachable atom, for which it was pruned.
    """

    atoms: int
    parent: int | None
    through: Action | None
    mutex: int
    holds_initially: bool


def explain(task: Task, result: Result) -> list[Subgoal]:
    """Return the subgoals along the plan in `result` or, with no plan, those nearest the goal.

    Each subgoal precedes its pruned children. Atoms that always hold are omitted.
    """
    relaxation, mutexes = Relaxation(task), Mutexes(task)
    space = RegressionSpace(relaxation, None)
    if mutex := mutexes.find_conflict(space.start):
        return [Subgoal(space.start, None, None, mutex, False)]
    if result.status == "solved":
        visits = _regress_through_plan(task, space, result.plan)
    else:
        visits = _visit_nearest_subgoals(RegressionSpace(relaxation, mutexes), result.effort.budget)

    subgoals: list[Subgoal] = []
    index_by_atoms: dict[int | None, int] = {}
    for parent, via_action, atoms in visits:
        is_terminal = space.is_terminal(atoms)
        subgoals.append(Subgoal(atoms, index_by_atoms.get(parent), via_action, 0, is_terminal))
        index_by_atoms[atoms] = len(subgoals) - 1
        for action, child in () if is_terminal else space.generate_successors(atoms):
            if mutex := mutexes.find_conflict(child):
                subgoals.append(Subgoal(child, index_by_atoms[atoms], action, mutex, False))
    return subgoals


_Visit = tuple[int | None, Action | None, int]


def _regress_through_plan(task: Task, space: RegressionSpace, plan: Sequence[Action]) -> Iterator[_Visit]:
    """Yield (parent, action, subgoal) while regressing the goal through `plan`.

    Each choice is resolved to an option that holds at that step of `plan`.
    """
    states = [task.initial]
    for action in plan:
        states.append(states[-1] & ~action.delete | action.add)
    subgoal = space.start
    yield None, None, subgoal
    for step in reversed(range(len(plan))):
        while subgoal & task.choice_bits:
            option, child = next(
                edge for edge in space.generate_successors(subgoal) if task.is_satisfied(edge[1], states[step + 1])
            )
            yield subgoal, option, child
            subgoal = child
        # A step that achieves no atom of the subgoal is not an edge of the regression.
        if (regressed := dict(space.generate_successors(subgoal)).get(plan[step])) is not None:
            yield subgoal, plan[step], regressed
            subgoal = regressed


def _visit_nearest_subgoals(space: RegressionSpace, budget: int) -> Iterator[_Visit]:
    """Yield (parent, action, subgoal) for the first subgoals of a breadth-first search of `space`."""
    for node in islice(
        search_nodes(space, STRATEGIES["bfs"], None, SearchStatistics(budget)), SUBGOALS_SHOWN_WITHOUT_A_PLAN
    ):
        yield node.parent.atoms if node.parent else None, node.action, node.atoms
