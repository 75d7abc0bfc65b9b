"""Scenarios: YAML files of user messages and tool calls, with the decisions that their author expects.

`schema.ScenarioFile` defines the format, `checks` validates it against the policy, and `runner.replay_scenario`
executes it. `trace_conversion` creates a scenario from trace events, and `writing` serializes it.
"""
