"""Message templates with `{expression}` placeholders."""

import re
from typing import Any

import orjson

from gatekeeper.expr.compiler import compile_expression
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.parser import ExpressionError, Parser
from gatekeeper.expr.unknown import Unknown
from gatekeeper.expr.values import ParsedValue
from gatekeeper.expr.view import View

_TEMPLATE_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")


def format_value(value: Any, max_length: int = 200) -> str:
    """Format `value` as single-line JSON, so that its text cannot be mistaken for the gate's own."""
    text = orjson.dumps(value, str).decode()
    if not text.isprintable():
        text = escape_unprintable(text)
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def escape_unprintable(text: str) -> str:
    """Return `text` with each unprintable character, such as a newline, as a backslash escape."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode() for character in text
    )


class Template:
    """A message parsed into literal text and expression nodes."""

    def __init__(self, source: str, parser: Parser) -> None:
        self.segments: list[str | Node] = []
        end, source = 0, source.strip()
        for token in _TEMPLATE_TOKEN.finditer(source):
            if token[0] in ("{", "}"):
                raise ExpressionError(f"a lone `{token[0]}`", "write it twice to mean the bracket itself")
            self.segments += [
                source[end : token.start()],
                token[0][0] if token[1] is None else parser.parse_value(token[1]),
            ]
            end = token.end()
        self.segments.append(source[end:])

    def render_message(self, args: dict[str, Any], view: View) -> str:
        """Return the message with each placeholder evaluated for `args` and `view`."""
        return "".join(
            segment if isinstance(segment, str) else _render_placeholder(segment, args, view)
            for segment in self.segments
        )


def _render_placeholder(node: Node, args: dict[str, Any], view: View) -> str:
    """Evaluate `node` and format its value; an unknown value is shown as `<source text>`."""
    value = compile_expression(node)(args, view)
    if type(value) is Unknown:
        return f"<{node.text}>"
    if isinstance(value, ParsedValue):
        value = str(value)
    return escape_unprintable(value[:200]) if type(value) is str else format_value(value)
