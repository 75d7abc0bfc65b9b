"""The stages that a tool's calls need under one policy. A call skips every stage that its plan lacks."""

from collections.abc import Callable, Container
from typing import Any

from gatekeeper.expr.nodes import ArgumentTest, Node
from gatekeeper.expr.outlines import build_rule_filter
from gatekeeper.expr.parsed.registry import PARSER_MODULES
from gatekeeper.expr.view import Evaluator
from gatekeeper.policy.model import MAX_CACHED_UNLISTED_TOOLS, Effect, Guard, Policy, Rule

# A rule, the fields of its `ArgumentTest`, and its evaluator.
PlannedRule = tuple[Rule, str, Container[type], Callable[[Any], bool], bool, Evaluator]

# No value has one of its types, so the rule's evaluator always runs.
_NO_ARGUMENT_TEST = ArgumentTest("", (), bool, True)
# These take the view only for its step count, its time zone or the user's messages.
_HISTORY_FREE_FUNCTIONS = frozenset({"matches", "findall", "time", "said"})


class CallPlan:
    """What the check and the outcome of a call of the tool `name` must do under `policy`.

    A plan omits evaluation, never a row that a later policy could read, so a reload needs no extra migration.
    """

    __slots__ = (
        "changes_shared",
        "effect_signatures",
        "explanation_templates",
        "filter_rules",
        "has_effects",
        "has_fixed_effects",
        "has_limits",
        "indexes_results",
        "interprets_results",
        "is_listed",
        "is_loggable",
        "may_ask",
        "only_denies",
        "parameters",
        "rules",
        "stateless_tests",
        "tool",
        "tracks_origins",
    )

    def __init__(self, policy: Policy, name: str) -> None:
        tool = self.tool = policy.get_tool(name)
        self.is_listed = name in policy.tools
        self.parameters = tool.parameters
        self.rules: tuple[PlannedRule, ...] = tuple(
            (rule, *(rule.condition.argument_test or _NO_ARGUMENT_TEST), evaluate)
            for rule, evaluate in tool.compiled_rules
        )
        self.filter_rules = build_rule_filter(self.rules, [evaluate for _, evaluate in tool.compiled_rules])
        self.has_limits = bool(tool.limits)
        self.may_ask = tool.may_ask
        # Whether every violation is a denial: nothing asks, and nothing is in shadow mode.
        self.only_denies = not tool.may_ask and not any(guard.shadow for guard in (*tool.rules, *tool.limits))
        self.has_effects = bool(tool.effects)
        self.has_fixed_effects = all(map(_is_fixed_effect, tool.effects))
        self.changes_shared = any(effect.target.shared for effect in tool.effects)
        self.effect_signatures = tool.effect_signatures
        self.interprets_results = bool(tool.effects or tool.failed_if or tool.parse != "text")
        self.tracks_origins = policy.tracks_origins
        self.indexes_results = policy.reads_results or policy.tracks_origins
        # Whether a success changes only the session's limits and its history of calls, and the decision reads no call.
        expressions = (root for guard in (*tool.rules, *tool.limits) for root in guard.iterate_expressions())
        self.is_loggable = (
            self.only_denies
            and not (self.interprets_results or self.indexes_results or policy.has_shared_state)
            and not any(_may_read_history(node) for root in expressions for node in root.walk_tree())
        )
        # Filled by `decision.explanation_templates`.
        self.stateless_tests: dict[Guard, list[Evaluator] | None] = {}
        self.explanation_templates: dict[tuple[Guard | bool, ...], Any] = {}


def _may_read_history(node: Node) -> bool:
    """Return whether `node` itself may read the session's calls or an external value."""
    if node.op != "apply":
        return False
    name, function, is_external = node.value
    return bool(is_external or name in PARSER_MODULES or (function.reads_view and name not in _HISTORY_FREE_FUNCTIONS))


def _is_fixed_effect(effect: Effect) -> bool:
    """Return whether a call's arguments alone determine the write of `effect`, so that its prediction is exact."""
    has_fixed_keys = all(key.op in ("const", "wildcard") or key.argument for key in effect.node.children)
    return has_fixed_keys and not (effect.loop or effect.condition or (effect.target.is_record and effect.adds))


def get_call_plan(policy: Policy, name: str) -> CallPlan:
    """Return the plan of the tool `name` under `policy`, building it on first use."""
    plan: CallPlan | None = policy.call_plans.get(name)
    if plan is None:
        plan = CallPlan(policy, name)
        if plan.is_listed or len(policy.call_plans) < len(policy.tools) + MAX_CACHED_UNLISTED_TOOLS:
            policy.call_plans[name] = plan
    return plan
