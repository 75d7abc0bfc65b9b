"""Part 5, traces: every decision and outcome as an event.

`events` defines the content, `masking` removes secrets, `chain` appends to a hash-chained file and `verification`
checks one. `Tracer` sends each event there and to logs, spans and metrics.
"""
