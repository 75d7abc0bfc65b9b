"""Evaluate scenarios, agent transcripts and traces against a policy.

`stream.replay(paths, settings)` is the entry point. It yields a `results.Result` for each step: a `DecisionEntry` for a
tool call, another entry type for any other event, or a `Diagnostic` for invalid input. `scenarios`, `transcripts` and
`traces` read the three input types; `report` and `export` write the results.
`executor.StepExecutor` applies their steps to a gate.
"""
