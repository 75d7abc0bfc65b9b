"""Propositional STRIPS planning, independent of policies.

A `Task` holds atoms, `Action`s, an initial state and a goal; states and conditions are bit masks. `regress` searches
backward from the goal and returns a `Result`, `validate` checks a plan, and `links` gives its partial order. `solver`
offers the other strategies and directions, and `pddl` loads tasks from PDDL.
"""

from gatekeeper.planning.plans import Failure, Link, links, validate
from gatekeeper.planning.regression import regress
from gatekeeper.planning.result import Result
from gatekeeper.planning.task import Action, Task

__all__ = ["Action", "Failure", "Link", "Result", "Task", "links", "regress", "validate"]
