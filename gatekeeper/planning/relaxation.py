"""The task with its deletes ignored, from which every heuristic is computed."""

from collections.abc import Sequence
from heapq import heappop, heappush
from math import inf

from gatekeeper.planning.task import Action, Task, get_bit_indices

NO_INDEX = -1


class Relaxation:
    """The delete relaxation of a task. Operators are indexed: the actions, then the options of choices.

    An extra atom, `true_atom`, is the precondition of the operators that have none.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.true_atom = len(task.atoms)
        self.operators: list[Action] = [*task.actions, *task.build_choice_options()]
        self.pre = [get_bit_indices(operator.pre) or [self.true_atom] for operator in self.operators]
        self.add = [get_bit_indices(operator.add & ~operator.pre) for operator in self.operators]
        self.costs = [operator.cost for operator in self.operators]
        self.pre_counts = [len(atoms) for atoms in self.pre]
        self.consumers = self._index_operators_by_atom(self.pre)
        self.achievers = self._index_operators_by_atom(self.add)

    def _index_operators_by_atom(self, atoms_by_operator: list[list[int]]) -> list[list[int]]:
        """Invert `atoms_by_operator`: return, for each atom, the operators whose list contains it."""
        operators: list[list[int]] = [[] for _ in range(self.true_atom + 1)]
        for operator, atoms in enumerate(atoms_by_operator):
            for atom in atoms:
                operators[atom].append(operator)
        return operators

    def compute_atom_costs(
        self, state: int, costs: Sequence[float], *, additive: bool
    ) -> tuple[list[float], list[int], list[int]]:
        """Compute each atom's relaxed cost from `state`: h^add if `additive`, otherwise h^max.

        Return each atom's cost, each atom's cheapest achiever and each operator's costliest precondition.
        """
        pre, add, consumers = self.pre, self.add, self.consumers
        distance = [inf] * len(consumers)
        best_achiever = [NO_INDEX] * len(consumers)
        max_precondition = [NO_INDEX] * len(pre)
        unmet_counts = self.pre_counts.copy()
        # Dijkstra's algorithm with a list for each distance, since few distances are distinct.
        levels: list[float] = [0]
        atoms_by_level: dict[float, list[int]] = {0: [*get_bit_indices(state), self.true_atom]}
        for atom in atoms_by_level[0]:
            distance[atom] = 0
        while levels:
            level = heappop(levels)
            for atom in atoms_by_level[level]:
                if distance[atom] < level:
                    continue
                for operator in consumers[atom]:
                    if unmet_counts[operator] > 1:
                        unmet_counts[operator] -= 1
                        continue
                    max_precondition[operator] = atom
                    precondition_cost = (
                        sum([distance[precondition] for precondition in pre[operator]]) if additive else level
                    )
                    effect_cost = precondition_cost + costs[operator]
                    for added in add[operator]:
                        if effect_cost < distance[added]:
                            distance[added] = effect_cost
                            best_achiever[added] = operator
                            if effect_cost in atoms_by_level:
                                atoms_by_level[effect_cost].append(added)
                            else:
                                atoms_by_level[effect_cost] = [added]
                                heappush(levels, effect_cost)
        return distance, best_achiever, max_precondition
