"""Heuristic estimates of the remaining cost, all derived from the delete relaxation.

Each is curried as state -> goal -> cost. Forward search varies the state and backward search varies the goal, so
backward search does the per-state work only once.
"""

from collections.abc import Callable
from math import inf

from gatekeeper.planning.landmarks import FixedLandmarks, Landmark, LandmarkFinder
from gatekeeper.planning.relaxation import NO_INDEX, Relaxation
from gatekeeper.planning.search import Heuristic, SearchNode
from gatekeeper.planning.task import get_bit_indices

HEURISTICS = ("zero", "hmax", "landmarks", "lmcut", "hadd", "ff")
ADMISSIBLE = frozenset({"zero", "hmax", "landmarks", "lmcut"})

GoalEstimator = Callable[[int], float]
EstimatorFactory = Callable[[int], GoalEstimator]


def create_heuristic(name: str, relaxation: Relaxation, *, backward: bool) -> Heuristic:
    """Create the heuristic called `name`, for subgoals if `backward` and otherwise for states."""
    if name == "lmcut":
        landmark_cut = LandmarkCut(relaxation, backward=backward)
        return Heuristic(landmark_cut.estimate_cost, landmark_cut.refine_estimate)
    task = relaxation.task
    create_estimator = _HEURISTIC_BUILDERS[name](relaxation)
    if backward:
        estimate_cost = create_estimator(task.initial)
        return Heuristic(lambda node: estimate_cost(node.atoms))
    return Heuristic(lambda node: create_estimator(node.atoms)(task.goal))


def _build_zero_heuristic(relaxation: Relaxation) -> EstimatorFactory:
    """Build the blind heuristic, which estimates 0 for every state and goal."""
    return lambda state: lambda goal: 0


def _build_hmax_heuristic(relaxation: Relaxation) -> EstimatorFactory:
    """Build h^max: the greatest relaxed cost of any goal atom."""

    def create_estimator_for_state(state: int) -> GoalEstimator:
        """Compute h^max atom costs from `state`, and return a function from a goal mask to its cost."""
        distance, _, _ = relaxation.compute_atom_costs(state, relaxation.costs, additive=False)
        return lambda goal: max([distance[atom] for atom in get_bit_indices(goal)], default=0)

    return create_estimator_for_state


def _build_hadd_heuristic(relaxation: Relaxation) -> EstimatorFactory:
    """Build h^add: the sum of the relaxed costs of the goal atoms."""

    def create_estimator_for_state(state: int) -> GoalEstimator:
        """Compute h^add atom costs from `state`, and return a function from a goal mask to its cost."""
        distance, _, _ = relaxation.compute_atom_costs(state, relaxation.costs, additive=True)
        return lambda goal: sum([distance[atom] for atom in get_bit_indices(goal)])

    return create_estimator_for_state


def _build_ff_heuristic(relaxation: Relaxation) -> EstimatorFactory:
    """Build h^FF: the cost of a relaxed plan of cheapest achievers (Hoffmann and Nebel, 2001)."""

    def create_estimator_for_state(state: int) -> GoalEstimator:
        """Find the cheapest achievers from `state`, and return a function from a goal mask to its cost."""
        distance, best_achiever, _ = relaxation.compute_atom_costs(state, relaxation.costs, additive=True)

        def estimate_relaxed_plan_cost(goal: int) -> float:
            """Return the cost of the relaxed plan for the atoms in `goal`, or infinity if one is unreachable."""
            required_atoms = get_bit_indices(goal)
            if any(distance[atom] == inf for atom in required_atoms):
                return inf
            relaxed_plan = set()
            for atom in required_atoms:
                operator = best_achiever[atom]
                if operator != NO_INDEX and operator not in relaxed_plan:
                    relaxed_plan.add(operator)
                    required_atoms.extend(relaxation.pre[operator])
            return sum([relaxation.costs[operator] for operator in relaxed_plan])

        return estimate_relaxed_plan_cost

    return create_estimator_for_state


def _build_landmark_heuristic(relaxation: Relaxation) -> EstimatorFactory:
    """Build a heuristic that sums the costs of the fixed landmarks that the goal depends on."""
    landmarks = FixedLandmarks(relaxation)

    def create_estimator_for_state(state: int) -> GoalEstimator:
        """Return a function from a goal mask to the total cost of its landmarks from `state`."""
        landmark_costs = landmarks.compute_dependent_atoms(state)
        return lambda goal: sum(
            [landmark_cost for landmark_cost, dependent_atoms in landmark_costs if goal & dependent_atoms]
        )

    return create_estimator_for_state


_HEURISTIC_BUILDERS = {
    "zero": _build_zero_heuristic,
    "hmax": _build_hmax_heuristic,
    "hadd": _build_hadd_heuristic,
    "ff": _build_ff_heuristic,
    "landmarks": _build_landmark_heuristic,
}


class LandmarkCut:
    """The LM-cut heuristic, computed incrementally (Pommerening and Helmert, 2013).

    A child inherits each landmark of its parent that does not contain the action between them. These give its first
    estimate; further landmarks are computed only when it is about to be expanded.
    """

    def __init__(self, relaxation: Relaxation, *, backward: bool) -> None:
        self.refinement_count = 0
        self._relaxation = relaxation
        self._backward = backward
        self._operator_index = {action: index for index, action in enumerate(relaxation.operators)}

    def estimate_cost(self, node: SearchNode) -> float:
        """Return the total cost of the landmarks that `node` inherits."""
        return sum([landmark_cost for landmark_cost, _ in self._get_inherited_landmarks(node)])

    def refine_estimate(self, node: SearchNode) -> float:
        """Compute all landmarks of `node`, cache them in `node.landmarks` and return their total cost."""
        if node.landmarks is None:
            self.refinement_count += 1
            task = self._relaxation.task
            state, goal = (task.initial, node.atoms) if self._backward else (node.atoms, task.goal)
            inherited = self._get_inherited_landmarks(node)
            costs = self._relaxation.costs.copy()
            for landmark_cost, cut in inherited:
                for operator in cut:
                    # Clamp at zero: floating-point subtraction in another order may give a slightly negative cost.
                    costs[operator] = costs[operator] - landmark_cost if costs[operator] > landmark_cost else 0
            node.landmarks = inherited + LandmarkFinder(self._relaxation, state, costs).find_landmarks(
                get_bit_indices(goal)
            )
        return sum([landmark_cost for landmark_cost, _ in node.landmarks])

    def _get_inherited_landmarks(self, node: SearchNode) -> list[Landmark]:
        """Return the landmarks of `node.parent` that do not contain `node.action`."""
        if not (node.parent and node.parent.landmarks and node.action):
            return []
        operator = self._operator_index[node.action]
        return [landmark for landmark in node.parent.landmarks if operator not in landmark[1]]
