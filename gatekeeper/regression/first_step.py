"""Chooses the step that a plan starts with, by F = G + H + R."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf

from gatekeeper import planning
from gatekeeper.regression import actions, plans
from gatekeeper.regression.actions import ToolAction
from gatekeeper.regression.problem import RegressionProblem, Solution
from gatekeeper.state.usage import LimitClaim

MAX_COMPARED_STEPS = 32

# Returns the cheapest plan from the given atoms, after the given claims on limits.
SearchFrom = Callable[[int, Sequence[LimitClaim]], Solution]


def start_with_best_step(problem: RegressionProblem, solution: Solution, search_from: SearchFrom) -> Solution:
    """Return a plan like `solution` that starts with the applicable step of lowest F among those that make progress."""
    task, result = solution
    view = problem.view
    # With no risk and equal weights, F is the plan's cost, so the cheapest plan already starts with a best step.
    if result.status != "solved" or not view.policy.ranks_beyond_cost:
        return solution
    applicable = [
        action
        for action in dict.fromkeys((*result.plan, *task.actions))
        if type(action.name) is ToolAction and task.is_satisfied(action.pre, task.initial)
    ]
    best, best_score = solution, inf
    for action in applicable[:MAX_COMPARED_STEPS] if len(applicable) > 1 else ():
        call = action.name
        claims = actions.get_cumulative_claims(call.tool, call.args, view)
        _, rest = search_from(task.initial & ~action.delete | action.add, claims)
        # An obstacle's cost dwarfs any call's, so this also excludes a step that would add an approval or a question.
        if rest.status == "solved" and rest.cost < result.cost:
            cost, risk, _ = actions.evaluate_cost_and_risk(call, view)
            score = round(view.policy.weights.combine_scores(cost, plans.compute_plan_cost(rest), risk), 9)
            plan = (action, *rest.plan)
            if score < best_score and not planning.validate(task, plan):
                best, best_score = (task, replace(rest, plan=plan, cost=action.cost + rest.cost)), score
    return best
