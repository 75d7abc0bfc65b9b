"""A propositional planning task. States and conditions are bit masks: atom i is the bit `1 << i`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, eq=False)
class Action:
    """One possible step. `add` wins over `delete`, and `cost` is finite and never negative."""

    name: Any
    pre: int
    add: int
    delete: int
    cost: float = 1


class ChoiceOption(Action):
    """One alternative of a choice, modelled as a zero-cost action for search. Never part of a plan."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Task:
    """Reach `goal` from `initial`.

    `choices` maps the bit of a derived "or" atom to its options, which may hold other choices but no cycle.
    A choice holds in a state when one of its options does. It appears in conditions only, never in a state.
    """

    atoms: Sequence[Any]
    actions: Sequence[Action]
    initial: int
    goal: int
    choices: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    choice_bits: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.choice_bits = sum(self.choices)

    def is_satisfied(self, condition: int, state: int) -> bool:
        """Return whether `condition`, which may contain choices, holds in `state`."""
        missing = condition & ~state
        return not missing or (not missing & ~self.choice_bits and not self.get_unmet_atoms(missing, state))

    def get_unmet_atoms(self, condition: int, state: int) -> int:
        """Return the mask of atoms and choices of `condition` that do not hold in `state`."""
        return self.resolve_choices(condition, state) & ~state

    def resolve_choices(self, condition: int, state: int, resolved: dict[int, int] | None = None) -> int:
        """Return `condition` with each choice that holds in `state` replaced by its first true option."""
        if not condition & self.choice_bits:
            return condition
        resolved = {} if resolved is None else resolved
        for choice in split_bits(condition & self.choice_bits):
            if choice not in resolved:
                resolved[choice] = choice
                for option in self.choices[choice]:
                    atoms = self.resolve_choices(option, state, resolved)
                    if not atoms & ~state:
                        resolved[choice] = atoms
                        break
            condition = condition & ~choice | resolved[choice]
        return condition

    def expand_choices(self, condition: int) -> int:
        """Return `condition` together with every atom in the options of its choices, at any depth."""
        expanded = 0
        while unexpanded := condition & self.choice_bits & ~expanded:
            expanded |= unexpanded
            for choice in split_bits(unexpanded):
                for option in self.choices[choice]:
                    condition |= option
        return condition

    def find_relaxed_reachable_atoms(self) -> int:
        """Return the mask of atoms that are reachable from `initial` if delete effects are ignored."""
        previous, reached = -1, self.initial
        while reached != previous:
            previous = reached
            for action in self.actions:
                if self.is_satisfied(action.pre, reached):
                    reached |= action.add
        return reached

    def build_choice_options(self) -> list[ChoiceOption]:
        """Return a zero-cost action for each option of each choice, which adds that choice's atom."""
        return [
            ChoiceOption(self.atoms[choice.bit_length() - 1], option, choice, 0, 0)
            for choice, options in self.choices.items()
            for option in options
        ]

    def get_atom_names(self, mask: int) -> list[str]:
        return [str(self.atoms[index]) for index in get_bit_indices(mask)]


def split_bits(mask: int) -> list[int]:
    """Return the single-bit masks in `mask`, lowest first."""
    single_bits = []
    while mask:
        lowest = mask & -mask
        single_bits.append(lowest)
        mask ^= lowest
    return single_bits


def get_bit_indices(mask: int) -> list[int]:
    """Return the indices of the set bits in `mask`, lowest first."""
    bit_indices = []
    while mask:
        highest = mask.bit_length() - 1
        bit_indices.append(highest)
        mask ^= 1 << highest
    bit_indices.reverse()
    return bit_indices
