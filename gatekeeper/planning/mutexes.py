"""Pairs of atoms that no reachable state holds together, found by h^2 (Haslum and Geffner, 2000)."""

from gatekeeper.planning.task import Task, get_bit_indices


class Mutexes:
    """The mutually exclusive atom pairs of a task.

    An unreachable atom is mutex with itself. Choices are assumed to hold, which can only omit pairs.
    """

    def __init__(self, task: Task) -> None:
        reached = task.initial
        compatible = [reached if reached >> atom & 1 else 0 for atom in range(len(task.atoms))]
        non_choice_mask = ~task.choice_bits
        actions = [
            (action, get_bit_indices(action.pre & non_choice_mask), get_bit_indices(action.add))
            for action in task.actions
        ]
        changed = True
        while changed:
            changed = False
            for action, preconditions, added in actions:
                compatible_before = reached
                for atom in preconditions:
                    compatible_before &= compatible[atom]
                if action.pre & non_choice_mask & ~compatible_before:
                    continue
                compatible_after = compatible_before & ~action.delete | action.add
                reached |= action.add
                for atom in added:
                    if new_atoms := compatible_after & ~compatible[atom]:
                        changed = True
                        compatible[atom] |= new_atoms
                        for other in get_bit_indices(new_atoms):
                            compatible[other] |= 1 << atom
        self._non_choice_mask = non_choice_mask
        self._excluded = [non_choice_mask & ~compatible_atoms for compatible_atoms in compatible]

    def get_excluded_atoms(self, condition: int) -> int:
        """Return the mask of atoms that cannot hold while `condition` does."""
        excluded = 0
        for atom in get_bit_indices(condition & self._non_choice_mask):
            excluded |= self._excluded[atom]
        return excluded

    def find_conflict(self, condition: int) -> int:
        """Return the mask of an unreachable atom in `condition`, else of a mutex pair in it, else 0."""
        atoms = get_bit_indices(condition & self._non_choice_mask)
        for atom in atoms:
            if self._excluded[atom] >> atom & 1:
                return 1 << atom
        for atom in atoms:
            if others := self._excluded[atom] & condition:
                return 1 << atom | others & -others
        return 0
