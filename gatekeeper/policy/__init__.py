"""Loads YAML into a validated, compiled policy.

`loader.load_policy` reads a file and its includes as `Document`s, validates them against the models in `schema`, and
builds a `model.Policy` of `Tool`s, `Rule`s, `Limit`s and `Effect`s. Every error is a `Diagnostic` with its position.
"""
