"""Random tasks, and a naive planner to check the real one against. It shares no logic with it."""

import heapq
import itertools
import math
import random

from gatekeeper.planning import Action, Task


def is_satisfied(task, condition, state):
    for index in range(len(task.atoms)):
        atom = 1 << index
        if condition & atom and not state & atom:
            options = task.choices.get(atom, ())
            if not any(is_satisfied(task, option, state) for option in options):
                return False
    return True


def is_valid_plan(task, plan):
    state = task.initial
    for action in plan:
        if not is_satisfied(task, action.pre, state):
            return False
        state = state & ~action.delete | action.add
    return is_satisfied(task, task.goal, state)


def compute_min_cost(task, get_cost=lambda action: action.cost):
    frontier, closed = [(0, task.initial)], set()
    while frontier:
        cost, state = heapq.heappop(frontier)
        if state in closed:
            continue
        closed.add(state)
        if is_satisfied(task, task.goal, state):
            return cost
        for action in task.actions:
            if is_satisfied(task, action.pre, state):
                heapq.heappush(frontier, (cost + get_cost(action), state & ~action.delete | action.add))
    return math.inf


def generate_task(seed):
    rng = random.Random(seed)
    basic_atom_count = rng.randint(4, 9)
    atom_count = basic_atom_count + rng.choice([0, 0, 1, 3])
    max_deletes = rng.choice([0, 1, 2, 3])
    costs = rng.choice([[1], [0, 1], [0, 0.1, 0.2, 0.7, 1, 2.5]])

    def sample_atoms(among, least, most):
        return sum(1 << index for index in rng.sample(range(among), rng.randint(least, most)))

    choices = {
        1 << index: tuple(sample_atoms(index, 1, 2) for _ in range(rng.choice([0, 1, 2, 2, 2, 3])))
        for index in range(basic_atom_count, atom_count)
    }
    actions = [
        Action(
            f"a{n}",
            sample_atoms(atom_count, 0, 2),
            sample_atoms(basic_atom_count, 1, 2),
            sample_atoms(basic_atom_count, 0, max_deletes),
            rng.choice(costs),
        )
        for n in range(rng.randint(3, 16))
    ]
    return Task(
        [f"p{index}" for index in range(atom_count)],
        actions,
        sample_atoms(basic_atom_count, 0, 3),
        sample_atoms(atom_count, 1, 4),
        choices,
    )


def build_task(actions, goal, initial="", choices=None):
    """A task from words. An action is (name, pre, add[, delete[, cost]]); a choice is a list of options."""
    numbers = {}

    def build_mask(words):
        return sum(1 << numbers.setdefault(word, len(numbers)) for word in dict.fromkeys(words.split()))

    def build_action(name, pre, add, delete="", cost=1):
        return Action(name, build_mask(pre), build_mask(add), build_mask(delete), cost)

    task_actions = [build_action(*row) for row in actions]
    options = {build_mask(name): tuple(map(build_mask, alternatives)) for name, alternatives in (choices or {}).items()}
    start, end = build_mask(initial), build_mask(goal)
    return Task(list(numbers), task_actions, start, end, options)


def get_action_names(result):
    return [action.name for action in result.plan]


def join_numbered_atoms(prefix, count):
    return " ".join(f"{prefix}{n}" for n in range(count))


def build_tower_task():
    """Three blocks on the table, to be stacked A on B on C."""
    actions = []
    for block, source, target in itertools.permutations("ABCT", 3):
        if block != "T":
            freed, covered = (f"clear({location})" if location != "T" else "" for location in (source, target))
            old_position, new_position = f"on({block},{source})", f"on({block},{target})"
            name = f"move({block},{source},{target})"
            actions.append(
                (
                    name,
                    f"{old_position} clear({block}) {covered}",
                    f"{new_position} {freed}",
                    f"{old_position} {covered}",
                )
            )
    return build_task(actions, "on(A,B) on(B,C)", "on(A,T) on(B,T) on(C,T) clear(A) clear(B) clear(C)")


def build_pigeonhole_task(count):
    """One hole too few: unsolvable, but no pair of atoms shows it."""
    holes = range(count - 1)
    actions = [(f"put{p}in{h}", f"free{h}", f"home{p}", f"free{h}") for p in range(count) for h in holes]
    return build_task(actions, join_numbered_atoms("home", count), join_numbered_atoms("free", count - 1))
