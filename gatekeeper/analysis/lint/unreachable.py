"""Find facts, records, tools and goals that no sequence of calls can reach."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.lint.entailment import FactEntailment, FactRequirement
from gatekeeper.analysis.lint.prerequisites import ReachabilityAnalysis, RelaxedAction
from gatekeeper.analysis.lint.sites import ExpressionIndex
from gatekeeper.eligibility.formulas import Formula, PlanLiteral
from gatekeeper.errors import Diagnostic
from gatekeeper.policy.model import Policy, Rule, Tool
from gatekeeper.regression.preconditions import CALL_LITERAL_PREFIX
from gatekeeper.state.inputs import parse_goal

_MAX_LISTED_NAMES = 5


def find_unreachable(
    reachability: ReachabilityAnalysis, sites: ExpressionIndex, goals: Sequence[str]
) -> Iterator[Finding]:
    """Yield findings for unproduced state, prerequisite cycles, ineligible tools and unreachable `goals`."""
    yield from _find_never_produced(reachability.policy, sites)
    in_cycles = set()
    for cycle in _find_cycles(reachability):
        in_cycles.update(cycle)
        yield _create_cycle_finding(reachability.policy, cycle)
    entailment = None
    negating_rules = {
        rule for rule in reachability.policy.rules.values() if {"not", "fact"} <= rule.condition.referenced_names
    }
    for call in reachability.calls.values():
        if not call.is_reachable and call not in in_cycles:
            yield from _report_never_eligible(reachability, call)
        elif call.is_reachable and call.preconditions and not negating_rules.isdisjoint(call.tool.rules):
            entailment = entailment or FactEntailment(reachability)
            if contradiction := entailment.find_contradiction(call.tool):
                yield _create_contradiction_finding(call.tool, *contradiction)
    for goal in goals:
        formula = reachability.build_goal_formula(parse_goal(reachability.policy, goal))
        if not reachability.check_reachable(formula):
            yield create_unreachable_goal_finding(
                reachability.policy, goal, _explain_unreachable(reachability, formula)
            )


def create_unreachable_goal_finding(policy: Policy, goal: str, reason: str) -> Finding:
    cause = f"no calls reach the goal `{goal}`: {reason}"
    fix = "add the missing effect, or loosen the rules in the way"
    return Finding("unreachable-goal", Diagnostic(policy.documents[0].file, 0, 0, cause, fix))


def _find_never_produced(policy: Policy, sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield a finding for each fact or record that no effect sets or learns."""
    by_default = {e.target.name for e in policy.unlisted.effects if e.adds and policy.unlisted_tools != "deny"}
    for name, declaration in policy.declarations.items():
        if (name, True) not in policy.producers and name not in by_default:
            verb, noun, state = ("learn", "record", "unknown") if declaration.is_record else ("set", "fact", "false")
            cause = f"no tool {verb}s the {noun} '{name}', so it is always {state}"
            fix = f"add a `{verb}` effect to a tool; if the host supplies it, list it under `intended`"
            reads = (
                sites.create_diagnostic(*read, f"'{name}' is read here")
                for read in sites.find_reads(name)[:_MAX_LISTED_NAMES]
            )
            yield Finding(
                "never-produced", declaration.location.create_diagnostic(cause, fix, on_key=True), tuple(reads)
            )


def _report_never_eligible(reachability: ReachabilityAnalysis, call: RelaxedAction) -> Iterator[Finding]:
    """Yield a finding for the unreachable `call`, unless an unconditional rule bans it."""
    if any(isinstance(g, Rule) and g.when is None and g.require is None for g, _ in call.preconditions):
        return  # an unconditional ban is intentional
    guard, formula = call.preconditions[call.satisfied_count]
    assert call.tool.location and guard and guard.location
    cause = (
        f"'{call.tool.name}' can never run: '{guard.name}' cannot pass, "
        f"because {_explain_unreachable(reachability, formula)}"
    )
    diagnostic = call.tool.location.create_diagnostic(
        cause, f"supply what '{guard.name}' needs, or change it", on_key=True
    )
    yield Finding(
        "never-eligible", diagnostic, (guard.location.create_diagnostic(f"'{guard.name}' is here", on_key=True),)
    )


def _create_contradiction_finding(tool: Tool, required: FactRequirement, negated: FactRequirement) -> Finding:
    """Return the `never-eligible` finding for `tool`, which forbids a fact that a required fact entails."""
    assert tool.location
    first, second = required.fact.short_text, negated.fact.short_text
    cause = f"'{tool.name}' can never run: it needs `{first}` without `{second}`, and the one entails the other"
    diagnostic = tool.location.create_diagnostic(
        cause, f"change one of the rules, or let a tool clear `{second}`", on_key=True
    )
    notes = (
        rule.location.create_diagnostic(f"'{rule.name}' needs `{'not ' * (not is_true)}{fact.short_text}`", on_key=True)
        for rule, fact, _, is_true in (required, negated)
        if rule.location
    )
    return Finding("never-eligible", diagnostic, tuple(notes))


def _explain_unreachable(reachability: ReachabilityAnalysis, formula: Formula) -> str:
    """Return a message that lists the literals of `formula` that cannot be produced."""
    causes = []
    for literal in islice(dict.fromkeys(reachability.find_missing_literals(formula)), _MAX_LISTED_NAMES):
        steps, description = reachability.find_producers(literal), format_literal(reachability.policy, literal)
        if literal.name.startswith(CALL_LITERAL_PREFIX):
            causes.append(f"it needs {description}, which can never run")
        elif steps:
            tools = _format_names(f"'{step.tool.name}'" for step in steps[: _MAX_LISTED_NAMES + 1])
            causes.append(f"it needs {description}, which only {tools} could supply, and never can")
        else:
            causes.append(f"it needs {description}, which no tool supplies")
    return "; ".join(causes) or "it is false whatever happens"


def format_literal(policy: Policy, literal: PlanLiteral) -> str:
    """Return `literal` for a message: `a call of 'tool'`, `fact(keys)` or `record[keys]`."""
    if literal.name.startswith(CALL_LITERAL_PREFIX):
        return f"a call of '{literal.name.removeprefix(CALL_LITERAL_PREFIX)}'"
    declaration = policy.declarations[literal.name]
    keys = ", ".join(
        name if key is None else repr(key) for name, key in zip(declaration.keys, literal.keys, strict=True)
    )
    return literal.name + (keys and (f"[{keys}]" if declaration.is_record else f"({keys})"))


def _format_names(names: Iterable[str]) -> str:
    """Join the distinct `names` with commas, abbreviating a long list with "and others"."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MAX_LISTED_NAMES]) + " and others" * (len(distinct) > _MAX_LISTED_NAMES)


def _find_cycles(reachability: ReachabilityAnalysis) -> Iterator[list[RelaxedAction | PlanLiteral]]:
    """Yield disjoint dependency cycles among the unreachable actions, by depth-first search."""

    def get_dependencies(vertex: RelaxedAction | PlanLiteral) -> Iterator[RelaxedAction | PlanLiteral]:
        """Yield the producers of a literal, or the unreached literals that an action requires."""
        if isinstance(vertex, PlanLiteral):
            return iter(reachability.find_producers(vertex))
        unmet = (
            formula
            for _, formula in vertex.preconditions[vertex.satisfied_count :]
            if not reachability.check_reachable(formula)
        )
        return (literal for formula in unmet for literal in reachability.find_missing_literals(formula))

    visited: set[RelaxedAction | PlanLiteral] = set()
    path: list[tuple[RelaxedAction | PlanLiteral, Iterator[RelaxedAction | PlanLiteral]]] = []
    # The depth of each vertex on the path that is in no cycle yet.
    depths: dict[RelaxedAction | PlanLiteral, int] = {}
    for root in reachability.actions:
        if not root.is_reachable and root not in visited:
            visited.add(root)
            path, depths = [(root, get_dependencies(root))], {root: 0}
        while path:
            vertex = next(path[-1][1], None)
            if vertex is None:
                depths.pop(path.pop()[0], None)
            elif vertex in depths:
                cycle = [member for member, _ in path[depths[vertex] :]]
                for member in cycle:
                    depths.pop(member, None)
                yield cycle
            elif vertex not in visited:
                visited.add(vertex)
                depths[vertex] = len(path)
                path.append((vertex, get_dependencies(vertex)))


def _create_cycle_finding(policy: Policy, cycle: list[RelaxedAction | PlanLiteral]) -> Finding:
    """Return a `prerequisite-cycle` finding that lists each tool in `cycle` and what it needs from the next."""
    dependencies = [
        (vertex.tool, literal)
        for vertex, literal in zip(cycle, [*cycle[1:], cycle[0]], strict=True)
        if isinstance(vertex, RelaxedAction)
        and isinstance(literal, PlanLiteral)
        and not (vertex.effect and literal.name.startswith(CALL_LITERAL_PREFIX))
    ] or [
        (vertex.tool, PlanLiteral(CALL_LITERAL_PREFIX + vertex.tool.name, (), True))
        for vertex in cycle
        if isinstance(vertex, RelaxedAction)
    ]
    first = min(range(len(dependencies)), key=lambda index: policy.tool_indices[dependencies[index][0].name])
    dependencies = dependencies[first:] + dependencies[:first]
    notes = [
        tool.location.create_diagnostic(
            f"'{tool.name}' needs {format_literal(policy, literal)} from '{producer.name}'", on_key=True
        )
        for (tool, literal), (producer, _) in zip(dependencies, [*dependencies[1:], dependencies[0]], strict=True)
        if tool.location
    ]
    names = " -> ".join(tool.name for tool, _ in (*dependencies, dependencies[0]))
    cause = f"prerequisites form a cycle, so none of them can ever be met: {names}"
    assert dependencies[0][0].location
    diagnostic = dependencies[0][0].location.create_diagnostic(
        cause, "drop one prerequisite, or let another tool supply it", on_key=True
    )
    return Finding("prerequisite-cycle", diagnostic, tuple(notes))
