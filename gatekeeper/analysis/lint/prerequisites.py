"""Relaxed reachability: what each tool requires before it can run, and which tools produce that.

The analysis over-approximates: nothing is deleted, arguments and results always match, and approvals are granted. What
it cannot reach, no session can.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product
from math import prod

from gatekeeper.analysis.json_schema.navigation import get_possible_keys
from gatekeeper.analysis.language import exceeds_conditional_limit, match_count_comparison
from gatekeeper.analysis.lint.partial_evaluation import PartialEvaluator
from gatekeeper.analysis.lint.suppressions import get_host_supplied_names
from gatekeeper.analysis.lint.tool_equivalence import get_compared_tool_names
from gatekeeper.eligibility.formulas import FALSE, TRUE, Formula, Junction, PlanLiteral, get_leaves, join_formulas
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Effect, Limit, Policy, Rule, Tool
from gatekeeper.regression.preconditions import CALL_LITERAL_PREFIX
from gatekeeper.state.cells import keys_overlap

_LOGICAL_OPERATORS = frozenset({"and", "or", "not", "all", "any"})
# The name of a tool that no expression names.
_UNNAMED_TOOL = "\0"
# An effect whose `enum`s allow more keys than this is taken to supply any.
_MAX_KEY_COMBINATIONS = 64


@dataclass(eq=False, slots=True)
class RelaxedAction:
    """A call of `tool`, or one effect of it, with its preconditions."""

    tool: Tool
    effect: Effect | None
    # Each with the rule or limit that it comes from, if any.
    preconditions: Sequence[tuple[Rule | Limit | None, Formula]]
    pending_literals: list[PlanLiteral] = field(default_factory=list)
    # How many of `preconditions` are known to be satisfied.
    satisfied_count: int = 0

    @property
    def is_reachable(self) -> bool:
        """Whether all its preconditions are known to be satisfiable."""
        return self.satisfied_count == len(self.preconditions)


def is_denying_guard(guard: Rule | Limit) -> bool:
    """Return whether a call that fails `guard` is certain not to run."""
    return not (guard.asks or guard.shadow) and (isinstance(guard, Limit) or guard.penalty is None)


class ReachabilityAnalysis:
    """Computes, on construction, which calls and effects of a policy are reachable."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # What the host, or a tool that is not listed, may supply at any time.
        self.externally_supplied = get_host_supplied_names(policy)
        if policy.unlisted_tools != "deny":
            self.externally_supplied |= {effect.target.name for effect in policy.unlisted.effects if effect.adds}
        self._compared_tool_names = {
            guard: get_compared_tool_names(guard.iterate_expressions()) for guard in policy.guards
        }
        self._denying = set(filter(is_denying_guard, self._compared_tool_names))
        self._formulas: dict[tuple[Rule | Limit, str], Formula] = {}
        self._get_common_preconditions = cache(self._build_common_preconditions)
        # By name, and then by keys if they are all constant, the actions that produce a literal.
        self._producers: dict[str, dict[tuple[str | None, ...], list[RelaxedAction]]] = {}
        self.calls = {name: self._build_call_action(tool) for name, tool in policy.tools.items()}
        self.actions = [step for call in self.calls.values() for step in (call, *self._build_effect_actions(call.tool))]
        self._producer_cache: dict[PlanLiteral, list[RelaxedAction]] = {}
        self._reached: set[PlanLiteral] = set()
        # The reachable actions, each after those that first enabled it.
        self.reachable_actions: dict[RelaxedAction, None] = {}
        self._propagate_reachability()

    def _build_call_action(self, tool: Tool) -> RelaxedAction:
        """Return the action for calling `tool`, with its denying guards as preconditions, and register it."""
        shared, tool_specific = self._get_common_preconditions((*tool.rules, *tool.limits))
        preconditions = dict(shared)
        for guard in (*tool_specific.get(None, ()), *tool_specific.get(tool.name, ())):
            preconditions[guard] = self.get_guard_formula(guard, tool)
            if preconditions[guard] == TRUE:
                del preconditions[guard]
        step = RelaxedAction(tool, None, list(preconditions.items()))
        self._producers[CALL_LITERAL_PREFIX + tool.name] = {(): [step]}
        return step

    def _build_common_preconditions(
        self, guards: tuple[Rule | Limit, ...]
    ) -> tuple[dict[Rule | Limit, Formula], dict[str | None, list[Rule | Limit]]]:
        """Return the preconditions of `guards` for a tool they do not name, and the guards that name each tool.

        The key None holds guards that may distinguish any tool.
        """
        preconditions, tool_specific = {}, dict[str | None, list[Rule | Limit]]()
        for guard in guards:
            if guard in self._denying:
                named = self._compared_tool_names[guard]
                for name in [None] if named is None else named:
                    tool_specific.setdefault(name, []).append(guard)
                if named is not None and (formula := self._get_cached_guard_formula(guard, _UNNAMED_TOOL)) != TRUE:
                    preconditions[guard] = formula
        return preconditions, tool_specific

    def _build_effect_actions(self, tool: Tool) -> Iterator[RelaxedAction]:
        """Yield an action for each adding effect of `tool`, and register it as a producer."""
        for effect in tool.effects:
            if effect.adds:
                builder = self._create_formula_builder(tool.name)
                inputs = [*effect.node.children, *filter(None, (effect.value, effect.loop and effect.loop[1]))]
                preconditions = [
                    PlanLiteral(CALL_LITERAL_PREFIX + tool.name, (), True),
                    *map(builder.build_knowledge_formula, inputs),
                ]
                preconditions += [builder.build_formula(effect.condition, True)] if effect.condition else []
                step = RelaxedAction(tool, effect, [(None, literal) for literal in preconditions])
                options = [get_possible_keys(key, tool) or (None,) for key in effect.node.children]
                for keys in (
                    product(*options)
                    if prod(map(len, options)) <= _MAX_KEY_COMBINATIONS
                    else [_get_constant_keys(effect.node)]
                ):
                    self._producers.setdefault(effect.target.name, {}).setdefault(keys, []).append(step)
                yield step

    def get_guard_formula(self, guard: Rule | Limit, tool: Tool) -> Formula:
        """Return the formula that is necessary for a call of `tool` to pass `guard`."""
        named = self._compared_tool_names[guard]
        return self._get_cached_guard_formula(
            guard, tool.name if named is None or tool.name in named else _UNNAMED_TOOL
        )

    def _get_cached_guard_formula(self, guard: Rule | Limit, name: str) -> Formula:
        """Return the formula that is necessary for the tool `name` to pass `guard`, building it once."""
        if (formula := self._formulas.get((guard, name))) is None:
            builder = self._create_formula_builder(name)
            formula = (
                builder.build_formula(guard.condition, True)
                if isinstance(guard, Rule)
                else builder.build_limit_formula(guard)
            )
            self._formulas[guard, name] = formula
        return formula

    def build_goal_formula(self, goal: Node) -> Formula:
        """Return a formula that is necessary for `goal` to be true."""
        return self._create_formula_builder(_UNNAMED_TOOL).build_formula(goal, True)

    def _create_formula_builder(self, name: str) -> "_RelaxedFormulaBuilder":
        """Return a formula builder that substitutes the tool name `name` for `tool`."""
        return _RelaxedFormulaBuilder(self, PartialEvaluator(name, None))

    def find_producers(self, literal: PlanLiteral) -> list[RelaxedAction]:
        """Return the actions that may make `literal` true."""
        if literal not in self._producer_cache:
            by_keys = self._producers.get(literal.name, {})
            candidates = by_keys if None in literal.keys else [literal.keys, *self._wildcard_keys.get(literal.name, ())]
            matching_keys = (keys for keys in candidates if keys_overlap(keys, literal.keys))
            steps = (step for keys in matching_keys for step in by_keys.get(keys, ()))  # type: ignore[arg-type]
            self._producer_cache[literal] = list(dict.fromkeys(steps))
        return self._producer_cache[literal]

    @cached_property
    def _wildcard_keys(self) -> dict[str, list[tuple[str | None, ...]]]:
        """For each literal name, the producers' key tuples in which some key can be any value."""
        return {name: [keys for keys in by_keys if None in keys] for name, by_keys in self._producers.items()}

    def is_satisfied(self, formula: Formula) -> bool:
        """Return whether the literals reached so far satisfy `formula`."""
        if isinstance(formula, Junction):
            return (all if formula.is_conjunction else any)(map(self.is_satisfied, formula.operands))
        return formula in self._reached

    def find_missing_literals(self, formula: Formula) -> Iterator[PlanLiteral]:
        """Yield the unreached literals that prevent `formula` from being satisfied."""
        if self.is_satisfied(formula):
            return
        if isinstance(formula, PlanLiteral):
            yield formula
        elif isinstance(formula, Junction):
            for part in formula.operands:
                yield from self.find_missing_literals(part)

    def _propagate_reachability(self) -> None:
        """Compute the fixed point of reachable actions.

        Each action waits only on its first unsatisfied precondition, so a long chain takes one pass.
        """
        waiting: dict[PlanLiteral, set[RelaxedAction]] = {}
        pending, requested = list(self.actions), set()
        while pending:
            step = pending.pop()
            while not step.is_reachable and self.is_satisfied(step.preconditions[step.satisfied_count][1]):
                step.satisfied_count += 1
            if step.is_reachable:
                self.reachable_actions[step] = None
                while step.pending_literals:
                    self._reached.add(literal := step.pending_literals.pop())
                    pending += waiting.pop(literal, ())
                continue
            for literal in self.find_missing_literals(step.preconditions[step.satisfied_count][1]):
                waiting.setdefault(literal, set()).add(step)
                if literal not in requested:
                    requested.add(literal)
                    pending += self._request_literal(literal)

    def _request_literal(self, literal: PlanLiteral) -> list[RelaxedAction]:
        """Queue `literal` on each of its producers, and return those that are already reachable."""
        for producer in self.find_producers(literal):
            producer.pending_literals.append(literal)
        return [producer for producer in self.find_producers(literal) if producer.is_reachable]

    def check_reachable(self, formula: Formula) -> bool:
        """Return whether `formula` is reachable, first resolving literals that no action has requested."""
        literals = (
            literal
            for literal in get_leaves(formula)
            if isinstance(literal, PlanLiteral) and literal not in self._reached
        )
        self._reached |= {
            literal for literal in literals if any(step.is_reachable for step in self.find_producers(literal))
        }
        return self.is_satisfied(formula)


class _RelaxedFormulaBuilder:
    """Converts expressions to formulas of necessary conditions, for one tool."""

    def __init__(self, reachability: ReachabilityAnalysis, evaluator: PartialEvaluator) -> None:
        self._externally_supplied, self._tools = reachability.externally_supplied, reachability.policy.tools
        self._evaluator = evaluator

    def build_formula(self, node: Node, polarity: bool) -> Formula:
        """Return a formula that is necessary for `node` to equal `polarity`."""
        op, parts = node.op, node.children
        if op == "not":
            return self.build_formula(parts[0], not polarity)
        if op in ("and", "or"):
            return join_formulas((op == "and") == polarity, [self.build_formula(part, polarity) for part in parts])
        if op == "if":
            return self._build_conditional_formula(
                parts[0], self.build_formula(parts[1], polarity), self.build_formula(parts[2], polarity)
            )
        if op in ("all", "any"):
            needs_an_item = (op == "any") == polarity or (parts[0].op == "const" and bool(parts[0].value))
            return join_formulas(
                True,
                [
                    self.build_knowledge_formula(parts[0]),
                    self.build_formula(parts[1], polarity) if needs_an_item else TRUE,
                ],
            )
        if op in ("fact", "known"):
            return self._build_presence_formula(node if op == "fact" else parts[0]) if polarity else TRUE
        constant_value = self._evaluator.evaluate_node(node)
        if type(constant_value) is bool:
            return TRUE if constant_value is polarity else FALSE
        return (op == "compare" and self._build_comparison_formula(node, polarity)) or self.build_knowledge_formula(
            node
        )

    def _build_comparison_formula(self, node: Node, polarity: bool) -> Formula | None:
        """Return the formula for comparing a fact with a boolean or a call count with a number, or None."""
        for subject, other in (node.children, node.children[::-1]):
            is_truth = other.op == "const" and type(other.value) is bool
            if node.value == "==" and is_truth and subject.op in ("fact", "known"):
                return self.build_formula(subject, other.value is polarity)
        match match_count_comparison(node):
            case tool, before_any_call if tool in self._tools:
                return TRUE if before_any_call is polarity else PlanLiteral(CALL_LITERAL_PREFIX + tool, (), True)
        return None

    def build_knowledge_formula(self, node: Node) -> Formula:
        """Return a formula that is necessary for `node` to have a value."""
        op, parts = node.op, node.children
        if "record" not in node.referenced_names or op == "known":
            return TRUE
        if op == "record":
            return self._build_presence_formula(node)
        if op == "if":
            return self._build_conditional_formula(
                parts[0], self.build_knowledge_formula(parts[1]), self.build_knowledge_formula(parts[2])
            )
        if op in _LOGICAL_OPERATORS:
            # One operand may decide the result, and a loop's collection may be empty.
            return self.build_knowledge_formula(parts[0]) if op in ("all", "any", "not") else TRUE
        return join_formulas(True, map(self.build_knowledge_formula, parts[:1] if op == "each" else parts))

    def build_limit_formula(self, limit: Limit) -> Formula:
        """Return a formula that is necessary for a call to pass `limit`."""
        counts_calls = limit.amount is None and limit.meter is None
        is_zero_limit = counts_calls and limit.maximum.op == "const" and limit.maximum.value < 1
        fits = (
            FALSE
            if is_zero_limit
            else join_formulas(
                True, (self.build_knowledge_formula(n) for n in limit.iterate_expressions() if n is not limit.when)
            )
        )
        return join_formulas(False, [self.build_formula(limit.when, False), fits]) if limit.when else fits

    def _build_conditional_formula(self, test: Node, then: Formula, otherwise: Formula) -> Formula:
        """Return `(test and then) or (not test and otherwise)`, omitting `test` if it is too complex."""
        if exceeds_conditional_limit(test):
            return join_formulas(False, [then, otherwise])
        branches = ([self.build_formula(test, True), then], [self.build_formula(test, False), otherwise])
        return join_formulas(False, [join_formulas(True, branch) for branch in branches])

    def _build_presence_formula(self, node: Node) -> Formula:
        """Return a formula that is necessary for the fact or record `node` to be set."""
        literal = (
            TRUE if node.value in self._externally_supplied else PlanLiteral(node.value, _get_constant_keys(node), True)
        )
        return join_formulas(True, [*map(self.build_knowledge_formula, node.children), literal])


def _get_constant_keys(node: Node) -> tuple[str | None, ...]:
    """Return each key of `node` as a string, or None where it is not a constant."""
    return tuple(str(key.value) if key.op == "const" else None for key in node.children)
