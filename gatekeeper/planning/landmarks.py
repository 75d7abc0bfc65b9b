"""Landmarks: sets of actions of which every plan must use one.

They are found by LM-cut (Helmert and Domshlak, 2009). Each landmark's cost is subtracted from its actions' costs, so no
cost is counted twice and any sum of landmark costs is a lower bound.
"""

from collections import deque
from heapq import heappop, heappush
from math import inf

from gatekeeper.planning.relaxation import NO_INDEX, Relaxation
from gatekeeper.planning.task import get_bit_indices

# A landmark's cost and the indices of its operators.
Landmark = tuple[float, frozenset[int]]


class LandmarkFinder:
    """Finds LM-cut landmarks from one state, reducing `costs` in place."""

    def __init__(self, relaxation: Relaxation, state: int, costs: list[float]) -> None:
        self.relaxation = relaxation
        self.costs = costs
        self.distance, _, self.max_precondition = relaxation.compute_atom_costs(state, costs, additive=False)

    def find_landmarks(self, goal: list[int]) -> list[Landmark]:
        """Return landmarks of the atoms in `goal`, cutting until their remaining h^max cost is zero.

        If an atom is unreachable, return one empty landmark of infinite cost.
        """
        landmarks: list[Landmark] = []
        while goal:
            target = max(goal, key=self.distance.__getitem__)
            if self.distance[target] == inf:
                return [(inf, frozenset())]
            if self.distance[target] == 0:
                break
            cut = self._find_cut(target)
            landmark_cost = min([self.costs[operator] for operator in cut])
            landmarks.append((landmark_cost, cut))
            self._reduce_costs(landmark_cost, cut)
        return landmarks

    def _find_cut(self, target: int) -> frozenset[int]:
        """Return the operators that enter the goal zone: the atoms that reach `target` at zero cost."""
        achievers, costs, max_precondition = self.relaxation.achievers, self.costs, self.max_precondition
        goal_zone = {target}
        unvisited = [target]
        entering = []
        for atom in unvisited:
            for operator in achievers[atom]:
                source = max_precondition[operator]
                if source == NO_INDEX or source in goal_zone:
                    continue
                if costs[operator]:
                    entering.append(operator)
                else:
                    goal_zone.add(source)
                    unvisited.append(source)
        return frozenset([operator for operator in entering if max_precondition[operator] not in goal_zone])

    def _reduce_costs(self, landmark_cost: float, cut: frozenset[int]) -> None:
        """Subtract `landmark_cost` from each operator in `cut` and update h^max incrementally."""
        pre, add, consumers = self.relaxation.pre, self.relaxation.add, self.relaxation.consumers
        costs, distance, max_precondition = self.costs, self.distance, self.max_precondition
        queue: list[tuple[float, int]] = []
        for operator in cut:
            costs[operator] -= landmark_cost
        updated_operators = list(cut)
        while True:
            for operator in updated_operators:
                source = max_precondition[operator]
                precondition_cost = distance[source]
                for atom in pre[operator]:
                    if distance[atom] > precondition_cost:
                        source, precondition_cost = atom, distance[atom]
                max_precondition[operator] = source
                effect_cost = precondition_cost + costs[operator]
                for atom in add[operator]:
                    if effect_cost < distance[atom]:
                        distance[atom] = effect_cost
                        heappush(queue, (effect_cost, atom))
            if not queue:
                return
            _, atom = heappop(queue)
            updated_operators = [operator for operator in consumers[atom] if max_precondition[operator] == atom]


class FixedLandmarks:
    """Landmarks computed once from the initial state, used to estimate any goal from any state.

    Costs are allocated to the task's goal first and the remainder to the other atoms, so a subgoal off the cheapest
    path immediately gets a higher estimate.
    """

    def __init__(self, relaxation: Relaxation) -> None:
        self.relaxation = relaxation
        finder = LandmarkFinder(relaxation, relaxation.task.initial, relaxation.costs.copy())
        landmarks = finder.find_landmarks(get_bit_indices(relaxation.task.goal))
        for atom in sorted(range(relaxation.true_atom), key=finder.distance.__getitem__):
            if 0 < finder.distance[atom] < inf:
                landmarks += finder.find_landmarks([atom])
        self.landmark_costs = [landmark_cost for landmark_cost, _ in landmarks]
        self.landmark_masks = [0] * len(relaxation.operators)
        for index, (_, cut) in enumerate(landmarks):
            for operator in cut:
                self.landmark_masks[operator] |= 1 << index

    def compute_dependent_atoms(self, state: int) -> list[tuple[float, int]]:
        """Return each landmark's cost with the mask of atoms unreachable from `state` without it.

        The last entry has infinite cost and holds the atoms that are not reachable at all.
        """
        dependent_atoms = [0] * len(self.landmark_costs)
        unreachable = 0
        for atom, required_landmarks in enumerate(
            _propagate_required_labels(self.relaxation, state, self.landmark_masks)
        ):
            if required_landmarks is None:
                unreachable |= 1 << atom
            elif required_landmarks:
                for index in get_bit_indices(required_landmarks):
                    dependent_atoms[index] |= 1 << atom
        return [*zip(self.landmark_costs, dependent_atoms, strict=True), (inf, unreachable)]


def _propagate_required_labels(relaxation: Relaxation, state: int, labels: list[int]) -> list[int | None]:
    """Return, per atom, the mask of operator `labels` on every relaxed path to it from `state`.

    The entry of an unreachable atom is None.
    """
    required_labels: list[int | None] = [None] * len(relaxation.consumers)
    unmet_counts = relaxation.pre_counts.copy()
    queue = deque((atom, True) for atom in (*get_bit_indices(state), relaxation.true_atom))
    for atom, _ in queue:
        required_labels[atom] = 0
    while queue:
        atom, is_new = queue.popleft()
        for operator in relaxation.consumers[atom]:
            unmet_counts[operator] -= is_new
            if unmet_counts[operator]:
                continue
            path_labels = labels[operator]
            for condition in relaxation.pre[operator]:
                path_labels |= required_labels[condition] or 0
            for added in relaxation.add[operator]:
                previous_labels = required_labels[added]
                if previous_labels is None or previous_labels & ~path_labels:
                    required_labels[added] = path_labels if previous_labels is None else previous_labels & path_labels
                    queue.append((added, previous_labels is None))
    return required_labels
