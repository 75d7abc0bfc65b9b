"""Bidirectional search: the two searches meet where a state satisfies a subgoal."""

from collections.abc import Iterator
from math import inf

from gatekeeper.planning.search import TOLERANCE, SearchNode, SearchStrategy
from gatekeeper.planning.task import Action, Task, get_bit_indices


class _NodeIndex:
    """The expanded nodes of one direction: bit n of `node_masks[atom]` is set if node n has `atom`."""

    def __init__(self, atom_count: int) -> None:
        self.nodes: list[SearchNode] = []
        self.node_masks = [0] * atom_count

    def add_node(self, node: SearchNode) -> None:
        """Append `node`, and set its bit in the mask of each atom that it contains."""
        bit = 1 << len(self.nodes)
        self.nodes.append(node)
        for atom in get_bit_indices(node.atoms):
            self.node_masks[atom] |= bit

    def find_supersets(self, atoms: int) -> list[SearchNode]:
        """Return the nodes that contain all of `atoms`."""
        matches = (1 << len(self.nodes)) - 1
        for atom in get_bit_indices(atoms):
            matches &= self.node_masks[atom]
        return [self.nodes[index] for index in get_bit_indices(matches)]

    def find_subsets(self, atoms: int) -> list[SearchNode]:
        """Return the nodes whose atoms are all in `atoms`."""
        excluded = 0
        for atom, node_mask in enumerate(self.node_masks):
            if not atoms >> atom & 1:
                excluded |= node_mask
        return [self.nodes[index] for index in get_bit_indices((1 << len(self.nodes)) - 1 ^ excluded)]


def search_bidirectionally(
    task: Task,
    forward: Iterator[SearchNode],
    backward: Iterator[SearchNode],
    strategy: SearchStrategy,
    *,
    prove_optimal: bool,
) -> list[Action] | None:
    """Alternate between `forward` and `backward`, and return a plan that joins them, or None.

    Stop at the first meeting or, with `prove_optimal`, once no later meeting can be cheaper.
    """
    states, subgoals = _NodeIndex(len(task.atoms)), _NodeIndex(len(task.atoms))
    max_step_cost = 1 if strategy.counts_steps else max((action.cost for action in task.actions), default=0)
    best_cost, steps = inf, None
    for state, subgoal in zip(forward, backward, strict=False):
        states.add_node(state)
        meetings = [(state, matching_node) for matching_node in subgoals.find_subsets(state.atoms)]
        # A subgoal with a choice meets nothing, but its options follow at no cost.
        subgoals.add_node(subgoal)
        meetings += [(matching_node, subgoal) for matching_node in states.find_supersets(subgoal.atoms)]
        if task.is_satisfied(task.goal, state.atoms):
            meetings.append((state, SearchNode(task.goal)))
        for state_node, subgoal_node in meetings:
            if state_node.g + subgoal_node.g < best_cost:
                best_cost, steps = (
                    state_node.g + subgoal_node.g,
                    state_node.get_path_to_root()[::-1] + subgoal_node.get_path_to_root(),
                )
        bound = max(state.g + state.h, subgoal.g + subgoal.h)
        if not strategy.informed:
            # Only expanded nodes meet, so the two sides must overlap by a step.
            bound = max(bound, state.g + subgoal.g - max_step_cost)
        if steps is not None and (not prove_optimal or best_cost <= bound + TOLERANCE):
            break
    return steps
