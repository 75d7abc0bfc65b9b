"""Drafts a policy from recorded runs, with no model.

`mine_policy` makes two passes. The first collects `RunStatistics` on each tool's arguments and results, from which
`CandidateRule`s are generated. In the second, `CandidateEvaluation` replays the runs through a real gate. Candidates
with enough support enter the draft in shadow mode.
"""

from gatekeeper.drafting.mining.miner import mine_policy

__all__ = ["mine_policy"]
