"""The one search loop. Strategies differ only in how they order its frontier."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from gatekeeper.planning.landmarks import Landmark
from gatekeeper.planning.spaces import Edge, SearchSpace
from gatekeeper.planning.task import Action, ChoiceOption

# Sums of fractional costs differ in their last bits with the order of addition, which must not break a tie.
COST_PRECISION_DIGITS = 9
TOLERANCE = 10.0**-COST_PRECISION_DIGITS
DEFAULT_WEIGHT = 2.0


@dataclass(slots=True, eq=False)
class SearchNode:
    """A state or subgoal, with its parent, its path cost `g` and its heuristic estimate `h`."""

    atoms: int
    parent: "SearchNode | None" = None
    action: Action | None = None
    g: float = 0
    depth: int = 0
    h: float = 0
    pending_edges: Iterator[Edge] | None = None
    landmarks: list[Landmark] | None = None

    def get_path_to_root(self) -> list[Action]:
        """Return the actions from this node back to the root, omitting choice options."""
        steps = []
        node: SearchNode | None = self
        while node and node.action:
            if not isinstance(node.action, ChoiceOption):
                steps.append(node.action)
            node = node.parent
        return steps


@dataclass(frozen=True, slots=True)
class Heuristic:
    """A cost estimate for search nodes, with an optional, more expensive refinement."""

    estimate: Callable[[SearchNode], float]
    # A more expensive estimate, computed only for nodes that reach the head of the frontier.
    refine: Callable[[SearchNode], float] | None = None


@dataclass(frozen=True, slots=True)
class SearchStrategy:
    """The frontier ordering and options that define a search algorithm."""

    priority: Callable[[SearchNode], Any]
    informed: bool = False
    # Whether g is the number of steps rather than their cost.
    counts_steps: bool = False
    # Whether a node is reopened when a cheaper path to it is found.
    reopens: bool = True
    # Whether g is bounded, and the search starts again with a higher bound.
    iterative_deepening: bool = False
    # Whether the first plan found has the least g, given an admissible heuristic.
    is_optimal: bool = False


def create_weighted_astar(weight: float) -> SearchStrategy:
    """Create the strategy that orders nodes by g + `weight` * h."""
    return SearchStrategy(
        lambda node: (round(node.g + weight * node.h, COST_PRECISION_DIGITS), node.h, -node.depth),
        informed=True,
        is_optimal=weight <= 1,
    )


STRATEGIES = {
    "bfs": SearchStrategy(lambda node: node.g, counts_steps=True, is_optimal=True),
    "dfs": SearchStrategy(lambda node: -node.depth, reopens=False),
    "iddfs": SearchStrategy(lambda node: -node.depth, counts_steps=True, iterative_deepening=True, is_optimal=True),
    "ucs": SearchStrategy(lambda node: node.g, is_optimal=True),
    "greedy": SearchStrategy(lambda node: (node.h, -node.depth), informed=True, reopens=False),
    "astar": create_weighted_astar(1),
    "wastar": create_weighted_astar(DEFAULT_WEIGHT),
}


@dataclass(slots=True)
class SearchStatistics:
    """Node counts and a budget of generated nodes. Searches that share an instance share its budget."""

    budget: int
    expanded: int = 0
    generated: int = 0
    largest_frontier: int = 0

    @property
    def is_budget_exceeded(self) -> bool:
        return self.generated > self.budget


class Frontier:
    """A priority queue of nodes, lowest first and FIFO among ties, with one deque per priority."""

    __slots__ = ("_priorities", "_queues", "size")

    def __init__(self) -> None:
        self._priorities: list[Any] = []
        self._queues: dict[Any, deque[SearchNode]] = {}
        self.size = 0

    def push(self, priority: Any, node: SearchNode) -> None:
        queue = self._queues.get(priority)
        if queue is None:
            queue = self._queues[priority] = deque()
            heappush(self._priorities, priority)
        queue.append(node)
        self.size += 1

    def push_front(self, priority: Any, node: SearchNode) -> None:
        """Insert `node` ahead of the other nodes that have the same `priority`."""
        self.push(priority, node)
        self._queues[priority].rotate()

    def pop(self) -> tuple[Any, SearchNode]:
        """Remove and return the lowest priority and the first node that has it."""
        priority = self._priorities[0]
        queue = self._queues[priority]
        node = queue.popleft()
        if not queue:
            del self._queues[heappop(self._priorities)]
        self.size -= 1
        return priority, node


def search_nodes(
    space: SearchSpace, strategy: SearchStrategy, heuristic: Heuristic | None, statistics: SearchStatistics
) -> Iterator[SearchNode]:
    """Search `space`, yielding each node before its expansion, until the frontier or budget runs out.

    Expansion pauses as soon as a child precedes its parent in priority, and the parent returns to the frontier. With a
    good heuristic it is never resumed, so n independent steps take n nodes rather than n^2 / 2.
    """
    priority, counts_steps, reopens = strategy.priority, strategy.counts_steps, strategy.reopens
    estimate, refine = (heuristic.estimate, heuristic.refine) if heuristic else (None, None)
    for bound in count() if strategy.iterative_deepening else (inf,):
        root = SearchNode(space.start)
        root.h = estimate(root) if estimate else 0
        best_nodes = {root.atoms: root}
        frontier = Frontier()
        if root.h < inf:
            frontier.push(priority(root), root)
        beyond_bound = set()
        while frontier.size:
            node_priority, node = frontier.pop()
            if best_nodes[node.atoms] is not node:
                continue
            if node.pending_edges is None:
                if refine and (h := refine(node)) > node.h:
                    node.h = h
                    if h < inf:
                        frontier.push(priority(node), node)
                    continue
                yield node
                statistics.expanded += 1
                node.pending_edges = space.generate_successors(node.atoms)
            for action, atoms in node.pending_edges:
                statistics.generated += 1
                if statistics.generated > statistics.budget:
                    return
                g = node.g + (not isinstance(action, ChoiceOption) if counts_steps else action.cost)
                existing = best_nodes.get(atoms)
                if existing is not None and (existing.g <= g + TOLERANCE or not reopens):
                    continue
                if g > bound:
                    beyond_bound.add(atoms)
                    continue
                child = best_nodes[atoms] = SearchNode(atoms, node, action, g, node.depth + 1)
                if estimate:
                    child.h = estimate(child)
                    if child.h == inf:
                        continue
                child_priority = priority(child)
                frontier.push(child_priority, child)
                if child_priority < node_priority:
                    frontier.push_front(node_priority, node)
                    break
            else:
                node.pending_edges = None
            if frontier.size > statistics.largest_frontier:
                statistics.largest_frontier = frontier.size
        if beyond_bound <= best_nodes.keys():
            return
