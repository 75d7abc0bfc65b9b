"""Look up the parts of a tool's JSON Schema that describe its arguments."""

from typing import Any

from gatekeeper.analysis.json_schema.references import resolve_schema
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.document import JsonSchema
from gatekeeper.policy.model import Tool


def get_node_schema(node: Node, tool: Tool) -> JsonSchema:
    """Return the schema that `tool` declares for the value of `node`, or {} if there is none."""
    root = tool.parameters.schema if tool.parameters else {}
    if node.op == "args":
        return root
    if node.op == "variable" and node.source_collection and node.is_whole_item:
        return resolve_schema(get_node_schema(node.source_collection, tool).get("items"), root)
    is_get = node.op == "apply" and node.value.name == "get" and not node.value.is_external
    if (node.op == "field" or is_get) and node.children[1].op == "const":
        parent_schema, key = get_node_schema(node.children[0], tool), node.children[1].value
        if type(key) is int and "prefixItems" not in parent_schema:
            return resolve_schema(parent_schema.get("items"), root)
        return resolve_schema(get_properties(parent_schema).get(str(key)), root)
    return {}


def get_possible_keys(key: Node, tool: Tool) -> list[str] | None:
    """Return every value that the key expression `key` can have in a call of `tool`, or None if unbounded."""
    options = (
        [key.value] if key.op == "const" else get_node_schema(key, tool).get("enum") if key.op == "field" else None
    )
    if not isinstance(options, list) or not all(type(option) in (str, int) for option in options):
        return None
    return list(map(str, options))


def get_properties(schema: JsonSchema) -> dict[str, Any]:
    """Return the `properties` object of `schema`, or {} if it is missing or malformed."""
    declared = schema.get("properties")
    return declared if isinstance(declared, dict) else {}


def get_schema_type(schema: JsonSchema) -> str | None:
    """Return the only non-null type of `schema`, or None if it does not have exactly one."""
    declared = schema.get("type")
    types = [name for name in (declared if isinstance(declared, list) else [declared]) if name != "null"]
    return types[0] if len(types) == 1 and isinstance(types[0], str) else None
