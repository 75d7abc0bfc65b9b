"""Index every expression of a policy, with its location and the tools that it is evaluated for."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gatekeeper.errors import Diagnostic
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Effect, Limit, NeverProperty, Policy, Rule, SourceLocation, Tool


@dataclass(eq=False, slots=True)
class ExpressionSite:
    """One top-level expression of a policy, with its owner, location and tools."""

    owner: Rule | Limit | Tool | NeverProperty
    location: SourceLocation
    node: Node
    tools: Sequence[Tool]
    # What decides whether this is evaluated at all: a rule's `when`, an effect's `if`.
    premise: Node | None = None
    effect: Effect | None = None

    @property
    def setting(self) -> str | int:
        """The YAML key that holds the expression, such as `when` or `require`."""
        return self.location.path[-1]


class ExpressionIndex:
    """All expression sites of a policy."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.tools_by_guard: dict[Rule | Limit, list[Tool]] = {}
        for tool in policy.tools.values():
            for guard in tool.rules:
                self.tools_by_guard.setdefault(guard, []).append(tool)
            for limit in tool.limits:
                self.tools_by_guard.setdefault(limit, []).append(tool)
        self.all_sites = list(self._collect_sites())

    def _collect_sites(self) -> Iterator[ExpressionSite]:
        """Yield a site for each expression in the policy's guards, listed tools, effects and `never` properties."""
        policy = self._policy
        for guard in policy.guards:
            assert guard.location
            tools = self.tools_by_guard.get(guard, ())
            settings: list[tuple[str, Node | str | None]] = [("when", guard.when)]
            if isinstance(guard, Rule):
                settings.append(("require", guard.require))
            else:
                settings += [("sum", guard.amount), ("max", guard.maximum), ("by", guard.by)]
            if guard.message:
                settings += [("message", piece) for piece in guard.message.segments]
            for setting, node in settings:
                if isinstance(node, Node):
                    yield ExpressionSite(
                        guard, guard.location / setting, node, tools, None if setting == "when" else guard.when
                    )
            if guard.approval:
                location = guard.location / "approval"
                if guard.approval.exclude:
                    yield ExpressionSite(guard, location / "exclude", guard.approval.exclude, tools, guard.when)
                for label, node in guard.approval.show.items():
                    yield ExpressionSite(guard, location / "show" / label, node, tools, guard.when)
        for tool in (tool for tool in policy.tools.values() if tool.is_listed):
            for setting, node in (("failed_if", tool.failed_if), ("cost", tool.cost), ("risk", tool.risk)):
                if node:
                    yield ExpressionSite(tool, self.get_setting_location(tool, setting), node, [tool])
            for effect in tool.effects:
                yield from _collect_effect_sites(tool, effect)
        for never in policy.never.values():
            yield ExpressionSite(never, never.location, never.condition, ())

    def get_setting_location(self, tool: Tool, setting: str) -> SourceLocation:
        """Return the location of `setting` in `tool`, or in the `defaults` that it is inherited from."""
        assert tool.location
        tool_entry = tool.location.document.data["tools"][tool.name]
        if not isinstance(tool_entry, dict) or setting not in tool_entry:
            for document in (tool.location.document, *self._policy.documents):
                if setting in (document.data.get("defaults") or ()):
                    return SourceLocation(document, ("defaults", setting))
        return tool.location / setting

    @cached_property
    def references(self) -> dict[str, list[tuple[ExpressionSite, Node]]]:
        """By name, where each fact and record is read or changed."""
        sites_by_name: dict[str, list[tuple[ExpressionSite, Node]]] = {}
        for site in self.all_sites:
            for node in site.node.walk_tree():
                if node.op in ("fact", "record"):
                    sites_by_name.setdefault(node.value, []).append((site, node))
        return sites_by_name

    def find_reads(self, name: str) -> list[tuple[ExpressionSite, Node]]:
        """Return each site and node that reads the fact or record `name`."""
        return [(site, node) for site, node in self.references.get(name, ()) if not is_effect_target(site, node)]

    def create_diagnostic(self, site: ExpressionSite, node: Node, cause: str, fix: str = "") -> Diagnostic:
        """Return a diagnostic at `node`, or at the start of `site` if `node` is defined elsewhere."""
        syntax = node.syntax
        if not hasattr(syntax, "lineno") or site.setting == "message" or syntax in self._definition_syntax_nodes:
            return site.location.create_diagnostic(cause, fix)
        return site.location.create_diagnostic(cause, fix, inner_position=(syntax.lineno - 1, syntax.col_offset))

    @cached_property
    def _definition_syntax_nodes(self) -> set[ast.AST]:
        """The AST nodes of all `define` entries, whose positions are not relative to the expression that uses them."""
        return {part for definition in self._policy.names.definitions.values() for part in ast.walk(definition.syntax)}


def is_effect_target(site: ExpressionSite, node: Node) -> bool:
    """Return whether `node` is the fact or record that the effect at `site` writes."""
    return site.effect is not None and node is site.effect.node


def get_value_name(node: Node) -> str | None:
    """Return the name that identifies the value of `node`: `user_id` for `args.user_id`."""
    if node.op == "field" and node.children[1].op == "const":
        return str(node.children[1].value)
    return node.text if node.op in ("record", "variable") and not node.children else None


def _collect_effect_sites(tool: Tool, effect: Effect) -> Iterator[ExpressionSite]:
    """Yield a site for the target, `value`, `for` and `if` expressions of `effect`."""
    adding, removing = ("learn", "forget") if effect.target.is_record else ("set", "clear")
    action = adding if effect.adds else removing
    for setting, node in ((action, effect.node), ("value", effect.value)):
        if node:
            yield ExpressionSite(tool, effect.location / setting, node, [tool], effect.condition, effect)
    if effect.loop:
        yield ExpressionSite(tool, effect.location / "for", effect.loop[1], [tool], effect.condition, effect)
    if effect.condition:
        yield ExpressionSite(tool, effect.location / "if", effect.condition, [tool], None, effect)
