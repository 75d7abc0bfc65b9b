"""Find tools that require one fact to be true and another false, where the first implies the second."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gatekeeper.analysis.lint.partial_evaluation import get_argument_path
from gatekeeper.analysis.lint.prerequisites import ReachabilityAnalysis, is_denying_guard
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Effect, Rule, Tool

# As a set of bits.
_ALL_FACTS_MASK = -1


class FactRequirement(NamedTuple):
    """A fact that `rule` requires to be true, or requires to be false."""

    rule: Rule
    fact: Node
    keys: tuple[object, ...]
    is_true: bool


class FactEntailment:
    """Computes, for each fact, the never-cleared facts that must be true once it has been set."""

    def __init__(self, reachability: ReachabilityAnalysis) -> None:
        self._policy = policy = reachability.policy
        self._get_rule_requirements, self._get_requirements = (
            cache(_extract_requirements),
            cache(self._collect_requirements),
        )
        cleared = {name for name, adds in policy.producers if not adds}
        cleared |= {effect.target.name for effect in policy.unlisted.effects if not effect.adds}
        # Sets of facts are bitmasks, because each fact in a long chain entails all those before it.
        self._bits = {name: 1 << index for index, name in enumerate(policy.declarations) if name not in cleared}
        self._keyless_mask = sum(bit for name, bit in self._bits.items() if not policy.declarations[name].keys)
        self._shared_mask = sum(bit for name, bit in self._bits.items() if policy.declarations[name].shared)
        # By fact, those that hold permanently once it has been true: with the same keys, or with none.
        self._entailed: dict[str, int] = {}
        for step in reachability.reachable_actions:
            target = step.effect.target if step.effect else None
            if target and not (
                target.is_record or target.name in reachability.externally_supplied or target.name in self._entailed
            ):
                common = self._shared_mask if target.shared else _ALL_FACTS_MASK
                for tool, effect in policy.producers[target.name, True]:
                    common &= self._get_accompanying_facts(tool, effect)
                self._entailed[target.name] = common

    def find_contradiction(self, tool: Tool) -> tuple[FactRequirement, FactRequirement] | None:
        """Return a fact that `tool` requires true and an entailed one that it requires false, or None."""
        required, forbidden = self._get_requirements(tuple(tool.rules))
        for negated in forbidden:
            for requirement in required:
                if self._get_entailed_facts(requirement.fact.value, requirement.keys, negated.keys) & self._bits.get(
                    negated.fact.value, 0
                ):
                    return requirement, negated
        return None

    def _get_accompanying_facts(self, tool: Tool, effect: Effect) -> int:
        """Return the bitmask of facts that are permanently true whenever `effect` of `tool` has fired."""
        keys, mask = _get_symbolic_keys(effect.node), 0
        for requirement in self._get_requirements(tuple(tool.rules))[0]:
            mask |= self._get_entailed_facts(requirement.fact.value, requirement.keys, keys)
        for other in tool.effects:
            is_unconditional = (
                other.adds and not (other.condition or other.loop) and other.even_on_error >= effect.even_on_error
            )
            if is_unconditional and (not other.node.children or _get_symbolic_keys(other.node) == keys):
                mask |= self._bits.get(other.target.name, 0)
        return mask

    def _get_entailed_facts(self, name: str, keys: tuple[object, ...], target_keys: tuple[object, ...]) -> int:
        """Return the bitmask of facts permanently true at `target_keys` once `name` was true at `keys`."""
        mask = self._entailed.get(name, 0) | self._bits.get(name, 0)
        return mask if keys == target_keys else mask & self._keyless_mask

    def _collect_requirements(self, rules: tuple[Rule, ...]) -> tuple[list[FactRequirement], list[FactRequirement]]:
        """Return the facts that the denying `rules` require true, and those that they require false."""
        requirements = (
            requirement for rule in filter(is_denying_guard, rules) for requirement in self._get_rule_requirements(rule)
        )
        distinct = {
            (requirement.fact.value, requirement.keys, requirement.is_true): requirement for requirement in requirements
        }.values()
        return [d for d in distinct if d.is_true], [d for d in distinct if not d.is_true]


def _extract_requirements(rule: Rule) -> list[FactRequirement]:
    """Return the facts that must be true, or must be false, for `rule` to pass."""
    return [
        FactRequirement(rule, fact, _get_symbolic_keys(fact), is_true)
        for fact, is_true in _find_required_facts(rule.condition, True)
    ]


def _find_required_facts(node: Node, polarity: bool) -> Iterator[tuple[Node, bool]]:
    """Yield each fact, with its truth value, that is necessary for `node` to equal `polarity`."""
    if node.op == "fact":
        yield node, polarity
    elif node.op in ("not", "and" if polarity else "or"):
        for part in node.children:
            yield from _find_required_facts(part, polarity != (node.op == "not"))


def _get_symbolic_keys(fact: Node) -> tuple[object, ...]:
    """Return tokens for the keys of `fact` that are equal only if the keys must be equal in one call."""
    return tuple(str(key.value) if key.op == "const" else get_argument_path(key) or object() for key in fact.children)
