"""Runs a tool through the gate.

`invoke` has the one loop that looks up, waits, asks, runs and records a `ToolCall`. `drivers` executes that loop in
sync or async code, with the threads of `offloading`, and `decorator` applies it to a Python function.
"""
