"""Encode JSON Schema validation of a tool's arguments. Unsupported keywords are uninterpreted."""

from typing import Any

from gatekeeper.analysis.json_schema.references import resolve_reference
from gatekeeper.analysis.smt.semantics import canonicalize_constant
from gatekeeper.analysis.smt.symbolic_state import MEDIUM_PRIORITY, UNROLLED_ITEM_COUNT, SymbolicState
from gatekeeper.analysis.smt.terms import Term, encode_and, encode_or, encode_real
from gatekeeper.policy.parameters import Parameters

MAX_DEPTH = 8

_SMT_TYPES = {"string": "text", "number": "number", "boolean": "boolean", "array": "list", "object": "object"}
_BOUND_OPERATORS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}
_SIZE_KEYWORDS = {
    "minLength": ("text", ">="),
    "maxLength": ("text", "<="),
    "minItems": ("list", ">="),
    "maxItems": ("list", "<="),
}
_ANNOTATION_KEYWORDS = (
    "title",
    "description",
    "default",
    "example",
    "examples",
    "$comment",
    "$schema",
    "$defs",
    "definitions",
)
# The meaning of these keywords does not depend on sibling keywords.
_INDEPENDENT_KEYWORDS = (
    "pattern",
    "format",
    "multipleOf",
    "uniqueItems",
    "enum",
    "const",
    "minProperties",
    "maxProperties",
)


def encode_arguments_valid(state: SymbolicState, parameters: Parameters | None) -> Term:
    """Return a formula for whether `state.args` is valid against `parameters`."""
    if parameters is None:
        return "true"
    valid = _SchemaEncoder(state, parameters.schema).encode_validation(parameters.schema, state.args, 0)
    return (
        encode_and([valid, state.encode_has_only_keys(state.args, list(parameters.properties))])
        if parameters.is_closed
        else valid
    )


def compute_schema_signature(parameters: Parameters | None) -> str:
    """Return a string that is equal for identical `parameters`, and empty for None."""
    return f"{parameters.is_closed}{canonicalize_constant(parameters.schema)}" if parameters else ""


class _SchemaEncoder:
    """Encodes validation against the subschemas of `root`."""

    def __init__(self, state: SymbolicState, root: dict[str, Any]) -> None:
        self.state, self.root, self.root_signature = state, root, canonicalize_constant(root)
        self.dialect = str(root.get("$schema", ""))
        # Draft 4 gives common keywords other meanings, and an inner `$id` or `$schema` changes how references resolve.
        rebased = "'$id':" in self.root_signature or self.root_signature.count("'$schema':") > ("$schema" in root)
        self.is_supported = not rebased and (
            not self.dialect or any(v in self.dialect for v in ("draft-07", "2020-12"))
        )

    def encode_validation(self, schema: Any, value: Term, depth: int) -> Term:
        """Return a formula for whether `value` is valid against `schema`."""
        if type(schema) is bool:
            return "true" if schema else "false"
        if (
            not self.is_supported
            or depth > MAX_DEPTH
            or type(schema) is not dict
            or ("$ref" in schema and self.dialect)
        ):
            return self._encode_uninterpreted("", schema, value)
        self.state.solver.check_deadline()
        keywords = (key for key in schema if key not in _ANNOTATION_KEYWORDS and not key.startswith("x-"))
        return encode_and(self._encode_keyword(key, schema, value, depth + 1) for key in keywords)

    def _encode_uninterpreted(self, keyword: str, schema: Any, value: Term) -> Term:
        """Return an uninterpreted predicate for whether `value` satisfies `keyword` of `schema`."""
        text = canonicalize_constant(schema[keyword] if keyword in _INDEPENDENT_KEYWORDS else schema)
        scope = self.root_signature if "Ref':" in text or "ref':" in text or not self.is_supported else self.dialect
        return self.state.declare_uninterpreted(("schema", keyword, text, scope), value, sort="Bool")

    def _encode_keyword(self, keyword: str, schema: dict[str, Any], value: Term, depth: int) -> Term:
        """Return a formula for whether `value` satisfies the single `keyword` of `schema`."""
        state, keyword_value = self.state, schema[keyword]

        def encode_member(name: str) -> Term:
            """Return a term for `value[name]`."""
            return state.encode_lookup(value, state.encode_constant(name))

        def restrict_to_type(kind: str, formula: Term) -> Term:
            """Return a formula that requires `formula` only if `value` has the SMT type `kind`."""
            return f"(=> (is-{kind} {value}) {formula})"

        if keyword == "type":
            return encode_or(
                _encode_type_check(value, name)
                for name in (keyword_value if type(keyword_value) is list else [keyword_value])
            )
        if keyword in _BOUND_OPERATORS and type(keyword_value) in (int, float) and abs(keyword_value) < 2**53:
            return restrict_to_type(
                "number", f"({_BOUND_OPERATORS[keyword]} (number {value}) {encode_real(keyword_value)})"
            )
        if keyword in _SIZE_KEYWORDS and type(keyword_value) is int:
            kind, order = _SIZE_KEYWORDS[keyword]
            state.sized_terms[value] = None
            return restrict_to_type(kind, f"({order} {state.encode_size(value)} {keyword_value})")
        if keyword in ("enum", "const"):
            options = keyword_value if keyword == "enum" else [keyword_value]
            if all(map(_is_exact_scalar, options)):
                return encode_or(f"(= (equal {value} {state.encode_constant(option)}) yes)" for option in options)
        if keyword == "required":
            return restrict_to_type(
                "object", encode_and(f"(not (= {encode_member(name)} absent))" for name in keyword_value)
            )
        if keyword == "properties":
            inner = ((encode_member(name), declared) for name, declared in keyword_value.items())
            return restrict_to_type(
                "object", encode_and(f"(or (= {m} absent) {self.encode_validation(s, m, depth)})" for m, s in inner)
            )
        if keyword == "additionalProperties" and type(keyword_value) is bool and "patternProperties" not in schema:
            return (
                "true"
                if keyword_value
                else restrict_to_type("object", state.encode_has_only_keys(value, list(schema.get("properties", ()))))
            )
        if keyword == "items" and type(keyword_value) is dict and "prefixItems" not in schema:
            first = encode_and(
                f"(=> {exists} {self.encode_validation(keyword_value, item, depth)})"
                for exists, item in state.encode_first_items(value)
            )
            rest = (
                f"(or (<= (size {value}) {UNROLLED_ITEM_COUNT}) "
                f"{self._encode_uninterpreted('', {'items': keyword_value}, value)})"
            )
            return restrict_to_type("list", f"(and {first} {rest})")
        if keyword in ("allOf", "anyOf", "oneOf"):
            options = [
                state.define_term(self.encode_validation(option, value, depth), "Bool") for option in keyword_value
            ]
            exactly_one = f"(= 1 (+ 0 {' '.join(f'(ite {option} 1 0)' for option in options)}))"
            return (
                encode_and(options) if keyword == "allOf" else encode_or(options) if keyword == "anyOf" else exactly_one
            )
        if keyword == "not":
            return f"(not {self.encode_validation(keyword_value, value, depth)})"
        if keyword == "$ref" and (target := resolve_reference(keyword_value, self.root)) is not None:
            return self.encode_validation(target, value, depth)
        uninterpreted = self._encode_uninterpreted(keyword, schema, value)
        if keyword == "multipleOf" and type(keyword_value) in (int, float):
            state.add_soft_constraint(
                restrict_to_type(
                    "number", f"(= {uninterpreted} (is_int (/ (number {value}) {encode_real(keyword_value)})))"
                ),
                MEDIUM_PRIORITY,
            )
            return restrict_to_type("number", uninterpreted)
        if keyword == "pattern":
            return restrict_to_type("text", uninterpreted)
        return "true" if keyword in ("deprecated", "readOnly", "writeOnly") else uninterpreted


def _encode_type_check(value: Term, name: str) -> Term:
    """Return a formula for whether `value` has the JSON Schema type `name`."""
    if name == "integer":
        return f"(or (is-int {value}) (and (is-float {value}) (is_int (fraction {value}))))"
    return f"(= {value} null)" if name == "null" else f"(is-{_SMT_TYPES[name]} {value})"


def _is_exact_scalar(option: Any) -> bool:
    """Return whether `option` is null, a boolean, a string or a number of magnitude below 2**53."""
    return option is None or type(option) in (bool, str) or (type(option) in (int, float) and abs(option) < 2**53)
