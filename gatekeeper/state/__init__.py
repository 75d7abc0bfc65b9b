"""Part 1, the state s = (m, o, r, q): memory, observations, restrictions and goal.

State is keyed `rows` in a store. `view.StateView` reads them within one transaction, and expressions read them
through `evaluation.EvaluationContext`. `calls` and `outcomes` write them when a call starts and ends. `model.State` is
a frozen snapshot of all four components.
"""
