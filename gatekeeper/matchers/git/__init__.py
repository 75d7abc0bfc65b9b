"""Reads a git repository to find the work that a command would destroy.

`repository` runs read-only git commands without letting the repository's configuration run code. `losses` and
`deletions` hold the queries, whose arguments and results are JSON values, so that a trace can record them.
"""
