"""The result of a search."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from gatekeeper.planning.search import SearchStatistics
from gatekeeper.planning.task import Action


@dataclass(slots=True)
class Result:
    """Only "unsolvable" means that there is no plan. Without a plan, `cost` is infinite."""

    status: Literal["solved", "unsolvable", "budget"]
    plan: tuple[Action, ...]
    cost: float
    optimal: bool
    effort: SearchStatistics


def create_solved_result(plan: tuple[Action, ...], optimal: bool, statistics: SearchStatistics) -> Result:
    return Result("solved", plan, sum([action.cost for action in plan]), optimal, statistics)


def create_unsolved_result(statistics: SearchStatistics) -> Result:
    """Return a result with no plan: "budget" if the node budget ran out, otherwise "unsolvable"."""
    return Result("budget" if statistics.is_budget_exceeded else "unsolvable", (), inf, False, statistics)
