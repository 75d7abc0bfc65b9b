"""Choose a strategy, a direction and a heuristic, and run the search."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from gatekeeper.planning.bidirectional import search_bidirectionally
from gatekeeper.planning.heuristics import ADMISSIBLE, HEURISTICS, LandmarkCut, create_heuristic
from gatekeeper.planning.mutexes import Mutexes
from gatekeeper.planning.plans import simplify_plan
from gatekeeper.planning.relaxation import Relaxation
from gatekeeper.planning.result import Result, create_solved_result, create_unsolved_result
from gatekeeper.planning.search import (
    DEFAULT_WEIGHT,
    STRATEGIES,
    Heuristic,
    SearchNode,
    SearchStatistics,
    create_weighted_astar,
    search_nodes,
)
from gatekeeper.planning.spaces import ProgressionSpace, RegressionSpace
from gatekeeper.planning.task import Action, Task

DIRECTIONS = ("forward", "backward", "bidirectional")
DEFAULT_BUDGET = 10_000_000
COMPARISON_BUDGET = 20_000
# One LM-cut takes about as long as generating one blind node for every this many conditions and effects.
LITERALS_PER_BLIND_NODE = 8


@dataclass(frozen=True, slots=True)
class Method:
    """The search options. `heuristic` defaults to lmcut for A*, and to ff for greedy and weighted A*."""

    strategy: str = "astar"
    direction: str = "forward"
    heuristic: str | None = None
    weight: float = DEFAULT_WEIGHT
    mutexes: bool = True

    def __post_init__(self) -> None:
        for kind, name, valid_names in (
            ("strategy", self.strategy, STRATEGIES),
            ("direction", self.direction, DIRECTIONS),
            ("heuristic", self.heuristic or "zero", HEURISTICS),
        ):
            if name not in valid_names:
                raise ValueError(f"there is no {kind} '{name}': choose from {', '.join(valid_names)}")
        if not 0 < self.weight < inf:
            raise ValueError(f"the weight must be a positive number, not {self.weight}")

    @property
    def effective_heuristic(self) -> str | None:
        """The heuristic in use, if the strategy uses one."""
        if not STRATEGIES[self.strategy].informed:
            return None
        return self.heuristic or ("lmcut" if self.strategy == "astar" else "ff")


def solve(task: Task, method: Method | None = None, budget: int = DEFAULT_BUDGET) -> Result:
    """Search `task` by `method`, generating at most `budget` nodes. By default, find a cheapest plan."""
    statistics = SearchStatistics(budget)
    steps, optimal = (
        _search_with_method(task, method, statistics) if method else (_search_interleaved(task, statistics), True)
    )
    if steps is None:
        return create_unsolved_result(statistics)
    return create_solved_result(simplify_plan(task, steps, zero_cost_only=True), optimal, statistics)


def compare(
    task: Task, budget: int = COMPARISON_BUDGET, *, direction: str | None = None, heuristic: str | None = None
) -> Iterator[tuple[Method, Result]]:
    """Solve `task` by every strategy, in one direction or in all."""
    for search_direction in (direction,) if direction else DIRECTIONS:
        for strategy in STRATEGIES:
            method = Method(strategy, search_direction, heuristic)
            yield method, solve(task, method, budget)


def _search_with_method(task: Task, method: Method, statistics: SearchStatistics) -> tuple[list[Action] | None, bool]:
    """Run the search that `method` selects; return the plan or None, and whether it is optimal."""
    strategy = create_weighted_astar(method.weight) if method.strategy == "wastar" else STRATEGIES[method.strategy]
    relaxation = Relaxation(task)
    heuristic_name = method.effective_heuristic
    is_optimal = strategy.is_optimal and (heuristic_name is None or heuristic_name in ADMISSIBLE)

    def search_space(space: ProgressionSpace | RegressionSpace) -> Iterator[SearchNode]:
        """Start a search of `space` with the selected strategy and heuristic, and return its node iterator."""
        backward = isinstance(space, RegressionSpace)
        heuristic = create_heuristic(heuristic_name, relaxation, backward=backward) if heuristic_name else None
        return search_nodes(space, strategy, heuristic, statistics)

    if method.direction == "forward":
        states = ProgressionSpace(task)
        steps = next(
            (node.get_path_to_root()[::-1] for node in search_space(states) if states.is_terminal(node.atoms)), None
        )
    else:
        subgoals = RegressionSpace(relaxation, Mutexes(task) if method.mutexes else None)
        if subgoals.mutexes and subgoals.mutexes.find_conflict(task.goal):
            steps = None
        elif method.direction == "backward":
            steps = next(
                (node.get_path_to_root() for node in search_space(subgoals) if subgoals.is_terminal(node.atoms)), None
            )
        else:
            is_optimal = is_optimal and not strategy.iterative_deepening
            steps = search_bidirectionally(
                task, search_space(ProgressionSpace(task)), search_space(subgoals), strategy, prove_optimal=is_optimal
            )
    has_uniform_costs = len({action.cost for action in task.actions}) <= 1
    return steps, is_optimal and not statistics.is_budget_exceeded and (has_uniform_costs or not strategy.counts_steps)


def _search_interleaved(task: Task, statistics: SearchStatistics) -> list[Action] | None:
    """Interleave A* with LM-cut and uniform-cost search, and return the first plan found, or None.

    Either can be 100 times faster than the other, and no cheap test predicts which. Their equal shares are measured in
    work, not time, so the result is deterministic.
    """
    relaxation, space = Relaxation(task), ProgressionSpace(task)
    landmark_cut = LandmarkCut(relaxation, backward=False)
    astar_search = search_nodes(
        space, STRATEGIES["astar"], Heuristic(landmark_cut.estimate_cost, landmark_cut.refine_estimate), statistics
    )
    blind_search = search_nodes(space, STRATEGIES["ucs"], None, statistics)
    literal_count = sum(map(len, relaxation.pre)) + sum(map(len, relaxation.add))
    blind_nodes_per_cut = 1 + literal_count // LITERALS_PER_BLIND_NODE
    active_search = astar_search
    while (node := next(active_search, None)) is not None:
        if space.is_terminal(node.atoms):
            return node.get_path_to_root()[::-1]
        active_search = (
            blind_search if statistics.generated < landmark_cut.refinement_count * blind_nodes_per_cut else astar_search
        )
    return None
