"""Find type errors by applying the language's operations to a sample value of each declared type."""

from datetime import UTC, datetime
from typing import Any

from gatekeeper.analysis.json_schema.navigation import get_node_schema, get_schema_type
from gatekeeper.analysis.json_schema.references import resolve_schema
from gatekeeper.analysis.lint.partial_evaluation import UNDETERMINED
from gatekeeper.expr import values
from gatekeeper.expr.nodes import LOOP_OPERATORS, Node
from gatekeeper.expr.parsed.registry import PARSER_MODULES
from gatekeeper.policy.model import Tool

_SAMPLE_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_SAMPLES_BY_TYPE: dict[str | None, Any] = {
    "string": "1",
    "integer": 1,
    "number": 1,
    "boolean": True,
    "array": [],
    "object": {},
}
_SAMPLES_BY_OPERATOR = {
    "now": _SAMPLE_TIME,
    "tool": "1",
    **dict.fromkeys(("fact", "known", "has", "and", "or", "not", "all", "any", "compare"), True),
}
_SAMPLES_BY_FUNCTION = {"time": _SAMPLE_TIME, "calls": 1, "repeats": 1, "matches": True, "said": True, "seen": True}
_STRING_FUNCTIONS = frozenset({"matches", "findall", *PARSER_MODULES})
# The result type of these depends on the operands' values.
_VALUE_DEPENDENT_FUNCTIONS = frozenset({"get", "min", "max", "sum"})
# Prefixes of errors caused by types alone. Other errors may be due to the sample value.
_TYPE_ERROR_PREFIXES = ("expected ", "cannot compare", "cannot apply", "`in` needs")
_SETTING_VALIDATORS = {
    **dict.fromkeys(("when", "require", "if", "failed_if"), values.require_boolean),
    **dict.fromkeys(("sum", "max", "cost", "risk"), values.require_number),
    "for": values.require_items,
}


class TypeChecker:
    """Checks expressions against the argument types of one tool."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._cache: dict[Node, tuple[Any, str | None]] = {}

    def find_type_error(self, node: Node) -> str | None:
        """Return the type error that the operation `node` itself raises on every call, or None."""
        return self._evaluate_cached(node)[1] if node.children else None

    def find_setting_type_error(self, setting: str, node: Node) -> str | None:
        """Return an error message if the type of `node` is invalid for `setting`, such as `require`."""
        try:
            if setting in _SETTING_VALIDATORS and (sample := self._get_sample(node)) is not UNDETERMINED:
                _SETTING_VALIDATORS[setting](sample)
        except values.EvaluationError as error:
            return str(error)
        return None

    def _get_sample(self, node: Node) -> Any:
        """Return the value of a constant `node`, or else a sample value of its type, or UNDETERMINED."""
        return node.value if node.op == "const" else self._evaluate_cached(node)[0]

    def _evaluate_cached(self, node: Node) -> tuple[Any, str | None]:
        """Return a sample value of `node`, or UNDETERMINED, and its type error if it has one."""
        if node not in self._cache:
            try:
                self._cache[node] = self._evaluate_sample(node), None
            except values.EVALUATION_ERRORS as error:
                is_certain = node.op != "apply" or (
                    type(error) is values.EvaluationError and str(error).startswith(_TYPE_ERROR_PREFIXES)
                )
                self._cache[node] = UNDETERMINED, str(error) if is_certain else None
        return self._cache[node]

    def _evaluate_sample(self, node: Node) -> Any:
        """Apply `node` to samples of its operands and return a sample result. Raise on a type error."""
        op, operands = node.op, [self._get_sample(part) for part in node.children]
        known_operands = [operand for operand in operands if operand is not UNDETERMINED]
        if op == "apply" and not node.value.is_external and node.value.name != "get":
            return (
                _apply_to_samples(node, operands)
                if len(known_operands) == len(operands)
                else _SAMPLES_BY_FUNCTION.get(node.value.name, UNDETERMINED)
            )
        if op in ("and", "or", "not"):
            for operand in known_operands:
                values.require_boolean(operand)
        elif op in ("fact", "record"):
            for key in known_operands:
                values.to_key_string(key)
        elif op in LOOP_OPERATORS and operands[0] is not UNDETERMINED:
            values.require_items(operands[0])
        elif op == "compare" and len(known_operands) == 2:
            values.COMPARISONS[node.value](*operands)
        elif op == "compare" and node.value == "in" and operands[1] is not UNDETERMINED:
            values.is_member("1", [] if isinstance(operands[1], list) else operands[1])
        elif op == "field" and len(known_operands) == 2:
            values.get_item(operands[0], operands[1], None)
        return _SAMPLES_BY_OPERATOR[op] if op in _SAMPLES_BY_OPERATOR else self._get_schema_sample(node)

    def _get_schema_sample(self, node: Node) -> Any:
        """Return a sample value of the type that the tool's schema declares for `node`, or UNDETERMINED."""
        schema = get_node_schema(node, self._tool)
        if get_schema_type(schema) == "array" and self._tool.parameters:
            item = _SAMPLES_BY_TYPE.get(
                get_schema_type(resolve_schema(schema.get("items"), self._tool.parameters.schema))
            )
            return [] if item is None else [item]
        return _SAMPLES_BY_TYPE.get(get_schema_type(schema), UNDETERMINED)


def _apply_to_samples(node: Node, operands: list[Any]) -> Any:
    """Return a sample result of the function call `node` on `operands`."""
    name, function = node.value.name, node.value.function
    if not function.reads_view:
        value = function.apply(*operands)
        return UNDETERMINED if name in _VALUE_DEPENDENT_FUNCTIONS else value
    is_mention = name in ("said", "seen") and type(operands[0]) not in values.NUMBER_TYPES
    if is_mention or name in _STRING_FUNCTIONS or (name == "time" and type(operands[0]) is not datetime):
        values.require_string(operands[0])
    return _SAMPLES_BY_FUNCTION.get(name, UNDETERMINED)
