"""Goal regression: grounds the few calls that are relevant to a formula into a STRIPS task for the planner.

An obstacle becomes an atom that a placeholder action achieves at a cost. One search therefore also determines whether
waiting, a person or other arguments are required, and uses them only when calls alone do not suffice.
"""

import heapq
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from gatekeeper import planning
from gatekeeper.eligibility.formulas import (
    TRUE,
    Formula,
    Junction,
    Obstacle,
    ObstacleKind,
    PlanLiteral,
    get_leaves,
    map_leaves,
)
from gatekeeper.expr import values
from gatekeeper.expr.inline_limit import MAX_INLINE_GROUND_ACTIONS, abort_if_inline
from gatekeeper.expr.unknown import RecordPath, UnboundArgument, Unknown, format_state_reference
from gatekeeper.expr.view import StepLimitError
from gatekeeper.planning.regression import regress_by_structure
from gatekeeper.policy.model import Effect, Tool
from gatekeeper.regression import parameters
from gatekeeper.regression.actions import (
    MAX_SPLIT_EFFECTS,
    ActionEffect,
    ToolAction,
    convert_key_to_argument,
    generate_bindings,
    get_cumulative_claims,
    ground_actions,
    matches_pattern,
    was_tried_without_effect,
)
from gatekeeper.regression.preconditions import CALL_LITERAL_PREFIX, Args, PreconditionBuilder
from gatekeeper.state import cells, usage
from gatekeeper.state.evaluation import EvaluationContext

MAX_GROUND_ACTIONS = 5_000
MAX_CANDIDATES = 100
# How many searches may go into fitting one plan within its limits.
MAX_LIMIT_SEARCHES = 32
# Between plans of equal cost, the shorter wins, then the more certain, then one that lets the agent choose a key.
_STEP_PENALTY, _UNCERTAINTY_PENALTY, _GUESS_PENALTY = 2.0**-18, 2.0**-19, 2.0**-20

ObstacleCosts = Mapping[ObstacleKind, float]
Solution = tuple[planning.Task, planning.Result]


def is_satisfied(literal: PlanLiteral, view: EvaluationContext) -> bool:
    """Return whether `literal` holds in `view`, optimistically where one of its keys is not yet known."""
    declaration = view.policy.declarations.get(literal.name)
    if declaration is None:
        return False
    kinds = set(map(type, literal.keys))
    if UnboundArgument in kinds:
        return not literal.positive
    if RecordPath in kinds:
        # The key comes from a record that is still unknown, so it may equal a key that is already covered.
        return (
            not literal.positive
            or cells.get_metadata(view.get_scope(declaration.shared), declaration.table).added_end > 0
        )
    truth = view.read_cell(declaration, literal.keys)[0]  # type: ignore[arg-type]
    return bool(truth) == literal.positive if declaration.is_record else truth is literal.positive


def is_impossible(literal: PlanLiteral, view: EvaluationContext) -> bool:
    """Return whether `literal` does not hold and no effect can achieve it."""
    policy = view.policy
    return (
        literal.name in policy.declarations
        and (literal.name, literal.positive) not in policy.producers
        and not is_satisfied(literal, view)
    )


def format_literal(literal: PlanLiteral, view: EvaluationContext) -> str:
    """Return `literal` as a policy would write it."""
    declaration = view.policy.declarations.get(literal.name)
    if declaration is None:
        return f"calls({literal.name.removeprefix(CALL_LITERAL_PREFIX)!r})"
    text = format_state_reference(literal.name, literal.keys, record=declaration.is_record)
    return text if literal.positive else f"not known({text})" if declaration.is_record else f"not {text}"


class RegressionProblem:
    """The actions and atoms that are relevant to `goal`, found by regression from it.

    `threats` are effects that may apply first, so a literal that holds now may have to be achieved again.
    """

    def __init__(
        self, view: EvaluationContext, goal: Formula, *, suggested_only: bool, threats: Sequence[ActionEffect] = ()
    ) -> None:
        self.view = view
        self.suggested_only = suggested_only
        self.builder = PreconditionBuilder(view)
        self.tool_actions: list[ToolAction] = []
        self.atoms: list[Any] = []
        self.choices: dict[int, tuple[int, ...]] = {}
        self.initial = 0
        # False if calls that might have helped were left out, so that finding no plan proves nothing.
        self.is_complete = True
        # The tools whose calls were skipped because they have just run without achieving their literal.
        self.tried_tools: dict[str, None] = {}
        # Whether a relevant tool was skipped because no remedy may propose it.
        self.skipped_unsuggested = False
        self._bits: dict[Any, int] = {}
        self._bits_by_name: dict[str, dict[PlanLiteral, int]] = {}
        self._unexplored: list[PlanLiteral] = []
        self._satisfied: list[PlanLiteral] = []
        self._threats: dict[tuple[str, bool], set[tuple[Any, ...]]] = {}
        self._grounded: dict[Any, list[ToolAction]] = {}
        self._precondition_masks: list[int] = []
        self._goal_literals = [leaf for leaf in get_leaves(goal) if type(leaf) is PlanLiteral]
        self._goal_literals += [action_effect.pattern for action_effect in threats]
        self._add_threats(threats)
        self.goal = self._encode_formula(goal)
        try:
            self._explore_literals()
        except StepLimitError:
            self.is_complete = False
        self.is_complete &= not self.builder.is_opaque
        actions = [
            self._build_strips_action(tool_action, precondition)
            for tool_action, precondition in zip(self.tool_actions, self._precondition_masks, strict=True)
        ]
        positions = view.policy.tool_indices
        self.has_limits = any(tool_action.tool.limits for tool_action in self.tool_actions)
        self.actions = sorted((a for a in actions if a.add), key=lambda action: positions[action.name.tool.name])

    def build_task(
        self, obstacle_costs: ObstacleCosts, initial: int | None = None, excluded: Collection[Any] = ()
    ) -> planning.Task:
        """Return the STRIPS task, omitting the actions and obstacles in `excluded`.

        An obstacle whose kind is missing from `obstacle_costs` cannot be removed.
        """
        actions = [
            planning.Action(atom, 0, 1 << index, 0, obstacle_costs[atom.kind])
            for index, atom in enumerate(self.atoms)
            if type(atom) is Obstacle and atom.kind in obstacle_costs
        ]
        actions += self.actions
        if excluded:
            actions = [action for action in actions if action.name not in excluded]
        start = self.initial if initial is None else initial
        return planning.Task(self.atoms, actions, start, self.goal, self.choices)

    def find_plan(
        self,
        obstacle_costs: ObstacleCosts,
        initial: int | None = None,
        prior_claims: Sequence[usage.LimitClaim] = (),
        excluded: frozenset[Any] = frozenset(),
    ) -> Solution:
        """Return a cheapest plan whose steps fit their limits jointly, after `prior_claims`."""
        task, result = self._solve_task(obstacle_costs, initial, excluded)
        if not self.has_limits or "spent" in obstacle_costs:
            return task, result
        # A plan that exceeds a limit must drop one of the actions that claim it: try each, cheapest outcome first.
        tried_exclusions = {excluded}
        frontier = [(result.status != "solved", result.cost, 0, excluded, task, result)]
        while True:
            *_, excluded, task, result = heapq.heappop(frontier)
            exceeding = self._find_exceeding_actions(result, prior_claims)
            if not exceeding:
                return task, result
            if len(tried_exclusions) + len(exceeding) > MAX_LIMIT_SEARCHES:
                self.is_complete = False
                same_tool = (tool_action for tool_action in self.tool_actions if tool_action.tool is exceeding[-1].tool)
                return self.find_plan(obstacle_costs, initial, prior_claims, excluded.union(same_tool))
            for wider_exclusion in (excluded | {tool_action} for tool_action in exceeding):
                if wider_exclusion not in tried_exclusions:
                    tried_exclusions.add(wider_exclusion)
                    task, result = self._solve_task(obstacle_costs, initial, wider_exclusion)
                    self.is_complete &= result.status != "budget"
                    heapq.heappush(
                        frontier,
                        (result.status != "solved", result.cost, -len(tried_exclusions), wider_exclusion, task, result),
                    )

    def _solve_task(self, obstacle_costs: ObstacleCosts, initial: int | None, excluded: Collection[Any]) -> Solution:
        """Build the STRIPS task without `excluded`, and return it with the result of a backward search."""
        task = self.build_task(obstacle_costs, initial, excluded)
        return task, regress_by_structure(task)

    def _find_exceeding_actions(
        self, result: planning.Result, prior_claims: Sequence[usage.LimitClaim]
    ) -> list[ToolAction]:
        """Return the first actions of the plan in `result` that jointly exceed a limit."""
        totals = {(claim.limit, claim.key): claim.amount for claim in prior_claims}
        claimants: dict[Any, list[ToolAction]] = {}
        for tool_action in (action.name for action in result.plan if type(action.name) is ToolAction):
            for claim in get_cumulative_claims(tool_action.tool, tool_action.args, self.view):
                account = claim.limit, claim.key
                claimants.setdefault(account, []).append(tool_action)
                if not claim._replace(used=values.add(claim.used, totals.get(account, 0))).fits:
                    return claimants[account]
                totals[account] = values.add(totals.get(account, 0), claim.amount)
        return []

    def find_unreachable_literals(self, obstacle_costs: ObstacleCosts) -> set[PlanLiteral]:
        """Return the literals that no sequence of calls achieves, even if delete effects are ignored."""
        reached = self.build_task(obstacle_costs).find_relaxed_reachable_atoms()
        return {literal for literal, bit in self._bits.items() if type(literal) is PlanLiteral and not reached & bit}

    def compute_effect_masks(self, tool_action: ToolAction) -> tuple[int, int]:
        """Return the bit masks of the atoms that `tool_action` adds and deletes. Effects apply in written order."""
        add = delete = 0
        for action_effect in tool_action.effects:
            name, keys, positive = action_effect.pattern
            bits = self._bits_by_name.get(name)
            if not bits:
                continue
            # A key that comes from an unknown record may have any value.
            optimistic_keys = tuple(
                None
                if type(key) is RecordPath and action_effect.effect and _has_record_derived_key(action_effect.effect)
                else key
                for key in keys
            )
            if None in optimistic_keys:
                related: Iterable[PlanLiteral] = [
                    literal for literal in bits if matches_pattern(optimistic_keys, literal.keys)
                ]
            else:
                related = [
                    literal
                    for literal in (action_effect.pattern, PlanLiteral(name, keys, not positive))
                    if literal in bits
                ]
            for literal in related:
                bit = bits[literal]
                if literal.positive != positive:
                    if action_effect.deletes_opposite and matches_pattern(keys, literal.keys):
                        add, delete = add & ~bit, delete | bit
                elif (
                    action_effect.achieves
                    and was_tried_without_effect(tool_action, action_effect, literal, self.view)
                    and self._is_applicable(tool_action)
                ):
                    self.tried_tools[tool_action.tool.name] = None
                elif action_effect.achieves:
                    add, delete = add | bit, delete & ~bit
        return add, delete

    def _is_applicable(self, tool_action: ToolAction) -> bool:
        """Return whether the literals in the precondition of `tool_action` hold now.

        If not, earlier steps will change the state in which it was last tried.
        """
        return (
            map_leaves(
                tool_action.precondition,
                lambda n: n if type(n) is PlanLiteral and not is_satisfied(n, self.view) else TRUE,
            )
            == TRUE
        )

    def _build_strips_action(self, tool_action: ToolAction, precondition: int) -> planning.Action:
        """Convert `tool_action` to a STRIPS action with a tie-breaking cost, and update its `uncertain` flag."""
        add, delete = self.compute_effect_masks(tool_action)
        has_uncertain_effect = any(
            action_effect.effect
            and not action_effect.deletes_opposite
            and action_effect.pattern.name in self._bits_by_name
            for action_effect in tool_action.effects
        )
        tool_action.uncertain |= has_uncertain_effect
        tie_break = _STEP_PENALTY + _UNCERTAINTY_PENALTY * tool_action.uncertain + _GUESS_PENALTY * tool_action.guessed
        return planning.Action(tool_action, precondition, add, delete, tool_action.cost + tie_break)

    def _encode_formula(self, formula: Formula) -> int:
        """Return the bit mask of `formula`, allocating atoms and queueing its unsatisfied literals."""
        if type(formula) is Junction and formula.is_conjunction:
            mask = 0
            for part in formula.operands:
                mask |= self._encode_formula(part)
            return mask
        bit = self._bits.get(formula)
        if bit is None:
            options = tuple(map(self._encode_formula, formula.operands)) if type(formula) is Junction else ()
            bit = self._bits[formula] = 1 << len(self.atoms)
            self.atoms.append(formula)
            if options:
                self.choices[bit] = options
            elif type(formula) is PlanLiteral:
                self._bits_by_name.setdefault(formula.name, {})[formula] = bit
                satisfied = is_satisfied(formula, self.view)
                self.initial |= bit if satisfied else 0
                (self._satisfied if satisfied else self._unexplored).append(formula)
        return bit

    def _add_threats(self, action_effects: Iterable[ActionEffect]) -> None:
        """Record the literals that `action_effects` can delete."""
        for (name, keys, positive), _, deletes_opposite, _ in action_effects:
            if deletes_opposite:
                self._threats.setdefault((name, not positive), set()).add(keys)

    def _is_threatened(self, literal: PlanLiteral) -> bool:
        """Return whether an effect recorded by `_add_threats` can delete `literal`."""
        patterns = self._threats.get((literal.name, literal.positive), ())
        return literal.keys in patterns or any(
            None in keys and matches_pattern(keys, literal.keys) for keys in patterns
        )

    def _explore_literals(self) -> None:
        """Ground achievers for each unsatisfied or threatened literal, until no new literal appears."""
        while True:
            for literal in self._unexplored:  # the loop appends to it
                self._ground_achievers(literal)
            threatened = {literal: None for literal in self._satisfied if self._is_threatened(literal)}
            if not threatened:
                return
            self._unexplored = list(threatened)
            self._satisfied = [literal for literal in self._satisfied if literal not in threatened]

    def _ground_achievers(self, literal: PlanLiteral) -> None:
        """Ground the actions whose effects can achieve `literal`."""
        policy = self.view.policy
        if literal.name not in policy.declarations:
            tool = policy.tools.get(literal.name.removeprefix(CALL_LITERAL_PREFIX))
            if tool and self._is_usable(tool):
                self._ground_call(tool, {}, None)
            return
        if not literal.positive and policy.declarations[literal.name].is_record:
            return  # a plan never forgets a record so that a rule passes
        for tool, effect in policy.producers.get((literal.name, literal.positive), ()):
            for bound_args in generate_bindings(tool, effect, literal, self.view) if self._is_usable(tool) else ():
                tool_actions = self._ground_call(tool, bound_args, effect)
                if bound_args and any(self._match_effect(tool_action, effect, literal) for tool_action in tool_actions):
                    break

    def _match_effect(self, tool_action: ToolAction, effect: Effect, literal: PlanLiteral) -> bool:
        """Return whether `effect` in `tool_action` matches the keys of `literal`.

        If the effect is uncertain and an argument names one of its keys, narrow its pattern to `literal`, so that it
        achieves no other.
        """
        for index, action_effect in enumerate(tool_action.effects):
            if action_effect.effect is effect and matches_pattern(action_effect.pattern.keys, literal.keys):
                if (
                    not action_effect.deletes_opposite
                    and not effect.loop
                    and any(label in tool_action.args for label in effect.target.keys)
                ):
                    tool_action.effects[index] = action_effect._replace(pattern=literal)
                return True
        return False

    def _is_usable(self, tool: Tool) -> bool:
        """Return whether a plan may call `tool`, and record it if one is skipped."""
        usable = tool.read_only or tool.suggest or not self.suggested_only
        self.skipped_unsuggested |= not usable
        return usable

    def _ground_call(
        self, tool: Tool, bound_args: Args, target: Effect | None, *, guessed: bool = False
    ) -> list[ToolAction]:
        """Return the actions for calling `tool` with `bound_args`, adding them to the problem on first use.

        Raise StepLimitError if the problem grows past its limit.
        """
        many_conditions = len(tool.effects) > MAX_SPLIT_EFFECTS and target and target.condition
        key = (
            tool,
            frozenset((name, _to_hashable(value)) for name, value in bound_args.items()),
            many_conditions and target,
        )
        tool_actions = self._grounded.get(key)
        if tool_actions is None:
            if len(self._grounded) >= MAX_INLINE_GROUND_ACTIONS:
                abort_if_inline()
            if len(self._grounded) >= MAX_GROUND_ACTIONS:
                raise StepLimitError
            args = parameters.complete_arguments(tool, bound_args, self.view)
            tool_actions = self._grounded[key] = ground_actions(tool, args, self.view, target, self.builder)
            for tool_action in tool_actions:
                tool_action.guessed = True
                if not self._has_impossible_precondition(tool_action):
                    self._precondition_masks.append(self._encode_formula(tool_action.precondition))
                    self.tool_actions.append(tool_action)
                    self._add_threats(tool_action.effects)
            if tool_actions and len(args) > len(bound_args):
                self._bind_arguments(tool_actions, bound_args, target)
        for tool_action in tool_actions:
            tool_action.guessed &= guessed  # it is a guess only if every derivation of it was
        return tool_actions

    def _has_impossible_precondition(self, tool_action: ToolAction) -> bool:
        """Return whether `tool_action` requires a literal that is false and that no effect achieves."""
        required = (
            tool_action.precondition.operands
            if type(tool_action.precondition) is Junction and tool_action.precondition.is_conjunction
            else (tool_action.precondition,)
        )
        return any(type(literal) is PlanLiteral and is_impossible(literal, self.view) for literal in required)

    def _bind_arguments(self, tool_actions: list[ToolAction], bound_args: Args, target: Effect | None) -> None:
        """Ground the call again with each candidate value for each of its unbound arguments."""
        tool = tool_actions[0].tool
        declarations = self.view.policy.declarations
        required = {
            leaf
            for tool_action in tool_actions
            for leaf in get_leaves(tool_action.precondition)
            if type(leaf) is PlanLiteral
        }
        literals = sorted((literal for literal in required if literal.name in declarations), key=repr)
        for name in tool_actions[0].unbound_arguments:
            if name not in bound_args:
                candidate_keys = parameters.generate_candidate_keys(
                    UnboundArgument(tool.name, name), literals, self._goal_literals, self.view
                )
                keys = list(itertools.islice(_deduplicate_keys(candidate_keys), MAX_CANDIDATES + 1))
                self.is_complete &= len(keys) <= MAX_CANDIDATES
                for key in keys:
                    filled = {**bound_args, name: convert_key_to_argument(key, tool, name, self.view)}
                    self._ground_call(tool, filled, target, guessed=True)


def _deduplicate_keys(keys: Iterable[str]) -> Iterable[str]:
    seen = set()
    for key in keys:
        if key not in seen:
            seen.add(key)
            yield key


def _has_record_derived_key(effect: Effect) -> bool:
    """Return whether any key of the target of `effect` is computed from a record."""
    return any("record" in key.referenced_names for key in effect.node.children)


def _to_hashable(value: Any) -> Any:
    """Return a hashable cache key for the argument `value`. An Unknown is represented by its placeholder."""
    if type(value) is Unknown:
        return value.placeholder
    if type(value) is list:
        return tuple(map(_to_hashable, value))
    return value if type(value) is str else (repr(value),)
