"""The two search spaces: subgoals backward from the goal, and states forward from the initial state."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem, or_
from typing import Protocol

from gatekeeper.planning.mutexes import Mutexes
from gatekeeper.planning.relaxation import Relaxation
from gatekeeper.planning.task import Action, Task, get_bit_indices

Edge = tuple[Action, int]


class SearchSpace(Protocol):
    """A graph whose nodes are atom masks and whose edges are actions."""

    start: int

    def is_terminal(self, atoms: int, /) -> bool:
        """Return whether the search can stop at the node `atoms`."""

    def generate_successors(self, atoms: int, /) -> Iterator[Edge]:
        """Yield (action, child) for each edge that leaves the node `atoms`."""


class RegressionSpace:
    """A subgoal g leads, through an action that adds part of it and deletes none, to (g - add) + pre.

    A subgoal that holds a choice leads instead to one subgoal for each option of that one choice, so
    combinations of options are built only as far as the search follows them.
    """

    def __init__(self, relaxation: Relaxation, mutexes: Mutexes | None) -> None:
        self.task = task = relaxation.task
        self.mutexes = mutexes
        deletable = 0
        for action in task.actions:
            deletable |= action.delete & ~action.add
        self._changeable = ~task.initial | deletable
        self.start = task.goal & self._changeable
        self._distance, _, _ = relaxation.compute_atom_costs(task.initial, relaxation.costs, additive=True)
        self._relaxation = relaxation
        self._achievers: dict[int, list[tuple[Action, int, int]]] = {}

    def is_terminal(self, subgoal: int) -> bool:
        """Return whether `subgoal` holds in the initial state."""
        return self.task.is_satisfied(subgoal, self.task.initial)

    def generate_successors(self, subgoal: int) -> Iterator[Edge]:
        """Yield each relevant action with `subgoal` regressed through it, pruning mutex results."""
        choices = subgoal & self.task.choice_bits
        visited_actions = set()
        for pending_atoms in (choices & -choices,) if choices else self._partition_subgoal(subgoal):
            while pending_atoms:
                atom = pending_atoms.bit_length() - 1
                pending_atoms ^= 1 << atom
                for action, pre, excluded in self._achievers.get(atom) or self._find_achievers(atom):
                    remaining_atoms = subgoal & ~action.add
                    if action in visited_actions or remaining_atoms & action.delete:
                        continue
                    visited_actions.add(action)
                    if not (remaining_atoms | pre) & excluded:
                        yield action, remaining_atoms | pre

    def _partition_subgoal(self, subgoal: int) -> tuple[int, int]:
        """Split `subgoal` into atoms that are initially false and true. The latter may need restoring."""
        return subgoal & ~self.task.initial, subgoal & self.task.initial

    def _find_achievers(self, atom: int) -> list[tuple[Action, int, int]]:
        """Cache and return (action, precondition, excluded atoms) per achiever of `atom`, cheapest first."""
        relaxation = self._relaxation

        def estimate_cost(operator: int) -> float:
            """Return the cost of `operator` plus the h^add costs of its preconditions."""
            return relaxation.costs[operator] + sum([self._distance[pre] for pre in relaxation.pre[operator]])

        achievers = self._achievers[atom] = []
        for operator in sorted(relaxation.achievers[atom], key=estimate_cost):
            action = relaxation.operators[operator]
            excluded = self.mutexes.get_excluded_atoms(action.pre) if self.mutexes else 0
            achievers.append((action, action.pre & self._changeable, excluded))
        return achievers


class ProgressionSpace:
    """A state s leads, through an action whose precondition holds, to (s - delete) + add."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.start = task.initial
        self._effects = [(action, ~action.delete, action.add) for action in reversed(task.actions)]
        self._all_actions_mask = (1 << len(task.actions)) - 1
        consumer_masks = [0] * len(task.atoms)
        for index, (action, _, _) in enumerate(self._effects):
            for atom in get_bit_indices(action.pre & ~task.choice_bits):
                consumer_masks[atom] |= 1 << index
        self._tables = [
            _InapplicableActionTable(consumer_masks[offset : offset + 8]) for offset in range(0, len(consumer_masks), 8)
        ]

    def is_terminal(self, state: int) -> bool:
        """Return whether `state` satisfies the goal."""
        return self.task.is_satisfied(self.task.goal, state)

    def generate_successors(self, state: int) -> Iterator[Edge]:
        """Yield each action that is applicable in `state`, with the resulting state."""
        blocked = reduce(or_, map(getitem, self._tables, state.to_bytes(len(self._tables), "little")), 0)
        applicable = self._all_actions_mask ^ blocked
        effects, choice_bits = self._effects, self.task.choice_bits
        while applicable:
            index = applicable.bit_length() - 1
            applicable ^= 1 << index
            action, retained_mask, add = effects[index]
            if not choice_bits or self.task.is_satisfied(action.pre, state):
                yield action, state & retained_mask | add


class _InapplicableActionTable(dict[int, int]):
    """Maps one byte of a state to the mask of actions that require an atom missing from that byte."""

    def __init__(self, consumer_masks: list[int]) -> None:
        self._consumer_masks = consumer_masks

    def __missing__(self, byte: int) -> int:
        """Compute, cache and return the mask of actions that are inapplicable given `byte`."""
        inapplicable_masks = (actions for atom, actions in enumerate(self._consumer_masks) if not byte >> atom & 1)
        self[byte] = reduce(or_, inapplicable_masks, 0)
        return self[byte]
