"""A plan as its users see it: steps with their arguments, their ordering, and the literals that they achieve."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gatekeeper import planning
from gatekeeper.eligibility.formulas import Obstacle
from gatekeeper.expr.unknown import RecordPath, Unknown, format_field_path
from gatekeeper.planning.task import get_bit_indices
from gatekeeper.policy.model import Tool
from gatekeeper.regression.actions import ToolAction
from gatekeeper.regression.problem import RegressionProblem, format_literal

MAX_ALTERNATIVES = 2

# By record and keys, the step that learns it.
RecordSources = dict[tuple[str, Any], tuple[int, ToolAction]]


@dataclass(frozen=True, slots=True)
class Supply:
    """An argument that the agent must supply."""

    def __str__(self) -> str:
        return "<you supply>"


@dataclass(frozen=True, slots=True)
class Reference:
    """An argument to be taken from the result of an earlier step (from 0), by following `path` into it."""

    step: int
    path: tuple[str | int, ...]

    def resolve(self, result: Any) -> Any:
        """Return the value at `path` in `result`, the result of the referenced step."""
        for field in self.path:
            result = result[field]
        return result

    def __str__(self) -> str:
        field = format_field_path(self.path).removeprefix(".")
        return f"<{field} from step {self.step + 1}>" if field else f"<the result of step {self.step + 1}>"


@dataclass(frozen=True, slots=True)
class Step:
    """One call in a plan."""

    tool: str
    # Each is a value, a Reference or a Supply.
    args: dict[str, Any]
    # The steps (from 0) that must have finished first.
    after: tuple[int, ...] = ()
    # The literals that it achieves, as a policy would write them.
    serves: tuple[str, ...] = ()
    # Whether the gate may make this call itself.
    auto: bool = False
    # What it needs besides earlier steps: "approval", "user" or "wait".
    awaits: tuple[str, ...] = ()
    # Where the agent must supply an argument: other (tool, arguments) that would do as well in its place.
    alternatives: tuple[tuple[str, dict[str, Any]], ...] = ()

    @property
    def ready(self) -> bool:
        """Whether it can be called now, exactly as it stands."""
        return not self.after and not self.awaits and not any(map(_is_supply_or_reference, self.args.values()))

    def to_json(self) -> dict[str, Any]:
        return {
            **call_to_json(self.tool, self.args),
            "after": list(self.after),
            "serves": list(self.serves),
            "auto": self.auto,
            "awaits": list(self.awaits),
            "alternatives": [call_to_json(*call) for call in self.alternatives],
        }


def call_to_json(tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """Serialize a planned call, separating its known `args` from supplied and referenced ones."""
    items = args.items()
    return {
        "tool": tool,
        "args": {name: value for name, value in items if not _is_supply_or_reference(value)},
        "supply": [name for name, value in items if type(value) is Supply],
        "references": {n: {"step": v.step, "path": list(v.path)} for n, v in items if type(v) is Reference},
    }


def _is_supply_or_reference(value: Any) -> bool:
    return type(value) in (Supply, Reference)


def group_into_stages(steps: Sequence[Step]) -> list[list[int]]:
    """Group the indices of `steps` by dependency depth. The steps in one group may run in parallel."""
    depths: list[int] = []
    stages: list[list[int]] = []
    for index, step in enumerate(steps):
        depths.append(max((depths[earlier] + 1 for earlier in step.after), default=0))
        if depths[-1] == len(stages):
            stages.append([])
        stages[depths[-1]].append(index)
    return stages


@dataclass(frozen=True, slots=True)
class Plan:
    """The result of a search for steps. "unsolvable" is a proof; "budget" means that the search was inconclusive."""

    status: Literal["solved", "unsolvable", "budget"]
    steps: tuple[Step, ...] = ()
    cost: float = float("inf")
    # Whether it depends on results, or on arguments not yet supplied, satisfying the rules.
    uncertain: bool = False
    # If it is unsolvable, the reasons, as text for people.
    obstacles: tuple[str, ...] = ()

    @property
    def stages(self) -> list[list[int]]:
        """The steps' indices in groups. The steps in one group may run in parallel."""
        return group_into_stages(self.steps)

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "steps": [step.to_json() for step in self.steps],
            "cost": self.cost if self.status == "solved" else None,
            "uncertain": self.uncertain,
            "obstacles": list(self.obstacles),
        }

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Step:
        return self.steps[index]


def compute_plan_cost(result: planning.Result) -> float:
    """Return the total cost of the tool calls in `result`, or infinity if it is not solved."""
    if result.status != "solved":
        return float("inf")
    return round(sum(action.name.cost for action in result.plan if type(action.name) is ToolAction), 9)


def build_plan(problem: RegressionProblem, task: planning.Task, result: planning.Result) -> tuple[Plan, list[Obstacle]]:
    """Convert `result` to a Plan, and return it with the obstacles that block the goal itself, not a step."""
    if result.status != "solved":
        return Plan(result.status if problem.is_complete else "budget"), []
    actions = [action.name for action in result.plan]
    step_indices = {
        index: n
        for n, index in enumerate(index for index, tool_action in enumerate(actions) if type(tool_action) is ToolAction)
    }
    obstacles = {index: obstacle for index, obstacle in enumerate(actions) if index not in step_indices}
    record_sources: RecordSources = {}
    steps = []
    for index, link in enumerate(planning.links(task, result.plan) if step_indices else ()):
        if index not in step_indices:
            continue
        tool_action = actions[index]
        achieved = [task.atoms[index] for index in get_bit_indices(link.serves)]
        declarations = problem.view.policy.declarations
        only_records = all(
            literal.name in declarations and declarations[literal.name].is_record for literal in achieved
        )
        steps.append(
            Step(
                tool_action.tool.name,
                _to_step_arguments(tool_action, record_sources),
                tuple(step_indices[earlier] for earlier in link.after if earlier in step_indices),
                tuple(format_literal(literal, problem.view) for literal in achieved),
                tool_action.tool.auto and only_records,
                tuple({actions[earlier].kind: None for earlier in link.after if earlier not in step_indices}),
                tuple(
                    (other.tool.name, _to_step_arguments(other, record_sources))
                    for other in _find_alternatives(task, result.plan, index)
                ),
            )
        )
        record_sources.update(
            ((literal.name, literal.keys), (step_indices[index], tool_action)) for literal in achieved
        )
        for earlier in link.after:
            if earlier in obstacles and obstacles[earlier].kind == "approval":
                del obstacles[earlier]
    uncertain = any(actions[index].uncertain for index in step_indices)
    return Plan("solved", tuple(steps), compute_plan_cost(result), uncertain), list(obstacles.values())


def _find_alternatives(task: planning.Task, plan: Sequence[planning.Action], index: int) -> Iterable[ToolAction]:
    """Return calls of other tools that can replace the step at `index`, if it has unbound arguments.

    An agent may lack what one tool requires and have what another does, such as a name but no email.
    """
    step = plan[index]
    alternatives: dict[Tool, ToolAction] = {}
    for action in task.actions if step.name.unbound_arguments else ():
        tool_action = action.name
        if (
            type(tool_action) is ToolAction
            and action.add & step.add
            and tool_action.tool not in (step.name.tool, *alternatives)
        ):
            same_shape = _get_record_paths(tool_action, step.name) == _get_record_paths(step.name, tool_action)
            if same_shape and not planning.validate(task, [*plan[:index], action, *plan[index + 1 :]]):
                alternatives[tool_action.tool] = tool_action
    return sorted(alternatives.values(), key=lambda tool_action: tool_action.cost)[:MAX_ALTERNATIVES]


def _get_record_paths(tool_action: ToolAction, other: ToolAction) -> dict[str, Any]:
    """Return the path in the result of `tool_action` of each record that `other` also learns."""
    shared = {effect.target for effect in other.tool.effects}
    effects = (effect for effect in tool_action.tool.effects if effect.target in shared)
    return {effect.target.name: effect.value.get_field_path("result") for effect in effects if effect.value}


def get_arguments_with_placeholders(tool_action: ToolAction) -> dict[str, Any]:
    """Return the arguments of `tool_action`, with Supply for each unbound one."""
    return _to_step_arguments(tool_action, {})


def _to_step_arguments(tool_action: ToolAction, record_sources: RecordSources) -> dict[str, Any]:
    """Return the arguments of `tool_action`, with a Reference or Supply for each unbound value."""
    return {name: _to_step_argument(value, record_sources) for name, value in tool_action.args.items()}


def _to_step_argument(value: Any, record_sources: RecordSources) -> Any:
    """Return `value` if it is bound, a Reference if an earlier step reports it, or else Supply."""
    if type(value) is list and Unknown in map(type, value):
        return Supply()
    if type(value) is not Unknown:
        return value
    path = value.placeholder
    if type(path) is RecordPath and (path.record, path.keys) in record_sources:
        step, tool_action = record_sources[path.record, path.keys]
        for effect in tool_action.tool.effects:
            result_path = effect.value.get_field_path("result") if effect.value else None
            if effect.target.name == path.record and result_path is not None:
                return Reference(step, result_path + path.fields)
    return Supply()
