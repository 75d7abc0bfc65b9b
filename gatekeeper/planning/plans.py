"""Operations on a plan: validation, causal links, ordering and removal of redundant steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from gatekeeper.planning.task import Action, Task, split_bits


@dataclass(slots=True)
class Failure:
    """The first point at which a plan fails. `step` counts from 0; `action` is None for an unmet goal."""

    step: int
    action: Action | None
    unmet: int
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(slots=True)
class Link:
    """A step's dependencies: the steps that it must come `after` and the mask of atoms that it `serves`.

    Steps that no chain of `after` connects may run in either order, or concurrently.
    """

    after: tuple[int, ...]
    serves: int


def validate(task: Task, plan: Sequence[Action]) -> Failure | None:
    """Simulate `plan` and return its first `Failure`, or None if it reaches the goal of `task`."""
    state = task.initial
    for step, action in enumerate(plan):
        if action.pre & ~state and (unmet := task.get_unmet_atoms(action.pre, state)):
            unmet_names = ", ".join(task.get_atom_names(unmet))
            return Failure(step, action, unmet, f"step {step + 1}, {action.name}, needs {unmet_names}")
        state = state & ~action.delete | action.add
    if task.goal & ~state and (unmet := task.get_unmet_atoms(task.goal, state)):
        return Failure(len(plan), None, unmet, f"the goal still needs {', '.join(task.get_atom_names(unmet))}")
    return None


def links(task: Task, plan: Sequence[Action]) -> list[Link]:
    """Return, for each step of the valid `plan`, the steps it must follow and the atoms it provides."""
    deletable = 0
    for action in plan:
        deletable |= action.delete
    after: list[set[int]] = [set() for _ in plan]
    serves = [0] * len(plan)
    provider: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    deleters: dict[int, list[int]] = {}
    invariant_atoms = task.initial & ~deletable
    state = task.initial

    def link_condition(condition: int, step: int) -> set[int]:
        """Record that `step` reads `condition`, and return the steps that provide its atoms."""
        providers = set()
        for atom in split_bits(task.resolve_choices(condition, state) & ~invariant_atoms):
            source = provider.get(atom)
            if source is not None:
                providers.add(source)
                serves[source] |= atom
            if atom & deletable:
                readers.setdefault(atom, []).append(step)
                if source is not None:
                    after[source].update(deleters.get(atom, ()))
        return providers

    for step, action in enumerate(plan):
        if action.pre:
            after[step] = link_condition(action.pre, step)
        for atom in split_bits(action.add & ~state):
            provider[atom] = step
        if action.delete:
            for atom in split_bits(action.delete & ~action.add):
                after[step].update(readers.get(atom, ()))
                deleters.setdefault(atom, []).append(step)
            after[step].discard(step)
        state = state & ~action.delete | action.add
    link_condition(task.goal, len(plan))
    return [Link(tuple(sorted(earlier)), atoms) for earlier, atoms in zip(after, serves, strict=True)]


def sort_plan(task: Task, plan: Sequence[Action]) -> tuple[Action, ...]:
    """Return `plan` in the order of `task.actions` as far as its dependencies allow, validated."""
    action_index = {action: index for index, action in enumerate(task.actions)}
    sorted_plan = sorted(plan, key=action_index.__getitem__)
    if validate(task, sorted_plan) is None:
        return tuple(sorted_plan)

    predecessor_counts = []
    successors: list[list[int]] = [[] for _ in plan]
    for step, link in enumerate(links(task, plan)):
        predecessor_counts.append(len(link.after))
        for earlier in link.after:
            successors[earlier].append(step)
    ready = sorted((action_index[action], step) for step, action in enumerate(plan) if not predecessor_counts[step])
    ordered = []
    while ready:
        _, step = heappop(ready)
        ordered.append(plan[step])
        for later in successors[step]:
            predecessor_counts[later] -= 1
            if not predecessor_counts[later]:
                heappush(ready, (action_index[plan[later]], later))
    if failure := validate(task, ordered):
        raise AssertionError(f"the planner made an invalid plan: {failure}")
    return tuple(ordered)


def simplify_plan(task: Task, plan: Sequence[Action], *, zero_cost_only: bool) -> tuple[Action, ...]:
    """Return `plan` sorted and without redundant steps (only those of cost 0 if `zero_cost_only`)."""
    while True:
        ordered = sort_plan(task, plan)
        plan = _remove_redundant_steps(task, ordered, zero_cost_only)
        # Reordering can make a step redundant, and removing a step can allow another order.
        if len(plan) == len(ordered):
            return ordered


def _remove_redundant_steps(task: Task, plan: Sequence[Action], zero_cost_only: bool) -> list[Action]:
    """Remove each step that the goal does not need, with the later steps that only it enabled."""
    retained: list[Action] = []
    state, remaining = task.initial, list(plan)
    while remaining:
        action = remaining.pop(0)
        rest = None if zero_cost_only and action.cost else _filter_applicable_steps(task, state, remaining)
        if rest is None:
            retained.append(action)
            state = state & ~action.delete | action.add
        else:
            remaining = rest
    return retained


def _filter_applicable_steps(task: Task, state: int, steps: Sequence[Action]) -> list[Action] | None:
    """Return those of `steps` that apply in turn from `state`, or None if they miss the goal."""
    retained = []
    for action in steps:
        if task.is_satisfied(action.pre, state):
            retained.append(action)
            state = state & ~action.delete | action.add
    return retained if task.is_satisfied(task.goal, state) else None
