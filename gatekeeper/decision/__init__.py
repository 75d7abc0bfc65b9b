"""Combines eligibility and goal regression into a `Decision`.

A decision has a verdict, a `Reason` for each violation, a `Remedy` and a message for the model. `admission` writes
its consequences, and `tool_filter` chooses the tools to offer.
"""
