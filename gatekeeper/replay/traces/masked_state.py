"""Track which parts of a replayed session's state derive from values that the trace masks."""

from collections.abc import Iterator

from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Policy, Tool
from gatekeeper.replay.traces import reader

_TEXT_SEARCHES = ("said", "seen")


def contains_mask(value: object) -> bool:
    """Return whether `value` contains the placeholder of a masked secret, at any depth."""
    return "[secret:" in str(value)


class MaskedState:
    """The facts, records and texts of one session that may differ from what the real values would have produced."""

    def __init__(self) -> None:
        self._declarations: set[str] = set()
        # Expression names, such as `messages` and `said`, that read a masked text.
        self._text_sources: set[str] = set()

    def add_event(self, event: reader.Event, policy: Policy) -> None:
        """Record the state that `event` derives from masked values under `policy`."""
        match event:
            case reader.Message() if contains_mask(event.text):
                self._text_sources |= {"messages", *_TEXT_SEARCHES}
            case reader.Decision() if event.call:
                arguments = {name for name, value in event.args.items() if contains_mask(value)}
                self._add_effects(policy.get_tool(event.tool), arguments, has_masked_result=False)
            case reader.Outcome() if contains_mask(event.result):
                self._text_sources.add("seen")
                self._add_effects(policy.get_tool(event.tool), set(), has_masked_result=True)

    def is_read_by(self, tool: Tool) -> bool:
        """Return whether a rule of `tool` reads this state."""
        return any(self._is_read_by_expression(rule.condition) for rule, _ in tool.compiled_rules)

    def _add_effects(self, tool: Tool, masked_arguments: set[str], has_masked_result: bool) -> None:
        """Add the target of each effect of `tool` that depends on a masked argument, result or state."""
        for effect in tool.effects:
            # A masked value that is stored unchanged is detected when a rule reads it.
            inputs = (effect.condition, effect.loop and effect.loop[1], tool.failed_if)
            for node in (
                *filter(None, inputs),
                *_find_function_calls(effect.node),
                *_find_function_calls(effect.value),
            ):
                reads_result = has_masked_result and not node.referenced_names.isdisjoint(("result", "text"))
                if reads_result or masked_arguments & {*node.argument_names} or self._is_read_by_expression(node):
                    self._declarations.add(effect.target.name)

    def _is_read_by_expression(self, expression: Node) -> bool:
        """Return whether `expression` reads a fact, record or text that derives from a masked value."""
        for node in expression.walk_tree():
            if node.op in ("fact", "record") and node.value in self._declarations:
                return True
            # An argument that repeats a masked text is masked too, so searching for it gives the real result.
            is_search = node.op == "apply" and not node.argument_names
            if (node.value.name if is_search else node.op) in self._text_sources:
                return True
        return False


def _find_function_calls(expression: Node | None) -> Iterator[Node]:
    return (node for node in (expression.walk_tree() if expression else ()) if node.op == "apply")
