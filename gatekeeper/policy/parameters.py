"""Validates a call's arguments against the JSON Schema that its tool declares."""

import re
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from gatekeeper.errors import suggest_name
from gatekeeper.policy.schema import TYPES
from gatekeeper.policy.yaml_reader import YamlPath

MAX_ERRORS = 8
_MAX_EXPLAINED_VALUES = 100_000

_TYPE_ONLY_SCHEMAS = ({}, *({"type": name} for name in TYPES))
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_PLAIN_OBJECT_KEYWORDS = frozenset({"type", "properties", "required", "additionalProperties", "title", "description"})
_SUBSCHEMA_WORDS = """items prefixItems contains additionalProperties propertyNames allOf anyOf oneOf not if then else
    unevaluatedItems unevaluatedProperties"""
_SCHEMA_MAP_WORDS = "properties patternProperties dependentSchemas $defs definitions"
_ANNOTATION_WORDS = """title description default example examples format deprecated readOnly writeOnly nullable
    discriminator
    contentEncoding contentMediaType contentSchema"""
SUBSCHEMA_KEYWORDS, SCHEMA_MAP_KEYWORDS, ANNOTATION_KEYWORDS = (
    frozenset(words.split()) for words in (_SUBSCHEMA_WORDS, _SCHEMA_MAP_WORDS, _ANNOTATION_WORDS)
)
KEYWORDS = frozenset(
    f"""{_SUBSCHEMA_WORDS} {_SCHEMA_MAP_WORDS} {_ANNOTATION_WORDS} type enum const required dependentRequired
    dependencies minimum maximum
    exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern minItems maxItems uniqueItems minContains
    maxContains additionalItems minProperties maxProperties""".split()
)


def find_unknown_keywords(schema: Any, location: YamlPath = ()) -> Iterator[tuple[YamlPath, str]]:
    """Yield the path of each unknown keyword in `schema`, with a suggestion.

    JSON Schema ignores unknown keywords, so a misspelled `maximum` would bound nothing.
    """
    if isinstance(schema, list):
        for index, subschema in enumerate(schema):
            yield from find_unknown_keywords(subschema, (*location, index))
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key not in KEYWORDS and not key.startswith(("$", "x-")):
            yield (*location, key), suggest_name(key, KEYWORDS) or "begin a keyword of your own with x-"
        elif key in SUBSCHEMA_KEYWORDS:
            yield from find_unknown_keywords(value, (*location, key))
        elif key in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            for name, subschema in value.items():
                yield from find_unknown_keywords(subschema, (*location, key, name))


class Parameters:
    """A tool's argument schema, and its validator."""

    def __init__(self, schema: dict[str, Any], *, extra_allowed: bool) -> None:
        self.schema = schema
        properties, required = schema.get("properties"), schema.get("required")
        self.properties: dict[str, Any] = properties if isinstance(properties, dict) else {}
        self.required: tuple[str, ...] = tuple(required) if isinstance(required, list) else ()
        # A schema put together from others does not list its names in one place.
        composed = not schema.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf", "patternProperties"))
        self.is_closed = not extra_allowed and not composed
        if composed and not extra_allowed:
            self.schema = {"unevaluatedProperties": False, **schema}
        self._exact_types = self._compute_exact_types()

    def _compute_exact_types(self) -> dict[str, tuple[type, ...]] | None:
        """Return by argument the Python types that are valid without the validator, or None if it is always needed."""
        if self.schema.keys() - _PLAIN_OBJECT_KEYWORDS or self.schema.get("type", "object") != "object":
            return None
        if not all(type(name) is str and name in self.properties for name in self.required):
            return None
        return {
            sys.intern(str(name)): _PYTHON_TYPES.get(str(declared.get("type")), ())
            if isinstance(declared, dict) and declared.keys() - ANNOTATION_KEYWORDS == {"type"}
            else ()
            for name, declared in self.properties.items()
        }

    @cached_property
    def validator(self) -> Any:
        """The compiled JSON Schema validator, built on first use."""
        import jsonschema_rs

        # Patterns run in linear time, and no `$ref` is ever fetched.
        return jsonschema_rs.validator_for(self.schema, pattern_options=jsonschema_rs.RegexOptions(), offline=True)

    @cached_property
    def _has_references(self) -> bool:
        """Whether the schema contains a `$ref`, `$dynamicRef` or `$recursiveRef`."""
        return re.search(r"\$(dynamic|recursive)?[rR]ef", str(self.schema)) is not None

    @property
    def has_only_types(self) -> bool:
        """Whether each argument declares a type and no other constraint."""
        return all(declared in _TYPE_ONLY_SCHEMAS for declared in self.properties.values())

    def get_schema_error(self) -> str | None:
        """Return why the schema is not a valid JSON Schema, or None."""
        try:
            self.validator  # noqa: B018
        except Exception as error:  # the library's errors share no base
            return str(error).splitlines()[0]
        return None

    def get_type(self, name: str) -> Any:
        """Return the JSON Schema `type` that the argument `name` declares, or None."""
        declared = self.properties.get(name)
        return declared.get("type") if isinstance(declared, dict) else None

    def validate_arguments(self, args: dict[str, Any]) -> list[str]:
        """Return a message for each way in which `args` violates the schema. Null arguments count as absent."""
        exact_types = self._exact_types
        if exact_types is not None:
            for name, value in args.items():
                if type(value) not in exact_types.get(name, ()):
                    break
            else:
                if len(args) == len(exact_types) or all(map(args.__contains__, self.required)):
                    return []
        if None in args.values():
            args = {name: value for name, value in args.items() if value is not None}
        names_are_valid = not self.is_closed or args.keys() <= self.properties.keys()
        if names_are_valid and self.validator.is_valid(args):
            return []
        messages = []
        for name in () if names_are_valid else [name for name in args if name not in self.properties][:MAX_ERRORS]:
            hint = suggest_name(name, self.properties) or f"it takes: {', '.join(self.properties) or 'none'}"
            messages.append(f"there is no argument {name[:80]!r} ({hint})")
        if not self._can_explain(args):
            messages += [f"{name!r} is missing" for name in self.required if name not in args][:MAX_ERRORS]
            return messages or ["the arguments do not fit the tool's schema, and are too large or deep to say where"]
        for error, _ in zip(self.validator.iter_errors(args), range(MAX_ERRORS), strict=False):
            path = ".".join(map(str, error.instance_path))
            cause = error.message if len(error.message) < 240 else f"{error.message[:80]}...{error.message[-120:]}"
            messages.append(f"{path}: {cause}" if path else cause)
        return messages

    def _can_explain(self, args: dict[str, Any]) -> bool:
        """Return whether `args` is small enough to enumerate its errors.

        The library collects every error at once, and under a `$ref` it may do so for each branch of each level.
        """
        level: list[Any] = list(args.values())
        work, weight, growth = 0, 1, 3 if self._has_references else 1
        while level and (work := work + weight * len(level)) <= _MAX_EXPLAINED_VALUES:
            containers = (item.values() if type(item) is dict else item for item in level if type(item) in (dict, list))
            level, weight = [value for values in containers for value in values], weight * growth
        return not level
