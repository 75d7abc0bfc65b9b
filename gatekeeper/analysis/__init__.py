"""Static analysis of a policy, for `gatekeeper check`.

`check_policy` runs the lint checks, the SMT analysis and the proofs of `never` properties within a `TimeBudget`. It
reports `Finding`s and `Proof`s.
"""
