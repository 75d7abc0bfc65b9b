"""Adapters for the fastest other policy engines. Each compiles its policy once and returns `is_denied(tool, args)`."""

from collections.abc import Callable
from typing import Any

import orjson
import yaml

from benchmarks.rule_workloads import Decider, Rule, RulesByTool, create_tool, create_tool_caller

_CEL_CONDITIONS = {
    "amount": "amount > {}",
    "region": "region in {}",
    "path": "path.startsWith({})",
    "query": "query.matches({})",
}
_TOOLKIT_OPERATORS = {"amount": "gt", "region": "in", "path": "matches", "query": "matches"}
_GOVERN_CONDITIONS = {"amount": "amount.value > {}", "region": "region.value in {}"}


def create_cel_decider(rules: RulesByTool) -> Decider:
    """Compile one cel-expr-python program for each tool."""
    from cel_expr_python import cel

    environment = cel.NewEnv(variables=dict.fromkeys(_CEL_CONDITIONS, cel.Type.STRING) | {"amount": cel.Type.INT})
    programs = {
        tool: environment.compile(" || ".join(rule.format_condition(_CEL_CONDITIONS) for rule in tool_rules)).eval
        for tool, tool_rules in rules.items()
    }
    return lambda tool, args: programs[tool](data=args).value()


def create_toolkit_decider(rules: RulesByTool) -> Decider:
    """Build one of the Agent Governance Toolkit's evaluators for each tool."""
    from agent_os.policies import PolicyDocument, PolicyEvaluator

    def convert_rule(rule: Rule) -> dict[str, Any]:
        value = f"^{rule.value}" if rule.argument == "path" else rule.value
        condition = {"field": rule.argument, "operator": _TOOLKIT_OPERATORS[rule.argument], "value": value}
        return {"name": rule.argument, "action": "deny", "condition": condition}

    evaluators = {}
    for tool, tool_rules in rules.items():
        document = {"defaults": {"action": "allow"}, "rules": list(map(convert_rule, tool_rules))}
        evaluators[tool] = PolicyEvaluator([PolicyDocument.model_validate(document)]).evaluate
    return lambda tool, args: not evaluators[tool](args).allowed


def create_governed_caller(rules: RulesByTool, audit: bool) -> Decider:
    """Wrap each tool in the toolkit's `govern()`, which can express only the rules on `amount` and `region`."""
    from agentmesh.governance import GovernanceDenied, govern

    tools = {}
    for tool, tool_rules in rules.items():
        entries = [
            {"name": rule.argument, "action": "deny", "condition": rule.format_condition(_GOVERN_CONDITIONS)}
            for rule in tool_rules
        ]
        policy = {"apiVersion": "governance.toolkit/v1", "name": tool, "default_action": "allow", "rules": entries}
        tools[tool] = govern(create_tool(tool), policy=yaml.safe_dump(policy), audit=audit)
    return create_tool_caller(tools, GovernanceDenied)


def create_cel_history_decider(history: list[dict[str, str]]) -> Decider:
    """Pass all of `history` to cel-expr-python with each call, since it keeps no state."""
    from cel_expr_python import cel

    environment = cel.NewEnv(variables={"history": cel.Type.LIST, "id": cel.Type.STRING})
    sources = {
        "cancel_order": "!history.exists(call, call.tool == 'get_order' && call.id == id)",
        "send_email": "history.exists(call, call.tool == 'read_web')",
    }
    programs = {tool: environment.compile(source).eval for tool, source in sources.items()}
    return lambda tool, args: programs[tool](data={"history": history, "id": args["id"]}).value()


def create_zen_history_decider(history: list[dict[str, str]]) -> Decider:
    """Pass all of `history` to zen-engine with each call, as JSON, which is its fastest input."""
    import zen

    sources = {
        "cancel_order": "none(history, #.tool == 'get_order' and #.id == id)",
        "send_email": "some(history, #.tool == 'read_web')",
    }
    programs: dict[str, Callable[[bytes], bool]] = {
        tool: zen.compile_expression(source).evaluate for tool, source in sources.items()
    }
    return lambda tool, args: programs[tool](orjson.dumps({"history": history, "id": args["id"]}))
