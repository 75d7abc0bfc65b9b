"""Generates the initial policy and scenario that `gatekeeper init` writes for a person to edit.

A `Draft` is built from tool schemas or recorded runs, rendered as YAML into a `Scaffold`, and written to a
`ScaffoldDestination`.
"""
