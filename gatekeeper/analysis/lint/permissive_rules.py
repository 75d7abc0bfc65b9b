"""Find rules and tools that allow more than the policy's author probably intended."""

from collections.abc import Iterator
from functools import cache

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.json_schema.navigation import get_node_schema, get_schema_type
from gatekeeper.analysis.lint.partial_evaluation import (
    UNDETERMINED,
    ArgumentPath,
    PartialEvaluator,
    get_argument_path,
    get_tested_argument,
)
from gatekeeper.analysis.lint.sites import ExpressionIndex, ExpressionSite
from gatekeeper.analysis.lint.tool_equivalence import ToolEquivalenceClasses
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Policy, Rule, Tool

# Each gives an empty list for an empty one.
_EMPTINESS_PRESERVING_FUNCTIONS = frozenset({"list", "set", "sorted", "zip", "keys", "values", "items"})


def find_permissive_rules(policy: Policy, sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield findings for unguarded tools, negated `known` tests and `all` over possibly empty lists."""
    for tool in policy.tools.values():
        if tool.location and not (tool.read_only or is_guarded(tool)):
            rule_summary = "only soft rules" if tool.rules else "no rule"
            cause = f"'{tool.name}' may change things and has {rule_summary}, so every call of it runs"
            fix = "add a rule or a limit, or mark it `read_only: true`"
            yield Finding("unguarded-tool", tool.location.create_diagnostic(cause, fix, on_key=True))
    empty_list_checker = _EmptyListChecker()
    for site in sites.all_sites:
        if site.setting in ("when", "require") and not site.node.referenced_names.isdisjoint(("known", "all", "any")):
            for node, polarity in _walk_with_polarity(site.node, site.setting == "require"):
                if node.op == "known" and not polarity:
                    yield _create_negated_known_finding(sites, site, node)
                elif _is_universal_requirement(node, polarity) and (
                    match := empty_list_checker.find_vacuous_case(site, node)
                ):
                    yield _create_empty_all_finding(sites, site, node, *match)


def is_guarded(tool: Tool) -> bool:
    """Return whether `tool` has a limit or a rule that is not soft.

    A shadow rule counts, because it is expected to be enforced later.
    """
    return bool(tool.limits) or any(rule.penalty is None for rule in tool.rules)


def _walk_with_polarity(node: Node, polarity: bool) -> Iterator[tuple[Node, bool]]:
    """Yield each subcondition of `node` with its polarity: True if its being true helps the call pass."""
    yield node, polarity
    if node.op in ("and", "or", "not", "all", "any", "if"):
        conditions = node.children[1:] if node.op in ("all", "any", "if") else node.children
        for part in conditions:
            yield from _walk_with_polarity(part, polarity != (node.op == "not"))
        if node.op == "if":
            # A branch that is written as true or false decides which way the test helps.
            for branch, taken in zip(node.children[1:], (True, False), strict=True):
                if branch.op == "const" and type(branch.value) is bool:
                    yield from _walk_with_polarity(node.children[0], taken == (branch.value == polarity))
                    break
    elif node.op == "compare" and node.value == "==":
        for subject, other in (node.children, node.children[::-1]):
            if other.op == "const" and type(other.value) is bool:
                yield from _walk_with_polarity(subject, polarity == other.value)


def _is_universal_requirement(node: Node, polarity: bool) -> bool:
    """Return whether `node` requires something of every item: `all(...)` or `not any(not ...)`.

    A plain `not any` forbids items, so an empty list is meant to pass.
    """
    return polarity if node.op == "all" else node.op == "any" and not polarity and node.children[1].op == "not"


def _create_negated_known_finding(sites: ExpressionIndex, site: ExpressionSite, node: Node) -> Finding:
    """Return the finding for a guard that passes while the record tested by `node` is unknown."""
    record = node.children[0].short_text
    cause = f"'{site.owner.name}' passes while `{record}` is unknown, so an agent gets past it by not looking"
    fix = "read the record without `known`, so that the call waits for it; for what has happened, use a fact"
    return Finding("negated-known", sites.create_diagnostic(site, node, cause, fix))


def _create_empty_all_finding(
    sites: ExpressionIndex, site: ExpressionSite, node: Node, tool: Tool, items: Node
) -> Finding:
    """Return the finding for the quantifier `node`, which passes if the argument `items` is an empty list."""
    test = "all" if node.op == "all" else "not any"
    cause = f"`{test}` is true of an empty list, and a call of '{tool.name}' may leave `{items.short_text}` empty"
    fix = f"require len({items.short_text}) > 0, or give the argument `minItems: 1`"
    return Finding("empty-all", sites.create_diagnostic(site, node, cause, fix))


class _EmptyListChecker:
    """Finds quantifiers that an empty list argument satisfies vacuously."""

    def __init__(self) -> None:
        self._equivalence_classes = ToolEquivalenceClasses()
        self._get_rules_by_argument = cache(_index_rules_by_argument)
        self._is_empty_rejected = cache(self._rejects_empty_list)

    def find_vacuous_case(self, site: ExpressionSite, loop: Node) -> tuple[Tool, Node] | None:
        """Return a tool and a list argument that may be empty and then satisfies `loop`, or None."""
        for group in self._equivalence_classes.partition_tools(site):
            lists = list(_find_source_lists(loop.children[0], PartialEvaluator(group[0].name, group[0].parameters)))
            if lists and all(_depends_on_vacuous_loop(site, loop, group[0], items) for items in lists):
                for path in map(get_argument_path, lists):
                    group = [tool for tool in group if not self._is_empty_rejected(tool, path)]
                if group:
                    return group[0], lists[0]
        return None

    def _rejects_empty_list(self, tool: Tool, path: ArgumentPath) -> bool:
        """Return whether a rule of `tool` fails on an empty list at `path`, or equates its length to a value."""
        evaluator = PartialEvaluator(tool.name, tool.parameters, path)
        for rule in self._get_rules_by_argument(tool).get(path[0], ()):
            if rule.require and evaluator.evaluate_node(rule.require) is False:
                return True
            if rule.require and any(_requires_list_item(node, path) for node in _flatten_conjuncts(rule.require)):
                return True
            if rule.when and not rule.require and evaluator.evaluate_node(rule.when) is True:
                return True
            comparisons = (
                node
                for node, polarity in _walk_with_polarity(rule.condition, True)
                if polarity and node.op == "compare"
            )
            sides = (
                [evaluator.evaluate_node(part) for part in node.children] for node in comparisons if node.value == "=="
            )
            if any(pair in ([0, UNDETERMINED], [UNDETERMINED, 0]) for pair in sides):
                return True
        return False


def _flatten_conjuncts(node: Node) -> list[Node]:
    return [conjunct for part in node.children for conjunct in _flatten_conjuncts(part)] if node.op == "and" else [node]


def _requires_list_item(node: Node, path: ArgumentPath) -> bool:
    """Return whether `node` has no value if the list at `path` is empty, as with `args.to[0] == 'x'`."""
    if node.op == "field" and type(node.children[1].value) is int and get_argument_path(node.children[0]) == path:
        return True
    return node.op in ("not", "compare", "apply", "field", "fact", "record") and any(
        _requires_list_item(part, path) for part in node.children
    )


def _depends_on_vacuous_loop(site: ExpressionSite, loop: Node, tool: Tool, items: Node) -> bool:
    """Return whether the schema lets `items` be empty, and the rule's result then depends on `loop`."""
    path, schema = get_argument_path(items), get_node_schema(items, tool)
    if not path or schema.get("minItems") or schema.get("minProperties") or get_schema_type(schema) == "string":
        return False
    nodes = (node for root in filter(None, (site.premise, site.node)) for node in root.walk_tree())
    if any(get_tested_argument(node) == path[0] for node in nodes):
        return False  # the rule allows for its absence, and an empty list says the same
    return loop in PartialEvaluator(tool.name, tool.parameters, path).walk_live_nodes(site)


def _index_rules_by_argument(tool: Tool) -> dict[str | int, list[Rule]]:
    """Map each argument name to the rules of `tool` that read it."""
    index: dict[str | int, list[Rule]] = {}
    for rule in tool.rules:
        for argument in rule.condition.argument_names:
            index.setdefault(argument, []).append(rule)
    return index


def _find_source_lists(collection: Node, evaluator: PartialEvaluator) -> Iterator[Node]:
    """Yield the list arguments that have as many items as `collection`."""
    if collection.op == "field" and get_argument_path(collection):
        yield collection
    elif collection.op == "each":
        yield from _find_source_lists(collection.children[0], evaluator)
    elif collection.op == "if" and len(taken := evaluator.get_live_children(collection)) == 2:
        yield from _find_source_lists(taken[1], evaluator)
    elif collection.op == "apply" and collection.value.name in _EMPTINESS_PRESERVING_FUNCTIONS:
        for part in collection.children:
            yield from _find_source_lists(part, evaluator)
