"""Goal regression as the gate uses it: extract the forced final steps of a plan, then search for the rest.

Most remedies need no search. An action can be extracted when, among the remaining actions,

1. it alone adds some unmet goal atom, so every plan contains it;
2. no other needs what it adds, and no other deletes what it needs, so any plan still works with it last;
3. it deletes nothing of the goal, so it may come last.

A cheapest plan for the regressed goal followed by that action is then a cheapest plan.
"""

from functools import lru_cache
from operator import attrgetter

from gatekeeper.planning.heuristics import create_heuristic
from gatekeeper.planning.mutexes import Mutexes
from gatekeeper.planning.plans import simplify_plan, sort_plan
from gatekeeper.planning.relaxation import Relaxation
from gatekeeper.planning.result import Result, create_solved_result, create_unsolved_result
from gatekeeper.planning.search import STRATEGIES, SearchStatistics, search_nodes
from gatekeeper.planning.spaces import RegressionSpace
from gatekeeper.planning.task import Action, Task


def extract_forced_suffix(task: Task) -> tuple[list[Action], int, list[Action]]:
    """Split off the actions that every plan for `task` needs and that can run last.

    Return the remaining actions, the goal regressed through the suffix, and the suffix in execution order.
    """
    goal, absent = task.goal, ~task.initial
    choice_bits = task.choice_bits
    option_atoms = task.expand_choices(choice_bits) if choice_bits else 0
    remaining = list(task.actions)
    suffix: list[Action] = []
    is_reversed = False
    while goal & absent:
        # The masks of all other actions are the union of those before this one and those retained after it.
        prefix_masks = []
        adds, preconditions, deletes = 0, option_atoms, 0
        for action in remaining:
            prefix_masks.append((action, adds, preconditions, deletes))
            adds |= action.add
            preconditions |= action.pre
            deletes |= action.delete
        retained = []
        retained_adds = retained_preconditions = retained_deletes = 0
        for action, adds, preconditions, deletes in reversed(prefix_masks):
            add, pre = action.add, action.pre
            if (
                add & goal & absent & ~(adds | retained_adds)
                and not add & (preconditions | retained_preconditions)
                and not action.delete & ~add & (goal | option_atoms)
                and not (deletes | retained_deletes) & (task.expand_choices(pre) if pre & choice_bits else pre)
            ):
                suffix.append(action)
                goal = goal & ~add | pre
            else:
                retained.append(action)
                retained_adds |= add
                retained_preconditions |= pre
                retained_deletes |= action.delete
        if len(retained) == len(remaining):
            break
        # Passes alternate in direction, so a chain listed in either order is extracted in one pass.
        remaining = retained
        is_reversed = not is_reversed
    if is_reversed:
        remaining.reverse()
    suffix.reverse()
    return remaining, goal, suffix


DEFAULT_BUDGET = 5_000
# Computing mutexes is quadratic in the atom count; above this it would take longer than the search.
MAX_ATOMS_FOR_MUTEXES = 300
_MAX_CACHED_TASK_SIZE = 64
_GET_OPERATOR = attrgetter("pre", "add", "delete", "cost")


def regress(task: Task, budget: int = DEFAULT_BUDGET) -> Result:
    """Search backward for a cheapest plan for `task` by A*, falling back to greedy search.

    Each of the two searches may generate `budget` nodes.
    """
    statistics = SearchStatistics(budget)
    actions, goal, suffix = extract_forced_suffix(task)
    if task.is_satisfied(goal, task.initial):
        return create_solved_result(sort_plan(task, suffix), True, statistics)

    remaining_task = Task(task.atoms, actions, task.initial, goal, task.choices)
    use_mutexes = len(task.atoms) <= MAX_ATOMS_FOR_MUTEXES and any(action.delete for action in actions)
    mutexes = Mutexes(remaining_task) if use_mutexes else None
    if mutexes and mutexes.find_conflict(goal):
        return create_unsolved_result(statistics)
    relaxation = Relaxation(remaining_task)
    space = RegressionSpace(relaxation, mutexes)
    for optimal in (True, False):
        statistics.budget = statistics.generated + budget
        strategy = STRATEGIES["astar" if optimal else "greedy"]
        heuristic = create_heuristic("landmarks" if optimal else "hadd", relaxation, backward=True)
        for node in search_nodes(space, strategy, heuristic, statistics):
            if space.is_terminal(node.atoms):
                return create_solved_result(
                    simplify_plan(task, node.get_path_to_root() + suffix, zero_cost_only=optimal), optimal, statistics
                )
        if not statistics.is_budget_exceeded:
            break
    return create_unsolved_result(statistics)


def regress_by_structure(task: Task) -> Result:
    """Return what `regress` gives for `task`, searching once for all small tasks that differ only in names.

    The remedies of one rule mostly ground to the same masks and costs, whatever the arguments of the call.
    """
    if len(task.actions) + len(task.atoms) > _MAX_CACHED_TASK_SIZE:
        return regress(task)
    operators = tuple(map(_GET_OPERATOR, task.actions))
    result = _regress_unnamed(len(task.atoms), operators, task.initial, task.goal, tuple(task.choices.items()))
    plan = tuple([task.actions[action.name] for action in result.plan])
    return Result(result.status, plan, result.cost, result.optimal, result.effort)


@lru_cache(maxsize=256)
def _regress_unnamed(
    atom_count: int,
    operators: tuple[tuple[int, int, int, float], ...],
    initial: int,
    goal: int,
    choices: tuple[tuple[int, tuple[int, ...]], ...],
) -> Result:
    """Solve the task whose atoms and actions are named by their indices."""
    actions = [Action(index, *operator) for index, operator in enumerate(operators)]
    return regress(Task(range(atom_count), actions, initial, goal, dict(choices)))
