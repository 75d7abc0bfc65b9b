"""Evaluates the `approval` settings of the guards that block a call, and builds its approval request."""

from collections.abc import Iterable, Sequence
from typing import Any

from gatekeeper.decision.decision import Decision
from gatekeeper.eligibility.formulas import Violation
from gatekeeper.eligibility.rules import create_builtin_violation
from gatekeeper.expr.compiler import compile_expression
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import Unknown
from gatekeeper.policy.model import Guard
from gatekeeper.state.approvals import Approval
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import compute_fingerprint, copy_as_json
from gatekeeper.state.quorum import Requirement, normalize_name


def _evaluate_value(view: EvaluationContext, node: Node, args: dict[str, Any]) -> Any:
    """Return the value of `node` as JSON, or None if it is unknown."""
    value = compile_expression(node)(args, view.fork())
    return None if type(value) is Unknown else copy_as_json(value)[0]


def _evaluate_exclusions(view: EvaluationContext, node: Node, args: dict[str, Any]) -> list[str] | None:
    """Return the names that `node` excludes, or None if its value is not a name or a list of names."""
    value = _evaluate_value(view, node, args)
    names = value if isinstance(value, list) else [value]
    is_valid = all(type(name) in (str, int) and normalize_name(str(name)) for name in names)
    return list(map(str, names)) if is_valid else None


def find_unknown_exclusion(view: EvaluationContext, guards: Iterable[Guard], args: dict[str, Any]) -> Violation | None:
    """Return a violation if the `exclude` of one of `guards` has no value, since self-approval is then undetectable."""
    for guard in guards:
        if (node := guard.approval and guard.approval.exclude) and _evaluate_exclusions(view, node, args) is None:
            text = f"'{guard.name}' cannot request approval: `{node.text}` must be a name or a list of names"
            builtin_guard, obstacle = create_builtin_violation("approval", "none", text)
            value = compile_expression(node)(args, view.fork())
            # An Unknown carries the missing records, from which the remedy derives their lookups.
            return builtin_guard, value if type(value) is Unknown and not value.errors else obstacle
    return None


def meets_requirements(
    view: EvaluationContext, approval: Approval, guards: Sequence[Guard], args: dict[str, Any]
) -> bool:
    """Return whether `approval` was requested under the requirements that `guards` have now."""
    return find_unknown_exclusion(view, guards, args) is None and all(
        requirement in approval.requirements for requirement in _evaluate_requirements(view, guards, args)
    )


def _evaluate_requirements(view: EvaluationContext, guards: Iterable[Guard], args: dict[str, Any]) -> list[Requirement]:
    """Return the requirement of each of `guards` that has `approval` settings, for a call with `args`."""
    requirements = []
    for guard in guards:
        if settings := guard.approval:
            excluded = (settings.exclude and _evaluate_exclusions(view, settings.exclude, args)) or []
            # A value that depends on the clock would invalidate every approval.
            stable_values = {
                label: _evaluate_value(view, node, args)
                for label, node in settings.show.items()
                if "now" not in node.referenced_names
            }
            digest = compute_fingerprint("", stable_values)
            requirements.append(Requirement(guard.name, settings.count, list(settings.roles), excluded, digest))
    return requirements


def build_approval(view: EvaluationContext, decision: Decision, approval_id: str, session: str) -> Approval:
    """Return the pending approval `approval_id` for `decision`, an "ask" verdict in `session`."""
    guards = [guard for guard, _ in decision.violations]
    shown: dict[str, Any] = {}
    for guard in guards:
        for label, node in guard.approval.show.items() if guard.approval else ():
            shown[f"{label} ({guard.name})" if label in shown else label] = _evaluate_value(view, node, decision.args)
    return Approval(
        approval_id,
        session,
        decision.tool,
        decision.args,
        {reason.rule: reason.message for reason in decision.reasons},
        view.now,
        context=view.context,
        shown=shown,
        requirements=tuple(_evaluate_requirements(view, guards, decision.args)),
        redactions=[(spec.kinds, spec.fields, spec.patterns) for spec in view.policy.redactions],
        message_count=view.rows.get("said", "count") or 0,
        call_count=view.header.call_count,
    )
