"""Filters the tools to offer to the model: those for which some call could be allowed now."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gatekeeper.eligibility.formulas import FALSE, TRUE, Formula, Obstacle, PlanLiteral, get_leaves, map_leaves
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.expr.unknown import UnboundArgument
from gatekeeper.expr.view import StepLimitError
from gatekeeper.policy.model import Rule, Tool
from gatekeeper.regression.parameters import complete_arguments, get_policy_constants
from gatekeeper.regression.preconditions import PreconditionBuilder
from gatekeeper.regression.problem import format_literal, is_satisfied
from gatekeeper.state import cells
from gatekeeper.state.evaluation import EvaluationContext

# An expression of only these has the same value for every call of one tool in one context.
_STATIC_OPERATORS = frozenset({"const", "context", "tool", "field", "has", "and", "or", "not", "if", "compare"})


@dataclass(frozen=True, slots=True)
class Offer:
    """The tools to offer; iterating yields their names. Hiding a tool does not guard it: calls are still checked."""

    offered: tuple[str, ...]
    # By tool, why no call of it could be allowed now.
    withheld: dict[str, str]

    def __iter__(self) -> Iterator[str]:
        return iter(self.offered)

    def __len__(self) -> int:
        return len(self.offered)


def filter_tools(view: EvaluationContext) -> Offer:
    """Split the policy's tools into those to offer, and those for which no call could be allowed now."""
    withheld = {}
    for tool in view.policy.tools.values():
        try:
            if reason := _get_exclusion_reason(tool, view.fork()):
                withheld[tool.name] = reason
        except StepLimitError:
            pass
    return Offer(tuple(name for name in view.policy.tools if name not in withheld), withheld)


def find_forbidden_tools(names: Iterable[str], view: EvaluationContext) -> list[str]:
    """Return those of the tools `names` that are denied whatever the arguments, the state and the time."""

    def is_forbidden(name: str) -> bool:
        """Return whether the tool `name` is denied as unlisted, or by a rule that reads only the context."""
        tool, view.tool = view.policy.get_tool(name), name
        if not tool.is_listed and view.policy.unlisted_tools == "deny":
            return True
        conditions = (guard.condition for guard in tool.enforced_guards if isinstance(guard, Rule) and not guard.asks)
        return any(
            condition.referenced_names <= _STATIC_OPERATORS and compile_condition(condition)({}, view) is not True
            for condition in conditions
        )

    return list(filter(is_forbidden, names))


def _get_exclusion_reason(tool: Tool, view: EvaluationContext) -> str:
    """Return why `tool` is withheld, or "" if some arguments, automatic look-ups or a person could get it allowed."""

    def keep_if_blocking(leaf: PlanLiteral | Obstacle) -> Formula:
        """Return `leaf` if it blocks every call of the tool now, and otherwise TRUE."""
        if isinstance(leaf, PlanLiteral):
            return TRUE if _may_hold(leaf, view) else leaf
        is_permanent = leaf.kind in ("none", "spent") or (leaf.kind == "wait" and not leaf.calls)
        return leaf if is_permanent else TRUE

    view.tool = tool.name
    args, builder = complete_arguments(tool, {}, view), PreconditionBuilder(view, evidence=True)
    reasons = []
    for guard in tool.enforced_guards:
        if (
            not guard.asks
            and (remaining_formula := map_leaves(builder.build_guard_formula(guard, args), keep_if_blocking)) != TRUE
        ):
            unmet = [
                _format_requirement(leaf, tool, view) if isinstance(leaf, PlanLiteral) else leaf.text
                for leaf in get_leaves(remaining_formula)
            ]
            reasons.append(f"{guard.name}: {'; '.join(unmet) if remaining_formula != FALSE else 'it cannot pass'}")
    return "; ".join(reasons)


def _format_requirement(literal: PlanLiteral, tool: Tool, view: EvaluationContext) -> str:
    """Format `literal` for the model, naming only the keys that are constants in the policy."""
    if literal.keys:
        constants, labels = list(map(str, get_policy_constants(tool))), view.policy.declarations[literal.name].keys
        keys = (
            key if type(key) is UnboundArgument or key in constants else UnboundArgument(tool.name, label)
            for key, label in zip(literal.keys, labels, strict=True)
        )
        literal = literal._replace(keys=tuple(keys))
    return f"needs {format_literal(literal, view)}"


def _may_hold(literal: PlanLiteral, view: EvaluationContext) -> bool:
    """Return whether `literal` holds for some arguments, or an automatic look-up could achieve it."""
    declaration = view.policy.declarations.get(literal.name)
    if declaration is None or is_satisfied(literal, view):
        return declaration is not None
    producers = (
        view.policy.producers.get((literal.name, True), ()) if declaration.is_record and literal.positive else ()
    )
    if any(tool.auto and (literal.keys or not tool.required_arguments) for tool, _ in producers):
        return True
    if all(type(key) is str for key in literal.keys):
        return False
    pattern = tuple(key if type(key) is str else None for key in literal.keys)
    stored = cells.list_stored_keys(view.get_scope(declaration.shared), declaration.table)
    return any(cells.keys_overlap(pattern, keys) and view.read_cell(declaration, keys)[0] for keys in stored)
