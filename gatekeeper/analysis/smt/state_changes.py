"""Find where the same calls produce different state under two policies.

Comparing single calls proves nothing about such a change.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from gatekeeper.analysis.smt.interning import ExpressionInterner
from gatekeeper.analysis.smt.tools import get_callable_tool, list_named_tools
from gatekeeper.expr.canonical import flatten_slots
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Effect, Limit, Policy, SourceLocation, Tool

_PROVENANCE = ("origin", "exposed_to", "labels")
# A part of the state: a fact's or record's name, `seen`, `repeats`, `calls`, or a limit's table.
StatePart = str


class StateChange(NamedTuple):
    """A difference in one tool's definition that may change the state after its calls."""

    tool: str | None
    # The keys of the tool that differ, such as "effects".
    settings: list[str]
    # The state that they may change, of that which both policies' guards read.
    parts: list[StatePart]
    location: SourceLocation | None


def find_state_changes(new: Policy, old: Policy, interner: ExpressionInterner) -> Iterator[StateChange]:
    """Yield each tool whose changes affect state that the guards of both `new` and `old` read.

    State that only one policy reads is ignored: single calls are compared for every value of it.
    """
    names: list[str | None] = [*list_named_tools(new, old), None]
    tools = {name: tool for name in names if (tool := get_callable_tool(new, name))}
    shared_inputs = _get_policy_guard_inputs(new, names) & _get_policy_guard_inputs(old, names)
    dependents = _build_dependency_graph(tools.values())
    for name, tool in tools.items():
        if (old_tool := get_callable_tool(old, name)) is None:
            continue  # A newly callable tool is reported by the single-call comparison.
        differences = dict(
            _diff_tool_settings(tool, old_tool, _ToolSignatures(new, interner), _ToolSignatures(old, interner))
        )
        affected = {
            setting: _compute_transitive_closure(parts, dependents) & shared_inputs
            for setting, parts in differences.items()
        }
        if settings := [setting for setting, parts in affected.items() if parts]:
            yield StateChange(name, settings, sorted(set().union(*affected.values())), tool.location)


def collect_state_reads(nodes: Iterable[Node]) -> set[StatePart]:
    """Return the names of the facts, records and history functions, such as `calls`, that `nodes` read."""
    result = set()
    for node in (part for root in nodes for part in root.walk_tree()):
        if node.op in ("fact", "record"):
            result.add(node.value)
        elif node.op == "apply" and node.value.name in ("seen", "calls", "repeats", *_PROVENANCE):
            result.add(node.value.name)
    return result


def get_guard_inputs(tool: Tool) -> set[StatePart]:
    """Return the parts of the state that the enforced guards of `tool` read."""
    nodes = (node for guard in tool.enforced_guards for node in guard.iterate_expressions())
    return collect_state_reads(nodes) | {guard.table for guard in tool.enforced_guards if isinstance(guard, Limit)}


def _get_policy_guard_inputs(policy: Policy, names: list[str | None]) -> set[StatePart]:
    """Return the parts of the state that the guards of the callable tools `names` read."""
    return set[StatePart]().union(
        *(get_guard_inputs(tool) for name in names if (tool := get_callable_tool(policy, name)))
    )


def _get_outcome_dependent_parts(tool: Tool) -> set[StatePart]:
    """Return the parts of the state that depend on whether a call of `tool` succeeds."""
    sums = (limit.table for limit in tool.limits if limit.amount)
    return {*(effect.target.name for effect in tool.effects), *sums, "calls", "repeats"}


def _build_dependency_graph(tools: Iterable[Tool]) -> dict[StatePart, set[StatePart]]:
    """Map each part of the state to the parts that `tools` compute from it."""
    dependents: dict[StatePart, set[StatePart]] = {}
    for tool in tools:
        flows = [(effect.iterate_expressions(), {effect.target.name, "repeats"}) for effect in tool.effects]
        flows += [(limit.iterate_expressions(), {limit.table}) for limit in tool.limits]
        flows.append((filter(None, [tool.failed_if]), _get_outcome_dependent_parts(tool)))
        for nodes, targets in flows:
            for source in collect_state_reads(nodes):
                dependents.setdefault(source, set()).update(targets)
    return dependents


def _compute_transitive_closure(parts: set[StatePart], dependents: dict[StatePart, set[StatePart]]) -> set[StatePart]:
    """Return `parts` and every part reachable from them through `dependents`."""
    result, pending = set(parts), list(parts)
    while pending:
        new_parts = dependents.get(pending.pop(), set()) - result
        result |= new_parts
        pending += new_parts
    return result


class _ToolSignatures(NamedTuple):
    """Computes signatures of a policy's effects and `failed_if` that are comparable across policies."""

    policy: Policy
    interner: ExpressionInterner

    def compute_effect_signatures(self, tool: Tool) -> dict[StatePart, list[Hashable]]:
        """Map each fact or record that `tool` writes to the signatures of the effects that write it."""
        result: dict[StatePart, list[Hashable]] = {}
        for effect in tool.effects:
            result.setdefault(effect.target.name, []).append(self._compute_effect_signature(effect))
        return result

    def _compute_effect_signature(self, effect: Effect) -> Hashable:
        """Return a key that is equal for structurally identical effects, even in different policies."""
        slots = flatten_slots(effect.loop[0]) if effect.loop else ()
        nodes = *effect.node.children, effect.loop[1] if effect.loop else None, effect.condition, effect.value
        nesting = re.sub(r"\d+", "", str(effect.loop[0])) if effect.loop else ""
        return (
            effect.signature,
            effect.even_on_error,
            nesting,
            *(self.interner.intern_expression(node, self.policy, slots) for node in nodes),
        )

    def compute_failure_signature(self, tool: Tool) -> int:
        """Return the structural id of the `failed_if` condition of `tool`."""
        return self.interner.intern_expression(tool.failed_if, self.policy)


def _diff_tool_settings(
    tool: Tool, old_tool: Tool, new: _ToolSignatures, old: _ToolSignatures
) -> Iterator[tuple[str, set[StatePart]]]:
    """Yield each setting that differs between `tool` and `old_tool`, with the state that it affects."""
    new_effects, old_effects = new.compute_effect_signatures(tool), old.compute_effect_signatures(old_tool)
    if changed := {
        name for name in new_effects.keys() | old_effects.keys() if new_effects.get(name) != old_effects.get(name)
    }:
        yield "effects", changed | {"repeats"}
    outcome = _get_outcome_dependent_parts(tool) | _get_outcome_dependent_parts(old_tool)
    if new.compute_failure_signature(tool) != old.compute_failure_signature(old_tool):
        yield "failed_if", outcome | {"origin"}
    if tool.parse != old_tool.parse:
        yield "parse", outcome | {"seen", "origin"}
    if tool.read_only != old_tool.read_only:
        # While a call runs, this decides whether what it learns again stays known.
        records = (effect.target.name for effect in tool.effects if effect.target.is_record)
        yield "read_only", {"repeats", "origin", *records}
    if _get_redaction_signatures(tool) != _get_redaction_signatures(old_tool):
        yield "redact", {"seen", "origin"}
    if (tool.labels, tool.declares_result_labels) != (old_tool.labels, old_tool.declares_result_labels):
        yield "labels", set(_PROVENANCE)


def _get_redaction_signatures(tool: Tool) -> list[str]:
    """Return a comparable string for each redaction that applies to `tool`."""
    return [repr((spec.kinds, spec.fields, spec.patterns, tool.name or spec.tools)) for spec in tool.redactions]
