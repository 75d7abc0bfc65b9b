"""Measure which rules and limits both passed and failed during a replay."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from gatekeeper.decision.decision import Decision
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.unknown import Unknown
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy import shipped
from gatekeeper.policy.document import Document
from gatekeeper.policy.model import Limit, Policy, Rule
from gatekeeper.state import usage
from gatekeeper.state.evaluation import EvaluationContext

# With one of these, the call was denied before its rules were evaluated.
_NOT_EVALUATED = frozenset({"gate.arguments", "gate.steps"})


@dataclass(slots=True)
class GuardCounts:
    """How many calls passed, failed or were exempt from one rule or limit."""

    # False for a rule with neither `when` nor `require`, which blocks every call.
    can_pass: bool
    passed: int = 0
    failed: int = 0
    # Calls that its `when` exempted.
    exempt: int = 0

    @property
    def gap(self) -> str:
        """Describe what is not covered, or return an empty string if the guard is covered."""
        if not self.passed and not self.failed:
            return "never applied" if self.exempt else "never reached"
        if not self.failed:
            return "never failed"
        return "never passed" if self.can_pass and not self.passed else ""


@dataclass(slots=True)
class PolicyCoverage:
    """The counts of the rules and limits that one policy file defines."""

    file: str
    guard_counts: dict[str, GuardCounts]

    @property
    def covered_count(self) -> int:
        """The number of guards with no coverage gap."""
        return sum(not counts.gap for counts in self.guard_counts.values())


@dataclass(slots=True)
class Coverage:
    """Rule and limit coverage, accumulated over all policies of a replay."""

    # By the file that the rules are written in, whichever policies include it, and by that file's text.
    policies: dict[str, PolicyCoverage] = field(default_factory=dict)
    # The same count objects, indexed by policy and guard name.
    _counts_by_policy: dict[Policy, dict[str, GuardCounts]] = field(default_factory=dict)

    @property
    def gap_count(self) -> int:
        """The number of guards, over all policies, with a coverage gap."""
        return sum(len(policy.guard_counts) - policy.covered_count for policy in self.policies.values())

    def add_policy(self, policy: Policy) -> None:
        """Start counting the rules and limits of `policy`, unless they are already counted."""
        if policy in self._counts_by_policy:
            return
        guard_counts = self._counts_by_policy[policy] = {}
        keys = {document.file: _compute_document_key(document) for document in policy.documents}
        for guard in policy.guards:
            assert guard.location
            if not guard.tools:  # no tool has its labels, so no call can reach it
                continue
            file = guard.location.document.file
            file_coverage = self.policies.setdefault(keys[file], PolicyCoverage(os.path.normpath(file), {}))
            can_pass = isinstance(guard, Limit) or bool(guard.when or guard.require)
            guard_counts[guard.name] = file_coverage.guard_counts.setdefault(guard.name, GuardCounts(can_pass))

    def record_decision(self, context: EvaluationContext, decision: Decision) -> None:
        """Count the guards that apply to `decision`; `context` must hold the state before the call."""
        self.add_policy(context.policy)
        for name, passed in _evaluate_guards(context, decision):
            counts = self._counts_by_policy[context.policy][name]
            counts.passed += passed is True
            counts.failed += passed is False
            counts.exempt += passed is None

    def to_json(self) -> dict[str, Any]:
        return {key: asdict(policy) for key, policy in self.policies.items()}

    def merge_json(self, other: dict[str, Any]) -> None:
        """Add the counts in `other`, the result of `to_json` in another process."""
        for key, policy in other.items():
            guard_counts = self.policies.setdefault(key, PolicyCoverage(policy["file"], {})).guard_counts
            for name, counts in policy["guard_counts"].items():
                totals = guard_counts.setdefault(name, GuardCounts(counts["can_pass"]))
                totals.passed += counts["passed"]
                totals.failed += counts["failed"]
                totals.exempt += counts["exempt"]


def _compute_document_key(document: Document) -> str:
    """Return a key that identifies the policy file `document` by its content and real path."""
    return f"{hashlib.sha256(document.text.encode()).hexdigest()} {os.path.realpath(shipped.get_path(document.file))}"


def _evaluate_guards(context: EvaluationContext, decision: Decision) -> Iterator[tuple[str, bool | None]]:
    """Yield each guard's name for `decision.tool` and whether it passed, or None if it did not apply."""
    tool = context.policy.get_tool(decision.tool)
    is_denied_as_unlisted = not tool.is_listed and context.policy.unlisted_tools == "deny"
    if is_denied_as_unlisted or not _NOT_EVALUATED.isdisjoint(decision.rules):
        return
    for guard in (*tool.rules, *tool.limits):
        try:
            if isinstance(guard, Rule):
                yield guard.name, _evaluate_rule(guard, decision.args, context.fork())
            elif isinstance(guard, Limit):
                claim = usage.evaluate_claim(guard, decision.args, context.fork())
                yield guard.name, None if claim is None else not isinstance(claim, Unknown) and claim.fits
        except StepLimitError:  # a soft rule, which the decision itself did not evaluate
            continue


def _evaluate_rule(rule: Rule, args: dict[str, Any], context: EvaluationContext) -> bool | None:
    """Return whether `rule` passes for `args`, or None if its `when` exempts the call."""
    if compile_condition(rule.condition)(args, context) is not True:
        return False
    # A rule with only a `when` can pass only by not applying.
    if rule.when and rule.require and compile_condition(rule.when)(args, context.fork()) is not True:
        return None
    return True
