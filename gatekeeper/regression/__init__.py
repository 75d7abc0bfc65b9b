"""Part 4, goal regression: the calls that would make a blocked call or a goal succeed.

`preconditions` turns a rule into a formula over literals, `actions` unifies a literal with tool effects, `problem`
grounds the relevant actions into a STRIPS task, and `plans` presents the solution as a `Plan` of `Step`s.
"""
