"""Build the planning task for a goal under a policy, starting from an empty session."""

from collections.abc import Iterable
from dataclasses import replace

from gatekeeper.eligibility.formulas import Formula, Junction, Obstacle, PlanLiteral
from gatekeeper.errors import GatekeeperError
from gatekeeper.expr.view import StepLimitError
from gatekeeper.planning import Action, Result, Task
from gatekeeper.ranking.goal_distance import GoalPlanner
from gatekeeper.regression.actions import ToolAction
from gatekeeper.regression.problem import format_literal
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.replay.settings import Settings
from gatekeeper.session import Session
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.inputs import parse_goal

# The engine breaks ties with costs of about a millionth, which would only clutter a table.
_COST_DECIMALS = 4


def create_initial_session(policy_file: str, goal: str, facts: Iterable[str], settings: Settings) -> Session:
    """Return a new in-memory session under `policy_file` with `goal` and the initial `facts`."""
    policy = settings.load_policy(policy_file)
    session = StepExecutor(policy, settings.create_clock(policy)).gate.session(context=settings.context, goal=goal)
    session.given(facts)
    return session


def build_readable_task(session: Session) -> Task:
    """Return the planning task for `session.goal`, with atoms and actions named in policy syntax."""

    def build_task(context: EvaluationContext) -> Task:
        """Return the goal's STRIPS task with text names. Raise StepLimitError if it is incomplete and unsolved."""
        planner = GoalPlanner(context, parse_goal(context.policy, session.goal or "True"))
        task, result = planner.find_plan()
        if result.status != "solved" and not planner.problem.is_complete:
            raise StepLimitError  # a search of part of the task would call it unsolvable
        actions = [
            replace(action, name=_format_formula(action.name, context), cost=round(action.cost, _COST_DECIMALS))
            for action in _drop_redundant_actions(task, result)
        ]
        return Task(
            [_format_formula(atom, context) for atom in task.atoms], actions, task.initial, task.goal, task.choices
        )

    try:
        return session.inspect_state(build_task)
    except StepLimitError:
        raise GatekeeperError("too many calls are relevant to this goal to enumerate; a plan may exist") from None


def _drop_redundant_actions(task: Task, result: Result) -> list[Action]:
    """Return `task.actions` without the partly bound calls of tools that also have fully bound ones.

    Actions in `result.plan` are always kept.
    """
    tool_actions = {action: action.name for action in task.actions if isinstance(action.name, ToolAction)}
    grounded_tools = {tool_action.tool for tool_action in tool_actions.values() if not tool_action.unbound_arguments}
    redundant = {
        action
        for action, tool_action in tool_actions.items()
        if tool_action.unbound_arguments and tool_action.tool in grounded_tools
    } - set(result.plan)
    return [action for action in task.actions if action not in redundant]


def find_missing_context_keys(session: Session) -> list[str]:
    """Return the context keys that the policy reads and `session` lacks; a rule that reads one never passes."""
    fields = (
        child.children
        for node in session.policy.iterate_expressions()
        for child in node.walk_tree()
        if child.op == "field"
    )
    read_keys = {
        str(operands[1].value) for operands in fields if operands[0].op == "context" and operands[1].op == "const"
    }
    return sorted(read_keys - session.context.keys())


def _format_formula(formula: Formula | object, context: EvaluationContext) -> str:
    """Return the literal, obstacle, junction or action `formula` as text in policy syntax."""
    if isinstance(formula, PlanLiteral):
        return format_literal(formula, context)
    if isinstance(formula, Obstacle):
        return f"<{formula.kind}: {formula.text}>" if formula.text else f"<{formula.kind}>"
    if isinstance(formula, Junction):
        joined = (" and " if formula.is_conjunction else " or ").join(
            _format_formula(operand, context) for operand in formula.operands
        )
        return f"({joined})" if joined else str(formula.is_conjunction)
    return str(formula)
