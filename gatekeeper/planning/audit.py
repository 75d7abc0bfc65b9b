"""Check the heuristics against true costs, on a task small enough to enumerate."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from gatekeeper.planning.heuristics import ADMISSIBLE, HEURISTICS, create_heuristic
from gatekeeper.planning.mutexes import Mutexes
from gatekeeper.planning.relaxation import Relaxation
from gatekeeper.planning.search import STRATEGIES, TOLERANCE, SearchNode, SearchStatistics, search_nodes
from gatekeeper.planning.spaces import Edge, ProgressionSpace, RegressionSpace, SearchSpace
from gatekeeper.planning.task import ChoiceOption, Task

DEFAULT_BUDGET = 100_000


@dataclass(frozen=True, slots=True)
class HeuristicFinding:
    """The properties that one heuristic has at every node.

    `dominates` names the heuristics whose value it is never below.
    """

    heuristic: str
    non_negative: bool
    zero_at_goal: bool
    admissible: bool
    consistent: bool
    dominates: tuple[str, ...]

    @property
    def meets_guarantees(self) -> bool:
        """Whether it is non-negative, zero at the goal and, if it claims to be, admissible."""
        return self.non_negative and self.zero_at_goal and (self.admissible or self.heuristic not in ADMISSIBLE)


@dataclass(frozen=True, slots=True)
class AuditReport:
    """The number of nodes enumerated, and one finding per heuristic."""

    nodes: int
    findings: tuple[HeuristicFinding, ...]


def audit(task: Task, budget: int = DEFAULT_BUDGET, *, backward: bool = False) -> AuditReport | None:
    """Check each heuristic against true costs at every reachable state, or subgoal if `backward`.

    Return None if the search space has more than `budget` edges.
    """
    relaxation = Relaxation(task)
    space: SearchSpace = RegressionSpace(relaxation, Mutexes(task)) if backward else ProgressionSpace(task)
    statistics = SearchStatistics(budget)
    nodes = [node.atoms for node in search_nodes(space, STRATEGIES["bfs"], None, statistics)]
    if statistics.is_budget_exceeded:
        return None
    edges = [(source, action, target) for source in nodes for action, target in space.generate_successors(source)]
    terminals = [atoms for atoms in nodes if space.is_terminal(atoms)]

    reversed_space = _ReversedSpace(terminals)
    for source, action, target in edges:
        reversed_space.edges.setdefault(target, []).append((action, source))
    expanded_nodes = search_nodes(
        reversed_space, STRATEGIES["ucs"], None, SearchStatistics(len(edges) + len(terminals))
    )
    true_cost = {node.atoms: node.g for node in expanded_nodes}

    values = {}
    for name in HEURISTICS:
        heuristic = create_heuristic(name, relaxation, backward=backward)
        evaluate = heuristic.refine or heuristic.estimate
        values[name] = {atoms: evaluate(SearchNode(atoms)) for atoms in nodes}
    findings = [
        HeuristicFinding(
            name,
            non_negative=all(h[atoms] >= 0 for atoms in nodes),
            zero_at_goal=all(h[atoms] == 0 for atoms in terminals),
            admissible=all(h[atoms] <= true_cost.get(atoms, inf) + TOLERANCE for atoms in nodes),
            consistent=all(h[source] <= action.cost + h[target] + TOLERANCE for source, action, target in edges),
            dominates=tuple(
                other
                for other, other_values in values.items()
                if other != name and all(h[atoms] + TOLERANCE >= other_values[atoms] for atoms in nodes)
            ),
        )
        for name, h in values.items()
    ]
    return AuditReport(len(nodes), tuple(findings))


class _ReversedSpace:
    """A search space with reversed edges and a virtual start node linked to every terminal node."""

    start = -1

    def __init__(self, terminals: list[int]) -> None:
        start_action = ChoiceOption("start", 0, 0, 0, 0)
        self.edges: dict[int, list[Edge]] = {self.start: [(start_action, terminal) for terminal in terminals]}

    def is_terminal(self, atoms: int) -> bool:
        return False

    def generate_successors(self, atoms: int) -> Iterator[Edge]:
        return iter(self.edges.get(atoms, ()))
