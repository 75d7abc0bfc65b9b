"""Lint checks that find mistakes in a policy without a solver.

`lint_policy` runs them and yields `Finding`s. `ExpressionIndex` lists every expression with its location,
`PartialEvaluator` specializes one for a tool, and `ReachabilityAnalysis` determines which calls can ever run.
"""

from collections.abc import Iterator, Sequence

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.lint.arguments import find_argument_errors
from gatekeeper.analysis.lint.key_and_sign_errors import find_key_and_sign_errors
from gatekeeper.analysis.lint.labels import find_label_gaps
from gatekeeper.analysis.lint.misspellings import find_misspellings
from gatekeeper.analysis.lint.permissive_rules import find_permissive_rules
from gatekeeper.analysis.lint.prerequisites import ReachabilityAnalysis
from gatekeeper.analysis.lint.sites import ExpressionIndex
from gatekeeper.analysis.lint.unreachable import find_unreachable
from gatekeeper.analysis.lint.unused import find_unused_declarations
from gatekeeper.policy.model import Policy

LINT_CODES = frozenset(
    {
        *("never-produced", "never-eligible", "prerequisite-cycle", "unreachable-goal", "unguarded-tool"),
        *("empty-all", "negated-known", "unknown-argument", "optional-argument", "wrong-type", "impossible-value"),
        *("negative-cost", "swapped-keys", "misspelt-name", "pasted-character", "unused"),
        *("unlabelled-tool", "unguarded-flow"),
    }
)


def lint_policy(policy: Policy, goals: Sequence[str] = ()) -> Iterator[Finding]:
    """Yield all lint findings for `policy` and `goals`, including those listed under `intended`.

    Raise PolicyError if a goal cannot be parsed.
    """
    sites = ExpressionIndex(policy)
    yield from find_unreachable(ReachabilityAnalysis(policy), sites, goals)
    yield from find_permissive_rules(policy, sites)
    yield from find_label_gaps(policy)
    yield from find_argument_errors(sites)
    yield from find_key_and_sign_errors(policy, sites)
    yield from find_misspellings(policy, sites)
    yield from find_unused_declarations(policy, sites, goals)
