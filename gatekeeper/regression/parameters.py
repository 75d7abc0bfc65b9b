"""Candidate values for the arguments of a planned call that unification leaves unbound."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from gatekeeper.eligibility.formulas import PlanLiteral
from gatekeeper.expr.compiler import compile_expression
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import RecordPath, UnboundArgument, Unknown
from gatekeeper.policy.model import Policy, Rule, Tool
from gatekeeper.regression.preconditions import Args
from gatekeeper.state import cells
from gatekeeper.state.evaluation import EvaluationContext


class Sort(NamedTuple):
    """A type inferred from the policy: the key positions that exchange values, and the constants used in them."""

    positions: list[tuple[str, int]]
    constants: list[str]


_constraints_cache: WeakKeyDictionary[Tool, dict[str, Node]] = WeakKeyDictionary()
_sorts_cache: WeakKeyDictionary[Policy, dict[Any, Sort]] = WeakKeyDictionary()


def complete_arguments(tool: Tool, bound_args: Args, view: EvaluationContext) -> Args:
    """Return `bound_args` plus each other required argument, either fixed by a rule or unbound."""
    args = dict(bound_args)
    for name in tool.required_arguments:
        if name not in args:
            args[name] = _get_constrained_value(tool, name, view)
    if len(args) < 2:
        return args
    return {name: args[name] for name in (*tool.argument_names, *args) if name in args}


def get_equality_constraints(tool: Tool) -> dict[str, Node]:
    """Return, by argument, the expression that a rule of `tool` requires it to equal."""
    if tool not in _constraints_cache:
        conditions = (rule.condition for rule in tool.enforced_guards if isinstance(rule, Rule) and not rule.asks)
        _constraints_cache[tool] = dict(_find_equalities(conditions))
    return _constraints_cache[tool]


def get_policy_constants(tool: Tool) -> list[Any]:
    """Return the literal values and field names in the expressions of `tool`."""
    constants = [node.value for root in tool.iterate_expressions() for node in root.walk_tree() if node.op == "const"]
    return [*constants, *(effect.example for effect in tool.effects)]


def _get_constrained_value(tool: Tool, name: str, view: EvaluationContext) -> Any:
    """Return the value that an equality constraint gives the argument `name`, or an unbound argument."""
    if node := get_equality_constraints(tool).get(name):
        view.tool = tool.name
        value = compile_expression(node)({}, view)
        if type(value.placeholder) is RecordPath if type(value) is Unknown else type(value) in (str, int, float, bool):
            return value
    return Unknown((), UnboundArgument(tool.name, name))


def _find_equalities(tests: Iterable[Node]) -> Iterator[tuple[str, Node]]:
    """Yield (name, expression) for each conjunct `args.name == expression` whose expression reads no argument."""
    for test in tests:
        if test.op == "and":
            yield from _find_equalities(test.children)
        elif test.op == "compare" and test.value == "==":
            for side, other in (test.children, reversed(test.children)):
                if side.op == "field" and side.argument and "args" not in other.referenced_names:
                    yield side.argument, other


def generate_candidate_keys(
    unbound: UnboundArgument, required: list[PlanLiteral], goal_literals: list[PlanLiteral], view: EvaluationContext
) -> Iterator[str]:
    """Yield keys to try for the `unbound` argument, most likely first.

    `required` holds the literals of the call's precondition.
    """
    sort = _get_sorts(view.policy).get(unbound)
    if sort is None:
        return
    for literal in goal_literals:
        yield from (
            key
            for index, key in enumerate(literal.keys)
            if type(key) is str and (literal.name, index) in sort.positions
        )
    yield from sort.constants
    constraining = [literal for literal in required if literal.positive and unbound in literal.keys]
    for literal in constraining:
        pattern = tuple(key if type(key) is str else None for key in literal.keys)
        yield from _find_true_keys(literal.name, literal.keys.index(unbound), view, pattern)
    # Steps may achieve the literal for a key that is so far known only from some other fact.
    if any((literal.name, True) in view.policy.producers for literal in constraining):
        for name, index in sort.positions:
            yield from _find_true_keys(name, index, view)


def _find_true_keys(name: str, index: int, view: EvaluationContext, pattern: cells.Keys | None = None) -> Iterator[str]:
    """Yield the key at `index` of each cell of the declaration `name` that is true and matches `pattern`."""
    declaration = view.policy.declarations[name]
    for keys in cells.list_stored_keys(view.get_scope(declaration.shared), declaration.table):
        view.consume_steps(1)
        key = keys[index]
        if key is not None and (pattern is None or cells.keys_overlap(pattern, keys)):
            truth, _, source = view.read_cell(declaration, keys)
            if truth:
                # Logged, so that a message can tell where the key came from.
                view.reads.append((declaration, keys, truth, source if declaration.is_record else None))
                yield key


def _get_sorts(policy: Policy) -> dict[Any, Sort]:
    """Return the sort of each key position and argument in `policy`, computing them on first use."""
    if policy not in _sorts_cache:
        neighbours: dict[Any, list[Any]] = {}
        constants: dict[Any, list[str]] = {}
        for tool in policy.tools.values():
            for node in (
                part
                for root in tool.iterate_expressions()
                for part in root.walk_tree()
                if part.op in ("fact", "record")
            ):
                for index, key in enumerate(node.children):
                    if key.op == "const":
                        constants.setdefault((node.value, index), []).append(str(key.value))
                    elif name := key.argument:
                        unbound = UnboundArgument(tool.name, name)
                        neighbours.setdefault(unbound, []).append((node.value, index))
                        neighbours.setdefault((node.value, index), []).append(unbound)
                        constants[unbound] = tool.compared_constants.get(name, [])
        sorts: dict[Any, Sort] = {}
        for start in neighbours:
            members = [] if start in sorts else [start]
            sort = sorts.setdefault(start, Sort([], []))
            for member in members:  # the loop appends to it
                sort.constants.extend(constants.get(member, ()))
                sort.positions.extend(() if type(member) is UnboundArgument else [member])
                for neighbour in neighbours[member]:
                    if neighbour not in sorts:
                        sorts[neighbour] = sort
                        members.append(neighbour)
        _sorts_cache[policy] = sorts
    return _sorts_cache[policy]
