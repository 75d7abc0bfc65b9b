"""Normalizes a tool's JSON Schema, even a nonstandard one, into policy settings.

Unsupported parts are omitted and reported. An omission only loosens the schema, so a draft denies no call that the
tool's own schema accepts.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import orjson

from gatekeeper.analysis.json_schema.references import resolve_reference
from gatekeeper.expr import values
from gatekeeper.expr.template import format_value
from gatekeeper.policy.document import JsonSchema
from gatekeeper.policy.parameters import (
    ANNOTATION_KEYWORDS,
    KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    Parameters,
)
from gatekeeper.policy.schema import TYPES

# References are inlined, so a schema is truncated where it is recursive or exceeds these limits.
MAX_DEPTH, MAX_SUBSCHEMAS = 16, 1000

# A looser schema under one of these would make the whole stricter.
_NEGATING_KEYWORDS = ("not", "if")
# These mean something else once a keyword beside them is gone.
_KEYWORD_DEPENDENCIES = {
    "then": "if",
    "else": "if",
    "items": "prefixItems",
    "additionalProperties": "patternProperties",
}
_PARAMS_KEYWORDS = {"type", "properties", "required", "additionalProperties"}
_TYPE_NAMES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_NULL = {"type": "null"}


@dataclass
class NormalizedArguments:
    """A normalized argument schema, with the argument descriptions and notes on what was omitted."""

    schema: JsonSchema
    # By argument.
    descriptions: dict[str, str] = field(default_factory=dict)
    omissions: list[str] = field(default_factory=list)

    @property
    def extra_allowed(self) -> bool:
        """Whether the schema explicitly permits undeclared arguments."""
        return self.schema.get("additionalProperties", False) is not False

    @property
    def settings(self) -> dict[str, Any]:
        """The tool's policy settings: `params` if that can express the schema, otherwise `schema`."""
        extra = {"extra_args": "allow"} if self.extra_allowed else {}
        if self.schema.keys() - _PARAMS_KEYWORDS or not isinstance(self.schema.get("additionalProperties", True), bool):
            return {"schema": self.schema, **extra}
        params = {name: _abbreviate_schema(declared) for name, declared in self.schema["properties"].items()}
        optional = [name for name in params if name not in self.schema["required"]]
        return {"params": params, **({"optional": optional} if optional else {}), **extra}


def normalize_arguments(raw_schema: JsonSchema) -> NormalizedArguments:
    """Normalize `raw_schema` into an object schema in which nullable arguments are optional."""
    normalizer = _SchemaNormalizer(raw_schema)
    schema: JsonSchema = {**normalizer.normalize_schema(raw_schema, ()), "type": "object"}
    properties: JsonSchema = schema.setdefault("properties", {})
    required: list[str] = schema.setdefault("required", [])
    for name in [*properties, *required]:
        properties[name], is_nullable = _remove_null_option(properties.get(name, {}))
        # To the gate a null argument is an absent one.
        if is_nullable and name in required:
            required.remove(name)
    declared = raw_schema.get("properties")
    descriptions = {
        name: subschema["description"]
        for name, subschema in (declared.items() if isinstance(declared, dict) else ())
        if isinstance(subschema, dict) and isinstance(subschema.get("description"), str)
    }
    return NormalizedArguments(schema, descriptions, list(dict.fromkeys(normalizer.omissions)))


class _SchemaNormalizer:
    """Inlines references and removes unsupported keywords, noting each removal in `omissions`."""

    def __init__(self, root: JsonSchema) -> None:
        self._root, self._subschema_count = root, 0
        self.omissions: list[str] = []

    def normalize_schema(self, raw_schema: Any, ancestor_ids: tuple[int, ...]) -> JsonSchema:
        """Return `raw_schema` normalized. `ancestor_ids` identifies its enclosing schemas, to detect cycles."""
        if isinstance(raw_schema, bool):
            return {} if raw_schema else {"not": {}}
        if isinstance(raw_schema, str):
            raw_schema = {"type": raw_schema}
        if not isinstance(raw_schema, dict):
            self.omissions.append(f"{_format_value_briefly(raw_schema)}, which is not a schema")
            return {}
        self._subschema_count += 1
        if (
            id(raw_schema) in ancestor_ids
            or len(ancestor_ids) >= MAX_DEPTH
            or (self._subschema_count > MAX_SUBSCHEMAS and len(ancestor_ids) > 1)
        ):
            self.omissions.append("a subschema that is recursive or too deeply nested")
            return {}
        ancestor_ids, omitted_count = (*ancestor_ids, id(raw_schema)), len(self.omissions)
        raw_schema = _upgrade_dialect(raw_schema)
        normalized: JsonSchema = {}
        for keyword, value in raw_schema.items():
            if keyword not in ANNOTATION_KEYWORDS and keyword != "definitions" and not keyword.startswith(("$", "x-")):
                self._add_keyword(normalized, keyword, value, ancestor_ids)
        for keyword, other in _KEYWORD_DEPENDENCIES.items():
            if other in raw_schema and other not in normalized:
                normalized.pop(keyword, None)
        parts = normalized.pop("allOf", [])
        for part in (
            [self._inline_reference(raw_schema["$ref"], ancestor_ids), *parts] if "$ref" in raw_schema else parts
        ):
            _merge_schema(normalized, part)
        if len(self.omissions) > omitted_count:
            for keyword in ("unevaluatedProperties", "unevaluatedItems", "maxContains"):
                normalized.pop(keyword, None)
        normalized = dict(sorted(normalized.items(), key=lambda entry: entry[0] != "type"))
        return (
            _make_nullable(normalized) if raw_schema.get("nullable") is True else _collapse_nullable_union(normalized)
        )

    def _add_keyword(self, normalized: JsonSchema, keyword: str, value: Any, ancestor_ids: tuple[int, ...]) -> None:
        """Add `keyword` to `normalized` with `value` normalized, or note its omission if it is invalid."""
        omitted_count = len(self.omissions)
        if keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict) and _is_writable(list(value)):
            converted: Any = {name: self.normalize_schema(subschema, ancestor_ids) for name, subschema in value.items()}
            is_valid = keyword != "patternProperties" or _is_valid_schema({keyword: dict.fromkeys(value, True)})
        elif keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
            converted = (
                [self.normalize_schema(subschema, ancestor_ids) for subschema in value]
                if isinstance(value, list)
                else []
            )
            is_valid = bool(converted)
        elif keyword == "additionalProperties" and (isinstance(value, bool) or value == {}):
            converted, is_valid = value is not False, True
        elif keyword in SUBSCHEMA_KEYWORDS:
            converted = self.normalize_schema(value, ancestor_ids)
            is_valid = keyword not in _NEGATING_KEYWORDS or len(self.omissions) == omitted_count
        else:
            converted, is_valid = value, keyword in KEYWORDS and _is_valid_schema({keyword: value})
        if not is_valid:
            self.omissions.append(f"{keyword[:40]}: {_format_value_briefly(value)}")
        elif keyword == "oneOf" and len(self.omissions) > omitted_count:  # loosened choices may overlap
            normalized.setdefault("anyOf", converted)
        else:
            normalized[keyword] = converted

    def _inline_reference(self, reference: Any, ancestor_ids: tuple[int, ...]) -> JsonSchema:
        """Return the normalized target of the local `reference`, or note an omission and return `{}`."""
        if (target := resolve_reference(reference, self._root)) is None:
            self.omissions.append(f"the $ref {_format_value_briefly(reference)}, which is not in the schema")
            return {}
        return self.normalize_schema(target, ancestor_ids)


def _upgrade_dialect(raw_schema: JsonSchema) -> JsonSchema:
    """Convert older-draft, OpenAPI and Gemini syntax in `raw_schema` to current JSON Schema."""
    raw_schema = dict(raw_schema)
    if isinstance(kind := raw_schema.get("type"), str):
        raw_schema["type"] = _TYPE_NAMES.get(kind.lower(), kind.lower())
        if raw_schema["type"] == "any":
            del raw_schema["type"]
    if isinstance(raw_schema.get("items"), list):
        raw_schema["prefixItems"], raw_schema["items"] = raw_schema["items"], raw_schema.get("additionalItems", {})
    raw_schema.pop("additionalItems", None)
    for bound in ("minimum", "maximum"):
        exclusive = f"exclusive{bound.title()}"
        if isinstance(raw_schema.get(exclusive), bool) and raw_schema.pop(exclusive) and bound in raw_schema:
            raw_schema[exclusive] = raw_schema.pop(bound)
    if isinstance(required := raw_schema.pop("required", None), list):
        raw_schema["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
    return raw_schema


def _merge_schema(normalized: JsonSchema, part: JsonSchema) -> None:
    """Add the constraints of `part` to `normalized`, merging `properties` so that rules can name them."""
    for keyword, value in part.items():
        if keyword == "properties" and normalized.get(keyword, {}).keys().isdisjoint(value):
            normalized[keyword] = normalized.get(keyword, {}) | value
        elif keyword == "required":
            normalized[keyword] = list(dict.fromkeys([*normalized.get(keyword, ()), *value]))
        elif normalized.setdefault(keyword, value) != value:
            normalized["allOf"] = [*normalized.get("allOf", ()), {keyword: value}]


def _make_nullable(normalized: JsonSchema) -> JsonSchema:
    """Return a schema that accepts null as well as whatever `normalized` accepts."""
    return _collapse_nullable_union({"anyOf": [normalized, _NULL]}) if normalized else normalized


def _collapse_nullable_union(normalized: JsonSchema) -> JsonSchema:
    """Rewrite an `anyOf` of one type and null as a `type` list, where that is equivalent."""
    match normalized:
        case {"anyOf": [{"type": str(kind)} as subschema, {"type": "null"}]} if len(normalized) == 1 and kind != "null":
            if subschema.keys().isdisjoint(("enum", "const", "anyOf", "oneOf", "allOf", "not", "if")):
                return {**subschema, "type": [kind, "null"]}
    return normalized


def _remove_null_option(declared: JsonSchema) -> tuple[JsonSchema, bool]:
    """Return `declared` without its null alternative, and whether it accepted null."""
    converted = dict(declared)
    for keyword, null in (("type", "null"), ("enum", None), ("anyOf", _NULL), ("oneOf", _NULL)):
        options = converted.get(keyword)
        if isinstance(options, list) and null in options and (rest := [option for option in options if option != null]):
            converted[keyword] = rest[0] if keyword == "type" and len(rest) == 1 else rest
            if keyword.endswith("Of") and len(rest) == 1:
                _merge_schema(converted, converted.pop(keyword)[0])
    return converted, converted != declared or declared == _NULL


def _abbreviate_schema(declared: JsonSchema) -> str | JsonSchema:
    """Return just the type name if `declared` has no other constraint, otherwise `declared`."""
    kind = declared.get("type", "any")
    return kind if declared.keys() <= {"type"} and kind in TYPES else declared


def _format_value_briefly(value: Any) -> str:
    """Return `value` as at most 80 characters of JSON, or a fixed phrase if a policy file cannot hold it."""
    return format_value(value, 80) if _is_writable(value) else "a value that a policy cannot hold"


def _is_writable(value: Any) -> bool:
    """Return whether `value` would survive a round trip through a policy file unchanged."""
    stack = [(value, 0)]
    while stack:
        value, depth = stack.pop()
        match value:
            case dict() | list() if depth < MAX_DEPTH:
                stack += ((subschema, depth + 1) for subschema in (value.items() if isinstance(value, dict) else value))
            case (key, subschema) if isinstance(value, tuple):
                stack += [(key, depth), (subschema, depth)]
            case str() if values.is_serializable_literal(value):
                pass
            case int() if value.bit_length() < 64:
                pass
            case float() if math.isfinite(value):
                pass
            case _ if value is not None:
                return False
    return True


def _is_valid_schema(schema: JsonSchema) -> bool:
    """Return whether `schema` can be written to a policy file and compiles as a JSON Schema."""
    return _is_writable(schema) and _is_compilable(orjson.dumps(schema))


@lru_cache(maxsize=1024)
def _is_compilable(encoded: bytes) -> bool:
    """Return whether the JSON text `encoded` is a schema that the validator accepts."""
    return Parameters(orjson.loads(encoded), extra_allowed=True).get_schema_error() is None
