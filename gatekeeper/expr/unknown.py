"""The Unknown value, its causes, and placeholders for values that are not yet available."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias


class RecordPath(NamedTuple):
    """A reference to a field of a record that is not stored yet: `order['A1'].user_id`."""

    record: str
    keys: tuple[Key, ...]
    fields: tuple[str | int, ...]


class UnboundArgument(NamedTuple):
    """An argument of a planned call that the agent will have to supply."""

    tool: str
    param: str


# None is a wildcard that matches every key.
Key: TypeAlias = "str | RecordPath | UnboundArgument | None"


@dataclass(frozen=True, slots=True)
class MissingRecord:
    """The record with these keys has not been stored."""

    record: str
    keys: tuple[Key, ...]


@dataclass(frozen=True, slots=True)
class IndeterminateState:
    """A lost, failed or overlapping call left the value uncertain, or it cannot be determined."""

    description: str


@dataclass(frozen=True, slots=True)
class UnparsedInput:
    """A command, path, URL or query could not be analyzed. A simpler form of it might be."""

    text: str


@dataclass(frozen=True, slots=True)
class RunningCallDependency:
    """The value depends on the outcome of a running call."""

    call: str


@dataclass(frozen=True, slots=True)
class EvaluationFailure:
    """An evaluation error. `text` names expressions and types, never values, so the model may read it."""

    text: str
    in_arguments: bool


@dataclass(frozen=True, slots=True)
class CountRange:
    """The inclusive bounds of a count that is not exact yet."""

    minimum: int
    maximum: int


Cause: TypeAlias = (
    MissingRecord | IndeterminateState | UnparsedInput | RunningCallDependency | EvaluationFailure | CountRange
)


class Unknown:
    """A value that cannot be determined, with its `causes` and an optional symbolic `placeholder`."""

    __slots__ = ("causes", "placeholder")

    def __init__(self, causes: tuple[Cause, ...], placeholder: RecordPath | UnboundArgument | None = None) -> None:
        self.causes = causes
        self.placeholder = placeholder

    @property
    def errors(self) -> list[EvaluationFailure]:
        """The causes that are evaluation errors."""
        return [cause for cause in self.causes if type(cause) is EvaluationFailure]

    def get_field(self, name: str | int) -> Unknown:
        """Return the Unknown for the field `name` of this value, extending its RecordPath if it has one."""
        path = self.placeholder
        if type(path) is RecordPath:
            return Unknown(self.causes, RecordPath(path.record, path.keys, (*path.fields, name)))
        return Unknown(self.causes)

    def __str__(self) -> str:
        return "<unknown>"

    def __bool__(self) -> bool:
        raise TypeError("an unknown value is neither true nor false")


def merge_unknowns(values: Iterable[Any]) -> Unknown:
    """Return an Unknown with the distinct causes of every Unknown in `values`."""
    return Unknown(tuple({cause: None for value in values if type(value) is Unknown for cause in value.causes}))


def format_state_reference(name: str, keys: Iterable[Key], *, record: bool) -> str:
    """Format a fact as `name(keys)`, or a record as `name[keys]`."""
    key_list = ", ".join(map(_format_key, keys))
    if record:
        return f"{name}[{key_list}]" if key_list else name
    return f"{name}({key_list})"


def format_field_path(fields: Iterable[str | int]) -> str:
    """Format `fields` as an access path, such as `.items[0].id`."""
    return "".join(f".{f}" if isinstance(f, str) and f.isidentifier() else f"[{f!r}]" for f in fields)


def _format_key(key: Key) -> str:
    """Format `key` as a quoted string, a record path, `<argument>` if unbound, or `_` for a wildcard."""
    if isinstance(key, RecordPath):
        return format_state_reference(key.record, key.keys, record=True) + format_field_path(key.fields)
    if isinstance(key, UnboundArgument):
        return f"<{key.param}>"
    return "_" if key is None else repr(key)
