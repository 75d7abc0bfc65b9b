"""The JSON Schemas of policy and scenario files, made from the models that read those files."""

import json
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from gatekeeper.policy.document import JsonSchema
from gatekeeper.policy.schema import PolicyFile
from gatekeeper.replay.scenarios.schema import ScenarioFile

MODELS: dict[str, type[BaseModel]] = {"policy": PolicyFile, "scenario": ScenarioFile}

# The draft that every editor reads.
_DIALECT = "http://json-schema.org/draft-07/schema#"


@cache
def render_json_schema(kind: str) -> str:
    """Return the JSON Schema text for files of `kind`: "policy" or "scenario"."""
    schema = MODELS[kind].model_json_schema(schema_generator=_InputSchemaGenerator)
    return json.dumps({"$schema": _DIALECT, **schema, "title": f"gatekeeper {kind}"}, indent=1) + "\n"


class _InputSchemaGenerator(GenerateJsonSchema):
    """Generates the schema of a model's input, including the shorthand forms that its validators expand."""

    def generate_inner(self, schema: Any) -> JsonSchema:
        """Generate the JSON Schema for `schema` inline, without a `$ref` to a shared definition."""
        # Inline each model, because a shorthand schema is built from parts of the full schema.
        return super().generate_inner({key: value for key, value in schema.items() if key != "ref"})

    def definitions_schema(self, schema: Any) -> JsonSchema:
        """Return the inner JSON Schema of `schema`, and store its definitions for inlining."""
        self._shared_definitions = {definition["ref"]: definition for definition in schema["definitions"]}
        return self.generate_inner(schema["schema"])

    def definition_ref_schema(self, schema: Any) -> JsonSchema:
        """Return the JSON Schema of the definition that `schema` refers to, inlined."""
        return self.generate_inner(self._shared_definitions[schema["schema_ref"]])

    def model_schema(self, schema: Any) -> JsonSchema:
        """Return the JSON Schema of the model's fields, without its title or description."""
        return self.generate_inner(schema["schema"])

    def model_fields_schema(self, schema: Any) -> JsonSchema:
        """Return the object schema for a model's fields, with additional properties forbidden."""
        return super().model_fields_schema(schema) | {"additionalProperties": False}

    def function_before_schema(self, schema: Any) -> JsonSchema:
        """Return the JSON Schema of a field with a validator: an `anyOf` if the validator accepts shorthands."""
        full_schema = self.generate_inner(schema["schema"])
        forms = getattr(schema["function"]["function"], "build_schemas", lambda full: [full])(full_schema)
        return dict(forms[0]) if len(forms) == 1 else {"anyOf": forms}

    function_after_schema = function_before_schema

    def datetime_schema(self, schema: Any) -> JsonSchema:
        return {"type": "string"}  # `date-time` would demand a zone

    def default_schema(self, schema: Any) -> JsonSchema:
        """Return the JSON Schema of a field with a default, omitting a `default` that is null or empty."""
        json_schema = super().default_schema(schema)
        return {key: value for key, value in json_schema.items() if key != "default" or value not in (None, "", [], {})}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
