"""SMT analysis of a policy's rules with z3. Importing this package requires the `solver` extra.

`find_logic_errors` reports conflicting, vacuous and redundant rules. `compare_policies` checks that a new policy is no
more permissive than an old one. `ExpressionEncoder` translates expressions to terms over a `SymbolicState`.

The encoding over-approximates: every real call and state is a model of the formulas, but not every model is real. An
unsatisfiable query is therefore a proof, while a model counts only once the engine has confirmed it.
"""

from gatekeeper.analysis.smt.comparison import compare_policies
from gatekeeper.analysis.smt.findings import find_logic_errors

__all__ = ["compare_policies", "find_logic_errors"]
