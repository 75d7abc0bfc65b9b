"""The syntax tree of a script, reduced to what determines which commands run and their words."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias


class Text(NamedTuple):
    text: str
    quoted: bool


class Variable(NamedTuple):
    name: str
    quoted: bool
    # As in `${name:-operand}`. "?" stands for any operator that is not modeled.
    operator: str = ""
    operand: Word = ()


class Substitution(NamedTuple):
    script: Node
    quoted: bool
    # "$" for a command's output, "<" or ">" for a process substitution.
    kind: str


class Opaque(NamedTuple):
    """Arithmetic, an array or a test: its value is not computed, but its substitutions still run."""

    contents: Word


Part: TypeAlias = Text | Variable | Substitution | Opaque
Word: TypeAlias = tuple[Part, ...]


class Redirect(NamedTuple):
    # "<<" stands for here-documents and here-strings, whose text is the target.
    operator: str
    target: Word
    descriptor: str = ""


class SimpleCommand(NamedTuple):
    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...] = ()


class CommandList(NamedTuple):
    """A sequence of commands, each paired with the operator before it: `;`, `&&` or `||`."""

    items: tuple[tuple[str, Node], ...]


class Pipeline(NamedTuple):
    stages: tuple[Node, ...]


class Enclosed(NamedTuple):
    """A negated, background or subshell command."""

    # "!", "&" or "(".
    kind: str
    body: Node


class Redirected(NamedTuple):
    body: Node
    redirects: tuple[Redirect, ...]


class Branch(NamedTuple):
    condition: Node
    then: Node
    otherwise: Node


class Loop(NamedTuple):
    body: Node
    variable: str = ""
    words: tuple[Word, ...] = ()


class FunctionDefinition(NamedTuple):
    name: str
    body: Node


class UnparsedScript(NamedTuple):
    reason: str


Node: TypeAlias = (
    SimpleCommand | CommandList | Pipeline | Enclosed | Redirected | Branch | Loop | FunctionDefinition | UnparsedScript
)
EMPTY_COMMAND = CommandList(())
