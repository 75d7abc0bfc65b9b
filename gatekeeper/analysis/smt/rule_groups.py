"""Partition a tool's rules into groups with disjoint inputs, and run the solver queries on each."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from gatekeeper.analysis.smt import schemas
from gatekeeper.analysis.smt.expressions import ExpressionEncoder
from gatekeeper.analysis.smt.interning import ExpressionInterner
from gatekeeper.analysis.smt.solver import Solver, SolverUnknownError
from gatekeeper.analysis.smt.symbolic_state import SymbolicState
from gatekeeper.analysis.smt.terms import Term
from gatekeeper.analysis.smt.tools import encode_guard_applies, encode_tool_name
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Policy, Rule, Tool

PROGRESS_INTERVAL = 25


@dataclass
class GroupResults:
    """The solver's results for a group, by rule index so that groups of one signature can share them."""

    # Each is the conflicting rule indexes, and whether the conflict depends on the schema.
    conflicts: list[tuple[list[int], bool]] = field(default_factory=list)
    never_fail: set[int] = field(default_factory=set)
    never_false: set[int] = field(default_factory=set)
    schema_dependent: set[int] = field(default_factory=set)
    implied: dict[int, list[int]] = field(default_factory=dict)
    finished: bool = True


@dataclass
class RuleGroup:
    """Rules of one tool that share inputs. `name` is None for unlisted tools."""

    policy: Policy
    interner: ExpressionInterner
    tool: Tool
    name: str | None
    rules: list[Rule]

    @cached_property
    def signature(self) -> Hashable:
        """A cache key: groups with equal signatures have equal results."""
        rules = tuple(
            (
                self.interner.intern_expression(rule.condition, self.policy),
                rule.asks,
                _is_enforced(rule),
                _is_unconditional_ban(rule),
            )
            for rule in self.rules
        )
        by_name = self.name is None or any("tool" in rule.condition.referenced_names for rule in self.rules)
        return (
            rules,
            schemas.compute_schema_signature(self.tool.parameters),
            by_name and (self.name, *map(id, self.rules)),
        )

    def run_queries(self, solver: Solver) -> GroupResults:
        """Return the results of all queries, with `finished` false if the solver timed out."""
        results = GroupResults()
        try:
            with solver.push_scope():
                _GroupQueries(self, solver, results).run_queries()
        except SolverUnknownError:
            results.finished = False
        return results


def partition_rules(
    policy: Policy, interner: ExpressionInterner, tool: Tool, name: str | None, tool_counts: Counter[Rule]
) -> Iterator[RuleGroup]:
    """Group the rules of `tool` by shared inputs, using union-find.

    Smaller queries are faster, and can only miss a finding. `tool_counts` is the number of tools that each rule covers.
    """
    parents: dict[Hashable, Hashable] = {}

    def find_root(element: Hashable) -> Hashable:
        """Return the union-find representative of `element`, shortening the path to it."""
        while (parent := parents.setdefault(element, element)) != element:
            parents[element] = parents[parent]
            element = parent
        return element

    for rule in tool.rules:
        for source in _find_inputs(rule.condition):
            parents[find_root(rule)] = find_root(source)
    members: dict[Hashable, list[Rule]] = {}
    # Of two equivalent rules, the one that covers fewer tools is reported as redundant, so it sorts last.
    for rule in sorted(tool.rules, key=lambda rule: -tool_counts[rule]):
        members.setdefault(find_root(rule), []).append(rule)
    return (RuleGroup(policy, interner, tool, name, rules) for rules in members.values())


def has_toggle_constant(rule: Rule) -> bool:
    """Return whether `rule` reads a named constant that is boolean or empty, which may disable it."""
    constants = (node for node in rule.condition.walk_tree() if node.op == "const" and not node.is_literal)
    return any(type(node.value) is bool or node.value in ([], {}) for node in constants)


def _find_inputs(node: Node) -> Iterator[Hashable]:
    """Yield an identifier for each argument, context entry or piece of state that `node` reads."""
    if node.op in ("field", "has") and node.children[0].op in ("args", "context") and node.children[1].op == "const":
        yield node.children[0].op, str(node.children[1].value)
        return
    if node.op in ("fact", "record", "args", "context", "now", "messages"):
        yield node.op, node.value
    elif node.op == "apply" and node.value.name == "get" and node.children[0].op in ("args", "context"):
        yield node.children[0].op, str(node.children[1].value)
    elif node.op == "apply" and all(part.op == "const" for part in node.children):
        yield node.op, node.value.name
    for part in node.children:
        yield from _find_inputs(part)


def _is_enforced(rule: Rule) -> bool:
    """Return whether `rule` can block a call: it is neither a soft rule nor a shadow rule."""
    return rule.penalty is None and not rule.shadow


def _is_unconditional_ban(rule: Rule) -> bool:
    """Return whether `rule` is meant to block every call: it tests only the tool name and constants."""
    has_no_inputs = not any(_find_inputs(rule.condition))
    return has_no_inputs and (rule.require is None or has_toggle_constant(rule) or rule.require.is_literal)


class _GroupQueries:
    """Encodes one rule group and stores the solver's conclusions in `results`."""

    def __init__(self, group: RuleGroup, solver: Solver, results: GroupResults) -> None:
        self.rules, self.solver, self.results = group.rules, solver, results
        state = SymbolicState(solver, detailed=False)
        encoder = ExpressionEncoder(state, group.interner, group.policy, encode_tool_name(state, group.name))
        self.schema = state.create_assumption(schemas.encode_arguments_valid(state, group.tool.parameters))
        values = []
        for rule in self.rules:
            solver.check_deadline()
            values.append(
                state.define_term(
                    f"(ite {encode_guard_applies(state, rule, group.name)} "
                    f"{encoder.encode_condition(rule.condition)} yes)"
                )
            )

        def create_assumptions(formula: str) -> list[Term]:
            """Return one assumption per rule, made by substituting the rule's value into the template `formula`."""
            return [state.create_assumption(formula.format(value), index) for index, value in enumerate(values)]

        self.passes, self.fails = create_assumptions("(= {} yes)"), create_assumptions("(not (= {} yes))")
        self.is_false, self.is_error, self.is_not_error = (
            create_assumptions("(= {} no)"),
            create_assumptions("(= {} error)"),
            create_assumptions("(not (= {} error))"),
        )
        self.rule_indexes = {
            claim: index for kind in (self.passes, self.is_not_error) for index, claim in enumerate(kind)
        }
        state.finalize_encoding()

    def run_queries(self) -> None:
        """Find the group's conflicts, then its rules that are never false, never fail or are implied."""
        tested = [index for index, rule in enumerate(self.rules) if not _is_unconditional_ban(rule)]
        enforced = [index for index in tested if _is_enforced(self.rules[index])]
        if not self._can_pass(tested):
            if not self._can_pass([]):
                return  # No call fits the parameters, so anything could be proved of the rules.
            enforced = self._remove_conflicts(tested, enforced)
        for index in reversed(range(len(self.rules))):
            if index % PROGRESS_INTERVAL == PROGRESS_INTERVAL - 1:
                self.solver.budget.report_progress(
                    f"solving rule {len(self.rules) - index} of {len(self.rules)} of one tool"
                )
            others = [other for other in enforced if other != index]
            # One query clears most rules: whether a call can fail this one alone.
            if self._can_pass(others, self.is_false[index]):
                continue
            self._check_never_false(index)
            # Exclude a redundant rule from later queries, so that all reported rules can be removed together.
            if index in self.results.never_fail:
                enforced = others
            elif index in enforced and (implying_rules := self._find_implying_rules(index, others)):
                self.results.implied[index], enforced = implying_rules, others

    def _can_pass(self, indexes: list[int], *claims: Term) -> bool:
        """Return whether a schema-valid call can pass the rules at `indexes` while `claims` hold."""
        return self.solver.find_unsat_core([self.schema, *claims, *(self.passes[n] for n in indexes)]) is None

    def _remove_conflicts(self, tested: list[int], enforced: list[int]) -> list[int]:
        """Record each conflict, and return the rules of `enforced` that are in none."""
        for index in sorted(set(tested).difference(enforced)):
            self._find_conflict([index])
        # Check denying rules first, because their conflicts are more severe.
        for asks in (False, True):
            while members := self._find_conflict([n for n in enforced if asks or not self.rules[n].asks]):
                enforced = [index for index in enforced if index not in members]
        return enforced

    def _find_minimal_core(self, claims: list[Term], *given: Term) -> tuple[list[int], bool] | None:
        """Return the rule indexes of a minimal unsat core and whether it includes the schema, or None."""
        core = self.solver.find_minimal_core([self.schema, *claims], given)
        return core if core is None else ([self.rule_indexes[c] for c in core if c != self.schema], self.schema in core)

    def _find_conflict(self, candidates: list[int]) -> list[int]:
        """Record and return a smallest subset of `candidates` that cannot all pass; empty if there is none."""
        claims = [self.passes[index] for index in candidates]
        if not claims or (core := self._find_minimal_core(claims)) is None:
            return []
        try:
            if smaller_core := self.solver.find_minimum_core(claims, [self.schema], size_limit=len(core[0])):
                core = self._find_minimal_core(smaller_core) or core
        finally:  # Out of time, the larger set is still a conflict.
            self.results.conflicts.append(core)
        return core[0]

    def _check_never_false(self, index: int) -> None:
        """Record whether the rule at `index` is never false, and whether it also never fails."""
        if core := self._find_minimal_core([], self.is_false[index]):
            self.results.never_false.add(index)
            if never_fails_core := self._find_minimal_core([], self.fails[index]):
                self.results.never_fail.add(index)
            if (never_fails_core or core)[1]:
                self.results.schema_dependent.add(index)

    def _find_implying_rules(self, index: int, others: list[int]) -> list[int]:
        """Return rules of `others` that block, at least as strictly, every call that rule `index` blocks."""
        rule = self.rules[index]
        denying = [self.passes[other] for other in others if not self.rules[other].asks]
        if denying and (core := self._find_minimal_core(denying, self.fails[index])):
            return core[0]
        # A rule that asks still denies on an error, and while steps or waiting could satisfy it.
        asking = [other for other in others if self.rules[other].asks]
        if (
            not rule.asks
            or not asking
            or rule.reads_state
            or not rule.condition.referenced_names.isdisjoint(("calls", "seen"))
        ):
            return []
        stopped = self._find_minimal_core(denying + [self.passes[other] for other in asking], self.fails[index])
        denied = stopped and self._find_minimal_core(
            denying + [self.is_not_error[other] for other in asking], self.is_error[index]
        )
        return sorted({*stopped[0], *denied[0]}) if stopped and denied else []
