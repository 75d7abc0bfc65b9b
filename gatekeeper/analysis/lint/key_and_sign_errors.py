"""Find mistakes that the loader accepts: impossible or swapped keys, and negative costs."""

from collections.abc import Iterator

from gatekeeper.analysis.findings import Finding
from gatekeeper.analysis.json_schema.navigation import get_possible_keys
from gatekeeper.analysis.lint.sites import ExpressionIndex, ExpressionSite, get_value_name, is_effect_target
from gatekeeper.analysis.lint.suppressions import get_host_supplied_names
from gatekeeper.errors import suggest_name
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.values import NUMBER_TYPES
from gatekeeper.policy.model import Declaration, Policy


def find_key_and_sign_errors(policy: Policy, sites: ExpressionIndex) -> Iterator[Finding]:
    """Yield findings for negative costs and risks, keys that no tool can produce, and swapped keys."""
    for site in sites.all_sites:
        if site.setting in ("cost", "risk"):
            yield from _find_negative_costs(sites, site, site.node)
    host_supplied = get_host_supplied_names(policy)
    for declaration in policy.declarations.values():
        if policy.unlisted_tools == "deny" and declaration.name not in host_supplied:
            yield from _find_impossible_keys(policy, sites, declaration)
        if len(declaration.keys) > 1:
            yield from _find_swapped_keys(sites, declaration)


def _find_negative_costs(sites: ExpressionIndex, site: ExpressionSite, node: Node) -> Iterator[Finding]:
    """Yield a finding for `node`, or each branch of it, that is written as a negative amount."""
    if node.op == "if":
        for branch in node.children[1:]:
            yield from _find_negative_costs(sites, site, branch)
    elif _has_minus_sign(node):
        amount = node.value if node.op == "const" else node.short_text
        cause = f"the {site.setting} is {amount}, and ranking counts anything negative as 0"
        yield Finding("negative-cost", sites.create_diagnostic(site, node, cause, "write 0 or more"))


def _has_minus_sign(node: Node) -> bool:
    """Return whether `node` is a negative constant, a negation, or a product or quotient with one of those."""
    name = node.value.name if node.op == "apply" else ""
    if name in ("*", "/"):
        return _has_minus_sign(node.children[0]) != _has_minus_sign(node.children[1])
    return name == "negative" or (node.op == "const" and type(node.value) in NUMBER_TYPES and node.value < 0)


def _find_impossible_keys(policy: Policy, sites: ExpressionIndex, declaration: Declaration) -> Iterator[Finding]:
    """Yield a finding for each read of `declaration` with a constant key that no producer's `enum` allows."""
    if not (producers := policy.producers.get((declaration.name, True))):
        return
    for index, name in enumerate(declaration.keys):
        enums = [get_possible_keys(effect.node.children[index], tool) for tool, effect in producers]
        # Where all are constants, `never-eligible` reports it.
        if not all(enums) or all(effect.node.children[index].op == "const" for _, effect in producers):
            continue
        possible = dict.fromkeys(value for enum in enums for value in enum or ())
        for site, node in sites.find_reads(declaration.name):
            if (key := node.children[index]).op == "const" and str(key.value) not in possible:
                cause = f"no tool's schema lets the {name} of '{declaration.name}' be {key.value!r}"
                hint = suggest_name(str(key.value), possible) or f"it is one of {', '.join(list(possible)[:20])}"
                yield Finding("impossible-value", sites.create_diagnostic(site, node, cause, hint))


def _find_swapped_keys(sites: ExpressionIndex, declaration: Declaration) -> Iterator[Finding]:
    """Yield a finding for each use of `declaration` whose key names suggest that two keys are swapped."""
    uses = [
        (site, node, tuple(map(get_value_name, node.children)))
        for site, node in sites.references.get(declaration.name, ())
    ]
    orders_by_owner = {(site.owner, labels) for site, _, labels in uses}
    effect_orders = {labels for site, node, labels in uses if is_effect_target(site, node)}
    for site, node, labels in uses:
        for first, second in ((i, j) for j in range(len(labels)) for i in range(j)):
            swapped = list(labels)
            swapped[first], swapped[second] = labels[second], labels[first]
            # An owner that uses both orders is assumed to intend both.
            if (site.owner, tuple(swapped)) in orders_by_owner or any(
                labels[index] == declaration.keys[index] for index in (first, second)
            ):
                continue
            if any(swapped[index] == declaration.keys[index] for index in (first, second)):
                evidence = f"'{declaration.name}' is declared with the keys {', '.join(declaration.keys)}"
            elif tuple(swapped) in effect_orders and labels not in effect_orders and None not in labels:
                evidence = "the effects write them in the opposite order"
            else:
                continue
            cause = f"the keys of `{node.short_text}` look swapped: {evidence}"
            fix = f"swap `{node.children[first].short_text}` and `{node.children[second].short_text}`"
            yield Finding("swapped-keys", sites.create_diagnostic(site, node, cause, fix))
            break
