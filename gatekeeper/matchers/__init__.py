"""Parsers for shell commands, paths, URLs, SQL and secrets, independent of policies.

They return plain data (`CommandLine`, `ResolvedPath`, `Url`, `Statement`), which `gatekeeper.expr.parsed` exposes to
expressions.
"""
