"""Find rules that can never pass, can never fail, or are implied by other rules."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.smt.interning import ExpressionInterner
from gatekeeper.analysis.smt.rule_groups import GroupResults, RuleGroup, has_toggle_constant, partition_rules
from gatekeeper.analysis.smt.solver import Solver
from gatekeeper.analysis.smt.tools import format_tool_names, get_callable_tool, list_named_tools
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.errors import Diagnostic
from gatekeeper.formatting import format_list
from gatekeeper.policy.model import Policy, Rule


@dataclass
class _RuleEvidence:
    """The solver's results for one rule, aggregated over the tools that it covers."""

    tools: list[str | None] = field(default_factory=list)
    never_fails_count: int = 0
    never_false_count: int = 0
    implied_count: int = 0
    depends_on_schema: bool = False
    implying_rules: dict[Rule, None] = field(default_factory=dict)


def find_logic_errors(policy: Policy, budget: TimeBudget) -> Iterator[Finding]:
    """Yield a proved finding for each conflicting, vacuous or redundant rule of `policy`.

    Queries that time out are added to `budget.unfinished`.
    """
    solver, interner = Solver(budget), ExpressionInterner()
    result_cache: dict[Hashable, GroupResults] = {}
    evidence: dict[Rule, _RuleEvidence] = {}
    conflicts: dict[tuple[tuple[Rule, ...], bool], list[str | None]] = {}
    names: list[str | None] = [*list_named_tools(policy), None]
    tools_with_rules = {name: tool for name in names if (tool := get_callable_tool(policy, name)) and tool.rules}
    tool_counts = Counter(rule for tool in tools_with_rules.values() for rule in tool.rules)
    for index, (name, tool) in enumerate(tools_with_rules.items()):
        budget.report_progress(
            f"solving the rules of {format_tool_names([name])} ({index + 1} of {len(tools_with_rules)})"
        )
        finished = True
        for group in partition_rules(policy, interner, tool, name, tool_counts):
            if (results := result_cache.get(group.signature)) is None:
                results = result_cache[group.signature] = group.run_queries(solver)
            finished &= results.finished
            _accumulate_evidence(group, results, evidence)
            for members, by_schema in results.conflicts:
                rules = tuple(sorted((group.rules[member] for member in members), key=tool.rules.index))
                conflicts.setdefault((rules, by_schema), []).append(name)
        if not finished:
            budget.unfinished.append(f"the logic of the rules of {format_tool_names([name])}")
    for (rules, by_schema), tools in conflicts.items():
        yield _create_conflict_finding(rules, by_schema, tools)
    # A rule that always errors is also never false; do not report it twice.
    unsatisfiable_rules = {rules[0] for rules, _ in conflicts if len(rules) == 1}
    for rule in policy.rules.values():
        if (
            rule in evidence
            and rule not in unsatisfiable_rules
            and (finding := _create_redundancy_finding(rule, evidence[rule]))
        ):
            yield finding


def _accumulate_evidence(group: RuleGroup, results: GroupResults, evidence: dict[Rule, _RuleEvidence]) -> None:
    """Add the `results` for each rule of `group` to `evidence`."""
    for index, rule in enumerate(group.rules):
        rule_evidence = evidence.setdefault(rule, _RuleEvidence())
        rule_evidence.tools.append(group.name)
        rule_evidence.never_fails_count += index in results.never_fail
        rule_evidence.never_false_count += index in results.never_false
        rule_evidence.depends_on_schema |= index in results.schema_dependent
        if index in results.implied:
            rule_evidence.implied_count += 1
            rule_evidence.implying_rules.update((group.rules[other], None) for other in results.implied[index])


def _create_rule_diagnostic(rule: Rule, cause: str, fix: str = "") -> Diagnostic:
    assert rule.location
    return rule.location.create_diagnostic(cause, fix, on_key=True)


def _format_rule_names(rules: Sequence[Rule]) -> str:
    return format_list(f"'{rule.name}'" for rule in rules)


def _create_related_diagnostics(rules: Sequence[Rule]) -> tuple[Diagnostic, ...]:
    """Return a note for each of `rules` that quotes its condition."""
    return tuple(
        _create_rule_diagnostic(rule, f"'{rule.name}' passes only if `{rule.condition.short_text}`") for rule in rules
    )


def _create_conflict_finding(rules: Sequence[Rule], by_schema: bool, tools: list[str | None]) -> Finding:
    """Return the `never-passes` finding for `rules`, which no call of `tools` can pass together.

    `by_schema` is whether the conflict depends on the declared parameters.
    """
    *others, last = rules
    subject = (
        f"the rules {_format_rule_names(rules)} can never pass together"
        if others
        else f"the rule '{last.name}' can never pass"
    )
    if last.penalty is not None:
        outcome = "gets the penalty"
    elif last.shadow:
        outcome = "would be blocked once it is enforced"
    else:
        outcome = "is denied or needs approval" if any(rule.asks for rule in rules) else "is denied"
    cause = (
        f"{subject}{' with the declared parameters' * by_schema}, so every call of {format_tool_names(tools)} {outcome}"
    )
    fix = "loosen one, or narrow its `when`" if others else "correct it, or leave out the condition if that is meant"
    return Finding("never-passes", _create_rule_diagnostic(last, cause, fix), _create_related_diagnostics(others))


def _create_redundancy_finding(rule: Rule, rule_evidence: _RuleEvidence) -> Finding | None:
    """Return a finding if `rule` never fails, is never false or is implied on every tool that it covers."""
    tool_count, tools = len(rule_evidence.tools), format_tool_names(rule_evidence.tools)
    subject, schema_clause = (
        f"the rule '{rule.name}'",
        " with the declared parameters" * rule_evidence.depends_on_schema,
    )
    if rule_evidence.never_false_count == tool_count and has_toggle_constant(rule):
        return None
    if rule_evidence.never_fails_count == tool_count:
        cause = f"{subject} can never fail{schema_clause}, so it stops no call of {tools}"
        return Finding("never-fails", _create_rule_diagnostic(rule, cause, "correct its condition, or remove it"))
    if rule_evidence.never_false_count == tool_count:
        cause = (
            f"{subject} is never false{schema_clause}: it fails only where "
            f"a value is missing, unknown or of another type"
        )
        return Finding(
            "never-false",
            _create_rule_diagnostic(rule, cause, "correct its condition, or say so with has() or known()"),
        )
    if rule_evidence.never_fails_count + rule_evidence.implied_count == tool_count:
        others = list(rule_evidence.implying_rules)
        cause = f"{subject} is redundant: any call of {tools} that it stops is stopped by {_format_rule_names(others)}"
        return Finding(
            "redundant-rule",
            _create_rule_diagnostic(rule, cause, "remove it, or correct one of them"),
            _create_related_diagnostics(others),
        )
    return None
