"""Generate example values for a JSON Schema: fixed ones for a first scenario, random ones for a search."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

from gatekeeper.analysis.json_schema.normalization import normalize_arguments
from gatekeeper.analysis.json_schema.patterns import generate_matching_strings
from gatekeeper.analysis.json_schema.references import resolve_schema
from gatekeeper.policy.document import JsonSchema
from gatekeeper.policy.parameters import Parameters

_MAX_STRING_LENGTH = 40
_MAX_ITEMS = 3


def generate_sample_arguments(schema: JsonSchema | None) -> dict[str, Any] | None:
    """Return example arguments that satisfy `schema`, or None if the generated ones do not."""
    if schema is None:
        return {}
    arguments = normalize_arguments(schema)
    sample, parameters = (
        _generate_sample_value(arguments.schema),
        Parameters(arguments.schema, extra_allowed=arguments.extra_allowed),
    )
    return sample if isinstance(sample, dict) and not parameters.validate_arguments(sample) else None


def generate_random_value(schema: Any, root: JsonSchema, random: Random, generate_name: Callable[[], str]) -> Any:
    """Return a value that is likely to be valid against `schema`, a subschema of `root`.

    `generate_name` supplies the value wherever any string is valid.
    """
    schema = resolve_schema(schema, root)
    if schema in ({}, {"type": "string"}):
        return generate_name()
    listed_values = [*schema.get("enum", ()), *schema.get("examples", ())]
    if candidates := listed_values or generate_matching_strings(schema.get("pattern")):
        return random.choice(candidates)
    if schema.get("type") in ("object", "array") and random.random() < 0.8:
        if schema["type"] == "object":
            return {}
        return [generate_random_value(schema.get("items"), root, random, generate_name)]
    definitions: JsonSchema = {keyword: root[keyword] for keyword in ("$defs", "definitions") if keyword in root}
    arguments = generate_sample_arguments({"properties": {"value": schema}, "required": ["value"], **definitions})
    return arguments["value"] if arguments else schema.get("default")


def _generate_sample_value(schema: JsonSchema, depth: int = 0) -> Any:
    """Return a small, deterministic value that is likely to satisfy the normalized `schema`."""
    kind = schema.get("type", "string")
    match schema, kind[0] if isinstance(kind, list) else kind:
        case (({"const": value} | {"enum": [value, *_]}), _):
            return value
        case _, "object":
            properties = schema.get("properties", {})
            return {
                name: _generate_sample_value(properties.get(name, {}), depth + 1) for name in schema.get("required", ())
            }
        case (({"anyOf": [first, *_]} | {"oneOf": [first, *_]}), _) if "type" not in schema:
            return _generate_sample_value(first, depth + 1)
        case _, "array":
            count = min(max(int(schema.get("minItems", 1)), 1), _MAX_ITEMS if depth < _MAX_ITEMS else 1)
            return [_generate_sample_value(schema.get("items", {}), depth + 1) for _ in range(count)]
        case _, "integer" | "number":
            minimum = max(schema.get("minimum", 1), schema.get("exclusiveMinimum", 0) + 1)
            return max(-(2**53), min(math.ceil(minimum), schema.get("maximum", 2**53), 2**53))
        case _, "boolean":
            return False
        case _, "null":
            return None
        case {"pattern": pattern}, _ if texts := generate_matching_strings(pattern):
            return min(texts, key=lambda text: abs(len(text) - max(schema.get("minLength", 0), 1)))
    min_length, max_length = int(schema.get("minLength", 0)), int(schema.get("maxLength", _MAX_STRING_LENGTH))
    return "example".ljust(min(min_length, _MAX_STRING_LENGTH), "x")[:max_length]
