"""Reuses the explanation of rules that test only arguments against constants.

The wording and the remedy of such rules depend only on which of their tests hold. They are derived once for each
combination, by the code that explains any rule, and each call supplies its own values. The verdict is never reused.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gatekeeper.decision import messages, remedies
from gatekeeper.decision.reasons import FailedCondition, Reason
from gatekeeper.decision.remedies import Remedy
from gatekeeper.eligibility.formulas import Violation
from gatekeeper.expr.compiler import compile_condition, compile_expression
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.operations import Args
from gatekeeper.expr.template import Template
from gatekeeper.expr.values import CONTAINER_TYPES, to_plain_value
from gatekeeper.expr.view import Evaluator
from gatekeeper.policy.model import Guard, Rule
from gatekeeper.state.call_plan import CallPlan, get_call_plan
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.rows import create_row

MAX_TEMPLATES_PER_TOOL = 256

_CONNECTIVES = frozenset({"and", "or", "not"})
_STATELESS_OPS = _CONNECTIVES | {"const", "args", "field", "has", "compare", "apply"}

# The text of a failed condition, and the source text and evaluator of each of its operands.
_ConditionTemplate = tuple[str, list[tuple[str, Evaluator]]]


class ExplanationTemplate(NamedTuple):
    """An explanation without the values of any call."""

    # Each reason without conditions, the templates of those, and the rule's message if it has placeholders.
    reasons: list[tuple[Reason, list[_ConditionTemplate], Template | None]]
    remedy: Remedy
    # None if a message has placeholders.
    wording: messages.Wording | None
    # `remedy.to_json()`, which no reader may change.
    remedy_json: dict[str, Any]
    # Whether only a different call could be allowed: no step, wait or approval helps.
    is_final: bool

    def build_reasons(self, args: Args, view: EvaluationContext) -> tuple[Reason, ...]:
        """Return the reasons, with the operand values of a call with `args`."""
        reasons = []
        for (rule, constant_message, state, verdict, _), condition_templates, message_template in self.reasons:
            message = message_template.render_message(args, view) if message_template else constant_message
            conditions = []
            for text, operands in condition_templates:
                values = {}
                for source, evaluate in operands:
                    values[source] = to_plain_value(evaluate(args, view), str)
                conditions.append(create_row(FailedCondition, (text, values)))
            reasons.append(create_row(Reason, (rule, message, state, verdict, tuple(conditions))))
        return tuple(reasons)

    def copy_remedy(self) -> Remedy:
        """Return the remedy, with a copy of each list or object in its bounds, since a caller may mutate those."""
        for bound in self.remedy.bounds:
            if type(bound.value) in CONTAINER_TYPES:
                bounds = (bound._replace(value=to_plain_value(bound.value)) for bound in self.remedy.bounds)
                return self.remedy._replace(bounds=tuple(bounds))
        return self.remedy


def find_template(
    view: EvaluationContext, tool: str, args: Args, violations: Sequence[Violation]
) -> ExplanationTemplate | None:
    """Return the template that explains `violations`, or None if their explanation depends on more than their tests."""
    plan = get_call_plan(view.policy, tool)
    key: list[Guard | bool] = []
    for guard, value in violations:
        if value is not False:
            return None
        if guard not in plan.stateless_tests:
            plan.stateless_tests[guard] = _compile_stateless_tests(guard)
        if (tests := plan.stateless_tests[guard]) is None:
            return None
        key.append(guard)
        for test in tests:
            if type(truth := test(args, view)) is not bool:
                return None
            key.append(truth)
    template: ExplanationTemplate | None = plan.explanation_templates.get(tuple(key))
    if template is None and len(plan.explanation_templates) < MAX_TEMPLATES_PER_TOOL:
        template = plan.explanation_templates[tuple(key)] = _build_template(view, plan, args, violations)
    return template


def _build_template(
    view: EvaluationContext, plan: CallPlan, args: Args, violations: Sequence[Violation]
) -> ExplanationTemplate | None:
    """Explain `violations` in full, and replace the values of this call with the evaluators of their operands."""
    reasons, remedy = remedies.explain_violations(view.fork(), plan.tool, args, violations)
    if remedy.out_of_budget:
        return None
    reason_templates: list[tuple[Reason, list[_ConditionTemplate], Template | None]] = []
    for (guard, _), reason in zip(violations, reasons, strict=True):
        evaluators = {operand.text: compile_expression(operand) for operand in _list_operands(guard)}
        conditions = [(text, [(source, evaluators[source]) for source in values]) for text, values in reason.conditions]
        if _list_placeholders(guard):
            reason_templates.append((reason._replace(message="", conditions=()), conditions, guard.message))
        else:
            reason_templates.append((reason._replace(conditions=()), conditions, None))
    has_placeholders = any(message_template for _, _, message_template in reason_templates)
    wording = None if has_placeholders else messages.build_wording(plan.tool.name, reasons, remedy)
    is_final = remedy.kind in ("none", "arguments") and not remedy.steps
    return ExplanationTemplate(reason_templates, remedy, wording, remedy.to_json(), is_final)


def _list_placeholders(guard: Guard) -> list[Node]:
    """Return the expressions in the message of `guard`."""
    return [segment for segment in guard.message.segments if type(segment) is Node] if guard.message else []


def _compile_stateless_tests(guard: Guard) -> list[Evaluator] | None:
    """Return an evaluator for each test in the condition of `guard`.

    Return None if its explanation depends on anything except arguments and constants.
    """
    if not isinstance(guard, Rule):
        return None
    tests = list(_iterate_tests(guard.condition))
    # A search counts steps in the view, but a sole test is never evaluated again.
    is_sole_search = len(tests) == 1 and _is_pattern_search(tests[0])
    if not all(map(_is_stateless, [*(tests[0].children if is_sole_search else tests), *_list_placeholders(guard)])):
        return None
    # An inlined definition can give two different operands the same source text.
    operands: dict[str, Node] = {}
    for operand in _list_operands(guard):
        other = operands.setdefault(operand.text, operand)
        if other is not operand and not _is_same_expression(other, operand):
            return None
    # The violation itself implies the result of a sole test.
    return list(map(compile_condition, tests)) if len(tests) > 1 else []


def _is_pattern_search(node: Node) -> bool:
    """Return whether `node` is `matches` of an argument and a constant pattern."""
    if node.op != "apply" or node.value.name != "matches" or node.value.is_external or len(node.children) != 2:
        return False
    subject, pattern = node.children
    return subject.op == "field" and subject.argument is not None and pattern.op == "const"


def _is_stateless(node: Node) -> bool:
    """Return whether `node` computes only on constants and named arguments, and so never uses its view."""
    if node.op not in _STATELESS_OPS or node.is_metered or node.op == "args":
        return False
    if node.op == "apply" and (node.value.is_external or node.value.function.reads_view):
        return False
    if node.op not in _CONNECTIVES and "args" in node.referenced_names and not node.is_argument_derived:
        return False  # it could become the value of a bound
    return node.argument is not None or all(map(_is_stateless, node.children))


def _is_same_expression(left: Node, right: Node) -> bool:
    """Return whether `left` and `right` have the same structure and constants."""
    return [(node.op, repr(node.value), len(node.children)) for node in left.walk_tree()] == [
        (node.op, repr(node.value), len(node.children)) for node in right.walk_tree()
    ]


def _iterate_tests(node: Node) -> Iterator[Node]:
    """Yield the operands of the `and`, `or` and `not` expressions at the top of `node`."""
    if node.op in _CONNECTIVES:
        for child in node.children:
            yield from _iterate_tests(child)
    else:
        yield node


def _list_operands(guard: Guard) -> list[Node]:
    """Return the operands whose values the failed conditions of `guard` may list."""
    tests = (test for condition in guard.iterate_expressions() for test in _iterate_tests(condition))
    return [operand for test in tests for operand in test.explanatory_operands]
