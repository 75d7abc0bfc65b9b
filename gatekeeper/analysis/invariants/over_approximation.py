"""Over-approximate a condition by a formula that holds whenever the condition does.

The keys of a formula's literals are constants and variables. A variable stands for the value of an expression in one
call, so the same expression in a rule and in an effect is the same variable.
"""

from collections.abc import Iterator
from typing import Any

from gatekeeper.analysis.language import exceeds_conditional_limit, is_pure_call, match_count_comparison
from gatekeeper.eligibility.formulas import FALSE, TRUE, Formula, PlanLiteral, join_formulas
from gatekeeper.expr import values
from gatekeeper.expr.canonical import VariableNames, canonicalize_expression, name_slots
from gatekeeper.expr.nodes import LOOP_OPERATORS, MIRRORED_COMPARISONS, Node
from gatekeeper.expr.unknown import Key
from gatekeeper.expr.unknown import UnboundArgument as Variable
from gatekeeper.policy.model import Policy, Tool

# A variable has one value for the whole call, or one for each item that an effect loops over.
CALL_SCOPE, ITEM_SCOPE = "call", "item"
# The first key of whatever is not shared, so that one session's facts say nothing of another's.
SESSION_VARIABLE = Variable(CALL_SCOPE, "session")

# Literals other than facts and records. No declared name begins like these.
EQUAL = "=="
# An uninterpreted test, which is only known to have one result within one call.
OPAQUE_TEST_PREFIX = "?"
# A call of the tool has succeeded.
CALLED_PREFIX = "+"


def is_call_invariant(node: Node) -> bool:
    """Return whether `node` has the same value at the end of a call as at its start."""
    for part in node.walk_tree():
        if part.op in ("fact", "record", "now", "messages") or (
            part.source_collection and not is_call_invariant(part.source_collection)
        ):
            return False
        if part.op == "apply" and not is_pure_call(part):
            return False
    return True


class OverApproximator:
    """Converts the conditions of one tool to formulas that they imply.

    With `loop`, an effect's `for`, formulas refer to the current item: an `all` over the same list holds for that item.
    With `invariant_only`, tests that can change during the call are assumed true.
    """

    def __init__(
        self, policy: Policy, tool: Tool, loop: tuple[Any, Node] | None = None, *, invariant_only: bool = False
    ) -> None:
        self._declarations, self._tool = policy.declarations, tool
        self._invariant_only = invariant_only
        self._loop_collection = canonicalize_expression(loop[1], {}) if loop else None
        self._item_names = name_slots(loop[0], ITEM_SCOPE) if loop else {}
        # The variables whose values may change while the call runs.
        self.volatile_variables: set[Key] = set()

    def build_key(self, node: Node, variable_names: VariableNames | None = None) -> Key:
        """Return the constant or variable that stands for `node`, or None for a wildcard."""
        variable_names = self._item_names if variable_names is None else variable_names
        if node.op == "wildcard":
            return None
        if node.op == "tool" and self._tool.is_listed:
            return self._tool.name
        if _is_constant_key(node):
            return str(node.value)
        slots = (part.value for part in node.walk_tree() if part.op == "variable")
        is_item = self._loop_collection is not None and any(slot in variable_names for slot in slots)
        variable = Variable(ITEM_SCOPE if is_item else CALL_SCOPE, canonicalize_expression(node, variable_names))
        if not is_call_invariant(node):
            self.volatile_variables.add(variable)
        return variable

    def build_literal(self, node: Node, positive: bool, variable_names: VariableNames | None = None) -> PlanLiteral:
        """Return the literal for the fact or record `node`, keyed by session unless it is shared."""
        keys = tuple(self.build_key(part, variable_names) for part in node.children)
        return PlanLiteral(
            node.value, keys if self._declarations[node.value].shared else (SESSION_VARIABLE, *keys), positive
        )

    def build_formula(self, node: Node, polarity: bool, variable_names: VariableNames | None = None) -> Formula:
        """Return a formula that holds whenever `node` equals `polarity`."""
        variable_names = self._item_names if variable_names is None else variable_names
        parts = node.children
        match node.op:
            case "const":
                return TRUE if node.value is polarity else FALSE
            case "not":
                return self.build_formula(parts[0], not polarity, variable_names)
            case "and" | "or":
                return join_formulas(
                    (node.op == "and") is polarity,
                    [self.build_formula(part, polarity, variable_names) for part in parts],
                )
            case "if" if exceeds_conditional_limit(parts[0]):
                return join_formulas(
                    False, [self.build_formula(branch, polarity, variable_names) for branch in parts[1:]]
                )
            case "if":
                branches = ((True, parts[1]), (False, parts[2]))
                cases = [
                    [
                        self.build_formula(parts[0], test_value, variable_names),
                        self.build_formula(then, polarity, variable_names),
                    ]
                    for test_value, then in branches
                ]
                return join_formulas(False, [join_formulas(True, conjuncts) for conjuncts in cases])
        if self._invariant_only and not is_call_invariant(node):
            return TRUE
        if node.op == "fact":
            return join_formulas(
                True,
                [
                    self.build_literal(node, polarity, variable_names),
                    *self._find_required_records(node, variable_names),
                ],
            )
        if node.op == "known":
            # A record may be forgotten at any time, so its literal means only that it was once known.
            return join_formulas(True, self._find_required_records(parts[0], variable_names)) if polarity else TRUE
        return join_formulas(
            True,
            [
                *self._find_required_records(node, variable_names),
                self._build_test_formula(node, polarity, variable_names),
                self._build_implied_formula(node, polarity, variable_names),
            ],
        )

    def _find_required_records(self, node: Node, variable_names: VariableNames) -> Iterator[PlanLiteral]:
        """Yield a literal for each record that must be known for `node` to have a value."""
        if node.op == "record":
            yield self.build_literal(node, True, variable_names)
        if node.op in ("fact", "record", "field", "compare", "apply"):
            for part in node.children:
                yield from self._find_required_records(part, variable_names)
        elif node.op in ("has", *LOOP_OPERATORS):
            yield from self._find_required_records(node.children[0], variable_names)

    def _build_test_formula(self, node: Node, polarity: bool, variable_names: VariableNames) -> Formula:
        """Return equalities for the test `node` if it is one, or else a normalized opaque literal."""
        if node.op != "compare":
            return self._build_opaque_literal(
                node, canonicalize_expression(node, variable_names), polarity, variable_names
            )
        relation, (left, right) = node.value, node.children
        if options := self._get_equality_candidates(node, variable_names):
            return join_formulas(
                not polarity,
                [PlanLiteral(EQUAL, (self.build_key(left, variable_names), option), polarity) for option in options],
            )
        if relation in (">", ">="):
            relation, left, right = MIRRORED_COMPARISONS[relation], right, left
        # Only sets can be neither smaller nor larger.
        if relation == "<=" and any(
            side.op == "const" and type(side.value) in values.NUMBER_TYPES for side in node.children
        ):
            relation, left, right, polarity = "<", right, left, not polarity
        return self._build_opaque_literal(
            node,
            (
                f"{canonicalize_expression(left, variable_names)}{relation}"
                f"{canonicalize_expression(right, variable_names)}"
            ),
            polarity,
            variable_names,
        )

    def _get_equality_candidates(self, comparison: Node, variable_names: VariableNames) -> list[Key]:
        """Return the keys that `comparison` tests its left side for equality with; empty for other tests."""
        left, right = comparison.children
        if comparison.may_contain_parsed_value or (left.op == "const" and not _is_constant_key(left)):
            return []
        if comparison.value == "==" and (right.op != "const" or _is_constant_key(right)):
            return [self.build_key(right, variable_names)]
        is_list_membership = comparison.value == "in" and right.op == "const" and isinstance(right.value, list)
        return list(right.value) if is_list_membership and all(type(item) is str for item in right.value) else []

    def _build_opaque_literal(
        self, node: Node, name: str, polarity: bool, variable_names: VariableNames
    ) -> PlanLiteral:
        """Return an uninterpreted literal `name` for the test `node`, keyed only by its scope (call or item)."""
        subject = self.build_key(node, variable_names)
        return PlanLiteral(
            OPAQUE_TEST_PREFIX + name,
            (Variable(subject.tool if isinstance(subject, Variable) else CALL_SCOPE, ""),),
            polarity,
        )

    def _build_implied_formula(self, node: Node, polarity: bool, variable_names: VariableNames) -> Formula:
        """Return what the quantifier or count comparison `node` implies of the state if it equals `polarity`."""
        if node.op == "compare":
            return _build_called_formula(node, polarity)
        if node.op not in ("all", "any"):
            return TRUE
        collection, body = node.children
        if (node.op == "any") is polarity:
            return self.build_formula(body, polarity, {**variable_names, **name_slots(node.value, f"some{node.value}")})
        if canonicalize_expression(collection, variable_names) == self._loop_collection:
            return self.build_formula(body, polarity, {**variable_names, **name_slots(node.value, ITEM_SCOPE)})
        return TRUE


def _is_constant_key(node: Node) -> bool:
    """Return whether `node` is a string or integer constant."""
    return node.op == "const" and type(node.value) in (str, int)


def _build_called_formula(comparison: Node, polarity: bool) -> Formula:
    """Return a literal that the tool was called if `comparison` needs a nonzero count, or else TRUE."""
    match match_count_comparison(comparison):
        case tool, before_any_call if before_any_call is not polarity:
            return PlanLiteral(CALLED_PREFIX + tool, (SESSION_VARIABLE,), True)
    return TRUE
