"""Run every static analysis of a policy and collect the results."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gatekeeper.analysis import lint
from gatekeeper.analysis.findings import Finding, Proof
from gatekeeper.analysis.invariants import prove_invariants
from gatekeeper.analysis.lint import drift
from gatekeeper.analysis.lint.goals import find_unplannable_goals
from gatekeeper.analysis.lint.suppressions import Suppressions
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.analysis.tool_schemas import ToolSchema
from gatekeeper.extras import MissingExtraError
from gatekeeper.policy.model import Policy
from gatekeeper.replay.settings import Settings


@dataclass(slots=True)
class CheckResult:
    """The findings and proofs of one check, and the analyses that did not finish or run."""

    findings: list[Finding] = field(default_factory=list)
    # The number of findings suppressed by `intended`.
    suppressed_count: int = 0
    proofs: list[Proof] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    # The analyses that were not run, each with the reason.
    skipped: list[str] = field(default_factory=list)


def check_policy(
    policy: Policy,
    budget: TimeBudget,
    settings: Settings,
    *,
    goals: Sequence[str] = (),
    tools: Sequence[ToolSchema] = (),
    old: Policy | None = None,
    solver: bool = True,
) -> CheckResult:
    """Lint `policy` and prove its `never` properties within `budget`.

    Also check that `goals` are reachable, that the policy matches `tools`, and that it is no more permissive than
    `old`. With `solver`, run the SMT checks of its rules.
    """
    result = CheckResult(unfinished=budget.unfinished)
    findings = [*lint.lint_policy(policy, goals), *find_unplannable_goals(policy, goals, settings, budget)]
    findings += drift.find_drift(policy, tools) if tools else ()
    if old:
        from gatekeeper.analysis.smt import compare_policies

        result.proofs += compare_policies(policy, old, budget)
    result.proofs += prove_invariants(policy, budget)
    # The host may supply what a tool also produces, and one run may omit a goal or a server.
    inconclusive_codes = {"never-produced", "unreachable-goal", *drift.DRIFT_CODES, *(["unused"] if goals else [])}
    solved = False
    if solver:
        try:
            from gatekeeper.analysis.smt import find_logic_errors
        except MissingExtraError as error:
            result.skipped.append(f"the logic checks were skipped: {error}")
        else:
            findings += find_logic_errors(policy, budget)
            solved = not budget.unfinished
    # Deduplicate: a finding in `defaults` is reported once for each tool.
    findings = list({(finding.code, finding.diagnostic): finding for finding in findings}.values())
    suppressions = Suppressions(policy)
    result.findings = suppressions.filter_findings(findings)
    result.suppressed_count = len(findings) - len(result.findings)
    checked_codes = (suppressions.codes if solved else lint.LINT_CODES) - inconclusive_codes
    result.findings += suppressions.find_unused_entries(checked_codes, lint.LINT_CODES | drift.DRIFT_CODES)
    result.findings.sort(
        key=lambda finding: (finding.diagnostic.file, finding.diagnostic.line, finding.diagnostic.column)
    )
    return result
