"""Part 2, eligibility: which rules and limits a call violates in a given state.

`rules` evaluates them and returns each `Violation`. `limits` explains a limit that is exceeded, and `formulas` has
the types that say what a violated rule requires. Nothing here writes state.
"""
