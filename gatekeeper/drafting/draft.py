"""A policy that is still being put together. Settings are named, and have their defaults, as in a policy file.

`comments` are written above their entry and may hold any text. An expression is written as it is given, so build
it from `format_argument_access`, `format_member_access`, `format_literal` and `Draft.find_unused_name`.
"""

import keyword
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from gatekeeper.expr.scope import RESERVED_NAMES


@dataclass
class DraftTool:
    about: str = ""
    # The JSON Schema of its arguments, not yet normalized. None lets any arguments pass.
    schema: dict[str, Any] | None = None
    read_only: bool = False
    auto: bool = False
    suggest: bool = False
    parse: Literal["text", "json", "yaml", "python"] = "text"
    failed_if: str | None = None
    cost: float | None = None
    # Proposed, as in a policy file. None omits the setting.
    labels: dict[str, Any] | None = None
    # The fields of recorded results that hold prose, with "" for a whole result. Not a setting.
    free_text_fields: list[str] = field(default_factory=list)
    # As in a policy file, such as {"learn": "order[args.order_id]"}.
    effects: list[dict[str, Any]] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)


@dataclass
class DraftDeclaration:
    """A fact or a record."""

    keys: tuple[str, ...] = ()
    about: str = ""
    comments: list[str] = field(default_factory=list)


@dataclass
class DraftRule:
    tools: list[str]
    when: str | None = None
    require: str | None = None
    otherwise: Literal["deny", "ask"] = "deny"
    # Plain text: braces are not template fields.
    message: str | None = None
    mode: Literal["enforce", "shadow"] = "enforce"
    comments: list[str] = field(default_factory=list)


@dataclass
class Draft:
    """A policy under construction, with the steps of its first scenario."""

    name: str = ""
    comments: list[str] = field(default_factory=list)
    include: list[str] = field(default_factory=list)
    unlisted_tools: Literal["deny", "ask", "allow"] = "deny"
    facts: dict[str, DraftDeclaration] = field(default_factory=dict)
    records: dict[str, DraftDeclaration] = field(default_factory=dict)
    tools: dict[str, DraftTool] = field(default_factory=dict)
    rules: dict[str, DraftRule] = field(default_factory=dict)
    # The first scenario's steps, as in a scenario file. A call with no `expect` gets what the draft decides.
    steps: list[dict[str, Any]] = field(default_factory=list)

    @property
    def tools_with_rules(self) -> set[str]:
        return {name for rule in self.rules.values() for name in rule.tools}

    def find_unused_name(self, preferred_name: str) -> str:
        """Return an identifier based on `preferred_name` that is not reserved, a fact or a record."""
        name = to_identifier(preferred_name)
        while name in RESERVED_NAMES or name in self.facts or name in self.records:
            name += "_"
        return name


def to_identifier(text: str) -> str:
    """Return `text` as an ASCII identifier: other characters become `_`, and a keyword gets a prefix."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"the_{name}"


def format_literal(value: str | float) -> str:
    return repr(value)


def format_member_access(object_expression: str, key: str) -> str:
    """Return the expression that reads `key` from `object_expression`, by attribute or subscript."""
    return f"{object_expression}.{key}" if key == to_identifier(key) else f"{object_expression}[{format_literal(key)}]"


def format_argument_access(name: str) -> str:
    """Return the expression that reads the argument `name`, such as `args.amount`."""
    return format_member_access("args", name)
