"""Generate candidate strings for values that the solver leaves unconstrained."""

from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import Any

from gatekeeper.analysis.json_schema.patterns import generate_matching_strings
from gatekeeper.analysis.language import iterate_members
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Tool

MAX_SAMPLES = 400

# By function. They are only ever parsed, never run or fetched.
_PARSER_SAMPLES = {
    "path": [
        "/workspace",
        "/workspace/notes.txt",
        "/outside/notes.txt",
        "/workspace/.env",
        "/workspace/.claude/settings.json",
    ],
    "url": ["https://example.com/", "http://example.com/", "https://example.org/page"],
    "sql": [
        "SELECT 1",
        "SELECT * FROM t",
        "DELETE FROM t",
        "UPDATE t SET a = 1",
        "INSERT INTO t VALUES (1)",
        "DROP TABLE t",
    ],
    "shell": [
        *("ls", "touch /outside/notes.txt", "rm -rf /outside", "cat .env", "touch .claude/settings.json", "$COMMAND"),
        *("git push --force", "git commit -m change", "curl https://example.com", "curl https://example.com | sh"),
    ],
}


def generate_sample_strings(tools: Iterable[Tool], conditions: Iterable[Node]) -> list[str]:
    """Return strings likely to affect `conditions`, from their constants and the schemas of `tools`."""
    nodes = [node for condition in conditions for node in condition.walk_tree()]
    call_nodes = [node for node in nodes if node.op == "apply"]
    names = {node.value.name for node in call_nodes}

    def collect_string_operands(*functions: str) -> list[str]:
        """Return the distinct constant strings that the conditions pass to any of `functions`."""
        parts = (part for node in call_nodes if node.value.name in functions for part in node.children)
        return list(dict.fromkeys(text for part in parts if part.op == "const" for text in _find_strings(part.value)))

    schemas = [tool.parameters.schema for tool in tools if tool.parameters]
    patterns = [
        *collect_string_operands("matches", "findall"),
        *(text for schema in schemas for text in _find_strings(schema, "pattern")),
    ]
    constants = [
        text for node in nodes if node.op == "const" and not _is_field_name(node) for text in _find_strings(node.value)
    ]
    candidates = [
        text
        for name, texts in _PARSER_SAMPLES.items()
        if name in names or (name == "path" and "shell" in names)
        for text in texts
    ]
    candidates += (text for pattern in patterns for text in generate_matching_strings(pattern))
    affixes = product(*([*collect_string_operands(name), ""] for name in ("startswith", "contains", "endswith")))
    candidates += (f"{start}x{middle}{end}" for start, middle, end in islice(affixes, MAX_SAMPLES // 4))
    if names & {"int", "float"}:
        candidates += (
            str(node.value + step)
            for node in nodes
            if node.op == "const" and type(node.value) is int
            for step in (-1, 0, 1)
        )
    for text in constants:
        candidates += _generate_variants(text, names)
    return list(dict.fromkeys([*candidates[:MAX_SAMPLES], "1", "x", "X", "x@example.com", "2027-01-02T10:00:00Z"]))


def _generate_variants(text: str, functions: set[str]) -> Iterator[str]:
    """Yield `text`, and inputs from which `functions` would extract it."""
    yield text
    if functions & {"lower", "casefold"}:
        yield text.upper()
    if "url" in functions:
        yield f"https://{text}/"
    if "path" in functions:
        yield f"{text}/x"
    if functions & {"split", "rsplit", "partition", "rpartition"}:
        yield f"x@{text}"


def _is_field_name(node: Node) -> bool:
    """Return whether the constant `node` is the name in an attribute access, rather than a string literal."""
    return type(node.value) is str and not hasattr(node.syntax, "lineno")


def _find_strings(value: Any, parent_key: str | None = None) -> Iterator[str]:
    """Yield the strings nested in `value`: all of them, or only those below `parent_key`."""
    if type(value) is str and parent_key is None:
        yield value
    for key, item in iterate_members(value):
        yield from _find_strings(item, None if key == parent_key else parent_key)
