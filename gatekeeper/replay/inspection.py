"""Collect the details that a report shows: each rule with the values it read, and the state before the call."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from gatekeeper.expr.canonical import flatten_slots
from gatekeeper.expr.compiler import bind_loop_variables, compile_expression
from gatekeeper.expr.nodes import LOOP_OPERATORS, Node
from gatekeeper.expr.unknown import Unknown, format_state_reference
from gatekeeper.expr.values import EvaluationError, to_plain_value
from gatekeeper.expr.view import StepLimitError
from gatekeeper.matchers import secrets
from gatekeeper.policy.model import Declaration, Tool
from gatekeeper.replay.executor import StepExecutor
from gatekeeper.session import Arguments, Session
from gatekeeper.state import cells
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.origins import OriginSearch
from gatekeeper.state.payloads import Json, PayloadError, read_arguments

# Applies separately to the session's facts and records, and to the shared ones that its rules have read.
MAX_LISTED_CELLS = 100
MAX_TRACED_VALUES = 16

_Cell = tuple[Declaration, cells.Keys]
_CONNECTIVES = frozenset({"and", "or", "not", "if", "compare"})
_ORIGIN_FIELDS = ("tool", "call", "field", "labels", "trusted")
_MAX_SOURCES = 3
_SCOPE_OPERATORS = frozenset({"args", "context", "messages", "wildcard"})


class SessionInspector:
    """Reports one session's rule checks and state changes, call by call."""

    def __init__(self, executor: StepExecutor, keeps_shared_cells: bool = True) -> None:
        """With `keeps_shared_cells` false, a call lists only the shared facts and records that its own rules read."""
        self._executor, self._keeps_shared_cells = executor, keeps_shared_cells
        self._cell_values: dict[_Cell, Any] = {}
        self._shared_cells: dict[_Cell, None] = {}
        self._context: Json = {}

    def inspect_call(self, session: Session, tool: str, args: Arguments) -> Json:
        """Return the rule checks for calling `tool` with `args`, and the state changes since the last call."""

        def build_inspection(context: EvaluationContext) -> Json:
            """Return the call's rule checks, value origins, and changes of context and state."""
            inspection: Json = {"checks": [], "goal": session.goal}
            with suppress(PayloadError, StepLimitError):  # the decision reports these errors
                arguments, traced_values = read_arguments(args)[0], list[Any]()
                inspection["checks"] += _evaluate_rules(
                    context, context.policy.get_tool(tool), arguments, traced_values
                )
                if traced_values:
                    inspection["origins"] = list(_find_origins(context, arguments, traced_values))
            if context.policy.tracks_origins:
                inspection["started_count"] = context.header.call_count
            if context.context != self._context:
                inspection["context"] = self._context = context.context
            return inspection | self._compute_state_changes(context)

        return self._executor.inspect_call_state(session, tool, build_inspection)

    def _compute_state_changes(self, context: EvaluationContext) -> Json:
        """Return the facts and records that were set, changed or removed since the last inspection."""
        if not self._keeps_shared_cells:
            self._shared_cells.clear()
        self._shared_cells |= {
            (declaration, keys): None for declaration, keys, *_ in context.reads if declaration.shared
        }
        self._shared_cells = dict.fromkeys(list(self._shared_cells)[-MAX_LISTED_CELLS:])
        declarations = (declaration for declaration in context.policy.declarations.values() if not declaration.shared)
        stored = (
            (declaration, keys)
            for declaration in declarations
            for keys in cells.list_stored_keys(context.rows, declaration.table)
        )
        session_cells = list(islice(stored, MAX_LISTED_CELLS + 1))
        cell_values = {}
        for declaration, keys in chain(session_cells[:MAX_LISTED_CELLS], self._shared_cells):
            truth, _, source = context.read_cell(declaration, keys)
            if not declaration.is_record:
                cell_values[declaration, keys] = truth
            elif truth:
                cell_values[declaration, keys] = source[0]
        previous_values, self._cell_values = self._cell_values, cell_values
        changes = [["gone", _format_cell_name(cell), {}] for cell in previous_values if cell not in cell_values]
        for cell, value in cell_values.items():
            if cell not in previous_values or previous_values[cell] != value:
                # Keyed by its declared name, which the redactor uses to detect secrets.
                named_value = _mask_values({cell[0].name: value}, context)
                changes.append(["record" if cell[0].is_record else "fact", _format_cell_name(cell), named_value])
        return {"changes": changes, "partial": len(session_cells) > MAX_LISTED_CELLS}


def _format_cell_name(cell: _Cell) -> str:
    """Return `cell` in policy syntax: `fact(keys)` or `record[keys]`."""
    return format_state_reference(cell[0].name, cell[1], record=cell[0].is_record)


def _mask_values(values: Json, context: EvaluationContext) -> Any:
    """Return `values` as plain JSON, with whatever the policy redacts replaced by asterisks."""
    redactor, plain_values = context.policy.redactor, to_plain_value(values, str)
    return (
        redactor.mask_value(plain_values, lambda kind, text: secrets.mask_with_stars(text))
        if redactor
        else plain_values
    )


def _evaluate_rules(context: EvaluationContext, tool: Tool, args: Json, traced_values: list[Any]) -> Iterator[Json]:
    """Yield each rule of `tool` with its result for `args` and the values of its operands.

    The operands of failed rules that read `origin` are appended to `traced_values`.
    """
    for rule, condition in tool.compiled_rules:
        context.steps = 0
        result = condition(args, context)
        values, unknown = [], []
        operands = {text: (name, value) for text, name, value in _read_operands(rule.condition, args, context)}
        for text, (name, value) in operands.items():
            if type(value) is Unknown:
                unknown.append(text)
            else:
                values.append([text, _mask_values({name: value}, context)])
                # A length is no value of the call, even if it equals a numeric argument.
                if result is not True and "origin" in rule.condition.referenced_names and not text.startswith("len("):
                    traced_values.append(to_plain_value(value, str))
        text = rule.condition.text
        yield {"rule": rule.name, "holds": result is True, "text": text, "values": values, "unknown": unknown}


def _read_operands(
    node: Node, args: Json, context: EvaluationContext, bound_slots: tuple[Any, ...] = (), outer_name: str = "value"
) -> Iterator[tuple[str, str, Any]]:
    """Yield the text, field name and value of each operand of `node`, with a loop's deciding item bound."""
    for operand, name in _list_named_operands(node, bound_slots):
        if operand.op not in ("all", "any"):
            yield operand.text, name or outer_name, compile_expression(operand)(args, context)
            continue
        collection, body = operand.children
        for error in bind_loop_variables(operand.value, collection, args, context):
            if error is None and compile_expression(body)(args, context) is not (operand.op == "all"):
                slots, item_name = (*bound_slots, *flatten_slots(operand.value)), _get_field_name(collection)
                yield from _read_operands(body, args, context, slots, item_name or outer_name)
                break


def _list_scalars(value: Any) -> Iterator[str | float]:
    """Yield the numbers and non-empty strings nested in `value`."""
    if isinstance(value, dict | list | set | frozenset):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _list_scalars(item)
    elif type(value) in (int, float) or (isinstance(value, str) and value):
        yield value


def _contains_value(argument: Any, value: str | float) -> bool:
    """Return whether `argument` has the number `value`, or a string that contains the string `value`."""
    return any(
        value in scalar if isinstance(value, str) and isinstance(scalar, str) else value == scalar
        for scalar in _list_scalars(argument)
    )


def _find_origins(context: EvaluationContext, args: Json, traced_values: list[Any]) -> Iterator[Json]:
    """Yield where each of `traced_values` that is part of one of `args` first appeared in the session."""
    for value in islice(dict.fromkeys(_list_scalars(traced_values)), MAX_TRACED_VALUES):
        argument = next((name for name in args if _contains_value(args[name], value)), None)
        if argument is not None:
            context.steps = 0
            with suppress(EvaluationError):
                origins = OriginSearch(context, value, context.consume_steps).list_origins()
                sources = [{name: origin[name] for name in _ORIGIN_FIELDS} for origin in origins[:_MAX_SOURCES]]
                yield _mask_values({"argument": {argument: value}, "sources": sources}, context)


@lru_cache(maxsize=4096)
def _list_named_operands(node: Node, bound_slots: tuple[Any, ...]) -> list[tuple[Node, str | None]]:
    """Return the distinct operands of `node` with their field names. Loop variables in `bound_slots` come first."""
    variables = [part for part in node.walk_tree() if part.op == "variable" and part.value in bound_slots]
    operands = {operand.text: operand for operand in (*variables, *_collect_operands(node, bound_slots))}
    return [(operand, _get_field_name(operand)) for operand in operands.values()]


def _get_field_name(node: Node) -> str | None:
    """Return the field or record name that `node` reads, which determines whether its value is masked."""
    names = (
        str(child.children[1].value)
        for child in node.walk_tree()
        if child.op == "field" and child.children[1].op == "const"
    )
    return str(node.value) if node.op == "record" else next(names, None)


@lru_cache(maxsize=4096)
def _collect_operands(node: Node, bound_slots: tuple[Any, ...]) -> tuple[Node, ...]:
    """Return the subexpressions of `node` that explain it, given values for the loop variables in `bound_slots`.

    An `all` or `any` is returned after its collection, so that the caller can bind its deciding item.
    """
    if node.is_literal or node.op in _SCOPE_OPERATORS:
        return ()
    children = node.children
    if node.op == "each":
        # Its body is a synthetic node that has the comprehension's text but not its value.
        children = (children[0], *_list_source_nodes(children[1], children[1].text))
    nested_operands = tuple(chain.from_iterable(_collect_operands(child, bound_slots) for child in children))
    if node.has_free_variables and not _find_free_slots(node).issubset(bound_slots):
        return nested_operands
    if node.op in ("all", "any"):
        return (*nested_operands, node)
    if node.op in _CONNECTIVES:
        return nested_operands
    return (node, *nested_operands) if node.op in ("apply", "each") else (node,)


def _list_source_nodes(node: Node, synthetic_text: str) -> list[Node]:
    """Return the outermost nodes in `node` whose text is not `synthetic_text`."""
    if node.text != synthetic_text:
        return [node]
    return [part for child in node.children for part in _list_source_nodes(child, synthetic_text)]


def _find_free_slots(node: Node) -> set[Any]:
    """Return the variables that `node` reads and does not bind."""
    parts = list(node.walk_tree())
    bound = {slot for part in parts if part.op in LOOP_OPERATORS for slot in flatten_slots(part.value)}
    return {part.value for part in parts if part.op == "variable"} - bound
