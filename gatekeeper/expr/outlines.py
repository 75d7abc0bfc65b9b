"""Skip the conditions on `shell(args.NAME)` that cannot depend on the words of a command line.

The outline of a line holds its tool, programs, subcommands, hazards and data flow, and the file accesses that it lacks.
A condition is evaluated once per outline, on a line that has nothing else and in a view that has no state. If that
touches nothing that is missing, every real evaluation would take the same steps, so the condition is a constant there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from operator import attrgetter, not_
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from gatekeeper.expr.nodes import Node
from gatekeeper.expr.view import Evaluator, StepLimitError, View

if TYPE_CHECKING:
    from gatekeeper.matchers.shell import CommandLine

_MAX_OUTLINES = 1024
_MAX_COMMANDS = 8
_MAX_STEPS = 10_000
_FIELDS: tuple[str, ...] = ("program", "subcommand", "wrappers", "unknown_reason", "network", "hazards", "runs_sql")
_FIELDS += ("input_from", "code_from", "is_interactive", "forwards_input")
_get_fields = attrgetter(*_FIELDS)
_FIELDS_IF_EMPTY = ("reads", "writes", "deletes", "queries", "git")
_get_fields_if_empty = attrgetter(*_FIELDS_IF_EMPTY)
_UNSET: Any = object()
_Value = TypeVar("_Value")


class Outline:
    """What many command lines have in common. Equal outlines are one object, so that they hash by identity."""

    def __init__(
        self, tool: str, commands: tuple[tuple[Any, ...], ...], passed: frozenset[int], exceeded_limit: str
    ) -> None:
        self._tool, self._commands, self._passed, self._exceeded_limit = tool, commands, passed, exceeded_limit

    def evaluate_condition(self, evaluate: Evaluator, argument: str) -> bool | None:
        """Return what `evaluate` gives whenever `argument` has this outline, or None if it needs more."""
        from gatekeeper.expr.parsed.shell import ShellValue
        from gatekeeper.matchers.shell.model import runs_standard_input

        commands = [
            SimpleNamespace(
                **dict(zip(_FIELDS, values, strict=True)),
                **dict.fromkeys(compress(_FIELDS_IF_EMPTY, is_empty), ()),
            )
            for values, is_empty in self._commands
        ]
        line: Any = SimpleNamespace(commands=commands, passed=self._passed, exceeded_limit=self._exceeded_limit)
        line.is_interactive = runs_standard_input(line.commands)
        view: Any = _StatelessView(self._tool)
        view.variables["shell", ""] = ShellValue(view, line)
        view.variables["outline", self._tool, ""] = None  # so that nested conditions are evaluated directly
        try:
            value = evaluate({argument: ""}, view)
        except (AttributeError, KeyError, StepLimitError):
            return None
        return value if type(value) is bool else None


class _StatelessView:
    """A view in which reading state, context or the disk raises AttributeError."""

    def __init__(self, tool: str) -> None:
        self.tool = tool
        self.variables: dict[Any, Any] = {}
        self._steps = 0

    def consume_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise StepLimitError


_intern_outline = lru_cache(maxsize=_MAX_OUTLINES)(Outline)


def get_outline(tool: str, line: CommandLine) -> Outline | None:
    """Return the outline of `line` in a call of `tool`, or None if it is too long to recur."""
    if len(line.commands) > _MAX_COMMANDS:
        return None
    commands = tuple(
        [(_get_fields(command), tuple(map(not_, _get_fields_if_empty(command)))) for command in line.commands]
    )
    return _intern_outline(tool, commands, line.passed, line.exceeded_limit)


def find_shell_call(condition: Node) -> Node | None:
    """Return a `shell(args.NAME)` node if `condition` reads its arguments only so, and with one NAME."""
    calls, pending = {}, [condition]
    while pending:
        node = pending.pop()
        is_shell_call = node.op == "apply" and node.value.name == "shell" and not node.value.is_external
        if is_shell_call and node.children[0].op == "field" and node.children[0].argument:
            calls[node.children[0].argument] = node
        elif node.op == "args":
            return None
        else:
            pending += node.children
    return calls.popitem()[1] if len(calls) == 1 else None


class _OutlineCache(dict[Outline, _Value]):
    """By outline, the result of `compute_value`, which is called on first access."""

    def __init__(self, compute_value: Callable[[Outline], _Value]) -> None:
        self._compute_value = compute_value

    def __missing__(self, outline: Outline) -> _Value:
        if len(self) >= _MAX_OUTLINES:
            self.clear()
        value = self[outline] = self._compute_value(outline)
        return value


class OutlineCondition:
    """The evaluator `evaluate`, skipped where the outline of the command line in `argument` determines its value."""

    def __init__(self, evaluate: Evaluator, parse_line: Evaluator, argument: str) -> None:
        """`parse_line` evaluates `shell()` of that argument."""
        self.evaluate, self._parse_line, self.argument = evaluate, parse_line, argument
        # None where the words of the line matter.
        self.constants = _OutlineCache(lambda outline: outline.evaluate_condition(evaluate, argument))

    def __call__(self, args: dict[str, Any], view: View) -> Any:
        outline = self.get_call_outline(args, view)
        constant = outline and self.constants[outline]
        return self.evaluate(args, view) if constant is None else constant

    def get_call_outline(self, args: dict[str, Any], view: View) -> Outline | None:
        """Return the outline of the command line in `args`, or None if it has none."""
        if type(text := args.get(self.argument)) is not str:
            return None
        outline: Outline | None = view.variables.get(cache_key := ("outline", view.tool, text), _UNSET)
        if outline is _UNSET:
            line = getattr(self._parse_line(args, view), "_line", None)  # an Unknown has none
            outline = view.variables[cache_key] = line and get_outline(view.tool, line)
        return outline


def build_rule_filter(
    rules: Sequence[tuple[Any, ...]], conditions: Sequence[Evaluator]
) -> Callable[[dict[str, Any], View], Sequence[tuple[Any, ...]]] | None:
    """Return a function that gives the `rules` that a call may fail, by its outline.

    Each rule ends with its evaluator in `conditions`. Return None if no rule depends on an outline.
    """
    first = next((condition for condition in conditions if isinstance(condition, OutlineCondition)), None)
    if first is None:
        return None

    def iter_remaining_rules(outline: Outline) -> Iterator[tuple[Any, ...]]:
        """Yield the rules that do not hold for every line with `outline`, without their test of it."""
        for *fields, condition in rules:
            if not isinstance(condition, OutlineCondition) or condition.argument != first.argument:
                yield *fields, condition
            elif not condition.constants[outline]:
                yield *fields, condition.evaluate

    remaining_rules = _OutlineCache(lambda outline: list(iter_remaining_rules(outline)))

    def filter_rules(args: dict[str, Any], view: View) -> Sequence[tuple[Any, ...]]:
        """Return the rules that a call with `args` may fail."""
        outline = first.get_call_outline(args, view)
        return rules if outline is None else remaining_rules[outline]

    return filter_rules
