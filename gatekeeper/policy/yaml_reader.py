"""YAML to plain data, from the parser's events, so that neither nesting nor aliases can exhaust the process."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml
from yaml.reader import Reader

MAX_DEPTH = 64
MAX_ALIASED_VALUES = 200_000
MAX_DIAGNOSTICS = 200

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"
_TOO_REPEATED = f"past the limit of {MAX_ALIASED_VALUES:,} values repeated by aliases"
# Long text counts as one more value for each so many characters.
_CHARACTERS_PER_VALUE = 64

YamlPath = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORD_VALUES: dict[str, Any] = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(r"[-+]?(?:\d[\d_]{0,300}(\.\d*)?|(\.\d+))([eE][-+]?\d+)?", re.ASCII).fullmatch
_YAML_11_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_SYNTAX_HINTS = {
    "```": "remove the Markdown fence",
    "\xa0": "replace the no-break space on this line or the one above with a plain space",
    "\t": "indent with spaces, not tabs",
}
_NO_KEY, _MERGE_KEY = object(), object()
split_lines = re.compile("\r\n|[\r\n\x85\u2028\u2029]").split


class YamlError(Exception):
    """Invalid YAML, with its line and column (from 1, or 0 if unknown) and a suggested fix."""

    def __init__(self, message: str, mark: Any, suggestion: str = "") -> None:
        super().__init__(message)
        self.message, self.suggestion = message, suggestion
        self.line: int = mark.line + 1 if mark else 0
        self.column: int = mark.column + 1 if mark else 0


class YamlLimitError(YamlError):
    """The text exceeds a limit. The message completes "The text is ..."."""


class Span(NamedTuple):
    """Where a value and its key begin (from 0), and how the value is quoted: `*` if it is no scalar."""

    key: Any
    value: Any
    style: str


@dataclass
class ParseMetadata:
    """What parsing collects besides the data."""

    # Errors that parsing recovered from.
    errors: list[YamlError] = field(default_factory=list)
    # By value, the event of each scalar that holds a `#` and whose lines YAML has joined.
    folded: dict[str, Any] = field(default_factory=dict)
    # The position of each value. If None, positions are not computed.
    spans: dict[YamlPath, Span] | None = None

    def add_error(self, error: YamlError) -> None:
        """Collect `error`, unless MAX_DIAGNOSTICS have been collected."""
        if len(self.errors) < MAX_DIAGNOSTICS:
            self.errors.append(error)


def parse_authored_scalar(text: str) -> Any:
    """Parse the unquoted scalar `text` in a file that a person wrote, rejecting ambiguous forms. Dates stay text."""
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if len(text) < 4 and text.lower() in _YAML_11_BOOLEANS:
        raise ValueError(f"a bare `{text}` is ambiguous", f"write true or false, or '{text}' in quotes")
    number = text[0] in "0123456789+-." and _NUMBER(text)
    if not number:
        return text
    if number.lastindex:
        value = float(text.replace("_", ""))
        if not math.isfinite(value):
            raise ValueError(f"{text} is too large", "")
        return value
    if len(digits := text.lstrip("+-")) > 1 and digits[0] == "0":
        raise ValueError(f"a bare `{text}` is ambiguous", "put it in quotes, or drop the leading zero")
    value = int(text.replace("_", ""))
    return value if value.bit_length() < 64 else text


def parse_generated_scalar(text: str) -> Any:
    """Parse the unquoted scalar `text` in YAML that a program wrote, resolving ambiguous forms without an error."""
    try:
        return parse_authored_scalar(text)
    except ValueError:
        return _YAML_11_BOOLEANS.get(text.lower(), text)


class _OpenCollection:
    """A mapping or list that is still being read."""

    __slots__ = ("anchor", "container", "key", "key_mark", "location", "merged", "values_before")

    def __init__(self, container: Any, event: Any, location: YamlPath, values_before: int) -> None:
        self.container, self.location, self.values_before = container, location, values_before
        self.anchor = event.anchor if event else None
        self.key: Any = _NO_KEY
        self.key_mark: Any = None
        self.merged: Any = None


def read_yaml(
    text: str, parse_scalar: Callable[[str], Any] = parse_authored_scalar, metadata: ParseMetadata | None = None
) -> Any:
    """Parse the YAML `text`, with every key as text. Without `metadata` to collect errors, raise the first."""
    if forbidden := Reader.NON_PRINTABLE.search(text):
        lines = split_lines(text[: forbidden.start()])
        mark = yaml.Mark("", 0, len(lines) - 1, len(lines[-1]), None, 0)
        raise YamlError(f"the character U+{ord(forbidden[0]):04X} cannot stand in YAML", mark, "remove it")
    collected = metadata or ParseMetadata()
    try:
        data = _build_data(_LOADER(text), parse_scalar, collected)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if "nesting depth" in cause:  # libyaml reads ahead, and has a higher limit of its own
            raise YamlLimitError(_TOO_DEEP, error.problem_mark) from None
        hint = _suggest_syntax_fix(text, error.problem_mark.line if error.problem_mark else 0)
        raise YamlError(f"not valid YAML: {cause}", error.problem_mark, hint) from None
    except yaml.YAMLError as error:
        raise YamlError(f"not valid YAML: {str(error).splitlines()[0]}", None) from None
    if collected.errors and not metadata:
        raise collected.errors[0]
    return data


def _suggest_syntax_fix(text: str, line: int) -> str:
    """Return a suggestion for a syntax error at `line` or the one before, since the parser may stop a line late."""
    nearby = "\n".join(split_lines(text)[max(line - 1, 0) : line + 1])
    for pattern, hint in _SYNTAX_HINTS.items():
        if pattern in nearby:
            return hint
    return "check the indentation; if this is an expression or a message, put the whole of it in quotes"


def _build_data(parser: Any, parse_scalar: Callable[[str], Any], metadata: ParseMetadata) -> Any:
    """Build plain data from the events of `parser`, enforcing the limits on depth and aliases."""
    spans = metadata.spans
    current = root = _OpenCollection([], None, (), 0)
    stack: list[_OpenCollection] = []
    anchors: dict[str, tuple[Any, int]] = {}
    value_count = aliased_count = 0
    while (event := parser.get_event()) is not None:
        event_type = type(event)
        if event_type is yaml.MappingEndEvent or event_type is yaml.SequenceEndEvent:
            _apply_merge_keys(current, event)
            if current.anchor:
                anchors[current.anchor] = current.container, value_count - current.values_before
            current = stack.pop()
            continue
        if not isinstance(event, yaml.NodeEvent):
            continue
        container = current.container
        if current.key is _NO_KEY and type(container) is dict:
            value_count += len(_read_key(current, event, metadata)) // _CHARACTERS_PER_VALUE
            continue
        value: Any
        if event_type is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise YamlError(f"nothing is anchored as '{event.anchor}'", event.start_mark, "quote a glob")
            value, size = anchors[event.anchor]
            value_count, aliased_count = value_count + size, aliased_count + size
            if len(stack) + _measure_depth(value) > MAX_DEPTH:
                raise YamlLimitError(_TOO_DEEP, event.start_mark)
            if aliased_count > MAX_ALIASED_VALUES:
                raise YamlLimitError(_TOO_REPEATED, event.start_mark)
        elif event_type is yaml.ScalarEvent:
            value, size = _read_scalar(event, parse_scalar, metadata), 1 + len(event.value) // _CHARACTERS_PER_VALUE  # type: ignore[attr-defined]
            value_count += size
            if event.anchor:
                anchors[event.anchor] = value, size
        else:
            value = {} if event_type is yaml.MappingStartEvent else []
            value_count += 1
        location: YamlPath = ()
        if spans is not None:
            location = (*current.location, len(container) if current.key is _NO_KEY else current.key) if stack else ()
            spans[location] = Span(current.key_mark or event.start_mark, event.start_mark, getattr(event, "style", "*"))
        if current.key is _NO_KEY:
            if current is root and container:
                raise YamlError("expected one YAML document", event.start_mark)
            container.append(value)
        elif current.key is _MERGE_KEY:
            current.merged = [value]
        else:
            container[current.key] = value
        current.key = _NO_KEY
        if event_type is yaml.MappingStartEvent or event_type is yaml.SequenceStartEvent:
            stack.append(current)
            if len(stack) > MAX_DEPTH:
                raise YamlLimitError(_TOO_DEEP, event.start_mark)
            current = _OpenCollection(value, event, location, value_count - 1)
    return root.container[0] if root.container else None


def _measure_depth(value: Any) -> int:
    """Return the nesting depth of lists and mappings in `value`; 0 for a scalar."""
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_measure_depth, value.values() if isinstance(value, dict) else value), default=0)


def _read_scalar(event: Any, parse_scalar: Callable[[str], Any], metadata: ParseMetadata) -> Any:
    """Return the value of the scalar `event`: its text if quoted, or else the result of `parse_scalar`.

    Add an ambiguous value to the errors in `metadata`, and raise YamlError for a tag in a hand-written file.
    """
    if event.tag and event.tag != "tag:yaml.org,2002:str" and parse_scalar is parse_authored_scalar:
        raise YamlError("YAML reads a leading `!` as a tag", event.start_mark, "to negate, write `not`")
    if not event.implicit[0]:
        if "#" in event.value and event.style != "|" and event.end_mark.line > event.start_mark.line:
            metadata.folded[event.value] = event
        return event.value
    try:
        return parse_scalar(event.value)
    except ValueError as error:
        metadata.add_error(YamlError(error.args[0], event.start_mark, error.args[-1]))
        return event.value


def _read_key(mapping: _OpenCollection, event: Any, metadata: ParseMetadata) -> str:
    """Store the key in `event` as the pending key of `mapping` and return it, reporting a duplicate."""
    if type(event) is not yaml.ScalarEvent:
        raise YamlError("a key must be plain text", event.start_mark, "put the whole expression in quotes")
    merges = event.value == "<<" and not event.style
    if mapping.merged if merges else event.value in mapping.container:
        metadata.add_error(YamlError(f"duplicate key '{event.value}'", event.start_mark, "keep one of them"))
    mapping.key, mapping.key_mark = _MERGE_KEY if merges else event.value, event.start_mark
    return event.value


def _apply_merge_keys(mapping: _OpenCollection, event: Any) -> None:
    """Copy into `mapping` the missing entries of the mappings that its `<<` key names."""
    for merged in mapping.merged or ():
        for source in merged if type(merged) is list else [merged]:
            if type(source) is not dict:
                raise YamlError("`<<` takes a mapping or a list of mappings", event.start_mark)
            for key, value in source.items():
                mapping.container.setdefault(key, value)
