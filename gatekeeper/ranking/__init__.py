"""Part 3, the ranker: orders allowed calls by F = G + H + R.

G is the cost of a call, H the cost of the cheapest plan from its result to the goal (`goal_distance`), and R its risk
and penalties. `ranker` returns a `Ranking` of `RankedCall`s, with a status that says whether to stop.
"""
