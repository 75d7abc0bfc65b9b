"""Generates the OpenAPI document from the endpoint declarations."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from gatekeeper.integrations.http.response_models import Error
from gatekeeper.integrations.http.service import Endpoint
from gatekeeper.integrations.http.tokens import REQUIRED_ROLES, get_token_variable
from gatekeeper.state.payloads import Json


def build_document(endpoints: Sequence[Endpoint]) -> Json:
    """Return the OpenAPI 3.1 document that describes `endpoints`."""
    models: list[Any] = [
        Error,
        *(e.response_model for e in endpoints),
        *(e.request_model for e in endpoints if e.method == "POST"),
    ]
    schemas, definitions = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in dict.fromkeys(models)],
        ref_template="#/components/schemas/{model}",
    )
    content = {model: {"application/json": {"schema": schema}} for (model, _), schema in schemas.items()}
    paths: dict[str, Json] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _build_operation(endpoint, content)
    schemes = {
        role: {"type": "http", "scheme": "bearer", "description": get_token_variable(role)} for role in REQUIRED_ROLES
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "gatekeeper", "version": version("gatekeeper-middleware")},
        "paths": paths,
        "components": {"schemas": definitions["$defs"], "securitySchemes": schemes},
    }


def _build_operation(endpoint: Endpoint, content: dict[Any, Json]) -> Json:
    """Return the OpenAPI operation for `endpoint`. `content` maps each model to its media type object."""
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", endpoint.path)
    ]
    operation: Json = {
        "operationId": endpoint.operation_id or endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "security": [{endpoint.role: []}] if endpoint.role else [],
        "parameters": parameters,
        "responses": {
            "200": {"description": "The answer. A denial is one too.", "content": content[endpoint.response_model]},
            "default": {"description": "The request failed. No call may run on it.", "content": content[Error]},
        },
    }
    if endpoint.method == "POST":
        operation["requestBody"] = {"required": True, "content": content[endpoint.request_model]}
    else:
        query = endpoint.request_model.model_json_schema()
        parameters += (
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            for name, schema in query["properties"].items()
        )
    return operation
