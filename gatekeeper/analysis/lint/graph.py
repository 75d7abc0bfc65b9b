"""Render the prerequisites between tools as a Mermaid flowchart."""

from collections.abc import Iterator

from gatekeeper.analysis.lint.prerequisites import ReachabilityAnalysis, is_denying_guard
from gatekeeper.eligibility.formulas import PlanLiteral, get_leaves
from gatekeeper.policy.model import Limit, Policy, Rule
from gatekeeper.regression.preconditions import CALL_LITERAL_PREFIX


def render_mermaid(policy: Policy) -> Iterator[str]:
    """Yield the lines of a flowchart with an edge from each tool to those whose prerequisites it produces.

    An edge is dotted if an approval can replace the prerequisite, or only a shadow rule requires it.
    """
    reachability, ids = ReachabilityAnalysis(policy), {name: f"t{index}" for name, index in policy.tool_indices.items()}
    yield "flowchart LR"
    for name, tool in policy.tools.items():
        yield f"  {ids[name]}([{_escape_label(name)}])" if tool.read_only else f"  {ids[name]}[{_escape_label(name)}]"
    for name, tool in policy.tools.items():
        # By producer, each prerequisite and whether the call is denied without it.
        edges: dict[str, dict[str, bool]] = {}
        guards: list[Rule | Limit] = [*(rule for rule in tool.rules if rule.penalty is None), *tool.limits]
        for guard in guards:
            for literal in get_leaves(reachability.get_guard_formula(guard, tool)):
                assert isinstance(literal, PlanLiteral)
                label = "called" if literal.name.startswith(CALL_LITERAL_PREFIX) else literal.name
                for step in reachability.find_producers(literal):
                    if step.tool is not tool:
                        labels = edges.setdefault(step.tool.name, {})
                        labels[label] = labels.get(label, False) or is_denying_guard(guard)
        for producer, labels in edges.items():
            arrow = "-->" if any(labels.values()) else "-.->"
            yield f"  {ids[producer]} {arrow}|{_escape_label(', '.join(labels))}| {ids[name]}"


def _escape_label(text: str) -> str:
    """Quote and escape `text`, because Mermaid interprets quotes, markup and directives inside labels."""
    return '"' + "".join(c if c.isalnum() or c in " _-.," else f"#{ord(c)};" for c in text or " ") + '"'
